//! What one package's releases need of the others: the limits that their metadata does not state, the Pythons under which
//! they can be installed and imported, and the removed names that they used.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cudamend_core::requirement::{markers, range_of};
use cudamend_core::{Version, enclosing};
use pep508_rs::Requirement;

use super::{PLATFORM, PYTHONS, Survey, SurveyedRelease};
use crate::history::KnownRelease;
use crate::history::table::{LIMITS, Releases, TABLES, Table, USES, line};
use crate::known::{follows_the_gpu, last_python_with};

/// A package that still imports a name this many days after it seems to have gone shows that it has not.
const DAYS_TO_NOTICE: i32 = 120;

/// The last release of a package that has a name.
#[derive(Clone, Copy)]
struct Removal<'t> {
    package: &'t str,
    last: usize,
}

struct World<'t> {
    releases: HashMap<&'t str, Vec<KnownRelease>>,
    /// By the dotted path.
    removals: HashMap<String, Removal<'t>>,
}

fn heading(releases: impl Iterator<Item = KnownRelease>) -> String {
    releases.map(|release| release.spelled()).collect::<Vec<_>>().join(" ")
}

impl<'t> World<'t> {
    fn new(tables: &[Table<'t>]) -> Self {
        let mut removals = HashMap::new();
        for entry in tables.iter().flat_map(|table| table.all_entries()).filter(|entry| entry.is_removed()) {
            let removal = Removal { package: entry.table.package, last: entry.releases.last().unwrap_or_default() };

            for word in entry.words().filter(|_| entry.is_of_a_module()) {
                let path = format!("{}.{}", entry.owner, word.trim_start_matches('.'));
                // A name and a submodule of that name stand in for each other.
                let known = removals.entry(path.trim_start_matches('.').to_owned()).or_insert(removal);
                known.last = known.last.max(removal.last);
            }
        }
        Self { releases: tables.iter().map(|table| (table.package, table.releases())).collect(), removals }
    }

    /// The start of a dotted path that went first.
    fn removal<'p>(&self, path: &'p str) -> Option<(&'p str, Removal<'t>)> {
        let removals = enclosing(path).filter_map(|start| Some((start, *self.removals.get(start)?)));
        removals.min_by_key(|(_, removal)| removal.last)
    }

    fn days_since(&self, removal: Removal, release: &KnownRelease) -> i32 {
        self.releases[removal.package].get(removal.last + 1).map_or(0, |gone| (release.date - gone.date).get_days())
    }

    /// Names may move where no source shows them, such as into compiled code.
    fn forget_what_is_still_imported(&mut self, surveys: &[Survey]) {
        for newest in surveys.iter().filter_map(|survey| survey.releases.last()) {
            for path in &newest.imports {
                while let Some((start, removal)) = self.removal(path)
                    && self.days_since(removal, &newest.known) > DAYS_TO_NOTICE
                    && self.allows_newer(newest, removal)
                {
                    self.removals.remove(start);
                }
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

    /// For each package that would break a release's import, the last of its releases that does not.
    fn limits(&self, package: &str, release: &SurveyedRelease) -> BTreeMap<&'t str, usize> {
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
        let needs_tensorflow = package == "keras" && release.known.version.release()[0] == 2;
        let of_keras =
            self.releases.get_key_value("tensorflow").filter(|_| needs_tensorflow).and_then(|(package, all)| {
                let series = |it: &KnownRelease| it.version.release().get(..2).map(<[u64]>::to_vec);
                let is_of_its_time = |it: &KnownRelease| match series(&release.known) >= Some(vec![2, 6]) {
                    true => series(it) == series(&release.known),
                    false => (it.date - release.known.date).get_days() < DAYS_TO_NOTICE / 2,
                };
                Some((*package, all.iter().rposition(is_of_its_time)?))
            });
        let mut limits = BTreeMap::from_iter(of_keras);
        // The build of a framework is chosen for the GPU.
        for removal in
            of_names.chain(of_numpy).filter(|it| !follows_the_gpu(it.package) && self.allows_newer(release, *it))
        {
            limits
                .entry(removal.package)
                .and_modify(|last: &mut usize| *last = removal.last.min(*last))
                .or_insert(removal.last);
        }
        limits
    }

    /// Whether each package that a release keeps back has a wheel for a Python.
    fn has_wheels(&self, release: &SurveyedRelease, limits: &BTreeMap<&str, usize>, python: u32) -> bool {
        let runs = |it: &KnownRelease| it.pythons.contains(&python);
        let is_met = |requirement: &Requirement| {
            let Some(all) = self.releases.get(requirement.name.as_ref()) else { return true };
            let range = range_of(requirement);
            // Not every patch release is known, so a range that holds no known one says nothing.
            let allowed: Vec<_> = all.iter().filter(|it| range.contains(&it.version)).collect();
            allowed.iter().all(|it| *it.pythons.start() > python) || allowed.into_iter().any(runs)
        };
        let is_usable = |(package, last): (&&str, &usize)| *self.releases[package][*last].pythons.end() >= python;
        requirements(release, python).all(is_met) && limits.iter().all(is_usable)
    }

    fn table(&self, survey: &Survey) -> String {
        let (mut words, mut releases) = (BTreeMap::<_, Releases>::new(), Vec::new());
        for (number, release) in survey.releases.iter().enumerate() {
            let (limits, own) = (self.limits(&survey.package, release), &release.known.pythons);
            for (package, last) in &limits {
                let limit = format!("{package}<={}", self.releases[package][*last].version);
                words.entry((LIMITS, limit)).or_default().insert(number);
            }
            let newest =
                PYTHONS.into_iter().rfind(|python| own.contains(python) && self.has_wheels(release, &limits, *python));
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
        let lines: String =
            lines.into_iter().map(|((owner, has), words)| line(owner, has, &Vec::from_iter(words))).collect();
        format!("{}\n{}{lines}", heading(releases.into_iter()), survey.changes)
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
pub fn link(surveys: &[Survey]) -> Vec<String> {
    let unlinked = |it: &Survey| format!("{}\n{}", heading(it.releases.iter().map(|it| it.known.clone())), it.changes);
    let texts: Vec<_> = surveys.iter().map(unlinked).collect();
    let new = surveys.iter().zip(&texts).map(|(survey, text)| Table { package: &survey.package, text });
    let used: HashSet<_> =
        surveys.iter().flat_map(|survey| survey.uses.keys()).filter_map(|path| path.split('.').next()).collect();
    let is_needed = |table: &Table| {
        table.top_modules().any(|top| used.contains(top))
            && surveys.iter().all(|survey| survey.package != table.package)
    };
    let old = TABLES.iter().copied().filter(is_needed);
    let mut world = World::new(&new.chain(old).collect::<Vec<_>>());
    // A package may stop loading a submodule, which can still be imported.
    surveys.iter().flat_map(|survey| &survey.newest_modules).for_each(|module| _ = world.removals.remove(module));
    world.forget_what_is_still_imported(surveys);
    surveys.iter().map(|survey| world.table(survey)).collect()
}
