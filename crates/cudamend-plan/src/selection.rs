//! What was chosen.

use cudamend_core::{Capability, CudaVersion, Purpose, Version, cuda};
use cudamend_packages::builds::Build;
use cudamend_packages::package::LibrarySource;

use crate::machine::TargetMachine;
use crate::ties;
use crate::wishes::{Wanted, Wishes};

/// The first release whose images have cuDNN 9, and no number after `cudnn` in their tags.
const FIRST_IMAGE_WITH_CUDNN_9: CudaVersion = CudaVersion::new(12, 4);

#[derive(Clone, Debug)]
pub struct Selection {
    pub(crate) wishes: Wishes,
    /// One for each package that has a table, the frameworks first.
    pub builds: Vec<Build>,
    /// The release of the libraries and the compiler that all of them share.
    pub cuda: CudaVersion,
    pub python: Version,
}

impl Selection {
    pub fn machine(&self) -> &TargetMachine {
        &self.wishes.machine
    }

    /// What must work: more than was asked for, if an add-on is compiled.
    pub fn purpose(&self) -> Purpose {
        self.wishes.purpose()
    }

    /// Adds requirements that had no say in the choice, and are installed as they are.
    pub fn with_others(mut self, others: Vec<pep508_rs::Requirement>) -> Self {
        self.wishes.left.extend(others);
        self
    }

    /// Names every other package at the version that a resolver has given it.
    pub fn with_resolved(mut self, pins: Vec<pep508_rs::Requirement>) -> Self {
        let (wanted, builds) = std::mem::take(&mut self.wishes.wanted)
            .into_iter()
            .zip(self.builds)
            .filter(|(wanted, _)| !wanted.package.is_ordinary())
            .unzip();
        (self.wishes.wanted, self.builds) = (wanted, builds);
        self.wishes.left = pins
            .into_iter()
            .filter(|pin| self.builds.iter().all(|it| it.distribution() != pin.name.as_ref()))
            .collect();
        self
    }

    /// The build of a package, by its own name or its distribution's.
    pub fn build(&self, name: &str) -> Option<&Build> {
        self.picks().find(|(wanted, build)| wanted.name == name || build.distribution() == name).map(|(_, build)| build)
    }

    pub(crate) fn picks(&self) -> impl Iterator<Item = (&Wanted, &Build)> {
        self.wishes.wanted.iter().zip(&self.builds)
    }

    pub fn frameworks(&self) -> impl Iterator<Item = &Build> {
        self.builds.iter().filter(|build| build.row.supply.is_some())
    }

    /// Whether a package that was held to a version gets another.
    pub fn changes_version(&self) -> bool {
        self.picks()
            .any(|(wanted, build)| wanted.hold.current().is_some_and(|current| current.version != build.version))
    }

    /// The oldest driver that runs the selection, by the numbers of the system that the driver is on.
    pub fn least_driver(&self) -> Option<&'static Version> {
        let machine = self.machine();
        let paired = |release| Some(cuda::release(release)?.paired_driver(machine.driver_os));
        let for_gpus = machine.gpus.iter().filter_map(|&gpu| paired(cuda::generation(gpu)?.first));
        let for_ptx = self.frameworks().filter_map(|build| match build.row.writes_ptx {
            true => paired(self.cuda),
            false => self.gpu_served_by_ptx(build).and(paired(build.cuda?)),
        });
        let for_image = machine.in_image.then(|| self.driver_of_image()).flatten();
        for_gpus.chain(for_ptx).chain(for_image).chain(cuda::least_driver(self.cuda, machine.driver_os)).max()
    }

    /// A GPU that the build has no machine code for.
    pub(crate) fn gpu_served_by_ptx(&self, build: &Build) -> Option<Capability> {
        self.machine().gpus.iter().copied().find(|&gpu| build.needs_ptx_on(gpu))
    }

    /// The oldest cuDNN that serves every framework, and the first that would refuse one of the GPUs.
    pub fn cudnn(&self) -> Option<(Version, Option<&'static Version>)> {
        let least = self.frameworks().filter_map(ties::cudnn).max()?;
        let refusing = self.machine().gpus.iter().find_map(|&gpu| cuda::cudnn_dropping(least.major(), gpu));
        Some((least, refusing))
    }

    pub fn has_python_at_hand(&self) -> bool {
        self.machine().pythons_at_hand.iter().any(|at_hand| at_hand.starts_with(&self.python))
    }

    /// The first framework that gets its libraries in this way.
    pub(crate) fn supplied_by(&self, source: LibrarySource) -> Option<&Build> {
        self.frameworks().find(|build| build.row.supply == Some(source))
    }

    pub(crate) fn may_miss_wheels(&self) -> bool {
        self.frameworks().any(|build| build.row.overlooks_wheels)
    }

    /// The frameworks for which installing wheels leaves a library unfound.
    pub fn lacking_libraries(&self) -> impl Iterator<Item = &Build> {
        self.frameworks()
            .filter(|build| matches!(build.row.supply, Some(LibrarySource::Toolkit | LibrarySource::UnseenWheels)))
    }

    /// The CUDA of the container image that serves those, and the major cuDNN that it must have.
    pub(crate) fn image(&self) -> (CudaVersion, Option<u32>) {
        let cudnn = self.lacking_libraries().filter_map(Build::cudnn).max().map(|cudnn| cudnn.major());
        (if cudnn == Some(9) { self.cuda.max(FIRST_IMAGE_WITH_CUDNN_9) } else { self.cuda }, cudnn)
    }

    /// The driver that the image insists on. `None` where the machine's is older, so that the check must be switched off.
    pub(crate) fn driver_of_image(&self) -> Option<&'static Version> {
        let (machine, (release, _)) = (self.machine(), self.image());
        let passes = machine.level().is_none_or(|level| release <= level);
        Some(cuda::release(release).filter(|_| passes)?.paired_driver(machine.driver_os))
    }
}
