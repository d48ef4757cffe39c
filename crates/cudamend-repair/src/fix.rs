//! A repair from start to end: diagnose, ask, apply, diagnose again, prove, and keep or roll back.

use std::collections::BTreeSet;
use std::path::Path;

use cudamend_core::formats::store::user_store;
use cudamend_core::{Finding, listed};
use cudamend_diagnosis::action::{Action, PackageChange};
use cudamend_diagnosis::rules::Fault;
use cudamend_inventory::facts::{Facts, Python};
use cudamend_plan::supply;

use crate::install::Search;
use crate::journal::package_folders;
use crate::mend::Failed;
use crate::proposal::Cures;
use crate::session::{Objection, Work, errors};
use crate::site::Site;
use crate::{Fixer, Proposal, RepairError, RepairReport, Status, aftercare, conda, hook, proof, wheels};

/// One cure can uncover the next fault: a new framework lacks libraries, which need a compiler, which needs headers.
const ROUND_LIMIT: usize = 8;

impl Fixer<'_> {
    pub fn run(&self) -> Result<RepairReport, RepairError> {
        let (mut report, cures) = self.cures(self.begin()?, &|_| true)?;
        let python = report.facts.python.clone().filter(|_| report.status != Status::Planned && !cures.is_empty());
        let Some(python) = python else { return Ok(report) };
        match self.objection(&report.facts, &python) {
            Some(Objection::ReadOnly(reason)) => {
                let flags =
                    [vec!["--python".to_owned(), python.executable.to_string()], self.options.machine_flags.clone()];
                report.next_steps =
                    aftercare::from_outside(&report.facts, &cures, self.options.purpose, &flags.concat());
                return Ok(report.declined(reason));
            }
            Some(Objection::Other(reason)) => return Ok(report.declined(reason)),
            None => {}
        }
        let proposal = self.propose(&report, &python, &cures)?;
        report.actions.clone_from(&proposal.actions);
        report.reason.clone_from(&proposal.obstacle);
        if proposal.obstacle.is_some() && !self.options.dry_run {
            return Ok(report);
        }
        if !self.dialogue.approve(&report.faults, &proposal) || self.options.dry_run {
            return Ok(RepairReport { status: Status::Planned, ..report });
        }
        self.transact(&python, report, |work, before| {
            let (now, done) = work.cure_all(Some(proposal), &|_| true)?;
            if done.is_empty() {
                return Ok(now);
            }
            let brought = done.iter().flat_map(|cures| &cures.packages).flat_map(|change| &change.install);
            let brought =
                brought.filter_map(|install| now.facts.consumers.iter().find(|it| it.package == install.name()));
            let mended = done.iter().flat_map(|cures| cures.mends.clone()).chain(brought.map(|it| it.name.clone()));
            let mended: Vec<_> = mended.collect();
            let now = work.prove_and_mend(before, now, &mended)?;
            let next_steps = aftercare::steps(&now.facts, &done, self.options.purpose);
            Ok(RepairReport { status: Status::Repaired, next_steps, ..now })
        })
    }

    /// The cures of the errors that pass `is_ours`. Where they need PyTorch's index and that is out of reach, the
    /// report is made again without it.
    pub(crate) fn cures(
        &self,
        report: RepairReport,
        is_ours: &dyn Fn(&Fault) -> bool,
    ) -> Result<(RepairReport, Cures), RepairError> {
        let of = |report: &RepairReport| {
            let faults: Vec<_> = report.faults.iter().filter(|fault| is_ours(fault)).cloned().collect();
            Cures::new(&faults, self.options.allow_version_change)
        };
        let cures = of(&report);
        if report.status == Status::Planned
            || self.reaches_pytorch(cures.packages.iter().flat_map(|change| &change.install))
        {
            return Ok((report, cures));
        }
        let report = RepairReport { recovered: report.recovered, ..self.diagnose()? };
        let cures = of(&report);
        Ok((report, cures))
    }

    pub(crate) fn propose(&self, now: &RepairReport, python: &Python, cures: &Cures) -> Result<Proposal, RepairError> {
        // Looking for a download caches an index, which must not land in the environment before the user agrees.
        let in_environment = supply::own_store(self.host, &now.facts).filter(|_| !cures.fetches.is_empty());
        let scratch = in_environment.map(|_| tempfile::tempdir()).transpose()?;
        let store = self.store(&now.facts, scratch.as_ref().map(|scratch| scratch.path()), cures.downloads());
        let mut proposal = Proposal::new(cures, &store);
        let refusal = cures.packages.iter().find_map(|change| wheels::foresee(self.host, python, change).err());
        proposal.obstacle = proposal.obstacle.or(refusal.map(|error| error.to_string()));
        if cures.packages.iter().any(conda::is_condas) {
            self.step("solving with conda's channels");
            match conda::offer(self.host, &store, &now.facts, python, &cures.packages) {
                Ok(offer) => {
                    proposal.actions.insert(0, conda::action(&offer));
                    proposal.conda = Some(offer);
                }
                Err(error) => proposal.obstacle = Some(error.to_string()),
            }
        }
        for name in cures.add_ons() {
            match Search::for_installed(&mut Site::new(self, python, now)?, name) {
                Ok(search) => {
                    proposal.actions.extend(search.actions.iter().cloned());
                    proposal.searches.push(search);
                }
                Err(RepairError::Declined(reason)) => proposal.obstacle = Some(reason),
                Err(error) => return Err(error),
            }
        }
        Ok(proposal)
    }
}

