//! A package's releases, and the search for the nearest one that passes a test.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use cudamend_core::{Platform, Version};
use cudamend_store::{ListedWheel, PackageIndex, RemoteWheel, WheelName};
use jiff::Timestamp;

use crate::python::Files;

/// How many wheels one search opens in one direction while it has found nothing.
const MOST_PROBES: usize = 12;

pub struct Release {
    pub version: pep440_rs::Version,
    pub date: Option<Timestamp>,
    pub(crate) wheel: ListedWheel,
}

/// Whether a wheel installs on a platform and, if one is given, under a CPython.
pub fn suits(wheel: &WheelName, platform: Platform, python: Option<&Version>) -> bool {
    let is_for_system = |tag: &str| match platform.os.is_windows() {
        true => tag == "win_amd64",
        false => !tag.starts_with("musl") && tag.contains("linux") && tag.ends_with(platform.arch.name()),
    };
    let is_for_python = |tag: &str| match (tag.strip_prefix("cp3").and_then(|minor| minor.parse::<u32>().ok()), python)
    {
        (None, _) => tag.starts_with("py3"),
        (Some(_), None) => true,
        (Some(minor), Some(python)) => minor == python.minor() || (wheel.abi == "abi3" && minor < python.minor()),
    };
    wheel.platform.split('.').any(|tag| tag == "any" || is_for_system(tag))
        && wheel.python.split('.').any(is_for_python)
}

/// The final releases that have a wheel which can be installed, oldest first.
pub fn releases(wheels: &[ListedWheel], platform: Platform, python: Option<&Version>) -> Vec<Release> {
    let allows_python = |wheel: &ListedWheel| {
        let range = wheel.requires_python.as_ref().and_then(|range| range.parse().ok());
        range
            .zip(python)
            .is_none_or(|(range, python)| cudamend_core::requirement::satisfies(&python.to_string(), &range))
    };
    let release = |wheel: ListedWheel| {
        let version = wheel.name.version.parse::<pep440_rs::Version>().ok().filter(|it| !it.any_prerelease())?;
        Some(Release { version, date: wheel.uploaded.as_ref().and_then(|time| time.parse().ok()), wheel })
    };
    let mut all: Vec<_> = wheels
        .iter()
        .filter(|it| suits(&it.name, platform, python) && allows_python(it))
        .cloned()
        .filter_map(release)
        .collect();
    all.sort_by(|one, other| one.version.cmp(&other.version));
    all.dedup_by(|one, other| one.version == other.version);
    all
}

/// The first of `count` candidates that passes, as an index. A name lives for one run of releases, so the steps double
/// until one lands in that run, and bisection then finds its edge. `hint` is a candidate that is likely to pass.
pub fn first_passing(
    count: usize,
    hint: Option<usize>,
    mut passes: impl FnMut(usize) -> io::Result<bool>,
) -> io::Result<Option<usize>> {
    let Some(last) = count.checked_sub(1) else { return Ok(None) };
    let doubling = (0..usize::BITS).map(|power| (1 << power) - 1).take_while(|&step| step < last);
    let mut planned = hint.into_iter().chain(doubling).chain([last]);
    let mut failed = BTreeSet::new();
    let mut passing = loop {
        // A short run can lie between two steps, so the widest gaps are tried next.
        let gaps = failed.iter().zip(failed.iter().skip(1)).filter(|&(low, high): &(&usize, &usize)| high - low > 1);
        let in_gap = gaps.max_by_key(|&(low, high)| high - low).map(|(low, high)| (low + high) / 2);
        match planned.find(|probe| !failed.contains(probe)).or(in_gap).filter(|_| failed.len() < MOST_PROBES) {
            None => return Ok(None),
            Some(probe) if passes(probe)? => break probe,
            Some(probe) => failed.insert(probe),
        };
    };
    let mut low = failed.range(..passing).next_back().map_or(0, |failing| failing + 1);
    while low < passing {
        let middle = (low + passing) / 2;
        if passes(middle)? { passing = middle } else { low = middle + 1 }
    }
    Ok(Some(passing))
}

/// Where a wheel's member would lie in site-packages.
pub fn installed_path(member: &str) -> &str {
    let moved = [".data/purelib/", ".data/platlib/"].iter().find_map(|folder| member.split_once(folder));
    moved.map_or(member, |(_, rest)| rest)
}

/// The names in a folder of a tree whose files are a map's keys.
pub fn names_in<T>(files: &BTreeMap<String, T>, folder: &str) -> Vec<String> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let (mut names, mut from) = (Vec::new(), prefix.clone());
    while let Some(rest) = files.range(from..).next().and_then(|(path, _)| path.strip_prefix(&prefix)) {
        let (name, is_folder) = rest.split_once('/').map_or((rest, false), |(name, _)| (name, true));
        // `0` follows `/`, so this skips all that a subfolder holds.
        from = format!("{prefix}{name}{}", if is_folder { '0' } else { '\0' });
        names.push(name.to_owned());
    }
    names
}

/// A wheel on the index, as it would lie in site-packages.
pub struct WheelFiles {
    wheel: RefCell<RemoteWheel>,
    /// For each installed path, the path in the archive.
    paths: BTreeMap<String, String>,
}

impl WheelFiles {
    pub fn open(index: &PackageIndex, release: &Release) -> io::Result<Self> {
        tracing::debug!("read {}", release.wheel.name.file);
        let wheel = index.open(&release.wheel).map_err(io::Error::other)?;
        let paths = wheel
            .paths()
            .into_iter()
            .filter(|path| !path.ends_with('/'))
            .map(|path| (installed_path(&path).to_owned(), path));
        Ok(Self { paths: paths.collect(), wheel: RefCell::new(wheel) })
    }
}

impl Files for WheelFiles {
    fn list(&self, folder: &str) -> Vec<String> {
        names_in(&self.paths, folder)
    }

    fn has(&self, path: &str) -> bool {
        self.paths.contains_key(path)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.wheel.borrow_mut().read(self.paths.get(path).ok_or(io::ErrorKind::NotFound)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_edge_of_any_run_is_found_in_few_probes() {
        for (count, start, hint) in (1..200).flat_map(|count| (0..count).map(move |start| (count, start, start / 2))) {
            let mut probes = 0;
            let found = first_passing(count, Some(hint), |at| {
                probes += 1;
                Ok(at >= start)
            });
            assert_eq!(found.unwrap(), Some(start));
            assert!(probes <= 17, "{probes} probes for {start} of {count}");
        }
    }

    #[test]
    fn a_short_run_is_found_between_the_steps_or_by_the_hint() {
        assert_eq!(first_passing(40, None, |at| Ok((20..26).contains(&at))).unwrap(), Some(20));
        assert_eq!(first_passing(400, Some(91), |at| Ok((90..92).contains(&at))).unwrap(), Some(90));
        assert_eq!(first_passing(400, None, |_| Ok(false)).unwrap(), None);
    }
}
