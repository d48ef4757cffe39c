//! Writes `data/names.txt` again from the user's index. Arguments name packages; the default is all of
//! `data/packages.txt`. `scripts/names` runs it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use cudamend_core::host::LiveHost;
use cudamend_drift::history::generate;
use cudamend_store::{IndexSettings, PackageIndex};

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/names.txt");
/// The time goes into waiting for the index.
const THREADS: usize = 6;

fn main() -> io::Result<()> {
    let settings = IndexSettings::ask(&LiveHost::current(), "python3".as_ref(), false);
    let index = PackageIndex::new(settings.ok_or_else(|| io::Error::other("this needs pip or uv"))?, false)?;
    let named: Vec<_> = std::env::args().skip(1).collect();
    let lines = include_str!("../data/packages.txt").lines().filter(|line| !line.starts_with('#'));
    let listed: Vec<Vec<_>> = lines.map(|line| line.split(' ').collect()).collect();
    let pending =
        Mutex::new(listed.iter().rev().filter(|words| named.is_empty() || named.iter().any(|it| it == words[0])));

    let old = std::fs::read_to_string(TABLE)?;
    let mut old_parts = old.trim_end_matches('\n').split("\n=");
    let heading = old_parts.next().unwrap_or_default();
    let mut parts: BTreeMap<_, _> =
        old_parts.filter_map(|part| Some((part.split(' ').next()?, format!("={part}\n")))).collect();
    let work = || {
        let next = std::iter::from_fn(|| pending.lock().ok()?.next());
        let written = next.map(|words| (words[0], generate(&index, words[0], &words[1..])));
        written
            .inspect(|(package, _)| eprintln!("{package}: {} MB so far", index.downloaded_bytes() >> 20))
            .collect::<Vec<_>>()
    };
    let outcomes =
        std::thread::scope(|scope| [(); THREADS].map(|()| scope.spawn(work)).map(|it| it.join().expect("no panic")));
    let mut failures = Vec::new();
    for (package, outcome) in outcomes.into_iter().flatten() {
        match outcome {
            Ok(part) => drop(parts.insert(package, part)),
            Err(error) => failures.push(format!("{package}: {error}")),
        }
    }
    parts.retain(|package, _| listed.iter().any(|words| words[0] == *package));
    std::fs::write(TABLE, format!("{heading}\n{}", parts.into_values().collect::<String>()))?;
    if failures.is_empty() { Ok(()) } else { Err(io::Error::other(failures.join("; "))) }
}
