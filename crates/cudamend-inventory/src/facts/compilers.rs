//! How a consumer finds the tools that it compiles with: NVVM, ptxas, nvcc and the host's compiler.

use std::ops::RangeInclusive;

use cudamend_core::{CudaVersion, HostPath, Purpose};
use cudamend_loader::{Seen, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
