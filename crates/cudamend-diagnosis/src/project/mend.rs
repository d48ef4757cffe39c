//! The plan for a project: the nearest set, the edits that say it, and the proof on paper that they are enough.

use std::collections::BTreeMap;

use cudamend_core::requirement::parse_requirement;
use cudamend_core::{Code, Finding, distinct};
use cudamend_plan::{Impasse, Selection};
use cudamend_project::{EditError, FileEdit, Need, Origin, Project};

use super::case::Case;
use super::nearest::as_requirement;
use super::offers::Shelf;
use super::pick::Via;
use super::revision::{Change, Reviser, range_as_written};
use super::tables::pip_name;
use super::{Setting, rules};

pub struct Mending {
    /// With every requirement that an index serves.
    pub selection: Selection,
    /// The version that results for each GPU package and each package that moves.
    pub pins: BTreeMap<String, String>,
    pub changes: Vec<Change>,
    /// The pinned packages that stay as they are.
    pub kept: Vec<String>,
    /// What the moves may break, and what they leave to be done by hand.
    pub cautions: Vec<String>,
    pub edits: Result<Vec<FileEdit>, EditError>,
    /// The errors that the edits would leave.
    pub remaining: Vec<Finding>,
    /// The limits on the packages that those bring: the project's constraints, and its lock where nothing moves.
    pub constraints: Vec<String>,
    /// Repositories, archives and folders, as pip takes them.
    pub sources: Vec<SourcePackage>,
    /// Indexes other than PyTorch's that the project names, less those whose address holds a variable.
    pub indexes: Vec<cudamend_project::Index>,
    /// conda's requirements that the tables do not know, so that pip is not asked for them.
    pub conda_only: Vec<String>,
}

pub struct SourcePackage {
    pub requirement: String,
    pub is_editable: bool,
    pub compiles_cuda: bool,
}

/// Whether only the machine can mend it: outside an image, no edit of a file brings a compiler.
fn is_the_machines(case: &Case, finding: &Finding) -> bool {
    let is_of_compiler =
        matches!(finding.code, Code::NvccMissing | Code::ToolkitMismatch | Code::CompilerArchUnsupported);
    let is_named =
        case.compiled().iter().any(|(_, step)| case.compiler(step).is_some_and(|compiler| compiler.location.is_some()));
    is_of_compiler && case.image.is_none() && !is_named
}

fn errors(case: &Case) -> Vec<Finding> {
    rules::judge(case).into_iter().filter(|finding| finding.is_error() && !is_the_machines(case, finding)).collect()
}

fn pins_of(case: &Case, changes: &[Change]) -> BTreeMap<String, String> {
    let moved = case.resolution.picks.iter().filter(|pick| changes.iter().any(|change| change.name == pick.name));
    let of_torch = case.torch().and_then(|torch| torch.offer.cuda);
    let pin = |pick: &super::pick::Pick| {
        let mut pick = pick.clone();
        pick.offer.cuda = pick.offer.cuda.or(of_torch.filter(|_| !pick.offer.is_cpu));
        (pick.name.clone(), pick.pin())
    };
    case.gpu_packages().chain(moved).filter(|pick| pick.via != Via::Unknown).map(pin).collect()
}

/// The pins and the errors of the project as it would be after `edits`.
fn after(
    project: &Project,
    setting: &Setting,
    edits: &[FileEdit],
    changes: &[Change],
) -> Option<(BTreeMap<String, String>, Vec<Finding>)> {
    let edited = project.edited(edits).ok()?;
    let case = Case::new(&edited, setting);
    Some((pins_of(&case, changes), errors(&case)))
}

