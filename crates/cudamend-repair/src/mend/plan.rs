//! From a candidate cure to a change of an existing environment that can be put to the user, or to the reason why there is none.

use cudamend_core::install::Install;
use cudamend_core::{Host, listed};
use cudamend_diagnosis::action::PackageChange;
use cudamend_diagnosis::rules::{Preferences, swap};
use cudamend_drift::{Installed, Move};
use cudamend_inventory::facts::Python;
use cudamend_packages::known;
use cudamend_plan::{Hold, InstallTool, Wish};
use pep508_rs::{Requirement, VersionOrUrl};

use super::resolve::Resolved;
use super::{Candidate, Planned, Stage, in_words};
use crate::install::{Wanted, proposal_of};
use crate::port::Porting;
use crate::proposal::Cures;
use crate::site::Site;
use crate::{Fixer, PlanItem, Proposal, RepairError, RepairReport, wheels};

pub(super) struct Planner<'a> {
    pub fixer: &'a Fixer<'a>,
    pub python: &'a Python,
    /// The diagnosis of the environment as it is.
    pub now: &'a RepairReport,
}

fn declined<T>(reason: impl Into<String>) -> Result<T, RepairError> {
    Err(RepairError::Declined(reason.into()))
}

/// Whether a package is absent, and needs a build that suits the GPU or has to be compiled here.
fn needs_install(requirement: &Requirement, installed: &Installed) -> bool {
    let is_for_a_gpu = known::package(requirement.name.as_ref())
        .is_some_and(|it| it.compile.is_some() || it.is_companion() || (it.is_framework() && it.name != "numba"));
    installed.get(requirement.name.as_ref()).is_none()
        && (is_for_a_gpu || matches!(requirement.version_or_url, Some(VersionOrUrl::Url(_))))
}

