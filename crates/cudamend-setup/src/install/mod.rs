//! Carrying a plan out: make the environment, install, prove, and mend what fails, all under one `undo`.

mod actions;
mod build;
mod complete;
mod kernel;
mod libraries;
mod mend;
mod proof;
mod saved;
mod sync;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use cudamend_core::host::LiveHost;
use cudamend_core::install::Install;
use cudamend_core::{Purpose, listed};
use cudamend_diagnosis::rules::Fault;
use cudamend_drift::Cause;
use cudamend_installer::InstalledRelease;
use cudamend_inventory::facts::{Consumer, Python};
use cudamend_inventory::read::packages::{Distribution, Packages};
use cudamend_inventory::read::python;
use cudamend_packages::Subject;
use cudamend_project::Origin;
use cudamend_repair::mend::{Mender, Search};
use cudamend_repair::{
    Dialogue, Fixer, NewEnvironment, Options, PlanItem, Proposal, RepairError, RepairReport, SetInstallation,
    modules_of,
};
use cudamend_store::Progress;

pub use self::kernel::{Kernel, Registration};
use self::mend::ProjectMender;
use self::proof::Subjects;
pub use self::proof::{Failure, ProjectProof};
pub use self::saved::{Restoration, Restored, SavedSet};
use self::sync::{Lacking, built_from, note_broken_limits};
use crate::{Installed, Plan, Resolver, SetupError, pythons};

/// The environment that a project is installed into.
pub struct Destination {
    pub prefix: PathBuf,
    /// `None` where it must be made.
    pub python: Option<Python>,
    /// Whether it is there to hold the project, so that any version in it may change.
    pub is_projects_own: bool,
}

impl Destination {
    fn subject(&self, given: &Subject) -> Subject {
        let python = self.python.as_ref().map(|python| python.executable.clone());
        Subject { python: python.or(Some(self.prefix.clone().into())), binary: None, ..given.clone() }
    }

    fn packages(&self, host: &LiveHost) -> Packages {
        let environment = self.python.as_ref().and_then(|it| python::read(host, &it.executable).ok());
        Packages::list(host, &environment.map(|environment| environment.search_path).unwrap_or_default())
    }

    pub fn installed(&self, host: &LiveHost) -> Installed {
        let packages = self.packages(host);
        let visible =
            packages.all.iter().filter(|it| packages.get(&it.name).is_some_and(|first| std::ptr::eq(first, *it)));
        let release = |package: &Distribution| {
            let (version, metadata) = (package.version.parse().ok()?, package.metadata.join("METADATA").to_path_buf());
            Some(InstalledRelease { name: package.name.clone(), version, metadata })
        };
        Installed {
            versions: visible.clone().map(|package| (package.name.clone(), package.version.clone())).collect(),
            releases: visible.filter_map(release).collect(),
            is_shared: !self.is_projects_own,
        }
    }
}

pub struct Setup<'a> {
    pub host: &'a LiveHost,
    pub subject: &'a Subject,
    pub options: Options,
    pub resolver: Resolver<'a>,
    pub destination: &'a Destination,
    /// Where to leave a copy of each wheel that cudamend builds.
    pub wheel_dir: Option<PathBuf>,
    pub kernel: Option<&'a Kernel>,
    pub user: &'a dyn Dialogue,
}

/// An installation that waits for the user's yes. Working it out has run nothing of the project or its environment.
pub struct Proposed {
    pub actions: Vec<PlanItem>,
    new: Option<NewEnvironment>,
}

pub struct Outcome {
    pub report: RepairReport,
    /// The plan as the builds and the proofs have left it.
    pub plan: Plan,
    /// Whether this run has made the environment.
    pub is_new: bool,
    /// Why the project does not work. An environment that was there before has then been put back.
    pub failure: Option<String>,
    /// `None` if it did not come to that.
    pub proof: Option<ProjectProof>,
    /// The moves that a failed proof called for.
    pub mended: Vec<String>,
    /// The edits and stand-ins that were needed.
    pub ported: Vec<String>,
    pub warnings: Vec<String>,
    pub next_steps: Vec<String>,
}

/// Takes the steps of a build as agreed to, since the plan has named the build. Anything else is put to the user.
struct Agreed<'a> {
    user: &'a dyn Dialogue,
    licences: Vec<String>,
    /// During a build: the folder that it is given, and what the user knows that as.
    building: RefCell<Option<(String, String)>>,
}

impl Dialogue for Agreed<'_> {
    fn approve(&self, faults: &[Fault], proposal: &Proposal) -> bool {
        let is_licensed = proposal.actions.iter().flat_map(|it| &it.licences).all(|it| self.licences.contains(it));
        let is_local =
            proposal.actions.iter().all(|it| it.download_bytes == 0 && it.size_is_exact) && !faults.is_empty();
        let building = self.building.borrow();
        if !(is_licensed && (building.is_some() || is_local)) {
            return self.user.approve(faults, proposal);
        }
        let worded =
            |text: &String| building.as_ref().map_or(text.clone(), |(folder, title)| text.replace(folder, title));
        proposal.actions.iter().for_each(|action| self.progress().step(&worded(&action.summary)));
        true
    }

    fn progress(&self) -> Arc<dyn Progress> {
        self.user.progress()
    }
}

