//! Decides cheaply which patterns can match, from the phrases that each one cannot do without.
//!
//! Phrases and text are compared without their white space and backslashes, so a phrase is found however its line
//! was wrapped or escaped.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use cudamend_core::in_parallel;
use regex_syntax::hir::{Hir, HirKind};

use crate::pattern::Pattern;

const SHORTEST_PHRASE: usize = 3;
/// The rest of a longer phrase would make the automata larger, and the phrase no rarer.
const LONGEST_PHRASE: usize = 24;
const CLAUSES_PER_PATTERN: usize = 4;

/// Phrases of which at least one is in every match.
type Clause = Vec<Vec<u8>>;

fn rarity(clause: &Clause) -> usize {
    clause.iter().map(Vec::len).min().unwrap_or(0)
}

fn clauses(hir: &Hir) -> Vec<Clause> {
    match hir.kind() {
        // Quotes are changed when text is cleaned, so a phrase holds none.
        HirKind::Literal(literal) => (literal.0.split(|&byte| byte == b'\''))
            .map(|phrase| phrase.iter().copied().filter(|&byte| counts(byte)).collect::<Vec<_>>())
            .filter(|phrase| phrase.len() >= SHORTEST_PHRASE)
            .map(|phrase| vec![phrase.to_ascii_lowercase()])
            .collect(),
        HirKind::Capture(capture) => clauses(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => clauses(&repetition.sub),
        HirKind::Concat(parts) => parts.iter().flat_map(clauses).collect(),
        HirKind::Alternation(branches) => {
            let rarest = branches.iter().map(|branch| clauses(branch).into_iter().max_by_key(rarity));
            Vec::from_iter(rarest.collect::<Option<Vec<_>>>().map(|each| each.concat()))
        }
        _ => Vec::new(),
    }
}

pub fn counts(byte: u8) -> bool {
    (byte > b' ') & (byte != b'\\')
}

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
    phrases: Vec<Vec<u8>>,
    /// For each pattern, its clauses as indices of phrases, rarest first.
    needs: Vec<Vec<Vec<usize>>>,
    automaton: AhoCorasick,
}

impl Anchors {
    pub fn new<'a>(patterns: impl Iterator<Item = &'a Pattern>) -> Self {
        let (mut phrases, mut needs, mut indices) = (Vec::new(), Vec::new(), HashMap::new());
        // Parsing the patterns is most of the time that a short log takes.
        for mut found in in_parallel(&Vec::from_iter(patterns), |pattern| clauses(&pattern.without_spaces())) {
            found.sort_by_key(|clause| Reverse(rarity(clause)));
            found.truncate(CLAUSES_PER_PATTERN);
            let mut index_of = |mut phrase: Vec<u8>| {
                phrase.truncate(LONGEST_PHRASE);
                *indices.entry(phrase).or_insert_with_key(|phrase| {
                    phrases.push(phrase.clone());
                    phrases.len() - 1
                })
            };
            needs.push(found.into_iter().map(|clause| clause.into_iter().map(&mut index_of).collect()).collect());
        }
        let kind = Some(AhoCorasickKind::NoncontiguousNFA);
        let automaton = AhoCorasick::builder().kind(kind).build(&phrases);
        Self { automaton: automaton.expect("the built-in phrases fit an automaton"), phrases, needs }
    }

    /// The patterns that can match a cleaned text, in order.
    pub fn candidates(&self, text: &str) -> Vec<usize> {
        let (mut seen, mut squeezed) = (vec![false; self.phrases.len()], Vec::new());
        // A backslash and an n are a line break in a quoted message, and the start of a name in a Windows path.
        let unescaped = text.contains(r"\n").then(|| text.replace(r"\n", ""));
        for text in [text].into_iter().chain(unescaped.as_deref()) {
            squeezed.clear();
            squeeze(text.as_bytes(), &mut squeezed);
            self.automaton.find_overlapping_iter(&squeezed).for_each(|found| seen[found.pattern()] = true);
        }
        let has_all = |&pattern: &usize| self.needs[pattern].iter().all(|clause| clause.iter().any(|&at| seen[at]));
        (0..self.needs.len()).filter(has_all).collect()
    }

    /// Phrases of which one is in every match of these patterns.
    pub fn rarest_phrases(&self, patterns: impl Iterator<Item = usize>) -> Vec<&[u8]> {
        let rarest: BTreeSet<_> = patterns.filter_map(|pattern| self.needs[pattern].first()).flatten().collect();
        rarest.into_iter().map(|&at| self.phrases[at].as_slice()).collect()
    }
}
