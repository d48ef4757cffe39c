//! Making a project's environment: from a Python on the machine, or else from one that conda-forge has.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cudamend_core::formats::store::user_store;
use cudamend_core::host::LiveHost;
use cudamend_core::install::Install;
use cudamend_core::requirement::range_of;
use cudamend_core::{FolderLock, HostPath, Version, child, listed};
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::python::interpreter_in;
use cudamend_packages::known;
use cudamend_store::{CondaOffer, CondaRequest, Progress, Store};

use crate::{PlanItem, RepairError, conda};

const TIME_LIMIT: Duration = Duration::from_secs(300);
/// In an environment while it is being made: a lock for other runs, and a mark that outlives an interruption.
const MAKING: &str = ".cudamend-making";
const MARK: &str = "unfinished";
/// Where a fetched Python lies in the environment that is made from it, so that the two go together.
const OWN_PYTHON: &str = "python";

pub struct NewEnvironment {
    prefix: PathBuf,
    base: Base,
}

enum Base {
    Installed(HostPath, Version),
    /// A tar file of the Python that was fetched for another environment.
    Archive(PathBuf),
    /// With `is_whole`, conda's packages are the environment. Without, they are the Python that it is made from.
    Conda {
        store: Box<Store>,
        offer: CondaOffer,
        is_whole: bool,
    },
}

fn make_venv(host: &LiveHost, uv: Option<&Path>, base: &Path, prefix: &Path) -> Result<(), RepairError> {
    let mut command = host.command(uv.unwrap_or(base));
    match uv {
        Some(_) => command.args(["venv", "--no-project", "--no-config", "--allow-existing", "--python"]).arg(base),
        None => command.args(["-I", "-m", "venv", "--without-pip"]),
    };
    let outcome = child::run(command.arg(prefix).current_dir(std::env::temp_dir()), TIME_LIMIT)?;
    let failure = || format!("{} could not make an environment:\n{}", base.display(), outcome.last_lines(8));
    outcome.succeeded().then_some(()).ok_or_else(|| RepairError::Declined(failure()))
}

impl NewEnvironment {
    pub fn from_python(prefix: PathBuf, python: &Python) -> Self {
        Self { prefix, base: Base::Installed(python.executable.clone(), python.version.clone()) }
    }

    pub fn from_archive(prefix: PathBuf, archive: PathBuf) -> Self {
        Self { prefix, base: Base::Archive(archive) }
    }

    /// Whether the environment at `prefix` holds a Python that was fetched for it.
    pub fn has_own_python(prefix: &Path) -> bool {
        prefix.join(OWN_PYTHON).join("conda-meta").is_dir()
    }

    /// Writes that Python as a tar file, for [`Self::from_archive`].
    pub fn archive_python(prefix: &Path, file: impl std::io::Write) -> std::io::Result<()> {
        let mut archive = tar::Builder::new(file);
        archive.follow_symlinks(false);
        archive.append_dir_all(OWN_PYTHON, prefix.join(OWN_PYTHON))?;
        archive.finish()
    }

    /// With `packages` it is a conda environment, and what those bring suits the `wheels` that will follow.
    pub fn from_conda(
        host: &LiveHost,
        prefix: PathBuf,
        python: &Version,
        packages: &[String],
        wheels: &[Install],
        offline: bool,
    ) -> Result<Self, RepairError> {
        let store = Store::new(user_store(host).unwrap_or_default().to_path_buf(), offline, None);
        let is_whole = !packages.is_empty();
        let folder = if is_whole { prefix.clone() } else { prefix.join(OWN_PYTHON) };
        let limit = |wheel: &Install| match known::package(wheel.name()).filter(|package| !package.is_ordinary()) {
            // conda's own build would take the place of the one that was chosen for the GPU.
            Some(package) => format!("{} <0", package.conda.as_ref().map_or(wheel.name(), |conda| &conda.name)),
            None => format!("{} {}", wheel.name(), range_of(&wheel.requirement).to_string().replace(' ', "")),
        };
        let request = CondaRequest {
            prefix: &folder,
            specifications: &[format!("python={python}"), "pip".to_owned()],
            wishes: packages,
            limits: &wheels.iter().map(limit).collect::<Vec<_>>(),
            keeps_versions: false,
            driver_level: None,
        };
        let offer = store.offer_conda(host, &request)?;
        Ok(Self { prefix, base: Base::Conda { store: Box::new(store), offer, is_whole } })
    }

