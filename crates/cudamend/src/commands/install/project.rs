//! `cudamend install --project`: shows one plan, installs it into the project's environment, and says what was proved.

use std::path::Path;

use anyhow::{Context, ensure};
use cudamend_core::host::LiveHost;
use cudamend_core::shell::Shell;
use cudamend_core::{Host, HostPath, Os, Version};
use cudamend_diagnosis::project::{Change, Opened, Setting};
use cudamend_inventory::facts::PythonKind;
use cudamend_inventory::read::python;
use cudamend_packages::Subject;
use cudamend_project::{Manager, Survey};
use cudamend_repair::{NewEnvironment, RepairReport};
use cudamend_setup::{
    Dating, Destination, Kernel, Outcome, Package, Plan, ProjectProof, Resolver, SavedSet, Setup, SetupError, Tools,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::verdict::{self, Shown};
use super::{Args, Status};
use crate::commands::fix::write_actions;
use crate::commands::project::resolving::{Date, read_sources, use_pythons_here, write_moves};
use crate::commands::project::write::{self, Prepared};
use crate::commands::project::{write_header, write_list};
use crate::machine::Description;
use crate::report::text;
use crate::terminal::{self, Page};
use crate::{Exit, kernel, progress};

const LOCK: &str = "pylock.toml";

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ProjectInstallation")]
pub struct Document {
    #[serde(flatten)]
    pub(super) install: super::Document,
    /// The environment's folder.
    environment: HostPath,
    as_of: Date,
    /// Null if there is no plan.
    pub(super) python_version: Option<Version>,
    /// Every package of the set that an index serves.
    pub(super) packages: Vec<Package>,
    /// Where the set differs from the project's requirements.
    changes: Vec<Change>,
    /// The packages that no line pins, and that go past the project's date or leave its lock.
    forced: Vec<Change>,
    /// The packages that the project imports and does not declare.
    pub(super) added: Vec<Change>,
    /// The packages that were moved since the proof failed with the planned ones.
    pub(super) mended: Vec<String>,
    /// The edits and stand-ins that outdated sources needed.
    pub(super) ported: Vec<String>,
    /// What the moves may break.
    pub(super) cautions: Vec<String>,
    /// What the project asks for and was not installed.
    pub(super) left_out: Vec<String>,
    /// Null if the project's imports were not tried.
    pub(super) project_proof: Option<ProjectProof>,
    /// The files that `--write` has changed.
    written: Vec<String>,
    /// The name of the Jupyter kernel that `--kernel` has registered.
    kernel: Option<String>,
}

impl Document {
    fn describe(&mut self, plan: &Plan) {
        self.python_version = Some(plan.python().clone());
        self.packages.clone_from(&plan.packages);
        self.changes.clone_from(&plan.mending.changes);
        self.forced.clone_from(&plan.forced);
        self.added.clone_from(&plan.added);
        self.cautions = [plan.mending.cautions.clone(), plan.notes.clone()].concat();
    }

    fn decline(&mut self, error: SetupError, page: &mut Page) -> anyhow::Result<()> {
        self.install.reason = Some(error.to_string());
        match error {
            SetupError::Impasse(impasse) => self.install.next_steps = impasse.changes,
            SetupError::ErrorsRemain(mending) => {
                text::write_findings(page, &mending.remaining);
                (self.install.findings, self.changes) = (mending.remaining, mending.changes);
            }
            error if !error.is_answer() => return Err(error.into()),
            _ => {}
        }
        Ok(())
    }
}

pub(super) struct Installation<'a> {
    pub args: &'a Args,
    pub host: LiveHost,
    pub subject: Subject,
    pub opened: Opened,
    pub survey: Survey,
    dating: Dating,
    pub setting: Setting,
    pub destination: Destination,
    pub kernel: Option<Kernel>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Exit> {
    let installation = Installation::new(args)?;
    let (packages, changes, forced, added, mended, ported, cautions, left_out, written) = Default::default();
    let mut document = Document {
        install: super::Document::new(Status::Declined, None),
        environment: installation.destination.prefix.clone().into(),
        as_of: (&installation.dating).into(),
        python_version: None,
        packages,
        changes,
        forced,
        added,
        mended,
        ported,
        cautions,
        left_out,
        project_proof: None,
        written,
        kernel: None,
    };
    let mut page = Page::default();
    let shown = match installation.carry_out(&mut document, &mut page) {
        Ok(shown) => shown,
        Err(error) => document.decline(error.downcast()?, &mut page).map(|()| Shown::default())?,
    };
    let undo = Shell::usual(Os::CURRENT).line(["cudamend", "undo", "--python", &installation.shown_prefix()]);
    verdict::write(page.gap(), &document, &shown, &undo);
    if !document.written.is_empty() {
        write::write_written(page.gap(), &installation.opened.project, &document.written);
    }
    if args.change.json { terminal::print_json(&document) } else { page.print() }?;
    Ok(document.install.exit(&args.change))
}

/// The environment that is named or active, else the project's `.venv`.
fn destination(host: &LiveHost, named: Option<HostPath>, root: &Path) -> anyhow::Result<Destination> {
    let own = host.absolute(root).tidied().join(".venv");
    let named = named.or((!NewEnvironment::is_vacant(&own)).then(|| own.clone()));
    let python = named.map(|named| python::find(host, Some(&named))).transpose()?.flatten().map(|it| it.python);
    let prefix = python.as_ref().map_or(own, |python| python.prefix.clone()).to_path_buf();
    // A link in the project may lead to an environment that other projects share.
    let real_root = fs_err::canonicalize(root)?;
    let is_inside = |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&real_root));
    let is_projects_own =
        python.as_ref().is_none_or(|it| is_inside(&prefix) && (is_inside(&it.site) || !it.site.exists()));
    Ok(Destination { prefix, python, is_projects_own })
}

