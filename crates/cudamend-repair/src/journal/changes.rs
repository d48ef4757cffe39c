//! One step of a repair, made and taken back by renames alone. No existing file is ever written into: uv and conda
//! hard-link them to caches that other environments share.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::formats::journal::{FileChange, Step};
use cudamend_core::formats::sync_folder;

use super::content::{Stamp, dated_fingerprint, exists, fingerprint, is_bytecode, map_shared, stamp, sync_file};
use crate::RepairError;

/// For each path in the environment, the staged file that takes its place, or `None` to remove it.
pub type Changes = BTreeMap<PathBuf, Option<PathBuf>>;

/// The state in which each file was last examined.
pub type Stamps = BTreeMap<PathBuf, Stamp>;

/// Whether a path lies in `root` once links are followed. A folder that is a link may lead into another environment.
pub fn is_inside(real_root: &Path, path: &Path) -> bool {
    let real_folder = path.ancestors().skip(1).find_map(|folder| std::fs::canonicalize(folder).ok());
    real_folder.is_some_and(|real| real.starts_with(real_root))
}

/// The `.dist-info` folder that a file lies in.
pub fn metadata_folder(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.extension().is_some_and(|end| end == "dist-info"))
}

/// The folder in which a step installs or removes packages. Copies that a package bundles lie deeper.
pub fn site_of(step: &Step) -> Option<&Path> {
    step.files.iter().filter_map(|file| metadata_folder(&file.path)?.parent()).min_by_key(|site| site.iter().count())
}

/// The names of the `.dist-info` folders in a folder.
pub fn package_folders(site: &Path) -> BTreeSet<String> {
    let names =
        site.read_dir().into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.ends_with(".dist-info")).collect()
}

/// Writes down what `changes` will do to `root`, in their order. Where `root` `is_new`, a power cut can lose nothing of
/// the user's, so the files are neither read nor synced.
pub fn describe(root: &Path, changes: &Changes, is_new: bool) -> Result<(Step, Stamps), RepairError> {
    let real_root = fs_err::canonicalize(root)?;
    let stamps: Stamps = changes.keys().map(|full| (full.clone(), stamp(full))).collect();
    let by_folder: BTreeMap<_, _> = changes.keys().map(|full| (full.parent(), full)).collect();
    let inside: BTreeMap<_, _> =
        by_folder.into_iter().map(|(folder, full)| (folder, is_inside(&real_root, full))).collect();
    let written = |staged: &Path| match dated_fingerprint(staged).filter(|_| is_new) {
        Some(dated) => Ok(dated),
        None => sync_file(staged).and_then(|()| fingerprint(staged)),
    };
    let files = map_shared(&Vec::from_iter(changes), |&(full, staged)| {
        let path = full.strip_prefix(root).ok().filter(|_| inside[&full.parent()]);
        let path = path.ok_or_else(|| RepairError::Outside(full.clone()))?;
        path.to_str().ok_or_else(|| RepairError::NotText(full.clone()))?;
        let existed = stamps[full].is_some();
        Ok(FileChange {
            path: path.to_owned(),
            existed,
            // A file that cannot be read is a fault worth mending, and can still be set aside.
            kept: (existed && !is_bytecode(path)).then(|| fingerprint(full).ok()).flatten(),
            written: staged.as_deref().map(written).transpose()?,
        })
    });
    let files = files.into_iter().collect::<Result<Vec<_>, RepairError>>()?;
    let (mut made, mut emptied) = (BTreeSet::new(), BTreeSet::new());
    let mut seen = BTreeSet::new();
    for file in files.iter().filter(|file| seen.insert((file.path.parent(), file.written.is_some()))) {
        let parents = file.path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
        match file.written {
            Some(_) => made.extend(parents.take_while(|parent| !exists(&root.join(parent))).map(Path::to_owned)),
            None => emptied.extend(parents.map(Path::to_owned)),
        }
    }
    let (made_folders, emptied_folders) = (Vec::from_iter(made), Vec::from_iter(emptied));
    let mut step = Step { files, made_folders, emptied_folders, beside: None };
    step.beside = site_of(&step).map(|site| package_folders(&root.join(site)));
    Ok((step, stamps))
}

/// Whether another program has touched a file since it was examined.
fn was_touched(stamps: &mut Stamps, path: &Path) -> bool {
    stamps.remove(path).is_some_and(|examined| !is_bytecode(path) && examined != stamp(path))
}

