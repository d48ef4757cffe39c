//! Has the environment's installer resolve a move, so that every package keeps what it needs.
//!
//! An installer looks only at the packages that it is given. Giving it all would let it "mend" clashes that the user
//! has long lived with, so a package is added only once a resolution would take something from it.

use cudamend_core::requirement::{range_of, satisfies};
use cudamend_drift::{Installed, InstalledPackage};
use cudamend_packages::known;
use cudamend_store::{Installer, Pin, Resolution, Sources, Wheels};
use pep440_rs::Operator;
use pep508_rs::Requirement;

use super::Stage;
use super::plan::Planner;
use crate::RepairError;
use crate::needs::is_cuda;

/// How many times the packages that a resolution would break are added to it.
const MOST_RESOLUTIONS: usize = 8;

/// A requirement as a constraint, which may have no extras.
fn constraint(requirement: &Requirement) -> String {
    format!("{}{}", requirement.name, range_of(requirement))
}

/// For `a>=1.2.3`, the constraint that keeps it to that series. An installer would take the newest.
fn nearest(requirement: &Requirement) -> Option<String> {
    let range = range_of(requirement);
    let [least] = &range[..] else { return None };
    let series: Vec<_> = least.version().release().iter().take(2).map(u64::to_string).collect();
    (*least.operator() == Operator::GreaterThanEqual).then(|| format!("{}=={}.*", requirement.name, series.join(".")))
}

impl Planner<'_> {
    /// The packages to install.
    pub(super) fn resolve(
        &self,
        installer: &Installer,
        installed: &Installed,
        stage: &Stage,
        wanted: &[Requirement],
    ) -> Result<Vec<Pin>, RepairError> {
        let scratch = tempfile::tempdir()?;
        let installer = installer.clone().able_to_resolve(scratch.path(), self.fixer.options.offline)?;
        let nearest: Vec<_> = wanted.iter().filter_map(nearest).collect();
        match self.resolve_with(&installer, installed, stage, wanted, &nearest) {
            Err(_) if !nearest.is_empty() => self.resolve_with(&installer, installed, stage, wanted, &[]),
            outcome => outcome,
        }
    }

    fn resolve_with(
        &self,
        installer: &Installer,
        installed: &Installed,
        stage: &Stage,
        wanted: &[Requirement],
        more: &[String],
    ) -> Result<Vec<Pin>, RepairError> {
        let is_wanted = |package: &InstalledPackage| wanted.iter().any(|it| it.name.as_ref() == package.name);
        // What was chosen or compiled for the GPU stays, and so does what the index cannot give back.
        let is_for_the_gpu = |package: &InstalledPackage| {
            let is_chosen = known::package(&package.name).is_some_and(|it| it.is_companion() || it.name == "torch");
            let is_consumer = self.now.facts.consumers.iter().any(|it| it.package == package.name && it.nvvm.is_none());
            package.is_from_index && (is_chosen || is_consumer || is_cuda(&package.name))
        };
        let stays =
            |package: &InstalledPackage| !is_wanted(package) && (!package.is_from_index || is_for_the_gpu(package));
        let held = installed
            .packages()
            .iter()
            .filter(|it| stays(it) && it.is_from_index)
            .map(|it| format!("{}=={}", it.name, it.version));
        let mut constraints: Vec<_> = stage.limits().map(constraint).chain(more.iter().cloned()).chain(held).collect();
        let mut requirements: Vec<_> = wanted.iter().map(ToString::to_string).collect();
        for _ in 0..MOST_RESOLUTIONS {
            let wheels = Wheels { requirements: requirements.clone(), with_dependencies: true, pytorch_index: None };
            let Resolution::Pins(pins) =
                installer.resolve(&wheels, &constraints, Sources::Refused, self.fixer.options.offline)?
            else {
                break;
            };
            let pinned = |name: &str| pins.iter().find(|pin| pin.name == name);
            if let Some(own) = installed.packages().iter().find(|it| stays(it) && pinned(&it.name).is_some()) {
                return Err(RepairError::Declined(format!("it would replace {own}")));
            }
            let is_lost = |need: &Requirement| {
                let (name, range) = (need.name.as_ref(), range_of(need));
                let is_met = installed.get(name).is_some_and(|it| range.contains(&it.version));
                is_met && pinned(name).is_some_and(|pin| !satisfies(&pin.version, &range))
            };
            let asked = (requirements.len(), constraints.len());
            for package in installed.packages().iter().filter(|it| pinned(&it.name).is_none()) {
                for need in installed.requirements(package).iter().filter(|need| is_lost(need)) {
                    let range = range_of(need);
                    let excluded =
                        wanted.iter().filter(|it| it.name == need.name).any(|it| is_disjoint(&range, &range_of(it)));
                    match stays(package) {
                        true if excluded => {
                            return Err(RepairError::Declined(format!("{package} needs {}", constraint(need))));
                        }
                        true => constraints.push(constraint(need)),
                        false => requirements.push(package.name.clone()),
                    }
                }
            }
            if asked == (requirements.len(), constraints.len()) {
                return if pins.is_empty() {
                    Err(RepairError::Declined("that holds already".to_owned()))
                } else {
                    Ok(pins)
                };
            }
        }
        Err(RepairError::Declined("the installer found no versions compatible with the other packages".to_owned()))
    }
}

fn is_disjoint(one: &pep440_rs::VersionSpecifiers, other: &pep440_rs::VersionSpecifiers) -> bool {
    let ranges = [one, other].map(|range| pep440_rs::release_specifiers_to_ranges(range.clone()));
    ranges[0].is_disjoint(&ranges[1])
}
