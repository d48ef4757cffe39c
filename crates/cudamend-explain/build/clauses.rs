//! Finds the phrases that a pattern cannot match without.

use std::cmp::Reverse;

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind};

use crate::shorthand::{counts, expand};

const SHORTEST_PHRASE: usize = 3;
/// The rest of a longer phrase would make the automata larger, and the phrase no rarer.
const LONGEST_PHRASE: usize = 24;
const CLAUSES_PER_PATTERN: usize = 4;

/// Phrases of which at least one is in every match.
pub type Clause = Vec<Vec<u8>>;

fn rarity(clause: &Clause) -> usize {
    clause.iter().map(Vec::len).min().unwrap_or(0)
}

fn in_tree(hir: &Hir) -> Vec<Clause> {
    match hir.kind() {
        // Quotes are changed when text is cleaned, so a phrase holds none.
        HirKind::Literal(literal) => (literal.0.split(|&byte| byte == b'\''))
            .map(|phrase| phrase.iter().copied().filter(|&byte| counts(byte)).collect::<Vec<_>>())
            .filter(|phrase| phrase.len() >= SHORTEST_PHRASE)
            .map(|phrase| vec![phrase.to_ascii_lowercase()])
            .collect(),
        HirKind::Capture(capture) => in_tree(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => in_tree(&repetition.sub),
        HirKind::Concat(parts) => parts.iter().flat_map(in_tree).collect(),
        HirKind::Alternation(branches) => {
            let rarest = branches.iter().map(|branch| in_tree(branch).into_iter().max_by_key(rarity));
            Vec::from_iter(rarest.collect::<Option<Vec<_>>>().map(|each| each.concat()))
        }
        _ => Vec::new(),
    }
}

/// The rarest clauses of a pattern, rarest first.
pub fn of_pattern(written: &str) -> Result<Vec<Clause>, String> {
    let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(&expand(written).replace(' ', ""));
    let mut found = in_tree(&parsed.map_err(|error| error.to_string())?);
    found.sort_by_key(|clause| Reverse(rarity(clause)));
    found.truncate(CLAUSES_PER_PATTERN);
    found.iter_mut().flatten().for_each(|phrase| phrase.truncate(LONGEST_PHRASE));
    Ok(found)
}
