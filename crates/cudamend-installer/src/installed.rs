//! Offers uv the releases that an environment holds and no index can give. uv resolves only against indexes, so each is
//! described by a wheel that holds its metadata and nothing else. These wheels are never installed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use zip::write::SimpleFileOptions;

/// In the folder where uv is run.
pub(crate) const FOLDER: &str = "cudamend-installed";
const FILES: [&str; 3] = ["METADATA", "WHEEL", "RECORD"];

#[derive(Clone, Debug, PartialEq)]
pub struct InstalledRelease {
    pub name: String,
    pub version: pep440_rs::Version,
    /// Its `METADATA` file.
    pub metadata: PathBuf,
}

pub(crate) fn write_wheels(releases: &[InstalledRelease], folder: &Path) -> io::Result<()> {
    fs_err::create_dir(folder)?;
    for InstalledRelease { name, version, metadata } in releases {
        let Ok(metadata) = std::fs::read(metadata) else { continue };
        let stem = format!("{}-{version}", name.replace('-', "_"));
        let mut wheel = zip::ZipWriter::new(std::fs::File::create(folder.join(format!("{stem}-py3-none-any.whl")))?);
        let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        let record = FILES.map(|file| format!("{stem}.dist-info/{file},,\n")).concat();
        let tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n";
        for (file, content) in FILES.into_iter().zip([&metadata, tags.as_bytes(), record.as_bytes()]) {
            wheel.start_file(format!("{stem}.dist-info/{file}"), stored)?;
            wheel.write_all(content)?;
        }
        wheel.finish()?;
    }
    Ok(())
}
