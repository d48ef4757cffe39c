//! Tells a project's own modules from those of others, as Python's search would.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::statements::Imported;
use crate::model::Project;
use crate::names::{folder_of, joined};
use crate::providers::longest_known;
use crate::read::normalised;

/// Where packages are kept, besides the project's own folder.
const SOURCE_FOLDERS: [&str; 3] = ["src", "python", "lib"];
/// Folders that may have an `__init__.py` and still are not what the project offers.
const NOT_OFFERED: &str = "apps benchmark benchmarks bin build config configs demo demos dev doc docs eval evals \
    example examples experiments notebooks projects recipes samples script scripts test testing tests third_party \
    thirdparty tool tools tutorial tutorials";
/// Top-level names that several packages share.
const NAMESPACES: [&str; 8] = ["azure", "google", "jaraco", "mpl_toolkits", "nvidia", "pyannote", "ruamel", "zope"];

/// The start of a dotted name that one package gives.
pub(super) fn group_of(module: &str) -> &str {
    let parts = if NAMESPACES.contains(&top_of(module)) { 2 } else { 1 };
    let start = module.match_indices('.').nth(parts - 1).map_or(module, |(at, _)| &module[..at]);
    longest_known(module).map_or(start, |(known, _)| known)
}

fn top_of(module: &str) -> &str {
    module.split('.').next().unwrap_or_default()
}

fn is_standard(name: &str) -> bool {
    let is_listed = |minor| ruff_python_stdlib::sys::is_known_standard_library(minor, name);
    ["__future__", "__main__", "_typeshed"].contains(&name) || [7, 11, 14].into_iter().any(is_listed)
}

