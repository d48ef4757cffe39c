//! A project's files, read into requirements with their positions, and edited in their own idiom.
//! Nothing of a project is run, and nothing is written: an edit is returned as new content.
//! No package is special here; what a version means for a GPU is judged elsewhere.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod date;
mod edit;
mod error;
mod model;
mod names;
mod providers;
mod python;
mod read;
mod source;
mod survey;
mod walk;

pub use date::{DateBasis, ProjectDate, date_of};
pub use edit::{EditError, NewIndex, Pin, Revision};
pub use error::ReadError;
pub use model::{
    FileEdit, Hunk, Image, Index, IndexKind, IndexStrategy, Lock, Locked, Manager, Need, Origin, Parts, Project,
    PythonLimit, Step, Tool, Unread, WheelName,
};
pub use providers::{Provider, is_published_package, provider_of};
pub use read::{SOURCES_ONLY, TOOLKIT_FILE, entry_files, expand_variables, pinned_toolkit, respelt, root_of};
pub use source::Written;
pub use survey::{Import, Script, Survey, survey};
