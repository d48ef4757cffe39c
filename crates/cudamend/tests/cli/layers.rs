//! Cargo keeps crates from importing each other. This does the same for the folders of a crate.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// The pairs of folders in which the first uses the second, directly or through a name that the crate's root re-exports.
fn uses(sources: &Path) -> BTreeSet<(String, String)> {
    let [export, path, word] =
        [r"use (\w+)::([^;]+);", r"crate::(\{[^;]*\}|\w+)", r"\w+"].map(|pattern| Regex::new(pattern).unwrap());
    let root = std::fs::read_to_string(sources.join("lib.rs")).unwrap_or_default();
    let mut homes = BTreeMap::new();
    for found in export.captures_iter(&root) {
        homes.extend(word.find_iter(&found[2]).map(|name| (name.as_str().to_owned(), found[1].to_owned())));
    }
    let mut pairs = BTreeSet::new();
    for file in walkdir::WalkDir::new(sources).min_depth(2).into_iter().flatten().map(|entry| entry.into_path()) {
        let Some(text) = std::fs::read_to_string(&file).ok().filter(|_| !file.ends_with("tests.rs")) else { continue };
        let own = file.strip_prefix(sources).unwrap().iter().next().unwrap().to_string_lossy().into_owned();
        for name in path.find_iter(&text).flat_map(|found| word.find_iter(found.as_str())).map(|name| name.as_str()) {
            let other = homes.get(name).map_or(name, String::as_str);
            pairs.extend((other != own && sources.join(other).is_dir()).then(|| (own.clone(), other.to_owned())));
        }
    }
    pairs
}

#[test]
fn no_two_folders_import_each_other() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    assert!(uses(&crates.join("cudamend-repair/src")).contains(&("install".into(), "build".into())));
    for folder in std::fs::read_dir(crates).unwrap().flatten() {
        let pairs = uses(&folder.path().join("src"));
        let mutual = Vec::from_iter(pairs.iter().filter(|(one, other)| pairs.contains(&(other.clone(), one.clone()))));
        assert!(mutual.is_empty(), "{}: {mutual:?}", folder.path().display());
    }
}
