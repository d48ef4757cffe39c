//! What cudamend knows of each package, one folder each under `known/`, and the reading of a machine with that knowledge.
//!
//! This crate is internal to cudamend: its API may change in any release.

pub mod add_ons;
pub mod builds;
pub mod files;
mod gather;
pub mod known;
mod native;
mod neighbours;
mod nvcc;
mod order;
pub mod package;
mod read_ahead;
pub mod releases;
mod replay_all;
pub mod tables;
mod ties;

pub use gather::{InventoryError, Subject, gather};
