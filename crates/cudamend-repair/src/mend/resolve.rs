//! Has the environment's installer resolve a move, so that every package keeps what it needs.
//!
//! An installer looks only at the packages that it is given. Giving it all would let it "mend" clashes that the user
//! has long lived with, so a package is added only once a resolution would take something from it.
//!
//! A package that only the replaced releases needed is a leftover. It is removed if no release of it allows the move.

use std::collections::BTreeMap;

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

pub(super) struct Resolved {
    pub pins: Vec<Pin>,
    pub leftovers: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Leftovers {
    Moved,
    Removed,
}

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

/// The installed packages that require one.
fn dependents<'i>(installed: &'i Installed, package: &InstalledPackage) -> Vec<&'i str> {
    let needs_it =
        |other: &&InstalledPackage| installed.requirements(other).iter().any(|it| it.name.as_ref() == package.name);
    installed.packages().iter().filter(needs_it).map(|it| it.name.as_str()).collect()
}

impl Planner<'_> {
    pub(super) fn resolve(
        &self,
        installer: &Installer,
        installed: &Installed,
        stage: &Stage,
        wanted: &[Requirement],
    ) -> Result<Resolved, RepairError> {
        let scratch = tempfile::tempdir()?;
        let installer = installer.clone().able_to_resolve(scratch.path(), self.fixer.options.offline)?;
        let nearest: Vec<_> = wanted.iter().filter_map(nearest).collect();
        let with = |leftovers| match self.resolve_with(&installer, installed, stage, wanted, &nearest, leftovers) {
            Err(_) if !nearest.is_empty() => self.resolve_with(&installer, installed, stage, wanted, &[], leftovers),
            outcome => outcome,
        };
        with(Leftovers::Moved).or_else(|error| with(Leftovers::Removed).or(Err(error)))
    }

    fn resolve_with(
        &self,
        installer: &Installer,
        installed: &Installed,
        stage: &Stage,
        wanted: &[Requirement],
        more: &[String],
        leftovers: Leftovers,
    ) -> Result<Resolved, RepairError> {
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
            let (asked, mut broken) = ((requirements.len(), constraints.len()), BTreeMap::new());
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
                        false => drop(broken.insert(package.name.clone(), dependents(installed, package))),
                    }
                }
            }
            let is_only_for = |users: &[&str], goes: &dyn Fn(&str) -> bool| {
                leftovers == Leftovers::Removed && !users.is_empty() && users.iter().all(|user| goes(user))
            };
            // Whether a dependency is left over shows only once the packages that need it have been resolved.
            let is_moving = |name: &str| pinned(name).is_some() || broken.contains_key(name);
            let (waiting, mut added): (Vec<_>, Vec<_>) =
                broken.iter().partition(|(_, users)| is_only_for(users, &is_moving));
            if added.is_empty() {
                added.extend(waiting.iter().filter(|(_, users)| !is_only_for(users, &|name| pinned(name).is_some())));
            }
            requirements.extend(added.into_iter().map(|(name, _)| name.clone()));
            if asked == (requirements.len(), constraints.len()) {
                return if pins.is_empty() {
                    Err(RepairError::Declined("that holds already".to_owned()))
                } else {
                    Ok(Resolved { pins, leftovers: broken.into_keys().collect() })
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
