//! The names that much used packages have added and removed, for use with no network. `scripts/names` writes the table.
//!
//! A package's part starts with `=NAME` and the releases that were read, each with the minor versions of Python that
//! it has wheels for. A line with `+` lists its top-level modules. Each further line holds a module, the runs of
//! releases as indices into that list, and the names that only those releases have. A submodule's name starts with a dot.
//! In place of a module, `:class` has attributes, and `:function` or `:class/method` has the calls that it takes:
//! `size=` is a keyword, `3#` is three arguments by position, and `size!` is a call that leaves `size` out.

mod generate;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use memchr::memmem::find_iter;

pub use self::generate::generate;
use crate::{Misfit, Missing};

const TABLE: &str = include_str!("../../data/names.txt");
/// A name that more classes than this have gained or lost is a common word, and shows no base class.
const MOST_HEIRS: usize = 4;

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

/// One package's part of the table.
#[derive(Clone, Copy)]
struct Part(&'static str);

/// A line of the table.
#[derive(Clone, Copy)]
struct Entry {
    part: Part,
    owner: &'static str,
    runs: &'static str,
}

fn parts() -> Vec<Part> {
    let starts: Vec<_> = find_iter(TABLE.as_bytes(), "\n=").map(|at| at + 2).chain([TABLE.len()]).collect();
    starts.windows(2).map(|ends| Part(&TABLE[ends[0]..ends[1]])).collect()
}

impl Part {
    fn package(self) -> &'static str {
        self.0.split(' ').next().unwrap_or_default()
    }

    fn top_modules(self) -> impl Iterator<Item = &'static str> {
        self.0.lines().nth(1).unwrap_or_default().split_whitespace().skip(1)
    }

    /// The lines that list a name.
    fn entries(self, name: &str) -> Vec<Entry> {
        let entry = |at: usize| {
            let mut columns = self.0[self.0[..at].rfind('\n')? + 1..].split('\t');
            let owner = columns.next().filter(|owner| !owner.contains('\n'))?;
            Some(Entry { part: self, owner, runs: columns.next()? })
        };
        find_iter(self.0.as_bytes(), &format!(" {name} ")).filter_map(entry).collect()
    }

    fn entry(self, module: &str, name: &str) -> Option<Entry> {
        self.entries(name).into_iter().find(|entry| entry.owner == module)
    }

    fn entry_of_module(self, module: &str) -> Option<Entry> {
        let (parent, last) = module.rsplit_once('.').unwrap_or(("", module));
        self.entry(parent, &format!(".{last}"))
    }
}

impl Entry {
    fn history(self) -> Option<History> {
        let releases = self.part.0.lines().next()?.split(' ').skip(1).map(release).collect::<Option<Vec<_>>>()?;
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
        Some(History { package: self.part.package(), runs: self.runs.split(',').map(run).collect::<Option<_>>()? })
    }

    /// The class or function, and the method.
    fn callable(self) -> Option<(&'static str, Option<&'static str>)> {
        let owner = self.owner.strip_prefix(':')?;
        Some(owner.split_once('/').map_or((owner, None), |(class, method)| (class, Some(method))))
    }
}

/// A module, and the packages that hold it.
fn enclosing(module: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(module), |it| Some(it.rsplit_once('.')?.0))
}

fn callable(name: &str, method: Option<&str>) -> String {
    method.map_or(format!(":{name}"), |method| format!(":{name}/{method}"))
}

/// A call as the table spells it.
fn spelled(misfit: &Misfit) -> String {
    match misfit {
        Misfit::Keyword(keyword) => format!("{keyword}="),
        Misfit::Positional(count) => format!("{count}#"),
        Misfit::Omitted(parameter) => format!("{parameter}!"),
    }
}

fn word_count(name: &str) -> usize {
    name.split('_').map(|part| part.matches(char::is_uppercase).count().max(usize::from(!part.is_empty()))).sum()
}

