//! The wheels that were built on this machine, each in a folder named for all that makes it fit.

use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::formats::Format;
use cudamend_core::formats::store::{BuiltWheel, ENTRY_FILE, WHEELS_FOLDER};
use sha2::{Digest, Sha256};

use crate::download::sha256;
use crate::store::{CACHE_FOLDER, UNFINISHED_FILE};
use crate::upkeep::{discard, is_unfinished};
use crate::{Silent, Store, StoreError};

pub struct KeptWheel {
    pub path: PathBuf,
    pub record: BuiltWheel,
}

impl KeptWheel {
    pub fn is_whole(&self) -> bool {
        sha256(&self.path).is_ok_and(|hash| hex::encode(hash) == self.record.sha256)
    }
}

/// A short name for a sequence of byte strings.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..12])
}

pub fn sha256_of(bytes: &[u8]) -> Vec<u8> {
    Sha256::digest(bytes).to_vec()
}

/// A digest of a file's content, which is read in pieces.
pub fn file_digest(path: &Path) -> io::Result<Vec<u8>> {
    Ok(sha256(path)?.to_vec())
}

impl Store {
    /// The folders of built wheels, whole or not.
    pub(crate) fn wheel_folders(&self) -> Vec<PathBuf> {
        let folders =
            self.root().join(WHEELS_FOLDER).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut ours: Vec<_> =
            folders.filter(|folder| folder.join(ENTRY_FILE).exists() || is_unfinished(folder)).collect();
        ours.sort();
        ours
    }

    pub fn kept_wheels(&self) -> Vec<KeptWheel> {
        let read = |folder: PathBuf| {
            let record = BuiltWheel::load(&folder.join(ENTRY_FILE)).ok()?;
            Some(KeptWheel { path: folder.join(&record.file), record })
        };
        self.wheel_folders().into_iter().filter_map(read).collect()
    }

    /// Keeps a copy of a wheel, in place of any that was built from the same. Its record is written last.
    pub fn keep_wheel(&self, wheel: &Path, record: BuiltWheel) -> Result<PathBuf, StoreError> {
        let _lock = self.lock(&Silent)?;
        let folder = format!("{}-{}", record.package, digest([record.to_json()?]));
        let folder = self.root().join(WHEELS_FOLDER).join(folder);
        discard(&folder)?;
        fs_err::create_dir_all(&folder)?;
        fs_err::write(folder.join(UNFINISHED_FILE), "")?;
        let path = folder.join(&record.file);
        fs_err::copy(wheel, &path)?;
        BuiltWheel { sha256: hex::encode(sha256(&path)?), ..record }.save(&folder.join(ENTRY_FILE))?;
        fs_err::remove_file(folder.join(UNFINISHED_FILE))?;
        Ok(path)
    }

    /// Keeps the log of a package's last failed build.
    pub fn keep_log(&self, package: &str, log: &str) -> io::Result<PathBuf> {
        let folder = self.root().join(CACHE_FOLDER).join("logs");
        fs_err::create_dir_all(&folder)?;
        let path = folder.join(format!("{}.log", package.replace(|c: char| !c.is_alphanumeric(), "-")));
        fs_err::write(&path, &*cudamend_core::without_secrets(log)).map(|()| path)
    }
}
