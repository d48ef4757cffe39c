//! The cause and the cure, under the traceback of a cell that failed for a known reason.

use cudamend_core::{Code, Finding, listed};
use cudamend_explain::{Confidence, Explanation, LogVerdict, LoggedFinding};
use cudamend_packages::gather;

use super::replay::Replay;
use super::{CellFailure, Request};
use crate::Exit;
use crate::commands::explain::write_remedy;
use crate::report::text::{write_findings, write_problem};
use crate::target::Environment;
use crate::terminal::{BOLD, PLAIN, Page};

/// What is known of a cell's failure, without the network.
pub(super) struct Cause {
    logged: LoggedFinding,
    /// What `check` finds of the same kind in the kernel's environment.
    pub confirmed: Vec<Finding>,
}

fn confirmed(explanation: &Explanation) -> anyhow::Result<Vec<Finding>> {
    let (host, subject) = Environment { python: None, pid: None }.open()?;
    let (comparison, _) = explanation.compare(&gather(&host, &subject)?, |path| path.exists());
    Ok(if comparison.outcome == LogVerdict::Confirmed { comparison.findings } else { Vec::new() })
}

impl Cause {
    pub fn of(cell: &CellFailure) -> anyhow::Result<Option<Self>> {
        let mut explanation = cudamend_explain::explain(cell.traceback.as_bytes())?;
        // A missing package is only a guess in a stranger's log, where the environment may be the wrong one.
        let is_known = |LoggedFinding { finding, confidence, .. }: &LoggedFinding| {
            *confidence != Confidence::Guess || (finding.code == Code::DependencyDrift && finding.package.is_some())
        };
        explanation.findings.retain(|logged| logged.finding.is_error() && is_known(logged));
        let Some(logged) = explanation.findings.first().cloned() else { return Ok(None) };
        let confirmed = if explanation.doubts_the_set_up() { confirmed(&explanation)? } else { Vec::new() };
        Ok(Some(Self { logged, confirmed }))
    }

    /// The requirements that cure it, where the best cure is no more than installing those.
    pub fn requirements(&self) -> Vec<String> {
        let change = self.logged.ways.first().and_then(|way| way.action.as_ref()?.packages());
        let change = change.filter(|change| self.confirmed.is_empty() && change.remove.is_empty() && !change.is_swap);
        change.iter().flat_map(|change| change.wheels()).map(ToString::to_string).collect()
    }
}

/// Empty where the cause is not known.
pub(super) fn write(request: &Request) -> anyhow::Result<Page> {
    let mut page = Page::default();
    let Some(cell) = &request.failure else { return Ok(page) };
    let Some(cause) = Cause::of(cell)? else { return Ok(page) };
    if !cause.confirmed.is_empty() {
        write_findings(&mut page, &cause.confirmed);
        return Ok(page);
    }
    let (mut logged, requirements) = (cause.logged.clone(), cause.requirements());
    // The traceback stands just above.
    logged.finding.evidence.clear();
    write_problem(&mut page, &logged.finding);
    // The cure may be on disk already.
    if logged.finding.code != Code::NotSetup && request.replaced.clone().changed().write_restart(&mut page) {
        return Ok(page);
    }
    let is_drift = matches!(logged.finding.code, Code::DependencyDrift | Code::SourceOutdated);
    let cure = match (is_drift && Replay::of(request, cell).is_some(), requirements.is_empty()) {
        (true, true) => "looks for a release or an edit that cures this".to_owned(),
        (true, false) => format!("applies a cure, such as installing {}", listed(&requirements)),
        (false, false) => format!("installs {}", listed(&requirements)),
        (false, true) => {
            write_remedy(&mut page, &logged.finding, &logged.ways);
            return Ok(page);
        }
    };
    page.put(PLAIN, format_args!("{:<11}", "  fix")).put(BOLD, "cudamend fix").line(format_args!(" {cure}"));
    Ok(page)
}

/// `%cudamend explain`, which has no log to read but the last cell's traceback.
pub(super) fn explain(request: &Request) -> anyhow::Result<Exit> {
    let mut page = write(request)?;
    let is_unknown = page.is_empty();
    if is_unknown {
        page.line(match request.failure {
            Some(_) => "cudamend does not know the cause of the last cell's failure.",
            None => "The last cell did not fail. To explain a log, name its file.",
        });
    }
    page.print()?;
    Ok(Exit::errors_if(is_unknown))
}
