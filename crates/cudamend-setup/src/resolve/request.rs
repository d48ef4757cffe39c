//! The question for uv: the project's own word, the GPU builds, and the moves that have proved necessary.

use std::collections::BTreeMap;

use cudamend_core::install::{Install, PyTorchIndex, Source as InstallSource};
use cudamend_core::requirement::{markers, range_of};
use cudamend_core::{Version as Series, distinct};
use cudamend_diagnosis::project::{Mending, Wanted};
use cudamend_installer::{Answer, InstalledRelease, Metadata, Preference, ResolveRequest, ResolvedSet};
use cudamend_project::{Locked, Manager, Need, Origin};
use cudamend_repair::is_cuda;
use pep508_rs::MarkerEnvironment;

use super::{Installed, Resolver, nearest_in};
use crate::SetupError;
use crate::source::Source;

/// Certificates expire, so an old release of this is of no use.
pub(super) const ALWAYS_TODAYS: &str = "certifi";

/// The one version that a requirement allows, if it names one.
pub(super) fn exact_version(need: &Need) -> Option<&pep440_rs::Version> {
    use pep440_rs::Operator::{Equal, ExactEqual};
    need.range.iter().find(|limit| matches!(limit.operator(), Equal | ExactEqual)).map(|limit| limit.version())
}

fn lines(installs: &[Install]) -> Vec<String> {
    installs.iter().map(ToString::to_string).collect()
}

impl<'a> Resolver<'a> {
    pub(crate) fn markers(&self, python: &Series) -> Option<MarkerEnvironment> {
        markers(self.platform(), &Series::new(&[3, python.minor(), 99]))
    }

    /// A Dockerfile's set is for Linux.
    fn platform(&self) -> cudamend_core::Platform {
        let mut platform = self.setting.machine.platform;
        if let Some(image) = &self.project.image {
            (platform.os, platform.arch) = (cudamend_core::Os::Linux, image.arch.unwrap_or(platform.arch));
        }
        platform
    }

    /// The lock's entries for this platform and this Python.
    pub(super) fn locked(&self, python: &Series) -> BTreeMap<&'a str, &'a Locked> {
        let (markers, mut entries) = (self.markers(python), BTreeMap::<_, Vec<_>>::new());
        let applies = |locked: &&Locked| {
            locked.conda_build.is_none()
                && !locked.is_local
                && markers.as_ref().is_some_and(|it| locked.marker.evaluate(it, &[]))
        };
        for locked in self.project.lock.iter().flat_map(|lock| &lock.packages).filter(applies) {
            entries.entry(locked.name.as_str()).or_default().push(locked);
        }
        // Builds of one version for several extras differ in their tag, and the rules choose among those.
        let is_one_version = |all: &[&Locked]| all.iter().all(|locked| locked.version == all[0].version);
        entries.into_iter().filter(|(_, all)| is_one_version(all)).map(|(name, all)| (name, all[0])).collect()
    }

    /// The lock's entries that nothing has moved.
    pub(super) fn binding_locks(&self, mending: &Mending) -> BTreeMap<&'a str, &'a Locked> {
        let (mut locks, floors) = (self.locked(&mending.selection.python), self.floors.as_ref().map(|(_, it)| it));
        let has_moved = |name: &str| mending.changes.iter().any(|change| change.name == name);
        let stack_moves = mending.wanted.stack.iter().any(|install| has_moved(install.name()));
        locks.retain(|&name, locked| {
            let floor = floors.and_then(|floors| floors.get(name)).filter(|_| stack_moves);
            let is_outgrown = floor.is_some_and(|floor| is_cuda(name) || locked.version < floor.version);
            let mut needs = mending.wanted.needs.iter().filter(|need| need.name == name);
            let public = locked.version.clone().without_local();
            let is_stale = match needs.clone().find(|need| need.is_override) {
                Some(need) => !need.range.contains(&locked.version),
                None => needs.any(|need| !need.range.contains(&locked.version) && !need.range.contains(&public)),
            };
            let is_released = self.moves.overridden.contains_key(name) || self.moves.later.contains_key(name);
            !(has_moved(name) || is_outgrown || is_stale || is_released)
        });
        locks
    }

