//! A project's files as text, and pieces of text that remember where each of their bytes stands.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use cudamend_core::Location;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::ReadError;

#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// Relative to the project's folder, with `/` between its parts.
    pub name: String,
    pub number: usize,
    pub text: String,
    pub bytes: Vec<u8>,
    /// False for a file that we read but have no idiom to edit.
    pub is_editable: bool,
    /// Whether it was read only for what it suggests, and so is none of the project's dependency files.
    pub is_hint: bool,
    pub is_read_by_build: bool,
    line_starts: Vec<usize>,
}

pub(crate) fn read_limited(path: &Path, name: &str, limit: u64) -> Result<Vec<u8>, ReadError> {
    let unreadable = |cause| ReadError::Unreadable { file: name.to_owned(), cause };
    // Opening a pipe would block.
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(unreadable(io::Error::other("it is not a regular file")));
    }
    if path.metadata().is_ok_and(|file| file.len() > limit) {
        return Err(ReadError::TooLarge { file: name.to_owned(), limit });
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
    if bytes.len() as u64 > limit { Err(ReadError::TooLarge { file: name.to_owned(), limit }) } else { Ok(bytes) }
}

/// UTF-8, or whatever a byte order mark says.
pub(crate) fn decoded(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.into_owned()
}

impl Source {
    pub fn new(name: String, number: usize, bytes: Vec<u8>) -> Self {
        let text = decoded(&bytes);
        let ends_line = |&(at, end): &(usize, &str)| end == "\n" || !text[at..].starts_with("\r\n");
        let ends = text.match_indices(['\n', '\r']).filter(ends_line);
        let line_starts = [0].into_iter().chain(ends.map(|(at, _)| at + 1)).collect();
        Self { name, number, text, bytes, is_editable: true, is_hint: false, is_read_by_build: false, line_starts }
    }

    /// `text` in this file's encoding, with its byte order mark.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let (encoding, mark) = Encoding::for_bom(&self.bytes).unwrap_or((UTF_8, 0));
        let mut bytes = self.bytes[..mark].to_vec();
        match encoding {
            _ if encoding == UTF_16LE => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            _ if encoding == UTF_16BE => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            _ => bytes.extend(text.as_bytes()),
        }
        bytes
    }

    pub fn line_end(&self) -> &str {
        let first = &self.text[self.whole_lines(0..0)];
        ["\r\n", "\r"].into_iter().find(|end| first.ends_with(end)).unwrap_or("\n")
    }

    /// Counted from 1.
    pub fn line_number(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    pub fn location(&self, offset: usize) -> Location {
        Location { file: self.name.clone(), line: self.line_number(offset) as u32 }
    }

    /// Where a slice of its own text starts.
    pub fn offset_of(&self, slice: &str) -> usize {
        slice.as_ptr().addr() - self.text.as_ptr().addr()
    }

    pub fn line_start(&self, number: usize) -> usize {
        self.line_starts.get(number.saturating_sub(1)).copied().unwrap_or(self.text.len())
    }

    /// Each line, without its end.
    pub fn lines(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        self.line_starts.iter().map(|&start| start..self.end_of_line(start))
    }

    pub fn end_of_line(&self, offset: usize) -> usize {
        self.text[offset..].find(['\n', '\r']).map_or(self.text.len(), |length| offset + length)
    }

    /// The lines that `range` touches, with the last one's end.
    pub fn whole_lines(&self, range: Range<usize>) -> Range<usize> {
        self.line_start(self.line_number(range.start))..self.line_start(self.line_number(range.end) + 1)
    }

    pub fn written(&self, range: Range<usize>) -> Written {
        Written {
            text: self.text[range.clone()].to_owned(),
            location: self.location(range.start),
            file: self.number,
            offsets: range.clone().collect(),
            token: range,
            is_editable: self.is_editable,
        }
    }

    /// The value of a string that stands at `token`, with or without quotes.
    pub fn quoted(&self, token: Range<usize>, value: &str) -> Written {
        let start = self.text.get(token.clone()).and_then(|raw| raw.find(value)).map(|at| token.start + at);
        // A string with escapes has no place for each byte.
        let offsets = start.map_or(vec![token.start; value.len()], |start| (start..start + value.len()).collect());
        Written { text: value.to_owned(), offsets, token: token.clone(), ..self.written(token.start..token.start) }
    }
}

/// Text from a file. It may be joined from continued lines, or hold the value of a variable.
#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    pub text: String,
    pub location: Location,
    pub(crate) file: usize,
    /// Where each byte of `text` stands in the file.
    pub(crate) offsets: Vec<usize>,
    /// All that was written for it, with quotes.
    pub(crate) token: Range<usize>,
    pub(crate) is_editable: bool,
}

impl Written {
    /// False for text in a README, notebook, script, `setup.py`, `setup.cfg` or `pylock.toml`, and for a line that
    /// holds an environment variable's value.
    pub fn is_editable_in_place(&self) -> bool {
        self.is_editable
    }

    /// Adds text that stands in no file, in the place of the byte at `offset`.
    pub(crate) fn append_at(&mut self, text: &str, offset: usize) {
        self.text.push_str(text);
        self.offsets.resize(self.text.len(), offset);
    }

    pub(crate) fn append(&mut self, other: &Self, range: Range<usize>) {
        self.text.push_str(&other.text[range.clone()]);
        self.offsets.extend(&other.offsets[range]);
    }

    /// Where a part of the text stands, if it does so in one piece.
    pub(crate) fn place_of(&self, range: Range<usize>) -> Option<Range<usize>> {
        let offsets = &self.offsets[range.clone()];
        match offsets {
            [] => range.start.checked_sub(1).map(|last| self.offsets[last] + 1).map(|end| end..end),
            [first, ..] => offsets.windows(2).all(|pair| pair[0] + 1 == pair[1]).then(|| *first..first + offsets.len()),
        }
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        Self {
            text: self.text[range.clone()].to_owned(),
            location: self.location.clone(),
            file: self.file,
            token: self.place_of(range.clone()).unwrap_or(self.token.clone()),
            offsets: self.offsets[range].to_vec(),
            is_editable: self.is_editable,
        }
    }

    pub(crate) fn after(&self, start: usize) -> Self {
        self.part(start..self.text.len())
    }

    pub(crate) fn trimmed(&self) -> Self {
        let end = self.text.trim_end().len();
        self.part(end - self.text.trim().len()..end)
    }

    /// Its lines, without their ends.
    pub(crate) fn lines(&self) -> Vec<Self> {
        self.pieces('\n').collect()
    }

    /// The pieces between the separators, trimmed.
    pub(crate) fn split(&self, separator: char) -> Vec<Self> {
        self.pieces(separator).map(|piece| piece.trimmed()).collect()
    }

    fn pieces(&self, separator: char) -> impl Iterator<Item = Self> {
        let mut start = 0;
        self.text.split(separator).map(move |piece| {
            let range = start..start + piece.len();
            start = range.end + separator.len_utf8();
            self.part(range)
        })
    }

    /// Its words, which end at white space.
    pub(crate) fn words(&self) -> Vec<Self> {
        let mut start = 0;
        let pieces = self.text.split_inclusive(char::is_whitespace).map(|piece| {
            start += piece.len();
            start - piece.len()..start - piece.len() + piece.trim_end().len()
        });
        pieces.filter(|range| !range.is_empty()).map(|range| self.part(range)).collect()
    }
}
