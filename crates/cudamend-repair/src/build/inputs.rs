//! What a build read beside its source, which decides whether its wheel may be used again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cudamend_core::Variables;

use crate::site::Site;

/// In the build's folder. `build.py` and the compiler wrapper append a line `variable NAME` or `path PATH` for each input,
/// and `python PATH` for each folder of the interpreter and its packages.
pub const FILE: &str = "inputs";

/// Variables that compilers and build backends read, whatever a package's scripts say.
const ALWAYS_READ: [&str; 14] = [
    "CMAKE_ARGS",
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "SETUPTOOLS_SCM_PRETEND_VERSION",
    "SKBUILD_CMAKE_ARGS",
];
/// Variables that do not change a wheel, or that cudamend sets itself.
const WITHOUT_EFFECT: [&str; 12] = [
    "PATH",
    "HOME",
    "USER",
    "CUDA_HOME",
    "CUDA_PATH",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
    "PYTHONPATH",
    "MAX_JOBS",
    "NVCC_THREADS",
    "FORCE_CUDA",
    "TORCH_CUDA_ARCH_LIST",
];
const SYSTEM_FOLDERS: [&str; 7] = ["/usr", "/etc", "/lib", "/lib64", "/proc", "/sys", "/dev"];

/// A digest of the user's values of some variables.
pub(crate) fn settings_of(variables: &Variables, names: &BTreeSet<String>) -> String {
    cudamend_store::digest(names.iter().filter_map(|name| Some(format!("{name}={}", variables.text(name)?))))
}

pub struct Inputs {
    pub variables: BTreeSet<String>,
    /// The files and folders outside Python's own.
    paths: BTreeSet<PathBuf>,
}

impl Inputs {
    /// `named` are the variables that the scripts' text names.
    pub fn read(folder: &Path, named: BTreeSet<String>) -> Self {
        let text = crate::copy::scripts::text_of(&folder.join(FILE));
        let noted = |kind: &'static str| text.lines().filter_map(move |line| line.strip_prefix(kind));
        let mut variables = named;
        variables.extend(noted("variable ").chain(ALWAYS_READ).map(str::to_owned));
        variables.retain(|name| !WITHOUT_EFFECT.contains(&name.as_str()));
        let real = |kind| noted(kind).filter_map(|path| Path::new(path).canonicalize().ok());
        let pythons: Vec<_> = real("python ").collect();
        let paths = real("path ").filter(|path| !pythons.iter().any(|folder| path.starts_with(folder))).collect();
        Self { variables, paths }
    }

    /// A file or folder that the build read, and that belongs to neither its copy, the environment, a toolkit nor the system.
    pub fn foreign_path(&self, site: &Site, scratch: &Path) -> Option<&PathBuf> {
        let toolkits = site.facts.toolkits.iter().filter_map(|toolkit| Some(toolkit.nvcc.as_ref()?.folder().folder()));
        let own = [scratch, site.store.root()].map(Path::to_owned).into_iter().chain(SYSTEM_FOLDERS.map(PathBuf::from));
        let known = toolkits.map(|path| path.to_path_buf()).chain(own);
        let known: Vec<_> = known.filter_map(|folder| folder.canonicalize().ok()).collect();
        self.paths.iter().find(|path| !known.iter().any(|folder| path.starts_with(folder)))
    }
}
