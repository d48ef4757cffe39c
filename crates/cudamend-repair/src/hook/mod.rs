//! Writing the start-up hook: its Python, its settings, and the links that lay scattered files out as a toolkit.

use std::io;
use std::path::Path;

use cudamend_core::formats::Format;
use cudamend_core::formats::hook::{self, Change, Entry, Settings, StandIn, Variable};
use cudamend_core::{Host, HostPath, LibraryName, distinct};
use cudamend_diagnosis::action::HookCure;
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::hook::hook_settings;

use crate::RepairError;
use crate::journal::{Changes, exists};

/// The files that are the same in every environment.
const FILES: [(&str, &str); 5] = [
    ("_cudamend/__init__.py", include_str!("__init__.py")),
    ("_cudamend/apply.py", include_str!("apply.py")),
    ("_cudamend/later.py", include_str!("later.py")),
    // If the package has been deleted, a plain import here would print a traceback at every start.
    (hook::PTH_FILE, "import sys; exec(\"try: import _cudamend; _cudamend.start()\\nexcept Exception: pass\")\n"),
    // From Python 3.15 this file takes the place of the `.pth` file's import line (PEP 829).
    ("_cudamend.start", "_cudamend:start\n"),
];

/// The files that only a hook with stand-ins has.
const STAND_IN_FILES: [(&str, &str); 2] = [
    ("_cudamend/stand_ins.py", include_str!("stand_ins.py")),
    ("_cudamend/first_use.py", include_str!("first_use.py")),
];

/// A stand-in as a row of `stand_ins.tsv`, and what the hook must watch for: `+` marks a module's full name, and `~`
/// its last part. The hook cannot read the settings' JSON for this, since `json` itself imports modules that it watches.
fn spelled(stand_in: &StandIn) -> (String, Vec<String>) {
    let number = |position: Option<usize>| position.map(|position| position.to_string()).unwrap_or_default();
    let (row, module) = match stand_in {
        StandIn::Name { module, name, value } => (format!("name\t{module}\t{name}\t{value}"), module),
        StandIn::Module { module, like } => (format!("module\t{module}\t{like}"), module),
        StandIn::Ignored { module, name, keyword, position } => {
            (format!("ignored\t{module}\t{name}\t{keyword}\t{}", number(*position)), module)
        }
        StandIn::Default { module, name, keyword, position, value } => {
            (format!("default\t{module}\t{name}\t{keyword}\t{position}\t{value}"), module)
        }
        StandIn::File { name, crc32 } => {
            let module = name.strip_suffix("/__init__.py").or(name.strip_suffix(".py"));
            let watched = module.map_or("+torch.utils.cpp_extension".to_owned(), |module| format!("~{module}"));
            return (format!("file\t{name}\t{crc32}\n"), vec![watched]);
        }
    };
    let parent = module.rsplit_once('.').map(|(parent, _)| parent);
    (row + "\n", [module.as_str()].into_iter().chain(parent).map(|name| format!("+{name}")).collect())
}

/// Every file of a hook with these settings.
fn files_of(settings: &Settings) -> io::Result<Vec<(&'static str, String)>> {
    let (rows, watched): (String, Vec<_>) = settings.stand_ins.iter().map(spelled).unzip();
    let modules = settings.entries.iter().map(|entry| entry.module.clone()).chain(watched.concat());
    let mut files = Vec::from(FILES.map(|(name, content)| (name, content.to_owned())));
    files.push(("_cudamend/modules", distinct(modules.map(|name| name + "\n")).concat()));
    files.push((hook::SETTINGS_FILE, settings.to_json()?));
    if !rows.is_empty() {
        files.extend(STAND_IN_FILES.map(|(name, content)| (name, content.to_owned())));
        files.push(("_cudamend/stand_ins.tsv", rows));
    }
    Ok(files)
}

/// Stages those of the hook's files that differ from what the environment has.
fn stage_files(host: &dyn Host, python: &Python, settings: &Settings, staging: &Path) -> io::Result<Changes> {
    let mut changes = Changes::new();
    for (index, (name, content)) in files_of(settings)?.into_iter().enumerate() {
        if host.read_text(&python.site.join(name)).as_ref() != Some(&content) {
            let staged = staging.join(format!("file-{index}"));
            fs_err::write(&staged, content)?;
            changes.insert(python.site.join(name).to_path_buf(), Some(staged));
        }
    }
    Ok(changes)
}

/// Stages the hook as it should be with `stand_ins` added.
pub fn stage_stand_ins(
    host: &dyn Host,
    python: &Python,
    stand_ins: &[StandIn],
    staging: &Path,
) -> Result<Changes, RepairError> {
    let mut settings = hook_settings(host, &python.site)?;
    settings.stand_ins = distinct(settings.stand_ins.into_iter().chain(stand_ins.iter().cloned()));
    Ok(stage_files(host, python, &settings, staging)?)
}

