//! Splits a shell's line into commands and words, and fills in variables. Nothing is run.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Outcome;
use crate::source::Source;
use crate::{ReadError, Written};

/// A variable that is set from itself doubles each time.
const LONGEST_WORD: usize = 1 << 14;

/// `None` is a value that only running the build would tell.
pub(super) type Variables = BTreeMap<String, Option<Written>>;

#[derive(Clone)]
pub(super) struct Word {
    pub written: Written,
    /// False if a part of it comes from a command's output or an unknown variable.
    pub is_known: bool,
    /// Where it stands in its command. The words of a split variable are written elsewhere, where that is set.
    pub place: Range<usize>,
}

impl Word {
    pub fn text(&self) -> &str {
        &self.written.text
    }

    /// `NAME=value`
    pub fn assignment(&self) -> Option<(String, Option<Written>)> {
        let (name, _) = self.text().split_once('=')?;
        let is_name = !name.is_empty() && name.chars().all(is_name_character);
        is_name.then(|| (name.to_owned(), self.is_known.then(|| self.written.after(name.len() + 1))))
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// A script with each continued line joined to the next, with plain line ends, and without here-documents.
pub(super) fn without_continuations(script: &Written) -> Written {
    let (mut joined, mut document_end) = (script.part(0..0), None::<String>);
    for line in script.lines() {
        let text = line.text.trim_end_matches('\r');
        if let Some(end) = &document_end {
            document_end = (text.trim() != end).then(|| end.clone());
            continue;
        }
        let is_comment = text.trim_start().starts_with('#');
        let continues = text.ends_with('\\') && !is_comment;
        joined.append(&line, 0..text.len() - usize::from(continues));
        let end = joined.offsets.last().copied().unwrap_or(script.token.start);
        joined.append_at(if continues { " " } else { "\n" }, end);
        document_end = here_document(text).filter(|_| !is_comment).map(str::to_owned);
    }
    joined
}

/// The word that ends the here-document which a line opens.
pub(super) fn here_document(line: &str) -> Option<&str> {
    // Inside quotes or arithmetic, `<<` is a shift.
    let (mut quote, mut depth) = (None, 0);
    let (at, _) = line.char_indices().find(|&(at, character)| {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, '(') if depth > 0 || line[at..].starts_with("((") => depth += 1,
            (None, ')') if depth > 0 => depth -= 1,
            _ => {}
        }
        quote.is_none() && depth == 0 && line[at..].starts_with("<<")
    })?;
    let rest = line[at + 2..].trim_start_matches('-').trim_start().trim_start_matches(['"', '\'']);
    let word = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
    word.starts_with(|c: char| c.is_ascii_alphabetic()).then_some(word)
}

