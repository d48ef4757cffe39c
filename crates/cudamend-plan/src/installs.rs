//! A selection as what to ask an installer for.

use cudamend_core::install::{Compilation, Install, Source};
use cudamend_core::{Capability, CudaVersion, Os, Purpose, cuda, distinct};
use cudamend_packages::builds::Build;
use cudamend_packages::known;
use cudamend_packages::package::LibrarySource;

use crate::selection::Selection;
use crate::wishes::{Hold, Wanted};

/// What `setup.py` of the known add-ons imports, since they are built without isolation.
const BUILD_TOOLS: [&str; 5] = ["setuptools", "wheel", "ninja", "packaging", "psutil"];

/// How to compile an add-on, known or not, for these GPUs and no others.
pub fn compilation(name: &str, gpus: &[Capability]) -> Compilation {
    let compile = known::package(name).and_then(|package| package.compile.as_ref());
    let is_isolated = compile.is_some() && known::package(name).is_some_and(|package| !package.needs_torch());
    let (variable, targets) = match compile.and_then(|compile| compile.architectures.as_ref()) {
        Some(own) => {
            (own.variable.as_str(), distinct(gpus.iter().filter_map(|&gpu| Some(own.serving(gpu)?.to_string()))))
        }
        None if is_isolated => ("CUDAARCHS", gpus.iter().map(|gpu| gpu.0.to_string()).collect()),
        None => ("TORCH_CUDA_ARCH_LIST", gpus.iter().map(|gpu| gpu.dotted()).collect()),
    };
    let mut variables = Vec::from_iter((!targets.is_empty()).then(|| (variable.to_owned(), targets.join(";"))));
    // Where no GPU is visible, many add-ons build for the CPU in silence.
    variables.push(("FORCE_CUDA".to_owned(), "1".to_owned()));
    variables.extend(compile.iter().flat_map(|compile| compile.variables.clone()));
    Compilation { variables, is_isolated, location: compile.and_then(|compile| compile.source.clone()) }
}

/// From CUDA 13 a kernel template links only into the file that defines it. This flag of nvcc restores the earlier rule.
pub fn linkage_flag(nvcc: CudaVersion) -> Option<String> {
    (nvcc.major >= 13).then(|| "-static-global-template-stub=false".to_owned())
}

fn is_unchanged(wanted: &Wanted, build: &Build) -> bool {
    matches!(wanted.hold, Hold::Keep(_)) || wanted.hold.current().is_some_and(|current| current.is(build))
}

impl Selection {
    /// Everything, for a new environment. A kept build is named too, so that no other package can replace it.
    pub fn installs(&self) -> Vec<Install> {
        let mut all: Vec<_> = self.picks().flat_map(|(wanted, build)| self.with_libraries(wanted, build)).collect();
        all.extend(
            self.wishes.left.iter().cloned().map(|requirement| Install { requirement, source: Source::UsersIndex }),
        );
        all.extend(self.limits());
        all.extend(self.build_tools());
        distinct(all)
    }

    /// Those of [`Self::installs`] that some of the builds stand for, each with its libraries.
    pub fn installs_of(&self, builds: &[&Build]) -> Vec<Install> {
        let picks = self.picks().filter(|(_, build)| builds.iter().any(|own| std::ptr::eq(*own, *build)));
        distinct(picks.flat_map(|(wanted, build)| self.with_libraries(wanted, build)))
    }

    /// Those of [`Self::installs`] that serve only to compile.
    pub fn build_tools(&self) -> Vec<Install> {
        let tools = BUILD_TOOLS.iter().filter(|_| self.purpose() >= Purpose::Build);
        tools.filter_map(|tool| Install::from_users_index(tool)).collect()
    }

    /// The packages that differ from what they were held to, without the extras that bring NVIDIA's wheels: an
    /// environment may have its libraries from elsewhere.
    pub fn changes(&self) -> Vec<Install> {
        let changed = self.picks().filter(|(wanted, build)| !is_unchanged(wanted, build));
        let with_parts = |(wanted, build): (_, &Build)| {
            let parts = build
                .parts
                .iter()
                .filter_map(|(name, version)| Install::from_users_index(&format!("{name}=={version}")));
            self.install(wanted, build, Vec::new()).into_iter().chain(parts).collect::<Vec<_>>()
        };
        changed.flat_map(with_parts).collect()
    }

    /// The packages to remove first, since an installer would take another build of the same version for this one.
    pub fn to_remove_first(&self) -> Vec<String> {
        let is_mistakable = |(wanted, build): &(&Wanted, &Build)| {
            let is_same_version = wanted.hold.current().is_some_and(|current| current.version == build.version);
            let has_variants = build.name() == "torch" || build.row.companion.is_some();
            has_variants
                && is_same_version
                && !is_unchanged(wanted, build)
                && !build.version_on_its_index().contains('+')
        };
        self.picks().filter(is_mistakable).map(|(_, build)| build.distribution().to_owned()).collect()
    }

