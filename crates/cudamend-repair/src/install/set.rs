//! Installing a set that has been resolved as a whole. Its caller decides the steps, and one `undo` takes all of them back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cudamend_core::install::Install;
use cudamend_diagnosis::action::PackageChange;
use cudamend_diagnosis::rules::Fault;
use cudamend_inventory::facts::{Consumer, Facts, Python};
use cudamend_inventory::read::packages::Packages;
use cudamend_store::Wheels;
use pep508_rs::Requirement;

use super::{Provenance, Search, Site, Wanted};
use crate::journal::package_folders;
use crate::port::Porting;
use crate::proof::{self, Proof};
use crate::session::{Objection, Work, errors};
use crate::{Checkpoint, Fixer, Proposal, RepairError, RepairReport, Status, wheels};

pub struct SetInstallation<'a, 'w> {
    site: Site<'a>,
    work: &'a mut Work<'w>,
    /// The packages in the environment when the present step was worked out.
    seen: BTreeSet<String>,
}

impl Fixer<'_> {
    /// Why the environment is not ours to change. This runs nothing of it.
    pub fn refusal(&self) -> Result<Option<String>, RepairError> {
        let facts = self.diagnose()?.facts;
        let objection = self.objection(&facts, facts.python.as_ref().ok_or(RepairError::NoPython)?);
        Ok(objection.map(|(Objection::ReadOnly(reason) | Objection::Other(reason))| reason))
    }

    /// Runs `steps` under the journal. If they end in [`RepairError::Declined`], all that they did is taken back.
    /// `is_new` says that this run has made the environment.
    pub fn install_set(
        &self,
        is_new: bool,
        wheel_dir: Option<PathBuf>,
        steps: impl FnOnce(&mut SetInstallation) -> Result<(), RepairError>,
    ) -> Result<RepairReport, RepairError> {
        let report = self.begin()?;
        let python = report.facts.python.clone().ok_or(RepairError::NoPython)?;
        if report.status == Status::Planned {
            return Ok(report);
        }
        self.transact(&python, report, |work, before| {
            let mut site = Site::new(self, &python, before)?;
            (site.with_dependencies, site.wheel_dir) = (false, wheel_dir);
            work.journal.is_new = is_new;
            site.held.clear();
            site.is_resolved = true;
            let mut installation = SetInstallation { site, work, seen: package_folders(&python.site) };
            steps(&mut installation)?;
            let Site { facts, faults, .. } = installation.site;
            let status = if work.journal.unsettled().is_some() { Status::Repaired } else { Status::Healthy };
            Ok(RepairReport::new(status, facts, faults))
        })
    }
}