fn is_identifier(name: &str) -> bool {
    !name.starts_with(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn below(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

pub(super) enum Target {
    /// The project's files that the import runs. There are none for the standard library.
    Own(Vec<String>),
    ThirdParty(String),
}

pub(super) struct Modules<'a> {
    files: BTreeSet<&'a str>,
    /// Every folder with Python somewhere below it.
    folders: HashSet<&'a str>,
    /// The folders that hold a module or a package, by its name.
    holders: HashMap<&'a str, Vec<&'a str>>,
    /// The folders that are searched wherever an import stands.
    roots: Vec<String>,
}

impl<'a> Modules<'a> {
    pub fn new(project: &Project, files: &'a [String]) -> Self {
        let (mut folders, mut holders) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
        for file in files {
            let mut path = file.trim_end_matches(".py");
            loop {
                let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
                holders.entry(name).or_default().push(folder);
                if folder.is_empty() || !folders.insert(folder) {
                    break;
                }
                path = folder;
            }
        }
        let mut modules =
            Self { files: files.iter().map(String::as_str).collect(), folders, holders, roots: Vec::new() };
        // A folder with a build of its own offers its packages once it is installed.
        let has_build = |folder: &&str| {
            ["setup.py", "pyproject.toml"].iter().any(|name| project.root.join(folder).join(name).is_file())
        };
        let mut builds: Vec<_> =
            modules.folders.iter().copied().filter(|it| !modules.is_package(it)).filter(has_build).collect();
        builds.sort();
        for base in [""].into_iter().chain(builds) {
            let inner = SOURCE_FOLDERS.map(|name| below(base, name)).into_iter();
            let inner: Vec<_> = inner.filter(|it| modules.folders.contains(&**it) && !modules.is_package(it)).collect();
            modules.roots.extend([base.to_owned()].into_iter().chain(inner));
        }
        modules
    }

    pub fn files(&self) -> impl Iterator<Item = &'a str> {
        self.files.iter().copied()
    }

    pub fn has_file(&self, file: &str) -> bool {
        self.files.contains(file)
    }

    /// The file that `python -m` runs for a module, if it is the project's.
    pub fn file_run_as(&self, module: &str) -> Option<String> {
        let paths = self.roots.iter().map(|root| below(root, &module.replace('.', "/")));
        paths.flat_map(|path| [below(&path, "__main__.py"), format!("{path}.py")]).find(|file| self.has_file(file))
    }

    fn is_package(&self, folder: &str) -> bool {
        self.files.contains(below(folder, "__init__.py").as_str())
    }

    /// The file that is run for a module's path.
    fn file_at(&self, path: &str) -> Option<String> {
        [below(path, "__init__.py"), format!("{path}.py")].into_iter().find(|file| self.files.contains(file.as_str()))
    }

    /// The folder that Python would search first if this file were run as a script, unless it is part of a package.
    pub fn beside(&self, file: &str) -> Vec<String> {
        Vec::from_iter(Some(folder_of(file)).filter(|folder| !self.is_package(folder)).map(str::to_owned))
    }

    pub fn packages(&self, project: &Project) -> Vec<String> {
        let own_name = project.own_package().map(|own| own.name.clone());
        let is_named = |module: &str| own_name.as_ref().is_some_and(|own| *own == normalised(module));
        let mut packages = BTreeSet::new();
        for root in self.roots.iter().filter(|root| root.is_empty() || SOURCE_FOLDERS.contains(&root.as_str())) {
            let held = |folder: String| {
                let names = self.holders.iter().filter(move |(_, holders)| holders.contains(&folder.as_str()));
                names.map(|(name, _)| *name).filter(|name| is_identifier(name))
            };
            for name in held(root.clone()) {
                let path = below(root, name);
                let inner = held(path.clone()).map(|inner| format!("{name}.{inner}")).find(|inner| is_named(inner));
                let is_offered = self.is_package(&path) && NOT_OFFERED.split_whitespace().all(|other| other != name);
                match inner.filter(|_| NAMESPACES.contains(&name) || !self.is_package(&path)) {
                    Some(inner) => packages.insert(inner),
                    None => (is_named(name) || is_offered) && packages.insert(name.to_owned()),
                };
            }
        }
        packages.into_iter().collect()
    }

    /// The files that importing one of the project's own modules runs, outermost first.
    pub fn files_of(&self, module: &str) -> Vec<String> {
        let imported = Imported { module: module.to_owned(), names: Vec::new(), level: 0 };
        let found = self.roots.iter().find(|root| self.holds(root, &imported));
        found.map(|root| self.files_under(root, &imported)).unwrap_or_default()
    }

    fn files_under(&self, folder: &str, imported: &Imported) -> Vec<String> {
        let (mut path, mut files) = (folder.to_owned(), Vec::new());
        files.extend(Some(below(folder, "__init__.py")).filter(|_| imported.level > 0 && self.is_package(folder)));
        for part in imported.module.split_terminator('.') {
            path = below(&path, part);
            files.extend(self.file_at(&path));
        }
        files.extend(imported.names.iter().filter_map(|name| self.file_at(&below(&path, name))));
        files
    }

    /// Whether the import is met in `folder`. A folder with no `__init__.py` loses to an installed package of its name,
    /// so it counts only if it has what is asked for, or if no such package is known.
    fn holds(&self, folder: &str, imported: &Imported) -> bool {
        let top = top_of(&imported.module);
        let (path, whole) = (below(folder, top), below(folder, &imported.module.replace('.', "/")));
        if !self.holders.get(top).is_some_and(|holders| holders.contains(&folder)) {
            return false;
        }
        let exists = |path: &str| self.file_at(path).is_some() || self.folders.contains(path);
        let has_part = || match imported.module.split('.').nth(1) {
            Some(second) => exists(&below(&path, second)),
            None => imported.names.iter().any(|name| exists(&below(&whole, name))),
        };
        match NAMESPACES.contains(&top) {
            true => has_part(),
            false => self.file_at(&path).is_some() || has_part() || longest_known(&imported.module).is_none(),
        }
    }

    /// `search` holds the folders that are on `sys.path` for this file, besides the project's roots.
    pub fn resolve(&self, imported: &Imported, file: &str, search: &[String]) -> Target {
        if imported.level > 0 {
            let folder = joined(folder_of(file), &"../".repeat(imported.level.min(64) as usize - 1));
            return Target::Own(self.files_under(&folder, imported));
        }
        let top = top_of(&imported.module);
        let holders = self.holders.get(top).map(Vec::as_slice).unwrap_or_default();
        let searched = search.iter().chain(&self.roots).filter(|_| !holders.is_empty());
        if let Some(folder) = searched.into_iter().find(|folder| self.holds(folder, imported)) {
            return Target::Own(self.files_under(folder, imported));
        }
        // `from google import protobuf` names the package only after `import`.
        let module = match imported.names.first().filter(|_| NAMESPACES.contains(&top)) {
            Some(name) if group_of(&format!("{}.{name}", imported.module)).len() > imported.module.len() => {
                format!("{}.{name}", imported.module)
            }
            _ => imported.module.clone(),
        };
        // A script may put any of the project's folders on `sys.path` in a way that we cannot follow. But a file deep
        // in a package that is named after a known library, such as `loggers/wandb.py`, does not stand in for it.
        let is_vendored =
            |folder: &&str| !self.is_package(folder) && self.is_package(&below(folder, top)) && is_for_vendors(folder);
        let is_own =
            if longest_known(&module).is_some() { holders.iter().any(is_vendored) } else { !holders.is_empty() };
        let is_own = is_own && !NAMESPACES.contains(&top);
        if is_own || top.is_empty() || is_standard(top) { Target::Own(Vec::new()) } else { Target::ThirdParty(module) }
    }
}

/// Whether it is a folder for other people's code, such as `third_party/CLIP`.
fn is_for_vendors(folder: &str) -> bool {
    let marks = ["third", "3rd", "vendor", "extern", "submodule", "deps", "repositories"];
    marks.iter().any(|mark| folder.to_ascii_lowercase().contains(mark))
}
