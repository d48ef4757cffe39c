//! uv's account of why a request has no solution.

use std::fmt;

use cudamend_core::requirement::{parse_requirement, range_of};

use crate::Limit;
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
        self.dependencies().into_iter().filter(|(of, _)| *of == package).map(|(_, needed)| needed).collect()
    }

    /// Whether another package's requirement on `package` takes part.
    pub fn is_needed(&self, package: &str) -> bool {
        self.dependencies().into_iter().any(|(of, needed)| needed == package && of != ASKER)
    }

    fn words(&self) -> Vec<&str> {
        // A marker in braces has spaces of its own.
        let mut is_in_marker = false;
        let ends_word = |c: char| {
            is_in_marker = c == '{' || (is_in_marker && c != '}');
            c.is_whitespace() && !is_in_marker
        };
        self.reasoning().split(ends_word).filter(|word| !word.is_empty()).collect()
    }

    /// The packages' limits that take part. uv states the declared ones before those that it derives.
    pub fn limits(&self) -> Vec<Limit> {
        let (words, mut limits) = (self.words(), Vec::<Limit>::new());
        let is_verb =
            |at: usize| words.get(at).is_some_and(|it| it.starts_with("depend")) && words.get(at + 1) == Some(&"on");
        for verb in (1..words.len()).filter(|&at| is_verb(at) && name_in(words[at - 1]) != ASKER) {
            let mut continues = false;
            for at in (verb + 2..words.len()).take_while(|&at| !is_verb(at + 1) && !words[at - 1].ends_with([',', '.']))
            {
                let word = words[at].trim_end_matches([',', '.']);
                let unmarked = word.split(['{', '}']).step_by(2).collect::<String>();
                let requirement = parse_requirement(&unmarked).filter(|it| !range_of(it).is_empty());
                match (&requirement, limits.last_mut().filter(|_| continues)) {
                    (Some(requirement), Some(last)) => last.ranges.push(range_of(requirement)),
                    (Some(requirement), None) => limits.push(Limit::new(name_in(words[verb - 1]), requirement)),
                    (None, _) => {}
                }
                // The ranges after "one of:" follow each other with no word between them.
                continues = requirement.is_some();
            }
        }
        limits
    }

    /// Each "A depends on B", also where uv has joined two as "A depends on B and C".
    fn dependencies(&self) -> Vec<(&str, &str)> {
        let (words, mut pairs) = (self.words(), Vec::new());
        for at in (1..words.len()).filter(|&at| words[at].starts_with("depend") && words.get(at + 1) == Some(&"on")) {
            let rest = words[at + 2..].strip_prefix(&["one", "of:"]).unwrap_or(&words[at + 2..]);
            let second = rest.get(2).filter(|_| {
                rest[1] == "and"
                    && !rest[0].ends_with(',')
                    && rest.get(3).is_none_or(|word| !word.starts_with("depend"))
            });
            let needed = rest.first().into_iter().chain(second).filter(|word| !word.starts_with("Python"));
            pairs.extend(needed.map(|needed| (name_in(words[at - 1]), name_in(needed))));
        }
        pairs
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packages_of_a_conflict_are_read_with_their_parts_in_it() {
        let conflict = Conflict::new(
            "error: No solution found when resolving dependencies
  cause: Because a==1 depends on b{os_name == 'posix'}>=2 and c>=3, and all versions of d depend on e<2, and f>=4 depends on Python>=3.10, we can conclude that your requirements are unsatisfiable.

hint: `b` was filtered by `exclude-newer` to only include packages uploaded before 2021-06-01T00:00:00Z.
hint: You require CPython 3.9 (`cp39`), but we only found wheels for `g` (v1) with the following Python ABI tags: `cp38`",
        );
        assert_eq!((conflict.needed_by("a"), conflict.needed_by("d")), (vec!["b", "c"], vec!["e"]));
        assert_eq!((conflict.too_new(), conflict.without_files()), (vec!["b"], vec!["g", "f"]));
        assert!(conflict.names("e") && !conflict.names("g") && !conflict.to_string().contains("exclude-newer"));
    }

    #[test]
    fn a_limit_is_read_with_its_extras_and_all_its_ranges() {
        let conflict = Conflict::new(
            "error: No solution found when resolving dependencies
  cause: Because a==1.4 depends on one of:
             b[http]>=2,<3
             b[http]>3
         and b==3, we can conclude that a==1.4 cannot be used.
         And because c[x]==1 depends on d{os_name == 'posix'}<2 and the-project depends on a==1.4, we can conclude that your requirements are unsatisfiable.",
        );
        let (limits, three) = (conflict.limits(), "3".parse().unwrap());
        let words: Vec<_> = limits.iter().map(|it| format!("{} {} {}", it.by, it.on, it.in_words())).collect();
        assert_eq!(words, ["a b >=2,<3 or >3", "a b ==3", "c d <2"]);
        assert_eq!(limits[0].extras, ["http"]);
        assert_eq!(limits[0].range_above(&three).unwrap().to_string(), ">3");
        assert_eq!(limits[2].range_above(&three), None);
    }
}
