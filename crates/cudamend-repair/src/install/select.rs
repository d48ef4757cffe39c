//! From what the user names to the steps that install it. `cudamend-plan` chooses every version that it has a table for.

use cudamend_core::install::{Install, Source};
use cudamend_core::requirement::{parse_requirement, range_of};
use cudamend_core::{Os, Purpose, listed};
use cudamend_diagnosis::action::PackageChange;
use cudamend_diagnosis::rules::swap;
use cudamend_inventory::facts::PythonKind;
use cudamend_packages::known;
use cudamend_packages::package::Package;
use cudamend_plan::{
    Current, Hold, Impasse, InstallTool, Selection, TargetMachine, Wish, are_newer, choose, project_commands,
};
use pep440_rs::Version;
use pep508_rs::Requirement;

use super::{Search, Site, Step, Wanted};
use crate::RepairError;
use crate::needs::meets;

/// How many releases of an add-on are looked at for a wheel before the newest is built.
const RELEASES_TRIED: usize = 6;

fn declined(impasse: &Impasse) -> RepairError {
    RepairError::Declined(
        [impasse.summary.clone()].into_iter().chain(impasse.changes.first().cloned()).collect::<Vec<_>>().join("; "),
    )
}

impl Site<'_> {
    /// The package of a name whose version the tables decide. They know of no add-on's build on Windows.
    pub(super) fn tabled(&self, name: &str) -> Option<&'static Package> {
        let is_chosen = |package: &&Package| {
            !package.is_ordinary()
                && !package.distributions().is_empty()
                && (package.compile.is_none() || self.facts.os() == Os::Linux)
        };
        known::package(name).filter(is_chosen)
    }

    fn current(&self, name: &str) -> Option<Current> {
        let package = known::package(name);
        let is_it = |it: &&cudamend_inventory::facts::Consumer| {
            it.package == name || package.is_some_and(|package| package.name == it.name)
        };
        match self.facts.consumers.iter().find(is_it) {
            Some(consumer) if !consumer.is_add_on => swap::current(consumer),
            _ => swap::followers(&self.facts)
                .into_iter()
                .find_map(|wish| wish.hold.current().cloned().filter(|_| wish.requirement.name.as_ref() == name))
                .or_else(|| Current::new(&self.installed().get(name)?.version, None)),
        }
    }

    fn is_satisfied(&self, requirement: &Requirement) -> bool {
        let (name, installed) = (requirement.name.as_ref(), self.installed());
        let provider = known::package(name).filter(|package| package.name == name && package.is_framework());
        let package = installed
            .get(name)
            .or_else(|| installed.all.iter().find(|it| provider.is_some_and(|p| p.is_provided_by(&it.name))));
        let has_extras = |package| {
            let mut optional =
                self.needs.of(package, &requirement.extras).into_iter().filter(|it| !self.needs.applies(it, &[]));
            optional.all(|needed| installed.get(needed.name.as_ref()).is_some_and(|it| meets(it, &needed)))
        };
        // The usual index's torch has its CUDA in no tag.
        let is_tagged_alike = || {
            let tagged =
                self.current(name).and_then(|it| format!("{}+{}", it.version, it.cuda?.tag()).parse::<Version>().ok());
            tagged.is_some_and(|version| range_of(requirement).contains(&version))
        };
        package.is_some_and(|package| (meets(package, requirement) || is_tagged_alike()) && has_extras(package))
            && !self.is_broken(name)
    }

    pub(crate) fn plan(&mut self, wanted: &[Wanted]) -> Result<Vec<Step>, RepairError> {
        let (mut chosen, mut others, mut direct) = (Vec::new(), Vec::new(), Vec::new());
        for one in cudamend_core::distinct(wanted) {
            match one {
                Wanted::Named(requirement) if !self.needs.applies(requirement, &[]) => {}
                Wanted::Named(requirement) if self.is_satisfied(requirement) => Search::save_kept(self, requirement)?,
                Wanted::Named(requirement) => {
                    let requirement = Requirement { marker: Default::default(), ..requirement.clone() };
                    self.check_may_replace(&requirement)?;
                    if self.tabled(requirement.name.as_ref()).is_some() { &mut chosen } else { &mut others }
                        .push(requirement);
                }
                Wanted::Direct(place) => direct.push(place.clone()),
            }
        }
        self.attempted.extend(wanted.iter().filter_map(Wanted::name).map(str::to_owned));

        let (mut steps, mut compiled) = (Vec::new(), Vec::new());
        if !chosen.is_empty() {
            let selection = self.select(&chosen)?;
            if let Some(change) = self.framework_change(&selection)? {
                let is_compiled =
                    |it: &Requirement| self.tabled(it.name.as_ref()).is_some_and(|it| it.compile.is_some());
                let limits =
                    selection.limits().into_iter().map(|limit| limit.requirement).filter(|_| !others.is_empty());
                let named = chosen
                    .into_iter()
                    .filter(is_compiled)
                    .chain(limits.collect::<Vec<_>>())
                    .chain(others)
                    .map(Wanted::Named);
                let later: Vec<_> = named.chain(direct.into_iter().map(Wanted::Direct)).collect();
                return Ok([Step::Framework(change)]
                    .into_iter()
                    .chain((!later.is_empty()).then_some(Step::Later(later)))
                    .collect());
            }
            for install in selection.changes() {
                let given = chosen.iter().find(|it| it.name == install.requirement.name);
                let search = Step::Search(Box::new(Search::for_chosen(self, &install, given)?));
                if matches!(install.source, Source::AddOn(_)) { &mut compiled } else { &mut steps }.push(search);
            }
            // What is installed and right may still lack an extra.
            others.extend(chosen.into_iter().filter(|it| {
                !it.extras.is_empty() && self.installed().get(it.name.as_ref()).is_some_and(|own| meets(own, it))
            }));
        }
        let (ordinary, special) = self.split_ordinary(others)?;
        if !ordinary.is_empty() {
            let action = self.describe_ordinary(&ordinary)?;
            steps.push(Step::Ordinary(ordinary, action));
        }
        for requirement in special {
            compiled.push(Step::Search(Box::new(Search::for_named(self, &requirement, false)?)));
        }
        for place in direct {
            compiled.push(Step::Search(Box::new(Search::for_direct(self, place)?)));
        }
        Ok(steps.into_iter().chain(compiled).collect())
    }

    /// Refuses early what could not be carried out. An add-on that is named because it is broken may be any version.
    fn check_may_replace(&mut self, requirement: &Requirement) -> Result<(), RepairError> {
        let (name, installed) = (requirement.name.as_ref(), self.installed());
        let Some(package) = installed.get(name).filter(|package| !meets(package, requirement) || self.is_broken(name))
        else {
            return Ok(());
        };
        if package.is_from_conda(self.fixer.host) {
            let line = InstallTool::of(&self.facts).conda_install(&[requirement.to_string()]);
            return Err(RepairError::Declined(format!(
                "conda installed {name}, so it is conda's to change; `cudamend check` gives the line, or try {line}"
            )));
        }
        if self.is_broken(name) && !known::package(name).is_some_and(Package::is_framework) {
            self.held.remove(name);
        }
        Ok(())
    }

    fn wish(&self, requirement: &Requirement) -> Wish {
        let name = requirement.name.as_ref();
        let is_compiled = self.tabled(name).is_some_and(|package| package.compile.is_some());
        let hold = match self.current(name) {
            Some(current) if self.is_broken(name) && !is_compiled => Hold::Replace(current),
            // Compiling the same version again is a change, which `Near` would not count as one.
            Some(_) if self.is_broken(name) => Hold::Newest,
            current => current
                .or(self.near.get(name).cloned().map(|near| Current { cuda: None, ..near }))
                .map_or(Hold::Newest, Hold::Near),
        };
        Wish { requirement: requirement.clone(), hold }
    }

    /// Chooses with PyTorch's index if that can be reached, and else without.
    fn choose_in_reach(&self, wishes: &[Wish]) -> Result<Selection, Impasse> {
        let machine = TargetMachine::of(&self.facts);
        let selection = choose(wishes, &machine, Purpose::Run)?;
        match self.fixer.reaches_pytorch(&selection.changes()) {
            true => Ok(selection),
            false => choose(wishes, &TargetMachine { users_index_only: true, ..machine }, Purpose::Run),
        }
    }

    /// Keeps the installed torch. If nothing goes with it, says which would do.
    fn select(&self, requirements: &[Requirement]) -> Result<Selection, RepairError> {
        let asked: Vec<_> = requirements.iter().map(|requirement| self.wish(requirement)).collect();
        let with_kept = Vec::from_iter(swap::kept_torch(&self.facts).into_iter().chain(asked.clone()));
        if !self.fixer.options.offline && are_newer(&with_kept, &TargetMachine::of(&self.facts)) {
            let (python, progress) = (&self.python, self.fixer.dialogue.progress());
            cudamend_refresh::catch_up(self.fixer.host, &python.executable, python.kind == PythonKind::Uv, &*progress);
        }
        let needs_torch = |wish: &Wish| self.tabled(wish.requirement.name.as_ref()).is_some_and(Package::needs_torch);
        let names_torch =
            requirements.iter().any(|it| known::package(it.name.as_ref()).is_some_and(|it| it.name == "torch"));
        let Some(kept) = swap::kept_torch(&self.facts) else {
            return self.choose_in_reach(&asked).map_err(|it| declined(&it));
        };
        let with_torch = asked.iter().any(needs_torch);
        if !(names_torch || (with_torch && self.is_broken("torch"))) {
            match self.choose_in_reach(&[vec![kept.clone()], asked.clone()].concat()) {
                Ok(selection) => return Ok(selection),
                Err(_) if !with_torch => return self.choose_in_reach(&asked).map_err(|it| declined(&it)),
                Err(_) => {}
            }
        }
        let torch = (!names_torch).then(|| self.wish(&kept.requirement));
        let is_asked = |wish: &Wish| requirements.iter().any(|it| it.name == wish.requirement.name);
        let followers = swap::followers(&self.facts).into_iter().filter(|wish| !is_asked(wish));
        let wishes: Vec<_> = torch.into_iter().chain(asked).chain(followers).collect();
        let selection = self.choose_in_reach(&wishes).map_err(|impasse| declined(&impasse))?;
        let moved = selection.changes().into_iter().find(|install| install.name() == "torch");
        match moved.filter(|_| !names_torch && !self.fixer.options.allow_version_change) {
            Some(torch) => Err(RepairError::Declined(format!(
                "no release of {} works here with the installed {}; with {torch} one would, and --allow-version-change moves to that",
                listed(requirements),
                self.facts.consumer("torch").map(|torch| torch.title()).unwrap_or_default(),
            ))),
            None => Ok(selection),
        }
    }

    /// The part of a selection that must be installed as a whole, if a framework changes.
    fn framework_change(&self, selection: &Selection) -> Result<Option<PackageChange>, RepairError> {
        let changes = selection.changes();
        let is_changed = |name: &str| changes.iter().any(|install| install.name() == name);
        for build in selection.builds.iter().filter(|build| is_changed(build.distribution())) {
            let current = self.current(build.distribution()).filter(|current| current.version != build.version);
            if let Some(current) = current.filter(|_| self.must_stay(build.distribution())) {
                let (name, new) = (build.distribution(), build.pin());
                return Err(RepairError::Declined(format!(
                    "{name} {} is installed; add --allow-version-change to replace it by {new}",
                    current.version
                )));
            }
        }
        let frameworks: Vec<_> = selection.frameworks().filter(|build| is_changed(build.distribution())).collect();
        if frameworks.is_empty() {
            return Ok(None);
        }
        let installed = self.installed();
        let is_needed = |install: &Install| {
            let is_met = install.requirement.extras.is_empty()
                && installed.get(install.name()).is_some_and(|it| meets(it, &install.requirement));
            let is_own_step = matches!(install.source, Source::AddOn(_)) || selection.build_tools().contains(install);
            let is_kept = selection.frameworks().any(|build| build.distribution() == install.name());
            !is_own_step && (is_changed(install.name()) || !(is_met || is_kept))
        };
        let mut install: Vec<_> = selection.installs().into_iter().filter(is_needed).collect();
        let providers = installed
            .all
            .iter()
            .map(|it| &it.name)
            .filter(|name| frameworks.iter().any(|it| it.package.is_provided_by(name)));
        let providers: Vec<_> = providers.cloned().collect();
        if let Some(project) = self.python.project.filter(|_| providers.iter().any(|name| self.held.contains(name))) {
            let tool = InstallTool::of(&self.facts);
            let line = tool.in_one_line(&project_commands(&changes, project, tool.shell));
            return Err(RepairError::Declined(format!(
                "the project's next sync would take this back, so change the project: add --write to `cudamend install --project`, or run {line}"
            )));
        }
        let remove = providers
            .into_iter()
            .filter(|name| !is_changed(name) && install.iter().all(|it| it.name() != name))
            .collect();
        if is_changed("torch") {
            install.extend(swap::add_ons(&self.facts));
        }
        Ok(Some(PackageChange { install, remove, is_swap: true, changes_version: false }))
    }

    /// The releases of a known add-on that go with the installed torch and the GPU, newest first.
    pub(super) fn fitting_releases(&self, requirement: &Requirement) -> Vec<Version> {
        let name = requirement.name.as_ref();
        let mut wishes = Vec::from_iter(swap::kept_torch(&self.facts));
        wishes.push(Wish { requirement: requirement.clone(), hold: Hold::Newest });
        let next = || {
            let version =
                choose(&wishes, &TargetMachine::of(&self.facts), Purpose::Run).ok()?.build(name)?.version.clone();
            wishes.push(Wish { requirement: parse_requirement(&format!("{name}!={version}"))?, hold: Hold::Newest });
            Some(version)
        };
        std::iter::from_fn(next).take(RELEASES_TRIED).collect()
    }
}
