//! Source text in, edits out: what outdated Python, C++ and CUDA sources need for newer packages and compilers.
//! Reads and writes no file. The rules are data, in `rules/`.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod diff;
mod native;
mod python;
mod rules;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use cudamend_core::formats::hook::StandIn;

pub use self::rules::{Rule, Versions, replacement, rules};
use self::text::Text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Python,
    /// C, C++ or CUDA.
    Native,
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "py" => Some(Self::Python),
            "c" | "cc" | "cpp" | "cxx" | "cu" | "cuh" | "h" | "hh" | "hpp" | "hxx" | "inc" | "inl" => {
                Some(Self::Native)
            }
            _ => None,
        }
    }
}

pub struct SourceFile {
    /// Relative to the project, with forward slashes.
    pub path: String,
    pub bytes: Vec<u8>,
}

/// Who the edits are for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// The sources must stand alone afterwards, and what may still work is left alone.
    Maintainer,
    /// As for a maintainer, but the code has been seen to fail, so its own version tests are not trusted.
    FailedRun,
    /// A throw-away copy, whose compilers take further flags. Headers and flags are preferred to edits.
    Build,
}

#[derive(Clone, Debug, PartialEq)]
struct Edit {
    range: Range<usize>,
    text: String,
}

impl Edit {
    fn new(range: impl Into<Range<usize>>, text: impl Into<String>) -> Self {
        Self { range: range.into(), text: text.into() }
    }

    fn insert(at: usize, text: impl Into<String>) -> Self {
        Self::new(at..at, text)
    }
}

/// One place where a rule applies.
#[derive(Debug)]
pub struct Finding {
    pub rule: &'static Rule,
    /// Counted from 1.
    pub lines: RangeInclusive<usize>,
    /// What the start-up hook can supply in place of the edits. Empty where only the edits help.
    pub stand_ins: Vec<StandIn>,
    /// The compiler flags that a build takes in place of edits.
    pub flags: &'static [String],
    edits: Vec<Edit>,
}

impl Finding {
    fn new(rule: &'static Rule, text: &Text, range: Range<usize>, edits: Vec<Edit>) -> Self {
        let lines = text.line_of(range.start)..=text.line_of(range.end);
        Self { rule, lines, stand_ins: Vec::new(), flags: &[], edits }
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Whether no edit keeps the behaviour. The rule's advice says what to do.
    pub fn needs_person(&self) -> bool {
        self.edits.is_empty() && self.flags.is_empty()
    }
}

/// A file with findings.
pub struct PortedFile<'a> {
    pub source: &'a SourceFile,
    pub findings: Vec<Finding>,
    text: Text<'a>,
}

impl PortedFile<'_> {
    /// The file with all its edits, in its own encoding. `None` if it has none.
    pub fn edited(&self) -> Option<Vec<u8>> {
        self.edited_where(|_| true)
    }

    pub fn edited_where(&self, is_wanted: impl Fn(&Finding) -> bool) -> Option<Vec<u8>> {
        let edits: Vec<_> = self.findings.iter().filter(|it| is_wanted(it)).flat_map(|it| &it.edits).collect();
        (!edits.is_empty()).then(|| self.text.edited(edits))
    }
}

/// A file to write: its path, what it holds now if it exists, and what it is to hold.
pub type FileChange<'a> = (&'a str, Option<&'a [u8]>, Vec<u8>);

pub struct Port<'a> {
    pub files: Vec<PortedFile<'a>>,
    /// The stand-in headers that the edits include, by their paths beside those files.
    pub headers: BTreeMap<String, &'static str>,
}

/// Finds what `sources` need for `versions`. They are read together, since one may define what another uses.
pub fn port<'a>(sources: &'a [SourceFile], versions: &Versions, audience: Audience) -> Port<'a> {
    let rules: Vec<_> = rules().iter().filter(|rule| rule.applies(versions)).collect();
    let of = |language| {
        let files = sources.iter().filter(move |source| Language::of(&source.path) == Some(language));
        Vec::from_iter(files.map(|source| PortedFile { source, findings: Vec::new(), text: Text::new(&source.bytes) }))
    };
    let (mut files, mut native_files) = (of(Language::Python), of(Language::Native));
    python::examine(&mut files, &rules, audience);
    let mut headers = native::examine(&mut native_files, &rules, audience);
    headers.retain(|path, _| sources.iter().all(|source| source.path != *path));
    files.append(&mut native_files);
    files.retain(|file| !file.findings.is_empty());
    files.iter_mut().for_each(|file| file.findings.sort_by_key(|finding| *finding.lines.start()));
    files.sort_by_key(|file| &file.source.path);
    Port { files, headers }
}

impl Port<'_> {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.files.iter().flat_map(|file| &file.findings)
    }

    pub fn changes(&self) -> Vec<FileChange<'_>> {
        let edited = self.files.iter().filter_map(|it| Some((&*it.source.path, Some(&*it.source.bytes), it.edited()?)));
        edited.chain(self.headers.iter().map(|(path, text)| (&**path, None, text.as_bytes().to_vec()))).collect()
    }

    /// The changes as a diff that `git apply` takes, with `prefix` before each path.
    pub fn diff(&self, prefix: &str) -> Vec<u8> {
        let changes = self.changes().into_iter();
        changes.flat_map(|(path, before, after)| diff::unified(&format!("{prefix}{path}"), before, &after)).collect()
    }

    /// Drops the findings of all other files.
    pub fn keep_only(&mut self, path: &str) {
        self.files.retain(|file| file.source.path == path);
        let edits = || self.files.iter().flat_map(|file| &file.findings).flat_map(|finding| &finding.edits);
        self.headers
            .retain(|header, _| edits().any(|edit| header.rsplit('/').next().is_some_and(|it| edit.text.contains(it))));
    }

    pub fn flags(&self) -> BTreeSet<&'static String> {
        self.findings().flat_map(|finding| finding.flags).collect()
    }

    /// For each rule that is cured: "2 places: torch 2.0 removed `torch._six`".
    pub fn summary(&self) -> Vec<String> {
        let cured = || self.findings().filter(|finding| !finding.needs_person());
        let line = |rule: &Rule| {
            let of_rule = || cured().filter(|finding| finding.rule.id == rule.id);
            match of_rule().filter(|finding| finding.has_edits()).count() {
                0 => of_rule().next().map(|_| format!("a compiler flag: {}", rule.summary)),
                1 => Some(format!("1 place: {}", rule.summary)),
                count => Some(format!("{count} places: {}", rule.summary)),
            }
        };
        rules().iter().filter_map(line).collect()
    }
}
