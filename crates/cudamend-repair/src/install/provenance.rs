//! What a staged package records of where it came from. The installer notes only our own passing file there.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::{Host, HostPath};
use cudamend_inventory::read::packages::{Distribution, record_fields};
use serde_json::{Value, json};

use super::wanted::Location;

const ORIGIN_FILE: &str = "direct_url.json";
/// What a build leaves in a wheel and no program reads.
const BY_PRODUCTS: [&str; 7] = ["c", "cpp", "h", "html", "pyc", "pyi", "typed"];

#[derive(Clone, Debug)]
pub enum Provenance {
    Index,
    /// A repository or an archive, as pip takes it.
    Address(String),
    /// A repository that is asked for as editable, with the folder that holds its files.
    Checkout(String, PathBuf),
    Folder(PathBuf),
    /// A folder whose files are used in place.
    Editable(PathBuf),
}

/// A staged package's RECORD, by path.
struct Record {
    site: HostPath,
    file: HostPath,
    lines: BTreeMap<String, String>,
}

impl Record {
    fn read(host: &dyn Host, package: &Distribution) -> Self {
        let file = package.metadata.join("RECORD");
        let text = host.read_text(&file).unwrap_or_default();
        let lines = text.lines().filter_map(|line| Some((record_fields(line)?.0, line.to_owned()))).collect();
        Self { site: package.metadata.folder(), file, lines }
    }

    /// A staged file may be a hard link into the installer's cache, so it is removed and never written into.
    fn put(&mut self, path: &str, content: Option<String>) -> io::Result<()> {
        let _ = std::fs::remove_file(self.site.join(path));
        self.lines.remove(path);
        let Some(content) = content else { return Ok(()) };
        self.lines.insert(path.to_owned(), format!("{path},,"));
        fs_err::write(self.site.join(path), content)
    }

    fn save(self) -> io::Result<()> {
        let _ = std::fs::remove_file(&self.file);
        fs_err::write(&self.file, self.lines.into_values().map(|line| line + "\n").collect::<String>())
    }
}

/// Puts `origin` into a staged package as its `direct_url.json`, or removes that file.
pub fn record_origin(host: &dyn Host, package: &Distribution, origin: Option<Value>) -> io::Result<()> {
    let mut record = Record::read(host, package);
    record.put(&format!("{}/{ORIGIN_FILE}", package.metadata.name()), origin.map(|origin| origin.to_string()))?;
    record.save()
}

impl Provenance {
    pub(super) fn record(&self, host: &dyn Host, package: &Distribution) -> io::Result<()> {
        let origin = match self {
            Self::Index => None,
            Self::Address(address) => Location::Source(address.clone()).record(None),
            Self::Checkout(address, folder) => {
                keep_checkout(host, package, folder)?;
                Location::Source(address.clone()).record(None)
            }
            Self::Folder(folder) => Location::Folder(folder.clone()).record(None),
            Self::Editable(folder) => {
                let is_editable = use_in_place(host, package, folder)?;
                let origin = Location::Folder(folder.clone()).record(None);
                origin.map(|origin| json!({ "url": origin["url"], "dir_info": { "editable": is_editable } }))
            }
        };
        record_origin(host, package, origin)
    }
}

/// pip leaves the checkout of an editable repository on the path, and many a `setup.py` ships less than that: with no
/// `__init__.py` it finds no package at all. What the wheel lacks is found in a copy of the checkout.
fn keep_checkout(host: &dyn Host, package: &Distribution, source: &Path) -> io::Result<()> {
    let (mut record, stem) = (Record::read(host, package), format!("_{}_checkout", package.name.replace('-', "_")));
    let is_compiled = record.lines.keys().any(|path| module_of(path).is_some() && !path.ends_with(".py"));
    for file in crate::source_files(source)?.into_iter().filter(|file| source.join(file).is_file()) {
        let Some(name) = file.to_str().map(|name| name.replace('\\', "/")).filter(|name| !name.contains([',', '"']))
        else {
            continue;
        };
        let (path, shipped) =
            (format!("{stem}/{name}"), record.lines.contains_key(&name) && !name.contains(".dist-info/"));
        let copy = record.site.join(&path).to_path_buf();
        copy.parent().map(fs_err::create_dir_all).transpose()?;
        fs_err::copy(source.join(&file), copy)?;
        record.lines.insert(path.clone(), format!("{path},,"));
        if shipped && !is_compiled {
            record.put(&name, None)?;
        }
    }
    record.put(&format!("{stem}.pth"), Some(format!("{stem}\n")))?;
    record.save()
}

