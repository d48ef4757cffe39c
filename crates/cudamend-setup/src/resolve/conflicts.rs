//! What gives way when uv finds no solution. Only what cudamend has imposed does: its date, its Python, its GPU builds
//! and its own moves. A clash among the project's own requirements is reported in uv's words.

use cudamend_core::listed;
use cudamend_diagnosis::project::Mending;
use cudamend_installer::{Conflict, ResolveRequest};
use cudamend_project::Need;
use jiff::{SignedDuration, Timestamp};

use super::Resolver;
use super::request::exact_version;
use crate::SetupError;

/// The first step past the project's date. Each further one is twice as long.
const FIRST_STEP: SignedDuration = SignedDuration::from_hours(24 * 45);

/// pip 20.3, of 2020-11-30.
const FIRST_STRICT_PIP: Timestamp = Timestamp::constant(1_606_694_400, 0);

fn is_for_gpu(name: &str) -> bool {
    cudamend_packages::known::package(name).is_some_and(|package| !package.is_ordinary())
}

impl Resolver<'_> {
    pub(super) fn ease(
        &mut self,
        conflict: Conflict,
        request: &ResolveRequest,
        mending: &Mending,
    ) -> Result<(), SetupError> {
        let lacking = conflict.without_files();
        let is_framework = |name: &&str| cudamend_packages::known::package(name).is_some_and(|it| it.is_framework());
        let has_changed = !conflict.is_inconclusive()
            && ((lacking.iter().any(is_framework) && self.assume())
                || self.give_up_wheels(&conflict)
                || self.supply_wheels(&lacking, request, mending)?
                || self.meet_floors(&conflict, mending)
                || self.go_past_date(&conflict, request)
                || self.follow_moves(&conflict, request, mending)?
                || self.loosen_condas(&conflict, mending)
                || self.keep_last_pins(&conflict, mending)
                || self.prefer_entry_file(&conflict, mending)
                || self.assume());
        has_changed.then_some(()).ok_or(SetupError::NoSolution(conflict))
    }

    /// The project cannot be resolved as it is, so the tables' word must do for the GPU packages that it would get.
    fn assume(&mut self) -> bool {
        std::mem::replace(&mut self.setting.resolving.asks_uv, false)
    }

    /// A package that was to come as a wheel is built after all, where another's range admits no release with one.
    fn give_up_wheels(&mut self, conflict: &Conflict) -> bool {
        let names = conflict.barred_from_building();
        let names: Vec<_> = names.into_iter().filter(|name| self.moves.only_wheels.remove(*name)).collect();
        names.iter().for_each(|name| drop(self.moves.later.remove(*name)));
        !names.is_empty()
    }

    fn supply_wheels(
        &mut self,
        names: &[&str],
        request: &ResolveRequest,
        mending: &Mending,
    ) -> Result<bool, SetupError> {
        let is_chosen = |name: &str| mending.wanted.stack.iter().any(|install| install.name() == name);
        for name in names.iter().filter(|name| !is_chosen(name)) {
            let oldest = mending.wanted.needs.iter().filter(|need| need.name == *name).find_map(|need| {
                let is_lower =
                    |limit: &&pep440_rs::VersionSpecifier| !limit.operator().to_string().starts_with(['<', '!']);
                need.range.iter().find(is_lower).map(|limit| limit.version().clone())
            });
            if self.find_wheel(name, oldest.as_ref(), request, mending)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What a GPU build needs outranks a pin or another package's cap.
    fn meet_floors(&mut self, conflict: &Conflict, mending: &Mending) -> bool {
        let floors = self.floors.as_ref().map(|(_, floors)| floors.clone()).unwrap_or_default();
        let is_chosen = |name: &str| mending.wanted.stack.iter().any(|install| install.name() == name);
        for build in floors.packages.iter().filter(|it| is_chosen(&it.name) || cudamend_repair::is_cuda(&it.name)) {
            let needed = conflict.needed_by(&build.name).into_iter().filter_map(|name| floors.get(name));
            if let Some(floor) =
                needed.into_iter().find(|it| !is_chosen(&it.name) && !self.moves.overridden.contains_key(&it.name))
            {
                self.force(&floor.name, floor.version.clone(), format!("for {} {}", build.name, build.version));
                return true;
            }
        }
        false
    }

    fn go_past_date(&mut self, conflict: &Conflict, request: &ResolveRequest) -> bool {
        let (Some(as_of), mut has_changed) = (request.as_of, false) else { return false };
        for name in conflict.too_new() {
            let Some(present) = request.package_dates.get(name).copied().unwrap_or(Some(as_of)) else { continue };
            let next = present.checked_add(as_of.duration_until(present).max(FIRST_STEP)).ok();
            let reason = "no release from the project's date is compatible with the other packages".to_owned();
            self.moves.later.insert(name.to_owned(), (next.filter(|next| *next < Timestamp::now()), reason));
            has_changed = true;
        }
        has_changed
    }

    /// Sets aside the range of the first requirement that takes part and passes `is_weak`.
    fn loosen(&mut self, conflict: &Conflict, mending: &Mending, why: &str, is_weak: impl Fn(&Need) -> bool) -> bool {
        let mut needs =
            mending.wanted.needs.iter().filter(|it| conflict.names(&it.name) && !it.range.is_empty() && is_weak(it));
        let key = |need: &Need| (need.name.clone(), need.location().file.clone());
        let Some(need) = needs.rfind(|need| !self.moves.loosened.contains(&key(need))) else { return false };
        self.moves.loosened.insert(key(need));
        self.note(format!("{}: {}{} is set aside, since {why}", need.location(), need.name, need.range));
        true
    }

    /// conda's releases do not all exist on the usual index, and need other versions of each other there.
    fn loosen_condas(&mut self, conflict: &Conflict, mending: &Mending) -> bool {
        let why = "conda's version cannot be had from the usual index";
        self.loosen(conflict, mending, why, |need| mending.wanted.from_conda.contains(&need.name))
    }

    /// People install from the requirements file, so a `setup.py` beside it may have gone stale unnoticed.
    fn prefer_entry_file(&mut self, conflict: &Conflict, mending: &Mending) -> bool {
        let entry = self.project.entry.as_str();
        let is_of_package = |file: &str| ["setup.py", "setup.cfg", "pyproject.toml"].contains(&file);
        let pins_of_entry = |name: &str| {
            mending.wanted.needs.iter().any(|it| it.name == name && it.location().file == entry && it.is_pin())
        };
        let is_weak =
            |need: &Need| !is_of_package(entry) && is_of_package(&need.location().file) && need.hashes.is_empty();
        let why = format!("it does not go with {entry}");
        self.loosen(conflict, mending, &why, |need| is_weak(need) && !pins_of_entry(&need.name))
            || self.loosen(conflict, mending, &why, is_weak)
    }

    /// A package that had to move takes its own dependencies along, and outranks the caps that others put on it.
    fn follow_moves(
        &mut self,
        conflict: &Conflict,
        request: &ResolveRequest,
        mending: &Mending,
    ) -> Result<bool, SetupError> {
        let moved =
            mending.changes.iter().filter_map(|change| Some((change.name.clone(), change.to.as_ref()?.parse().ok()?)));
        let forced = self.moves.overridden.iter().map(|(name, (version, _))| (name.clone(), version.clone()));
        let moved: Vec<(String, pep440_rs::Version)> =
            moved.chain(forced).filter(|(name, _)| conflict.names(name)).collect();
        for (name, version) in moved {
            let is_free = |name: &&str| !self.moves.overridden.contains_key(*name) && !is_for_gpu(name);
            let needed: Vec<_> = conflict.needed_by(&name).into_iter().filter(is_free).collect();
            if let Some(floor) = self.floor_under(request, &format!("{name}=={version}"), &needed)? {
                self.force(&floor.name, floor.version, format!("for {name} {version}"));
                return Ok(true);
            }
            if is_free(&name.as_str()) {
                let reason = mending.changes.iter().find(|change| change.name == name).map(|it| it.reason.clone());
                self.moves.overridden.insert(name, (version, reason.unwrap_or_default()));
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// pip, run once for each of several steps, lets a later step break what an earlier one installed. Until the end of
    /// 2020 it let any pin do that.
    fn keep_last_pins(&mut self, conflict: &Conflict, mending: &Mending) -> bool {
        let step_of =
            |name: &str| self.project.steps.iter().rposition(|step| step.needs.iter().any(|it| it.name == name));
        let named: Vec<_> = mending.wanted.needs.iter().filter(|need| conflict.names(&need.name)).collect();
        let first = named.iter().filter_map(|need| step_of(&need.name)).min();
        let is_of_old_pip = self.setting.resolving.as_of.is_some_and(|date| date < FIRST_STRICT_PIP);
        let outranks = |need: &Need| step_of(&need.name) > first || (is_of_old_pip && conflict.is_needed(&need.name));
        let later = named.iter().filter(|need| outranks(need) && !self.moves.overridden.contains_key(&need.name));
        let Some((need, version)) = later.into_iter().find_map(|need| Some((need, exact_version(need)?))) else {
            return false;
        };
        self.moves.overridden.insert(need.name.clone(), (version.clone(), String::new()));
        self.moves.as_with_pip.insert(need.name.clone());
        let others = listed(named.iter().filter(|other| other.name != need.name).map(|other| &other.name));
        self.note(format!(
            "{}: {} {version} outranks what {others} asks for, as it did with pip",
            need.location(),
            need.name
        ));
        true
    }
}
