//! `uv.lock`, `poetry.lock` and `pixi.lock`.

use std::collections::HashMap;

use cudamend_core::Location;
use pep440_rs::Version;
use pep508_rs::MarkerTree;

use super::need::{self, normalised};
use super::toml::Node;
use super::{Outcome, Reader, joined, yaml};
use crate::Written;
use crate::model::{Lock, Locked, Manager};
use crate::source::Source;

/// Whether any of these markers holds. Which extras are in use is settled by the requirements, not here.
fn any_of(markers: Vec<Node>) -> MarkerTree {
    let each = markers.into_iter().filter_map(Node::text).filter(|text| !text.contains("extra"));
    let mut each = each.map(|text| need::marker(text).unwrap_or_default());
    let mut any = each.next().unwrap_or_default();
    each.for_each(|marker| any.or(marker));
    any
}

/// A package of an index, to be filled in.
pub(super) fn plain(name: String, version: Version, location: Location) -> Locked {
    Locked {
        name,
        version,
        source: None,
        address: None,
        is_local: false,
        hashes: Vec::new(),
        conda_build: None,
        marker: MarkerTree::TRUE,
        platform: None,
        dependencies: Vec::new(),
        location,
    }
}

/// The repository or archive of a package in uv's or Poetry's lock.
fn address_of(source: Node) -> Option<String> {
    let subdirectory = source.text_at("subdirectory");
    if let Some(locked) = source.text_at("git") {
        // uv writes `URL?subdirectory=folder&rev=asked#commit`.
        let (address, commit) = locked.split_once('#').map_or((locked, None), |(url, commit)| (url, Some(commit)));
        let (url, query) = address.split_once('?').unwrap_or((address, ""));
        let folder = query.split('&').find_map(|pair| pair.strip_prefix("subdirectory="));
        return Some(need::git_address(url, commit, folder.map(|folder| folder.replace("%2F", "/")).as_deref()));
    }
    match (source.text_at("type"), source.text_at("url")?) {
        (Some("git"), url) => {
            let commit = source.text_at("resolved_reference").or(source.text_at("reference"));
            Some(need::git_address(url, commit, subdirectory))
        }
        (Some("url") | None, url) => Some(need::within(url, subdirectory)),
        _ => None,
    }
}

fn of_toml(top: Node) -> Outcome<Vec<Locked>> {
    // Poetry before 1.3 kept the hashes in a table of their own.
    let older_files: HashMap<_, _> =
        top.entries_at("metadata.files").into_iter().map(|(name, files)| (normalised(&name.text), files)).collect();
    let mut packages = Vec::new();
    for table in top.items_at("package") {
        let name = table.written_at("name")?.ok_or_else(|| table.refuse("this package has no `name`"))?;
        // The project itself may have none.
        let Some(version) = table.written_at("version")? else { continue };
        let parsed = version.text.parse().map_err(|_| table.refuse(&format!("`{}` is not a version", version.text)))?;
        let of_uv = table
            .items_at("dependencies")
            .into_iter()
            .filter_map(|item| Some((normalised(item.text_at("name")?), any_of(item.items_at("marker")))));
        let of_poetry = table.entries_at("dependencies").into_iter().filter(|(_, value)| !value.is_set("optional"));
        let of_poetry = of_poetry.map(|(key, value)| (normalised(&key.text), any_of(value.items_at("markers"))));
        let source = ["source.registry", "source.url", "source.git"].into_iter().find_map(|path| table.text_at(path));
        let name = normalised(&name.text);
        let files = ["sdist", "wheels", "files"].into_iter().flat_map(|key| table.items_at(key));
        let files = files.chain(older_files.get(&name).into_iter().flat_map(|files| files.items()));
        let of_folder = ["source.editable", "source.virtual", "source.directory", "source.path"];
        packages.push(Locked {
            source: source.map(str::to_owned),
            address: table.get("source").and_then(address_of),
            is_local: of_folder.into_iter().any(|path| table.at(path).is_some())
                || matches!(table.text_at("source.type"), Some("directory" | "file")),
            hashes: files.filter_map(|file| file.text_at("hash")).map(str::to_owned).collect(),
            marker: any_of([table.items_at("resolution-markers"), table.items_at("markers")].concat()),
            dependencies: of_uv.chain(of_poetry).collect(),
            ..plain(name, parsed, version.location)
        });
    }
    Ok(packages)
}

/// pixi names each package by the address of its file.
fn of_address(address: &Written, is_conda: bool, platform: &str) -> Option<Locked> {
    let file = need::last_part(&address.text);
    let (name, version, conda_build, source) = if is_conda {
        let mut parts = file.trim_end_matches(".conda").trim_end_matches(".tar.bz2").rsplitn(3, '-');
        let (build, version, name) = (parts.next()?, parts.next()?, parts.next()?);
        (name.to_owned(), version.parse().ok()?, Some(build.to_owned()), address.text.rsplitn(3, '/').nth(2)?)
    } else {
        let wheel = need::wheel_name(&file)?;
        (wheel.name, wheel.version, None, address.text.rsplit_once('/')?.0)
    };
    Some(Locked {
        source: Some(source.to_owned()),
        conda_build,
        platform: Some(platform.to_owned()),
        ..plain(name, version, address.location.clone())
    })
}

/// The hash of each file in the second part of `pixi.lock`, by its address.
fn pixi_hashes(details: &str) -> HashMap<&str, &str> {
    let (mut hashes, mut address) = (HashMap::new(), "");
    for (key, value) in details.lines().filter_map(|line| line.split_once(": ")) {
        match key {
            "- conda" | "- pypi" | "  url" => address = value,
            "  sha256" => drop(hashes.insert(address, value)),
            _ => {}
        }
    }
    hashes
}

fn of_pixi(source: &Source, asked: &[&String]) -> Outcome<Vec<Locked>> {
    // The details of each package follow, and make up most of the file.
    let head = source.text.find("\npackages:").map_or(source.text.as_str(), |end| &source.text[..end]);
    let top = yaml::Node::parse(&Source::new(source.name.clone(), source.number, head.into()))?;
    let hashes = pixi_hashes(&source.text[head.len()..]);
    let name = asked.first().map_or("default", |name| name.as_str());
    let platforms = top.get("environments").and_then(|all| all.get(name)?.get("packages"));
    let mut packages = Vec::new();
    for (platform, list) in platforms.into_iter().flat_map(yaml::Node::entries) {
        let addresses = list.items().iter().flat_map(yaml::Node::entries);
        for (kind, address) in addresses.filter_map(|(kind, address)| Some((kind, address.written()?))) {
            let hashes = Vec::from_iter(hashes.get(address.text.as_str()).map(|hash| format!("sha256:{hash}")));
            packages
                .extend(of_address(address, kind.text == "conda", &platform.text).map(|it| Locked { hashes, ..it }));
        }
    }
    Ok(packages)
}

impl Reader<'_> {
    pub(super) fn lock_beside(&mut self, folder: &str, manager: Manager) -> Outcome {
        let file = joined(folder, &format!("{}.lock", manager.name().to_ascii_lowercase()));
        if matches!(manager, Manager::Uv | Manager::Poetry | Manager::Pixi) && self.has(&file) {
            let (source, parts) = (self.load(&file)?, &self.project.parts);
            let packages = match manager {
                Manager::Pixi => of_pixi(&source, &parts.groups.iter().chain(&parts.extras).collect::<Vec<_>>())?,
                _ => Node::with(&source, of_toml)?,
            };
            self.project.lock = Some(Lock { file, packages });
        }
        Ok(())
    }
}
