//! One file's change in git's diff format. It is made of bytes, so that it applies whatever the file's encoding.

use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};

const CONTEXT_LINES: usize = 3;

/// A path as git writes it: in C's quotes where it holds a control character, a quote or a backslash.
fn spelled(path: String) -> String {
    let is_special = |c: char| c.is_ascii_control() || c == '"' || c == '\\';
    let escaped = |c: char| if is_special(c) { format!("\\{:03o}", u32::from(c)) } else { c.to_string() };
    if path.contains(is_special) { format!("\"{}\"", String::from_iter(path.chars().map(escaped))) } else { path }
}

pub fn unified(path: &str, before: Option<&[u8]>, after: &[u8]) -> Vec<u8> {
    let [old_name, new_name] = ["a", "b"].map(|side| spelled(format!("{side}/{path}")));
    let origin =
        if before.is_some() { format!("--- {old_name}") } else { "new file mode 100644\n--- /dev/null".to_owned() };
    let mut diff = format!("diff --git {old_name} {new_name}\n{origin}\n+++ {new_name}\n").into_bytes();
    let [old, new] = [before.unwrap_or_default(), after].map(|it| Vec::from_iter(it.split_inclusive(|&b| b == b'\n')));
    for hunk in group_diff_ops(capture_diff_slices(Algorithm::Myers, &old, &new), CONTEXT_LINES) {
        let Some((first, last)) = hunk.first().zip(hunk.last()) else { continue };
        let span = |start: usize, end: usize| format!("{},{}", start + usize::from(end > start), end - start);
        let removed = span(first.old_range().start, last.old_range().end);
        diff.extend(format!("@@ -{removed} +{} @@\n", span(first.new_range().start, last.new_range().end)).bytes());
        for (tag, old_range, new_range) in hunk.iter().map(|change| change.as_tag_tuple()) {
            let sides = match tag {
                DiffTag::Equal => vec![(b' ', &old[old_range])],
                _ => vec![(b'-', &old[old_range]), (b'+', &new[new_range])],
            };
            for (sign, line) in sides.into_iter().flat_map(|(sign, lines)| lines.iter().map(move |line| (sign, line))) {
                diff.push(sign);
                diff.extend_from_slice(line);
                if !line.ends_with(b"\n") {
                    diff.extend_from_slice(b"\n\\ No newline at end of file\n");
                }
            }
        }
    }
    diff
}
