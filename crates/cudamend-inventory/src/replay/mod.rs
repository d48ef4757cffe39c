//! Replaying what one package loads. A framework's file says what to open; this records what happens.

mod companions;
pub mod pathfinder;
pub mod xla;

use cudamend_core::formats::hook;
use cudamend_core::requirement::markers;
use cudamend_core::{Component, Host, HostPath, LibraryName, Purpose, Variables, Version};
use cudamend_loader::{DllSearch, Loader, ObjectId, Opened, Place, Process, Search, Seen, Step, Unresolved};

use crate::facts::{BadVariable, Consumer, DeviceCode, HOOK, Lack, Load, Lookup, Stage};
use crate::read::catalog::Catalog;
use crate::read::driver;
use crate::read::packages::{Distribution, Packages};
use crate::read::python::Environment;

/// What has been read of the machine before any package is replayed.
pub struct Inventory<'a> {
    pub loader: &'a Loader<'a>,
    pub environment: Option<&'a Environment>,
    pub packages: &'a Packages,
    pub catalog: &'a Catalog<'a>,
    pub hook: &'a [hook::Entry],
}

#[derive(Clone)]
pub struct Replay<'a> {
    pub inventory: &'a Inventory<'a>,
    pub host: &'a dyn Host,
    pub process: Process<'a>,
    pub consumer: Consumer,
    /// The package's folder.
    pub root: HostPath,
    /// The file on whose behalf `ctypes` opens a bare name.
    pub ctypes: ObjectId,
    /// The files that this package's import opens, which then serve every later import.
    pub at_import: Vec<HostPath>,
    /// Those of the imports that follow it. They are in the process by the time that it is first used.
    pub later_imports: Vec<HostPath>,
}

/// Whether a symbol is one of NVIDIA's libraries', and which.
pub fn component_of_symbol(symbol: &str) -> Option<Component> {
    let name = symbol.trim_start_matches('_');
    let is_start = |stem: &str| {
        name.strip_prefix(stem).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase() || c == '_'))
    };
    let named = Component::ALL.iter().copied().find(|component| component.stems().iter().any(|stem| is_start(stem)));
    named.or_else(|| is_start("cuda").then_some(Component::Cudart))
}

/// Whether a symbol is PyTorch's: in one of its C++ namespaces as GCC or MSVC spells them, or of its stable C interface.
pub fn is_torch_symbol(symbol: &str) -> bool {
    let path = symbol.strip_prefix("_Z").map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_uppercase()));
    path.is_some_and(|path| ["3c10", "2at", "5torch", "6caffe2"].iter().any(|namespace| path.starts_with(namespace)))
        || (symbol.starts_with('?')
            && ["@c10@@", "@at@@", "@torch@@", "@caffe2@@"].iter().any(|name| symbol.contains(name)))
        || symbol.starts_with("aoti_torch_")
}

fn is_of_cuda(symbol: &[u8]) -> bool {
    // Most symbols are C++'s, so the cheap test comes first.
    matches!(symbol, [b'c', b'u', ..] | [b'n', b'v' | b'c', ..] | [b'_', b'_', b'n', b'v', ..])
        && str::from_utf8(symbol).ok().and_then(component_of_symbol).is_some()
}

fn is_of_cuda_or_torch(symbol: &[u8]) -> bool {
    is_of_cuda(symbol) || str::from_utf8(symbol).is_ok_and(is_torch_symbol)
}

pub fn step(host: &dyn Host, place: &Place, path: HostPath) -> Step {
    Step { place: place.clone(), seen: if host.is_file(&path) { Seen::Found } else { Seen::Absent }, path }
}

pub fn chosen_by(party: &str) -> Place {
    Place::ChosenBy(party.to_owned())
}

pub fn in_variable(name: &str) -> Place {
    Place::Variable(name.to_owned())
}

