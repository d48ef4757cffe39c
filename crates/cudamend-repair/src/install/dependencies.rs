//! The packages that the user's installer resolves: ordinary ones, and whatever a package needs.

use std::path::Path;

use cudamend_core::listed;
use cudamend_core::requirement::parse_requirement;
use cudamend_diagnosis::action::PackageChange;
use cudamend_inventory::read::packages::Packages;
use cudamend_plan::Current;
use cudamend_store::{Pin, Resolution, Sources, StoreError, Wheels};
use pep508_rs::{Requirement, VersionOrUrl};

use super::{Search, Site, Wanted, judge};
use crate::build::SourceTree;
use crate::journal::package_folders;
use crate::needs::{is_cuda, meets};
use crate::recipe::Recipe;
use crate::session::Work;
use crate::{PlanItem, Proposal, RepairError};

pub enum Needed {
    Pins(Vec<Pin>),
    /// These need more than the installer can do, and are installed before it is asked again.
    First(Vec<Wanted>),
}

fn wheels_of<T: ToString>(requirements: &[T], with_dependencies: bool) -> Wheels {
    Wheels {
        requirements: requirements.iter().map(ToString::to_string).collect(),
        with_dependencies,
        pytorch_index: None,
    }
}

fn pinned(pin: &Pin) -> Option<Requirement> {
    parse_requirement(&pin.to_string())
}

