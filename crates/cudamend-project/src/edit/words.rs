//! The words of a Dockerfile's command, in a shell's line or in the JSON form `RUN ["pip", "install", …]`.

use std::ops::Range;

use cudamend_core::shell::Shell;

use super::{Editor, Pin};
use crate::model::{Item, Need, Spelling};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Shell,
    Json,
}

impl Form {
    pub fn line(self, words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let words = words.into_iter().map(|word| word.as_ref().to_owned());
        match self {
            Self::Shell => Shell::Posix.line(words),
            Self::Json => {
                let quoted = |word: String| format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""));
                words.map(quoted).collect::<Vec<_>>().join(", ")
            }
        }
    }

    /// Words that follow another one.
    pub fn appended(self, words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        format!("{} {}", if self == Self::Json { "," } else { "" }, self.line(words))
    }
}

impl<'p> Editor<'p> {
    /// The form of the command that `word` is part of. A script inside a JSON string is a shell's line.
    pub(super) fn form_of(&self, file: usize, word: &Range<usize>) -> Form {
        let text = &self.splices.source(file).text;
        let before = text[..word.start].trim_end_matches(|c: char| c.is_whitespace() || "\\`".contains(c));
        let after = text[word.end..].trim_start_matches(|c: char| c.is_whitespace() || "\\`".contains(c));
        let is_listed = before.ends_with([',', '[']) || after.starts_with([',', ']']);
        if text[word.clone()].starts_with('"') && is_listed { Form::Json } else { Form::Shell }
    }

    /// An installer that is left with nothing to install would fail the build, so its command becomes `true`.
    pub(super) fn drop_emptied_commands(&mut self, additions: &[(&'p Need, Pin)], removals: &mut Vec<&'p Need>) {
        for step in &self.project.steps {
            let is_own = |need: &Need| step.needs.iter().any(|own| std::ptr::eq(own, need));
            let is_gone = |need: &Need| {
                matches!(need.spelling, Spelling::Text { item: Item::Word, .. })
                    && removals.iter().any(|removed| std::ptr::eq(*removed, need))
            };
            let is_emptied = step.needs.iter().all(is_gone) && !additions.iter().any(|(need, _)| is_own(need));
            if let Some((command, first)) = step.command.clone().zip(step.needs.first()).filter(|_| is_emptied) {
                let line = self.form_of(first.written.file, &command).line(["true"]);
                self.splices.overwrite(first.written.file, command, &line);
                removals.retain(|need| !is_own(need));
            }
        }
    }
}
