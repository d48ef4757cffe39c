//! `pixi.toml`, and the same tables under `tool.pixi`.

use super::arguments::Context;
use super::poetry::keyed;
use super::pyproject::named;
use super::toml::Node;
use super::{Outcome, Reader, folder_of, need};
use crate::model::{Dialect, Index, IndexKind, Item, Manager, Origin, Parts, Step, Tool};
use crate::source::Source;
use crate::{ReadError, Written};

/// A platform or a selector of pixi's, as a marker.
fn marker_of(target: &str) -> &'static str {
    match target {
        "linux-64" => "sys_platform == 'linux' and platform_machine == 'x86_64'",
        "linux-aarch64" => "sys_platform == 'linux' and platform_machine == 'aarch64'",
        "linux" | "unix" => "sys_platform == 'linux'",
        "win" | "win-64" => "sys_platform == 'win32'",
        _ => "sys_platform == 'other'",
    }
}

/// The top tables, and those of each feature that is in use.
fn features<'a>(top: Node<'a>, parts: &Parts) -> Vec<Node<'a>> {
    let (all, environments) = (top.entries_at("feature"), top.entries_at("environments"));
    let asked = parts.groups.iter().chain(&parts.extras).map(String::as_str);
    let names = asked.clone().chain(asked.count().eq(&0).then_some("default")).flat_map(|name| {
        let listed = named(&environments, name).map(|environment| environment.get("features").unwrap_or(environment));
        listed.map_or(vec![name], |listed| listed.items().into_iter().filter_map(Node::text).collect())
    });
    [top].into_iter().chain(names.filter_map(|name| named(&all, name))).collect()
}

impl Reader<'_> {
    pub(super) fn pixi(&mut self, source: &Source, parts: &Parts) -> Outcome {
        Node::with(source, |top| {
            let known = [top.entries_at("feature"), top.entries_at("environments")].concat();
            if let Some(name) = parts.groups.iter().chain(&parts.extras).find(|name| named(&known, name).is_none()) {
                let known = cudamend_core::distinct(known.into_iter().map(|(key, _)| key.text));
                return Err(ReadError::NoSuchPart { kind: "feature or environment", name: name.clone(), known });
            }
            self.pixi_tables(top, parts, Step::default())
        })
    }

    /// `wheels` holds what the standard tables of a `pyproject.toml` ask for.
    pub(super) fn pixi_tables(&mut self, top: Node, parts: &Parts, mut wheels: Step) -> Outcome {
        let folder = folder_of(&top.source.name);
        let context = Context::of_file(folder, Item::Element);
        let mut conda = Step { tool: Tool::Conda, hides_gpu: true, ..Step::default() };
        wheels.tool = Tool::Uv;
        for (name, feature) in top.entries_at("feature") {
            let tables = [("dependencies", Dialect::Conda), ("pypi-dependencies", Dialect::Pep440)];
            let entries = tables.map(|(key, dialect)| (feature.entries_at(key), dialect));
            let needs = entries.iter().flat_map(|(entries, dialect)| {
                entries.iter().filter_map(|(key, value)| keyed(key, *value, *dialect).ok())
            });
            self.project.extras.push((need::normalised(&name.text), needs.collect()));
        }
        for feature in features(top, parts) {
            let settings = feature.get("workspace").or(feature.get("project")).unwrap_or(feature);
            let channels = settings.items_at("channels").into_iter();
            conda.channels.extend(channels.filter_map(|item| item.get("channel").unwrap_or(item).written().ok()));
            if let Some(list) = settings.get("platforms") {
                let names = list.items().into_iter().filter_map(|item| item.text().or(item.text_at("platform")));
                self.project.platforms = Some((names.map(str::to_owned).collect(), top.source.written(list.span())));
            }
            let tells_of_gpu = settings.items_at("platforms").iter().any(|platform| platform.get("cuda").is_some());
            conda.hides_gpu &= feature.at("system-requirements.cuda").is_none() && !tells_of_gpu;
            for options in [feature, settings].into_iter().filter_map(|table| table.get("pypi-options")).take(1) {
                for (key, kind) in [("index-url", IndexKind::Main), ("extra-index-urls", IndexKind::Extra)] {
                    for url in options.items_at(key) {
                        wheels.indexes.push(Index { url: url.written()?, kind, name: None });
                    }
                }
                for url in options.items_at("find-links").into_iter().filter_map(|link| link.get("url")) {
                    wheels.indexes.push(Index { url: url.written()?, kind: IndexKind::Links, name: None });
                }
            }
            let targets = feature.entries_at("target").into_iter().map(|(name, table)| (Some(name), table));
            for (target, table) in [(None, feature)].into_iter().chain(targets) {
                self.pixi_dependencies(table, target.as_ref(), &context, &mut conda, &mut wheels)?;
            }
        }
        self.project.steps.extend([conda, wheels]);
        self.lock_beside(folder, Manager::Pixi)
    }

    fn pixi_dependencies(
        &mut self,
        table: Node,
        target: Option<&Written>,
        context: &Context,
        conda: &mut Step,
        wheels: &mut Step,
    ) -> Outcome {
        let marker = target.and_then(|target| need::marker(marker_of(&target.text))).unwrap_or_default();
        for (key, value) in table.entries_at("dependencies") {
            let mut need = keyed(&key, value, Dialect::Conda)?;
            if let Some(range) = value.get("version").or(Some(value).filter(|value| value.text().is_some()))
                && need.name == "python"
                && target.is_none()
            {
                self.limit_python(range.written()?, Dialect::Conda)?;
            }
            let (channel, build) = (value.written_at("channel")?, value.text_at("build").map(str::to_owned));
            (need.name, need.marker) = (key.text.to_ascii_lowercase(), marker.clone());
            need.origin = Origin::Conda { channel, build };
            self.add(conda, need)?;
        }
        for (key, value) in table.entries_at("pypi-dependencies") {
            let mut need = keyed(&key, value, Dialect::Pep440)?;
            need.marker = marker.clone();
            if let Some(url) = value.written_at("index")? {
                need.origin = Origin::Index(Some(url.text.clone()));
                wheels.indexes.push(Index { name: Some(url.clone()), url, kind: IndexKind::Explicit });
            }
            self.add_pip(need, context, wheels)?;
        }
        Ok(())
    }
}
