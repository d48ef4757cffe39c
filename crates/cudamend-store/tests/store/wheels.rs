//! Reading a part of a wheel on an index.

use std::io::{Cursor, Write};

use cudamend_store::{IndexSettings, PackageIndex};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::mirror::Mirror;

#[test]
fn one_module_of_a_large_wheel_is_read_without_the_rest() {
    // The directory lies within the first request or reaches far beyond it, with or without a member's start beside it.
    for (small_members, last_size) in [(0, 10), (0, 1 << 20), (5000, 10)] {
        let mut wheel = ZipWriter::new(Cursor::new(Vec::new()));
        let mut add = |name: &str, bytes: &[u8]| {
            wheel.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
            wheel.write_all(bytes).unwrap();
        };
        add("shelf/__init__.py", b"name = 1");
        add("shelf/weights.bin", &vec![0; 8 << 20]);
        (0..small_members).for_each(|number| add(&format!("shelf/part_{number}.py"), b""));
        add("shelf-1.0.dist-info/RECORD", &vec![b'a'; last_size]);
        let mirror = Mirror::start();
        mirror.state().files.extend([
            ("/shelf/".to_owned(), b"<a href=\"shelf-1.0-py3-none-any.whl\"></a>".to_vec()),
            ("/shelf/shelf-1.0-py3-none-any.whl".to_owned(), wheel.finish().unwrap().into_inner()),
        ]);

        let index = PackageIndex::new(IndexSettings::only(&mirror.address), false).unwrap();
        let mut opened = index.open(&index.wheels("shelf").unwrap()[0]).unwrap();
        assert_eq!(opened.read("shelf/__init__.py").unwrap(), b"name = 1");
        assert!(index.downloaded_bytes() < 1 << 20, "{} bytes", index.downloaded_bytes());
    }
}
