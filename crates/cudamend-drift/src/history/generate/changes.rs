//! Which of the changes between releases a program could run into.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::prominence::Prominence;
use super::sightings::{Owner, Sightings};
use crate::Misfit;
use crate::history::table::{
    ANY_KEYWORD, CLASSES, LEAST_HEIRS, Releases, assignable, callable, is_private, layers_state, line, spelled,
    used_keyword,
};
use crate::history::vocabulary::word_count;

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

/// Which changes of a class or a function are listed. Much is added that no program misses.
enum Interest {
    None,
    /// It has gone, if only for a while.
    Removal,
    Any,
}

/// Whether a module has gained or lost a name.
fn is_change_of_module(module: &Owner, name: &str, has: Releases) -> bool {
    // Much imports a submodule, so only its loss as an attribute is certain.
    let submodule = module.words.get(&format!(".{name}"));
    has != module.releases && submodule.is_none_or(|it| has.last() < it.last() || has.0 & !it.0 != 0)
}

impl Sightings {
    /// How much a word of a class, a function or a method matters.
    fn interest_in(&self, callable: &str, word: &str, bases: &HashSet<&str>) -> Interest {
        let (name, method) = callable.split_once('/').unwrap_or((callable, ""));
        let is_hidden = is_private(method) || is_private(word);
        let is_main_call = ["", "__init__", "__call__", "forward"].contains(&method);
        let is_catalogued = !self.uncatalogued.contains(name);
        match self.offered.get(name) {
            // Programs call a model's layers one by one.
            _ if is_catalogued && method == "forward" && word.ends_with(['=', '!']) => Interest::Removal,
            // Packages call each other's inner functions, and a long name tells whose one is.
            None if method.is_empty() && word.ends_with('=') && word_count(name) > 2 => Interest::Any,
            None => Interest::None,
            Some(_) if is_catalogued && (is_hidden || word.ends_with(['#', '!', '~', '<', '@'])) => Interest::None,
            Some(_) if is_catalogued => Interest::Removal,
            // Programs derive from these, and override the private parts too.
            Some(Prominence::Top) => Interest::Any,
            Some(Prominence::Front) if bases.contains(name) => Interest::Any,
            Some(Prominence::Front) if !is_hidden && !word.ends_with(['#', '!']) => Interest::Any,
            Some(Prominence::Front) if !is_private(method) => Interest::Removal,
            _ if is_hidden || word.ends_with('~') || (!is_main_call && !word.ends_with('=')) => Interest::None,
            _ if !is_main_call => Interest::Removal,
            _ if !word.ends_with(['#', '!']) => Interest::Any,
            _ => Interest::Removal,
        }
    }

