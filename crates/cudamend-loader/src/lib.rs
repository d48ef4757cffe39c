//! Reads ELF, PE and fatbin files, and replays the library search of glibc and of Windows.
//! Knows nothing of Python or of any framework.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod binary;
mod elf;
pub mod fatbin;
mod glibc;
pub mod ld_cache;
mod loader;
mod pages;
mod pe;
mod process;
mod trace;
mod windows;

pub use binary::{Binary, Defect, SymbolFilter};
pub use loader::Loader;
pub use process::{ObjectId, Opened, Process, Unresolved};
pub use trace::{Place, Search, Seen, Step};
pub use windows::DllSearch;
