//! Turns a piece of a log into plain text: no colours, line prefixes, Markdown, typography or control characters.

use std::borrow::Cow;
use std::sync::LazyLock;

use cudamend_core::{has_secrets, without_secrets};
use regex::{Captures, Regex};

use crate::arrival;
use crate::pattern::built_in;

/// The longest quotation of a line, in characters, and how much of it may come before the match.
const QUOTE_LENGTH: usize = 320;
const QUOTE_LEAD: usize = 100;
/// How much of the text before and after a failure says which package failed, in bytes.
const EXCERPT: (usize, usize) = (6000, 1500);
/// A terminal or a mail program wraps no line that is shorter than this.
const NARROWEST_WRAP: usize = 30;

/// Terminal sequences, also with their escape character lost or spelled out, and markup.
static DECORATION: LazyLock<Regex> = LazyLock::new(|| {
    built_in(
        r"(?x-u) \x1b\[[0-?]*[\x20-/]*[@-~] | \x1b\][\x20-\x7e]*(?:\x07|\x1b\\)? | \x1b\([A-Z]
        | (?:\\x1b|\\033|\\u001b|\^\[|(?u:[␛←\x{fffd}]))\[[0-9;]*[mK] | \[[0-9]{1,2}(?:;[0-9]{1,3})*m(?:\[K)?
        | \*\* | </?(?:code|pre|b|strong|br\x20?/?)> | (?P<space>%20) | &(?P<entity>quot|apos|\#39|\#x27|lt|gt|amp|nbsp);",
    )
});

/// One of the things that launchers, loggers, container tools, quoting and boxes put before each line.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    built_in(
        r"(?x-u)^(?: \x20+ | [>|] | std(?:err|out)\x20[FP]\b | (?u:[│┃├╰─▶×])
        | \[[\w\x20:.,/+=@-]{1,60}\](?:<std(?:err|out)>)?:? | \([\w\x20.:-]{0,40}pid=\d+[\w\x20.,=]{0,40}\)
        | (?:[A-Z]{4,8}[\x20:]|[EWIF])? (?:\d{4}[-/])?\d\d[-/]?\d\d[T\x20]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?:?
          (?:[\x20\d]*\[?[\w./-]+:\d+\])?
        | [A-Z][a-z]{2}\x20+\d+\x20\d\d:\d\d:\d\d\x20[\w.-]+\x20[\w./@-]+(?:\[\d+\])?:
        | \d\d:\d\d:\d\d(?:[.,]\d+)?\x20 | \#\d+\x20\d+\.\d+\x20 | \d{1,4}(?::\x20|>) | [\w.-]+[-_]\d+\x20+\|
        | [a-z][a-z-]*\d[a-z\d-]*:\x20 | E\x20{3} )",
    )
});

/// IPython and rich show the source around a failing line, with the texts of errors that were never raised.
static SOURCE_CONTEXT: LazyLock<Regex> = LazyLock::new(|| {
    built_in(
        r#"(?x-u)^(?: \x20+\d{1,5}\x20{5,} | \x20*\d{1,5}\x20+(?:raise\x20|if\x20|["']) | (?u:│)\x20+\d{1,5}\x20(?u:│) )"#,
    )
});

static ASIDE: LazyLock<Regex> = LazyLock::new(|| {
    built_in(
        r"(?xi-u) ^(?:--\x20|\#\x20|if\x20|note\b|hint\b|raise\x20|assert\x20|requirement\x20already)
        | \b(?:(?-i:INFO|DEBUG)|optional|skipping|ignor(?:e|ed|ing)|deprecated|instead|slower)\b",
    )
});

/// A secret outside an address: `HF_TOKEN=…`, `--password …` or `Authorization: Bearer …`.
static NAMED_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?:token|password|passwd|secret|(?:api|access|secret)[_-]?key)";
    built_in(&format!(
        r#"(?i)({name}(?:=|["']: ?)["']?|--[a-z-]*{name} +["']?|authorization["']?: ?["']?(?:bearer|basic|token) +)[^\s"']+"#
    ))
});

/// Masks a whole line, before any quotation can cut a secret off from what marks it as one.
fn masked(line: &str) -> String {
    NAMED_SECRET.replace_all(&without_secrets(line), "${1}****").into_owned()
}

/// Joins an address that a terminal has cut before the `@` of its credentials, so that it can be masked.
fn rejoin_address(line: &mut String, next: &mut String) {
    let head = next.split(char::is_whitespace).next().unwrap_or_default();
    let tail = line.rsplit(char::is_whitespace).next().unwrap_or_default();
    if head.contains('@') && !head.contains("://") && !has_secrets(tail) && has_secrets(&[tail, head].concat()) {
        line.extend(next.drain(..head.len()));
    }
}

/// Whether a cleaned line is a status, a hint or source code, and so reports no failure whatever its words.
pub fn is_aside(line: &str) -> bool {
    ASIDE.is_match(line)
}

fn undecorate(line: &str) -> Cow<'_, str> {
    DECORATION.replace_all(line, |found: &Captures| match found.name("entity").map(|entity| entity.as_str()) {
        None if found.name("space").is_some() => " ",
        None => "",
        Some("lt") => "<",
        Some("gt") => ">",
        Some("amp") => "&",
        Some("nbsp") => " ",
        Some(_) => "'",
    })
}

