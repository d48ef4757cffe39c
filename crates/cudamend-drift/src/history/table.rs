//! One package's table, as `scripts/names` writes it.
//!
//! Its three parts are the texts of an [archive](super::archive), whose filter has the classes and words of the second.
//!
//! | Part | Holds |
//! |---|---|
//! | Heading | A line of the releases that were read, oldest first, as `VERSION:DATE:PYTHONS`, where `8-11` is Python 3.8 to 3.11. A line of the top-level modules. The entries of `&` and `%` |
//! | Callables | A line of classes with those that they derive from, as `Child<Parent`. The entries of `^`, and of classes, functions and top-level modules. A message that names no module is searched for in this part of every table |
//! | Modules | The entries of all other modules, and of `<` |
//!
//! An entry is an owner, the runs of releases as indices into the first line, and the words of only those releases.
//!
//! | Owner | Its words |
//! |---|---|
//! | A module | Its names. A submodule's name starts with a dot |
//! | `:Class` | Its attributes. `size<` is one that is not a property without a setter, and `size@` is data that a layer keeps for its own `forward` |
//! | `:function`, `:Class/method` | The calls that it takes: `size=` is a keyword, `3#` is three arguments by position, and `size!` is a call that falls short of `size`. `size~` is a keyword that it uses itself, where other releases pass it on, and `**` is any keyword |
//! | `^` | Every class, whether or not it came or went |
//! | `<` | The names of other packages that these releases use, and later ones do not |
//! | `&` | The other packages that these releases need, with any limit, and do not state |
//! | `%` | The limits on the tools that install these releases |

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{LazyLock, OnceLock};

use memchr::memmem::find_iter;
use serde::Deserialize;

use super::archive::{Archive, pack};
use super::{History, KnownRelease, Role};
use crate::Misfit;

const BUILT_IN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/tables.rs"));

/// How many classes must derive from one for it to count as a base class.
pub const LEAST_HEIRS: usize = 3;
pub const ANY_KEYWORD: &str = "**";
pub const CLASSES: &str = "^";
pub const USES: &str = "<";
pub const LIMITS: &str = "&";
pub const TOOLS: &str = "%";

/// Some releases of a package, as a requirement, with the requirements that they do not state.
pub type Needs = BTreeMap<String, Vec<String>>;

/// `data/packages.toml`.
#[derive(Deserialize)]
pub struct Selection {
    most_used: Vec<String>,
    others: Vec<String>,
    pub(super) catalogues: Vec<String>,
    pub(super) popular: Vec<String>,
    pub(super) unread: Vec<String>,
    pub(super) lazily_loaded: Vec<String>,
    pub(super) needs: Needs,
    pub(super) needs_if_installed: Needs,
    pub(super) aliases: BTreeMap<String, String>,
}

impl Selection {
    pub fn is_among_most_used(&self, package: &str) -> bool {
        self.most_used.iter().any(|it| it == package)
    }

    pub fn packages(&self) -> Vec<String> {
        [&self.most_used[..], &self.others].concat()
    }
}

pub static SELECTION: LazyLock<Selection> =
    LazyLock::new(|| cudamend_core::table(include_str!("../../data/packages.toml")));

/// The built-in tables, of the most used package first.
pub static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let built_in = HashMap::<_, _>::from_iter(BUILT_IN.iter().copied());
    let table = |package: String| {
        let archive = Some(Archive(built_in.get(package.as_str())?));
        Some(Table { package, archive, parts: Default::default(), releases: OnceLock::new() })
    };
    SELECTION.packages().into_iter().filter_map(table).collect()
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
pub enum Part {
    Heading,
    Callables,
    Modules,
}

pub struct Table {
    pub package: String,
    /// `None` for a table that is being generated.
    archive: Option<Archive<'static>>,
    parts: [OnceLock<String>; 3],
    releases: OnceLock<Vec<KnownRelease>>,
}

/// A line of a table.
#[derive(Clone, Copy)]
pub struct Entry<'t> {
    pub table: &'t Table,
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

pub fn used_keyword(keyword: &str) -> String {
    format!("{keyword}~")
}

pub fn assignable(attribute: &str) -> String {
    format!("{attribute}<")
}

/// The attribute that [`assignable`] was given.
pub fn assigned(word: &str) -> Option<&str> {
    word.strip_suffix('<')
}

