//! `cudamend fix -- COMMAND`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use cudamend_core::host::LiveHost;
use cudamend_core::{Host, HostPath, Os, Severity};
use cudamend_repair::{Fixer, Status, UsersCommand};

use super::{Change, Document, Ending};
use crate::Exit;
use crate::report::{self, text};
use crate::terminal::{self, BAD, BOLD, GOOD, Page, SCHEMA};

/// The environment that a program is of: it is a Python, or lies among an environment's scripts.
fn environment_of(host: &LiveHost, program: &HostPath) -> Option<HostPath> {
    let is_environment =
        |prefix: &HostPath| host.is_file(&prefix.join("pyvenv.cfg")) || host.is_dir(&prefix.join("conda-meta"));
    let is_python = program.name().starts_with("python") && !program.folder().ends_with("shims");
    is_python.then(|| program.clone()).or(Some(program.folder().folder()).filter(is_environment))
}

pub fn run(args: &Change, program: &OsStr, arguments: &[OsString]) -> anyhow::Result<Exit> {
    let (host, mut subject) = args.open()?;
    let is_path = Path::new(program).components().count() > 1;
    let found = if is_path {
        Some(host.absolute(program.as_ref()))
    } else {
        host.which(host.variables(), &program.to_string_lossy())
    };
    let found = found.filter(|file| host.exists(file));
    subject.python = subject.python.or_else(|| environment_of(&host, found.as_ref()?));
    // Windows would look beside cudamend and in the system's folders before PATH.
    let program = found.filter(|_| cfg!(windows)).map_or(program.into(), |found| found.to_path_buf());
    let command = UsersCommand { program, arguments: arguments.to_vec(), keeps_stdout: !args.json, title: None };
    let (outcome, failure) = Fixer::new(&host, &subject, args.options(), args).run_command(&command)?;

    let mut findings = report::findings(&outcome.faults, Os::CURRENT, &args.local.flags());
    findings.retain(|finding| finding.is_error());
    // The command is the measure, so what `check` objects to is no error once that passes.
    let passes = outcome.reason.is_none();
    findings.iter_mut().filter(|_| passes).for_each(|finding| finding.severity = Severity::Warning);
    let (of_check, undo) = (findings.clone(), args.undo_line(&outcome.facts));
    let document = Document {
        schema: SCHEMA,
        status: outcome.status,
        reason: outcome.reason,
        recovered: outcome.recovered,
        findings: failure.into_iter().chain(findings).collect(),
        actions: outcome.actions,
        proofs: outcome.proofs,
        next_steps: outcome.next_steps,
    };
    terminal::print(args.json, &document, |page, document| {
        text::write_findings(page, &of_check);
        write_ending(page, document, &undo);
    })?;
    Ok(Exit::errors_if(!passes))
}

fn write_ending(
    page: &mut Page,
    Document { status, recovered, reason, next_steps, actions, .. }: &Document,
    undo: &str,
) {
    let (style, words) = match status {
        Status::Healthy => (GOOD, "The command passes, and nothing was changed"),
        Status::Planned => (BOLD, "Nothing was changed"),
        Status::Declined => (BAD, "Nothing was changed"),
        Status::RolledBack => (BAD, "Every change was taken back"),
        Status::Repaired if reason.is_some() => (BAD, "Repaired in part: the command gets further"),
        Status::Repaired => (GOOD, "Repaired: the command passes"),
    };
    let undo = Some(undo).filter(|_| *status == Status::Repaired);
    if undo.is_some() {
        page.gap().put(BOLD, "The changes that stay").line("");
        for action in actions {
            page.line(format_args!("  - {}", text::shortened(&action.summary)));
        }
    }
    Ending { style, words, recovered, reason, next_steps, undo }.write(page);
}
