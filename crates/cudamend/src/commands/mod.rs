//! One file for each command: its `Args`, its JSON `Document` if it has one, and `run`.

pub mod check;
pub mod clean;
pub mod completions;
pub mod diff;
pub mod env;
pub mod explain;
pub mod fix;
pub mod history;
pub mod install;
pub mod mcp;
pub mod notebook;
pub mod plan;
pub mod port;
pub mod probe;
pub mod project;
pub mod refresh;
pub mod run;
pub mod snapshot;
pub mod toolkit;
pub mod undo;
pub mod verify;
pub mod why;
