//! What `plan` and `install` need in order to have a project resolved, and how they show the result.

use cudamend_core::host::LiveHost;
use cudamend_diagnosis::project::{Change, Setting};
use cudamend_project::{Project, Survey, survey};
use cudamend_setup::{Dating, Plan, imply_requirements};
use schemars::JsonSchema;
use serde::Serialize;

use super::{write_cautions, write_changes, write_list};
use crate::terminal::{DIM, Page};

/// The date as of which a project is resolved.
#[derive(Serialize, JsonSchema)]
pub struct Date {
    /// Such as 2023-06-30.
    day: String,
    /// Where it comes from, in words.
    basis: &'static str,
}

impl From<&Dating> for Date {
    fn from(dating: &Dating) -> Self {
        Self { day: dating.day(), basis: dating.basis }
    }
}

/// Gives a project on this machine its Python: that of its own `.venv`, or else the user's if that will do.
pub fn use_pythons_here(setting: &mut Setting, project: &Project) {
    let (host, machine) = (LiveHost::current(), &mut setting.machine);
    let own = cudamend_setup::pythons::of_environment(&project.root.join(".venv")).filter(|_| project.image.is_none());
    machine.python = machine.python.take().or(own);
    machine.pythons_at_hand = Vec::from_iter(cudamend_setup::pythons::usual(&host, &project.root).map(|it| it.version));
}

/// Reads the project's sources, and adds the requirements that their imports imply.
pub fn read_sources(project: &mut Project) -> Survey {
    let survey = survey(project);
    imply_requirements(project, &survey);
    survey
}

/// NVIDIA's wheels come and go with a framework, and would fill the screen.
fn write_forced(page: &mut Page, forced: &[Change]) {
    let (nvidias, others): (Vec<_>, Vec<_>) = forced.iter().cloned().partition(|it| it.name.starts_with("nvidia-"));
    let lines = others.iter().map(|change| {
        let from = change.from.as_ref().map(|from| format!("{from} → ")).unwrap_or_default();
        format!("{} {from}{}: {}", change.name, change.to.as_deref().unwrap_or_default(), change.reason)
    });
    let nvidias = nvidias.first().map(|first| format!("{} of NVIDIA's wheels: {}", nvidias.len(), first.reason));
    write_list(page, "newer", &Vec::from_iter(lines.chain(nvidias)));
}

/// Every way in which the plan departs from the project's own word.
pub fn write_moves(page: &mut Page, plan: &Plan, dating: &Dating) {
    write_changes(page.gap(), "", &plan.mending.changes, &plan.mending.kept);
    write_forced(page.gap(), &plan.forced);
    write_added(page, &plan.added);
    write_cautions(page.gap(), &plan.mending);
    write_list(page, "note", &plan.notes);
    if dating.is_old() {
        page.put(DIM, "Releases of that date lack later security fixes. Use `--as-of today` for the latest.").line("");
    }
}

pub fn write_added(page: &mut Page, added: &[Change]) {
    let line =
        |change: &Change| format!("{} {}: {}", change.name, change.to.as_deref().unwrap_or_default(), change.reason);
    write_list(page, "added", &Vec::from_iter(added.iter().map(line)));
}