/// The module that a file in a wheel holds.
fn module_of(path: &str) -> Option<String> {
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
    let (stem, ending) = file.split_once('.')?;
    let is_module = ending == "py" || ending.ends_with("pyd") || (ending.ends_with(".so") && !stem.starts_with("lib"));
    let parts = folder.split('/').chain([stem]).filter(|part| !part.is_empty() && *part != "__init__");
    is_module.then(|| parts.collect::<Vec<_>>().join("."))
}

/// The folder in `source` that holds the Python files of one top-level package.
fn import_root(source: &Path, files: &[&str]) -> Option<PathBuf> {
    let children = source.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_output = |folder: &PathBuf| folder.ends_with("build") || folder.join("pyvenv.cfg").exists();
    let roots = [source.to_owned(), source.join("src")].into_iter().chain(children.filter(|it| !is_output(it)));
    let held = |root: &PathBuf| files.iter().filter(|file| file.ends_with(".py") && root.join(file).is_file()).count();
    roots.map(|root| (held(&root), root)).filter(|(count, _)| *count > 0).min_by_key(|(count, _)| !count).map(|it| it.1)
}

/// Makes a staged package editable, and says whether all of it is. An editable build would write its extensions and its
/// metadata into the user's folder, and tools from before 2022 have none. So the wheel is built in a copy; of its files,
/// those that the folder has too are dropped, and the modules that the build made stay in the environment.
fn use_in_place(host: &dyn Host, package: &Distribution, source: &Path) -> io::Result<bool> {
    let mut record = Record::read(host, package);
    let paths: Vec<_> = record.lines.keys().filter(|path| !path.starts_with("..")).cloned().collect();
    let mut by_top = BTreeMap::<&str, Vec<&str>>::new();
    for path in paths.iter().filter(|path| !path.contains(".dist-info/")) {
        by_top.entry(path.split('/').next().unwrap_or(path)).or_default().push(path);
    }

    // With no `__init__.py`, `find_packages` finds nothing. Old pip put the folder on the path all the same.
    let whole_folder = source.to_str().filter(|folder| by_top.is_empty() && !folder.contains(['\n', '\r']));
    let (mut roots, mut built, mut is_whole) = (Vec::from_iter(whole_folder.map(str::to_owned)), BTreeMap::new(), true);
    for (top, files) in by_top {
        let Some(root) = import_root(source, &files) else {
            is_whole &= !files.iter().any(|file| file.ends_with(".py"));
            continue;
        };
        let is_compiled = |file: &str| module_of(file).is_some() && !file.ends_with(".py");
        let (own, made): (Vec<&str>, Vec<&str>) =
            files.iter().partition(|file| root.join(file).exists() && !is_compiled(file));
        built.extend(made.iter().filter_map(|&file| Some((module_of(file)?, file))));
        // Code finds its data beside its own file, so a package for which the build made data must stay a copy.
        let is_data = |file: &&str| {
            module_of(file).is_none() && !BY_PRODUCTS.contains(&file.rsplit('.').next().unwrap_or_default())
        };
        let marker = format!("{top}/__init__.py");
        let is_same_kind = own.contains(&&*marker) || !(root.join(&marker).exists() || made.contains(&&*marker));
        let root =
            root.to_str().filter(|root| !root.contains(['\n', '\r']) && is_same_kind && !made.iter().any(is_data));
        is_whole &= root.is_some();
        if let Some(root) = root {
            own.iter().try_for_each(|file| record.put(file, None))?;
            roots.push(root.to_owned());
        }
    }

    let (stem, mut lines) = (format!("_{}_editable", package.name.replace('-', "_")), cudamend_core::distinct(roots));
    if !built.is_empty() {
        let finder = format!("{}\n\nBUILT.update({})\n", include_str!("built_modules.py"), json!(built));
        record.put(&format!("{stem}.py"), Some(finder))?;
        lines.push(format!("import {stem}"));
    }
    if !lines.is_empty() {
        record.put(&format!("{stem}.pth"), Some(lines.join("\n") + "\n"))?;
    }
    record.save().map(|()| is_whole)
}
