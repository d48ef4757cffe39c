//! Has uv resolve a [`ResolveRequest`], and install the result into a staging folder. It knows nothing of GPUs or projects.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod conflict;
mod error;
mod git;
mod installed;
mod limit;
mod locate;
mod lock;
mod request;
mod uv;

pub use conflict::Conflict;
pub use error::InstallerError;
pub use git::GitAddress;
pub use installed::InstalledRelease;
pub use limit::Limit;
pub use lock::{ResolvedPackage, ResolvedSet};
pub use request::{Index, IndexRole, Metadata, Preference, ResolveRequest};
pub use uv::{Answer, Uv};
