//! Packages that are listed as installed, but whose modules are gone, empty or unreadable.
//!
//! Sound packages have untidy RECORDs, and slim images drop files on purpose. So a lost module counts only where the
//! package's own import leads to it, or where much of the package is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use cudamend_core::{Host, HostPath};
use foldhash::HashSet;
use memchr::memmem;

use super::imports::imported_by;
use super::packages::Distribution;
use crate::facts::{Damage, DamageKind};

/// How many folders deep modules are looked for. Each costs a listing, and half a removal is never only deep down.
const DEPTH: usize = 3;

/// `module` is the one that its users import, where that is known.
pub fn find(host: &dyn Host, package: &Distribution, module: Option<&str>) -> Option<Damage> {
    let site = package.metadata.folder();
    let damage = |path: &str, kind| {
        Some(Damage { module: path.split('/').next().unwrap_or_default().to_owned(), file: site.join(path), kind })
    };
    let Some(record) = package.record_lines(host, &[".py,", host.os().pick(".so,", ".pyd,")]) else {
        // A checkout's metadata lies beside its sources, which may be laid out in any way.
        let is_installed = site.name().ends_with("-packages");
        let start = format!("{}/__init__.py", module.filter(|&module| is_installed && module == package.name)?);
        return damage(&start, state_of(host, &site.join(&start))?);
    };
    let files = modules_in(&record);
    let starts = starts(&files, module);
    for start in &starts {
        for file in ["__init__.py", "version.py"].map(|name| start.replace("__init__.py", name)) {
            let is_cut = || files.get(file.as_str()).is_some_and(|&is_filled| is_filled);
            match state_of(host, &site.join(&file)) {
                Some(DamageKind::Empty) if !is_cut() => {}
                Some(DamageKind::Gone) if file != *start => {}
                Some(kind) => return damage(&file, kind),
                None => {}
            }
        }
    }

    let folders: Vec<_> = starts.iter().map(|start| start.trim_end_matches("__init__.py")).collect();
    let is_its = |path: &&str| folders.iter().any(|folder| path.starts_with(folder));
    let is_near = |path: &&str| path.bytes().filter(|&byte| byte == b'/').count() <= DEPTH;
    let near: Vec<_> = files.keys().copied().filter(is_its).filter(is_near).collect();
    let lost = lost_of(host, &site, &near);
    let most = lost.keys().next().filter(|_| lost.len() * 10 > near.len());
    let kernels = lost.keys().find(|path| path.split_once('/').is_some_and(|(_, name)| name.starts_with("_C.")));
    let path = first_reached(host, &site, &files, &starts, &lost).or(kernels.or(most).copied())?;
    damage(path, lost[path])
}

/// The sources and compiled modules of a RECORD, less its tests, each with whether it should hold anything.
fn modules_in(record: &str) -> BTreeMap<&str, bool> {
    let is_filled = |line: &str| !line.ends_with(",0") && !line.ends_with(',');
    let files = record.lines().filter_map(|line| Some((line.split_once(',')?.0, is_filled(line))));
    let test = memmem::Finder::new("test");
    let is_module = |path: &str| {
        let is_compiled = || (path.ends_with(".so") || path.ends_with(".pyd")) && !path.contains("/lib");
        (path.ends_with(".py") || is_compiled())
            && test.find(path.as_bytes()).is_none()
            && !path.starts_with(['.', '"'])
    };
    files.filter(|(path, _)| is_module(path)).collect()
}

/// The `__init__.py` of the known module, or else of each package at the top or right inside a namespace.
fn starts<'r>(files: &BTreeMap<&'r str, bool>, module: Option<&str>) -> Vec<&'r str> {
    if let Some((&start, _)) = module.and_then(|module| files.get_key_value(format!("{module}/__init__.py").as_str())) {
        return vec![start];
    }
    let is_start = |path: &&str| match path.split('/').collect::<Vec<_>>()[..] {
        [_, "__init__.py"] => true,
        [top, _, "__init__.py"] => !files.contains_key(format!("{top}/__init__.py").as_str()),
        _ => false,
    };
    files.keys().copied().filter(is_start).collect()
}

fn state_of(host: &dyn Host, file: &HostPath) -> Option<DamageKind> {
    let is_forbidden = |error: std::io::Error| error.kind() == ErrorKind::PermissionDenied;
    match host.open(file) {
        Some(opened) => opened.metadata().is_ok_and(|metadata| metadata.len() == 0).then_some(DamageKind::Empty),
        None if host.is_file(file) => Some(DamageKind::Unreadable),
        None if host.locate(file).is_some_and(|located| located.metadata().is_err_and(is_forbidden)) => {
            Some(DamageKind::Unreadable)
        }
        // Python also takes a compiled file in the place of its source, and a newer release may have made it a folder.
        None if [file.with_extension("pyc"), file.with_extension("")].iter().any(|other| host.exists(other)) => None,
        None => Some(DamageKind::Gone),
    }
}

/// Lists each folder once, which is far quicker than asking for each file.
fn lost_of<'r>(host: &dyn Host, site: &HostPath, paths: &[&'r str]) -> BTreeMap<&'r str, DamageKind> {
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for (path, (folder, name)) in paths.iter().filter_map(|path| Some((*path, path.rsplit_once('/')?))) {
        folders.entry(folder).or_default().push((path, name));
    }
    let mut lost = BTreeMap::new();
    for (folder, files) in folders {
        let entries = host.locate(&site.join(folder)).and_then(|located| located.read_dir().ok());
        let present: HashSet<_> = entries.into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
        let absent = files.into_iter().filter(|(_, name)| !present.contains(std::ffi::OsStr::new(name)));
        lost.extend(absent.filter_map(|(path, _)| Some((path, state_of(host, &site.join(path))?))));
    }
    lost.retain(|_, kind| *kind != DamageKind::Empty);
    lost
}

/// Follows the imports from `starts` until one leads to a lost file.
fn first_reached<'r>(
    host: &dyn Host,
    site: &HostPath,
    files: &BTreeMap<&'r str, bool>,
    starts: &[&'r str],
    lost: &BTreeMap<&'r str, DamageKind>,
) -> Option<&'r str> {
    lost.first_key_value()?;
    let modules: BTreeMap<_, _> = files.keys().filter_map(|&path| Some((path.split('.').next()?, path))).collect();
    let file_of = |module: &str| modules.get(format!("{module}/__init__").as_str()).or(modules.get(module)).copied();
    let (mut pending, mut seen) = (starts.to_vec(), BTreeSet::new());
    while let Some(path) = pending.pop() {
        if lost.contains_key(path) {
            return Some(path);
        }
        if path.ends_with(".py") && seen.insert(path) {
            let source = host.read_text(&site.join(path)).unwrap_or_default();
            pending.extend(imported_by(&source, path).iter().filter_map(|module| file_of(module)));
        }
    }
    None
}
