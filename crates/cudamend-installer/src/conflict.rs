//! uv's account of why a request has no solution.

use std::fmt;

use crate::request::ASKER;

#[derive(Clone, Debug)]
pub struct Conflict {
    /// As uv prints it, with secrets masked.
    text: String,
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-'
}

/// The name at the start of a requirement.
fn name_in(word: &str) -> &str {
    word.split(|c| !is_in_name(c)).next().unwrap_or_default()
}

impl Conflict {
    pub(crate) fn new(output: &str) -> Self {
        let lines = output.lines().skip_while(|line| !line.contains("No solution found")).skip(1);
        Self { text: lines.map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n") }
    }

    fn reasoning(&self) -> &str {
        self.text.split("\nhint:").next().unwrap_or_default()
    }

    /// Whether a package takes part.
    pub fn names(&self, package: &str) -> bool {
        self.reasoning().split(|c| !is_in_name(c)).any(|word| word == package)
    }

    /// The packages of which a release after the date would have done.
    pub fn too_new(&self) -> Vec<&str> {
        let hints = self.text.lines().filter(|line| line.contains("was filtered by `exclude-newer"));
        hints.filter_map(|hint| hint.split('`').nth(1)).collect()
    }

    /// The packages that have no file for this Python or this platform.
    pub fn without_files(&self) -> Vec<&str> {
        let hints = self.text.lines().filter_map(|line| line.strip_prefix("hint:"));
        let markers = ["only found wheels for `", "Wheels are available for `"];
        let hinted = hints.filter_map(|hint| markers.iter().find_map(|it| hint.split_once(it)?.1.split('`').next()));
        let for_other_python = self
            .reasoning()
            .match_indices(" depends on Python")
            .filter_map(|(at, _)| self.reasoning()[..at].rsplit(' ').next().map(name_in));
        cudamend_core::distinct(hinted.chain(for_other_python))
    }

    /// The packages that were to come as wheels, and have none that would do.
    pub fn barred_from_building(&self) -> Vec<&str> {
        self.text.split("Wheels are required for `").skip(1).filter_map(|rest| rest.split('`').next()).collect()
    }

    /// The packages that take part as dependencies of `package`.
    pub fn needed_by(&self, package: &str) -> Vec<&str> {
        // A marker in braces has spaces of its own.
        let mut is_in_marker = false;
        let ends_word = |c: char| {
            is_in_marker = c == '{' || (is_in_marker && c != '}');
            c.is_whitespace() && !is_in_marker
        };
        let words: Vec<_> = self.reasoning().split(ends_word).filter(|word| !word.is_empty()).collect();
        let stated = words.windows(4).filter(|words| name_in(words[0]) == package && words[1..3] == ["depends", "on"]);
        stated.map(|words| name_in(words[3])).collect()
    }

    /// Whether the answer may be different with the network, or with credentials.
    pub fn is_inconclusive(&self) -> bool {
        ["could not be queried", "returned a 40", "network was disabled"].iter().any(|sign| self.text.contains(sign))
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advises_a_flag =
            |line: &&str| line.starts_with("hint:") && (line.contains("`--") || line.contains("`exclude-"));
        let lines = self.text.lines().filter(|line| !advises_a_flag(line));
        let text = lines.map(|line| line.trim_start_matches("cause: ")).collect::<Vec<_>>().join("\n");
        formatter.write_str(&text.replace(ASKER, "the project").replace("you require", "the project asks for"))
    }
}
