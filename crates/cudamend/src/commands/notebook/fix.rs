//! `%cudamend fix` after a cell has failed.

use clap::Parser;
use cudamend_core::listed;
use cudamend_core::requirement::normalised;
use cudamend_repair::{Fixer, Options, RepairReport, Status, UsersCommand};

use super::hint::Cause;
use super::replay::Replay;
use super::{CellFailure, Request, dispatch};
use crate::Exit;
use crate::commands::fix::{Change, Ending};
use crate::terminal::{BAD, BOLD, GOOD, Page};

/// A line of `fix` that names no other job: no command, version or environment of its own.
#[derive(Parser)]
pub(super) struct Line {
    #[command(flatten)]
    change: Change,
    #[arg(skip)]
    flags: Vec<String>,
}

fn say(text: impl std::fmt::Display) -> std::io::Result<()> {
    Page::default().line(text).print()
}

impl Line {
    pub fn parse(words: &[String]) -> Option<Self> {
        let line = Self::try_parse_from(words).ok().filter(|_| words.first().is_some_and(|word| word == "fix"))?;
        let environment = &line.change.local.environment;
        let is_for_cell = environment.python.is_none() && environment.pid.is_none() && !line.change.json;
        is_for_cell.then(|| Self { flags: words[1..].to_vec(), ..line })
    }

    /// Prefers a cure that a new process proves, then the cure that the traceback calls for, then the plain `fix`.
    pub fn run(&self, request: &Request, cell: &CellFailure, cured: &mut bool) -> anyhow::Result<Exit> {
        let words = |start: &[&str]| Vec::from_iter(start.iter().map(ToString::to_string).chain(self.flags.clone()));
        if let Some(replay) = Replay::of(request, cell) {
            let report = self.mend(request, cell, &replay)?;
            *cured = report.reason.is_none() && (report.status == Status::Repaired || replay.is_exact);
            if report.status != Status::Healthy || replay.is_exact {
                write_ending(&report, &replay).print()?;
                return Ok(Exit::errors_if(!*cured));
            }
        }
        let cause = Cause::of(cell)?;
        let requirements = cause.as_ref().map(Cause::requirements).unwrap_or_default();
        if requirements.is_empty() {
            if cause.is_none_or(|cause| cause.confirmed.is_empty()) {
                say("cudamend has no cure to apply for the last cell's failure, so it checks the environment.")?;
            }
            return dispatch(&words(&["fix"]));
        }
        say(format_args!("The traceback calls for {}. Only the cell itself can prove that.", listed(&requirements)))?;
        let mut words = words(&["install"]);
        words.retain(|word| word != "--allow-version-change");
        words.extend(["--allow-version-change".to_owned()].into_iter().chain(requirements));
        dispatch(&words)
    }

    fn mend(&self, request: &Request, cell: &CellFailure, replay: &Replay) -> anyhow::Result<RepairReport> {
        let folder = tempfile::tempdir()?;
        let script = folder.path().join("cell.py");
        fs_err::write(&script, replay.script(request, cell))?;
        let command = UsersCommand {
            program: request.python.clone(),
            arguments: vec![script.into()],
            keeps_stdout: false,
            title: Some(replay.title.clone()),
        };
        let package = |module: &String| {
            normalised(cudamend_project::provider_of(module).map_or(module, |provider| &provider.name))
        };
        let loaded = request.modules.keys().filter(|module| !module.contains('.')).map(package).collect();
        // Drift is cured by another version, so asking for the cure allows that.
        let options = Options { allow_version_change: true, loaded, ..self.change.options() };
        let (host, subject) = self.change.open()?;
        Ok(Fixer::new(&host, &subject, options, &self.change).run_command(&command)?.0)
    }
}

fn write_ending(report: &RepairReport, Replay { title, .. }: &Replay) -> Page {
    let (style, words) = match report.status {
        Status::Healthy => (GOOD, format!("Nothing was changed: `{title}` already works in a new process")),
        Status::Planned => (BOLD, "Nothing was changed".to_owned()),
        Status::Declined => (BAD, "Nothing was changed".to_owned()),
        Status::RolledBack => (BAD, "Every change was taken back".to_owned()),
        Status::Repaired if report.reason.is_some() => (BAD, "Repaired in part".to_owned()),
        Status::Repaired => (GOOD, format!("Repaired: `{title}` works in a new process. Your cell was not run")),
    };
    let undo = (report.status == Status::Repaired).then_some("cudamend undo");
    let (RepairReport { recovered, reason, next_steps, .. }, mut page) = (report, Page::default());
    Ending { style, words: &words, recovered, reason, next_steps, undo }.write(&mut page);
    page
}
