//! What would be installed, and why each version is the one that it is.

use std::path::Path;

use cudamend_core::{Version, has_secrets, without_secrets};
use cudamend_diagnosis::project::{Basis, Change, Mending, SourcePackage};
use cudamend_installer::{GitAddress, Limit, ResolveRequest, ResolvedPackage, ResolvedSet};
use schemars::JsonSchema;
use serde::Serialize;
use toml::{Table, Value};

use crate::Resolver;
use crate::source::{Place, Source};

#[derive(Clone)]
pub struct Plan {
    /// The GPU builds, the changes to the project's own requirements, and the edits that would say them.
    pub mending: Mending,
    /// Every package that an index serves.
    pub packages: Vec<Package>,
    /// Packages that no line of the project pins, and that go past its date or leave its lock.
    pub forced: Vec<Change>,
    /// Packages that the project imports and does not declare.
    pub added: Vec<Change>,
    /// What else the user should know.
    pub notes: Vec<String>,
    pub(crate) request: ResolveRequest,
    pub(crate) set: ResolvedSet,
    pub(crate) sources: Vec<Source>,
    /// The limits of its packages that the set does not meet. `notes` names them.
    pub(crate) broken: Vec<Limit>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "PlannedPackage")]
pub struct Package {
    pub name: String,
    pub version: String,
    pub basis: Basis,
    /// The day on which its file was published; null if the index does not say.
    pub published: Option<String>,
}

impl Plan {
    pub fn python(&self) -> &Version {
        &self.mending.selection.python
    }

    /// The name and the version of each package that an index serves.
    pub fn versions(&self) -> Vec<(String, String)> {
        self.packages.iter().map(|package| (package.name.clone(), package.version.clone())).collect()
    }

    /// Whether anything is built.
    pub fn builds(&self) -> bool {
        !self.sources.is_empty()
    }

    /// Each package that an index serves, or that is named by the address of a wheel, as a requirement on just that.
    pub fn requirements(&self) -> Vec<String> {
        let line = |package: &ResolvedPackage| match package.address().filter(|_| package.is_direct()) {
            Some(address) => format!("{} @ {}", package.name, without_secrets(address)),
            None => format!("{}=={}", package.name, package.version),
        };
        self.set.packages.iter().map(line).collect()
    }

    /// Each repository at its commit, each archive and each folder.
    pub fn source_packages(&self) -> Vec<SourcePackage> {
        let package = |source: &Source| {
            let requirement = match &source.place {
                Place::Index => return None,
                Place::Address { address, .. } => address.clone(),
                Place::Folder { .. } => source.files.folder.display().to_string(),
            };
            let is_editable = source.place == Place::Folder { is_editable: true };
            Some(SourcePackage { requirement, is_editable, compiles_cuda: source.files.needs_own_build() })
        };
        self.sources.iter().filter_map(package).collect()
    }

    /// The set as a `pylock.toml` in the project's folder. `None` if that would hold a secret, or a package that
    /// is only in the environment.
    pub fn lock(&self, resolver: &Resolver) -> Option<String> {
        let (root, secrets) = (&resolver.root, resolver.secrets());
        let (platform, python) = (self.request.platform, self.python());
        let system = platform.os.pick("linux", "win32");
        let machine = platform.os.pick(platform.arch.name(), "AMD64");
        let marker =
            format!("sys_platform == '{system}' and platform_machine == '{machine}' and python_version == '{python}'");
        let mut lock: Table = ResolvedSet::lock_of(&self.set.packages).parse().ok()?;
        let packages = lock.get_mut("packages")?.as_array_mut()?;
        packages.extend(self.sources.iter().filter_map(|source| entry_of(source, root)));
        for package in packages.iter_mut().filter_map(Value::as_table_mut) {
            package.insert("marker".to_owned(), marker.as_str().into());
        }
        lock.insert("environments".to_owned(), vec![marker].into());
        let text = lock.to_string();
        let has_files = !self.set.packages.iter().any(ResolvedPackage::is_installed);
        (has_files && !has_secrets(&text) && secrets.iter().all(|secret| !text.contains(secret))).then_some(text)
    }
}

/// A lock's entry for a package that is not on an index.
fn entry_of(source: &Source, root: &Path) -> Option<Value> {
    let name = source.name.as_deref()?;
    let entry = match &source.place {
        Place::Index => return None,
        Place::Folder { is_editable } => {
            let inside = source.files.folder.strip_prefix(root).unwrap_or(&source.files.folder);
            let path = Path::new(".").join(inside).display().to_string().replace('\\', "/");
            toml::toml! { name = name directory = { path = path, editable = (*is_editable) } }
        }
        Place::Address { address, hashes } => match GitAddress::parse(address) {
            Some(git) => {
                let (url, commit) = (git.url(), git.commit()?);
                let mut vcs = toml::toml! { type = "git" url = url commit-id = commit };
                vcs.extend(git.subdirectory().map(|folder| ("subdirectory".to_owned(), folder.into())));
                toml::toml! { name = name vcs = vcs }
            }
            None => {
                let pairs = hashes.iter().take(1).filter_map(|hash| hash.split_once(':'));
                let (url, hashes) =
                    (address.as_str(), Table::from_iter(pairs.map(|(kind, it)| (kind.into(), it.into()))));
                toml::toml! { name = name archive = { url = url, hashes = hashes } }
            }
        },
    };
    Some(entry.into())
}
