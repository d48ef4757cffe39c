//! Edits that change only the characters that must change, so that comments, order and line ends stay.

mod additions;
mod indexes;
mod pins;
mod splices;
mod systems;
mod words;

use std::collections::BTreeMap;

use cudamend_core::{Location, Os};
use pep440_rs::{Operator, Version};
use splices::Splices;
use systems::Division;

use crate::model::{Dialect, FileEdit, Hunk, Index, Need, Project, PythonLimit, Step};
use crate::{TOOLKIT_FILE, Written};

/// What a requirement is to be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pin {
    pub name: String,
    pub extras: Vec<String>,
    /// As pip spells it, with no local tag: `==2.7.1`.
    pub range: String,
    /// Written after an exact version wherever the installer would otherwise be free to take another build.
    pub local_tag: Option<String>,
    /// Whether it comes from the revision's index.
    pub is_on_index: bool,
    pub is_conda: bool,
}

#[derive(Clone, Debug)]
pub struct NewIndex {
    pub name: String,
    pub url: String,
}

/// Changes to a project, in no particular file's idiom.
#[derive(Clone, Debug, Default)]
pub struct Revision<'p> {
    pub pins: Vec<(&'p Need, Pin)>,
    /// Each with the requirement that it goes beside.
    pub additions: Vec<(&'p Need, Pin)>,
    pub removals: Vec<&'p Need>,
    /// The system that the revision is made for. The project's other systems keep what would not work there.
    pub os: Option<Os>,
    /// The packages whose versions must go together, so that another system's own line for one holds back the rest.
    pub tied: Vec<String>,
    /// Packages that exist only for the other system. They are kept for it where the idiom can say so, else removed.
    pub foreign: Vec<&'p Need>,
    pub index: Option<NewIndex>,
    /// The indexes whose place it takes.
    pub replaced_indexes: Vec<&'p Index>,
    /// Other text, such as an image's tag.
    pub settings: Vec<(&'p Written, String)>,
    /// The oldest Python that the packages take, and the one to use.
    pub python: Option<(Version, Version)>,
    pub toolkit: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum EditError {
    #[error("{0} has hashes, which no other version would match: change the file that it was compiled from")]
    Hashes(Location),
    #[error("{0} is written in a way that cudamend cannot edit safely")]
    Tangled(Location),
    #[error("{0} must change, and is code, prose or generated text, which cudamend does not edit: change it by hand")]
    NotDeclared(Location),
    #[error("{0} needs a build from another index, which this file cannot name, since the package's build reads it")]
    ReadByBuild(Location),
    #[error("{0} is not UTF-8 or UTF-16, so an edit would change its other characters too")]
    Encoding(String),
}

type Outcome = Result<(), EditError>;

struct Editor<'p> {
    project: &'p Project,
    revision: &'p Revision<'p>,
    splices: Splices<'p>,
    division: Option<Division>,
    /// Lines for TOML tables, which may not exist yet, by file and path.
    table_lines: BTreeMap<(usize, String), Vec<String>>,
    /// Whole TOML tables, by file.
    new_tables: Vec<(usize, String)>,
}

impl Project {
    /// The new content of each file that changes.
    pub fn revise(&self, revision: &Revision) -> Result<Vec<FileEdit>, EditError> {
        let splices = Splices::new(&self.sources);
        let mut editor = Editor {
            project: self,
            revision,
            splices,
            division: None,
            table_lines: BTreeMap::new(),
            new_tables: Vec::new(),
        };
        editor.division = editor.divide();
        editor.make()?;
        let mut edits = editor.splices.finish()?;
        if let Some(release) = revision.toolkit.as_ref().filter(|_| self.toolkit.is_none()) {
            let hunks = vec![Hunk { line: 1, removed: Vec::new(), added: vec![release.clone()] }];
            edits.push(FileEdit {
                file: TOOLKIT_FILE.to_owned(),
                before: None,
                after: format!("{release}\n").into(),
                hunks,
            });
        }
        Ok(edits)
    }

    pub fn step_of(&self, need: &Need) -> Option<&Step> {
        self.steps.iter().find(|step| step.needs.iter().any(|own| std::ptr::eq(own, need)))
    }
}

impl<'p> Editor<'p> {
    fn make(&mut self) -> Outcome {
        let (project, revision) = (self.project, self.revision);
        let (mut additions, mut removals) = (revision.additions.clone(), revision.removals.clone());
        let needs =
            revision.pins.iter().chain(&additions).map(|(need, _)| need).chain(&removals).chain(&revision.foreign);
        let indexes = revision.replaced_indexes.iter().map(|index| &index.url);
        let mut texts = needs.map(|need| &need.written).chain(indexes).chain(revision.settings.iter().map(|it| it.0));
        if let Some(written) = texts.find(|written| !written.is_editable_in_place()) {
            return Err(EditError::NotDeclared(written.location.clone()));
        }
        let mut on_index = Vec::new();
        for &(need, ref pin) in revision.pins.iter().chain(&revision.additions) {
            let file = &self.splices.source(need.written.file).name;
            if pin.is_on_index && project.is_read_by_build(file) && self.idiom(need) == indexes::Idiom::Pip {
                return Err(EditError::ReadByBuild(need.location().clone()));
            }
            if !need.hashes.is_empty() {
                return Err(EditError::Hashes(need.location().clone()));
            }
            if pin.is_on_index && project.platforms.is_some() {
                self.spare_pixi_macs(need, pin);
            }
            on_index.extend((pin.is_on_index && !need.is_conda()).then_some((need, pin)));
        }
        for &(need, ref pin) in &revision.pins {
            if !self.repin(need, pin)? {
                additions.push((need, pin.clone()));
                let is_kept = self.division_of(need).map(|division| self.confine(need, division.kept)).transpose()?;
                removals.extend((is_kept != Some(true)).then_some(need));
            }
        }
        let elsewhere = revision.os.unwrap_or(Os::Linux).pick("sys_platform == 'win32'", "sys_platform == 'linux'");
        for &need in &revision.foreign {
            if !self.confine(need, elsewhere)? {
                removals.push(need);
            }
        }
        self.name_index(&on_index)?;
        self.add(&additions, &mut removals)?;
        self.drop_emptied_commands(&additions, &mut removals);
        removals.into_iter().for_each(|need| self.remove(need));
        for (written, text) in &revision.settings {
            self.splices.rewrite(written, text)?;
        }
        if let Some((least, chosen)) = &revision.python {
            for limit in project.python.iter().filter(|limit| limit.written.is_editable_in_place()) {
                self.splices.rewrite(&limit.written, &python_range(limit, least, chosen))?;
            }
        }
        if let Some((written, release)) = project.toolkit.as_ref().zip(revision.toolkit.as_ref()) {
            self.splices.rewrite(written, release)?;
        }
        self.write_tables()
    }
}

impl PythonLimit {
    /// Whether it lets in some release of the series that `python` starts.
    pub fn admits(&self, python: &Version) -> bool {
        let series = python.release().iter().copied().take(2);
        (0..40).any(|patch| self.range.contains(&Version::new(series.clone().chain([patch]))))
    }

    /// What it must become, for packages that take Pythons from `least` on. `None` if it can stay.
    pub fn revised(&self, least: &Version, chosen: &Version) -> Option<String> {
        Some(python_range(self, least, chosen)).filter(|text| *text != self.written.text)
    }
}

fn python_range(limit: &PythonLimit, least: &Version, chosen: &Version) -> String {
    let text = &limit.written.text;
    let older = Version::new([3, least.release().get(1).map_or(0, |minor| minor.saturating_sub(1))]);
    // uv and Poetry lock for every Python of the range at once, so it may hold none that a package refuses.
    let is_locked_whole = matches!(limit.dialect, Dialect::Pep440 | Dialect::Poetry);
    if limit.admits(chosen) && !(is_locked_whole && limit.admits(&older)) {
        return text.clone();
    }
    let operator = &text[..text.find(|c: char| c.is_ascii_digit()).unwrap_or(0)];
    let is_one = limit.range.iter().all(|part| matches!(part.operator(), Operator::Equal | Operator::EqualStar));
    match limit.dialect {
        Dialect::Conda if is_one => {
            format!("{}{chosen}{}", operator.replace("==", "="), if text.ends_with('*') { ".*" } else { "" })
        }
        Dialect::Bare => chosen.to_string(),
        _ if is_one => format!("{operator}{chosen}.*"),
        Dialect::Poetry if operator == "^" && limit.admits(chosen) => format!("^{least}"),
        _ => {
            let is_floor = |operator: &Operator| {
                matches!(operator, Operator::GreaterThan | Operator::GreaterThanEqual | Operator::TildeEqual)
            };
            let floor = limit.range.iter().filter(|part| is_floor(part.operator())).map(|part| part.version());
            let floor = floor.filter(|floor| *floor <= chosen).chain([least]).max().unwrap_or(least);
            let caps =
                limit.range.iter().filter(|part| !is_floor(part.operator())).map(|cap| match cap.contains(chosen) {
                    true => cap.to_string(),
                    false => format!("<3.{}", chosen.release().get(1).map_or(0, |minor| minor + 1)),
                });
            [format!(">={floor}")].into_iter().chain(caps).collect::<Vec<_>>().join(if text.contains(", ") {
                ", "
            } else {
                ","
            })
        }
    }
}
