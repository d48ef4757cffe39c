//! Decides cheaply which patterns can match, from the phrases that each one cannot do without.
//!
//! Phrases and text are compared without their white space and backslashes, so a phrase is found however its line
//! was wrapped or escaped.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::pattern::{Pattern, counts};

/// Rarest first. Of the phrases of each, given as indices, at least one is in every match.
type Clauses = &'static [&'static [u16]];

// The build script finds the phrases, since to parse every pattern would take longer than to read a usual log.
const PHRASES: &[&[u8]] = include!(concat!(env!("OUT_DIR"), "/phrases.rs"));
/// Sorted by the pattern.
const CLAUSES: &[(&str, Clauses)] = include!(concat!(env!("OUT_DIR"), "/clauses.rs"));

pub static AUTOMATON: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let automaton = AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(PHRASES);
    automaton.expect("the built-in phrases fit an automaton")
});

/// Appends the bytes of `text` that count, in lower case. There is no branch, since one on every space would be mispredicted.
fn squeeze(text: &[u8], into: &mut Vec<u8>) {
    let start = into.len();
    into.resize(start + text.len(), 0);
    let (room, mut length) = (&mut into[start..], 0);
    for &byte in text {
        room[length] = byte.to_ascii_lowercase();
        length += usize::from(counts(byte));
    }
    into.truncate(start + length);
}

pub struct Anchors {
    /// Those of each pattern.
    needs: Vec<Clauses>,
}

impl Anchors {
    pub fn new<'a>(patterns: impl Iterator<Item = &'a Pattern>) -> Self {
        let clauses = |pattern: &Pattern| {
            let found = CLAUSES.binary_search_by_key(&pattern.written.as_str(), |(written, _)| written);
            CLAUSES[found.expect("the build script reads every form")].1
        };
        Self { needs: patterns.map(clauses).collect() }
    }

    /// The patterns that can match a cleaned text, in order.
    pub fn candidates(&self, text: &str) -> Vec<usize> {
        let (mut seen, mut squeezed) = (vec![false; PHRASES.len()], Vec::new());
        // A backslash and an n are a line break in a quoted message, and the start of a name in a Windows path.
        let unescaped = text.contains(r"\n").then(|| text.replace(r"\n", ""));
        for text in [text].into_iter().chain(unescaped.as_deref()) {
            squeezed.clear();
            squeeze(text.as_bytes(), &mut squeezed);
            AUTOMATON.find_overlapping_iter(&squeezed).for_each(|found| seen[found.pattern()] = true);
        }
        let has_all =
            |&pattern: &usize| self.needs[pattern].iter().all(|clause| clause.iter().any(|&at| seen[usize::from(at)]));
        (0..self.needs.len()).filter(has_all).collect()
    }

    /// Phrases of which one is in every match of these patterns.
    pub fn rarest_phrases(&self, patterns: impl Iterator<Item = usize>) -> Vec<&[u8]> {
        let rarest: BTreeSet<_> =
            patterns.filter_map(|pattern| self.needs[pattern].first().copied()).flatten().collect();
        rarest.into_iter().map(|&at| PHRASES[usize::from(at)]).collect()
    }
}
