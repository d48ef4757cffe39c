//! Prints the moves for the failure on standard input, with the time and the downloads that finding them took.
//!
//! `scripts/benchmark` runs it: `examine PYTHON < traceback`.

use std::time::Instant;

use cudamend_core::host::LiveHost;
use cudamend_drift::Examiner;

fn main() -> std::io::Result<()> {
    let python =
        std::env::args_os().nth(1).ok_or_else(|| std::io::Error::other("usage: examine PYTHON < traceback"))?;
    let (host, output, start) = (LiveHost::current(), std::io::read_to_string(std::io::stdin())?, Instant::now());
    let examiner = Examiner::new(&host, python.as_ref(), false);
    let verdict = examiner.examine_output(&output);
    for found in &verdict.moves {
        println!("{:?}: {}: {}", found.basis, cudamend_core::listed(&found.requirements), found.reason);
    }
    println!("otherwise: {}", verdict.cause);
    println!("{:.1} s, {:.1} MB", start.elapsed().as_secs_f64(), examiner.downloaded_bytes() as f64 / 1e6);
    Ok(())
}
