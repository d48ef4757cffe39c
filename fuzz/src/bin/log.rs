//! A log, through every signature and cure.

#![no_main]

use std::io::{self, Read};

const SECRET: &str = "zq9zq9zq9zq9";

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let secret = format!(" https://reader:{SECRET}@index.example/simple ");
    // The fuzzer learns the secret from the comparison below, and may write it anywhere by itself.
    let holds_secret = String::from_utf8_lossy(log).contains("q9");
    // One input in 64 lies in the middle of a long log, where only the sieve finds it.
    let padding = || io::repeat(b'\n').take(if log.len().is_multiple_of(64) { 280_000 } else { 0 });
    let input = padding().chain(log).chain(secret.as_bytes()).chain(padding());
    let Ok(explanation) = cudamend_explain::explain(input) else { return };
    for finding in explanation.into_findings() {
        for evidence in &finding.evidence {
            assert!(!evidence.text.contains(char::is_control), "{finding:?}");
            assert!(holds_secret || !evidence.text.contains(SECRET), "{finding:?}");
        }
    }
});
