//! `pyproject.toml`: the standard tables and dependency groups.

use super::arguments::Context;
use super::need::{self, normalised};
use super::toml::Node;
use super::{Outcome, Reader, folder_of, joined};
use crate::model::{Dialect, Item, Manager, Need, Origin, Parts, Step, Tool};
use crate::source::Source;
use crate::{ReadError, Written};

/// The value of the key whose normalised name is `name`.
pub(super) fn named<'a>(entries: &[(Written, Node<'a>)], name: &str) -> Option<Node<'a>> {
    entries.iter().find(|(key, _)| normalised(&key.text) == normalised(name)).map(|(_, value)| *value)
}

pub(super) fn needs_in(array: Option<Node>) -> Outcome<Vec<Need>> {
    let items = array.map(Node::items).unwrap_or_default();
    items.into_iter().map(|item| need::parse(&item.written()?.trimmed(), Item::Element, false)).collect()
}

pub(super) fn require_known(kind: &'static str, asked: &[String], known: Vec<String>) -> Outcome {
    match asked.iter().find(|name| known.iter().all(|known| normalised(known) != normalised(name))) {
        None => Ok(()),
        Some(name) => Err(ReadError::NoSuchPart { kind, name: name.clone(), known: cudamend_core::distinct(known) }),
    }
}

fn keys_at(top: Node, paths: &[&str]) -> Vec<String> {
    paths.iter().flat_map(|path| top.entries_at(path)).map(|(key, _)| key.text).collect()
}

/// Every extra and every group of a manifest.
pub(super) fn all_parts(source: &Source) -> Outcome<Parts> {
    Node::with(source, |top| {
        let extras = keys_at(top, &["project.optional-dependencies", "tool.poetry.extras"]);
        Ok(Parts { extras, groups: keys_at(top, &["dependency-groups", "tool.poetry.group"]) })
    })
}

/// The groups that `uv sync` installs unasked.
fn default_groups(top: Node) -> Vec<String> {
    match top.at("tool.uv.default-groups") {
        None => vec!["dev".to_owned()],
        Some(value) if value.text() == Some("all") => keys_at(top, &["dependency-groups"]),
        Some(list) => list.items().into_iter().filter_map(Node::text).map(str::to_owned).collect(),
    }
}

/// The requirements of these groups, and of the groups that they include.
fn of_groups(top: Node, asked: &[String]) -> Outcome<Vec<Need>> {
    let groups = top.entries_at("dependency-groups");
    let (mut names, mut needs, mut next) =
        (asked.iter().map(|name| normalised(name)).collect::<Vec<_>>(), Vec::new(), 0);
    while let Some(name) = names.get(next) {
        for item in named(&groups, name).map(Node::items).unwrap_or_default() {
            match item.text_at("include-group").map(normalised) {
                Some(included) if names.contains(&included) => {}
                Some(included) => names.push(included),
                None => needs.extend(needs_in(Some(item))?),
            }
        }
        next += 1;
    }
    Ok(needs)
}

/// Replaces the project's own name among `needs` by the extras that it names. Gives every extra that is then in use.
fn add_extras(top: Node, asked: &[String], needs: &mut Vec<Need>) -> Outcome<Vec<String>> {
    let (all, own_name) =
        (top.entries_at("project.optional-dependencies"), top.text_at("project.name").map(normalised));
    let (mut waiting, mut used) = (asked.iter().map(|name| normalised(name)).collect::<Vec<_>>(), Vec::new());
    loop {
        waiting.extend(needs.extract_if(.., |need| Some(&need.name) == own_name.as_ref()).flat_map(|own| own.extras));
        let Some(extra) = waiting.pop() else { return Ok(used) };
        if !used.contains(&extra) {
            needs.extend(needs_in(named(&all, &extra))?);
            used.push(extra);
        }
    }
}

