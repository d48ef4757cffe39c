//! Picks, from the middle of a long log, every line that holds a phrase which some signature requires.

use std::ops::Range;

use crate::catalogue::{CATALOGUE, Meaning};
use crate::phrases::{LONGEST_SPAN, Phrases};

pub struct Sieve {
    phrases: Phrases,
}

impl Sieve {
    pub fn new() -> Self {
        // Clues are on almost every line; the start, the end and the lines around a match hold enough of them.
        let forms = CATALOGUE.forms.iter().enumerate().filter(|(_, form)| !matches!(form.meaning, Meaning::Clue(_)));
        Self { phrases: Phrases::new(&CATALOGUE.anchors.rarest_phrases(forms.map(|(index, _)| index))) }
    }

    /// The offset of each phrase that ends in `within`, in order.
    pub fn suspects(&self, text: &[u8], within: Range<usize>) -> Vec<usize> {
        let (start, mut suspects) = (within.start.saturating_sub(LONGEST_SPAN), Vec::new());
        self.phrases.find(&text[start..within.end], |at| suspects.push(start + at));
        suspects.retain(|at| within.contains(at));
        suspects
    }
}
