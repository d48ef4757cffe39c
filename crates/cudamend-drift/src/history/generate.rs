//! Writes one package's part of the table, from the wheels on an index.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::io;

use cudamend_core::{Arch, Os, Platform, Version};
use cudamend_store::PackageIndex;

use super::{callable, enclosing, spelled};
use crate::Misfit;
use crate::python::{Interface, Presence, Reader};
use crate::releases::{Release, WheelFiles, releases};

const PLATFORM: Platform = Platform { os: Os::Linux, arch: Arch::X86_64 };
const FIRST_YEAR: &str = "2019-01-01T00:00:00Z";
const LONGEST_GAP: jiff::SignedDuration = jiff::SignedDuration::from_hours(4 * 365 * 24);
/// The most releases that are read of one package.
const MOST_RELEASES: usize = 100;
/// In a long series, such as JAX's 0.4, every so manyth patch release is read too.
const PATCH_STEP: usize = 8;
/// The minor versions of Python 3 that are asked about. A release that runs on the last counts as running on all later.
const PYTHONS: std::ops::RangeInclusive<u32> = 6..=14;
/// How many parts the dotted name of a listed module may have.
const DEEPEST_MODULE: usize = 4;
/// A folder with more modules than this, such as `transformers.models`, is a catalogue. Its files are not read.
const LARGEST_FOLDER: usize = 90;
/// Calls with more arguments by position than this are too rare to list.
const MOST_POSITIONAL: usize = 6;

/// The last release of each series.
fn sampled(all: Vec<Release>) -> Vec<Release> {
    let is_recent =
        |release: &Release| release.date.zip(FIRST_YEAR.parse().ok()).is_none_or(|(date, first)| date >= first);
    let series =
        |release: &Release, parts: usize| release.version.release().iter().take(parts).copied().collect::<Vec<_>>();
    let mut all: Vec<_> = all.into_iter().filter(is_recent).collect();
    // JAX published no wheel for years. The wheel before such a gap is not the last release with a name.
    let is_gap = |pair: &[Release]| {
        let is_long = pair[0].date.zip(pair[1].date).is_some_and(|(one, next)| one.duration_until(next) > LONGEST_GAP);
        is_long && series(&pair[0], 2) != series(&pair[1], 2)
    };
    all.drain(..all.windows(2).rposition(is_gap).map_or(0, |at| at + 1));
    let count = |parts| all.iter().map(|release| series(release, parts)).collect::<BTreeSet<_>>().len();
    // Some, such as setuptools, count every change as a major release.
    let parts = if count(1) > 20 { 1 } else { 2 };
    let kept = all.chunk_by(|one, next| series(one, parts) == series(next, parts));
    let kept = kept.flat_map(|run| run.iter().rev().step_by(if parts == 1 { usize::MAX } else { PATCH_STEP }));
    let kept: BTreeSet<_> = kept.map(|release| release.version.clone()).collect();
    let step = kept.len().div_ceil(MOST_RELEASES).max(1);
    let kept: BTreeSet<_> = kept.into_iter().rev().step_by(step).collect();
    all.into_iter().filter(|release| kept.contains(&release.version)).collect()
}

/// A file's module, unless programs have no business with it.
fn module_of(path: &str) -> Option<String> {
    let (stem, extension) = path.split_once('.')?;
    let stem = Some(stem.trim_end_matches("/__init__")).filter(|_| extension == "py" || extension.ends_with("so"))?;
    let is_aside = |part: &str| {
        part.starts_with("test")
            || part.contains('-')
            || ["_vendor", "vendor", "examples", "include", "lib64"].contains(&part)
    };
    (!stem.split('/').any(is_aside)).then(|| stem.replace('/', "."))
}

/// The parent, and the last part.
fn split(module: &str) -> (&str, &str) {
    module.rsplit_once('.').unwrap_or(("", module))
}

fn is_among(listed: &[&str], module: &str) -> bool {
    listed.iter().any(|it| module == *it || it.strip_suffix(".*") == Some(split(module).0))
}

/// For each module and each name in it, the releases that have it. A submodule's name starts with a dot.
#[derive(Default)]
struct Sightings {
    seen: BTreeMap<(String, String), BTreeSet<usize>>,
    own: BTreeSet<(String, String)>,
}

impl Sightings {
    fn add(&mut self, release: usize, module: &str, name: String, is_own: bool) {
        let key = (module.to_owned(), name);
        self.own.extend(is_own.then(|| key.clone()));
        self.seen.entry(key).or_default().insert(release);
    }

    fn add_interface(&mut self, release: usize, reader: &Reader, interface: &Interface) {
        let Interface { definition, method, attributes, signature } = interface;
        let owner = callable(&definition.name, method.as_deref());
        self.add(release, "", format!(".{owner}"), false);
        let calls = signature.iter().flat_map(|it| {
            let most = if it.takes_any_positional { MOST_POSITIONAL } else { it.positional.len().min(MOST_POSITIONAL) };
            let keywords = it.positional.iter().chain(&it.keyword_only).cloned().map(Misfit::Keyword);
            // These are the releases that require it, until `changes` turns them round.
            let required = it.required.iter().cloned().map(Misfit::Omitted);
            keywords.chain(required).chain((1..=most).map(Misfit::Positional))
        });
        let parts: Vec<_> = calls.map(|call| spelled(&call)).chain(attributes.iter().cloned()).collect();
        // What seems to have gone may have moved into a base class, a decorator or `**kwargs`.
        let is_kept = |part: &str| match part.strip_suffix('=') {
            Some(keyword) => {
                reader.call(definition, method.as_deref(), &Misfit::Keyword(keyword.to_owned())) > Presence::Absent
            }
            None => signature.is_none() && reader.member(definition, part) > Presence::Absent,
        };
        let earlier = self.seen.range((owner.clone(), String::new())..).take_while(|((module, _), _)| *module == owner);
        let earlier =
            earlier.filter(|(_, has)| has.last().is_some_and(|last| last + 1 == release)).map(|((_, part), _)| part);
        let kept: Vec<_> = earlier.filter(|part| !parts.contains(part) && is_kept(part)).cloned().collect();
        parts.iter().chain(&kept).for_each(|part| self.add(release, &owner, part.clone(), !part.starts_with("__")));
    }

