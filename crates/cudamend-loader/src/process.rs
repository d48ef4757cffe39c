//! A process as its loader builds it: the program, then each library that it opens, with their dependencies.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use cudamend_core::{HostPath, LibraryName, Os, Variables};
use foldhash::HashSet;
use object::elf::gnu_hash;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::binary::{Binary, SymbolFilter, VersionNeed};
use crate::{DllSearch, Loader, Place, Search, Seen, Step, elf, glibc, pe, windows};

/// A loaded file, by its position in the order of loading. The program is the first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ObjectId(usize);

#[derive(Clone)]
pub(crate) struct Object {
    pub path: HostPath,
    pub binary: Arc<Binary>,
    /// The names that now lead to it without a search.
    names: Vec<String>,
    /// Where the search that first loaded it found it.
    place: Place,
    /// The object whose dependency it first was. One opened at run time has none.
    pub parent: Option<ObjectId>,
    /// Linux: the folders of its `RUNPATH`, or else of its `RPATH`.
    pub own_folders: OnceLock<Vec<HostPath>>,
}

impl Object {
    fn new(path: HostPath, binary: Arc<Binary>, place: Place, parent: Option<ObjectId>) -> Self {
        Self { path, binary, names: Vec::new(), place, parent, own_folders: OnceLock::new() }
    }
}

/// What one call of `dlopen` or `LoadLibrary` did. Unlike those, it goes on past a failure, so as to find them all.
pub struct Opened {
    pub object: Option<ObjectId>,
    /// The search for the file itself, then those for its dependencies.
    pub searches: Vec<Search>,
    first_new: usize,
}

impl Opened {
    pub fn found_all(&self) -> bool {
        self.searches.iter().all(|search| search.winner().is_some())
    }
}

/// A symbol or symbol version that a loaded file needs and nothing supplies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unresolved {
    pub requester: HostPath,
    pub symbol: String,
    /// Whether `symbol` is a version, such as `GLIBCXX_3.4.30`.
    pub is_version: bool,
    /// The library that should define it, where the requester says.
    pub library: Option<LibraryName>,
}

#[derive(Clone)]
pub struct Process<'l> {
    pub(crate) loader: &'l Loader<'l>,
    /// The process's variables now. On Linux the loader keeps `LD_LIBRARY_PATH` as it was at the start.
    pub variables: Variables,
    pub(crate) library_path: Vec<HostPath>,
    /// Windows: folders registered for the DLL search.
    pub dll_folders: Vec<HostPath>,
    pub(crate) objects: Vec<Arc<Object>>,
}

impl<'l> Process<'l> {
    /// Starts `program`. One that is no binary, such as a wrapper script, counts as a program with no needs.
    pub fn start(loader: &'l Loader<'l>, program: &HostPath, variables: Variables) -> (Self, Opened) {
        let host = loader.host;
        let path = host.real_path(program).unwrap_or_else(|| program.clone());
        let binary = loader.binary(&path).unwrap_or_default();
        let library_path = glibc::library_path(host, &variables, &path);
        let objects = vec![Arc::new(Object::new(path, binary, Place::ProgramFolder, None))];
        let mut process = Self { loader, variables, library_path, dll_folders: Vec::new(), objects };

        let mut opened = Opened { object: Some(ObjectId(0)), searches: Vec::new(), first_new: 0 };
        for (name, place) in glibc::preloads(host, &process.variables) {
            // A preload that fails is only warned about.
            let (search, _) = process.load(&name, &place, ObjectId(0), Some(ObjectId(0)), &DllSearch::Standard, None);
            opened.searches.extend(search.winner().is_some().then_some(search));
        }
        process.load_dependencies(&mut opened, &DllSearch::Standard, None);
        (process, opened)
    }

    pub fn path(&self, object: ObjectId) -> &HostPath {
        &self.objects[object.0].path
    }

    /// Why this copy was the one loaded.
    pub fn place(&self, object: ObjectId) -> &Place {
        &self.objects[object.0].place
    }

    pub(crate) fn object(&self, object: ObjectId) -> &Object {
        &self.objects[object.0]
    }

    /// The loaded file that a bare name leads to.
    pub fn loaded(&self, name: &str) -> Option<ObjectId> {
        let is_windows = self.variables.os().is_windows();
        let same = |known: &String| known == name || (is_windows && known.eq_ignore_ascii_case(name));
        self.objects.iter().position(|object| object.names.iter().any(same)).map(ObjectId)
    }