impl Site<'_> {
    fn only_wheels(&self, wheels: &Wheels, constraints: &[String]) -> Result<Vec<Pin>, StoreError> {
        match self.installer.resolve(wheels, constraints, Sources::Refused, self.fixer.options.offline)? {
            Resolution::Pins(pins) => Ok(pins),
            Resolution::NeedsBuild(_) => Ok(Vec::new()),
        }
    }

    /// The newest wheel that the index has of one package.
    pub(super) fn newest_wheel(&self, wheels: &Wheels) -> Result<Option<Pin>, StoreError> {
        Ok(self.only_wheels(wheels, &[])?.pop())
    }

    /// Those requirements whose newest release has no wheel here. They are halved, since mostly there is none.
    fn lacking_wheels(&self, requirements: &[Requirement]) -> Result<Vec<Requirement>, RepairError> {
        let (wheels, scratch) = (wheels_of(requirements, false), tempfile::tempdir()?);
        let any = self.installer.resolve(&wheels, &[], Sources::KeptIn(scratch.path()), self.fixer.options.offline);
        match (any, requirements) {
            (Ok(Resolution::Pins(any)), _) if self.only_wheels(&wheels, &[]).is_ok_and(|built| built == any) => {
                Ok(Vec::new())
            }
            (Err(error @ StoreError::Installer { .. }), [_]) => Err(RepairError::Declined(error.to_string())),
            (_, [] | [_]) => Ok(requirements.to_vec()),
            _ => {
                let (first, second) = requirements.split_at(requirements.len() / 2);
                Ok([self.lacking_wheels(first)?, self.lacking_wheels(second)?].concat())
            }
        }
    }

    /// Parts the requirements that the installer can be left to from those whose sources must be searched.
    pub(super) fn split_ordinary(
        &self,
        all: Vec<Requirement>,
    ) -> Result<(Vec<Requirement>, Vec<Requirement>), RepairError> {
        let is_special = |requirement: &Requirement| {
            let name = requirement.name.as_ref();
            Recipe::of(name).is_some() || self.is_broken(name) || !Search::kept(self, requirement).is_empty()
        };
        let (mut special, mut ordinary): (Vec<_>, Vec<_>) = all.into_iter().partition(is_special);
        let installed = self.installed();
        let absent: Vec<_> = ordinary
            .iter()
            .filter(|it| !installed.get(it.name.as_ref()).is_some_and(|own| meets(own, it)))
            .cloned()
            .collect();
        if !absent.is_empty() {
            special.extend(self.lacking_wheels(&absent)?);
        }
        ordinary.retain(|requirement| !special.contains(requirement));
        Ok((ordinary, special))
    }

    /// What it takes to meet some requirements while what is installed stays.
    pub(super) fn resolve(
        &mut self,
        requirements: &[Requirement],
        with_dependencies: bool,
    ) -> Result<Needed, RepairError> {
        let installed = self.installed();
        let is_met = |it: &&Requirement| {
            it.extras.is_empty() && installed.get(it.name.as_ref()).is_some_and(|own| meets(own, it))
        };
        let unmet = requirements
            .iter()
            .filter(|it| !is_met(it))
            .map(|it| Requirement { marker: Default::default(), ..it.clone() });
        let (at_addresses, unmet): (Vec<_>, Vec<_>) =
            unmet.partition(|it| matches!(it.version_or_url, Some(VersionOrUrl::Url(_))));
        let first: Vec<_> =
            at_addresses.iter().filter_map(|it| Wanted::parse(self.fixer.host, &it.to_string()).ok()).collect();
        if let Some(needed) = self.untried(first).or(unmet.is_empty().then_some(Needed::Pins(Vec::new()))) {
            return Ok(needed);
        }
        let wheels = wheels_of(&unmet, with_dependencies);
        let is_chosen = |name: &str| self.tabled(name).is_some() || is_cuda(name);
        let all_held = self.pins_of(|name| self.held.contains(name) || is_chosen(name));
        let error = match self.only_wheels(&wheels, &all_held) {
            Ok(pins) => return self.vet(pins, &installed),
            Err(error @ StoreError::Installer { .. }) => error,
            Err(error) => return Err(error.into()),
        };

        let scratch = tempfile::tempdir()?;
        let sources = match self.installer.resolve(
            &wheels,
            &all_held,
            Sources::KeptIn(scratch.path()),
            self.fixer.options.offline,
        ) {
            Ok(Resolution::Pins(pins)) => self.lacking_wheels(&Vec::from_iter(pins.iter().filter_map(pinned)))?,
            Ok(Resolution::NeedsBuild(folder)) => {
                let source = SourceTree::read(scratch, folder);
                Vec::from_iter(
                    source.name.zip(source.version).and_then(|(name, version)| pinned(&Pin { name, version })),
                )
            }
            Err(_) => Vec::new(),
        };
        if let Some(first) = self.untried(sources.into_iter().map(Wanted::Named).collect()) {
            return Ok(first);
        }
        let eased = self.only_wheels(&wheels, &self.pins_of(is_chosen)).or_else(|_| self.only_wheels(&wheels, &[]));
        self.vet(eased.map_err(|_| RepairError::Declined(error.to_string()))?, &installed)
    }

    fn untried(&self, mut wanted: Vec<Wanted>) -> Option<Needed> {
        wanted.retain(|it| it.name().is_some_and(|name| !self.attempted.contains(name)));
        (!wanted.is_empty()).then_some(Needed::First(wanted))
    }

    /// Refuses pins that would move what must stay, and leaves a framework's build to the tables.
    fn vet(&mut self, pins: Vec<Pin>, installed: &Packages) -> Result<Needed, RepairError> {
        let is_torch_part = |pin: &&Pin| pin.name == "torch" || !is_cuda(&pin.name);
        let mut moved: Vec<_> = pins.iter().filter(|pin| self.must_stay(&pin.name)).collect();
        if moved.iter().any(|pin| pin.name == "torch") {
            moved.retain(is_torch_part);
        }
        let moves = moved.iter().filter_map(|pin| {
            Some(format!("{} {} in place of {}", pin.name, pin.version, installed.get(&pin.name)?.version))
        });
        if let moves @ [_, ..] = &moves.collect::<Vec<_>>()[..] {
            return Err(RepairError::Declined(format!(
                "it needs {}; --allow-version-change allows that",
                listed(moves)
            )));
        }
        let mut first = Vec::new();
        for pin in &pins {
            if self.tabled(&pin.name).is_some_and(|package| package.is_framework() || package.is_companion()) {
                self.near.extend(Current::new(&pin.version, None).map(|near| (pin.name.clone(), near)));
                let requirement =
                    if installed.get(&pin.name).is_some() { pinned(pin) } else { parse_requirement(&pin.name) };
                first.extend(requirement.map(Wanted::Named));
            }
        }
        Ok(self.untried(first).unwrap_or(Needed::Pins(pins)))
    }

    /// Installs what must come first, and gives the pins that are left.
    pub(super) fn settle(
        &mut self,
        work: &mut Work,
        requirements: &[Requirement],
        with_dependencies: bool,
    ) -> Result<Vec<Pin>, RepairError> {
        loop {
            match self.resolve(requirements, with_dependencies)? {
                Needed::Pins(pins) => return Ok(pins),
                Needed::First(wanted) => self.plan_and_run(work, &wanted)?,
            }
        }
    }

    /// Says what would be fetched. `None` if that is nothing.
    pub(super) fn describe_needed(&self, needed: &Needed, start: &str) -> Option<PlanItem> {
        let (summary, size) = match needed {
            Needed::Pins(pins) if pins.is_empty() => return None,
            Needed::Pins(pins) => {
                (format!("{start} {} from your index", listed(pins)), self.size_of(&wheels_of(pins, false)))
            }
            Needed::First(wanted) => (
                format!(
                    "{start} packages from your index, and first shows where {} would come from",
                    listed(wanted.iter().map(Wanted::title))
                ),
                None,
            ),
        };
        let licences = matches!(needed, Needed::Pins(pins) if pins.iter().any(|pin| pin.name.starts_with("nvidia-")));
        Some(PlanItem {
            licences: Vec::from_iter(licences.then(cudamend_store::nvidia_licence)),
            ..PlanItem::downloading(summary, size)
        })
    }

    pub(super) fn size_of(&self, wheels: &Wheels) -> Option<u64> {
        if self.fixer.options.offline { Some(0) } else { self.store.size_of_pins(&self.installer, wheels) }
    }

    pub(super) fn describe_ordinary(&mut self, requirements: &[Requirement]) -> Result<PlanItem, RepairError> {
        let needed = self.resolve(requirements, self.with_dependencies)?;
        Ok(self
            .describe_needed(&needed, "installs")
            .unwrap_or_else(|| PlanItem::local(format!("keeps {}", listed(requirements)))))
    }

    pub(super) fn stage_pins(&self, pins: &[Pin], prefix: &Path) -> Result<std::path::PathBuf, RepairError> {
        self.fixer.step(&format!("fetching {} with {}", listed(pins), self.installer.name()));
        Ok(self.installer.stage(&wheels_of(pins, false), prefix, self.fixer.options.offline)?)
    }

    pub(super) fn put_ordinary(&mut self, work: &mut Work, requirements: &[Requirement]) -> Result<(), RepairError> {
        let mut searched = Vec::new();
        loop {
            let pins = self.settle(work, requirements, self.with_dependencies)?;
            if pins.is_empty() {
                return Ok(());
            }
            let chosen_for = package_folders(&self.python.site);
            let staged = self.stage_pins(&pins, &work.journal.staging()?)?;
            let Some(misfit) = judge::misfit(self, &staged, None)? else {
                return self.adopt(work, &staged, &chosen_for);
            };
            if searched.contains(&misfit.package) {
                return Err(RepairError::Declined(misfit.to_string()));
            }
            let named = requirements.iter().find(|it| it.name.as_ref() == misfit.package).cloned();
            let search = Search::after_misfit(self, named.or(parse_requirement(&misfit.package)), &misfit)?;
            work.agree(&[], &Proposal::of(search.actions.clone()))?;
            search.run(self, work)?;
            searched.push(misfit.package);
        }
    }

    /// Takes all that is staged.
    pub(super) fn adopt(
        &mut self,
        work: &mut Work,
        staged: &Path,
        chosen_for: &std::collections::BTreeSet<String>,
    ) -> Result<(), RepairError> {
        let packages = Packages::list(self.fixer.host, &[staged.into()]);
        let installs = packages.all.iter().filter_map(|it| cudamend_core::install::Install::from_users_index(&it.name));
        let taken =
            work.adopt(&PackageChange::installing(installs), staged, chosen_for, &|name| self.must_stay(name))?;
        self.note_changes(taken)
    }
}
