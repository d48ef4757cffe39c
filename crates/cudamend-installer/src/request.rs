//! A question for the resolver, and the files and variables through which uv is asked it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use cudamend_core::requirement::parse_requirement;
use cudamend_core::{Arch, Os, Platform, Variables, Version, distinct, has_secrets};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use toml::{Table, Value};

use crate::{InstalledRelease, Limit, ResolvedPackage};

pub(crate) const MANIFEST: &str = "pyproject.toml";
pub(crate) const REQUIREMENTS: &str = "requirements.in";
/// The name of the made-up project whose dependencies are the request. uv's messages call the asker by it.
pub(crate) const ASKER: &str = "the-project";

/// It has no `Debug`, since an address may hold a password.
#[derive(Clone, PartialEq)]
pub struct ResolveRequest {
    /// Lines of a requirements file: names, addresses of wheels, and `-r ADDRESS`.
    pub requirements: Vec<String>,
    pub constraints: Vec<String>,
    pub overrides: Vec<String>,
    /// Limits that are ignored. Unlike an override, each leaves the other packages' limits in force.
    pub waived: Vec<Limit>,
    /// Packages that come from elsewhere. They and their dependencies are left out.
    pub excluded: BTreeSet<String>,
    /// These come before the user's own.
    pub indexes: Vec<Index>,
    pub no_index: bool,
    /// Whether a later index may serve a package that the first has in no suitable version, as with pip.
    pub falls_through_indexes: bool,
    pub trusted_hosts: Vec<String>,
    pub python: Version,
    pub platform: Platform,
    pub glibc: Option<Version>,
    /// Files that were published later are not seen.
    pub as_of: Option<Timestamp>,
    /// Another date for some packages. `None` is no date at all.
    pub package_dates: BTreeMap<String, Option<Timestamp>>,
    pub only_binary: BTreeSet<String>,
    pub no_binary: BTreeSet<String>,
    pub allows_prereleases: bool,
    pub with_dependencies: bool,
    pub preference: Preference,
    /// Stands in for the metadata that only a build could give.
    pub metadata: Vec<Metadata>,
    /// Releases that may be chosen although no index has them. Only [`Uv::resolve`](crate::Uv::resolve) sees them.
    pub installed: Vec<InstalledRelease>,
    /// Further keys of `[tool.uv]`.
    pub settings: Table,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Preference {
    #[default]
    Newest,
    Oldest,
    /// These versions where they will do, and the newest of the other packages.
    Versions(BTreeMap<String, String>),
}

#[derive(Clone, PartialEq)]
pub struct Index {
    pub url: String,
    /// uv looks for credentials in variables that are named after it.
    pub name: Option<String>,
    pub role: IndexRole,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IndexRole {
    /// Takes the place of the user's usual index.
    Default,
    Extra,
    /// A page or a folder of files.
    Links,
    /// Serves only these packages, which come from nowhere else.
    Explicit {
        packages: Vec<String>,
        is_flat: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub name: String,
    /// `None` for every version.
    pub version: Option<String>,
    pub requires: Vec<String>,
}

fn strings<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> Vec<Value> {
    items.into_iter().map(|item| item.as_ref().into()).collect()
}

fn table<const N: usize>(pairs: [(&str, Value); N]) -> Table {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn extend_list(settings: &mut Table, key: &str, mut items: Vec<Value>) {
    items.extend(settings.remove(key).and_then(|own| own.as_array().cloned()).unwrap_or_default());
    settings.insert(key.to_owned(), items.into());
}

fn prepend(variables: &mut Variables, name: &str, separator: &str, mut entries: Vec<String>) {
    if !entries.is_empty() {
        entries.extend(variables.text(name).filter(|own| !own.is_empty()));
        variables.set(name, entries.join(separator));
    }
}

impl ResolveRequest {
    /// Asks for nothing yet, from the user's own indexes, as of today.
    pub fn new(python: Version, platform: Platform, glibc: Option<Version>) -> Self {
        Self {
            requirements: Vec::new(),
            constraints: Vec::new(),
            overrides: Vec::new(),
            waived: Vec::new(),
            excluded: BTreeSet::new(),
            indexes: Vec::new(),
            no_index: false,
            falls_through_indexes: false,
            trusted_hosts: Vec::new(),
            python,
            platform,
            glibc,
            as_of: None,
            package_dates: BTreeMap::new(),
            only_binary: BTreeSet::new(),
            no_binary: BTreeSet::new(),
            allows_prereleases: false,
            with_dependencies: true,
            preference: Preference::Newest,
            metadata: Vec::new(),
            installed: Vec::new(),
            settings: Table::new(),
        }
    }

    /// A question about other requirements, from the same indexes and for the same machine, with no date.
    pub fn about(&self, requirements: Vec<String>) -> Self {
        let mut settings = self.settings.clone();
        settings.retain(|key, _| key == "index-strategy");
        Self {
            requirements,
            indexes: self.indexes.clone(),
            no_index: self.no_index,
            falls_through_indexes: self.falls_through_indexes,
            trusted_hosts: self.trusted_hosts.clone(),
            settings,
            ..Self::new(self.python.clone(), self.platform, self.glibc.clone())
        }
    }

    pub(crate) fn is_bound(&self, name: &str) -> bool {
        let binds = |index: &Index| matches!(&index.role, IndexRole::Explicit { packages, .. } if packages.iter().any(|it| it == name));
        self.indexes.iter().any(binds)
    }

    /// A resolved package as a requirement on just that. `None` where no requirement can say it.
    pub(crate) fn line_for(&self, package: &ResolvedPackage) -> Option<String> {
        let name = &package.name;
        let line = match package.is_direct() {
            true => self
                .requirements
                .iter()
                .chain(&self.constraints)
                .find(|line| line.split_once(" @ ").is_some_and(|(start, _)| start.split('[').next() == Some(name)))?
                .clone(),
            // A manifest, which alone binds a package to an index, takes no hashes.
            false if package.is_hashed() && self.is_bound(name) => return None,
            false => format!("{name}=={}", package.version),
        };
        Some(package.hashes.iter().fold(line, |line, hash| format!("{line} --hash={hash}")))
    }

    /// uv's name for the platform.
    pub(crate) fn target(&self) -> String {
        /// uv knows these two and every one from `FIRST_OF_EACH` to `NEWEST`.
        const EARLY: [u32; 2] = [17, 28];
        const FIRST_OF_EACH: u32 = 31;
        const NEWEST: u32 = 40;
        let arch = if self.platform.arch == Arch::X86_64 { "x86_64" } else { "aarch64" };
        let glibc = self.glibc.as_ref().map_or(NEWEST, Version::minor);
        let known = EARLY.into_iter().chain(FIRST_OF_EACH..=NEWEST).rfind(|&known| known <= glibc);
        match self.platform.os {
            Os::Linux => format!("{arch}-manylinux_2_{}", known.unwrap_or(EARLY[0])),
            Os::Windows => format!("{arch}-pc-windows-msvc"),
        }
    }

    /// Writes the request into `folder`, where uv is then run. Addresses go into `variables`, so that a password is in no
    /// file and on no command line.
    pub(crate) fn write(&self, folder: &Path, variables: &mut Variables) -> io::Result<()> {
        let mut settings = self.settings.clone();
        let bound = self.add_indexes(&mut settings, variables);
        self.add_dates(&mut settings, variables);
        extend_list(&mut settings, "constraint-dependencies", strings(&self.constraints));
        extend_list(&mut settings, "override-dependencies", strings(&self.overrides));
        let waivers = distinct(self.waived.iter().map(|limit| limit.by.as_str())).into_iter().map(|by| {
            let open = |limit: &Limit| format!("{}[{}]", limit.on, limit.extras.join(",")).replace("[]", "");
            let dependencies = strings(self.waived.iter().filter(|limit| limit.by == by).map(open));
            table([("package", table([("name", by.into())]).into()), ("dependencies", dependencies.into())]).into()
        });
        extend_list(&mut settings, "override-dependencies", waivers.collect());
        extend_list(&mut settings, "exclude-dependencies", strings(&self.excluded));
        extend_list(&mut settings, "allow-insecure-host", strings(&self.trusted_hosts));
        let described = self.metadata.iter().map(|Metadata { name, version, requires }| {
            let mut entry = table([("name", name.as_str().into()), ("requires-dist", strings(requires).into())]);
            entry.extend(version.as_deref().map(|version| ("version".to_owned(), version.into())));
            entry.into()
        });
        extend_list(&mut settings, "dependency-metadata", described.collect());
        if self.allows_prereleases {
            settings.insert("prerelease".to_owned(), "allow".into());
        }

        // uv binds a package to an index only in a manifest, and takes unnamed addresses only in a requirements file.
        let is_bound = |line: &&String| parse_requirement(line).is_some_and(|it| bound.contains(it.name.as_ref()));
        let (dependencies, lines): (Vec<_>, Vec<_>) = self.requirements.iter().partition(is_bound);
        let project =
            table([("name", ASKER.into()), ("version", "0".into()), ("dependencies", strings(dependencies).into())]);
        let manifest = table([("project", project.into()), ("tool", table([("uv", settings.into())]).into())]);
        fs_err::write(folder.join(MANIFEST), manifest.to_string())?;
        let lines = lines.into_iter().enumerate().map(|(number, line)| match line.find("://") {
            Some(at) if has_secrets(line) => {
                let end = line[at..].find(char::is_whitespace).map_or(line.len(), |length| at + length);
                let name = format!("CUDAMEND_ADDRESS_{number}");
                variables.set(&name, &line[at + 3..end]);
                format!("{}://${{{name}}}{}\n", &line[..at], &line[end..])
            }
            _ => format!("{line}\n"),
        });
        fs_err::write(folder.join(REQUIREMENTS), lines.collect::<String>())
    }

    fn add_dates(&self, settings: &mut Table, variables: &mut Variables) {
        let Some(as_of) = self.as_of else { return };
        variables.remove("UV_EXCLUDE_NEWER");
        settings.insert("exclude-newer".to_owned(), as_of.to_string().into());
        let mut dates = settings.remove("exclude-newer-package").and_then(|own| own.as_table().cloned());
        let dates = dates.get_or_insert_default();
        for (name, date) in &self.package_dates {
            dates.insert(name.clone(), date.map_or(false.into(), |date| date.to_string().into()));
        }
        settings.insert("exclude-newer-package".to_owned(), dates.clone().into());
    }

    /// Gives the packages that are bound to an explicit index.
    fn add_indexes(&self, settings: &mut Table, variables: &mut Variables) -> BTreeSet<&str> {
        let with_role = |role: IndexRole| self.indexes.iter().filter(move |index| index.role == role);
        let named = |index: &Index| match &index.name {
            Some(name) => format!("{name}={}", index.url),
            None => index.url.clone(),
        };
        if let Some(index) = with_role(IndexRole::Default).next_back() {
            variables.remove("UV_INDEX_URL");
            variables.set("UV_DEFAULT_INDEX", named(index));
        }
        prepend(variables, "UV_INDEX", " ", with_role(IndexRole::Extra).map(named).collect());
        let pages = with_role(IndexRole::Links).map(|index| index.url.replace(',', "%2C"));
        prepend(variables, "UV_FIND_LINKS", ",", pages.collect());
        if self.falls_through_indexes && variables.text("UV_INDEX_STRATEGY").is_none() {
            settings.entry("index-strategy").or_insert("unsafe-first-match".into());
        }

        let (mut bound, mut sources, mut explicit) = (BTreeSet::new(), Table::new(), Vec::new());
        for (number, index) in self.indexes.iter().enumerate() {
            let IndexRole::Explicit { packages, is_flat } = &index.role else { continue };
            let name = index.name.clone().unwrap_or(format!("index-{number}"));
            let url = move_credentials(&index.url, &name, variables);
            let format = if *is_flat { "flat" } else { "simple" };
            let entry = [("name", name.as_str().into()), ("url", url.into()), ("format", format.into())];
            explicit.push(Table::from_iter(table(entry).into_iter().chain(table([("explicit", true.into())]))).into());
            for package in packages {
                sources.insert(package.clone(), table([("index", name.as_str().into())]).into());
                bound.insert(package.as_str());
            }
        }
        extend_list(settings, "index", explicit);
        settings.insert("sources".to_owned(), sources.into());
        bound
    }
}

/// Moves an address's user and password into the variables that uv reads for the index `name`.
fn move_credentials(address: &str, name: &str, variables: &mut Variables) -> String {
    let Ok(mut url) = url::Url::parse(address) else { return address.to_owned() };
    let stem = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let parts = [("USERNAME", Some(url.username()).filter(|user| !user.is_empty())), ("PASSWORD", url.password())];
    for (suffix, value) in parts {
        if let Some(value) = value {
            variables.set(&format!("UV_INDEX_{stem}_{suffix}"), &*percent_decode_str(value).decode_utf8_lossy());
        }
    }
    let _ = (url.set_username(""), url.set_password(None));
    url.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wheels_are_limited_only_by_a_glibc_that_is_known() {
        let linux = Platform { os: Os::Linux, arch: Arch::X86_64 };
        let target = |glibc: &str| ResolveRequest::new(Version::new(&[3, 12]), linux, glibc.parse().ok()).target();
        assert_eq!([target(""), target("2.35")], ["x86_64-manylinux_2_40", "x86_64-manylinux_2_35"]);
    }
}
