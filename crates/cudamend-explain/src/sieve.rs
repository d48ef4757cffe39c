//! Picks, from the middle of a long log, the few lines that are worth a full search.

use std::ops::Range;

use crate::catalogue::{CATALOGUE, Meaning};
use crate::phrases::{LONGEST_SPAN, Phrases};

/// A longer line is taken in pieces, which overlap by more than any phrase.
const PIECE_BYTES: usize = 2048;
/// How many lines that differ only in their numbers and punctuation are looked at.
const LOOKS_PER_SHAPE: u8 = 8;
const SHAPE_BITS: u32 = 14;
/// A phrase that is on every line, such as "not found" in a server's log, would have the whole log searched. So each
/// phrase gets this many looks, and one more for each such stretch.
const LOOKS_PER_PHRASE: usize = 64;
const BYTES_PER_FURTHER_LOOK: usize = 32 << 20;
/// A log of ever new prose has hundreds of such phrases. Past this many looks in all, with one more for each such
/// stretch, only a phrase that has hardly been seen gets another.
const LOOKS_IN_ALL: usize = 1024;
const BYTES_PER_FURTHER_LOOK_IN_ALL: usize = 1 << 20;
const LOOKS_PER_PHRASE_AFTER_ALL: usize = 2;

pub struct Sieve {
    phrases: Phrases,
    /// How often each phrase has had a line looked at.
    looks: Vec<usize>,
    all_looks: usize,
    /// The shapes of recent lines, and how often each was seen. A new shape takes the place of an old one.
    shapes: Vec<(u64, u8)>,
    bytes_sifted: usize,
}

/// A hash of a line's letters and where they stand, eight bytes at a time.
fn shape(line: &[u8]) -> u64 {
    const LOW_BITS: u64 = 0x0101_0101_0101_0101;
    let mix = |hash: u64, word: [u8; 8]| {
        let word = u64::from_le_bytes(word);
        // Digits, spaces and most punctuation are the bytes with neither of the two highest bits.
        // The letters a to f go too, as they are the digits of hashes and request ids.
        let beyond_f = ((word & (LOW_BITS * 0x1f)) + LOW_BITS * (0x20 - 7)) >> 5;
        let letters = ((((word >> 6) & beyond_f) | (word >> 7)) & LOW_BITS) * 0xff;
        (hash.rotate_left(23) ^ (word & letters)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let (words, rest) = line.as_chunks::<8>();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    mix(words.iter().copied().fold(1, mix), last)
}

impl Sieve {
    pub fn new() -> Self {
        // Clues are on almost every line; the start, the end and the lines around a match hold enough of them.
        let forms = CATALOGUE.forms.iter().enumerate().filter(|(_, form)| !matches!(form.meaning, Meaning::Clue(_)));
        let phrases = CATALOGUE.anchors.rarest_phrases(forms.map(|(index, _)| index));
        Self {
            phrases: Phrases::new(&phrases),
            looks: vec![0; phrases.len()],
            all_looks: 0,
            shapes: vec![(0, 0); 1 << SHAPE_BITS],
            bytes_sifted: 0,
        }
    }

    fn is_fresh(&mut self, line: &[u8]) -> bool {
        let shape = shape(line);
        let (known, looks) = &mut self.shapes[(shape >> (u64::BITS - SHAPE_BITS)) as usize];
        *looks = if *known == shape { looks.saturating_add(1) } else { 1 };
        *known = shape;
        *looks <= LOOKS_PER_SHAPE
    }

    /// The lines that start in `within` and may hold a match, in order.
    pub fn suspects(&mut self, text: &[u8], within: Range<usize>) -> Vec<Range<usize>> {
        self.bytes_sifted += within.len();
        let (mut fresh, mut joined, mut start) = (Vec::new(), Vec::new(), within.start);
        while start < within.end {
            let piece = &text[start..text.len().min(start + PIECE_BYTES)];
            let (length, step) = match memchr::memchr2(b'\n', b'\r', piece) {
                Some(length) => (length, length + 1),
                None => (piece.len(), PIECE_BYTES - LONGEST_SPAN),
            };
            if self.is_fresh(&piece[..length]) {
                // Nothing stands between the lines, so that a phrase is found across a fold.
                joined.extend_from_slice(&piece[..length]);
                fresh.push((joined.len(), start..start + length));
            }
            start += step;
        }
        let per_phrase = LOOKS_PER_PHRASE + self.bytes_sifted / BYTES_PER_FURTHER_LOOK;
        let in_all = LOOKS_IN_ALL + self.bytes_sifted / BYTES_PER_FURTHER_LOOK_IN_ALL;
        let mut suspects = Vec::new();
        self.phrases.find(&joined, |at, ending| {
            let allowance = if self.all_looks < in_all { per_phrase } else { LOOKS_PER_PHRASE_AFTER_ALL };
            let Some(&phrase) = ending.iter().find(|&&phrase| self.looks[phrase] < allowance) else { return };
            let line = fresh.get(fresh.partition_point(|&(end, _)| end <= at)).map(|(_, line)| line);
            if let Some(line) = line.filter(|&line| suspects.last() != Some(line)) {
                self.looks[phrase] += 1;
                self.all_looks += 1;
                suspects.push(line.clone());
            }
        });
        suspects
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_that_uses_up_the_looks_leaves_some_for_a_new_phrase() {
        let words = "load open find found cannot later than need match exist build valid range update system remote \
            source where wheel engine plugin visible present another module";
        let mut sieve = Sieve::new();
        let mut looks = 0;
        for (line, word) in words.split(' ').cycle().take(1500).enumerate() {
            let unlike: String = format!("{line:b}").replace('0', "q").replace('1', "z");
            let line = format!("{unlike} {word}");
            looks += sieve.suspects(line.as_bytes(), 0..line.len()).len();
        }
        assert!((LOOKS_IN_ALL..LOOKS_IN_ALL + 50).contains(&looks), "{looks}");
        let fault = b"CUDA_ERROR_STUB_LIBRARY";
        assert_eq!(sieve.suspects(fault, 0..fault.len()).len(), 1);
    }
}
