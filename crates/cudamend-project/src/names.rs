//! The names of a project's files: relative to its folder, with `/` between their parts on every system.

use std::path::Path;

use cudamend_core::HostPath;

/// The name of what `path` leads to from the folder `base`. Both names are relative to the project.
pub(crate) fn joined(base: &str, path: &str) -> String {
    let name = HostPath::from(base).join(path.replace('\\', "/")).tidied().to_string().replace('\\', "/");
    name.strip_prefix("./").unwrap_or(if name == "." { "" } else { &name }).to_owned()
}

/// A folder's real path, with `/` between its parts.
pub(crate) fn absolute_name(folder: &Path) -> String {
    let folder = if folder == Path::new("") { Path::new(".") } else { folder };
    dunce::canonicalize(folder).unwrap_or(folder.to_owned()).to_string_lossy().replace('\\', "/")
}

pub(crate) fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}
