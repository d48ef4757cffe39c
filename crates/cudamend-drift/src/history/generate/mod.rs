//! Writes the packages' tables from the releases on an index. Each package is surveyed alone, and then linked to the
//! others.

mod changes;
mod limits;
mod link;
mod prominence;
mod sample;
mod sightings;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use cudamend_core::requirement::normalised;
use cudamend_core::{Arch, Os, Platform, enclosing};
use cudamend_store::PackageIndex;
use pep508_rs::Requirement;

pub use self::link::link;
use self::sightings::Sightings;
use self::sources::Sources;
use super::table::Releases;
pub use super::table::{SELECTION, TABLES, Table};
use super::{KnownRelease, PYTHONS, vocabulary};
use crate::python::{Outline, Outlines, Reader};

const PLATFORM: Platform = Platform { os: Os::Linux, arch: Arch::X86_64 };

struct SurveyedRelease {
    known: KnownRelease,
    requirements: Vec<Requirement>,
    is_compiled: bool,
    /// What an import of the package takes from other packages.
    imports: BTreeSet<String>,
    has_loose_requirement: bool,
    /// What its `setup.py` imports, for a release that has no wheel.
    build_imports: Option<BTreeSet<String>>,
}

/// What one package's releases show.
pub struct Survey {
    pub package: String,
    /// The releases that could not be read, each with the reason.
    pub failures: Vec<String>,
    releases: Vec<SurveyedRelease>,
    top_modules: Vec<String>,
    /// The table's parts after its heading.
    changes: [String; 2],
    vocabulary: BTreeSet<String>,
    /// What any part of the package takes from other packages.
    uses: BTreeMap<String, Releases>,
    newest_modules: BTreeSet<String>,
}

/// The modules that are loaded with a package's top-level ones, and with `more`.
fn loaded_with<'m>(reader: &Reader, modules: &BTreeSet<&'m str>, more: &[String]) -> BTreeSet<&'m str> {
    let is_start = |module: &&str| !module.contains('.') || more.iter().any(|it| it == module);
    let mut pending: Vec<_> = modules.iter().copied().filter(is_start).collect();
    let mut loaded = BTreeSet::from_iter(pending.clone());
    while let Some(module) = pending.pop() {
        for path in reader.source_outline(module).iter().flat_map(|outline| &outline.uses.on_import) {
            pending.extend(enclosing(path).filter_map(|it| modules.get(it)).filter(|it| loaded.insert(it)));
        }
    }
    loaded
}

/// `data/common.zst`, which `vocabulary` describes.
pub fn common_file(surveys: &[Survey]) -> io::Result<Vec<u8>> {
    let mut counts = BTreeMap::<_, usize>::new();
    surveys.iter().flat_map(|survey| &survey.vocabulary).for_each(|name| *counts.entry(name).or_default() += 1);
    let names = counts.into_iter().filter(|(_, count)| *count > 1).map(|(name, count)| (name.clone(), count));
    let required = surveys.iter().flat_map(Survey::required_modules).collect();
    vocabulary::file(&required, &names.chain(users(surveys)).collect())
}

/// The number of other packages that use each class and function, and that make each call that has changed.
fn users(surveys: &[Survey]) -> Vec<(String, usize)> {
    let mut users = BTreeMap::<_, BTreeSet<_>>::new();
    for owner in surveys {
        let changed: BTreeSet<_> = owner.changes[0].split_whitespace().collect();
        for (user, top) in surveys.iter().flat_map(|user| owner.top_modules.iter().map(move |top| (user, top))) {
            for (path, _) in user.uses_of(top) {
                let parts: Vec<_> = path.split('.').collect();
                let names = parts.iter().filter(|name| !name.ends_with('=') && owner.vocabulary.contains(**name));
                let call = parts.last_chunk().filter(|[_, word]| word.ends_with(['=', '#']) && changed.contains(word));
                let keys = names.map(|name| vec![*name]).chain(call.map(Vec::from));
                for key in keys {
                    users.entry([&[owner.package.as_str()], &key[..]].concat()).or_default().insert(&user.package);
                }
            }
        }
    }
    users.iter().map(|(key, users)| (key.join(":"), users.len())).collect()
}