impl Planner<'_> {
    pub fn plan(&self, stage: &mut Stage, candidate: &Candidate) -> Result<Option<Planned<Proposal>>, RepairError> {
        let planned = match candidate {
            Candidate::Move(wanted) => Some(self.plan_move(stage, wanted)?),
            Candidate::Diagnosed => self.plan_diagnosed(stage)?,
            Candidate::Port => self.plan_port(stage)?,
            Candidate::Follow { .. } => None,
        };
        planned.as_ref().and_then(|it| it.change.obstacle.clone()).map_or(Ok(planned), declined)
    }

    fn installed(&self) -> Result<Installed<'_>, RepairError> {
        Installed::read(self.fixer.host, &self.python.executable).or_else(|error| declined(error.to_string()))
    }

    fn plan_diagnosed(&self, stage: &Stage) -> Result<Option<Planned<Proposal>>, RepairError> {
        let (now, cures) = self.fixer.cures(self.fixer.diagnose()?, &|_| true)?;
        if cures.is_empty() {
            return Ok(None);
        }
        let change = Proposal { mends_all: true, ..self.fixer.propose(&now, self.python, &cures)? };
        let name = format!("the repair of {}", cures.mends.first().map_or("CUDA", String::as_str));
        let is_new = stage.path.last().is_none_or(|(last, _)| *last != name);
        Ok(is_new.then(|| Planned { name, change, limits: Vec::new() }))
    }

    fn plan_port(&self, stage: &Stage) -> Result<Option<Planned<Proposal>>, RepairError> {
        let (host, installed) = (self.fixer.host, self.installed()?);
        for frame in stage.failure.iter().flat_map(|failure| failure.frames()).rev() {
            let file = host.absolute(frame.file.as_ref());
            let editable = installed.packages().iter().filter_map(|package| package.folder.as_deref());
            let here = host.current_dir();
            let project = editable.chain([&*here]).filter(|folder| file.starts_with(folder)).max().or(file.parent());
            let line = (frame.line > 0).then_some(frame.line as usize);
            if let Some(porting) = Porting::for_failure(host, self.python, &file, line, project)? {
                let (name, item) = (format!("the edit that {}", porting.summary()), PlanItem::local(porting.summary()));
                let change = Proposal { porting: Some(porting), ..Proposal::of(vec![item]) };
                return Ok(Some(Planned { name, change, limits: Vec::new() }));
            }
        }
        Ok(None)
    }

    fn plan_move(&self, stage: &mut Stage, wanted: &Move) -> Result<Planned<Proposal>, RepairError> {
        let installed = self.installed()?;
        self.fixer.step(&format!("resolving {}", in_words(&wanted.requirements)));
        let mut proposal = if wanted.requirements.iter().any(|it| needs_install(it, &installed)) {
            self.install(wanted)?
        } else if let Some(proposal) = self.swap(stage, wanted)? {
            proposal
        } else {
            self.move_packages(stage, wanted, &installed)?
        };
        let mut installs = proposal.cures.packages.iter().flat_map(|change| &change.install);
        if !self.fixer.options.allow_version_change && installs.any(|it| installed.get(it.name()).is_some()) {
            stage.next_steps.push("run the same command with --allow-version-change".to_owned());
            return declined(format!(
                "it {}, which needs --allow-version-change",
                listed(proposal.actions.iter().map(|it| &it.summary))
            ));
        }
        if let Some(first) = proposal.actions.first_mut() {
            first.summary = format!("{}, since {}", first.summary, wanted.reason);
        }
        Ok(Planned { name: in_words(&wanted.requirements), change: proposal, limits: wanted.requirements.clone() })
    }

    fn install(&self, wanted: &Move) -> Result<Proposal, RepairError> {
        let parse = |it: &Requirement| Wanted::parse(self.fixer.host, &it.to_string());
        let packages: Result<Vec<_>, _> = wanted.requirements.iter().map(parse).collect();
        let packages = packages.or_else(|error| declined(error.to_string()))?;
        Site::new(self.fixer, self.python, self.now)?.plan(&packages).map(proposal_of)
    }

    /// The change for a move of a framework, whose build `choose` picks for the GPU. `None` for other moves.
    fn swap(&self, stage: &Stage, wanted: &Move) -> Result<Option<Proposal>, RepairError> {
        let framework_of = |requirement: &Requirement| {
            let package = known::package(requirement.name.as_ref())?;
            if package.is_companion() { Some("torch") } else { package.is_framework().then_some(package.name) }
        };
        let consumer =
            wanted.requirements.iter().find_map(|requirement| self.now.facts.consumer(framework_of(requirement)?));
        let Some(consumer) = consumer.filter(|it| it.cpu_only.is_none() && it.nvvm.is_none()) else { return Ok(None) };
        let limits = stage.limits().chain(&wanted.requirements).filter(|it| framework_of(it) == Some(&consumer.name));
        let wishes = limits.map(|requirement| Wish { requirement: requirement.clone(), hold: Hold::Newest });
        let to: Vec<_> = wishes.chain(Wish::held(&consumer.name, Hold::Newest)).collect();
        for users_index_only in [false, true] {
            let preferences = Preferences { to: to.clone(), users_index_only };
            let Some(fault) = swap::to_meet(&self.now.facts, consumer, &preferences) else { return Ok(None) };
            let cures = Cures::new(std::slice::from_ref(&fault), true);
            if cures.is_empty() {
                return declined(fault.finding.remedy.summary);
            }
            if self.fixer.reaches_pytorch(cures.packages.iter().flat_map(|change| &change.install)) {
                return self.fixer.propose(self.now, self.python, &cures).map(Some);
            }
        }
        declined("PyTorch's index is out of reach")
    }

    fn move_packages(&self, stage: &mut Stage, wanted: &Move, installed: &Installed) -> Result<Proposal, RepairError> {
        let (facts, tool) = (&self.now.facts, InstallTool::of(&self.now.facts));
        let asked: Vec<_> =
            wanted.requirements.iter().filter_map(|it| Install::from_users_index(&it.to_string())).collect();
        let installer = self.fixer.installer(self.python).ok_or(RepairError::NoInstaller)?;
        let Resolved { pins, leftovers } = self.resolve(&installer, installed, stage, &wanted.requirements)?;
        let is_condas = |name: &str| installed.get(name).is_some_and(|it| it.is_from_conda);
        let by_hand = match self.python.project {
            Some(project) => Some((
                PackageChange::installing(asked).lines(&tool, Some(project)),
                "the project's next sync would undo it",
            )),
            None if pins.iter().map(|pin| &pin.name).chain(&leftovers).any(|name| is_condas(name)) => Some((
                vec![tool.conda_install(&asked.iter().map(|it| it.to_string().replace(' ', "")).collect::<Vec<_>>())],
                "it would change a package that conda installed",
            )),
            None => None,
        };
        if let Some((lines, why)) = by_hand {
            stage.next_steps.push(tool.in_one_line(&lines));
            return declined(why);
        }
        let removals = leftovers.iter().filter_map(|name| installed.get(name));
        let removals: Vec<_> =
            removals.map(|it| PlanItem::local(format!("removes {it}, which nothing requires any more"))).collect();
        let installs = pins.iter().filter_map(|pin| Install::from_users_index(&pin.to_string()));
        let change = PackageChange { remove: leftovers, ..PackageChange::installing(installs) };
        let described = pins.iter().map(|pin| match installed.get(&pin.name) {
            Some(old) => format!("{} {} in place of {}", pin.name, pin.version, old.version),
            None => format!("{} {}", pin.name, pin.version),
        });
        let size = self.fixer.store(facts, None, false).size_of_pins(&installer, &wheels::wanted(&change));
        let action = PlanItem::downloading(format!("installs {}", listed(described)), size);
        Ok(Proposal {
            cures: Cures { packages: vec![change], ..Cures::default() },
            ..Proposal::of([vec![action], removals].concat())
        })
    }
}