    fn read(&mut self, release: usize, files: &WheelFiles, listed: &[&str]) -> io::Result<()> {
        let reader = Reader::new(files);
        let modules: BTreeSet<_> = files.paths().filter_map(module_of).collect();
        let modules: BTreeSet<_> = modules.iter().flat_map(|module| enclosing(module)).collect();
        let mut sizes = BTreeMap::<_, usize>::new();
        modules.iter().for_each(|module| *sizes.entry(split(module).0).or_default() += 1);
        let is_listed = |module: &str| is_among(listed, module);
        let is_in_catalogue =
            |module: &str| enclosing(module).skip(1).any(|it| it.contains('.') && sizes[it] > LARGEST_FOLDER);
        let depth = |module: &str| module.split('.').count();
        let is_private = |module: &str| module.split('.').any(|part| part.starts_with('_'));
        let is_prominent = |module: &str| is_listed(module) || (depth(module) <= 2 && !is_private(module));

        let mut offered = BTreeSet::new();
        for &module in &modules {
            let (parent, last) = split(module);
            let is_public = depth(module) <= DEEPEST_MODULE && !is_private(module);
            if is_listed(module) || is_public || (depth(module) <= 3 && !is_private(parent)) {
                self.add(release, parent, format!(".{last}"), true);
                self.add(release, parent, last.to_owned(), false);
            }
            if is_listed(module) || (is_public && !is_in_catalogue(module)) {
                for (name, is_own) in reader.names(module) {
                    offered.extend(is_prominent(module).then(|| name.clone()));
                    if !name.starts_with(if is_prominent(module) { "__" } else { "_" }) && name.len() > 2 {
                        self.add(release, module, name, is_own);
                    }
                }
            }
        }
        for module in modules.into_iter().filter(|module| is_listed(module) || !is_in_catalogue(module)) {
            let interfaces = reader.interfaces(module, |name| !name.starts_with('_') && offered.contains(name));
            interfaces.iter().for_each(|interface| self.add_interface(release, &reader, interface));
        }
        reader.checked(())
    }

    /// What came or went apart from its module, grouped by the releases that have it.
    fn changes(&self, count: usize, listed: &[&str]) -> BTreeMap<(&str, String), Vec<&str>> {
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        for key @ (module, name) in &self.own {
            let (parent, last) = split(module);
            let of_module = self.seen.get(&(parent.to_owned(), format!(".{last}")));
            let has = match of_module.filter(|_| name.ends_with('!')) {
                Some(all) => all - &self.seen[key],
                None => self.seen[key].clone(),
            };
            // Much is added that no program misses: attributes, and whatever lies deep in a package.
            let is_minor = match module.strip_prefix(':') {
                Some(owner) => !name.ends_with('=') || owner.contains("/_") && !owner.ends_with("/__init__"),
                None => module.split('.').count() > 3 && !is_among(listed, module),
            };
            let is_removed = has.last() < of_module.and_then(BTreeSet::last);
            if (1..count).contains(&has.len()) && Some(&has) != of_module && (is_removed || !is_minor) {
                let has = Vec::from_iter(has);
                let runs =
                    has.chunk_by(|one, next| one + 1 == *next).map(|run| format!("{}-{}", run[0], run[run.len() - 1]));
                changes.entry((module.as_str(), runs.collect::<Vec<_>>().join(","))).or_default().push(name.as_str());
            }
        }
        changes
    }
}

/// Names are read in the public modules. Attributes and calls are read for what the top module and its children offer,
/// and for what the `listed` modules do: `a.b.c`, or `a.b.*`.
pub fn generate(index: &PackageIndex, package: &str, listed: &[&str]) -> io::Result<String> {
    let wheels = index.wheels(package).map_err(io::Error::other)?;
    let read = sampled(releases(&wheels, PLATFORM, None));
    let mut sightings = Sightings::default();
    for (number, release) in read.iter().enumerate() {
        sightings.read(number, &WheelFiles::open(index, release)?, listed)?;
    }
    let by_python: Vec<_> =
        PYTHONS.map(|minor| (minor, releases(&wheels, PLATFORM, Some(&Version::new(&[3, minor, 99]))))).collect();
    let mut text = format!("={package}");
    for release in &read {
        let runs_it = by_python.iter().filter(|(_, all)| all.iter().any(|it| it.version == release.version));
        let minors: Vec<_> = runs_it.map(|(minor, _)| *minor).collect();
        let last = minors.last().filter(|last| *last < PYTHONS.end()).map(u32::to_string).unwrap_or_default();
        let _ = write!(text, " {}:{}-{last}", release.version, minors.first().unwrap_or(PYTHONS.start()));
    }
    let tops = sightings.own.iter().filter(|(module, _)| module.is_empty()).map(|(_, name)| &name[1..]);
    let _ = write!(text, "\n+ {} \n", tops.collect::<Vec<_>>().join(" "));
    for ((module, runs), names) in sightings.changes(read.len(), listed) {
        let _ = writeln!(text, "{module}\t{runs}\t {} ", names.join(" "));
    }
    Ok(text)
}