    /// The oldest releases that the GPU builds allow of their dependencies. Only those must go past the date.
    fn find_floors(&mut self, base: &ResolveRequest, wanted: &Wanted) -> Result<(), SetupError> {
        let is_wheel = |install: &&Install| !matches!(install.source, InstallSource::AddOn(_));
        let stack: Vec<_> = wanted.stack.iter().filter(is_wheel).cloned().collect();
        let key = [lines(&stack), vec![base.python.to_string()]].concat();
        if stack.is_empty() || self.floors.as_ref().is_some_and(|(own, _)| *own == key) {
            return Ok(());
        }
        let mut request = ResolveRequest { preference: Preference::Oldest, ..base.about(lines(&stack)) };
        request.only_binary.insert(":all:".to_owned());
        let floors = match self.uv.resolve(&request)? {
            Answer::Resolved(floors) => floors,
            // The whole resolution will name the cause.
            _ => ResolvedSet::default(),
        };
        self.floors = Some((key, floors));
        Ok(())
    }

    fn add_stack(&self, request: &mut ResolveRequest, mending: &Mending) {
        let stack = &mending.wanted.stack;
        request.requirements.extend(lines(stack));
        let is_exact = |install: &&Install| !range_of(&install.requirement).is_empty();
        request.overrides.extend(stack.iter().filter(is_exact).map(ToString::to_string));
        request.package_dates.extend(stack.iter().map(|install| (install.name().to_owned(), None)));
        if stack.is_empty() {
            return;
        }
        let is_unpinned =
            |limit: &Install| mending.wanted.needs.iter().all(|it| it.name != limit.name() || !it.is_pin());
        request.constraints.extend(lines(&Vec::from_iter(mending.selection.limits().into_iter().filter(is_unpinned))));
        for floor in self.floors.iter().flat_map(|(_, floors)| &floors.packages) {
            let published = floor.published().filter(|_| !is_cuda(&floor.name));
            if published.is_none() || published > request.as_of {
                request.package_dates.entry(floor.name.clone()).or_insert(published.map(super::wheels::just_after));
            }
        }
    }

    /// `is_moved` is for a requirement that one of cudamend's overrides takes the place of.
    fn add_need(&self, request: &mut ResolveRequest, need: &Need, is_moved: bool) {
        let mut need = need.clone();
        if self.moves.loosened.contains(&(need.name.clone(), need.location().file.clone())) {
            need.range = pep440_rs::VersionSpecifiers::empty();
        }
        let file = Wanted::place_of(&need, &self.root).and_then(|path| url::Url::from_file_path(path).ok());
        if let Origin::Wheel { address, .. } = &mut need.origin {
            *address = file.map_or_else(|| PyTorchIndex::current().in_place_of(address), String::from);
        }
        let Some(line) = Wanted::line_of(&need) else { return };
        if exact_version(&need).is_some() {
            request.package_dates.insert(need.name.clone(), None);
        }
        match (need.is_override, need.is_constraint) {
            (true, _) if is_moved => {}
            (true, _) => request.overrides.push(line),
            (false, true) => request.constraints.push(line),
            (false, false) => request.requirements.push(line),
        }
    }

    /// What is installed stays where it will do. In the project's own environment the date outranks it.
    fn add_installed(&self, request: &mut ResolveRequest) {
        let Installed { versions, releases, is_shared } = &self.installed;
        // A vendor's own build, as in NVIDIA's images, is on no index, and offline nothing is.
        let is_unpublished = |it: &&InstalledRelease| it.version.is_local() || it.version.any_prerelease();
        let offered = releases.iter().filter(|it| self.offline || (*is_shared && is_unpublished(it)));
        request.installed = offered.filter(|it| versions.contains_key(&it.name)).cloned().collect();
        let mut preferred = BTreeMap::new();
        for release in releases.iter().filter(|it| versions.contains_key(&it.name)) {
            let is_offered = request.installed.contains(release);
            let version = if is_offered { release.version.clone() } else { release.version.clone().without_local() };
            preferred.insert(release.name.clone(), version.to_string());
            if is_offered || *is_shared {
                request.package_dates.insert(release.name.clone(), None);
            }
        }
        if !preferred.is_empty() {
            request.preference = Preference::Versions(preferred);
        }
    }

