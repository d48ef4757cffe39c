//! The record of the repairs made to one environment. Its paths are relative to the environment's prefix.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Format;

/// The folder, in the prefix, of the journal and of the files that repairs have set aside.
pub const FOLDER: &str = ".cudamend";
pub const FILE: &str = ".cudamend/journal.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// Oldest first.
    pub repairs: Vec<Repair>,
}

impl Journal {
    /// The repair that is being made or undone, or that was interrupted.
    pub fn unsettled(&self) -> Option<&Repair> {
        self.repairs.last().filter(|repair| repair.state == State::Unsettled)
    }
}

impl Format for Journal {
    const KIND: &'static str = "repair journal";
    const VERSION: u32 = 1;

    fn objection(&self) -> Option<String> {
        let steps = self.repairs.iter().flat_map(|repair| &repair.steps);
        let mut paths = steps.flat_map(|step| {
            step.files.iter().map(|file| &file.path).chain(&step.made_folders).chain(&step.emptied_folders)
        });
        let leaves = |path: &&PathBuf| {
            path.as_path() == Path::new("") || path.components().any(|part| !matches!(part, Component::Normal(_)))
        };
        paths.find(leaves).map(|path| format!("`{}` is outside the environment", path.display()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub number: u32,
    /// RFC 3339.
    pub time: String,
    /// What was done, a line each.
    pub summary: Vec<String>,
    pub state: State,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Being made or being undone. If no process holds the lock, it was interrupted.
    Unsettled,
    Applied,
    /// Applied, but `clean` has removed the files that it set aside.
    Permanent,
}

/// Changes that are written down together, before any of them is made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub files: Vec<FileChange>,
    /// Parents first.
    pub made_folders: Vec<PathBuf>,
    /// Folders that may be removed for being empty. Parents first.
    pub emptied_folders: Vec<PathBuf>,
    /// Where the step changes packages: the `.dist-info` folders that were there before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub beside: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: PathBuf,
    /// Whether a file was there before. It is kept as `FOLDER/kept/<repair>/<step>/<index of this change>`.
    pub existed: bool,
    /// What that file was. The first release did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Fingerprint>,
    /// The file put there, if any.
    pub written: Option<Fingerprint>,
}

/// Enough to notice that the user has edited or replaced a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub size: u64,
    pub crc32: u32,
    /// The file's time in seconds since 1970, which then stands in for `crc32`. An environment that cudamend has just
    /// made holds nothing of the user's, and reading its gigabytes would take longer than installing them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<u64>,
}
