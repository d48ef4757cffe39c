//! What stops the project's installer.

use cudamend_core::{Code, Finding, listed};
use cudamend_project::{IndexKind, Manager, Need, Origin};

use super::{advised, warning};
use crate::project::case::Case;
use crate::project::offers::{Shelf, builds_of, is_on_pytorchs_index, tied_torch};
use crate::project::pick::{Limit, Obstacle, Pick, Via};
use crate::project::tables::{TABLES, is_foreign, pip_name};
use crate::project::{locks, replay};

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    if let Some(finding) = platform(case) {
        return vec![finding];
    }
    let mut obstacles: Vec<_> = case.resolution.obstacles.iter().map(|obstacle| of_obstacle(case, obstacle)).collect();
    obstacles.sort_by_key(|finding| finding.package.as_deref() != Some("torch"));
    // The companions of a torch that cannot be had are missing for the same reason.
    if obstacles.first().is_some_and(|first| first.package.as_deref() == Some("torch")) {
        obstacles.retain(|finding| {
            finding.package.as_deref().is_none_or(|name| name == "torch" || !is_on_pytorchs_index(name))
        });
    }
    let others = [foreign(case), python(case), stale_lock(case), lone_index(case)];
    obstacles.into_iter().chain(files(case)).chain(others.into_iter().flatten()).collect()
}

fn system(case: &Case) -> String {
    let platform = case.machine().platform;
    format!("{} on {}", platform.os.pick("Linux", "Windows"), platform.arch.name())
}

fn platform(case: &Case) -> Option<Finding> {
    let ((names, list), own) = (case.project.platforms.as_ref()?, locks::conda_platform(case.machine().platform));
    let summary = format!("pixi installs this project only on {}, and this is {own}", listed(names));
    names.iter().all(|name| name != own).then(|| case.finding(Code::WheelUnavailable, "", &list.location, summary))
}

fn asking(limit: &Limit) -> String {
    let who =
        limit.by.as_ref().map_or(limit.cause.location().to_string(), |(name, version)| format!("{name} {version}"));
    format!("{who} asks for {}{}", limit.name, limit.range)
}

/// Whether PyTorch's index has a build of this version with this tag.
fn is_built(case: &Case, pick: &Pick) -> bool {
    let torch = pick.offer.release.and_then(tied_torch);
    let (owner, version) = torch.map_or((&*pick.name, pick.version()), |torch| ("torch", torch));
    let mut builds = builds_of(owner, case.machine().platform).iter();
    pick.offer.cuda.is_none() || builds.any(|build| build.version == version && build.cuda == pick.offer.cuda)
}

fn of_obstacle(case: &Case, obstacle: &Obstacle) -> Finding {
    let (code, name, limits, cause) = match obstacle {
        Obstacle::Absent { name, limits, cause } => (Code::WheelUnavailable, name, limits, *cause),
        Obstacle::Clash { name, limits } => (Code::DependencyMismatch, name, limits, limits[0].cause),
    };
    let pick = case.resolution.pick(name);
    let title = pick.map_or(name.clone(), |pick| format!("{name} {}", pick.offer.version));
    let step = case.project.step_of(cause);
    let indexes = step.into_iter().flat_map(|step| &step.indexes);
    let own_index = indexes.filter(|index| Shelf::of(&index.url.text, name).is_some()).map(|index| &index.url.location);
    let own_index: Vec<_> = own_index.collect();
    let release = pick.and_then(|pick| pick.offer.release);
    let has_tag = pick.is_some_and(|pick| pick.offer.version.is_local());
    let summary = match release {
        _ if code == Code::DependencyMismatch => format!("no version of {name} meets all the requirements"),
        None => format!("there is no {title}"),
        Some(release) if release.wheel(case.machine().platform, case.resolution.python).is_none() && !has_tag => {
            match release.wheels_on(case.machine().platform).next() {
                None => format!("{title} has no wheel for {}", system(case)),
                Some(_) => format!("{title} has no wheel for Python 3.{}", case.resolution.python),
            }
        }
        Some(_) if !is_on_pytorchs_index(name) => {
            format!("the usual index has no {title}, and the project does not name its maker's own")
        }
        Some(_) if has_tag && !pick.is_some_and(|pick| is_built(case, pick)) => {
            format!("there is no {title} for {}", system(case))
        }
        Some(_) if own_index.is_empty() => {
            format!("{title} is only on PyTorch's index, which the project does not name")
        }
        Some(_) => format!(
            "the index of {} has no {title} for Python 3.{} and {}",
            listed(own_index),
            case.resolution.python,
            system(case)
        ),
    };
    let mut finding = case.finding(code, name, cause.location(), summary);
    for limit in limits.iter().filter(|limit| !limit.range.is_empty() && limits.len() > 1) {
        finding.add_evidence("limit", asking(limit));
    }
    if has_tag
        && code == Code::WheelUnavailable
        && step.is_some_and(|step| step.stops_at_first_index() && !step.indexes.is_empty())
    {
        finding.add_evidence("note", "uv looks only in the first index that has the package");
    }
    finding
}

