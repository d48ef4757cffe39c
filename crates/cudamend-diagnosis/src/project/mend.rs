//! The plan for a project: the nearest set, the edits that say it, and the proof on paper that they are enough.

use std::collections::BTreeMap;

use cudamend_core::{Code, Finding, distinct};
use cudamend_plan::{Impasse, Selection};
use cudamend_project::{EditError, FileEdit, Pin, Project};

use super::case::Case;
use super::pick::Via;
use super::revision::{Change, Reviser, range_as_written};
use super::tables::pip_name;
use super::wanted::Wanted;
use super::{Setting, rules};

#[derive(Clone)]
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
    /// The minor version of the Python that the project has as it is.
    pub own_python: u32,
    pub not_judged: Vec<String>,
    /// Whether the index may have releases that would let more be judged.
    pub is_newer_than_tables: bool,
    pub wanted: Wanted,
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
    let findings = if case.setting.resolving.asks_uv { rules::judge_stated(case) } else { rules::judge(case) };
    findings.into_iter().filter(|finding| finding.is_error() && !is_the_machines(case, finding)).collect()
}

/// Moves the pins that uv has shown to stand in the way.
fn add_moves<'p>(case: &Case<'p>, reviser: &mut Reviser<'_, 'p>) {
    for (name, (version, reason)) in &case.setting.resolving.moves {
        for need in case.resolution.needs_of(name).filter(|need| !need.range.contains(version)) {
            reviser.revision.pins.retain(|(other, _)| !std::ptr::eq(*other, need));
            reviser.changes.retain(|change| change.name != *name);
            let (extras, range, is_conda) = (need.extras.clone(), format!("=={version}"), need.is_conda());
            reviser.revision.pins.push((need, Pin { name: name.clone(), extras, range, is_conda, ..Pin::default() }));
            reviser.changes.push(Change {
                name: name.clone(),
                from: Some(range_as_written(need).trim_start_matches("==").trim_end_matches(".*").to_owned()),
                to: Some(version.to_string()),
                reason: reason.clone(),
                location: Some(need.location().clone()),
            });
        }
    }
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
    let mut edited = project.edited(edits).ok()?;
    let implied = project.needs().filter(|need| need.is_implied());
    edited.imply(implied.map(|need| (need.name.clone(), need.range.clone(), need.location().clone())).collect());
    let case = Case::new(&edited, setting);
    Some((pins_of(&case, changes), errors(&case)))
}

pub fn mend(project: &Project, setting: &Setting) -> Result<Mending, Impasse> {
    let case = Case::new(project, setting);
    let faults = errors(&case);
    let nearest = match case.nearest(!faults.is_empty() && !case.compiled().is_empty()) {
        // The tables may lack a set that the project has, and with no fault there is nothing to choose.
        Err(_) if faults.is_empty() => case.as_it_is()?,
        nearest => nearest?,
    };
    let mut reviser = Reviser::new(&case, &nearest);
    let mut later = setting.clone();
    // An outage is no fault of the files, which keep their line for PyTorch's index. Only this installation does without.
    later.machine.users_index_only = false;
    later.resolving.python.take_if(|python| *python != nearest.selection.python.minor());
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
        outcome = edits.as_ref().ok().and_then(|edits| after(project, &later, edits, &reviser.changes));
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
    let of_selection = || -> BTreeMap<_, _> {
        nearest
            .selection
            .builds
            .iter()
            .filter(|build| !build.package.is_ordinary())
            .map(|build| (build.distribution().to_owned(), build.pin()))
            .collect()
    };
    let (mut pins, remaining) = outcome.unwrap_or_else(|| (of_selection(), Vec::new()));
    if setting.machine.users_index_only {
        pins.extend(of_selection());
    }

    if !setting.resolving.moves.is_empty() {
        add_moves(&case, &mut reviser);
        edits = project.revise(&reviser.revision);
        pins.extend(setting.resolving.moves.iter().map(|(name, (version, _))| (name.clone(), version.to_string())));
    }

    let wanted = Wanted::of(&case, &nearest, &reviser);
    let is_changed = |name: &str| reviser.changes.iter().any(|change| change.name == name);
    let pinned = case.resolution.needs.iter().filter(|need| !need.is_constraint && need.is_pin() && need.name != "pip");
    let kept = distinct(pinned.map(|need| pip_name(need).to_owned()).filter(|name| !is_changed(name)));
    let selection = nearest.selection.clone().with_others(wanted.beside(&nearest));
    let (changes, cautions) = (reviser.changes, distinct(reviser.cautions));
    Ok(Mending {
        selection,
        pins,
        changes,
        kept,
        cautions,
        edits,
        remaining,
        own_python: case.resolution.python,
        not_judged: case.not_judged(),
        is_newer_than_tables: case.resolution.picks.iter().any(|pick| pick.is_newer_than_tables),
        wanted,
    })
}
