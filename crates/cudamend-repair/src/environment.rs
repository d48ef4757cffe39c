//! Making a project's environment: from a Python on the machine, or else from one that conda-forge has.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cudamend_core::formats::store::user_store;
use cudamend_core::host::LiveHost;
use cudamend_core::install::Install;
use cudamend_core::requirement::range_of;
use cudamend_core::{HostPath, Version, child, listed};
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::python::interpreter_in;
use cudamend_packages::known;
use cudamend_store::{CondaOffer, CondaRequest, Progress, Store};

use crate::{Action, RepairError, conda};

const TIME_LIMIT: Duration = Duration::from_secs(300);
/// Where a fetched Python lies in the environment that is made from it, so that the two go together.
const OWN_PYTHON: &str = "python";

pub struct NewEnvironment {
    prefix: PathBuf,
    base: Base,
}

enum Base {
    Installed(HostPath, Version),
    /// With `is_whole`, conda's packages are the environment. Without, they are the Python that it is made from.
    Conda {
        store: Box<Store>,
        offer: CondaOffer,
        is_whole: bool,
    },
}

/// An environment that is removed again unless it is kept.
pub struct Made(Option<PathBuf>);

impl Made {
    pub fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(std::fs::remove_dir_all);
    }
}

fn make_venv(host: &LiveHost, base: &Path, prefix: &Path) -> Result<(), RepairError> {
    let uv = cudamend_store::find_uv(host);
    let mut command = host.command(uv.as_deref().unwrap_or(base));
    match uv {
        Some(_) => command.args(["venv", "--no-project", "--allow-existing", "--python"]).arg(base),
        None => command.args(["-m", "venv"]),
    };
    let outcome = child::run(command.arg(prefix), TIME_LIMIT)?;
    let failure = || format!("{} could not make an environment:\n{}", base.display(), outcome.last_lines(8));
    outcome.succeeded().then_some(()).ok_or_else(|| RepairError::Declined(failure()))
}

impl NewEnvironment {
    pub fn from_python(prefix: PathBuf, python: &Python) -> Self {
        Self { prefix, base: Base::Installed(python.executable.clone(), python.version.clone()) }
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

    /// The conda packages that it will lack.
    pub fn left_out(&self) -> &[String] {
        if let Base::Conda { offer, .. } = &self.base { &offer.left_out } else { &[] }
    }

    pub fn actions(&self) -> Vec<Action> {
        let start = format!("makes the environment {}", self.prefix.display());
        match &self.base {
            Base::Installed(python, version) => vec![Action::local(format!("{start} from Python {version}, {python}"))],
            Base::Conda { offer, .. } => {
                let action = conda::action(offer);
                let rest = Action::downloading("then installs the set, and first shows where from".to_owned(), None);
                let leaving =
                    format!("leaves out {}, which conda's channels lack for this set", listed(&offer.left_out));
                let leaving = (!offer.left_out.is_empty()).then(|| Action::local(leaving));
                [Action { summary: format!("{start}, and {}", action.summary), ..action }]
                    .into_iter()
                    .chain(leaving)
                    .chain([rest])
                    .collect()
            }
        }
    }

    /// Makes one like it in `folder`, if that needs no download.
    pub fn make_stand_in(&self, host: &LiveHost, folder: &Path) -> Result<bool, RepairError> {
        match &self.base {
            Base::Installed(python, _) => make_venv(host, python, folder).map(|()| true),
            Base::Conda { .. } => Ok(false),
        }
    }

    pub fn make(&self, host: &LiveHost, progress: &dyn Progress) -> Result<Made, RepairError> {
        // This fails if anything is there, so what `Made` removes is ours.
        fs_err::create_dir(&self.prefix)?;
        let made = Made(Some(self.prefix.clone()));
        let (store, offer, is_whole) = match &self.base {
            Base::Installed(python, _) => return make_venv(host, python, &self.prefix).map(|()| made),
            Base::Conda { store, offer, is_whole } => (store, offer, *is_whole),
        };
        let scratch = tempfile::tempdir_in(&self.prefix)?;
        let tree = store.stage_conda(offer, scratch.path(), progress)?;
        if is_whole {
            for entry in fs_err::read_dir(&tree)? {
                let name = entry?.file_name();
                fs_err::rename(tree.join(&name), self.prefix.join(&name))?;
            }
            fs_err::write(self.prefix.join(".gitignore"), "*\n")?;
        } else {
            let own = self.prefix.join(OWN_PYTHON);
            fs_err::rename(&tree, &own)?;
            make_venv(host, &interpreter_in(host, &own.into()).ok_or(RepairError::NoPython)?, &self.prefix)?;
        }
        Ok(made)
    }
}
