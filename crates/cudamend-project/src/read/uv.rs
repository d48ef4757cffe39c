//! uv's own tables and `uv.toml`: settings, indexes, overrides, sources and workspaces.

use std::path::Path;

use cudamend_core::HostPath;
use pep440_rs::VersionSpecifiers;
use pep508_rs::MarkerTree;

use super::arguments::Context;
use super::need::{self, normalised};
use super::pyproject::{named, needs_in, origin_in};
use super::toml::Node;
use super::{Outcome, Reader, folder_of, joined};
use crate::model::{Index, IndexKind, Item, Need, Origin, Parts, Step};
use crate::source::Source;

/// The settings that are handed to uv as they stand. None of them names a program, an interpreter or a cache.
const PASSED_ON: &str = "build-constraint-dependencies config-settings config-settings-package dependency-metadata \
    exclude-dependencies exclude-newer exclude-newer-package extra-build-dependencies extra-build-variables \
    fork-strategy index-strategy no-binary no-binary-package no-build no-build-isolation no-build-isolation-package \
    no-build-package prerelease resolution";

fn index_of(table: Node) -> Outcome<Index> {
    let kind = match () {
        () if table.is_set("explicit") => IndexKind::Explicit,
        () if table.is_set("default") => IndexKind::Main,
        () if table.text_at("format") == Some("flat") => IndexKind::Links,
        () => IndexKind::Extra,
    };
    let url = table.written_at("url")?.ok_or_else(|| table.refuse("this index has no `url`"))?;
    Ok(Index { url, kind, name: table.written_at("name")? })
}

fn has_index(step: &Step, name: &str) -> bool {
    step.indexes.iter().any(|index| index.name.as_ref().is_some_and(|known| known.text == name))
}

/// Takes what the model holds from one table of settings. An earlier table outranks it.
fn apply_settings(table: Node, step: &mut Step) -> Outcome {
    let mut indexes = table.items_at("index").into_iter().map(index_of).collect::<Outcome<Vec<_>>>()?;
    let older =
        [("index-url", IndexKind::Main), ("extra-index-url", IndexKind::Extra), ("find-links", IndexKind::Links)];
    for (key, kind) in older {
        for url in table.items_at(key) {
            indexes.push(Index { url: url.written()?, kind, name: None });
        }
    }
    for index in indexes {
        let is_second_main = index.kind == IndexKind::Main && step.indexes.iter().any(|known| known.kind == index.kind);
        match &index.name {
            Some(name) if has_index(step, &name.text) => {}
            Some(_) if is_second_main => step.indexes.push(Index { kind: IndexKind::Explicit, ..index }),
            None if is_second_main => {}
            _ => step.indexes.push(index),
        }
    }
    if let Some(strategy) = table.text_at("index-strategy") {
        step.set_index_strategy(strategy);
    }
    step.exclusions.extend(table.items_at("exclude-dependencies").into_iter().filter_map(Node::text).map(normalised));
    step.no_index |= table.is_set("no-index");
    step.allows_prereleases |= table.text_at("prerelease") == Some("allow");
    step.no_build_isolation |= table.is_set("no-build-isolation");
    let hosts = table.items_at("allow-insecure-host").into_iter().filter_map(Node::text);
    step.trusted_hosts.extend(hosts.map(str::to_owned));
    Ok(())
}

/// Copies the keys of [`PASSED_ON`] that `settings` still lacks from the table at `path`.
fn pass_on(source: &Source, path: &str, settings: &mut toml::Table) {
    let top = source.text.parse::<toml::Table>().map(toml::Value::Table).ok();
    let table = top.as_ref().and_then(|top| path.split_terminator('.').try_fold(top, |value, key| value.get(key)));
    for key in PASSED_ON.split_whitespace() {
        // Under `pip`, `no-binary` is a list of names, and elsewhere a switch.
        let value = table.and_then(|table| table.get(key)).filter(|value| key != "no-binary" || value.is_bool());
        if let Some(value) = value {
            settings.entry(key).or_insert_with(|| value.clone());
        }
    }
    // The model holds the overrides that are strings. A table is for one package's dependencies alone.
    let overrides = table.and_then(|table| table.get("override-dependencies")?.as_array()).into_iter().flatten();
    let scoped: Vec<_> = overrides.filter(|value| value.is_table()).cloned().collect();
    if !scoped.is_empty() {
        settings.entry("override-dependencies").or_insert(scoped.into());
    }
}

