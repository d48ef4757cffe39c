//! Shared types, the interface to the machine, and the formats on disk. Knows no diagnostic rule.
//!
//! This crate is internal to cudamend: its API may change in any release.

pub mod child;
mod code;
pub mod cuda;
mod finding;
pub mod formats;
pub mod gpus;
pub mod host;
pub mod install;
mod library;
mod lock;
pub mod metadata;
mod path;
mod platform;
pub mod requirement;
mod secret;
pub mod shell;
mod variables;
mod version;

pub use code::Code;
pub use finding::{Evidence, Finding, Location, Purpose, Remedy, Severity};
pub use host::Host;
pub use library::{Component, LibraryName};
pub use lock::FolderLock;
pub use path::HostPath;
pub use platform::{Arch, Os, Platform};
pub use secret::{has_secrets, without_secrets};
pub use variables::Variables;
pub use version::{Capability, CudaVersion, ParseError, Version};

/// Reads a table that is compiled in. The tests read each one, so this cannot fail for a user.
pub fn table<T: serde::de::DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("a built-in table is valid")
}

/// Joins words as prose does: "a, b and c".
pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let words: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match words.split_last() {
        None => String::new(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

/// Drops repeats, keeping the first of each.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// A dotted name and each shorter start of it: `a.b.c`, `a.b` and `a`.
pub fn enclosing(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0))
}

/// The results are in the order of the items. The threads may outnumber the cores, since most such work waits for a server.
pub fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    const THREADS: usize = 8;
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let pending = std::sync::Mutex::new(items.iter().zip(&mut results));
    std::thread::scope(|scope| {
        for _ in 0..THREADS.min(items.len()) {
            scope.spawn(|| {
                let jobs = std::iter::from_fn(|| pending.lock().ok()?.next());
                jobs.for_each(|(item, result)| *result = Some(work(item)));
            });
        }
    });
    results.into_iter().flatten().collect()
}

/// A size as people say it: "340 MB", "1.2 GB".
pub fn size_in_words(bytes: u64) -> String {
    match bytes {
        0..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        1_000_000..1_000_000_000 => format!("{} MB", bytes / 1_000_000),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}
