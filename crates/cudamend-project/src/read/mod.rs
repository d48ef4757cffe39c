//! The readers, one file for each format. They share a [`Reader`], which opens files and collects what they say.

mod arguments;
mod commands;
mod conda;
mod dockerfile;
mod entry;
mod folder;
mod ini;
mod instructions;
mod locks;
mod need;
pub(crate) mod notebook;
mod pipfile;
mod pixi;
mod poetry;
pub(crate) mod prose;
mod pylock;
mod pyproject;
mod ranges;
mod requirements;
mod setup;
mod shell;
mod toml;
mod uv;
mod yaml;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use cudamend_core::{Location, Os, Variables};
pub(crate) use entry::readme_of;
pub use entry::{SOURCES_ONLY, entry_files, root_of};
pub(crate) use folder::builds_extensions;
pub(crate) use need::normalised;
use pep508_rs::MarkerTree;
pub use ranges::respelt;
pub use requirements::expand_variables;
pub(crate) use toml::Node as TomlNode;
pub(crate) use yaml::Node as YamlNode;

use crate::model::{Dialect, Environment, Inclusion, Manager, Parts, Project, PythonLimit, Step, Unread};
use crate::names::{absolute_name, folder_of, joined};
use crate::source::{Source, read_limited};
use crate::{FileEdit, ReadError, Written};

/// Holds the release of the toolkit that a project uses, as `.python-version` holds its Python.
pub const TOOLKIT_FILE: &str = ".cuda-version";

const MOST_FILES: usize = 2000;
/// Bounds the recursion of files that include the next.
const DEEPEST_INCLUSION: usize = 200;
const MOST_REQUIREMENTS: usize = 50_000;
/// Of each kind: those that drop requirements, and the others.
const MOST_UNREAD: usize = 100;

type Outcome<T = ()> = Result<T, ReadError>;

struct Reader<'a> {
    project: Project,
    /// Content that stands in for what is on the disk.
    edits: &'a [FileEdit],
    /// The files that are being read, outermost first.
    open: Vec<usize>,
    /// How many local packages lead to the one that is being read.
    depth: usize,
    requirements: usize,
    /// The folders of each uv workspace's members, by the workspace's folder and the member's name.
    workspaces: BTreeMap<String, BTreeMap<String, String>>,
    /// What each folder's `setup.py` comes to.
    evaluations: RefCell<BTreeMap<String, setup::Evaluation>>,
    /// Where the package that is being read is installed. It limits each of that package's requirements.
    marker: MarkerTree,
    /// The names of the project's own extras, as it writes them. `None` if only its build knows them.
    known_extras: Option<Vec<String>>,
}

impl Project {
    /// Reads it as if no environment variable were set. `entry` is one of the project's files, relative to `root`.
    pub fn read(root: &Path, entry: &str, parts: &Parts) -> Result<Self, ReadError> {
        Self::read_with(root, entry, parts, &no_variables())
    }

    /// `variables` fill in each `${NAME}` of a requirement.
    pub fn read_with(root: &Path, entry: &str, parts: &Parts, variables: &Variables) -> Result<Self, ReadError> {
        Reader::new(root, entry, parts, variables, &[]).read()
    }

    /// The same project with other extras or groups.
    pub fn with_parts(&self, parts: &Parts) -> Result<Self, ReadError> {
        Self::read_with(&self.root, &self.entry, parts, &self.environment.0)
    }

    /// Adds requirements that no line states, as a last step. Each comes with the import that implies it.
    pub fn imply(&mut self, requirements: Vec<(String, pep440_rs::VersionSpecifiers, Location)>) {
        let need = |(name, range, location)| {
            let (text, offsets, token) = Default::default();
            let written = Written { text, location, file: 0, offsets, token, is_editable: false };
            let spelling = crate::model::Spelling::Text { name_end: 0, version_end: 0, item: crate::model::Item::Line };
            crate::Need { range, ..need::plain(name, written, spelling) }
        };
        let step = Step { needs: requirements.into_iter().map(need).collect(), ..Step::default() };
        let image = self.steps.last().and_then(|last| last.image.clone());
        self.steps.extend((!step.needs.is_empty()).then_some(Step { image, ..step }));
    }

