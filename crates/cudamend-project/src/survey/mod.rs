//! What a project's sources say: its packages, its scripts, and what they import.

mod modules;
mod statements;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cudamend_core::Location;
use modules::{Modules, Target};
use rayon::prelude::*;
use statements::{Imported, Statement};

use crate::model::{Project, Unread};
use crate::names::folder_of;
use crate::read::prose::{self, Run};
use crate::read::{builds_extensions, readme_of};
use crate::source::{Source, read_limited};
use crate::walk;

const README_LIMIT: u64 = 8 << 20;

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The project's own importable packages. One inside a namespace is dotted.
    pub packages: Vec<String>,
    /// Those that the README runs, else those at its top. For a notebook or a script as the entry, that file.
    pub scripts: Vec<Script>,
    /// Third-party modules, one for each top-level name or package of a namespace.
    pub imports: Vec<Import>,
    /// Each third-party module or name that is sure to be imported, such as `numba.cuda`.
    pub required: BTreeSet<String>,
    /// The folders below the root with a `setup.py` that builds CUDA or C++ extensions.
    pub extensions: Vec<String>,
    pub notes: Vec<Unread>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    pub file: String,
    /// Its name after `python -m`, if it is run so. Python then searches the project's folder and not the script's.
    pub module: Option<String>,
    pub is_named_by_readme: bool,
    /// Its unguarded top-level import statements in their order, each with its line. A change to `sys.path` that can
    /// be worked out stands among them, with the folder as a literal.
    pub imports: Vec<(String, u32)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    /// Dotted.
    pub module: String,
    pub location: Location,
    /// Whether importing the packages, the console scripts or the scripts is sure to import it.
    pub is_required: bool,
}

pub fn survey(project: &Project) -> Survey {
    let files = walk::python_files(&project.root);
    let modules = Modules::new(project, &files);
    let mut surveyor = Surveyor {
        project,
        modules: &modules,
        found: BTreeMap::new(),
        own: HashSet::new(),
        required: BTreeSet::new(),
        notes: Vec::new(),
    };
    let (packages, mut scripts) = (modules.packages(project), chosen_scripts(project, &modules));
    surveyor.follow(&packages, &mut scripts);
    surveyor.add_optional(&files);

    let builds = files.iter().filter(|file| file.ends_with("/setup.py")).map(|file| folder_of(file));
    let extensions = builds.filter(|folder| builds_extensions(&project.root, folder)).map(str::to_owned).collect();
    let Surveyor { found, required, notes, .. } = surveyor;
    Survey { packages, scripts, imports: found.into_values().collect(), required, extensions, notes }
}

fn chosen_scripts(project: &Project, modules: &Modules) -> Vec<Script> {
    let script =
        |file: &str| Script { file: file.to_owned(), module: None, is_named_by_readme: false, imports: Vec::new() };
    let is_script = |file: &str| {
        let name = file.rsplit('/').next().unwrap_or_default();
        !["setup.py", "conftest.py", "__init__.py", "noxfile.py", "versioneer.py"].contains(&name)
    };
    if project.entry.ends_with(".ipynb") || (project.entry.ends_with(".py") && is_script(&project.entry)) {
        return vec![script(&project.entry)];
    }
    let readme = readme_of(&project.root).and_then(|name| {
        let bytes = read_limited(&project.root.join(&name), &name, README_LIMIT).ok()?;
        Some(Source::new(name, 0, bytes))
    });
    let mut named: Vec<Script> = Vec::new();
    for run in readme.iter().flat_map(prose::runs) {
        let (file, module) = match run {
            Run::File(file) => (Some(file).filter(|file| modules.has_file(file)), None),
            Run::Module(module) => (modules.file_run_as(&module), Some(module)),
        };
        if let Some(file) = file.filter(|file| is_script(file) && named.iter().all(|known| known.file != *file)) {
            named.push(Script { module, is_named_by_readme: true, ..script(&file) });
        }
    }
    let at_top = modules.files().filter(|file| !file.contains('/') && is_script(file));
    if named.is_empty() { at_top.map(script).collect() } else { named }
}