    /// Opens a library by path, or by bare name on behalf of `requester`. `chooser` says who chose a path.
    pub fn open(&mut self, name: &HostPath, chooser: &Place, requester: ObjectId, mode: &DllSearch) -> Opened {
        let first_new = self.objects.len();
        let (search, object) = self.load(name, chooser, requester, None, mode, None);
        let mut opened = Opened { object, searches: vec![search], first_new };
        let own_folder = (name.components().count() > 1).then(|| name.folder());
        self.load_dependencies(&mut opened, mode, own_folder.as_ref());
        opened
    }

    /// Unloads what a failed call had loaded, as the real loader does. It must be the latest call.
    pub fn close(&mut self, opened: &Opened) {
        self.objects.truncate(opened.first_new.max(1));
    }

    fn load_dependencies(&mut self, opened: &mut Opened, mode: &DllSearch, own_folder: Option<&HostPath>) {
        // Breadth first: the order decides which of two copies wins.
        let mut queue: VecDeque<usize> = (opened.first_new..self.objects.len()).collect();
        while let Some(index) = queue.pop_front() {
            let (requester, binary) = (ObjectId(index), Arc::clone(&self.objects[index].binary));
            if windows::is_part_of_windows(&self.variables, &self.objects[index].path) {
                continue;
            }
            for name in binary.needed.iter().filter(|name| !windows::is_always_present(name)) {
                let count = self.objects.len();
                let chooser = Place::ChosenBy(self.path(requester).name().into_owned());
                opened.searches.push(self.load(&name.into(), &chooser, requester, Some(requester), mode, own_folder).0);
                queue.extend(count..self.objects.len());
            }
        }
    }

    fn load(
        &mut self,
        name: &HostPath,
        chooser: &Place,
        requester: ObjectId,
        parent: Option<ObjectId>,
        mode: &DllSearch,
        own_folder: Option<&HostPath>,
    ) -> (Search, Option<ObjectId>) {
        let (bare, is_path) = (name.name().into_owned(), name.components().count() > 1);
        let mut search =
            Search { name: LibraryName::new(&bare), requester: self.path(requester).clone(), steps: Vec::new() };
        if let Some(loaded) = self.loaded(&bare).filter(|_| !is_path) {
            search.steps.push(Step { place: Place::AlreadyLoaded, path: self.path(loaded).clone(), seen: Seen::Found });
            return (search, Some(loaded));
        }
        let candidates: Box<dyn Iterator<Item = _>> = match self.variables.os() {
            _ if is_path => Box::new([(chooser.clone(), self.loader.host.absolute(name))].into_iter()),
            Os::Linux => Box::new(glibc::candidates(self, &bare, requester)),
            Os::Windows => Box::new(windows::candidates(self, &bare, mode, own_folder).into_iter()),
        };
        let Some((place, path, binary)) = self.first_loadable(candidates, &mut search.steps) else {
            tracing::debug!("{bare} for {}: not found in {} places", search.requester.name(), search.steps.len());
            return (search, None);
        };
        tracing::debug!("{bare} for {}: {path} ({place})", search.requester.name());
        let object = self.add(Object::new(path, binary, place.clone(), parent), (!is_path).then_some(bare));
        search.steps.push(Step { place, path: self.path(object).clone(), seen: Seen::Found });
        (search, Some(object))
    }

    /// Tries `candidates` in order, and notes in `steps` each that fails.
    fn first_loadable(
        &self,
        candidates: impl Iterator<Item = (Place, HostPath)>,
        steps: &mut Vec<Step>,
    ) -> Option<(Place, HostPath, Arc<Binary>)> {
        let mut tried = HashSet::default();
        for (place, candidate) in candidates {
            let folder = self.loader.existing_folder(&candidate.folder());
            let path = folder.as_ref().map_or_else(|| candidate.tidied(), |folder| folder.join(candidate.name()));
            let reading = folder.as_ref().and_then(|_| self.loader.read(&path));
            // A folder that is there and lacks the file is shown once for each reason to look in it.
            if !tried.insert(path.as_os_str().to_owned()) && (folder.is_none() || reading.is_some()) {
                continue;
            }
            match reading {
                None => steps.push(Step { place, path, seen: Seen::Absent }),
                Some(Err(defect)) => {
                    steps.push(Step { place, path, seen: Seen::Defective(defect) });
                    if !defect.is_skipped() {
                        break;
                    }
                }
                Some(Ok(binary)) => return Some((place, path, binary)),
            }
        }
        None
    }

