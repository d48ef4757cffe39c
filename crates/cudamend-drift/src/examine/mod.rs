//! From a failure in an environment to the moves that may cure it.

mod inquiry;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;

use cudamend_core::HostPath;
use cudamend_core::host::LiveHost;
use cudamend_core::requirement::parse_requirement;
use cudamend_inventory::facts::PythonKind;
use cudamend_inventory::read::python;
use cudamend_store::{IndexSettings, PackageIndex};
use pep508_rs::Requirement;

use self::inquiry::Inquiry;
use crate::releases::Release;
use crate::{Cause, Failure, Installed};

/// What a move rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// The release's own files, or the message, show that it has what is missing.
    Shown,
    /// It is what the caller was written against. Only a run can tell whether it helps.
    Dated,
    /// It is the next release of the package that fails, which may have mended it.
    Next,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    /// What must hold from now on: `huggingface-hub<=0.25.2`, `accelerate>=0.32.0` or `matplotlib`.
    pub requirements: Vec<Requirement>,
    /// A whole sentence, without its full stop.
    pub reason: String,
    pub basis: Basis,
    /// The time between the installed release and this one, where the index gives dates.
    days: Option<i64>,
}

impl Move {
    pub fn new(requirements: &[String], reason: String, basis: Basis) -> Option<Self> {
        let requirements = requirements.iter().map(|text| parse_requirement(text)).collect::<Option<Vec<_>>>()?;
        (!requirements.is_empty()).then_some(Self { requirements, reason, basis, days: None })
    }
}

#[derive(Debug)]
pub struct Verdict {
    /// The best first. None has been resolved against the rest of the environment.
    pub moves: Vec<Move>,
    /// What to tell the user where no move helps.
    pub cause: Cause,
}

/// Examines the failures of one environment. It keeps the index's pages from one failure to the next.
pub struct Examiner<'h> {
    host: &'h LiveHost,
    interpreter: HostPath,
    offline: bool,
    index: OnceCell<PackageIndex>,
    releases: RefCell<BTreeMap<String, Rc<[Release]>>>,
}

impl<'h> Examiner<'h> {
    pub fn new(host: &'h LiveHost, interpreter: &Path, offline: bool) -> Self {
        Self { host, interpreter: interpreter.into(), offline, index: OnceCell::new(), releases: RefCell::default() }
    }

    /// `output` is what the failing program printed, or the end of that.
    pub fn examine_output(&self, output: &str) -> Verdict {
        Failure::read(output).map_or(Verdict { moves: Vec::new(), cause: Cause::Unknown }, |it| self.examine(&it))
    }

    pub fn examine(&self, failure: &Failure) -> Verdict {
        let installed = match (Cause::stated_by(failure), Installed::read(self.host, &self.interpreter)) {
            (None, Ok(installed)) => installed,
            (cause, _) => return Verdict { moves: Vec::new(), cause: cause.unwrap_or(Cause::Unknown) },
        };
        let mut inquiry = Inquiry::new(self, &installed, failure);
        let cause = inquiry.run().unwrap_or_else(|error| Cause::Index(error.to_string()));
        let mut moves = inquiry.moves;
        moves.sort_by_key(|it| (it.basis, it.days.unwrap_or(i64::MAX)));
        let is_first = |(at, one): &(usize, &Move)| moves[..*at].iter().all(|it| it.requirements != one.requirements);
        Verdict { moves: moves.iter().enumerate().filter(is_first).map(|(_, it)| it.clone()).collect(), cause }
    }

    pub fn downloaded_bytes(&self) -> u64 {
        self.index.get().map_or(0, PackageIndex::downloaded_bytes)
    }

    fn index(&self) -> io::Result<&PackageIndex> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let is_uvs = python::read(self.host, &self.interpreter).is_ok_and(|it| it.python.kind == PythonKind::Uv);
        let settings = IndexSettings::ask(self.host, &self.interpreter, is_uvs);
        let index =
            PackageIndex::new(settings.ok_or_else(|| io::Error::other("neither uv nor pip is there"))?, self.offline)?;
        Ok(self.index.get_or_init(|| index))
    }
}