/// Whether a workspace's `members`, less its `exclude`, take in the folder at `path` below it.
fn is_member(workspace: Node, path: &str) -> bool {
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    let matches = |key| {
        let patterns = workspace.items_at(key).into_iter().filter_map(Node::text);
        patterns.filter_map(|text| glob::Pattern::new(&joined("", text)).ok()).any(|it| it.matches_with(path, options))
    };
    matches("members") && !matches("exclude")
}

impl Reader<'_> {
    /// Reads the settings that hold in `folder`, and gives the constraints and overrides among them.
    /// `is_for_pip`: the project is installed as by `uv pip install`, which has a table of its own.
    pub(super) fn uv_configuration(&mut self, folder: &str, is_for_pip: bool, step: &mut Step) -> Outcome<Vec<Need>> {
        let folder = self.workspace_around(folder).unwrap_or(folder.to_owned());
        let tables =
            [("uv.toml", "pip"), ("uv.toml", ""), ("pyproject.toml", "tool.uv.pip"), ("pyproject.toml", "tool.uv")];
        let (mut settings, mut limits) = (toml::Table::new(), Vec::new());
        for (file, path) in tables.into_iter().filter(|(_, path)| is_for_pip || !path.ends_with("pip")) {
            let name = joined(&folder, file);
            if !self.has(&name) {
                continue;
            }
            let source = self.load(&name)?;
            Node::with(&source, |top| {
                let Some(table) = path.split_terminator('.').try_fold(top, Node::get) else { return Ok(()) };
                pass_on(&source, path, &mut settings);
                for (key, is_override) in [("constraint-dependencies", false), ("override-dependencies", true)] {
                    for item in table.items_at(key) {
                        if is_override && item.is_table() {
                            step.partly_overridden
                                .extend(needs_in(item.get("dependencies"))?.into_iter().map(|it| it.name));
                            continue;
                        }
                        let needs = needs_in(Some(item))?.into_iter();
                        limits.extend(needs.map(|need| Need { is_constraint: true, is_override, ..need }));
                    }
                }
                apply_settings(table, step)
            })?;
        }
        self.project.uv_settings = settings.to_string();
        Ok(limits)
    }

    /// Adds constraints and overrides, once the step has all its requirements.
    pub(super) fn add_limits(&mut self, limits: Vec<Need>, step: &mut Step) -> Outcome {
        for limit in limits {
            let is_replaced = |need: &&mut Need| limit.is_override && !need.is_constraint && need.name == limit.name;
            step.needs.iter_mut().filter(is_replaced).for_each(|need| need.range = VersionSpecifiers::empty());
            let (source, parts) = (self.load(&limit.location().file)?, self.project.parts.clone());
            let sourced_by = limit.is_override.then_some(&parts);
            Node::with(&source, |top| self.add_from_table(top, vec![limit], sourced_by, step))?;
        }
        Ok(())
    }

    /// The root of the workspace that `folder` is a member of, other than itself.
    pub(super) fn workspace_around(&self, folder: &str) -> Option<String> {
        let member = HostPath::from(std::path::absolute(self.path(folder)).ok()?).tidied();
        let mut root = folder.to_owned();
        for above in member.ancestors().skip(1) {
            root = joined(&root, "..");
            let Some(source) = self.peek(&joined(&root, "pyproject.toml")) else { continue };
            let path = member.relative_to(above).to_string_lossy().replace('\\', "/");
            // As for uv, the nearest project around it settles the matter.
            let verdict = Node::with(&source, |top| {
                let workspace = top.at("tool.uv.workspace");
                Ok(workspace.map(|workspace| is_member(workspace, &path)).or(top.get("project").map(|_| false)))
            });
            if let Ok(Some(is_member)) = verdict {
                return is_member.then_some(root);
            }
        }
        None
    }

    /// The folders of a workspace's packages, its root included.
    fn members(&self, top: Node) -> Vec<String> {
        let root = folder_of(&top.source.name);
        let Some(workspace) = top.at("tool.uv.workspace") else { return Vec::new() };
        let base = std::path::absolute(self.path(root)).unwrap_or_default();
        let escaped = glob::Pattern::escape(&base.to_string_lossy());
        let patterns = workspace.items_at("members").into_iter().filter_map(Node::text);
        let found = patterns.filter_map(|text| glob::glob(&format!("{escaped}/{}", joined("", text))).ok());
        let below = |path: &Path| Some(joined("", path.strip_prefix(&base).ok()?.to_str()?));
        let paths = found.flatten().flatten().filter_map(|path| below(&path)).filter(|path| is_member(workspace, path));
        let folders =
            paths.map(|path| joined(root, &path)).filter(|folder| self.has(&joined(folder, "pyproject.toml")));
        folders.chain(top.get("project").map(|_| root.to_owned())).collect()
    }

    /// A workspace whose root is no project installs every member.
    pub(super) fn members_of_virtual_workspace(&mut self, top: Node, step: &mut Step) -> Outcome {
        for folder in self.members(top).into_iter().filter(|_| top.get("project").is_none()) {
            let need = self.need_for_folder(&folder, &[])?;
            self.add_pip(need, &Context::of_file("", Item::Element), step)?;
        }
        Ok(())
    }

    fn member_named(&mut self, top: Node, name: &str) -> Option<String> {
        let root = folder_of(&top.source.name);
        if !self.workspaces.contains_key(root) {
            let members = self.members(top).into_iter().filter_map(|folder| Some((self.name_in(&folder)?, folder)));
            self.workspaces.insert(root.to_owned(), members.collect());
        }
        self.workspaces.get(root)?.get(name).cloned()
    }

    /// Adds each need from where this file's sources say, or else those of the workspace around it.
    pub(super) fn add_by_sources(&mut self, top: Node, needs: Vec<Need>, parts: &Parts, step: &mut Step) -> Outcome {
        let Some(root) = self.workspace_around(folder_of(&top.source.name)).filter(|_| !needs.is_empty()) else {
            return needs.into_iter().try_for_each(|need| self.add_by_source(need, [top, top], parts, step));
        };
        Node::with(&self.load(&joined(&root, "pyproject.toml"))?, |root| {
            needs.into_iter().try_for_each(|need| self.add_by_source(need, [top, root], parts, step))
        })
    }

    /// Adds one need for each source that is in use, and one for wherever none applies.
    fn add_by_source(&mut self, mut rest: Need, files: [Node; 2], parts: &Parts, step: &mut Step) -> Outcome {
        let given = files.into_iter().find_map(|top| named(&top.entries_at("tool.uv.sources"), &rest.name));
        for source in given.into_iter().flat_map(Node::items) {
            let is_off = |key, used: &[String]| {
                source.text_at(key).is_some_and(|name| used.iter().all(|used| normalised(used) != normalised(name)))
            };
            if is_off("extra", &parts.extras) || is_off("group", &parts.groups) {
                continue;
            }
            let marker = source.written_at("marker")?.map_or(Ok(MarkerTree::TRUE), |text| need::marker_at(&text))?;
            let (mut need, mut folder) = (rest.clone(), folder_of(&source.source.name));
            need.marker.and(marker.clone());
            rest.marker.and(marker.negate());
            need.origin = origin_in(source).unwrap_or(Origin::Index(source.text_at("index").map(str::to_owned)));
            if source.is_set("workspace") {
                let Some(path) = self.member_named(files[1], &need.name) else {
                    self.lose(need.location(), format!("the workspace has no member `{}`", need.name));
                    continue;
                };
                let is_editable = source.flag_at("editable") != Some(false);
                (need.origin, folder) = (Origin::Folder { path, is_editable, has_kernels: None }, "");
            }
            // Another package's indexes serve only the requirements that name them.
            if let Some(name) = source.text_at("index").filter(|name| !has_index(step, name)) {
                let mut tables = files.into_iter().flat_map(|top| top.items_at("tool.uv.index"));
                if let Some(table) = tables.find(|table| table.text_at("name") == Some(name)) {
                    step.indexes.push(Index { kind: IndexKind::Explicit, ..index_of(table)? });
                }
            }
            let first = step.needs.len();
            self.add_pip(need, &Context::of_file(folder, Item::Element), step)?;
            if source.flag_at("package") == Some(false) && step.needs.get(first).is_some_and(|it| it.name == rest.name)
            {
                step.needs.remove(first);
            }
        }
        if rest.marker.is_false() {
            return Ok(());
        }
        self.add_pip(rest, &Context::of_file(folder_of(&files[0].source.name), Item::Element), step)
    }
}
