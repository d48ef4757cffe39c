//! `cudamend fix`: show the plan, ask, repair, and report the proof.

mod command;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use cudamend_core::formats::store::HOME_VARIABLE;
use cudamend_core::host::LiveHost;
use cudamend_core::shell::Shell;
use cudamend_core::{Finding, Os, distinct, size_in_words};
use cudamend_diagnosis::rules::Fault;
use cudamend_inventory::facts::Facts;
use cudamend_packages::{Subject, known};
use cudamend_plan::Wish;
use cudamend_project::FileEdit;
use cudamend_repair::proof::Proof;
use cudamend_repair::{Dialogue, Fixer, Options, PlanItem, Proposal, Status};
use cudamend_store::Progress;
use schemars::JsonSchema;
use serde::Serialize;

use super::project::around::Around;
use super::project::write::write_diff;
use crate::consent::Consent;
use crate::report::{self, text};
use crate::target::{Goal, Local};
use crate::terminal::{self, BAD, BOLD, GOOD, Page, SCHEMA};
use crate::{Exit, constraints, kernel, progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    change: Change,
    /// Swap a framework for this version, such as torch==2.9. May be repeated
    #[arg(long, value_name = "REQUIREMENT", value_parser = target_version)]
    to: Vec<Wish>,
    /// Run this command, cure its failure and run it again, until it passes. It may run many times
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["to", "imports"])]
    command: Vec<OsString>,
}

fn target_version(text: &str) -> Result<Wish, String> {
    let wish = Wish::typed(text).map_err(|error| error.to_string())?;
    let is_swapped =
        known::package(wish.requirement.name.as_ref()).is_some_and(|it| it.is_framework() || it.is_companion());
    match is_swapped && wish.requirement.version_or_url.is_some() {
        true => Ok(wish),
        false => Err("expected a framework or one of torch's companions with a version, such as torch==2.9".to_owned()),
    }
}

/// The flags that `fix` and `install` share.
#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    pub local: Local,
    #[command(flatten)]
    pub goal: Goal,
    #[command(flatten)]
    pub consent: Consent,
    /// Allow upgrading or downgrading installed packages when their current versions cannot work
    #[arg(long)]
    allow_version_change: bool,
    /// Allow changes to the operating system's Python
    #[arg(long)]
    system: bool,
    /// Where to keep downloads [default: CUDAMEND_HOME, else the user's data folder; in a container, the environment]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    status: Status,
    /// Why nothing was changed, where the findings do not say.
    reason: Option<String>,
    /// What was first done about an interrupted run, whatever the status.
    recovered: Option<String>,
    /// What is wrong now.
    findings: Vec<Finding>,
    actions: Vec<PlanItem>,
    proofs: Vec<Proof>,
    next_steps: Vec<String>,
}

impl Dialogue for Change {
    fn approve(&self, faults: &[Fault], proposal: &Proposal) -> bool {
        let mut page = Page::default();
        for finding in
            report::findings(faults, Os::CURRENT, &self.local.flags()).iter().filter(|finding| finding.is_error())
        {
            text::write_problem(&mut page, finding);
            if !finding.remedy.automatic
                || (finding.remedy.command.iter().any(|word| word == "--allow-version-change")
                    && !self.allow_version_change)
            {
                page.field("  not mended", &finding.remedy.summary);
            }
        }
        write_actions(&mut page, &proposal.actions);
        let has_licences = proposal.actions.iter().any(|action| !action.licences.is_empty());
        self.consent.implied_in_cell(has_licences).is_given(page.gap(), self.json)
    }

    fn progress(&self) -> Arc<dyn Progress> {
        progress::on_stderr()
    }
}

pub fn write_actions(page: &mut Page, actions: &[PlanItem]) {
    page.gap().put(BOLD, "cudamend's plan").line("");
    for action in actions {
        let size = download(action.download_bytes, action.size_is_exact);
        page.line(format_args!("  - {} ({size})", text::shortened(&action.summary)));
    }
    for licence in distinct(actions.iter().flat_map(|action| &action.licences)) {
        page.field("  licence", licence);
    }
}

pub fn download(bytes: u64, is_exact: bool) -> String {
    match (bytes, is_exact) {
        (0, true) => "no download".to_owned(),
        (0, false) => "size not known yet".to_owned(),
        (_, true) => format!("{} to download", size_in_words(bytes)),
        (_, false) => format!("about {} to download", size_in_words(bytes)),
    }
}

impl Change {
    pub fn open(&self) -> anyhow::Result<(LiveHost, Subject)> {
        let (mut host, subject) = self.local.open()?;
        constraints::check(&mut host, &*progress::on_stderr());
        if let Some(store) = &self.store {
            host.set_variable(HOME_VARIABLE, &std::path::absolute(store)?);
        }
        Ok((host, subject))
    }

