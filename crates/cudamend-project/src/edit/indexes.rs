//! Naming the index that a build comes from, as each installer wants it named.

use super::pins::toml_string;
use super::systems::NOT_MACOS;
use super::{EditError, Editor, NewIndex, Outcome, Pin};
use crate::model::{Dialect, Index, IndexKind, Item, Manager, Need, Origin, Spelling, Tool};
use crate::read::TomlNode;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Idiom {
    /// An option beside the requirements, and a local tag on each.
    Pip,
    /// uv's tables. A `pyproject.toml` has no other way to name an index, so pip's projects get them too.
    Uv,
    Poetry,
    Pixi,
}

impl<'p> Editor<'p> {
    pub(super) fn idiom(&self, need: &Need) -> Idiom {
        let step = self.project.step_of(need);
        let is_from_pyproject = self.project.entry.ends_with(".toml");
        match need.spelling {
            _ if step.is_some_and(|step| step.command.is_some()) => Idiom::Pip,
            _ if step.is_some_and(|step| step.tool == Tool::Poetry) => Idiom::Poetry,
            Spelling::Keyed { dialect: Dialect::Poetry, .. } => Idiom::Poetry,
            Spelling::Keyed { .. } => Idiom::Pixi,
            _ if self.project.manager == Manager::Pixi => Idiom::Pixi,
            Spelling::Text { item: Item::Element, .. } => Idiom::Uv,
            _ if is_from_pyproject => Idiom::Uv,
            _ => Idiom::Pip,
        }
    }

