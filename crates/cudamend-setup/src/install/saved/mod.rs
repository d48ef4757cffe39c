//! A proved environment, saved as wheels so that another machine can install it with no network.
//!
//! The wheels are packed from the installed files. They therefore hold what no index has: built extensions, git
//! checkouts and ported sources.

mod repack;
mod restore;
mod toolkits;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use cudamend_core::formats::{Format, FormatError};
use cudamend_core::{Host, HostPath, Platform, Version, without_secrets};
use cudamend_inventory::read::hook::hook_settings;
use cudamend_inventory::read::packages::{Distribution, Packages};
use cudamend_project::{Need, Origin, Project};
use cudamend_repair::{LockedJournal, NewEnvironment, journal_root, source_files};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::restore::{Restoration, Restored};
use super::sync::{BUILD_INPUTS, built_from, origin_of};
use super::{Outcome, Setup, is_for_gpu};
use crate::SetupError;
use crate::source::Place;

/// Inside the user's `--wheel-dir`, where wheels of the same names may be the user's own.
const FOLDER: &str = "cudamend-set";
const MANIFEST: &str = "set.json";

#[derive(Serialize, Deserialize)]
pub struct SavedSet {
    /// The series, such as 3.10.
    pub python: Version,
    platform: Platform,
    /// Where the project lay. Editable packages name that folder.
    root: PathBuf,
    /// What the project asked for.
    requirements: BTreeSet<String>,
    /// The checksum of each source file that a build has read, by its path from `root`.
    build_inputs: BTreeMap<PathBuf, u32>,
    packages: Vec<SavedPackage>,
    /// The version of each package of the set that the environment had before, and that is not saved.
    expected: BTreeMap<String, String>,
    /// The Python, where it was fetched for this environment.
    python_archive: Option<SavedFile>,
    #[serde(default)]
    toolkits: Vec<SavedFile>,
    /// The frameworks and add-ons that are meant to use the GPU.
    for_gpu: Vec<String>,
    /// The modules that the proof loaded.
    modules: Vec<String>,
    /// The modules and scripts whose failures were only warnings.
    excused: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedPackage {
    name: String,
    version: String,
    wheel: SavedFile,
    /// Tells two builds of one version apart.
    checksum: u32,
    /// Its `direct_url.json`.
    origin: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedFile {
    name: String,
    size: u64,
}

impl Format for SavedSet {
    const KIND: &'static str = "saved set of wheels";
    const VERSION: u32 = 1;

    fn objection(&self) -> Option<String> {
        let is_plain = |name: &str| matches!(Vec::from_iter(Path::new(name).components())[..], [Component::Normal(_)]);
        self.files().find(|file| !is_plain(&file.name)).map(|file| format!("`{}` is outside its folder", file.name))
    }
}

impl SavedFile {
    /// The file appears whole or not at all.
    fn write(
        folder: &Path,
        name: String,
        fill: impl FnOnce(&mut BufWriter<fs_err::File>) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (path, draft) = (folder.join(&name), folder.join(format!("{name}.new")));
        let mut file = BufWriter::new(fs_err::File::create(&draft)?);
        let written = fill(&mut file).and_then(|()| file.flush());
        drop(file);
        written.and_then(|()| fs_err::rename(&draft, &path)).inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
        Ok(Self { name, size: path.metadata()?.len() })
    }

    fn is_in(&self, folder: &Path) -> bool {
        folder.join(&self.name).metadata().is_ok_and(|file| file.len() == self.size)
    }
}

/// What a project asks for, in a form that does not depend on where it lies.
fn requirements(project: &Project) -> BTreeSet<String> {
    let line = |need: &Need| {
        let extras = if need.extras.is_empty() { String::new() } else { format!("[{}]", need.extras.join(",")) };
        match &need.origin {
            Origin::Wheel { address, .. } | Origin::Remote(address) => format!("{address}{extras}"),
            Origin::Folder { path, .. } => format!("./{path}{extras}"),
            Origin::Index(_) | Origin::Conda { .. } => format!("{}{extras}{}", need.name, need.range),
        }
    };
    let locked = project.lock.iter().flat_map(|lock| &lock.packages).filter(|locked| !locked.is_local);
    let locked = locked.map(|it| it.address.clone().unwrap_or(format!("{}=={}", it.name, it.version)));
    project.needs().map(line).chain(locked).map(|line| without_secrets(&line).into_owned()).collect()
}

/// Files are compared by content, since a new checkout has new times.
fn checksum(file: &Path) -> Option<u32> {
    Some(crc32fast::hash(&std::fs::read(file).ok()?))
}

/// The files that the build of a folder has read, by their path from `root`. An editable package uses its Python files
/// in place.
fn build_inputs(root: &Path, folder: &Path, is_editable: bool) -> io::Result<BTreeMap<PathBuf, u32>> {
    let is_input = |file: &PathBuf| match file.extension().and_then(|ending| ending.to_str()) {
        Some("py") => !is_editable || file.ends_with("setup.py"),
        Some("cfg" | "toml") => file.ends_with("setup.cfg") || file.ends_with("pyproject.toml"),
        ending => ending.is_some_and(|ending| BUILD_INPUTS.contains(&ending)),
    };
    let files = source_files(folder)?.into_iter().filter(is_input).map(|file| HostPath::from(folder.join(file)));
    Ok(files.filter_map(|file| Some((file.relative_to(root), checksum(&file)?))).collect())
}

impl SavedSet {
    /// The set in a `--wheel-dir`, if there is one.
    pub fn read(wheel_dir: &Path) -> Result<Option<Self>, FormatError> {
        let file = wheel_dir.join(FOLDER).join(MANIFEST);
        file.exists().then(|| Self::load(&file)).transpose()
    }

    /// The name and the version of each saved package.
    pub fn versions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.packages.iter().map(|package| (package.name.as_str(), package.version.as_str()))
    }

    pub fn size(&self) -> u64 {
        self.files().map(|file| file.size).sum()
    }

    fn files(&self) -> impl Iterator<Item = &SavedFile> {
        self.packages.iter().map(|package| &package.wheel).chain(&self.python_archive).chain(&self.toolkits)
    }

    /// What the next machine must have, in words. Empty if the set holds everything.
    pub fn prerequisites(&self) -> Vec<String> {
        let python = self.python_archive.is_none().then(|| format!("Python {}", self.python));
        let packages = (!self.expected.is_empty()).then(|| {
            format!("the packages that this environment had before, {} of which are used", self.expected.len())
        });
        python.into_iter().chain(packages).collect()
    }
}

impl Setup<'_> {
    /// Saves what a successful installation has left. `project` is as its files stand now.
    pub fn save(&self, outcome: &Outcome, project: &Project, wheel_dir: &Path) -> Result<SavedSet, SetupError> {
        let (host, folder, root) = (self.host, wheel_dir.join(FOLDER), &self.resolver.root);
        let python = outcome.report.facts.python.as_ref().ok_or(cudamend_repair::RepairError::NoPython)?;
        let earlier = SavedSet::read(wheel_dir).map_err(io::Error::other)?;
        let is_reusable = |set: &&SavedSet| set.root == *root && python.version.starts_with(&set.python);
        let reusable = earlier.as_ref().filter(is_reusable);
        self.user.progress().step(&format!("saving the packages in {}", folder.display()));
        fs_err::create_dir_all(&folder)?;

        // A shared environment, such as Colab's, has hundreds of packages that the next machine has too.
        let journal = LockedJournal::read(&journal_root(python))?;
        let files = journal.repairs.iter().flat_map(|repair| &repair.steps).flat_map(|step| &step.files);
        let records = files.filter(|file| file.path.ends_with("RECORD"));
        let ours: BTreeSet<_> = records.map(|file| journal_root(python).join(&file.path)).collect();
        let is_saved = |package: &&Distribution| {
            let record = package.metadata.join("RECORD").to_path_buf();
            record.exists()
                && !package.is_from_conda(host)
                && (self.destination.is_projects_own || ours.contains(&record))
        };
        let mut packages = Vec::new();
        for package in Packages::list(host, std::slice::from_ref(&python.site)).all.iter().filter(is_saved) {
            let (name, version, checksum) =
                (package.name.clone(), package.version.clone(), repack::checksum(host, package));
            let mut kept = reusable.iter().flat_map(|set| &set.packages);
            let is_same = |it: &&SavedPackage| (&it.name, &it.version, it.checksum) == (&name, &version, checksum);
            let wheel = match kept.find(is_same).filter(|kept| kept.wheel.is_in(&folder)) {
                Some(kept) => kept.wheel.clone(),
                None => SavedFile::write(&folder, repack::file_name(host, package), |file| {
                    repack::write(host, python, package, file)
                })?,
            };
            packages.push(SavedPackage { name, version, wheel, checksum, origin: origin_of(host, package) });
        }
        let python_archive = NewEnvironment::has_own_python(&python.prefix).then(|| {
            self.user.progress().step(&format!("saving Python {}", python.version));
            SavedFile::write(&folder, "python.tar".to_owned(), |file| {
                NewEnvironment::archive_python(&python.prefix, file)
            })
        });

        let installed = self.destination.packages(host);
        let unsaved = outcome.plan.packages.iter().filter(|planned| packages.iter().all(|it| it.name != planned.name));
        // A later `fix` may have connected a package that the project was not seen to use on the GPU.
        let hooked = hook_settings(host, &python.site).map_err(io::Error::other)?.entries;
        let is_hooked = |name: &String| hooked.iter().any(|entry| entry.package == *name);
        let consumers =
            outcome.report.facts.consumers.iter().filter(|it| is_for_gpu(&outcome.plan, it) || is_hooked(&it.name));
        let proof = outcome.proof.clone().unwrap_or_default();
        let mut set = SavedSet {
            python: Version::new(&[3, python.version.minor()]),
            platform: host.platform(),
            root: root.clone(),
            requirements: requirements(project),
            build_inputs: BTreeMap::new(),
            expected: unsaved
                .filter_map(|it| Some((it.name.clone(), installed.get(&it.name)?.version.clone())))
                .collect(),
            packages,
            python_archive: python_archive.transpose()?,
            toolkits: toolkits::save(python, &hooked, &folder)?,
            for_gpu: consumers.map(|consumer| consumer.name.clone()).collect(),
            modules: proof.modules,
            excused: proof.warnings.into_iter().map(|warning| warning.subject).collect(),
        };
        for source in outcome.plan.sources.iter().filter(|source| matches!(source.place, Place::Folder { .. })) {
            let origin = built_from(host, &installed, &source.files.folder).and_then(|it| origin_of(host, it));
            let is_editable = origin.is_some_and(|origin| origin["dir_info"]["editable"] == true);
            set.build_inputs.extend(build_inputs(root, &source.files.folder, is_editable)?);
        }
        set.save(&folder.join(MANIFEST))?;
        let is_outdated = |old: &&SavedFile| old.is_in(&folder) && set.files().all(|new| new.name != old.name);
        for file in earlier.iter().flat_map(SavedSet::files).filter(is_outdated) {
            fs_err::remove_file(folder.join(&file.name))?;
        }
        Ok(set)
    }
}
