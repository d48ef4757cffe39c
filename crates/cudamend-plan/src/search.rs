//! The search: one package at a time, striking from the later ones whatever does not go with each choice.

use cudamend_core::{CudaVersion, Os, Purpose, Version, cuda};
use cudamend_packages::builds::Build;
use cudamend_packages::known;
use cudamend_packages::releases::Pythons;

use crate::candidates::{self, Candidate, Releases};
use crate::machine::TargetMachine;
use crate::selection::Selection;
use crate::ties::go_together;
use crate::wishes::{Hold, Wishes};

/// `torch.compile` works through Triton. Those who build extensions can do without it.
fn can_compile(wishes: &Wishes) -> bool {
    let oldest = || known::package("triton")?.rows().first()?.oldest_gpu;
    let machine = &wishes.machine;
    wishes.asked_purpose != Purpose::Compile
        || !wishes.wants("torch")
        || wishes.wants("triton")
        || (machine.platform.os == Os::Linux && machine.gpus.iter().all(|&gpu| Some(gpu) >= oldest()))
}

pub(crate) fn search(wishes: &Wishes) -> Option<Selection> {
    let machine = &wishes.machine;
    if !can_compile(wishes) || !machine.gpus.iter().all(|&gpu| machine.driver_runs(gpu)) {
        return None;
    }
    let (mut wishes, mut options) = (wishes.clone(), Vec::new());
    for wanted in wishes.wanted.clone() {
        match candidates::of(&wishes, &wanted) {
            own if !own.is_empty() => options.push(own),
            // The installer may know a release or a source archive that the table does not.
            _ if wanted.package.is_ordinary() => {
                wishes.wanted.retain(|other| other.name != wanted.name);
                wishes.left.extend(wanted.requirements);
            }
            _ => return None,
        }
    }
    let options: Vec<Vec<_>> = options.iter().map(|own| own.iter().collect()).collect();
    let (mut builds, releases, pythons) = extend(&options, Releases::MAX, Pythons::ALL)?;
    builds.reverse();
    let (cuda, python) = (best_release(machine, &candidates::releases_in(releases))?, best_python(&wishes, pythons));
    Some(Selection { wishes, builds, cuda, python })
}

/// The first builds that go together, last package first, with the CUDA releases and Pythons that suit them all.
fn extend(
    options: &[Vec<&Candidate>],
    releases: Releases,
    pythons: Pythons,
) -> Option<(Vec<Build>, Releases, Pythons)> {
    let Some((next, later)) = options.split_first() else { return Some((Vec::new(), releases, pythons)) };
    next.iter().find_map(|chosen| {
        let (releases, pythons) = (releases & chosen.releases, pythons & chosen.build.pythons);
        let fits = |other: &&Candidate| {
            releases & other.releases != 0
                && !(pythons & other.build.pythons).is_empty()
                && go_together(&chosen.build, &other.build)
        };
        let narrowed = later
            .iter()
            .map(|own| Some(own.iter().copied().filter(fits).collect::<Vec<_>>()).filter(|left| !left.is_empty()));
        let mut found = extend(&narrowed.collect::<Option<Vec<_>>>()?, releases, pythons)?;
        found.0.push(chosen.build.clone().into_owned());
        Some(found)
    })
}

/// Chosen beside packages whose wheels the tables do not know, which often lag behind the newest Python.
const SETTLED_PYTHON: u32 = 12;

pub(crate) fn best_python(wishes: &Wishes, pythons: Pythons) -> Version {
    let machine = &wishes.machine;
    let is_new = |hold: &Hold| *hold == Hold::Newest;
    let has_others = !wishes.left.is_empty()
        || wishes.wanted.iter().any(|wanted| !wanted.package.is_framework() && is_new(&wanted.hold));
    let preferred = machine.pythons_at_hand.iter().map(Version::minor).chain(has_others.then_some(SETTLED_PYTHON));
    let suiting = preferred
        .chain(pythons.newest())
        .chain([SETTLED_PYTHON])
        .chain(pythons.minors())
        .find(|&minor| pythons.has(minor));
    Version::new(&[3, machine.python.as_ref().map(Version::minor).or(suiting).unwrap_or(SETTLED_PYTHON)])
}

/// The newest release that the driver supports in full. With no such release, or no known driver, the oldest that
/// knows the GPUs, since that asks the least of the driver.
fn best_release(machine: &TargetMachine, releases: &[CudaVersion]) -> Option<CudaVersion> {
    let in_full = releases.iter().rfind(|&&release| machine.level().is_some_and(|level| release <= level));
    let knows_gpus = || releases.iter().find(|&&release| !machine.gpus.iter().any(|&gpu| cuda::predates(release, gpu)));
    in_full.or_else(knows_gpus).or(releases.last()).copied()
}
