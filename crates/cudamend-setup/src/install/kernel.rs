//! Registering a project's environment as a Jupyter kernel.
//!
//! A journal covers only its own environment. So the kernel's specification is written there, and a copy goes into the
//! user's Jupyter folder. The specification names that copy, which `undo` removes along with it.

use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::formats::journal::Repair;
use cudamend_core::host::LiveHost;
use cudamend_core::{Host, Os};
use cudamend_inventory::facts::{Python, PythonKind};
use cudamend_repair::{PlanItem, RepairError, SetInstallation, journal_root};
use serde_json::{Value, json};

use crate::SetupError;

const FILE: &str = "kernel.json";
/// Of `metadata.cudamend` in the specification.
const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Kernel {
    /// For `jupyter --kernel`.
    pub name: String,
    /// For Jupyter's menus.
    pub title: String,
    /// The specification in the user's Jupyter folder.
    registered: PathBuf,
}

/// Where Jupyter looks for the user's kernels: `jupyter --data-dir`.
fn users_kernels(host: &LiveHost) -> Option<PathBuf> {
    let variables = host.variables();
    let usual = || match host.os() {
        Os::Linux => variables.path("XDG_DATA_HOME").or_else(|| Some(variables.home()?.join(".local/share"))),
        Os::Windows => variables.path("APPDATA"),
    };
    let folder = variables.path("JUPYTER_DATA_DIR").or_else(|| Some(usual()?.join("jupyter")))?;
    Some(host.absolute(&folder).join("kernels").to_path_buf())
}

fn read(file: &Path) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

impl Kernel {
    pub const PACKAGE: &str = "ipykernel";
    /// The kernel can start if this module loads.
    pub(super) const MODULE: &str = "ipykernel.kernelapp";

    /// Names it after the project's folder, with a number where another kernel has that name.
    pub fn choose(host: &LiveHost, project: &Path, prefix: &Path) -> Result<Self, SetupError> {
        let no_folder =
            || SetupError::Declined("there is no folder for Jupyter's kernels: set JUPYTER_DATA_DIR".into());
        let kernels = users_kernels(host).ok_or_else(no_folder)?;
        let folder = host.absolute(project).tidied().name().into_owned();
        let word = folder.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let numbered = |number: u32| {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            let name = format!("cudamend-{word}{suffix}");
            Self { registered: kernels.join(&name).join(FILE), name, title: format!("{folder}{suffix} (cudamend)") }
        };
        let is_free = |kernel: &Self| {
            let runs_here = |own: Value| own["argv"][0].as_str().is_some_and(|it| Path::new(it).starts_with(prefix));
            !kernel.registered.exists() || read(&kernel.registered).is_some_and(runs_here)
        };
        (1..u32::MAX).map(numbered).find(is_free).ok_or_else(no_folder)
    }

    pub(super) fn action(&self) -> PlanItem {
        PlanItem::local(format!("registers the Jupyter kernel \"{}\" as {}", self.title, self.registered.display()))
    }

    fn specification(&self, python: &Python) -> String {
        // Jupyter expands `$` in these values. They make `!python` and `!pip` in a cell the environment's own.
        let literal = |path: &Path| path.display().to_string().replace('$', "$$");
        let path = format!("{}{}${{PATH}}", literal(&python.executable.folder()), Os::CURRENT.list_separator());
        let mut variables = json!({ "PATH": path });
        if matches!(python.kind, PythonKind::Venv | PythonKind::Uv) {
            variables["VIRTUAL_ENV"] = literal(&python.prefix).into();
        }
        let specification = json!({
            "argv": [python.executable.to_string(), "-m", "ipykernel_launcher", "-f", "{connection_file}"],
            "display_name": self.title,
            "language": "python",
            "env": variables,
            "metadata": { "cudamend": { "format": FORMAT, "registered": self.registered.display().to_string() } },
        });
        format!("{specification:#}\n")
    }

    /// Writes the specification into the environment, as a step of the installation.
    pub(super) fn record(&self, site: &mut SetInstallation) -> Result<(), RepairError> {
        let file = journal_root(site.python()).join("share/jupyter/kernels").join(&self.name).join(FILE);
        let text = self.specification(site.python());
        if std::fs::read_to_string(&file).is_ok_and(|own| own == text) {
            return Ok(());
        }
        site.write_file(&file, &text, format!("registered the Jupyter kernel \"{}\"", self.title))
    }

    /// Makes the copy, once the installation stands. One that is there already may hold the user's edits.
    pub fn register(&self, python: &Python) -> io::Result<()> {
        if self.registered.exists() {
            return Ok(());
        }
        self.registered.parent().map(fs_err::create_dir_all).transpose()?;
        fs_err::write(&self.registered, self.specification(python))
    }
}

/// The copy of a kernel's specification that a repair has put into the user's Jupyter folder.
pub struct Registration {
    pub file: PathBuf,
    specification: Value,
}

impl Registration {
    /// This must be read before the repair is taken back.
    pub fn of(root: &Path, repair: &Repair) -> Option<Self> {
        let files = repair.steps.iter().flat_map(|step| &step.files);
        files.filter(|file| !file.existed && file.path.ends_with(FILE)).find_map(|file| {
            let specification = read(&root.join(&file.path))?;
            let own = Some(&specification["metadata"]["cudamend"]).filter(|own| own["format"] == FORMAT)?;
            Some(Self { file: own["registered"].as_str()?.into(), specification })
        })
    }

    /// Says whether the copy is gone. One that the user has edited stays.
    pub fn remove(&self) -> io::Result<bool> {
        if read(&self.file).is_some_and(|own| own == self.specification) {
            fs_err::remove_file(&self.file)?;
            let _ = self.file.parent().map(std::fs::remove_dir);
        }
        Ok(!self.file.exists())
    }
}
