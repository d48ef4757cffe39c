//! What `fix` and `install` share: the options, the dialogue, the report, and the journal's beginning and end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use cudamend_core::formats::store::user_store;
use cudamend_core::host::LiveHost;
use cudamend_core::install::{Install, PyTorchIndex};
use cudamend_core::{CudaVersion, Finding, Host, Purpose, listed};
use cudamend_diagnosis::rules::{Fault, Preferences, judge_with};
use cudamend_inventory::facts::{Facts, Python, PythonKind};
use cudamend_packages::{Subject, gather};
use cudamend_plan::Wish;
use cudamend_store::{Installer, Offer, Original, Progress, Store};
use schemars::JsonSchema;
use serde::Serialize;

use crate::journal::Mark;
use crate::proof::Proof;
use crate::{LockedJournal, PlanItem, Proposal, RepairError, journal_root};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub purpose: Purpose,
    pub dry_run: bool,
    /// Whether the user has said yes beforehand.
    pub yes: bool,
    pub offline: bool,
    pub allow_version_change: bool,
    /// Whether the operating system's Python may be changed.
    pub system: bool,
    /// The versions that a swap is to take.
    pub to: Vec<Wish>,
    /// `--gpu` and `--driver` as they were given, for the commands that are suggested.
    pub machine_flags: Vec<String>,
    /// The packages that a running kernel has imported. An edit is tried before any of them is replaced.
    pub loaded: BTreeSet<String>,
}

pub trait Dialogue {
    /// Shows a proposal with the errors that it mends, and says whether to go ahead.
    fn approve(&self, faults: &[Fault], proposal: &Proposal) -> bool;
    fn progress(&self) -> Arc<dyn Progress>;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// There was no error.
    Healthy,
    /// The errors cannot be mended here, and nothing was changed.
    Declined,
    /// A plan was shown and not carried out.
    Planned,
    Repaired,
    /// The repair did not work, and was taken back.
    RolledBack,
}

#[derive(Clone)]
pub struct RepairReport {
    pub status: Status,
    /// Why it declined or rolled back, where the findings do not say.
    pub reason: Option<String>,
    /// What was first done about an interrupted run.
    pub recovered: Option<String>,
    pub actions: Vec<PlanItem>,
    pub proofs: Vec<Proof>,
    /// The environment as it is now.
    pub facts: Facts,
    pub faults: Vec<Fault>,
    pub next_steps: Vec<String>,
}

impl RepairReport {
    pub(crate) fn new(status: Status, facts: Facts, faults: Vec<Fault>) -> Self {
        let (reason, recovered, actions, proofs, next_steps) = Default::default();
        Self { status, reason, recovered, actions, proofs, facts, faults, next_steps }
    }

    pub(crate) fn declined(self, reason: String) -> Self {
        Self { status: Status::Declined, reason: Some(reason), ..self }
    }
}

pub struct Fixer<'a> {
    pub(crate) host: &'a LiveHost,
    pub(crate) subject: &'a Subject,
    pub(crate) options: Options,
    pub(crate) dialogue: &'a dyn Dialogue,
    /// Whether each of PyTorch's indexes that has been tried could be reached.
    in_reach: Mutex<BTreeMap<CudaVersion, bool>>,
    /// Whether the environment's Python may be started. Its `.pth` files run then, and a project may have brought them.
    is_trusted: AtomicBool,
}

/// A change that has been agreed to and is under way.
pub(crate) struct Work<'a> {
    pub fixer: &'a Fixer<'a>,
    pub python: &'a Python,
    pub journal: LockedJournal,
    /// All that the user has been shown.
    pub actions: Vec<PlanItem>,
    pub proofs: Vec<Proof>,
}

/// A point of the work that it can return to.
pub struct Checkpoint {
    journal: Mark,
    actions: usize,
    proofs: Vec<Proof>,
}

/// Why an environment is not ours to change.
pub(crate) enum Objection {
    ReadOnly(String),
    Other(String),
}

pub(crate) fn errors(faults: &[Fault]) -> impl Iterator<Item = &Finding> {
    faults.iter().map(|fault| &fault.finding).filter(|finding| finding.is_error())
}

/// An installer that answers for an environment without starting its Python.
pub fn planning_installer(host: &LiveHost, python: &Python) -> Option<Installer> {
    let found = cudamend_inventory::read::python::read(host, &python.executable).ok()?;
    let original = Original {
        executable: &python.executable,
        prefix: &python.prefix,
        base_prefix: &found.base_prefix,
        version: &python.version,
        sites: &found.sites,
        prefers_uv: python.kind == PythonKind::Uv,
    };
    Installer::for_dry_run(host, &original)
}

