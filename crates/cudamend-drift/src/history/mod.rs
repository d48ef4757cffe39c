//! The names that much used packages have added and removed, for use with no network.

mod archive;
mod belief;
mod callables;
pub mod generate;
mod namesakes;
mod scene;
mod table;
mod vocabulary;

use std::ops::RangeInclusive;

use cudamend_core::requirement::{parse_requirement, range_of};
use cudamend_core::{distinct, enclosing};
use pep508_rs::Requirement;

pub use self::scene::raiser;
use self::scene::{Evidence, Scene};
use self::table::{Entry, LIMITS, Needs, Part, Releases, SELECTION, TABLES, TOOLS, Table, USES};
pub use self::vocabulary::is_published;
use crate::Missing;

/// Few releases that are installed today, or that code is written for, are from before this day.
pub const RECENT: jiff::civil::Date = jiff::civil::date(2023, 1, 1);

/// The minor versions of Python 3 that are asked about. A release that runs on the last counts as running on all later.
pub const PYTHONS: RangeInclusive<u32> = 6..=14;

#[derive(Clone, Debug, PartialEq)]
pub struct KnownRelease {
    pub version: pep440_rs::Version,
    pub date: jiff::civil::Date,
    /// The minor versions of Python 3 under which it can be imported, and installed with the packages that it keeps back.
    pub pythons: RangeInclusive<u32>,
}

/// Releases in a row that do not fail.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// Oldest first, and never empty.
    pub releases: Vec<KnownRelease>,
    /// The nearest releases on each side that are known to fail.
    pub before: Option<pep440_rs::Version>,
    pub after: Option<pep440_rs::Version>,
    /// How long one of them was the newest release.
    pub days: i32,
}

/// A package's part in a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It lacks what the program asks for.
    Owner,
    /// It asks for something that the program's subclass, or its patch of a function, lacks.
    Superclass,
    /// It asks for something that another package has removed.
    User,
}

/// The releases of one package with which an error does not occur.
#[derive(Clone, Copy)]
pub struct History {
    table: &'static Table,
    fitting: Releases,
    /// The releases that also have whatever else the failing line imports.
    completing: Releases,
    pub role: Role,
    /// Whether only a name speaks for this package, and nothing else in the log.
    pub is_guess: bool,
    /// Whether a layer that an earlier release has pickled would fail in the same way under these.
    pub may_be_pickled: bool,
}

impl History {
    fn new(table: &'static Table, fitting: Releases, role: Role) -> Self {
        Self { table, fitting, completing: fitting, role, is_guess: false, may_be_pickled: false }
    }

    /// Python reports only the first thing that an import lacks.
    fn with_rest_of_import(mut self, missing: &Missing, scene: &Scene) -> Self {
        let (Some(path), Some((module, names))) = (missing.path(), scene.last_import()) else { return self };
        if names.iter().any(|name| enclosing(&format!("{module}.{name}")).any(|start| start == path)) {
            let entries = names.iter().filter_map(|name| entry_of_name(module, name)).chain(entry_of_module(module));
            for entry in entries.filter(|entry| entry.table.package == self.table.package) {
                self.completing.0 &= entry.releases.0;
            }
        }
        self
    }

    /// Whether the whole of the failing line works with a release.
    pub fn is_completed_by(&self, release: &KnownRelease) -> bool {
        self.table.releases().iter().position(|it| it == release).is_some_and(|index| self.completing.contains(index))
    }

    pub fn package(&self) -> &'static str {
        &self.table.package
    }

    /// Oldest first.
    pub fn runs(&self) -> Vec<Run> {
        let releases = self.table.releases();
        let version = |at: Option<usize>| Some(releases.get(at?)?.version.clone());
        let run = |(first, last): (usize, usize)| {
            let (before, after) = (version(first.checked_sub(1)), version(Some(last + 1)));
            let days = (releases.get(last + 1).or(releases.last())?.date - releases.get(first)?.date).get_days();
            Some(Run { releases: releases.get(first..=last.min(releases.len() - 1))?.to_vec(), before, after, days })
        };
        self.fitting.runs().into_iter().filter_map(run).filter(|run| !run.releases.is_empty()).collect()
    }
}

