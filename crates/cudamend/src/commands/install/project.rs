//! `cudamend install --project`: the nearest set that works, in the project's environment, which is made if need be.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use cudamend_core::host::LiveHost;
use cudamend_core::shell::Shell;
use cudamend_core::{Host, HostPath, Os, Purpose, Version, listed};
use cudamend_diagnosis::project::{Change, Mending, Opened, Setting, mend};
use cudamend_diagnosis::rules::Fault;
use cudamend_inventory::facts::{Facts, Python, PythonKind};
use cudamend_inventory::read::python;
use cudamend_packages::Subject;
use cudamend_plan::{Impasse, InstallTool, Switch};
use cudamend_project::{FileEdit, IndexKind, Manager};
use cudamend_repair::{
    Action, Dialogue, Fixer, InstallRequest, NewEnvironment, Options, Proposal, RepairError, Wanted,
};
use cudamend_store::{Progress, Silent};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Args, Status};
use crate::commands::fix::{self, write_actions};
use crate::commands::project::write::{self, Prepared};
use crate::commands::project::{without_pytorchs_index, write_cautions, write_changes, write_header};
use crate::machine::{Description, managed_python, pythons_on_path, usual_python};
use crate::report::text;
use crate::terminal::{self, Page};
use crate::{Exit, progress};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ProjectInstallation")]
pub struct Document {
    #[serde(flatten)]
    install: super::Document,
    /// The environment's folder.
    environment: HostPath,
    /// Where the set differs from the project's requirements.
    changes: Vec<Change>,
    /// What the moves may break.
    cautions: Vec<String>,
    /// The files that `--write` has changed.
    written: Vec<String>,
}

/// Takes what has been agreed to as such, and puts anything else to the user. With nobody to ask, it only listens.
struct Agreed<'a> {
    actions: &'a [Action],
    user: Option<&'a fix::Change>,
}

impl Dialogue for Agreed<'_> {
    fn approve(&self, faults: &[Fault], proposal: &Proposal) -> bool {
        let was_shown = |action: &Action| self.actions.iter().any(|shown| shown.summary == action.summary);
        self.user.is_some_and(|user| proposal.actions.iter().all(was_shown) || user.approve(faults, proposal))
    }

    fn progress(&self) -> Arc<dyn Progress> {
        self.user.map_or(Arc::new(Silent), Dialogue::progress)
    }
}

const UNATTENDED: Agreed = Agreed { actions: &[], user: None };

struct Installation<'a> {
    args: &'a Args,
    host: LiveHost,
    subject: Subject,
    opened: Opened,
    setting: Setting,
    prefix: HostPath,
    /// The environment, if it is there already.
    existing: Option<Python>,
    /// Those that a new one could be made from.
    pythons: Vec<Python>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut installation = Installation::new(args)?;
    let (mut page, outcome) = (Page::default(), installation.choose());
    let mut document = Document {
        install: super::Document::new(Status::Declined, None),
        environment: installation.prefix.clone(),
        changes: outcome.iter().flat_map(|mending| mending.changes.clone()).collect(),
        cautions: outcome.iter().flat_map(|mending| mending.cautions.clone()).collect(),
        written: Vec::new(),
    };
    match &outcome {
        Err(impasse) => {
            document.install.reason = Some(impasse.summary.clone());
            document.install.next_steps.clone_from(&impasse.changes);
        }
        Ok(mending) if !mending.remaining.is_empty() => {
            text::write_findings(&mut page, &mending.remaining);
            document.install.reason = Some("no set of versions mends these errors".to_owned());
            document.install.findings.clone_from(&mending.remaining);
        }
        Ok(mending) => {
            installation.use_indexes(mending);
            installation.carry_out(mending, &mut document)?;
        }
    }
    let undo = Shell::usual(Os::CURRENT).line(["cudamend", "undo", "--python", &installation.shown_prefix()]);
    // The files have changed, whatever the environment needed.
    if document.written.is_empty() || document.install.status != Status::AlreadyInstalled {
        super::write(page.gap(), &document.install, &undo);
    }
    if !document.written.is_empty() {
        write::write_written(page.gap(), &installation.opened.project, &document.written);
    }
    if args.change.json { terminal::print_json(&document) } else { page.print() }?;
    Ok(document.install.exit(&args.change))
}