    /// The attributes that a class has gained or lost with an ancestor, each with the releases in which it has them.
    fn inherited<'s>(&'s self, class: &'s Owner) -> BTreeMap<&'s str, Releases> {
        let ancestors = || {
            class
                .ancestors
                .iter()
                .filter_map(|(name, releases)| Some((self.owners.get(&callable(name, None))?, *releases)))
        };
        let has = |owner: &Owner, word: &str| owner.words.get(word).map_or(0, |releases| releases.0);
        let changing = ancestors().filter(|(_, releases)| *releases != class.releases);
        let words = changing.flat_map(|(ancestor, _)| ancestor.words.keys());
        let with_releases = |word: &'s String| {
            let inherits = ancestors().map(|(ancestor, releases)| has(ancestor, word) & releases.0);
            (word.as_str(), Releases(inherits.fold(has(class, word), |all, more| all | more)))
        };
        words.map(with_releases).collect()
    }

    /// Each word of an owner, with the releases that have it.
    fn words_of(&self, owner: &Owner, is_base: bool) -> BTreeMap<String, Releases> {
        let own = owner.words.iter().map(|(word, releases)| (word.clone(), *releases));
        let omitted = owner.required.iter().map(|(parameter, (_, requiring))| {
            (spelled(&Misfit::Omitted(parameter.clone())), Releases(owner.releases.0 & !requiring.0))
        });
        let is_passed_on = |(keyword, using): &(&String, &Releases)| {
            let taking = owner.words.get(&spelled(&Misfit::Keyword((*keyword).clone())));
            owner.words.get(ANY_KEYWORD).is_some_and(|any| any.0 & !using.0 != 0) && taking != Some(using)
        };
        let used = owner.used.iter().filter(is_passed_on).map(|(keyword, using)| (used_keyword(keyword), *using));
        let inherited = self.inherited(owner).into_iter().map(|(word, releases)| (word.to_owned(), releases));
        // A property that is new to a class stands in the way of its heirs only. Most classes have none.
        let is_in_the_way =
            |(name, read_only): &(&String, &Releases)| is_base || owner.words.get(*name) != Some(read_only);
        let settable = owner.read_only.iter().filter(is_in_the_way);
        let settable = settable.map(|(name, read_only)| (assignable(name), Releases(owner.releases.0 & !read_only.0)));
        let state = owner.state.iter().filter_map(|name| Some((layers_state(name), *owner.words.get(name)?)));
        let added_state = state.filter(|(_, has)| has.last() == owner.releases.last());
        own.chain(omitted).chain(used).chain(inherited).chain(settable).chain(added_state).collect()
    }

    /// Whether a keyword came with the first `__init__` of a class that was there before.
    fn came_with_constructor(&self, name: &str, owner: &Owner, word: &str, has: Releases) -> bool {
        let class = name.strip_suffix("/__init__").and_then(|class| self.owners.get(class));
        let is_kept = word.ends_with('=') && has.last() == owner.releases.last();
        is_kept && class.is_some_and(|class| has.0.trailing_zeros() > class.releases.0.trailing_zeros())
    }

    fn bases(&self) -> HashSet<&str> {
        let mut heirs = HashMap::<_, usize>::new();
        self.parents.iter().for_each(|(_, parent)| *heirs.entry(parent.as_str()).or_default() += 1);
        heirs.into_iter().filter(|(_, count)| *count >= LEAST_HEIRS).map(|(base, _)| base).collect()
    }

    /// The line of the classes' parents, and the entries of all classes.
    fn lines_of_classes(&self, bases: &HashSet<&str>) -> String {
        let is_telling = |(child, parent): &&(String, String)| {
            let matters = self.offered.get(child) >= Some(&Prominence::Front) || bases.contains(child.as_str());
            matters && child != parent && !PLAIN_PARENTS.contains(&parent.as_str())
        };
        let lineage = self.parents.iter().filter(is_telling).map(|(child, parent)| format!(" {child}<{parent}"));
        let mut classes = BTreeMap::<_, BTreeSet<_>>::new();
        self.classes.iter().for_each(|(class, has)| _ = classes.entry(*has).or_default().insert(class.as_str()));
        let classes = classes.into_iter().map(|(has, names)| line(CLASSES, has, &Vec::from_iter(names)));
        format!("{} \n{}", String::from_iter(lineage), String::from_iter(classes))
    }

    /// The table's parts after its heading: what came or went apart from its owner, grouped by the releases that have it.
    pub fn changes(&self, count: usize) -> [String; 2] {
        let bases = self.bases();
        let mut changes = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, owner) in &self.owners {
            for (word, has) in self.words_of(owner, name.strip_prefix(':').is_some_and(|it| bases.contains(it))) {
                let is_listed = match name.strip_prefix(':').map(|it| self.interest_in(it, &word, &bases)) {
                    Some(Interest::None) => false,
                    Some(Interest::Removal) => {
                        has.last() < owner.releases.last() || has.0 << 1 & !has.0 & owner.releases.0 != 0
                    }
                    Some(Interest::Any) => has != owner.releases || self.came_with_constructor(name, owner, &word, has),
                    None => is_change_of_module(owner, &word, has),
                };
                if is_listed && (1..count).contains(&(has.0.count_ones() as usize)) {
                    changes.entry((name.as_str(), has)).or_default().insert(word);
                }
            }
        }
        let (mut callables, mut modules) = (self.lines_of_classes(&bases), "\n".to_owned());
        for ((owner, has), words) in &changes {
            let part = if owner.starts_with(':') || !owner.contains('.') { &mut callables } else { &mut modules };
            *part += &line(owner, *has, &Vec::from_iter(words.iter().map(String::as_str)));
        }
        [callables, modules]
    }
}
