//! The versions that a project's pins and its lock state, and those that uv has given. Nothing is resolved here: an open
//! range that uv has not been asked about is only assumed, and a package that no line names is unknown.

use cudamend_core::requirement::range_of;
use cudamend_packages::releases;
use cudamend_project::{Locked, Need, Origin, Project, Step, Tool};
use pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment};

use super::conda::CondaLookup;
use super::newer::PackageRequest;
use super::offers::{Lookup, Offer, Shelf, cuda_of_tag, is_on_pytorchs_index, local_tag, release_of};
use super::pick::{Basis, Limit, Obstacle, Pick, Resolution, Via};
use super::tables::{self, pip_name};
use super::{Setting, locks};

/// One run of the project's installer.
pub(super) struct StepReader<'a, 'p> {
    project: &'p Project,
    step: &'p Step,
    setting: &'a Setting,
    markers: &'a MarkerEnvironment,
    before: &'a Resolution<'p>,
    /// Those that apply to the platform and the Python.
    needs: Vec<&'p Need>,
    limits: Vec<Limit<'p>>,
    picks: Vec<Pick<'p>>,
    obstacles: Vec<Obstacle<'p>>,
}

fn names_exactly(range: &VersionSpecifiers) -> impl Iterator<Item = &Version> {
    let is_exact = |operator: &Operator| matches!(operator, Operator::Equal | Operator::ExactEqual);
    range.iter().filter(move |limit| is_exact(limit.operator())).map(|limit| limit.version())
}

fn is_for_gpu(name: &str) -> bool {
    tables::package(name).is_some_and(|package| !package.is_ordinary())
}

