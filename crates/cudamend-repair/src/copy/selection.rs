//! Tells a project's sources from the data, weights, environments and earlier builds that lie among them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::git;
use super::scripts::{Scripts, text_of};

/// A larger file that is not code counts as data.
const LARGEST_SOURCE: u64 = 4 << 20;
/// A folder counts as data once this many entries or bytes have been seen in it, level by level, and no code.
const DATA_ENTRIES: usize = 1000;
const DATA_BYTES: u64 = 64 << 20;

const C_FAMILY: [&str; 13] = ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hh", "hpp", "hxx", "inc", "inl", "tpp"];
const OTHER_CODE: [&str; 22] = [
    "py", "pyi", "pyx", "pxd", "rs", "go", "f", "f90", "s", "ptx", "cmake", "in", "proto", "js", "ts", "a", "so",
    "lib", "dll", "cubin", "glsl", "hip",
];
const CACHES: [&str; 9] =
    [".git", ".cudamend", "__pycache__", "node_modules", "wandb", ".tox", ".nox", ".pixi", ".eggs"];

#[derive(PartialEq)]
pub enum Item {
    Folder,
    /// A file, or a link to one that lies elsewhere.
    File,
    /// A relative link that stays among the selected files.
    #[cfg(unix)]
    Link(PathBuf),
}

pub struct Selection {
    /// The repository's top folder, or else the folder above the source.
    pub top: PathBuf,
    pub items: BTreeMap<PathBuf, Item>,
    /// Outer repositories come before their submodules.
    pub repositories: Vec<PathBuf>,
    scripts: Scripts,
    /// `None` outside a repository.
    tracked: Option<BTreeSet<PathBuf>>,
    /// The real paths of the folders that are being walked, against loops of links, and of the copy itself.
    barred: Vec<PathBuf>,
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

fn is_code(path: &Path) -> bool {
    has_extension(path, &C_FAMILY) || has_extension(path, &OTHER_CODE)
}

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// An environment, a cache, or the output of an earlier build.
fn is_leftover(folder: &Path) -> bool {
    let name = name_of(folder);
    let is_output = |entry: PathBuf| {
        let name = name_of(&entry);
        ["lib", "CMakeCache.txt"].contains(&&*name)
            || ["temp.", "lib.", "bdist.", "cp3"].iter().any(|it| name.starts_with(it))
    };
    let is_beside_script = || ["setup.py", "pyproject.toml"].iter().any(|name| folder.with_file_name(name).exists());
    CACHES.contains(&&*name) && !folder.join("__init__.py").exists()
        || name.ends_with(".egg-info")
        || ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].iter().any(|mark| folder.join(mark).exists())
        || (["dist", "_skbuild"].contains(&&*name) || name == "build" && entries(folder).any(is_output))
            && is_beside_script()
}

fn is_data(folder: &Path) -> bool {
    let (mut waiting, mut count, mut bytes) = (VecDeque::from([folder.to_owned()]), 0, 0);
    while let Some(folder) = waiting.pop_front() {
        // Names are cheap to list, so a script among a great many images is always found.
        let paths: Vec<_> = entries(&folder).collect();
        if paths.iter().any(|path| is_code(path)) {
            return false;
        }
        count += paths.len();
        for (path, metadata) in paths.iter().take(DATA_ENTRIES).filter_map(|path| Some((path, path.metadata().ok()?))) {
            if metadata.is_dir() { waiting.push_back(path.clone()) } else { bytes += metadata.len() }
        }
        if count > DATA_ENTRIES || bytes > DATA_BYTES {
            return true;
        }
    }
    false
}

impl Selection {
    fn new(source: &Path) -> Self {
        let repository = source.ancestors().find(|folder| folder.join(".git").exists());
        Self {
            top: repository.filter(|&top| top != source).or(source.parent()).unwrap_or(source).to_owned(),
            items: BTreeMap::new(),
            repositories: Vec::from_iter(repository.map(Path::to_owned)),
            scripts: Scripts::read(source),
            tracked: repository.and_then(git::tracked_files),
            barred: Vec::new(),
        }
    }

    /// `source` is a real path.
    pub fn of(source: &Path) -> io::Result<Self> {
        let mut selection = Self::new(source);
        selection.add_folder(source, source, false).map(|()| selection)
    }

    /// Also takes what the build reaches above `source`. Nothing is taken from `copy`, which may lie inside it.
    pub fn with_neighbours(source: &Path, copy: &Path) -> io::Result<Self> {
        let mut selection = Self { barred: vec![copy.to_owned()], ..Self::new(source) };
        selection.add_folder(source, source, false)?;
        let reached = selection.names_reached_above(source);
        let above: Vec<_> =
            source.ancestors().skip(1).take_while(|folder| folder.starts_with(&selection.top)).collect();
        for path in above.into_iter().flat_map(entries).filter(|path| !source.starts_with(path)) {
            // A repository's README, licence and workspace files are read without being named.
            if reached.contains(&*name_of(&path)) || (path.is_file() && selection.is_tracked(&path)) {
                selection.add(&path, &path, false, false)?;
            }
        }
        Ok(selection)
    }

