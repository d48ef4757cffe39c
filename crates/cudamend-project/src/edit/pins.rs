//! Changing and removing a requirement where it stands.

use std::ops::Range;

use super::indexes::Idiom;
use super::words::Form;
use super::{EditError, Editor, Pin};
use crate::Written;
use crate::model::{Dialect, Field, Item, Need, Origin, Spelling};

pub(super) fn toml_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

impl Pin {
    fn extras(&self) -> String {
        if self.extras.is_empty() { String::new() } else { format!("[{}]", self.extras.join(",")) }
    }

    fn tagged_range(&self, is_tagged: bool) -> String {
        let tag = self.local_tag.as_ref().filter(|_| is_tagged).map(|tag| format!("+{tag}"));
        format!("{}{}", self.range, tag.unwrap_or_default())
    }

    /// What follows its name in a string.
    pub(super) fn after_name(&self, is_tagged: bool) -> String {
        match self.range.strip_prefix("==").filter(|_| self.is_conda) {
            Some(version) => format!("={}", version.trim_end_matches(".*")),
            None => format!("{}{}", self.extras(), self.tagged_range(is_tagged)),
        }
    }
}

impl Editor<'_> {
    /// The keys and values of a requirement in a table of Poetry's or pixi's.
    pub(super) fn fields(&self, pin: &Pin, dialect: Dialect) -> Vec<(&'static str, String)> {
        let range = pin.tagged_range(false);
        let range = if dialect == Dialect::Poetry { range.trim_start_matches("==") } else { &range };
        let mut fields = vec![("version", toml_string(if range.is_empty() { "*" } else { range }))];
        fields.extend((!pin.extras.is_empty()).then(|| ("extras", toml::Value::from(pin.extras.clone()).to_string())));
        fields.extend(self.revision.index.as_ref().filter(|_| pin.is_on_index).map(|index| match dialect {
            Dialect::Poetry => ("source", toml_string(&self.index_name())),
            _ => ("index", toml_string(&index.url)),
        }));
        fields
    }

    pub(super) fn keyed_value(&self, pin: &Pin, dialect: Dialect) -> String {
        match &self.fields(pin, dialect)[..] {
            [(_, version)] => version.clone(),
            fields => {
                let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{key} = {value}")).collect();
                format!("{{ {} }}", fields.join(", "))
            }
        }
    }

    /// False if the new requirement cannot stand in the old one's place.
    pub(super) fn repin(&mut self, need: &Need, pin: &Pin) -> Result<bool, EditError> {
        let (written, file) = (&need.written, need.written.file);
        match &need.spelling {
            _ if need.is_conda() != pin.is_conda => return Ok(false),
            &Spelling::Text { name_end, version_end, item } => {
                let name = if need.name == pin.name && name_end > 0 { &written.text[..name_end] } else { &pin.name };
                let after_name = pin.after_name(self.idiom(need) == Idiom::Pip);
                let (new, own_marker) = (format!("{name}{after_name}"), &written.text[version_end..]);
                match self.division_of(need) {
                    Some(division) => self.split_text(need, &new, division)?,
                    None => self.rewrite_requirement(written, item, &format!("{new}{own_marker}"))?,
                }
            }
            Spelling::Keyed { .. } if need.name != pin.name => return Ok(false),
            Spelling::Keyed { .. } if let Some(division) = self.division_of(need) => {
                self.split_keyed(need, pin, division)?
            }
            Spelling::Keyed { dialect, value, fields, .. } => {
                let is_inline = self.splices.source(file).text[value.clone()].starts_with('{');
                let is_plain = matches!(need.origin, Origin::Index(_) | Origin::Conda { .. });
                match fields.last() {
                    Some(last) if is_plain => {
                        self.set_fields(file, fields, last, is_inline, self.fields(pin, *dialect))
                    }
                    Some(_) if !is_inline => return Ok(false),
                    _ => self.splices.replace(file, value.clone(), &self.keyed_value(pin, *dialect)),
                }
            }
        }
        Ok(true)
    }

    fn set_fields(&mut self, file: usize, old: &[Field], last: &Field, is_inline: bool, new: Vec<(&str, String)>) {
        for (key, value) in new {
            match old.iter().find(|field| field.name == key) {
                Some(field) => self.splices.replace(file, field.value.clone(), &value),
                None if is_inline => self.splices.insert(file, last.value.end, &format!(", {key} = {value}")),
                None => self.splices.insert_line_after(file, last.value.end, &format!("{key} = {value}")),
            }
        }
        if let Some(build) = old.iter().find(|field| field.name == "build") {
            self.splices.replace(file, build.value.clone(), "\"*\"");
        }
    }

    pub(super) fn rewrite_requirement(&mut self, written: &Written, item: Item, text: &str) -> super::Outcome {
        let raw = &self.splices.source(written.file).text[written.token.clone()];
        let form = self.form_of(written.file, &written.token);
        if item == Item::Word && !raw.starts_with(['"', '\'']) && text.contains(['<', '>', ';', ' ', '*']) {
            self.splices.replace(written.file, written.token.clone(), &form.line([text]));
            return Ok(());
        }
        match self.splices.rewrite(written, text) {
            Err(_) if item == Item::Element => {
                self.splices.replace(written.file, written.token.clone(), &toml_string(text))
            }
            Err(_) if item == Item::Word => {
                self.splices.replace(written.file, written.token.clone(), &form.line([text]))
            }
            outcome => outcome?,
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, need: &Need) {
        let (file, token) = (need.written.file, self.with_quotes(&need.written));
        let source = self.splices.source(file);
        let (before, after) = (self.before(file, token.start), &source.text[token.end..source.end_of_line(token.end)]);
        let is_alone =
            |rest: &str| before.trim().is_empty() && (rest.trim().is_empty() || rest.trim().starts_with('#'));
        match &need.spelling {
            Spelling::Keyed { entry, value, .. }
                if source.text[entry.start..value.start.max(entry.start)].find('[').is_none() =>
            {
                self.splices.remove_lines(file, entry.clone());
            }
            Spelling::Keyed { value, .. } => {
                let comma = source.text[value.end..].starts_with(',');
                self.splices.replace(file, value.start..value.end + usize::from(comma), "");
            }
            Spelling::Text { item: Item::Line, .. } => self.splices.remove_lines(file, token),
            Spelling::Text { item: Item::Entry, .. } if before.trim() == "-" => self.splices.remove_lines(file, token),
            Spelling::Text { item: Item::Word, .. } if self.form_of(file, &token) == Form::Json => {
                let previous_word = source.text[..token.start].rfind('"').map_or(token.start, |quote| quote + 1);
                self.splices.replace(file, previous_word..token.end, "");
            }
            Spelling::Text { item: Item::Word, .. } if after.trim() == "\\" && before.trim().is_empty() => {
                self.splices.remove_lines(file, token);
            }
            Spelling::Text { item: Item::Word, .. } => {
                self.splices.replace(file, token.start - (before.len() - before.trim_end().len())..token.end, "");
            }
            Spelling::Text { .. } => match after.trim_start().strip_prefix(',').unwrap_or(after) {
                rest if is_alone(rest) => self.splices.remove_lines(file, token),
                rest => self.splices.replace(file, token.start..token.end + after.len() - rest.trim_start().len(), ""),
            },
        }
    }

    /// What stands before `offset` on its line.
    pub(super) fn before(&self, file: usize, offset: usize) -> String {
        let source = self.splices.source(file);
        source.text[source.whole_lines(offset..offset).start..offset].to_owned()
    }

    /// Where a requirement stands, with any quotes around it.
    pub(super) fn with_quotes(&self, written: &Written) -> Range<usize> {
        let (text, Range { start, end }) = (&self.splices.source(written.file).text, written.token.clone());
        let (before, after) = (text[..start].trim_end_matches(' '), text[end..].trim_start_matches(' '));
        let is_inside = !text[start..].starts_with(['"', '\''])
            && ['"', '\''].into_iter().any(|quote| before.ends_with(quote) && after.starts_with(quote));
        if is_inside { before.len() - 1..text.len() - after.len() + 1 } else { start..end }
    }
}
