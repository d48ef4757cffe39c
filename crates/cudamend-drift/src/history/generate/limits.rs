//! The limits that a release needs on other packages, and on the tools that install it, and does not state.

use std::collections::{BTreeMap, BTreeSet};

use cudamend_core::enclosing;
use cudamend_core::requirement::{normalised, range_of};
use cudamend_project::provider_of;
use pep508_rs::Requirement;

use super::link::{DAYS_TO_NOTICE, Removal, World, requirements};
use super::{PYTHONS, Survey, SurveyedRelease};
use crate::history::KnownRelease;
use crate::history::table::SELECTION;
use crate::known::follows_the_gpu;

/// A package that uses this many names of an optional dependency is seldom installed without it.
const NAMES_OF_A_PARTNER: usize = 12;
/// How far down the requirements their own limits are gathered.
const DEPTH: usize = 2;

const USUAL_PYTHON: u32 = 10;

/// The last releases that take a requirement which breaks the standard. Source: their changelogs.
const LOOSE_INSTALLER: &str = "pip<24.1";
const LOOSE_BUILDERS: [&str; 2] = ["setuptools<66", "wheel<0.39"];
pub const LAST_PYTHON_OF_LOOSE_BUILDS: u32 = 11;

/// The last release that may be installed of each package, as an index.
pub type Limits<'t> = BTreeMap<&'t str, usize>;

fn lower<'t>(limits: &mut Limits<'t>, package: &'t str, last: usize) {
    limits.entry(package).and_modify(|own| *own = last.min(*own)).or_insert(last);
}

impl SurveyedRelease {
    pub(super) fn is_built_loosely(&self) -> bool {
        self.has_loose_requirement && self.build_imports.is_some()
    }
}

impl Survey {
    /// The release that an installer takes, as an index.
    fn newest_within(&self, requirement: &Requirement, limits: &Limits) -> Option<usize> {
        let (range, end) =
            (range_of(requirement), limits.get(self.package.as_str()).map_or(self.releases.len(), |last| last + 1));
        self.releases[..end].iter().rposition(|it| range.contains(&it.known.version))
    }
}

impl<'t> World<'t> {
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
        let partners = self
            .surveys
            .values()
            .filter(|it| SELECTION.is_among_most_used(&it.package) && !follows_the_gpu(&it.package));
        let broken = partners.filter(|it| it.releases.last().is_some_and(|newest| !admits(newest)));
        broken
            .filter(is_used)
            .filter_map(|it| Some((it.package.as_str(), it.releases.iter().rposition(admits)?)))
            .collect()
    }

    /// For each package that would break a release's own import, the last of its releases that does not.
    fn own_limits(&self, survey: &Survey, number: usize) -> Limits<'t> {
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
        let is_settled = |package: &str| of_keras.is_some_and(|(settled, _)| settled == package);
        for removal in of_names.chain(of_numpy).filter(|it| !is_settled(it.package) && self.allows_newer(release, *it))
        {
            lower(&mut limits, removal.package, removal.last);
        }
        limits
    }

    /// A release's own limits, and those of the required packages that it imports.
    fn limits_within(&self, survey: &Survey, number: usize, depth: usize) -> Limits<'t> {
        let (release, mut limits) = (&survey.releases[number], self.own_limits(survey, number));
        let own = limits.clone();
        for requirement in requirements(release, *release.known.pythons.start()).filter(|_| depth > 0) {
            let Some(required) = self.surveys.get(requirement.name.as_ref()) else { continue };
            let is_imported =
                |path: &String| required.top_modules.iter().any(|top| enclosing(path).last() == Some(top));
            let taken = required.newest_within(requirement, &own);
            let Some(taken) = taken.filter(|_| release.imports.iter().any(is_imported)) else { continue };
            for (package, last) in self.limits_within(required, taken, depth - 1) {
                if package != survey.package && self.can_keep_to(release, Removal { package, last }) {
                    lower(&mut limits, package, last);
                }
            }
        }
        limits
    }

    /// Whether a release allows a package's releases on both sides of a limit.
    fn can_keep_to(&self, release: &SurveyedRelease, limit: Removal) -> bool {
        let mut own =
            requirements(release, *release.known.pythons.start()).filter(|it| it.name.as_ref() == limit.package);
        let older = &self.releases[limit.package][..=limit.last];
        self.allows_newer(release, limit)
            && own.all(|it| older.iter().any(|older| range_of(it).contains(&older.version)))
    }

    pub fn limits(&self, survey: &Survey, number: usize) -> Limits<'t> {
        let mut limits = self.limits_within(survey, number, DEPTH);
        for (package, last) in self.partners_within(survey, number, &limits) {
            lower(&mut limits, package, last);
        }
        limits
    }

    /// The release that an installer takes.
    fn taken_for(&self, requirement: &Requirement, limits: &Limits) -> Option<&'t SurveyedRelease> {
        let survey = self.surveys.get(requirement.name.as_ref())?;
        survey.releases.get(survey.newest_within(requirement, limits)?)
    }

    /// The packages that a release imports and that nothing brings along. Once, one of its requirements may have.
    pub fn unrequired(&self, survey: &Survey, number: usize, limits: &Limits) -> BTreeSet<&'t str> {
        let release = &survey.releases[number];
        let (mut pending, mut required) = (vec![release], BTreeSet::from([survey.package.as_str()]));
        while let Some(release) = pending.pop() {
            for requirement in requirements(release, *release.known.pythons.start().max(&USUAL_PYTHON)) {
                let is_new = self.surveys.get(requirement.name.as_ref()).is_some_and(|it| required.insert(&it.package));
                pending.extend(self.taken_for(requirement, limits).filter(|_| is_new));
            }
        }
        let tops: BTreeSet<_> = release.imports.iter().filter_map(|path| enclosing(path).last()).collect();
        let provider = |top: &str| {
            let name = provider_of(top).map_or_else(|| normalised(top), |it| it.name.clone());
            let (package, other) = self.surveys.get_key_value(name.as_str())?;
            // One that needs a framework would bring along a build that no one has chosen.
            let is_plain = !follows_the_gpu(package)
                && requirements(other.releases.last()?, USUAL_PYTHON).all(|it| !follows_the_gpu(it.name.as_ref()));
            (is_plain && other.top_modules.iter().any(|it| it == top)).then_some(*package)
        };
        tops.into_iter().filter_map(provider).filter(|it| !required.contains(it) && !limits.contains_key(it)).collect()
    }

    /// What must be installed before a release can be, with the packages that it requires or keeps back.
    pub fn tools(&self, release: &SurveyedRelease, limits: &Limits) -> Vec<String> {
        let required =
            requirements(release, *release.known.pythons.start()).filter_map(|it| self.taken_for(it, limits));
        let kept_back = limits.iter().filter_map(|(package, last)| self.surveys.get(package)?.releases.get(*last));
        let all: Vec<_> = required.chain(kept_back).chain([release]).collect();
        let removals = release.build_imports.iter().flatten().filter_map(|path| Some(self.removal(path)?.1));
        let last = removals.filter(|it| it.package == "setuptools").map(|it| it.last).min();
        let builders = match last {
            _ if all.iter().any(|it| it.is_built_loosely()) => LOOSE_BUILDERS.map(str::to_owned).into(),
            Some(last) => {
                vec![format!("setuptools<={}", self.releases["setuptools"][last].version), "wheel".to_owned()]
            }
            None => Vec::new(),
        };
        let installer = all.iter().any(|it| it.has_loose_requirement).then(|| LOOSE_INSTALLER.to_owned());
        installer.into_iter().chain(builders).collect()
    }
}
