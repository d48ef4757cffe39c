//! The builds on PyTorch's own index, which has one part for each CUDA.

use std::io;

use cudamend_core::install::PyTorchIndex;
use cudamend_core::{CudaVersion, cuda};
use cudamend_packages::package::Package;
use cudamend_packages::releases::{Release, Wheels};
use cudamend_packages::tables;
use cudamend_store::{IndexSettings, ListedFile, PackageIndex, StoreError};

use crate::wheels;

/// PyTorch builds for its default CUDA's major version and for the one before it.
fn candidates() -> impl Iterator<Item = CudaVersion> {
    let newest = tables::built_in("torch").last().and_then(Release::usual_cuda).map_or(0, |cuda| cuda.major);
    cuda::releases().iter().map(|release| release.cuda).filter(move |cuda| cuda.major + 1 >= newest)
}

/// Fills in `own_index` for each release that the index has.
pub(crate) fn add_builds(package: &Package, distribution: &str, releases: &mut [Release]) -> io::Result<()> {
    let mut found = vec![Vec::new(); releases.len()];
    for cuda in candidates() {
        let index = PackageIndex::new(IndexSettings::only(&PyTorchIndex::current().url(cuda)), false)?;
        let mut files = match index.files(distribution) {
            // Its server answers 403 for a page that it lacks.
            Err(StoreError::Refused { .. }) => continue,
            files => ListedFile::by_version(files.map_err(io::Error::other)?),
        };
        for (release, found) in releases.iter().zip(&mut found) {
            let groups = wheels::groups(&index, package, &files.remove(&release.version).unwrap_or_default())?;
            found.extend(groups.into_iter().map(|(wheels, _)| Wheels { cuda: Some(cuda), ..wheels }));
        }
    }
    for (release, found) in releases.iter_mut().zip(found).filter(|(_, found)| !found.is_empty()) {
        release.own_index = Some(found);
    }
    Ok(())
}
