//! One failure on the way, with the cures that are left to try for it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use cudamend_core::host::LiveHost;
use cudamend_core::requirement::range_of;
use cudamend_core::{Code, Finding, Os, listed, without_secrets};
use cudamend_drift::{Basis, Cause, Failure, Frame, Installed, Move, Verdict};
use cudamend_inventory::facts::Python;
use pep508_rs::Requirement;

use super::{Failed, Planned, Score, Search, is_a_refusal};
use crate::RepairError;

/// After this many moves back for single names, the caller's date is likely to be the shorter way.
const MOVES_BEFORE_THE_DATE: usize = 2;

pub enum Candidate {
    Move(Move),
    /// The cures of the errors that `check` finds.
    Diagnosed,
    Port,
    /// A dependency goes to the date of the package that fails with it.
    Follow {
        package: String,
        leader: String,
    },
}

impl fmt::Display for Candidate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Move(wanted) => formatter.write_str(&in_words(&wanted.requirements)),
            Self::Diagnosed => formatter.write_str("the repair of CUDA"),
            Self::Port => formatter.write_str("an edit"),
            Self::Follow { package, leader } => write!(formatter, "{package} of {leader}'s date"),
        }
    }
}

/// The cures that have led to a failure, each with its name and what it asks of the packages' versions.
type Path = Vec<(String, Vec<Requirement>)>;

pub struct Stage {
    pub(super) path: Path,
    /// `None` where the output holds no Python error.
    pub failure: Option<Failure>,
    status: String,
    /// The checksum of each file in the traceback.
    checksums: BTreeMap<String, Option<u32>>,
    pub cause: Cause,
    /// Why the best move would help, where the releases show it.
    pub(super) drift: Option<String>,
    score: Score,
    pub(super) candidates: VecDeque<Candidate>,
    /// What became of the cures so far.
    pub(super) notes: Vec<String>,
    /// Lines for the cures that only the user can carry out.
    pub(super) next_steps: Vec<String>,
    pub(super) is_progress: bool,
}

/// The upper and lower limits that `explain` advises and that the installed packages break.
fn advised_moves(host: &LiveHost, python: &Python, output: &str) -> Result<Vec<Move>, RepairError> {
    let installed =
        Installed::read(host, &python.executable).map_err(|error| RepairError::Declined(error.to_string()))?;
    let is_broken =
        |it: &Requirement| installed.get(it.name.as_ref()).is_some_and(|own| !range_of(it).contains(&own.version));
    let findings = cudamend_explain::explain(output.as_bytes())?.findings;
    let moves = findings.iter().filter(|logged| logged.finding.is_error()).flat_map(|logged| {
        logged
            .ways
            .iter()
            .filter_map(|way| way.action.as_ref()?.packages())
            .filter(|change| !change.is_swap)
            .filter_map(|change| {
                let broken = change.wheels().filter(|install| is_broken(&install.requirement));
                Move::new(
                    &broken.map(ToString::to_string).collect::<Vec<_>>(),
                    logged.finding.summary.clone(),
                    Basis::Shown,
                )
            })
    });
    Ok(moves.collect())
}

impl Search<'_> {
    pub(super) fn examine(&self, failed: Failed, path: Path) -> Result<Stage, RepairError> {
        let failure = Failure::read(&failed.output);
        self.fixer.step("looking for the cause");
        let without_traceback = || {
            // The kernel ends a process with this signal when memory runs out.
            let cause = if failed.status.contains("SIGKILL") { Cause::Killed } else { Cause::Unknown };
            Verdict { moves: Vec::new(), cause }
        };
        let Verdict { moves, cause } = failure.as_ref().map_or_else(without_traceback, |it| self.examiner.examine(it));
        let drift = moves.iter().find(|it| it.basis == Basis::Shown).map(|it| it.reason.clone());
        let (mut first, mut guesses): (Vec<_>, Vec<_>) = moves.into_iter().partition(|it| it.basis == Basis::Shown);
        let moves_of = |name| path.iter().flat_map(|(_, limits)| limits).filter(|it| it.name == name).count();
        let is_moved_often =
            |it: &Move| matches!(&it.requirements[..], [only] if moves_of(only.name.clone()) >= MOVES_BEFORE_THE_DATE);
        first.splice(0..0, guesses.extract_if(.., |it| it.basis == Basis::Dated && is_moved_often(it)));

        let mut candidates = VecDeque::from_iter(first.into_iter().map(Candidate::Move));
        if !matches!(
            cause,
            Cause::Memory | Cause::Killed | Cause::File(_) | Cause::Network | Cause::OtherEnvironment(_)
        ) {
            let advised = advised_moves(self.fixer.host, self.python, &failed.output)?.into_iter().map(Candidate::Move);
            candidates.extend([Candidate::Diagnosed].into_iter().chain(advised).chain([Candidate::Port]));
            candidates.extend(guesses.into_iter().map(Candidate::Move));
        }
        let is_loaded = |it: &Requirement| self.fixer.options.loaded.contains(it.name.as_ref());
        let needs_restart = |it: &Candidate| matches!(it, Candidate::Move(it) if it.requirements.iter().any(is_loaded));
        if let Some(port) = candidates.iter().position(|it| matches!(it, Candidate::Port))
            && let Some(first) = candidates.iter().take(port).position(needs_restart)
        {
            candidates.make_contiguous()[first..=port].rotate_right(1);
        }
        let checksum =
            |frame: &Frame| (frame.file.clone(), std::fs::read(&frame.file).ok().map(|it| crc32fast::hash(&it)));
        Ok(Stage {
            path,
            score: failed.score,
            checksums: failure.iter().flat_map(Failure::frames).map(checksum).collect(),
            failure,
            status: failed.status,
            cause,
            drift,
            candidates,
            notes: Vec::new(),
            next_steps: Vec::new(),
            is_progress: false,
        })
    }
}

