//! One package's sources, tried in turn until a wheel fits: the store, the user's index, its maker, Astral, a build.

mod places;

use std::collections::VecDeque;
use std::path::PathBuf;

use cudamend_core::install::{Install, Source};
use cudamend_core::listed;
use cudamend_core::requirement::{parse_requirement, range_of};
use cudamend_inventory::read::packages::Packages;
use cudamend_store::{KeptWheel, StoreError, Wheels};
use pep440_rs::Version;
use pep508_rs::{ExtraName, Requirement};

use self::places::{Candidate, Place};
use super::judge::{self, Kernels, Misfit};
use super::provenance::{Provenance, record_origin};
use super::wanted::{Direct, Location};
use super::{Site, Wanted};
use crate::journal::package_folders;
use crate::recipe::Recipe;
use crate::session::Work;
use crate::{PlanItem, Proposal, RepairError};

pub(crate) struct Search {
    title: String,
    name: Option<String>,
    extras: Vec<ExtraName>,
    /// Where the user said that it is, if not on an index.
    location: Option<Location>,
    commit: Option<String>,
    /// What to record in place of `location`.
    provenance: Option<Provenance>,
    places: VecDeque<Place>,
    /// Each source that would not do, and why.
    passed_over: Vec<String>,
    candidate: Option<Candidate>,
    /// What taking the candidate means.
    pub actions: Vec<PlanItem>,
}

/// A requirement with one more limit on its version.
fn narrowed(requirement: &Requirement, limit: &str) -> Requirement {
    let limits: Vec<_> = range_of(requirement).iter().map(ToString::to_string).chain([limit.to_owned()]).collect();
    parse_requirement(&format!("{}{}", requirement.name, limits.join(","))).unwrap_or_else(|| requirement.clone())
}

impl Search {
    fn start(
        site: &mut Site,
        wanted: &Wanted,
        places: Vec<Place>,
        passed_over: Vec<String>,
    ) -> Result<Self, RepairError> {
        let (extras, location) = match wanted {
            Wanted::Named(requirement) => (requirement.extras.clone(), None),
            Wanted::Direct(direct) => (direct.extras.clone(), Some(direct.location.clone())),
        };
        let (title, name, places) = (wanted.title(), wanted.name().map(str::to_owned), places.into());
        let mut search = Self {
            title,
            name,
            extras,
            location,
            commit: None,
            provenance: None,
            places,
            passed_over,
            candidate: None,
            actions: Vec::new(),
        };
        search.advance(site)?;
        Ok(search)
    }

    /// For a package whose build the tables have chosen. `given` is what the user wrote.
    pub(super) fn for_chosen(
        site: &mut Site,
        install: &Install,
        given: Option<&Requirement>,
    ) -> Result<Self, RepairError> {
        if let Source::AddOn(_) = install.source {
            return Self::for_named(site, given.unwrap_or(&install.requirement), false);
        }
        let requirement = Requirement { extras: Vec::new(), ..install.requirement.clone() };
        let places = vec![Place::Index { requirement, pytorch_index: install.pytorch_index(), tries: 1 }];
        Self::start(site, &Wanted::Named(install.requirement.clone()), places, Vec::new())
    }

    /// `has_wheels` says that the user's index is known to have recent ones.
    pub(super) fn for_named(site: &mut Site, requirement: &Requirement, has_wheels: bool) -> Result<Self, RepairError> {
        let places = Place::all_for(site, requirement, has_wheels || site.is_broken(requirement.name.as_ref()))?;
        Self::start(site, &Wanted::Named(requirement.clone()), places, Vec::new())
    }

    pub(super) fn after_misfit(
        site: &mut Site,
        requirement: Option<Requirement>,
        misfit: &Misfit,
    ) -> Result<Self, RepairError> {
        let requirement = requirement.ok_or_else(|| RepairError::Declined(misfit.to_string()))?;
        site.fixer.step(&format!("passed over: {misfit}"));
        let mut places = Place::all_for(site, &requirement, true)?;
        places.retain_mut(|place| match place {
            Place::Index { requirement, .. } => {
                *requirement =
                    narrowed(requirement, &format!("<{}", misfit.version.split('+').next().unwrap_or_default()));
                misfit.older_may_fit
            }
            _ => true,
        });
        Self::start(site, &Wanted::Named(requirement), places, vec![misfit.to_string()])
    }

    pub(super) fn for_direct(site: &mut Site, direct: Direct) -> Result<Self, RepairError> {
        if let Some(name) = direct.name.as_ref().filter(|name| site.is_broken(name)) {
            site.held.remove(name);
        }
        let places = vec![Place::Direct(direct.location.clone())];
        Self::start(site, &Wanted::Direct(direct), places, Vec::new())
    }

