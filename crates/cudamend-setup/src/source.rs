//! A package that must be built, and what its files tell without being run.

use std::path::{Path, PathBuf};

use cudamend_core::metadata::{egg_requirement_lines, field, requirement_lines};
use cudamend_core::requirement::{normalised, parse_requirement};
use cudamend_core::without_secrets;
use cudamend_diagnosis::project::Wanted;
use cudamend_project::{Origin, Parts, Project, respelt};

#[derive(Clone)]
pub(crate) struct Source {
    /// As far as is known before it is built.
    pub name: Option<String>,
    pub place: Place,
    pub extras: Vec<String>,
    pub files: SourceFiles,
    /// Whether the project does not ask for it, so that the proof decides whether it can be done without.
    pub is_optional: bool,
    /// Whether it is a repository that is asked for with `-e`.
    pub is_checkout: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Place {
    /// A release on an index that has no wheel here.
    Index,
    /// A repository at one commit, or an archive. `hashes` are the project's own.
    Address {
        address: String,
        hashes: Vec<String>,
    },
    Folder {
        is_editable: bool,
    },
}

#[derive(Clone)]
pub(crate) struct SourceFiles {
    /// The user's own folder, or one in uv's cache. It is only read.
    pub folder: PathBuf,
    pub name: Option<String>,
    pub version: Option<String>,
    /// Whether it must be built against the environment's torch.
    pub uses_torch: bool,
    pub holds_cuda: bool,
}

fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

impl Place {
    /// An address as a line of a requirements file.
    pub fn line(&self) -> Option<String> {
        let Self::Address { address, hashes } = self else { return None };
        Some(hashes.iter().fold(address.clone(), |line, hash| format!("{line} --hash={hash}")))
    }
}

/// The files in which a package spells a requirement as no installer takes it today, each with its mended text.
pub(crate) fn respellings(folder: &Path) -> Vec<(PathBuf, String)> {
    let mended = |name: &str| {
        let text = std::fs::read_to_string(folder.join(name)).ok()?;
        let respell = |piece: &str| {
            let word = piece.trim_matches(['"', '\'', '\n', '\r', ' ', '\t']);
            let is_text = !name.ends_with(".py") || !piece.ends_with('\n');
            respelt(word).filter(|_| is_text).map_or(piece.to_owned(), |mended| piece.replacen(word, &mended, 1))
        };
        let ends: &[char] = if name.ends_with(".py") { &['"', '\'', '\n'] } else { &['\n'] };
        let new: String = text.split_inclusive(ends).map(respell).collect();
        (new != text).then(|| (PathBuf::from(name), new))
    };
    // A build script reads its extras from files such as `requirements/docs.txt`.
    let files = walkdir::WalkDir::new(folder).max_depth(2).sort_by_file_name().into_iter().flatten();
    let files = files.filter(|entry| entry.file_type().is_file());
    let names = files.filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned()));
    let is_read = |name: &String| {
        ["setup.py", "setup.cfg"].contains(&name.as_str()) || (name.contains("requirements") && name.ends_with(".txt"))
    };
    names.filter(is_read).filter_map(|name| mended(&name)).collect()
}

impl SourceFiles {
    pub fn read(folder: &Path) -> Self {
        let (metadata, script) = (text_of(&folder.join("PKG-INFO")), text_of(&folder.join("setup.py")));
        let manifest: toml::Table = text_of(&folder.join("pyproject.toml")).parse().unwrap_or_default();
        let setting = |table: &str, key: &str| manifest.get(table)?.get(key);
        let stated = |header, key| field(&metadata, header).next().or_else(|| setting("project", key)?.as_str());
        let tools = setting("build-system", "requires").and_then(toml::Value::as_array).into_iter().flatten();
        let is_torch = |tool: &toml::Value| parse_requirement(tool.as_str()?).filter(|it| it.name.as_ref() == "torch");
        let names_torch = |line: &str| {
            ["import torch", "from torch"].iter().any(|start| line.trim_start().starts_with(start))
                || (line.contains("setup_requires") && line.contains("torch"))
        };
        Self {
            folder: folder.to_owned(),
            name: stated("Name", "name").map(normalised),
            version: stated("Version", "version").map(str::to_owned),
            uses_torch: script.lines().any(names_torch) || tools.filter_map(is_torch).next().is_some(),
            holds_cuda: cudamend_repair::holds_cuda(folder),
        }
    }

