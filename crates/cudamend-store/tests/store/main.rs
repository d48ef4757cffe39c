//! The store against mirrors on loopback. The archives are stand-ins with the layout of NVIDIA's, and the manifests
//! have the format of NVIDIA's.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic")]

mod archives;
mod files;
mod frozen;
mod mirror;
mod samples;
mod support;
mod upkeep;
mod wheels;
