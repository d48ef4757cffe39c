//! `pylock.toml`, the standard lock file.

use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifier};
use regex::{Captures, Regex};

use super::arguments::Context;
use super::need::{self, normalised};
use super::pyproject::require_known;
use super::toml::Node;
use super::{Outcome, Reader, folder_of, locks};
use crate::model::{Dialect, Index, IndexKind, Item, Lock, Locked, Need, Origin, Parts, Spelling, Step};
use crate::source::Source;

pub(super) const FILE: &str = "pylock.toml";

/// The tests for an extra or a group, which only a lock's markers may hold.
static PART_TEST: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"['"]([^'"]*)['"] +(not +)?in +(extras|dependency_groups)"#).ok());

fn names_at(top: Node, key: &str) -> Vec<String> {
    top.items_at(key).into_iter().filter_map(Node::text).map(str::to_owned).collect()
}

/// The marker with each test for a part replaced by a comparison that always, or never, holds.
fn for_parts(marker: &str, parts: &Parts) -> String {
    let settle = |test: &Captures| {
        let used = if &test[3] == "extras" { &parts.extras } else { &parts.groups };
        let holds = used.iter().any(|name| normalised(name) == normalised(&test[1])) != test.get(2).is_some();
        if holds { "(os_name == 'a' or os_name != 'a')" } else { "(os_name == 'a' and os_name != 'a')" }
    };
    PART_TEST.as_ref().map_or(marker.to_owned(), |tests| tests.replace_all(marker, settle).into_owned())
}

fn locked(table: Node, parts: &Parts) -> Outcome<Locked> {
    let name = table.written_at("name")?.ok_or_else(|| table.refuse("this package has no `name`"))?;
    let mut package = locks::plain(normalised(&name.text), Version::new([0]), name.location);
    if let Some(version) = table.written_at("version")? {
        let refusal = |_| table.refuse(&format!("`{}` is not a version", version.text));
        (package.version, package.location) = (version.text.parse().map_err(refusal)?, version.location);
    }
    if let Some(marker) = table.written_at("marker")? {
        let refusal = || table.refuse(&format!("`{}` is not an environment marker", marker.text));
        package.marker = need::marker(&for_parts(&marker.text, parts)).ok_or_else(refusal)?;
    }
    package.source = table.text_at("index").map(str::to_owned);
    package.address = match (table.text_at("vcs.url"), table.text_at("archive.url")) {
        (Some(url), _) => {
            let address = need::git_address(url, table.text_at("vcs.commit-id"), table.text_at("vcs.subdirectory"));
            Some(address.replacen("git", table.text_at("vcs.type").unwrap_or("git"), 1))
        }
        (_, url) => url.map(|url| need::within(url, table.text_at("archive.subdirectory"))),
    };
    package.is_local = package.address.is_none() && local_path(table).is_some();
    for file in ["archive", "sdist", "wheels"].into_iter().flat_map(|key| table.items_at(key)) {
        let hashes = file.entries_at("hashes").into_iter();
        package.hashes.extend(hashes.filter_map(|(kind, hash)| Some(format!("{}:{}", kind.text, hash.text()?))));
    }
    let dependencies = table.items_at("dependencies").into_iter().filter_map(|other| other.text_at("name"));
    package.dependencies = dependencies.map(|name| (normalised(name), Default::default())).collect();
    Ok(package)
}

fn local_path(table: Node<'_>) -> Option<&str> {
    ["directory.path", "archive.path", "vcs.path"].into_iter().find_map(|path| table.text_at(path))
}

/// The requirement that installs just this package.
fn need_of(table: Node, package: &Locked, step: &mut Step) -> Outcome<Need> {
    let written = table.written_at("name")?.ok_or_else(|| table.refuse("this package has no `name`"))?;
    let spelling = Spelling::Text { name_end: 0, version_end: 0, item: Item::Element };
    let mut need = need::plain(package.name.clone(), written, spelling);
    (need.marker, need.hashes) = (package.marker.clone(), package.hashes.clone());
    if let Some(address) = package.address.as_deref().or(local_path(table)) {
        need.origin = need::located(address).1;
        if let Origin::Folder { is_editable, .. } = &mut need.origin {
            *is_editable = table.is_set("directory.editable");
        }
        return Ok(need);
    }
    if table.get("version").is_some() {
        need.range = VersionSpecifier::equals_version(package.version.clone()).into();
    }
    if let Some(url) = table.written_at("index")? {
        need.origin = Origin::Index(Some(url.text.clone()));
        if step.indexes.iter().all(|index| index.url.text != url.text) {
            step.indexes.push(Index { name: Some(url.clone()), url, kind: IndexKind::Explicit });
        }
    }
    Ok(need)
}

impl Reader<'_> {
    /// Reads the lock. As the entry, it also gives the requirements: each of its packages, and nothing else.
    pub(super) fn pylock(&mut self, source: &Source, is_entry: bool) -> Outcome {
        Node::with(source, |top| {
            match top.written_at("lock-version")? {
                Some(version) if version.text.split('.').next() == Some("1") => {}
                Some(version) => return Err(top.refuse(&format!("its `lock-version` is {}, not 1", version.text))),
                None => return Err(top.refuse("this is not a lock file: it has no `lock-version`")),
            }
            let mut parts = self.project.parts.clone();
            if is_entry {
                require_known("group", &parts.groups, names_at(top, "dependency-groups"))?;
                self.known_extras.iter_mut().for_each(|known| known.extend(names_at(top, "extras")));
                let pythons = top.written_at("requires-python")?;
                pythons.map_or(Ok(()), |range| self.limit_python(range, Dialect::Pep440))?;
            }
            parts.groups.extend(names_at(top, "default-groups"));
            let context = Context::of_file(folder_of(&source.name), Item::Element);
            let (mut packages, mut step) = (Vec::new(), Step { no_dependencies: true, ..Step::default() });
            for table in top.items_at("packages") {
                let package = locked(table, &parts)?;
                if package.marker.is_false() {
                    continue;
                }
                if is_entry {
                    let need = need_of(table, &package, &mut step)?;
                    self.add_pip(need, &context, &mut step)?;
                }
                packages.push(package);
            }
            self.project.steps.push(step);
            self.project.lock = Some(Lock { file: source.name.clone(), packages });
            Ok(())
        })
    }
}
