//! A project's way from its files to an environment in which it is proved. [`Resolver`] has uv resolve the project as of
//! its date, and moves what the GPU forces. [`Setup`] installs that plan, proves it, and mends what fails.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod date;
mod error;
mod install;
mod plan;
pub mod pythons;
mod resolve;
mod source;
mod tools;

pub use date::{AsOf, Dating};
pub use error::SetupError;
pub use install::{
    Destination, Failure, Kernel, Outcome, ProjectProof, Proposed, Registration, Restoration, Restored, SavedSet, Setup,
};
pub use plan::{Package, Plan};
pub use resolve::{Installed, Resolver, imply_requirements};
pub use tools::Tools;
