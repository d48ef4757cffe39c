//! What the text around an error shows of the packages at work. It is a report's text, which is seldom a whole traceback.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Match, Regex};

use super::holding;
use super::table::{SELECTION, Table};
use super::vocabulary::words_in;
use crate::traceback::pattern;

static SOURCE_FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)[\w.~/\\-]*\w\.py\b"));
/// What follows a message's own path, which is in brackets, or the place of a warning.
static NO_FRAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\A(?:\)|:\d+: \w*Warning\b)"));
static PACKAGE_FOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)(?:-packages|\.egg|[/\\]src)[/\\]+(\w+)"));
static FROM_IMPORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\bfrom ([\w.]+) import\b([\w ,(]*)"));

/// How a frame shows that it only hands on what another asked for.
const RELAYS: [&str; 9] =
    ["(*args", "(*input", ", *args", "**kwargs)", "__getattr", "_call_impl", "raise ", "import_module", "importlib"];

/// How a log shows a package, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    /// It is named, or used under its customary short name.
    Named,
    /// Its own code asked for what is missing.
    Caller,
}

pub struct Scene<'t> {
    log: &'t str,
    rest: &'t str,
    words: BTreeSet<&'t str>,
    lower_case_words: BTreeSet<String>,
    shows_the_caller: bool,
    caller: Option<&'static Table>,
}

/// The files of a traceback's frames, the innermost last.
fn frame_files(text: &str) -> impl Iterator<Item = Match<'_>> {
    SOURCE_FILE.find_iter(text).filter(|file| !NO_FRAME.is_match(&text[file.end()..]))
}

/// The innermost file of a traceback that asked for something itself.
fn asking_file(text: &str) -> Option<&str> {
    let files: Vec<_> = frame_files(text).collect();
    let ends = files.iter().skip(1).map(|next| next.start()).chain([text.len()]);
    let asking =
        files.iter().zip(ends).filter(|(file, end)| !RELAYS.iter().any(|sign| text[file.start()..*end].contains(sign)));
    asking.last().map(|(file, _)| file.as_str())
}

fn package_of(file: &str) -> Option<&'static Table> {
    holding(&PACKAGE_FOLDER.captures(file)?[1]).next()
}

/// The package that a traceback ends in.
pub fn raiser(log: &str) -> Option<&'static str> {
    Some(&package_of(frame_files(log).last()?.as_str())?.package)
}

impl<'t> Scene<'t> {
    pub fn new(log: &'t str, rest: &'t str) -> Self {
        let words = [log, rest].into_iter().flat_map(|text| text.split(|it: char| !it.is_alphanumeric() && it != '_'));
        let words: BTreeSet<_> = words.collect();
        // Programs also name a package inside their own names, as in `timm_model`.
        let parts = words.iter().flat_map(|word| words_in(word).filter(|part| part.len() > 3).chain([*word]));
        let lower_case_words = parts.map(str::to_ascii_lowercase).collect();
        let before = asking_file(log);
        // A report may put the error first, as its title.
        let caller = before.or_else(|| asking_file(rest)).and_then(package_of);
        Self { log, rest, words, lower_case_words, shows_the_caller: before.is_some(), caller }
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.words.contains(word)
    }

    /// Whether a line calls a function or a class, or a frame is inside it.
    pub fn shows_call_of(&self, name: &str) -> bool {
        let is_call = |text: &&str| {
            [format!("{name}("), format!(" in {name}\n"), format!(" in {name}.")].iter().any(|sign| text.contains(sign))
        };
        self.has_word(name) && [self.log, self.rest].iter().any(is_call)
    }

    /// Whether a line passes a keyword, given with its `=`.
    pub fn shows_keyword(&self, keyword: &str) -> bool {
        self.log.contains(keyword) || self.rest.contains(keyword)
    }

    pub fn evidence(&self, table: &Table) -> Evidence {
        let is_used = |alias: &String| self.has_word(alias) && self.log.contains(&format!("{alias}."));
        let is_named = |top: &str| self.lower_case_words.contains(&top.to_ascii_lowercase());
        match self.caller {
            Some(caller) if caller.package == table.package => Evidence::Caller,
            _ if table.top_modules().any(is_named) => Evidence::Named,
            _ if SELECTION.aliases.get(&table.package).is_some_and(is_used) => Evidence::Named,
            _ => Evidence::None,
        }
    }

    /// The end of a traceback that follows its error may have been cut off, so only one before it counts here.
    pub fn shows_the_caller(&self) -> bool {
        self.shows_the_caller
    }

    /// The package that asked for what is missing.
    pub fn caller(&self) -> Option<&'static Table> {
        self.caller
    }

    /// The module and the names of the last `from … import` before the error.
    pub fn last_import(&self) -> Option<(&'t str, Vec<&'t str>)> {
        let (_, [module, names]) = FROM_IMPORT.captures_iter(self.log).last()?.extract();
        Some((module, names.split([',', '(']).filter_map(|it| it.split_whitespace().next()).collect()))
    }

    /// The name before the dot in `Class.member`, where the text has that.
    pub fn holder_of(&self, member: &str) -> Option<&'t str> {
        let before = &self.log[..self.log.rfind(&format!(".{member}"))?];
        before.rsplit(|it: char| !it.is_alphanumeric() && it != '_').next()
    }
}