    /// What the project's installer is told besides its requirements.
    fn base_request(&self, mending: &Mending) -> Result<ResolveRequest, SetupError> {
        let (project, machine) = (self.project, &self.setting.machine);
        let glibc = machine.glibc.clone().filter(|_| project.image.is_none());
        let mut request = ResolveRequest::new(mending.selection.python.clone(), self.platform(), glibc);
        request.indexes = self.indexes(&mending.wanted)?;
        request.no_index = !project.steps.is_empty() && project.steps.iter().all(|step| step.no_index);
        request.falls_through_indexes = project.manager != Manager::Uv;
        request.settings = project.uv_settings.parse().unwrap_or_default();
        request.as_of = self.setting.resolving.as_of;
        request.metadata.clone_from(&self.metadata);
        let markers = self.markers(&mending.selection.python);
        for step in &project.steps {
            request.excluded.extend(markers.iter().flat_map(|markers| step.excluded(markers)).map(str::to_owned));
            request.allows_prereleases |= step.allows_prereleases;
            request.trusted_hosts.extend(step.trusted_hosts.iter().cloned());
            request.only_binary.extend(step.only_binary.iter().cloned());
            request.no_binary.extend(step.no_binary.iter().cloned());
            let alone = step.needs.iter().filter(|need| step.no_dependencies && need.origin == Origin::Index(None));
            let alone =
                alone.filter(|need| !cudamend_packages::known::package(&need.name).is_some_and(|it| it.is_framework()));
            request.metadata.extend(alone.map(|need| Metadata {
                name: need.name.clone(),
                version: None,
                requires: Vec::new(),
            }));
        }
        let included = project.unread.iter().filter_map(|unread| unread.include.as_ref());
        request.requirements.extend(included.map(|address| format!("-r {address}")));
        Ok(request)
    }

    pub(super) fn request(&mut self, mending: &Mending) -> Result<(ResolveRequest, Vec<Source>), SetupError> {
        let mut request = self.base_request(mending)?;
        self.find_floors(&request, &mending.wanted)?;
        self.add_stack(&mut request, mending);
        let locks = self.binding_locks(mending);
        let sources = self.add_sources(&mut request, mending, &locks)?;

        let is_chosen = |name: &str| mending.wanted.stack.iter().any(|install| install.name() == name);
        for need in &mending.wanted.needs {
            self.add_need(&mut request, need, is_chosen(&need.name) || self.moves.overridden.contains_key(&need.name));
        }
        for (name, locked) in locks.into_iter().filter(|(name, _)| !is_chosen(name)) {
            let version = locked.version.clone();
            let is_tagged_alike =
                !version.is_local() || request.indexes.iter().any(|it| Some(&it.url) == locked.source.as_ref());
            match &locked.address {
                Some(address) if address.contains(".whl") => request.constraints.push(format!("{name} @ {address}")),
                Some(_) => {}
                None if is_tagged_alike => request.constraints.push(format!("{name}=={version}")),
                None => request.constraints.push(format!("{name}=={}", version.without_local())),
            }
            request.package_dates.insert(name.to_owned(), None);
        }

        for (name, (date, _)) in &self.moves.later {
            let own = request.package_dates.entry(name.clone()).or_insert(*date);
            *own = own.zip(*date).map(|(own, date)| own.max(date));
        }
        for (name, (version, _)) in self.moves.overridden.iter().filter(|(name, _)| !is_chosen(name)) {
            let extras = distinct(mending.wanted.needs.iter().filter(|it| it.name == *name).flat_map(|it| &it.extras));
            let extras = extras.into_iter().cloned().collect::<Vec<_>>().join(",");
            request.overrides.push(format!("{name}[{extras}]=={version}").replace("[]", ""));
            request.package_dates.insert(name.clone(), None);
        }
        for (name, range) in &self.moves.required {
            let nearest = nearest_in(range).filter(|_| !self.moves.overridden.contains_key(name));
            request.constraints.push(nearest.map_or(format!("{name}{range}"), |version| format!("{name}=={version}")));
        }
        request.constraints.extend(self.moves.held_back.iter().map(|(name, (last, _))| format!("{name}<={last}")));
        request.only_binary.extend(self.moves.only_wheels.iter().cloned());
        request
            .package_dates
            .extend(self.undatable.iter().cloned().chain([ALWAYS_TODAYS.to_owned()]).map(|name| (name, None)));
        self.add_installed(&mut request);
        Ok((request, sources))
    }
}