impl<'a> Fixer<'a> {
    pub fn new(host: &'a LiveHost, subject: &'a Subject, options: Options, dialogue: &'a dyn Dialogue) -> Self {
        let is_trusted = AtomicBool::new(options.yes && !options.dry_run);
        Self { host, subject, options, dialogue, in_reach: Mutex::default(), is_trusted }
    }

    /// Whether PyTorch's index answers, if any of `installs` would come from it. Says so where it does not.
    pub fn reaches_pytorch<'i>(&self, installs: impl IntoIterator<Item = &'i Install>) -> bool {
        let Some((cuda, name)) = installs.into_iter().find_map(|it| Some((it.pytorch_index()?, it.name()))) else {
            return true;
        };
        let ask = || {
            let store = Store::new(Default::default(), self.options.offline, None);
            let answer = store.reach_index(&PyTorchIndex::current().url(cuda), name);
            answer
                .inspect_err(|why| {
                    self.step(&format!("planning without PyTorch's index, which is out of reach: {why}"))
                })
                .is_ok()
        };
        self.in_reach.lock().is_ok_and(|mut known| *known.entry(cuda).or_insert_with(ask))
    }

    pub(crate) fn diagnose(&self) -> Result<RepairReport, RepairError> {
        let facts = gather(self.host, self.subject)?;
        let has_failed = || self.in_reach.lock().is_ok_and(|known| known.values().any(|is_reached| !is_reached));
        let preferences = Preferences { to: self.options.to.clone(), users_index_only: has_failed() };
        let faults = judge_with(&facts, self.options.purpose, &preferences);
        let status = if errors(&faults).next().is_some() { Status::Declined } else { Status::Healthy };
        Ok(RepairReport::new(status, facts, faults))
    }

    /// Diagnoses, after dealing with an interrupted run. Where that is not agreed to, the status is `Planned`.
    pub(crate) fn begin(&self) -> Result<RepairReport, RepairError> {
        let report = self.diagnose()?;
        let Some(root) = report.facts.python.as_ref().map(journal_root) else { return Ok(report) };
        if !LockedJournal::is_unsettled(&root)? {
            return Ok(report);
        }
        let may_write = !self.options.dry_run && cudamend_store::may_write(&root);
        let locked = may_write.then(|| LockedJournal::open(&root, self.dialogue.progress())).transpose()?;
        let journal = LockedJournal::read(&root)?;
        let Some(repair) = journal.unsettled() else { return self.diagnose() };

        let (number, hindrance) = (repair.number, LockedJournal::hindrance(&root, repair));
        let summary = match &hindrance {
            None => format!("rolls back repair {number}, which was interrupted ({})", listed(&repair.summary)),
            Some(hindrance) => format!("leaves the interrupted repair {number} as it stands, since {hindrance}"),
        };
        let proposal = Proposal::of(vec![PlanItem::local(summary)]);
        let is_agreed = self.dialogue.approve(&[], &proposal);
        let Some(mut locked) = locked.filter(|_| is_agreed) else {
            return Ok(RepairReport { status: Status::Planned, actions: proposal.actions, ..report });
        };
        let done = match hindrance {
            None => locked.roll_back().map(|()| "rolled back"),
            Some(_) => locked.abandon().map(|()| "left as it stands"),
        }?;
        Ok(RepairReport { recovered: Some(format!("The interrupted repair {number} was {done}")), ..self.diagnose()? })
    }

    /// Runs `change` under the journal, and takes it all back unless it succeeds.
    pub(crate) fn transact(
        &self,
        python: &Python,
        before: RepairReport,
        change: impl FnOnce(&mut Work, &RepairReport) -> Result<RepairReport, RepairError>,
    ) -> Result<RepairReport, RepairError> {
        let journal = LockedJournal::open(&journal_root(python), self.dialogue.progress())?;
        if journal.unsettled().is_some() {
            return Ok(before.declined("another run was interrupted meanwhile; run cudamend again".to_owned()));
        }
        self.trust_environment();
        let mut work = Work { fixer: self, python, journal, actions: before.actions.clone(), proofs: Vec::new() };
        let attempt = change(&mut work, &before).and_then(|after| work.journal.settle().map(|()| after));
        let Work { mut journal, actions, proofs, .. } = work;
        let error = match attempt {
            Ok(after) => return Ok(RepairReport { recovered: before.recovered, actions, proofs, ..after }),
            Err(error) => error,
        };
        let status = if journal.unsettled().is_some() { Status::RolledBack } else { Status::Declined };
        journal.give_up(&error.to_string())?;
        journal.remove_own_store(python)?;
        match error {
            RepairError::Declined(_) | RepairError::NotAgreed => {
                Ok(RepairReport { status, reason: Some(error.to_string()), actions, proofs, ..before })
            }
            error => Err(error),
        }
    }

    pub(crate) fn objection(&self, facts: &Facts, python: &Python) -> Option<Objection> {
        let is_disposable = facts.system.in_container || facts.system.is_colab;
        if python.kind == PythonKind::System && !is_disposable && !self.options.system {
            let advice = "use a virtual environment, or add --system to change it anyway";
            return Some(Objection::Other(format!("this is the operating system's Python: {advice}")));
        }
        if cudamend_core::formats::hook::is_disabled(self.host.variables()) {
            return Some(Objection::Other("CUDAMEND_DISABLE turns repairs off: unset it".to_owned()));
        }
        let is_read_only =
            |folder: &Path| !self.options.dry_run && folder.exists() && !cudamend_store::may_write(folder);
        (is_read_only(&python.site) || is_read_only(&journal_root(python)))
            .then(|| Objection::ReadOnly(format!("{} is read-only for you", python.prefix)))
    }

    /// From now on the environment's own Python may be started.
    pub(crate) fn trust_environment(&self) {
        self.is_trusted.store(!self.options.dry_run, Ordering::Relaxed);
    }

    /// Until the user's yes, this is an installer that runs nothing of the environment, and can only plan.
    pub(crate) fn installer(&self, python: &Python) -> Option<Installer> {
        if !self.is_trusted.load(Ordering::Relaxed) {
            let stand_in = planning_installer(self.host, python);
            if stand_in.is_some() || self.options.dry_run {
                return stand_in;
            }
            let item = PlanItem::local(format!("starts {} to work out a plan with its pip", python.executable));
            self.dialogue.approve(&[], &Proposal::of(vec![item])).then(|| self.trust_environment())?;
        }
        Installer::find(self.host, Some(&python.executable), python.kind == PythonKind::Uv)
    }

    /// The store at `root`, or else the user's.
    pub(crate) fn store(&self, facts: &Facts, root: Option<&Path>, needs_installer: bool) -> Store {
        let root = root.map(Path::to_owned).or_else(|| Some(user_store(self.host)?.to_path_buf())).unwrap_or_default();
        let installer = facts.python.as_ref().filter(|_| needs_installer).and_then(|python| self.installer(python));
        Store::new(root, self.options.offline, installer).on_jetson(facts.system.is_jetson)
    }

    pub(crate) fn step(&self, text: &str) {
        text.lines().for_each(|line| self.dialogue.progress().step(line));
    }
}

