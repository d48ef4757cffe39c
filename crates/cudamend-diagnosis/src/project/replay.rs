//! The whole installation of a project: which Python, what the image has, and then each step.

use cudamend_core::Version;
use cudamend_core::requirement::markers;
use cudamend_packages::releases;
use cudamend_plan::TargetMachine;
use cudamend_project::Project;
use jiff::{SignedDuration, Timestamp};

use super::image::{ImageFacts, Kind};
use super::offers::{Offer, release_of, tied_torch};
use super::pick::{Basis, Obstacle, Pick, Resolution, Via};
use super::stated::StepReader;
use super::tables::{TABLES, package};
use super::{Setting, locks};

const OLDEST_PYTHON: u32 = 6;

pub(super) fn python_version(minor: u32) -> pep440_rs::Version {
    pep440_rs::Version::new([3, minor.into()])
}

/// The Pythons that the tables have wheels for, newest first.
pub(super) fn known_pythons() -> impl Iterator<Item = u32> + Clone {
    (OLDEST_PYTHON..=releases::newest_python().unwrap_or(OLDEST_PYTHON)).rev()
}

pub(super) fn admits(project: &Project, minor: u32) -> bool {
    project.python.iter().all(|limit| limit.admits(&python_version(minor)))
}

/// The Python that a Dockerfile gets from its image.
pub(super) fn python_of_image(project: &Project) -> Option<u32> {
    let image = project.steps.first().and_then(|step| step.image.as_ref()).or(project.image.as_ref())?;
    let names_one = project
        .python
        .iter()
        .any(|limit| known_pythons().filter(|&minor| limit.admits(&python_version(minor))).count() == 1);
    ImageFacts::of(image).python.filter(|_| !names_one)
}

/// The packages that the image holds already.
fn in_image(project: &Project) -> Vec<Pick<'_>> {
    let first = project.steps.first().and_then(|step| step.image.as_ref()).or(project.image.as_ref());
    let Some((image, facts)) =
        first.filter(|image| !image.has_other_python).map(|image| (image, ImageFacts::of(image)))
    else {
        return Vec::new();
    };
    let pick = |name: &str, version: &pep440_rs::Version, via| Pick {
        name: name.to_owned(),
        offer: Offer {
            cuda: facts.cuda.filter(|_| name != "numpy"),
            ..Offer::plain(version.clone(), release_of(name, version).filter(|_| via == Via::Image))
        },
        extras: Vec::new(),
        via,
        basis: Basis::Pinned,
        is_capped: false,
        is_newer_than_tables: false,
        need: None,
        cause: None,
        locked: None,
        location: image.reference.location.clone(),
    };
    let Some(torch) = &facts.torch else {
        // Whatever framework its name holds is taken to be in it, at a version that meets any open range.
        let named = ["torch", "tensorflow", "jax"]
            .into_iter()
            .filter(|name| facts.kind == Kind::Unknown && image.reference.text.contains(name));
        let named =
            named.flat_map(|name| if name == "torch" { vec![name, "torchvision", "torchaudio"] } else { vec![name] });
        return named.filter_map(|name| Some(pick(name, &releases::of(name).last()?.version, Via::Unknown))).collect();
    };
    let companion = |name| {
        releases::of(name)
            .iter()
            .find(|release| tied_torch(release).as_ref() == Some(torch))
            .map(|release| (name, release))
    };
    let pairs =
        package("torch").into_iter().flat_map(|package| &package.pairs).filter(|pair| pair.versions.contains(torch));
    let numpy =
        releases::of("numpy").iter().rfind(|numpy| pairs.clone().all(|pair| !pair.breaks.contains(&numpy.version)));
    let others =
        ["torchvision", "torchaudio"].into_iter().filter_map(companion).chain(numpy.map(|numpy| ("numpy", numpy)));
    [pick("torch", torch, Via::Image)]
        .into_iter()
        .chain(others.map(|(name, release)| pick(name, &release.version, Via::Image)))
        .collect()
}

fn with_python<'p>(project: &'p Project, setting: &Setting, python: u32) -> Resolution<'p> {
    let mut resolution =
        Resolution { python, picks: in_image(project), obstacles: Vec::new(), needs: Vec::new(), outdates_lock: None };
    resolution.picks.retain(|pick| pick.via != Via::Unknown || !setting.resolving.is_outside_image);
    let Some(markers) = markers(setting.machine.platform, &Version::new(&[3, python, 99])) else { return resolution };
    for step in &project.steps {
        resolution = StepReader::new(project, step, setting, &markers, &resolution).read();
    }
    resolution
}

