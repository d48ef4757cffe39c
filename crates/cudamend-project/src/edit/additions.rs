//! New requirements, and new lines of TOML tables.

use super::indexes::Idiom;
use super::pins::toml_string;
use super::words::Form;
use super::{EditError, Editor, Outcome, Pin};
use crate::model::{Dialect, Item, Need, Spelling};
use crate::read::{TomlNode, YamlNode};

impl<'p> Editor<'p> {
    /// Takes out of `removals` those that go with a command that is replaced whole.
    pub(super) fn add(&mut self, additions: &[(&'p Need, Pin)], removals: &mut Vec<&'p Need>) -> Outcome {
        let (beside_conda, plain): (Vec<_>, Vec<_>) =
            additions.iter().partition(|(need, pin)| need.is_conda() && !pin.is_conda);
        for (need, pin) in plain {
            let text = format!("{}{}", pin.name, pin.after_name(self.idiom(need) == Idiom::Pip));
            match need.spelling {
                Spelling::Text { item, .. } => self.add_beside(need, item, &self.confined_text(need, text), false),
                Spelling::Keyed { dialect, ref entry, .. } => {
                    let line = format!("{} = {}", pin.name, self.confined_value(self.keyed_value(pin, dialect)));
                    let (file, is_header) =
                        (need.written.file, self.before(need.written.file, entry.start).contains('['));
                    match dialect {
                        Dialect::Poetry if is_header => self.add_to_table(file, "tool.poetry.dependencies", line),
                        _ if is_header => return Err(EditError::Tangled(need.location().clone())),
                        // Before it, since a list of constraints goes on over several lines.
                        _ => self.splices.insert(
                            file,
                            self.splices.source(file).whole_lines(entry.clone()).start,
                            &(line + "\n"),
                        ),
                    }
                }
            }
        }
        let Some(&&(anchor, _)) = beside_conda.first() else { return Ok(()) };
        let pins: Vec<_> = beside_conda.iter().map(|(_, pin)| pin).collect();
        self.add_wheels_to_conda(anchor, &pins, removals)
    }

    pub(super) fn add_beside(&mut self, need: &Need, item: Item, text: &str, comes_first: bool) {
        let (file, token) = (need.written.file, self.with_quotes(&need.written));
        let (source, before) = (self.splices.source(file), self.before(file, token.start));
        let line_start = source.whole_lines(token.clone()).start;
        let quoted = match source.text[token.clone()].starts_with('\'') && !text.contains('\'') {
            true => format!("'{text}'"),
            false => toml_string(text),
        };
        match item {
            Item::Word => self.splices.insert(file, token.end, &self.form_of(file, &token).appended([text])),
            Item::Line | Item::Entry if item == Item::Line || before.trim_start().starts_with('-') => {
                let dash = before.find("- ").filter(|_| item == Item::Entry).map_or(0, |at| at + 2);
                let line = format!("{}{text}", &before[..dash]);
                match comes_first || source.text[..source.end_of_line(token.end)].trim_end().ends_with('\\') {
                    true => self.splices.insert(file, line_start, &(line + "\n")),
                    false => self.splices.insert_line_after(file, token.end, &line),
                }
            }
            // Before it, where no comma can be missing.
            _ if before.trim().is_empty()
                && !source.text[token.end..source.end_of_line(token.end)].contains(['"', '\'']) =>
            {
                self.splices.insert(file, line_start, &format!("{before}{quoted},\n"));
            }
            _ => self.splices.insert(file, token.start, &format!("{quoted}, ")),
        }
    }

    fn add_wheels_to_conda(&mut self, anchor: &Need, pins: &[&Pin], removals: &mut Vec<&'p Need>) -> Outcome {
        let (file, tangled) = (anchor.written.file, || EditError::Tangled(anchor.location().clone()));
        let index = self.revision.index.as_ref().filter(|_| pins.iter().any(|pin| pin.is_on_index));
        let requirements = pins.iter().map(|pin| format!("{}{}", pin.name, pin.after_name(true)));
        let step = self.project.step_of(anchor).ok_or_else(tangled)?;
        match (&anchor.spelling, step.command.clone()) {
            (Spelling::Keyed { .. }, _) => {
                let prefix = self.pixi_scope(anchor);
                for pin in pins {
                    let line = format!("{} = {}", pin.name, self.keyed_value(pin, Dialect::Pep440));
                    self.add_to_table(file, &format!("{prefix}pypi-dependencies"), line);
                }
            }
            (_, Some(command)) => {
                let option = index.into_iter().flat_map(|index| ["--extra-index-url".to_owned(), index.url.clone()]);
                let form = self.form_of(file, &command);
                let line =
                    form.line(["pip", "install"].map(str::to_owned).into_iter().chain(requirements).chain(option));
                let is_of_step = |need: &&Need| step.needs.iter().any(|own| std::ptr::eq(own, *need));
                if removals.iter().copied().filter(is_of_step).count() == step.needs.len() {
                    removals.retain(|need| !is_of_step(need));
                    self.splices.replace(file, command, &line);
                } else if form == Form::Json {
                    let end = self.splices.source(file).text[command.end..].find(']').ok_or_else(tangled)?;
                    self.splices.insert_line_after(file, command.end + end, &format!("RUN [{line}]"));
                } else {
                    self.splices.insert(file, command.end, &format!(" && {line}"));
                }
            }
            (_, None) => {
                let mut lines =
                    index.map(|index| format!("--extra-index-url {}", index.url)).into_iter().chain(requirements);
                let top = YamlNode::parse(self.splices.source(file)).map_err(|_| tangled())?;
                let items = top.get("dependencies").map(YamlNode::items).unwrap_or_default();
                let first_wheel = items.iter().find_map(|item| item.get("pip")?.items().first()?.written());
                let last = first_wheel.or(items.last().and_then(YamlNode::written)).ok_or_else(tangled)?;
                let dash =
                    Some(self.before(file, last.token.start)).filter(|dash| dash.trim() == "-").ok_or_else(tangled)?;
                if first_wheel.is_some() {
                    let start = last.token.start - dash.len();
                    lines.by_ref().for_each(|line| self.splices.insert(file, start, &format!("{dash}{line}\n")));
                } else {
                    let pip = step.needs.iter().all(|need| need.name != "pip").then(|| format!("{dash}pip"));
                    let section = pip
                        .into_iter()
                        .chain([format!("{dash}pip:")])
                        .chain(lines.map(|line| format!("    {dash}{line}")));
                    self.splices.insert_line_after(file, last.token.end, &section.collect::<Vec<_>>().join("\n"));
                }
            }
        }
        Ok(())
    }

    pub(super) fn add_to_table(&mut self, file: usize, path: &str, line: String) {
        let lines = self.table_lines.entry((file, path.to_owned())).or_default();
        if !lines.contains(&line) {
            lines.push(line);
        }
    }

    pub(super) fn write_tables(&mut self) -> Outcome {
        let mut tables = Vec::new();
        for ((file, path), lines) in std::mem::take(&mut self.table_lines) {
            let (source, lines) = (self.splices.source(file), lines.join("\n"));
            // The end of the table's last line, if it has a header of its own.
            let found = TomlNode::with(source, |top| {
                let table = top.at(&path).filter(|table| source.text[table.span()].starts_with(['[', '{']));
                let own = |table: TomlNode| {
                    let is_own = |(key, _): &(crate::Written, _)| !self.before(file, key.token.start).contains('[');
                    let ends = table.entries().into_iter().filter(is_own).map(|(_, value)| value.span().end);
                    (table.span().start, ends.fold(table.span().end, usize::max))
                };
                Ok(table.map(own))
            });
            match found.ok().flatten() {
                Some((start, _)) if source.text[start..].starts_with('{') => {
                    return Err(EditError::Tangled(source.location(start)));
                }
                Some((_, end)) => self.splices.insert_line_after(file, end, &lines),
                None => tables.push((file, format!("[{path}]\n{lines}"))),
            }
        }
        for (file, table) in tables.into_iter().chain(std::mem::take(&mut self.new_tables)) {
            let text = &self.splices.source(file).text;
            let table = if text.ends_with(['\n', '\r']) { format!("\n{table}\n") } else { format!("\n\n{table}") };
            self.splices.insert(file, text.len(), &table);
        }
        Ok(())
    }
}
