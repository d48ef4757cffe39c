//! The environment that failed: its sources, and the package that each file belongs to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::requirement::markers;
use cudamend_core::{Host, HostPath, Version, distinct, enclosing};
use cudamend_inventory::read::packages::{Distribution, Packages, record_fields};
use cudamend_inventory::read::python::{self, Environment, PythonError};
use pep508_rs::Requirement;

use crate::python::{Files, Reader};

pub struct InstalledPackage {
    pub name: String,
    /// Without its local part.
    pub version: pep440_rs::Version,
    /// False for what came from a folder, a repository or an address: the index's package of that name may be another.
    pub is_from_index: bool,
    pub is_from_conda: bool,
    /// The folder that it was installed from.
    pub folder: Option<PathBuf>,
    distribution: Distribution,
}

impl std::fmt::Display for InstalledPackage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.name, self.version)
    }
}

pub struct Installed<'h> {
    host: &'h dyn Host,
    environment: Environment,
    packages: Vec<InstalledPackage>,
    /// `sys.path` less the standard library, with the folders of editable packages.
    roots: Vec<HostPath>,
    owners: RefCell<BTreeMap<String, Option<usize>>>,
}

fn package(host: &dyn Host, distribution: Distribution) -> Option<InstalledPackage> {
    let origin = host.read(&distribution.metadata.join("direct_url.json"));
    let origin = origin.and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
    let folder = origin.as_ref().filter(|origin| origin.get("dir_info").is_some());
    let folder = folder.and_then(|origin| url::Url::parse(origin["url"].as_str()?).ok()?.to_file_path().ok());
    // conda records the folder that it built in.
    let is_from_conda = distribution.is_from_conda(host);
    Some(InstalledPackage {
        name: distribution.name.clone(),
        version: distribution.version.parse::<pep440_rs::Version>().ok()?.without_local(),
        is_from_index: origin.is_none() || is_from_conda,
        is_from_conda,
        folder: folder.filter(|_| !is_from_conda),
        distribution,
    })
}

impl<'h> Installed<'h> {
    pub fn read(host: &'h dyn Host, interpreter: &HostPath) -> Result<Self, PythonError> {
        let environment = python::read(host, interpreter)?;
        let listed = Packages::list(host, &environment.search_path).all;
        let packages: Vec<_> = listed.into_iter().filter_map(|distribution| package(host, distribution)).collect();
        let folders = packages.iter().filter_map(|package| package.folder.as_deref());
        let folders = folders.flat_map(|folder| [folder.join("src").into(), folder.into()]);
        let roots = distinct(environment.search_path.iter().cloned().chain(folders));
        Ok(Self { host, environment, packages, roots, owners: RefCell::default() })
    }

    pub fn python(&self) -> &Version {
        &self.environment.python.version
    }

    pub fn packages(&self) -> &[InstalledPackage] {
        &self.packages
    }

    pub fn get(&self, name: &str) -> Option<&InstalledPackage> {
        self.packages.iter().find(|package| package.name == name)
    }

    /// What a package requires here, without its extras.
    pub fn requirements(&self, package: &InstalledPackage) -> Vec<Requirement> {
        let markers = markers(self.host.platform(), self.python());
        let applies = |it: &Requirement| markers.as_ref().is_some_and(|markers| it.evaluate_markers(markers, &[]));
        self.declared(package).into_iter().filter(applies).collect()
    }

    /// All that a package's metadata names, with its extras.
    pub(crate) fn declared(&self, package: &InstalledPackage) -> Vec<Requirement> {
        package.distribution.requirements(self.host, |_| true)
    }

    /// The path of a file from the site-packages that holds it.
    pub(crate) fn in_site(&self, file: &Path) -> Option<String> {
        let real = |path: &Path| self.host.real_path(path).unwrap_or_else(|| path.into());
        let within = |site: &HostPath| {
            // A module that Cython has compiled names its source by the path within the package.
            if file.is_relative() && !self.host.exists(file) && self.host.is_file(&Path::new(&**site).join(file)) {
                return Some(file.to_owned());
            }
            Some(real(file.parent()?).strip_prefix(&*real(site)).ok()?.join(file.file_name()?))
        };
        Some(self.environment.sites.iter().find_map(within)?.to_string_lossy().replace('\\', "/"))
    }

