//! A package or program that uses CUDA, and the libraries that it would load.

use cudamend_core::{Component, CudaVersion, HostPath, Purpose, Version};
use cudamend_loader::{Search, Unresolved, fatbin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builder, DriverFile, ExtensionBuild, LauncherUse, LibraryFile, Lookup, NvvmUse, Vendor, XlaUse};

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