    /// Adds a file, unless it is already loaded under another name.
    fn add(&mut self, mut new: Object, asked_as: Option<String>) -> ObjectId {
        let host = self.loader.host;
        let is_same_file = |object: &Object| match new.binary.identity.filter(|_| host.os() == Os::Linux) {
            Some(identity) => object.binary.identity == Some(identity),
            None => host.is_same_file(&object.path, &new.path),
        };
        let is_twin = |object: &Arc<Object>| object.binary.size == new.binary.size && is_same_file(object);
        let index = self.objects.iter().position(is_twin).unwrap_or_else(|| {
            new.names.extend(host.os().pick(new.binary.soname.clone(), Some(new.path.name().into_owned())));
            self.objects.push(Arc::new(new));
            self.objects.len() - 1
        });
        if let Some(name) = asked_as.filter(|name| !self.objects[index].names.contains(name)) {
            Arc::make_mut(&mut self.objects[index]).names.push(name);
        }
        ObjectId(index)
    }

    /// What the files that `opened` brought in lack: any symbol version, and the symbols that pass `wanted`.
    ///
    /// Any loaded file may supply a symbol. The real scope is narrower, so this can miss a fault but never invent one.
    pub fn unresolved(&self, opened: &Opened, wanted: SymbolFilter) -> Vec<Unresolved> {
        if self.loader.host.os() == Os::Windows {
            return self.unexported(opened, wanted);
        }
        let is_elf = |object: &Object| object.binary.size > 0;
        let (mut versions, mut symbols, mut likely) = (Vec::new(), Vec::new(), Vec::new());
        for object in self.objects.iter().skip(opened.first_new).filter(|object| is_elf(object)) {
            let lacks = |symbol: &str, is_version, library: Option<&str>| Unresolved {
                requester: object.path.clone(),
                symbol: symbol.to_owned(),
                is_version,
                library: library.map(LibraryName::new),
            };
            for VersionNeed { library, version, .. } in
                object.binary.versions_needed.iter().filter(|need| !need.is_weak)
            {
                // A library with no versions at all is accepted, with a warning.
                let defined = self.loaded(library).map(|provider| &self.object(provider).binary.versions_defined);
                if defined.is_some_and(|defined| !defined.is_empty() && !defined.contains(version)) {
                    versions.push(lacks(version, true, Some(library)));
                }
            }
            let imports = self.loader.imports(&object.path, wanted);
            let lacking = imports.iter().map(|import| lacks(&import.symbol, false, import.library.as_deref()));
            symbols.extend(lacking.map(|lack| (gnu_hash(lack.symbol.as_bytes()), lack)));
            if imports.iter().any(|import| import.library.is_none()) {
                likely.extend(&object.binary.needed);
            }
        }
        // With a library missing, so are its symbols, and that is the one fault.
        if symbols.is_empty() || !opened.found_all() {
            return versions;
        }
        // Asking first the libraries that the symbols name, and then the direct dependencies, mostly spares the rest.
        let named: BTreeSet<_> = symbols.iter().filter_map(|(_, lack)| lack.library.clone()).collect();
        // A second copy of a library, opened by its path, serves nobody: its name leads to the first.
        let mut sonames = HashSet::default();
        let is_first = |object: &&Arc<Object>| object.binary.soname.clone().is_none_or(|soname| sonames.insert(soname));
        let mut providers: Vec<_> = self.objects.iter().filter(|object| is_elf(object)).filter(is_first).collect();
        providers.sort_by_cached_key(|provider| {
            let is_named = named.iter().any(|library| provider.names.iter().any(|name| library.is(name)));
            (!is_named, likely.iter().position(|name| provider.names.contains(name)).unwrap_or(usize::MAX))
        });
        for provider in providers {
            if symbols.is_empty() {
                break;
            }
            let read = self
                .loader
                .provider(&provider.path)
                .map(|data| elf::strike_defined(&data, &mut symbols, |lack| &lack.symbol));
            if !matches!(read, Some(Ok(()))) {
                symbols.clear();
            }
        }
        versions.extend(symbols.into_iter().map(|(_, lack)| lack));
        versions
    }

    /// On Windows each import names its DLL, and no other may supply it.
    fn unexported(&self, opened: &Opened, wanted: SymbolFilter) -> Vec<Unresolved> {
        let mut lacks = Vec::new();
        for object in self.objects.iter().skip(opened.first_new).filter(|_| opened.found_all()) {
            let imports = self.loader.imports(&object.path, wanted);
            for of_one in imports.chunk_by(|one, next| one.library == next.library) {
                let loaded = of_one[0].library.as_ref().and_then(|library| self.loaded(library));
                let Some(provider) = loaded.and_then(|id| self.loader.provider(self.path(id))) else { continue };
                let absent = pe::unexported(&provider, of_one).unwrap_or_default();
                lacks.extend(absent.into_iter().map(|import| Unresolved {
                    requester: object.path.clone(),
                    symbol: import.symbol.clone(),
                    is_version: false,
                    library: import.library.as_ref().map(LibraryName::new),
                }));
            }
        }
        lacks
    }
}
