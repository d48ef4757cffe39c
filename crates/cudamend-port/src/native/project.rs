//! What one C++ file gets from the project's others.

use std::collections::{HashMap, HashSet};

use super::lexer::Unit;

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn is_header(path: &str) -> bool {
    ![".c", ".cc", ".cpp", ".cxx", ".cu"].iter().any(|end| path.ends_with(end))
}

pub struct Project<'a> {
    units: &'a [Unit<'a>],
    by_name: HashMap<&'a str, Vec<usize>>,
    /// For each name that the project declares, the files that do.
    definers: HashMap<&'a str, Vec<usize>>,
    paths: &'a [&'a str],
    /// The headers that a C file includes.
    c_headers: HashSet<usize>,
}

impl<'a> Project<'a> {
    pub fn new(paths: &'a [&'a str], units: &'a [Unit<'a>]) -> Self {
        let (mut by_name, mut definers) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, (path, unit)) in paths.iter().zip(units).enumerate() {
            by_name.entry(file_name(path)).or_default().push(index);
            unit.definitions().for_each(|name| definers.entry(name).or_default().push(index));
        }
        let project = Self { units, by_name, definers, paths, c_headers: HashSet::new() };
        let included = (0..paths.len()).filter(|&file| project.is_c(file)).flat_map(|file| project.included_by(file));
        let c_headers = included.flat_map(|name| project.files_for(name)).collect();
        Self { c_headers, ..project }
    }

    pub fn is_c(&self, file: usize) -> bool {
        self.paths[file].ends_with(".c") || self.c_headers.contains(&file)
    }

    pub fn path(&self, file: usize) -> &str {
        self.paths[file]
    }

    /// Whether the project may supply `name` to a file: it declares it there, or one of the two files is a header.
    pub fn defines(&self, name: &str, file: usize) -> bool {
        let reaches =
            |&definer: &usize| definer == file || is_header(self.paths[definer]) || is_header(self.paths[file]);
        self.definers.get(name).is_some_and(|definers| definers.iter().any(reaches))
    }

    /// The project's files that an `#include` may mean. The build's search path is unknown, so this goes by their names.
    pub fn files_for(&self, include: &'a str) -> impl Iterator<Item = usize> {
        let tail = include.trim_start_matches(['.', '/']);
        self.by_name
            .get(file_name(include))
            .into_iter()
            .flatten()
            .copied()
            .filter(move |&it| self.paths[it].ends_with(tail))
    }

    /// All that a file includes, also through the project's own headers.
    pub fn included_by(&self, file: usize) -> HashSet<&'a str> {
        let (mut names, mut waiting) = (HashSet::new(), vec![file]);
        while let Some(file) = waiting.pop() {
            for include in self.units[file].includes.iter().filter(|include| names.insert(include.name)) {
                waiting.extend(self.files_for(include.name));
            }
        }
        names
    }
}
