//! A scratch copy of what a lock tool reads: the manifests of a project, of its workspace's members and of its local
//! dependencies, and local archives. It has none of their code.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use cudamend_core::HostPath;
use cudamend_project::{FileEdit, Project};
use cudamend_store::UNSAFE_SETTINGS;
use tempfile::TempDir;
use toml::{Table, Value};

const MANIFESTS: [&str; 4] = ["pyproject.toml", "uv.toml", "poetry.toml", "pixi.toml"];
/// Files that manifests name, and that tools expect to find.
const DOCUMENTS: [&str; 3] = ["README.md", "README.rst", "LICENSE"];
const PATH_KEYS: [&str; 6] = ["members", "path", "url", "find-links", "index-url", "extra-index-url"];
const PACKAGE_FILES: [&str; 6] = ["whl", "gz", "zip", "bz2", "html", "metadata"];
/// Stands in for a version that only a build would compute. uv leaves such versions out of its lock.
pub(super) const DYNAMIC_VERSION: &str = "0+dynamic";

pub(super) struct ManifestCopy {
    scratch: TempDir,
    /// Whether [`DYNAMIC_VERSION`] was given to any package.
    pub has_dynamic_version: bool,
    visited: BTreeSet<PathBuf>,
    /// The project's files that are copied with new content.
    edited: Vec<(PathBuf, Vec<u8>)>,
}

/// Every string under one of [`PATH_KEYS`], at any depth.
fn named_paths<'v>(value: &'v Value, is_path: bool, found: &mut Vec<&'v str>) {
    match value {
        Value::String(text) if is_path && !text.contains("://") => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| named_paths(item, is_path, found)),
        Value::Table(table) => table.iter().for_each(|(key, it)| named_paths(it, PATH_KEYS.contains(&&**key), found)),
        _ => {}
    }
}

fn remove_unsafe_settings(table: &mut Table) {
    table.retain(|key, _| !UNSAFE_SETTINGS.contains(&key));
    table.iter_mut().filter_map(|(_, value)| value.as_table_mut()).for_each(remove_unsafe_settings);
}

/// Whether the version was dynamic, and nothing else that a lock depends on.
fn settle_version(manifest: &mut Table) -> Option<()> {
    let project = manifest.get_mut("project")?.as_table_mut()?;
    let dynamic = project.get_mut("dynamic")?.as_array_mut()?;
    let position = |name: &str| dynamic.iter().position(|field| field.as_str() == Some(name));
    let version = position("version").filter(|_| position("dependencies").is_none())?;
    dynamic.remove(version);
    project.insert("version".to_owned(), DYNAMIC_VERSION.into());
    Some(())
}

fn tidied(path: PathBuf) -> PathBuf {
    HostPath::from(path).tidied().to_path_buf()
}

impl ManifestCopy {
    /// `root` is the project's folder, with its links followed.
    pub fn new(project: &Project, root: &Path, edits: &[FileEdit]) -> anyhow::Result<Self> {
        let edited = edits.iter().map(|edit| (root.join(&edit.file), edit.after.clone())).collect();
        let mut copy =
            Self { scratch: tempfile::tempdir()?, has_dynamic_version: false, visited: BTreeSet::new(), edited };
        // `.python-version` may name a program.
        let is_data = |file: &&str| !file.ends_with(".py") && !file.ends_with(".python-version");
        for file in project.files().filter(is_data).map(|file| tidied(root.join(file))) {
            copy.add_package(file.parent().unwrap_or(root))?;
            if !copy.place_of(&file).exists() {
                copy.content(&file).map(|content| copy.write(&file, &content)).transpose()?;
            }
        }
        Ok(copy)
    }

    /// Where an absolute path lies in the copy. The whole path is mirrored, so that `../sibling` keeps its meaning.
    pub fn place_of(&self, path: &Path) -> PathBuf {
        let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        self.folder().iter().chain(names.map(Component::as_os_str)).collect()
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    fn content(&self, file: &Path) -> Option<Vec<u8>> {
        let edited = self.edited.iter().find(|(path, _)| path == file).map(|(_, content)| content.clone());
        edited.or_else(|| file.is_file().then(|| std::fs::read(file).ok())?)
    }

    fn write(&self, file: &Path, content: &[u8]) -> std::io::Result<()> {
        let place = self.place_of(file);
        place.parent().map(fs_err::create_dir_all).transpose()?;
        fs_err::write(place, content)
    }

    fn add_package(&mut self, folder: &Path) -> anyhow::Result<()> {
        if !self.visited.insert(folder.to_owned()) {
            return Ok(());
        }
        for file in DOCUMENTS.map(|name| folder.join(name)) {
            self.content(&file).map(|content| self.write(&file, &content)).transpose()?;
        }
        for file in MANIFESTS.map(|name| folder.join(name)) {
            let Some(content) = self.content(&file) else { continue };
            let text = encoding_rs::UTF_8.decode(&content).0;
            let mut manifest: Table =
                text.parse().map_err(|error| anyhow::anyhow!("{} is not valid TOML: {error}", file.display()))?;
            remove_unsafe_settings(&mut manifest);
            self.has_dynamic_version |= settle_version(&mut manifest).is_some();
            self.write(&file, manifest.to_string().as_bytes())?;

            let (manifest, mut paths) = (Value::Table(manifest), Vec::new());
            let settings = match manifest.get("tool") {
                Some(tools) => ["uv", "poetry", "pixi"].iter().filter_map(|tool| tools.get(tool)).collect(),
                None => vec![&manifest],
            };
            settings.into_iter().for_each(|settings| named_paths(settings, false, &mut paths));
            for path in paths.into_iter().filter(|path| Path::new(path).is_relative()) {
                let start = PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
                for found in glob::glob(&tidied(start.join(path)).to_string_lossy()).into_iter().flatten().flatten() {
                    self.add_local(&found)?;
                }
            }
        }
        Ok(())
    }

    /// A local package, an archive, or a folder of archives.
    fn add_local(&mut self, path: &Path) -> anyhow::Result<()> {
        if path.join("pyproject.toml").is_file() {
            return self.add_package(path);
        }
        let files = walkdir::WalkDir::new(path).max_depth(2).into_iter().flatten().map(walkdir::DirEntry::into_path);
        let is_package = |file: &PathBuf| file.extension().is_some_and(|end| PACKAGE_FILES.iter().any(|it| end == *it));
        for file in files.filter(|file| is_package(file) && file.is_file()) {
            let place = self.place_of(&file);
            if !place.exists() {
                place.parent().map(fs_err::create_dir_all).transpose()?;
                #[cfg(unix)]
                fs_err::os::unix::fs::symlink(&file, &place)?;
                #[cfg(not(unix))]
                fs_err::copy(&file, &place)?;
            }
        }
        Ok(())
    }
}