    /// Puts conda-forge's Python into `folder`, and gives its interpreter.
    pub fn fetch_python(
        host: &LiveHost,
        folder: &Path,
        python: &Version,
        offline: bool,
        progress: &dyn Progress,
    ) -> Result<PathBuf, RepairError> {
        let own = folder.join(OWN_PYTHON);
        if let Base::Conda { store, offer, .. } =
            Self::from_conda(host, folder.to_owned(), python, &[], &[], offline)?.base
        {
            let scratch = tempfile::tempdir_in(folder)?;
            fs_err::rename(store.stage_conda(&offer, scratch.path(), progress)?, &own)?;
        }
        Ok(interpreter_in(host, &own.into()).ok_or(RepairError::NoPython)?.to_path_buf())
    }

    /// The conda packages that it will lack.
    pub fn left_out(&self) -> &[String] {
        if let Base::Conda { offer, .. } = &self.base { &offer.left_out } else { &[] }
    }

    pub fn actions(&self) -> Vec<PlanItem> {
        let start = format!("makes the environment {}", self.prefix.display());
        match &self.base {
            Base::Installed(python, version) => {
                vec![PlanItem::local(format!("{start} from Python {version}, {python}"))]
            }
            Base::Archive(archive) => {
                vec![PlanItem::local(format!("{start} from the Python in {}", archive.display()))]
            }
            Base::Conda { offer, .. } => {
                let action = conda::action(offer);
                let leaving =
                    format!("leaves out {}, which conda's channels lack for this set", listed(&offer.left_out));
                let leaving = (!offer.left_out.is_empty()).then(|| PlanItem::local(leaving));
                [PlanItem { summary: format!("{start}, and {}", action.summary), ..action }]
                    .into_iter()
                    .chain(leaving)
                    .collect()
            }
        }
    }

    /// Whether there is nothing at `prefix`, or only what an interrupted run has left.
    pub fn is_vacant(prefix: &Path) -> bool {
        let is_ours = |entry: std::io::Result<std::fs::DirEntry>| entry.is_ok_and(|it| it.file_name() == MAKING);
        prefix.symlink_metadata().is_err()
            || prefix.join(MAKING).join(MARK).is_file()
            || prefix.read_dir().is_ok_and(|mut entries| entries.all(is_ours))
    }

    /// Says whether this run made it, since another may have done so meanwhile.
    pub fn make(&self, host: &LiveHost, uv: Option<&Path>, progress: &dyn Progress) -> Result<bool, RepairError> {
        let on_wait = || progress.step("waiting for another cudamend that is making this environment");
        let folder = self.prefix.join(MAKING);
        let _lock = FolderLock::acquire(&folder, &on_wait)?;
        if !Self::is_vacant(&self.prefix) {
            return Ok(false);
        }
        fs_err::write(folder.join(MARK), "")?;
        progress.step(&format!("making {}", self.prefix.display()));
        let scratch = folder.join("staging");
        let _ = std::fs::remove_dir_all(&scratch);
        fs_err::create_dir(&scratch)?;
        match &self.base {
            Base::Installed(python, _) => make_venv(host, uv, python, &self.prefix)?,
            Base::Archive(archive) => {
                tar::Archive::new(fs_err::File::open(archive)?).unpack(&scratch)?;
                self.move_in(host, uv, &scratch.join(OWN_PYTHON), false, &scratch)?;
            }
            Base::Conda { store, offer, is_whole } => {
                self.move_in(host, uv, &store.stage_conda(offer, &scratch, progress)?, *is_whole, &scratch)?;
            }
        }
        fs_err::remove_dir_all(scratch)?;
        Ok(fs_err::remove_file(folder.join(MARK)).map(|()| true)?)
    }

    /// Moves conda's packages into place. What an interrupted run has left in the way goes to `scratch`.
    fn move_in(
        &self,
        host: &LiveHost,
        uv: Option<&Path>,
        tree: &Path,
        is_whole: bool,
        scratch: &Path,
    ) -> Result<(), RepairError> {
        let replace = |from: &Path, name: &std::ffi::OsStr| {
            let _ = std::fs::rename(self.prefix.join(name), scratch.join(format!("former-{}", name.display())));
            fs_err::rename(from, self.prefix.join(name))
        };
        if is_whole {
            for entry in fs_err::read_dir(tree)? {
                let entry = entry?;
                replace(&entry.path(), &entry.file_name())?;
            }
            return Ok(fs_err::write(self.prefix.join(".gitignore"), "*\n")?);
        }
        replace(tree, OWN_PYTHON.as_ref())?;
        let python = interpreter_in(host, &self.prefix.join(OWN_PYTHON).into()).ok_or(RepairError::NoPython)?;
        make_venv(host, uv, &python, &self.prefix)
    }
}
