//! A package's source in a folder of ours, and what can be told of it without running it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::Component;
use cudamend_core::metadata::{field, requirement_lines};
use cudamend_core::requirement::{normalised, parse_requirement};
use pep508_rs::Requirement;
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use crate::copy::scripts::{Scripts, text_of};
use crate::copy::{self, BYSTANDERS, copy_for_build};

const ASIDE: [&str; 5] = ["test", "tests", "examples", "benchmarks", "docs"];

pub struct SourceTree {
    /// Holds the source, and later all of the build.
    pub scratch: TempDir,
    pub folder: PathBuf,
    /// As far as its metadata says before it is built.
    pub name: Option<String>,
    pub version: Option<String>,
    pub requirements: Vec<Requirement>,
    pub backend: String,
    pub backend_path: Vec<String>,
    pub build_requirements: Vec<Requirement>,
    pub(super) scripts: Scripts,
    pub cuda_files: usize,
    pub other_files: usize,
    /// The CUDA libraries whose headers it includes.
    pub libraries: BTreeSet<Component>,
}

/// Whether a file, named from the project's folder, belongs to its tests, examples or documentation.
pub(super) fn is_aside(file: &Path) -> bool {
    file.iter().next().is_some_and(|first| ASIDE.iter().any(|name| first == *name))
}

impl SourceTree {
    /// Copies a folder of the user's, so that the build neither writes there nor picks up an earlier one's objects.
    pub fn copy_of(original: &Path) -> io::Result<Self> {
        let scratch = tempfile::tempdir()?;
        let folder = copy_for_build(original, &scratch.path().join("source"))?;
        Ok(Self::read(scratch, folder))
    }

    /// `folder` lies in `scratch`.
    pub fn read(scratch: TempDir, folder: PathBuf) -> Self {
        let info = text_of(&folder.join("PKG-INFO"));
        let project: toml::Value = toml::from_str(&text_of(&folder.join("pyproject.toml"))).unwrap_or(false.into());
        let setting = |table: &str, key: &str| project.get(table)?.get(key);
        let texts = |table, key| {
            let values = setting(table, key).and_then(toml::Value::as_array).into_iter().flatten();
            values.filter_map(toml::Value::as_str).collect::<Vec<_>>()
        };
        let text = |table, key| setting(table, key).and_then(toml::Value::as_str);
        let mut requirements: Vec<_> = requirement_lines(&info).filter_map(parse_requirement).collect();
        if info.is_empty() {
            requirements.extend(texts("project", "dependencies").into_iter().filter_map(parse_requirement));
        }
        let mut tree = Self {
            name: field(&info, "Name").next().or(text("project", "name")).map(normalised),
            version: field(&info, "Version").next().or(text("project", "version")).map(str::to_owned),
            requirements,
            backend: text("build-system", "build-backend").unwrap_or("setuptools.build_meta:__legacy__").to_owned(),
            backend_path: texts("build-system", "backend-path").into_iter().map(str::to_owned).collect(),
            build_requirements: texts("build-system", "requires").into_iter().filter_map(parse_requirement).collect(),
            scripts: Scripts::read(&folder),
            cuda_files: 0,
            other_files: 0,
            libraries: BTreeSet::new(),
            scratch,
            folder,
        };
        tree.count_files();
        tree
    }

    fn count_files(&mut self) {
        let is_own = |entry: &DirEntry| entry.depth() == 0 || !BYSTANDERS.iter().any(|name| entry.file_name() == *name);
        let walk = WalkDir::new(&self.folder).into_iter().filter_entry(is_own).flatten();
        for file in walk.filter(|entry| entry.file_type().is_file()).map(DirEntry::into_path) {
            match file.extension().and_then(|end| end.to_str()).unwrap_or_default() {
                "cu" => self.cuda_files += 1,
                "cpp" | "cc" | "cxx" | "c" => self.other_files += 1,
                "cuh" | "h" | "hpp" => {}
                _ => continue,
            }
            let text = text_of(&file);
            let libraries = [
                Component::Cublas,
                Component::Cufft,
                Component::Curand,
                Component::Cusparse,
                Component::Cusolver,
                Component::Nvrtc,
            ];
            self.libraries
                .extend(libraries.into_iter().filter(|library| text.contains(&format!("#include <{library}"))));
        }
    }

    pub fn uses_torch(&self) -> bool {
        self.scripts.use_torch() || self.build_requirements.iter().any(|needed| needed.name.as_ref() == "torch")
    }

    pub fn has_cuda(&self) -> bool {
        self.scripts.compile_cuda(self.cuda_files > 0)
    }

    /// A digest of every file that came with it, those above its own folder included, and of its version in git.
    pub fn content(&self) -> String {
        let top = self.folder.ancestors().find(|it| it.parent() == Some(self.scratch.path())).unwrap_or(&self.folder);
        let name = |path: &Path| path.strip_prefix(top).unwrap_or(path).as_os_str().as_encoded_bytes().to_vec();
        let walk = WalkDir::new(top).sort_by_file_name().into_iter().filter_entry(|entry| entry.file_name() != ".git");
        let files = walk.flatten().filter(|entry| !entry.file_type().is_dir()).flat_map(|entry| {
            let content = match entry.path().read_link() {
                Ok(target) => name(&target),
                Err(_) => cudamend_store::file_digest(entry.path()).unwrap_or_default(),
            };
            [name(entry.path()), content]
        });
        let version = self.scripts.take_version_from_git().then(|| copy::describe(&self.folder));
        cudamend_store::digest(files.chain([name(&self.folder)]).chain(version))
    }
}
