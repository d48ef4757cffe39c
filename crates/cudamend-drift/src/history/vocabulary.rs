//! How much a name says of where it comes from. Most packages have a `Config`, and so do most programs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{LazyLock, OnceLock};

use memchr::memmem::find;
use regex::Regex;

use super::archive::{Archive, pack};
use super::table::TABLES;
use crate::traceback::pattern;

/// A name that more packages than this give to something of their own is a common word.
const MOST_CHANCE_USES: usize = 3;
const FILE: Archive = Archive(include_bytes!("../../data/common.zst"));
/// A line for each top-level module that a package imports from one of its requirements.
static REQUIRED: LazyLock<String> = LazyLock::new(|| FILE.text(0));
/// Lines of a key and a number of packages: those that have a name, where they are several, and those that use a
/// `package:Name` or make the call `package:Name:keyword=`. A question unpacks only the shards of its keys.
static COUNTS: [OnceLock<String>; SHARDS] = [const { OnceLock::new() }; SHARDS];
const SHARDS: usize = 128;

/// Keys that start alike share a shard, and so pack well.
fn shard_of(key: &str) -> usize {
    crc32fast::hash(&key.as_bytes()[..key.len().min(6)]) as usize % SHARDS
}

fn count(key: &str) -> Option<usize> {
    let (shard, start) = (shard_of(key), format!("\n{key} "));
    let text = COUNTS[shard].get_or_init(|| FILE.text(1 + shard));
    text[find(text.as_bytes(), start.as_bytes())? + start.len()..].lines().next()?.parse().ok()
}

/// `data/common.zst`.
pub fn file(required: &BTreeSet<&str>, counts: &BTreeMap<String, usize>) -> io::Result<Vec<u8>> {
    let mut texts = vec![String::new(); 1 + SHARDS];
    required.iter().for_each(|module| texts[0] += &format!("{module}\n"));
    counts.iter().for_each(|(key, count)| texts[1 + shard_of(key)] += &format!("\n{key} {count}"));
    pack(&Vec::from_iter(texts.iter().map(String::as_str)), &BTreeSet::new())
}

/// Whether a module comes from some package on the index, and its name is not one that programs give their own.
pub fn is_published(module: &str) -> bool {
    REQUIRED.lines().any(|top| module.split('.').next() == Some(top) && packages_with(top) <= MOST_CHANCE_USES)
}

/// How many packages have a class, a function, an attribute or a `parameter=` of this name. At least one is assumed.
pub fn packages_with(name: &str) -> usize {
    count(name).unwrap_or(1)
}

/// How many other packages, in any release, use a package's class or function, or make one call of that.
pub fn users_of(key: &[&str]) -> usize {
    count(&key.join(":")).unwrap_or(0)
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
