//! Finds the causes of CUDA failures in a log, and their cures. What it recognises is data, in `signatures/`; so are
//! the cures, in `cures/` and in each package's folder.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod anchors;
mod arrival;
mod catalogue;
mod compare;
mod conclude;
mod cure;
mod derive;
mod drift;
mod interpreter;
mod libraries;
mod pattern;
mod phrases;
#[cfg(test)]
mod samples;
mod scan;
mod sieve;
mod situation;
mod status;
mod text;
mod wording;

use std::io::{self, Read};
use std::sync::LazyLock;

use cudamend_core::{Capability, Finding, Os, Purpose, Version};
use schemars::JsonSchema;
use serde::Serialize;

pub use crate::compare::{Comparison, LogVerdict, Next};
pub use crate::cure::Advice;

/// What a log says.
#[derive(Debug, Default)]
pub struct Explanation {
    /// Causes first, harmless output last. Empty when nothing is recognised.
    pub findings: Vec<LoggedFinding>,
    /// What was being done when it failed.
    pub purpose: Purpose,
    pub origin: Origin,
    /// Whether the input held nothing but white space.
    pub is_blank: bool,
}

impl Explanation {
    /// The findings as `check` would give them: each step of a remedy is a whole alternative.
    pub fn into_findings(self) -> Vec<Finding> {
        let inline = |LoggedFinding { mut finding, ways, .. }| {
            if let Some((first, others)) = ways.split_first() {
                finding.remedy.summary = first.inline();
                finding.remedy.steps = others.iter().map(Advice::inline).collect();
            }
            finding
        };
        self.findings.into_iter().map(inline).collect()
    }
}

/// How far the text bears a finding out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The message has this one cause.
    Certain,
    /// It has others too, and this is the commonest.
    Likely,
    /// The text only says that something failed, or is read by its wording alone.
    Guess,
}

/// A finding that was read from a log.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LoggedFinding {
    #[serde(flatten)]
    pub finding: Finding,
    pub confidence: Confidence,
    /// The remedy, with its commands set apart. Empty where it has none.
    #[serde(skip)]
    pub ways: Vec<Advice>,
    #[serde(skip)]
    #[cfg_attr(not(test), expect(dead_code, reason = "the tests ask which cure was taken"))]
    cure: Option<&'static cure::book::Cure>,
}

impl LoggedFinding {
    fn guessed(finding: Finding) -> Self {
        Self { finding, confidence: Confidence::Guess, ways: Vec::new(), cure: None }
    }
}

/// What the reader knows of the machine, which settles what the log leaves open.
#[derive(Default)]
pub struct Given {
    pub gpu: Option<Capability>,
    pub driver: Option<Version>,
}

/// What a log gives away about the machine that wrote it.
#[derive(Debug, Default)]
pub struct Origin {
    pub os: Option<Os>,
    pub is_mac: bool,
    /// The folders of packages that it names, in order.
    pub site_packages: Vec<String>,
    pub gpu: Option<String>,
}

/// Reads a log to its end, in constant memory and linear time.
pub fn explain(input: impl Read) -> io::Result<Explanation> {
    explain_given(input, &Given::default())
}

pub fn explain_given(input: impl Read, given: &Given) -> io::Result<Explanation> {
    let matches = std::thread::scope(|scope| {
        // These are made ready while the signatures are parsed and the log is read.
        scope.spawn(|| LazyLock::force(&anchors::AUTOMATON));
        scope.spawn(|| LazyLock::force(&cure::book::BOOK));
        scan::scan(input)
    })?;
    Ok(conclude::conclude(&matches, given))
}
