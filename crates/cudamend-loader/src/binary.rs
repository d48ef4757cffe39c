//! What the loader needs to know of a library or program, whatever its format.

use std::ops::Range;

use cudamend_core::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default)]
pub struct Binary {
    /// Of the file; 0 for what could not be read.
    pub size: u64,
    /// Its device and inode, by which glibc knows a file under any name.
    pub(crate) identity: Option<(u64, u64)>,
    pub soname: Option<String>,
    /// Libraries that must load with it.
    pub needed: Vec<String>,
    /// Windows: libraries that load on first use.
    pub delayed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// Linked with `-z nodefaultlib`.
    pub skips_default_folders: bool,
    pub(crate) versions_needed: Vec<VersionNeed>,
    pub(crate) symbols: Option<SymbolTables>,
    pub versions_defined: Vec<String>,
    /// Windows: the number in its version resource.
    pub file_version: Option<Version>,
    /// Where in the file its GPU code lies.
    pub device_code: Option<Range<u64>>,
    /// Where in the file its string constants lie.
    pub constants: Option<Range<u64>>,
    /// Where in the file a driver's library lists the older drivers that it runs on.
    pub compatibility_note: Option<Range<u64>>,
}

/// A symbol version that an ELF file needs.
#[derive(Debug)]
pub(crate) struct VersionNeed {
    /// The number by which the file's symbols refer to it.
    pub index: object::elf::VersionIndex,
    /// The library that must define it.
    pub library: String,
    pub version: String,
    pub is_weak: bool,
}

/// Where in an ELF file its dynamic symbols lie: each table's start, and for two of them the length.
#[derive(Debug)]
pub(crate) struct SymbolTables {
    pub symbols: (u64, u64),
    pub names: (u64, u64),
    pub versions: Option<u64>,
    pub gnu_hash: Option<u64>,
}

/// Why a file that exists cannot be loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Defect {
    #[error("empty")]
    Empty,
    #[error("cut short")]
    Truncated,
    #[error("not a library")]
    NotABinary,
    #[error("a folder")]
    Folder,
    #[error("not readable by this user")]
    Unreadable,
    #[error("32-bit")]
    ThirtyTwoBit,
    #[error("built for another processor")]
    OtherProcessor,
}

impl Defect {
    /// Whether a search passes over such a file. Any other defect ends the search with an error.
    pub fn is_skipped(self) -> bool {
        matches!(self, Self::ThirtyTwoBit | Self::OtherProcessor | Self::Unreadable)
    }
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A symbol that a file needs.
pub(crate) struct Import {
    pub symbol: String,
    /// The library that should define it, where the file says.
    pub library: Option<String>,
}

/// Says of a symbol's name whether it is of interest.
pub type SymbolFilter = fn(&[u8]) -> bool;
