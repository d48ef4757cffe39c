//! `cudamend check --project`: the verdict on a project's files, with nothing installed.

use std::path::Path;

use cudamend_core::host::driver::Gpu;
use cudamend_core::shell::Shell;
use cudamend_core::{Code, Finding, Os, Platform, Purpose, Version, distinct, listed};
use cudamend_diagnosis::project::{ASSUMED, Basis, Change, Mending, Opened, Resolved, Setting, assess, mend};
use cudamend_plan::{Impasse, TargetMachine};
use cudamend_project::Manager;
use cudamend_setup::Dating;
use schemars::JsonSchema;
use serde::Serialize;

use super::resolving::{Date, read_sources, use_pythons_here};
use super::{ProjectArgs, github, write_changes, write_header, write_list};
use crate::Exit;
use crate::machine::Description;
use crate::report::{Driver, Library, text};
use crate::target::Hardware;
use crate::terminal::{self, BAD, BOLD, DIM, DOUBTFUL, GOOD, Page, SCHEMA};

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    #[serde(rename = "for")]
    purpose: Purpose,
    platform: Platform,
    /// Empty if unknown.
    gpus: Vec<Gpu>,
    driver: Driver,
    /// The files that were read, relative to the project's folder. The first is the one that it is set up from.
    files: Vec<String>,
    as_of: Date,
    /// The Python that the files were judged with. Where the project takes several, `plan` may settle on another.
    python_version: Version,
    #[serde(skip)]
    is_python_fixed: bool,
    /// The GPU packages that the project's pins or its lock state, or that are assumed for an open range.
    resolved: Vec<Resolved>,
    findings: Vec<Finding>,
    /// The changes that `plan --project` would make.
    changes: Vec<Change>,
    /// One for each GPU, where several are given.
    support: Vec<Support>,
    not_judged: Vec<String>,
    /// Always empty, since nothing is installed.
    libraries: Vec<Library>,
}

/// Whether a project works on one GPU.
#[derive(Serialize, JsonSchema)]
struct Support {
    gpu: Gpu,
    /// The first error on it; null if there is none.
    error: Option<Finding>,
}

pub struct Request<'a> {
    pub project: &'a ProjectArgs,
    pub description: &'a Description,
    pub hardware: &'a Hardware,
    pub snapshot: Option<&'a Path>,
    pub purpose: Purpose,
}

