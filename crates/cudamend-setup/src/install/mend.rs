//! Cures for a failed proof: an edit that keeps the behaviour, a package that was not declared, or the nearest release
//! that has the missing name. A move that leaves the failure as it was is taken back.

use std::collections::BTreeSet;
use std::path::Path;

use cudamend_core::requirement::range_of;
use cudamend_drift::{Basis, Cause, Examiner, Move, imports_in};
use cudamend_inventory::read::packages::{Distribution, Packages};
use cudamend_repair::{SetInstallation, advised_moves};

use super::Run;
use super::proof::{Failure, ProjectProof, modules_of};
use crate::resolve::Checkpoint;
use crate::{Plan, SetupError};

/// What has been tried against the proof's failures.
#[derive(Default)]
pub(super) struct Cures<'h> {
    examiner: Option<Examiner<'h>>,
    tried: BTreeSet<String>,
    /// The last move, with the failure that it is to cure and the state before it.
    on_trial: Option<(cudamend_drift::Failure, Checkpoint)>,
    /// The moves that have helped.
    pub moves: Vec<String>,
    pub ported: Vec<String>,
    /// Why the first failure is left, where that is known.
    pub cause: Option<String>,
}

/// The GPU has decided these, so no failure moves them.
fn is_gpus(name: &str, plan: &Plan) -> bool {
    cudamend_repair::is_cuda(name)
        || plan.mending.pins.contains_key(name) && plan.mending.wanted.for_gpu.iter().any(|it| it == name)
}

impl Run<'_, '_> {
    /// Applies the next cure. Gives the plan to go on with, or `None` where nothing is left to try.
    pub(super) fn cure(
        &mut self,
        site: &mut SetInstallation,
        plan: &Plan,
        proof: &ProjectProof,
    ) -> Result<Option<Plan>, SetupError> {
        let first = proof.failures.iter().find_map(|it| Some((cudamend_drift::Failure::read(&it.output)?, &it.output)));
        let on_trial = self.cures.on_trial.take();
        if let Some((_, before)) = on_trial.filter(|(cured, _)| first.as_ref().is_some_and(|(it, _)| it.is_like(cured)))
        {
            self.step(&format!(
                "taking back {}, which did not help",
                self.cures.moves.last().map_or("", String::as_str)
            ));
            self.cures.moves.pop();
            self.setup.resolver.return_to(before);
            return self.setup.resolver.resolve().map(Some);
        }
        let mut has_ported = false;
        for failure in proof.failures.iter().chain(&proof.warnings) {
            has_ported |= self.port(site, failure)?;
        }
        let (installed, mut next) = (site.installed(), None);
        let of_library = proof.warnings.iter().filter(|warning| self.is_overlooked(warning)).collect::<Vec<_>>();
        for failure in proof.failures.iter().chain(of_library) {
            next = self.add_missing(&installed, failure)?.or(next);
        }
        match next {
            None if has_ported => self.setup.resolver.resolve().map(Some),
            None => first.map_or(Ok(None), |(first, output)| self.move_drifted(site, plan, first, output)),
            next => Ok(next),
        }
    }

