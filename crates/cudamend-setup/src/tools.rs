//! The uv that resolves a project, and the Python that uv needs for that.

use std::path::Path;

use cudamend_core::Version;
use cudamend_core::host::LiveHost;
use cudamend_installer::Uv;
use cudamend_repair::NewEnvironment;
use cudamend_store::Progress;
use tempfile::TempDir;

use crate::{SetupError, pythons};

/// Fetched for a machine that has no Python at all.
const STAND_BY: [u32; 2] = [3, 12];

pub struct Tools {
    pub(crate) uv: Uv,
    pub(crate) offline: bool,
    _fetched_python: Option<TempDir>,
}

impl Tools {
    /// Neither is taken from the folder `project`.
    pub fn find(host: &LiveHost, project: &Path, offline: bool, progress: &dyn Progress) -> Result<Self, SetupError> {
        let (python, fetched) = match pythons::any(host, project) {
            Some(python) => (python.executable.to_path_buf(), None),
            None => {
                progress.step("fetching a Python for uv, since this machine has none");
                let folder = tempfile::tempdir()?;
                (
                    NewEnvironment::fetch_python(host, folder.path(), &Version::new(&STAND_BY), offline, progress)?,
                    Some(folder),
                )
            }
        };
        Ok(Self { uv: Uv::find(host, &python, offline, progress)?, offline, _fetched_python: fetched })
    }
}
