//! The project that an environment belongs to, for commands that were not given one.

use std::path::PathBuf;

use cudamend_core::shell::Shell;
use cudamend_core::{Code, Finding, Os, Purpose, Remedy};
use cudamend_diagnosis::project::{Setting, mend, open, pin_of};
use cudamend_inventory::facts::{Facts, Project};
use cudamend_plan::TargetMachine;
use cudamend_project::{FileEdit, Parts, entry_files};

use crate::target::{Hardware, Local};
use crate::terminal::Page;

/// The faults that another version of the package would mend.
const OF_A_VERSION: [Code; 6] = [
    Code::ArchUnsupported,
    Code::DriverTooOld,
    Code::CpuOnlyBuild,
    Code::DependencyMismatch,
    Code::ExtensionMismatch,
    Code::PtxTooNew,
];

pub struct Around {
    pub root: PathBuf,
}

impl Around {
    /// The folder that holds the environment, as with `.venv`, else the current one.
    pub fn of(facts: &Facts) -> Option<Self> {
        let prefix =
            facts.python.as_ref().map(|python| &python.prefix).filter(|prefix| prefix.join("pyvenv.cfg").is_file());
        let current = std::env::current_dir().ok();
        let holder =
            prefix.map(|prefix| prefix.folder().to_path_buf()).filter(|folder| Some(folder) != current.as_ref());
        holder.into_iter().chain([".".into()]).find(|folder| !entry_files(folder).is_empty()).map(|root| Self { root })
    }

    /// Gives each fault that a pin caused that pin's line. Where a lock file rules the environment, it also offers the
    /// edits that mend them for good, and returns those. A project that cannot be read is passed over here.
    pub fn explain(&self, facts: &Facts, findings: &mut [Finding], local: &Local) -> Vec<FileEdit> {
        let mut blamed = findings.iter_mut().filter(|finding| OF_A_VERSION.contains(&finding.code)).peekable();
        let (machine, gpus) = (TargetMachine::of(facts), facts.driver.gpus.clone());
        let setting = Setting {
            machine,
            gpus,
            is_described: false,
            toolkits: Vec::new(),
            purpose: Purpose::Run,
            resolving: Default::default(),
        };
        let Some(opened) = blamed.peek().and_then(|_| open(&self.root, &Parts::default(), &setting).ok()) else {
            return Vec::new();
        };
        let manager = facts.python.as_ref().and_then(|python| python.project);
        let mending = manager.and_then(|_| mend(&opened.project, &setting).ok()).filter(|it| it.remaining.is_empty());
        let edits = mending.and_then(|mending| mending.edits.ok()).unwrap_or_default();
        for finding in blamed {
            let consumer = facts.consumers.iter().find(|consumer| Some(&consumer.name) == finding.package.as_ref());
            let pin =
                consumer.and_then(|consumer| pin_of(&opened.project, &setting, &consumer.name, &consumer.version));
            let Some(location) = pin else { continue };
            finding.add_evidence(
                "pinned",
                format!("{location}   {}", opened.project.line_at(&location).unwrap_or_default()),
            );
            finding.location = Some(location);
            if !edits.is_empty() && finding.is_error() && !finding.remedy.automatic {
                self.offer_edit(&mut finding.remedy, manager == Some(Project::Pixi), local);
            }
        }
        edits
    }

    fn offer_edit(&self, remedy: &mut Remedy, is_pixi: bool, local: &Local) {
        let (command, effect, flags) = match is_pixi {
            true => ("plan", "edits the project, for `pixi install` to carry out", local.hardware.flags()),
            false => ("install", "edits the project and installs the result", local.flags()),
        };
        let words = ["cudamend", command, "--project", &self.root.display().to_string(), "--write"].map(str::to_owned);
        remedy.command = words.into_iter().chain(flags).collect();
        let offer = format!("`{}` {effect}", Shell::usual(Os::CURRENT).line(&remedy.command));
        remedy.steps.insert(0, std::mem::replace(&mut remedy.summary, offer));
    }

    pub fn write_hint(&self, page: &mut Page, hardware: &Hardware) {
        let words =
            ["cudamend", "check", "--project"].map(str::to_owned).into_iter().chain([self.root.display().to_string()]);
        let line = Shell::usual(Os::CURRENT).line(words.chain(hardware.flags()));
        page.gap().line(format_args!("There is a project here. To judge it before anything is installed: {line}"));
    }
}