impl<'a> Replay<'a> {
    /// A process that has started and has not yet imported anything.
    pub fn new(inventory: &'a Inventory<'a>, process: Process<'a>, start: &Opened) -> Self {
        let host = inventory.loader.host;
        let mut replay = Self {
            inventory,
            host,
            process,
            consumer: Consumer::default(),
            root: HostPath::default(),
            ctypes: ObjectId::default(),
            at_import: Vec::new(),
            later_imports: Vec::new(),
        };
        let Some(environment) = inventory.environment else { return replay };
        start
            .searches
            .iter()
            .filter(|search| search.winner().is_some())
            .for_each(|search| replay.record(search, Stage::Import));
        // conda's and pyenv's ctypes have search paths of their own.
        if let Some(ctypes) = host.list_starting(&environment.stdlib.join("lib-dynload"), "_ctypes.").first() {
            replay.ctypes = replay
                .process
                .open(ctypes, &chosen_by("Python"), ObjectId::default(), &DllSearch::Standard)
                .object
                .unwrap_or_default();
        }
        // conda's Python registers its libraries' folder, activated or not.
        if host.os().is_windows() && host.is_dir(&environment.base_prefix.join("conda-meta")) {
            replay.process.dll_folders.push(environment.base_prefix.join("Library/bin"));
        }
        replay
    }

    /// The same process, going on to import another package.
    pub fn begin(&self, name: &str, module: &str, root: HostPath, distribution: Option<&Distribution>) -> Self {
        let consumer = Consumer {
            name: name.to_owned(),
            package: distribution.map_or(name, |distribution| &distribution.name).to_owned(),
            version: distribution.map(|distribution| distribution.version.clone()).unwrap_or_default(),
            module: module.to_owned(),
            made_for: distribution.map_or(&root, |distribution| &distribution.metadata).clone(),
            // What the interpreter loaded counts for every package; what another package loaded is that one's.
            loads: if self.consumer.name.is_empty() { self.consumer.loads.clone() } else { Vec::new() },
            ..Consumer::default()
        };
        let mut replay = Self { consumer, root, at_import: Vec::new(), ..self.clone() };
        replay.run_hook();
        replay
    }

    /// This process once `other` has been imported too, without what that opens only on first use.
    pub fn after(&self, other: &Self) -> Self {
        let mut next = Self { later_imports: other.at_import.clone(), ..self.clone() };
        next.process.variables = other.process.variables.clone();
        next.process.dll_folders.clone_from(&other.process.dll_folders);
        next.reach(Stage::Use);
        next
    }

    /// Lets the imports that follow happen, if `stage` is after them.
    pub fn reach(&mut self, stage: Stage) {
        if stage == Stage::Use {
            for file in std::mem::take(&mut self.later_imports) {
                self.process.open(&file, &Place::AlreadyLoaded, self.ctypes, &self.python_search());
            }
        }
    }

    fn run_hook(&mut self) {
        let (Some(environment), host, name) = (self.inventory.environment, self.host, self.consumer.name.clone())
        else {
            return;
        };
        let site = &environment.python.site;
        for entry in self.inventory.hook.iter().filter(|entry| entry.package == name) {
            entry.apply(site, &mut self.process.variables, |path| host.exists(path));
            let files: Vec<_> = entry
                .preload
                .iter()
                .map(|stored| hook::resolve(site, stored))
                .filter(|file| host.is_file(file))
                .collect();
            for folder in files.iter().filter(|_| host.os().is_windows()).map(HostPath::folder) {
                self.process.variables.add_to_list("PATH", &folder, true);
                self.process.dll_folders.push(folder);
            }
            self.at_import.extend(files.iter().cloned());
            for file in &files {
                self.open(file, &chosen_by(HOOK), self.ctypes, &self.python_search(), Stage::Optional);
            }
        }
    }

    pub fn variables(&self) -> &Variables {
        &self.process.variables
    }