    /// Whether uv's isolated build would make the wrong wheel: for another torch, or for no GPU.
    pub fn needs_own_build(&self) -> bool {
        self.uses_torch || self.holds_cuda
    }

    /// Its requirements with their markers, as its author's build recorded them, or else as its files state them.
    pub fn requirements(&self, extras: &[String]) -> Vec<String> {
        let metadata = text_of(&self.folder.join("PKG-INFO"));
        let mut lines: Vec<_> = requirement_lines(&metadata).map(str::to_owned).collect();
        if lines.is_empty() {
            let folders = walkdir::WalkDir::new(&self.folder).max_depth(2).sort_by_file_name().into_iter().flatten();
            let mut eggs = folders.filter(|entry| entry.path().extension().is_some_and(|end| end == "egg-info"));
            lines = match eggs.next().filter(|_| !metadata.is_empty()) {
                Some(egg) => egg_requirement_lines(&text_of(&egg.path().join("requires.txt"))),
                None => self.declared(extras),
            };
        }
        let lines = lines.into_iter().map(|line| respelt(&line).unwrap_or(line));
        lines.filter(|line| parse_requirement(line).is_some()).collect()
    }

    fn declared(&self, extras: &[String]) -> Vec<String> {
        let parts = Parts { extras: extras.to_vec(), ..Parts::default() };
        let entries = ["pyproject.toml", "setup.py", "setup.cfg"].into_iter();
        let projects = entries.filter(|entry| self.folder.join(entry).is_file());
        let projects = projects.filter_map(|entry| Project::read(&self.folder, entry, &parts).ok());
        let lines_of = |project: Project| {
            let line = |need: &cudamend_project::Need| {
                let line = match &need.origin {
                    Origin::Remote(address) => format!("{} @ {address}", need.name),
                    _ => Wanted::line_of(need)?,
                };
                Some(need.marker.try_to_string().map_or(line.clone(), |marker| format!("{line} ; {marker}")))
            };
            project.needs().filter(|need| !need.is_constraint).filter_map(line).collect::<Vec<_>>()
        };
        projects.map(lines_of).find(|lines| !lines.is_empty()).unwrap_or_default()
    }
}

impl Source {
    /// What messages call it. `root` is the project's folder.
    pub fn title(&self, root: &Path) -> String {
        match &self.place {
            Place::Index => [self.name.clone(), self.files.version.clone()].map(Option::unwrap_or_default).join(" "),
            Place::Address { address, .. } => without_secrets(address).into_owned(),
            Place::Folder { .. } => match self.files.folder.strip_prefix(root) {
                Ok(inside) if inside.as_os_str().is_empty() => "the project itself".to_owned(),
                inside => inside.unwrap_or(&self.files.folder).display().to_string(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_requirement_in_an_old_spelling_is_respelt() {
        let folder = tempfile::tempdir().unwrap();
        let script = "setup(\n)\ncount >= 3.\nif count >= 3.:\n    extras = {'a': [\"opencv-python>=3.\", 'torch >= 1.7.*', 'six>=1']}\n";
        std::fs::write(folder.path().join("setup.py"), script).unwrap();
        let mended = script.replace("python>=3.", "python>=3").replace("torch >= 1.7.*", "torch>=1.7");
        std::fs::create_dir(folder.path().join("requirements")).unwrap();
        std::fs::write(folder.path().join("requirements/extra.txt"), "torchtext>=0.8.*\n").unwrap();
        let extra = (PathBuf::from("requirements/extra.txt"), "torchtext>=0.8\n".to_owned());
        assert_eq!(respellings(folder.path()), [extra, (PathBuf::from("setup.py"), mended)]);
    }
}
