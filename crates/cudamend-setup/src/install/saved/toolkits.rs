//! The toolkits in cudamend's store that an environment needs at run time, such as NVVM for Numba.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::Host;
use cudamend_core::formats::hook;
use cudamend_core::formats::store::{ENTRY_FILE, TOOLKITS_FOLDER, user_store};
use cudamend_inventory::facts::{Facts, Python};

use super::SavedFile;

/// The start-up hook reaches a toolkit by its settings, or by links in its own folder.
fn in_use(python: &Python, entries: &[hook::Entry]) -> BTreeSet<PathBuf> {
    let targets = entries.iter().flat_map(|entry| entry.targets(&python.site)).map(|target| target.to_path_buf());
    let links = walkdir::WalkDir::new(python.site.join(hook::PACKAGE)).into_iter().flatten().map(|it| it.into_path());
    let toolkit = |path: PathBuf| {
        path.canonicalize().ok()?.ancestors().find(|folder| folder.join(ENTRY_FILE).is_file()).map(Path::to_owned)
    };
    targets.chain(links).filter_map(toolkit).collect()
}

pub(super) fn save(python: &Python, entries: &[hook::Entry], folder: &Path) -> io::Result<Vec<SavedFile>> {
    let save = |toolkit: PathBuf| {
        SavedFile::write(folder, format!("{}.tar", toolkit.file_name().unwrap_or_default().display()), |file| {
            let mut archive = tar::Builder::new(file);
            archive.follow_symlinks(false);
            archive.append_dir_all(".", &toolkit).and_then(|()| archive.finish())
        })
    };
    in_use(python, entries).into_iter().map(save).collect()
}

/// A toolkit appears in the store whole or not at all. One that is there already stays.
pub(super) fn restore(host: &dyn Host, facts: &Facts, folder: &Path, saved: &SavedFile) -> io::Result<()> {
    let store = cudamend_plan::supply::own_store(host, facts).or_else(|| user_store(host)).unwrap_or_default();
    let toolkit = store.join(TOOLKITS_FOLDER).join(saved.name.trim_end_matches(".tar"));
    if toolkit.exists() {
        return Ok(());
    }
    fs_err::create_dir_all(&*toolkit.folder())?;
    let scratch = tempfile::tempdir_in(&store)?;
    let unpacked = scratch.path().join("toolkit");
    tar::Archive::new(fs_err::File::open(folder.join(&saved.name))?).unpack(&unpacked)?;
    fs_err::rename(unpacked, &*toolkit)
}
