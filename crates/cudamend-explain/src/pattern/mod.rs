//! The patterns of `signatures/`: regular expressions that ignore case, with three shorthands.
//!
//! A space stands for any white space or none, `~` for a gap of up to 240 bytes that may span lines, and
//! `{name:kind}` for a group of a common kind, whose name may be left out. A match in which the group `skip` takes part
//! is ignored.

mod shorthand;

use std::sync::OnceLock;

use regex::bytes::{Captures, Regex, RegexBuilder};
use serde::Deserialize;

pub use self::shorthand::counts;
use self::shorthand::expand;

pub fn built_in(expression: &str) -> regex::Regex {
    regex::Regex::new(expression).expect("a built-in pattern is valid")
}

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    pub written: String,
    /// Most logs need a handful of the patterns, so each is compiled on first use.
    compiled: OnceLock<Regex>,
}

impl From<String> for Pattern {
    fn from(written: String) -> Self {
        Self { written, compiled: OnceLock::new() }
    }
}

impl Pattern {
    /// A pattern that must match all of a name.
    pub fn whole(written: &str) -> Self {
        Self::from(format!("^(?:{written})$"))
    }

    pub fn is_compiled(&self) -> bool {
        self.compiled.get().is_some()
    }

    pub fn has_groups(&self) -> bool {
        self.regex().capture_names().any(|name| name.is_some())
    }

    /// The name and the text of each group that took part in a match.
    pub fn groups<'a>(&self, captures: &Captures<'a>) -> impl Iterator<Item = (&str, &'a [u8])> {
        let each = self.regex().capture_names().zip(captures.iter());
        each.filter_map(|(name, group)| Some((name?.split_once('.')?.1, group?.as_bytes())))
    }

    /// What the groups catch in all matches, in order; `None` without a match.
    pub fn values(&self, text: &str) -> Option<Vec<(String, String)>> {
        let all: Vec<_> = self.regex().captures_iter(text.as_bytes()).collect();
        let owned = |(name, value): (&str, &[u8])| (name.to_owned(), String::from_utf8_lossy(value).into_owned());
        (!all.is_empty()).then(|| all.iter().flat_map(|captures| self.groups(captures)).map(owned).collect())
    }

    pub fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let mut builder = RegexBuilder::new(&expand(&self.written).replace(' ', r"(?:\s|\\n)*"));
            builder.unicode(false).case_insensitive(true).multi_line(true);
            // A pattern with a gap fills whatever cache it is given, and a log of prose tries dozens of those.
            builder.dfa_size_limit(512 << 10);
            builder.build().expect("the tests compile every built-in pattern")
        })
    }
}