    pub(crate) fn is_standard(&self, file: &str) -> bool {
        let real = |path: &Path| self.host.real_path(path);
        let is_within =
            real(file.as_ref()).zip(real(&self.environment.stdlib)).is_some_and(|(file, it)| file.starts_with(&it));
        is_within && self.in_site(file.as_ref()).is_none()
    }

    pub(crate) fn is_standard_module(&self, module: &str) -> bool {
        let (top, stdlib) = (module.split('.').next().unwrap_or_default(), &self.environment.stdlib);
        self.host.is_file(&stdlib.join(format!("{top}.py"))) || self.host.is_file(&stdlib.join(top).join("__init__.py"))
    }

    pub fn owner_of_file(&self, file: &Path) -> Option<&InstalledPackage> {
        let Some(path) = self.in_site(file) else {
            // A script beside an editable package is no part of it.
            let is_in_package = self.host.is_file(&file.with_file_name("__init__.py"));
            let holds = |package: &&InstalledPackage| package.folder.as_ref().is_some_and(|it| file.starts_with(it));
            return self.packages.iter().filter(|_| is_in_package).filter(holds).max_by_key(|it| it.folder.clone());
        };
        let lists_it = |package: &InstalledPackage| {
            let lines = package.distribution.record_lines(self.host, &[&path]).unwrap_or_default();
            lines.lines().filter_map(record_fields).any(|(listed, ..)| listed == path)
        };
        let found =
            *self.owners.borrow_mut().entry(path.clone()).or_insert_with(|| self.packages.iter().position(lists_it));
        self.packages.get(found?)
    }

    /// The owner of a module, or of the nearest package around it that exists.
    pub(crate) fn owner_of_module(&self, module: &str) -> Option<&InstalledPackage> {
        let reader = Reader::new(self);
        self.owner_of_file(&self.locate(&enclosing(module).find_map(|module| reader.any_file(module))?)?)
    }

    /// Whether a package around a module is installed. A namespace such as `google` belongs to no one package.
    pub(crate) fn has_part_of(&self, module: &str) -> bool {
        let is_there =
            |path: String| ["/__init__.py", ".py"].iter().any(|end| self.locate(&format!("{path}{end}")).is_some());
        enclosing(module).any(|module| is_there(module.replace('.', "/")))
    }

    fn locate(&self, path: &str) -> Option<HostPath> {
        self.roots.iter().map(|root| root.join(path)).find(|file| self.host.exists(file))
    }

    pub(crate) fn text(&self, file: &str) -> String {
        self.host.read_text(file.as_ref()).unwrap_or_default()
    }

    /// The modules under a top-level one whose source holds `text`.
    pub(crate) fn modules_holding(&self, top: &str, text: &str) -> Vec<String> {
        let finder = memchr::memmem::Finder::new(text);
        let (mut pending, mut found) = (vec![top.to_owned(), format!("{top}.py")], Vec::new());
        while let Some(path) = pending.pop() {
            match path.strip_suffix(".py") {
                Some(stem) if self.read(&path).is_ok_and(|bytes| finder.find(&bytes).is_some()) => {
                    found.push(stem.trim_end_matches("/__init__").replace('/', "."));
                }
                None if !path.contains('.') && !path.ends_with("__pycache__") => {
                    pending.extend(self.list(&path).iter().map(|name| format!("{path}/{name}")));
                }
                _ => {}
            }
        }
        found.sort_by_key(|module| module.matches('.').count());
        found
    }
}

impl Files for Installed<'_> {
    fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.roots.iter().flat_map(|root| self.host.list(&root.join(folder)));
        entries.map(|entry| entry.name().into_owned()).collect()
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(self.locate(path).and_then(|file| self.host.read(&file)).ok_or(io::ErrorKind::NotFound)?)
    }
}