    pub fn version(&self) -> Option<Version> {
        Version::leading(&self.consumer.version)
    }

    /// A file of the package, as text.
    pub fn text(&self, relative: &str) -> String {
        self.host.read_text(&self.root.join(relative)).unwrap_or_default()
    }

    /// The first file or folder of this name on `sys.path`.
    pub fn on_search_path(&self, relative: &str) -> Option<HostPath> {
        self.inventory
            .environment?
            .search_path
            .iter()
            .map(|folder| folder.join(relative))
            .find(|path| self.host.exists(path))
    }

    /// The compiled module `name` in a folder, whatever its Python tag.
    pub fn extension(&self, folder: &HostPath, name: &str) -> Option<HostPath> {
        let files = self.host.list_starting(folder, &format!("{name}."));
        files.into_iter().find(|file| file.name().ends_with(self.host.os().pick(".so", ".pyd")))
    }

    /// How this Python's `import` and `ctypes` ask Windows for a DLL.
    pub fn python_search(&self) -> DllSearch {
        let is_old = self.inventory.environment.is_some_and(|environment| environment.python.version.series() < (3, 8));
        if is_old { DllSearch::Altered } else { DllSearch::Restricted }
    }

    /// Reads which NVIDIA wheels a package asks for.
    pub fn read_pins(&mut self, package: &str, extras: &[&str]) {
        let Inventory { packages, environment, .. } = self.inventory;
        let markers = environment.and_then(|environment| markers(self.host.platform(), &environment.python.version));
        if let Some((asking, markers)) = packages.get(package).zip(markers) {
            self.consumer.pins = packages.pins(self.host, asking, extras, &markers);
        }
    }

    /// The least version of a component that the package's metadata asks for.
    pub fn pinned(&self, component: Component) -> Option<Version> {
        self.consumer.pins.iter().find(|pin| pin.component == component)?.least.clone()
    }

    /// Loads one of the package's own files from Python.
    pub fn load(&mut self, file: &HostPath, stage: Stage) -> Option<ObjectId> {
        self.open(file, &chosen_by(&self.consumer.name), self.ctypes, &self.python_search(), stage)
    }

    /// Loads a file as a package does that ignores failure. Says whether it loaded.
    pub fn try_load(&mut self, file: &HostPath, chooser: &Place) -> bool {
        let opened = self.process.open(file, chooser, self.ctypes, &self.python_search());
        let lacks = self.lacks(&opened);
        let loaded = lacks.is_empty()
            && opened.searches.iter().all(|search| search.winner().is_some() || search.name.is_driver());
        if loaded {
            self.at_import.push(file.clone());
            opened.searches.iter().for_each(|search| self.record(search, Stage::Optional));
        } else {
            self.process.close(&opened);
        }
        loaded
    }

    /// Opens a bare name from native code.
    pub fn dlopen(&mut self, name: &LibraryName, requester: ObjectId, stage: Stage) -> Option<ObjectId> {
        self.open(&name.as_str().into(), &Place::AlreadyLoaded, requester, &DllSearch::Standard, stage)
    }

    pub fn open(
        &mut self,
        name: &HostPath,
        chooser: &Place,
        requester: ObjectId,
        mode: &DllSearch,
        stage: Stage,
    ) -> Option<ObjectId> {
        self.reach(stage);
        let opened = self.process.open(name, chooser, requester, mode);
        self.at_import
            .extend(opened.object.filter(|_| stage == Stage::Import).map(|file| self.process.path(file).clone()));
        self.keep(&opened, stage);
        opened.object
    }

    /// Records what a call did.
    pub fn keep(&mut self, opened: &Opened, stage: Stage) {
        // What a repair loads, it means to work, so its dependencies are not optional.
        let by_hook =
            opened.searches.first().and_then(Search::winner).is_some_and(|step| step.place == chosen_by(HOOK));
        for (index, search) in opened.searches.iter().enumerate() {
            self.record(search, if by_hook && index > 0 { Stage::Use } else { stage });
        }
        if stage != Stage::Optional || by_hook {
            let lacks = self.lacks(opened);
            self.consumer.lacks.extend(lacks);
        }
    }

