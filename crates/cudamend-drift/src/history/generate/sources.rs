//! One release's Python files, held in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::LazyLock;

use cudamend_core::metadata::{egg_requirement_lines, requirement_lines};
use cudamend_core::requirement::{normalised, parse_requirement};
use cudamend_project::provider_of;
use cudamend_store::{ListedFile, ListedWheel, PackageIndex};
use pep508_rs::Requirement;
use regex::Regex;

use super::prominence::is_unread;
use crate::python::Files;
use crate::releases::{installed_path, names_in};
use crate::traceback::pattern;

/// What programs have no business with.
const ASIDE: [&str; 12] = [
    "_vendor",
    "benchmarks",
    "conftest",
    "docs",
    "examples",
    "include",
    "lib64",
    "setup",
    "test",
    "tests",
    "third_party",
    "vendor",
];

/// An ordering with a version that ends in a dot or a star.
static LOOSE_VERSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"[<>]=? ?[0-9.]+\.(?:\*|[ ;,)]|$)"));

#[derive(Default)]
pub struct Sources {
    /// By the installed path. A compiled module or an unread one has no text.
    files: BTreeMap<String, Option<Vec<u8>>>,
    /// With their markers, those of extras too.
    pub requirements: Vec<Requirement>,
    /// Whether one of them breaks the standard, as `torch>=1.9.*` does.
    pub has_loose_requirement: bool,
    pub setup_script: Option<String>,
}

fn module_of(path: &str) -> Option<String> {
    let (stem, extension) = path.split_once('.')?;
    let is_module = ["py", "pyi", "so"].contains(&extension.rsplit('.').next()?) && !extension.contains('/');
    let is_aside = |part: &str| ASIDE.contains(&part) || part.starts_with("test_") || part.contains('-');
    (is_module && !stem.split('/').any(is_aside)).then(|| stem.trim_end_matches("/__init__").replace('/', "."))
}

fn is_read(path: &str) -> bool {
    !path.ends_with(".so") && module_of(path).is_some_and(|module| !is_unread(&module))
}

impl Sources {
    /// From the first of a release's files that can be read.
    pub fn fetch(index: &PackageIndex, package: &str, files: &[ListedFile]) -> io::Result<Self> {
        let read = |file: &ListedFile| {
            file.wheel().map_or_else(|| Self::of_archive(index, file), |it| Self::of_wheel(index, &it))
        };
        let (first, others) = files.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut sources = read(first).or_else(|error| others.iter().find_map(|file| read(file).ok()).ok_or(error))?;
        sources.drop_strays(package);
        if sources.files.is_empty() { Err(io::Error::other("it has no module")) } else { Ok(sources) }
    }

    /// Packages leave folders such as `scripts` and `utils` in site-packages, and many programs have one of that name.
    fn drop_strays(&mut self, package: &str) {
        let top = |path: &str| path.split(['/', '.']).next().unwrap_or_default().to_owned();
        let mut sizes = BTreeMap::<_, usize>::new();
        self.files.keys().for_each(|path| *sizes.entry(top(path)).or_default() += 1);
        sizes.retain(|top, _| !["build", "src"].contains(&top.as_str()));
        let is_named = |top: &str| normalised(top) == package || provider_of(top).is_some_and(|it| it.name == package);
        let main = sizes.iter().max_by_key(|(top, size)| (is_named(top), **size)).map(|(top, _)| top.clone());
        let is_own = |top: &str| {
            is_named(top)
                || main.as_deref() == Some(top.trim_end_matches(char::is_numeric))
                || main.as_deref() == Some(top)
        };
        self.files.retain(|path, _| is_own(&top(path)));
    }

    fn of_wheel(index: &PackageIndex, wheel: &ListedWheel) -> io::Result<Self> {
        let (mut wheel, mut sources) = (index.open(wheel).map_err(io::Error::other)?, Self::default());
        for member in wheel.paths() {
            let path = installed_path(&member);
            if path.split_once(".dist-info/").is_some_and(|(folder, name)| name == "METADATA" && !folder.contains('/'))
            {
                sources.require(requirement_lines(&String::from_utf8_lossy(&wheel.read(&member)?)));
            } else if module_of(path).is_some() {
                sources.files.insert(path.to_owned(), is_read(path).then(|| wheel.read(&member)).transpose()?);
            }
        }
        Ok(sources)
    }

    fn of_archive(index: &PackageIndex, file: &ListedFile) -> io::Result<Self> {
        let mut sources = Self::default();
        if file.name().ends_with(".zip") {
            let mut archive = index.open_zip(file).map_err(io::Error::other)?;
            for member in archive.paths() {
                sources.add_member(&member, || archive.read(&member))?;
            }
        } else {
            for member in index.archive(file)?.entries()? {
                let (mut member, mut bytes) = (member?, Vec::new());
                let path = member.path()?.to_string_lossy().into_owned();
                sources.add_member(&path, || member.read_to_end(&mut bytes).map(|_| bytes))?;
            }
        }
        Ok(sources)
    }

    fn add_member(&mut self, member: &str, read: impl FnOnce() -> io::Result<Vec<u8>>) -> io::Result<()> {
        let path = member.split_once('/').map_or("", |(_, path)| path);
        let path = ["src/", "python/", "lib/"].iter().find_map(|root| path.strip_prefix(root)).unwrap_or(path);
        if path == "PKG-INFO" {
            self.require(requirement_lines(&String::from_utf8_lossy(&read()?)));
        } else if path == "setup.py" {
            self.setup_script = Some(String::from_utf8_lossy(&read()?).into_owned());
        } else if path
            .split_once(".egg-info/")
            .is_some_and(|(folder, name)| name == "requires.txt" && !folder.contains('/'))
        {
            let lines = egg_requirement_lines(&String::from_utf8_lossy(&read()?));
            self.require(lines.iter().map(String::as_str));
        } else if module_of(path).is_some() {
            self.files.insert(path.to_owned(), is_read(path).then(read).transpose()?);
        }
        Ok(())
    }

    fn require<'l>(&mut self, lines: impl Iterator<Item = &'l str>) {
        for line in lines {
            self.requirements.extend(parse_requirement(line));
            self.has_loose_requirement |= LOOSE_VERSION.is_match(line);
        }
    }

    pub fn text(&self, path: &str) -> Option<&[u8]> {
        self.files.get(path)?.as_deref()
    }

    pub fn modules(&self) -> BTreeSet<String> {
        self.files.keys().filter(|path| !path.ends_with(".pyi")).filter_map(|path| module_of(path)).collect()
    }

    pub fn is_compiled(&self) -> bool {
        self.files.keys().any(|path| path.ends_with(".so"))
    }
}

impl Files for Sources {
    fn list(&self, folder: &str) -> Vec<String> {
        names_in(&self.files, folder)
    }

    fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(self.text(path).unwrap_or_default().to_vec())
    }
}
