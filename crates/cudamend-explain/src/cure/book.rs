//! The cures: the general ones of `cures/`, and each package's own. `docs/extending.md` describes the format.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cudamend_core::Os;
use cudamend_packages::files;
use serde::Deserialize;

use crate::pattern::Pattern;

/// What holds whatever package failed, such as on a Mac.
const OVERRIDING: &str = include_str!("../../cures/situations.toml");
const GENERAL: &[&str] = &[
    include_str!("../../cures/driver.toml"),
    include_str!("../../cures/libraries.toml"),
    include_str!("../../cures/changes/transformers.toml"),
    include_str!("../../cures/changes/models.toml"),
    include_str!("../../cures/changes/torch.toml"),
    include_str!("../../cures/changes/frameworks.toml"),
    include_str!("../../cures/changes/arrays.toml"),
    include_str!("../../cures/changes/platform.toml"),
    include_str!("../../cures/drift.toml"),
    include_str!("../../cures/building.toml"),
    include_str!("../../cures/packages.toml"),
    include_str!("../../cures/program.toml"),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Chapter {
    #[serde(skip)]
    pub package: &'static str,
    /// How the package shows in a log.
    pub signs: Option<Pattern>,
    #[serde(rename = "cure")]
    pub cures: Vec<Cure>,
    /// Ways that several cures use, by name. Any file may use them.
    shared: BTreeMap<String, Vec<Way>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cure {
    /// The kinds of signature that it is for.
    #[serde(rename = "for")]
    pub kinds: Vec<String>,
    #[serde(default, rename = "if")]
    pub conditions: Vec<String>,
    /// What must stand in the lines around the failure. Its groups become values.
    pub near: Option<Pattern>,
    /// Nothing in the set-up can be mended, so `cudamend fix` is not offered.
    #[serde(default)]
    pub by_hand: bool,
    pub ways: Vec<Way>,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests run samples"))]
    pub sample: String,
}

/// One way out. It is left out where a condition fails or a value that it needs is unknown.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Way {
    #[serde(rename = "if")]
    pub conditions: Vec<String>,
    /// The system that it is for. Where the log leaves the system open, the way is given with that name.
    pub on: Option<Os>,
    /// Given only where no earlier way of its list is.
    pub otherwise: bool,
    pub say: String,
    pub run: Vec<String>,
    pub note: String,
    /// Stands for the shared ways of this name, which get the values of `with`.
    #[serde(rename = "use")]
    pub shared: Option<String>,
    pub with: BTreeMap<String, String>,
}

pub struct Book {
    pub overriding: Chapter,
    pub of_packages: Vec<Chapter>,
    pub general: Vec<Chapter>,
}

pub static BOOK: LazyLock<Book> = LazyLock::new(|| {
    let read =
        |package, text| Chapter { package, ..toml::from_str(text).expect("the tests parse every built-in file") };
    Book {
        overriding: read("", OVERRIDING),
        of_packages: files::named("cures.toml").map(|(package, text)| read(package, text)).collect(),
        general: GENERAL.iter().map(|text| read("", text)).collect(),
    }
});

impl Book {
    pub fn chapters(&self) -> impl Iterator<Item = &Chapter> {
        [&self.overriding].into_iter().chain(&self.of_packages).chain(&self.general)
    }

    pub fn shared(&self, name: &str) -> &[Way] {
        self.chapters().find_map(|chapter| chapter.shared.get(name)).map_or(&[], Vec::as_slice)
    }

    #[cfg(test)]
    pub fn cures(&self) -> impl Iterator<Item = &Cure> {
        self.chapters().flat_map(|chapter| &chapter.cures)
    }

    #[cfg(test)]
    pub fn ways(&self) -> impl Iterator<Item = &Way> {
        let of_cures = self.cures().flat_map(|cure| &cure.ways);
        of_cures.chain(self.chapters().flat_map(|chapter| chapter.shared.values().flatten()))
    }
}
