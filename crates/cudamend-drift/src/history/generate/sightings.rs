//! Which releases have each module, name, attribute and call, and which of the changes a program could run into.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cudamend_core::enclosing;

use crate::Misfit;
use crate::history::table::{LEAST_HEIRS, Releases, SELECTION, callable, is_private, line, spelled};
use crate::python::{Interface, Origin, Presence, Reader};

/// Calls with more arguments by position than this are too rare to list.
const MOST_POSITIONAL: usize = 8;
/// What tells nothing of a class.
const PLAIN_PARENTS: [&str; 12] = [
    "ABC",
    "BaseModel",
    "Enum",
    "Exception",
    "Generic",
    "Module",
    "NamedTuple",
    "Protocol",
    "TypedDict",
    "dict",
    "object",
    "str",
];

/// Which changes of something are listed. Much is added that no program misses.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
enum Interest {
    #[default]
    None,
    Removal,
    Any,
}

/// How close a module is to what programs import.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prominence {
    Unread,
    /// In a catalogue, or private.
    Remote,
    Public,
    /// At most one step from the top, or a package not much further down.
    Front,
    Top,
}

fn is_under(prefixes: &[String], module: &str) -> bool {
    enclosing(module).any(|it| prefixes.iter().any(|prefix| prefix == it))
}

pub fn is_unread(module: &str) -> bool {
    // The stand-ins for absent back ends repeat every name of a package.
    is_under(&SELECTION.unread, split(module).0) || module.contains(".dummy_")
}

fn is_in_catalogue(module: &str) -> bool {
    is_under(&SELECTION.catalogues, split(module).0) && !is_under(&SELECTION.popular, module)
}

/// The parent, and the last part.
fn split(module: &str) -> (&str, &str) {
    module.rsplit_once('.').unwrap_or(("", module))
}

fn prominence(module: &str, is_package: bool) -> Prominence {
    let depth = module.split('.').count();
    let is_hidden = module.split('.').any(|part| part.starts_with('_') || ["src", "python"].contains(&part));
    if is_unread(module) {
        Prominence::Unread
    } else if is_in_catalogue(module) || (is_hidden && depth > 2) || depth > 5 {
        Prominence::Remote
    } else if depth == 1 {
        Prominence::Top
    } else if depth <= 2 || (depth == 3 && is_package) || is_under(&SELECTION.popular, module) {
        Prominence::Front
    } else {
        Prominence::Public
    }
}

#[derive(Default)]
struct Owner {
    releases: Releases,
    words: HashMap<String, (Releases, Interest)>,
}

#[derive(Default)]
pub struct Sightings {
    owners: HashMap<String, Owner>,
    /// For each name, the most prominent module that offers it in any release.
    offered: HashMap<String, Prominence>,
    /// Each class, with one that it derives from in any release.
    parents: BTreeSet<(String, String)>,
}

