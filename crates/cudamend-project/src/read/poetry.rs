//! Poetry's tables of `pyproject.toml`.

use pep508_rs::MarkerTree;

use super::arguments::Context;
use super::need::{self, normalised};
use super::pyproject::{named, origin_in};
use super::toml::Node;
use super::{Outcome, Reader, folder_of, ranges};
use crate::Written;
use crate::model::{Dialect, Index, IndexKind, Item, Need, Origin, Parts, Step, Tool};

/// A requirement that is a key with a range or a table, as Poetry and pixi write it.
pub(super) fn keyed(key: &Written, value: Node, dialect: Dialect) -> Outcome<Need> {
    let mut need = need::plain(normalised(&key.text), key.clone(), value.spelling(key, dialect));
    need.written.location = key.location.clone().max(value.source.location(value.span().start));
    if let Some(range) = if value.is_table() { value.written_at("version")? } else { Some(value.written()?) } {
        let text = if range.text.trim() == "*" { "" } else { &range.text };
        need.range = match ranges::parse(text, dialect) {
            Some(range) => range,
            // Not every conda package is numbered as Python's are.
            None if dialect == Dialect::Conda => need.range,
            None => return Err(value.refuse(&format!("`{text}` is not a range of versions"))),
        };
    }
    need.extras = value.items_at("extras").into_iter().filter_map(Node::text).map(normalised).collect();
    need.origin = origin_in(value).unwrap_or(need.origin);
    Ok(need)
}

pub(super) fn marker_of(value: Node) -> Outcome<MarkerTree> {
    let mut marker = value.written_at("markers")?.map_or(Ok(MarkerTree::TRUE), |text| need::marker_at(&text))?;
    let pythons = value.text_at("python").and_then(|range| ranges::parse_pythons(range, Dialect::Poetry));
    let python = pythons.iter().flat_map(|range| range.iter()).map(|limit| {
        let version = limit.to_string();
        format!("python_version {} '{}'", limit.operator(), version.trim_start_matches(['=', '<', '>', '!', '~']))
    });
    let platform = value.text_at("platform").map(|platform| format!("sys_platform == '{platform}'"));
    python.chain(platform).filter_map(|text| need::marker(&text)).for_each(|other| marker.and(other));
    Ok(marker)
}

impl Reader<'_> {
    pub(super) fn poetry(&mut self, top: Node, parts: &Parts, step: &mut Step) -> Outcome {
        step.tool = Tool::Poetry;
        let sources = top.items_at("tool.poetry.source");
        let is_usual = |source: &Node| source.text_at("name").is_some_and(|name| name.eq_ignore_ascii_case("pypi"));
        for source in sources.iter().filter(|source| !is_usual(source)) {
            let kind = match source.text_at("priority") {
                Some("explicit") => IndexKind::Explicit,
                Some("supplemental" | "secondary") => IndexKind::Fallback,
                _ if source.is_set("secondary") => IndexKind::Fallback,
                _ if sources.iter().any(is_usual) => IndexKind::Extra,
                // A primary source turns the usual index off.
                _ => IndexKind::Main,
            };
            let url = source.written_at("url")?.ok_or_else(|| source.refuse("this source has no `url`"))?;
            step.indexes.push(Index { url, kind, name: source.written_at("name")? });
        }
        let mut tables =
            Vec::from_iter(["dependencies", "dev-dependencies"].map(|key| top.at("tool.poetry")?.get(key)));
        for (name, group) in top.entries_at("tool.poetry.group") {
            let is_asked = parts.groups.iter().any(|asked| normalised(asked) == normalised(&name.text));
            tables.push(group.get("dependencies").filter(|_| is_asked || !group.is_set("optional")));
        }
        tables.into_iter().flatten().try_for_each(|table| self.poetry_table(top, table, parts, step))
    }

    /// A Poetry package that pip installs: its sources and groups do not count.
    pub(super) fn poetry_as_package(&mut self, top: Node, parts: &Parts, step: &mut Step) -> Outcome {
        let Some(table) = top.at("tool.poetry.dependencies") else { return Ok(()) };
        let first = step.needs.len();
        self.poetry_table(top, table, parts, step)?;
        for need in step.needs[first..].iter_mut().filter(|need| matches!(need.origin, Origin::Index(_))) {
            need.origin = Origin::Index(None);
        }
        Ok(())
    }

    fn poetry_table(&mut self, top: Node, table: Node, parts: &Parts, step: &mut Step) -> Outcome {
        let extras = top.entries_at("tool.poetry.extras");
        let asked = parts.extras.iter().filter_map(|extra| named(&extras, extra)).flat_map(Node::items);
        let asked: Vec<_> = asked.filter_map(Node::text).map(normalised).collect();
        // Beside `project.dependencies`, this table only says where they come from.
        let only_adds_to = top.at("project.dependencies").is_some()
            && top.at("tool.poetry.dependencies").is_some_and(|main| main.span() == table.span());
        let folder = folder_of(&top.source.name);
        let context = Context { is_constraint: only_adds_to, ..Context::of_file(folder, Item::Element) };
        for (key, values) in table.entries() {
            if key.text.eq_ignore_ascii_case("python") {
                self.limit_python(values.get("version").unwrap_or(values).written()?, Dialect::Poetry)?;
                continue;
            }
            for value in values.items() {
                let mut need = keyed(&key, value, Dialect::Poetry)?;
                need.marker = marker_of(value)?.simplify_extras_with(|extra| parts.extras.contains(&extra.to_string()));
                if let Some(source) = value.text_at("source") {
                    need.origin = Origin::Index(Some(source.to_owned()));
                }
                let users = extras.iter().filter(|(_, names)| {
                    names.items().into_iter().filter_map(Node::text).any(|name| normalised(name) == need.name)
                });
                self.project.extras.extend(users.map(|(extra, _)| (normalised(&extra.text), vec![need.clone()])));
                if !value.is_set("optional") || asked.contains(&need.name) {
                    self.add_pip(need, &context, step)?;
                }
            }
        }
        Ok(())
    }
}
