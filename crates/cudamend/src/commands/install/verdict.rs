//! The last lines of `install --project`: what was proved, and what was not.

use cudamend_core::{Finding, listed};
use cudamend_setup::{Failure, ProjectProof};

use super::Status;
use super::project::Document;
use crate::commands::fix::Ending;
use crate::commands::project::resolving::write_added;
use crate::commands::project::write_list;
use crate::report::text;
use crate::terminal::{BAD, DIM, DOUBTFUL, GOOD, Page};

const TRACEBACK_LINES: usize = 12;
const SUBJECTS_NAMED: usize = 3;
const ERRORS_SHOWN: usize = 5;

/// One line for each error, with the modules that meet it.
fn write_errors(page: &mut Page, style: anstyle::Style, label: &str, failures: &[Failure]) {
    let errors = cudamend_core::distinct(failures.iter().map(|failure| &failure.error));
    for error in errors.iter().take(ERRORS_SHOWN) {
        let subjects: Vec<_> = failures.iter().filter(|it| it.error == **error).map(|it| it.subject.clone()).collect();
        let more = (subjects.len() > SUBJECTS_NAMED).then(|| format!("{} more", subjects.len() - SUBJECTS_NAMED));
        let subjects = listed(subjects.into_iter().take(SUBJECTS_NAMED).chain(more));
        page.put(style, format_args!("{label:<10} ")).line(format_args!("{subjects}: {}", text::shortened(error)));
    }
    if errors.len() > ERRORS_SHOWN {
        page.field("", format_args!("and {} more, which --json lists", errors.len() - ERRORS_SHOWN));
    }
}

fn write_failures(page: &mut Page, proof: &ProjectProof) {
    write_errors(page, DOUBTFUL, "warning", &proof.warnings);
    write_errors(page, BAD, "fails", &proof.failures);
    if let Some(first) = proof.failures.first() {
        let lines: Vec<_> = first.output.lines().collect();
        for line in &lines[lines.len().saturating_sub(TRACEBACK_LINES)..] {
            page.put(DIM, "  | ").line(line);
        }
    }
}

/// What has been shown to work, and then what has not been tried.
fn success(document: &Document, proof: &ProjectProof) -> (String, String) {
    let on_gpu: Vec<_> = document.install.proofs.iter().filter(|it| it.on_gpu).map(|it| &it.package).collect();
    let kernel =
        if on_gpu.is_empty() { String::new() } else { format!(". {} ran a kernel on the GPU", listed(&on_gpu)) };
    let no_kernel = if on_gpu.is_empty() { "Nothing ran on a GPU. " } else { "" };
    match (proof.is_of_requirements, proof.loaded()) {
        (_, loaded) if loaded.is_empty() => {
            (format!("Installed{kernel}"), format!("{no_kernel}None of the project's imports could be tested."))
        }
        (true, loaded) => (
            format!("Installed: loaded {loaded}{kernel}"),
            format!("{no_kernel}The project has no package or script of its own to try."),
        ),
        (false, loaded) => (
            format!("Works: loaded {loaded}{kernel}"),
            format!("{no_kernel}No script was run past its imports, and weights and data were not tried."),
        ),
    }
}

/// What the plan has shown already, and the verdict need not repeat.
#[derive(Default)]
pub(super) struct Shown {
    /// How many of the added packages.
    pub additions: usize,
    pub cautions: Vec<String>,
}

pub(super) fn write(page: &mut Page, document: &Document, shown: &Shown, undo: &str) {
    let install = &document.install;
    if matches!(install.status, Status::Planned | Status::Declined) && document.project_proof.is_none() {
        return super::write(page, install, undo);
    }
    write_added(page, document.added.get(shown.additions..).unwrap_or_default());
    write_list(page, "moved", &document.mended);
    write_list(page, "ported", &document.ported);
    let cautions = document.cautions.iter().filter(|caution| !shown.cautions.contains(caution));
    write_list(page, "note", &Vec::from_iter(cautions.cloned()));
    write_list(page, "left out", &document.left_out);
    document.project_proof.iter().for_each(|proof| write_failures(page, proof));
    install.proofs.iter().for_each(|proof| text::write_proof(page.gap(), proof));
    text::write_findings(page, &install.findings);

    let super::Document { recovered, reason, next_steps, .. } = install;
    let undo = Some(undo).filter(|_| install.status == Status::Installed);
    let words = match (install.status, &document.project_proof) {
        _ if install.is_done() && install.findings.iter().any(Finding::is_error) => {
            "Installed, but the errors above remain"
        }
        (Status::Installed | Status::AlreadyInstalled, Some(proof)) => {
            let (proved, untried) = success(document, proof);
            write_list(page, "first", &Vec::from_iter(recovered.clone()));
            page.gap().put(GOOD, format_args!("{proved}.")).line("").line(untried);
            write_list(page, "  next", next_steps);
            return write_list(page, "  to undo", &Vec::from_iter(undo.map(str::to_owned)));
        }
        (Status::Failed, _) => "The project does not work yet, and its new environment stays",
        (Status::RolledBack, _) => "The project does not work, so the environment was put back",
        _ => "The project does not work, and nothing was changed",
    };
    Ending { style: BAD, words, recovered, reason, next_steps, undo }.write(page);
}
