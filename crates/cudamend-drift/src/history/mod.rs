//! The names that much used packages have added and removed, for use with no network. `scripts/names` writes the table.
//!
//! A package's part starts with `=NAME` and the releases that were read, each with the minor versions of Python that
//! it has wheels for. A line with `+` lists its top-level modules. Each further line holds a module, the runs of
//! releases as indices into that list, and the names that only those releases have. A submodule's name starts with a dot.

mod generate;

use std::ops::RangeInclusive;

pub use self::generate::generate;
use crate::Missing;

const TABLE: &str = include_str!("../../data/names.txt");

#[derive(Clone, Debug, PartialEq)]
pub struct KnownRelease {
    pub version: pep440_rs::Version,
    /// The minor versions of Python 3 that it has wheels for.
    pub pythons: RangeInclusive<u32>,
}

/// Releases in a row that have a name.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// Oldest first, and never empty.
    pub releases: Vec<KnownRelease>,
    /// The nearest releases on each side that are known to lack it.
    pub before: Option<pep440_rs::Version>,
    pub after: Option<pep440_rs::Version>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    pub package: &'static str,
    /// Oldest first.
    pub runs: Vec<Run>,
}

fn release(text: &str) -> Option<KnownRelease> {
    let (version, (first, last)) =
        text.split_once(':').and_then(|(version, rest)| Some((version, rest.split_once('-')?)))?;
    Some(KnownRelease {
        version: version.parse().ok()?,
        pythons: first.parse().ok()?..=last.parse().unwrap_or(u32::MAX),
    })
}

fn in_part(part: &'static str, module: &str, name: &str) -> Option<History> {
    let (start, word) = (format!("{module}\t"), format!(" {name} "));
    let line = part.lines().find(|line| line.starts_with(&start) && line.contains(&word))?;
    let mut heading = part.lines().next()?.split(' ');
    let (package, releases) = (heading.next()?, heading.map(release).collect::<Option<Vec<_>>>()?);
    let run = |text: &str| {
        let (first, last) = text.split_once('-')?;
        let (first, last) = (first.parse::<usize>().ok()?, last.parse::<usize>().ok()?);
        let version = |at: Option<usize>| Some(releases.get(at?)?.version.clone());
        Some(Run {
            releases: releases.get(first..=last)?.to_vec(),
            before: version(first.checked_sub(1)),
            after: version(Some(last + 1)),
        })
    };
    Some(History { package, runs: line.split('\t').nth(1)?.split(',').map(run).collect::<Option<_>>()? })
}

/// `None` where the table does not know the name, or every release that it knows has it.
pub fn of(missing: &Missing) -> Option<History> {
    in_table(TABLE, missing)
}

fn in_table(table: &'static str, missing: &Missing) -> Option<History> {
    let (Missing::Module(module) | Missing::Name { module, .. }) = missing else { return None };
    let top = format!(" {} ", module.split('.').next()?);
    let starts = memchr::memmem::find_iter(table.as_bytes(), "\n=").map(|at| at + 2);
    let mut parts =
        starts.map(|start| &table[start..]).filter(|part| part.lines().nth(1).is_some_and(|tops| tops.contains(&top)));
    parts.find_map(|rest| {
        let part = rest.split_once("\n=").map_or(rest, |(part, _)| part);
        let of_module = |module: &str| {
            let (parent, last) = module.rsplit_once('.').unwrap_or(("", module));
            in_part(part, parent, &format!(".{last}"))
        };
        match missing {
            Missing::Name { name, .. } => {
                in_part(part, module, name).or_else(|| of_module(&format!("{module}.{name}")))
            }
            // A module that came and went with its package is listed only as that.
            _ => std::iter::successors(Some(module.as_str()), |it| Some(it.rsplit_once('.')?.0)).find_map(of_module),
        }
    })
}
