//! A package's RECORD, once some of its files have been replaced.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cudamend_inventory::read::packages::record_fields;

/// A RECORD with the hashes and sizes of these files, which may be new.
pub fn record_with(old: &str, mut files: BTreeMap<&str, &[u8]>) -> String {
    let newline = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let row = |path: &str, content: &[u8]| {
        let path =
            if path.contains([',', '"']) { format!("\"{}\"", path.replace('"', "\"\"")) } else { path.to_owned() };
        format!(
            "{path},sha256={},{}{newline}",
            URL_SAFE_NO_PAD.encode(cudamend_store::sha256_of(content)),
            content.len()
        )
    };
    let mut record = String::new();
    for line in old.lines() {
        match record_fields(line).and_then(|(path, ..)| files.remove_entry(path.as_str())) {
            Some((path, content)) => record += &row(path, content),
            None => record.extend([line, newline]),
        }
    }
    record.extend(files.into_iter().map(|(path, content)| row(path, content)));
    record
}