impl<'a> SetInstallation<'a, '_> {
    pub(crate) fn environment(&self) -> (&'a Fixer<'a>, &'a Python) {
        (self.site.fixer, self.site.python)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.work.checkpoint()
    }

    pub fn return_to(&mut self, checkpoint: &Checkpoint) -> Result<(), RepairError> {
        self.work.return_to(checkpoint)?;
        self.site.note_changes([])
    }

    pub fn python(&self) -> &Python {
        self.site.python
    }

    pub fn facts(&self) -> &Facts {
        &self.site.facts
    }

    pub fn installed(&self) -> Packages {
        self.site.installed()
    }

    /// An empty prefix for the installer to fill.
    pub fn staging(&mut self) -> Result<PathBuf, RepairError> {
        self.seen = package_folders(&self.site.python.site);
        Ok(self.work.journal.staging()?)
    }

    /// Has the environment's installer unpack wheel files, without the network. Gives the folder for [`Self::adopt`].
    pub fn stage_files(&mut self, files: &[PathBuf]) -> Result<PathBuf, RepairError> {
        let requirements = files.iter().map(|file| file.display().to_string()).collect();
        let staging = self.staging()?;
        Ok(self.site.installer.stage(&Wheels { requirements, ..Wheels::default() }, &staging, true)?)
    }

    /// Puts a file of cudamend's own into the environment.
    pub fn write_file(&mut self, path: &Path, content: &str, summary: String) -> Result<(), RepairError> {
        let staged = self.work.journal.staging()?.join("file");
        fs_err::write(&staged, content)?;
        self.work.journal.apply(&[(path.to_owned(), Some(staged))].into(), vec![summary])
    }

    /// Moves all that is staged into place. What the packages of `set` need of each other is the resolver's business, and
    /// what any other package needs must stay met. Gives the names.
    pub fn adopt(
        &mut self,
        staged: &Path,
        provenance: Option<&Provenance>,
        set: &BTreeSet<String>,
    ) -> Result<Vec<String>, RepairError> {
        let (host, python) = (self.site.fixer.host, self.site.python);
        let packages = Packages::list(host, &[staged.into()]).all;
        for (provenance, package) in provenance.into_iter().zip(&packages) {
            provenance.record(host, package)?;
        }
        let installs = packages.iter().filter_map(|package| Install::from_users_index(&package.name));
        let change = PackageChange { is_swap: true, ..PackageChange::installing(installs) };
        let _installers = self.work.journal.exclude_installers();
        if let Some(changed) = package_folders(&python.site).symmetric_difference(&self.seen).next() {
            return Err(RepairError::Meanwhile(python.site.join(changed).to_path_buf()));
        }
        let adoption = wheels::adopt(host, python, &change, staged, &|_| false, set)?;
        self.work.journal.apply(&adoption.changes, adoption.summary)?;
        self.site.changed.extend(adoption.taken.iter().cloned());
        Ok(adoption.taken)
    }

    /// Whether `build` can look for this release by its name. The tables of an add-on do not reach back to its first.
    pub fn can_search_for(&self, requirement: &Requirement) -> bool {
        self.site.tabled(requirement.name.as_ref()).is_none() || !self.site.fitting_releases(requirement).is_empty()
    }

    /// Installs one package without its dependencies, from a wheel that suits the environment's torch and the GPU, or else
    /// by building it against them. Gives its name.
    pub fn build(&mut self, wanted: &Wanted, provenance: Option<Provenance>) -> Result<Vec<String>, RepairError> {
        self.site.note_changes([])?;
        let earlier = std::mem::take(&mut self.site.changed);
        let search = match wanted {
            Wanted::Named(requirement) => Search::for_named(&mut self.site, requirement, false),
            Wanted::Direct(direct) => Search::for_direct(&mut self.site, direct.clone()),
        };
        let outcome = search.and_then(|search| {
            self.work.agree(&[], &Proposal::of(search.actions.clone()))?;
            search.recorded_as(provenance).run(&mut self.site, self.work)
        });
        let names = Vec::from_iter(self.site.changed.iter().cloned());
        self.site.changed.extend(earlier);
        outcome.map(|()| names)
    }

    /// Ports the source that has failed at this line, if a rule keeps its behaviour. Gives what was done, in words.
    pub fn port(&mut self, file: &Path, line: usize, project: &Path) -> Result<Option<String>, RepairError> {
        let porting = Porting::for_failure(self.site.fixer.host, self.site.python, file, Some(line), Some(project))?;
        porting.map(|porting| self.work.port(&porting).map(|()| porting.summary())).transpose()
    }

    /// The proofs of the builds that have failed so far, which are then forgotten.
    pub fn take_failed_builds(&mut self) -> Vec<Proof> {
        self.work.proofs.extract_if(.., |proof| !proof.passed).collect()
    }

    /// Supplies what the packages of `for_gpu` still lack, such as a library or the start-up hook. Other frameworks are
    /// there for the CPU, and are left alone.
    pub fn connect(&mut self, for_gpu: &dyn Fn(&Consumer) -> bool) -> Result<(), RepairError> {
        self.site.note_changes([])?;
        let names = self.consumers(for_gpu);
        let is_ours = |fault: &Fault| fault.finding.package.as_ref().is_some_and(|name| names.contains(name));
        if self.site.faults.iter().any(|fault| is_ours(fault) && fault.finding.is_error())
            || self.site.fixer.options.purpose > cudamend_core::Purpose::Run
        {
            let (now, _) = self.work.cure_all(None, &is_ours)?;
            (self.site.facts, self.site.faults) = (now.facts, now.faults);
        }
        self.site.faults.retain(|fault| is_ours(fault) || (fault.finding.package.is_none() && !names.is_empty()));
        let left = errors(&self.site.faults).find(|left| left.package.is_some());
        left.map_or(Ok(()), |left| Err(RepairError::Declined(format!("it does not work here: {}", left.summary))))
    }

    fn consumers(&self, for_gpu: &dyn Fn(&Consumer) -> bool) -> Vec<String> {
        self.site.facts.consumers.iter().filter(|it| for_gpu(it)).map(|it| it.name.clone()).collect()
    }

    /// Has each package of `for_gpu` do real work in a new process, on the GPU if this machine has one.
    pub fn prove(&mut self, for_gpu: &dyn Fn(&Consumer) -> bool) -> Result<(), RepairError> {
        let (fixer, facts) = (self.site.fixer, &self.site.facts);
        let purpose = fixer.options.purpose;
        let consumers: Vec<_> = facts.consumers.iter().filter(|it| it.purpose <= purpose && for_gpu(it)).collect();
        // A fault of the machine, such as a hidden GPU, is reported by itself and is not this installation's failure.
        let on_gpu = proof::has_gpu(facts) && errors(&self.site.faults).all(|left| left.package.is_some());
        let progress = fixer.dialogue.progress();
        let proofs = proof::of_each(fixer.host, facts, &consumers, purpose, on_gpu, &|consumer| {
            progress.step(&format!("proving {} in a new process", consumer.title()))
        })?;
        let failed = proofs.iter().find(|proof| !proof.passed).map(|proof| proof.package.clone());
        self.work.proofs.extend(proofs);
        failed.map_or(Ok(()), |package| Err(RepairError::Declined(format!("{package} failed its proof"))))
    }
}
