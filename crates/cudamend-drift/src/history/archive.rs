//! The files of generated data: texts in zstd frames of their own, so that a question unpacks only those that it needs.
//!
//! A Bloom filter of words may follow them, in a frame that `zstdcat` skips. It saves unpacking most of the tables for
//! most questions.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;

use zstd::bulk::Decompressor;
use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};

const COMPRESSION_LEVEL: i32 = 19;
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;
/// The magic number and the length.
const FRAME_HEADER: usize = 8;
/// With a byte for each word, about one absent word in thirty passes.
const PROBES: u32 = 3;

thread_local! {
    /// A question may unpack the heading of every table, which takes less time than to set one of these up.
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// The places of a word in a filter, each as a byte's index and a mask.
fn places(word: &str, filter_length: usize) -> impl Iterator<Item = (usize, u8)> {
    let hash = crc32fast::hash(word.as_bytes());
    let bits = (0..PROBES).map(move |probe| hash.wrapping_add(probe.wrapping_mul(hash.rotate_left(15))) as usize);
    bits.map(move |bit| (bit / 8 % filter_length, 1 << (bit % 8)))
}

pub fn pack(texts: &[&str], words: &BTreeSet<&str>) -> io::Result<Vec<u8>> {
    let frames = texts.iter().map(|text| zstd::bulk::compress(text.as_bytes(), COMPRESSION_LEVEL));
    let mut filter = vec![0; words.len()];
    words.iter().flat_map(|word| places(word, words.len())).for_each(|(at, mask)| filter[at] |= mask);
    let header = [SKIPPABLE_FRAME, filter.len() as u32].map(u32::to_le_bytes).concat();
    Ok([frames.collect::<io::Result<Vec<_>>>()?.concat(), header, filter].concat())
}

#[derive(Clone, Copy)]
pub struct Archive<'b>(pub &'b [u8]);

impl<'b> Archive<'b> {
    fn frames(self) -> impl Iterator<Item = &'b [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || rest.split_off(..find_frame_compressed_size(rest).ok()?))
    }

    /// Empty where there is no such text. A test unpacks each one that is built in.
    pub fn text(self, number: usize) -> String {
        let unpack = |frame| {
            let size = get_frame_content_size(frame).ok()??.try_into().ok()?;
            String::from_utf8(DECOMPRESSOR.with_borrow_mut(|it| it.decompress(frame, size)).ok()?).ok()
        };
        self.frames().nth(number).and_then(unpack).unwrap_or_default()
    }

    /// True for every word that it was packed with, and for few others.
    pub fn may_have(self, word: &str) -> bool {
        let filter = self.frames().last().and_then(|frame| frame.get(FRAME_HEADER..)).unwrap_or_default();
        !filter.is_empty() && places(word, filter.len()).all(|(at, mask)| filter[at] & mask != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_texts_come_back_and_the_filter_misses_no_word() {
        let words: Vec<_> = (0..2000).map(|number| format!("name_{number}=")).collect();
        let (packed_words, others) = words.split_at(1000);
        let bytes = pack(&["first", "", "third"], &packed_words.iter().map(String::as_str).collect()).unwrap();
        let archive = Archive(&bytes);
        assert_eq!([0, 1, 2].map(|number| archive.text(number)), ["first", "", "third"]);
        assert!(packed_words.iter().all(|word| archive.may_have(word)));
        assert!(others.iter().filter(|word| archive.may_have(word)).count() < 100);
        assert!(!Archive(&pack(&["text"], &BTreeSet::new()).unwrap()).may_have("text"));
    }
}
