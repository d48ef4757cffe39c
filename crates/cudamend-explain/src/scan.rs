//! Reads a log once, and keeps a bounded number of matches.
//!
//! The start and the end are cleaned and searched whole. Of the middle of a long log, only the surroundings of the
//! lines that the sieve picks are.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::OnceLock;

use cudamend_core::in_parallel;
use cudamend_drift::history::Suspects;
use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::bytes::Captures;

use crate::arrival::fold_width;
use crate::catalogue::{CATALOGUE, Meaning};
use crate::sieve::Sieve;
use crate::status;
use crate::text::{Excerpt, Text, is_aside};

/// How much of the start, and at least how much of the end, is searched whole.
pub const BLOCK_BYTES: usize = 128 * 1024;
/// How far a message may reach on each side of the line that gives it away.
const CONTEXT_BYTES: usize = 1024;
/// Different matches that are kept of one form.
const HITS_PER_FORM: usize = 24;
/// In lines.
const LONGEST_TRACEBACK: u64 = 200;
const LONGEST_VALUE: usize = 260;
/// How many matches keep the lines around them. It bounds the memory of a log that holds every message.
const MOST_EXCERPTS: usize = 256;

/// How files that people take for logs begin, and what to do about them.
const NOT_TEXT: &[(&[&[u8]], &str)] = &[
    (&[b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9"], "it is compressed; unpack it first"),
    (&[b"\x89PNG", b"\xff\xd8\xff", b"%PDF-"], "it is a picture or a PDF; copy the error as text"),
    (&[b"\x7fELF", b"MZ\x90\x00"], "it is a program or a library, which `cudamend check --binary` examines"),
];

/// What the named groups of a pattern caught.
pub type Values = BTreeMap<&'static str, String>;

pub struct Hit {
    pub line: u64,
    pub quote: String,
    /// The part of the text that the pattern covers.
    pub matched: String,
    pub values: Values,
    pub excerpt: Excerpt,
    /// What the tables of names say of it, once they have been asked.
    pub suspects: OnceLock<Suspects>,
}

#[derive(Default)]
pub struct Matches {
    /// By the index of the form.
    pub hits: BTreeMap<usize, Vec<Hit>>,
    pub has_text: bool,
    is_json: bool,
    /// How many matches there are besides the clues.
    failures: usize,
}

fn line_count(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// Widens a range by the context, and then to whole lines. Where a line's end is far off, it stops at a space, since a
/// part of an address could not be masked.
fn surroundings(text: &[u8], range: Range<usize>) -> Range<usize> {
    let (start, end) = (range.start.saturating_sub(CONTEXT_BYTES), text.len().min(range.end + CONTEXT_BYTES));
    let (earliest, latest) = (start.saturating_sub(CONTEXT_BYTES), text.len().min(end + CONTEXT_BYTES));
    let (before, after) = (&text[earliest..start], &text[end..latest]);
    let opening = memchr::memrchr(b'\n', before).or_else(|| memchr::memrchr(b' ', before).filter(|_| earliest > 0));
    let closing = memchr::memchr(b'\n', after).or_else(|| memchr::memchr(b' ', after).filter(|_| latest < text.len()));
    opening.map_or(earliest, |at| earliest + at + 1)..closing.map_or(latest, |at| end + at)
}

pub fn scan(input: impl Read) -> io::Result<Matches> {
    let mut input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut window = Vec::with_capacity(4 * BLOCK_BYTES);
    let mut read = |blocks: usize, window: &mut Vec<u8>| {
        let size = blocks * BLOCK_BYTES;
        input.by_ref().take(size as u64).read_to_end(window).map(|length| length == size)
    };
    let mut has_more = read(3, &mut window)?;
    if let Some((_, advice)) = NOT_TEXT.iter().find(|(starts, _)| starts.iter().any(|start| window.starts_with(start)))
    {
        return Err(io::Error::new(io::ErrorKind::InvalidData, *advice));
    }
    let opening = window.iter().filter(|byte| byte.is_ascii_graphic()).take(2);
    let mut matches = Matches { is_json: opening.eq(b"{\""), ..Matches::default() };
    let mut first_line = 1;
    if has_more {
        matches.search(&window[surroundings(&window, 0..BLOCK_BYTES)], first_line);
        let sieve = Sieve::new();
        // The window is three blocks: one that is done, the one to sift, and one that may turn out to be the end.
        while has_more {
            matches.sift(&sieve, &window, first_line);
            first_line += line_count(&window[..BLOCK_BYTES]);
            window.drain(..BLOCK_BYTES);
            has_more = read(1, &mut window)?;
        }
        // The window may start inside a word, and this block has been sifted already.
        window.drain(..window.iter().take(CONTEXT_BYTES).position(u8::is_ascii_whitespace).unwrap_or(0));
    }
    matches.search(&window, first_line);
    Ok(matches)
}

impl Matches {
    fn sift(&mut self, sieve: &Sieve, window: &[u8], mut line: u64) {
        let mut passages: Vec<Range<usize>> = Vec::new();
        for suspect in sieve.suspects(window, BLOCK_BYTES..2 * BLOCK_BYTES) {
            let passage = surroundings(window, suspect..suspect);
            match passages.last_mut() {
                Some(last) if last.end >= passage.start => last.end = last.end.max(passage.end),
                _ => passages.push(passage),
            }
        }
        let mut counted = 0;
        for passage in passages {
            line += line_count(&window[counted..passage.start]);
            counted = passage.start;
            self.search(&window[passage], line);
        }
    }

    fn search(&mut self, raw: &[u8], first_line: u64) {
        let (raw, failures) = (String::from_utf8_lossy(raw), self.failures);
        let folded_at = fold_width(&raw);
        self.search_text(&Text::clean(&raw, first_line, self.is_json, folded_at));
        // Lines may be of one width by chance, and joining them then hides what the second one says.
        if folded_at.is_some() && self.failures == failures {
            self.search_text(&Text::clean(&raw, first_line, self.is_json, None));
        }
    }

    fn search_text(&mut self, text: &Text) {
        self.has_text |= !text.plain.is_empty();
        let unwrapped = text.unwrapped();
        let candidates = CATALOGUE.anchors.candidates(&text.plain);
        // For a usual log, a pattern takes far longer to compile than to search with.
        let patterns = candidates.iter().map(|&form| &CATALOGUE.forms[form].pattern);
        in_parallel(&Vec::from_iter(patterns.filter(|it| !it.is_compiled())), |pattern| pattern.regex());
        for form in candidates {
            let kept = self.hits.get(&form).map_or(0, Vec::len);
            let is_settled = kept == HITS_PER_FORM || (kept > 0 && !CATALOGUE.forms[form].pattern.has_groups());
            // A guess is loose enough to join the words of unrelated lines.
            if !is_settled && !self.try_form(form, text) && !CATALOGUE.forms[form].meaning.is_guess() {
                self.try_form(form, &unwrapped);
            }
        }
    }

    /// Whether the form's pattern matched at all.
    fn try_form(&mut self, form: usize, text: &Text) -> bool {
        let mut has_matched = false;
        for captures in CATALOGUE.forms[form].pattern.regex().captures_iter(text.plain.as_bytes()) {
            has_matched = true;
            let Some(values) = values_of(form, &captures) else { continue };
            let whole = captures.get_match();
            let start = whole.end() - whole.as_bytes().trim_ascii_start().len();
            if CATALOGUE.forms[form].meaning.is_guess() && is_aside(&text.quote(start, whole.end())) {
                continue;
            }
            let hits = self.hits.entry(form).or_default();
            if hits.iter().all(|hit| hit.values != values) {
                let (line, quote) = (text.line_number(start), text.quote(start, whole.end()));
                let matched = String::from_utf8_lossy(whole.as_bytes()).chars().take(CONTEXT_BYTES).collect();
                let is_failure = !matches!(CATALOGUE.forms[form].meaning, Meaning::Clue(_));
                self.failures += usize::from(is_failure);
                let has_room = is_failure && self.failures <= MOST_EXCERPTS;
                let excerpt = if has_room { text.excerpt(whole.end()) } else { Excerpt::default() };
                hits.push(Hit { line, quote, matched, values, excerpt, suspects: OnceLock::new() });
            } else if let Some(title) = hits.last_mut().filter(|hit| hit.values == values)
                && (title.line + 1..title.line + LONGEST_TRACEBACK).contains(&text.line_number(start))
                && title.excerpt.lacks_frames()
            {
                // A report often starts with its error, as a title, and repeats it under the traceback.
                title.excerpt = text.excerpt(whole.end());
            }
            if hits.len() == HITS_PER_FORM || !CATALOGUE.forms[form].pattern.has_groups() {
                break;
            }
        }
        has_matched
    }
}

/// `None` for a match that means nothing here, such as a missing library that is no concern of CUDA's.
fn values_of(form: usize, captures: &Captures) -> Option<Values> {
    let form = &CATALOGUE.forms[form];
    let caught = form.pattern.groups(captures).map(|(name, value)| {
        (name, String::from_utf8_lossy(value).trim().replace('\n', " ").chars().take(LONGEST_VALUE).collect())
    });
    let mut values: Values = caught.collect();
    let family = match &form.meaning {
        _ if values.contains_key("skip") => return None,
        Meaning::Family(family) => family,
        Meaning::Status(spelling) => spelling.resolve(&mut values).then_some(status::FAMILY)?,
        Meaning::Signature(_) | Meaning::Clue(_) => return Some(values),
    };
    let is_known = CATALOGUE.named(family, values.get("name")?).next().is_some();
    is_known.then_some(values)
}
