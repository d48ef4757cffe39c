//! The settings of the start-up hook, and their effect. `hook/apply.py` in `cudamend-repair` does the same in Python.

use serde::{Deserialize, Serialize};

use super::Format;
use crate::{HostPath, Variables, Version};

/// The hook's package in site-packages.
pub const PACKAGE: &str = "_cudamend";
pub const SETTINGS_FILE: &str = "_cudamend/settings.json";
pub const PORTED_FOLDER: &str = "_cudamend/ported";
pub const PTH_FILE: &str = "_cudamend.pth";
pub const DISABLE_VARIABLE: &str = "CUDAMEND_DISABLE";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub entries: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stand_ins: Vec<StandIn>,
}

/// What lets outdated code run unedited. A `value` is `module:attribute`, `module:` for the module itself, either with a
/// leading minus, or `=` and an expression of builtins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum StandIn {
    /// Gives a module a name that it lacks. A module that is missing altogether is made.
    Name { module: String, name: String, value: String },
    /// Makes a missing module, with the names of the module `like` unless that is empty.
    Module { module: String, like: String },
    /// Has a function or class take an argument and ignore it. `position` is where it may stand as the last one.
    Ignored { module: String, name: String, keyword: String, position: Option<usize> },
    /// Gives an argument a default.
    Default { module: String, name: String, keyword: String, position: usize, value: String },
    /// A file of this name and checksum is imported or compiled from its ported copy, which is named for the checksum
    /// in [`PORTED_FOLDER`]. The name of an `__init__.py` begins with that of its folder.
    File { name: String, crc32: u32 },
}

impl Format for Settings {
    const KIND: &'static str = "start-up hook";
    const VERSION: u32 = 1;
}

/// What happens when one module is first imported. Paths are absolute, or relative to site-packages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub package: String,
    pub module: String,
    /// The package's `.dist-info`. Once an upgrade has removed that, the entry does nothing.
    pub made_for: String,
    /// Libraries to load, in order. On Windows their folders also join the DLL search.
    pub preload: Vec<String>,
    pub variables: Vec<Variable>,
    /// For a forward-compatible driver library: the branch of the host's driver, on which alone the entry acts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_driver: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    #[serde(flatten)]
    pub change: Change<String>,
    /// The bad value that the repair was made for. Any other value is the user's choice, and stays.
    pub replaces: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Change<P> {
    Set {
        path: P,
    },
    Unset,
    /// Adds a folder to the front of a list.
    Prepend {
        path: P,
    },
    Append {
        path: P,
    },
    /// Adds `flag=path` to a variable of options, such as `XLA_FLAGS`.
    Flag {
        flag: String,
        path: P,
    },
}

impl<P> Change<P> {
    pub fn path(&self) -> Option<&P> {
        match self {
            Self::Set { path } | Self::Prepend { path } | Self::Append { path } | Self::Flag { path, .. } => Some(path),
            Self::Unset => None,
        }
    }

    pub fn try_map<Q, E>(&self, convert: impl FnOnce(&P) -> Result<Q, E>) -> Result<Change<Q>, E> {
        Ok(match self {
            Self::Set { path } => Change::Set { path: convert(path)? },
            Self::Unset => Change::Unset,
            Self::Prepend { path } => Change::Prepend { path: convert(path)? },
            Self::Append { path } => Change::Append { path: convert(path)? },
            Self::Flag { flag, path } => Change::Flag { flag: flag.clone(), path: convert(path)? },
        })
    }
}

pub fn is_disabled(variables: &Variables) -> bool {
    variables.text(DISABLE_VARIABLE).is_some_and(|value| !matches!(value.as_str(), "" | "0"))
}

/// Where a path of the settings leads.
pub fn resolve(site: &HostPath, stored: &str) -> HostPath {
    let has_drive = stored.as_bytes().get(1) == Some(&b':');
    let stored = if has_drive || !stored.starts_with('/') { stored.replace('\\', "/") } else { stored.to_owned() };
    if has_drive { HostPath::default() } else { site.clone() }.join(stored).tidied()
}

impl Entry {
    pub fn acts_on(&self, driver: Option<&Version>) -> bool {
        self.host_driver.is_none_or(|branch| driver.map(Version::major) == Some(branch))
    }

    /// Every file and folder that the entry relies on.
    pub fn targets(&self, site: &HostPath) -> Vec<HostPath> {
        let in_variables = self.variables.iter().filter_map(|variable| variable.change.path());
        self.preload.iter().chain(in_variables).map(|stored| resolve(site, stored)).collect()
    }

    /// Changes `variables` as the hook would. A change whose target is gone is skipped.
    pub fn apply(&self, site: &HostPath, variables: &mut Variables, exists: impl Fn(&HostPath) -> bool) {
        for Variable { name, change, replaces } in &self.variables {
            let target = change.path().map(|stored| resolve(site, stored));
            if target.as_ref().is_some_and(|target| !exists(target)) {
                continue;
            }
            let target = target.unwrap_or_default();
            let current = variables.users_value(name).filter(|value| !value.is_empty());
            let ours_to_change = current.is_none() || current == *replaces;
            variables.change_as_hook(name, |variables| match change {
                Change::Set { .. } if ours_to_change => variables.set(name, target.as_os_str()),
                Change::Unset if ours_to_change => variables.remove(name),
                Change::Prepend { .. } => variables.add_to_list(name, &target, true),
                Change::Append { .. } => variables.add_to_list(name, &target, false),
                Change::Flag { flag, .. }
                    if ours_to_change || !current.iter().any(|options| options.contains(flag)) =>
                {
                    variables.set(name, format!("{} {flag}=\"{target}\"", current.unwrap_or_default()).trim_start());
                }
                Change::Set { .. } | Change::Unset | Change::Flag { .. } => {}
            });
        }
    }
}
