//! Repairs and installs under a journal, proves the result and undoes it. Knows nothing of the terminal.
//!
//! This crate is internal to cudamend: its API may change in any release.

pub mod activation;
mod aftercare;
mod build;
mod conda;
mod copy;
mod environment;
mod error;
mod fix;
mod hook;
mod install;
mod journal;
pub mod mend;
mod needs;
pub mod port;
pub mod proof;
mod proposal;
mod recipe;
mod record;
mod session;
mod site;
mod supposed;
mod wheels;

pub use aftercare::RESTART;
pub use build::wrapper::run_as_compiler;
pub use copy::{copy_for_build, holds_cuda, source_files};
pub use environment::NewEnvironment;
pub use error::{Hindrance, RepairError};
pub use install::{InstallRequest, Provenance, SetInstallation, Wanted, modules_of, record_origin};
pub use journal::{LockedJournal, Replacement, journal_root};
pub use mend::UsersCommand;
pub use needs::is_cuda;
pub use port::port_copy;
pub use proposal::{PlanItem, Proposal};
pub use recipe::is_add_on;
pub use session::{Checkpoint, Dialogue, Fixer, Options, RepairReport, Status, planning_installer};