    pub fn record(&mut self, search: &Search, stage: Stage) {
        let winner = search.winner();
        if search.name.is_driver() || (winner.is_some() && search.name.component().is_none()) {
            return;
        }
        let file = winner.map(|step| self.inventory.catalog.identify(&step.path));
        let name = file.as_ref().map_or(&search.name, |file| &file.name);
        let is_same = |load: &&mut Load| {
            // A wheel's private copy is loaded beside the usual one, whatever its soname.
            let is_private = || search.name.is_private_copy() || load.search.name.is_private_copy();
            load.search.name.is(search.name.as_str())
                || (load.file.as_ref().is_some_and(|known| known.name == *name) && !is_private())
        };
        let load = || Load { search: search.clone(), stage, file: file.clone(), brought_by: None };
        // A copy that the package opened by its path does not serve where another had taken the name.
        let is_other_copy = |known: &Load| {
            let paths = winner.zip(known.file.as_ref()).filter(|(step, _)| step.place == Place::AlreadyLoaded);
            paths.is_some_and(|(step, own)| !self.host.is_same_file(&step.path, &own.path))
        };
        match self.consumer.loads.iter_mut().find(is_same) {
            Some(known) if known.file.is_none() && known.stage == Stage::Optional => *known = load(),
            Some(known) if is_other_copy(known) => *known = Load { stage: known.stage.min(stage), ..load() },
            Some(known) if known.file.is_some() => known.stage = known.stage.min(stage),
            Some(_) => {}
            None => self.consumer.loads.push(load()),
        }
    }

    /// What the newly loaded files lack, once for each file and library.
    fn lacks(&self, opened: &Opened) -> Vec<Lack> {
        let is_add_on = self.consumer.is_add_on;
        if self.host.os().is_windows() && !is_add_on {
            return Vec::new();
        }
        let wanted = if is_add_on { is_of_cuda_or_torch } else { is_of_cuda };
        let mut lacks = Vec::<Lack>::new();
        for what in self.process.unresolved(opened, wanted) {
            let group =
                |what: &Unresolved| (what.requester.clone(), what.library.clone(), component_of_symbol(&what.symbol));
            match lacks.iter_mut().find(|lack| group(&lack.what) == group(&what)) {
                Some(lack) => lack.count += 1,
                None => lacks.push(self.explain_lack(what, opened)),
            }
        }
        lacks
    }

    fn explain_lack(&self, mut what: Unresolved, opened: &Opened) -> Lack {
        let Inventory { loader, catalog, .. } = self.inventory;
        let component = component_of_symbol(&what.symbol);
        let names = opened
            .searches
            .iter()
            .map(|search| &search.name)
            .chain(self.consumer.loads.iter().map(|load| &load.search.name));
        let by_prefix = names.filter(|name| {
            component.is_some()
                && name.component() == component
                && what.symbol.contains(name.stem().trim_end_matches("rt"))
        });
        what.library = what.library.take().or(by_prefix.max_by_key(|name| name.stem().len()).cloned());
        let provider = what
            .library
            .as_ref()
            .and_then(|name| self.process.loaded(name.as_str()))
            .map(|object| self.process.path(object).clone());

        let has_it = |path: &HostPath| match what.is_version {
            true => loader.binary(path).is_some_and(|binary| binary.versions_defined.contains(&what.symbol)),
            false => loader.defines(path, &what.symbol),
        };
        // An old libstdc++ in conda hides the system's.
        let system_copy = what.library.as_ref().and_then(|name| loader.cached(name.as_str()));
        let copies = catalog
            .copies()
            .iter()
            .filter(|copy| Some(&copy.name) == what.library.as_ref())
            .map(|copy| copy.path.clone());
        let defined_in = cudamend_core::distinct(copies.chain(system_copy).filter(has_it));

        // One function of c10 takes a std::string, and is spelt differently under each ABI.
        const OLD_ABI: &str = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs";
        let c10 = self
            .process
            .loaded("libc10.so")
            .map(|object| self.process.path(object))
            .filter(|_| is_torch_symbol(&what.symbol));
        let uses_old = what.symbol.contains("RKSs") || what.symbol.contains("ESs");
        let other_abi = c10
            .is_some_and(|c10| if loader.defines(c10, OLD_ABI) { what.symbol.contains("__cxx11") } else { uses_old });
        Lack { what, count: 1, provider, defined_in, other_abi }
    }