impl Survey {
    pub fn of(index: &PackageIndex, package: &str) -> io::Result<Self> {
        let mut survey = Self {
            package: package.to_owned(),
            failures: Vec::new(),
            releases: Vec::new(),
            top_modules: Vec::new(),
            changes: Default::default(),
            vocabulary: BTreeSet::new(),
            uses: BTreeMap::new(),
            newest_modules: BTreeSet::new(),
        };
        let (mut sightings, mut previous, mut outlines) = (Sightings::default(), Sources::default(), Outlines::new());
        for (known, files) in sample::releases_of(index.files(package).map_err(io::Error::other)?) {
            match Sources::fetch(index, package, &files) {
                Ok(sources) => {
                    // Most files are those of the release before, and need not be parsed again.
                    outlines
                        .retain(|path, _| sources.text(path).is_some() && sources.text(path) == previous.text(path));
                    let reader = Reader::with_uses(&sources, outlines);
                    let is_built = files.iter().all(|file| file.wheel().is_none());
                    survey.add(known, is_built, &sources, &reader, &mut sightings);
                    outlines = reader.into_outlines();
                    previous = sources;
                }
                Err(error) => survey.failures.push(format!("{}: {error}", known.version)),
            }
        }
        survey.newest_modules = previous.modules();
        survey.changes = sightings.changes(survey.releases.len());
        (survey.top_modules, survey.vocabulary) = (sightings.top_modules(), sightings.vocabulary());
        Ok(survey)
    }

    fn uses_of(&self, top_module: &str) -> impl Iterator<Item = (&String, &Releases)> {
        // The slash follows the dot.
        self.uses.range(top_module.to_owned()..format!("{top_module}/"))
    }

    /// The top-level modules that it imports, and for which it requires a package of nearly that name.
    fn required_modules(&self) -> BTreeSet<&str> {
        let requirements = self.releases.iter().flat_map(|release| &release.requirements);
        let packages: BTreeSet<_> = requirements.map(|it| it.name.as_ref()).collect();
        let is_required = |module: &&str| {
            let name = normalised(module);
            let is_named = |package: &&str| {
                let rest = [package.strip_prefix(&name), package.strip_suffix(&name)];
                rest.into_iter().flatten().any(|rest| ["", "-python", "-six", "lib", "py", "python-"].contains(&rest))
            };
            packages.iter().any(is_named)
        };
        let modules: BTreeSet<_> = self.uses.keys().filter_map(|path| enclosing(path).last()).collect();
        modules.into_iter().filter(is_required).collect()
    }

    fn add(
        &mut self,
        known: KnownRelease,
        is_built: bool,
        sources: &Sources,
        reader: &Reader,
        sightings: &mut Sightings,
    ) {
        let (number, files) = (self.releases.len(), sources.modules());
        let modules: BTreeSet<_> = files.iter().flat_map(|module| enclosing(module)).collect();
        sightings.read(number, reader, &modules, &loaded_with(reader, &modules, &[]));
        let loaded = loaded_with(reader, &modules, &SELECTION.lazily_loaded);
        let is_foreign = |path: &&String| enclosing(path).last().is_some_and(|top| !modules.contains(top));
        let mut imports = BTreeSet::new();
        for &module in &modules {
            let Some(outline) = reader.source_outline(module) else { continue };
            for path in outline.uses.on_import.iter().chain(&outline.uses.on_call).filter(is_foreign) {
                self.uses.entry(path.clone()).or_default().insert(number);
            }
            imports
                .extend(outline.uses.on_import.iter().filter(|_| loaded.contains(module)).filter(is_foreign).cloned());
        }
        let (requirements, is_compiled) = (sources.requirements.clone(), sources.is_compiled());
        let script = sources.setup_script.as_ref().filter(|_| is_built);
        let build_imports = script.map(|script| Outline::of(script, "", false, true).uses.on_import);
        let has_loose_requirement = sources.has_loose_requirement;
        self.releases.push(SurveyedRelease {
            known,
            requirements,
            is_compiled,
            imports,
            has_loose_requirement,
            build_imports,
        });
    }
}
