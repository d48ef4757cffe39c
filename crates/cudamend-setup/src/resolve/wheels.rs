//! Packages that have no wheel for the chosen Python at the project's date.

use cudamend_core::Version as Series;
use cudamend_diagnosis::project::{Mending, pythons_for};
use cudamend_installer::{Answer, Preference, ResolveRequest, ResolvedPackage, ResolvedSet};
use jiff::{SignedDuration, Timestamp};
use pep440_rs::Version;

use super::Resolver;
use super::request::exact_version;
use crate::SetupError;

/// How many other Pythons are asked for a wheel.
const PYTHONS_TRIED: usize = 4;

/// A date that lets in a release of this time, whose files are published over some hours.
pub(super) fn just_after(published: Timestamp) -> Timestamp {
    published.checked_add(SignedDuration::from_hours(24)).unwrap_or(published)
}

impl Resolver<'_> {
    /// The oldest release within `requirement` that has a wheel for `python`, whatever its date.
    pub(super) fn first_wheel(
        &self,
        request: &ResolveRequest,
        requirement: String,
        python: &Series,
    ) -> Result<Option<ResolvedPackage>, SetupError> {
        let mut question = request.about(vec![requirement]);
        (question.python, question.preference, question.with_dependencies) =
            (python.clone(), Preference::Oldest, false);
        question.only_binary.insert(":all:".to_owned());
        Ok(match self.uv.resolve(&question)? {
            Answer::Resolved(mut set) => set.packages.pop(),
            _ => None,
        })
    }

    /// The oldest release with a wheel that `requirement` allows of the first of `names` that it needs.
    pub(super) fn floor_under(
        &self,
        request: &ResolveRequest,
        requirement: &str,
        names: &[&str],
    ) -> Result<Option<ResolvedPackage>, SetupError> {
        if names.is_empty() {
            return Ok(None);
        }
        let mut question =
            ResolveRequest { preference: Preference::Oldest, ..request.about(vec![requirement.to_owned()]) };
        question.only_binary.insert(":all:".to_owned());
        Ok(match self.uv.resolve(&question)? {
            Answer::Resolved(set) => names.iter().find_map(|name| set.get(name)).cloned(),
            _ => None,
        })
    }

    /// The version that the project's pin or its lock holds a package to.
    pub(super) fn held_version(&self, name: &str, mending: &Mending) -> Option<Version> {
        let pinned = mending.wanted.needs.iter().filter(|need| need.name == name).find_map(exact_version);
        pinned.or(self.binding_locks(mending).get(name).map(|locked| &locked.version)).cloned()
    }

    /// Moves to a Python for which `requirement` has a wheel, if the project and its GPU builds allow one.
    fn change_python(
        &mut self,
        requirement: &str,
        request: &ResolveRequest,
        mending: &Mending,
    ) -> Result<bool, SetupError> {
        if self.setting.machine.python.is_some() {
            return Ok(false);
        }
        self.tried_pythons.insert(request.python.minor());
        let builds = mending.selection.builds.iter().filter(|build| !build.package.is_ordinary());
        let is_held =
            |name: &str| mending.changes.iter().any(|it| it.name == name) || self.held_version(name, mending).is_some();
        let builds: Vec<_> = builds.filter(|build| is_held(build.distribution())).collect();
        let mut others = pythons_for(self.project, self.setting.resolving.as_of);
        others.retain(|minor| !self.tried_pythons.contains(minor) && builds.iter().all(|it| it.pythons.has(*minor)));
        others.sort_by_key(|&minor| (minor > request.python.minor(), minor.abs_diff(request.python.minor())));
        for minor in others.into_iter().take(PYTHONS_TRIED) {
            if self.first_wheel(request, requirement.to_owned(), &Series::new(&[3, minor]))?.is_some() {
                self.setting.resolving.python = Some(minor);
                self.setting.resolving.versions.clear();
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives a package that has no wheel here the nearest release that has one, or changes the Python. `version` is the
    /// one that it would get. Says whether anything has changed.
    pub(crate) fn find_wheel(
        &mut self,
        name: &str,
        version: Option<&Version>,
        request: &ResolveRequest,
        mending: &Mending,
    ) -> Result<bool, SetupError> {
        if self.moves.overridden.contains_key(name) {
            return Ok(false);
        }
        let (python, held) = (&request.python, self.held_version(name, mending));
        let reason = format!("the nearest with a wheel for Python {python}");
        if let Some(held) = &held {
            if self.change_python(&format!("{name}=={held}"), request, mending)? {
                return Ok(true);
            }
            let found = self.first_wheel(request, format!("{name}>{}", held.clone().without_local()), python)?;
            return Ok(found.map(|found| self.force(name, found.version, reason)).is_some());
        }
        let Some(found) =
            self.first_wheel(request, format!("{name}>={}", version.unwrap_or(&Version::new([0]))), python)?
        else {
            return self.change_python(name, request, mending);
        };
        let mut ranges = mending.wanted.needs.iter().filter(|need| need.name == name).map(|need| &need.range);
        if !self.moves.only_wheels.insert(name.to_owned()) || ranges.any(|range| !range.contains(&found.version)) {
            // Another package's range, or the project's own, admits no release with a wheel.
            self.moves.only_wheels.remove(name);
            return Ok(false);
        }
        let date = found.published().map(|published| just_after(published).max(request.as_of.unwrap_or(published)));
        self.moves.later.insert(name.to_owned(), (date, reason));
        Ok(true)
    }

    /// Compiling an old release needs a compiler and system libraries, takes long and often fails. So one with compiled
    /// code gives way to a wheel, unless the project holds it to a version that never had one.
    pub(super) fn prefer_wheels(
        &mut self,
        set: &ResolvedSet,
        request: &ResolveRequest,
        mending: &Mending,
    ) -> Result<bool, SetupError> {
        let is_meant = |name: &str| request.no_binary.contains(name) || request.no_binary.contains(":all:");
        for package in set.packages.iter().filter(|package| !package.has_wheel() && !is_meant(&package.name)) {
            let (name, version) = (package.name.as_str(), &package.version);
            if !self.moves.built.insert(name.to_owned()) || self.release(request, package)?.files.needs_own_build() {
                continue;
            }
            let nearest = self.first_wheel(request, format!("{name}>={version}"), &request.python)?;
            let is_compiled = nearest.is_some_and(|nearest| nearest.has_compiled_wheel());
            let is_held = self.held_version(name, mending).is_some();
            if is_held && !self.had_wheel(package, request)? {
                continue;
            }
            if (is_compiled || is_held) && self.find_wheel(name, Some(version), request, mending)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a release has a wheel for one of the Pythons before the chosen one.
    fn had_wheel(&self, package: &ResolvedPackage, request: &ResolveRequest) -> Result<bool, SetupError> {
        const OLDEST_THAT_UV_TAKES: u32 = 6;
        for minor in (OLDEST_THAT_UV_TAKES..request.python.minor()).rev().take(PYTHONS_TRIED) {
            let requirement = format!("{}=={}", package.name, package.version);
            if self.first_wheel(request, requirement, &Series::new(&[3, minor]))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
