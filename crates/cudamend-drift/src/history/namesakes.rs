//! Finds the package behind a message that names only a class or a function.
//!
//! Many packages have a `Config` or a `forward`, and so do programs. A table's line is believed only where the names
//! are distinctive, or the log shows the package at work.

use std::cmp::Reverse;
use std::sync::LazyLock;

use regex::Regex;

use super::scene::Scene;
use super::table::{Entry, LEAST_HEIRS, TABLES, Table, callable};
use super::{History, Role};
use crate::traceback::pattern;

/// Methods that nearly every class has.
const COMMON_METHODS: [&str; 4] = ["__init__", "__call__", "forward", "call"];
/// How many packages may have a class of one name for that name to be rare.
const MOST_NAMESAKES: usize = 3;
/// On weak evidence, code is not taken to be written for a release from before this year.
pub const EARLIEST_CHANGE: i16 = 2021;

/// How the class in a table's line relates to the one in the message, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kinship {
    Unrelated,
    /// The message names no class, as is so for methods before Python 3.10.
    Unstated,
    /// It is a base class, or one of the same kind, which the other may derive from.
    Base,
    /// The other derives from it, as a table or its name shows: `Trainer` and `MyTrainer`, or `LlamaModel`
    /// and `LlamaBiModel`.
    Heir,
    Same,
}

/// How the log shows a package, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    Named,
    /// Its own code asked for what is missing.
    Caller,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub entry: Entry<'static>,
    pub kinship: Kinship,
    pub evidence: Evidence,
}

impl Candidate {
    fn is_peer_of(&self, other: &Self) -> bool {
        self.entry.table.package == other.entry.table.package && self.kinship == other.kinship
    }
}

/// What a message says is missing.
pub struct Question<'q> {
    pub class: Option<&'q str>,
    /// A method, or a function where there is no class.
    pub function: Option<&'q str>,
    /// As the table spells it.
    pub word: &'q str,
    pub scene: &'q Scene<'q>,
}

/// The words of a name in any case. `SFTConfig` has two, and `UNet` one.
fn words_in(name: &str) -> impl Iterator<Item = &str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| pattern("([A-Z]{2,}[0-9]*)[A-Z][a-z]|[A-Z]*[a-z][a-z0-9]*|[A-Z][A-Z0-9]*"));
    let mut rest = name;
    std::iter::from_fn(move || {
        let found = WORD.captures(rest)?;
        let word = found.get(1).unwrap_or(found.get_match());
        rest = &rest[word.end()..];
        Some(word.as_str())
    })
}

pub fn word_count(name: &str) -> usize {
    words_in(name).count()
}

/// Whether few packages have a class of this name, so that a program is unlikely to have one either.
fn is_rare(class: &str) -> bool {
    TABLES.iter().filter(|table| !table.entries_of(&callable(class, None)).is_empty()).count() <= MOST_NAMESAKES
}

/// What kind of thing a class is: the `Tokenizer` of `BertTokenizer`.
fn last_word(class: &str) -> &str {
    &class[class.rfind(char::is_uppercase).unwrap_or(0)..]
}

