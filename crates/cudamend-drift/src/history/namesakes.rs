//! Finds the entries that may stand behind a message which names only a class or a function.

use std::collections::BTreeMap;

use cudamend_core::in_parallel;

use super::scene::{Evidence, Scene};
use super::table::{Entry, TABLES, Table, used_keyword};
use super::vocabulary::{packages_with, word_count, words_in};

/// Methods that nearly every class has.
pub const COMMON_METHODS: [&str; 4] = ["__init__", "__call__", "forward", "call"];
/// How many packages may have a class of one name for it to count as theirs. The most used are copied often.
const MOST_NAMESAKES: usize = 4;
const MOST_COPIES: usize = 60;
/// A name is common if more than one package in so many has it.
const COMMON_IN_ONE_OF: usize = 10;

/// How an entry relates to the class or function in a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kinship {
    Unrelated,
    /// It is a function further up, which passes on the keywords that it does not know.
    Relay,
    /// The message names no class, as is so for methods before Python 3.10.
    Unstated,
    /// It is a class of the same kind, as two whose names end in `Tokenizer`.
    Alike,
    /// It is a base class, which the other may derive from.
    Base,
    /// The other's name says that it derives from it: `Trainer` and `MyTrainer`, or `LlamaModel` and `LlamaBiModel`.
    Namesake,
    /// The other derives from it.
    Ancestor,
    Same,
}

/// The entries of one package that relate to a message in one way.
pub struct Candidate {
    /// Never empty.
    pub entries: Vec<Entry<'static>>,
    pub kinship: Kinship,
    pub evidence: Evidence,
    /// The package's place among the tables.
    pub rank: usize,
    /// Whether the package has a class of the message's name, and few others do.
    pub is_home: bool,
}

