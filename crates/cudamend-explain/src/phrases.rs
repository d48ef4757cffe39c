//! Finds any of a thousand phrases in a gigabyte, whatever its case, white space and backslashes.
//!
//! `aho_corasick` builds the automaton, and its transitions are copied into a table that is quicker to walk.

use std::collections::HashMap;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;

use crate::pattern::counts;

/// No phrase is longer than this in a text, with all that is stepped over in it.
pub const LONGEST_SPAN: usize = 128;
/// Each step of an automaton waits for the one before, so this many parts of a text are walked side by side.
const LANES: usize = 8;
/// Not a power of two, which would put all lanes into one set of the processor's cache.
const LANE_BYTES: usize = 4032;
const ROUND_BYTES: usize = LANES * LANE_BYTES;
const SYMBOLS: usize = 64;
const STEPPED_OVER: u8 = 0;

type State = u16;
const START: State = 0;
/// A phrase ends in each state from this one on.
const FIRST_ENDING: State = 1 << 15;

pub struct Phrases {
    /// It has a row for every number, so that no step checks a bound. Those never written take no memory.
    next: Box<[[State; SYMBOLS]; 1 << State::BITS]>,
}

/// A letter's two cases share a symbol. So do some rare bytes, which can only make a phrase be seen where it is not.
fn symbol(byte: u8) -> u8 {
    let symbol = (byte & 0x1f) | if byte & 0xc0 == 0x40 { 0 } else { 0x20 };
    if counts(byte) { symbol } else { STEPPED_OVER }
}

impl Phrases {
    pub fn new(phrases: &[&[u8]]) -> Self {
        let spelled =
            |phrase: &&[u8]| Vec::from_iter(phrase.iter().copied().map(symbol).filter(|&it| it != STEPPED_OVER));
        let built = DFA::builder().prefilter(false).build(phrases.iter().map(spelled));
        let built = built.expect("the built-in phrases fit an automaton");
        let start = built.start_state(Anchored::No).expect("the automaton is not anchored");
        let next = vec![[START; SYMBOLS]; 1 << State::BITS].try_into().expect("it has that length");
        let mut table = Self { next };

        let (mut numbers, mut pending) = (HashMap::from([(start, START)]), vec![(start, START)]);
        let (mut plain, mut ending) = (1..FIRST_ENDING, FIRST_ENDING..State::MAX);
        while let Some((state, number)) = pending.pop() {
            let mut number_of = |state| {
                let number = if built.is_match(state) { ending.next() } else { plain.next() };
                let number = number.expect("the built-in phrases fit the table");
                pending.push((state, number));
                number
            };
            table.next[usize::from(number)] = std::array::from_fn(|symbol| match symbol as u8 {
                STEPPED_OVER => number,
                symbol => *numbers
                    .entry(built.next_state(Anchored::No, state, symbol))
                    .or_insert_with_key(|&next| number_of(next)),
            });
        }
        table
    }

    /// Tells `found`, in order, each place where a phrase ends.
    pub fn find(&self, text: &[u8], mut found: impl FnMut(usize)) {
        let mut states = [START; ROUND_BYTES + LONGEST_SPAN];
        let mut symbols = [STEPPED_OVER; ROUND_BYTES + LONGEST_SPAN];
        let mut ends = Vec::new();
        for (round, bytes) in text.chunks(ROUND_BYTES).enumerate() {
            symbols.iter_mut().zip(bytes).for_each(|(into, &byte)| *into = symbol(byte));
            let mut lanes = [START; LANES];
            lanes[0] = states[ROUND_BYTES - 1];
            // Each lane runs on into the next one, and writes over what that found before it had seen enough.
            for step in 0..LANE_BYTES + LONGEST_SPAN {
                for (lane, state) in lanes.iter_mut().enumerate() {
                    let at = lane * LANE_BYTES + step;
                    *state = self.next[usize::from(*state)][usize::from(symbols[at]) % SYMBOLS];
                    states[at] = *state;
                }
            }
            let is_end = |(&state, &symbol)| u8::from((state >= FIRST_ENDING) & (symbol != STEPPED_OVER));
            ends.clear();
            ends.extend(states[..bytes.len()].iter().zip(&symbols).map(is_end));
            for at in memchr::memchr_iter(1, &ends) {
                found(round * ROUND_BYTES + at);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_found_once_wherever_lanes_and_rounds_meet() {
        let phrases = Phrases::new(&[b"nokernelimage", b"image", "找不到".as_bytes()]);
        let written = "No ker\nnel \\ IMAGE 找不到".as_bytes();
        let borders = [LANE_BYTES, LANE_BYTES + LONGEST_SPAN, ROUND_BYTES, ROUND_BYTES + LANE_BYTES];
        for start in borders.into_iter().flat_map(|border| border - written.len() - 1..=border) {
            let (text, mut found) = ([&vec![b'x'; start], written, b"  x"].concat(), Vec::new());
            phrases.find(&text, |end| found.push(end - start));
            assert_eq!(found, [17, 27], "at {start}");
        }
    }
}
