//! Mends the requirements of a wheel that an old build tool has made.
//!
//! Old setuptools copies `torch>=1.7.*` into the metadata, and pip 24.1 and uv 0.14 refuse to install such a wheel.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use cudamend_core::metadata::{REQUIREMENT, requirement_lines};
use cudamend_project::respelt;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::record::record_with;

fn respelt_line(line: &str) -> Option<String> {
    Some(format!("{REQUIREMENT}: {}\n", respelt(requirement_lines(line).next()?)?))
}

/// Leaves a wheel as it is unless it has such a requirement.
pub fn respell_requirements(wheel: &Path) -> io::Result<()> {
    let mut old = ZipArchive::new(fs_err::File::open(wheel)?)?;
    let folder_of =
        |path: &str| Some(path.strip_suffix(".dist-info/METADATA").filter(|it| !it.contains('/'))?.to_owned());
    let Some(folder) = old.file_names().flatten().find_map(|path| folder_of(&path)) else { return Ok(()) };
    let [metadata_path, record_path] = ["METADATA", "RECORD"].map(|name| format!("{folder}.dist-info/{name}"));
    let metadata = io::read_to_string(old.by_name(&metadata_path)?)?;
    let mended: String = metadata.split_inclusive('\n').map(|line| respelt_line(line).unwrap_or(line.into())).collect();
    if mended == metadata {
        return Ok(());
    }
    let record = io::read_to_string(old.by_name(&record_path)?)?;
    let record = record_with(&record, BTreeMap::from([(metadata_path.as_str(), mended.as_bytes())]));
    let replaced = BTreeMap::from([(metadata_path, mended), (record_path, record)]);

    let draft = wheel.with_extension("part");
    let mut new = ZipWriter::new(fs_err::File::create(&draft)?);
    for index in 0..old.len() {
        let member = old.by_index_raw(index)?;
        let path = member.name()?.into_owned();
        match replaced.get(&path) {
            Some(text) => {
                new.start_file(path, SimpleFileOptions::default())?;
                new.write_all(text.as_bytes())?;
            }
            None => new.raw_copy_file(member)?,
        }
    }
    // Windows does not replace a file that is open.
    drop((old, new.finish()?));
    fs_err::rename(draft, wheel)
}
