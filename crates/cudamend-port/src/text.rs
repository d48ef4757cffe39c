//! A file's bytes as text to read, and edits to that text as bytes in the file's own encoding.

use std::borrow::Cow;
use std::cell::OnceCell;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};

use crate::Edit;

pub struct Text<'a> {
    bytes: &'a [u8],
    utf16: Option<&'static Encoding>,
    /// The length of the byte order mark, which `content` leaves out.
    mark: usize,
    /// Bytes of a legacy encoding appear as underscores, so that offsets hold and an edit never touches them.
    pub content: Cow<'a, str>,
    line_starts: OnceCell<Vec<usize>>,
}

impl<'a> Text<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (body, utf16) = (&bytes[mark..], Some(encoding).filter(|&encoding| encoding != UTF_8));
        let masked = || body.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { '_' }).collect();
        let content = match utf16 {
            // A file that is not valid could not be written back as it was, so it is left alone.
            Some(encoding) => encoding.decode_without_bom_handling_and_without_replacement(body).unwrap_or_default(),
            None => str::from_utf8(body).map_or_else(|_| Cow::Owned(masked()), Cow::Borrowed),
        };
        Self { bytes, utf16, mark, content, line_starts: OnceCell::new() }
    }

    pub fn line_of(&self, offset: usize) -> usize {
        let starts = self.line_starts.get_or_init(|| self.content.match_indices('\n').map(|(at, _)| at + 1).collect());
        starts.partition_point(|&start| start <= offset) + 1
    }

    pub fn line_start(&self, offset: usize) -> usize {
        self.content[..offset].rfind('\n').map_or(0, |at| at + 1)
    }

    /// The start of the line after `offset`, or the end of the text.
    pub fn next_line(&self, offset: usize) -> usize {
        self.content[offset..].find('\n').map_or(self.content.len(), |at| offset + at + 1)
    }

    /// The white space before `offset`, if nothing else precedes it on its line.
    pub fn indentation(&self, offset: usize) -> Option<&str> {
        Some(&self.content[self.line_start(offset)..offset]).filter(|before| before.trim().is_empty())
    }

    /// The line end in use at `offset`.
    pub fn newline(&self, offset: usize) -> &'static str {
        let end = self.content[offset..].find('\n').map(|at| offset + at).or_else(|| self.content.rfind('\n'));
        if end.is_some_and(|end| self.content[..end].ends_with('\r')) { "\r\n" } else { "\n" }
    }

    /// Deletes a range, with its lines if it has them to itself.
    pub fn deletion(&self, range: std::ops::Range<usize>) -> Edit {
        let end = self.next_line(range.end);
        match self.indentation(range.start).is_some() && self.content[range.end..end].trim().is_empty() {
            true => Edit::new(self.line_start(range.start)..end, ""),
            false => Edit::new(range, ""),
        }
    }

    /// An edit that several findings ask for is made once. Of two that overlap, the first is made.
    pub fn edited(&self, mut edits: Vec<&Edit>) -> Vec<u8> {
        edits.sort_by_key(|edit| (edit.range.start, edit.range.end, &edit.text));
        edits.dedup();
        let body = if self.utf16.is_some() { self.content.as_bytes() } else { &self.bytes[self.mark..] };
        let (mut result, mut done) = (Vec::new(), 0);
        for edit in edits {
            if edit.range.start >= done {
                result.extend_from_slice(&body[done..edit.range.start]);
                result.extend_from_slice(edit.text.as_bytes());
                done = edit.range.end;
            }
        }
        result.extend_from_slice(&body[done..]);
        if let Some(encoding) = self.utf16 {
            let to_bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            result = String::from_utf8_lossy(&result).encode_utf16().flat_map(to_bytes).collect();
        }
        [&self.bytes[..self.mark], &result].concat()
    }
}
