//! Which releases have each module, name, attribute and call.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::prominence::{Prominence, is_handled_by_programs, is_in_catalogue, prominence, split};
use crate::Misfit;
use crate::history::table::{ANY_KEYWORD, Releases, callable, spelled};
use crate::missing::CONTAINER_METHODS;
use crate::python::{Function, Interface, Origin, Presence, Reader};

/// Calls with more arguments by position than this are too rare to list.
const MOST_POSITIONAL: usize = 8;
/// Of a folder that is not read, the modules with at most so many parts to their name are listed.
const DEEPEST_UNREAD: usize = 5;

/// A module, a class or a function.
#[derive(Default)]
pub struct Owner {
    pub releases: Releases,
    pub words: HashMap<String, Releases>,
    /// Each required parameter, with the last place that it has had and the releases where it is there. A call that
    /// falls short of it in those has too few arguments, and fits where it comes earlier. One that is passed by name
    /// has no place.
    pub required: HashMap<String, (usize, Releases)>,
    /// The properties of a class that have no setter.
    pub read_only: HashMap<String, Releases>,
    /// The attributes in which a layer keeps data.
    pub state: HashSet<String>,
    /// The keywords that it names, or picks out of `**kwargs`.
    pub used: HashMap<String, Releases>,
    pub ancestors: HashMap<String, Releases>,
}

#[derive(Default)]
pub struct Sightings {
    pub owners: HashMap<String, Owner>,
    /// For each name, the most prominent module that offers it in any release.
    pub offered: HashMap<String, Prominence>,
    /// Each class, with one that it derives from in any release.
    pub parents: BTreeSet<(String, String)>,
    pub classes: HashMap<String, Releases>,
    /// The classes and functions that were seen outside the catalogues.
    pub uncatalogued: HashSet<String>,
}

/// Whether no message would name it.
fn is_special(name: &str) -> bool {
    name.starts_with("__") && name != "__version__" && !CONTAINER_METHODS.contains(&name)
}

impl Owner {
    fn add(&mut self, release: usize, word: String) {
        self.words.entry(word).or_default().insert(release);
    }

    fn add_calls(&mut self, release: usize, function: &Function) {
        let named = || function.positional.iter().chain(&function.keyword_only);
        let most = if function.takes_any_positional {
            MOST_POSITIONAL
        } else {
            function.positional.len().min(MOST_POSITIONAL)
        };
        let calls = named().cloned().map(Misfit::Keyword).chain((1..=most).map(Misfit::Positional));
        calls.map(|call| spelled(&call)).filter(|word| !is_special(word)).for_each(|word| self.add(release, word));
        if function.takes_any_keyword {
            self.add(release, ANY_KEYWORD.to_owned());
        }
        for keyword in named().chain(&function.picked).filter(|it| !it.contains(char::is_whitespace)) {
            self.used.entry(keyword.clone()).or_default().insert(release);
        }
        for parameter in &function.required {
            let place =
                function.positional.iter().take(MOST_POSITIONAL).position(|it| it == parameter).unwrap_or(usize::MAX);
            let (last_place, releases) = self.required.entry(parameter.clone()).or_default();
            if place > *last_place {
                (*last_place, *releases) = (place, Releases::default());
            }
            if place == *last_place {
                releases.insert(release);
            }
        }
    }
}

impl Sightings {
    fn owner(&mut self, release: usize, name: &str) -> &mut Owner {
        let owner = self.owners.entry(name.to_owned()).or_default();
        owner.releases.insert(release);
        owner
    }

    /// `loaded` are the modules that an import of the package brings with it.
    pub fn read(&mut self, release: usize, reader: &Reader, modules: &BTreeSet<&str>, loaded: &BTreeSet<&str>) {
        let packages: HashSet<_> = modules.iter().map(|module| split(module).0).collect();
        let prominence = |module: &str| prominence(module, packages.contains(module));
        for &module in modules {
            let (parent, last) = split(module);
            if prominence(parent) > Prominence::Unread || module.split('.').count() <= DEEPEST_UNREAD {
                self.owner(release, parent).add(release, format!(".{last}"));
            }
            // A submodule is an attribute of its package only once something has imported it.
            if loaded.contains(module) && prominence(parent) >= Prominence::Front {
                self.owner(release, parent).add(release, last.to_owned());
            }
            if prominence(module) == Prominence::Unread {
                continue;
            }
            self.read_names(release, reader, module, prominence(module), packages.contains(module));
            self.parents.extend(reader.parents_in(module));
            for class in reader.classes_in(module) {
                self.classes.entry(class).or_default().insert(release);
            }
            let is_catalogued = is_in_catalogue(module);
            for interface in reader.interfaces(module) {
                let name = &interface.definition.name;
                if !is_catalogued {
                    self.uncatalogued.insert(name.clone());
                }
                let is_handled = self.offered.get(name) == Some(&Prominence::Top) && is_handled_by_programs(name);
                if !is_catalogued || is_handled || interface.method.as_deref() == Some("forward") {
                    self.read_interface(release, reader, &interface);
                }
            }
        }
    }

