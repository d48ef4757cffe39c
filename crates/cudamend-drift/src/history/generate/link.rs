//! What one package's releases need of the others: their limits, the Pythons under which they can be installed and
//! imported, and the removed names that they used.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cudamend_core::requirement::{markers, range_of};
use cudamend_core::{Version, enclosing};
use pep508_rs::Requirement;

use super::limits::{LAST_PYTHON_OF_LOOSE_BUILDS, Limits};
use super::{PLATFORM, PYTHONS, Survey, SurveyedRelease};
use crate::history::table::{LIMITS, Releases, TABLES, TOOLS, Table, USES, line};
use crate::history::{KnownRelease, within};
use crate::known::{is_of_torch, last_python_with};

/// A package that still imports a name this many days after it seems to have gone shows that it has not.
pub(super) const DAYS_TO_NOTICE: i32 = 120;

/// How many packages must have stopped using a name to outweigh each one that still imports it.
const STOPPED_PER_BROKEN: usize = 3;

/// The last release of a package that has a name.
#[derive(Clone, Copy)]
pub(super) struct Removal<'t> {
    pub package: &'t str,
    pub last: usize,
}

pub(super) struct World<'t> {
    pub releases: HashMap<&'t str, &'t [KnownRelease]>,
    /// By the dotted path.
    removals: HashMap<String, Removal<'t>>,
    pub surveys: BTreeMap<&'t str, &'t Survey>,
}

fn heading(releases: impl Iterator<Item = KnownRelease>, survey: &Survey) -> String {
    let releases: Vec<_> = releases.map(|release| release.spelled()).collect();
    format!("{}\n{}\n", releases.join(" "), survey.top_modules.join(" "))
}

impl<'t> World<'t> {
    fn new(tables: &[&'t Table], surveys: &'t [Survey]) -> Self {
        let mut removals = HashMap::new();
        for entry in
            tables.iter().flat_map(|table| table.all_entries()).filter(|it| it.is_of_a_module() && it.is_removed())
        {
            let removal = Removal { package: &entry.table.package, last: entry.releases.last().unwrap_or_default() };
            for word in entry.words() {
                let path = format!("{}.{}", entry.owner, word.trim_start_matches('.'));
                // A name and a submodule of that name stand in for each other.
                let known = removals.entry(path.trim_start_matches('.').to_owned()).or_insert(removal);
                known.last = known.last.max(removal.last);
            }
        }
        let releases = tables.iter().map(|table| (table.package.as_str(), table.releases())).collect();
        Self { releases, removals, surveys: surveys.iter().map(|it| (it.package.as_str(), it)).collect() }
    }

    /// The start of a dotted path that went first.
    pub fn removal<'p>(&self, path: &'p str) -> Option<(&'p str, Removal<'t>)> {
        let removals = enclosing(path).filter_map(|start| Some((start, *self.removals.get(start)?)));
        removals.min_by_key(|(_, removal)| removal.last)
    }

    pub fn days_since(&self, removal: Removal, release: &KnownRelease) -> i32 {
        self.releases[removal.package].get(removal.last + 1).map_or(0, |gone| (release.date - gone.date).get_days())
    }

    /// Names may move where no source shows them, such as into compiled code. A package that still imports one shows
    /// that, unless many more have stopped: then it is that package which is broken.
    fn forget_what_is_still_imported(&mut self, surveys: &[Survey]) {
        let (mut importing, mut stopped) = (HashMap::<_, HashSet<_>>::new(), HashMap::<_, HashSet<_>>::new());
        for survey in surveys {
            let Some(newest) = survey.releases.last() else { continue };
            let shows_it = |start: &&str| {
                self.removals.get(*start).is_some_and(|&removal| {
                    self.days_since(removal, &newest.known) > DAYS_TO_NOTICE && self.allows_newer(newest, removal)
                })
            };
            for start in newest.imports.iter().flat_map(|path| enclosing(path)).filter(shows_it) {
                importing.entry(start).or_default().insert(&survey.package);
            }
            let starts = |is_current: bool| -> HashSet<_> {
                let uses =
                    survey.uses.iter().filter(|(_, users)| users.contains(survey.releases.len() - 1) == is_current);
                uses.flat_map(|(path, _)| enclosing(path)).collect()
            };
            for start in &starts(false) - &starts(true) {
                stopped.entry(start).or_default().insert(&survey.package);
            }
        }
        for (start, packages) in importing {
            if stopped.get(start).map_or(0, HashSet::len) < STOPPED_PER_BROKEN * packages.len() {
                self.removals.remove(start);
            }
        }
    }

    pub fn allows_newer(&self, release: &SurveyedRelease, removal: Removal) -> bool {
        let own =
            requirements(release, *release.known.pythons.start()).filter(|it| it.name.as_ref() == removal.package);
        let ranges: Vec<_> = own.map(range_of).collect();
        let newer = &self.releases[removal.package][removal.last + 1..];
        newer.iter().any(|newer| ranges.iter().all(|range| range.contains(&newer.version)))
    }

