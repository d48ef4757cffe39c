//! One package's table, as `scripts/names` writes it.
//!
//! | Line | Holds |
//! |---|---|
//! | First | The releases that were read, oldest first, as `VERSION:DATE:PYTHONS`. `8-11` is Python 3.8 to 3.11 |
//! | Second | The top-level modules |
//! | Third | Classes with those that they derive from, as `Child<Parent` |
//! | Any other | An owner, the runs of releases as indices into the first line, and the words of only those releases |
//!
//! | Owner | Its words |
//! |---|---|
//! | A module | Its names. A submodule's name starts with a dot |
//! | `:Class` | Its attributes |
//! | `:function`, `:Class/method` | The calls that it takes: `size=` is a keyword, `3#` is three arguments by position, and `size!` is a call that leaves `size` out |
//! | `<` | The names of other packages that these releases use, and later ones do not |
//! | `&` | The limits on other packages that these releases need, and do not state |

use std::collections::BTreeMap;
use std::sync::LazyLock;

use jiff::civil::Date;
use memchr::memmem::find_iter;
use serde::Deserialize;

use super::{History, KnownRelease, Role};
use crate::Misfit;

const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/tables.rs"));

/// How many classes must derive from one for it to count as a base class.
pub const LEAST_HEIRS: usize = 3;
pub const USES: &str = "<";
pub const LIMITS: &str = "&";

/// `data/packages.toml`.
#[derive(Deserialize)]
pub struct Selection {
    most_used: Vec<String>,
    others: Vec<String>,
    pub(super) catalogues: Vec<String>,
    pub(super) popular: Vec<String>,
    pub(super) unread: Vec<String>,
    pub(super) aliases: BTreeMap<String, String>,
}

impl Selection {
    pub fn packages(&self) -> Vec<String> {
        [&self.most_used[..], &self.others].concat()
    }
}

pub static SELECTION: LazyLock<Selection> =
    LazyLock::new(|| cudamend_core::table(include_str!("../../data/packages.toml")));

/// The built-in tables, of the most used package first.
pub static TABLES: LazyLock<Vec<Table<'static>>> = LazyLock::new(|| {
    let table = |name: &String| BUILT_IN.iter().find(|(package, _)| package == name);
    SELECTION.packages().iter().filter_map(table).map(|&(package, text)| Table { package, text }).collect()
});

/// Some of a table's releases. Bit 0 stands for the oldest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Releases(pub u128);

impl Releases {
    pub const MOST: usize = u128::BITS as usize;

    pub fn before(index: usize) -> Self {
        Self((1 << index) - 1)
    }

    pub fn after(index: usize) -> Self {
        Self(u128::MAX << index << 1)
    }

    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    pub fn insert(&mut self, index: usize) {
        self.0 |= 1 << index;
    }

    pub fn last(self) -> Option<usize> {
        self.0.checked_ilog2().map(|index| index as usize)
    }

    /// The first and the last index of each run.
    pub fn runs(self) -> Vec<(usize, usize)> {
        let indices: Vec<_> = (0..Self::MOST).filter(|index| self.contains(*index)).collect();
        indices.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run[run.len() - 1])).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        text.split(',').try_fold(Self::default(), |mut releases, run| {
            let (first, last) = run.split_once('-')?;
            (first.parse().ok()?..=last.parse().ok()?).for_each(|index| releases.insert(index));
            Some(releases)
        })
    }
}

#[derive(Clone, Copy)]
pub struct Table<'t> {
    pub package: &'t str,
    pub text: &'t str,
}

/// A line of a table.
#[derive(Clone, Copy)]
pub struct Entry<'t> {
    pub table: Table<'t>,
    pub owner: &'t str,
    pub releases: Releases,
    words: &'t str,
}

pub fn line(owner: &str, releases: Releases, words: &[&str]) -> String {
    let runs: Vec<_> = releases.runs().iter().map(|(first, last)| format!("{first}-{last}")).collect();
    format!("{owner}\t{}\t {} \n", runs.join(","), words.join(" "))
}

pub fn callable(name: &str, method: Option<&str>) -> String {
    method.map_or(format!(":{name}"), |method| format!(":{name}/{method}"))
}

pub fn is_private(name: &str) -> bool {
    name.starts_with('_') && !name.starts_with("__")
}

/// A call as the table spells it.
pub fn spelled(misfit: &Misfit) -> String {
    match misfit {
        Misfit::Keyword(keyword) => format!("{keyword}="),
        Misfit::Positional(count) => format!("{count}#"),
        Misfit::Omitted(parameter) => format!("{parameter}!"),
    }
}

impl KnownRelease {
    fn parse(text: &str) -> Option<Self> {
        let [version, date, pythons] = text.split(':').collect::<Vec<_>>()[..] else { return None };
        let (first, last) = pythons.split_once('-')?;
        Some(Self {
            version: version.parse().ok()?,
            date: date.parse().ok()?,
            pythons: first.parse().ok()?..=last.parse().unwrap_or(u32::MAX),
        })
    }