impl<'a> Installation<'a> {
    fn new(args: &'a Args) -> anyhow::Result<Self> {
        let (change, (host, mut subject)) = (&args.change, args.change.open()?);
        let description = Description::here(args.python_version.clone());
        let mut setting = description.setting(&change.local.hardware, None, change.goal.purpose)?;
        let (root, environment) = (write::project_root(args.project.path())?, &change.local.environment);
        // A notebook cannot deactivate its kernel's environment, and these flags ask for another.
        let leaves_kernel = (args.kernel || args.python_version.is_some())
            && (environment.python.is_none() && environment.pid.is_none() && subject.python.take().is_some());
        let named = subject.python.clone().or_else(|| python::active_prefix(&host).filter(|_| !leaves_kernel));
        let destination = destination(&host, named, &root)?;
        let kernel = args.kernel.then(|| Kernel::choose(&host, &root, &destination.prefix)).transpose()?;
        if let Some(python) = &destination.python {
            ensure!(
                args.python_version.as_ref().is_none_or(|asked| python.version.starts_with(asked)),
                "{} has Python {}, and --python-version is only for a new environment: deactivate or remove that one first",
                python.prefix,
                python.version
            );
            setting.machine.python = Some(Version::new(&[3, python.version.minor()]));
        }
        let (mut opened, dating) = args.project.open(&mut setting)?;
        let survey = read_sources(&mut opened.project);
        setting.resolving.is_outside_image = true;
        use_pythons_here(&mut setting, &opened.project);
        Ok(Self { args, host, subject, opened, survey, dating, setting, destination, kernel })
    }

