//! A local folder that is installed as a package: the project's own, or one that it names.

use std::path::Path;

use cudamend_core::Location;

use super::arguments::Context;
use super::need::{self, normalised};
use super::toml::Node;
use super::{Outcome, Reader, folder_of, joined};
use crate::model::{Inclusion, Item, Need, Origin, Spelling, Step, Tool};
use crate::source::{Source, decoded, read_limited};
use crate::{ReadError, Written};

const MANIFESTS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

pub(super) fn inclusion(folder: &str, extras: &[String]) -> Inclusion {
    Inclusion::Package { folder: folder.to_owned(), extras: extras.iter().map(|extra| normalised(extra)).collect() }
}

/// Whether the `setup.py` in `folder` builds CUDA or C++ extensions.
pub(crate) fn builds_extensions(root: &Path, folder: &str) -> bool {
    Reader::plain(root).builds_with(folder, &["CUDAExtension", "CppExtension", "Pybind11Extension"])
}

impl Reader<'_> {
    /// A file's content for a look, which does not make it one of the project's files.
    pub(super) fn peek(&self, name: &str) -> Option<Source> {
        let known = self.project.sources.iter().find(|source| source.name == name).cloned();
        let kind = super::entry::Kind::of(name);
        let read = || match self.edits.iter().find(|edit| edit.file == name) {
            Some(edit) => Some(edit.after.clone()),
            None => read_limited(&self.path(name), name, kind.size_limit()).ok(),
        };
        known.or_else(|| Some(Source::new(name.to_owned(), usize::MAX, read()?)))
    }

    fn peek_pyproject<T>(&self, folder: &str, look: impl FnOnce(Node) -> Option<T>) -> Option<T> {
        Node::with(&self.peek(&joined(folder, "pyproject.toml"))?, |top| Ok(look(top))).ok()?
    }

    pub(super) fn is_own_folder(&self, folder: &str) -> bool {
        folder.is_empty() || folder == folder_of(&self.project.entry)
    }

    /// The name that the package in `folder` declares.
    pub(super) fn name_in(&self, folder: &str) -> Option<String> {
        let of_table = |top: Node| top.text_at("project.name").or(top.text_at("tool.poetry.name")).map(normalised);
        self.peek_pyproject(folder, of_table).or_else(|| self.name_in_setup(folder))
    }

    /// Whether `pip install -e` is meant to work on it. A manifest with only tool settings or dependencies is not.
    pub(super) fn is_package(&mut self, folder: &str) -> Outcome<bool> {
        let has_setup = self.has(&joined(folder, "setup.py")) && self.calls_setup(folder);
        let has_config = self.name_in_setup(folder).is_some();
        let pyproject = joined(folder, "pyproject.toml");
        if !self.has(&pyproject) {
            return Ok(has_setup);
        }
        let module = self.name_in(folder).unwrap_or_default().replace('-', "_");
        let has_module = ["", "src"]
            .map(|base| joined(&joined(folder, base), &module))
            .iter()
            .any(|path| !module.is_empty() && (self.path(path).is_dir() || self.has(&format!("{path}.py"))));
        let is_uvs = ["uv.lock", "uv.toml"].iter().any(|name| self.has(&joined(folder, name)));
        Node::with(&self.load(&pyproject)?, |top| {
            let has = |path| top.at(path).is_some();
            Ok(top.flag_at("tool.uv.package").or(top.flag_at("tool.poetry.package-mode")).unwrap_or(match () {
                () if has_setup => true,
                // Poetry adds a build system to every project, and installs only one whose code it finds.
                () if has("tool.poetry") => has_module || has("tool.poetry.packages"),
                () if has("build-system") => has("project") || has_config,
                () if is_uvs || has("tool.uv") => false,
                () => has("project") && (has_module || has("tool.setuptools")),
            }))
        })
    }

    /// The need that installs the package in `folder`, placed at the start of its manifest.
    pub(super) fn need_for_folder(&mut self, folder: &str, extras: &[String]) -> Outcome<Need> {
        let has_kernels = self.has_kernels(folder);
        let has_table = self.peek_pyproject(folder, |top| top.get("project").or(top.at("tool.poetry")).map(drop));
        let skipped = usize::from(has_table.is_none() || has_kernels == Some(true));
        let mut manifests = MANIFESTS.iter().skip(skipped).map(|name| joined(folder, name));
        let manifest = manifests.find(|name| self.has(name)).unwrap_or(joined(folder, MANIFESTS[0]));
        let source = self.load(&manifest)?;
        let at = ["CUDAExtension(", "[project]", "setup("].iter().find_map(|mark| source.text.find(mark)).unwrap_or(0);
        let written = Written { is_editable: false, ..source.written(at..at) };
        let spelling = Spelling::Text { name_end: 0, version_end: 0, item: Item::Element };
        let mut need = need::plain(String::new(), written, spelling);
        need.origin = Origin::Folder { path: folder.to_owned(), is_editable: true, has_kernels };
        need.extras = extras.iter().map(|extra| normalised(extra)).collect();
        self.name_folder(&mut need, folder);
        Ok(need)
    }

    fn name_folder(&self, need: &mut Need, folder: &str) {
        let declared = self.name_in(folder);
        need.is_name_guessed = declared.is_none();
        need.name = declared.unwrap_or_else(|| {
            let path = self.path(folder).canonicalize().unwrap_or(folder.into());
            normalised(&path.file_name().unwrap_or_default().to_string_lossy())
        });
    }

    /// Whether its build compiles CUDA. `None` if it has no build to look at, as a submodule that is not checked out.
    fn has_kernels(&self, folder: &str) -> Option<bool> {
        let has_build = MANIFESTS[..2].iter().any(|name| self.has(&joined(folder, name)));
        has_build.then(|| self.builds_with(folder, &["CUDAExtension"]))
    }

    /// Whether the folder's `setup.py` uses one of these classes, and does not plainly end with no extension.
    fn builds_with(&self, folder: &str, classes: &[&str]) -> bool {
        let name = joined(folder, "setup.py");
        let text = read_limited(&self.path(&name), &name, 1 << 20).map(|bytes| decoded(&bytes)).unwrap_or_default();
        let uses = |class: &&str| text.contains(&format!("{class}(")) || text.contains(&format!("= {class}"));
        classes.iter().any(uses) && self.may_have_extensions(folder)
    }

    /// Adds the project's own package to what the entry file asks for, as `pip install -r FILE -e .` does.
    pub(super) fn own_package(&mut self) -> Outcome {
        let extras = self.project.parts.extras.clone();
        let is_listed = self.project.own_package().is_some();
        if (is_listed && extras.is_empty()) || !self.is_package("")? {
            return Ok(());
        }
        let need = self.need_for_folder("", &extras)?;
        let is_fit = |step: &mut Step| step.tool != Tool::Conda && !step.no_dependencies;
        let mut step = self.project.steps.pop_if(is_fit).unwrap_or_default();
        step.image = step.image.or(self.project.image.clone());
        // A lock that is the entry lists everything.
        step.no_dependencies = self.project.lock.as_ref().is_some_and(|lock| lock.file == self.project.entry);
        self.local_package(need, &Context::of_file("", Item::Element), &mut step)?;
        self.project.steps.push(step);
        Ok(())
    }

    /// Settles where the folder is, and adds it, followed by what it asks for.
    pub(super) fn local_package(&mut self, mut need: Need, context: &Context, step: &mut Step) -> Outcome {
        let Origin::Folder { path, has_kernels, .. } = &mut need.origin else { return self.add(step, need) };
        let found = self.find(path, context);
        *path = found.clone().unwrap_or_else(|| joined(context.folder, path));
        *has_kernels = found.and_then(|found| self.has_kernels(&found));
        let (folder, is_there, location) = (path.clone(), has_kernels.is_some(), need.location().clone());
        if need.is_name_guessed {
            self.name_folder(&mut need, &folder);
        }
        let (extras, mut marker, brings) = (need.extras.clone(), need.marker.clone(), !need.is_constraint);
        // uv installs only the dependencies of a folder that says it is no package.
        if self.peek_pyproject(&folder, |top| top.flag_at("tool.uv.package")) != Some(false) {
            self.add(step, need)?;
        }
        if !is_there {
            let shown = if folder.is_empty() { "." } else { &folder };
            self.lose(&location, format!("there is no package in `{shown}`, so what it needs is unknown"));
        } else if brings && !step.no_dependencies {
            marker.and(self.marker.clone());
            let outer = std::mem::replace(&mut self.marker, marker);
            let outcome = self.dependencies_of_folder(&folder, &extras, &location, step);
            self.marker = outer;
            outcome?;
        }
        Ok(())
    }

    fn dependencies_of_folder(&mut self, folder: &str, extras: &[String], from: &Location, step: &mut Step) -> Outcome {
        if !self.is_new(inclusion(folder, extras), step) {
            return Ok(());
        }
        let pyproject = joined(folder, "pyproject.toml");
        // Packages may need each other, which files that include each other may not.
        let open = std::mem::take(&mut self.open);
        self.depth += 1;
        let outcome = match self.has(&pyproject) {
            _ if self.depth > super::DEEPEST_INCLUSION => {
                Err(ReadError::at(from, "its local packages nest too deeply"))
            }
            true => self.include(&pyproject, from, |reader, file| reader.dependencies_of_package(file, extras, step)),
            false => self.setup_files(folder, extras, step),
        };
        (self.open, self.depth) = (open, self.depth - 1);
        outcome
    }

    /// Reads a requirements file that a package's metadata is made from.
    pub(super) fn file_of_build(&mut self, name: &str, from: &Location, step: &mut Step) -> Outcome {
        self.include(name, from, |reader, source| {
            reader.project.sources[source.number].is_read_by_build = true;
            reader.requirements_file(source, false, step)
        })
    }

    pub(super) fn offer_extra(&mut self, name: &str, needs: Vec<Need>) {
        if self.project.extras.iter().all(|(known, _)| *known != normalised(name)) {
            self.project.extras.push((normalised(name), needs));
        }
    }

    /// `target` is written as `package.module:function`.
    pub(super) fn offer_entry_point(&mut self, target: &str) {
        let module = target.split(':').next().unwrap_or_default().trim().to_owned();
        if !self.project.entry_points.contains(&module) {
            self.project.entry_points.push(module);
        }
    }
}