impl<'a> Installation<'a> {
    fn new(args: &'a Args) -> anyhow::Result<Self> {
        let (change, (host, subject)) = (&args.change, args.change.open()?);
        let description = Description::here(args.python_version.clone());
        let mut setting = description.setting(&change.local.hardware, None, change.goal.purpose)?;
        let own =
            HostPath::from(std::path::absolute(write::project_root(args.project.path())?)?).tidied().join(".venv");
        let is_own_there = own.symlink_metadata().is_ok();
        let named =
            subject.python.clone().or_else(|| python::active_prefix(&host)).or(is_own_there.then(|| own.clone()));
        let existing = named.map(|named| python::find(&host, Some(&named))).transpose()?.flatten().map(|it| it.python);
        let pythons = Vec::from_iter(usual_python().filter(|_| existing.is_none()));
        setting.machine.pythons_at_hand = pythons.iter().map(|python| python.version.clone()).collect();
        if let Some(python) = &existing {
            ensure!(
                args.python_version.as_ref().is_none_or(|asked| python.version.starts_with(asked)),
                "{} has Python {}, and --python-version is only for a new environment: deactivate or remove that one first",
                python.prefix,
                python.version
            );
            setting.machine.python = Some(Version::new(&[3, python.version.minor()]));
        }
        let (opened, prefix) =
            (args.project.open(&setting)?, existing.as_ref().map_or(own, |python| python.prefix.clone()));
        Ok(Self { args, host, subject, opened, setting, prefix, existing, pythons })
    }

    fn choose(&mut self) -> Result<Mending, Impasse> {
        let project = &self.opened.project;
        let mut mending = mend(project, &self.setting)?;
        if self.existing.is_none() && self.base_for(&mending).is_none() {
            self.pythons.extend(pythons_on_path().into_iter().chain(managed_python(&mending.selection.python)));
            self.setting.machine.pythons_at_hand = self.pythons.iter().map(|python| python.version.clone()).collect();
            mending = mend(project, &self.setting)?;
        }
        let fixer = Fixer::new(&self.host, &self.subject, self.args.change.options(), &UNATTENDED);
        let is_in_reach = fixer.reaches_pytorch(&mending.selection.installs());
        Ok((!is_in_reach).then(|| without_pytorchs_index(project, &self.setting)).flatten().unwrap_or(mending))
    }

    /// A Python of the chosen series, with its headers if anything is compiled.
    fn base_for(&self, mending: &Mending) -> Option<&Python> {
        let compiles = mending.selection.purpose() > Purpose::Run || mending.sources.iter().any(|it| it.compiles_cuda);
        let suits = |python: &&Python| {
            python.version.starts_with(&mending.selection.python)
                && (python.has_headers || !compiles)
                && python.kind != PythonKind::Embedded
        };
        self.pythons.iter().find(suits)
    }

    /// Gives the installers the project's own indexes, in variables, where a password is not shown to `ps`.
    fn use_indexes(&mut self, mending: &Mending) {
        let project = &self.opened.project;
        for index in &mending.indexes {
            let folder = index.folder(&project.root).map(|folder| self.host.absolute(&folder));
            let address = folder.and_then(|folder| url::Url::from_file_path(folder).ok());
            let address = address.map_or(index.url.text.clone(), String::from);
            let names = match index.kind {
                IndexKind::Links => LINKS,
                IndexKind::Main => [("PIP_INDEX_URL", None), ("UV_DEFAULT_INDEX", None)],
                _ => [("PIP_EXTRA_INDEX_URL", Some(" ")), ("UV_INDEX", Some(" "))],
            };
            for (name, separator) in names {
                let before =
                    separator.and_then(|between| Some(format!("{}{between}", self.host.variables().text(name)?)));
                self.host.set_variable(name, Path::new(&format!("{}{address}", before.unwrap_or_default())));
            }
            // As pip does. uv alone would take a package only from the first index that has it.
            if project.manager != Manager::Uv && index.kind == IndexKind::Extra {
                self.host.set_variable("UV_INDEX_STRATEGY", Path::new("unsafe-best-match"));
            }
        }
    }