    /// The same versions from conda-forge, whose builds have CUDA releases of their own.
    pub fn conda_installs(&self) -> Vec<Install> {
        let specified = |build: &Build| {
            let conda = build.package.conda.as_ref()?;
            let (major, minor) = (build.version.release().first()?, build.version.release().get(1)?);
            // Before a build's pattern, conda takes a version without `.*` for an exact one.
            let version = if build.row.supply.is_some() { format!("{major}.{minor}.*") } else { "*".to_owned() };
            let variant = conda.cuda_build.as_ref().map(|pattern| format!("={pattern}")).unwrap_or_default();
            Install::new(build.distribution(), Source::Conda(format!("{}={version}{variant}", conda.name)))
        };
        let major = self.cuda.major;
        // Machine code for the first GPU of a family runs on the rest of it.
        let families = self.machine().gpus.iter().filter_map(|gpu| cuda::generation(Capability(gpu.major() * 10)));
        let least = families.map(|generation| generation.first).filter(|first| first.major == major).max();
        let range = least.map_or(format!("={major}"), |least| format!(">={least},<{}", major + 1));
        let cuda = Install::new("cuda-version", Source::Conda(format!("cuda-version{range}")));
        self.builds.iter().filter_map(specified).chain(cuda).collect()
    }

    fn install(&self, wanted: &Wanted, build: &Build, mut extras: Vec<String>) -> Option<Install> {
        if build.row.supply.is_none() {
            extras.extend(wanted.requirements.iter().flat_map(|given| &given.extras).map(ToString::to_string));
        }
        let extras = if extras.is_empty() { String::new() } else { format!("[{}]", distinct(extras).join(",")) };
        let source = match build.cuda.filter(|_| build.is_on_own_index) {
            Some(cuda) => Source::PyTorch(cuda),
            None if build.package.compile.is_some() => Source::AddOn(compilation(build.name(), &self.machine().gpus)),
            None => Source::UsersIndex,
        };
        let version = match &wanted.hold {
            // What is installed may carry a tag or none, and this matches both.
            Hold::Keep(current) => format!("=={}", current.version),
            _ if build.release.is_none() => {
                wanted.versions.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
            }
            _ => format!("=={}", build.version_on_its_index()),
        };
        let source = if matches!(wanted.hold, Hold::Keep(_)) { Source::UsersIndex } else { source };
        Install::new(&format!("{}{extras}{version}", build.distribution()), source)
    }

    fn with_libraries(&self, wanted: &Wanted, build: &Build) -> Vec<Install> {
        if wanted.package.is_ordinary() && wanted.hold == Hold::Newest {
            let given = wanted.requirements.iter().cloned();
            return given.map(|requirement| Install { requirement, source: Source::UsersIndex }).collect();
        }
        // On Windows, PyTorch brings no wheels to borrow.
        let can_borrow =
            self.supplied_by(LibrarySource::PinnedWheels).is_some() && self.machine().platform.os == Os::Linux;
        let beside_pins = build.row.beside_pins.as_ref().filter(|_| can_borrow);
        // A base image has the libraries that a framework would not find in wheels.
        let is_in_image = self.machine().in_image && build.row.supply == Some(LibrarySource::UnseenWheels);
        let extras = if beside_pins.is_some() || is_in_image { Vec::new() } else { build.extras() };
        let added = build.row.adds.iter().chain(beside_pins).map(|text| build.filled_in(text, Some(self.cuda)));
        self.install(wanted, build, extras)
            .into_iter()
            .chain(added.filter_map(|text| Install::from_users_index(&text)))
            .collect()
    }

    /// Limits that the chosen packages need and that their metadata lacks.
    pub fn limits(&self) -> Vec<Install> {
        let far_future = pep440_rs::Version::new([9999]);
        let mut limits = Vec::new();
        for build in &self.builds {
            let pairs = build.package.pairs.iter().filter(|pair| {
                let is_added = build.row.adds.iter().any(|added| added.starts_with(&pair.package));
                let is_own = pair.package == build.distribution() && pair.versions.contains(&build.version);
                (is_added || is_own) && pair.breaks.contains(&far_future)
            });
            limits.extend(pairs.map(|pair| format!("{}{}", pair.other, pair.keep)));
        }
        let cudnn_floats = self.frameworks().any(|build| match build.row.supply {
            Some(LibrarySource::Wheels) => build.cudnn().is_some(),
            Some(LibrarySource::UnseenWheels) => build.cudnn().is_some() && !self.machine().in_image,
            _ => false,
        });
        if let Some((_, Some(refusing))) = self.cudnn().filter(|_| cudnn_floats) {
            limits.push(format!("nvidia-cudnn-cu{}<{refusing}", self.cuda.major));
        }
        distinct(limits).iter().filter_map(|limit| Install::from_users_index(limit)).collect()
    }
}
