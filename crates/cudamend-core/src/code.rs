//! The finding codes. They are public interface: add to them, never rename or remove one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($variant:ident $name:literal $meaning:literal;)+) => {
        /// The kind of a finding. Causes come before their effects, and reports are sorted that way.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Code {
            $(#[serde(rename = $name)] $variant,)+
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)+ }
            }
        }
    };
}

codes! {
    ContainerNoGpu "container-no-gpu" "The container was not given the GPU.";
    StubLibrary "stub-library" "The toolkit's link-time stand-in for the driver is loaded instead of the driver.";
    DriverMismatch "driver-mismatch" "The driver's library and its kernel module are of different versions.";
    DriverMissing "driver-missing" "No NVIDIA driver is installed, loaded or visible.";
    DriverNotReady "driver-not-ready" "The driver is there but does not start.";
    NoDevice "no-device" "The driver works, but the process sees no GPU, or not the one that it asks for.";
    PackageConflict "package-conflict" "Two installed packages have overwritten each other's files.";
    CpuOnlyBuild "cpu-only-build" "The installed package was built without CUDA.";
    DriverTooOld "driver-too-old" "The package needs a newer CUDA than the driver supports.";
    ArchUnsupported "arch-unsupported" "The installed binaries hold no code that this GPU can run.";
    FileCorrupt "file-corrupt" "A library or download is cut short, empty, or for another processor.";
    ExtensionMismatch "extension-mismatch" "A compiled add-on was built for another PyTorch version, CUDA build or C++ ABI.";
    SystemRuntime "system-runtime" "glibc, libstdc++ or the Visual C++ runtime is missing or too old.";
    NvvmMissing "nvvm-missing" "Numba or XLA cannot find libNVVM or libdevice.";
    LibraryMissing "library-missing" "A CUDA library of the needed major version cannot be loaded.";
    SymbolMismatch "symbol-mismatch" "NVIDIA libraries of different releases are loaded together.";
    CudnnMismatch "cudnn-mismatch" "The cuDNN that loads is older than the framework's, or a mix of versions.";
    LibcudaLinkMissing "libcuda-link-missing" "The driver works, but a tool cannot find it under the name that it links with.";
    EnvVarWrong "env-var-wrong" "A variable is malformed, obsolete, or names something that is not there.";
    SourceOutdated "source-outdated" "A source does not compile against this torch or CUDA.";
    ToolkitMismatch "toolkit-mismatch" "The compiler's CUDA version does not suit the framework.";
    NvccMissing "nvcc-missing" "No nvcc or ptxas can be found.";
    HostCompilerUnsupported "host-compiler-unsupported" "gcc, clang or MSVC is outside the range that nvcc accepts.";
    CompilerArchUnsupported "compiler-arch-unsupported" "nvcc, ptxas, NVVM or NVRTC does not know the GPU's architecture.";
    PtxTooNew "ptx-too-new" "PTX was made by a newer toolkit than the driver or linker that must read it.";
    HeadersMissing "headers-missing" "A CUDA header is absent when compiling.";
    BuildToolMissing "build-tool-missing" "A compiler, Python.h or another ordinary build tool is absent.";
    DependencyMismatch "dependency-mismatch" "A GPU package does not work with the installed version of another package.";
    DependencyDrift "dependency-drift" "A package is newer or older than the code that uses it expects, or is not installed.";
    WheelUnavailable "wheel-unavailable" "No build exists for this Python, platform or CUDA version.";
    EngineMismatch "engine-mismatch" "A TensorRT engine was built with another TensorRT or for another GPU.";
    RepairStale "repair-stale" "An earlier repair no longer applies, since its package or its files have changed.";
    NotSetup "not-setup" "A real error, caused by the program or its workload and not by the set-up.";
    Harmless "harmless" "Alarming output that needs no action.";
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
