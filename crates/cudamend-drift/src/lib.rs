//! Finds out which package has drifted from the code that uses it, and the nearest release that has not. The answer is
//! read in the releases' own files, so it holds for a package that no table knows. Changes nothing.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod cause;
mod examine;
pub mod history;
mod installed;
mod known;
mod missing;
mod python;
mod releases;
mod sought;
mod traceback;

pub use cause::Cause;
pub use cudamend_project::provider_of;
pub use examine::{Basis, Examiner, Move, Verdict};
pub use installed::{Installed, InstalledPackage};
pub use known::{follows_the_gpu, has_gpu_builds};
pub use missing::{Misfit, Missing, module_of_model_type};
pub use pep440_rs::Version;
pub use python::imports_in;
pub use traceback::{Exception, Failure, Frame};
