//! Whether a repair can be taken back without losing anything. Undo, roll-back and recovery all ask here first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cudamend_core::distinct;
use cudamend_core::formats::journal::{Fingerprint, Repair, State};
use cudamend_core::host::LiveHost;
use cudamend_core::requirement::range_of;
use cudamend_core::requirement::satisfies;
use cudamend_inventory::read::packages::Distribution;

use super::changes::{Stamps, is_inside, metadata_folder, package_folders, site_of};
use super::content::{dated_fingerprint, exists, fingerprint, is_bytecode, map_shared, stamp};
use crate::error::Hindrance;

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Absent,
    /// By its content, and by its time.
    File(Fingerprint, Option<Fingerprint>),
    /// A folder, a pipe, or a file that cannot be read.
    Other,
}

impl Content {
    fn of(path: &Path) -> Self {
        let file = |content| Self::File(content, dated_fingerprint(path));
        if exists(path) { fingerprint(path).map_or(Self::Other, file) } else { Self::Absent }
    }

    fn is(self, expected: Option<Fingerprint>) -> bool {
        matches!(self, Self::File(content, dated) if expected.is_some() && (expected == Some(content) || expected == dated))
    }

    fn is_same_as(self, other: Self) -> bool {
        match other {
            Self::File(content, _) => self.is(Some(content)),
            other => self == other && other != Self::Other,
        }
    }
}

/// Goes through the taking back on paper. `kept` holds the repair's backups. Gives the state in which each file was found.
pub fn audit(root: &Path, kept: &Path, repair: &Repair) -> Result<Stamps, Hindrance> {
    let backup = |step: usize, index: usize| kept.join(step.to_string()).join(index.to_string());
    let files = || {
        let steps = repair.steps.iter().enumerate().rev();
        let files =
            steps.flat_map(|(at, step)| step.files.iter().enumerate().map(move |(index, file)| (at, index, file)));
        files.filter(|(.., file)| !is_bytecode(&file.path))
    };
    let stamps: Stamps =
        files().map(|(.., file)| root.join(&file.path)).map(|path| (path.clone(), stamp(&path))).collect();
    let real_root = root.canonicalize().unwrap_or_default();
    let backups = files().filter(|(.., file)| file.existed).map(|(step, index, _)| backup(step, index));
    let paths: Vec<_> = stamps.keys().cloned().chain(backups).collect();
    let read = |path: &PathBuf| match stamps.contains_key(path) && !is_inside(&real_root, path) {
        true => Content::Other,
        false => Content::of(path),
    };
    let mut contents: BTreeMap<_, _> = paths.iter().cloned().zip(map_shared(&paths, read)).collect();

    let (mut changed, mut lost) = (Vec::new(), Vec::new());
    // A run that is killed between setting a file aside and putting the new one there leaves one gap.
    let mut may_have_gap = true;
    for (step, index, file) in files() {
        let is_partial = repair.state == State::Unsettled && step + 1 == repair.steps.len();
        let path = root.join(&file.path);
        let now = contents[&path];
        let is_ours = now.is(file.written) || (now == Content::Absent && !(file.existed && file.written.is_some()));
        let original = if file.existed { contents[&backup(step, index)] } else { Content::Absent };
        match original {
            Content::Absent if file.existed => {
                // Journals of the first release do not say what the original was.
                let is_untouched = now.is(file.kept) || (file.kept.is_none() && is_partial && now != Content::Absent);
                if !is_untouched {
                    if is_ours { &mut lost } else { &mut changed }.push(path);
                }
                continue;
            }
            _ if file.kept.is_some() && !original.is(file.kept) => lost.push(path.clone()),
            _ if is_ours || now.is_same_as(original) => {}
            _ if now == Content::Absent && is_partial && may_have_gap => may_have_gap = false,
            _ => changed.push(path.clone()),
        }
        contents.insert(path, original);
    }
    match (changed.is_empty(), lost.is_empty()) {
        (false, _) => Err(Hindrance::Changed(changed)),
        (_, false) => Err(Hindrance::BackupsLost(lost)),
        _ => packages_since(root, repair).map(|()| stamps),
    }
}

/// A package that was installed after the repair may share no file with it, and still stand on it.
fn packages_since(root: &Path, repair: &Repair) -> Result<(), Hindrance> {
    let Some((first, site)) = repair.steps.iter().find_map(|step| Some((step, site_of(step)?))) else { return Ok(()) };
    let mut existed = BTreeMap::new();
    for file in repair.steps.iter().flat_map(|step| &step.files).filter(|file| file.path.ends_with("METADATA")) {
        if let Some(folder) = metadata_folder(&file.path).filter(|folder| folder.parent() == Some(site)) {
            existed.entry(root.join(folder)).or_insert(file.existed);
        }
    }
    let package = |folder: &PathBuf| Distribution::at(folder.into());
    let restored: Vec<_> = existed.iter().filter(|(_, existed)| **existed).filter_map(|(at, _)| package(at)).collect();
    let touched: BTreeSet<_> = existed.keys().filter_map(package).map(|package| package.name).collect();

    let (host, mut needs) = (LiveHost::current(), Vec::new());
    for name in package_folders(&root.join(site)) {
        let folder = root.join(site).join(&name);
        let Some(other) = package(&folder).filter(|_| !existed.contains_key(&folder)) else { continue };
        if touched.contains(&other.name) {
            return Err(Hindrance::Changed(vec![folder]));
        }
        if first.beside.as_ref().is_none_or(|beside| beside.contains(&name)) {
            continue;
        }
        for needed in other.requirements(&host, |_| true).iter().filter(|needed| needed.marker.evaluate_extras(&[])) {
            let (name, range) = (needed.name.as_ref(), range_of(needed));
            let will_do = |old: &Distribution| old.name == name && satisfies(&old.version, &range);
            if touched.contains(name) && !restored.iter().any(will_do) {
                needs.push(format!("{} {} needs {name}{range}", other.name, other.version));
            }
        }
    }
    if needs.is_empty() { Ok(()) } else { Err(Hindrance::NeededSince(distinct(needs))) }
}