impl Request<'_> {
    pub fn run(&self, json: bool, is_for_github: bool) -> anyhow::Result<Exit> {
        let mut setting = self.description.setting(self.hardware, self.snapshot, self.purpose)?;
        let (mut opened, dating) = self.project.open(&mut setting)?;
        // The sources are read only where they are all that there is to judge.
        if opened.project.steps.is_empty() {
            read_sources(&mut opened.project);
        }
        if self.snapshot.is_none() && setting.machine.platform == Platform::CURRENT {
            use_pythons_here(&mut setting, &opened.project);
        }
        let assessment = assess(&opened.project, &setting);
        let mut findings = assessment.findings;
        let has_errors = findings.iter().any(Finding::is_error);
        let plan = (!findings.is_empty()).then(|| mend(&opened.project, &setting));
        for finding in findings.iter_mut().filter(|finding| finding.remedy.summary.is_empty()) {
            self.advise(finding, &opened, &setting, plan.as_ref());
        }
        let mending = plan.and_then(Result::ok).filter(|mending| mending.remaining.is_empty());
        let cards = distinct(setting.gpus.clone());
        let support = cards.iter().filter(|_| cards.len() > 1).map(|gpu| {
            let machine = TargetMachine { gpus: Vec::from_iter(gpu.capability), ..setting.machine.clone() };
            let findings =
                assess(&opened.project, &Setting { machine, gpus: vec![gpu.clone()], ..setting.clone() }).findings;
            Support { gpu: gpu.clone(), error: findings.into_iter().find(Finding::is_error) }
        });
        let machine = &setting.machine;
        let document = Document {
            schema: SCHEMA,
            purpose: self.purpose,
            platform: machine.platform,
            gpus: setting.gpus.clone(),
            driver: Driver {
                version: machine.driver.clone(),
                cuda: machine.level(),
                assumed: !self.hardware.flags().is_empty(),
            },
            files: opened.project.files().map(str::to_owned).collect(),
            as_of: (&dating).into(),
            python_version: mending.as_ref().map_or(assessment.python, |mending| mending.selection.python.clone()),
            is_python_fixed: assessment.is_python_fixed,
            resolved: assessment.packages,
            findings,
            changes: mending.iter().flat_map(|mending| mending.changes.clone()).collect(),
            support: support.collect(),
            not_judged: assessment.not_judged,
            libraries: Vec::new(),
        };
        terminal::print(json, &document, |page, document| match is_for_github {
            true => github::write(page, &document.findings, &opened.project.root),
            false => write(page, document, &setting, &opened, &dating, mending.as_ref()),
        })?;
        Ok(Exit::errors_if(has_errors))
    }

    fn advise(
        &self,
        finding: &mut Finding,
        opened: &Opened,
        setting: &Setting,
        plan: Option<&Result<Mending, Impasse>>,
    ) {
        let can_install = setting.machine.platform == Platform::CURRENT
            && self.snapshot.is_none()
            && matches!(opened.project.manager, Manager::Pip | Manager::Uv | Manager::Poetry);
        let with_flags = |mut words: Vec<String>, is_here: bool| {
            words.extend(self.hardware.flags());
            words.extend(
                self.description
                    .flags()
                    .chunks(2)
                    .filter(|flag| !is_here || flag[0] == "--python-version")
                    .flatten()
                    .cloned(),
            );
            words.extend(self.snapshot.iter().flat_map(|file| ["--snapshot".to_owned(), file.display().to_string()]));
            words.extend(
                (self.purpose != Purpose::Run)
                    .then(|| ["--for".to_owned(), self.purpose.to_string()])
                    .into_iter()
                    .flatten(),
            );
            words
        };
        let install = with_flags(self.project.command("install"), true);
        let plan_only = with_flags(self.project.command("plan"), false);
        let write = with_flags([self.project.command("plan"), vec!["--write".to_owned()]].concat(), false);
        let line = |words: &[String]| Shell::usual(Os::CURRENT).line(words);
        let is_of_toolkit = matches!(
            finding.code,
            Code::NvccMissing | Code::ToolkitMismatch | Code::CompilerArchUnsupported | Code::LibraryMissing
        );
        let is_assumed = finding.evidence.iter().any(|evidence| evidence.label == ASSUMED);
        let (is_mended, remedy) = (finding.is_error() || is_assumed, &mut finding.remedy);
        match plan.filter(|_| is_mended) {
            Some(Err(impasse)) => {
                remedy.summary = format!("no combination of versions fixes this: {}", impasse.summary);
                remedy.steps.clone_from(&impasse.changes);
            }
            Some(Ok(mending)) if !mending.remaining.is_empty() => {
                remedy.summary = "cudamend finds no edit that mends all of this".to_owned();
                remedy.steps.push(format!("see the closest result with `{}`", line(&plan_only)));
            }
            Some(Ok(mending))
                if !mending.changes.is_empty()
                    && (can_install || finding.code != Code::NvccMissing || opened.project.image.is_some()) =>
            {
                let moves = mending
                    .changes
                    .iter()
                    .filter_map(|change| Some(format!("{} {}", change.name, change.to.as_ref()?)));
                let set = listed(moves.take(6));
                let set = if set.is_empty() { String::new() } else { format!(" ({set})") };
                // A pin in prose or in code cannot be edited.
                let can_write = mending.edits.is_ok();
                let (command, effect) = match (can_install, can_write) {
                    (true, _) => (install, "installs it"),
                    (false, true) => (write.clone(), "writes it into the project"),
                    (false, false) => (plan_only, "gives the lines that install it"),
                };
                (remedy.command, remedy.automatic) = (command, can_install || can_write);
                remedy.summary = format!("the nearest set that works{set}: `{}` {effect}", line(&remedy.command));
                remedy.steps.extend(
                    (can_install && can_write).then(|| format!("edit the project's files with `{}`", line(&write))),
                );
            }
            _ if is_of_toolkit && can_install => {
                (remedy.command, remedy.automatic) = (install, true);
                remedy.summary = format!("`{}` fetches what is missing, without root", line(&remedy.command));
            }
            _ if is_of_toolkit => {
                remedy.summary =
                    "make the environment, and `cudamend fix --for build` fetches what is missing, without root"
                        .to_owned()
            }
            _ => {}
        }
    }
}

