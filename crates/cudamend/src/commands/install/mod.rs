//! `cudamend install`: show where each package would come from, ask, install it, and report the proof.

mod offline;
pub mod project;
mod verdict;

use std::path::PathBuf;

use cudamend_core::host::LiveHost;
use cudamend_core::{Finding, Os, Version};
use cudamend_plan::python_named;
use cudamend_repair::proof::Proof;
use cudamend_repair::{Fixer, InstallRequest, PlanItem, RepairReport, Status as RepairStatus, Wanted};
use schemars::JsonSchema;
use serde::Serialize;

use super::fix::{Change, Ending};
use super::project::ProjectArgs;
use crate::Exit;
use crate::report::{self, text};
use crate::terminal::{self, BAD, BOLD, GOOD, Page, SCHEMA};

#[derive(clap::Args)]
pub struct Args {
    /// A requirement, a wheel's file or address, a source archive, a git address, or a folder
    #[arg(value_name = "PACKAGE", required_unless_present = "project", conflicts_with = "project")]
    packages: Vec<String>,
    #[command(flatten)]
    project: ProjectArgs,
    /// Also write the installed versions to the project's files and to a lock file
    #[arg(long, requires = "project")]
    write: bool,
    /// Make the project's environment with this Python, such as 3.12
    #[arg(long, value_name = "VERSION", value_parser = python_named, requires = "project", conflicts_with_all = ["python", "pid"])]
    python_version: Option<Version>,
    /// Register the project's environment as a Jupyter kernel
    #[arg(long, requires = "project")]
    kernel: bool,
    #[command(flatten)]
    change: Change,
    /// Do not install the packages' dependencies
    #[arg(long)]
    no_deps: bool,
    /// Also save here the wheels that are built, or fetched from their makers. With --project, save all that is
    /// installed; with --offline too, install from there
    #[arg(long, value_name = "DIR")]
    wheel_dir: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    status: Status,
    /// Why nothing was installed.
    reason: Option<String>,
    /// What was first done about an interrupted run, whatever the status.
    recovered: Option<String>,
    /// What is wrong now with the machine, or with these packages.
    findings: Vec<Finding>,
    actions: Vec<PlanItem>,
    proofs: Vec<Proof>,
    next_steps: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "InstallStatus")]
enum Status {
    AlreadyInstalled,
    /// Nothing that works here can be had, and nothing was changed.
    Declined,
    /// A plan was shown and not carried out.
    Planned,
    Installed,
    /// It did not work, and was taken back.
    RolledBack,
    /// It does not work, and stays: a package that cannot be imported, or the environment that was made for a project.
    Failed,
}

impl Args {
    fn request(&self, wanted: Vec<Wanted>) -> anyhow::Result<InstallRequest> {
        let wheel_dir = self.wheel_dir.as_deref().map(std::path::absolute).transpose()?;
        Ok(InstallRequest { wanted, without_dependencies: self.no_deps, wheel_dir })
    }
}

impl Document {
    /// Of a run that has changed nothing.
    fn new(status: Status, reason: Option<String>) -> Self {
        let (findings, actions, proofs, next_steps) = Default::default();
        Self { schema: SCHEMA, status, reason, recovered: None, findings, actions, proofs, next_steps }
    }

    /// `flags` name the environment and the machine.
    fn of(report: RepairReport, flags: &[String]) -> Self {
        Self {
            schema: SCHEMA,
            status: match report.status {
                RepairStatus::Healthy => Status::AlreadyInstalled,
                RepairStatus::Declined => Status::Declined,
                RepairStatus::Planned => Status::Planned,
                RepairStatus::Repaired => Status::Installed,
                RepairStatus::RolledBack => Status::RolledBack,
            },
            reason: report.reason,
            recovered: report.recovered,
            findings: report::findings(&report.faults, Os::CURRENT, flags),
            actions: report.actions,
            proofs: report.proofs,
            next_steps: report.next_steps,
        }
    }

    fn is_done(&self) -> bool {
        matches!(self.status, Status::AlreadyInstalled | Status::Installed)
    }

    fn exit(&self, change: &Change) -> Exit {
        Exit::errors_if(match self.status {
            Status::AlreadyInstalled | Status::Installed => self.findings.iter().any(Finding::is_error),
            Status::Planned => !change.consent.dry_run,
            Status::Declined | Status::RolledBack | Status::Failed => true,
        })
    }
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    if args.project.project.is_some() {
        return project::run(args);
    }
    let (change, (host, subject)) = (&args.change, args.change.open()?);
    // A path is meant from here, also where `--pid` names a process with another current folder.
    let here = LiveHost::current();
    let wanted = args.packages.iter().map(|text| Wanted::parse(&here, text)).collect::<Result<_, _>>()?;
    let report = Fixer::new(&host, &subject, change.options(), change).install(&args.request(wanted)?)?;
    let undo = change.undo_line(&report.facts);
    let mut document = Document::of(report, &change.local.flags());
    if document.status == Status::Installed && document.proofs.iter().any(|proof| !proof.passed) {
        document.status = Status::Failed;
    }
    terminal::print(change.json, &document, |page, document| write(page, document, &undo))?;
    Ok(document.exit(change))
}

fn write(page: &mut Page, document: &Document, undo: &str) {
    document.proofs.iter().for_each(|proof| text::write_proof(page, proof));
    if document.is_done() {
        text::write_findings(page, &document.findings);
    }
    let has_errors = document.findings.iter().any(Finding::is_error);
    let (style, words) = match document.status {
        Status::AlreadyInstalled if has_errors => {
            (BAD, "Nothing was changed: it is installed already, but the errors above remain")
        }
        Status::AlreadyInstalled => (GOOD, "Nothing was changed: it is installed already"),
        Status::Planned => (BOLD, "Nothing was changed"),
        Status::Declined => (BAD, "Nothing was changed"),
        Status::RolledBack => (BAD, "The installation was taken back, and the environment is as it was"),
        Status::Failed => (BAD, "It cannot be imported, and stays installed"),
        Status::Installed if has_errors => (BAD, "Installed, but the errors above remain"),
        Status::Installed => (GOOD, "Installed"),
    };
    let undo = Some(undo).filter(|_| matches!(document.status, Status::Installed | Status::Failed));
    let Document { recovered, reason, next_steps, .. } = document;
    Ending { style, words, recovered, reason, next_steps, undo }.write(page);
}
