//! What a project's proof shows to be lacking: a package that was not declared, or an edit that keeps the behaviour.
//! Neither is a guess, so both are supplied for every failing module at once, before any version is moved.

use std::path::Path;

use cudamend_drift::imports_in;
use cudamend_inventory::read::packages::Packages;
use cudamend_repair::SetInstallation;

use super::Run;
use super::proof::{Failure, ProjectProof};
use crate::{Plan, SetupError};

/// Each round uncovers at most the next failure of each module.
const MOST_ROUNDS: usize = 16;

impl Run<'_, '_> {
    /// Gives the first proof that shows nothing lacking.
    pub(super) fn prove_and_complete(
        &mut self,
        site: &mut SetInstallation,
        plan: &mut Plan,
    ) -> Result<ProjectProof, SetupError> {
        for _ in 0..MOST_ROUNDS {
            let (proof, mut has_ported) = (self.prove(site, plan)?, false);
            for failure in proof.failures.iter().chain(&proof.warnings) {
                has_ported |= self.port(site, failure)?;
            }
            let (installed, mut next) = (site.installed(), None);
            let of_library = proof.warnings.iter().filter(|warning| self.is_overlooked(warning)).collect::<Vec<_>>();
            for failure in proof.failures.iter().chain(of_library) {
                next = self.add_missing(&installed, failure)?.or(next);
            }
            match next {
                Some(next) => *plan = next,
                None if has_ported => {}
                None => return Ok(proof),
            }
            self.state.proof = Some(proof);
            self.bring_about(site, plan)?;
        }
        self.prove(site, plan)
    }

    fn port(&mut self, site: &mut SetInstallation, failure: &Failure) -> Result<bool, SetupError> {
        let traceback = cudamend_drift::Failure::read(&failure.output);
        for frame in traceback.iter().flat_map(|traceback| traceback.frames().into_iter().rev()) {
            if let Some(summary) = site.port(Path::new(&frame.file), frame.line as usize, &self.setup.resolver.root)? {
                self.step(&summary);
                self.state.ported.push(summary.trim_start_matches("ports ").to_owned());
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
        if !self.state.sought.insert(module.to_owned()) || !resolver.add_provider(module, reason) {
            return Ok(None);
        }
        match resolver.resolve() {
            Err(error) if error.is_answer() => {
                resolver.return_to(before);
                self.state.warnings.push(format!(
                    "the package that gives `{module}` cannot be added: {}",
                    error.to_string().replace('\n', " ")
                ));
                Ok(None)
            }
            resolved => resolved.map(Some),
        }
    }
}