    fn port(&mut self, site: &mut SetInstallation, failure: &Failure) -> Result<bool, SetupError> {
        let traceback = cudamend_drift::Failure::read(&failure.output);
        for frame in traceback.iter().flat_map(|traceback| traceback.frames().into_iter().rev()) {
            if let Some(summary) = site.port(Path::new(&frame.file), frame.line as usize, &self.setup.resolver.root)? {
                self.step(&summary);
                self.cures.ported.push(summary.trim_start_matches("ports ").to_owned());
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A package whose `__init__.py` imports nothing is used through its modules. What one of those needs, and no extra
    /// of the project's names, has been forgotten and is not optional.
    fn is_overlooked(&self, warning: &Failure) -> bool {
        let (resolver, top) = (&self.setup.resolver, warning.subject.split('.').next().unwrap_or_default());
        let starts = ["", "src"].map(|folder| resolver.root.join(folder).join(top).join("__init__.py"));
        let is_bare =
            starts.iter().any(|file| std::fs::read_to_string(file).is_ok_and(|text| imports_in(&text).is_empty()));
        let is_optional = |name: &str| {
            resolver.project.extras.iter().flat_map(|(_, needs)| needs).any(|need| need.name == name)
                || cudamend_packages::known::package(name).is_some_and(|package| !package.is_ordinary())
        };
        let provider = warning.missing_module().and_then(|module| resolver.provider(module));
        is_bare
            && resolver.project.own_package().is_some()
            && provider.is_some_and(|(name, line)| !is_optional(&name) && !line.contains(" @ "))
    }

    /// Gives the plan with the package that a failure lacks, if that is known and goes with the rest.
    fn add_missing(&mut self, installed: &Packages, failure: &Failure) -> Result<Option<Plan>, SetupError> {
        let resolver = &mut self.setup.resolver;
        let is_absent =
            |module: &&str| resolver.provider(module).is_some_and(|(name, _)| installed.get(&name).is_none());
        let Some(module) = failure.missing_module().filter(is_absent) else { return Ok(None) };
        let (before, reason) =
            (resolver.checkpoint(), format!("{} needs `{module}`, which is not declared", failure.subject));
        if !self.cures.tried.insert(module.to_owned()) || !resolver.add_provider(module, reason) {
            return Ok(None);
        }
        match resolver.resolve() {
            Err(error) if error.is_answer() => {
                resolver.return_to(before);
                self.warnings.push(format!(
                    "the package that gives `{module}` cannot be added: {}",
                    error.to_string().replace('\n', " ")
                ));
                Ok(None)
            }
            resolved => resolved.map(Some),
        }
    }

    /// A package that has gone past the project's date may need more of a dependency than its metadata says. The
    /// dependencies that its failing file imports then follow it to its own date.
    fn lift_dependencies(
        &mut self,
        site: &SetInstallation,
        plan: &Plan,
        failure: cudamend_drift::Failure,
    ) -> Result<Option<Plan>, SetupError> {
        let (host, installed) = (self.setup.host, site.installed());
        let is_late =
            |package: &Distribution| plan.set.get(&package.name).is_some_and(|it| it.published() > plan.request.as_of);
        let owner = |frame: &cudamend_drift::Frame| {
            let top =
                Path::new(&frame.file).strip_prefix(&*site.python().site).ok()?.iter().next()?.to_str()?.to_owned();
            let owner = installed.all.iter().find(|it| is_late(it) && modules_of(host, it).contains(&top))?;
            Some((owner, imports_in(&std::fs::read_to_string(&frame.file).ok()?)))
        };
        let Some((owner, imports)) = failure.frames().into_iter().rev().find_map(owner) else { return Ok(None) };
        let date = plan.set.get(&owner.name).and_then(|it| it.published());
        let is_imported = |package: &&Distribution| {
            !is_late(package)
                && !is_gpus(&package.name, plan)
                && modules_of(host, package).iter().any(|it| imports.contains(it))
        };
        let needed = owner.requirements(host, |line| !line.contains("extra"));
        for package in needed.iter().filter_map(|it| installed.get(it.name.as_ref())).filter(is_imported) {
            if !self.cures.tried.insert(format!("{} for {}", package.name, owner.name)) {
                continue;
            }
            let (before, reason) = (
                self.setup.resolver.checkpoint(),
                format!("{} {} fails with {}", owner.name, owner.version, package.version),
            );
            self.setup.resolver.redate(&package.name, date, &reason);
            if let Some(next) = self.try_move(site, plan, before, &failure)? {
                let version = next.set.get(&package.name).map(|it| it.version.to_string()).unwrap_or_default();
                self.cures.moves.push(format!("{} {version}: {reason}", package.name));
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    /// Resolves after a move. If that gives another set which may be installed, the move goes on trial.
    fn try_move(
        &mut self,
        site: &SetInstallation,
        plan: &Plan,
        before: Checkpoint,
        failure: &cudamend_drift::Failure,
    ) -> Result<Option<Plan>, SetupError> {
        match self.setup.resolver.resolve() {
            Ok(next)
                if next.versions() != plan.versions()
                    && self.setup.refuse_version_changes(&next, &site.installed()).is_ok() =>
            {
                self.cures.on_trial = Some((failure.clone(), before));
                return Ok(Some(next));
            }
            Err(error) if !error.is_answer() => return Err(error),
            _ => self.setup.resolver.return_to(before),
        }
        Ok(None)
    }

    fn move_drifted(
        &mut self,
        site: &SetInstallation,
        plan: &Plan,
        failure: cudamend_drift::Failure,
        output: &str,
    ) -> Result<Option<Plan>, SetupError> {
        let (host, offline) = (self.setup.host, self.setup.options.offline);
        self.step(&format!("looking for a release that cures `{}`", failure.root().headline()));
        let examiner =
            self.cures.examiner.get_or_insert_with(|| Examiner::new(host, &site.python().executable, offline));
        let verdict = examiner.examine(&failure);
        let (shown, guesses): (Vec<_>, Vec<_>) = verdict.moves.into_iter().partition(|it| it.basis == Basis::Shown);
        for Move { requirements, reason, .. } in [shown, advised_moves(host, site.python(), output)?, guesses].concat()
        {
            let title = cudamend_core::listed(&requirements);
            // A package that a source or an index of the project's own gives is not the usual index's.
            let is_fixed = |name: &str| {
                is_gpus(name, plan)
                    || plan.request.excluded.contains(name)
                    || plan.set.get(name).is_some_and(|it| it.is_hashed())
            };
            let is_new = |name: &str| plan.set.get(name).is_none();
            let may_move = requirements
                .iter()
                .all(|it| !is_fixed(it.name.as_ref()) && !is_new(it.name.as_ref()) && !range_of(it).is_empty());
            if !may_move || !self.cures.tried.insert(title.clone()) {
                continue;
            }
            let before = self.setup.resolver.checkpoint();
            requirements.iter().for_each(|requirement| self.setup.resolver.require(requirement, &reason));
            if let Some(next) = self.try_move(site, plan, before, &failure)? {
                self.cures.moves.push(format!("{title}: {reason}"));
                return Ok(Some(next));
            }
        }
        if let Some(next) = self.lift_dependencies(site, plan, failure)? {
            return Ok(Some(next));
        }
        // A system library has advice of its own.
        let is_telling = !matches!(verdict.cause, Cause::Unknown | Cause::SystemLibrary(_));
        self.cures.cause = is_telling.then(|| verdict.cause.to_string());
        Ok(None)
    }
}