fn write_support(page: &mut Page, support: &[Support]) {
    let title = |row: &Support| cudamend_snapshot::gpu_title(&row.gpu);
    let width = support.iter().map(|row| title(row).chars().count()).max().unwrap_or_default();
    for row in support {
        page.put(BOLD, format_args!("{:width$}  ", title(row)));
        match &row.error {
            None => page.put(GOOD, "✓").line(""),
            Some(error) => page.put(BAD, "✗").line(format_args!(
                "  {}, {}",
                error.code,
                error.location.as_ref().map_or(error.summary.clone(), |at| format!("at {at}"))
            )),
        };
    }
}

fn write(
    page: &mut Page,
    document: &Document,
    setting: &Setting,
    opened: &Opened,
    dating: &Dating,
    mending: Option<&Mending>,
) {
    write_header(page, setting, opened, dating, Some(&document.python_version).filter(|_| document.is_python_fixed));
    let title = |package: &Resolved| format!("{} {}", package.name, package.version);
    let width = document.resolved.iter().map(|package| title(package).len()).max().unwrap_or_default();
    page.gap();
    for package in &document.resolved {
        page.put(BOLD, format_args!("{:width$}   ", title(package))).put(DIM, &package.source).line("");
    }
    write_support(page.gap(), &document.support);

    let mut shown: Vec<&str> = Vec::new();
    for finding in &document.findings {
        let remedy = &finding.remedy;
        if shown.contains(&remedy.summary.as_str()) {
            text::write_problem(page, finding);
            page.field("  fix", "as above");
        } else if let Some(mending) = mending.filter(|mending| {
            remedy.automatic && remedy.summary.starts_with("the nearest") && !mending.changes.is_empty()
        }) {
            text::write_problem(page, finding);
            page.field("  fix", "the nearest set that works");
            write_changes(page, "             ", &mending.changes, &mending.kept);
            page.field(
                "",
                remedy.summary.split_once(": `").map_or(remedy.summary.clone(), |(_, rest)| format!("`{rest}")),
            );
            for step in &remedy.steps {
                page.field("", format_args!("or {step}"));
            }
        } else {
            text::write_findings(page, std::slice::from_ref(finding));
        }
        shown.extend(Some(remedy.summary.as_str()).filter(|summary| !summary.is_empty()));
    }
    write_list(page.gap(), "not judged", &document.not_judged);
    if !opened.others.is_empty() {
        let more = (opened.others.len() > 3).then(|| format!("{} more", opened.others.len() - 3));
        page.field(
            "also here",
            format_args!(
                "{}: give one to --project to judge it",
                listed(opened.others.iter().take(3).cloned().chain(more))
            ),
        );
    }
    let (style, ending) = match document.findings.iter().any(Finding::is_error) {
        true => (BAD, text::conclusion(&document.findings)),
        false if document.resolved.iter().all(|package| package.version.is_empty()) => {
            (DOUBTFUL, "These files name no GPU framework that can be judged.".to_owned())
        }
        false if document.resolved.iter().any(|package| package.basis == Basis::Assumed) => {
            let settling = "Unpinned versions are only assumed here: run `cudamend plan --project` to resolve them.";
            (DOUBTFUL, format!("{} {settling}", text::conclusion(&document.findings)))
        }
        false if document.gpus.is_empty() => {
            (DOUBTFUL, format!("{} Whether it suits a GPU is unknown.", text::conclusion(&document.findings)))
        }
        false => (GOOD, text::conclusion(&document.findings)),
    };
    page.gap().put(style, ending).line("");
}
