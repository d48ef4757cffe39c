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

/// The lower, the likelier that people set the project up from it. `None` for a file that is not of that kind.
fn rank(name: &str, has: &dyn Fn(&str) -> bool) -> Option<u8> {
    let (file, is_top) = (file_name(name), !name.contains('/'));
    let stem = file.split('.').next().unwrap_or_default();
    Some(match Kind::of(name) {
        Kind::Pixi if is_top => 0,
        Kind::Pyproject if is_top && file == "pyproject.toml" => {
            if ["uv.lock", "poetry.lock", "pixi.lock"].into_iter().any(has) { 1 } else { 4 }
        }
        Kind::Conda if is_top && stem == "environment" => 2,
        Kind::Requirements if is_top && file == "requirements.txt" => 3,
        Kind::Pylock if is_top => 5,
        Kind::Conda if ["env", "conda"].iter().any(|word| stem.contains(word)) && !stem.is_empty() => 5,
        Kind::Requirements if name.to_ascii_lowercase().contains("requirements") && file.ends_with(".txt") => 6,
        Kind::Dockerfile if !file.ends_with("ignore") => 7,
        Kind::Setup | Kind::Pipfile if is_top => 8,
        _ => return None,
    })
}

/// The files that the project in `folder` may be set up from, the likeliest first.
pub fn entry_files(folder: &Path) -> Vec<String> {
    let list = |inner: &str| {
        let entries = folder.join(inner).read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| Some(joined(inner, entry.file_name().to_str()?))).collect::<Vec<_>>()
    };
    let mut names = list("");
    let holds_such = |name: &&String| ["docker", "requirements", "envs"].contains(&&*name.to_ascii_lowercase());
    names.extend(names.iter().filter(holds_such).flat_map(|inner| list(inner)).collect::<Vec<_>>());
    let has = |name: &str| folder.join(name).is_file();
    let mut ranked: Vec<_> = names
        .into_iter()
        .filter_map(|name| Some((rank(&name, &has).filter(|_| has(&name))?, name.len(), name)))
        .collect();
    ranked.sort();
    ranked.into_iter().map(|(_, _, name)| name).collect()
}

/// The project's folder, and the file to start from, for one of its files.
pub fn root_of(file: &Path) -> (PathBuf, String) {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let entry = match name(file).as_str() {
        "pixi.lock" if folder.join("pixi.toml").is_file() => "pixi.toml".to_owned(),
        "uv.lock" | "poetry.lock" | "pixi.lock" => "pyproject.toml".to_owned(),
        other => other.to_owned(),
    };
    // Files in such a folder are written for the one above it.
    let serves_parent = ["docker", "requirements", "envs", ".devcontainer"].contains(&&*name(folder).to_lowercase());
    match folder.parent().filter(|_| serves_parent) {
        Some(parent) if parent == Path::new("") => (".".into(), format!("{}/{entry}", name(folder))),
        Some(parent) => (parent.to_owned(), format!("{}/{entry}", name(folder))),
        None => (folder.to_owned(), entry),
    }
}

impl Reader<'_> {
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
            Kind::Setup | Kind::Python => {}
            Kind::Pipfile | Kind::Readme | Kind::Shell | Kind::Notebook => {
                self.lose(&source.location(0), "its requirements are not read");
            }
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
