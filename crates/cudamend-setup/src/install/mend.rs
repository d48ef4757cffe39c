//! How a project takes part in the search for cures: a move changes the requirements, the whole set is resolved again,
//! and the trial is the project's proof.

use std::path::Path;

use cudamend_core::requirement::range_of;
use cudamend_drift::{Frame, Move, imports_in};
use cudamend_inventory::read::packages::Distribution;
use cudamend_repair::mend::{Candidate, Failed, Mender, Planned, Score, Stage, in_words};
use cudamend_repair::{RepairError, SetInstallation, modules_of};

use super::proof::Failure;
use super::{Run, State};
use crate::resolve::Checkpoint;
use crate::{Plan, SetupError};

pub(super) struct ProjectMender<'m, 'a, 'r, 's, 'w> {
    pub run: &'m mut Run<'a, 'r>,
    pub site: &'m mut SetInstallation<'s, 'w>,
    pub plan: &'m mut Plan,
}

/// The plan after a move, and the move in words.
type Change = (Plan, String);

/// The GPU has decided these, so no failure moves them.
fn is_gpus(name: &str, plan: &Plan) -> bool {
    cudamend_repair::is_cuda(name)
        || plan.mending.pins.contains_key(name) && plan.mending.wanted.for_gpu.iter().any(|it| it == name)
}

impl ProjectMender<'_, '_, '_, '_, '_> {
    /// Resolves after a move. If that gives no other set that may be installed, the resolver returns to `before`.
    fn resolve_move(&mut self, before: Checkpoint) -> Result<Plan, SetupError> {
        let setup = &mut *self.run.setup;
        let next = setup.resolver.resolve().and_then(|next| match next.versions() == self.plan.versions() {
            true => Err(SetupError::Declined("it changes no version".to_owned())),
            false => setup.refuse_version_changes(&next, &self.site.installed()).map(|()| next),
        });
        next.inspect_err(|_| setup.resolver.return_to(before))
    }

    fn plan_move(&mut self, Move { requirements, reason, .. }: &Move) -> Result<Option<Planned<Change>>, SetupError> {
        for requirement in requirements {
            // A package that is absent or that a source gives is not the index's to move.
            let planned = self.plan.set.get(requirement.name.as_ref()).filter(|_| !range_of(requirement).is_empty());
            let Some(planned) = planned else { return Ok(None) };
            if is_gpus(&planned.name, self.plan) || planned.is_hashed() {
                let holder = if planned.is_hashed() { "the project's hashes decide" } else { "the GPU decides" };
                return Err(SetupError::Declined(format!("{holder} the version of {}", planned.name)));
            }
        }
        let (before, name) = (self.run.setup.resolver.checkpoint(), in_words(requirements));
        requirements.iter().for_each(|requirement| self.run.setup.resolver.require(requirement, reason));
        let change = (self.resolve_move(before)?, format!("{name}: {reason}"));
        Ok(Some(Planned { name, change, limits: requirements.clone() }))
    }

    /// A package that has gone past the project's date may need more of a dependency than its metadata says. Gives a
    /// candidate for each dependency that its failing file imports.
    fn dependencies_left_behind(&self, stage: &Stage) -> Option<Vec<Candidate>> {
        let (host, plan, installed) = (self.run.setup.host, &*self.plan, self.site.installed());
        let is_late =
            |package: &Distribution| plan.set.get(&package.name).is_some_and(|it| it.published() > plan.request.as_of);
        let owner = |frame: &Frame| {
            let inside = Path::new(&frame.file).strip_prefix(&*self.site.python().site).ok()?;
            let top = inside.iter().next()?.to_str()?.to_owned();
            let owner = installed.all.iter().find(|it| is_late(it) && modules_of(host, it).contains(&top))?;
            Some((owner, imports_in(&std::fs::read_to_string(&frame.file).ok()?)))
        };
        let (owner, imports) = stage.failure.as_ref()?.frames().into_iter().rev().find_map(owner)?;
        let is_imported = |package: &&Distribution| {
            !is_late(package)
                && !is_gpus(&package.name, plan)
                && modules_of(host, package).iter().any(|it| imports.contains(it))
        };
        let needed = owner.requirements(host, |line| !line.contains("extra"));
        let packages = needed.iter().filter_map(|it| installed.get(it.name.as_ref())).filter(is_imported);
        Some(packages.map(|it| Candidate::Follow { package: it.name.clone(), leader: owner.name.clone() }).collect())
    }

    fn plan_follow(&mut self, package: &str, leader: &str) -> Result<Option<Planned<Change>>, SetupError> {
        let Some((old, leader)) = self.plan.set.get(package).zip(self.plan.set.get(leader)) else { return Ok(None) };
        let (resolver, reason) =
            (&mut self.run.setup.resolver, format!("{} {} fails with {}", leader.name, leader.version, old.version));
        let before = resolver.checkpoint();
        resolver.redate(package, leader.published(), &reason);
        let next = self.resolve_move(before)?;
        let name = format!("{package} {}", next.set.get(package).map(|it| it.version.to_string()).unwrap_or_default());
        let limits = Vec::from_iter(cudamend_core::requirement::parse_requirement(package));
        Ok(Some(Planned { change: (next, format!("{name}: {reason}")), name, limits }))
    }
}