/// More than one for a namespace such as `llama_index`.
fn holding(module: &str) -> impl Iterator<Item = &'static Table> {
    let top = module.split('.').next();
    TABLES.iter().filter(move |table| table.top_modules().any(|it| Some(it) == top))
}

fn table_of(package: &str) -> Option<&'static Table> {
    TABLES.iter().find(|table| table.package == package)
}

/// Whether a table has the package of this module.
pub fn covers(module: &str) -> bool {
    holding(module).next().is_some()
}

/// Oldest first. Empty for a package that has no table.
pub fn releases_of(package: &str) -> &'static [KnownRelease] {
    table_of(package).map(Table::releases).unwrap_or_default()
}

/// The releases that stand for a requirement. Not every patch release is known, and the next one of its series does.
fn within<'r>(all: &'r [KnownRelease], requirement: &Requirement) -> Vec<&'r KnownRelease> {
    let range = range_of(requirement);
    let mut allowed: Vec<_> = all.iter().filter(|it| range.contains(&it.version)).collect();
    if let ([], [pin]) = (&allowed[..], &range[..]) {
        let is_of_series = |it: &&KnownRelease| it.version.release().get(..2) == pin.version().release().get(..2);
        allowed.extend(all.iter().filter(is_of_series).find(|it| it.version >= *pin.version()));
    }
    allowed
}

/// Whether the tables show that a requirement cannot be met under a minor version of Python. An installer passes over
/// the releases that ask for a later Python, but not over one that merely has no wheels for this one.
pub fn rules_out(requirement: &Requirement, python: u32) -> bool {
    let allowed = within(releases_of(requirement.name.as_ref()), requirement);
    let taken = allowed.iter().rfind(|release| *release.pythons.start() <= python);
    !allowed.is_empty() && taken.is_none_or(|release| !release.pythons.contains(&python))
}

fn words_of_release(package: &str, version: &pep440_rs::Version, owner: &str) -> Vec<&'static str> {
    let Some(table) = table_of(package) else { return Vec::new() };
    let index = table.releases().iter().position(|release| release.version >= *version);
    let entries = table.entries_of(Part::Heading, owner).into_iter();
    entries.filter(|entry| index.is_some_and(|index| entry.releases.contains(index))).flat_map(Entry::words).collect()
}

/// A requirement as its package and its range, which may be empty.
fn parted(limit: &str) -> (&str, &str) {
    limit.split_at(limit.find('<').unwrap_or(limit.len()))
}

fn seen_in_runs(all: &'static Needs, package: &str, version: &pep440_rs::Version) -> Vec<(&'static str, &'static str)> {
    let applies = |releases: &str| {
        parse_requirement(releases).is_some_and(|it| it.name.as_ref() == package && range_of(&it).contains(version))
    };
    let needs = all.iter().filter(|(releases, _)| applies(releases)).flat_map(|(_, needs)| needs);
    needs.map(|need| parted(need)).collect()
}

/// What a release needs of other packages and does not state, as their names and ranges.
pub fn limits(package: &str, version: &pep440_rs::Version) -> Vec<(&'static str, &'static str)> {
    let of_names: Vec<_> = words_of_release(package, version, LIMITS).into_iter().map(parted).collect();
    let held = of_names.iter().filter_map(|(other, range)| Some((*other, range.strip_prefix("<=")?.parse().ok()?)));
    let releases = [(package, version.clone())].into_iter().chain(held);
    let seen = releases.flat_map(|(package, version)| seen_in_runs(&SELECTION.needs, package, &version));
    let all = distinct(of_names.iter().copied().chain(seen));
    let is_limited = |package: &str| all.iter().any(|(other, range)| *other == package && !range.is_empty());
    all.iter().copied().filter(|(package, range)| !range.is_empty() || !is_limited(package)).collect()
}

/// The same of the packages that it does without, but breaks on where a later one is installed.
pub fn limits_if_installed(package: &str, version: &pep440_rs::Version) -> Vec<(&'static str, &'static str)> {
    seen_in_runs(&SELECTION.needs_if_installed, package, version)
}

/// The requirements on pip and on the tools of a build, where today's cannot install a release.
pub fn tools(package: &str, version: &pep440_rs::Version) -> Vec<&'static str> {
    words_of_release(package, version, TOOLS)
}

