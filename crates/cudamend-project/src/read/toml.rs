//! TOML values with their places.

use std::ops::Range;

use toml::Spanned;
use toml::de::DeValue;

use super::Outcome;
use crate::model::{Dialect, Field, Spelling};
use crate::source::Source;
use crate::{ReadError, Written};

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub source: &'a Source,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Node<'a> {
    /// Parses a file, and hands its top table to `read`.
    pub fn with<T>(source: &Source, read: impl FnOnce(Node<'_>) -> Outcome<T>) -> Outcome<T> {
        let table = toml::de::DeTable::parse(&source.text).map_err(|error| {
            let location = source.location(error.span().map_or(0, |span| span.start));
            ReadError::at(&location, format!("this is not valid TOML: {}", error.message()))
        })?;
        read(Node { source, value: &Spanned::new(table.span(), DeValue::Table(table.into_inner())) })
    }

    fn child(self, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { value, ..self }
    }

    pub fn span(self) -> Range<usize> {
        self.value.span()
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.value.get_ref().get(key).map(|value| self.child(value))
    }

    /// The value at a path such as `tool.uv.index`.
    pub fn at(self, path: &str) -> Option<Self> {
        path.split('.').try_fold(self, Self::get)
    }

    /// A table's keys and values, in the file's order.
    pub fn entries(self) -> Vec<(Written, Self)> {
        let table = self.value.get_ref().as_table().into_iter().flatten();
        let mut entries: Vec<_> =
            table.map(|(key, value)| (self.source.quoted(key.span(), key.get_ref()), self.child(value))).collect();
        entries.sort_by_key(|(key, _)| key.token.start);
        entries
    }

    pub fn entries_at(self, path: &str) -> Vec<(Written, Self)> {
        self.at(path).map(Self::entries).unwrap_or_default()
    }

    /// An array's items. Any other value counts as an array of one.
    pub fn items(self) -> Vec<Self> {
        self.value.get_ref().as_array().map_or(vec![self], |array| array.iter().map(|item| self.child(item)).collect())
    }

    pub fn items_at(self, path: &str) -> Vec<Self> {
        self.at(path).map(Self::items).unwrap_or_default()
    }

    pub fn flag_at(self, path: &str) -> Option<bool> {
        self.at(path)?.value.get_ref().as_bool()
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn text(self) -> Option<&'a str> {
        self.value.get_ref().as_str()
    }

    pub fn text_at(self, path: &str) -> Option<&'a str> {
        self.at(path)?.text()
    }

    pub fn is_set(self, path: &str) -> bool {
        self.flag_at(path) == Some(true)
    }

    pub fn written(self) -> Outcome<Written> {
        let text = self.text().ok_or_else(|| self.refuse("a string is expected here"))?;
        Ok(self.source.quoted(self.span(), text))
    }

    pub fn written_at(self, path: &str) -> Outcome<Option<Written>> {
        self.at(path).map(Self::written).transpose()
    }

    pub fn refuse(self, reason: &str) -> ReadError {
        ReadError::at(&self.source.location(self.span().start), reason)
    }

    /// How this value of `key` is written, as a requirement.
    pub fn spelling(self, key: &Written, dialect: Dialect) -> Spelling {
        let field = |(name, value): (Written, Self)| Field { name: name.text, value: value.span() };
        let fields: Vec<_> = self.entries().into_iter().map(field).collect();
        let end = fields.iter().map(|field| field.value.end).fold(self.span().end, usize::max);
        Spelling::Keyed { dialect, entry: key.token.start..end, value: self.span(), fields }
    }
}