    /// Notes which GPUs a file has code for.
    pub fn read_code(&mut self, file: &HostPath) {
        self.consumer
            .code
            .extend(self.inventory.loader.device_code(file).map(|groups| DeviceCode { file: file.clone(), groups }));
    }

    /// Notes which driver the package would get, trying `names` in order.
    pub fn find_driver(&mut self, names: &[HostPath], chooser: &Place, requester: ObjectId) {
        let searches = names.iter().filter_map(|name| driver::search(&mut self.process, name, chooser, requester));
        let winner = searches.filter_map(|search| search.winner().cloned()).next();
        self.consumer.driver = winner.map(|step| driver::describe(self.host, &step.path, Some(&step)));
    }

    /// The first of `candidates` that is a file.
    pub fn look_up(&self, candidates: impl IntoIterator<Item = (Place, HostPath)>) -> Lookup {
        let mut lookup = Lookup::default();
        for (place, path) in candidates {
            if lookup.found().is_none() {
                lookup.steps.push(step(self.host, &place, path));
            }
        }
        lookup
    }

    /// The linker's search for a file: in `folders`, `LIBRARY_PATH` and the system's own.
    pub fn look_up_link(&self, folders: Vec<(Place, HostPath)>, name: &str) -> Lookup {
        let named =
            self.variables().paths("LIBRARY_PATH").into_iter().map(|folder| (in_variable("LIBRARY_PATH"), folder));
        let local = ["/usr/local/lib", "/usr/local/lib64"].map(HostPath::from);
        let system = self.inventory.loader.system_folders().iter().cloned().chain(local);
        let all = folders.into_iter().chain(named).chain(system.map(|folder| (Place::SystemFolder, folder)));
        self.look_up(all.map(|(place, folder)| (place, folder.join(name))))
    }

    /// The first of these variables that is set.
    pub fn first_set(&self, names: &[&'static str]) -> Option<(&'static str, HostPath)> {
        names.iter().find_map(|&name| Some((name, self.host.absolute(&self.variables().path(name)?))))
    }

    pub fn object_to(&mut self, name: &str, problem: impl Into<String>, breaks: Option<Purpose>) {
        self.consumer.bad_variables.push(BadVariable { name: name.to_owned(), problem: problem.into(), breaks });
    }

    /// Objects to a variable that should name one toolkit's folder and does not.
    pub fn vet_toolkit_variable(&mut self, name: &str) {
        let Some(path) = self.variables().path(name).filter(|path| !self.host.is_dir(path)) else { return };
        let is_list = path.to_string().contains(self.host.os().list_separator());
        self.object_to(
            name,
            if is_list { "holds a list, and must be one folder" } else { "names a folder that does not exist" },
            None,
        );
    }

    /// Adds what the loaded libraries open by themselves.
    pub fn finish(mut self) -> Self {
        if self.consumer.cpu_only.is_none() {
            companions::follow(&mut self);
            if self.consumer.driver.is_none() {
                self.find_driver(
                    &[LibraryName::driver(self.host.os()).as_str().into()],
                    &Place::AlreadyLoaded,
                    self.ctypes,
                );
            }
        }
        self
    }
}
