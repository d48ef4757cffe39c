//! `cudamend plan`: the versions that work together on a machine, before anything is installed.

pub mod project;
mod project_lines;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::ensure;
use cudamend_core::host::LiveHost;
use cudamend_core::host::driver::Gpu;
use cudamend_core::{Host, Os, Platform, Purpose, Version, cuda, distinct, listed};
use cudamend_diagnosis::project as project_rules;
use cudamend_packages::tables::{self, ADVICE};
use cudamend_plan::{
    Choice, EnvironmentMaker, Impasse, Selection, Setting, Words, choose, dockerfile, lines, unjudged,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::project::{ProjectArgs, write_impasse, write_list};
use crate::consent::Consent;
use crate::machine::{Description, pythons_on_path, usual_python};
use crate::report::text::counted;
use crate::target::{Goal, Hardware};
use crate::terminal::{self, BOLD, DIM, Page, SCHEMA};
use crate::{Exit, progress};

#[derive(clap::Args)]
pub struct Args {
    /// What to install, such as torch, tensorflow==2.5, jax, numba, cupy, onnxruntime or flash-attn
    #[arg(required_unless_present = "project", conflicts_with = "project", value_name = "PACKAGE")]
    packages: Vec<String>,
    #[command(flatten)]
    project: ProjectArgs,
    /// Write the planned versions to the project's files, after showing the diff
    #[arg(long, requires = "project", conflicts_with_all = ["format", "ngc"])]
    write: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    hardware: Hardware,
    #[command(flatten)]
    description: Description,
    /// Plan for the machine that this snapshot was taken of
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    goal: Goal,
    /// Print only these lines on stdout, and the reasons on stderr [default: uv if it is here, else pip]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Take the Dockerfile's base image from NVIDIA's NGC registry
    #[arg(long)]
    ngc: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "PlanFormat")]
enum Format {
    Pip,
    Uv,
    Conda,
    #[value(alias = "docker")]
    Dockerfile,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    #[serde(rename = "for")]
    purpose: Purpose,
    platform: Platform,
    /// Empty if unknown.
    gpus: Vec<Gpu>,
    driver: Option<Version>,
    /// The month up to which the built-in knowledge was checked.
    knowledge_as_of: &'static str,
    /// Empty if there is no plan.
    choices: Vec<Choice>,
    /// The oldest driver that runs the plan.
    least_driver: Option<Version>,
    format: Format,
    lines: Vec<String>,
    /// What the plan says nothing of, such as a release that is newer than the tables.
    not_judged: Vec<String>,
    /// Why there is no plan; null if there is one.
    impasse: Option<Impasse>,
}

/// The lines make a new environment, and must not clear or change one that is there.
fn unused_folder() -> String {
    let mut names = [".venv".to_owned()].into_iter().chain((2..).map(|number| format!(".venv-{number}")));
    names.find(|name| Path::new(name).symlink_metadata().is_err()).unwrap_or_default()
}

impl Args {
    fn format(&self) -> anyhow::Result<Format> {
        let host = LiveHost::current();
        let usual = if host.which(host.variables(), "uv").is_some() { Format::Uv } else { Format::Pip };
        let format = self.format.unwrap_or(if self.ngc { Format::Dockerfile } else { usual });
        ensure!(!self.ngc || format == Format::Dockerfile, "--ngc goes only with --format dockerfile");
        Ok(format)
    }

    fn setting(&self, format: Format) -> anyhow::Result<project_rules::Setting> {
        let mut setting = self.description.setting(&self.hardware, self.snapshot.as_deref(), self.goal.purpose)?;
        let machine = &mut setting.machine;
        match format {
            // Docker on Windows runs Linux containers, with the driver of Windows.
            Format::Dockerfile => (machine.platform.os, machine.in_image, machine.glibc) = (Os::Linux, true, None),
            _ if self.snapshot.is_none() && self.project.project.is_none() && machine.platform == Platform::CURRENT => {
                machine.pythons_at_hand.extend(usual_python().map(|python| python.version));
            }
            _ => {}
        }
        machine.pythons_at_hand.retain(|_| matches!(format, Format::Pip | Format::Uv));
        Ok(setting)
    }

    fn document(
        &self,
        setting: &project_rules::Setting,
        format: Format,
        outcome: Result<&Selection, &Impasse>,
    ) -> Document {
        let lines_for = Setting { folder: &unused_folder(), flags: &self.hardware.flags() };
        let written = |plan| match format {
            Format::Pip => lines(plan, EnvironmentMaker::Venv, &lines_for),
            Format::Uv => lines(plan, EnvironmentMaker::Uv, &lines_for),
            Format::Conda => lines(plan, EnvironmentMaker::Conda, &lines_for),
            Format::Dockerfile => dockerfile(plan, self.ngc),
        };
        Document {
            schema: SCHEMA,
            purpose: outcome.map_or(self.goal.purpose, Selection::purpose),
            platform: outcome.map_or(&setting.machine, Selection::machine).platform,
            gpus: setting.gpus.clone(),
            driver: setting.machine.driver.clone(),
            knowledge_as_of: cuda::as_of(),
            choices: outcome.map(Selection::choices).unwrap_or_default(),
            least_driver: outcome.ok().and_then(Selection::least_driver).cloned(),
            format,
            lines: outcome.map(written).unwrap_or_default(),
            not_judged: Vec::new(),
            impasse: outcome.err().cloned(),
        }
    }

