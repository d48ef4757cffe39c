//! The names that much used packages have added and removed, for use with no network. `scripts/names` writes the table.
//!
//! A package's part starts with `=NAME` and the releases that were read, each with the minor versions of Python that
//! it has wheels for. A line with `+` lists its top-level modules. Each further line holds a module, the runs of
//! releases as indices into that list, and the names that only those releases have. A submodule's name starts with a dot.
//! In place of a module, `:name` or `:class/method` has keywords, which end in `=`, or a class's attributes.

mod generate;

use std::ops::RangeInclusive;

pub use self::generate::generate;
use crate::{Misfit, Missing};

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
    let (start, word) = (format!("\n{module}\t"), format!(" {name} "));
    let mut lines = memchr::memmem::find_iter(part.as_bytes(), &start).filter_map(|at| part[at + 1..].lines().next());
    let line = lines.find(|line| line.contains(&word))?;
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

fn callable(name: &str, method: Option<&str>) -> String {
    method.map_or(format!(":{name}"), |method| format!(":{name}/{method}"))
}

/// `None` where the table does not know it, or every release that it knows has it. A message does not say whose class
/// or function it is about, so `is_in_use` tells which top-level modules the failing code shows.
pub fn of(missing: &Missing, is_in_use: &dyn Fn(&str) -> bool) -> Option<History> {
    let starts: Vec<_> =
        memchr::memmem::find_iter(TABLE.as_bytes(), "\n=").map(|at| at + 2).chain([TABLE.len()]).collect();
    let parts = starts.windows(2).map(|ends| &TABLE[ends[0]..ends[1]]);
    let tops = |part: &'static str| part.lines().nth(1).unwrap_or_default().split_whitespace().skip(1);
    let holding = |module: &str| parts.clone().find(|part| tops(part).any(|top| module.split('.').next() == Some(top)));
    let of_module = |part, module: &str| {
        let (parent, last) = module.rsplit_once('.').unwrap_or(("", module));
        in_part(part, parent, &format!(".{last}"))
    };
    let (owner, name) = match missing {
        Missing::Name { module, name } => {
            let part = holding(module)?;
            return in_part(part, module, name).or_else(|| of_module(part, &format!("{module}.{name}")));
        }
        // A module that came and went with its package is listed only as that.
        Missing::Module(module) => {
            let (part, mut enclosing) =
                (holding(module)?, std::iter::successors(Some(module.as_str()), |it| Some(it.rsplit_once('.')?.0)));
            return enclosing.find_map(|module| of_module(part, module));
        }
        Missing::Member { class, name } => (callable(class, None), name.clone()),
        Missing::Call { class, function, misfit: Misfit::Keyword(keyword) } => match class {
            Some(class) => (callable(class, Some(function)), format!("{keyword}=")),
            None => (callable(function, None), format!("{keyword}=")),
        },
        Missing::Call { .. } => return None,
    };
    let found: Vec<_> = parts.filter_map(|part| Some((part, in_part(part, &owner, &name)?))).collect();
    // A name such as `Model` may be anyone's. One of several words is taken to be the only package's that has it.
    let is_telling =
        found.len() == 1 && owner.split('/').next()?.matches(|it: char| it.is_uppercase() || it == '_').count() > 1;
    found.into_iter().find(|(part, _)| is_telling || tops(part).any(is_in_use)).map(|(_, history)| history)
}
