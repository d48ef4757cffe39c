//! The rules that judge the facts of a machine, and the advice that follows. Writes nothing.
//!
//! This crate is internal to cudamend: its API may change in any release.

pub mod action;
pub mod advice;
pub mod project;
pub mod rules;
pub mod verdict;
pub mod why;
