//! Which file a project is set up from, and which reader it takes.

use std::path::{Path, PathBuf};

use super::pyproject::require_known;
use super::{Outcome, Reader, folder_of, joined, pylock};
use crate::model::{Manager, Step};

/// The entry of a project that has Python sources and lists its requirements nowhere.
pub const SOURCES_ONLY: &str = ".";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Pixi,
    Pyproject,
    Pylock,
    Conda,
    Dockerfile,
    Setup,
    Pipfile,
    Readme,
    Shell,
    Notebook,
    Python,
    Requirements,
}

fn file_name(name: &str) -> String {
    name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase()
}

impl Kind {
    pub fn of(name: &str) -> Self {
        let file = file_name(name);
        let (stem, ending) = (file.split('.').next().unwrap_or_default(), file.rsplit('.').next().unwrap_or_default());
        match (file.as_str(), ending) {
            ("pixi.toml", _) => Self::Pixi,
            ("setup.py" | "setup.cfg", _) => Self::Setup,
            ("pipfile", _) => Self::Pipfile,
            (_, "toml") if stem == "pylock" => Self::Pylock,
            (_, "toml") => Self::Pyproject,
            (_, "yml" | "yaml") => Self::Conda,
            (_, "ipynb") => Self::Notebook,
            (_, "py") => Self::Python,
            (_, "sh" | "bash") => Self::Shell,
            (_, "md" | "markdown" | "rst") => Self::Readme,
            _ if ["readme", "install"].contains(&stem) => Self::Readme,
            _ if file.contains("dockerfile") || file.contains("containerfile") => Self::Dockerfile,
            _ => Self::Requirements,
        }
    }

    /// In bytes. Locks count as requirements files, and a notebook holds its pictures.
    pub fn size_limit(self) -> u64 {
        match self {
            Self::Notebook => 128 << 20,
            Self::Requirements | Self::Pylock => 32 << 20,
            Self::Conda | Self::Readme => 8 << 20,
            _ => 1 << 20,
        }
    }

    pub fn is_editable(self) -> bool {
        matches!(self, Self::Pixi | Self::Pyproject | Self::Conda | Self::Dockerfile | Self::Requirements)
    }
}

/// How likely it is that people set a project up from a file, the likeliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Pixi,
    LockedPyproject,
    Environment,
    Requirements,
    Pyproject,
    Pipfile,
    Setup,
    OtherEnvironment,
    OtherRequirements,
    Pylock,
    Dockerfile,
    /// The files above this one list the project's requirements.
    Instructions,
    /// A package that declares no requirement.
    BarePackage,
    Sources,
    /// Requirements for the project's tests or documentation.
    Development,
}

/// The folders whose files are written for the project above them.
const SERVING_FOLDERS: [&str; 5] = ["conda", "docker", "environments", "envs", "requirements"];
const GUIDES: [&str; 6] = ["get_started", "getting_started", "install", "installation", "quickstart", "setup"];
const FOR_DEVELOPMENT: [&str; 9] = ["ci", "dev", "develop", "doc", "docs", "lint", "test", "testing", "tests"];
/// How many of a folder's YAML files are looked into for a conda environment.
const MOST_YAML_FILES: usize = 50;

fn words_of(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_ascii_alphabetic()).map(str::to_ascii_lowercase).collect()
}

fn files_in(root: &Path, folders: &[&str]) -> Vec<String> {
    let list = |inner: &str| {
        let entries = root.join(if inner.is_empty() { "." } else { inner }).read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| Some(joined(inner, entry.file_name().to_str()?))).collect::<Vec<_>>()
    };
    let mut names = list("");
    let is_searched = |name: &&String| folders.contains(&&*name.to_ascii_lowercase());
    names.extend(names.iter().filter(is_searched).flat_map(|inner| list(inner)).collect::<Vec<_>>());
    names.retain(|name| root.join(name).is_file());
    names.sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
    names
}

pub(crate) fn readme_of(root: &Path) -> Option<String> {
    instruction_files(root).into_iter().find(|name| file_name(name).starts_with("readme"))
}