/// A message names a class or a function without its package, so the log must show whose it is.
fn entry_of_callable(owner: Option<&str>, method: Option<&str>, name: &str, log: &str) -> Option<Entry> {
    let words: BTreeSet<_> = log.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
    let is_in_use = |entry: &Entry| entry.part.top_modules().any(|module| words.contains(module));
    let has_frames = log.contains(".py");
    let all: Vec<_> = parts().into_iter().flat_map(|part| part.entries(name)).collect();
    let those = |test: &dyn Fn(&str, Option<&str>) -> bool| -> Vec<Entry> {
        all.iter().copied().filter(|it| it.callable().is_some_and(|(owner, method)| test(owner, method))).collect()
    };
    let of_one_package = |entries: &[Entry]| {
        entries.first().copied().filter(|first| entries.iter().all(|it| it.part.package() == first.part.package()))
    };
    let exact = match owner {
        Some(owner) => those(&|class, own| class == owner && own == method),
        // Before 3.10, Python does not name a method's class, but the line that calls it often does.
        None => those(&|class, own| {
            if own.is_none() { Some(class) == method } else { own == method && words.contains(class) }
        }),
    };
    // A name such as `Model` may be the program's own, and a traceback would show the package if it were not.
    let is_telling = |entry: &Entry| {
        entry.callable().is_some_and(|(owner, _)| word_count(owner) > 1)
            || (method != Some("__init__") && word_count(name) > 1)
            || (!has_frames && !name.ends_with('#'))
    };
    let own = exact.iter().copied().find(is_in_use).or(of_one_package(&exact).filter(is_telling));
    // The class may inherit from the one that has changed. Then only a name of several words shows whose that is.
    let inherited = || {
        let others = those(&|_, own| own == method);
        let least_words = if method.is_some() { 2 } else { 3 };
        let is_derived = |entry: &&Entry| {
            owner.zip(entry.callable()).is_some_and(|(own, (base, _))| word_count(base) > 1 && own.ends_with(base))
        };
        let is_removed =
            |entry: &Entry| entry.history().is_some_and(|it| it.runs.iter().all(|run| run.after.is_some()));
        let may_be_base = |entry: &Entry| {
            let owner = entry.owner.to_lowercase();
            method.is_some() || ["base", "mixin", "pretrained"].iter().any(|word| owner.contains(word))
        };
        let removed: Vec<_> = others.iter().copied().filter(is_removed).filter(may_be_base).collect();
        let by_name = of_one_package(&removed).filter(|entry| {
            word_count(name) >= least_words && (is_in_use(entry) || !has_frames) && others.len() <= MOST_HEIRS
        });
        others.iter().find(is_derived).copied().or(by_name)
    };
    own.or_else(inherited)
}

fn holding(module: &str) -> Option<Part> {
    parts().into_iter().find(|part| part.top_modules().any(|it| module.split('.').next() == Some(it)))
}

/// Whether the table has the package of this module.
pub fn covers(module: &str) -> bool {
    holding(module).is_some()
}

/// `None` where the table does not know it, or every release that it knows has it. `log` is the text around the error.
pub fn of(missing: &Missing, log: &str) -> Option<History> {
    let entry = match missing {
        Missing::Name { module, name } => {
            let part = holding(module)?;
            part.entry(module, name).or_else(|| part.entry_of_module(&format!("{module}.{name}")))
        }
        // A module that came and went with its package is listed only as that.
        Missing::Module(module) => {
            let part = holding(module)?;
            enclosing(module).find_map(|module| part.entry_of_module(module))
        }
        Missing::Member { class, name } => entry_of_callable(class.rsplit('.').next(), None, name, log),
        Missing::Call { class, function, misfit } => {
            // A named tuple takes its fields in `__new__`.
            let function = if function == "__new__" { "__init__" } else { function };
            entry_of_callable(class.as_deref(), Some(function), &spelled(misfit), log)
        }
    };
    entry?.history()
}
