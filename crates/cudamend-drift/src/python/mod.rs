//! What a tree of Python sources offers, read without running it.

mod lazy;
mod outline;
mod reader;

use std::collections::BTreeSet;
use std::io;

pub use self::reader::{Definition, Interface, Presence, Reader};

/// Sources by their paths from an entry of `sys.path`, with `/` between folders.
pub trait Files {
    /// The names in a folder: none where it does not exist.
    fn list(&self, folder: &str) -> Vec<String>;
    fn read(&self, path: &str) -> io::Result<Vec<u8>>;
}

/// The top-level modules that a file imports when it is loaded. A relative import gives an empty name.
pub fn imports_in(source: &str) -> BTreeSet<String> {
    outline::Outline::of(source, "", false).imports
}

#[cfg(test)]
mod tests;