/// An installation that is under way.
struct Run<'a, 'r> {
    setup: &'r mut Setup<'a>,
    dialogue: &'r Agreed<'a>,
    is_new: bool,
    state: State,
    next_steps: Vec<String>,
}

/// What an installation has done so far. It returns to an earlier state when a cure is taken back.
#[derive(Clone, Default)]
struct State {
    /// The sources that have been built or have failed to, by their titles.
    attempted: BTreeSet<String>,
    /// The missing modules whose packages have been looked for.
    sought: BTreeSet<String>,
    proof: Option<ProjectProof>,
    moves: Vec<String>,
    ported: Vec<String>,
    warnings: Vec<String>,
}

impl<'a> Setup<'a> {
    fn subject(&self) -> Subject {
        self.destination.subject(self.subject)
    }

    fn refuse_version_changes(&self, plan: &Plan, installed: &Packages) -> Result<(), SetupError> {
        let (Lacking { wheels, sources }, before) = (Lacking::of(self.host, plan, installed), &self.resolver.installed);
        let planned = wheels.into_iter().chain(sources.iter().filter_map(|it| plan.set.get(it.name.as_deref()?)));
        let moves = planned.filter_map(|package| {
            let (old, new) = (before.versions.get(&package.name)?, package.version.to_string());
            let is_other = old.split('+').next() != new.split('+').next() && !cudamend_repair::is_cuda(&package.name);
            is_other.then(|| format!("{} {new} in place of {old}", package.name))
        });
        match listed(moves) {
            moves if moves.is_empty() || !before.is_shared || self.options.allow_version_change => Ok(()),
            moves => Err(SetupError::Declined(format!("it needs {moves}; --allow-version-change allows that"))),
        }
    }

    fn new_environment(&self, plan: &Plan) -> Result<NewEnvironment, SetupError> {
        let (prefix, conda_only) = (self.destination.prefix.clone(), &plan.mending.wanted.conda_only);
        // Triton compiles against Python's headers too.
        let must_compile = plan.builds() || self.options.purpose > Purpose::Run;
        let base = pythons::of_series(self.host, plan.python(), must_compile, &self.resolver.root);
        if let Some(base) = base.filter(|_| conda_only.is_empty()) {
            return Ok(NewEnvironment::from_python(prefix, &base));
        }
        self.user.progress().step("solving with conda's channels");
        // conda's pip brings these, and a wheel cannot replace what conda owns.
        let tools = ["pip", "setuptools", "wheel"]
            .into_iter()
            .filter_map(|name| Install::from_users_index(&format!("{name}<={}", plan.set.get(name)?.version)));
        let wheels: Vec<_> = plan.mending.selection.installs().into_iter().chain(tools).collect();
        Ok(NewEnvironment::from_conda(self.host, prefix, plan.python(), conda_only, &wheels, self.options.offline)?)
    }

    pub fn propose(&self, plan: &Plan) -> Result<Proposed, SetupError> {
        let installed = self.destination.packages(self.host);
        self.refuse_version_changes(plan, &installed)?;
        let project = self.resolver.project;
        let mut needs = plan.mending.wanted.needs.iter();
        if let Some(need) = needs.find(|need| matches!(need.origin, Origin::Folder { has_kernels: None, .. })) {
            let (line, advice) = (
                project.line_at(need.location()).unwrap_or_default(),
                "if it is a submodule, run `git submodule update --init --recursive`",
            );
            return Err(SetupError::Declined(format!(
                "{}: `{line}` names a folder with no package; {advice}",
                need.location()
            )));
        }
        let has_nothing =
            plan.set.packages.is_empty() && plan.sources.is_empty() && plan.mending.wanted.conda_only.is_empty();
        if has_nothing {
            return Err(SetupError::Declined(
                "the project names no package to install, and imports none that is known".to_owned(),
            ));
        }
        let new = match self.destination.python {
            None => Some(self.new_environment(plan)?),
            Some(_) => match Fixer::new(self.host, &self.subject(), self.options.clone(), self.user).refusal()? {
                Some(reason) => return Err(SetupError::Declined(reason)),
                None => None,
            },
        };
        Ok(Proposed { actions: self.actions(plan, new.as_ref(), &installed), new })
    }

