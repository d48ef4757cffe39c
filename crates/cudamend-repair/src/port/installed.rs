//! The installed package that a file belongs to, and its RECORD once some of its files have been replaced.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cudamend_core::Host;
use cudamend_inventory::read::packages::{Distribution, record_fields};

pub struct Owner {
    pub name: String,
    pub version: String,
    pub record_file: PathBuf,
    pub record: String,
}

impl Owner {
    /// The package in the folder `site` whose RECORD lists `path`.
    pub fn of(host: &dyn Host, packages: &[Distribution], site: &Path, path: &str) -> Option<Self> {
        packages.iter().filter(|package| package.metadata.parent() == Some(site)).find_map(|package| {
            let record_file = package.metadata.join("RECORD");
            let record = host.read_text(&record_file).filter(|text| text.contains(path))?;
            let (name, version) = (package.name.clone(), package.version.clone());
            let owner = Self { name, version, record_file: record_file.to_path_buf(), record };
            owner.files().any(|file| file == Path::new(path)).then_some(()).map(|()| owner)
        })
    }

    /// Its files inside site-packages.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let paths = self.record.lines().filter_map(|line| Some(PathBuf::from(record_fields(line)?.0)));
        Vec::from_iter(paths.filter(|path| path.is_relative() && !path.starts_with(".."))).into_iter()
    }

    /// The RECORD with the hashes and sizes of these files, which may be new.
    pub fn record_with(&self, mut files: BTreeMap<&str, &[u8]>) -> String {
        let newline = if self.record.contains("\r\n") { "\r\n" } else { "\n" };
        let row = |path: &str, content: &[u8]| {
            let path =
                if path.contains([',', '"']) { format!("\"{}\"", path.replace('"', "\"\"")) } else { path.to_owned() };
            format!(
                "{path},sha256={},{}{newline}",
                URL_SAFE_NO_PAD.encode(cudamend_store::sha256_of(content)),
                content.len()
            )
        };
        let mut record = String::new();
        for line in self.record.lines() {
            match record_fields(line).and_then(|(path, ..)| files.remove_entry(path.as_str())) {
                Some((path, content)) => record += &row(path, content),
                None => record.extend([line, newline]),
            }
        }
        record.extend(files.into_iter().map(|(path, content)| row(path, content)));
        record
    }
}
