//! A Python environment and the state of its installed packages.

use cudamend_core::{HostPath, LibraryName, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PythonKind {
    Venv,
    Uv,
    Conda,
    /// One that the user installed: pyenv's, uv's, python.org's.
    Standalone,
    /// The operating system's.
    System,
    /// A portable application's, with a `._pth` file.
    Embedded,
    MicrosoftStore,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Project {
    Uv,
    Poetry,
    Pixi,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Python {
    pub executable: HostPath,
    pub version: Version,
    pub kind: PythonKind,
    pub prefix: HostPath,
    /// Where packages are installed, and the start-up hook with them.
    pub site: HostPath,
    /// The tool whose lock file rules the environment.
    pub project: Option<Project>,
    /// False for an embedded Python that does not `import site`.
    pub runs_hooks: bool,
    pub has_headers: bool,
    /// `mamba` or `micromamba`, where that was the last to change this conda environment.
    #[serde(default)]
    pub conda_program: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Nearby {
    pub prefix: HostPath,
    pub frameworks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstalledPackage {
    pub name: String,
    pub version: String,
    pub from_conda: bool,
    /// Libraries that its RECORD lists and that are gone.
    pub lost: Vec<LibraryName>,
    #[serde(default)]
    pub damage: Option<Damage>,
}

/// A file without which a package cannot be imported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Damage {
    pub module: String,
    pub file: HostPath,
    pub kind: DamageKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DamageKind {
    Gone,
    Empty,
    Unreadable,
}

/// Packages that list the same file with different content.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overlap {
    pub packages: Vec<String>,
    pub example: HostPath,
    /// The one whose file is on disk, where that can be told.
    pub on_disk: Option<String>,
    /// Those of them that another package requires.
    #[serde(default)]
    pub required: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StaleRepair {
    pub package: String,
    /// What the repair relied on that is gone.
    pub gone: HostPath,
    pub package_changed: bool,
    /// The branch of the host's driver that it was made for, where the host now has another.
    #[serde(default)]
    pub former_driver: Option<u32>,
}
