//! A machine's files as a loader sees them. Each is read once, however many processes are replayed.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::fs::Metadata;
use std::hash::Hash;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cudamend_core::{Host, HostPath, Os};
use memmap2::Mmap;
use object::elf::gnu_hash;

use crate::binary::{Binary, Defect, Import, SymbolFilter, text};
use crate::pages::{self, Scattered};
use crate::{elf, fatbin, ld_cache, pe};

/// `None` where there is no such file.
type Reading = Option<Result<Arc<Binary>, Defect>>;

/// One answer for each question. A thread that asks while another is working it out waits for that.
struct Answers<T, K = OsString>(Mutex<foldhash::HashMap<K, Arc<OnceLock<T>>>>);

impl<T, K> Default for Answers<T, K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone, K: Eq + Hash> Answers<T, K> {
    fn get<Q>(&self, question: &Q, work_out: impl FnOnce() -> T) -> T
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ToOwned<Owned = K> + ?Sized,
    {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = all.get(question).cloned();
        let answer = answer.unwrap_or_else(|| Arc::clone(all.entry(question.to_owned()).or_default()));
        drop(all);
        answer.get_or_init(work_out).clone()
    }
}

/// A file's device and inode, where the system has those.
fn identity(_metadata: &Metadata) -> Option<(u64, u64)> {
    #[cfg(unix)]
    return Some((std::os::unix::fs::MetadataExt::dev(_metadata), std::os::unix::fs::MetadataExt::ino(_metadata)));
    #[cfg(not(unix))]
    None
}

pub struct Loader<'h> {
    pub host: &'h dyn Host,
    binaries: Answers<Reading>,
    device_code: Answers<Option<Vec<fatbin::Group>>>,
    imports: Answers<Arc<[Import]>, (OsString, SymbolFilter)>,
    /// The libraries in which symbols have been looked up. The same few serve all others.
    providers: Answers<Option<Arc<Mmap>>>,
    search_folders: Answers<Option<HostPath>>,
    real_files: Answers<Option<HostPath>>,
    real_folders: Answers<Option<HostPath>>,
    cache: OnceLock<Vec<u8>>,
    pub(crate) system_folders: OnceLock<Vec<HostPath>>,
}

impl<'h> Loader<'h> {
    pub fn new(host: &'h dyn Host) -> Self {
        Self {
            host,
            binaries: Answers::default(),
            device_code: Answers::default(),
            imports: Answers::default(),
            providers: Answers::default(),
            search_folders: Answers::default(),
            real_files: Answers::default(),
            real_folders: Answers::default(),
            cache: OnceLock::new(),
            system_folders: OnceLock::new(),
        }
    }

    pub fn read(&self, path: &HostPath) -> Reading {
        self.binaries.get(path.as_os_str(), || self.parse(path))
    }

    /// As [`Host::real_path`] for a file that exists, but its folder is followed only once for all that it holds.
    pub fn real_file(&self, path: &HostPath) -> Option<HostPath> {
        self.real_files.get(path.as_os_str(), || self.follow_links(path))
    }

    fn follow_links(&self, path: &HostPath) -> Option<HostPath> {
        let folder = path.folder();
        let folder = self.real_folders.get(folder.as_os_str(), || self.host.real_path(&folder))?;
        let (located, mut name) = (self.host.locate(&folder)?, Path::new(path.file_name()?).to_owned());
        // A library's names are a chain of two links within its folder.
        for _ in 0..3 {
            match located.join(&name).read_link() {
                Ok(target) if target.file_name() == Some(target.as_os_str()) => name = target,
                Err(_) if self.host.os() == Os::Linux => return Some(Path::join(&folder, name).into()),
                _ => break,
            }
        }
        self.host.real_path(path)
    }

    /// The file, if it exists and can be loaded.
    pub fn binary(&self, path: &HostPath) -> Option<Arc<Binary>> {
        self.read(path)?.ok()
    }

    fn parse(&self, path: &HostPath) -> Reading {
        let metadata = self.host.metadata(path)?;
        let (platform, size) = (self.host.platform(), metadata.len());
        let parse = |located: &Path| match platform.os {
            Os::Linux => Some(elf::parse(&pages::open(located)?, size, platform.arch)),
            Os::Windows => Some(pe::parse(&pages::map(located)?, platform.arch)),
        };
        let parsed = match self.host.locate(path).filter(|_| metadata.is_file()) {
            _ if metadata.is_dir() => Err(Defect::Folder),
            _ if size == 0 => Err(Defect::Empty),
            located => located.and_then(|located| parse(&located)).unwrap_or(Err(Defect::Unreadable)),
        };
        Some(parsed.map(|binary| Arc::new(Binary { size, identity: identity(&metadata), ..binary })))
    }