impl Question<'_> {
    /// `ancestors` are those of any class of the message's name. `is_placed` says that it is one of those classes.
    fn kinship(&self, entry: Entry, ancestors: &[&str], is_placed: bool) -> Option<Kinship> {
        let (owner, method) = entry.callable()?;
        let is_namesake = |own: &str| {
            let mut own_words = words_in(own);
            match word_count(owner) {
                0 | 1 => owner.len() > 6 && own.ends_with(owner),
                _ => words_in(owner).all(|word| own_words.any(|own| own == word)),
            }
        };
        Some(match (self.class, self.function) {
            (None, Some(function)) if method.is_none() && COMMON_METHODS.contains(&function) => return None,
            (None, Some(function)) if method.is_none() && function == owner => Kinship::Same,
            (None, Some(function)) if method.is_none() && function.ends_with(owner) && word_count(owner) > 2 => {
                Kinship::Heir
            }
            _ if method != self.function => return None,
            // The line that calls a method often names its class.
            (None, _) if self.scene.has_word(owner) => Kinship::Same,
            (None, _) => Kinship::Unstated,
            (Some(class), _) if class == owner => Kinship::Same,
            (Some(class), _) if ancestors.contains(&owner) || is_namesake(class) => Kinship::Heir,
            (Some(class), _) if !is_placed && (entry.table.is_base(owner) || last_word(class) == last_word(owner)) => {
                Kinship::Base
            }
            (Some(_), _) => Kinship::Unrelated,
        })
    }

    fn candidates(&self) -> Vec<Candidate> {
        // A name of one word, such as `Model`, is too often the program's own to be looked up.
        let class = self.class.filter(|class| word_count(class) > 1);
        let lineages: Vec<_> =
            TABLES.iter().map(|table| class.map(|it| table.ancestors(it)).unwrap_or_default()).collect();
        let is_at_home = |table: &Table, lineage: &[&str]| {
            !lineage.is_empty() && (table.is_among_most_used() || self.scene.shows(*table))
        };
        let is_placed = TABLES.iter().zip(&lineages).any(|(table, lineage)| is_at_home(table, lineage));
        let (mut all, ancestors) = (Vec::new(), lineages.concat());
        for (table, lineage) in TABLES.iter().zip(&lineages) {
            let entries = table.entries(self.word);
            if entries.is_empty() {
                continue;
            }
            let evidence = match self.scene.caller() {
                Some(caller) if caller.package == table.package => Evidence::Caller,
                _ if self.scene.shows(*table) || is_at_home(table, lineage) => Evidence::Named,
                _ => Evidence::None,
            };
            let candidate =
                |entry| Some(Candidate { entry, kinship: self.kinship(entry, &ancestors, is_placed)?, evidence });
            all.extend(entries.into_iter().filter_map(candidate));
        }
        all
    }

    /// How many words the message has that a program would have to share with the package by chance.
    fn telling_words(&self) -> usize {
        word_count(self.word)
            + self.function.filter(|function| !COMMON_METHODS.contains(function)).map_or(0, word_count)
    }

    fn is_believed(&self, candidate: &Candidate, all: &[Candidate]) -> bool {
        let words = self.telling_words();
        let is_widespread = || all.iter().filter(|it| it.is_peer_of(candidate)).count() >= LEAST_HEIRS;
        match (candidate.kinship, candidate.evidence) {
            (_, Evidence::None) => self.is_believed_by_name(candidate, all),
            (Kinship::Same, _) => true,
            (Kinship::Heir, _) => words > 0,
            (Kinship::Unstated, Evidence::Caller) => words > 1 || (words == 1 && is_widespread()),
            (Kinship::Base | Kinship::Unstated, _) => words > 1,
            (Kinship::Unrelated, Evidence::Caller) => words > 1 && self.function != Some("__init__"),
            (Kinship::Unrelated, Evidence::Named) => false,
        }
    }

    /// For a package that the log does not show.
    fn is_believed_by_name(&self, candidate: &Candidate, all: &[Candidate]) -> bool {
        let class = candidate.entry.callable().filter(|(owner, _)| Some(*owner) != self.function);
        let (words, class_words) = (self.telling_words(), class.map_or(0, |(owner, _)| word_count(owner)));
        let with_class = words + class_words;
        let alike = all.iter().filter(|it| it.kinship >= candidate.kinship);
        let (peers, rivals): (Vec<&Candidate>, Vec<_>) = alike.partition(|it| it.is_peer_of(candidate));
        let is_of_most_used = |it: &&&Candidate| it.entry.table.is_among_most_used();
        if !candidate.entry.table.is_among_most_used() {
            let has_rare_name = || rivals.is_empty() && class.is_some_and(|(owner, _)| is_rare(owner));
            return match candidate.kinship {
                Kinship::Same | Kinship::Heir if class.is_some() => with_class > 3 || has_rare_name(),
                Kinship::Same => rivals.is_empty() && words > 4,
                Kinship::Unstated => rivals.is_empty() && words > 1 + usize::from(self.function.is_some()),
                _ => false,
            };
        }
        // The last line alone leaves nothing but the names to go by.
        let is_bare = !self.scene.shows_the_caller();
        let is_recent = candidate.entry.last_change().is_some_and(|day| day.year() >= EARLIEST_CHANGE);
        match candidate.kinship {
            Kinship::Same | Kinship::Heir if class_words > 1 || with_class > 4 => true,
            Kinship::Same | Kinship::Heir if !is_recent => false,
            Kinship::Same if with_class == 2 => is_bare || self.scene.caller().is_some(),
            Kinship::Same | Kinship::Heir => {
                with_class > 2 && (is_bare || class.is_some_and(|(owner, method)| method.is_some() || is_rare(owner)))
            }
            _ if self.scene.caller().is_some() => false,
            Kinship::Base => words > 2,
            Kinship::Unstated => {
                words > 2 || (words > 1 && is_bare && peers.len() > rivals.iter().filter(is_of_most_used).count())
            }
            Kinship::Unrelated => false,
        }
    }

    /// The history that `read` makes of the likeliest line and its peers.
    pub fn answer(&self, read: impl Fn(&Candidate, &[Candidate]) -> Option<History>) -> Option<History> {
        let all = self.candidates();
        let mut believed: Vec<_> = all.iter().filter(|candidate| self.is_believed(candidate, &all)).collect();
        // The sort is stable, and the tables are in the order of use.
        believed.sort_by_key(|it| {
            let (is_kin, is_shown) = (it.kinship >= Kinship::Heir, it.evidence > Evidence::None);
            Reverse((is_kin, is_shown, it.kinship, it.entry.table.is_among_most_used(), it.entry.is_removed()))
        });
        let strongest = believed.first().map(|it| (it.kinship, it.evidence))?;
        let mut equals = believed.into_iter().take_while(|it| {
            it.kinship == strongest.0 && (it.evidence > Evidence::None) == (strongest.1 > Evidence::None)
        });
        let peers = |best: &Candidate| Vec::from_iter(all.iter().copied().filter(|it| it.is_peer_of(best)));
        let best = equals.next()?;
        // A package that has always passed a keyword cannot be the one that has begun to, but the next may be.
        let of_others = || equals.find_map(|next| read(next, &peers(next)).filter(|it| it.role == Role::Superclass));
        let is_distinctive =
            self.telling_words() > 3 || best.entry.callable().is_some_and(|(owner, _)| word_count(owner) > 1);
        let is_guess = best.evidence == Evidence::None && (best.kinship < Kinship::Heir || !is_distinctive);
        Some(History { is_guess, ..read(best, &peers(best)).or_else(of_others)? })
    }
}
