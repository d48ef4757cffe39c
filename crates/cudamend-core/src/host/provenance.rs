//! Which files may have come with a project that the user downloaded. Those are read, and never run without consent.

use std::path::Path;

use super::Host;
use crate::HostPath;

const ENVIRONMENT_FOLDERS: [&str; 3] = [".venv", "venv", ".pixi"];
const PROJECT_FILES: [&str; 6] =
    ["pyproject.toml", "requirements.txt", "setup.py", "environment.yml", "environment.yaml", "pixi.toml"];

/// Whether `folder` is an absolute entry of a search path such as `PATH`.
pub fn is_on_search_path(host: &dyn Host, variable: &str, folder: &Path) -> bool {
    host.variables().paths(variable).iter().any(|entry| entry.is_absolute() && host.is_same_file(entry, folder))
}

/// Whether `file`, or what it links to, lies in a virtual environment or in a project's folder.
///
/// Tools such as pyenv, pipx and Spack keep their programs in checkouts and environments too. So a file whose folder the
/// user has put on `PATH` counts only if it belongs to the project that the user is working in.
pub fn may_come_with_project(host: &dyn Host, file: &Path) -> bool {
    let real = |path: HostPath| host.real_path(&path).unwrap_or(path);
    let (here, home) = (real(host.current_dir()), host.variables().home().map(real));
    let given = host.absolute(file).tidied();
    let is_chosen = is_on_search_path(host, "PATH", &given.folder());
    // The home folder and those above it hold everything else too.
    let is_narrow =
        |folder: &&Path| folder.parent().is_some() && home.as_ref().is_none_or(|it| !it.starts_with(folder));
    let places = [real(given.folder()), real(given.clone()).folder(), given.folder()];
    let folders: Vec<_> = places.iter().flat_map(|place| place.ancestors().take_while(is_narrow)).collect();

    let has = |folder: &Path, names: &[&str]| names.iter().any(|name| host.exists(&folder.join(name)));
    let is_environment =
        |folder: &&Path| has(folder, &["pyvenv.cfg"]) || ENVIRONMENT_FOLDERS.iter().any(|name| folder.ends_with(name));
    let is_in_environment = folders.iter().any(is_environment);
    let is_current_project = |folder: &&Path| {
        (is_in_environment && **folder == *here)
            || (here.starts_with(folder) && (has(folder, &[".git"]) || has(folder, &PROJECT_FILES)))
    };
    folders.iter().any(is_current_project)
        || (!is_chosen && (is_in_environment || folders.iter().any(|folder| has(folder, &PROJECT_FILES))))
}