    fn carry_out(&self, document: &mut Document, page: &mut Page) -> anyhow::Result<Shown> {
        let (change, project, progress) = (&self.args.change, &self.opened.project, progress::on_stderr());
        let wheel_dir = self.args.wheel_dir.as_ref().map(|folder| self.host.absolute(folder).tidied().to_path_buf());
        if let Some(folder) = wheel_dir.as_ref().filter(|_| change.consent.offline) {
            match SavedSet::read(folder)? {
                Some(set) => return self.install_saved(&set, folder, document).map(|()| Shown::default()),
                None => progress.step(&format!("using uv's cache, since no set is saved in {}", folder.display())),
            }
        }
        progress.step(&format!("resolving {} with uv, {}", self.opened.title(), self.dating));
        let (survey, tools) =
            (&self.survey, Tools::find(&self.host, &project.root, change.consent.offline, &*progress)?);
        let mut resolver = Resolver::new(&self.host, (project, survey), &self.setting, &tools, &*progress);
        if self.kernel.is_some() {
            resolver.add_package(Kernel::PACKAGE, "it runs the Jupyter kernel");
        }
        let mut setup = Setup {
            host: &self.host,
            subject: &self.subject,
            options: change.options(),
            resolver: resolver.beside(self.destination.installed(&self.host)),
            destination: &self.destination,
            wheel_dir: wheel_dir.clone(),
            kernel: self.kernel.as_ref(),
            user: change,
        };
        let plan = setup.resolver.resolve()?;
        document.describe(&plan);
        let mut shown = Page::default();
        write_header(&mut shown, &self.setting, &self.opened, &self.dating, Some(plan.python()));
        write_moves(&mut shown, &plan, &self.dating);
        let unread =
            project.unread.iter().chain(&survey.notes).filter(|it| it.drops_requirements && it.include.is_none());
        let (for_build, unread): (Vec<_>, Vec<_>) =
            unread.partition(|it| it.location.file.ends_with("setup.py") || it.location.file.ends_with(".toml"));
        document.left_out = unread.iter().map(|unread| format!("{}: {}", unread.location, unread.reason)).collect();
        write_list(&mut shown, "left out", &document.left_out);
        write_list(
            &mut shown,
            "not read",
            &Vec::from_iter(for_build.iter().map(|it| format!("{}: {}", it.location, it.reason))),
        );
        let proposed = setup.propose(&plan).inspect_err(|_| shown.gap().print_aside())?;
        document.install.actions.clone_from(&proposed.actions);

        let mut prepared = self.args.write.then(|| self.prepare(&plan, &setup.resolver)).transpose()?;
        prepared.iter().for_each(|prepared| prepared.write_diff(&mut shown));
        write_actions(&mut shown, &proposed.actions);
        let seen = Shown { additions: plan.added.len(), cautions: document.cautions.clone() };
        if !change.consent.is_given(shown.gap(), change.json) {
            document.install.status = Status::Planned;
            return Ok(seen);
        }
        // The lock is renewed first, so that a set which its tool refuses is never installed.
        prepared.iter_mut().try_for_each(|prepared| prepared.finish_lock(project))?;
        let planned = plan.versions();
        let outcome = setup.carry_out(plan, &proposed)?;

        let works = outcome.failure.is_none() && outcome.proof.is_some();
        if let Some(prepared) = prepared.as_mut().filter(|_| works && outcome.plan.versions() != planned) {
            *prepared = self.prepare(&outcome.plan, &setup.resolver)?;
            prepared.finish_lock(project)?;
            prepared.write_diff(page);
        }
        let prepared = prepared.filter(|_| works);
        prepared.iter().filter(|it| !it.names.is_empty()).try_for_each(|it| it.apply(&outcome.plan.mending.changes))?;
        if let Some(folder) = wheel_dir.filter(|_| works) {
            self.save(&setup, &outcome, &folder, page).context("the project works, but it could not be saved")?;
        }
        self.report(outcome, document)?;
        if let Some(prepared) = prepared {
            document.install.next_steps.extend(prepared.next_steps);
            document.written = prepared.names;
        }
        Ok(seen)
    }

    /// The edits of `--write`, and the lock of the set: in the project's own tool, or else as a `pylock.toml`.
    fn prepare(&self, plan: &Plan, resolver: &Resolver) -> anyhow::Result<Prepared> {
        let (project, edits) = (&self.opened.project, &plan.mending.edits);
        let has_own_lock = project.lock.as_ref().is_some_and(|lock| lock.file != LOCK);
        if let Some(error) = edits.as_ref().err().filter(|_| has_own_lock) {
            anyhow::bail!("{error}");
        }
        let versions = if has_own_lock { plan.versions() } else { Vec::new() };
        let mut prepared = Prepared::locking(
            project,
            edits.as_deref().unwrap_or_default(),
            self.args.change.consent.offline,
            &versions,
        )?;
        prepared.next_steps.extend(edits.as_ref().err().map(ToString::to_string));
        // A lock that another tool made may hold other systems too.
        let is_ours = |text: String| text.contains("created-by = \"cudamend\"");
        match plan.lock(resolver).filter(|_| !has_own_lock) {
            Some(_) if !self.host.read_text(&project.root.join(LOCK)).is_none_or(is_ours) => {
                prepared.next_steps.push(format!("renew {LOCK} with the tool that made it"));
            }
            Some(lock) => prepared.add_file(LOCK, &lock)?,
            None if has_own_lock => {}
            None => prepared
                .next_steps
                .push(format!("{LOCK} is not written, since it would hold a secret, or a package that no index has")),
        }
        Ok(prepared)
    }

