//! What a tree of Python sources offers, read without running it.

mod compiled;
mod lazy;
mod outline;
mod reader;
mod uses;

use std::collections::BTreeSet;
use std::io;

pub use self::outline::{Function, Outline};
pub use self::reader::{Definition, Interface, Origin, Outlines, Presence, Reader};

/// Sources by their paths from an entry of `sys.path`, with `/` between folders.
pub trait Files {
    /// The names in a folder: none where it does not exist.
    fn list(&self, folder: &str) -> Vec<String>;
    fn read(&self, path: &str) -> io::Result<Vec<u8>>;

    fn has(&self, path: &str) -> bool {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.list(folder).iter().any(|entry| entry == name)
    }
}

/// The top-level modules that a file imports when it is loaded. A relative import gives an empty name.
pub fn imports_in(source: &str) -> BTreeSet<String> {
    Outline::of(source, "", false, false).imports
}

#[cfg(test)]
mod tests;