/// How much goes wrong with a Python: the files that are missing, then the clashes, then what must be compiled.
fn trouble(resolution: &Resolution, machine: &TargetMachine) -> (usize, usize, usize) {
    let misfits = resolution.picks.iter().filter(|pick| match pick.via {
        Via::File(file) => !locks::wheel_fits(file, machine.platform, resolution.python),
        // conda's builds follow the wheels, so a version with none is likelier to be there for another Python.
        Via::Unknown => pick.need.is_some_and(|need| need.is_conda()) && pick.offer.release.is_some(),
        _ => false,
    });
    let absent = resolution.obstacles.iter().filter(|obstacle| matches!(obstacle, Obstacle::Absent { .. })).count();
    let compiled = resolution
        .picks
        .iter()
        .filter(|pick| !pick.offer.is_wheel && pick.offer.release.is_some_and(|release| !release.wheels.is_empty()));
    (absent + misfits.count(), resolution.obstacles.len() - absent, compiled.count())
}

/// The newest Python that packages had wheels for at a date.
fn python_at(date: Option<Timestamp>) -> u32 {
    /// How long after a Python's release most packages have wheels for it.
    const ADOPTION: SignedDuration = SignedDuration::from_hours(24 * 230);
    // Few have the newest two yet, and markers often lift a project's pins for those alone.
    let newest_usual = known_pythons().nth(2).unwrap_or(OLDEST_PYTHON);
    let is_adopted = |minor: &u32| {
        let released = TABLES.python_releases.get(&format!("3.{minor}")).and_then(|day| day.parse::<Timestamp>().ok());
        date.is_none_or(|date| released.is_some_and(|released| released.duration_until(date) >= ADOPTION))
    };
    (OLDEST_PYTHON..=newest_usual).rfind(is_adopted).unwrap_or(OLDEST_PYTHON)
}

/// The Pythons that a project admits, best first: the one that its README names, that of its date, then the older ones,
/// then the newer.
pub fn pythons_for(project: &Project, date: Option<Timestamp>) -> Vec<u32> {
    let mut minors: Vec<_> = known_pythons().filter(|&minor| admits(project, minor)).collect();
    let (named, dated) =
        (project.python_hint.as_ref().and_then(|hint| hint.release().get(1).copied()), python_at(date));
    minors.sort_by_key(|&minor| (Some(minor.into()) != named, minor.saturating_sub(dated)));
    minors
}

/// The Python is the one asked for, else the project's, else one at hand that works and is no newer than the project's
/// date, else the first of [`pythons_for`] that the pins have wheels for.
pub(super) fn replay<'p>(project: &'p Project, setting: &Setting) -> Resolution<'p> {
    let (machine, date) = (&setting.machine, setting.resolving.as_of);
    let fixed = machine.python.as_ref().map(Version::minor).or(setting.resolving.python).or(python_of_image(project));
    let mut minors = pythons_for(project, date);
    if let Some(fixed) = fixed {
        minors = vec![fixed];
    } else if minors.is_empty() {
        minors.extend(
            (0..40).find(|&minor| admits(project, minor)).map_or(known_pythons().collect(), |minor| vec![minor]),
        );
    }
    let mut best: Option<Resolution> = None;
    for &minor in &minors {
        let resolution = with_python(project, setting, minor);
        best = [best, Some(resolution)].into_iter().flatten().min_by_key(|resolution| trouble(resolution, machine));
        if best.as_ref().is_some_and(|best| trouble(best, machine) == (0, 0, 0)) {
            break;
        }
    }
    let best = best.unwrap_or_else(|| with_python(project, setting, OLDEST_PYTHON));
    let versions = |resolution: &Resolution| resolution.frameworks().iter().map(|pick| pick.pin()).collect::<Vec<_>>();
    // The answer for another machine must not depend on the Pythons of this one.
    let will_do = |other: &Resolution| {
        trouble(other, machine) <= trouble(&best, machine)
            && (!setting.is_described || versions(other) == versions(&best))
    };
    let at_hand = machine.pythons_at_hand.iter().map(Version::minor);
    let newest = if project.python_hint.is_some() { best.python } else { python_at(date).max(best.python) };
    let at_hand = at_hand.filter(|minor| minors.contains(minor) && (*minor <= newest || date.is_none()));
    let mut at_hand =
        at_hand.map(|minor| if minor == best.python { best.clone() } else { with_python(project, setting, minor) });
    at_hand.find(will_do).unwrap_or_else(|| best.clone())
}