impl Reader<'_> {
    /// `manager` is the one that a Dockerfile runs; else the files say which it is.
    pub(super) fn pyproject(&mut self, source: &Source, parts: &Parts, manager: Option<Manager>) -> Outcome<Manager> {
        let folder = folder_of(&source.name);
        Node::with(source, |top| {
            let has = |name| self.has(&joined(folder, name));
            let manager = manager.unwrap_or(match () {
                () if top.at("tool.pixi").is_some() && !has("uv.lock") => Manager::Pixi,
                () if has("uv.lock") => Manager::Uv,
                () if has("poetry.lock") || top.at("tool.poetry").is_some() => Manager::Poetry,
                () if top.at("tool.uv").is_some() || has("uv.toml") => Manager::Uv,
                () if self.workspace_around(folder).is_some() => Manager::Uv,
                () => Manager::Pip,
            });
            let groups = ["dependency-groups", "tool.poetry.group", "tool.pixi.feature", "tool.pixi.environments"];
            require_known("group", &parts.groups, keys_at(top, &groups))?;

            let mut step = Step::default();
            let mut parts = parts.clone();
            if manager == Manager::Uv {
                step.tool = Tool::Uv;
                parts.groups.extend(default_groups(top));
            }
            if manager == Manager::Poetry {
                let settings = top.entries_at("tool.poetry.group");
                let is_optional = |name: &String| named(&settings, name).is_some_and(|group| group.is_set("optional"));
                parts.groups.extend(keys_at(top, &["dependency-groups"]).into_iter().filter(|name| !is_optional(name)));
            }
            let parts = &parts;
            if manager != Manager::Pixi && self.is_package(folder)? {
                let own = self.need_for_folder(folder, &parts.extras)?;
                self.add(&mut step, own)?;
            }
            self.is_new(super::folder::inclusion(folder, &parts.extras), &mut step);
            let limits =
                if manager == Manager::Uv { self.uv_configuration(folder, false, &mut step)? } else { Vec::new() };
            self.standard_tables(top, parts, manager == Manager::Uv, &mut step)?;
            if manager == Manager::Uv {
                self.add_from_table(top, needs_in(top.at("tool.uv.dev-dependencies"))?, Some(parts), &mut step)?;
                self.members_of_virtual_workspace(top, &mut step)?;
                self.add_limits(limits, &mut step)?;
            }
            match (manager, top.at("tool.pixi")) {
                (Manager::Pixi, Some(pixi)) => return self.pixi_tables(pixi, parts, step).map(|()| manager),
                (Manager::Poetry, _) => self.poetry(top, parts, &mut step)?,
                _ => {}
            }
            self.project.steps.push(step);
            let workspace = self.workspace_around(folder).filter(|_| manager == Manager::Uv);
            self.lock_beside(workspace.as_deref().unwrap_or(folder), manager).map(|()| manager)
        })
    }

    /// What pip installs with the package that this file describes.
    pub(super) fn dependencies_of_package(&mut self, source: &Source, extras: &[String], step: &mut Step) -> Outcome {
        Node::with(source, |top| {
            let parts = Parts { extras: extras.to_vec(), groups: Vec::new() };
            // In an image, a command says whether uv or pip installs it.
            self.standard_tables(top, &parts, step.tool == Tool::Uv || step.image.is_none(), step)?;
            self.poetry_as_package(top, &parts, step)
        })
    }

    /// The Pythons that the `pyproject.toml` in `folder` takes, for a requirements file beside it.
    pub(super) fn python_of_package(&mut self, folder: &str) -> Outcome {
        let name = joined(folder, "pyproject.toml");
        if !self.has(&name) {
            return Ok(());
        }
        let range = Node::with(&self.load(&name)?, |top| top.written_at("project.requires-python"))?;
        range.map_or(Ok(()), |range| self.limit_python(range, Dialect::Pep440))
    }

    /// Records what the project's own manifest offers: its extras and its console scripts.
    fn own_offers(&mut self, top: Node) {
        let tables =
            ["project.optional-dependencies", "tool.poetry.extras", "tool.setuptools.dynamic.optional-dependencies"];
        self.known_extras.iter_mut().for_each(|known| known.extend(keys_at(top, &tables)));
        for (name, list) in top.entries_at("project.optional-dependencies") {
            // An extra that is not asked for is never installed, however it is written.
            self.offer_extra(&name.text, needs_in(Some(list)).unwrap_or_default());
        }
        let scripts = ["project.scripts", "tool.poetry.scripts"].into_iter().flat_map(|path| top.entries_at(path));
        scripts.filter_map(|(_, target)| target.text()).for_each(|target| self.offer_entry_point(target));
    }

    fn standard_tables(&mut self, top: Node, parts: &Parts, follows_sources: bool, step: &mut Step) -> Outcome {
        let folder = folder_of(&top.source.name);
        if self.is_own_folder(folder) {
            self.own_offers(top);
        }
        if let Some(range) = top.written_at("project.requires-python")? {
            self.limit_python(range, Dialect::Pep440)?;
        }
        let mut needs = needs_in(top.at("project.dependencies"))?;
        needs.extend(of_groups(top, &parts.groups)?);
        let used = Parts { extras: add_extras(top, &parts.extras, &mut needs)?, groups: parts.groups.clone() };
        self.add_from_table(top, needs, follows_sources.then_some(&used), step)?;

        let dynamic_extras = top.entries_at("tool.setuptools.dynamic.optional-dependencies");
        let of_extras = used.extras.iter().filter_map(|extra| named(&dynamic_extras, extra));
        let mut files = top.items_at("tool.setuptools.dynamic.dependencies.file");
        files.extend(top.items_at("tool.hatch.metadata.hooks.requirements_txt.files"));
        let is_dynamic = |key| top.items_at("project.dynamic").iter().any(|name| name.text() == Some(key));
        let has_table = top.get("project").is_some() || top.at("tool.poetry").is_some();
        let is_left_to_build = is_dynamic("dependencies") && files.is_empty() && top.at("tool.poetry").is_none();
        let has_setup = ["setup.py", "setup.cfg"].iter().any(|name| self.has(&joined(folder, name)));
        if !has_table || is_left_to_build || (is_dynamic("optional-dependencies") && dynamic_extras.is_empty()) {
            self.setup_files(folder, &used.extras, step)?;
        }
        if let Some(dynamic) = top.at("project.dynamic").filter(|_| is_left_to_build && !has_setup) {
            self.lose(&top.source.location(dynamic.span().start), "its dependencies are known only to its build");
        }
        for file in files.into_iter().chain(of_extras.flat_map(|extra| extra.items_at("file"))) {
            let file = file.written()?;
            self.file_of_build(&joined(folder, &file.text), &file.location, step)?;
        }
        Ok(())
    }

    /// Adds requirements of this file. With `sourced_by`, each comes from where uv's sources say for those parts.
    pub(super) fn add_from_table(
        &mut self,
        top: Node,
        needs: Vec<Need>,
        sourced_by: Option<&Parts>,
        step: &mut Step,
    ) -> Outcome {
        let context = Context::of_file(folder_of(&top.source.name), Item::Element);
        match sourced_by {
            Some(parts) => self.add_by_sources(top, needs, parts, step),
            None => needs.into_iter().try_for_each(|need| self.add_pip(need, &context, step)),
        }
    }
}

/// The `git`, `url` or `path` of a table, which uv, Poetry, pixi and Pipenv spell alike.
pub(super) fn origin_in(table: Node) -> Option<Origin> {
    let subdirectory = table.text_at("subdirectory");
    if let Some(repository) = table.text_at("git") {
        let revision = ["rev", "tag", "branch", "ref"].into_iter().find_map(|key| table.text_at(key));
        return Some(Origin::Remote(need::git_address(repository, revision, subdirectory)));
    }
    let mut origin = need::located(["url", "path", "file"].into_iter().find_map(|key| table.text_at(key))?).1;
    if let Origin::Remote(address) = &mut origin {
        *address = need::within(address, subdirectory);
    }
    if let Origin::Folder { is_editable, .. } = &mut origin {
        *is_editable = table.is_set("editable") || table.is_set("develop");
    }
    Some(origin)
}
