//! Where glibc's loader looks for a bare name, in order. See ld.so(8).

use std::ffi::OsStr;
use std::iter::{once_with, successors};
use std::path::Path;

use cudamend_core::{Host, HostPath, Os, Variables, distinct};

use crate::process::{Object, ObjectId};
use crate::{Place, Process};

/// `LD_LIBRARY_PATH`, which `;` separates as well as `:`.
pub(crate) fn library_path(host: &dyn Host, variables: &Variables, program: &HostPath) -> Vec<HostPath> {
    let entries = variables.paths("LD_LIBRARY_PATH").into_iter();
    let split = |entry: HostPath| match entry.to_str() {
        Some(text) => text.split(';').map(|part| expand(host, part, program)).collect(),
        None => vec![host.absolute(&entry)],
    };
    HostPath::distinct(entries.flat_map(split))
}

pub(crate) fn preloads(host: &dyn Host, variables: &Variables) -> Vec<(HostPath, Place)> {
    if host.os() != Os::Linux {
        return Vec::new();
    }
    let lists = [
        (variables.text("LD_PRELOAD"), Place::Variable("LD_PRELOAD".to_owned())),
        (host.read_text(Path::new("/etc/ld.so.preload")), Place::ChosenBy("/etc/ld.so.preload".to_owned())),
    ];
    let mut preloads = Vec::new();
    for (list, place) in lists {
        let names = list.iter().flat_map(|list| list.split([':', ' ', '\t', '\n'])).filter(|name| !name.is_empty());
        preloads.extend(names.map(|name| (name.into(), place.clone())));
    }
    preloads
}

/// Replaces the loader's tokens in one entry of a search path. An empty entry is the current folder.
fn expand(host: &dyn Host, entry: &str, owner: &HostPath) -> HostPath {
    let arch = host.platform().arch;
    let mut entry = entry.replace("${ORIGIN}", "$ORIGIN").replace("${LIB}", "$LIB").replace("${PLATFORM}", "$PLATFORM");
    if entry.contains("$LIB") {
        entry = entry
            .replace("$LIB", &if is_multiarch(host) { format!("lib/{}", arch.triplet()) } else { "lib64".to_owned() });
    }
    let entry = entry.replace("$PLATFORM", arch.name());
    let pieces: Vec<&OsStr> = entry.split("$ORIGIN").map(OsStr::new).collect();
    host.absolute(Path::new(&pieces.join(owner.folder().as_os_str())))
}

/// Whether libraries lie in Debian's folders. Its triplet folder alone proves nothing: others' installers make it too.
fn is_multiarch(host: &dyn Host) -> bool {
    let triplet = host.platform().arch.triplet();
    !host.exists(Path::new("/lib64/libc.so.6")) || host.exists(Path::new(&format!("/lib/{triplet}/libc.so.6")))
}

impl crate::Loader<'_> {
    /// The folders that glibc tries last.
    pub fn system_folders(&self) -> &[HostPath] {
        self.system_folders.get_or_init(|| {
            let triplet = self.host.platform().arch.triplet();
            if is_multiarch(self.host) {
                [&format!("/lib/{triplet}"), &format!("/usr/lib/{triplet}"), "/lib", "/usr/lib"]
                    .map(HostPath::from)
                    .to_vec()
            } else {
                ["/lib64", "/usr/lib64"].map(HostPath::from).to_vec()
            }
        })
    }
}

/// The folders of an object's `RUNPATH`, or else of its `RPATH`.
fn own_folders<'o>(host: &dyn Host, object: &'o Object) -> &'o [HostPath] {
    object.own_folders.get_or_init(|| {
        let list = object.binary.runpath.as_ref().or(object.binary.rpath.as_ref()).filter(|list| !list.is_empty());
        let entries = list.into_iter().flat_map(|list| list.split(':'));
        HostPath::distinct(entries.map(|entry| expand(host, entry, &object.path)))
    })
}

pub(crate) fn candidates<'p>(
    process: &'p Process<'_>,
    name: &'p str,
    requester: ObjectId,
) -> impl Iterator<Item = (Place, HostPath)> {
    let (loader, asking) = (process.loader, process.object(requester));
    let within = move |place: Place, folders: &'p [HostPath]| {
        folders.iter().map(move |folder| (place.clone(), folder.join(name)))
    };
    let embedded = move |place: fn(String) -> Place, object: &'p Object| {
        within(place(object.path.name().into_owned()), own_folders(loader.host, object))
    };

    let has_runpath = |object: &Object| object.binary.runpath.is_some();
    let ancestors = successors(Some(requester), |&object| process.object(object).parent);
    let ancestors = distinct(ancestors.chain([ObjectId::default()])).into_iter().map(|object| process.object(object));
    let with_rpath = ancestors.filter(move |object| !has_runpath(asking) && !has_runpath(object));
    let first = with_rpath
        .flat_map(move |object| embedded(Place::Rpath, object))
        .chain(within(Place::Variable("LD_LIBRARY_PATH".to_owned()), &process.library_path))
        .chain(
            has_runpath(asking).then_some(asking).into_iter().flat_map(move |object| embedded(Place::Runpath, object)),
        );

    let system = loader.system_folders();
    let allowed = move |path: &HostPath| {
        !asking.binary.skips_default_folders || !system.iter().any(|folder| path.starts_with(folder))
    };
    let cached = once_with(move || loader.cached(name)).flatten().map(|path| (Place::Cache, path));
    first.chain(cached.chain(within(Place::SystemFolder, system)).filter(move |(_, path)| allowed(path)))
}
