//! The installed package that a file belongs to.

use std::path::{Path, PathBuf};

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
}
