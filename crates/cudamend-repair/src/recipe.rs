//! An `install.toml`: where an add-on's wheels are published, and how it is built. `docs/extending.md` has the keys.

use std::collections::BTreeMap;

use cudamend_core::{Capability, CudaVersion, Purpose};
use cudamend_packages::{files, known};
use pep440_rs::Version;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// Its maker's wheels, or the pages that link to them.
    pub wheels: Vec<String>,
    /// The only releases of CUDA that `{cuda_tag}` may stand for, where its maker has wheels for few.
    cuda: Vec<CudaVersion>,
    /// Earliest first.
    older_wheels: Vec<OlderWheels>,
    older_source: Option<OlderSource>,
    /// Whether Astral's GPU indexes have it. They are not asked for other names, which may be private.
    pub astral: bool,
    /// Its repository, where the index has no current release of it.
    pub source: Option<String>,
    /// `{architectures}` stands for the GPUs, as in `8.0;9.0`.
    pub variables: BTreeMap<String, String>,
    /// The only GPUs that it can be built for, each with the oldest nvcc that its `setup.py` accepts.
    least_nvcc: BTreeMap<Capability, CudaVersion>,
    /// How many files it compiles, one core's seconds for each, and one job's memory.
    pub files: Option<usize>,
    pub seconds: Option<u64>,
    pub gigabytes: Option<u64>,
    #[serde(skip)]
    pub purpose: Option<Purpose>,
}

/// Releases whose wheels are named for one minor version of each CUDA, as in `cu122`, and not for its major version.
#[derive(Debug, Deserialize)]
struct OlderWheels {
    below: Version,
    cuda: Vec<CudaVersion>,
}

/// Releases that must be built from their tag.
#[derive(Debug, Deserialize)]
struct OlderSource {
    below: Version,
    address: String,
}

impl Recipe {
    /// `wheels`, with each of its maker's releases of this major CUDA in turn: the nearest that is no later comes first.
    pub fn wheel_templates(&self, own: Option<CudaVersion>) -> Vec<String> {
        let Some(own) = own.filter(|_| !self.cuda.is_empty()) else { return self.wheels.clone() };
        let mut releases: Vec<_> = self.cuda.iter().filter(|release| release.major == own.major).collect();
        releases.sort_by_key(|release| (**release > own, release.minor.abs_diff(own.minor)));
        let with = |release: &CudaVersion| {
            self.wheels.iter().map(|it| it.replace("{cuda_tag}", &release.tag())).collect::<Vec<_>>()
        };
        releases.into_iter().flat_map(with).collect()
    }

    /// Why its `setup.py` would refuse this nvcc or one of these GPUs.
    pub fn refusal(&self, nvcc: CudaVersion, gpus: &[Capability]) -> Option<String> {
        gpus.iter().filter(|_| !self.least_nvcc.is_empty()).find_map(|gpu| match self.least_nvcc.get(gpu) {
            None => Some(format!("it has no kernels for {gpu}")),
            Some(least) if *least > nvcc => Some(format!(
                "for {gpu} it needs nvcc {least} or later, and the one for this torch is {nvcc}; install a torch for CUDA {least} or later first"
            )),
            Some(_) => None,
        })
    }

    /// One of the addresses of `wheels`, as this release spells its CUDA.
    pub fn wheel_address(&self, template: &str, release: &Version, cuda: Option<CudaVersion>) -> String {
        let older = self.older_wheels.iter().find(|older| *release < older.below);
        let named = older.and_then(|older| older.cuda.iter().find(|own| Some(own.major) == cuda.map(|it| it.major)));
        named.map_or(template.to_owned(), |named| template.replace("cu{cuda_major}", &named.tag()))
    }

    /// The repository to build a release from, where its source archive will not do.
    pub fn tagged_source(&self, release: &Version) -> Option<String> {
        let older = self.older_source.as_ref().filter(|older| *release < older.below)?;
        Some(older.address.replace("{version}", &release.to_string()))
    }

    /// `None` unless the package is known to be a compiled add-on. What `plan` needs too is in its `package.toml`.
    pub fn of(name: &str) -> Option<Self> {
        let own = files::named("install.toml")
            .find(|(folder, _)| *folder == name)
            .map(|(_, text)| cudamend_core::table(text));
        let Some(compile) = known::package(name).and_then(|package| package.compile.as_ref()) else { return own };
        Some(Self { source: compile.source.clone(), purpose: compile.purpose, ..own.unwrap_or_default() })
    }
}

/// Whether cudamend knows where a package's wheels are, or how it is built.
pub fn is_add_on(name: &str) -> bool {
    Recipe::of(name).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn older_releases_have_other_wheel_names_and_sources() {
        let (recipe, version) = (|name| Recipe::of(name).unwrap(), |text: &str| text.parse::<Version>().unwrap());
        for (name, release, cuda, expected) in [
            ("flash-attn", "2.5.8", "12.1", "cu122"),
            ("flash-attn", "2.6.3", "12.4", "cu123"),
            ("flash-attn", "2.7.0.post2", "12.4", "cu{cuda_major}"),
            ("mamba-ssm", "1.2.0.post1", "11.7", "cu118"),
        ] {
            assert_eq!(recipe(name).wheel_address("cu{cuda_major}", &version(release), cuda.parse().ok()), expected);
        }
        assert!(recipe("causal-conv1d").tagged_source(&version("1.5.0.post8")).unwrap().ends_with("@v1.5.0.post8"));
        assert_eq!(recipe("mamba-ssm").tagged_source(&version("2.2.5")), None);
    }

    #[test]
    fn a_maker_is_asked_for_its_indexes_of_this_major_cuda() {
        let tags = |cuda: &str| {
            let pages = Recipe::of("llama-cpp-python").unwrap().wheel_templates(cuda.parse().ok());
            pages.iter().map(|page| page.rsplit('/').nth(2).unwrap()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!([tags("13.1"), tags("13.4"), tags("11.8")], ["cu130 cu132", "cu132 cu130", "cu118"]);
        assert!(tags("12.8").starts_with("cu125 cu124"));
    }

    #[test]
    fn a_build_that_its_setup_script_refuses_is_not_begun() {
        let sage = Recipe::of("sageattention").unwrap();
        let refusal = |nvcc: &str, gpu| sage.refusal(nvcc.parse().unwrap(), &[Capability(gpu)]).unwrap_or_default();
        assert!(refusal("12.1", 89).contains("nvcc 12.4") && refusal("13.0", 110).contains("no kernels"));
        assert_eq!([refusal("12.1", 86), refusal("12.4", 89)], ["", ""]);
        assert_eq!(Recipe::of("mamba-ssm").unwrap().variables["MAMBA_KEEP_CUDA_BUILD"], "TRUE");
    }

    #[test]
    fn every_recipe_is_read_and_its_addresses_are_valid() {
        let recipes: Vec<_> = files::named("install.toml").map(|(name, _)| Recipe::of(name).unwrap()).collect();
        assert!(recipes.len() > 10);
        for address in recipes.iter().flat_map(|recipe| &recipe.wheels) {
            assert_eq!(url::Url::parse(address).unwrap().scheme(), "https");
        }
    }
}
