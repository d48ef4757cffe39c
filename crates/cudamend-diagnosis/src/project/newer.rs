//! Whether a project may get a release or a build that the tables lack. Such a package is not judged.

use cudamend_packages::package::Package;
use cudamend_packages::{releases, tables};
use pep440_rs::{Version, VersionSpecifiers};

use super::offers::{Lookup, Offer, Shelf, cuda_of_tag, local_tag, without_tags};

/// What a project asks of one GPU package.
pub(super) struct PackageRequest<'a, 'p> {
    pub package: &'static Package,
    pub lookup: Lookup<'p>,
    pub ranges: Vec<&'a VersionSpecifiers>,
}

impl PackageRequest<'_, '_> {
    fn admits(&self, version: &Version) -> bool {
        self.ranges.iter().all(|range| without_tags(range).contains(version))
    }

    fn named_versions(&self) -> impl Iterator<Item = &Version> {
        self.ranges.iter().flat_map(|range| range.iter()).map(|limit| limit.version())
    }

    pub fn takes_later_releases(&self) -> bool {
        self.package.newest_release().is_some_and(|newest| self.admits(newest))
    }

    /// Whether it names one of PyTorch's indexes that may have appeared, or gained builds, since the tables were made.
    pub fn names_newer_index(&self, offer: Option<&Offer>) -> bool {
        let tagged = self.named_versions().find_map(|version| cuda_of_tag(&local_tag(version)?));
        let cudas = self.lookup.shelves().into_iter().filter_map(|(shelf, _)| match shelf {
            Shelf::Cuda(cuda) => Some(cuda),
            Shelf::Every { is_stable_page: false } => tagged,
            _ => None,
        });
        let mut others = cudas.filter(|&cuda| offer.is_none_or(|offer| offer.cuda != Some(cuda))).peekable();
        let is_partly_known = || {
            let newest = releases::of(&self.lookup.name).iter().rfind(|release| self.admits(&release.version));
            newest.is_some_and(|release| release.may_have_other_builds())
        };
        others.peek().is_some()
            && (is_partly_known()
                || (self.takes_later_releases() && others.any(|cuda| self.package.is_newer_cuda(cuda))))
    }

    /// For a request that nothing in the tables meets.
    pub fn may_be_met_later(&self) -> bool {
        let is_later = |version: &Version| !tables::are_complete() && Some(version) >= self.package.newest_release();
        match self.takes_later_releases() {
            true => releases::is_newer_python(self.lookup.python),
            false => self.named_versions().any(is_later) && !self.admits_known_release(),
        }
    }

    fn admits_known_release(&self) -> bool {
        releases::of(&self.lookup.name).iter().any(|release| self.admits(&release.version))
    }
}
