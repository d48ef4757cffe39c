//! Installs a saved set and proves it. Nothing is resolved, fetched or built.

use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::host::LiveHost;
use cudamend_core::{Host, listed};
use cudamend_inventory::facts::Consumer;
use cudamend_inventory::read::packages::Packages;
use cudamend_packages::Subject;
use cudamend_project::{Project, Survey};
use cudamend_repair::{
    Dialogue, Fixer, NewEnvironment, Options, PlanItem, RepairError, RepairReport, SetInstallation, record_origin,
};
use serde_json::Value;

use super::{FOLDER, SavedFile, SavedPackage, SavedSet, checksum, repack, requirements, toolkits};
use crate::install::proof::Subjects;
use crate::install::sync::built_from;
use crate::{Destination, Kernel, ProjectProof, Proposed, SetupError, pythons};

const SAVE_AGAIN: &str = "run the same command without --offline on a machine with a network";
const ITEMS_NAMED: usize = 5;

pub struct Restoration<'a> {
    pub host: &'a LiveHost,
    pub subject: &'a Subject,
    pub options: Options,
    pub project: &'a Project,
    pub survey: &'a Survey,
    pub destination: &'a Destination,
    pub kernel: Option<&'a Kernel>,
    pub set: &'a SavedSet,
    pub wheel_dir: &'a Path,
    pub user: &'a dyn Dialogue,
}

pub struct Restored {
    pub report: RepairReport,
    pub is_new: bool,
    /// Why the project does not work. An environment that was there before has then been put back.
    pub failure: Option<String>,
    pub proof: Option<ProjectProof>,
    pub ported: Vec<String>,
}

/// Declines for the `items`, if there are any.
fn refuse(items: impl IntoIterator<Item = String>, reason: impl FnOnce(String) -> String) -> Result<(), SetupError> {
    let items = Vec::from_iter(items);
    let more = (items.len() > ITEMS_NAMED).then(|| format!("{} more", items.len() - ITEMS_NAMED));
    match listed(items.into_iter().take(ITEMS_NAMED).chain(more)) {
        names if names.is_empty() => Ok(()),
        names => Err(SetupError::Declined(reason(names))),
    }
}