pub fn layers_state(attribute: &str) -> String {
    format!("{attribute}@")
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

impl Table {
    pub fn new(package: &str, parts: [String; 3]) -> Self {
        Self { package: package.to_owned(), archive: None, parts: parts.map(OnceLock::from), releases: OnceLock::new() }
    }

    fn text(&self, part: Part) -> &str {
        self.parts[part as usize].get_or_init(|| self.archive.map(|it| it.text(part as usize)).unwrap_or_default())
    }

    pub fn parts(&self) -> [&str; 3] {
        [Part::Heading, Part::Callables, Part::Modules].map(|part| self.text(part))
    }

    pub fn file(&self) -> io::Result<Vec<u8>> {
        let lists = self.text(Part::Callables).lines().skip(1).filter_map(|line| line.rsplit('\t').next());
        pack(&self.parts(), &lists.flat_map(str::split_whitespace).collect())
    }

    fn line(&self, part: Part, number: usize) -> &str {
        self.text(part).lines().nth(number).unwrap_or_default()
    }

    pub fn is_among_most_used(&self) -> bool {
        SELECTION.is_among_most_used(&self.package)
    }

    pub fn releases(&self) -> &[KnownRelease] {
        self.releases
            .get_or_init(|| self.line(Part::Heading, 0).split_whitespace().filter_map(KnownRelease::parse).collect())
    }

    pub fn top_modules(&self) -> impl Iterator<Item = &str> {
        self.line(Part::Heading, 1).split_whitespace()
    }

    /// The releases that have a class of this name.
    pub(super) fn class(&self, class: &str) -> Option<Entry<'_>> {
        self.entries(class).into_iter().find(|entry| entry.owner == CLASSES)
    }

    pub(super) fn is_base(&self, class: &str) -> bool {
        find_iter(self.line(Part::Callables, 0).as_bytes(), &format!("<{class} ")).count() >= LEAST_HEIRS
    }

    /// What a class derives from in any release. The ancestors of another package's class are not among them.
    pub(super) fn ancestors(&self, class: &str) -> Vec<&str> {
        let (lineage, mut pending, mut found) = (self.line(Part::Callables, 0), vec![class], Vec::new());
        while let Some(class) = pending.pop() {
            let child = format!(" {class}<");
            for at in find_iter(lineage.as_bytes(), &child) {
                let parent = lineage[at + child.len()..].split(' ').next().unwrap_or_default();
                if !found.contains(&parent) {
                    found.push(parent);
                    pending.push(parent);
                }
            }
        }
        found
    }

    fn entry_in<'t>(&'t self, line: &'t str) -> Option<Entry<'t>> {
        let mut columns = line.split('\t');
        Some(Entry {
            table: self,
            owner: columns.next()?,
            releases: Releases::parse(columns.next()?)?,
            words: columns.next()?,
        })
    }

    pub(super) fn all_entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let lines = [Part::Callables, Part::Modules].into_iter().flat_map(|part| self.text(part).lines());
        lines.filter_map(|line| self.entry_in(line))
    }

    /// The lines that hold a piece of text.
    fn entries_holding(&self, part: Part, piece: &str) -> Vec<Entry<'_>> {
        let text = self.text(part);
        let entry = |at: usize| self.entry_in(text[text[..=at].rfind('\n')? + 1..].lines().next()?);
        find_iter(text.as_bytes(), piece).filter_map(entry).collect()
    }

    /// The lines of classes, functions and top-level modules that list a word.
    pub(super) fn entries(&self, word: &str) -> Vec<Entry<'_>> {
        if self.archive.is_none_or(|archive| archive.may_have(word)) {
            self.entries_holding(Part::Callables, &format!(" {word} "))
        } else {
            Vec::new()
        }
    }

    /// The same of the other modules.
    pub(super) fn inner_entries(&self, word: &str) -> Vec<Entry<'_>> {
        self.entries_holding(Part::Modules, &format!(" {word} "))
    }

    pub(super) fn entries_of(&self, part: Part, owner: &str) -> Vec<Entry<'_>> {
        self.entries_holding(part, &format!("\n{owner}\t"))
    }

    pub(super) fn entry(&self, owner: &str, word: &str) -> Option<Entry<'_>> {
        let mut lines = [Part::Modules, Part::Callables].into_iter().flat_map(|part| self.entries_of(part, owner));
        lines.find(|entry| entry.words().any(|listed| listed == word))
    }

    pub(super) fn entry_of_module(&self, module: &str) -> Option<Entry<'_>> {
        let (parent, last) = module.rsplit_once('.').unwrap_or(("", module));
        self.entry(parent, &format!(".{last}"))
    }
}

impl<'t> Entry<'t> {
    pub fn words(self) -> impl Iterator<Item = &'t str> {
        self.words.split_whitespace()
    }

    pub fn is_of_a_module(self) -> bool {
        !self.owner.starts_with(['^', '<', '&', '%', ':'])
    }

    /// The class or function, and the method.
    pub fn callable(self) -> Option<(&'t str, Option<&'t str>)> {
        let owner = self.owner.strip_prefix(':')?;
        Some(owner.split_once('/').map_or((owner, None), |(class, method)| (class, Some(method))))
    }

    /// Whether the newest release lacks these words.
    pub fn is_removed(self) -> bool {
        self.releases.last().is_some_and(|last| last + 1 < self.table.releases().len())
    }

    /// Whether no later release has the class without these words.
    pub fn went_with_its_class(self) -> bool {
        let class = self.callable().and_then(|(class, _)| self.table.class(class));
        class.is_some_and(|class| class.releases.last() == self.releases.last())
    }
}

impl Entry<'static> {
    pub fn history(self) -> History {
        History::new(self.table, self.releases, Role::Owner)
    }
}
