//! Putting packages into an environment so that they work on its GPU. `select` turns the request into steps, `search`
//! tries one package's sources in turn, `dependencies` asks the installer for the rest, and `judge` reads the binaries.

mod dependencies;
mod imports;
mod judge;
mod provenance;
mod search;
mod select;
mod set;
mod wanted;

use std::path::PathBuf;

use cudamend_core::listed;
use cudamend_diagnosis::action::PackageChange;
use cudamend_diagnosis::rules::Fault;
use cudamend_inventory::facts::Project;
use pep508_rs::Requirement;

pub use self::imports::modules_of;
pub use self::provenance::{Provenance, record_origin};
pub(crate) use self::search::Search;
pub use self::set::SetInstallation;
pub use self::wanted::Wanted;
use crate::proposal::installing;
use crate::session::{Objection, Work, errors};
use crate::site::Site;
use crate::{Fixer, PlanItem, Proposal, RepairError, RepairReport, Status, aftercare};

#[derive(Clone, Debug, Default)]
pub struct InstallRequest {
    pub wanted: Vec<Wanted>,
    pub without_dependencies: bool,
    /// Where to leave a copy of each wheel that was built, or fetched from its maker.
    pub wheel_dir: Option<PathBuf>,
}

pub(crate) enum Step {
    /// A framework, with all that comes and goes with it.
    Framework(PackageChange),
    /// Packages that the user's index has wheels of, resolved together.
    Ordinary(Vec<Requirement>, PlanItem),
    Search(Box<Search>),
    /// What can be planned only once the framework is in place.
    Later(Vec<Wanted>),
}

impl Step {
    fn actions(&self) -> Vec<PlanItem> {
        match self {
            Self::Framework(change) => vec![installing(change)],
            Self::Ordinary(_, action) => vec![action.clone()],
            Self::Search(search) => search.actions.clone(),
            Self::Later(wanted) => {
                let summary =
                    format!("then installs {}, and first shows where from", listed(wanted.iter().map(Wanted::title)));
                vec![PlanItem { size_is_exact: false, ..PlanItem::local(summary) }]
            }
        }
    }
}

pub(crate) fn proposal_of(steps: Vec<Step>) -> Proposal {
    Proposal { actions: steps.iter().flat_map(Step::actions).collect(), steps, ..Proposal::default() }
}

impl Fixer<'_> {
    /// The status is `Healthy` where all was installed already, and `Repaired` where it now is. The report's faults are
    /// those of the machine and of the packages concerned.
    pub fn install(&self, request: &InstallRequest) -> Result<RepairReport, RepairError> {
        let mut report = self.begin()?;
        let python = report.facts.python.clone().ok_or(RepairError::NoPython)?;
        let mut concerned: Vec<_> = request.wanted.iter().filter_map(Wanted::name).map(str::to_owned).collect();
        let mut site = Site::new(self, &python, &report)?;
        (site.with_dependencies, site.wheel_dir) = (!request.without_dependencies, request.wheel_dir.clone());
        let steps = match self.objection(&report.facts, &python) {
            _ if report.status == Status::Planned => return Ok(report),
            Some(Objection::ReadOnly(reason) | Objection::Other(reason)) => Err(RepairError::Declined(reason)),
            None => site.plan(&request.wanted),
        };
        let mut report = match steps {
            Err(RepairError::Declined(reason)) => report.declined(reason),
            Err(error) => return Err(error),
            Ok(steps) if steps.is_empty() => RepairReport { status: Status::Healthy, ..report },
            Ok(steps) => {
                let proposal = proposal_of(steps);
                report.actions.clone_from(&proposal.actions);
                match self.dialogue.approve(&[], &proposal) && !self.options.dry_run {
                    true => {
                        self.transact(&python, report, |work, before| site.carry_out(work, before, proposal.steps))?
                    }
                    false => RepairReport { status: Status::Planned, ..report },
                }
            }
        };
        if report.status == Status::Repaired {
            if site.with_dependencies {
                site.prove_imports(request, &mut report)?;
            }
            concerned.extend(site.changed);
        }
        let facts = &report.facts;
        report.faults.retain(|fault| {
            let consumer = fault.finding.package.as_ref().map(|name| facts.consumer(name));
            consumer
                .is_none_or(|it| it.is_some_and(|it| concerned.contains(&it.package) || concerned.contains(&it.name)))
        });
        Ok(report)
    }
}

impl Site<'_> {
    fn carry_out(
        &mut self,
        work: &mut Work,
        before: &RepairReport,
        steps: Vec<Step>,
    ) -> Result<RepairReport, RepairError> {
        if !self.fixer.options.yes {
            self.renew_installer()?;
        }
        self.run(work, steps)?;
        // A new package may lack a library, or the hook. Errors that were there before are left to `fix`.
        let consumers = self.facts.consumers.iter().filter(|consumer| self.changed.contains(&consumer.package));
        let mut changed: Vec<_> = consumers.map(|consumer| consumer.name.clone()).collect();
        let is_ours = |fault: &Fault| {
            let is_same =
                |old: &cudamend_core::Finding| old.code == fault.finding.code && old.package == fault.finding.package;
            fault.affects.iter().any(|name| changed.contains(name)) || !errors(&before.faults).any(is_same)
        };
        let (now, done) = work.cure_all(None, &is_ours)?;
        if let Some(left) =
            errors(&now.faults).find(|left| left.package.as_ref().is_some_and(|name| changed.contains(name)))
        {
            return Err(RepairError::Declined(format!("it would not have worked: {}", left.summary)));
        }
        changed.extend(done.iter().flat_map(|cures| cures.mends.clone()));
        let now = work.prove(before, now, &changed)?;
        let mut next_steps = vec![aftercare::RESTART.to_owned()];
        next_steps.extend(self.python.project.map(|project| {
            let keep = match project {
                Project::Uv => "`uv sync` removes what the project does not list, and `uv sync --inexact` keeps it",
                Project::Poetry => {
                    "`poetry sync` removes what the project does not list, and `poetry install` keeps it"
                }
                Project::Pixi => "`pixi install` removes what the project does not list",
            };
            keep.to_owned()
        }));
        Ok(RepairReport { status: Status::Repaired, next_steps, ..now })
    }

    pub(crate) fn run(&mut self, work: &mut Work, steps: Vec<Step>) -> Result<(), RepairError> {
        for step in steps {
            match step {
                Step::Framework(change) => {
                    let taken = work.change_packages(&change, &|name| self.must_stay(name))?;
                    self.note_changes(taken)?;
                    self.bring_add_ons(work, &change)?;
                }
                Step::Ordinary(requirements, _) => self.put_ordinary(work, &requirements)?,
                Step::Search(search) => search.run(self, work)?,
                Step::Later(wanted) => self.plan_and_run(work, &wanted)?,
            }
        }
        Ok(())
    }

    fn plan_and_run(&mut self, work: &mut Work, wanted: &[Wanted]) -> Result<(), RepairError> {
        let proposal = proposal_of(self.plan(wanted)?);
        if !proposal.steps.is_empty() {
            work.agree(&[], &proposal)?;
        }
        self.run(work, proposal.steps)
    }

    /// After a swap of torch, replaces each add-on of the change that no longer fits.
    pub(crate) fn bring_add_ons(&mut self, work: &mut Work, change: &PackageChange) -> Result<(), RepairError> {
        for name in change.add_ons() {
            if self.is_broken(name) || self.has_unmet_pin(name) {
                let search = Search::for_installed(self, name)?;
                work.agree(&[], &Proposal::of(search.actions.clone()))?;
                search.run(self, work)?;
            }
        }
        Ok(())
    }
}