    fn request(&self, mending: &Mending) -> anyhow::Result<InstallRequest> {
        let named = mending.selection.installs().into_iter().map(|install| Ok(Wanted::Named(install.requirement)));
        let sources = mending.sources.iter().filter(|source| source.compiles_cuda || !source.is_editable);
        let wanted = named.chain(sources.map(|source| Wanted::parse(&self.host, &source.requirement)));
        Ok(InstallRequest {
            constraints: mending.constraints.clone(),
            is_projects_own: mending.changes.is_empty() || self.args.write,
            ..self.args.request(wanted.collect::<Result<_, _>>()?)?
        })
    }

    /// The project's own environment is there to hold its set, so any version in it may change.
    fn options(&self) -> Options {
        let options = self.args.change.options();
        let is_own = self.prefix.starts_with(self.host.absolute(&self.opened.project.root).tidied());
        Options { allow_version_change: options.allow_version_change || is_own, ..options }
    }

    fn subject_in(&self, prefix: &Path) -> Subject {
        let python = self.existing.as_ref().map_or(prefix.into(), |python| python.executable.clone());
        Subject { python: Some(python), binary: None, ..self.subject.clone() }
    }

    fn new_environment(&self, mending: &Mending) -> Result<Option<NewEnvironment>, RepairError> {
        let (prefix, offline) = (self.prefix.to_path_buf(), self.args.change.consent.offline);
        Ok(match self.base_for(mending).filter(|_| mending.conda_only.is_empty()) {
            _ if self.existing.is_some() => None,
            Some(base) => Some(NewEnvironment::from_python(prefix, base)),
            None => {
                progress::on_stderr().step("solving with conda's channels");
                Some(NewEnvironment::from_conda(
                    &self.host,
                    prefix,
                    &mending.selection.python,
                    &mending.conda_only,
                    &mending.selection.installs(),
                    offline,
                )?)
            }
        })
    }

    /// What an installation would do first. A new environment is stood in for by one in a scratch folder.
    fn rehearse(&self, request: &InstallRequest, new: Option<&NewEnvironment>) -> anyhow::Result<super::Document> {
        let scratch = tempfile::tempdir()?;
        if new.map(|new| new.make_stand_in(&self.host, scratch.path())).transpose()? == Some(false) {
            return Ok(super::Document::new(Status::Planned, None));
        }
        let (subject, options) = (self.subject_in(scratch.path()), Options { dry_run: true, ..self.options() });
        let report = Fixer::new(&self.host, &subject, options, &UNATTENDED).install(request)?;
        Ok(super::Document::of(report, &self.flags()))
    }

    fn carry_out(&self, mending: &Mending, document: &mut Document) -> anyhow::Result<()> {
        let (change, project, request) = (&self.args.change, &self.opened.project, self.request(mending)?);
        let edits: &[FileEdit] = match self.args.write {
            true => mending.edits.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?,
            false => &[],
        };
        write::require_editable(project, edits)?;
        let new = self.new_environment(mending)?;
        document.install = self.rehearse(&request, new.as_ref())?;
        if new.is_some() && document.install.is_done() {
            document.install.status = Status::Planned;
        }
        let is_declined = document.install.status == Status::Declined;
        let actions = &mut document.install.actions;
        actions.splice(..0, new.iter().filter(|_| !is_declined).flat_map(NewEnvironment::actions));

        let mut plan = Page::default();
        write_header(&mut plan, &self.setting, &self.opened, &mending.selection.python);
        write_changes(plan.gap(), "", &mending.changes, &mending.kept);
        write_cautions(plan.gap(), mending);
        if is_declined || (actions.is_empty() && edits.is_empty()) {
            plan.gap().print_aside();
            return Ok(());
        }
        let mut prepared =
            (!edits.is_empty()).then(|| Prepared::new(project, edits, change.consent.offline)).transpose()?;
        prepared.iter().for_each(|prepared| prepared.write_diff(&mut plan));
        if !actions.is_empty() {
            write_actions(&mut plan, actions);
        }
        if !change.consent.is_given(plan.gap(), change.json) {
            document.install.status = Status::Planned;
            return Ok(());
        }

        // The lock file is renewed first, so that a set which its tool refuses is never installed.
        prepared.as_mut().map(|prepared| prepared.finish_lock(project)).transpose()?;
        let made = new.as_ref().map(|new| new.make(&self.host, &*progress::on_stderr())).transpose()?;
        let (subject, agreed) = (self.subject_in(&self.prefix), Agreed { actions, user: Some(change) });
        let report = Fixer::new(&self.host, &subject, self.options(), &agreed).install(&request)?;
        let next_steps = self.next_steps(mending, &report.facts);
        document.install = super::Document::of(report, &self.flags());
        if !document.install.is_done() {
            // An environment that was just made is gone again.
            document.install.status = if made.is_some() { Status::Declined } else { document.install.status };
            return Ok(());
        }
        if let Some((made, new)) = made.zip(new) {
            made.keep();
            document.install.actions.splice(..0, new.actions().into_iter().take(1));
            let left_out = format!("install {} yourself, if the program needs that", listed(new.left_out()));
            document.install.status = Status::Installed;
            document.install.next_steps = Vec::from_iter((!new.left_out().is_empty()).then_some(left_out));
        }
        document.install.next_steps.extend(next_steps);
        if let Some(prepared) = prepared {
            prepared.apply(&mending.changes)?;
            document.install.next_steps.extend(prepared.next_steps);
            document.written = prepared.names;
        }
        Ok(())
    }

