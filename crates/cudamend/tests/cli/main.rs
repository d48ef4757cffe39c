//! Tests of the real program, run as a user runs it. They are one binary, since linking each would take long.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

mod conda;
mod explain;
mod interruptions;
mod layers;
mod looking;
mod mcp;
mod notebook;
mod numba;
mod outputs;
mod plan;
mod port;
mod processes;
mod project;
mod refresh;
mod repair;
mod sample;
mod snapshot;
mod support;
mod toolkit;
mod usage;