    pub(super) fn spelled(&self) -> String {
        let last = Some(self.pythons.end()).filter(|last| **last != u32::MAX).map(u32::to_string).unwrap_or_default();
        format!("{}:{}:{}-{last}", self.version, self.date, self.pythons.start())
    }
}

impl<'t> Table<'t> {
    fn heading(self, number: usize) -> impl Iterator<Item = &'t str> {
        self.text.lines().nth(number).unwrap_or_default().split_whitespace()
    }

    pub fn is_among_most_used(self) -> bool {
        SELECTION.most_used.iter().any(|package| package == self.package)
    }

    pub fn releases(self) -> Vec<KnownRelease> {
        self.heading(0).filter_map(KnownRelease::parse).collect()
    }

    pub fn top_modules(self) -> impl Iterator<Item = &'t str> {
        self.heading(1)
    }

    fn lineage(self) -> impl Iterator<Item = (&'t str, &'t str)> {
        self.heading(2).filter_map(|pair| pair.split_once('<'))
    }

    pub fn is_base(self, class: &str) -> bool {
        let lineage = self.text.lines().nth(2).unwrap_or_default();
        find_iter(lineage.as_bytes(), &format!("<{class} ")).count() >= LEAST_HEIRS
    }

    /// What a class derives from in any release. The ancestors of another package's class are not among them.
    pub fn ancestors(self, class: &str) -> Vec<&'t str> {
        let is_listed = self
            .text
            .lines()
            .nth(2)
            .is_some_and(|line| find_iter(line.as_bytes(), &format!("{class}<")).next().is_some());
        let (lineage, mut found) = (Vec::from_iter(self.lineage().take_while(|_| is_listed)), Vec::new());
        let mut pending = vec![class];
        while let Some(class) = pending.pop() {
            for &(_, parent) in lineage.iter().filter(|(child, _)| *child == class) {
                if !found.contains(&parent) {
                    found.push(parent);
                    pending.push(parent);
                }
            }
        }
        found
    }

    fn entry_in(self, line: &'t str) -> Option<Entry<'t>> {
        let mut columns = line.split('\t');
        Some(Entry {
            table: self,
            owner: columns.next()?,
            releases: Releases::parse(columns.next()?)?,
            words: columns.next()?,
        })
    }

    pub fn all_entries(self) -> impl Iterator<Item = Entry<'t>> {
        self.text.lines().filter_map(move |line| self.entry_in(line))
    }

    /// The lines that hold a piece of text.
    fn entries_holding(self, text: &str) -> Vec<Entry<'t>> {
        let entry = |at: usize| self.entry_in(self.text[self.text[..=at].rfind('\n')? + 1..].lines().next()?);
        find_iter(self.text.as_bytes(), text).filter_map(entry).collect()
    }

    /// The lines that list a word.
    pub fn entries(self, word: &str) -> Vec<Entry<'t>> {
        self.entries_holding(&format!(" {word} "))
    }

    pub fn entries_of(self, owner: &str) -> Vec<Entry<'t>> {
        self.entries_holding(&format!("\n{owner}\t"))
    }

    pub fn entry(self, owner: &str, word: &str) -> Option<Entry<'t>> {
        self.entries(word).into_iter().find(|entry| entry.owner == owner)
    }

    pub fn entry_of_module(self, module: &str) -> Option<Entry<'t>> {
        let (parent, last) = module.rsplit_once('.').unwrap_or(("", module));
        self.entry(parent, &format!(".{last}"))
    }
}

impl<'t> Entry<'t> {
    pub fn words(self) -> impl Iterator<Item = &'t str> {
        self.words.split_whitespace()
    }

    pub fn is_of_a_module(self) -> bool {
        ![USES, LIMITS].contains(&self.owner) && self.callable().is_none()
    }

    /// The class or function, and the method.
    pub fn callable(self) -> Option<(&'t str, Option<&'t str>)> {
        let owner = self.owner.strip_prefix(':')?;
        Some(owner.split_once('/').map_or((owner, None), |(class, method)| (class, Some(method))))
    }

    /// The day of the last release in which these words came or went.
    pub fn last_change(self) -> Option<Date> {
        let (releases, (first, last)) = (self.table.releases(), *self.releases.runs().last()?);
        releases.get(last + 1).or(releases.get(first)).map(|release| release.date)
    }

    /// Whether the newest release lacks these words.
    pub fn is_removed(self) -> bool {
        self.releases.last().is_some_and(|last| last + 1 < self.table.heading(0).count())
    }
}

impl Entry<'static> {
    pub fn history(self) -> History {
        History::new(self.table, self.releases, Role::Owner)
    }
}