    /// Where a file that can be loaded is opened.
    fn locate(&self, path: &HostPath) -> Option<std::path::PathBuf> {
        self.binary(path).and_then(|_| self.host.locate(path))
    }

    /// The symbols that a file needs from others and that pass `wanted`.
    pub(crate) fn imports(&self, path: &HostPath, wanted: SymbolFilter) -> Arc<[Import]> {
        let read = || match self.host.os() {
            Os::Linux => elf::imports(&pages::open(&self.locate(path)?)?, &*self.binary(path)?, wanted),
            Os::Windows => pe::imports(&pages::map(&self.locate(path)?)?, wanted).ok(),
        };
        self.imports.get(&(path.as_os_str().to_owned(), wanted), || read().unwrap_or_default().into())
    }

    /// A library's content, in which to look symbols up.
    pub(crate) fn provider(&self, path: &HostPath) -> Option<Arc<Mmap>> {
        let map = || pages::map(&self.locate(path)?).map(Arc::new);
        // Windows cannot replace a file while it is mapped.
        if cfg!(windows) { map() } else { self.providers.get(path.as_os_str(), map) }
    }

    /// A search folder without its `..`, or `None` if it does not exist.
    pub(crate) fn existing_folder(&self, folder: &HostPath) -> Option<HostPath> {
        let find = || {
            if !folder.components().any(|part| part == Component::ParentDir) {
                return self.host.is_dir(folder).then(|| folder.clone());
            }
            let (own, tidy) = (identity(&self.host.metadata(folder).filter(Metadata::is_dir)?), folder.tidied());
            let is_same = match own {
                Some(_) => self.host.metadata(&tidy).is_some_and(|other| identity(&other) == own),
                None => self.host.is_same_file(folder, &tidy),
            };
            if is_same { Some(tidy) } else { self.host.real_path(folder) }
        };
        self.search_folders.get(folder.as_os_str(), find)
    }

    fn cache_entries(&self, prefix: &str) -> impl Iterator<Item = (&[u8], HostPath)> {
        let cache = self.cache.get_or_init(|| self.host.read(Path::new("/etc/ld.so.cache")).unwrap_or_default());
        ld_cache::entries(cache, self.host.platform().arch, prefix).map(|(name, path)| (name, (&text(path)).into()))
    }

    /// The file that `ld.so.cache` gives for a name.
    pub fn cached(&self, name: &str) -> Option<HostPath> {
        self.cache_entries(name).find(|(known, _)| *known == name.as_bytes()).map(|(_, path)| path)
    }

    /// Every file in `ld.so.cache` whose name starts with one of `prefixes`.
    pub fn cached_starting(&self, prefixes: &[&str]) -> Vec<HostPath> {
        prefixes.iter().flat_map(|prefix| self.cache_entries(prefix)).map(|(_, path)| path).collect()
    }

    /// The GPU code in a file; `None` if it has none or that cannot be read.
    pub fn device_code(&self, path: &HostPath) -> Option<Vec<fatbin::Group>> {
        let section = self.binary(path)?.device_code.clone()?;
        self.device_code.get(path.as_os_str(), || {
            let file = pages::open(&self.locate(path)?)?;
            fatbin::read(Scattered::new(&file), section).filter(|groups| !groups.is_empty())
        })
    }

    /// Whether a file defines a symbol.
    pub fn defines(&self, path: &HostPath, symbol: &str) -> bool {
        let mut pending = vec![(gnu_hash(symbol.as_bytes()), symbol)];
        let read = self.provider(path).map(|data| elf::strike_defined(&data, &mut pending, |name| name));
        read.is_some() && pending.is_empty()
    }

    /// Goes through the string constants that hold `marker`, from the marker on, until `accept` takes one.
    pub fn find_constant<T>(
        &self,
        path: &HostPath,
        marker: &str,
        mut accept: impl FnMut(&str) -> Option<T>,
    ) -> Option<T> {
        const CHUNK: u64 = 256 << 10;
        const LONGEST: u64 = 128;
        let (range, mut file) = (self.binary(path)?.constants.clone()?, self.host.open(path)?);
        let finder = memchr::memmem::Finder::new(marker);
        let mut chunk = Vec::with_capacity((CHUNK + LONGEST) as usize);
        for start in range.clone().step_by(CHUNK as usize) {
            chunk.clear();
            file.seek(SeekFrom::Start(start)).ok()?;
            file.by_ref()
                .take((CHUNK + LONGEST).min(range.end - start))
                .read_to_end(&mut chunk)
                .ok()
                .filter(|&count| count > 0)?;
            for at in finder.find_iter(&chunk).take_while(|&at| (at as u64) < CHUNK) {
                let constant = chunk[at..].split(|&byte| byte == 0).next().unwrap_or_default();
                if let Some(found) = accept(&text(&constant[..constant.len().min(LONGEST as usize)])) {
                    return Some(found);
                }
            }
        }
        None
    }
}
