//! The entries of `setup.cfg`, with their places.

use crate::Written;
use crate::source::Source;

pub(super) struct Entry {
    pub section: String,
    pub key: String,
    /// The lines of its value, without comments.
    pub lines: Vec<Written>,
}

pub(super) fn entries(source: &Source) -> Vec<Entry> {
    let (mut entries, mut section, mut key_indent) = (Vec::<Entry>::new(), String::new(), None);
    for whole in source.lines().map(|range| source.written(range)) {
        let (line, indent) =
            (super::requirements::without_comment(&whole), whole.text.len() - whole.text.trim_start().len());
        match entries.last_mut() {
            _ if line.text.is_empty() || line.text.starts_with(';') => {}
            Some(last) if key_indent.is_some_and(|key_indent| indent > key_indent) => last.lines.push(line),
            _ if line.text.starts_with('[') => {
                (section, key_indent) = (line.text.trim_matches(['[', ']']).to_owned(), None)
            }
            _ => {
                let Some(at) = line.text.find(['=', ':']) else { continue };
                let lines = Vec::from_iter(Some(line.after(at + 1).trimmed()).filter(|first| !first.text.is_empty()));
                entries.push(Entry { section: section.clone(), key: line.text[..at].trim().to_owned(), lines });
                key_indent = Some(indent);
            }
        }
    }
    entries
}

/// setuptools once took `-` for `_` in a key, and any letter case.
pub(super) fn value<'a>(entries: &'a [Entry], section: &str, key: &str) -> Option<&'a [Written]> {
    let is_it = |entry: &&Entry| entry.section == section && entry.key.replace('-', "_").eq_ignore_ascii_case(key);
    entries.iter().find(is_it).map(|entry| &entry.lines[..])
}
