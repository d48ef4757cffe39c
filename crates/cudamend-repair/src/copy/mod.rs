//! The copy of a user's folder in which a build runs. No link leads out of it, so a build cannot write to the original.

mod git;
pub mod scripts;
mod selection;

use std::io;
use std::path::{Path, PathBuf};

use self::scripts::Scripts;
use self::selection::{Item, Selection};

/// Where a project keeps code that its own build does not compile.
pub const BYSTANDERS: [&str; 8] =
    ["third_party", "cutlass", "composable_kernel", "test", "tests", "examples", "benchmarks", "docs"];

/// Whether a file, named from the project's folder, is CUDA code that the project's own build may compile.
pub fn is_compiled_cuda(file: &Path) -> bool {
    file.extension().is_some_and(|it| it == "cu")
        && !file.iter().any(|part| BYSTANDERS.iter().any(|name| part == *name))
}

/// Copies what a build of `source` can need into the folder `into`, and returns the folder to build in.
///
/// Environments, earlier builds and folders of data are left out. Folders beside `source` that its scripts or
/// `#include` lines lead to are copied too. The copy is a git repository of its own with the same commits and tags.
pub fn copy_for_build(source: &Path, into: &Path) -> io::Result<PathBuf> {
    let source = fs_err::canonicalize(source)?;
    fs_err::create_dir_all(into)?;
    let selection = Selection::with_neighbours(&source, &fs_err::canonicalize(into)?)?;
    let top = into.join(selection.top.file_name().unwrap_or("project".as_ref()));
    let copy_of = |path: &Path| top.join(path.strip_prefix(&selection.top).unwrap_or(path));
    for repository in &selection.repositories {
        git::share_history(repository, &copy_of(repository))?;
    }
    for (path, item) in &selection.items {
        let copy = copy_of(path);
        copy.parent().map(fs_err::create_dir_all).transpose()?;
        match item {
            Item::Folder => fs_err::create_dir_all(copy)?,
            Item::File => match fs_err::copy(path, copy) {
                // The build could not have read it either.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                copied => copied.map(drop)?,
            },
            #[cfg(unix)]
            Item::Link(target) => fs_err::os::unix::fs::symlink(target, copy)?,
        }
    }
    selection.repositories.iter().for_each(|repository| git::overlook_omissions(repository, &copy_of(repository)));
    Ok(copy_of(&source).components().collect())
}

/// Whether building the package in `source` compiles CUDA code, and so needs nvcc.
pub fn holds_cuda(source: &Path) -> bool {
    let has_cuda_files = source_files(source).is_ok_and(|files| files.iter().any(|file| is_compiled_cuda(file)));
    Scripts::read(source).compile_cuda(has_cuda_files)
}

/// The files of a project but for environments, earlier builds and data, relative to `source`.
pub fn source_files(source: &Path) -> io::Result<Vec<PathBuf>> {
    let source = fs_err::canonicalize(source)?;
    let files = Selection::of(&source)?.items.into_iter().filter(|(_, item)| *item == Item::File);
    Ok(files.filter_map(|(path, _)| Some(path.strip_prefix(&source).ok()?.to_owned())).collect())
}

pub use self::git::describe;

#[cfg(all(test, unix))]
mod tests;