/// A line without its prefixes; `None` for source code that was never run.
fn message(mut line: &str) -> Option<&str> {
    loop {
        if SOURCE_CONTEXT.is_match(line) {
            return None;
        }
        // Python's code for an error of Windows looks like a prefix, and is part of the message.
        match PREFIX.find(line).filter(|_| !line.starts_with("[WinError")) {
            Some(prefix) => line = &line[prefix.end()..],
            None => return Some(line.trim_end_matches([' ', '│'])),
        }
    }
}

/// Invisible characters, among them those that reorder a terminal's text.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// The cleaned lines around a failure.
#[derive(Default)]
pub struct Excerpt {
    pub text: String,
    pub end_of_failure: usize,
}

impl Excerpt {
    /// Whether the traceback, if there is one, comes only after the failure.
    pub fn lacks_frames(&self) -> bool {
        self.text
            .split_at_checked(self.end_of_failure)
            .is_some_and(|(log, rest)| !log.contains(".py") && rest.contains(".py"))
    }
}

#[derive(Default)]
pub struct Text {
    /// One space between words, and every kind of quote as `'`.
    pub plain: String,
    /// Where each line starts in `plain`, and its number in the log.
    lines: Vec<(usize, u64)>,
}

impl Text {
    pub fn clean(raw: &str, first_line: u64, is_json: bool, folded_at: Option<usize>) -> Self {
        let mut text = Self::default();
        let mut lines = arrival::lines(raw, first_line, is_json, folded_at).peekable();
        while let Some((mut line, number)) = lines.next() {
            if let Some((next, _)) = lines.peek_mut() {
                rejoin_address(&mut line, next);
            }
            // Twice, since undecorating splits a password at `%20`, and removes the first mask's asterisks.
            for part in without_secrets(&line).split(['\n', '\r']) {
                text.push(&masked(&undecorate(part)), number);
            }
        }
        text
    }

    fn push(&mut self, line: &str, number: u64) {
        let Some(line) = message(line) else { return };
        let start = self.plain.len();
        for character in line.chars() {
            match character {
                '"' | '`' | '‘' | '’' | '“' | '”' | '„' | '«' | '»' => {
                    // A message that is quoted inside another has its own quotes escaped, often several times over.
                    self.plain.truncate(self.plain.trim_end_matches('\\').len());
                    self.plain.push('\'');
                }
                _ if character.is_ascii_graphic() => self.plain.push(character),
                _ if character.is_whitespace() && (self.plain.len() == start || self.plain.ends_with(' ')) => {}
                _ if character.is_whitespace() => self.plain.push(' '),
                _ if is_hidden(character) => {}
                _ => self.plain.push(character),
            }
        }
        if self.plain.len() > start {
            self.lines.push((start, number));
            self.plain.push('\n');
        }
    }

    /// The same text with long lines joined to the next, which mends words that a terminal has cut in two.
    pub fn unwrapped(&self) -> Self {
        let mut joined = Self::default();
        for (line, &(_, number)) in self.plain.split_inclusive('\n').zip(&self.lines) {
            joined.lines.push((joined.plain.len(), number));
            joined.plain.push_str(if line.len() > NARROWEST_WRAP { line.trim_end() } else { line });
        }
        joined
    }

    fn line_at(&self, offset: usize) -> usize {
        self.lines.partition_point(|&(start, _)| start <= offset).saturating_sub(1)
    }

    pub fn line_number(&self, offset: usize) -> u64 {
        self.lines.get(self.line_at(offset)).map_or(0, |&(_, number)| number)
    }

    pub fn excerpt(&self, end_of_match: usize) -> Excerpt {
        let boundary = |at| self.plain.floor_char_boundary(at);
        let (start, end) = (boundary(end_of_match.saturating_sub(EXCERPT.0)), boundary(end_of_match + EXCERPT.1));
        let end_of_line =
            self.lines.get(self.line_at(end_of_match.saturating_sub(1)) + 1).map_or(end, |&(next, _)| next);
        Excerpt { text: self.plain[start..end].to_owned(), end_of_failure: end_of_line.min(end) - start }
    }

    /// The lines that a match touches, as one line of bounded length.
    pub fn quote(&self, start: usize, end: usize) -> String {
        let end = self.plain[..self.plain.floor_char_boundary(end)].trim_end().len().saturating_sub(1).max(start);
        let from = self.lines.get(self.line_at(start)).map_or(0, |&(from, _)| from);
        let to = self.lines.get(self.line_at(end) + 1).map_or(self.plain.len(), |&(to, _)| to);
        let fits = to - from <= QUOTE_LENGTH;
        let lead = if fits { from } else { self.plain.floor_char_boundary(start.saturating_sub(QUOTE_LEAD)).max(from) };
        let rest = self.plain[lead..to].trim_end();
        let shown: String = rest.chars().take(QUOTE_LENGTH).map(|c| if c == '\n' { ' ' } else { c }).collect();
        let mark = |cut: bool| if cut { "…" } else { "" };
        format!("{}{shown}{}", mark(lead > from), mark(shown.len() < rest.len()))
    }
}
