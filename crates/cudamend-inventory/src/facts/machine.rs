//! The system, its driver, and the CUDA toolkits and libraries on it.

use std::collections::BTreeSet;

use cudamend_core::cuda::{self, ForwardDriver};
use cudamend_core::host::driver::{Gpu, Start};
use cudamend_core::{Capability, Component, CudaVersion, HostPath, LibraryName, Os, Version, distinct};
use cudamend_loader::{Search, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Compiler, Consumer};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct System {
    /// `ID` and then `ID_LIKE` of os-release.
    pub families: Vec<String>,
    pub name: Option<String>,
    /// An image, whose driver comes from wherever it is run.
    pub is_image: bool,
    pub in_container: bool,
    pub is_wsl: bool,
    pub is_colab: bool,
    pub is_jetson: bool,
    pub has_nvidia_card: bool,
    /// The PCI device numbers of NVIDIA's cards, which give their generation where no driver does.
    #[serde(default)]
    pub card_ids: Vec<u32>,
    /// The other makers that have a GPU in this machine.
    #[serde(default)]
    pub other_vendors: Vec<Vendor>,
    pub has_device_files: bool,
    pub nouveau_loaded: bool,
    pub secure_boot: bool,
    /// The newest release whose symbols the C library has.
    #[serde(default)]
    pub glibc: Option<Version>,
    /// The compiler that a fetched nvcc would use.
    pub gcc: Option<Compiler>,
    /// A C compiler on `PATH`.
    pub cc: Option<HostPath>,
    /// Windows: folders that a new terminal would have on `PATH` and this process does not.
    pub newer_path: Vec<HostPath>,
    /// Windows: the entries of the machine's `PATH`, which come before the user's.
    pub machine_path: Vec<HostPath>,
}

/// A maker of GPUs other than NVIDIA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Amd,
    Intel,
    Apple,
}

impl Vendor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd => "AMD",
            Self::Intel => "Intel",
            Self::Apple => "Apple",
        }
    }

    /// What its GPUs use in the place of CUDA.
    pub fn stack(self) -> &'static str {
        match self {
            Self::Amd => "ROCm",
            Self::Intel => "XPU",
            Self::Apple => "Metal",
        }
    }
}

impl System {
    /// The system whose numbering the driver follows: WSL's is Windows' own.
    pub fn driver_os(&self, os: Os) -> Os {
        if self.is_wsl { Os::Windows } else { os }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Driver {
    pub version: Option<Version>,
    /// The newest CUDA that it supports in full.
    pub level: Option<CudaVersion>,
    /// The GPUs that a program would be offered.
    pub gpus: Vec<Gpu>,
    /// The GPUs in the machine.
    pub installed: Vec<Gpu>,
    /// `--driver` was given: the driver counts as present and sound.
    pub version_assumed: bool,
    pub gpus_assumed: bool,
    pub module_version: Option<Version>,
    /// The library that was questioned, and what it answered.
    pub library: Option<DriverFile>,
    pub start: Option<Start>,
    pub nvml_status: Option<i32>,
    pub search: Option<Search>,
    pub copies: Vec<DriverFile>,
    /// The forward-compatible library that is in use. `level` is then that library's.
    #[serde(default)]
    pub forward: Option<ForwardDriver>,
    /// Those on the machine that are newer than its driver.
    #[serde(default)]
    pub forward_copies: Vec<ForwardCopy>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForwardCopy {
    #[serde(flatten)]
    pub library: ForwardDriver,
    /// What must be loaded to use it.
    pub files: Vec<HostPath>,
}

/// The newest CUDA that a driver supports, by its version. Unknown for a branch that is newer than the table.
pub(crate) fn level_by_version(version: &Version, os: Os) -> Option<CudaVersion> {
    let newest = cuda::releases().last()?.paired_driver(os);
    (version.major() <= newest.major()).then(|| cuda::level_of_driver(version, os))
}

impl Driver {
    /// The newest CUDA that a consumer gets. One that was installed after a repair still gets the host's library.
    pub fn level_for(&self, consumer: &Consumer) -> Option<CudaVersion> {
        let loaded = consumer.driver.as_ref().and_then(|file| file.version.as_ref());
        match &self.forward {
            Some(forward) if loaded != Some(&forward.version) => level_by_version(self.version.as_ref()?, Os::Linux),
            _ => self.level,
        }
    }

    pub fn capabilities(&self) -> Vec<Capability> {
        distinct(self.gpus.iter().filter_map(|gpu| gpu.capability))
    }

    /// Whether this machine's own driver started and offered a GPU.
    pub fn works(&self) -> bool {
        self.start == Some(Start::Status(0))
    }

    /// Judges for another machine.
    pub fn assume(&mut self, os: Os, gpus: &[Gpu], version: Option<&Version>) {
        if !gpus.is_empty() {
            (self.gpus, self.gpus_assumed) = (gpus.to_vec(), true);
        }
        if let Some(version) = version {
            (self.version, self.version_assumed) = (Some(version.clone()), true);
            (self.level, self.forward) = (level_by_version(version, os), None);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DriverFile {
    pub path: HostPath,
    pub version: Option<Version>,
    pub is_stub: bool,
    /// The last step of the search that found it.
    pub step: Option<Step>,
}

/// The line that gives a variable its value, or one entry of a list.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Assignment {
    pub name: String,
    pub entry: String,
    pub file: HostPath,
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Wheels,
    Conda,
    Store,
    Installer,
    Distribution,
    Module,
    OtherConda,
    Variable,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Toolkit {
    pub root: HostPath,
    pub release: Option<CudaVersion>,
    pub origin: Origin,
    pub components: BTreeSet<Component>,
    pub cudnn: Option<Version>,
    pub library_folders: Vec<HostPath>,
    pub nvcc: Option<HostPath>,
    pub ptxas: Option<HostPath>,
    pub nvvm: Option<HostPath>,
    pub libdevice: Option<HostPath>,
    /// A gcc of its own.
    pub gcc: Option<HostPath>,
    /// Whether it has `lib64` and `nvvm` where users of `CUDA_HOME` look for them.
    pub has_usual_layout: bool,
    /// Whether `-lcudart` and `cuda_runtime.h` are found under its root.
    pub can_build: bool,
    /// The folder of `cuda_runtime.h`.
    #[serde(default)]
    pub runtime_headers: Option<HostPath>,
    /// The link-time stand-in for the driver.
    #[serde(default)]
    pub driver_stub: Option<HostPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LibraryFile {
    pub name: LibraryName,
    pub path: HostPath,
    /// The library's own version, where a file name, header or package says.
    pub version: Option<Version>,
    /// The major CUDA that it was built for.
    pub major: Option<u32>,
    pub release: Option<CudaVersion>,
    /// The installed package that it belongs to.
    pub package: Option<String>,
}