impl Mender for ProjectMender<'_, '_, '_, '_, '_> {
    type Change = Change;
    type Checkpoint = (cudamend_repair::Checkpoint, Checkpoint, State, Plan);

    fn plan(&mut self, _: &mut Stage, candidate: &Candidate) -> Result<Option<Planned<Change>>, RepairError> {
        Ok(match candidate {
            Candidate::Move(wanted) => self.plan_move(wanted)?,
            Candidate::Follow { package, leader } => self.plan_follow(package, leader)?,
            // Each trial has connected the libraries and ported the sources already.
            Candidate::Diagnosed | Candidate::Port => None,
        })
    }

    fn last_resorts(&self, stage: &Stage) -> Vec<Candidate> {
        self.dependencies_left_behind(stage).unwrap_or_default()
    }

    fn apply(&mut self, (plan, words): Change) -> Result<(), RepairError> {
        *self.plan = plan;
        self.run.state.moves.push(words);
        Ok(self.run.bring_about(self.site, self.plan)?)
    }

    fn run(&mut self) -> Result<Option<Failed>, RepairError> {
        let mut proof = self.run.prove_and_complete(self.site, self.plan)?;
        // A script that no README names may be for a service or a tool that the project does not depend on.
        let scripts = &self.run.setup.resolver.survey.scripts;
        let is_spare = |failure: &Failure| {
            scripts.iter().any(|it| it.file == failure.subject && !it.is_named_by_readme)
                && failure.missing_module().is_some()
        };
        let raised = proof.failures.iter().filter(|it| cudamend_drift::Failure::read(&it.output).is_some());
        let output = raised.min_by_key(|it| is_spare(it)).map(|it| it.output.clone()).unwrap_or_default();
        let (has_passed, status) = (proof.passed, proof.obstacle());
        proof.excuse(is_spare);
        let parts_passed = proof.modules.len() + proof.scripts.len() + proof.other_modules;
        let score = Score { is_acceptable: proof.passed, parts_passed };
        self.run.state.proof = Some(proof);
        Ok((!has_passed).then_some(Failed { output, status, score }))
    }

    fn checkpoint(&self) -> Self::Checkpoint {
        (self.site.checkpoint(), self.run.setup.resolver.checkpoint(), self.run.state.clone(), self.plan.clone())
    }

    fn return_to(&mut self, (files, resolver, state, plan): &Self::Checkpoint) -> Result<(), RepairError> {
        self.run.setup.resolver.return_to(resolver.clone());
        (self.run.state, *self.plan) = (state.clone(), plan.clone());
        self.site.return_to(files)
    }
}
