//! uv's answer: a `pylock.toml` for one platform and one Python.

use std::collections::BTreeMap;
use std::path::Path;

use cudamend_core::HostPath;
use jiff::Timestamp;
use pep440_rs::Version;
use toml::{Table, Value};

use crate::InstallerError;

#[derive(Clone, Default)]
pub struct ResolvedSet {
    pub packages: Vec<ResolvedPackage>,
}

#[derive(Clone)]
pub struct ResolvedPackage {
    pub name: String,
    pub version: Version,
    /// The project's own hashes, one of which its file must have.
    pub(crate) hashes: Vec<String>,
    /// Its table in the lock.
    entry: Table,
}

/// The keys of a lock's package that hold one file. `wheels` holds several.
const SINGLE_FILES: [&str; 2] = ["archive", "sdist"];

fn address_of(file: &Value) -> Option<&str> {
    file.get("url").or(file.get("path"))?.as_str()
}

/// uv writes a local file's path relative to the lock, and the lock moves.
fn anchor_paths(value: &mut Value, folder: &Path) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| anchor_paths(item, folder)),
        Value::Table(table) => {
            for (key, value) in table.iter_mut() {
                match value {
                    Value::String(path) if key == "path" => {
                        *path = HostPath::from(folder).join(&path).tidied().to_string()
                    }
                    other => anchor_paths(other, folder),
                }
            }
        }
        _ => {}
    }
}

impl ResolvedSet {
    /// `folder` is where the lock was written.
    pub(crate) fn parse(text: &str, folder: &Path) -> Result<Self, InstallerError> {
        let lock: Table = text.parse().map_err(|error| InstallerError::BadLock(format!("{error}")))?;
        let package = |entry: &Value| {
            let name = entry.get("name")?.as_str()?.to_owned();
            let version = entry.get("version").and_then(|it| it.as_str()?.parse().ok()).unwrap_or(Version::new([0]));
            let mut entry = entry.clone();
            anchor_paths(&mut entry, folder);
            Some(ResolvedPackage { name, version, hashes: Vec::new(), entry: entry.as_table()?.clone() })
        };
        let entries = lock.get("packages").and_then(Value::as_array).into_iter().flatten();
        let packages = entries.map(package).collect::<Option<_>>();
        Ok(Self { packages: packages.ok_or_else(|| InstallerError::BadLock("a package has no name".to_owned()))? })
    }

    pub fn get(&self, name: &str) -> Option<&ResolvedPackage> {
        self.packages.iter().find(|package| package.name == name)
    }

    /// The text of a `pylock.toml` that holds these packages.
    pub fn lock_of<'a>(packages: impl IntoIterator<Item = &'a ResolvedPackage>) -> String {
        lock_text(packages.into_iter().map(|package| package.entry.clone()))
    }
}

/// A lock from which uv takes its preferences.
pub(crate) fn preferring(versions: &BTreeMap<String, String>) -> String {
    let entry = |(name, version): (&String, &String)| {
        Table::from_iter([("name".to_owned(), name.as_str().into()), ("version".to_owned(), version.as_str().into())])
    };
    lock_text(versions.iter().map(entry))
}

fn lock_text(entries: impl Iterator<Item = Table>) -> String {
    let packages = Table::from_iter([("packages".to_owned(), entries.map(Value::from).collect::<Vec<_>>().into())]);
    format!("lock-version = \"1.0\"\ncreated-by = \"cudamend\"\n\n{packages}")
}

impl ResolvedPackage {
    fn wheels(&self) -> impl Iterator<Item = &Value> {
        let direct = self.entry.get("archive").filter(|file| address_of(file).is_some_and(|it| it.contains(".whl")));
        self.entry.get("wheels").and_then(Value::as_array).into_iter().flatten().chain(direct)
    }

    /// A file of the kind that would be installed.
    fn file(&self) -> Option<&Value> {
        self.wheels().next().or_else(|| SINGLE_FILES.iter().find_map(|key| self.entry.get(*key)))
    }

    /// Whether it is one of the request's installed releases, and so has no file.
    pub fn is_installed(&self) -> bool {
        self.address().is_some_and(|address| address.contains(crate::installed::FOLDER))
    }

    pub fn is_hashed(&self) -> bool {
        !self.hashes.is_empty()
    }

    /// Whether it needs no build on this platform.
    pub fn has_wheel(&self) -> bool {
        self.wheels().next().is_some()
    }

    /// Whether its wheel is for one platform, and so holds compiled code.
    pub fn has_compiled_wheel(&self) -> bool {
        self.wheels().filter_map(address_of).any(|address| !address.contains("-none-any.whl"))
    }

    /// Whether it is named by an address, and not taken from an index.
    pub fn is_direct(&self) -> bool {
        ["archive", "vcs", "directory"].iter().any(|key| self.entry.contains_key(*key))
    }

    pub fn address(&self) -> Option<&str> {
        address_of(self.file()?)
    }

    pub fn size(&self) -> Option<u64> {
        self.file()?.get("size")?.as_integer()?.try_into().ok()
    }

    /// When the file that would be installed was published, if the index says.
    pub fn published(&self) -> Option<Timestamp> {
        self.file()?.get("upload-time")?.as_datetime()?.to_string().parse().ok()
    }

    /// Drops the files that have none of `hashes` ("sha256:…"), and says whether any file is left. uv checks each
    /// download against the lock, so a file for which the index states no hash is given the first of `hashes`.
    pub fn keep_files_with(&mut self, hashes: &[String]) -> bool {
        self.hashes = hashes.to_vec();
        let hashes: Vec<_> = hashes.iter().filter_map(|hash| hash.split_once(':')).collect();
        let admit = |file: &mut Value| {
            let stated = |algorithm: &str| file.get("hashes")?.get(algorithm)?.as_str();
            if hashes.iter().any(|(algorithm, _)| stated(algorithm).is_some()) {
                return hashes.iter().any(|(algorithm, digest)| stated(algorithm) == Some(digest));
            }
            let (Some((algorithm, digest)), Some(file)) = (hashes.first(), file.as_table_mut()) else { return false };
            file.insert("hashes".to_owned(), Table::from_iter([((*algorithm).to_owned(), (*digest).into())]).into());
            true
        };
        self.entry.retain(|key, value| match value {
            Value::Array(wheels) if key == "wheels" => {
                wheels.retain_mut(admit);
                !wheels.is_empty()
            }
            file => !SINGLE_FILES.contains(&key) || admit(file),
        });
        self.file().is_some()
    }
}