    /// The indexes that are redirected to the new one.
    fn replaced(&self) -> &'p [&'p Index] {
        if self.division.is_some_and(|division| division.keeps_index) { &[] } else { &self.revision.replaced_indexes }
    }

    /// An index with a name that serves already, or will once its address is changed.
    fn named_index(&self) -> Option<&'p Index> {
        let new = self.revision.index.as_ref()?;
        let all = self.project.steps.iter().flat_map(|step| &step.indexes);
        let serving = all.filter(|index| index.url.text.trim_end_matches('/') == new.url);
        serving.chain(self.replaced().iter().copied()).find(|index| index.name.is_some())
    }

    /// A name such as `pytorch-cu126` follows the address.
    fn renamed(&self, index: &Index) -> Option<String> {
        let tag = |url: &str| url.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
        let (old, new) = (tag(&index.url.text), tag(&self.revision.index.as_ref()?.url));
        Some(index.name.as_ref()?.text.replace(&old, &new)).filter(|_| !old.is_empty())
    }

    pub(super) fn index_name(&self) -> String {
        let own = self.named_index().and_then(|index| self.renamed(index));
        own.or(self.revision.index.as_ref().map(|index| index.name.clone())).unwrap_or_default()
    }

    pub(super) fn name_index(&mut self, pins: &[(&'p Need, &Pin)]) -> Outcome {
        let Some(new) = &self.revision.index else { return Ok(()) };
        self.replaced().iter().try_for_each(|index| self.redirect(index, new))?;
        let mut served = Vec::new();
        for &(need, pin) in pins {
            let step = self.project.step_of(need).ok_or_else(|| EditError::Tangled(need.location().clone()))?;
            let serves = |index: &&Index| {
                let is_replaced = self.replaced().iter().any(|old| old.url.token == index.url.token);
                is_replaced || index.url.text.trim_end_matches('/') == new.url
            };
            let is_for_all = step.indexes.iter().filter(serves).any(|index| index.kind != IndexKind::Explicit);
            let is_named = pin.name == need.name
                && step
                    .indexes
                    .iter()
                    .filter(serves)
                    .any(|index| need.origin == Origin::Index(index.name.as_ref().map(|name| name.text.clone())));
            let is_first = !served.iter().any(|other| std::ptr::eq(*other, step));
            served.push(step);
            let is_text = matches!(need.spelling, Spelling::Text { .. });
            let is_toml = self.splices.source(need.written.file).name.ends_with(".toml");
            let file = if is_toml { need.written.file } else { 0 };
            match (self.idiom(need), &need.spelling, &step.command) {
                (Idiom::Pip, ..) if is_for_all || !is_first => {}
                (Idiom::Pip, Spelling::Text { item: item @ (Item::Line | Item::Entry), .. }, _) => {
                    // uv takes a package from the first index that has it, so the new one goes before any that is kept.
                    let option = format!("--extra-index-url {}", new.url);
                    let mut kept = self.revision.replaced_indexes.iter().filter(|_| self.replaced().is_empty());
                    match kept.next().filter(|_| *item == Item::Line).map(|index| &index.url) {
                        Some(old) => {
                            let start = self.splices.source(old.file).whole_lines(old.token.clone()).start;
                            self.splices.insert(old.file, start, &format!("{option}\n"));
                        }
                        None => self.add_beside(need, *item, &option, true),
                    }
                }
                (Idiom::Pip, _, command) => {
                    let command = command.as_ref().ok_or_else(|| EditError::Tangled(need.location().clone()))?;
                    let option = self.form_of(0, command).appended(["--extra-index-url", &new.url]);
                    self.splices.insert(0, command.end, &option);
                }
                (Idiom::Uv, ..) if is_named || (is_for_all && need.origin == Origin::Index(None)) => {}
                (Idiom::Uv, ..) => {
                    let source = format!("{{ index = {} }}", toml_string(&self.index_name()));
                    let marker = self.division.map_or(NOT_MACOS, |division| division.moved);
                    if !self.merge_source(file, "tool.uv.sources", &pin.name, &source, "marker")? {
                        let source = source.replace(" }", &format!(", marker = {} }}", toml_string(marker)));
                        self.add_to_table(file, "tool.uv.sources", format!("{} = {source}", pin.name));
                    }
                    self.declare(file, "tool.uv.index", "explicit = true", new);
                }
                (Idiom::Poetry, ..) => {
                    if is_text {
                        let source = format!("{{ source = {} }}", toml_string(&self.index_name()));
                        let table = "tool.poetry.dependencies";
                        if self.division.is_none() || !self.merge_source(file, table, &pin.name, &source, "markers")? {
                            self.set_key(file, table, &pin.name, self.confined_value(source));
                        }
                    }
                    self.declare(file, "tool.poetry.source", "priority = \"explicit\"", new);
                }
                (Idiom::Pixi, ..) if is_text && !is_for_all => {
                    let value = self.keyed_value(pin, Dialect::Pep440);
                    self.set_key(file, "tool.pixi.pypi-dependencies", &pin.name, value);
                }
                (Idiom::Pixi, ..) => {}
            }
        }
        Ok(())
    }

    fn redirect(&mut self, index: &Index, new: &NewIndex) -> Outcome {
        let (file, source) = (index.url.file, self.splices.source(index.url.file));
        let before = self.before(file, index.url.token.start);
        let option =
            ["--find-links", "-f"].into_iter().find(|option| before.trim_end_matches([' ', '=']).ends_with(option));
        if let Some(option) = option.filter(|_| index.kind == IndexKind::Links) {
            let end = index.url.token.start - (before.len() - before.trim_end_matches([' ', '=']).len());
            self.splices.replace(file, end - option.len()..end, "--extra-index-url");
        }
        if !index.url.text.contains('/') {
            // uv's `--torch-backend`.
            return self.splices.rewrite(&index.url, new.url.rsplit('/').next().unwrap_or_default());
        }
        // The project's own mirror, and any password in its address, stay.
        let parent = |url: &str| {
            url.trim_end_matches('/').rsplit_once('/').map(|(parent, tag)| (parent.to_owned(), tag.to_owned()))
        };
        let url = match (parent(&index.url.text), parent(&new.url)) {
            (Some((parent, old)), Some((_, tag))) if old.starts_with("cu") || old == "cpu" => {
                format!("{parent}/{tag}{}", if index.url.text.ends_with('/') { "/" } else { "" })
            }
            _ => new.url.clone(),
        };
        self.splices.rewrite(&index.url, &url)?;
        let Some((old, name)) =
            index.name.as_ref().filter(|name| name.token != index.url.token).zip(self.renamed(index))
        else {
            return Ok(());
        };
        let mut uses = vec![old.clone()];
        let _ = TomlNode::with(source, |top| {
            let groups =
                top.entries_at("tool.poetry.group").into_iter().filter_map(|(_, group)| group.get("dependencies"));
            let tables = ["tool.uv.sources", "tool.poetry.dependencies"].into_iter().filter_map(|path| top.at(path));
            for value in tables.chain(groups).flat_map(TomlNode::entries).flat_map(|(_, value)| value.items()) {
                uses.extend(["index", "source"].into_iter().filter_map(|key| value.written_at(key).ok()?));
            }
            Ok(())
        });
        for written in uses.iter().filter(|written| written.text == old.text && written.text != name) {
            self.splices.replace(file, written.token.clone(), &toml_string(&name));
        }
        Ok(())
    }

    /// Adds the index to an array of tables, unless it is there.
    fn declare(&mut self, file: usize, path: &str, last_line: &str, new: &NewIndex) {
        let table =
            format!("[[{path}]]\nname = {}\nurl = {}\n{last_line}", toml_string(&new.name), toml_string(&new.url));
        if self.named_index().is_none() && self.new_tables.is_empty() {
            self.new_tables.push((file, table));
        }
    }

    /// False if the table has no sources of the package yet.
    fn merge_source(
        &mut self,
        file: usize,
        path: &str,
        package: &str,
        new: &str,
        key: &str,
    ) -> Result<bool, EditError> {
        let source = self.splices.source(file);
        let merged = TomlNode::with(source, |top| {
            let mut entries = top.entries_at(path).into_iter();
            let old = entries.find(|(name, _)| cudamend_core::requirement::normalised(&name.text) == package);
            Ok(old.map(|(name, old)| self.merged_sources(old, new, key).ok_or(EditError::Tangled(name.location))))
        });
        let Some((place, text)) = merged.ok().flatten().transpose()? else { return Ok(false) };
        self.splices.overwrite(file, place, &text);
        Ok(true)
    }

    fn set_key(&mut self, file: usize, path: &str, key: &str, value: String) {
        let source = self.splices.source(file);
        let old = TomlNode::with(source, |top| Ok(top.at(path).and_then(|table| table.get(key)).map(TomlNode::span)));
        let is_renamed = |span: &std::ops::Range<usize>| {
            let mut replaced = self.replaced().iter().filter_map(|index| index.name.as_ref());
            replaced.any(|name| source.text[span.clone()].contains(&toml_string(&name.text)))
        };
        match old.ok().flatten() {
            Some(span) if path.contains("poetry") && is_renamed(&span) => {}
            Some(span) => self.splices.overwrite(file, span, &value),
            None => self.add_to_table(file, path, format!("{key} = {value}")),
        }
    }
}
