//! A `package.toml`: what no index and no installed file says of a package. `docs/extending.md` explains each key.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use cudamend_core::{Arch, Capability, CudaVersion, Os, Platform, Purpose, Version};
use cudamend_inventory::facts::Vendor;
use cudamend_inventory::replay::Replay;
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::Deserialize;

use crate::{files, releases, tables};

/// The proof of a package that has none of its own.
pub const IMPORT_PROOF: &str = include_str!("import_proof.py");

#[derive(Debug, Deserialize)]
pub struct Package {
    /// Its folder's name.
    #[serde(skip)]
    pub name: &'static str,
    /// Its folder on `sys.path`.
    #[serde(default)]
    pub module: String,
    /// The names on the index that have a release table.
    distributions: Option<Vec<String>>,
    /// The installed packages that provide it, the GPU builds first. A final `*` stands for any ending.
    #[serde(default)]
    pub provides: Vec<String>,
    /// Other names that people ask for it by.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// The packages that its own import loads first.
    #[serde(default)]
    pub imports: Vec<String>,
    /// Whether people install its CPU build on purpose, beside a framework that uses the GPU.
    #[serde(default)]
    pub cpu_build_is_common: bool,
    pub conda: Option<Conda>,
    /// Present for an add-on that is compiled when it is installed.
    pub compile: Option<Compile>,
    #[serde(default)]
    pub pairs: Vec<BadPair>,
    #[serde(default)]
    pub(crate) code: Vec<GpuCode>,
    #[serde(default)]
    builds: Vec<toml::Table>,
    /// The first version in its release tables.
    pub since: Option<pep440_rs::Version>,
    /// The pattern of the files in its wheels that state their CUDA and their GPU code.
    pub states_cuda_in: Option<String>,
    /// Any other key holds for every row of `builds`.
    #[serde(flatten)]
    shared: toml::Table,
    #[serde(skip)]
    rows: OnceLock<Vec<Row>>,
    /// Python source that defines `prove(request)`.
    #[serde(skip)]
    pub proof: &'static str,
    #[serde(skip)]
    pub(crate) search: Option<&'static Search>,
}

