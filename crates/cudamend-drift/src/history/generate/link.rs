//! What one package's releases need of the others: the limits that their metadata does not state, the Pythons under which
//! they can be installed and imported, and the removed names that they used.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cudamend_core::requirement::{markers, range_of};
use cudamend_core::{Version, enclosing};
use pep508_rs::Requirement;

use super::{PLATFORM, PYTHONS, Survey, SurveyedRelease};
use crate::history::KnownRelease;
use crate::history::table::{LIMITS, Releases, SELECTION, TABLES, Table, USES, line};
use crate::known::{follows_the_gpu, is_installed_with, last_python_with};

/// A package that still imports a name this many days after it seems to have gone shows that it has not.
const DAYS_TO_NOTICE: i32 = 120;

/// How many packages must have stopped using a name to outweigh each one that still imports it.
const STOPPED_PER_BROKEN: usize = 3;

/// A package that uses this many names of an optional dependency is seldom installed without it.
const NAMES_OF_A_PARTNER: usize = 12;

/// The last release of a package that has a name.
#[derive(Clone, Copy)]
struct Removal<'t> {
    package: &'t str,
    last: usize,
}

/// The last release that may be installed of each package, as an index.
type Limits<'t> = BTreeMap<&'t str, usize>;

struct World<'t> {
    releases: HashMap<&'t str, &'t [KnownRelease]>,
    /// By the dotted path.
    removals: HashMap<String, Removal<'t>>,
    /// Those of the most used packages, apart from the frameworks.
    partners: Vec<&'t Survey>,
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
        let is_partner = |it: &&Survey| SELECTION.is_among_most_used(&it.package) && !follows_the_gpu(&it.package);
        Self { releases, removals, partners: surveys.iter().filter(is_partner).collect() }
    }

    /// The start of a dotted path that went first.
    fn removal<'p>(&self, path: &'p str) -> Option<(&'p str, Removal<'t>)> {
        let removals = enclosing(path).filter_map(|start| Some((start, *self.removals.get(start)?)));
        removals.min_by_key(|(_, removal)| removal.last)
    }

    fn days_since(&self, removal: Removal, release: &KnownRelease) -> i32 {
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

    fn allows_newer(&self, release: &SurveyedRelease, removal: Removal) -> bool {
        let own =
            requirements(release, *release.known.pythons.start()).filter(|it| it.name.as_ref() == removal.package);
        let ranges: Vec<_> = own.map(range_of).collect();
        let newer = &self.releases[removal.package][removal.last + 1..];
        newer.iter().any(|newer| ranges.iter().all(|range| range.contains(&newer.version)))
    }

    /// What the newest release requires stays installed when the package goes back. A release for which that is only an
    /// extra uses it all the same, and fails on one that is newer than the extra allows.
    fn leftovers(&self, survey: &Survey, release: &SurveyedRelease) -> impl Iterator<Item = (&'t str, usize)> {
        let required = |it: &SurveyedRelease| {
            BTreeSet::from_iter(requirements(it, *PYTHONS.end()).map(|requirement| requirement.name.to_string()))
        };
        let left = &survey.releases.last().map(required).unwrap_or_default() - &required(release);
        left.into_iter().filter(|name| !follows_the_gpu(name)).filter_map(|name| {
            let (package, all) = self.releases.get_key_value(name.as_str())?;
            let ranges: Vec<_> =
                release.requirements.iter().filter(|it| it.name.as_ref() == name).map(range_of).collect();
            let last = all.iter().rposition(|it| ranges.iter().any(|range| range.contains(&it.version)))?;
            (last + 1 < all.len()).then_some((*package, last))
        })
    }

    /// An installer does not look at a package that a release uses and does not require. Where the limits would break
    /// that package's newest release, it must go back too.
    fn partners_within(&self, survey: &Survey, number: usize, limits: &Limits) -> Limits<'t> {
        let admits = |release: &SurveyedRelease| {
            requirements(release, *PYTHONS.end()).all(|requirement| {
                let (name, range) = (requirement.name.as_ref(), range_of(requirement));
                // Nearly everything requires NumPy, and runs on an older one than it asks for.
                let last = limits.get(name).filter(|_| name != "numpy" && !follows_the_gpu(name));
                last.is_none_or(|last| self.releases[name][..=*last].iter().any(|it| range.contains(&it.version)))
            })
        };
        let is_used = |partner: &&&Survey| {
            let paths = partner.top_modules.iter().flat_map(|top| survey.uses_of(top));
            let names = paths.filter(|(path, users)| users.contains(number) && !path.ends_with(['=', '#']));
            let is_required =
                requirements(&survey.releases[number], *PYTHONS.end()).any(|it| it.name.as_ref() == partner.package);
            !is_required && names.count() >= NAMES_OF_A_PARTNER
        };
        let broken = self.partners.iter().filter(|it| it.releases.last().is_some_and(|newest| !admits(newest)));
        broken
            .filter(is_used)
            .filter_map(|it| Some((it.package.as_str(), it.releases.iter().rposition(admits)?)))
            .collect()
    }

    /// For each package that would break a release's import, the last of its releases that does not.
    fn limits(&self, survey: &Survey, number: usize) -> Limits<'t> {
        let release = &survey.releases[number];
        let of_names = release.imports.iter().filter_map(|path| Some(self.removal(path)?.1));
        let of_names = of_names.filter(|removal| self.days_since(*removal, &release.known) <= DAYS_TO_NOTICE);
        // An extension that was compiled against one major version of NumPy does not load under the next.
        let of_numpy = self.releases.get_key_value("numpy").and_then(|(package, all)| {
            let is_used = release.is_compiled && release.requirements.iter().any(|it| it.name.as_ref() == *package);
            let major = |it: &KnownRelease| it.version.release()[0];
            let next = all.iter().position(|it| major(it) > major(&all[0])).filter(|_| is_used)?;
            let removal = Removal { package, last: next - 1 };
            (self.days_since(removal, &release.known) < -DAYS_TO_NOTICE).then_some(removal)
        });
        // Keras 2 runs on the TensorFlow of its own time, and does not declare it. From 2.6 on, the two share a number.
        let needs_tensorflow = survey.package == "keras" && release.known.version.release()[0] == 2;
        let of_keras =
            self.releases.get_key_value("tensorflow").filter(|_| needs_tensorflow).and_then(|(package, all)| {
                let series = |it: &KnownRelease| it.version.release().get(..2).map(<[u64]>::to_vec);
                let is_of_its_time = |it: &KnownRelease| match series(&release.known) >= Some(vec![2, 6]) {
                    true => series(it) == series(&release.known),
                    false => (it.date - release.known.date).get_days() < DAYS_TO_NOTICE / 2,
                };
                Some((*package, all.iter().rposition(is_of_its_time)?))
            });
        let mut limits = BTreeMap::from_iter(self.leftovers(survey, release).chain(of_keras));
        let lower = |limits: &mut Limits<'t>, package, last: usize| {
            limits.entry(package).and_modify(|own| *own = last.min(*own)).or_insert(last);
        };
        let is_settled = |package: &str| survey.package == "keras" && package == "tensorflow";
        for removal in of_names.chain(of_numpy).filter(|it| !is_settled(it.package) && self.allows_newer(release, *it))
        {
            lower(&mut limits, removal.package, removal.last);
        }
        for (package, last) in self.partners_within(survey, number, &limits) {
            lower(&mut limits, package, last);
        }
        limits
    }

    /// Whether each package that a release keeps back has a wheel for a Python.
    fn has_wheels(&self, survey: &Survey, release: &SurveyedRelease, limits: &Limits, python: u32) -> bool {
        let runs = |it: &KnownRelease| it.pythons.contains(&python);
        let is_met = |requirement: &Requirement| {
            let Some(all) = self.releases.get(requirement.name.as_ref()) else { return true };
            let range = range_of(requirement);
            // Not every patch release is known, so a range that holds no known one says nothing.
            let allowed: Vec<_> = all.iter().filter(|it| range.contains(&it.version)).collect();
            allowed.iter().all(|it| *it.pythons.start() > python) || allowed.into_iter().any(runs)
        };
        let is_usable = |(package, last): (&&str, &usize)| *self.releases[package][*last].pythons.end() >= python;
        let mut installed = limits.iter().filter(|(package, _)| is_installed_with(&survey.package, package));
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
            let newest = PYTHONS
                .into_iter()
                .rfind(|python| own.contains(python) && self.has_wheels(survey, release, &limits, *python));
            let of_imports = release.imports.iter().flat_map(|path| enclosing(path)).filter_map(last_python_with);
            let bounds = of_imports.chain(newest.filter(|newest| newest < PYTHONS.end()));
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
            if *owner == LIMITS || has.last() < releases.len().checked_sub(1) {
                lines.entry((*owner, *has)).or_default().insert(word.as_str());
            }
        }
        let lines_of = |wanted: &str| {
            let own = lines.iter().filter(|((owner, _), _)| *owner == wanted);
            own.map(|((owner, has), words)| line(owner, *has, &Vec::from_iter(words.iter().copied())))
                .collect::<String>()
        };
        let (heading, [callables, modules]) = (heading(releases.into_iter(), survey), survey.changes.clone());
        Table::new(&survey.package, [heading + &lines_of(LIMITS), callables, modules + &lines_of(USES)])
    }
}

/// What a release requires under a Python, without its extras.
fn requirements(release: &SurveyedRelease, python: u32) -> impl Iterator<Item = &Requirement> {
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
