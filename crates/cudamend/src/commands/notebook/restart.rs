//! Whether the kernel needs a restart: it does just when a file that it has loaded is no longer the one on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cudamend_core::formats::hook::{self, StandIn};
use cudamend_core::formats::journal;
use cudamend_core::host::LiveHost;
use cudamend_core::listed;
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::hook::hook_settings;
use cudamend_repair::journal_root;
use serde::{Deserialize, Serialize};

use super::Request;
use crate::terminal::{DOUBTFUL, GOOD, Page};

const HOOK: &str = "cudamend's start-up hook";
const OWNERS_NAMED: usize = 4;

/// A file's size and time, or `None` if it is absent. `undo` renames files back, which restores both.
type Stamp = Option<(u64, SystemTime)>;

fn stamp(file: &Path) -> Stamp {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

/// Files as the kernel saw them, each with the name under which the user knows it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Files(BTreeMap<PathBuf, (String, Stamp)>);

impl Files {
    fn add(&mut self, file: PathBuf, owner: &str) {
        self.0.entry(file).or_insert_with_key(|file| (owner.to_owned(), stamp(file)));
    }

    pub fn changed(mut self) -> Self {
        self.0.retain(|file, (_, before)| stamp(file) != *before);
        self
    }

    fn owners(&self) -> BTreeSet<&str> {
        self.0.values().map(|(owner, _)| owner.as_str()).collect()
    }

    /// Asks for a restart if there is any file here, and says whether there is.
    pub fn write_restart(&self, page: &mut Page) -> bool {
        let owners = self.owners();
        let more = (owners.len() > OWNERS_NAMED).then(|| format!("{} more", owners.len() - OWNERS_NAMED));
        let names = listed(owners.iter().take(OWNERS_NAMED).map(ToString::to_string).chain(more));
        if !owners.is_empty() {
            page.put(DOUBTFUL, "Restart the kernel").line(format_args!(": it loaded {names} before the change."));
        }
        !owners.is_empty()
    }
}

fn top_level(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}

fn pth_files(site: &Path) -> BTreeSet<PathBuf> {
    let files = site.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "pth")).collect()
}

/// A failed import leaves its libraries loaded, and no module to show for them. Only Linux lists them.
fn mapped_libraries(pid: u32) -> BTreeSet<PathBuf> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    files.filter(|file| file.ends_with(".so") || file.contains(".so.")).map(PathBuf::from).collect()
}

/// What the kernel has loaded, noted before a command runs.
pub(super) struct Watch<'a> {
    request: &'a Request,
    python: &'a Python,
    files: Files,
    pth_files: BTreeSet<PathBuf>,
    journal: Stamp,
}

pub(super) struct Changes {
    pub replaced: Files,
    pub pth_files: Vec<PathBuf>,
    has_changed_environment: bool,
}

impl<'a> Watch<'a> {
    pub fn start(request: &'a Request, python: &'a Python) -> Self {
        let (mut files, site) = (request.replaced.clone(), python.site.to_path_buf());
        for (module, file) in request.modules.iter().filter(|(module, _)| *module != "__main__") {
            let top = top_level(module);
            files.add(file.clone(), if top == hook::PACKAGE { HOOK } else { top });
            // A new copy in the environment hides the one that was loaded from the system's folders.
            if !file.starts_with(&site) && top == module {
                files.add(site.join(top).join("__init__.py"), top);
                files.add(site.join(format!("{top}.py")), top);
            }
        }
        if request.modules.contains_key(hook::PACKAGE) {
            files.add(site.join(hook::SETTINGS_FILE), HOOK);
        }
        let real_site = site.canonicalize().unwrap_or(site.clone());
        let pth_files = pth_files(&site);
        for file in mapped_libraries(request.pid) {
            let folder = file.strip_prefix(&real_site).ok().and_then(|inside| inside.iter().next());
            let name = folder.or(file.file_name()).unwrap_or_default().to_string_lossy().into_owned();
            files.add(file, top_level(&name));
        }
        for file in &pth_files {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            files.add(file.clone(), if name == hook::PTH_FILE { HOOK } else { &name });
        }
        Self { request, python, files, pth_files, journal: stamp(&journal_root(python).join(journal::FILE)) }
    }

    /// A loaded module for which a new start-up hook comes too late. The hook can still add a missing name to one.
    fn too_late_for_hook(&self) -> Option<String> {
        let settings = hook_settings(&LiveHost::current(), &self.python.site).ok()?;
        let (modules, owners) = (&self.request.modules, self.files.owners());
        let prepared = settings.entries.iter().map(|entry| top_level(&entry.module)).find(|top| owners.contains(top));
        let loaded = |stand_in: &StandIn| match stand_in {
            StandIn::Name { .. } | StandIn::Module { .. } => None,
            // The hook changes a class in place. It replaces a function, to which others may hold the old reference.
            StandIn::Ignored { module, name, .. } | StandIn::Default { module, name, .. } => {
                modules.get_key_value(module).filter(|_| !name.starts_with(char::is_uppercase))
            }
            StandIn::File { name, .. } => modules.iter().find(|(_, file)| file.ends_with(name)),
        };
        let ported = || settings.stand_ins.iter().find_map(loaded).map(|(module, _)| top_level(module));
        prepared.or_else(ported).map(str::to_owned)
    }

    pub fn finish(self) -> Changes {
        let hook_file = self.python.site.join(hook::PTH_FILE).to_path_buf();
        let mut replaced = self.files.clone().changed();
        let mut new = &pth_files(&self.python.site) - &self.pth_files;
        // `undo` may have put back a file that the kernel processed at its start.
        new.retain(|file| !self.files.0.contains_key(file));
        if let Some(module) = new.contains(&hook_file).then(|| self.too_late_for_hook()).flatten() {
            new.remove(&hook_file);
            replaced.0.insert(hook_file, (module, None));
        }
        let has_changed_environment = self.journal != stamp(&journal_root(self.python).join(journal::FILE));
        Changes { replaced, pth_files: Vec::from_iter(new), has_changed_environment }
    }
}

impl Changes {
    pub fn write(&self, page: &mut Page) {
        if !self.replaced.write_restart(page) && self.has_changed_environment {
            page.put(GOOD, "No restart is needed").line(": the kernel has loaded nothing that changed.");
        }
    }
}