    pub(super) fn recorded_as(self, provenance: Option<Provenance>) -> Self {
        Self { provenance, ..self }
    }

    /// Another build of an installed package, from where that came. Another version is taken only where it is allowed.
    pub fn for_installed(site: &mut Site, name: &str) -> Result<Self, RepairError> {
        let installed = site.installed();
        let (package, any) = installed.get(name).zip(parse_requirement(name)).ok_or_else(|| {
            RepairError::Declined(format!(
                "no installer knows of {name}, so where it came from is unknown: name its source to `cudamend install`"
            ))
        })?;
        site.attempted.insert(name.to_owned());
        match Wanted::from_record(site.fixer.host, name, &package.metadata) {
            Some(Ok(direct)) => {
                return Self::start(
                    site,
                    &Wanted::Direct(direct.clone()),
                    vec![Place::Direct(direct.location)],
                    Vec::new(),
                );
            }
            Some(Err(reason)) => return Err(RepairError::Declined(format!("{name} cannot be built again: {reason}"))),
            None => {}
        }
        let same = narrowed(&any, &format!("=={}", package.version.split('+').next().unwrap_or_default()));
        let mut places = Place::all_for(site, &same, true);
        if !site.must_stay(name) {
            let others = Place::all_for(site, &any, true);
            // A wheel of any version comes before a build of the same.
            places = match (places, others) {
                (Ok(mut same), Ok(others)) => {
                    same.extend(others);
                    same.sort_by_key(|place| matches!(place, Place::Source { .. }));
                    Ok(same)
                }
                (same, others) => same.or(others),
            };
        }
        Self::start(site, &Wanted::Named(if site.must_stay(name) { same } else { any }), places?, Vec::new())
    }

    /// The wheels in the store that were built from a release on the user's index, for an environment like this one.
    pub(super) fn kept(site: &Site, requirement: &Requirement) -> Vec<KeptWheel> {
        let is_wanted = |version: &Version| range_of(requirement).contains(version);
        let mut wheels = places::kept_for(site, None);
        wheels.retain(|it| {
            it.record.package == requirement.name.as_ref() && it.record.version.parse().is_ok_and(|v| is_wanted(&v))
        });
        wheels.sort_by_key(|wheel| std::cmp::Reverse(wheel.record.version.parse::<Version>().ok()));
        wheels
    }

    /// For `--wheel-dir`, where the package is installed already.
    pub(super) fn save_kept(site: &Site, requirement: &Requirement) -> Result<(), RepairError> {
        let kept = site.wheel_dir.as_ref().and_then(|_| Self::kept(site, requirement).into_iter().next());
        kept.map_or(Ok(()), |wheel| site.save_wheel(&wheel.path))
    }

    /// Goes on to the next source that has something, or says why none has.
    fn advance(&mut self, site: &mut Site) -> Result<(), RepairError> {
        while let Some(place) = self.places.pop_front() {
            let label = place.label();
            let reason = match self.look(site, place) {
                Ok(Some((candidate, actions))) => {
                    (self.candidate, self.actions) = (Some(candidate), actions);
                    return Ok(());
                }
                Ok(None) => continue,
                Err(error) => reason_of(error)?,
            };
            self.pass_over(site, format!("{label}: {reason}"));
        }
        let reasons: String =
            self.passed_over.iter().map(|reason| format!("\n  - {}", reason.replace('\n', "\n    "))).collect();
        Err(RepairError::Declined(format!("no source has a {} that works here{reasons}", self.title)))
    }

    fn pass_over(&mut self, site: &Site, reason: String) {
        if !self.passed_over.contains(&reason) {
            if !self.places.is_empty() {
                site.fixer.step(&format!("passed over {}", reason.lines().next().unwrap_or_default()));
            }
            self.passed_over.push(reason);
        }
    }

    /// Takes the candidate that was agreed to. Each further one is put to the user first.
    pub fn run(mut self, site: &mut Site, work: &mut Work) -> Result<(), RepairError> {
        while let Some(mut candidate) = self.candidate.take() {
            let (label, proofs) = (candidate.label(), work.proofs.len());
            let (reason, older_may_fit) = match self.take(site, work, &mut candidate) {
                Ok(None) => return Ok(()),
                Ok(Some(misfit)) => (misfit.reason, misfit.older_may_fit),
                Err(error) => (reason_of(error)?, true),
            };
            self.places = candidate.older().filter(|_| older_may_fit).into_iter().chain(self.places).collect();
            self.pass_over(site, format!("{label}: {reason}"));
            self.advance(site)?;
            work.proofs.truncate(proofs);
            work.agree(&[], &Proposal::of(self.actions.clone()))?;
        }
        Ok(())
    }