/// Inside the environment a path is kept relative, so that a moved or copied environment still works.
pub fn stored(python: &Python, path: &HostPath) -> Result<String, RepairError> {
    let is_inside = path.starts_with(crate::journal_root(python));
    let stored = if is_inside { path.relative_to(&python.site) } else { path.to_path_buf() };
    let text = stored.to_str().ok_or_else(|| RepairError::NotText(path.to_path_buf()))?;
    Ok(if cfg!(windows) { text.replace('\\', "/") } else { text.to_owned() })
}

/// Adds cures to the settings. What a cure overrides is the value that the variable has now.
pub fn merge(host: &dyn Host, python: &Python, settings: &mut Settings, cures: &[HookCure]) -> Result<(), RepairError> {
    let is_there = |stored: &String| host.exists(&hook::resolve(&python.site, stored));
    settings.entries.retain(|entry| is_there(&entry.made_for));
    for entry in &mut settings.entries {
        entry.preload.retain(is_there);
        entry.variables.retain(|variable| variable.change.path().is_none_or(is_there));
    }
    let name_of = |stored: &String| LibraryName::new(HostPath::from(stored).name());
    for cure in cures {
        // An entry for the host's driver is kept apart from the others, and is always made afresh.
        let is_its = |entry: &Entry| {
            (&entry.package, &entry.module, entry.host_driver.is_some())
                == (&cure.package, &cure.module, cure.host_driver.is_some())
        };
        settings.entries.retain(|entry| !is_its(entry) || entry.host_driver.is_none());
        let earlier = settings.entries.iter().position(is_its);
        let mut entry = match earlier {
            Some(index) => settings.entries.remove(index),
            None => Entry {
                package: cure.package.clone(),
                module: cure.module.clone(),
                made_for: stored(python, &cure.made_for)?,
                host_driver: cure.host_driver,
                ..Entry::default()
            },
        };
        let preload = cure.preload.iter().map(|path| stored(python, path)).collect::<Result<Vec<_>, _>>()?;
        entry.preload.retain(|old| preload.iter().all(|new| name_of(new).stem() != name_of(old).stem()));
        entry.preload.extend(preload);
        entry.preload.sort_by_key(|stored| name_of(stored).load_order());
        for (name, change) in &cure.variables {
            let change = change.try_map(|path| stored(python, path))?;
            let is_list = matches!(change, Change::Prepend { .. } | Change::Append { .. });
            entry.variables.retain(|old| old.name != *name || (is_list && old.change != change));
            entry.variables.push(Variable {
                name: name.clone(),
                change,
                replaces: host.variables().text(name).filter(|_| !is_list),
            });
        }
        // It comes first, since the first driver library in a process is the one that stays.
        let place = if entry.host_driver.is_some() { 0 } else { settings.entries.len() };
        settings.entries.insert(place, entry);
    }
    Ok(())
}

#[cfg(unix)]
fn link(python: &Python, place: &HostPath, target: &HostPath, staged: &Path) -> io::Result<()> {
    let is_inside = target.starts_with(crate::journal_root(python));
    fs_err::os::unix::fs::symlink(
        if is_inside { target.relative_to(&place.folder()) } else { target.to_path_buf() },
        staged,
    )
}

/// Symbolic links need administrator rights on Windows, and hard links the right to write the target.
#[cfg(windows)]
fn link(_python: &Python, _place: &HostPath, target: &HostPath, staged: &Path) -> io::Result<()> {
    fs_err::copy(target, staged).map(drop)
}

/// Stages the hook as it should be with `cures` added.
pub fn stage(host: &dyn Host, python: &Python, cures: &[HookCure], staging: &Path) -> Result<Changes, RepairError> {
    let mut settings = hook_settings(host, &python.site)?;
    merge(host, python, &mut settings, cures)?;
    let mut changes = stage_files(host, python, &settings, staging)?;
    let links: Vec<_> = cures.iter().flat_map(|cure| &cure.links).collect();
    // A link left from another toolkit could outrank the new ones.
    let earlier = links
        .iter()
        .flat_map(|(place, _)| host.list(&place.folder()))
        .filter(|file| !host.is_dir(file) && exists(file));
    changes.extend(earlier.map(|file| (file.to_path_buf(), None)));
    for (index, (place, target)) in links.into_iter().enumerate() {
        let staged = staging.join(format!("link-{index}"));
        link(python, place, target, &staged)?;
        changes.insert(place.to_path_buf(), Some(staged));
    }
    Ok(changes)
}

#[cfg(all(test, unix))]
mod tests;