/// A package's own search for its libraries: the code in its `load.rs`.
#[derive(Debug)]
pub(crate) struct Search {
    pub describe: fn(&mut Replay<'_>) -> Support,
    /// For a package that imports PyTorch in some releases only: whether this one does, by its `__init__.py`.
    pub imports_torch: Option<fn(&str) -> bool>,
}

/// What a package's files say that it is built for.
pub(crate) enum Support {
    Cuda,
    /// With the reason for saying so.
    CpuOnly(String),
    OtherVendor(Vendor),
    /// There is nothing to judge, or no way to.
    NotOurs,
}

impl Support {
    pub fn cpu_only(reason: &str) -> Self {
        Self::CpuOnly(reason.to_owned())
    }
}

impl Search {
    pub const fn new(describe: fn(&mut Replay<'_>) -> Support) -> Self {
        Self { describe, imports_torch: None }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conda {
    pub name: String,
    /// The pattern of its CUDA builds' names. Without it a solver keeps a CPU build of the same version.
    pub cuda_build: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compile {
    pub purpose: Option<Purpose>,
    /// Where it is not published under its name.
    pub source: Option<String>,
    /// Variables without which it leaves its CUDA parts out.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// Where it does not read `TORCH_CUDA_ARCH_LIST`.
    pub architectures: Option<Architectures>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Architectures {
    pub variable: String,
    /// The only `sm_` numbers that count.
    pub values: Vec<u32>,
}

impl Architectures {
    /// The value whose machine code runs on a GPU.
    pub fn serving(&self, gpu: Capability) -> Option<u32> {
        self.values.iter().copied().rfind(|&value| value <= gpu.0 && Capability(value).major() == gpu.major())
    }
}

/// Two versions that fail together although their metadata allows them.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BadPair {
    /// The distribution meant, by default the package's first.
    #[serde(default)]
    pub package: String,
    pub versions: VersionSpecifiers,
    pub other: String,
    pub breaks: VersionSpecifiers,
    /// What `other` should be.
    pub keep: String,
    pub effect: String,
    /// Avoided when installing, but not sure enough to be an error where it is installed.
    #[serde(default)]
    pub is_precaution: bool,
}

/// The GPUs that some builds have code for. The first that fits a build decides.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GpuCode {
    #[serde(default)]
    pub arm: bool,
    pub cuda: (CudaVersion, CudaVersion),
    pub versions: Option<VersionSpecifiers>,
    pub sm: Vec<u32>,
    /// A Jetson part that needs code of its own, although its number is covered.
    pub not_sm: Option<u32>,
    pub ptx: Option<u32>,
}

/// What holds for a range of releases. In its texts, `{major}` and `{cuda}` stand for the CUDA that is chosen.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    pub versions: Option<VersionSpecifiers>,
    pub distribution: String,
    /// The CUDA of each build, where the wheels do not state it.
    pub cuda: Vec<CudaVersion>,
    pub cudnn: Option<Version>,
    pub own_index: Option<OwnIndex>,
    /// Present for a framework, which decides the CUDA of an environment.
    pub supply: Option<LibrarySource>,
    /// The extras that bring NVIDIA's wheels.
    pub extras: Option<String>,
    /// Distributions that it requires, and that hold its binaries.
    pub parts: Vec<String>,
    /// Requirements to install with it.
    pub adds: Vec<String>,
    /// What it needs instead of `extras` beside a framework that pins NVIDIA's wheels, which those would contradict.
    pub beside_pins: Option<String>,
    /// Requirements that its metadata lacks.
    pub needs: Vec<Requirement>,
    /// Present for a package whose wheels are compiled for one build of PyTorch.
    pub companion: Option<Companion>,
    /// Where a companion lacks builds that its PyTorch has: on Arm at all, and for these CUDAs on Windows.
    pub not_on_arm: bool,
    pub not_on_windows: Vec<CudaVersion>,
    /// Whether that PyTorch must have its minor version of CUDA too.
    pub same_cuda: bool,
    /// Whether its wheels were compiled against the PyTorch on the usual index.
    pub needs_usual_torch: bool,
    pub oldest_gpu: Option<Capability>,
    pub newest_gpu: Option<Capability>,
    pub newest_python: Option<Version>,
    pub least_cuda: Option<CudaVersion>,
    /// The least release of the compiler wheel that it takes.
    pub least_compiler: Option<CudaVersion>,
    /// Whether it compiles all its kernels with the CUDA that it is given, which must then know the GPU.
    pub compiles_kernels: bool,
    /// Whether it hands PTX to the driver, which must then be as new as its CUDA libraries.
    pub writes_ptx: bool,
    /// The C++ standard that its headers insist on, where that is later than what its extensions ask for.
    pub cxx_standard: Option<u32>,
    /// Whether it fails to find some of the wheels that it pins.
    pub overlooks_wheels: bool,
}

/// The CUDA of each build on PyTorch's index.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnIndex {
    pub cuda: Vec<CudaVersion>,
    /// Where it differs from Linux.
    pub windows: Option<Vec<CudaVersion>>,
    #[serde(default)]
    pub arm: Vec<CudaVersion>,
    /// Where a build needs a later glibc than the one on the usual index.
    #[serde(default)]
    pub glibc: BTreeMap<CudaVersion, Version>,
}

/// Where a framework's CUDA libraries come from.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LibrarySource {
    /// Its wheels bring them, at exactly the versions that it was built with.
    PinnedWheels,
    /// Its wheels bring them, of any later release of its major CUDA.
    Wheels,
    /// Wheels bring them, but it does not look there.
    UnseenWheels,
    /// It expects an installed toolkit.
    Toolkit,
}

/// How a companion's builds for another CUDA are published.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Companion {
    /// On PyTorch's index, with a local version such as `+cu128`.
    Tagged,
    /// On PyTorch's index, under the same version as on the usual one.
    Untagged,
    /// It has no others.
    UsualIndex,
}