impl Owner {
    fn add(&mut self, release: usize, word: String, interest: Interest) {
        let seen = self.words.entry(word).or_default();
        seen.0.insert(release);
        seen.1 = seen.1.max(interest);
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
            let interest = match prominence(parent) {
                Prominence::Unread => Interest::None,
                Prominence::Remote => Interest::Removal,
                _ => Interest::Any,
            };
            self.owner(release, parent).add(release, format!(".{last}"), interest);
            // A submodule is an attribute of its package only once something has imported it.
            if loaded.contains(module) {
                let interest = if prominence(parent) >= Prominence::Front { Interest::Removal } else { Interest::None };
                self.owner(release, parent).add(release, last.to_owned(), interest);
            }
            if prominence(module) == Prominence::Unread {
                continue;
            }
            self.read_names(release, reader, module, prominence(module), packages.contains(module));
            self.parents.extend(reader.parents_in(module));
            if !is_in_catalogue(module) {
                reader.interfaces(module).iter().for_each(|interface| self.read_interface(release, reader, interface));
            }
        }
    }

    fn read_names(&mut self, release: usize, reader: &Reader, module: &str, prominence: Prominence, is_package: bool) {
        let names = reader.names(module);
        // A module that only imports is there to offer what it imports, as a package is.
        let is_facade =
            is_package || names.iter().all(|(name, origin)| *origin != Origin::Defined || name.starts_with('_'));
        for (name, origin) in names.into_iter().filter(|(name, _)| name.len() > 2) {
            let interest = match (origin, prominence) {
                _ if name.starts_with("__") && name != "__version__" => Interest::None,
                (Origin::Foreign, _) if module.contains('.') => Interest::None,
                (Origin::Foreign, _) => Interest::Removal,
                (_, Prominence::Top) => Interest::Any,
                (_, Prominence::Front | Prominence::Public) if is_facade => Interest::Any,
                (Origin::Imported, Prominence::Front) => Interest::Removal,
                (Origin::Imported, Prominence::Remote) if is_package && !is_in_catalogue(module) => Interest::Removal,
                (Origin::Imported, Prominence::Public) if module.split('.').count() == 3 => Interest::Removal,
                (Origin::Imported, _) => Interest::None,
                (Origin::Defined, Prominence::Front) => Interest::Any,
                (Origin::Defined, Prominence::Public) if !name.starts_with('_') => Interest::Any,
                (Origin::Defined, _) => Interest::Removal,
            };
            if interest == Interest::Any {
                let offered = self.offered.entry(name.clone()).or_insert(Prominence::Public);
                *offered = if name.starts_with('_') { *offered } else { prominence.max(*offered) };
            }
            self.owner(release, module).add(release, name, interest);
        }
    }

    fn read_interface(&mut self, release: usize, reader: &Reader, interface: &Interface) {
        let Interface { definition, method, attributes, signature } = interface;
        let owner = self.owner(release, &callable(&definition.name, method.as_deref()));
        let calls = signature.iter().flat_map(|it| {
            let most = if it.takes_any_positional { MOST_POSITIONAL } else { it.positional.len().min(MOST_POSITIONAL) };
            let keywords = it.positional.iter().chain(&it.keyword_only).cloned().map(Misfit::Keyword);
            // These are the releases that require it, until `changes` turns them round.
            let required = it.required.iter().cloned().map(Misfit::Omitted);
            keywords.chain(required).chain((1..=most).map(Misfit::Positional))
        });
        for word in calls.map(|call| spelled(&call)).chain(attributes.iter().cloned()) {
            let interest = if word.starts_with("__") { Interest::None } else { Interest::Any };
            owner.add(release, word, interest);
        }
        // What seems to have gone may have moved into a base class, a decorator or `**kwargs`.
        let is_kept = |word: &str| match word.strip_suffix('=') {
            Some(keyword) => {
                reader.call(definition, method.as_deref(), &Misfit::Keyword(keyword.to_owned())) > Presence::Absent
            }
            None => signature.is_none() && reader.member(definition, word) > Presence::Absent,
        };
        for (word, (releases, _)) in &mut owner.words {
            if releases.last().is_some_and(|last| last + 1 == release) && is_kept(word) {
                releases.insert(release);
            }
        }
    }

    /// How much a word of a class, a function or a method matters.
    fn interest_in(&self, callable: &str, word: &str, bases: &HashSet<&str>) -> Interest {
        let (name, method) = callable.split_once('/').unwrap_or((callable, ""));
        let is_hidden = is_private(method) || is_private(word);
        let is_main_call = ["", "__init__", "__call__", "forward"].contains(&method);
        match self.offered.get(name) {
            None => Interest::None,
            // Programs derive from these, and override the private parts too.
            Some(Prominence::Top) => Interest::Any,
            Some(Prominence::Front) if bases.contains(name) => Interest::Any,
            Some(Prominence::Front) if !is_hidden && !word.ends_with(['#', '!']) => Interest::Any,
            Some(Prominence::Front) if !is_private(method) => Interest::Removal,
            _ if is_hidden || !is_main_call => Interest::None,
            _ if !word.ends_with(['#', '!']) => Interest::Any,
            _ => Interest::Removal,
        }
    }

    /// The table from its second line on: what came or went apart from its owner, grouped by the releases that have it.
    pub fn changes(&self, count: usize) -> String {
        let mut heirs = HashMap::<_, usize>::new();
        self.parents.iter().for_each(|(_, parent)| *heirs.entry(parent.as_str()).or_default() += 1);
        let bases: HashSet<_> =
            heirs.into_iter().filter(|(_, count)| *count >= LEAST_HEIRS).map(|(base, _)| base).collect();
        let mut changes = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, owner) in &self.owners {
            for (word, &(seen, interest)) in &owner.words {
                let has = if word.ends_with('!') { Releases(owner.releases.0 & !seen.0) } else { seen };
                let interest =
                    name.strip_prefix(':').map_or(interest, |it| interest.min(self.interest_in(it, word, &bases)));
                let is_listed = match interest {
                    Interest::None => false,
                    Interest::Removal => has.last() < owner.releases.last(),
                    Interest::Any => has != owner.releases,
                };
                let repeats_submodule = owner.words.get(&format!(".{word}")).is_some_and(|it| it.0 == has);
                if is_listed && !repeats_submodule && (1..count).contains(&(has.0.count_ones() as usize)) {
                    changes.entry((name.as_str(), has)).or_default().insert(word.as_str());
                }
            }
        }
        let tops =
            self.owners.get("").into_iter().flat_map(|root| root.words.keys()).filter_map(|it| it.strip_prefix('.'));
        let tops = Vec::from_iter(tops.collect::<BTreeSet<_>>());
        let is_telling = |(child, parent): &&(String, String)| {
            let matters = self.offered.get(child) >= Some(&Prominence::Front) || bases.contains(child.as_str());
            matters && child != parent && !PLAIN_PARENTS.contains(&parent.as_str())
        };
        let lineage: Vec<_> =
            self.parents.iter().filter(is_telling).map(|(child, parent)| format!("{child}<{parent}")).collect();
        let lines = changes.into_iter().map(|((owner, has), words)| line(owner, has, &Vec::from_iter(words)));
        format!("{}\n{}\n{}", tops.join(" "), lineage.join(" "), lines.collect::<String>())
    }
}
