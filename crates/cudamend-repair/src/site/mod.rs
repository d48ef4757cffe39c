//! The environment as an installation goes on: what it holds now, and what must stay as it is.

mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cudamend_core::host::driver::Gpu;
use cudamend_core::{Code, Purpose};
use cudamend_diagnosis::rules::{Fault, judge};
use cudamend_inventory::facts::{Facts, Python};
use cudamend_inventory::read::packages::Packages;
use cudamend_inventory::read::python;
use cudamend_plan::Current;
use cudamend_store::{Installer, Store};
use tempfile::TempDir;

pub(crate) use self::target::Target;
use crate::needs::{Needs, meets};
use crate::{Fixer, RepairError, RepairReport};

pub(crate) struct Site<'a> {
    pub fixer: &'a Fixer<'a>,
    pub python: &'a Python,
    pub facts: Facts,
    pub faults: Vec<Fault>,
    pub target: Target,
    pub needs: Needs<'a>,
    pub installer: Installer,
    /// The user's store. Nothing that a build needs is needed afterwards, so none of it goes into the environment.
    pub store: Store,
    pub with_dependencies: bool,
    pub wheel_dir: Option<PathBuf>,
    /// Whether the whole set has been resolved already, so that a package's own requirements are not followed.
    pub is_resolved: bool,
    /// The packages that this run has installed.
    pub changed: BTreeSet<String>,
    /// Packages already attempted, which breaks dependency cycles.
    pub attempted: BTreeSet<String>,
    /// The versions that the installer would have taken of frameworks that other packages need.
    pub near: BTreeMap<String, Current>,
    /// What was installed at the start, less what the user has named because it is broken.
    pub held: BTreeSet<String>,
    own_pip: TempDir,
}

impl<'a> Site<'a> {
    pub fn new(fixer: &'a Fixer<'a>, python: &'a Python, now: &RepairReport) -> Result<Self, RepairError> {
        let own_pip = tempfile::tempdir()?;
        let installer = fixer.installer(python).ok_or(RepairError::NoInstaller)?;
        let installer = installer.able_to_resolve(own_pip.path(), fixer.options.offline)?;
        let mut site = Self {
            fixer,
            python,
            facts: now.facts.clone(),
            faults: now.faults.clone(),
            target: Target::of(fixer.host, &now.facts, python),
            needs: Needs::new(fixer.host, python),
            store: fixer.store(&now.facts, None, false).with_installer(installer.clone()),
            installer,
            with_dependencies: true,
            wheel_dir: None,
            is_resolved: false,
            changed: BTreeSet::new(),
            attempted: BTreeSet::new(),
            near: BTreeMap::new(),
            held: BTreeSet::new(),
            own_pip,
        };
        site.held = site.installed().all.into_iter().map(|package| package.name).collect();
        let mut facts = site.facts.clone();
        site.assume_gpus(&mut facts);
        site.facts = facts;
        Ok(site)
    }

    /// Takes the environment's own installer in place of the one that planned, once the user has agreed.
    pub fn renew_installer(&mut self) -> Result<(), RepairError> {
        let installer = self.fixer.installer(self.python).ok_or(RepairError::NoInstaller)?;
        self.installer = installer.able_to_resolve(self.own_pip.path(), self.fixer.options.offline)?;
        self.store = self.fixer.store(&self.facts, None, false).with_installer(self.installer.clone());
        Ok(())
    }

    /// Where the GPUs are known from `TORCH_CUDA_ARCH_LIST` alone.
    pub fn assume_gpus(&self, facts: &mut Facts) {
        if facts.driver.gpus.is_empty() {
            let gpu = |capability: &cudamend_core::Capability| Gpu {
                name: capability.to_string(),
                capability: Some(*capability),
                uuid: None,
            };
            facts.driver.assume(facts.os(), &Vec::from_iter(self.target.gpus.iter().map(gpu)), None);
        }
    }

    /// Reads the environment again.
    pub fn note_changes(&mut self, installed: impl IntoIterator<Item = String>) -> Result<(), RepairError> {
        self.changed.extend(installed);
        self.facts = self.fixer.suppose(&self.facts, cudamend_core::Host::variables(self.fixer.host))?;
        self.faults = judge(&self.facts, Purpose::Run);
        self.target = Target::of(self.fixer.host, &self.facts, self.python);
        Ok(())
    }

    /// All that the interpreter sees, also in the Python that a venv was made from.
    pub fn installed(&self) -> Packages {
        let environment = python::read(self.fixer.host, &self.python.executable).ok();
        Packages::list(
            self.fixer.host,
            &environment.map_or_else(|| vec![self.python.site.clone()], |it| it.search_path),
        )
    }

    /// Whether a package's version is not to change.
    pub fn must_stay(&self, name: &str) -> bool {
        self.held.contains(name) && !self.fixer.options.allow_version_change
    }

    /// The installed versions of some packages, as constraints.
    pub fn pins_of(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let (installed, mut seen) = (self.installed(), BTreeSet::new());
        let first = installed.all.iter().filter(|package| is_wanted(&package.name) && seen.insert(&package.name));
        let readable = first.filter(|package| package.version.parse::<pep440_rs::Version>().is_ok());
        readable.map(|package| format!("{}=={}", package.name, package.version)).collect()
    }

    /// Whether an installed package is the wrong build, which only another can mend.
    pub fn is_broken(&self, name: &str) -> bool {
        use Code::*;
        let Some(consumer) = self.facts.consumers.iter().find(|it| it.package == name || it.name == name) else {
            return false;
        };
        let is_its =
            |fault: &&Fault| fault.finding.is_error() && fault.finding.package.as_ref() == Some(&consumer.name);
        let is_the_build = |fault: &Fault| {
            matches!(fault.finding.code, ExtensionMismatch | ArchUnsupported | PtxTooNew | DriverTooOld | FileCorrupt)
        };
        let is_twin_of_torch = consumer.cuda.zip(self.target.torch.as_ref().and_then(|torch| torch.cuda));
        consumer.cpu_only.is_some()
            || self.faults.iter().filter(is_its).any(is_the_build)
            || (consumer.is_add_on && is_twin_of_torch.is_some_and(|(own, torch)| own.major != torch.major))
    }

    /// Whether an installed package asks for another torch.
    pub fn has_unmet_pin(&self, name: &str) -> bool {
        let installed = self.installed();
        let needs = installed.get(name).map(|package| self.needs.of(package, &[])).unwrap_or_default();
        let mut on_torch = needs.iter().filter(|needed| needed.name.as_ref() == "torch");
        on_torch.any(|needed| installed.get("torch").is_some_and(|torch| !meets(torch, needed)))
    }

    pub fn save_wheel(&self, wheel: &Path) -> Result<(), RepairError> {
        let Some(folder) = self.wheel_dir.as_ref().filter(|_| !self.fixer.options.dry_run) else { return Ok(()) };
        fs_err::create_dir_all(folder)?;
        let copy = tempfile::Builder::new().make_in(folder, |path| fs_err::copy(wheel, path))?;
        let path = folder.join(wheel.file_name().unwrap_or_default());
        // A file of that name may be the user's own, or for another GPU.
        match copy.persist_noclobber(&path) {
            Ok(_) => self.fixer.step(&format!("saved {}", path.display())),
            Err(_) if path.exists() => {
                self.fixer.step(&format!("left {} as it is: remove it to save this one", path.display()))
            }
            Err(error) => return Err(error.error.into()),
        }
        Ok(())
    }
}
