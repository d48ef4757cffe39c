//! Pipenv's `Pipfile` and `Pipfile.lock`.

use std::collections::BTreeMap;

use pep440_rs::Version;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::arguments::Context;
use super::need::{self, normalised};
use super::poetry::{keyed, marker_of};
use super::toml::Node;
use super::{Outcome, Reader, folder_of, locks};
use crate::ReadError;
use crate::model::{Dialect, Index, IndexKind, Item, Lock, Locked, Origin, Step};
use crate::source::Source;

#[derive(Deserialize)]
struct LockFile<'a> {
    #[serde(borrow)]
    default: BTreeMap<String, &'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    version: Option<String>,
    hashes: Vec<String>,
    markers: Option<String>,
    git: Option<String>,
    r#ref: Option<String>,
    subdirectory: Option<String>,
    file: Option<String>,
}

fn locked(source: &Source) -> Outcome<Vec<Locked>> {
    let refuse = |offset, error| ReadError::at(&source.location(offset), format!("this is not Pipenv's lock: {error}"));
    let lock: LockFile =
        serde_json::from_str(&source.text).map_err(|error| refuse(source.line_start(error.line()), error))?;
    let package = |(name, raw): (String, &RawValue)| {
        let offset = source.offset_of(raw.get());
        let entry: Entry = serde_json::from_str(raw.get()).map_err(|error| refuse(offset, error))?;
        let version = entry.version.and_then(|version| version.trim_start_matches('=').parse().ok());
        let git = entry.git.map(|url| need::git_address(&url, entry.r#ref.as_deref(), entry.subdirectory.as_deref()));
        let address = git.or(entry.file.filter(|file| file.contains("://")));
        Ok(Locked {
            is_local: version.is_none() && address.is_none(),
            address,
            hashes: entry.hashes,
            marker: entry.markers.and_then(|text| need::marker(&text)).unwrap_or_default(),
            ..locks::plain(normalised(&name), version.unwrap_or(Version::new([0])), source.location(offset))
        })
    };
    lock.default.into_iter().map(package).collect()
}

impl Reader<'_> {
    pub(super) fn pipfile(&mut self, source: &Source) -> Outcome {
        let mut step = Step::default();
        Node::with(source, |top| {
            for table in top.items_at("source") {
                // Only the first source serves packages that name none.
                let kind = if step.indexes.is_empty() { IndexKind::Main } else { IndexKind::Explicit };
                let url = table.written_at("url")?.ok_or_else(|| table.refuse("this source has no `url`"))?;
                step.indexes.push(Index { url, kind, name: table.written_at("name")? });
            }
            // Pipenv notes the Python that was at hand, and takes any other.
            self.project.python_hint = top.text_at("requires.python_version").and_then(|text| text.parse().ok());
            step.allows_prereleases = top.is_set("pipenv.allow_prereleases");
            for (key, value) in top.entries_at("packages") {
                let mut need = keyed(&key, value, Dialect::Pep440)?;
                need.marker = marker_of(value)?;
                if let Some(test) =
                    value.text_at("sys_platform").and_then(|it| need::marker(&format!("sys_platform {it}")))
                {
                    need.marker.and(test);
                }
                if let Some(index) = value.text_at("index") {
                    need.origin = Origin::Index(Some(index.to_owned()));
                }
                self.add_pip(need, &Context::of_file(folder_of(&source.name), Item::Element), &mut step)?;
            }
            Ok(())
        })?;
        self.project.steps.push(step);
        let file = format!("{}.lock", source.name);
        if self.has(&file) {
            self.project.lock = Some(Lock { packages: locked(&self.load(&file)?)?, file });
        }
        Ok(())
    }
}
