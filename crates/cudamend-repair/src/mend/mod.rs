//! The loop that runs a program, cures its failure and runs it again, all as one repair.
//!
//! It is a bounded search. Each failure has a list of cures. One that leaves the failure as it was is taken back at
//! once. One that leads to another failure stays while that failure's own cures are tried, and is taken back if they
//! run out and the program is not known to have got further.

mod command;
mod plan;
mod resolve;
mod stage;

use std::collections::BTreeSet;

use cudamend_drift::Examiner;
use cudamend_inventory::facts::Python;

pub use self::command::UsersCommand;
use self::plan::{Change, Planned};
use self::stage::Stage;
pub use self::stage::advised_moves;
use crate::journal::package_folders;
use crate::session::{Work, errors};
use crate::{Fixer, RepairError, RepairReport};

/// The most times that the program is run after its first failure.
const MOST_RUNS: usize = 24;

/// How a run failed.
pub(crate) struct Failed {
    pub output: String,
    /// "exit status: 1"
    pub status: String,
}

/// Runs the program once. `None` is a success.
pub(crate) type Trial<'t> = dyn FnMut(&mut Work) -> Result<Option<Failed>, RepairError> + 't;

struct Search<'a> {
    fixer: &'a Fixer<'a>,
    python: &'a Python,
    examiner: Examiner<'a>,
    /// Each set of packages that has been run, with the edits that it had.
    tried: BTreeSet<(BTreeSet<String>, Vec<String>)>,
}

impl<'a> Search<'a> {
    fn new(fixer: &'a Fixer<'a>, python: &'a Python) -> Self {
        let examiner = Examiner::new(fixer.host, &python.executable, fixer.options.offline);
        Self { fixer, python, examiner, tried: BTreeSet::from([(package_folders(&python.site), Vec::new())]) }
    }

    /// Gives the failure that is left, if any. `agreed` is a first cure that the user has agreed to.
    fn run(
        &mut self,
        work: &mut Work,
        mut first: Stage,
        mut agreed: Option<Planned>,
        trial: &mut Trial,
    ) -> Result<Option<Stage>, RepairError> {
        (first.mark, first.actions) =
            (work.journal.mark(), work.actions.len() - agreed.as_ref().map_or(0, |it| it.proposal.actions.len()));
        let (mut top, mut earlier, mut runs) = (first, Vec::<Stage>::new(), 0);
        let mut is_refused = false;
        loop {
            let planned = match agreed.take() {
                Some(planned) => Some(planned),
                None if is_refused => None,
                None if runs == MOST_RUNS => top.close(format!("cudamend stops after {MOST_RUNS} runs")),
                None => match self.next_cure(&mut top)? {
                    Some(planned) if work.agree(&[], &planned.proposal).is_ok() => Some(planned),
                    Some(_) => {
                        is_refused = true;
                        top.close("the next step was not agreed to".to_owned())
                    }
                    None => None,
                },
            };
            let Some(planned) = planned else {
                let Some(mut parent) = earlier.pop_if(|_| !top.is_progress) else { return Ok(Some(top)) };
                self.take_back(work, &mut parent, format!("{}: it led to {}", top.reached_by, top.headline()))?;
                top = parent;
                continue;
            };
            let mut next = top.after(&planned);
            match self.apply(work, &top.now, planned.change, planned.proposal) {
                Ok(now) => next.now = Some(now),
                Err(error) if is_a_refusal(&error) => {
                    self.take_back(work, &mut top, format!("{}: {error}", next.reached_by))?;
                    continue;
                }
                Err(error) => return Err(error),
            }
            if !self.tried.insert((package_folders(&self.python.site), next.edits.clone())) {
                self.take_back(work, &mut top, format!("{}: those packages had been tried", next.reached_by))?;
                continue;
            }
            runs += 1;
            let Some(failed) = trial(work)? else { return Ok(None) };
            let mut next = self.examine(failed, next)?;
            if earlier.iter().chain([&top]).any(|stage| next.repeats(stage)) {
                self.take_back(work, &mut top, format!("{}: it did not cure the failure", next.reached_by))?;
                continue;
            }
            next.is_progress = next.is_further_than(&top, &earlier);
            (next.mark, next.actions) = (work.journal.mark(), work.actions.len());
            earlier.push(std::mem::replace(&mut top, next));
        }
    }

    /// Returns to the environment in which `stage` failed.
    fn take_back(&self, work: &mut Work, stage: &mut Stage, note: String) -> Result<(), RepairError> {
        self.fixer.step(&format!("taking back {note}"));
        stage.notes.push(format!("tried {note}"));
        work.actions.truncate(stage.actions);
        work.journal.take_back_to(stage.mark)
    }

    /// Makes a change, and mends what it does to CUDA. Gives the diagnosis that holds then.
    fn apply(
        &self,
        work: &mut Work,
        before: &RepairReport,
        change: Change,
        proposal: crate::Proposal,
    ) -> Result<RepairReport, RepairError> {
        let is_new = |fault: &cudamend_diagnosis::rules::Fault| {
            errors(&before.faults).all(|old| (old.code, &old.package) != (fault.finding.code, &fault.finding.package))
        };
        match change {
            Change::Packages(cures) => work.download(before, &cures, proposal)?,
            Change::Diagnosed(cures) => drop(work.cure_all(Some((cures, proposal)), &|_| true)?),
            Change::Install(installation) => installation.run(work, before)?,
            Change::Port(porting) => work.port(&porting)?,
        }
        let (now, _) = work.cure_all(None, &is_new)?;
        match now.faults.iter().find(|fault| fault.finding.is_error() && is_new(fault)) {
            Some(new) => Err(RepairError::Declined(format!("it would have left a new error: {}", new.finding.summary))),
            None => Ok(now),
        }
    }
}

/// Whether an error concerns one cure only, so that the next may be tried.
fn is_a_refusal(error: &RepairError) -> bool {
    matches!(error, RepairError::Declined(_)) || matches!(error, RepairError::Store(error) if !error.is_local())
}

impl Work<'_> {
    /// Cures the failure of a proof until `trial` passes. Gives whether it does.
    pub(crate) fn mend(&mut self, failed: Failed, trial: &mut Trial) -> Result<bool, RepairError> {
        let mut search = Search::new(self.fixer, self.python);
        let first = search.examine(failed, stage::Arrival::default())?;
        Ok(search.run(self, first, None, trial)?.is_none())
    }
}
