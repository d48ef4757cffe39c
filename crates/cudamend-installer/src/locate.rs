//! Finding the user's uv, or fetching one into the store.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cudamend_core::formats::store::user_store;
use cudamend_core::host::LiveHost;
use cudamend_core::{Host, Variables, Version, child};
use cudamend_store::{Installer, Progress, Wheels};

use crate::{InstallerError, Uv};

/// The oldest series that cudamend is tested with. Its messages are read, and they change between series.
const LEAST: &str = "0.13";
/// In the store.
const FOLDER: &str = "tools";

/// pip's settings, each with the variable that says the same to uv and the separator of its entries.
const PIP_SETTINGS: [(&str, &str, &str); 4] = [
    ("index-url", "UV_DEFAULT_INDEX", " "),
    ("extra-index-url", "UV_INDEX", " "),
    ("find-links", "UV_FIND_LINKS", ","),
    ("trusted-host", "UV_INSECURE_HOST", " "),
];

fn is_usable(host: &LiveHost, program: &Path) -> bool {
    // A version manager's shim runs another program in another folder, and uv is never run in the current one.
    let mut command = host.command(program);
    let outcome = child::run(command.arg("--version").current_dir(std::env::temp_dir()), Duration::from_secs(60));
    let version = outcome.ok().and_then(|outcome| Version::leading(outcome.stdout.strip_prefix("uv ")?));
    version.is_some() && version >= Version::leading(LEAST)
}

/// Someone who has no uv has told pip of their mirrors.
fn adopt_pip_settings(variables: &mut Variables, settings: &[(String, String)]) {
    for (name, variable, separator) in PIP_SETTINGS {
        let sections = [":env:", "install", "global"].map(|section| format!("{section}.{name}"));
        let value = sections.iter().find_map(|key| settings.iter().find(|(own, _)| own == key));
        if let Some((_, value)) = value.filter(|_| variables.text(variable).is_none()) {
            variables.set(variable, value.split_whitespace().collect::<Vec<_>>().join(separator));
        }
    }
}

fn fetch(installer: &Installer, program: &Path, offline: bool) -> Result<(), InstallerError> {
    let folder = program.parent().unwrap_or(program);
    fs_err::create_dir_all(folder)?;
    let scratch = tempfile::tempdir_in(folder)?;
    let wheels = Wheels { requirements: vec![format!("uv>={LEAST}")], ..Wheels::default() };
    installer.stage(&wheels, scratch.path(), offline)?;
    let staged = ["bin/uv", "local/bin/uv", "Scripts/uv.exe"].map(|name| scratch.path().join(name));
    Ok(fs_err::rename(staged.iter().find(|file| file.is_file()).unwrap_or(&staged[0]), program)?)
}

impl Uv {
    /// `python` is run, so it must be an interpreter that belongs to no project.
    pub fn find(
        host: &LiveHost,
        python: &Path,
        offline: bool,
        progress: &dyn Progress,
    ) -> Result<Self, InstallerError> {
        let mut variables = host.variables().clone();
        let own = host.which(&variables, "uv").map(|program| host.absolute(&program).to_path_buf());
        if let Some(program) = own.filter(|program| is_usable(host, program)) {
            return Ok(Self::new(program, python, variables, offline)?);
        }
        let lacking = |cause: &dyn ToString| InstallerError::NoUv { least: LEAST, cause: cause.to_string() };
        let store = user_store(host).ok_or_else(|| lacking(&"there is no store: set CUDAMEND_HOME"))?;
        let program: PathBuf = store.join(FOLDER).join(host.os().program("uv")).to_path_buf();
        let scratch = tempfile::tempdir()?;
        let installer = Installer::find(host, Some(python), true).map(|it| it.started_in(scratch.path()));
        if !is_usable(host, &program) {
            progress.step("fetching uv into cudamend's store");
            let installer = installer.as_ref().ok_or_else(|| lacking(&"there is no pip"))?;
            fetch(installer, &program, offline).map_err(|error| lacking(&error))?;
        }
        adopt_pip_settings(&mut variables, &installer.map(|it| it.pip_settings()).unwrap_or_default());
        Ok(Self::new(program, python, variables, offline)?)
    }
}
