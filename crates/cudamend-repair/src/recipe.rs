//! An `install.toml`: where an add-on's wheels are published, and what its build takes. `docs/add-ons.md` has the keys.

use std::collections::BTreeMap;

use cudamend_core::Purpose;
use cudamend_packages::{files, known};
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// Its maker's wheels, or the pages that link to them.
    pub wheels: Vec<String>,
    /// Whether Astral's GPU indexes have it. They are not asked for other names, which may be private.
    pub astral: bool,
    /// Its repository, where the index has no current release of it.
    pub source: Option<String>,
    /// `{architectures}` stands for the GPUs, as in `8.0;9.0`.
    pub variables: BTreeMap<String, String>,
    /// How many files it compiles, one core's seconds for each, and one job's memory.
    pub files: Option<usize>,
    pub seconds: Option<u64>,
    pub gigabytes: Option<u64>,
    #[serde(skip)]
    pub purpose: Option<Purpose>,
}

impl Recipe {
    /// `None` unless the package is known to be a compiled add-on. What `plan` needs too is in its `package.toml`.
    pub fn of(name: &str) -> Option<Self> {
        let own = files::named("install.toml")
            .find(|(folder, _)| *folder == name)
            .map(|(_, text)| cudamend_core::table(text));
        let Some(compile) = known::package(name).and_then(|package| package.compile.as_ref()) else { return own };
        Some(Self { source: compile.source.clone(), purpose: compile.purpose, ..own.unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_recipe_is_read_and_its_addresses_are_valid() {
        let recipes: Vec<_> = files::named("install.toml").map(|(name, _)| Recipe::of(name).unwrap()).collect();
        assert!(recipes.len() > 10);
        for address in recipes.iter().flat_map(|recipe| &recipe.wheels) {
            assert_eq!(url::Url::parse(address).unwrap().scheme(), "https");
        }
    }
}

/// Whether cudamend knows where a package's wheels are, or how it is built.
pub fn is_add_on(name: &str) -> bool {
    Recipe::of(name).is_some()
}