struct Surveyor<'a> {
    project: &'a Project,
    modules: &'a Modules<'a>,
    /// By top-level name, or by package within a namespace.
    found: BTreeMap<String, Import>,
    /// The top-level names that were found among the project's files, perhaps only through a script's `sys.path`.
    own: HashSet<String>,
    required: BTreeSet<String>,
    notes: Vec<Unread>,
}

impl Surveyor<'_> {
    fn record(&mut self, module: String, file: &str, line: u32, is_required: bool) {
        let location = Location { file: file.to_owned(), line };
        self.found.entry(modules::group_of(&module).to_owned()).or_insert(Import { module, location, is_required });
    }

    /// Follows unguarded imports from the packages and scripts, one level of files at a time.
    fn follow(&mut self, packages: &[String], scripts: &mut [Script]) {
        let named = packages.iter().chain(&self.project.entry_points);
        let of_packages = named.flat_map(|module| self.modules.files_of(module)).map(|file| (file, Vec::new()));
        let of_scripts = scripts.iter().map(|script| {
            let own_folder = script.module.is_none().then(|| folder_of(&script.file).to_owned());
            (script.file.clone(), Vec::from_iter(own_folder))
        });
        // Each file, with the folders that are on `sys.path` when it is imported.
        let mut level: Vec<(String, Vec<String>)> = of_scripts.chain(of_packages).collect();
        let mut seen = HashSet::new();
        while !level.is_empty() {
            level.retain(|(file, _)| seen.insert(file.clone()));
            let read: Vec<_> = level.par_iter().map(|(file, _)| statements::unguarded(self.project, file)).collect();
            for ((file, mut search), (statements, note)) in std::mem::take(&mut level).into_iter().zip(read) {
                self.notes.extend(note);
                if let Some(script) = scripts.iter_mut().find(|script| script.file == file) {
                    script.imports = statements.iter().map(|it| (it.text.clone(), it.line)).collect();
                }
                for Statement { line, imports, folder, .. } in statements {
                    search.splice(0..0, folder);
                    for imported in imports {
                        match self.modules.resolve(&imported, &file, &search) {
                            Target::Own(files) => {
                                let is_absolute = imported.level == 0 && !files.is_empty();
                                self.own.extend(is_absolute.then(|| modules::group_of(&imported.module).to_owned()));
                                level.extend(files.into_iter().map(|file| (file, search.clone())));
                            }
                            Target::ThirdParty(module) => {
                                let names = imported.names.iter().map(|name| format!("{}.{name}", imported.module));
                                self.required.extend(names.chain([imported.module.clone()]));
                                self.record(module, &file, line, true);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Adds every other import. Only a file whose lines seem to name a new module is parsed.
    fn add_optional(&mut self, files: &[String]) {
        let (project, modules, own) = (self.project, self.modules, std::mem::take(&mut self.own));
        let third_party = |imported: &Imported, file: &str| match modules.resolve(imported, file, &modules.beside(file))
        {
            Target::ThirdParty(module) => Some(module).filter(|module| !own.contains(modules::group_of(module))),
            Target::Own(_) => None,
        };
        for batch in files.chunks(256) {
            let is_new = |module: String| !self.found.contains_key(modules::group_of(&module));
            let read = batch.par_iter().map(|file| {
                let seems_new = |imported: &Imported| third_party(imported, file).is_some_and(is_new);
                statements::all(project, file, seems_new)
            });
            for (file, imports) in batch.iter().zip(read.collect::<Vec<_>>()) {
                for (imported, line) in imports {
                    if let Some(module) = third_party(&imported, file) {
                        self.record(module, file, line, false);
                    }
                }
            }
        }
    }
}
