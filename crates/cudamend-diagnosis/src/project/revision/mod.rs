//! The nearest set, said as changes to the project's own requirements.

mod packages;
mod surroundings;

use cudamend_core::{Location, without_secrets};
use cudamend_packages::builds::Build;
use cudamend_project::{Need, Pin, Revision, Written};
use schemars::JsonSchema;
use serde::Serialize;

use super::case::Case;
use super::conda;
use super::locks;
use super::nearest::Nearest;
use super::offers::is_on_pytorchs_index;
use super::pick::{Obstacle, Pick, Via};
use super::tables::{package, pip_name};

/// One of the project's requirements or settings that must change.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Change {
    /// A package's name as pip spells it, or `python`, `image`, `toolkit`, `platforms` or a variable.
    pub name: String,
    /// What the project gets today; null for something new.
    pub from: Option<String>,
    /// Null for something that is removed.
    pub to: Option<String>,
    pub reason: String,
    pub location: Option<Location>,
}

pub(super) struct Reviser<'c, 'p> {
    case: &'c Case<'p>,
    nearest: &'c Nearest<'c, 'p>,
    pub revision: Revision<'p>,
    pub changes: Vec<Change>,
    pub cautions: Vec<String>,
}

impl<'c, 'p> Reviser<'c, 'p> {
    pub fn new(case: &'c Case<'p>, nearest: &'c Nearest<'c, 'p>) -> Self {
        let is_tied = |name: &&str| package(name).is_some_and(|package| !package.is_ordinary());
        let tied = case.project.needs().map(pip_name).filter(is_tied).map(str::to_owned).collect();
        let revision = Revision { os: Some(case.machine().platform.os), tied, ..Revision::default() };
        Self { case, nearest, revision, changes: Vec::new(), cautions: Vec::new() }
    }

    fn note(
        &mut self,
        name: &str,
        from: Option<String>,
        to: Option<String>,
        reason: impl Into<String>,
        location: Option<&Location>,
    ) {
        let hide = |text: Option<String>| text.map(|text| without_secrets(&text).into_owned());
        self.changes.push(Change {
            name: name.to_owned(),
            from: hide(from),
            to: hide(to),
            reason: reason.into(),
            location: location.cloned(),
        });
    }

    fn is_touched(&self, need: &Need) -> bool {
        let revision = &self.revision;
        let mut all = revision.pins.iter().map(|(need, _)| need).chain(&revision.removals).chain(&revision.foreign);
        all.any(|other| std::ptr::eq(*other, need))
    }

    fn remove(&mut self, need: &'p Need, reason: &str) {
        if !self.is_touched(need) {
            self.revision.removals.push(need);
            self.note(pip_name(need), Some(range_text(need)), None, reason, Some(need.location()));
        }
    }

    fn set(&mut self, name: &str, written: &'p Written, text: String, reason: impl Into<String>) {
        if text != written.text && self.revision.settings.iter().all(|(other, _)| *other != written) {
            let change = Change {
                name: name.to_owned(),
                from: Some(written.text.clone()),
                to: Some(text.clone()),
                reason: reason.into(),
                location: Some(written.location.clone()),
            };
            if self.changes.iter().all(|other| (&other.name, &other.from) != (&change.name, &change.from)) {
                self.changes.push(change);
            }
            self.revision.settings.push((written, text));
        }
    }

    pub fn chosen(&self, pick: &Pick) -> Option<&'c Build> {
        let selection = &self.nearest.selection;
        selection.build(&pick.name).or_else(|| selection.build(pick.package()?.name))
    }

    fn torch_move(&self) -> Option<(&'c Pick<'p>, &'c Build)> {
        let torch = *self.nearest.held.iter().find(|pick| pick.name == "torch")?;
        Some((torch, self.chosen(torch)?)).filter(|(torch, build)| self.differs(torch, build))
    }

    fn differs(&self, pick: &Pick, build: &Build) -> bool {
        let own = self.case.build(pick).and_then(|own| own.cuda);
        let is_absent = self
            .case
            .resolution
            .obstacles
            .iter()
            .any(|found| matches!(found, Obstacle::Absent { name, .. } if *name == pick.name));
        let is_other_build = match (own, build.cuda) {
            _ if pick.name != "torch" && is_on_pytorchs_index(&pick.name) && self.torch_move().is_some() => true,
            _ if pick.via == Via::Conda && !pick.is_framework() => false,
            (Some(own), Some(new)) => own.major != new.major || (own != new && is_on_pytorchs_index(&pick.name)),
            (None, new) => new.is_some(),
            (_, None) => false,
        };
        let is_renamed = !pick.name.starts_with(build.distribution());
        pick.version() != build.version
            || is_other_build
            || is_absent
            || is_renamed
            || matches!(pick.via, Via::File(file) if !locks::wheel_fits(file, build.platform, self.nearest.selection.python.minor()))
    }

    /// Every change to the packages, the Python and the architecture list.
    pub fn packages(&mut self) {
        self.index();
        for &pick in &self.nearest.held {
            if let Some(build) = self.chosen(pick) {
                self.package(pick, build);
            }
        }
        self.limits();
        self.wheels();
        self.left_behind();
        self.other_system();
        self.python();
        self.compiler();
    }

    fn drop_build(&mut self, need: &'p Need) {
        if !self.is_touched(need) {
            self.revision.pins.push((
                need,
                Pin { name: need.name.clone(), range: range_as_written(need), is_conda: true, ..Pin::default() },
            ));
        }
    }
}

/// For people: `2.1`, `>=1.2` or `any`.
fn range_text(need: &Need) -> String {
    let text = range_as_written(need);
    if text.is_empty() { "any".to_owned() } else { text.trim_start_matches("==").trim_end_matches(".*").to_owned() }
}

/// conda takes versions that pip's rules do not, so those are read from the line.
pub(super) fn range_as_written(need: &Need) -> String {
    let of_line = || Some(format!("=={}", need.written.text.split('=').nth(1).filter(|version| !version.is_empty())?));
    of_line().filter(|_| conda::build_of(need).is_some()).unwrap_or(need.range.to_string().replace(' ', ""))
}