/// The install scripts, INSTALL files, README and notebooks, in the order in which they are trusted.
pub(super) fn instruction_files(root: &Path) -> Vec<String> {
    let place = |name: &str| {
        let (file, is_top) = (file_name(name), !name.contains('/'));
        let stem = file.rsplit_once('.').map_or(&*file, |(stem, _)| stem);
        let words = words_of(stem);
        let has = |known: &[&str]| words.iter().any(|word| known.contains(&&**word));
        let installs = has(&["install", "setup", "env", "environment", "requirements"]) && !has(&FOR_DEVELOPMENT);
        match Kind::of(name) {
            Kind::Shell if installs && is_top => Some(0),
            Kind::Readme if GUIDES.contains(&&*stem.replace('-', "_")) => Some(1),
            Kind::Readme if stem == "readme" && is_top => Some(2),
            Kind::Shell if installs => Some(3),
            Kind::Notebook if is_top => Some(4),
            _ => None,
        }
    };
    let mut files = files_in(root, &["doc", "docs", "scripts"]);
    files.retain(|name| place(name).is_some());
    files.sort_by_key(|name| place(name));
    files
}

/// The files that the project in `folder` may be set up from, the likeliest first.
///
/// A README, a script or a notebook is among them only if no other file gives requirements, and so is
/// [`SOURCES_ONLY`].
pub fn entry_files(folder: &Path) -> Vec<String> {
    let reader = Reader::plain(folder);
    let mut names = files_in(folder, &SERVING_FOLDERS);
    let mut yaml_files = 0;
    names.retain(|name| {
        yaml_files += usize::from(Kind::of(name) == Kind::Conda);
        Kind::of(name) != Kind::Conda || yaml_files <= MOST_YAML_FILES
    });
    let mut ranked: Vec<_> = names.into_iter().filter_map(|name| Some((reader.rank(&name)?, name))).collect();
    if ranked.iter().all(|(rank, _)| *rank > Rank::Instructions) {
        let has_sources = crate::walk::has_python(folder, 2);
        // Beside a program's sources, a notebook is a demonstration.
        let is_guide = |name: &String| Kind::of(name) != Kind::Notebook || !has_sources;
        let mut guides = instruction_files(folder);
        guides.retain(is_guide);
        let (giving, others): (Vec<_>, Vec<_>) =
            guides.into_iter().partition(|name| Reader::plain(folder).gives_requirements(name));
        ranked.extend(giving.into_iter().map(|name| (Rank::Instructions, name)));
        let notebooks = others.into_iter().filter(|name| Kind::of(name) == Kind::Notebook);
        ranked.extend(notebooks.map(|name| (Rank::Sources, name)));
        if has_sources && ranked.iter().all(|(it, _)| *it > Rank::Sources) {
            ranked.push((Rank::Sources, SOURCES_ONLY.to_owned()));
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, name)| name).collect()
}

/// The project's folder, and the file to start from, for one of its files.
pub fn root_of(file: &Path) -> (PathBuf, String) {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let entry = match name(file).as_str() {
        "Pipfile.lock" => "Pipfile".to_owned(),
        "pixi.lock" if folder.join("pixi.toml").is_file() => "pixi.toml".to_owned(),
        "uv.lock" | "poetry.lock" | "pixi.lock" => "pyproject.toml".to_owned(),
        other => other.to_owned(),
    };
    let serves_parent = SERVING_FOLDERS.contains(&&*name(folder).to_lowercase()) || name(folder) == ".devcontainer";
    match folder.parent().filter(|_| serves_parent) {
        Some(parent) if parent == Path::new("") => (".".into(), format!("{}/{entry}", name(folder))),
        Some(parent) => (parent.to_owned(), format!("{}/{entry}", name(folder))),
        None => (folder.to_owned(), entry),
    }
}