impl Restoration<'_> {
    fn root(&self) -> PathBuf {
        self.host.absolute(&self.project.root).tidied().to_path_buf()
    }

    fn fixer<T>(&self, work: impl FnOnce(Fixer) -> T) -> T {
        work(Fixer::new(self.host, &self.destination.subject(self.subject), self.options.clone(), self.user))
    }

    fn lacking(&self, installed: &Packages) -> Vec<&SavedPackage> {
        let is_there = |saved: &SavedPackage| {
            let is_same = |own| repack::checksum(self.host, own) == saved.checksum;
            let is_in_place = |own| super::origin_of(self.host, own) == self.origin(saved);
            installed
                .get(&saved.name)
                .is_some_and(|own| own.version == saved.version && is_same(own) && is_in_place(own))
        };
        self.set.packages.iter().filter(|saved| !is_there(saved)).collect()
    }

    /// Where a package came from, with the project's present folder in place of its former one.
    fn origin(&self, saved: &SavedPackage) -> Option<Value> {
        let mut origin = saved.origin.clone()?;
        let folder = origin["url"].as_str().and_then(|url| url::Url::parse(url).ok()?.to_file_path().ok());
        if let Some(url) = folder.and_then(|folder| url::Url::from_file_path(self.moved(&folder)).ok()) {
            origin["url"] = url.as_str().into();
        }
        Some(origin)
    }

    fn moved(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.set.root).map_or(path.to_owned(), |inside| self.root().iter().chain(inside).collect())
    }

    fn refuse_misfits(&self, installed: &Packages) -> Result<(), SetupError> {
        let (set, folder) = (self.set, self.wheel_dir.join(FOLDER));
        let python = self.destination.python.as_ref().filter(|python| !python.version.starts_with(&set.python));
        refuse(python.map(|python| python.version.to_string()), |own| {
            format!("the set was saved for Python {}, and the environment has {own}", set.python)
        })?;
        let platform = format!("{} on {}", set.platform.os.pick("Linux", "Windows"), set.platform.arch.name());
        refuse((set.platform != self.host.platform()).then_some(platform), |it| format!("the set was saved for {it}"))?;
        refuse(set.files().filter(|file| !file.is_in(&folder)).map(|file| file.name.clone()), |files| {
            format!("{} lacks a whole copy of {files}", folder.display())
        })?;
        refuse(requirements(self.project).difference(&set.requirements).cloned(), |lines| {
            format!("the set was saved before the project asked for {lines}; {SAVE_AGAIN}")
        })?;
        let has_changed =
            |(file, sum): &(&PathBuf, &u32)| checksum(&self.root().join(file)).is_some_and(|it| it != **sum);
        refuse(set.build_inputs.iter().filter(has_changed).map(|(file, _)| file.display().to_string()), |files| {
            format!("the set was built before the last change to {files}; {SAVE_AGAIN}")
        })?;
        let has_kernel =
            set.versions().any(|(name, _)| name == Kernel::PACKAGE) || installed.get(Kernel::PACKAGE).is_some();
        refuse(self.kernel.filter(|_| !has_kernel).map(|_| Kernel::PACKAGE.to_owned()), |name| {
            format!("--kernel needs {name}, which the set lacks; {SAVE_AGAIN}")
        })?;
        refuse(set.expected.keys().filter(|name| installed.get(name).is_none()).cloned(), |names| {
            format!("the set was saved in an environment that already had {names}, which this one lacks")
        })?;
        let may_move = self.destination.is_projects_own || self.options.allow_version_change;
        let moves = set.versions().filter(|(name, _)| !may_move && !cudamend_repair::is_cuda(name));
        let moves = moves.filter_map(|(name, new)| {
            let old = &installed.get(name)?.version;
            (old.split('+').next() != new.split('+').next()).then(|| format!("{name} {new} in place of {old}"))
        });
        refuse(moves, |moves| format!("it needs {moves}; --allow-version-change allows that"))
    }

    fn new_environment(&self) -> Result<NewEnvironment, SetupError> {
        let (prefix, series) = (self.destination.prefix.clone(), &self.set.python);
        match (&self.set.python_archive, pythons::of_series(self.host, series, false, &self.root())) {
            (_, Some(python)) => Ok(NewEnvironment::from_python(prefix, &python)),
            (Some(file), None) => {
                Ok(NewEnvironment::from_archive(prefix, self.wheel_dir.join(FOLDER).join(&file.name)))
            }
            (None, None) => {
                Err(SetupError::Declined(format!("the set needs Python {series}, which this machine lacks")))
            }
        }
    }

    pub fn propose(&self) -> Result<Proposed, SetupError> {
        let installed = self.destination.packages(self.host);
        self.refuse_misfits(&installed)?;
        let new = match self.destination.python {
            None => Some(self.new_environment()?),
            Some(_) => refuse(self.fixer(|fixer| fixer.refusal())?, |reason| reason).map(|()| None)?,
        };
        let mut actions = new.iter().flat_map(NewEnvironment::actions).collect::<Vec<_>>();
        let (count, folder) = (self.lacking(&installed).len(), self.wheel_dir.display());
        let noun = if count == 1 { "package" } else { "packages" };
        actions.extend((count > 0).then(|| PlanItem::local(format!("installs {count} saved {noun} from {folder}"))));
        let unpacking =
            |toolkit: &SavedFile| PlanItem::local(format!("unpacks {} into cudamend's store", toolkit.name));
        actions.extend(self.set.toolkits.iter().map(unpacking));
        actions.push(PlanItem::local(
            "runs the project's imports as a proof, and ports what they show to be outdated".into(),
        ));
        actions.extend(self.kernel.map(Kernel::action));
        Ok(Proposed { actions, new })
    }

    pub fn carry_out(&self, proposed: &Proposed) -> Result<Restored, SetupError> {
        let (uv, progress) = (cudamend_store::find_uv(self.host), self.user.progress());
        let made = proposed.new.as_ref().map(|new| new.make(self.host, uv.as_deref(), &*progress));
        let is_new = made.transpose()?.unwrap_or(false);
        let (mut failure, mut proof, mut ported) = (None, None, Vec::new());
        let report = self.fixer(|fixer| {
            fixer.install_set(is_new, None, |site| match self.install(site, is_new, &mut proof, &mut ported) {
                // A new environment stays, so that the user can look at it.
                Err(RepairError::Declined(reason)) if is_new => {
                    failure = Some(reason);
                    Ok(())
                }
                outcome => outcome,
            })
        })?;
        Ok(Restored { failure: failure.or(report.reason.clone()), report, is_new, proof, ported })
    }

    /// Makes a staged package what it was when it was saved. The installer has noted our wheel as its origin.
    fn finish_staged(&self, staged: &Path, lacking: &[&SavedPackage]) -> io::Result<()> {
        let packages = Packages::list(self.host, &[staged.into()]);
        for saved in lacking {
            packages.get(&saved.name).map(|it| record_origin(self.host, it, self.origin(saved))).transpose()?;
        }
        for file in self.host.list(staged).iter().filter(|file| file.name().ends_with("_editable.pth")) {
            let text = fs_err::read_to_string(&**file)?;
            // A staged file may be a hard link into the installer's cache.
            fs_err::remove_file(&**file)?;
            fs_err::write(
                &**file,
                String::from_iter(text.lines().map(|it| format!("{}\n", self.moved(it.as_ref()).display()))),
            )?;
        }
        Ok(())
    }

    fn install(
        &self,
        site: &mut SetInstallation,
        is_new: bool,
        last_proof: &mut Option<ProjectProof>,
        ported: &mut Vec<String>,
    ) -> Result<(), RepairError> {
        let (lacking, progress) = (self.lacking(&site.installed()), self.user.progress());
        if !lacking.is_empty() {
            progress.step("installing the saved packages");
            let files: Vec<_> = lacking.iter().map(|it| self.wheel_dir.join(FOLDER).join(&it.wheel.name)).collect();
            let staged = site.stage_files(&files)?;
            self.finish_staged(&staged, &lacking)?;
            let names = self.set.versions().map(|(name, _)| name.to_owned()).chain(self.set.expected.keys().cloned());
            site.adopt(&staged, None, &names.collect())?;
        }
        for toolkit in &self.set.toolkits {
            toolkits::restore(self.host, site.facts(), &self.wheel_dir.join(FOLDER), toolkit)?;
        }
        let is_for_gpu = |consumer: &Consumer| self.set.for_gpu.contains(&consumer.name);
        site.connect(&is_for_gpu)?;
        // The start-up hook is in no wheel, so its stand-ins for the project's own code are worked out again.
        let proof = loop {
            progress.step("proving the project in a new process");
            let proof = self.prove(site, is_new)?;
            match self.port(site, &proof)? {
                Some(summary) if !ported.contains(&summary) => ported.push(summary),
                _ => break last_proof.insert(proof),
            }
        };
        proof.excuse(|failure| self.set.excused.contains(&failure.subject));
        if !proof.passed {
            return Err(RepairError::Declined(proof.obstacle()));
        }
        let is_moot = !cudamend_repair::proof::has_gpu(site.facts());
        site.prove(&|consumer| is_for_gpu(consumer) && !(is_moot && proof.imported.contains(&consumer.module)))?;
        self.kernel.map_or(Ok(()), |kernel| kernel.record(site))
    }

    fn prove(&self, site: &SetInstallation, is_new: bool) -> io::Result<ProjectProof> {
        let (installed, root) = (site.installed(), self.root());
        let mut subjects = Subjects::of(self.host, self.survey, built_from(self.host, &installed, &root));
        subjects.is_of_requirements = subjects.is_empty();
        let modules = subjects.modules.iter().chain(&self.set.modules).map(String::as_str);
        subjects.modules =
            cudamend_core::distinct(modules.chain(self.kernel.map(|_| Kernel::MODULE)).map(str::to_owned));
        subjects.prove(self.host, site.python(), &root, (cudamend_repair::proof::has_gpu(site.facts()), is_new))
    }

    fn port(&self, site: &mut SetInstallation, proof: &ProjectProof) -> Result<Option<String>, RepairError> {
        let outputs = proof.failures.iter().chain(&proof.warnings).map(|failure| &failure.output);
        for failure in outputs.filter_map(|output| cudamend_drift::Failure::read(output)) {
            for frame in failure.frames().into_iter().rev() {
                if let Some(summary) = site.port(frame.file.as_ref(), frame.line as usize, &self.root())? {
                    return Ok(Some(summary));
                }
            }
        }
        Ok(None)
    }
}
