//! The limits that cudamend's overrides hide. uv applies an override to every package's requirement, which keeps it from
//! taking an ancient release to escape a cap. So a draft is resolved once more without the overrides. Each floor that
//! it breaks is met by a move where one exists, and every limit that stays broken is named in the plan.

use std::collections::{BTreeMap, BTreeSet};

use cudamend_core::requirement::{parse_requirement, range_of};
use cudamend_core::{distinct, listed};
use cudamend_installer::{Answer, Limit, Preference, ResolveRequest, ResolvedSet};
use pep440_rs::Version;
use pep508_rs::Requirement;

use super::{Draft, Resolver, applying};
use crate::SetupError;
use crate::source::Place;

/// Limits and moves can feed each other, so the number of moves that are tried has a bound.
const MOST_MOVES: usize = 40;

fn name_of(line: &str) -> Option<String> {
    Some(parse_requirement(line)?.name.to_string())
}

fn breaks(set: &ResolvedSet, limit: &Limit) -> bool {
    set.get(&limit.on).is_some_and(|package| !limit.admits(&package.version))
}

/// One sentence for each package that is outside other packages' limits.
pub(crate) fn describe_broken(limits: &[Limit], version_of: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let titled = |name: &str| version_of(name).map_or(name.to_owned(), |version| format!("{name} {version}"));
    let sentence = |name: &String| {
        let own = limits.iter().filter(|limit| limit.on == *name);
        let askers = listed(own.map(|limit| format!("{} ({})", titled(&limit.by), limit.in_words())));
        format!("{} does not meet the requirement of {askers}", titled(name))
    };
    distinct(limits.iter().map(|limit| &limit.on)).into_iter().map(sentence).collect()
}

impl Draft {
    /// The packages that cudamend overrides. An override that the project declares is the project's decision.
    fn imposed(&self) -> BTreeSet<String> {
        let is_projects = |name: &String| self.mending.wanted.needs.iter().any(|it| it.is_override && it.name == *name);
        self.request.overrides.iter().filter_map(|line| name_of(line)).filter(|name| !is_projects(name)).collect()
    }

    /// The request without cudamend's overrides. The packages that pass `is_pinned` keep the draft's versions.
    fn without_overrides(&self, waived: Vec<Limit>, is_pinned: impl Fn(&str) -> bool) -> ResolveRequest {
        let (imposed, mut request) = (self.imposed(), ResolveRequest { waived, ..self.request.clone() });
        let is_free = |line: &String| name_of(line).is_none_or(|name| !imposed.contains(&name));
        request.overrides.retain(is_free);
        request.constraints.retain(is_free);
        for line in request.requirements.iter_mut().filter(|line| !is_free(line)) {
            let open = parse_requirement(line).map(|it| Requirement { version_or_url: None, ..it });
            open.into_iter().for_each(|open| *line = open.to_string());
        }
        let pinned = self.set.packages.iter().filter(|it| !it.is_direct() && is_pinned(&it.name));
        request.constraints.extend(pinned.map(|it| format!("{}=={}", it.name, it.version)));
        request
    }
}

