//! How a status's text is looked for. The build script uses this file too.

/// Whether a text is rare enough to count without the words that a library puts before it.
pub fn speaks_for_itself(text: &str) -> bool {
    text.split(' ').count() >= 6 || text.contains("CUDA") || text.contains("PTX")
}

pub fn pattern(before: &str, text: &str) -> String {
    format!("{}{}", if speaks_for_itself(text) { "" } else { before }, regex_syntax::escape(text))
}