    pub fn options(&self) -> Options {
        Options {
            purpose: self.goal.purpose,
            dry_run: self.consent.dry_run,
            yes: self.consent.yes,
            offline: self.consent.offline,
            allow_version_change: self.allow_version_change,
            system: self.system,
            machine_flags: self.local.hardware.flags(),
            ..Options::default()
        }
    }

    /// It names the interpreter, since a process of `--pid` ends, and an active environment changes.
    pub fn undo_line(&self, facts: &Facts) -> String {
        let given = self.local.environment.python.as_ref().map(|python| python.display().to_string());
        if given.is_none() && self.local.environment.pid.is_none() && kernel::is_caller() {
            return "cudamend undo".to_owned();
        }
        let python = given.or_else(|| Some(facts.python.as_ref()?.executable.to_string())).unwrap_or_default();
        Shell::usual(Os::CURRENT).line(["cudamend", "undo", "--python", &python])
    }
}

pub fn run(Args { change: args, to, command }: &Args) -> anyhow::Result<Exit> {
    if let Some((program, arguments)) = command.split_first() {
        return command::run(args, program, arguments);
    }
    let (host, subject) = args.open()?;
    let outcome = Fixer::new(&host, &subject, Options { to: to.clone(), ..args.options() }, args).run()?;
    for name in to.iter().map(|wish| wish.requirement.name.as_ref()) {
        let is_there = outcome
            .facts
            .consumers
            .iter()
            .any(|it| known::package(name).is_some_and(|own| own.name == it.name) || it.is_called(name));
        anyhow::ensure!(
            is_there || outcome.status == Status::Repaired,
            "--to swaps what is installed, and {name} is not: `cudamend install` installs it"
        );
    }
    let undo = args.undo_line(&outcome.facts);
    let mut findings = report::findings(&outcome.faults, Os::CURRENT, &args.local.flags());
    let around = Around::of(&outcome.facts).filter(|_| outcome.status == Status::Declined);
    let edits = around.map(|around| around.explain(&outcome.facts, &mut findings, &args.local)).unwrap_or_default();
    let document = Document {
        schema: SCHEMA,
        status: outcome.status,
        reason: outcome.reason,
        recovered: outcome.recovered,
        findings,
        actions: outcome.actions,
        proofs: outcome.proofs,
        next_steps: outcome.next_steps,
    };
    terminal::print(args.json, &document, |page, document| write(page, document, &edits, &undo))?;
    let is_unanswered = document.status == Status::Planned && !args.consent.dry_run;
    Ok(Exit::errors_if(is_unanswered || document.findings.iter().any(Finding::is_error)))
}

fn write(page: &mut Page, document: &Document, edits: &[FileEdit], undo: &str) {
    document.proofs.iter().for_each(|proof| text::write_proof(page, proof));
    if document.status != Status::Planned {
        text::write_findings(page, &document.findings);
    }
    if !edits.is_empty() {
        page.gap().put(BOLD, "Make this edit so that the project's next sync keeps the repair").line("");
        write_diff(page, edits);
    }
    let has_errors = document.findings.iter().any(Finding::is_error);
    let (style, ending) = match document.status {
        Status::Healthy => (GOOD, "There is no error to mend, and nothing was changed"),
        Status::Planned => (BOLD, "Nothing was changed"),
        Status::Declined if document.reason.is_some() => (BAD, "Nothing was changed"),
        Status::Declined => (BAD, "Nothing was changed: follow the steps above"),
        Status::RolledBack => (BAD, "The repair was taken back, and the environment is as it was"),
        Status::Repaired if has_errors => (BAD, "Repaired in part: the errors above remain"),
        Status::Repaired => (GOOD, "Repaired"),
    };
    let undo = Some(undo).filter(|_| document.status == Status::Repaired);
    let Document { recovered, reason, next_steps, .. } = document;
    Ending { style, words: ending, recovered, reason, next_steps, undo }.write(page);
}

/// The last lines of `fix` and of `install`.
pub struct Ending<'a> {
    pub style: anstyle::Style,
    pub words: &'a str,
    pub recovered: &'a Option<String>,
    pub reason: &'a Option<String>,
    pub next_steps: &'a [String],
    pub undo: Option<&'a str>,
}

impl Ending<'_> {
    pub fn write(&self, page: &mut Page) {
        let words = match self.recovered {
            Some(recovered) => format!("{recovered}. {}", self.words.replace("othing was", "othing else was")),
            None => self.words.to_owned(),
        };
        page.gap().put(self.style, words);
        for line in self.reason.as_ref().map_or(".".to_owned(), |reason| format!(": {reason}")).lines() {
            page.line(line);
        }
        // A kernel is told from its loaded modules whether it needs a restart.
        let steps = self.next_steps.iter().filter(|step| !(kernel::is_caller() && *step == cudamend_repair::RESTART));
        for (index, step) in steps.enumerate() {
            page.field(if index == 0 { "  next" } else { "" }, step);
        }
        if let Some(undo) = self.undo {
            page.field("  to undo", undo);
        }
    }
}
