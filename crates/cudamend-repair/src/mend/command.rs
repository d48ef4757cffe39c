//! `fix -- COMMAND`: the user's own command as the proof.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;

use cudamend_core::host::LiveHost;
use cudamend_core::{Finding, Os, shell::Shell, without_secrets};
use cudamend_drift::Cause;
use cudamend_inventory::facts::Python;

use super::environment::EnvironmentMender;
use super::plan::Planner;
use super::{Failed, Search, Stage};
use crate::session::{Objection, Work};
use crate::{Fixer, RepairError, RepairReport, Status};

/// How much of the end of each stream is kept for finding the cause.
const KEPT_BYTES: usize = 128 << 10;

pub struct UsersCommand {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    /// Whether its standard output is shown on ours, and not on standard error.
    pub keeps_stdout: bool,
    /// For a script that cudamend has written: what to call it. Its output is not shown.
    pub title: Option<String>,
}

/// Copies a stream as it comes, and gives its end. A reader of ours that has gone must not stop the command.
fn relay(mut from: impl Read, mut to: impl Write) -> Vec<u8> {
    let (mut kept, mut buffer) = (Vec::new(), [0; 8192]);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let _ = to.write_all(&buffer[..count]).and_then(|()| to.flush());
        kept.extend_from_slice(&buffer[..count]);
        if kept.len() > 2 * KEPT_BYTES {
            kept.drain(..KEPT_BYTES);
        }
    }
    kept
}

impl UsersCommand {
    fn line(&self) -> String {
        if let Some(title) = &self.title {
            return title.clone();
        }
        let words = [self.program.as_os_str()].into_iter().chain(self.arguments.iter().map(OsString::as_os_str));
        without_secrets(&Shell::usual(Os::CURRENT).line(words.map(|word| word.to_string_lossy()))).into_owned()
    }

    fn shown_on(&self, is_stdout: bool) -> Box<dyn Write> {
        match self.title {
            Some(_) => Box::new(io::sink()),
            None if is_stdout => Box::new(io::stdout()),
            None => Box::new(io::stderr()),
        }
    }

    /// Why it still fails, in a sentence and a line for each cure.
    fn reason(&self, stage: &Stage) -> String {
        let is_in_script = |place: &str| self.arguments.iter().any(|it| place.starts_with(&*it.to_string_lossy()));
        let cause = match (&stage.drift, &stage.cause) {
            (Some(drift), _) => drift.clone(),
            (None, cause) if stage.failure.is_none() && !cause.is_named() => "it printed no Python error".to_owned(),
            // A place in a script of ours means nothing to the user.
            (None, Cause::OwnCode(place)) if self.title.is_some() && is_in_script(place) => {
                "the error is raised in the program's own code".to_owned()
            }
            (None, cause) => cause.to_string(),
        };
        let subject = self.title.as_ref().map_or("the command".to_owned(), |title| format!("`{title}`"));
        format!("{subject} fails with {}\n  {cause}{}", stage.headline(), stage.attempts())
    }

    fn failing(&self, stage: Stage, status: Status, now: RepairReport) -> Outcome {
        let (reason, finding) = (Some(self.reason(&stage)), stage.finding(now.facts.os()));
        (RepairReport { status, reason, next_steps: stage.next_steps, ..now }, finding)
    }

    fn run(&self, host: &LiveHost) -> Result<Option<Failed>, RepairError> {
        let mut command = host.command(&self.program);
        // Python holds its output back when that goes to a pipe.
        command.args(&self.arguments).env("PYTHONUNBUFFERED", "1").stdout(Stdio::piped()).stderr(Stdio::piped());
        let cannot_run = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot run `{}`: {error}", self.program.display()))
        };
        let mut child = command.spawn().map_err(cannot_run)?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let ends = std::thread::scope(|scope| {
            let stdout = scope.spawn(|| stdout.map(|stdout| relay(stdout, self.shown_on(self.keeps_stdout))));
            let stderr = stderr.map(|stderr| relay(stderr, self.shown_on(false)));
            [stdout.join().ok().flatten(), stderr].map(Option::unwrap_or_default)
        });
        let status = child.wait()?;
        let output = ends.map(|end| String::from_utf8_lossy(&end).into_owned()).join("\n");
        Ok((!status.success()).then(|| Failed { output, status: status.to_string(), ..Failed::default() }))
    }
}

/// The report, and the command's failure if it still fails and the kind is known.
type Outcome = (RepairReport, Option<Finding>);

impl Fixer<'_> {
    /// Runs a command and cures its failures until it passes. The report has a `reason` exactly if it still fails.
    pub fn run_command(&self, command: &UsersCommand) -> Result<Outcome, RepairError> {
        let report = self.begin()?;
        let python = report.facts.python.clone().ok_or(RepairError::NoPython)?;
        if report.status == Status::Planned {
            return Ok((RepairReport { reason: Some("the command was not run".to_owned()), ..report }, None));
        }
        let times = if self.options.dry_run { "once" } else { "now, and again after each change" };
        self.step(&format!("running `{}` {times}", command.line()));
        self.trust_environment();
        let Some(failed) = command.run(self.host)? else {
            return Ok((RepairReport { status: Status::Healthy, ..report }, None));
        };
        let (mended, finding) = self.mend_command(command, failed, &python)?;
        Ok((RepairReport { recovered: report.recovered, ..mended }, finding))
    }

    fn mend_command(&self, command: &UsersCommand, failed: Failed, python: &Python) -> Result<Outcome, RepairError> {
        let search = Search::new(self, python);
        let (mut first, now) = (search.examine(failed, Vec::new())?, self.diagnose()?);
        if let Some(Objection::ReadOnly(reason) | Objection::Other(reason)) = self.objection(&now.facts, python) {
            return Ok(command.failing(first.refused(&reason), Status::Declined, now));
        }
        let planner = Planner { fixer: self, python, now: &now };
        let Some(planned) = first.next_cure(|stage, candidate| planner.plan(stage, candidate))? else {
            return Ok(command.failing(first, Status::Declined, now));
        };
        let proposal = &planned.change;
        if !self.dialogue.approve(&[], proposal) || self.options.dry_run {
            return Ok(command.failing(
                first,
                Status::Planned,
                RepairReport { actions: proposal.actions.clone(), ..now },
            ));
        }
        let mut finding = None;
        let report = self.transact(python, now, |work, before| {
            let trial = &mut |work: &mut Work| {
                self.step(&format!(
                    "running `{}` again; Ctrl-C keeps the changes so far, for `cudamend undo`",
                    command.line()
                ));
                // A server that now works ends only by Ctrl-C, which must not pass for an interrupted repair.
                work.journal.while_kept(|| command.run(self.host))?
            };
            let mut mender = EnvironmentMender { work, now: before.clone(), is_agreed: true, trial };
            let Some(stage) = search.run_from(&mut mender, first, Some(planned))? else {
                return Ok(RepairReport { status: Status::Repaired, ..self.diagnose()? });
            };
            let status = if mender.work.actions.is_empty() { Status::RolledBack } else { Status::Repaired };
            let (failure, left) = command.failing(stage, status, mender.now);
            finding = left;
            Ok(failure)
        })?;
        Ok((report, finding))
    }
}
