//! From uv's last answer to the plan: the project's hashes are applied, and each move is named with its reason.

use cudamend_core::listed;
use cudamend_diagnosis::project::{Basis, Change, Mending};
use cudamend_installer::{ResolveRequest, ResolvedPackage, ResolvedSet};

use super::request::ALWAYS_TODAYS;
use super::{Addition, Draft, Resolver, describe_broken};
use crate::date::day_of;
use crate::{Package, Plan, SetupError};

impl Resolver<'_> {
    /// Keeps only the files that the project's hashes admit.
    fn apply_hashes(&self, set: &mut ResolvedSet, mending: &Mending) -> Result<(), SetupError> {
        let locks = self.binding_locks(mending);
        for package in set.packages.iter_mut().filter(|package| !package.is_installed()) {
            let version = package.version.clone();
            let needs = mending.wanted.needs.iter().filter(|it| it.name == package.name && it.range.contains(&version));
            let locked = locks.get(package.name.as_str()).filter(|locked| locked.version == version);
            let stated = needs.map(|need| (&need.hashes, need.location()));
            let stated: Vec<_> = stated.chain(locked.map(|locked| (&locked.hashes, &locked.location))).collect();
            for (hashes, location) in stated.into_iter().filter(|(hashes, _)| !hashes.is_empty()) {
                if !package.keep_files_with(hashes) {
                    return Err(SetupError::Declined(format!(
                        "{location}: no file of {} {version} for this platform has a hash that is stated here",
                        package.name
                    )));
                }
            }
        }
        Ok(())
    }

    /// Why a package is younger than the project, or is not the locked one.
    fn forced(&self, package: &ResolvedPackage, mending: &Mending, request: &ResolveRequest) -> Option<Change> {
        let name = package.name.as_str();
        let locked = self.locked(&request.python).get(name).copied();
        let left =
            locked.filter(|locked| locked.version.clone().without_local() != package.version.clone().without_local());
        let is_stated = locked.is_some() || self.held_version(name, mending).is_some();
        let is_kept = self.installed.is_shared && self.installed.versions.contains_key(name);
        let is_late = request.as_of.is_some() && package.published() > request.as_of && !is_stated && !is_kept;
        let overridden = self.moves.overridden.get(name).map(|(_, reason)| reason).filter(|it| !it.is_empty());
        let is_named = mending.changes.iter().any(|change| change.name == name) || name == ALWAYS_TODAYS;
        if is_named || !(is_late || left.is_some() || overridden.is_some()) {
            return None;
        }
        let of_stack = || {
            self.floors.as_ref()?.1.get(name)?;
            Some(format!("for {}", listed(mending.wanted.stack.iter().take(1).map(|install| install.name()))))
        };
        let reason = overridden.or(self.moves.later.get(name).map(|(_, reason)| reason)).cloned().or_else(of_stack);
        Some(Change {
            name: name.to_owned(),
            from: left.map(|locked| locked.version.to_string()),
            to: Some(package.version.to_string()),
            reason: reason.unwrap_or("the project's own requirements ask for it".to_owned()),
            location: left.map(|locked| locked.location.clone()),
        })
    }

    pub(super) fn plan(&mut self, draft: Draft) -> Result<Plan, SetupError> {
        let Draft { mending, request, mut set, sources: others, broken } = draft;
        self.apply_hashes(&mut set, &mending)?;
        let unbuilt = set.packages.iter().filter(|package| !package.has_wheel());
        let mut sources = unbuilt.map(|package| self.release(&request, package)).collect::<Result<Vec<_>, _>>()?;
        sources.extend(others);

        let forced: Vec<_> = set.packages.iter().filter_map(|it| self.forced(it, &mending, &request)).collect();
        let locks = self.binding_locks(&mending);
        let package = |package: &ResolvedPackage| {
            let name = package.name.as_str();
            let basis = match () {
                () if mending.changes.iter().chain(&forced).any(|change| change.name == name) => Basis::Moved,
                () if self.moves.held_back.contains_key(name) => Basis::Moved,
                () if mending.wanted.needs.iter().any(|need| need.name == name && need.is_pin()) => Basis::Pinned,
                () if locks.contains_key(name) => Basis::Locked,
                () => Basis::Resolved,
            };
            let published = package.published().map(|time| day_of(time).to_string());
            Package { name: name.to_owned(), version: package.version.to_string(), basis, published }
        };
        let implied = self.project.needs().filter(|need| need.is_implied() && set.get(&need.name).is_some());
        let implied = implied.map(|need| Addition::of_import(need.name.clone(), String::new(), need.location()));
        let added = implied.chain(self.additions.iter().cloned()).map(|addition| Change {
            name: addition.name.clone(),
            from: None,
            to: Some(set.get(&addition.name).map_or("from git".to_owned(), |package| package.version.to_string())),
            reason: addition.reason.clone(),
            location: addition.location.clone(),
        });

        let mut notes = self.notes.clone();
        let undatable = listed(self.undatable.iter().filter(|name| set.get(name).is_some()));
        notes.extend(
            (!undatable.is_empty())
                .then(|| format!("the index gives no upload times for {undatable}, so the date does not apply there")),
        );
        let version_of = |name: &str| Some(set.get(name)?.version.to_string());
        let held_back = self.moves.held_back.iter();
        notes.extend(
            held_back
                .filter_map(|(name, (_, why))| Some(format!("{name} stays at {}, since {why}", version_of(name)?))),
        );
        notes.extend(describe_broken(&broken, version_of));
        let (packages, added) = (set.packages.iter().map(package).collect(), added.collect());
        Ok(Plan { mending, packages, forced, added, notes, request, set, sources, broken })
    }
}