    pub fn carry_out(&mut self, mut plan: Plan, proposed: &Proposed) -> Result<Outcome, SetupError> {
        let (host, subject, progress) = (self.host, self.subject(), self.user.progress());
        let made = proposed.new.as_ref().map(|new| new.make(host, Some(self.resolver.uv.program()), &*progress));
        let is_new = made.transpose()?.unwrap_or(false);
        let licences = proposed.actions.iter().flat_map(|action| action.licences.clone()).collect();
        let dialogue = Agreed { user: self.user, licences, building: RefCell::default() };
        let allow_version_change = self.options.allow_version_change || self.destination.is_projects_own;
        let (options, wheel_dir) = (Options { allow_version_change, ..self.options.clone() }, self.wheel_dir.clone());
        self.resolver.settle_python(plan.python());

        let mut state = State::default();
        let left_out = proposed.new.as_ref().map_or(&plan.mending.wanted.conda_only[..], NewEnvironment::left_out);
        state.warnings.extend((!left_out.is_empty()).then(|| {
            format!("conda's packages were left out: install {} yourself, if the program needs that", listed(left_out))
        }));
        let mut run = Run { setup: self, dialogue: &dialogue, is_new, state, next_steps: Vec::new() };
        let mut failure = None;
        let report = Fixer::new(host, &subject, options, &dialogue).install_set(is_new, wheel_dir, |site| {
            let Err(error) = run.install(site, &mut plan) else { return Ok(()) };
            let reason = match RepairError::from(error) {
                error @ (RepairError::Declined(_) | RepairError::NotAgreed) => {
                    failure.insert(error.to_string()).clone()
                }
                error => return Err(error),
            };
            // A new environment stays, so that the user can look at it and go on from there.
            if is_new { Ok(()) } else { Err(RepairError::Declined(reason)) }
        })?;
        let Run { state: State { proof, moves: mended, ported, warnings, .. }, next_steps, .. } = run;
        Ok(Outcome {
            failure: failure.or(report.reason.clone()),
            report,
            plan,
            is_new,
            proof,
            mended,
            ported,
            warnings,
            next_steps,
        })
    }
}

impl Run<'_, '_> {
    fn step(&self, text: &str) {
        self.dialogue.progress().step(text);
    }

    fn install(&mut self, site: &mut SetInstallation, plan: &mut Plan) -> Result<(), SetupError> {
        if !site.python().version.starts_with(plan.python()) {
            let (own, planned) = (&site.python().version, plan.python());
            return Err(SetupError::Declined(format!(
                "another run has made the environment with Python {own}, and this plan is for {planned}"
            )));
        }
        self.bring_about(site, plan)?;
        let search = Search::within(site);
        let mut mender = ProjectMender { run: self, site, plan };
        let left = mender.run()?.map(|failed| search.run(&mut mender, failed)).transpose()?.flatten();
        note_broken_limits(self.setup.host, plan, &site.installed(), &self.setup.resolver);
        if let Some((left, proof)) = left.zip(self.state.proof.as_ref().filter(|proof| !proof.passed)) {
            let errors = proof.failures.iter().filter_map(|failure| libraries::advice(&failure.error, site.facts()));
            // A system library has advice of its own.
            let is_telling = !matches!(left.cause, Cause::Unknown | Cause::SystemLibrary(_));
            self.next_steps = cudamend_core::distinct(errors.chain(is_telling.then(|| left.cause.to_string())));
            return Err(SetupError::Declined(proof.obstacle() + &left.attempts()));
        }
        // With no GPU to run on, a package's own proof shows only that it loads, as the project's may have shown already.
        let is_moot = !cudamend_repair::proof::has_gpu(site.facts()) && self.setup.options.purpose == Purpose::Run;
        let is_loaded =
            |module: &String| self.state.proof.as_ref().is_some_and(|proof| proof.imported.contains(module));
        site.prove(&|consumer| is_for_gpu(plan, consumer) && !(is_moot && is_loaded(&consumer.module)))?;
        Ok(self.setup.kernel.map_or(Ok(()), |kernel| kernel.record(site))?)
    }

    fn prove(&mut self, site: &SetInstallation, plan: &Plan) -> Result<ProjectProof, SetupError> {
        let (host, resolver, installed) = (self.setup.host, &self.setup.resolver, site.installed());
        let mut subjects = Subjects::of(host, resolver.survey, built_from(host, &installed, &resolver.root));
        if subjects.is_empty() {
            let needs =
                plan.mending.wanted.needs.iter().filter(|need| !need.is_constraint).map(|need| need.name.as_str());
            let names = plan.mending.wanted.stack.iter().map(|install| install.name()).chain(needs);
            let modules = names.filter_map(|name| installed.get(name)).flat_map(|package| modules_of(host, package));
            subjects =
                Subjects { modules: cudamend_core::distinct(modules), is_of_requirements: true, ..Subjects::default() };
        }
        subjects.modules.extend(self.setup.kernel.map(|_| Kernel::MODULE.to_owned()));
        self.step("proving the project in a new process");
        let has_gpu = cudamend_repair::proof::has_gpu(site.facts());
        Ok(subjects.prove(host, site.python(), &resolver.root, (has_gpu, self.is_new))?)
    }
}

/// Whether the project means a package to use the GPU. Another framework may be there for the CPU.
fn is_for_gpu(plan: &Plan, consumer: &Consumer) -> bool {
    let is_planned = plan.set.get(&consumer.package).is_some() || plan.request.excluded.contains(&consumer.package);
    let is_named = |name: &String| *name == consumer.name || *name == consumer.package;
    plan.mending.wanted.for_gpu.iter().any(is_named) || (consumer.is_add_on && is_planned)
}
