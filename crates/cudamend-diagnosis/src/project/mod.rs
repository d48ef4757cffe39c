//! Judges a project's files with nothing installed, and finds the nearest set of packages that works.
//!
//! `stated` reads the versions that pins, a lock or uv's answer state, `rules` judge those, `nearest` asks the one chooser
//! for a better set, and `revision` says that set in the project's own requirements.

mod case;
mod conda;
mod entry;
mod image;
mod locks;
mod mend;
mod nearest;
mod newer;
mod offers;
mod pick;
mod replay;
mod revision;
mod rules;
mod stated;
mod tables;
mod toolkit;
mod wanted;

use std::collections::BTreeMap;

use cudamend_core::host::driver::Gpu;
use cudamend_core::{Finding, Location, Purpose, Version};
use cudamend_inventory::facts::Toolkit;
use cudamend_plan::TargetMachine;
use cudamend_project::Project;
pub use entry::{OpenError, Opened, open};
pub use mend::{Mending, mend};
pub use pick::Basis;
pub use replay::pythons_for;
pub use revision::Change;
use schemars::JsonSchema;
use serde::Serialize;
pub use wanted::{SourcePackage, Wanted};

use case::Case;

/// The label of the evidence that marks a finding on an assumed version.
pub const ASSUMED: &str = "assumed";

/// The machine that a project is judged for.
#[derive(Clone, Debug)]
pub struct Setting {
    pub machine: TargetMachine,
    /// Those of `machine`, with their names.
    pub gpus: Vec<Gpu>,
    /// Whether flags describe it, so that nothing of this machine may count.
    pub is_described: bool,
    pub toolkits: Vec<Toolkit>,
    pub purpose: Purpose,
    pub resolving: Resolving,
}

/// What is known of a project's resolution beyond its files.
#[derive(Clone, Debug, Default)]
pub struct Resolving {
    /// The project's date. `None` is today.
    pub as_of: Option<jiff::Timestamp>,
    /// The versions that uv gives the project as it is.
    pub versions: BTreeMap<String, pep440_rs::Version>,
    /// The minor version of a Python that suits the project's pins better than that of its date.
    pub python: Option<u32>,
    /// Packages that uv has shown must move, each with its new version and the reason.
    pub moves: BTreeMap<String, (pep440_rs::Version, String)>,
    /// Whether uv will be asked, so that the plan need not act on an assumed version.
    pub asks_uv: bool,
    /// Whether a Dockerfile's set is installed on this machine, which lacks what an unknown image holds.
    pub is_outside_image: bool,
}

/// A package that matters to the GPU, as the project's installer would take it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Resolved {
    pub name: String,
    pub version: String,
    /// Where it comes from, in words.
    pub source: String,
    pub basis: Basis,
    pub location: Location,
}

#[derive(Clone, Debug)]
pub struct Assessment {
    pub python: Version,
    /// Whether the project or the user leaves no other Python. Otherwise `plan` may settle on another.
    pub is_python_fixed: bool,
    pub packages: Vec<Resolved>,
    /// The errors first, and of those the ones that stop the installer.
    pub findings: Vec<Finding>,
    /// What could not be judged, each with its line.
    pub not_judged: Vec<String>,
}

pub fn assess(project: &Project, setting: &Setting) -> Assessment {
    let case = Case::new(project, setting);
    Assessment {
        python: Version::new(&[3, case.resolution.python]),
        is_python_fixed: setting.machine.python.is_some()
            || replay::python_of_image(project).is_some()
            || pythons_for(project, None).len() < 2,
        packages: case.gpu_packages().map(|pick| case.resolved(pick)).collect(),
        findings: rules::judge_stated(&case),
        not_judged: case.not_judged(),
    }
}

/// The project's own line that settles an installed package's version, where the project has that very version.
pub fn pin_of(project: &Project, setting: &Setting, name: &str, version: &str) -> Option<Location> {
    let case = Case::new(project, setting);
    let pick = case.resolution.picks.iter().find(|pick| pick.package().is_some_and(|package| package.name == name))?;
    let is_held = pick.locked.is_some() || pick.need.is_some_and(|need| need.is_pin());
    let installed: pep440_rs::Version = version.parse().ok()?;
    (is_held && installed.without_local() == pick.version()).then(|| pick.location.clone())
}
