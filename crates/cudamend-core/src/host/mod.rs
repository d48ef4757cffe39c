//! The one interface through which a machine is read.

pub mod driver;
pub mod file;
mod image;
mod live;
mod provenance;

use std::fs::{File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

pub use image::ImageHost;
pub use live::LiveHost;
pub use provenance::{is_on_search_path, may_come_with_project};

use crate::{HostPath, Os, Platform, Variables};

/// The largest text file that is read: a RECORD, a header, a shell's start-up file.
pub const TEXT_LIMIT: u64 = 64 << 20;

/// `PATH` as Windows keeps it for new terminals: the machine's entries, which come first, and the user's.
#[derive(Clone, Debug, Default)]
pub struct StoredPath {
    pub machine: String,
    pub user: String,
}

/// A machine: this one, or an unpacked image. Whatever cannot be read counts as absent.
pub trait Host: Sync {
    fn platform(&self) -> Platform;

    fn variables(&self) -> &Variables;

    fn current_dir(&self) -> HostPath;

    /// Where this process can open what `path` names.
    fn locate(&self, path: &Path) -> Option<PathBuf>;

    /// `path` with every link followed, if it exists.
    fn real_path(&self, path: &Path) -> Option<HostPath>;

    /// Whether anything on this host can be run.
    fn is_live(&self) -> bool;

    /// What a program prints, if it succeeded in time. One that may have come with a project is not run.
    fn run(&self, program: &Path, arguments: &[&str]) -> Option<String>;

    /// Asks the driver about itself through the given libraries; `None` where that cannot be done.
    fn probe_driver(&self, libraries: &driver::Libraries) -> Option<driver::Probe>;

    fn stored_path(&self) -> Option<StoredPath>;

    fn os(&self) -> Os {
        self.platform().os
    }

    fn metadata(&self, path: &Path) -> Option<Metadata> {
        self.locate(path)?.metadata().ok()
    }

    fn exists(&self, path: &Path) -> bool {
        self.metadata(path).is_some()
    }

    fn is_file(&self, path: &Path) -> bool {
        self.metadata(path).is_some_and(|metadata| metadata.is_file())
    }

    fn is_dir(&self, path: &Path) -> bool {
        self.metadata(path).is_some_and(|metadata| metadata.is_dir())
    }

    /// Opens a regular file. Anything else is refused, since opening a pipe would block.
    fn open(&self, path: &Path) -> Option<File> {
        File::open(self.locate(path).filter(|located| located.is_file())?).ok()
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let file = self.open(path)?;
        let size = file.metadata().ok().map(|metadata| metadata.len()).filter(|&size| size <= TEXT_LIMIT)?;
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(TEXT_LIMIT).read_to_end(&mut bytes).ok()?;
        tracing::debug!("read {}", path.display());
        Some(bytes)
    }

    fn read_text(&self, path: &Path) -> Option<String> {
        Some(encoding_rs::UTF_8.decode(&self.read(path)?).0.into_owned())
    }

    /// What a folder holds, in order of name.
    fn list(&self, folder: &Path) -> Vec<HostPath> {
        let entries = self.locate(folder).and_then(|located| located.read_dir().ok()).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
        names.sort();
        names.into_iter().map(|name| folder.join(name).into()).collect()
    }

    /// What a folder holds under names that start with `prefix`.
    fn list_starting(&self, folder: &Path, prefix: &str) -> Vec<HostPath> {
        let mut entries = self.list(folder);
        entries
            .retain(|entry| entry.name().get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)));
        entries
    }

    fn absolute(&self, path: &Path) -> HostPath {
        let has_drive = self.os().is_windows() && path.as_os_str().as_encoded_bytes().get(1) == Some(&b':');
        if has_drive {
            path.into()
        } else {
            Path::join(&self.current_dir(), path).components().collect::<PathBuf>().into()
        }
    }

    fn is_same_file(&self, one: &Path, other: &Path) -> bool {
        one == other || self.real_path(one).is_some_and(|real| Some(real) == self.real_path(other))
    }

    /// Finds a program as a shell would, on the `PATH` of `variables`.
    fn which(&self, variables: &Variables, program: &str) -> Option<HostPath> {
        let name = if program.ends_with(".exe") { program.to_owned() } else { self.os().program(program) };
        let candidates = if program.contains(['/', '\\']) {
            vec![HostPath::from(&name)]
        } else {
            variables.paths("PATH").iter().map(|folder| folder.join(&name)).collect()
        };
        candidates.iter().map(|path| self.absolute(path)).find(|path| self.is_file(path))
    }
}
