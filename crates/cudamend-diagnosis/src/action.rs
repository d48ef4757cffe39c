//! The changes that `check`, `explain`, `fix` and `install` advise. `cudamend-repair` applies them under its journal.

use cudamend_core::formats::hook::{self, Change};
use cudamend_core::formats::store::ToolkitRequest;
use cudamend_core::install::{Install, Source};
use cudamend_core::{HostPath, listed};
use cudamend_inventory::facts::{Consumer, Facts, Project};
use cudamend_plan::{InstallTool, commands, project_commands};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Hook(HookCure),
    /// Once fetched, the toolkit is a copy on the machine, and the next diagnosis connects it like any other.
    Fetch(ToolkitRequest),
    Packages(PackageChange),
}

/// Use what is already on the machine, through the start-up hook.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookCure {
    pub package: String,
    /// The import that sets it off.
    pub module: String,
    pub made_for: HostPath,
    pub preload: Vec<HostPath>,
    pub variables: Vec<(String, Change<HostPath>)>,
    /// Links to make in the hook's folder, each with its target.
    pub links: Vec<(HostPath, HostPath)>,
    /// The branch of the host's driver, where it holds for that alone.
    pub host_driver: Option<u32>,
}

/// Change what is installed in the environment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackageChange {
    pub install: Vec<Install>,
    pub remove: Vec<String>,
    /// Another build of a framework: its dependencies come and go with it.
    pub is_swap: bool,
    pub changes_version: bool,
}

impl PackageChange {
    pub fn installing(installs: impl IntoIterator<Item = Install>) -> Self {
        Self { install: installs.into_iter().collect(), ..Self::default() }
    }

    /// The lines that make the change by hand. In a managed project they edit its files, so that the next sync keeps it.
    pub fn lines(&self, tool: &InstallTool, project: Option<Project>) -> Vec<String> {
        match project {
            Some(project) => project_commands(&self.install, project, tool.shell),
            None => commands(&self.install, &self.remove, tool),
        }
    }

    /// What an installer can fetch as it is.
    pub fn wheels(&self) -> impl Iterator<Item = &Install> {
        self.install.iter().filter(|install| !matches!(install.source, Source::AddOn(_) | Source::Conda(_)))
    }

    /// What conda's channels are asked for.
    pub fn conda_specifications(&self) -> impl Iterator<Item = &str> {
        self.install.iter().filter_map(Install::conda_specification)
    }

    /// The add-ons that need a build for the torch and the GPU, which `install` finds or makes.
    pub fn add_ons(&self) -> impl Iterator<Item = &str> {
        self.install.iter().filter(|install| matches!(install.source, Source::AddOn(_))).map(Install::name)
    }
}

impl HookCure {
    pub fn new(consumer: &Consumer) -> Self {
        Self {
            package: consumer.name.clone(),
            module: consumer.module.clone(),
            made_for: consumer.made_for.clone(),
            ..Self::default()
        }
    }

    pub fn preloading(consumer: &Consumer, preload: Vec<HostPath>) -> Self {
        Self { preload, ..Self::new(consumer) }
    }

    pub fn set(mut self, name: &str, path: &HostPath) -> Self {
        self.variables.push((name.to_owned(), Change::Set { path: path.clone() }));
        self
    }

    /// Lays scattered files out as one toolkit, by links in the hook's own folder, and gives that toolkit's root.
    pub fn arrange(&mut self, facts: &Facts, files: Vec<(String, HostPath)>) -> HostPath {
        let site = facts.python.as_ref().map(|python| python.site.clone()).unwrap_or_default();
        let root = site.join(hook::PACKAGE).join(format!("{}-toolkit", self.package));
        self.links.extend(files.into_iter().map(|(place, target)| (root.join(place), target)));
        root
    }
}

impl Action {
    pub fn packages(&self) -> Option<&PackageChange> {
        if let Self::Packages(change) = self { Some(change) } else { None }
    }

    /// What it does, completing "`cudamend fix` ...".
    pub fn describe(&self) -> String {
        match self {
            Self::Hook(hook) => {
                let folders = cudamend_core::distinct(hook.preload.iter().map(HostPath::folder));
                let loads = match hook.preload.as_slice() {
                    [] => None,
                    [.., file] if hook.host_driver.is_some() => Some(format!(
                        "load the forward-compatible driver library {file} while the host has driver {}",
                        listed(hook.host_driver)
                    )),
                    [file] => Some(format!("load {file}")),
                    files if folders.len() == 1 => Some(format!("load {} libraries from {}", files.len(), folders[0])),
                    files => Some(format!(
                        "load {} libraries from {} and {} more folders",
                        files.len(),
                        folders[0],
                        folders.len() - 1
                    )),
                };
                let variables = hook.variables.iter().map(|(name, change)| match change {
                    Change::Set { path } => format!("use {name}={path}"),
                    Change::Unset => format!("ignore {name}"),
                    Change::Prepend { path } | Change::Append { path } => format!("add {path} to {name}"),
                    Change::Flag { path, .. } => format!("name {path} in {name}"),
                });
                format!("makes {} {}", hook.package, listed(loads.into_iter().chain(variables)))
            }
            Self::Fetch(request) => {
                let release =
                    request.releases.first().map(|release| format!(" of CUDA {}", release.cuda)).unwrap_or_default();
                format!(
                    "fetches {}{release} for this environment",
                    listed(request.components.iter().map(|component| component.title()))
                )
            }
            Self::Packages(change) => {
                let own_index = change.install.iter().find_map(Install::pytorch_index);
                let build = own_index.map(|cuda| format!(" for CUDA {cuda}")).unwrap_or_default();
                let removal = if change.remove.is_empty() {
                    String::new()
                } else {
                    format!(", and removes {}", listed(&change.remove))
                };
                let from_conda = change.conda_specifications().map(|text| format!("conda's {text}"));
                match (listed(from_conda.chain(change.wheels().map(ToString::to_string))), listed(change.add_ons())) {
                    (wheels, add_ons) if wheels.is_empty() => {
                        format!("finds or builds a {add_ons} that fits this torch and GPU")
                    }
                    (wheels, add_ons) if add_ons.is_empty() => format!("installs {wheels}{build}{removal}"),
                    (wheels, add_ons) => {
                        format!("installs {wheels}{build}{removal}, and then finds or builds {add_ons} for that")
                    }
                }
            }
        }
    }
}