/// Wheels that are named by their address, and source archives that stand in for a wheel.
fn files(case: &Case) -> Vec<Finding> {
    let python = case.resolution.python;
    let judged = case.resolution.picks.iter().filter_map(|pick| match pick.via {
        Via::File(file) if !locks::wheel_fits(file, case.machine().platform, python) => {
            let summary = format!(
                "this wheel is for {} on {}, not Python 3.{python} and {}",
                file.python_tag,
                file.platform_tag,
                system(case)
            );
            Some(case.finding(Code::WheelUnavailable, &pick.name, &pick.location, summary))
        }
        // A release with no wheel at all, as JAX's were, is plain Python.
        Via::Index if pick.offer.release.is_some_and(|release| release.wheels.is_empty()) => None,
        Via::Index if !pick.offer.is_wheel && pick.is_framework() && pick.name != "numba" => {
            let summary = format!("{} has no wheel for Python 3.{python} and {}", pick.title(), system(case));
            Some(case.finding_on(Code::WheelUnavailable, pick, summary))
        }
        Via::Index if !pick.offer.is_wheel && pick.offer.release.is_some() => {
            let summary = format!(
                "{} has no wheel for Python 3.{python} and {}, so it is built from source, which may fail",
                pick.title(),
                system(case)
            );
            Some(warning(case.finding(Code::WheelUnavailable, &pick.name, &pick.location, summary)))
        }
        _ => None,
    });
    judged.collect()
}

impl<'p> Case<'p> {
    /// The requirements that exist only for the other system, as those of an exported environment do.
    pub fn foreign_needs(&self) -> Vec<&'p Need> {
        let is_fetched = |need: &&Need| {
            !need.is_constraint && (need.is_conda() || need.name.starts_with("nvidia-") || need.name == "pywin32")
        };
        self.resolution
            .needs
            .iter()
            .copied()
            .filter(is_fetched)
            .filter(|need| is_foreign(&need.name, self.machine().platform.os))
            .collect()
    }
}

fn foreign(case: &Case) -> Option<Finding> {
    let needs = case.foreign_needs();
    let other = case.machine().platform.os.pick("Windows", "Linux");
    let summary = match needs.as_slice() {
        [] => return None,
        [only] => format!("{} exists only for {other}", only.name),
        [first, others @ ..] => format!("{} and {} more exist only for {other}", first.name, others.len()),
    };
    Some(case.finding(Code::WheelUnavailable, pip_name(needs[0]), needs[0].location(), summary))
}

fn python(case: &Case) -> Option<Finding> {
    let python = replay::python_version(case.resolution.python);
    let refusing = case.project.python.iter().find(|limit| !limit.admits(&python))?;
    let summary = format!(
        "the project asks for Python {}, and would get {python}",
        refusing.written.text.trim_start_matches('=')
    );
    let finding = case.finding(Code::WheelUnavailable, "", &refusing.written.location, summary);
    // pip pays no heed to it, unless it installs the project itself.
    Some(if matches!(case.project.manager, Manager::Pip | Manager::Docker) { warning(finding) } else { finding })
}

fn stale_lock(case: &Case) -> Option<Finding> {
    let (need, lock) = (case.resolution.outdates_lock?, case.project.lock.as_ref()?);
    let summary =
        format!("{} does not meet this requirement, so the versions above are those of a new lock", lock.file);
    let finding = warning(case.finding(Code::DependencyMismatch, pip_name(need), need.location(), summary));
    Some(advised(finding, format!("`{} lock`", lock.file.rsplit('/').next()?.trim_end_matches(".lock"))))
}

/// PyTorch's index has torch's own dependencies and little else.
fn lone_index(case: &Case) -> Option<Finding> {
    case.project.steps.iter().find_map(|step| {
        let [index] = step.indexes.as_slice() else { return None };
        let is_pytorchs = matches!(Shelf::of(&index.url.text, "torch"), Some(Shelf::Cuda(_) | Shelf::Cpu));
        let is_elsewhere =
            |need: &&Need| need.origin == Origin::Index(None) && TABLES.not_on_pytorchs_index.contains(&need.name);
        let need = step.needs.iter().find(is_elsewhere).filter(|_| is_pytorchs && index.kind == IndexKind::Main)?;
        let summary = format!("this makes PyTorch's index the only one, and {} is unlikely to be there", need.name);
        let finding = warning(case.finding(Code::WheelUnavailable, &need.name, &index.url.location, summary));
        Some(advised(finding, "make it an extra index: `--extra-index-url`"))
    })
}
