//! A finding with what it concerns and what would mend it.

use cudamend_core::{Code, Finding, Purpose, Severity, distinct};

use crate::action::Action;
use crate::advice::{self, ManualStep};
use cudamend_inventory::facts::{Consumer, Facts};

#[derive(Clone, Debug)]
pub struct Fault {
    pub finding: Finding,
    /// The least purpose that it breaks.
    pub purpose: Purpose,
    /// Whether it breaks that purpose at all, rather than only putting it at risk.
    pub breaks: bool,
    /// A tool is merely absent, which is no finding unless it was asked for.
    pub is_absence: bool,
    /// The packages that it breaks. Empty means all.
    pub affects: Vec<String>,
    pub cures: Vec<Action>,
    /// Whether another build would mend it, with no version changed but as the user has asked.
    pub(super) has_build_of_same_version: bool,
    steps: Vec<ManualStep>,
    /// Faults of one code that name the same thing here are one fault.
    cause: Option<String>,
}

impl Fault {
    /// A fault of the machine or of the whole environment.
    pub(super) fn general(code: Code, summary: impl Into<String>) -> Self {
        Self {
            finding: Finding::new(code, summary),
            purpose: Purpose::Run,
            breaks: true,
            is_absence: false,
            affects: Vec::new(),
            cures: Vec::new(),
            has_build_of_same_version: false,
            steps: Vec::new(),
            cause: None,
        }
    }

    pub(super) fn of(consumer: &Consumer, code: Code, summary: impl Into<String>) -> Self {
        let mut fault = Self::general(code, summary);
        (fault.finding.package, fault.purpose) = (Some(consumer.name.clone()), consumer.purpose);
        fault.affects.push(consumer.name.clone());
        fault
    }

    pub(super) fn only_for(mut self, purpose: Purpose) -> Self {
        self.purpose = self.purpose.max(purpose);
        self
    }

    pub(super) fn absence(mut self, is_absence: bool) -> Self {
        self.is_absence = is_absence;
        self
    }

    /// Makes it a warning or a note, whatever is asked for.
    pub(super) fn at_most(mut self, severity: Severity) -> Self {
        self.finding.severity = self.finding.severity.max(severity);
        self.breaks &= severity == Severity::Error;
        self
    }

    pub(super) fn showing(mut self, label: &str, text: impl Into<String>) -> Self {
        self.finding.add_evidence(label, text);
        self
    }

    pub(super) fn showing_each(mut self, label: &str, texts: impl IntoIterator<Item = String>) -> Self {
        for (index, text) in texts.into_iter().enumerate() {
            self.finding.add_evidence(if index == 0 { label } else { "" }, text);
        }
        self
    }

    pub(super) fn cured_by(mut self, cures: impl IntoIterator<Item = Action>) -> Self {
        self.cures.extend(cures);
        self
    }

    /// Adds ways to mend it by hand, the best first.
    pub(super) fn by_hand(mut self, steps: impl IntoIterator<Item = impl Into<ManualStep>>) -> Self {
        self.steps.extend(steps.into_iter().map(Into::into));
        self
    }

    pub(super) fn caused_by(mut self, cause: Option<impl ToString>) -> Self {
        self.cause = cause.map(|cause| cause.to_string());
        self
    }

    /// Adds this fault to `faults`, or to the one among them that has its cause.
    pub(super) fn join(self, faults: &mut Vec<Self>) {
        let is_same = |known: &&mut Self| {
            self.cause.is_some() && (known.finding.code, &known.cause) == (self.finding.code, &self.cause)
        };
        let Some(known) = faults.iter_mut().find(is_same) else { return faults.push(self) };
        known.finding.add_evidence("also", self.finding.summary);
        known.finding.severity = known.finding.severity.min(self.finding.severity);
        (known.purpose, known.breaks) = (known.purpose.min(self.purpose), known.breaks || self.breaks);
        known.affects.extend(self.affects);
        known.cures = distinct(known.cures.drain(..).chain(self.cures));
    }

    pub fn is_swap(&self) -> bool {
        self.cures.iter().filter_map(Action::packages).any(|change| change.is_swap)
    }

    pub fn changes_version(&self) -> bool {
        self.cures.iter().filter_map(Action::packages).any(|change| change.changes_version)
    }

    /// Words the remedy: the cure if `fix` can apply it, else the first step by hand, else the code's general one.
    pub(super) fn settle_remedy(&mut self, facts: &Facts) {
        let needs_hook = self.cures.iter().any(|cure| cure.packages().is_none());
        let python = facts.python.as_ref();
        if let Some(python) = python.filter(|python| needs_hook && !python.runs_hooks) {
            let step = format!(
                "add the line `import site` to the ._pth file in {}, and `cudamend fix` can mend this",
                python.prefix
            );
            self.steps.insert(0, step.into());
        }
        if !self.breaks || !python.is_some_and(|python| python.runs_hooks || !needs_hook) {
            self.cures.clear();
        }
        let changes_version = self.changes_version();
        let remedy = &mut self.finding.remedy;
        remedy.automatic = !self.cures.is_empty();
        if remedy.automatic {
            remedy.command = advice::fix_command(self.purpose);
            remedy.command.extend(changes_version.then(|| "--allow-version-change".to_owned()));
            let local = self.cures.iter().all(|cure| matches!(cure, Action::Hook(_)));
            let effects = self.cures.iter().map(Action::describe).collect::<Vec<_>>().join("; ");
            remedy.summary =
                format!("`{}` {effects}{}", remedy.command.join(" "), if local { " (no download)" } else { "" });
        } else if self.steps.is_empty() {
            let general = advice::general(self.finding.code, facts.os());
            (remedy.summary, remedy.needs_root) = (general.summary, general.needs_root);
        } else {
            ManualStep { text: remedy.summary, needs_root: remedy.needs_root } = self.steps.remove(0);
        }
        remedy.steps = distinct(self.steps.drain(..).map(|step| step.text));
    }
}
