//! The loop that runs a program, cures its failure and runs it again, all as one repair.
//!
//! It is a bounded search. Each failure has a list of cures. One that leaves the failure as it was is taken back at
//! once. One that leads to another failure stays while that failure's own cures are tried, and is taken back if they
//! run out and the program is not known to have got further.
//!
//! A [`Mender`] says how a cure is made and what is run. `fix` has the one in `environment`, and `setup` has a project's.

mod command;
mod environment;
mod plan;
mod resolve;
mod stage;

use std::collections::BTreeSet;

use cudamend_drift::Examiner;
use cudamend_inventory::facts::Python;
use pep508_rs::Requirement;

pub use self::command::UsersCommand;
pub use self::stage::{Candidate, Stage, in_words};
use crate::journal::package_folders;
use crate::{Fixer, RepairError, SetInstallation};

/// The most times that the program is run after its first failure.
const MOST_RUNS: usize = 24;

/// How a run failed.
#[derive(Default)]
pub struct Failed {
    pub output: String,
    /// "exit status: 1"
    pub status: String,
    /// How well a trial of several parts went. It outranks the traceback as a sign of progress.
    pub score: Score,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    /// Whether the trial counts as passed if this failure has no cure.
    pub is_acceptable: bool,
    pub parts_passed: usize,
}

/// A cure that is ready to be applied.
pub struct Planned<C> {
    /// A few words for it.
    pub name: String,
    pub change: C,
    /// What it asks of the packages' versions. An edit asks for nothing.
    pub limits: Vec<Requirement>,
}

/// What a search works on. [`RepairError::Declined`] from `plan` or `apply` rules out that one cure.
pub trait Mender {
    type Change;
    type Checkpoint;

    /// `None` where the candidate does not apply. Changes no file.
    fn plan(&mut self, stage: &mut Stage, candidate: &Candidate) -> Result<Option<Planned<Self::Change>>, RepairError>;
    /// Further candidates, which are tried after the usual ones.
    fn last_resorts(&self, _: &Stage) -> Vec<Candidate> {
        Vec::new()
    }
    fn apply(&mut self, change: Self::Change) -> Result<(), RepairError>;
    /// Runs the trial once. `None` is a success.
    fn run(&mut self) -> Result<Option<Failed>, RepairError>;
    fn checkpoint(&self) -> Self::Checkpoint;
    fn return_to(&mut self, checkpoint: &Self::Checkpoint) -> Result<(), RepairError>;
}

pub struct Search<'a> {
    fixer: &'a Fixer<'a>,
    python: &'a Python,
    examiner: Examiner<'a>,
}

impl<'a> Search<'a> {
    fn new(fixer: &'a Fixer<'a>, python: &'a Python) -> Self {
        Self { fixer, python, examiner: Examiner::new(fixer.host, &python.executable, fixer.options.offline) }
    }

    pub fn within(installation: &SetInstallation<'a, '_>) -> Self {
        let (fixer, python) = installation.environment();
        Self::new(fixer, python)
    }

    /// Cures `failed` until the trial passes. Gives the failure that is left, if any.
    pub fn run(&self, mender: &mut impl Mender, failed: Failed) -> Result<Option<Stage>, RepairError> {
        let mut first = self.examine(failed, Vec::new())?;
        first.candidates.extend(mender.last_resorts(&first));
        self.run_from(mender, first, None)
    }

    /// `ready` is a first cure that has been planned already.
    fn run_from<M: Mender>(
        &self,
        mender: &mut M,
        first: Stage,
        mut ready: Option<Planned<M::Change>>,
    ) -> Result<Option<Stage>, RepairError> {
        // A state is the installed packages, with the edits that their versions do not show.
        let mut tried = BTreeSet::from([(package_folders(&self.python.site), Vec::new())]);
        let (mut top, mut checkpoint, mut earlier) = (first, mender.checkpoint(), Vec::new());
        let mut ending = None;
        loop {
            let planned = match (ready.take(), &ending) {
                (None, None) => top.next_cure(|stage, candidate| mender.plan(stage, candidate))?,
                (ready, _) => ready,
            };
            let Some(Planned { name, change, limits }) = planned else {
                let Some(parent) = earlier.pop_if(|_| !top.is_progress) else {
                    top.notes.extend(ending);
                    return Ok(Some(top));
                };
                let last = top.path.last().map_or("", |(name, _)| name.as_str());
                let note = format!("{last}: it led to {}", top.headline());
                (top, checkpoint) = parent;
                self.take_back(mender, &checkpoint, &mut top, note)?;
                continue;
            };
            let path = [&top.path[..], &[(name.clone(), limits)]].concat();
            let edits = path.iter().filter(|(_, limits)| limits.is_empty()).map(|(name, _)| name.clone()).collect();
            let objection = match mender.apply(change) {
                Err(RepairError::NotAgreed) => {
                    mender.return_to(&checkpoint)?;
                    ending = Some("the next step was not agreed to".to_owned());
                    continue;
                }
                Err(error) if is_a_refusal(&error) => error.to_string(),
                Err(error) => return Err(error),
                Ok(()) if !tried.insert((package_folders(&self.python.site), edits)) => {
                    "those packages had been tried".to_owned()
                }
                Ok(()) => {
                    let Some(failed) = mender.run()? else { return Ok(None) };
                    ending = (tried.len() > MOST_RUNS).then(|| format!("cudamend stops after {MOST_RUNS} runs"));
                    let mut next = self.examine(failed, path)?;
                    let stages: Vec<_> = earlier.iter().map(|(stage, _)| stage).chain([&top]).collect();
                    if !stages.iter().any(|stage| next.repeats(stage)) {
                        next.is_progress = next.is_further_than(&stages);
                        next.candidates.extend(mender.last_resorts(&next));
                        earlier.push((top, checkpoint));
                        (top, checkpoint) = (next, mender.checkpoint());
                        continue;
                    }
                    "it did not cure the failure".to_owned()
                }
            };
            self.take_back(mender, &checkpoint, &mut top, format!("{name}: {objection}"))?;
        }
    }

    /// Returns to the environment in which `stage` failed.
    fn take_back<M: Mender>(
        &self,
        mender: &mut M,
        checkpoint: &M::Checkpoint,
        stage: &mut Stage,
        note: String,
    ) -> Result<(), RepairError> {
        self.fixer.step(&format!("taking back {note}"));
        stage.notes.push(format!("tried {note}"));
        mender.return_to(checkpoint)
    }
}

/// Whether an error concerns one cure only, so that the next may be tried.
fn is_a_refusal(error: &RepairError) -> bool {
    matches!(error, RepairError::Declined(_)) || matches!(error, RepairError::Store(error) if !error.is_local())
}