    /// The names of files and folders that the scripts, or `#include` lines, may look for above `source`.
    fn names_reached_above(&self, source: &Path) -> BTreeSet<String> {
        let words = |line: &str| -> Vec<String> {
            let words = line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
            words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
        };
        let after_dots = |line: &str| -> Vec<String> {
            let words = words(line);
            words
                .windows(2)
                .filter(|pair| pair[0] == ".." || pair[0].ends_with("pardir"))
                .map(|pair| pair[1].clone())
                .collect()
        };
        let mut names: BTreeSet<_> = self.scripts.lines().flat_map(after_dots).collect();
        for file in self.items.keys().filter(|path| has_extension(path, &C_FAMILY)) {
            names.extend(
                text_of(file)
                    .lines()
                    .filter(|line| line.contains("include") && line.contains(".."))
                    .flat_map(after_dots),
            );
        }
        let steps_up =
            |line: &str| ["dirname(", ".parent", "parents[", "\"..", "'.."].map(|step| line.matches(step).count());
        let [dirname, parent, others @ ..] = self
            .scripts
            .lines()
            .map(steps_up)
            .fold([0; 5], |sums, counts| std::array::from_fn(|index| sums[index] + counts[index]));
        // The first step up only leads from the script to its own folder.
        if dirname + parent > 1 || others.iter().any(|&count| count > 0) {
            let is_path = |line: &&str| (line.contains('/') || line.contains("join")) && !line.contains("://");
            names.extend(
                self.scripts.lines().filter(is_path).flat_map(words).filter(|name| !source.join(name).exists()),
            );
        }
        names
    }

    fn is_tracked(&self, path: &Path) -> bool {
        let first = self.tracked.as_ref().and_then(|files| files.range(path.to_owned()..).next());
        first.is_some_and(|file| file.starts_with(path))
    }

    /// Whether a wheel may hold this data: it lies in a package, and git tracks it or the scripts name it.
    fn is_package_data(&self, path: &Path, in_package: bool) -> bool {
        let pattern = path.extension().map(|extension| format!("*.{}", extension.display()));
        // The name of a package's own folder stands in every script, and says nothing of its data.
        let folder = path.parent().filter(|folder| !folder.join("__init__.py").exists());
        let names = [Some(path), folder].into_iter().flatten().map(|it| name_of(it).into_owned());
        let mut names = names.chain(pattern);
        in_package && (self.tracked.is_none() || self.is_tracked(path) || names.any(|name| self.scripts.name(&name)))
    }

    /// `root` is the selected folder that `folder` lies in.
    fn add_folder(&mut self, folder: &Path, root: &Path, in_package: bool) -> io::Result<()> {
        let real = fs_err::canonicalize(folder)?;
        if self.barred.contains(&real) {
            return Ok(());
        }
        if folder.join(".git").exists() && !self.repositories.iter().any(|known| known == folder) {
            self.repositories.push(folder.to_owned());
            if let Some(files) = git::tracked_files(folder) {
                self.tracked.get_or_insert_default().extend(files);
            }
        }
        self.items.insert(folder.to_owned(), Item::Folder);
        let in_package = in_package || (folder != root && folder.join("__init__.py").exists());
        let paths: Vec<_> = entries(folder).collect();
        let is_crowded = paths.iter().filter(|path| !is_code(path)).count() > DATA_ENTRIES;
        self.barred.push(real);
        paths.iter().try_for_each(|path| self.add(path, root, in_package, is_crowded))?;
        self.barred.pop();
        Ok(())
    }

    fn add(&mut self, path: &Path, root: &Path, in_package: bool, is_crowded: bool) -> io::Result<()> {
        if name_of(path) == ".git" {
            return Ok(());
        }
        #[cfg(unix)]
        if let Some(target) = path.read_link().ok().filter(|target| self.stays_inside(path, target, root)) {
            self.items.insert(path.to_owned(), Item::Link(target));
            return Ok(());
        }
        let Ok(metadata) = path.metadata() else { return Ok(()) };
        if metadata.is_dir() {
            let leads_up = fs_err::canonicalize(path).is_ok_and(|real| root != path && root.starts_with(real));
            if !leads_up && !is_leftover(path) && (self.is_package_data(path, in_package) || !is_data(path)) {
                self.add_folder(path, root, in_package)?;
            }
        } else if metadata.is_file() {
            let is_data = !is_code(path) && (is_crowded || metadata.len() > LARGEST_SOURCE);
            if !is_data || self.is_package_data(path, in_package) || self.scripts.name(&name_of(path)) {
                self.items.insert(path.to_owned(), Item::File);
            }
        }
        Ok(())
    }

    /// Whether a link, made again in the copy, leads to the copy of its target.
    #[cfg_attr(not(unix), expect(dead_code, reason = "Windows lets few users make links"))]
    fn stays_inside(&self, link: &Path, target: &Path, root: &Path) -> bool {
        let mut place = link.parent().unwrap_or(link).to_owned();
        let is_inside = target.components().all(|part| {
            match part {
                Component::ParentDir => drop(place.pop()),
                Component::CurDir => {}
                _ => place.push(part),
            }
            place.starts_with(root)
        });
        target.is_relative() && is_inside && fs_err::canonicalize(link).is_ok_and(|real| real == place)
    }
}