impl Work<'_> {
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { journal: self.journal.mark(), actions: self.actions.len(), proofs: self.proofs.clone() }
    }

    pub fn return_to(&mut self, checkpoint: &Checkpoint) -> Result<(), RepairError> {
        self.actions.truncate(checkpoint.actions);
        self.proofs.clone_from(&checkpoint.proofs);
        self.journal.take_back_to(checkpoint.journal)
    }

    /// Puts something to the user that the first plan did not have.
    pub fn agree(&mut self, faults: &[Fault], proposal: &Proposal) -> Result<(), RepairError> {
        if let Some(obstacle) = &proposal.obstacle {
            return Err(RepairError::Declined(obstacle.clone()));
        }
        if !self.fixer.dialogue.approve(faults, proposal) {
            return Err(RepairError::NotAgreed);
        }
        self.actions.extend(proposal.actions.iter().cloned());
        Ok(())
    }

    /// Fetches what was agreed to. If its source fails, the next one is put to the user.
    pub fn fetch_toolkit(&mut self, store: &Store, offer: &Offer) -> Result<(), RepairError> {
        let Err(error) = store.install(offer, self.fixer.dialogue.progress()) else { return Ok(()) };
        let Some(next) = store.offer_instead(offer, &error) else { return Err(error.into()) };
        self.fixer.step(&error.to_string());
        self.agree(
            &[],
            &Proposal::of(vec![PlanItem::fetching(&next, &format!("since {} failed", offer.entry.source))]),
        )?;
        self.fetch_toolkit(store, &next)
    }
}