    fn read_names(&mut self, release: usize, reader: &Reader, module: &str, prominence: Prominence, is_package: bool) {
        let names = reader.names(module);
        if reader.source_outline(module).is_some_and(|it| !it.is_dynamic && it.stars.is_empty()) {
            self.owner(release, module);
        }
        // A module that only imports is there to offer what it imports, as a package is.
        let is_facade =
            is_package || names.iter().all(|(name, origin)| *origin != Origin::Defined || name.starts_with('_'));
        for (name, origin) in names.into_iter().filter(|(name, _)| name.len() > 2 && !is_special(name)) {
            let is_offered = match (origin, prominence) {
                (Origin::Foreign, _) => false,
                (_, Prominence::Top) => true,
                (_, Prominence::Front | Prominence::Public) => is_facade || origin == Origin::Defined,
                _ => false,
            };
            if is_offered && (prominence > Prominence::Public || is_facade || !name.starts_with('_')) {
                let offered = self.offered.entry(name.clone()).or_insert(Prominence::Public);
                *offered = if name.starts_with('_') { *offered } else { prominence.max(*offered) };
            }
            self.owner(release, module).add(release, name);
        }
    }

    fn read_interface(&mut self, release: usize, reader: &Reader, interface: &Interface) {
        let Interface { definition, method, attributes, state, signature } = interface;
        if let Some(property) =
            method.as_ref().filter(|_| signature.as_ref().is_some_and(|it| it.is_read_only_property()))
        {
            let class = self.owner(release, &callable(&definition.name, None));
            class.read_only.entry(property.clone()).or_default().insert(release);
        }
        let owner = self.owner(release, &callable(&definition.name, method.as_deref()));
        if let Some(function) = signature {
            owner.add_calls(release, function);
        } else {
            let attributes = attributes.iter().filter(|name| !is_special(name) && !name.contains(' '));
            attributes.for_each(|name| owner.add(release, name.clone()));
            owner.state.extend(state.iter().cloned());
            for ancestor in reader.ancestors(definition).into_iter().filter(|it| it.name != definition.name) {
                owner.ancestors.entry(ancestor.name).or_default().insert(release);
            }
        }
        // What seems to have gone may have moved into a base class, a decorator or `**kwargs`.
        let is_kept = |word: &str| match word.strip_suffix('=') {
            Some(keyword) => {
                reader.call(definition, method.as_deref(), &Misfit::Keyword(keyword.to_owned())) > Presence::Absent
            }
            None => signature.is_none() && reader.member(definition, word) > Presence::Absent,
        };
        for (word, releases) in &mut owner.words {
            if releases.last().is_some_and(|last| last + 1 == release) && is_kept(word) {
                releases.insert(release);
            }
        }
    }

    /// Every name of a class, a function, an attribute or a parameter.
    pub fn vocabulary(&self) -> BTreeSet<String> {
        let callables = self.owners.iter().filter_map(|(name, owner)| Some((name.strip_prefix(':')?, owner)));
        let names = callables.flat_map(|(name, owner)| name.split('/').chain(owner.words.keys().map(String::as_str)));
        names.filter(|name| !name.ends_with('#')).map(str::to_owned).chain(self.classes.keys().cloned()).collect()
    }

    pub fn top_modules(&self) -> Vec<String> {
        let modules = self.owners.get("").into_iter().flat_map(|root| root.words.keys());
        Vec::from_iter(modules.filter_map(|it| it.strip_prefix('.')).map(str::to_owned).collect::<BTreeSet<_>>())
    }
}