impl Candidate {
    pub fn table(&self) -> &'static Table {
        self.entries[0].table
    }

    /// The class or function of each entry.
    pub fn owners(&self) -> impl Iterator<Item = &'static str> {
        self.entries.iter().filter_map(|entry| Some(entry.callable()?.0))
    }

    pub fn is_plain_function(&self) -> bool {
        self.entries[0].callable().is_some_and(|(owner, _)| owner.starts_with(|it: char| !it.is_uppercase()))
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

/// What kind of thing a class is: the `Tokenizer` of `BertTokenizer`.
fn last_word(class: &str) -> &str {
    &class[class.rfind(char::is_uppercase).unwrap_or(0)..]
}

pub fn is_model(class: &str) -> bool {
    words_in(class).any(|word| ["For", "Model"].contains(&word))
}

/// Whether a class's name alone says whose it is.
pub fn is_telling(class: &str) -> bool {
    word_count(class) > 1 && packages_with(class) <= MOST_NAMESAKES
}

/// Nearly every class of a program derives from torch's `Module`, whose heirs the tables leave out.
fn is_base_of_any(entry: Entry, class: &str) -> bool {
    (entry.table.package.as_str(), class) == ("torch", "Module")
}

fn is_namesake(class: &str, parent: &str) -> bool {
    let mut own_words = words_in(class);
    match word_count(parent) {
        0 | 1 => parent.len() > 6 && class.ends_with(parent),
        _ => class.ends_with(parent) || words_in(parent).all(|word| own_words.any(|own| own == word)),
    }
}

impl Question<'_> {
    /// `ancestors` are those of any class of the message's name.
    fn kinship(&self, entry: Entry, ancestors: &[&str]) -> Option<Kinship> {
        let (owner, method) = entry.callable()?;
        Some(match (self.class, self.function) {
            (None, Some(function)) if method.is_none() && COMMON_METHODS.contains(&function) => return None,
            (None, Some(function)) if method.is_none() && function == owner => Kinship::Same,
            (None, Some(function)) if method.is_none() && function.ends_with(owner) && word_count(owner) > 2 => {
                Kinship::Namesake
            }
            _ if method != self.function => return None,
            // The line that calls a method often names its class.
            (None, _) if self.scene.has_word(owner) => Kinship::Same,
            (None, _) => Kinship::Unstated,
            (Some(class), _) if class == owner => Kinship::Same,
            _ if ancestors.contains(&owner) => Kinship::Ancestor,
            (Some(class), _) if is_namesake(class, owner) => Kinship::Namesake,
            _ if entry.table.is_base(owner) || is_base_of_any(entry, owner) => Kinship::Base,
            (Some(class), _) if word_count(class) > 1 && last_word(class) == last_word(owner) => Kinship::Alike,
            (Some(_), _) => Kinship::Unrelated,
        })
    }

    /// The entries of the functions that the log shows to have been called on the way, for a keyword.
    fn relays(&self, table: &'static Table, listed: &[Entry<'static>], evidence: Evidence) -> Vec<Entry<'static>> {
        let Some(keyword) = self.word.strip_suffix('=') else { return Vec::new() };
        // Nearly every model is built by `from_pretrained`, which a short report does not show.
        let is_model = self.function == Some("__init__") && self.class.is_some_and(is_model);
        let is_on_the_way = |entry: &Entry| match entry.callable() {
            Some((_, Some("from_pretrained"))) if is_model => true,
            Some((owner, method)) if evidence > Evidence::None => {
                let name = method.filter(|method| !COMMON_METHODS.contains(method)).unwrap_or(owner);
                ![self.function, self.class].contains(&Some(name)) && self.scene.shows_call_of(name)
            }
            _ => false,
        };
        let mut relays =
            if is_model || evidence > Evidence::None { table.entries(&used_keyword(keyword)) } else { Vec::new() };
        relays.retain(is_on_the_way);
        if relays.is_empty() { listed.iter().copied().filter(is_on_the_way).collect() } else { relays }
    }

    /// For each table, its entries with the word, whether it is the class's home, and how the log shows it.
    fn search(&self) -> Vec<(Vec<Entry<'static>>, bool, Evidence)> {
        let is_home = |table: &Table| {
            let most = if table.is_among_most_used() { MOST_COPIES } else { MOST_NAMESAKES };
            self.class.is_some_and(|class| table.class(class).is_some() && packages_with(class) <= most)
        };
        // Common names would have most tables unpacked, and could not speak for a little used package by themselves.
        let is_common = self.word.ends_with('#') || packages_with(self.word) > TABLES.len() / COMMON_IN_ONE_OF;
        let are_common = is_common && self.function.is_none_or(|it| COMMON_METHODS.contains(&it));
        let look = |&table: &&'static Table| {
            let (is_home, evidence) = (is_home(table), self.scene.evidence(table));
            let is_read = !are_common || is_home || evidence > Evidence::None || table.is_among_most_used();
            (if is_read { table.entries(self.word) } else { Vec::new() }, is_home, evidence)
        };
        in_parallel(&Vec::from_iter(TABLES.iter()), look)
    }

    pub fn candidates(&self) -> Vec<Candidate> {
        let found = self.search();
        let suspects =
            TABLES.iter().zip(&found).filter(|(_, (_, is_home, evidence))| *is_home || *evidence > Evidence::None);
        let ancestors: Vec<_> =
            suspects.flat_map(|(table, _)| self.class.iter().flat_map(|it| table.ancestors(it))).collect();
        let mut all = Vec::new();
        for (rank, (entries, is_home, evidence)) in found.into_iter().enumerate() {
            let relays = self.relays(&TABLES[rank], &entries, evidence);
            let mut by_kinship = BTreeMap::from_iter((!relays.is_empty()).then_some((Kinship::Relay, relays)));
            for entry in entries {
                let kinship = self.kinship(entry, &ancestors);
                kinship.into_iter().for_each(|kinship| by_kinship.entry(kinship).or_default().push(entry));
            }
            all.extend(by_kinship.into_iter().map(|(kinship, entries)| Candidate {
                entries,
                kinship,
                evidence,
                rank,
                is_home,
            }));
        }
        all
    }
}