impl Resolver<'_> {
    /// Fills in `draft.broken`. The set gains the packages of any extras that an override has dropped.
    fn find_broken(&mut self, draft: &mut Draft) -> Result<(), SetupError> {
        let imposed = draft.imposed();
        if imposed.is_empty() {
            return Ok(());
        }
        let is_broken = |limit: &Limit| imposed.contains(&limit.on) && breaks(&draft.set, limit);
        let still_holds = |(version, limit): &&(Version, Limit)| {
            draft.set.get(&limit.by).is_some_and(|it| it.version == *version) && is_broken(limit)
        };
        let mut broken: Vec<_> = self.known_limits.iter().filter(still_holds).map(|(_, it)| it.clone()).collect();
        let whole = loop {
            // uv names one limit at a time.
            let found = match self.uv.resolve(&draft.without_overrides(broken.clone(), |_| true))? {
                Answer::Resolved(set) => break Some(set),
                Answer::NoSolution(conflict) => conflict.limits().into_iter().find(is_broken),
                _ => None,
            };
            let new = found.filter(|limit| !broken.contains(limit));
            let Some((by, limit)) = new.and_then(|limit| Some((draft.set.get(&limit.by)?, limit))) else { break None };
            self.known_limits.push((by.version.clone(), limit.clone()));
            broken.push(limit);
        };
        let markers = self.markers(&draft.request.python);
        for source in draft.sources.iter().filter(|source| matches!(source.place, Place::Address { .. })) {
            let declared = applying(&source.files.requirements(&source.extras), markers.as_ref(), &source.extras);
            let asked = declared.iter().filter(|it| draft.request.requirements.contains(&it.to_string()));
            let by = source.name.clone().unwrap_or_else(|| source.title(&self.root));
            broken.extend(asked.map(|requirement| Limit::new(&by, requirement)).filter(is_broken));
        }
        match whole {
            Some(set) => draft.set = set,
            None => self.note(format!("uv could not check all that other packages ask of {}", listed(&imposed))),
        }
        draft.broken = broken;
        Ok(())
    }

    /// Raises a package that cudamend has moved to the oldest release within `limit`. Says whether there is one.
    fn raise(&mut self, draft: &Draft, limit: &Limit) -> Result<bool, SetupError> {
        let name = limit.on.as_str();
        let is_chosen = draft.mending.wanted.stack.iter().any(|install| install.name() == name);
        let moved = draft.set.get(name).filter(|_| !is_chosen && self.setting.resolving.moves.contains_key(name));
        let Some((present, range)) = moved.and_then(|it| Some((&it.version, limit.range_above(&it.version)?))) else {
            return Ok(false);
        };
        let of_project = self.project.needs().filter(|need| need.name == name).map(|need| need.range.clone());
        let of_builds = draft.mending.selection.limits().into_iter().filter(|it| it.name() == name);
        let met = of_project.chain(of_builds.map(|it| range_of(&it.requirement)));
        let met = met.chain(self.moves.required.get(name).cloned()).filter(|range| range.contains(present));
        let bounds: String = met.chain([range.clone()]).flatten().map(|bound| format!(",{bound}")).collect();
        let requirement = format!("{name}>{}{bounds}", present.clone().without_local());
        let found = self.first_wheel(&draft.request, requirement, &draft.request.python)?;
        let asker = draft.set.get(&limit.by).map_or(limit.by.clone(), |it| format!("{} {}", it.name, it.version));
        Ok(found.map(|found| self.force(name, found.version, format!("for {asker}"))).is_some())
    }

    /// Takes the package that declares `limit` back to a release that does without it. Says whether there is one.
    fn hold_back(&mut self, draft: &Draft, limit: &Limit) -> Result<bool, SetupError> {
        let (Some(by), Some(on)) = (draft.set.get(&limit.by), draft.set.get(&limit.on)) else { return Ok(false) };
        let imposed = draft.imposed();
        let is_fixed = imposed.contains(&by.name) || self.held_version(&by.name, &draft.mending).is_some();
        if is_fixed || self.moves.as_with_pip.contains(&on.name) || limit.range_above(&on.version).is_none() {
            return Ok(false);
        }
        let others = draft.broken.iter().filter(|other| *other != limit && draft.set.get(&other.by).is_some());
        let mut question = draft.without_overrides(others.cloned().collect(), |name| imposed.contains(name));
        let versions = draft.set.packages.iter().map(|it| (it.name.clone(), it.version.to_string()));
        question.preference = Preference::Versions(BTreeMap::from_iter(versions));
        question.only_binary.extend(by.has_wheel().then(|| by.name.clone()));
        let Answer::Resolved(set) = self.uv.resolve(&question)? else { return Ok(false) };
        let Some(older) = set.get(&by.name).filter(|it| it.version < by.version) else { return Ok(false) };
        let reason = format!("{} needs {}{}", by.version, on.name, limit.in_words());
        self.moves.held_back.insert(by.name.clone(), (older.version.clone(), reason));
        Ok(true)
    }

    /// Gives a draft in which every limit that a move can meet is met, and the others are listed.
    pub(super) fn meet_limits(&mut self, mut draft: Draft) -> Result<Draft, SetupError> {
        self.find_broken(&mut draft)?;
        let mut tried = Vec::new();
        while tried.len() < MOST_MOVES {
            let is_floor =
                |limit: &&Limit| draft.set.get(&limit.on).is_some_and(|it| limit.range_above(&it.version).is_some());
            let mut ways =
                draft.broken.iter().filter(is_floor).flat_map(|it| [(it.clone(), true), (it.clone(), false)]);
            let Some((limit, raises)) = ways.find(|way| !tried.contains(way)) else { break };
            let before = self.checkpoint();
            let has_moved = if raises { self.raise(&draft, &limit) } else { self.hold_back(&draft, &limit) }?;
            tried.push((limit, raises));
            match has_moved.then(|| self.draft()) {
                None => {}
                Some(Err(error)) if error.is_answer() => self.return_to(before),
                Some(next) => {
                    draft = next?;
                    self.find_broken(&mut draft)?;
                }
            }
        }
        Ok(draft)
    }
}
