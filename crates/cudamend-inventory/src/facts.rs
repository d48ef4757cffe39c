//! Everything that the rules judge. Saved to a file, it is a snapshot, so a field added here needs a default.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use cudamend_core::formats::Format;
use cudamend_core::host::driver::{Gpu, Start};
use cudamend_core::{
    Capability, Component, CudaVersion, HostPath, LibraryName, Os, Platform, Purpose, Version, distinct,
};
use cudamend_loader::{Search, Seen, Step, Unresolved, fatbin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use cudamend_core::cuda::{self, ForwardDriver};

/// How searches name the start-up hook.
pub const HOOK: &str = "cudamend's start-up hook";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Facts {
    pub platform: Platform,
    pub system: System,
    pub driver: Driver,
    pub python: Option<Python>,
    /// Other environments that have a GPU framework, where this one has none.
    pub nearby: Vec<Nearby>,
    /// The variables that matter to CUDA.
    pub variables: BTreeMap<String, String>,
    pub assignments: Vec<Assignment>,
    pub toolkits: Vec<Toolkit>,
    /// Every CUDA library found on the machine, loaded or not.
    pub copies: Vec<LibraryFile>,
    /// The installed packages that matter to CUDA.
    pub packages: Vec<InstalledPackage>,
    pub overlaps: Vec<Overlap>,
    pub stale_repairs: Vec<StaleRepair>,
    pub consumers: Vec<Consumer>,
    /// The modules of `--imports`. With them, `consumers` are those of one process that imports them in this order.
    #[serde(default)]
    pub imports: Vec<String>,
    /// Without them: the packages that would be served another's copy of a library, were that one imported first.
    #[serde(default)]
    pub second_imports: Vec<SecondImport>,
}

impl Format for Facts {
    const KIND: &'static str = "snapshot";
    const VERSION: u32 = 1;
    const SIZE_LIMIT: u64 = 16 << 20;
}

impl Facts {
    pub fn os(&self) -> Os {
        self.platform.os
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn package(&self, name: &str) -> Option<&InstalledPackage> {
        self.packages.iter().find(|package| package.name == name)
    }

    pub fn consumer(&self, name: &str) -> Option<&Consumer> {
        self.consumers.iter().find(|consumer| consumer.name == name)
    }
}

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PythonKind {
    Venv,
    Uv,
    Conda,
    /// One that the user installed: pyenv's, uv's, python.org's.
    Standalone,
    /// The operating system's.
    System,
    /// A portable application's, with a `._pth` file.
    Embedded,
    MicrosoftStore,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Project {
    Uv,
    Poetry,
    Pixi,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Python {
    pub executable: HostPath,
    pub version: Version,
    pub kind: PythonKind,
    pub prefix: HostPath,
    /// Where packages are installed, and the start-up hook with them.
    pub site: HostPath,
    /// The tool whose lock file rules the environment.
    pub project: Option<Project>,
    /// False for an embedded Python that does not `import site`.
    pub runs_hooks: bool,
    pub has_headers: bool,
    /// `mamba` or `micromamba`, where that was the last to change this conda environment.
    #[serde(default)]
    pub conda_program: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Nearby {
    pub prefix: HostPath,
    pub frameworks: Vec<String>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstalledPackage {
    pub name: String,
    pub version: String,
    pub from_conda: bool,
    /// Libraries that its RECORD lists and that are gone.
    pub lost: Vec<LibraryName>,
    #[serde(default)]
    pub damage: Option<Damage>,
}

/// A file without which a package cannot be imported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Damage {
    pub module: String,
    pub file: HostPath,
    pub kind: DamageKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DamageKind {
    Gone,
    Empty,
    Unreadable,
}

/// Packages that list the same file with different content.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overlap {
    pub packages: Vec<String>,
    pub example: HostPath,
    /// The one whose file is on disk, where that can be told.
    pub on_disk: Option<String>,
    /// Those of them that another package requires.
    #[serde(default)]
    pub required: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StaleRepair {
    pub package: String,
    /// What the repair relied on that is gone.
    pub gone: HostPath,
    pub package_changed: bool,
    /// The branch of the host's driver that it was made for, where the host now has another.
    #[serde(default)]
    pub former_driver: Option<u32>,
}

/// A package or program that uses CUDA, with all that it would load.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Consumer {
    pub name: String,
    /// The installed package's name, which may differ: `cupy-cuda12x`.
    pub package: String,
    pub version: String,
    /// What a program imports; empty for a native program.
    pub module: String,
    /// The path that an upgrade removes.
    pub made_for: HostPath,
    /// What it is there for: Triton only ever compiles.
    pub purpose: Purpose,
    /// Why it cannot use a GPU as built.
    pub cpu_only: Option<String>,
    /// Whose GPUs it is built for instead.
    #[serde(default)]
    pub other_vendor: Option<Vendor>,
    pub cuda: Option<CudaVersion>,
    /// Whether it takes any release of its major CUDA, so that `cuda` is only the least.
    pub any_minor: bool,
    /// The least cuDNN that it accepts.
    pub cudnn: Option<Version>,
    /// The least cuDNN that it accepts where several GPUs are visible.
    #[serde(default)]
    pub cudnn_on_several_gpus: Option<Version>,
    /// Whether it is compiled against PyTorch.
    pub is_add_on: bool,
    #[serde(default)]
    pub tie: Tie,
    pub pins: Vec<Pin>,
    pub loads: Vec<Load>,
    pub lacks: Vec<Lack>,
    pub code: Vec<DeviceCode>,
    pub driver: Option<DriverFile>,
    /// Variables that keep it off the GPU.
    pub switched_off_by: Vec<String>,
    pub bad_variables: Vec<BadVariable>,
    pub nvvm: Option<NvvmUse>,
    pub xla: Option<XlaUse>,
    pub launcher: Option<LauncherUse>,
    pub extensions: Option<ExtensionBuild>,
    /// Its search for the runtime's headers, which the kernels that it gives to NVRTC include.
    #[serde(default)]
    pub headers: Option<Lookup>,
}

/// What an add-on itself says of the torch that it goes with.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tie {
    /// Its requirement on torch, such as `torch==2.6.0`, where the installed one is of another series.
    pub unmet: Option<String>,
    /// Its own CUDA, where its import compares that with torch's and finds them to differ.
    pub refusing_cuda: Option<CudaVersion>,
}

/// A package as it is loaded in a process that has imported another.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecondImport {
    /// The name of the consumer that comes first.
    pub after: String,
    pub consumer: Consumer,
}

impl Consumer {
    /// "torch 2.5.1"
    pub fn title(&self) -> String {
        format!("{} {}", self.name, self.version).trim_end().to_owned()
    }

    pub fn is_called(&self, name: &str) -> bool {
        [&self.name, &self.package, &self.module].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// "CUDA 12.4", or "CUDA 12"
    pub fn built_for(&self) -> Option<String> {
        self.cuda.map(|cuda| if self.any_minor { format!("CUDA {}", cuda.major) } else { format!("CUDA {cuda}") })
    }

    /// Whether it calls nvcc for kernels of its own.
    pub fn compiles_on_first_use(&self) -> bool {
        self.extensions.as_ref().is_some_and(|build| build.builder != Builder::Torch)
    }

    pub fn loaded(&self, component: Component) -> impl Iterator<Item = (&Load, &LibraryFile)> {
        let of_component = self.loads.iter().filter(move |load| load.search.name.component() == Some(component));
        of_component.filter_map(|load| Some((load, load.file.as_ref()?)))
    }
}

/// An NVIDIA wheel that a package's metadata asks for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    pub component: Component,
    pub package: String,
    /// As an installer takes it: `nvidia-cudnn-cu12==9.1.0.70`.
    pub requirement: String,
    pub least: Option<Version>,
    /// False where only an extra asks for it.
    pub required: bool,
    pub satisfied: bool,
}

/// When a library is loaded, and so what its absence does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Import,
    Use,
    Optional,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub search: Search,
    pub stage: Stage,
    pub file: Option<LibraryFile>,
    /// The other package whose import has brought this copy into the process.
    #[serde(default)]
    pub brought_by: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Lack {
    #[serde(flatten)]
    pub what: Unresolved,
    /// How many symbols of the same library the same file lacks.
    pub count: usize,
    /// The loaded file that should have had it.
    pub provider: Option<HostPath>,
    /// Other copies that do.
    pub defined_in: Vec<HostPath>,
    /// Whether PyTorch has it under the other C++ ABI.
    pub other_abi: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeviceCode {
    pub file: HostPath,
    pub groups: Vec<fatbin::Group>,
}

/// A variable that a consumer reads, and that cannot be right.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BadVariable {
    pub name: String,
    /// Completes "NAME ...".
    pub problem: String,
    /// What it breaks by itself; `None` if it does no harm, or another rule tells of the harm.
    pub breaks: Option<Purpose>,
}

/// A framework's own search for a file that is not a library.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Lookup {
    pub steps: Vec<Step>,
    pub release: Option<CudaVersion>,
}

impl Lookup {
    pub fn found(&self) -> Option<&Step> {
        self.steps.last().filter(|step| step.seen == Seen::Found)
    }
}

/// How Numba can be led to a toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Steering {
    Numbapro,
    CudaHome,
    /// `CUDA_HOME`, and libraries that are already loaded.
    Pathfinder,
    /// The environment's own conda packages or wheels come before any variable.
    Fixed,
}

/// A consumer that compiles to PTX with NVVM. Its libraries are among the consumer's loads.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NvvmUse {
    pub libdevice: Lookup,
    pub accepts: RangeInclusive<CudaVersion>,
    /// The newest release to choose for it, which may be older than the newest that it accepts.
    pub prefers: CudaVersion,
    pub steering: Steering,
    #[serde(default)]
    pub ignores_driver_variable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct XlaUse {
    pub purpose: Purpose,
    pub libdevice: Lookup,
    pub ptxas: Lookup,
    /// Whether a ptxas on `PATH` comes before the folder in `XLA_FLAGS`.
    #[serde(default)]
    pub prefers_path: bool,
}

/// Triton compiles a small C launcher for each kernel, and links it with the driver.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LauncherUse {
    pub compiler: Lookup,
    pub driver_folder: Lookup,
    /// The linker's search for `libcuda.so`, in the releases that link with `-lcuda`.
    #[serde(default)]
    pub driver_link: Option<Lookup>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CompilerKind {
    Gcc,
    Clang,
    Msvc,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Compiler {
    pub path: HostPath,
    pub kind: CompilerKind,
    /// The major version, or MSVC's `_MSC_VER`.
    pub version: Option<u32>,
}

/// Who calls nvcc.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Builder {
    /// PyTorch's extension builder, when the user builds something.
    #[default]
    Torch,
    /// The same, on behalf of a package that compiles its kernels on first use.
    TorchOnFirstUse,
    /// The same, for a package whose import already asks nvcc for its version.
    TorchOnImport,
    /// The package itself, on first use.
    Own,
}

/// What a build of CUDA sources would use.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExtensionBuild {
    #[serde(default)]
    pub builder: Builder,
    #[serde(default)]
    pub lacks_setuptools: bool,
    /// Whether it links with `-lcuda`, and the linker would not find that.
    #[serde(default)]
    pub lacks_driver_link: bool,
    pub nvcc: Lookup,
    /// Whether that nvcc's root has `cuda_runtime.h` and a `cudart` to link with.
    pub can_build: bool,
    /// Headers that PyTorch's own include, and that the compiler would not find.
    pub missing_headers: Vec<String>,
    /// The folders of the environment's wheels that hold all those.
    pub wheel_headers: Vec<HostPath>,
    pub host_compiler: Option<Compiler>,
    /// The newest version of that compiler that this nvcc accepts.
    pub newest_host: Option<u32>,
    /// Other versions of gcc on `PATH`.
    pub other_gccs: Vec<Compiler>,
}