    /// The project as it would be after these edits.
    pub fn edited(&self, edits: &[FileEdit]) -> Result<Self, ReadError> {
        Reader::new(&self.root, &self.entry, &self.parts, &self.environment.0, edits).read()
    }
}

fn no_variables() -> Variables {
    Variables::new(Os::CURRENT, [("", ""); 0])
}

/// The toolkit that the project in `folder`, or around it, pins.
pub fn pinned_toolkit(folder: &Path) -> Result<Option<Written>, ReadError> {
    for folder in folder.ancestors() {
        let found = Reader::plain(folder).toolkit()?;
        if found.is_some() || folder.join(".git").exists() {
            return Ok(found);
        }
    }
    Ok(None)
}

impl<'a> Reader<'a> {
    fn new(root: &Path, entry: &str, parts: &Parts, variables: &Variables, edits: &'a [FileEdit]) -> Self {
        let project = Project {
            root: root.to_owned(),
            entry: entry.to_owned(),
            parts: parts.clone(),
            manager: Manager::Pip,
            steps: Vec::new(),
            python: Vec::new(),
            lock: None,
            image: None,
            platforms: None,
            toolkit: None,
            extras: Vec::new(),
            unread: Vec::new(),
            uv_settings: String::new(),
            hints: Vec::new(),
            hint_steps: Vec::new(),
            python_hint: None,
            entry_points: Vec::new(),
            sources: Vec::new(),
            environment: Environment(variables.clone()),
        };
        let (marker, known_extras) = (MarkerTree::TRUE, Some(Vec::new()));
        Self {
            project,
            edits,
            open: Vec::new(),
            depth: 0,
            requirements: 0,
            workspaces: BTreeMap::new(),
            evaluations: RefCell::default(),
            marker,
            known_extras,
        }
    }

    /// For a look at one file of the project in `root`.
    fn plain(root: &Path) -> Self {
        Self::new(root, SOURCES_ONLY, &Parts::default(), &no_variables(), &[])
    }

    fn read(mut self) -> Outcome<Project> {
        self.entry(&self.project.entry.clone())?;
        if !matches!(self.project.manager, Manager::Docker | Manager::Conda | Manager::Pixi) {
            self.python_version()?;
        }
        self.project.toolkit = self.toolkit()?;
        self.hints();
        for step in &mut self.project.steps {
            // A line may be reached twice, as when `setup.py` reads the entry file.
            let mut seen = HashSet::new();
            step.needs.retain(|need| {
                let meaning = (need.name.clone(), need.range.clone(), need.extras.clone(), need.marker.clone());
                let kind = (need.is_constraint, need.is_override, format!("{:?}", need.origin));
                seen.insert((need.location().to_string(), meaning, kind))
            });
        }
        self.project.steps.retain(|step| !step.needs.is_empty());
        Ok(self.project)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.root.join(name)
    }

    fn has(&self, name: &str) -> bool {
        self.path(name).is_file() || self.edits.iter().any(|edit| edit.file == name)
    }

    fn load(&mut self, name: &str) -> Outcome<Source> {
        if let Some(known) = self.project.sources.iter().find(|source| source.name == name) {
            return Ok(known.clone());
        }
        let kind = entry::Kind::of(name);
        let bytes = match self.edits.iter().find(|edit| edit.file == name) {
            Some(edit) => edit.after.clone(),
            None => read_limited(&self.path(name), name, kind.size_limit())?,
        };
        let mut source = Source::new(name.to_owned(), self.project.sources.len(), bytes);
        source.is_editable = kind.is_editable();
        if let Some(at) = source.text.find('\0') {
            let reason = "this is not text, or it is UTF-16 without a byte order mark: save it as UTF-8";
            return Err(ReadError::at(&source.location(at), reason));
        }
        self.project.sources.push(source.clone());
        Ok(source)
    }

