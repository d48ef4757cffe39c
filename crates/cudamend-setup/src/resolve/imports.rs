//! Packages that the project imports and does not declare. A name is never guessed: it comes from the project's own
//! extras or README, or from the curated table.

use cudamend_core::Location;
use cudamend_core::requirement::normalised;
use cudamend_diagnosis::project::Wanted;
use cudamend_installer::ResolvedSet;
use cudamend_packages::known;
use cudamend_project::{Import, Need, Origin, Project, Survey, provider_of};
use pep440_rs::VersionSpecifiers;

use super::Resolver;
use crate::source::Source;

#[derive(Clone)]
pub(crate) struct Addition {
    pub name: String,
    /// As a line of a requirements file.
    pub line: String,
    pub reason: String,
    pub location: Option<Location>,
}

impl Addition {
    pub fn of_import(name: String, line: String, location: &Location) -> Self {
        Self {
            name,
            line,
            reason: format!("imported by {location}, and not declared"),
            location: Some(location.clone()),
        }
    }
}

/// Whether two packages are likely to be builds of one, as `opencv-python` and `opencv-contrib-python` are. If that is
/// wrong, the proof finds the module missing.
fn are_variants(one: &str, other: &str) -> bool {
    const SUFFIXES: [&str; 10] =
        ["gpu", "cpu", "headless", "contrib", "simd", "binary", "nightly", "cuda", "python", "py"];
    let stem = |name| {
        let is_suffix =
            |word: &&str| SUFFIXES.contains(&word.trim_end_matches(|c: char| c.is_ascii_digit() || c == 'x'));
        str::split(name, '-').filter(|word| !is_suffix(word)).collect::<Vec<_>>()
    };
    stem(one) == stem(other)
}

/// Makes requirements of the imports that the choice of GPU builds must know of: all of them in a project that declares
/// nothing, and otherwise a framework that it neither names nor takes another for.
pub fn imply_requirements(project: &mut Project, survey: &Survey) {
    let is_silent = project.needs().next().is_none();
    let is_framework = |name: &str| known::package(name).is_some_and(|it| it.is_framework() && it.name != "numba");
    let has_framework = project.needs().any(|need| is_framework(&need.name));
    let of_import = |import: &Import| {
        let name = &provider_of(&import.module).filter(|it| import.is_required && it.git.is_none())?.name;
        let hint =
            project.hints.iter().find(|hint| hint.name == *name && is_silent && !hint.range.to_string().contains('+'));
        let is_wanted = is_silent || (!has_framework && ["torch", "tensorflow", "jax"].contains(&name.as_str()));
        let is_from_index = hint.is_none_or(|hint| !matches!(hint.origin, Origin::Remote(_)));
        let range = hint.map_or_else(VersionSpecifiers::empty, |hint| hint.range.clone());
        (is_wanted && is_from_index).then(|| (name.clone(), range, import.location.clone()))
    };
    let implied = survey.imports.iter().filter_map(of_import).collect();
    project.imply(implied);
}

impl Resolver<'_> {
    /// The package that gives a module, with its line.
    pub(crate) fn provider(&self, module: &str) -> Option<(String, String)> {
        let (known, top) = (provider_of(module), normalised(module.split('.').next()?));
        let name = known.map_or(top, |known| normalised(&known.name));
        let line_of = |need: &Need| match &need.origin {
            Origin::Remote(address) => Some(format!("{name} @ {address}")),
            // A tag is for the CUDA of the README's day.
            _ => Some(Wanted::line_of(need)?.split('+').next()?.to_owned()),
        };
        let optional = self.project.extras.iter().flat_map(|(_, needs)| needs);
        let of_readme = optional.chain(&self.project.hints).filter(|need| need.name == name).find_map(line_of);
        let of_table = known.map(|known| known.git.as_ref().map_or(name.clone(), |git| format!("{name} @ {git}")));
        Some((name.clone(), of_readme.or(of_table)?))
    }

    /// Adds a package that the user asks for beside the project.
    pub fn add_package(&mut self, name: &str, reason: &str) {
        if !self.project.needs().any(|need| need.name == name && !need.is_constraint) {
            let (name, line, reason) = (name.to_owned(), name.to_owned(), reason.to_owned());
            self.additions.push(Addition { name, line, reason, location: None });
        }
    }

    /// Adds the package that gives a module, and says whether there is one that has not been added before.
    pub(crate) fn add_provider(&mut self, module: &str, reason: String) -> bool {
        let found = self.provider(module).filter(|(name, _)| self.additions.iter().all(|added| added.name != *name));
        found.map(|(name, line)| self.additions.push(Addition { name, line, reason, location: None })).is_some()
    }

    pub(super) fn add_undeclared(&mut self, set: &ResolvedSet, sources: &[Source], wanted: &Wanted) -> bool {
        let conda_only =
            cudamend_core::distinct(self.project.needs().filter(|it| it.is_conda()).map(|it| it.name.as_str()));
        let own =
            self.project.needs().filter(|need| !matches!(need.origin, Origin::Index(_))).map(|it| it.name.as_str());
        let names =
            set.packages.iter().map(|it| it.name.as_str()).chain(sources.iter().filter_map(|it| it.name.as_deref()));
        let names: Vec<_> =
            names.chain(conda_only).chain(own).chain(wanted.for_gpu.iter().map(String::as_str)).collect();
        let is_absent = |name: &str| names.iter().all(|other| !are_variants(name, other));
        // Where only its build can tell the project's requirements, those may hold the package, and the proof decides.
        let is_all_read =
            self.project.own_package().is_none() || !self.project.unread.iter().any(|it| it.drops_requirements);
        let is_wanted = |module: &str| is_all_read || known::named(module).is_some();
        let mut has_added = false;
        for import in self.survey.imports.iter().filter(|import| import.is_required && is_wanted(&import.module)) {
            let is_new = |name: &str| is_absent(name) && self.additions.iter().all(|added| added.name != name);
            if let Some((name, line)) = self.provider(&import.module).filter(|(name, _)| is_new(name)) {
                self.additions.push(Addition::of_import(name, line, &import.location));
                has_added = true;
            }
        }
        if let Some(source) = sources.iter().find(|source| source.files.uses_torch).filter(|_| is_absent("torch")) {
            let reason = format!("{} is built against it, and it is not declared", source.title(&self.root));
            has_added |= self.add_provider("torch", reason);
        }
        has_added
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builds_of_one_package_are_told_from_other_packages() {
        for (one, other) in [("opencv-python", "opencv-contrib-python-headless"), ("cupy", "cupy-cuda12x")] {
            assert!(are_variants(one, other), "{one}");
        }
        for (one, other) in [("torch", "torch-scatter"), ("scikit-image", "scikit-learn")] {
            assert!(!are_variants(one, other), "{one}");
        }
    }
}