impl Reader<'_> {
    /// `None` for a file that is no entry. A malformed file with a usual name is one, so that its fault is reported.
    fn rank(&self, name: &str) -> Option<Rank> {
        let (file, is_top, words) = (file_name(name), !name.contains('/'), words_of(name));
        let stem = file.split('.').next().unwrap_or_default();
        let mentions = |text: &str| self.peek(name).is_none_or(|source| source.text.contains(text));
        let unless_for_development = |rank| match words.iter().any(|word| FOR_DEVELOPMENT.contains(&&**word)) {
            true => Rank::Development,
            false => rank,
        };
        Some(match Kind::of(name) {
            Kind::Pixi if is_top => Rank::Pixi,
            Kind::Pyproject if is_top && file == "pyproject.toml" => self.rank_of_pyproject(name)?,
            Kind::Conda if is_top && stem == "environment" => Rank::Environment,
            Kind::Requirements if is_top && file == "requirements.txt" => Rank::Requirements,
            Kind::Setup if name == "setup.cfg" && mentions("install_requires") => Rank::Setup,
            Kind::Setup if name == "setup.py" && self.calls_setup("") => match self.declares_in_script("") {
                true => Rank::Setup,
                false => Rank::BarePackage,
            },
            Kind::Conda if !stem.is_empty() && self.is_environment(name) => {
                unless_for_development(Rank::OtherEnvironment)
            }
            Kind::Requirements if name.to_ascii_lowercase().contains("requirement") && file.ends_with(".txt") => {
                unless_for_development(Rank::OtherRequirements)
            }
            Kind::Pylock if is_top => Rank::Pylock,
            Kind::Dockerfile if !file.ends_with("ignore") => Rank::Dockerfile,
            Kind::Pipfile if is_top => Rank::Pipfile,
            _ => return None,
        })
    }

    fn rank_of_pyproject(&self, name: &str) -> Option<Rank> {
        if ["uv.lock", "poetry.lock", "pixi.lock"].into_iter().any(|lock| self.has(lock)) {
            return Some(Rank::LockedPyproject);
        }
        let listing = "project.dependencies project.dynamic project.optional-dependencies dependency-groups tool.poetry \
            tool.pixi tool.uv.workspace";
        let of_tables = |top: super::TomlNode| match listing.split_whitespace().any(|path| top.at(path).is_some()) {
            true => Ok(Some(Rank::Pyproject)),
            false => Ok(top.get("project").map(|_| Rank::BarePackage)),
        };
        let read = self.peek(name).and_then(|source| super::TomlNode::with(&source, of_tables).ok());
        read.unwrap_or(Some(Rank::Pyproject))
    }

    /// A model's configuration is YAML too, and a chart's `dependencies` are tables.
    fn is_environment(&self, name: &str) -> bool {
        let source = self.peek(name).filter(|source| source.text.lines().any(|line| line.starts_with("dependencies:")));
        let is_usual = ["env", "conda"].iter().any(|word| file_name(name).contains(word));
        source.is_some_and(|source| {
            let lists_names = |top: super::YamlNode| {
                top.get("dependencies").is_some_and(|list| list.items().iter().any(|item| item.written().is_some()))
            };
            super::YamlNode::parse(&source).map_or(is_usual, lists_names)
        })
    }

    pub(super) fn entry(&mut self, name: &str) -> Outcome {
        let (kind, parts) = (Kind::of(name), self.project.parts.clone());
        if !matches!(kind, Kind::Pixi | Kind::Pyproject | Kind::Pylock) {
            require_known("group", &parts.groups, Vec::new())?;
        }
        if name != SOURCES_ONLY {
            self.project.manager = self.entry_file(name, kind)?;
        }
        let manager = self.project.manager;
        if manager == Manager::Pixi {
            return Ok(());
        }
        if kind != Kind::Pyproject {
            self.own_package()?;
        }
        if manager == Manager::Pip && kind != Kind::Pylock {
            let mut step = self.project.steps.pop().unwrap_or_default();
            let limits = self.uv_configuration("", true, &mut step)?;
            self.add_limits(limits, &mut step)?;
            self.project.steps.push(step);
        }
        if self.project.lock.is_none() && self.has(pylock::FILE) {
            let source = self.load(pylock::FILE)?;
            self.pylock(&source, false)?;
        }
        self.known_extras.take().map_or(Ok(()), |known| require_known("extra", &parts.extras, known))
    }

    fn entry_file(&mut self, name: &str, kind: Kind) -> Outcome<Manager> {
        let (source, parts) = (self.load(name)?, self.project.parts.clone());
        self.open.push(source.number);
        match kind {
            Kind::Pixi => return self.pixi(&source, &parts).map(|()| Manager::Pixi),
            Kind::Pyproject => return self.pyproject(&source, &parts, None),
            Kind::Conda => return self.conda_environment(&source).map(|()| Manager::Conda),
            Kind::Dockerfile => return self.dockerfile(&source).map(|()| Manager::Docker),
            Kind::Pylock => self.pylock(&source, true)?,
            Kind::Setup if !self.has(&joined(folder_of(name), &file_name(name))) => {
                let reason = format!("a build looks for this file only as `{}`", file_name(name));
                return Err(crate::ReadError::at(&source.location(0), reason));
            }
            // A package is added to every entry, so only a file that makes none is read here.
            Kind::Setup if !self.is_package("")? => {
                let mut step = Step::default();
                self.setup_files(folder_of(name), &parts.extras, &mut step)?;
                self.project.steps.push(step);
            }
            Kind::Setup | Kind::Python => {}
            Kind::Pipfile => self.pipfile(&source)?,
            Kind::Readme | Kind::Shell | Kind::Notebook => self.instructions_as_entry(&source)?,
            Kind::Requirements => {
                let mut step = Step::default();
                self.requirements_file(&source, false, &mut step)?;
                self.project.steps.push(step);
                self.python_of_package(folder_of(name))?;
            }
        }
        Ok(Manager::Pip)
    }
}