    /// Whether each package that a release keeps back has a wheel for a Python.
    fn has_wheels(&self, release: &SurveyedRelease, limits: &Limits, python: u32) -> bool {
        let runs = |it: &KnownRelease| it.pythons.contains(&python);
        let is_met = |requirement: &Requirement| {
            let Some(all) = self.releases.get(requirement.name.as_ref()) else { return true };
            let allowed = within(all, requirement);
            allowed.iter().all(|it| *it.pythons.start() > python) || allowed.into_iter().any(runs)
        };
        let is_usable = |(package, last): (&&str, &usize)| *self.releases[package][*last].pythons.end() >= python;
        let mut installed = limits.iter().filter(|(package, _)| !is_of_torch(package));
        requirements(release, python).all(is_met) && installed.all(is_usable)
    }

    fn table(&self, survey: &Survey) -> Table {
        let (mut words, mut releases) = (BTreeMap::<_, Releases>::new(), Vec::new());
        for (number, release) in survey.releases.iter().enumerate() {
            let (limits, own) = (self.limits(survey, number), &release.known.pythons);
            for (package, last) in &limits {
                let limit = format!("{package}<={}", self.releases[package][*last].version);
                words.entry((LIMITS, limit)).or_default().insert(number);
            }
            for package in self.unrequired(survey, number, &limits) {
                words.entry((LIMITS, package.to_owned())).or_default().insert(number);
            }
            for tool in self.tools(release, &limits) {
                words.entry((TOOLS, tool)).or_default().insert(number);
            }
            let of_build = release.is_built_loosely().then_some(LAST_PYTHON_OF_LOOSE_BUILDS);
            let newest =
                PYTHONS.into_iter().rfind(|python| own.contains(python) && self.has_wheels(release, &limits, *python));
            let of_imports = release.imports.iter().flat_map(|path| enclosing(path)).filter_map(last_python_with);
            let bounds = of_imports.chain(of_build).chain(newest.filter(|newest| newest < PYTHONS.end()));
            let last = bounds.filter(|bound| bound >= own.start()).fold(*own.end(), u32::min);
            releases.push(KnownRelease { pythons: *own.start()..=last, ..release.known.clone() });
        }
        for (path, users) in &survey.uses {
            let retired = || enclosing(path).find(|start| last_python_with(start).is_some());
            if let Some(gone) = self.removal(path).map(|(start, _)| start).or_else(retired) {
                words.entry((USES, gone.to_owned())).or_default().0 |= users.0;
            }
        }
        let mut lines = BTreeMap::<_, BTreeSet<_>>::new();
        for ((owner, word), has) in &words {
            if *owner != USES || has.last() < releases.len().checked_sub(1) {
                lines.entry((*owner, *has)).or_default().insert(word.as_str());
            }
        }
        let lines_of = |wanted: &str| {
            let own = lines.iter().filter(|((owner, _), _)| *owner == wanted);
            own.map(|((owner, has), words)| line(owner, *has, &Vec::from_iter(words.iter().copied())))
                .collect::<String>()
        };
        let (heading, [callables, modules]) = (heading(releases.into_iter(), survey), survey.changes.clone());
        Table::new(
            &survey.package,
            [heading + &lines_of(LIMITS) + &lines_of(TOOLS), callables, modules + &lines_of(USES)],
        )
    }
}

/// What a release requires under a Python, without its extras.
pub(super) fn requirements(release: &SurveyedRelease, python: u32) -> impl Iterator<Item = &Requirement> {
    let markers = markers(PLATFORM, &Version::new(&[3, python, 99]));
    release
        .requirements
        .iter()
        .filter(move |it| markers.as_ref().is_some_and(|markers| it.evaluate_markers(markers, &[])))
}

/// The table of each survey. The built-in tables stand for the packages that have no survey.
pub fn link(surveys: &[Survey]) -> Vec<Table> {
    let unlinked = |survey: &Survey| {
        let (releases, [callables, modules]) =
            (survey.releases.iter().map(|it| it.known.clone()), survey.changes.clone());
        Table::new(&survey.package, [heading(releases, survey), callables, modules])
    };
    let new: Vec<_> = surveys.iter().map(unlinked).collect();
    let used: HashSet<_> =
        surveys.iter().flat_map(|survey| survey.uses.keys()).filter_map(|path| path.split('.').next()).collect();
    let newest = surveys.iter().filter_map(|survey| survey.releases.last());
    let required: HashSet<_> = newest.flat_map(|it| &it.requirements).map(|it| it.name.as_ref()).collect();
    let is_needed = |table: &&Table| {
        (table.top_modules().any(|top| used.contains(top)) || required.contains(table.package.as_str()))
            && surveys.iter().all(|survey| survey.package != table.package)
    };
    let old = TABLES.iter().filter(is_needed);
    let mut world = World::new(&new.iter().chain(old).collect::<Vec<_>>(), surveys);
    // A package may stop loading a submodule, which can still be imported.
    surveys.iter().flat_map(|survey| &survey.newest_modules).for_each(|module| _ = world.removals.remove(module));
    world.forget_what_is_still_imported(surveys);
    surveys.iter().map(|survey| world.table(survey)).collect()
}
