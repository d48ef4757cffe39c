//! How `fix` takes part in the search: it changes single packages of an existing environment, and asks before each change.

use cudamend_diagnosis::rules::Fault;

use super::plan::Planner;
use super::{Candidate, Failed, Mender, Planned, Search, Stage};
use crate::session::{Checkpoint, Work, errors};
use crate::{Proposal, RepairError, RepairReport};

/// Runs the program once. `None` is a success.
type Trial<'t> = dyn FnMut(&mut Work) -> Result<Option<Failed>, RepairError> + 't;

pub(super) struct EnvironmentMender<'w, 'a> {
    pub work: &'w mut Work<'a>,
    /// The diagnosis of the environment as it is.
    pub now: RepairReport,
    /// Whether the user has agreed to the next change already.
    pub is_agreed: bool,
    pub trial: &'w mut Trial<'w>,
}

impl Mender for EnvironmentMender<'_, '_> {
    type Change = Proposal;
    type Checkpoint = (Checkpoint, RepairReport);

    fn plan(&mut self, stage: &mut Stage, candidate: &Candidate) -> Result<Option<Planned<Proposal>>, RepairError> {
        Planner { fixer: self.work.fixer, python: self.work.python, now: &self.now }.plan(stage, candidate)
    }

    /// Makes a change, and mends what it does to CUDA.
    fn apply(&mut self, proposal: Proposal) -> Result<(), RepairError> {
        let (work, before) = (&mut *self.work, &self.now);
        match std::mem::take(&mut self.is_agreed) {
            true => work.actions.extend(proposal.actions.iter().cloned()),
            false => work.agree(&[], &proposal)?,
        }
        match proposal.mends_all {
            true => drop(work.cure_all(Some(proposal), &|_| true)?),
            false => work.carry_out(before, proposal)?,
        }
        let is_new = |fault: &Fault| {
            errors(&before.faults).all(|old| (old.code, &old.package) != (fault.finding.code, &fault.finding.package))
        };
        let (now, _) = work.cure_all(None, &is_new)?;
        if let Some(new) = now.faults.iter().find(|fault| fault.finding.is_error() && is_new(fault)) {
            return Err(RepairError::Declined(format!("it would have left a new error: {}", new.finding.summary)));
        }
        self.now = now;
        Ok(())
    }

    fn run(&mut self) -> Result<Option<Failed>, RepairError> {
        (self.trial)(self.work)
    }

    fn checkpoint(&self) -> Self::Checkpoint {
        (self.work.checkpoint(), self.now.clone())
    }

    fn return_to(&mut self, (checkpoint, now): &Self::Checkpoint) -> Result<(), RepairError> {
        self.now = now.clone();
        self.work.return_to(checkpoint)
    }
}

impl Work<'_> {
    /// Cures the failure of a proof until `trial` passes. Gives the failure that is left, if any.
    pub(crate) fn mend(&mut self, failed: Failed, trial: &mut Trial) -> Result<Option<Stage>, RepairError> {
        let (search, now) = (Search::new(self.fixer, self.python), self.fixer.diagnose()?);
        search.run(&mut EnvironmentMender { work: self, now, is_agreed: false, trial }, failed)
    }
}
