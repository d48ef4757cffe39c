//! `tables.toml`, and small questions about names.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cudamend_core::Os;
use cudamend_packages::package::Package;
use cudamend_packages::{files, known};
use cudamend_project::{Need, Origin};
use pep440_rs::Version;
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Tables {
    compiled: Vec<String>,
    linux_only: Vec<String>,
    windows_only: Vec<String>,
    pub not_on_pytorchs_index: Vec<String>,
    pub conda: Conda,
    pub pythons: BTreeMap<String, u32>,
    pub pytorch_images: BTreeMap<Version, u32>,
    pub python_releases: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Conda {
    pub selectors: Vec<String>,
    pub with_nvcc: Vec<String>,
    pub with_libraries: Vec<String>,
    pub of_torch: Vec<String>,
    pub last_in_channel: Version,
    pub first_with_pytorch_cuda: Version,
}

pub(super) static TABLES: LazyLock<Tables> = LazyLock::new(|| cudamend_core::table(include_str!("tables.toml")));

/// Whether a package exists only for the other system.
pub(super) fn is_foreign(name: &str, os: Os) -> bool {
    let fits = |pattern: &String| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
    os.pick(&TABLES.windows_only, &TABLES.linux_only).iter().any(fits)
}

pub(super) fn is_compiled(name: &str) -> bool {
    TABLES.compiled.iter().any(|known| known == name) || package(name).is_some_and(|package| package.compile.is_some())
}

/// What each release of a package broke, from its folder's `breaks.toml`.
pub(super) fn breaks(package: &str) -> BTreeMap<Version, String> {
    let own = files::named("breaks.toml").find(|(folder, _)| *folder == package);
    own.map(|(_, text)| cudamend_core::table(text)).unwrap_or_default()
}

/// One of NVIDIA's libraries as a wheel, such as `nvidia-cublas-cu12`.
pub(super) fn is_library_wheel(name: &str) -> bool {
    let is_library = |stem: &str| stem.starts_with("cu") || stem.starts_with("nv") || stem.starts_with("nccl");
    name.strip_prefix("nvidia-").is_some_and(is_library)
}

/// The package that an index's name belongs to. Its aliases are other projects there.
pub(super) fn package(name: &str) -> Option<&'static Package> {
    known::package(name).filter(|package| package.name == name || package.distributions().iter().any(|own| own == name))
}

/// A requirement's name as pip spells it.
pub(super) fn pip_name(need: &Need) -> &str {
    match (&need.origin, need.name.as_str()) {
        (Origin::Conda { .. }, "pytorch" | "pytorch-gpu" | "pytorch-cpu") => "torch",
        (Origin::Conda { .. }, "torchtriton") => "triton",
        (_, name) => name,
    }
}