pub(super) struct Lexer<'a> {
    source: &'a Source,
    line: &'a Written,
    at: usize,
    /// In `ENV`, `ARG` and `FROM`, only white space ends a word, and a variable's value is never split.
    is_shell: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a Source, line: &'a Written, is_shell: bool) -> Self {
        Self { source, line, at: 0, is_shell }
    }

    fn rest(&self) -> &'a str {
        &self.line.text[self.at..]
    }

    /// The next command's words, and whether it runs only if the one before has failed.
    pub fn command(&mut self, variables: &Variables) -> Outcome<Option<(Vec<Word>, bool)>> {
        let separators =
            self.rest().len() - self.rest().trim_start_matches([' ', '\t', '\n', ';', '&', '|', '(', ')']).len();
        let is_fallback = self.rest()[..separators].contains("||");
        self.at += separators;
        let (mut words, mut is_redirected) = (Vec::new(), false);
        while let Some(next) = self.rest().chars().next() {
            match next {
                '\n' | ';' | '&' | '|' | '(' | ')' if self.is_shell => return Ok(Some((words, is_fallback))),
                _ if next.is_whitespace() => self.at += next.len_utf8(),
                '#' if self.is_shell => self.at += self.rest().find('\n').unwrap_or(self.rest().len()),
                // An unquoted `torch>=2` sends the output to a file named `=2`, and installs any torch.
                '<' | '>' if self.is_shell => {
                    self.at += self.rest().len() - self.rest().trim_start_matches(['<', '>', '&']).len();
                    words.pop_if(|last: &mut Word| ["1", "2"].contains(&last.text()));
                    is_redirected = true;
                }
                _ => {
                    let found = self.word(variables)?;
                    words.extend(found.into_iter().filter(|_| !is_redirected));
                    is_redirected = false;
                }
            }
        }
        Ok((!words.is_empty()).then_some((words, is_fallback)))
    }

    fn word(&mut self, variables: &Variables) -> Outcome<Vec<Word>> {
        let start = self.at;
        let mut word = Word { written: self.line.part(start..start), is_known: true, place: 0..0 };
        let (mut quote, mut is_split) = (None, false);
        while let Some(next) = self.rest().chars().next() {
            let ends = next.is_whitespace() || (self.is_shell && ";&|()<>".contains(next));
            if ends && quote.is_none() {
                break;
            }
            let here = self.at..self.at + next.len_utf8();
            self.at = here.end;
            match next {
                '"' | '\'' if quote.is_none() => quote = Some(next),
                _ if quote == Some(next) => quote = None,
                '\\' if quote != Some('\'') => {
                    let length = self.rest().chars().next().map_or(0, char::len_utf8);
                    word.written.append(self.line, self.at..self.at + length);
                    self.at += length;
                }
                '$' | '`' if quote != Some('\'') => match self.expansion(next, variables) {
                    Some(value) => {
                        is_split |= self.is_shell && quote.is_none() && value.text.contains(' ');
                        word.written.append(&value, 0..value.text.len());
                    }
                    None => {
                        word.is_known = false;
                        word.written.append(self.line, here.start..self.at);
                    }
                },
                _ => word.written.append(self.line, here),
            }
            if word.written.text.len() > LONGEST_WORD {
                let location = self.source.location(self.line.offsets[start]);
                return Err(ReadError::at(&location, format!("this word is longer than {LONGEST_WORD} characters")));
            }
        }
        let (first, last) = (self.line.offsets[start], self.line.offsets[self.at - 1]);
        (word.written.token, word.written.location) = (first..last.max(first) + 1, self.source.location(first));
        word.place = word.written.token.clone();
        // The shell tells an assignment before it expands anything, so the `=` of a value does not make one.
        let is_assignment = word.assignment().is_some() && !self.line.text[start..].starts_with('$');
        Ok(match is_split && !is_assignment {
            true => word
                .written
                .words()
                .into_iter()
                .map(|written| Word { written, place: word.place.clone(), ..word })
                .collect(),
            false => vec![word],
        })
    }

    /// Passes the text up to the bracket that closes the one here, and gives its range.
    fn enclosed(&mut self, open: char, close: char) -> Range<usize> {
        let mut depth = 0;
        let closes = |&(_, character): &(usize, char)| {
            depth += i32::from(character == open) - i32::from(character == close);
            depth == 0
        };
        let inside = match self.rest().char_indices().find(closes) {
            Some((length, _)) => self.at + 1..self.at + length,
            None => self.line.text.len()..self.line.text.len(),
        };
        self.at = (inside.end + 1).min(self.line.text.len());
        inside
    }

    /// The value of what follows a `$` or a backtick.
    fn expansion(&mut self, sign: char, variables: &Variables) -> Option<Written> {
        let inside = if sign == '`' {
            self.at += self.rest().find('`').map_or(self.rest().len(), |length| length + 1);
            return None;
        } else if self.rest().starts_with('(') {
            self.enclosed('(', ')');
            return None;
        } else if self.rest().starts_with('{') {
            self.enclosed('{', '}')
        } else {
            let start = self.at;
            self.at += self.rest().find(|c| !is_name_character(c)).unwrap_or(self.rest().len());
            start..self.at
        };
        let text = &self.line.text[inside.clone()];
        let (name, change) = text.split_at(text.find(|c| !is_name_character(c)).unwrap_or(text.len()));
        let value = variables.get(name).cloned();
        match change.strip_prefix(":-").or(change.strip_prefix('-')).filter(|default| !default.contains('$')) {
            Some(default) if value.as_ref().is_none_or(|set| set.as_ref().is_some_and(|set| set.text.is_empty())) => {
                Some(self.line.part(inside.end - default.len()..inside.end))
            }
            Some(_) => value?,
            None => value?.filter(|_| change.is_empty()),
        }
    }
}