    /// The environment's folder, from here if it lies below.
    fn shown_prefix(&self) -> String {
        let inside =
            self.prefix.strip_prefix(self.host.current_dir()).ok().filter(|inside| inside.components().count() > 0);
        inside.unwrap_or(&self.prefix).display().to_string()
    }

    fn flags(&self) -> Vec<String> {
        [vec!["--python".to_owned(), self.shown_prefix()], self.args.change.local.hardware.flags()].concat()
    }

    fn next_steps(&self, mending: &Mending, facts: &Facts) -> Vec<String> {
        let (project, tool, shell) = (&self.opened.project, InstallTool::of(facts), Shell::usual(Os::CURRENT));
        let is_conda = facts.python.as_ref().is_some_and(|python| python.kind == PythonKind::Conda);
        let mut steps = Vec::new();
        if python::active_prefix(&self.host).is_none() && self.subject.python.is_none() {
            let folder = Path::new(".").join(self.shown_prefix());
            let in_folder = |name: &str| folder.join(name).display().to_string();
            let line = match Os::CURRENT {
                _ if is_conda => {
                    format!("{} COMMAND", shell.line(["cudamend", "run", "--python", &self.shown_prefix(), "--"]))
                }
                Os::Linux => shell.line(["source", &in_folder("bin/activate")]),
                Os::Windows => shell.line([in_folder(r"Scripts\Activate.ps1")]),
            };
            steps.push(format!("to use the environment: {line}"));
        }
        let editable = mending.sources.iter().filter(|source| source.is_editable && !source.compiles_cuda);
        let mut folders: Vec<_> = editable.map(|source| source.requirement.clone()).collect();
        let root = self.host.absolute(&project.root).tidied();
        let is_package = root.join("setup.py").is_file()
            || self.host.read_text(&root.join("pyproject.toml")).is_some_and(|text| text.contains("[build-system]"));
        if is_package
            && mending.sources.iter().all(|source| HostPath::from(PathBuf::from(&source.requirement)).tidied() != root)
        {
            folders.push(root.to_string());
        }
        let install = |folder: &String| {
            format!("to install the project's own code: {}", tool.install(&[] as &[Switch], &["-e", folder]))
        };
        steps.extend(folders.iter().map(install));
        if self.existing.is_some() && !mending.conda_only.is_empty() {
            steps.push(match is_conda {
                true => format!("for the packages that only conda has: {}", tool.conda_install(&mending.conda_only)),
                false => {
                    format!("only conda's names are known for {}: install them yourself", listed(&mending.conda_only))
                }
            });
        }
        if !mending.changes.is_empty() && !self.args.write {
            let words = [self.args.project.command("install"), vec!["--write".to_owned()], self.flags()].concat();
            let risk = match project.manager {
                Manager::Uv | Manager::Poetry => "so that the next sync keeps this set",
                _ => "so that others get this set too",
            };
            steps.push(format!("to edit the project's files, {risk}: {}", shell.line(words)));
        }
        steps
    }
}

/// The variables for pages of links, each with what stands between its entries.
const LINKS: [(&str, Option<&str>); 2] = [("PIP_FIND_LINKS", Some(" ")), ("UV_FIND_LINKS", Some(","))];
