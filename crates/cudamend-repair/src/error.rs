//! Why a repair or an undo could not be carried out.

use std::io;
use std::path::PathBuf;

use cudamend_core::formats::FormatError;
use cudamend_core::listed;
use cudamend_packages::InventoryError;
use cudamend_store::{StoreError, with_advice};

#[derive(Debug, thiserror::Error)]
pub enum RepairError {
    #[error(transparent)]
    Inventory(#[from] InventoryError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Io(io::Error),
    #[error("neither uv nor pip was found to fetch wheels with; install one of them")]
    NoInstaller,
    #[error("no Python environment was found: name one with --python")]
    NoPython,
    #[error("{} is outside the environment, and cudamend changes nothing there", .0.display())]
    Outside(PathBuf),
    #[error("{} is not valid UTF-8, so the start-up hook cannot name it; rename it, or choose another --store", .0.display())]
    NotText(PathBuf),
    /// The change cannot be had, or would do harm. That is an answer, and no failure of cudamend's.
    #[error("{0}")]
    Declined(String),
    #[error("a further step was needed, and was not agreed to")]
    NotAgreed,
    #[error("another program changed {} meanwhile; run cudamend again once that has finished", .0.display())]
    Meanwhile(PathBuf),
    #[error("nothing was undone, since {0}; {advice}", advice = .0.advice())]
    Hindered(#[from] Hindrance),
    #[error("repair {0} can no longer be undone: `cudamend clean` removed the files that it had set aside")]
    Permanent(u32),
    #[error("{cause}; the repair was not taken back, since {hindrance}. `cudamend check` says how things stand")]
    Overtaken { cause: String, hindrance: Hindrance },
    #[error("{cause}; rolling back then failed too ({rollback}), and the next `cudamend fix` or `undo` will finish it")]
    Stranded { cause: String, rollback: Box<RepairError> },
}

/// Why taking a repair back would lose or spoil something.
#[derive(Debug, thiserror::Error)]
pub enum Hindrance {
    #[error("these have changed after the repair: {}", shortened(.0))]
    Changed(Vec<PathBuf>),
    #[error("the backups of these files are gone or damaged: {}", shortened(.0))]
    BackupsLost(Vec<PathBuf>),
    #[error("packages that were installed after the repair rely on it: {}", listed(.0))]
    NeededSince(Vec<String>),
}

impl Hindrance {
    fn advice(&self) -> &'static str {
        match self {
            Self::Changed(_) => "take your changes back or move those files away first",
            Self::BackupsLost(_) => "reinstall the previous versions yourself; `cudamend history` lists them",
            Self::NeededSince(_) => "uninstall those first",
        }
    }
}

fn shortened(paths: &[PathBuf]) -> String {
    let more = paths.len().checked_sub(5).filter(|&more| more > 0).map(|more| format!("{more} more"));
    listed(paths.iter().take(5).map(|path| path.display().to_string()).chain(more))
}

impl From<io::Error> for RepairError {
    fn from(error: io::Error) -> Self {
        Self::Io(with_advice(error))
    }
}
