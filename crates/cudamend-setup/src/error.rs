//! Why a project has no plan.

use cudamend_diagnosis::project::Mending;
use cudamend_installer::{Conflict, InstallerError};
use cudamend_plan::Impasse;
use cudamend_repair::RepairError;

#[derive(thiserror::Error)]
pub enum SetupError {
    /// No builds suit the machine and each other.
    #[error("{}", .0.summary)]
    Impasse(Impasse),
    /// The nearest builds leave errors.
    #[error("no combination of versions fixes these errors")]
    ErrorsRemain(Box<Mending>),
    #[error("uv finds no set that meets the requirements:\n{0}")]
    NoSolution(Conflict),
    /// The project says something that cannot be honoured.
    #[error("{0}")]
    Declined(String),
    #[error(transparent)]
    Installer(#[from] InstallerError),
    #[error(transparent)]
    Repair(#[from] RepairError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl std::fmt::Debug for SetupError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, formatter)
    }
}

impl From<SetupError> for RepairError {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Repair(error) => error,
            error if error.is_answer() => Self::Declined(error.to_string()),
            error => std::io::Error::other(error.to_string()).into(),
        }
    }
}

impl SetupError {
    /// Whether this is an answer about the project, as opposed to a failure of cudamend's own.
    pub fn is_answer(&self) -> bool {
        match self {
            Self::Installer(error) => !matches!(error, InstallerError::Io(_) | InstallerError::BadLock(_)),
            Self::Repair(error) => matches!(error, RepairError::Declined(_) | RepairError::NotAgreed),
            Self::Io(_) => false,
            _ => true,
        }
    }

    /// Whether uv could not be asked, or could not reach an index.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Installer(_)) || matches!(self, Self::NoSolution(conflict) if conflict.is_inconclusive())
    }
}