/// Keras serves one interface under several paths, and messages give the one that the file lies at.
fn public_paths(module: &str) -> impl Iterator<Item = String> {
    let aliases = ["tensorflow.keras", "keras.api._v2.keras", "keras._tf_keras.keras", "keras.api"];
    let public = aliases.iter().find_map(|alias| Some(format!("keras{}", module.strip_prefix(alias)?)));
    public.into_iter().chain([module.to_owned()])
}

fn entry_of_name(module: &str, name: &str) -> Option<Entry<'static>> {
    public_paths(module).find_map(|module| {
        holding(&module)
            .find_map(|table| table.entry(&module, name).or_else(|| table.entry(&module, &format!(".{name}"))))
    })
}

/// A module that went with its package is listed only as that.
fn entry_of_module(module: &str) -> Option<Entry<'static>> {
    let entry = |table: &'static Table, module: &str| {
        let around = || enclosing(module).find_map(|it| table.entry_of_module(it).filter(|it| it.is_removed()));
        table.entry_of_module(module).or_else(around)
    };
    public_paths(module).find_map(|module| holding(&module).find_map(|table| entry(table, &module)))
}

/// Before 3.7, Python does not say where it looked for a name, and reporters cut that part off.
fn entry_of_bare_name(name: &str, scene: &Scene) -> Option<Entry<'static>> {
    if let Some((module, _)) = scene.last_import() {
        return entry_of_name(module, name);
    }
    let is_shown = |table: &Table| scene.evidence(table) > Evidence::None;
    let in_table = |table: &'static Table| {
        let inner = if table.is_among_most_used() || is_shown(table) { table.inner_entries(name) } else { Vec::new() };
        [table.entries(name), inner].concat()
    };
    let all: Vec<_> = TABLES.iter().flat_map(in_table).filter(|it| it.is_of_a_module()).collect();
    let nearest = *all.iter().min_by_key(|entry| (!is_shown(entry.table), entry.owner.matches('.').count()))?;
    let is_alone = all.iter().all(|entry| entry.table.package == nearest.table.package);
    let is_plain = is_alone || !nearest.owner.contains('.');
    (vocabulary::word_count(name) + usize::from(is_plain) > 2 || is_shown(nearest.table)).then_some(nearest)
}

/// The packages whose move would end an error.
#[derive(Clone, Copy)]
pub struct Suspects {
    /// `None` where no table knows the name, or every known release has it.
    pub owner: Option<History>,
    /// The later releases of the package that the traceback ends in, if they no longer ask for what is missing.
    pub user: Option<History>,
}

/// `log` is the text up to the error's end, and `rest` what follows.
pub fn suspects(missing: &Missing, log: &str, rest: &str) -> Suspects {
    let scene = Scene::new(log, rest);
    let owner = match missing {
        Missing::Name { module, name } if module.is_empty() => entry_of_bare_name(name, &scene).map(Entry::history),
        Missing::Name { module, name } => entry_of_name(module, name).map(Entry::history),
        Missing::Module(module) => entry_of_module(module).map(Entry::history),
        Missing::Member { class, name } => callables::of_member(class, name, &scene),
        Missing::Setter { class, name } => callables::of_setter(class, name, &scene),
        Missing::Call { class, function, misfit } => callables::of_call(class.as_deref(), function, misfit, &scene),
    };
    Suspects { owner: owner.map(|it| it.with_rest_of_import(missing, &scene)), user: of_user(missing, &scene) }
}

/// The releases before the first that has a module.
pub fn before(module: &str) -> Option<History> {
    let entry = entry_of_module(module)?;
    let (first, _) = *entry.releases.runs().first()?;
    Some(History::new(entry.table, Releases::before(first), Role::Superclass))
}

/// The releases before one that a message names.
pub fn before_version(package: &str, version: &pep440_rs::Version) -> Option<History> {
    let table = table_of(package)?;
    let first = table.releases().iter().position(|release| release.version >= *version)?;
    Some(History::new(table, Releases::before(first), Role::Owner))
}

fn of_user(missing: &Missing, scene: &Scene) -> Option<History> {
    let (path, table) = (missing.path()?, scene.caller()?);
    let last_use = enclosing(&path).find_map(|path| table.entry(USES, path))?.releases.last()?;
    Some(History::new(table, Releases::after(last_use), Role::User))
}