impl Work<'_> {
    /// Applies cures until none is left. Gives the last diagnosis, and the cures of each round.
    pub(crate) fn cure_all(
        &mut self,
        mut approved: Option<Proposal>,
        is_ours: &dyn Fn(&Fault) -> bool,
    ) -> Result<(RepairReport, Vec<Cures>), RepairError> {
        let (fixer, mut done) = (self.fixer, Vec::<Cures>::new());
        // Connecting what has been agreed to is implied. An installation has not been shown with any hook.
        let mut may_connect = approved.is_some();
        loop {
            let (now, cures) = fixer.cures(fixer.diagnose()?, is_ours)?;
            if cures.is_empty() {
                return Ok((now, done));
            }
            if done.contains(&cures) || done.len() == ROUND_LIMIT {
                let left = listed(errors(&now.faults).map(|finding| &finding.summary));
                return Err(RepairError::Declined(format!("this error remained after the repair: {left}")));
            }
            // Only what the user has seen is downloaded.
            let proposal = match approved.take().filter(|seen| seen.cures == cures) {
                Some(proposal) => proposal,
                None if may_connect && !cures.downloads() => Proposal { cures: cures.clone(), ..Proposal::default() },
                None => {
                    let further = fixer.propose(&now, self.python, &cures)?;
                    self.agree(&now.faults, &further).map(|()| further)?
                }
            };
            may_connect = true;
            self.carry_out(&now, proposal)?;
            done.push(cures);
        }
    }

    /// Applies a proposal under the journal. A hook waits for the next round if anything is downloaded, since the download
    /// may change what the hook must load.
    pub(crate) fn carry_out(&mut self, now: &RepairReport, agreed: Proposal) -> Result<(), RepairError> {
        let (fixer, python, cures) = (self.fixer, self.python, &agreed.cures);
        if let Some(porting) = &agreed.porting {
            self.port(porting)?;
        }
        if !agreed.steps.is_empty() {
            Site::new(fixer, python, now)?.run(self, agreed.steps)?;
        }
        if !cures.downloads() && !cures.hooks.is_empty() {
            return self.connect(&now.facts, cures);
        }
        let site = || {
            let mut site = Site::new(fixer, python, now)?;
            site.note_changes([]).map(|()| site)
        };
        if let Some(offer) = &agreed.conda {
            self.change_conda(&now.facts, offer)?;
        }
        for change in &cures.packages {
            let has_wheels = change.wheels().next().is_some();
            if has_wheels {
                self.change_packages(change, &|_| false)?;
            }
            if (has_wheels || conda::is_condas(change)) && change.add_ons().next().is_some() {
                site()?.bring_add_ons(self, change)?;
            }
        }
        for search in agreed.searches {
            search.run(&mut site()?, self)?;
        }
        for offer in &agreed.offers {
            let root = supply::own_store(fixer.host, &now.facts);
            self.fetch_toolkit(&fixer.store(&now.facts, root.as_deref(), true), offer)?;
        }
        Ok(())
    }

    /// Fetches the wheels of a change, and adopts them.
    pub(crate) fn change_packages(
        &mut self,
        change: &PackageChange,
        must_stay: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>, RepairError> {
        let installer = self.fixer.installer(self.python).ok_or(RepairError::NoInstaller)?;
        let installed = package_folders(&self.python.site);
        self.fixer.step(&format!("fetching {} with {}", listed(change.wheels()), installer.name()));
        let staged = installer.stage(&wheels::wanted(change), &self.journal.staging()?, self.fixer.options.offline)?;
        self.adopt(change, &staged, &installed, must_stay)
    }

    /// Moves staged packages into place, provided that the environment still holds what they were chosen for. Gives
    /// their names.
    pub(crate) fn adopt(
        &mut self,
        change: &PackageChange,
        staged_site: &Path,
        chosen_for: &BTreeSet<String>,
        must_stay: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>, RepairError> {
        let _installers = self.journal.exclude_installers();
        if let Some(changed) = package_folders(&self.python.site).symmetric_difference(chosen_for).next() {
            return Err(RepairError::Meanwhile(self.python.site.join(changed).to_path_buf()));
        }
        let adoption = wheels::adopt(self.fixer.host, self.python, change, staged_site, must_stay, &BTreeSet::new())?;
        self.journal.apply(&adoption.changes, adoption.summary).map(|()| adoption.taken)
    }

    fn connect(&mut self, facts: &Facts, cures: &Cures) -> Result<(), RepairError> {
        let (host, python) = (self.fixer.host, self.python);
        let changes = hook::stage(host, python, &cures.hooks, &self.journal.staging()?)?;
        let lines = cures.hooks.iter().map(|cure| format!("start-up hook: {}", Action::Hook(cure.clone()).describe()));
        self.journal.apply(&changes, lines.collect())?;

        // So that `toolkit remove` and `clean` leave alone what the hook uses.
        let mut targets = cures.hooks.iter().flat_map(|cure| {
            let in_variables = cure.variables.iter().filter_map(|(_, change)| change.path());
            cure.preload.iter().chain(in_variables).chain(cure.links.iter().map(|(_, target)| target))
        });
        if user_store(host).is_some_and(|root| targets.any(|target| target.starts_with(&root))) {
            self.fixer.store(facts, None, false).add_user(&python.site)?;
        }
        Ok(())
    }

    /// As [`Self::prove`], but a proof that fails for a package's drift is cured and run again.
    fn prove_and_mend(
        &mut self,
        before: &RepairReport,
        now: RepairReport,
        changed: &[String],
    ) -> Result<RepairReport, RepairError> {
        let failure = |work: &Work| {
            let proof = work.proofs.iter().find(|proof| !proof.passed)?;
            Some(Failed { output: proof.output.clone(), status: proof.summary.clone(), ..Failed::default() })
        };
        let proved = self.prove(before, now, changed);
        let Some(failed) = failure(self) else { return proved };
        let first_proofs = self.proofs.clone();
        let left = self.mend(failed, &mut |work| {
            work.proofs.clear();
            let proved = work.prove(before, work.fixer.diagnose()?, changed);
            failure(work).map_or(proved.map(|_| None), |failed| Ok(Some(failed)))
        })?;
        match left {
            None => self.fixer.diagnose(),
            Some(left) => {
                self.proofs = first_proofs;
                proved.map_err(|error| RepairError::Declined(format!("{error}{}", left.attempts())))
            }
        }
    }

    /// Refuses a change that leaves a new error, or after which one of `changed` fails at real work. Gives the
    /// diagnosis that holds once the proofs have run.
    pub(crate) fn prove(
        &mut self,
        before: &RepairReport,
        now: RepairReport,
        changed: &[String],
    ) -> Result<RepairReport, RepairError> {
        let (fixer, installed) = (self.fixer, package_folders(&self.python.site));
        let was_there = |finding: &&Finding| {
            errors(&before.faults).any(|old| old.code == finding.code && old.package == finding.package)
        };
        if let Some(new) = errors(&now.faults).find(|finding| !was_there(finding)) {
            return Err(RepairError::Declined(format!("it would have left a new error: {}", new.summary)));
        }
        let is_mended = |name: &String| {
            changed.contains(name) && errors(&now.faults).all(|left| left.package.as_ref() != Some(name))
        };
        // A fault of the machine that is left, such as a hidden GPU, is not this repair's failure.
        let on_gpu = proof::has_gpu(&now.facts) && errors(&now.faults).all(|left| left.package.is_some());
        let purpose = fixer.options.purpose;
        let mended: Vec<_> =
            now.facts.consumers.iter().filter(|it| it.purpose <= purpose && is_mended(&it.name)).collect();
        let progress = fixer.dialogue.progress();
        self.proofs.extend(proof::of_each(fixer.host, &now.facts, &mended, purpose, on_gpu, &|consumer| {
            progress.step(&format!("proving {} in a new process", consumer.title()))
        })?);
        if let Some(failed) = self.proofs.iter().find(|proof| !proof.passed) {
            return Err(RepairError::Declined(format!("{} failed its proof", failed.package)));
        }
        // An installer may have run meanwhile.
        if package_folders(&self.python.site) == installed { Ok(now) } else { fixer.diagnose() }
    }
}
