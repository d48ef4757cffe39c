//! Applies the porting rules to an environment, to a project's start-up hook, and to a build's copy.

mod failure;
mod installed;

use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::{Host, Version};
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::packages::Packages;
use cudamend_inventory::read::python;
use cudamend_port::{Audience, Language, Port, SourceFile, Versions, port};

pub use self::failure::Porting;
use crate::source_files;

/// A larger file is generated, and holds nothing that a person wrote against an old version.
const LARGEST_SOURCE: u64 = 16 << 20;

fn packages_of(host: &dyn Host, python: &Python) -> Packages {
    let environment = python::read(host, &python.executable).ok();
    Packages::list(host, &environment.map_or_else(|| vec![python.site.clone()], |it| it.search_path))
}

/// The versions of an environment's Python and packages, and of the CUDA that its torch was built for.
pub fn versions_in(host: &dyn Host, python: &Python) -> Versions {
    let (packages, mut versions) = (packages_of(host, python), Versions::default());
    for package in packages.all.iter().rev() {
        versions.known.extend(Version::leading(&package.version).map(|version| (package.name.clone(), version)));
    }
    let of_torch = packages.get("torch").and_then(|it| host.read_text(&it.metadata.folder().join("torch/version.py")));
    let cuda =
        of_torch.as_ref().and_then(|text| text.lines().find(|line| line.starts_with("cuda"))?.split('\'').nth(1));
    versions.known.extend(cuda.and_then(Version::leading).map(|version| ("cuda".to_owned(), version)));
    versions.known.insert("python".to_owned(), python.version.clone());
    versions
}

/// Reads those of `paths` that are Python, C++ or CUDA. A link is left out: its target is read where it lies, or is
/// not the project's.
pub fn read_sources(root: &Path, paths: impl IntoIterator<Item = PathBuf>) -> io::Result<Vec<SourceFile>> {
    let (root, mut sources) = (fs_err::canonicalize(root)?, Vec::new());
    for relative in paths {
        let parts: Option<Vec<_>> = relative.iter().map(|part| part.to_str()).collect();
        let Some(path) = parts.map(|parts| parts.join("/")).filter(|path| Language::of(path).is_some()) else {
            continue;
        };
        let full = root.join(&relative);
        let is_plain = full.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_SOURCE);
        if is_plain && fs_err::canonicalize(&full)? == full {
            sources.push(SourceFile { path, bytes: fs_err::read(full)? });
        }
    }
    Ok(sources)
}

/// What porting a build's copy has done.
#[derive(Default)]
pub(crate) struct PortedCopy {
    /// One line for each rule that was applied.
    pub summary: Vec<String>,
    pub nvcc_flags: Vec<String>,
    /// The C++ and CUDA files that no edit cures, each with "file:line: what broke; what to do".
    pub left: Vec<(String, String)>,
}

fn left_to_a_person(port: &Port) -> Vec<(String, String)> {
    let native = port.files.iter().filter(|file| Language::of(&file.source.path) == Some(Language::Native));
    let lines = native.flat_map(|file| {
        let first = file.findings.iter().find(|finding| finding.needs_person());
        first.map(|it| {
            let advice = it.rule.advice.as_deref().unwrap_or_default();
            (
                file.source.path.clone(),
                format!("{}:{}: {}; {advice}", file.source.path, it.lines.start(), it.rule.summary),
            )
        })
    });
    lines.collect()
}

/// Edits the wanted files under `folder`, which must be a copy of ours.
pub(crate) fn port_in_place(
    folder: &Path,
    is_wanted: &dyn Fn(&Path) -> bool,
    versions: &Versions,
    audience: Audience,
) -> io::Result<PortedCopy> {
    let sources = read_sources(folder, source_files(folder)?.into_iter().filter(|path| is_wanted(path)))?;
    let port = port(&sources, versions, audience);
    for (path, before, after) in port.changes() {
        let path = folder.join(path);
        // A source archive's files may be read-only.
        let permissions = before.map(|_| path.metadata()).transpose()?.map(|file| file.permissions());
        before.map(|_| fs_err::remove_file(&path)).transpose()?;
        fs_err::write(&path, after)?;
        permissions.map(|permissions| fs_err::set_permissions(&path, permissions)).transpose()?;
    }
    let nvcc_flags = port.flags().into_iter().cloned().collect();
    Ok(PortedCopy { summary: port.summary(), nvcc_flags, left: left_to_a_person(&port) })
}

/// Ports a copy made by [`copy_for_build`](crate::copy_for_build), for a build by another tool. Returns what changed.
pub fn port_copy(host: &dyn Host, python: &Python, folder: &Path) -> io::Result<Vec<String>> {
    Ok(port_in_place(folder, &|_| true, &versions_in(host, python), Audience::Maintainer)?.summary)
}

#[cfg(all(test, unix))]
mod tests;