/// How a file that exists gives way to its successor.
#[derive(Clone, Copy, PartialEq)]
pub enum Swap {
    /// It is moved away first. That is the only way to replace a library that Windows has loaded.
    SetAside,
    /// It is backed up and then replaced in one rename, so its name is never absent.
    InOneRename,
}

/// A hard link where the file system has those, else a copy that appears whole or not at all.
fn back_up(file: &Path, backup: &Path) -> io::Result<()> {
    std::fs::hard_link(file, backup).or_else(|_| {
        let partial = backup.with_extension("partial");
        fs_err::copy(file, &partial)?;
        sync_file(&partial)?;
        fs_err::rename(partial, backup)
    })
}

/// `kept` is the folder for the files that are set aside. Stops at a file that another program has just changed, and
/// gives its index.
pub fn make(
    root: &Path,
    kept: &Path,
    step: &Step,
    changes: &Changes,
    mut stamps: Stamps,
    swap: Swap,
) -> io::Result<Option<usize>> {
    fs_err::create_dir_all(kept)?;
    kept.ancestors().take_while(|folder| folder.starts_with(root)).try_for_each(sync_folder)?;
    step.made_folders.iter().try_for_each(|folder| fs_err::create_dir_all(root.join(folder)))?;
    for (index, (file, (path, staged))) in step.files.iter().zip(changes).enumerate() {
        if was_touched(&mut stamps, path) {
            return Ok(Some(index));
        }
        if file.existed && exists(path) {
            let backup = kept.join(index.to_string());
            match swap {
                Swap::InOneRename if staged.is_some() => back_up(path, &backup).and_then(|()| sync_folder(kept))?,
                _ => fs_err::rename(path, backup)?,
            }
        }
        if let Some(staged) = staged {
            fs_err::rename(staged, path)?;
        }
    }
    // An empty folder on sys.path would still import, as a namespace package.
    step.emptied_folders.iter().rev().for_each(|folder| drop(std::fs::remove_dir(root.join(folder))));
    let is_new = step.files.iter().all(|file| !file.existed && file.written.is_some_and(|it| it.modified.is_some()));
    if is_new { Ok(None) } else { sync_folders(root, kept, step).map(|()| None) }
}

/// Takes a step back, however much of it was made. It may itself be cut short and run again.
pub fn take_back(root: &Path, kept: &Path, step: &Step, stamps: &mut Stamps) -> Result<(), RepairError> {
    step.emptied_folders.iter().try_for_each(|folder| fs_err::create_dir_all(root.join(folder)))?;
    for (index, file) in step.files.iter().enumerate().rev() {
        let (path, original) = (root.join(&file.path), kept.join(index.to_string()));
        if was_touched(stamps, &path) {
            return Err(RepairError::Meanwhile(path));
        }
        if file.existed && exists(&original) {
            path.parent().map(fs_err::create_dir_all).transpose()?;
            fs_err::rename(&original, path)?;
            // Renaming one hard link onto another of the same file leaves both.
            if exists(&original) {
                fs_err::remove_file(original)?;
            }
        } else if !file.existed && file.written.is_some() && exists(&path) {
            fs_err::remove_file(path)?;
        }
    }
    for folder in step.made_folders.iter().rev().map(|folder| root.join(folder)) {
        // Python may have cached the new modules. Anything else in the folder is the user's, and keeps it.
        let cached = folder.join("__pycache__").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        cached.for_each(|file| drop(std::fs::remove_file(file)));
        let _ = std::fs::remove_dir(folder.join("__pycache__"));
        let _ = std::fs::remove_dir(folder);
    }
    Ok(sync_folders(root, kept, step)?)
}

/// The journal may call a step done, or strike it off, only once its renames would outlast a power cut.
fn sync_folders(root: &Path, kept: &Path, step: &Step) -> io::Result<()> {
    let paths = step.files.iter().map(|file| &file.path).chain(&step.made_folders).chain(&step.emptied_folders);
    let parents: BTreeSet<_> = paths.filter_map(|path| path.parent()).collect();
    let folders: Vec<_> = parents.into_iter().map(|parent| root.join(parent)).chain([kept.to_owned()]).collect();
    map_shared(&folders, |folder| sync_folder(folder)).into_iter().collect()
}
