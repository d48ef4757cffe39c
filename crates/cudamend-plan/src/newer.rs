//! What is newer than the tables. It is not judged: it makes no error, and it is never given up for something older.

use cudamend_core::{Arch, Capability, CudaVersion, Os, Platform, Purpose, Version, cuda};
use cudamend_packages::builds::Build;
use cudamend_packages::releases::{self, Pythons, Release};
use cudamend_packages::tables;

use crate::candidates::published;
use crate::machine::{Clash, TargetMachine};
use crate::search::best_python;
use crate::selection::Selection;
use crate::wishes::{Current, Wanted, Wish, Wishes};

const LINUX: Platform = Platform { os: Os::Linux, arch: Arch::X86_64 };

impl Wanted {
    /// Whether a release that the tables lack may be what is asked for.
    pub(crate) fn takes_later_releases(&self) -> bool {
        self.package.newest_release().is_some_and(|newest| self.allows_version(newest))
    }

    /// The releases whose builds on PyTorch's index are unknown.
    fn partly_known(&self) -> impl Iterator<Item = &'static Release> {
        releases::of(&self.name).iter().filter(|it| it.may_have_other_builds() && self.package.is_on_pytorchs_index())
    }

    /// Whether only a release that the tables lack can meet its limits.
    fn asks_for_later_release(&self) -> bool {
        let Some(newest) = self.package.newest_release().filter(|_| !tables::are_complete()) else { return false };
        self.versions.iter().any(|limit| limit.version() >= newest)
            && published(self, LINUX).iter().all(|build| !self.allows_version(&build.version))
    }

    pub(crate) fn may_be_built_for(&self, cuda: &Version) -> bool {
        self.takes_later_releases() && self.package.is_newer_cuda(cuda.as_cuda())
    }

    /// Whether a release or a build that the tables lack may meet its limits.
    pub(crate) fn asks_for_newer(&self) -> bool {
        self.asks_for_later_release()
            || self.cuda.iter().any(|asked| self.may_be_built_for(asked))
            || self.partly_known().any(|release| self.allows_version(&release.version))
    }

    /// The version that it is held to, if that is a final release of which the tables do not know every build.
    pub(crate) fn newer_current(&self) -> Option<&Current> {
        let is_newer = |version| {
            self.package.is_newer_than_tables(version) || self.partly_known().any(|it| it.version == *version)
        };
        let is_meant = |current: &&Current| current.version.is_stable() && self.allows_version(&current.version);
        self.hold.current().filter(is_meant).filter(|it| !self.package.is_ordinary() && is_newer(&it.version))
    }
}

/// Whether releases that the tables lack may have code for a GPU that is of no known generation.
pub fn is_newer_gpu(gpu: Capability) -> bool {
    gpu > Capability(20) && cuda::generation(gpu).is_none() && !tables::are_complete()
}

/// The package that a selection would take back to an older release only because the tables end there.
pub(crate) fn downgraded(selection: &Selection) -> Option<String> {
    selection.picks().find_map(|(wanted, build)| {
        let current = wanted.newer_current().filter(|current| build.version < current.version)?;
        Some(format!("{} {}", wanted.name, current.version))
    })
}

/// Whether the index should be asked before anything is chosen for these wishes.
pub fn are_newer(wishes: &[Wish], machine: &TargetMachine) -> bool {
    let holds_newer = |wanted: &Wanted| wanted.newer_current().is_some();
    Wishes::new(wishes, machine.clone(), Purpose::Run).wanted.iter().any(holds_newer)
        || crate::choose(wishes, machine, Purpose::Run).is_err_and(|impasse| impasse.is_not_judged)
}

/// Leaves every version to the installer. The newest known build of each package gives its name, its extras and its
/// index, unless a CUDA is named.
pub fn unjudged(wishes: &[Wish], machine: &TargetMachine, purpose: Purpose) -> Option<Selection> {
    let wishes = Wishes::new(wishes, machine.clone(), purpose);
    let newest = |wanted: &Wanted| {
        let has_old_driver = |build: &&Build| machine.clashes(build).contains(&Clash::Driver);
        let all = published(wanted, machine.platform).into_iter();
        let best =
            all.min_by_key(|build| (std::cmp::Reverse(&build.version), has_old_driver(build), build.is_on_own_index));
        Some(Build { release: None, parts: Vec::new(), ..best?.clone() })
    };
    let mut builds = wishes.wanted.iter().map(newest).collect::<Option<Vec<_>>>()?;
    let named =
        wishes.wanted.iter().flat_map(|wanted| &wanted.cuda).chain(&machine.cuda).find(|it| it.parts().len() > 1);
    let of_torch = builds.iter().find(|build| build.name() == "torch" && build.is_on_own_index);
    let own_index = named.map(Version::as_cuda).or(of_torch.and_then(|torch| torch.cuda));
    for build in builds.iter_mut().filter(|build| build.package.is_on_pytorchs_index()) {
        (build.cuda, build.is_on_own_index) = (own_index.or(build.cuda), own_index.is_some());
    }
    let is_known = |built: &CudaVersion| cuda::release(*built).is_some();
    let cuda = builds.iter().find_map(|build| build.cuda).filter(is_known).or(Some(cuda::releases().last()?.cuda))?;
    let pythons = builds.iter().fold(Pythons::ALL, |pythons, build| pythons & build.pythons);
    Some(Selection { python: best_python(&wishes, pythons), wishes, builds, cuda })
}
