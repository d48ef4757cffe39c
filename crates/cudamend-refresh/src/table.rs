//! One distribution's rows, from its page on an index.

use std::io;

use cudamend_packages::package::Package;
use cudamend_packages::releases::Release;
use cudamend_store::{ListedFile, PackageIndex};
use jiff::Timestamp;
use pep440_rs::{Version, VersionSpecifiers};

use crate::{metadata, wheels};

/// The rows of the releases that `is_wanted` takes, oldest first.
pub fn table(
    index: &PackageIndex,
    package: &Package,
    distribution: &str,
    is_wanted: impl Fn(&Version) -> bool,
) -> io::Result<Vec<Release>> {
    let mut files = index.files(distribution).map_err(io::Error::other)?;
    // The user's first index may be one of PyTorch's, whose builds are not the usual ones.
    files.retain(|file| file.wheel().is_none_or(|wheel| wheel.name.local.is_empty()));
    let mut releases = Vec::from_iter(ListedFile::by_version(files));
    releases.retain(|(version, _)| Some(version) >= package.since.as_ref() && is_wanted(version));
    cudamend_core::in_parallel(&releases, |(version, files)| row(index, package, version, files)).into_iter().collect()
}

fn row(index: &PackageIndex, package: &Package, version: &Version, files: &[ListedFile]) -> io::Result<Release> {
    // Many mirrors give no upload times. Today's date keeps such a release out of every older project.
    let published = files.iter().filter_map(|file| file.uploaded.as_ref()?.parse::<Timestamp>().ok()).min();
    let mut release = Release::new(version.clone(), published.unwrap_or_else(Timestamp::now));
    release.is_yanked = files.iter().all(|file| file.is_yanked);
    let files: Vec<_> = files.iter().filter(|file| file.is_yanked == release.is_yanked).cloned().collect();
    let pythons = files.last().and_then(|file| file.requires_python.as_ref()?.parse::<VersionSpecifiers>().ok());
    release.python = pythons.map(|range| range.to_string().replace(' ', "")).unwrap_or_default();
    let source = files.iter().find(|file| file.source_version().is_some());
    release.has_source = source.is_some();

    let groups = wheels::groups(index, package, &files)?;
    let metadata = match (groups.first(), source) {
        (Some((_, sample)), _) => wheels::read(index, sample, r"[^/]+\.dist-info/METADATA")?,
        (None, Some(source)) if source.name().ends_with(".tar.gz") => metadata::of_source(index, source)?,
        _ => String::new(),
    };
    release.requires = metadata::ties(&metadata);
    release.wheels = groups.into_iter().map(|(wheels, _)| wheels).collect();
    Ok(release)
}
