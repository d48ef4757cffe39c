//! Writes `DISTRIBUTION.jsonl` beside each `package.toml` again, from the user's index. Arguments name packages; the
//! default is all. `scripts/releases` runs it.

use std::io;

use cudamend_core::host::LiveHost;
use cudamend_packages::known;
use cudamend_refresh::{table, users_index};

const KNOWN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cudamend-packages/src/known");

fn main() -> io::Result<()> {
    let index = users_index(&LiveHost::current(), "python3".as_ref(), false)?;
    let named =
        |name: String| known::package(&name).ok_or_else(|| io::Error::other(format!("no folder is named {name}")));
    let named = std::env::args().skip(1).map(named).collect::<io::Result<Vec<_>>>()?;
    for package in if named.is_empty() { known::all().iter().collect() } else { named } {
        for distribution in package.distributions() {
            let releases = table(&index, package, distribution, |_| true)?;
            let lines = releases.iter().map(|release| Ok(serde_json::to_string(release)? + "\n"));
            let text = lines.collect::<io::Result<String>>()?;
            std::fs::write(format!("{KNOWN}/{}/{distribution}.jsonl", package.name), text)?;
            eprintln!("{distribution}: {} releases", releases.len());
        }
    }
    Ok(())
}