    /// Whether stdout is for the lines alone.
    fn wants_lines_only(&self) -> bool {
        !self.json && (self.format.is_some() || self.ngc)
    }
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let format = args.format()?;
    if args.project.project.is_some() {
        return project::run(args, format);
    }
    let words = Words::read(&args.packages)?;
    let mut setting = args.setting(format)?;
    let machine = &mut setting.machine;
    if let Some((flag, word)) = machine.python.as_ref().zip(words.python.as_ref()) {
        ensure!(flag == word, "two Pythons are named, {word} and {flag}: give one");
    }
    (machine.python, machine.cuda) = (machine.python.take().or(words.python), words.cuda);

    let mut outcome = choose(&words.wishes, machine, args.goal.purpose);
    if outcome.as_ref().is_err_and(|impasse| impasse.is_not_judged) && !args.consent.offline && catch_up() {
        outcome = choose(&words.wishes, machine, args.goal.purpose);
    }
    let is_here = args.snapshot.is_none() && !machine.pythons_at_hand.is_empty();
    if is_here && outcome.as_ref().is_ok_and(|plan| !plan.has_python_at_hand()) {
        machine.pythons_at_hand.extend(pythons_on_path().into_iter().map(|python| python.version));
        outcome = choose(&words.wishes, machine, args.goal.purpose);
    }
    let newer = outcome.as_ref().err().filter(|impasse| impasse.is_not_judged);
    let document = match newer.and_then(|newer| Some((newer, unjudged(&words.wishes, machine, args.goal.purpose)?))) {
        Some((newer, selection)) => Document {
            choices: Vec::new(),
            least_driver: None,
            not_judged: vec![format!(
                "{} is newer than what cudamend knows, so these lines leave the versions to the installer: {ADVICE}",
                listed(&newer.demands)
            )],
            ..args.document(&setting, format, Ok(&selection))
        },
        None => args.document(&setting, format, outcome.as_ref()),
    };
    if args.wants_lines_only() {
        let mut reasons = Page::default();
        write(&mut reasons, &document, &[]);
        reasons.gap().print_aside();
        terminal::print(false, &document.lines, |page, lines| write_lines(page, lines))?;
    } else {
        terminal::print(args.json, &document, |page, document| write(page, document, &document.lines))?;
    }
    Ok(Exit::errors_if(document.impasse.is_some()))
}

fn catch_up() -> bool {
    let host = LiveHost::current();
    super::refresh::installers_python(&host).is_some_and(|(python, prefer_uv)| {
        cudamend_refresh::catch_up(&host, &python, prefer_uv, &*progress::on_stderr())
    })
}

fn write_lines(page: &mut Page, lines: &[String]) {
    for line in lines {
        page.line(line);
    }
}

fn write(page: &mut Page, document: &Document, lines: &[String]) {
    let gpus = listed(distinct(document.gpus.iter().map(cudamend_snapshot::gpu_title)));
    let gpus = if gpus.is_empty() { "unknown: give --gpu, or this plan may not suit it".to_owned() } else { gpus };
    let Platform { os, arch } = document.platform;
    page.field("GPU", gpus);
    page.field("Driver", document.driver.as_ref().map_or("unknown".to_owned(), ToString::to_string));
    page.field("System", format_args!("{}, {}", os.pick("Linux", "Windows"), arch.name())).gap();

    let title = |choice: &Choice| format!("{} {}", choice.name, choice.release.as_ref().unwrap_or(&choice.version));
    let width = document.choices.iter().map(|choice| title(choice).len()).max().unwrap_or_default();
    for choice in &document.choices {
        page.put(BOLD, format_args!("{:width$}   ", title(choice))).line(&choice.reason);
    }
    if let Some(impasse) = &document.impasse {
        write_impasse(page, impasse);
    }
    write_list(page, "not judged", &document.not_judged);
    write_lines(page.gap(), lines);
    page.gap().put(DIM, age(document.knowledge_as_of, SystemTime::now()));
    match tables::refreshed().day.as_str() {
        "" => page.line(""),
        day => page.put(DIM, format_args!(" Newer releases were read on {day}.")).line(""),
    };
}

fn age(month: &str, now: SystemTime) -> String {
    const SECONDS_IN_A_MONTH: u64 = 2_629_746;
    let months_since_1970 = || {
        let (year, month) = month.split_once('-')?;
        (year.parse::<u64>().ok()? * 12 + month.parse::<u64>().ok()?).checked_sub(1970 * 12 + 1)
    };
    let present = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / SECONDS_IN_A_MONTH;
    let age = match months_since_1970().and_then(|then| present.checked_sub(then)).unwrap_or_default() {
        0 => "less than a month old".to_owned(),
        months => format!("{} old", counted(months as usize, "month")),
    };
    format!("The built-in knowledge is from {month}, {age}.")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_age_of_the_knowledge_is_told_in_months() {
        let middle_of_march_2027 = SystemTime::UNIX_EPOCH + Duration::from_secs(1_805_068_800);
        for (month, expected) in [("2026-12", ", 3 months old"), ("2027-03", "less than"), ("2028-01", "less than")] {
            assert!(age(month, middle_of_march_2027).contains(expected), "{month}");
        }
    }
}