pub fn mend(project: &Project, setting: &Setting) -> Result<Mending, Impasse> {
    let case = Case::new(project, setting);
    let faults = errors(&case);
    let nearest = case.nearest(!faults.is_empty() && !case.compiled().is_empty())?;
    let mut reviser = Reviser::new(&case, &nearest);
    let (mut edits, mut outcome) = (Ok(Vec::new()), Some((pins_of(&case, &[]), Vec::new())));
    // Each further kind of change is made only if those before it leave an error.
    for stage in 0..if faults.is_empty() { 0 } else { 2 } {
        match stage {
            0 => reviser.packages(),
            _ if case.image.is_some() => reviser.image(),
            _ if outcome
                .iter()
                .flat_map(|(_, left)| left)
                .any(|finding: &Finding| finding.code == Code::LibraryMissing) =>
            {
                reviser.toolkit()
            }
            _ => break,
        }
        edits = project.revise(&reviser.revision);
        outcome = edits.as_ref().ok().and_then(|edits| after(project, setting, edits, &reviser.changes));
        if edits.is_ok() && outcome.is_none() {
            edits = Err(EditError::Tangled(
                faults
                    .iter()
                    .find_map(|fault| fault.location.clone())
                    .unwrap_or(cudamend_core::Location { file: project.entry.clone(), line: 1 }),
            ));
        }
        if outcome.as_ref().is_none_or(|(_, left)| left.is_empty()) {
            break;
        }
    }
    let of_selection = || {
        nearest
            .selection
            .builds
            .iter()
            .filter(|build| !build.package.is_ordinary())
            .map(|build| (build.distribution().to_owned(), build.pin()))
            .collect()
    };
    let (pins, remaining) = outcome.unwrap_or_else(|| (of_selection(), Vec::new()));

    let revision = &reviser.revision;
    let is_among = |needs: &[&Need], need: &Need| needs.iter().any(|other| std::ptr::eq(*other, need));
    let needs = case.resolution.needs.iter().copied().filter(|need| !need.is_constraint);
    let needs: Vec<_> =
        needs.filter(|need| !is_among(&revision.removals, need) && !is_among(&revision.foreign, need)).collect();
    let is_changed = |name: &str| reviser.changes.iter().any(|change| change.name == name);
    let kept = distinct(
        needs.iter().filter(|need| need.is_pin() && !is_changed(pip_name(need))).map(|need| pip_name(need).to_owned()),
    );

    let (mut others, mut sources, mut conda_only) = (Vec::new(), Vec::new(), Vec::new());
    for need in needs.into_iter().filter(|need| nearest.held.iter().all(|pick| pick.name != pip_name(need))) {
        let revised = revision
            .pins
            .iter()
            .find(|(own, _)| std::ptr::eq(*own, need))
            .map(|(_, pin)| pin)
            .filter(|pin| !pin.is_conda);
        let locked = project
            .lock
            .iter()
            .flat_map(|lock| &lock.packages)
            .filter(|locked| locked.name == need.name && need.range.contains(&locked.version));
        let locked = <[_; 1]>::try_from(locked.collect::<Vec<_>>())
            .ok()
            .filter(|_| need.origin == Origin::Index(None) && faults.is_empty());
        let text = match (revised, as_requirement(need, &project.root)) {
            (Some(pin), _) => format!("{}{}", pin.name, pin.range),
            (None, Some(text)) => text,
            // The tables say which names mean the same on both sides.
            (None, None) if case.resolution.pick(&need.name).is_some() => format!("{}{}", need.name, need.range),
            (None, None) => {
                let tables = &super::tables::TABLES.conda;
                let is_served = [&tables.selectors, &tables.with_nvcc, &tables.with_libraries, &tables.of_torch]
                    .iter()
                    .any(|names| names.contains(&need.name));
                conda_only.extend(
                    (!is_served && !["python", "pip", "cudnn"].contains(&&*need.name))
                        .then(|| format!("{}{}", need.name, range_as_written(need).replacen("==", "=", 1))),
                );
                continue;
            }
        };
        others.extend(locked.and_then(|[locked]| parse_requirement(&format!("{}=={}", need.name, locked.version))));
        match parse_requirement(&text)
            .filter(|_| revised.is_some() || !matches!(need.origin, Origin::Remote(_) | Origin::Folder { .. }))
        {
            Some(requirement) => others.push(requirement),
            None => {
                let compiles_cuda = case.compiled().iter().any(|(own, _)| std::ptr::eq(*own, need));
                let is_editable = matches!(need.origin, Origin::Folder { is_editable: true, .. });
                sources.push(SourcePackage { requirement: text, is_editable, compiles_cuda });
            }
        }
    }
    let limits = case.resolution.needs.iter().filter(|need| need.is_constraint && !need.is_conda());
    let limits = limits.map(|need| (need.name.as_str(), need.range.to_string()));
    let lock = project.lock.iter().filter(|_| faults.is_empty()).flat_map(|lock| &lock.packages);
    let is_sole = |name: &String| lock.clone().filter(|locked| locked.name == *name).count() == 1;
    let locked = lock.clone().filter(|locked| locked.conda_build.is_none() && is_sole(&locked.name));
    let limits = limits.chain(locked.map(|locked| (locked.name.as_str(), format!("=={}", locked.version))));
    let is_free = |name: &str| !is_changed(name) && nearest.held.iter().all(|pick| pick.name != name);
    let constraints = limits.filter(|(name, _)| is_free(name)).map(|(name, range)| format!("{name}{range}")).collect();
    let is_pytorchs = |url: &str| Shelf::of(url, "torch").is_some_and(|shelf| shelf != Shelf::Unknown);
    let indexes = project
        .steps
        .iter()
        .flat_map(|step| &step.indexes)
        .filter(|index| !is_pytorchs(&index.url.text) && !index.url.text.contains('$'))
        .cloned()
        .collect();
    let (changes, cautions) = (reviser.changes, distinct(reviser.cautions));
    Ok(Mending {
        selection: nearest.selection.clone().with_others(others),
        pins,
        changes,
        kept,
        cautions,
        edits,
        remaining,
        constraints,
        sources,
        indexes,
        conda_only,
    })
}