impl<'a, 'p> StepReader<'a, 'p> {
    pub fn new(
        project: &'p Project,
        step: &'p Step,
        setting: &'a Setting,
        markers: &'a MarkerEnvironment,
        before: &'a Resolution<'p>,
    ) -> Self {
        let extras: Vec<ExtraName> = project.parts.extras.iter().filter_map(|extra| extra.parse().ok()).collect();
        let needs: Vec<_> = step.needs.iter().filter(|need| need.marker.evaluate(markers, &extras)).collect();
        let mut reader = Self {
            project,
            step,
            setting,
            markers,
            before,
            needs,
            limits: Vec::new(),
            picks: Vec::new(),
            obstacles: Vec::new(),
        };
        let counting = reader.needs.iter().filter(|need| need.is_override || !reader.is_overridden(pip_name(need)));
        let limit = |&need: &&'p Need| Limit {
            name: pip_name(need).to_owned(),
            range: need.range.clone(),
            by: None,
            cause: need,
        };
        reader.limits = counting.map(limit).collect();
        reader
    }

    fn is_overridden(&self, name: &str) -> bool {
        self.needs.iter().any(|need| need.is_override && need.name == name)
    }

    fn is_excluded(&self, name: &str) -> bool {
        self.step.excluded(self.markers).any(|excluded| excluded == name)
    }

    /// The environment after this step.
    pub fn read(mut self) -> Resolution<'p> {
        let mut pending = self.named();
        while !pending.is_empty() {
            // A pin may settle another package, and a framework's version decides that of its companions.
            let order = |(name, _): &(String, _)| (!self.is_stated(name), name != "torch");
            let next = (0..pending.len()).min_by_key(|&index| order(&pending[index])).unwrap_or(0);
            let (name, cause) = pending.remove(next);
            let Some(pick) = (!self.is_excluded(&name)).then(|| self.pick(&name, cause)).flatten() else { continue };
            if self.add_limits_of(&pick, cause) && pending.iter().all(|(name, _)| name != "torch") {
                pending.push(("torch".to_owned(), cause));
            }
            self.picks.push(pick);
        }
        let is_outdated = |need: &&Need| {
            !releases::of(pip_name(need)).is_empty()
                && locks::is_outdated(self.project, need, &self.lookup(pip_name(need)))
        };
        let outdates_lock = self.needs.iter().copied().filter(|need| !need.is_constraint).find(is_outdated);
        let mut after = self.before.clone();
        after.outdates_lock = after.outdates_lock.or(outdates_lock);
        after.picks.retain(|old| self.picks.iter().all(|pick| pick.name != old.name));
        after.picks.extend(self.picks);
        after.obstacles.extend(self.obstacles);
        after.needs.extend(self.needs);
        after
    }

    /// The packages with tables that a line, the lock or uv names, each with the requirement that brings it.
    fn named(&self) -> Vec<(String, &'p Need)> {
        let wanted = self.needs.iter().copied().filter(|need| !need.is_constraint);
        let own = wanted
            .clone()
            .filter(|need| !releases::of(pip_name(need)).is_empty() || matches!(need.origin, Origin::Wheel { .. }));
        let is_last = self.project.steps.last().is_some_and(|last| std::ptr::eq(last, self.step));
        let is_new = |name: &&String| is_last && self.before.pick(name).is_none() && !releases::of(name).is_empty();
        let resolved = self.setting.resolving.versions.keys().filter(is_new);
        let all = (own.map(|need| (pip_name(need), need)))
            .chain(locks::brought(self.project, &self.needs, self.markers))
            .chain(resolved.filter_map(|name| Some((name.as_str(), wanted.clone().next()?))));
        let mut seen = std::collections::BTreeSet::new();
        all.filter(|(name, _)| seen.insert(*name)).map(|(name, cause)| (name.to_owned(), cause)).collect()
    }

    fn limits_on(&self, name: &str) -> impl Iterator<Item = &Limit<'p>> + Clone {
        self.limits.iter().filter(move |limit| limit.name == name)
    }

    fn is_stated(&self, name: &str) -> bool {
        self.own_need(name).is_some_and(Need::is_pin)
            || self.limits_on(name).any(|limit| names_exactly(&limit.range).next().is_some())
    }

    /// Notes what a release requires of the others, and says whether it brings a torch that is not picked yet.
    fn add_limits_of(&mut self, pick: &Pick<'p>, cause: &'p Need) -> bool {
        let is_add_on = pick.package().is_some_and(|package| package.needs_torch()) && pick.via == Via::Index;
        let mut has_torch = is_add_on && !self.step.no_dependencies;
        for (name, range) in self.requires(&pick.name, &pick.offer, &pick.extras) {
            let other = self.picks.iter().find(|other| other.name == name);
            has_torch |= name == "torch";
            if !pick.basis.is_stated() || self.is_overridden(&name) || self.step.partly_overridden.contains(&name) {
                continue;
            }
            let clashes = other.is_some_and(|other| {
                other.via != Via::Unknown && other.basis.is_stated() && !range.contains(&other.offer.version)
            });
            self.limits.push(Limit { name: name.clone(), range, by: Some((pick.name.clone(), pick.version())), cause });
            if clashes {
                self.obstacles.push(Obstacle::Clash { limits: self.limits_on(&name).cloned().collect(), name });
            }
        }
        has_torch && pick.name != "torch" && self.picks.iter().all(|other| other.name != "torch")
    }

    fn own_need(&self, name: &str) -> Option<&'p Need> {
        let own = self.needs.iter().copied().filter(|need| pip_name(need) == name);
        own.min_by_key(|need| {
            (matches!(need.origin, Origin::Index(None)), need.extras.is_empty(), !need.is_pin(), need.is_constraint)
        })
    }

    fn lookup(&self, name: &str) -> Lookup<'p> {
        let own = self.needs.iter().filter(|need| pip_name(need) == name);
        let named =
            own.clone().find_map(|need| if let Origin::Index(named) = &need.origin { named.as_deref() } else { None });
        let locked = self.project.lock.iter().flat_map(|lock| &lock.packages).filter(|locked| locked.name == name);
        Lookup {
            name: name.to_owned(),
            step: self.step,
            named,
            platform: self.setting.machine.platform,
            python: self.before.python,
            tagged: locked.map(|locked| &locked.version).filter(|version| version.is_local()).cloned().collect(),
        }
    }

    /// Best first: what is locked, then the installer's own order.
    fn offers(&self, name: &str) -> Vec<Offer<'p>> {
        let (need, python, machine) = (self.own_need(name), self.before.python, &self.setting.machine);
        let mut offers = match need.map(|need| &need.origin) {
            Some(Origin::Wheel { file, .. }) => vec![locks::offer_of_wheel(file)],
            Some(Origin::Remote(_) | Origin::Folder { .. }) => Vec::new(),
            _ if self.step.tool == Tool::Conda => {
                CondaLookup { name, need, step: self.step, needs: &self.needs, machine, python }.offers()
            }
            _ => self.lookup(name).offers(),
        };
        if let Some(locked) = self.locked(name) {
            locks::prefer(locked, &mut offers);
        }
        offers
    }

    fn locked(&self, name: &str) -> Option<&'p Locked> {
        locks::entry(self.project, self.own_need(name), &self.lookup(name), self.markers)
    }

    /// Each package with a table that an offer requires, with its range.
    fn requires(&self, name: &str, offer: &Offer, extras: &[String]) -> Vec<(String, VersionSpecifiers)> {
        let Some(release) = offer.release.filter(|_| !self.step.no_dependencies) else { return Vec::new() };
        let (is_conda, extras): (_, Vec<ExtraName>) =
            (self.step.tool == Tool::Conda, extras.iter().filter_map(|extra| extra.parse().ok()).collect());
        let is_installed =
            self.before.pick(name).is_some_and(|pick| pick.offer.version == offer.version && pick.via != Via::Index);
        // The table holds what the wheel on the usual index requires, and other builds have other libraries.
        let has_own_triton = is_conda || is_installed || offer.is_cpu;
        let has_own_libraries = has_own_triton || (name == "torch" && offer.cuda != release.usual_cuda());
        let applies = |other: &str| match other {
            "triton" if has_own_triton => false,
            _ if tables::is_library_wheel(other) && has_own_libraries => false,
            _ => !is_conda || is_on_pytorchs_index(name) || ["torch", "numpy"].contains(&other),
        };
        let all = release.requires().iter().filter(|need| need.evaluate_markers(self.markers, &extras));
        all.filter(|need| applies(need.name.as_ref())).map(|need| (need.name.to_string(), range_of(need))).collect()
    }

    fn via(&self, name: &str) -> Via<'p> {
        match self.own_need(name).map(|need| &need.origin) {
            Some(Origin::Wheel { file, .. }) => Via::File(file),
            Some(Origin::Remote(_) | Origin::Folder { .. }) => Via::Unknown,
            _ if self.step.tool == Tool::Conda => Via::Conda,
            _ if self.lookup(name).shelves().iter().any(|(shelf, _)| *shelf == Shelf::Unknown) => Via::Unknown,
            _ => Via::Index,
        }
    }

    /// What an earlier step has installed, if this one leaves it.
    fn still_installed(&self, name: &str, cause: &'p Need) -> Option<Pick<'p>> {
        let (installed, need) = (self.before.pick(name)?, self.own_need(name));
        let is_replaced = need
            .is_some_and(|need| self.step.upgrades || !matches!(need.origin, Origin::Index(_) | Origin::Conda { .. }));
        let will_do = self.limits_on(name).all(|limit| limit.range.contains(&installed.offer.version));
        let (need, cause) = (installed.need.or(need), installed.cause.or(Some(cause)));
        (will_do && !is_replaced).then(|| Pick { need, cause, ..installed.clone() })
    }

    /// The lock's entry for a package, unless the project's requirements have left it behind.
    fn binding_lock(&self, name: &str) -> Option<&'p Locked> {
        let is_outdated =
            |need: &&Need| pip_name(need) == name && locks::is_outdated(self.project, need, &self.lookup(name));
        let is_allowed = |locked: &&Locked| self.limits_on(name).all(|limit| limit.range.contains(&locked.version));
        self.locked(name).filter(is_allowed).filter(|_| !self.needs.iter().any(is_outdated))
    }

    /// The newest offer at the project's date that goes with the packages that are picked already.
    fn assumed<'o>(&self, name: &str, allowed: &[&'o Offer<'p>]) -> Option<&'o Offer<'p>> {
        let is_published = |offer: &Offer| {
            let day = self.setting.resolving.as_of.map(|date| date.as_second() / 86_400);
            offer.release.zip(day).is_none_or(|(release, day)| i64::from(release.day) <= day)
        };
        let fits = |offer: &Offer| {
            let is_met = |(other, range): (String, VersionSpecifiers)| {
                let picked = self.picks.iter().chain(&self.before.picks).find(|pick| pick.name == other);
                picked.is_none_or(|pick| pick.via == Via::Unknown || range.contains(&pick.offer.version))
            };
            self.requires(name, offer, &[]).into_iter().all(is_met)
        };
        let mut fitting = allowed.iter().filter(|offer| fits(offer));
        let takes_oldest = match self.project.uv_setting("resolution").as_deref() {
            Some("lowest-direct") => self.own_need(name).is_some(),
            strategy => strategy == Some("lowest"),
        };
        if takes_oldest {
            return fitting.min_by_key(|offer| offer.version.clone().without_local()).copied();
        }
        fitting.clone().find(|offer| is_published(offer)).or(fitting.next_back()).or(allowed.first()).copied()
    }

    /// Whether the installer may take a release or a build that the tables lack, in place of `chosen`.
    fn may_get_newer(&self, name: &str, limits: &[Limit<'p>], basis: Basis, chosen: Option<&Offer>) -> bool {
        let Some(package) = tables::package(name).filter(|package| !package.is_ordinary()) else { return false };
        let request =
            PackageRequest { package, lookup: self.lookup(name), ranges: limits.iter().map(|it| &it.range).collect() };
        let is_tied = |other: &Pick| {
            other.package().is_some_and(|theirs| match name {
                "torch" => theirs.needs_torch(),
                _ => theirs.name == "torch" && package.needs_torch(),
            })
        };
        let follows_newer =
            self.picks.iter().chain(&self.before.picks).any(|it| it.is_newer_than_tables && is_tied(it));
        let has_newer_gpu = self.setting.machine.gpus.iter().any(|&gpu| cudamend_plan::is_newer_gpu(gpu));
        match (basis, chosen) {
            (Basis::Resolved, _) => {
                self.setting.resolving.versions.get(name).is_some_and(|version| package.is_newer_than_tables(version))
            }
            (Basis::Locked, Some(_)) => false,
            _ if request.names_newer_index(chosen) => true,
            (_, None) => request.may_be_met_later(),
            (Basis::Assumed, _) => follows_newer || (has_newer_gpu && request.takes_later_releases()),
            _ => false,
        }
    }

    /// `None` for an ordinary package whose version nothing states.
    fn pick(&mut self, name: &str, cause: &'p Need) -> Option<Pick<'p>> {
        if let Some(installed) = self.still_installed(name, cause) {
            return Some(installed);
        }
        let (offers, need, mut via) = (self.offers(name), self.own_need(name), self.via(name));
        let mut limits: Vec<_> = self.limits_on(name).cloned().collect();
        let locked = self.binding_lock(name);
        if let Some(locked) = locked.filter(|_| via == Via::Index) {
            let range = VersionSpecifier::equals_version(locked.version.clone()).into();
            limits.push(Limit { name: name.to_owned(), range, by: None, cause });
        }
        let is_named = limits.iter().any(|limit| names_exactly(&limit.range).next().is_some());
        let is_allowed = |offer: &&Offer| {
            let is_hidden = offer.release.is_some_and(|release| release.is_yanked) || offer.version.any_prerelease();
            (is_named || !is_hidden) && limits.iter().all(|limit| limit.range.contains(&offer.version))
        };
        let allowed: Vec<_> = offers.iter().filter(is_allowed).collect();
        let public = |offer: &Offer| offer.version.clone().without_local();
        let is_capped = releases::of(name)
            .last()
            .is_some_and(|newest| limits.iter().any(|limit| !limit.range.contains(&newest.version)));
        let is_sole = is_capped && allowed.iter().all(|offer| public(offer) == public(allowed[0]));
        let resolved = self.setting.resolving.versions.get(name).filter(|version| {
            !is_named && limits.iter().all(|limit| limit.range.contains(version)) && !matches!(via, Via::File(_))
        });

        let (basis, chosen) = match resolved {
            _ if locked.is_some() && need.is_none_or(|need| !need.is_pin()) => {
                (Basis::Locked, allowed.first().copied())
            }
            // A tagged build is one that the environment holds, or that an index of the project's own has given.
            Some(version) if version.is_local() => {
                (Basis::Resolved, allowed.iter().copied().find(|it| it.version == *version))
            }
            Some(version) => (Basis::Resolved, allowed.iter().copied().find(|offer| public(offer) == *version)),
            None if self.is_stated(name) || is_sole => (Basis::Pinned, allowed.first().copied()),
            None if is_for_gpu(name) => (Basis::Assumed, self.assumed(name, &allowed)),
            None => return None,
        };
        let is_newer_than_tables = via == Via::Index && self.may_get_newer(name, &limits, basis, chosen);
        via = if is_newer_than_tables { Via::Unknown } else { via };
        let offer = match (chosen, resolved) {
            (Some(offer), _) => offer.clone(),
            (None, Some(version)) if basis == Basis::Resolved => {
                let cuda = local_tag(version).and_then(|tag| cuda_of_tag(&tag));
                let release = cuda.and_then(|_| release_of(name, version));
                via = if release.is_none() { Via::Unknown } else { via };
                Offer { cuda, ..Offer::plain(version.clone(), release) }
            }
            (None, _) => {
                let (offer, obstacle) = self.stand_in(name, limits, need.unwrap_or(cause), &offers);
                via = if obstacle.is_none() { Via::Unknown } else { via };
                self.obstacles.extend(obstacle.filter(|_| via != Via::Unknown));
                offer
            }
        };
        let locked = self.locked(name).filter(|locked| locked.version.clone().without_local() == public(&offer));
        let blamed = locked.filter(|_| need.is_none_or(|need| !need.is_pin()));
        let location = blamed.map_or(need.unwrap_or(cause).location(), |locked| &locked.location).clone();
        let own = self.needs.iter().filter(|need| pip_name(need) == name);
        let extras = own.flat_map(|need| need.extras.clone()).collect();
        let cause = need.or(Some(cause));
        Some(Pick {
            name: name.to_owned(),
            offer,
            extras,
            via,
            basis,
            is_capped,
            is_newer_than_tables,
            need,
            cause,
            locked,
            location,
        })
    }

    /// The version that was meant where none can be had, and why. No reason is given where the tables cannot tell.
    fn stand_in(
        &self,
        name: &str,
        limits: Vec<Limit<'p>>,
        cause: &'p Need,
        offers: &[Offer<'p>],
    ) -> (Offer<'p>, Option<Obstacle<'p>>) {
        let can_be_met = |limit: &Limit| offers.iter().any(|offer| limit.range.contains(&offer.version));
        if limits.len() > 1 && limits.iter().all(can_be_met) {
            let meant = offers.iter().find(|offer| limits[0].range.contains(&offer.version)).unwrap_or(&offers[0]);
            return (meant.clone(), Some(Obstacle::Clash { name: name.to_owned(), limits }));
        }
        let unmet = limits
            .iter()
            .find(|limit| !can_be_met(limit))
            .map(|limit| limit.range.clone())
            .unwrap_or_else(VersionSpecifiers::empty);
        let exact = names_exactly(&unmet).next().cloned();
        let in_table = releases::of(name)
            .iter()
            .rfind(|release| unmet.contains(&release.version))
            .map(|release| release.version.clone());
        let version =
            exact.or(in_table).or(unmet.first().map(|limit| limit.version().clone())).unwrap_or(Version::new([0]));
        let (release, table) = (release_of(name, &version), releases::of(name));
        let is_gap = tables::package(name).is_some_and(|package| package.is_framework() || package.is_companion())
            && version.is_stable()
            && table
                .first()
                .zip(table.last())
                .is_some_and(|(first, last)| first.version < version && version < last.version);
        // Only PyTorch's index has a table of its tagged builds.
        let may_be_elsewhere = version.is_local() && !is_on_pytorchs_index(name) && !self.step.indexes.is_empty();
        let is_sure = self.step.tool != Tool::Conda && (release.is_some() || is_gap) && !may_be_elsewhere;
        let cuda = local_tag(&version).and_then(|tag| cuda_of_tag(&tag));
        (
            Offer { cuda, ..Offer::plain(version, release) },
            is_sure.then(|| Obstacle::Absent { name: name.to_owned(), limits, cause }),
        )
    }
}