impl Package {
    pub(crate) fn read(name: &'static str, text: &str, search: Option<&'static Search>) -> Self {
        let proof = files::named("proof.py").find(|(folder, _)| *folder == name).map_or(IMPORT_PROOF, |(_, text)| text);
        let mut package = Self { name, proof, search, ..cudamend_core::table(text) };
        let distributions = package.distributions.get_or_insert_with(|| vec![name.to_owned()]).clone();
        for pair in package.pairs.iter_mut().filter(|pair| pair.package.is_empty()) {
            pair.package = distributions.first().cloned().unwrap_or_default();
        }
        if package.provides.is_empty() {
            package.provides = distributions;
        }
        if package.module.is_empty() {
            package.module = name.replace('-', "_");
        }
        package
    }

    pub fn distributions(&self) -> &[String] {
        self.distributions.as_deref().unwrap_or_default()
    }

    pub fn is_provided_by(&self, installed: &str) -> bool {
        self.provides.iter().any(|pattern| is_provider(installed, pattern))
    }

    /// The rows of `builds`, or where it has none, one for each distribution.
    pub fn rows(&self) -> &[Row] {
        self.rows.get_or_init(|| {
            let names = Some(self.distributions().to_vec()).filter(|names| !names.is_empty());
            let names = names.unwrap_or_else(|| vec![self.name.to_owned()]);
            let naming = |name: &String| toml::Table::from_iter([("distribution".to_owned(), name.as_str().into())]);
            let own = if self.builds.is_empty() { names.iter().map(naming).collect() } else { self.builds.clone() };
            let complete = |row| naming(&names[0]).into_iter().chain(self.shared.clone()).chain(row).collect();
            let read = |row: toml::Table| row.try_into().unwrap_or_else(|error| panic!("{}: {error}", self.name));
            own.into_iter().map(complete).map(read).collect()
        })
    }

    pub fn is_framework(&self) -> bool {
        self.rows().iter().any(|row| row.supply.is_some())
    }

    pub fn is_companion(&self) -> bool {
        self.rows().iter().any(|row| row.companion.is_some())
    }

    /// Whether its metadata says all that matters, so that an installer can be left to choose its version.
    pub fn is_ordinary(&self) -> bool {
        self.builds.is_empty() && self.shared.is_empty() && self.compile.is_none()
    }

    pub fn is_on_pytorchs_index(&self) -> bool {
        let has_builds_there = |row: &Row| matches!(row.companion, Some(Companion::Tagged | Companion::Untagged));
        self.rows().iter().any(|row| row.own_index.is_some() || has_builds_there(row))
    }

    pub fn newest_release(&self) -> Option<&'static pep440_rs::Version> {
        self.rows().iter().filter_map(|row| releases::of(&row.distribution).last()).map(|last| &last.version).max()
    }

    /// Whether a version is later than every release in the tables, and may exist all the same.
    pub fn is_newer_than_tables(&self, version: &pep440_rs::Version) -> bool {
        let version = version.clone().without_local();
        !tables::are_complete() && self.newest_release().is_some_and(|newest| *newest < version)
    }

    /// Whether a CUDA is later than that of every build of the newest release, so that an index for it may have
    /// appeared since.
    pub fn is_newer_cuda(&'static self, cuda: CudaVersion) -> bool {
        let builds = crate::builds::of(self, Platform { os: Os::Linux, arch: Arch::X86_64 });
        builds.first().and_then(|newest| newest.cuda).is_some_and(|newest| newest < cuda)
    }

    pub fn needs_torch(&self) -> bool {
        let mut needs = self.rows().iter().flat_map(|row| &row.needs).map(|need| need.name.as_ref());
        self.imports.iter().any(|name| name == "torch") || needs.any(|name| name == "torch")
    }
}

pub(crate) fn is_provider(installed: &str, pattern: &str) -> bool {
    pattern.strip_suffix('*').map_or(installed == pattern, |start| installed.starts_with(start))
}
