//! The IPython kernel that has called this process through `%cudamend`, if one has.

use std::borrow::Cow;
use std::sync::OnceLock;

use cudamend_core::host::LiveHost;
use cudamend_core::{Host, HostPath};

static PYTHON: OnceLock<HostPath> = OnceLock::new();

/// The commands that reports suggest, and that work as a magic.
const MAGICS: [&str; 12] =
    ["check", "why", "fix", "install", "port", "undo", "history", "clean", "verify", "toolkit", "run", "plan"];

pub fn set_caller(python: HostPath) {
    PYTHON.get_or_init(|| python);
}

pub fn is_caller() -> bool {
    PYTHON.get().is_some()
}

/// The machine as the kernel sees it, and its interpreter. This also finds the kernel behind `!cudamend`.
pub fn find() -> Option<(LiveHost, HostPath)> {
    let ancestor = LiveHost::of_notebook_kernel();
    let Some(python) = PYTHON.get() else { return ancestor };
    let mut host = ancestor.map_or_else(LiveHost::current, |(host, _)| host);
    // A kernel's environment is seldom activated, so its `python` and `uv` may not be on PATH.
    let mut variables = host.variables().clone();
    variables.add_to_list("PATH", &python.folder(), true);
    host.set_variable("PATH", variables.raw("PATH")?.as_ref());
    Some((host, python.clone()))
}

/// In a cell, turns each suggested `cudamend COMMAND` into the magic `%cudamend COMMAND`.
pub fn with_magics(text: &str) -> Cow<'_, str> {
    if !is_caller() {
        return text.into();
    }
    let mut spelt = text.to_owned();
    for (at, name) in text.rmatch_indices("cudamend ") {
        let command = text[at + name.len()..].split([' ', '`']).next().unwrap_or_default();
        let starts_line = at == 0 || text[..at].ends_with('`') || text[..at].ends_with(": ");
        if starts_line && MAGICS.contains(&command) {
            spelt.insert(at, '%');
        }
    }
    spelt.into()
}
