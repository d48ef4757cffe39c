//! The store, and how a toolkit gets into it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use cudamend_core::formats::store::{ENTRY_FILE, Entry, TOOLKITS_FOLDER};
use cudamend_core::formats::{Format, FormatError};
use cudamend_core::{Component, CudaVersion, FolderLock, Platform, distinct, listed};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::download::{Network, Remote};
use crate::offer::{Download, cudnn_among};
use crate::source::conda;
use crate::upkeep::{discard, is_unfinished};
use crate::{Installer, Mirrors, Offer, Patience, Progress, StoreError, gcc, layout, unpack::unpack};

/// Holds nothing that cannot be fetched again.
pub(crate) const CACHE_FOLDER: &str = "cudamend-cache";
/// Stands in a toolkit's folder until its record does. The store may be a folder of the user's choice, so a folder
/// with neither file is someone else's, and is never touched.
pub(crate) const UNFINISHED_FILE: &str = "cudamend.unfinished";

pub struct Store {
    root: PathBuf,
    pub(crate) offline: bool,
    installer: Option<Installer>,
    pub(crate) mirrors: Mirrors,
    pub(crate) platform: Platform,
    pub(crate) is_jetson: bool,
    patience: Patience,
    pub(crate) nearby_site: Option<PathBuf>,
    pub(crate) forgets_absent: bool,
    network: OnceLock<Network>,
    passing_index: OnceLock<TempDir>,
}

impl Store {
    pub fn new(root: PathBuf, offline: bool, installer: Option<Installer>) -> Self {
        Self {
            root: std::path::absolute(&root).unwrap_or(root),
            offline,
            installer,
            mirrors: Mirrors::from_variables(),
            platform: Platform::CURRENT,
            patience: Patience::from_variables(),
            is_jetson: false,
            nearby_site: None,
            forgets_absent: false,
            network: OnceLock::new(),
            passing_index: OnceLock::new(),
        }
    }

    pub fn with_mirrors(self, mirrors: Mirrors, patience: Patience) -> Self {
        Self { mirrors, patience, ..self }
    }

    pub fn with_installer(self, installer: Installer) -> Self {
        Self { installer: Some(installer), ..self }
    }

    /// Takes NVIDIA's archives for Jetson boards, where those differ from the ones for Arm servers.
    pub fn on_jetson(self, is_jetson: bool) -> Self {
        Self { is_jetson, ..self }
    }

    /// Chooses sources and archives as for another system.
    pub fn for_platform(self, platform: Platform) -> Self {
        Self { platform, ..self }
    }

    /// Also counts the hook in `site` as a possible user. An environment that was moved or copied is not on the list.
    pub fn beside(self, site: Option<PathBuf>) -> Self {
        Self { nearby_site: site, ..self }
    }