    /// Fetches or builds the candidate, and installs it with its dependencies unless it does not fit.
    fn take(&self, site: &mut Site, work: &mut Work, candidate: &mut Candidate) -> Result<Option<Misfit>, RepairError> {
        let (fixer, scratch) = (site.fixer, tempfile::tempdir()?);
        let is_compiled = self.name.as_deref().and_then(Recipe::of).is_some();
        let mut kernels = if is_compiled { Kernels::Required } else { Kernels::Unknown };
        // `own` is the file of a wheel that only we know where to find again.
        let (mut wheels, own): (Wheels, Option<PathBuf>) = match candidate {
            Candidate::Index { wheels, .. } | Candidate::Named(wheels) => (wheels.clone(), None),
            Candidate::Kept(wheel) => {
                kernels = kernels.or_with_torch(!wheel.record.gpus.is_empty());
                (Wheels::default(), Some(wheel.path.clone()))
            }
            Candidate::Published { wheel, size, .. } => {
                fixer.step(&format!("downloading {}", wheel.address()));
                (
                    Wheels::default(),
                    Some(site.store.fetch_wheel(wheel, *size, scratch.path(), &*fixer.dialogue.progress())?),
                )
            }
            Candidate::Build(build) => {
                kernels = kernels.or_with_torch(build.source.has_cuda());
                // Its script may import them, and if they cannot be had the build would be in vain.
                if site.with_dependencies {
                    let requirements = self.applicable(site, build.source.requirements.clone());
                    site.put_ordinary(work, &requirements)?;
                }
                (Wheels::default(), Some(build.run(site, work)?))
            }
        };
        wheels.requirements.extend(own.iter().map(|file| file.to_string_lossy().into_owned()));

        let prefix = work.journal.staging()?;
        let staged = site.installer.stage(&wheels, &prefix, fixer.options.offline)?;
        let main = Packages::list(fixer.host, &[staged.as_path().into()]).all.pop();
        let main = main.ok_or_else(|| RepairError::Declined("it holds no package".to_owned()))?;
        if own.is_some() {
            let origin = self.location.as_ref().and_then(|location| location.record(self.commit.clone()));
            record_origin(fixer.host, &main, origin)?;
        }
        site.attempted.insert(main.name.clone());
        let mut requirements = site.needs.of(&main, &self.extras);
        // Even with --no-deps, a wheel for another torch is the wrong wheel.
        requirements
            .retain(|it| it.name.as_ref() != main.name && (site.with_dependencies || it.name.as_ref() == "torch"));
        requirements.retain(|_| !site.is_resolved);
        let mut pins = site.settle(work, &requirements, true)?;
        pins.retain(|pin| pin.name != main.name);
        let chosen_for = package_folders(&site.python.site);
        if !pins.is_empty() {
            site.stage_pins(&pins, &prefix)?;
        }
        if let Some(misfit) = judge::misfit(site, &staged, Some((&main.name, kernels)))? {
            fs_err::remove_dir_all(prefix)?;
            let reason = if misfit.package == main.name { misfit.reason.clone() } else { misfit.to_string() };
            return Ok(Some(Misfit { reason, ..misfit }));
        }
        own.iter().try_for_each(|wheel| site.save_wheel(wheel))?;
        if site.is_broken(&main.name) && self.location.is_some() {
            site.held.remove(&main.name);
        }
        self.provenance.iter().try_for_each(|provenance| provenance.record(fixer.host, &main))?;
        site.adopt(work, &staged, &chosen_for).map(|()| None)
    }

    fn applicable(&self, site: &Site, mut requirements: Vec<Requirement>) -> Vec<Requirement> {
        requirements
            .retain(|it| site.needs.applies(it, &self.extras) && Some(it.name.as_ref()) != self.name.as_deref());
        requirements
    }
}

/// The words of an error that concerns one source alone. Any other ends the search.
fn reason_of(error: RepairError) -> Result<String, RepairError> {
    match error {
        RepairError::Declined(reason) => Ok(reason),
        RepairError::Store(StoreError::Installer { last_lines, .. }) => Ok(last_lines),
        RepairError::Store(error) if !error.is_local() => Ok(error.to_string()),
        error => Err(error),
    }
}

fn gpus_in_words(wheel: &KeptWheel) -> String {
    if wheel.record.gpus.is_empty() { String::new() } else { format!(" for {}", listed(&wheel.record.gpus)) }
}
