//! How much a name says of where it comes from. Most packages have a `Config`, and so do most programs.

use std::sync::LazyLock;

use memchr::memmem::find;
use regex::Regex;

use super::archive::Archive;
use super::table::TABLES;
use crate::traceback::pattern;

/// A name that more packages than this give to something of their own is a common word.
const MOST_CHANCE_USES: usize = 3;
const FILE: Archive = Archive(include_bytes!("../../data/common.zst"));
/// A line for each name that several packages have, with their number.
static COMMON: LazyLock<String> = LazyLock::new(|| FILE.text(0));
/// A line for each top-level module that a package imports from one of its requirements.
static REQUIRED: LazyLock<String> = LazyLock::new(|| FILE.text(1));

/// Whether a module comes from some package on the index, and its name is not one that programs give their own.
pub fn is_published(module: &str) -> bool {
    REQUIRED.lines().any(|top| module.split('.').next() == Some(top) && packages_with(top) <= MOST_CHANCE_USES)
}

/// How many packages have a class, a function, an attribute or a `parameter=` of this name. At least one is assumed.
pub fn packages_with(name: &str) -> usize {
    let start = format!("\n{name} ");
    let count = |at: usize| COMMON[at + start.len()..].lines().next()?.parse().ok();
    find(COMMON.as_bytes(), start.as_bytes()).and_then(count).unwrap_or(1)
}

/// In bits: 0 for a name that every package has, and about 10 for one that a single package has.
pub fn rarity(name: &str) -> f32 {
    (TABLES.len() as f32 / packages_with(name) as f32).log2()
}

/// The words of a name in any case. `SFTConfig` has two, and `UNet` one.
pub fn words_in(name: &str) -> impl Iterator<Item = &str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| pattern("([A-Z]{2,}[0-9]*)[A-Z][a-z]|[A-Z]*[a-z][a-z0-9]*|[A-Z][A-Z0-9]*"));
    let mut rest = name;
    std::iter::from_fn(move || {
        let found = WORD.captures(rest)?;
        let word = found.get(1).unwrap_or(found.get_match());
        rest = &rest[word.end()..];
        Some(word.as_str())
    })
}

pub fn word_count(name: &str) -> usize {
    words_in(name).count()
}