    /// Reads a file that the line at `from` names.
    fn include(&mut self, name: &str, from: &Location, read: impl FnOnce(&mut Self, &Source) -> Outcome) -> Outcome {
        if self.project.sources.len() > MOST_FILES || self.open.len() > DEEPEST_INCLUSION {
            let reason =
                format!("the project includes more than {MOST_FILES} files, or {DEEPEST_INCLUSION} in a chain");
            return Err(ReadError::at(from, reason));
        }
        let source = self.load(name).map_err(|error| match error {
            ReadError::Unreadable { .. } => ReadError::at(from, error.to_string()),
            other => other,
        })?;
        if let Some(first) = self.open.iter().position(|&open| open == source.number) {
            let names = self.open[first..].iter().map(|&open| self.project.sources[open].name.as_str());
            let circle = names.chain([name]).collect::<Vec<_>>().join(" → ");
            return Err(ReadError::at(from, format!("the files include each other: {circle}")));
        }
        self.open.push(source.number);
        let outcome = stacker::maybe_grow(256 << 10, 4 << 20, || read(self, &source));
        self.open.pop();
        outcome
    }

    fn is_open(&self, name: &str) -> bool {
        self.open.iter().any(|&open| self.project.sources[open].name == name)
    }

    /// Records an inclusion, and says whether it adds anything to those before it.
    fn is_new(&self, inclusion: Inclusion, step: &mut Step) -> bool {
        let covered = step.included.entry(inclusion).or_insert(MarkerTree::FALSE);
        let before = covered.clone();
        covered.or(self.marker.clone());
        *covered != before
    }

    fn add(&mut self, step: &mut Step, mut need: crate::Need) -> Outcome {
        need.marker.and(self.marker.clone());
        self.requirements += 1;
        if self.requirements > MOST_REQUIREMENTS {
            let reason = format!("the project has more than {MOST_REQUIREMENTS} requirements");
            return Err(ReadError::at(need.location(), reason));
        }
        step.needs.push(need);
        Ok(())
    }

    /// Notes something that cannot be read, and that installs nothing.
    fn leave(&mut self, location: &Location, reason: impl AsRef<str>) {
        self.note(Unread::new(location, reason.as_ref(), false));
    }

    /// Notes something that cannot be read, and that the project's installer would install from.
    fn lose(&mut self, location: &Location, reason: impl AsRef<str>) {
        self.note(Unread::new(location, reason.as_ref(), true));
    }

    fn note(&mut self, unread: Unread) {
        let alike = self.project.unread.iter().filter(|other| other.drops_requirements == unread.drops_requirements);
        if alike.count() < MOST_UNREAD && !self.project.unread.contains(&unread) {
            self.project.unread.push(unread);
        }
    }

    fn limit_python(&mut self, written: Written, dialect: Dialect) -> Outcome {
        let range = ranges::parse_pythons(&written.text, dialect)
            .ok_or_else(|| ReadError::at(&written.location, format!("`{}` is no range of Pythons", written.text)))?;
        if self.project.python.iter().all(|known| known.written != written) {
            self.project.python.push(PythonLimit { range, written, dialect });
        }
        Ok(())
    }

    /// The first line of a small file that is neither empty nor a comment.
    fn first_value(&mut self, name: &str) -> Outcome<Option<Written>> {
        if !self.has(name) {
            return Ok(None);
        }
        let source = self.load(name)?;
        let mut lines = source.lines().map(|line| source.written(line).trimmed());
        Ok(lines.find(|line| !line.text.is_empty() && !line.text.starts_with('#')))
    }

    fn python_version(&mut self) -> Outcome {
        // pyenv also keeps the names of its environments there.
        match self.first_value(".python-version")?.as_ref().and_then(ranges::python_in) {
            Some(version) => self.limit_python(version, Dialect::Bare),
            None => Ok(()),
        }
    }

    fn toolkit(&mut self) -> Outcome<Option<Written>> {
        match self.first_value(TOOLKIT_FILE)? {
            Some(line) if line.text.parse::<cudamend_core::CudaVersion>().is_err() => {
                Err(ReadError::at(&line.location, format!("`{}` is not a CUDA release such as 12.4", line.text)))
            }
            found => Ok(found),
        }
    }
}
