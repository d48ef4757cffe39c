//! Which of a project's files to start from, and which extra chooses its GPU build.

use std::path::{Path, PathBuf};

use cudamend_core::Host;
use cudamend_core::host::LiveHost;
use cudamend_project::{Parts, Project, ReadError, entry_files, root_of};

use super::case::Case;
use super::tables::{package, pip_name};
use super::{Setting, rules};

/// How many of a folder's files are tried for one that names a GPU package.
const MOST_TRIED: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("there is no `{}`", .0.display())]
    Absent(PathBuf),
    #[error(
        "`{}` has no requirements.txt, pyproject.toml, setup.py, environment.yml, Dockerfile or Python source; name a file with --project",
        .0.display()
    )]
    NoProject(PathBuf),
    #[error(transparent)]
    Read(#[from] ReadError),
}

pub struct Opened {
    pub project: Project,
    /// The folder's other files that a project can be set up from.
    pub others: Vec<String>,
    /// The extra that was added since it chooses the GPU build.
    pub chosen_extra: Option<String>,
}

impl Opened {
    /// What the project is set up from.
    pub fn title(&self) -> &str {
        if self.project.entry == cudamend_project::SOURCES_ONLY { "its sources' imports" } else { &self.project.entry }
    }
}

fn has_framework(project: &Project, setting: &Setting) -> bool {
    !Case::new(project, setting).resolution.frameworks().is_empty()
}

/// Whether a file is another way to set the project up, and not the list of a side task such as its documentation.
fn can_stand_for(other: &Project, first: &Project) -> bool {
    let shared = first.needs().filter(|need| other.needs().any(|own| own.name == need.name)).count();
    2 * shared >= first.needs().count()
}

/// Of the extras such as `gpu` or `cu124`, the last that works here, else the last.
fn with_gpu_extra(project: Project, setting: &Setting) -> (Project, Option<String>) {
    let chooses_build = |(name, needs): &&(String, Vec<cudamend_project::Need>)| {
        let is_cuda_tag = name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let is_framework =
            |need| package(pip_name(need)).is_some_and(|package| package.is_framework() && package.name != "numba");
        (is_cuda_tag || ["cuda", "gpu", "nvidia"].iter().any(|word| name.contains(word)))
            && needs.iter().any(is_framework)
    };
    let mut names = cudamend_core::distinct(project.extras.iter().filter(chooses_build).map(|(name, _)| name.clone()));
    names.sort();
    let has_cpu_twin = project.extras.iter().any(|(name, _)| name.contains("cpu"));
    let is_needed = || {
        let case = Case::new(&project, setting);
        has_cpu_twin || case.resolution.frameworks().iter().all(|pick| pick.offer.is_cpu || pick.name != "torch")
    };
    if names.is_empty() || !project.parts.extras.is_empty() || !is_needed() {
        return (project, None);
    }
    let with = |name: &String| {
        let parts = Parts { extras: vec![name.clone()], ..project.parts.clone() };
        Some((project.with_parts(&parts).ok()?, Some(name.clone())))
    };
    let errors = |(project, _): &(Project, _)| {
        rules::judge(&Case::new(project, setting)).iter().filter(|finding| finding.is_error()).count()
    };
    names.iter().rev().filter_map(with).min_by_key(errors).unwrap_or((project, None))
}

/// `path` is a project's folder, or one of its files.
pub fn open(path: &Path, parts: &Parts, setting: &Setting) -> Result<Opened, OpenError> {
    if path.symlink_metadata().is_err() {
        return Err(OpenError::Absent(path.to_owned()));
    }
    let (root, mut entries) = match path.is_dir() {
        true => (path.to_owned(), entry_files(path)),
        false => (root_of(path).0, vec![root_of(path).1]),
    };
    if !parts.extras.is_empty() || !parts.groups.is_empty() {
        entries.sort_by_key(|entry| !entry.ends_with(".toml"));
    }
    let variables = LiveHost::current().variables().clone();
    let read = |entry: &String| {
        Project::read_with(&root, entry, parts, &variables).map(|project| with_gpu_extra(project, setting))
    };
    let first = read(entries.first().ok_or_else(|| OpenError::NoProject(path.to_owned()))?)?;
    let (project, chosen_extra) = match has_framework(&first.0, setting) {
        true => first,
        false => {
            let mut later = entries.iter().skip(1).take(MOST_TRIED).filter_map(|entry| read(entry).ok());
            later
                .find(|(project, _)| has_framework(project, setting) && can_stand_for(project, &first.0))
                .unwrap_or(first)
        }
    };
    entries.retain(|entry| project.files().all(|file| file != entry) && !entry.starts_with("setup."));
    Ok(Opened { project, others: entries, chosen_extra })
}
