//! Finds a project's Python sources without walking through its data.

use std::path::Path;

use crate::names::joined;

/// Environments, caches and what builds leave behind. So are all folders whose name starts with a dot.
const SKIPPED: [&str; 6] = ["__pycache__", "node_modules", "site-packages", "dist-packages", "wandb", "__pypackages__"];
/// A folder with this many files, and no Python among them, holds data.
const MOST_OTHER_FILES: usize = 1000;
/// So does one with no Python in this many of its folders in a row, as with one folder for each class of images.
const MOST_BARREN_FOLDERS: usize = 40;
/// How many levels without Python may lie above a source, as in `third_party/vendor/name/src`.
const DEEPEST_BARREN: usize = 5;
const DEEPEST: usize = 40;

/// Every `.py` file, relative to `root`, in the order of their names. Links to folders are not followed.
pub(crate) fn python_files(root: &Path) -> Vec<String> {
    let mut found = Vec::new();
    visit(root, "", 0, &mut found);
    found
}

/// Whether a `.py` file lies in `folder` or up to `depth` levels below it. It is asked of any folder, such as a home,
/// so it stops at the first one and looks at few entries.
pub(crate) fn has_python(folder: &Path, depth: usize) -> bool {
    let entries = folder.join(".").read_dir().into_iter().flatten().flatten().take(MOST_OTHER_FILES);
    let named: Vec<_> = entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry))).collect();
    let folders = named.iter().filter(|(_, entry)| depth > 0 && entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut folders = folders.filter(|(name, entry)| !is_skipped(&entry.path(), name)).take(MOST_BARREN_FOLDERS);
    named.iter().any(|(name, _)| name.ends_with(".py"))
        || folders.any(|(_, entry)| has_python(&entry.path(), depth - 1))
}

fn is_skipped(path: &Path, name: &str) -> bool {
    let has = |file: &str| path.join(file).exists();
    let is_generated = SKIPPED.contains(&name) || name.ends_with(".egg-info") || (name == "build" && has("lib"));
    name.starts_with('.')
        || (is_generated && !has("__init__.py"))
        || ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].into_iter().any(has)
}

/// `barren` counts the levels above this folder that hold no Python.
fn visit(root: &Path, folder: &str, barren: usize, found: &mut Vec<String>) {
    let path = root.join(if folder.is_empty() { "." } else { folder });
    let (mut files, mut folders, mut others) = (Vec::new(), Vec::new(), 0);
    let is_code = folder.is_empty() || path.join("__init__.py").exists();
    for entry in path.read_dir().into_iter().flatten().flatten() {
        let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
        match () {
            () if kind.is_dir() => folders.push(name),
            () if name.ends_with(".py") => files.push(name),
            () => others += 1,
        }
        if others > MOST_OTHER_FILES && files.is_empty() && !is_code {
            return;
        }
    }
    let barren = if files.is_empty() && !is_code { barren + 1 } else { 0 };
    files.sort();
    found.extend(files.iter().map(|name| joined(folder, name)));
    if barren > DEEPEST_BARREN || folder.matches('/').count() > DEEPEST {
        return;
    }
    folders.sort();
    let mut barren_in_a_row = 0;
    for name in folders.iter().filter(|name| !is_skipped(&path.join(name), name)) {
        let before = found.len();
        visit(root, &joined(folder, name), barren, found);
        barren_in_a_row = if found.len() == before { barren_in_a_row + 1 } else { 0 };
        if barren > 0 && barren_in_a_row > MOST_BARREN_FOLDERS {
            return;
        }
    }
}