    fn report(&self, outcome: Outcome, document: &mut Document) -> anyhow::Result<()> {
        let Outcome { report, plan, is_new, failure, proof, mended, ported, warnings, next_steps } = outcome;
        document.describe(&plan);
        (document.project_proof, document.mended, document.ported) = (proof, mended, ported);
        self.conclude(report, is_new, failure, document)?;
        let install = &mut document.install;
        install.next_steps.splice(..0, next_steps);
        if install.is_done() && !plan.mending.changes.is_empty() && !self.args.write && plan.mending.edits.is_ok() {
            let words = [self.args.project.command("install"), vec!["--write".to_owned()], self.flags()].concat();
            let gain = match self.opened.project.manager {
                Manager::Uv | Manager::Poetry => "so that the next sync keeps these versions",
                _ => "so that others get these versions too",
            };
            let line = Shell::usual(Os::CURRENT).line(words);
            install.next_steps.push(format!("to edit the project's files, {gain}: {line}"));
        }
        document.left_out.extend(warnings);
        Ok(())
    }

    /// Settles the status, registers the kernel, and says how to use the environment.
    pub fn conclude(
        &self,
        report: RepairReport,
        is_new: bool,
        failure: Option<String>,
        document: &mut Document,
    ) -> anyhow::Result<()> {
        let python = report.facts.python.clone();
        let actions = std::mem::take(&mut document.install.actions);
        let install = &mut document.install;
        *install = super::Document::of(report, &self.flags());
        install.actions.splice(..0, actions);
        install.status = match install.status {
            Status::Installed | Status::AlreadyInstalled if failure.is_some() => Status::Failed,
            Status::AlreadyInstalled if is_new => Status::Installed,
            status => status,
        };
        (install.reason, install.next_steps) = (failure, Vec::new());
        if let Some((kernel, python)) = self.kernel.as_ref().zip(python.as_ref()).filter(|_| install.is_done()) {
            kernel.register(python).context("the project works, but its kernel could not be registered")?;
            install.next_steps.push(format!("in Jupyter, choose the kernel \"{}\"", kernel.title));
            document.kernel = Some(kernel.name.clone());
        }
        let is_active =
            self.subject.python.is_some() || (python::active_prefix(&self.host).is_some() && !kernel::is_caller());
        if !install.is_done() && install.status != Status::Failed {
            install.findings.clear();
        } else if !is_active {
            install.next_steps.push(format!("to use the environment: {}", self.activation(python.map(|it| it.kind))));
        }
        let folders = Vec::from_iter(document.project_proof.iter().flat_map(|it| it.python_path.iter().cloned()));
        if install.is_done() && !folders.is_empty() {
            let line =
                Shell::usual(Os::CURRENT).assignment("PYTHONPATH", Some(&folders.join(Os::CURRENT.list_separator())));
            install
                .next_steps
                .extend(line.map(|line| format!("for its scripts to find the project's modules: {line}")));
        }
        Ok(())
    }

    fn activation(&self, kind: Option<PythonKind>) -> String {
        let (shell, folder) = (Shell::usual(Os::CURRENT), Path::new(".").join(self.shown_prefix()));
        let in_folder = |name: &str| folder.join(name).display().to_string();
        match Os::CURRENT {
            _ if kind == Some(PythonKind::Conda) || kernel::is_caller() => {
                let project = self.args.project.path().display().to_string();
                format!("{} COMMAND", shell.line(["cudamend", "run", "--project", &project, "--"]))
            }
            Os::Linux => shell.line(["source", &in_folder("bin/activate")]),
            Os::Windows => shell.line([in_folder(r"Scripts\Activate.ps1")]),
        }
    }

    /// The environment's folder, from here if it lies below. The system's folder may hold several Pythons.
    fn shown_prefix(&self) -> String {
        if let Some(python) = self.destination.python.as_ref().filter(|python| python.kind == PythonKind::System) {
            return python.executable.to_string();
        }
        let prefix = &self.destination.prefix;
        let inside = prefix.strip_prefix(self.host.current_dir()).ok().filter(|inside| inside.components().count() > 0);
        inside.unwrap_or(prefix).display().to_string()
    }

    fn flags(&self) -> Vec<String> {
        [vec!["--python".to_owned(), self.shown_prefix()], self.args.change.local.hardware.flags()].concat()
    }
}