    /// Takes the environments that are not there for deleted.
    pub fn forgetting_absent(self, forgets: bool) -> Self {
        Self { forgets_absent: forgets, ..self }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Fetches a toolkit for a repair, and gives its root. `clean` removes it once no repair uses it.
    pub fn install(&self, offer: &Offer, progress: Arc<dyn Progress>) -> Result<PathBuf, StoreError> {
        let root = self.fetched_root(&offer.entry);
        let _lock = self.lock(&*progress)?;
        if !self.holds(&offer.entry) {
            self.install_at(&root, offer, &*progress)?;
        }
        Ok(root)
    }

    /// Adds to the user's own toolkit of the offer's release, and gives its root. `clean` leaves that alone.
    pub fn install_for_user(&self, offer: &Offer, progress: &dyn Progress) -> Result<PathBuf, StoreError> {
        let root = self.users_root(offer.entry.cuda);
        let _lock = self.lock(progress)?;
        // Another run may have done the work while this one waited.
        if !self.users_components(offer.entry.cuda).is_superset(&offer.entry.components) {
            self.install_at(&root, offer, progress)?;
        }
        Ok(root)
    }

    /// The record of the user's own toolkit of a release.
    pub fn users_entry(&self, cuda: CudaVersion) -> Result<Entry, FormatError> {
        Entry::load(&self.users_root(cuda).join(ENTRY_FILE))
    }

    /// The components that the user's own toolkit of a release was given and still has.
    pub fn users_components(&self, cuda: CudaVersion) -> BTreeSet<Component> {
        let recorded = self.users_entry(cuda).map(|entry| entry.components).unwrap_or_default();
        &recorded & &self.components_at(&self.users_root(cuda))
    }

    /// Where `toolkit install` puts a release.
    pub fn users_root(&self, cuda: CudaVersion) -> PathBuf {
        self.root.join(TOOLKITS_FOLDER).join(users_toolkit_name(cuda))
    }

    fn fetched_root(&self, entry: &Entry) -> PathBuf {
        let names: Vec<_> = entry.components.iter().map(|component| component.name()).collect();
        let digest = Sha256::digest(format!("{} {}", names.join(" "), entry.packages.join(" ")));
        self.root.join(TOOLKITS_FOLDER).join(format!("cuda-{}-{}", entry.cuda, hex::encode(&digest[..4])))
    }

    /// Whether this very toolkit has been fetched, and nothing has been deleted from it since.
    pub(crate) fn holds(&self, entry: &Entry) -> bool {
        let root = self.fetched_root(entry);
        root.join(ENTRY_FILE).exists() && self.components_at(&root).is_superset(&entry.components)
    }

    /// The components whose files are in a toolkit now.
    pub fn components_at(&self, root: &Path) -> BTreeSet<Component> {
        layout::components(&layout::files(root).unwrap_or_default())
    }

    fn install_at(&self, root: &Path, offer: &Offer, progress: &dyn Progress) -> Result<(), StoreError> {
        self.check_space(offer.disk_bytes)?;
        self.build(root, &offer.entry, |scratch| self.fill(root, scratch, offer, progress))
    }

    /// Lets `fill` add to the toolkit at `root`, checks the result against `entry`, and only then records it.
    /// `fill` is given a scratch folder, and gives the packages that it used.
    pub(crate) fn build(
        &self,
        root: &Path,
        entry: &Entry,
        fill: impl FnOnce(&Path) -> Result<Vec<String>, StoreError>,
    ) -> Result<(), StoreError> {
        let record = root.join(ENTRY_FILE);
        let earlier = record.exists().then(|| Entry::load(&record)).transpose()?;
        let scratch = self.root.join(CACHE_FOLDER).join("unpacked");
        remove_folder(&scratch)?;
        if earlier.is_none() {
            if root.exists() && !is_unfinished(root) {
                return Err(StoreError::NotOurs(root.to_owned()));
            }
            discard(root)?;
            make_shared_folder(root)?;
            fs_err::write(root.join(UNFINISHED_FILE), "")?;
        }
        let before = layout::files(root)?;
        // An addition that was killed may have left part of a component, which must not be recorded as whole.
        let unrecorded =
            earlier.as_ref().map(|old| &(&layout::components(&before) - &old.components) - &entry.components);
        let outcome = fill(&scratch).and_then(|packages| {
            layout::finish(root)?;
            let components = &self.components_at(root) - &unrecorded.unwrap_or_default();
            let absent: Vec<_> = entry.components.difference(&components).map(|component| component.title()).collect();
            if !absent.is_empty() {
                return Err(StoreError::Lacking(format!("what came from {} lacks {}", entry.source, listed(absent))));
            }
            let old = earlier.iter();
            let sources = old.clone().flat_map(|old| old.source.split(", ")).chain([entry.source.as_str()]);
            let packages = distinct(old.flat_map(|old| old.packages.clone()).chain(packages));
            let cudnn =
                cudnn_among(&packages).or(entry.cudnn.clone()).or(earlier.as_ref().and_then(|e| e.cudnn.clone()));
            Entry { cuda: entry.cuda, components, cudnn, source: distinct(sources).join(", "), packages }
                .save(&record)?;
            Ok(layout::share(&record)?)
        });
        let _ = remove_folder(&scratch);
        match (&outcome, earlier) {
            (Ok(()), _) => drop(std::fs::remove_file(root.join(UNFINISHED_FILE))),
            (Err(_), None) => drop(discard(root)),
            (Err(_), Some(_)) => {
                for added in layout::files(root).unwrap_or_default().difference(&before) {
                    let _ = std::fs::remove_file(root.join(added));
                }
            }
        }
        outcome
    }

    fn fill(
        &self,
        root: &Path,
        scratch: &Path,
        offer: &Offer,
        progress: &dyn Progress,
    ) -> Result<Vec<String>, StoreError> {
        let mut remotes = offer.download.remotes();
        let count = remotes.len();
        remotes.extend(offer.compiler.iter().map(|package| &package.remote));
        let files = self.download(&remotes, &self.downloads_folder(), progress)?;
        let (own, compilers) = files.split_at(count);
        let (mut tree, unpacked) = (scratch.join("tree"), scratch.join("packages"));
        let mut packages = offer.entry.packages.clone();
        fs_err::create_dir_all(&tree)?;
        if !files.is_empty() {
            progress.step("unpacking");
        }
        match &offer.download {
            Download::Conda(packages) => conda::link(self.network()?, packages, own, &tree, &unpacked)?,
            Download::Archives(_) => own.iter().try_for_each(|file| unpack(file, Some(&tree), None).map(drop))?,
            Download::Wheels(wheels) => {
                let installer = self.installer()?;
                progress.step(&format!("fetching {} with {}", listed(&wheels.requirements), installer.name()));
                tree = installer.stage(wheels, &tree, self.offline)?;
                packages.splice(..wheels.requirements.len(), installed_wheels(&tree)?);
            }
        }
        if !compilers.is_empty() {
            // gcc's files name their prefix, so it is installed where it stays.
            let prefix = root.join(gcc::FOLDER);
            remove_folder(&prefix)?;
            conda::link(self.network()?, &offer.compiler, compilers, &prefix, &unpacked)?;
            gcc::adapt(&prefix)?;
            remove_folder(&unpacked)?;
        }
        layout::adopt(&tree, root)?;
        files.iter().try_for_each(fs_err::remove_file)?;
        Ok(packages)
    }

    pub(crate) fn download(
        &self,
        remotes: &[&Remote],
        folder: &Path,
        progress: &dyn Progress,
    ) -> Result<Vec<PathBuf>, StoreError> {
        let (total, mut done, mut files) = (remotes.iter().map(|remote| remote.size).sum(), 0, Vec::new());
        if !remotes.is_empty() {
            progress.step("downloading");
        }
        for remote in remotes {
            let on_bytes = |bytes| progress.bytes(done + bytes, total);
            files.push(self.network()?.fetch(remote, folder, &on_bytes)?);
            done += remote.size;
            progress.bytes(done, total);
        }
        Ok(files)
    }

    pub(crate) fn check_space(&self, needed: u64) -> Result<(), StoreError> {
        check_space_in(&self.root, needed)
    }

    pub(crate) fn lock(&self, progress: &dyn Progress) -> io::Result<FolderLock> {
        make_shared_folder(&self.root)?;
        FolderLock::acquire(&self.root, &|| progress.step("waiting for another cudamend that is using the store"))
    }

    pub(crate) fn installer(&self) -> Result<&Installer, StoreError> {
        self.installer.as_ref().ok_or_else(|| StoreError::Lacking("neither uv nor pip was found".into()))
    }

    pub(crate) fn network(&self) -> io::Result<&Network> {
        if let Some(network) = self.network.get() {
            return Ok(network);
        }
        let network = Network::new(self.patience, self.offline)?;
        Ok(self.network.get_or_init(|| network))
    }

    pub(crate) fn downloads_folder(&self) -> PathBuf {
        self.root.join(CACHE_FOLDER).join("downloads")
    }

    /// Where the channel's index is cached. An offer alone does not make a store: it may lie inside an environment.
    pub(crate) fn index_folder(&self) -> io::Result<PathBuf> {
        if self.passing_index.get().is_none() && self.root.join(TOOLKITS_FOLDER).is_dir() {
            return Ok(self.root.join(CACHE_FOLDER).join("index"));
        }
        let folder = tempfile::tempdir()?;
        Ok(self.passing_index.get_or_init(|| folder).path().to_owned())
    }
}

/// The folder's name for what `toolkit install` installs. What a repair fetches has a digest after it.
pub fn users_toolkit_name(cuda: CudaVersion) -> String {
    format!("cuda-{cuda}")
}

/// The name and version of each wheel in a site-packages folder.
fn installed_wheels(site: &Path) -> io::Result<BTreeSet<String>> {
    let names = fs_err::read_dir(site)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter_map(|name| Some(name.strip_suffix(".dist-info")?.replace('-', " ").replace('_', "-"))).collect())
}

/// About how much room downloads take once they are unpacked. The compiler, which is small, packs better than the libraries.
pub(crate) fn unpacked_bytes(packed: u64) -> u64 {
    packed.saturating_mul(3).saturating_add(packed.min(200_000_000) * 2)
}

pub(crate) fn check_space_in(folder: &Path, needed: u64) -> Result<(), StoreError> {
    match fs4::available_space(folder) {
        Ok(free) if free < needed => Err(StoreError::NoSpace { folder: folder.to_owned(), free, needed }),
        // Some network file systems cannot say.
        _ => Ok(()),
    }
}

/// Whether this user may write in `folder`, or make it.
pub fn may_write(folder: &Path) -> bool {
    folder.ancestors().find(|ancestor| ancestor.exists()).is_some_and(|there| tempfile::tempfile_in(there).is_ok())
}

/// Makes a folder and its missing parents, open to every user.
fn make_shared_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs_err::create_dir_all(folder)?;
    missing.into_iter().try_for_each(layout::share)
}

pub(crate) fn remove_folder(folder: &Path) -> io::Result<()> {
    match fs_err::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
