//! `--project`: what `check`, `plan` and `install` share when they are given a project's files.

pub mod around;
pub mod check;
pub mod github;
pub mod resolving;
pub mod write;

use std::path::{Path, PathBuf};

use cudamend_core::{distinct, listed};
use cudamend_diagnosis::project::{Change, Mending, Opened, Setting, open};
use cudamend_plan::Impasse;
use cudamend_project::Parts;
use cudamend_setup::{AsOf, Dating};

use crate::terminal::{BAD, BOLD, DIM, DOUBTFUL, Page};

/// How many of the pins that stay are named.
const KEPT_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct ProjectArgs {
    /// Take the packages from a project: its folder, or one of its files. Nothing of it runs before you agree
    #[arg(long, value_name = "PATH")]
    pub project: Option<PathBuf>,
    /// Include this extra of the project. May be repeated
    #[arg(long, value_name = "NAME", requires = "project", value_delimiter = ',')]
    extra: Vec<String>,
    /// Include this dependency group, or this feature of pixi. May be repeated
    #[arg(long, value_name = "NAME", requires = "project", value_delimiter = ',')]
    group: Vec<String>,
    /// Take the releases of this day, such as 2023-06-30, or `today` [default: the day of the project's last commit]
    #[arg(long, value_name = "DATE", requires = "project")]
    as_of: Option<AsOf>,
}

impl ProjectArgs {
    pub fn path(&self) -> &Path {
        self.project.as_deref().unwrap_or(Path::new("."))
    }

    /// Also tells `setting` the project's date.
    pub fn open(&self, setting: &mut Setting) -> anyhow::Result<(Opened, Dating)> {
        let opened = open(self.path(), &Parts { extras: self.extra.clone(), groups: self.group.clone() }, setting)?;
        let dating = Dating::of(&opened.project, self.as_of);
        setting.resolving.as_of = dating.at;
        Ok((opened, dating))
    }

    /// `cudamend COMMAND` with these flags again.
    pub fn command(&self, command: &str) -> Vec<String> {
        let parts =
            self.extra.iter().map(|extra| ("--extra", extra)).chain(self.group.iter().map(|group| ("--group", group)));
        let start = ["cudamend", command, "--project"]
            .map(str::to_owned)
            .into_iter()
            .chain([self.path().display().to_string()]);
        let date = self.as_of.iter().flat_map(|date| ["--as-of".to_owned(), date.to_string()]);
        start.chain(parts.flat_map(|(flag, name)| [flag.to_owned(), name.clone()])).chain(date).collect()
    }
}

/// The machine and the project, as the first lines of a report.
pub fn write_header(
    page: &mut Page,
    setting: &Setting,
    opened: &Opened,
    dating: &Dating,
    python: Option<&cudamend_core::Version>,
) {
    let (machine, project) = (&setting.machine, &opened.project);
    let gpus = listed(distinct(setting.gpus.iter().map(cudamend_snapshot::gpu_title)));
    let gpus = if gpus.is_empty() { "unknown (give --gpu)".to_owned() } else { gpus };
    let driver = machine.driver.as_ref().map_or("driver unknown".to_owned(), |driver| format!("driver {driver}"));
    page.field("GPU", format_args!("{gpus}, {driver}"));
    let extra = opened.chosen_extra.as_ref().map(|extra| format!(" with the extra `{extra}`")).unwrap_or_default();
    let system = if project.image.is_some() { "Linux" } else { machine.platform.os.pick("Linux", "Windows") };
    let python = python.map(|python| format!(" and Python {python}")).unwrap_or_default();
    page.field(
        "Project",
        format_args!("{}{extra}, for {}{python} on {system}", opened.title(), project.manager.name()),
    );
    page.field("Date", dating);
}

pub fn write_changes(page: &mut Page, indent: &str, changes: &[Change], kept: &[String]) {
    let from = |change: &Change| change.from.clone().unwrap_or("none".to_owned());
    let to = |change: &Change| change.to.clone().unwrap_or("removed".to_owned());
    // An image's name or a list would push every reason off the screen.
    let width = |text: &dyn Fn(&Change) -> String| {
        changes.iter().map(|change| text(change).len()).filter(|&width| width <= 26).max().unwrap_or(0)
    };
    let (name_width, from_width, to_width) = (width(&|change| change.name.clone()), width(&from), width(&to));
    for change in changes {
        page.put(BOLD, format_args!("{indent}{:name_width$}", change.name));
        page.put(crate::terminal::PLAIN, format_args!("  {:from_width$} → {:to_width$}  ", from(change), to(change)));
        page.put(DIM, &change.reason).line("");
    }
    let shown = if kept.len() > KEPT_SHOWN + 1 { KEPT_SHOWN } else { kept.len() };
    let more = (shown < kept.len()).then(|| format!("{} more", kept.len() - shown));
    if !kept.is_empty() && !changes.is_empty() {
        page.line(format_args!("{indent}kept: {}", listed(kept[..shown].iter().cloned().chain(more))));
    }
}

/// Lines under one label.
pub fn write_list(page: &mut Page, label: &str, lines: &[String]) {
    for (index, line) in lines.iter().enumerate() {
        page.field(if index == 0 { label } else { "" }, line);
    }
}

pub fn write_cautions(page: &mut Page, mending: &Mending) {
    for caution in &mending.cautions {
        page.put(DOUBTFUL, format_args!("{:<10} ", "caution")).line(caution);
    }
}

pub fn write_impasse(page: &mut Page, impasse: &Impasse) {
    page.put(BAD, "no plan").put(BOLD, format_args!(": {}", impasse.summary)).line("");
    for (index, change) in impasse.changes.iter().enumerate() {
        page.field(
            if index == 0 { "  fix" } else { "" },
            format_args!("{}{change}", if index == 0 { "" } else { "or " }),
        );
    }
}