impl Stage {
    pub(super) fn headline(&self) -> String {
        let raised = self.failure.as_ref().map(|failure| without_secrets(&failure.root().headline()).into_owned());
        raised.unwrap_or_else(|| self.status.clone())
    }

    /// What the moves so far ask for. Later ones must keep to it.
    pub(super) fn limits(&self) -> impl Iterator<Item = &Requirement> {
        self.path.iter().flat_map(|(_, limits)| limits)
    }

    /// The next cure that can be carried out. Why others cannot is noted.
    pub(super) fn next_cure<C>(
        &mut self,
        mut plan: impl FnMut(&mut Self, &Candidate) -> Result<Option<Planned<C>>, RepairError>,
    ) -> Result<Option<Planned<C>>, RepairError> {
        while let Some(candidate) = self.candidates.pop_front() {
            let refusal = match plan(self, &candidate) {
                Ok(None) => continue,
                Err(error) if is_a_refusal(&error) => error.to_string(),
                outcome => return outcome,
            };
            let note = format!("not {candidate}: {}", refusal.split_whitespace().collect::<Vec<_>>().join(" "));
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
            // The cure is known and is the user's to carry out, so a guess must not take its place.
            if !self.next_steps.is_empty() {
                self.candidates.retain(|candidate| !matches!(candidate, Candidate::Move(_)));
            }
        }
        Ok(None)
    }

    pub(super) fn refused(mut self, note: &str) -> Self {
        self.notes.push(note.to_owned());
        self
    }

    fn progress_since(&self, earlier: &Self) -> Option<Ordering> {
        if self.score != earlier.score {
            return Some(self.score.cmp(&earlier.score));
        }
        let is_unchanged = |file: &str| self.checksums.get(file) == earlier.checksums.get(file);
        self.failure.as_ref()?.progress_since(earlier.failure.as_ref()?, is_unchanged)
    }

    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        match (&self.failure, &earlier.failure) {
            (Some(own), Some(other)) => own.is_like(other) && self.progress_since(earlier) != Some(Ordering::Greater),
            (None, None) => self.status == earlier.status,
            _ => false,
        }
    }

    /// Whether the changes up to here are worth keeping even if this failure has no cure.
    pub(super) fn is_further_than(&self, earlier: &[&Self]) -> bool {
        let is_setback = earlier.iter().any(|stage| self.progress_since(stage) == Some(Ordering::Less));
        let is_outside_the_packages =
            matches!(self.cause, Cause::Memory | Cause::File(_) | Cause::Network | Cause::Checkpoint);
        let is_past_parent = earlier.last().and_then(|parent| self.progress_since(parent)) == Some(Ordering::Greater);
        !is_setback && (is_outside_the_packages || is_past_parent)
    }

    /// What became of each cure, as lines to follow a sentence.
    pub fn attempts(&self) -> String {
        self.notes.iter().map(|note| format!("\n  - {note}")).collect()
    }

    /// The failure as a finding, where its kind is known.
    pub(super) fn finding(&self, os: Os) -> Option<Finding> {
        let is_programs = matches!(self.cause, Cause::OwnCode(_) | Cause::Memory | Cause::File(_) | Cause::Network);
        let mut finding = match &self.drift {
            Some(drift) => Finding::new(Code::DependencyDrift, drift),
            None if is_programs => Finding::new(Code::NotSetup, self.cause.to_string()),
            None => return None,
        };
        finding.add_evidence("raised", self.headline());
        finding.remedy = cudamend_diagnosis::advice::general(finding.code, os);
        finding.remedy.command.clear();
        finding.remedy.steps.clone_from(&self.next_steps);
        Some(finding)
    }
}

pub fn in_words(requirements: &[Requirement]) -> String {
    listed(requirements.iter().map(|requirement| requirement.to_string().replace(", ", ",")))
}
