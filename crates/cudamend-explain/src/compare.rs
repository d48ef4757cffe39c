//! Checks what a log says against the facts of a machine, and chooses the command to run next.

use cudamend_core::{Code, Finding, HostPath, Purpose, Severity, gpus};
use cudamend_diagnosis::rules::judge;
use cudamend_inventory::facts::Facts;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Explanation, LoggedFinding, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Outcome")]
pub enum LogVerdict {
    /// This environment has a fault of a kind that the log shows.
    Confirmed,
    /// It has none of those, but other errors.
    OtherErrors,
    /// It has no error.
    NotFound,
    /// The log names another environment of this machine.
    OtherEnvironment,
    /// The log was written on another machine, or in a container.
    OtherMachine,
    /// This machine could not be examined.
    Unknown,
}

/// What this machine says to a log.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Comparison {
    pub outcome: LogVerdict,
    pub summary: String,
    /// This environment's own faults, as `check` reports them.
    pub findings: Vec<Finding>,
}

/// The one thing to do next.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Next {
    /// When or where to run the command.
    pub summary: String,
    pub command: Vec<String>,
}

impl Next {
    fn new(summary: &str, subcommand: &str, purpose: Purpose) -> Self {
        let flags = (purpose != Purpose::Run).then(|| ["--for", purpose.name()]);
        let command = ["cudamend", subcommand].into_iter().chain(flags.into_iter().flatten());
        Self { summary: summary.to_owned(), command: command.map(str::to_owned).collect() }
    }
}

/// The folder of the environment whose packages are in `site`: above `lib/python3.12` on Linux, and `Lib` on Windows.
fn prefix_of(site: &str) -> Option<&str> {
    site.rsplitn(if site.starts_with('/') { 4 } else { 3 }, ['/', '\\']).last().filter(|prefix| !prefix.is_empty())
}

impl Origin {
    /// Why the log cannot be this machine's.
    fn foreign_hardware(&self, facts: &Facts) -> Option<String> {
        // WSL's paths and a Windows driver's names turn up in each other's logs.
        if let Some(os) = self.os.filter(|&os| os != facts.os() && !facts.system.is_wsl) {
            return Some(format!("it was written on {}", os.pick("Linux", "Windows")));
        }
        let name = self.gpu.as_ref()?;
        let (capability, own) = (gpus::named(name).ok()?.capability?, facts.driver.capabilities());
        (!own.is_empty() && !own.contains(&capability)).then(|| format!("it names the GPU {name}, which is not here"))
    }
}

impl Explanation {
    /// Whether the log shows anything that the set-up may have caused, or nothing that rules it out.
    pub fn doubts_the_set_up(&self) -> bool {
        let is_set_up = |logged: &LoggedFinding| {
            !matches!(logged.finding.code, Code::Harmless | Code::NotSetup | Code::DependencyDrift)
        };
        self.findings.is_empty() || (!self.origin.is_mac && self.findings.iter().any(is_set_up))
    }

    /// What to run when the machine has not been examined. `None` where the set-up is not in doubt.
    pub fn next_unchecked(&self) -> Option<Next> {
        self.doubts_the_set_up().then(|| Next::new("In the environment that failed, run", "check", self.purpose))
    }

    /// `exists` says whether a folder is on this machine.
    pub fn compare(&self, facts: &Facts, exists: impl Fn(&HostPath) -> bool) -> (Comparison, Next) {
        let away = |outcome, summary, next| (Comparison { outcome, summary, findings: Vec::new() }, next);
        let elsewhere = |reason: String| {
            let summary = format!("The log is from another machine or a container: {reason}.");
            away(LogVerdict::OtherMachine, summary, Next::new("On that machine, run", "check", self.purpose))
        };
        if let Some(reason) = self.origin.foreign_hardware(facts) {
            return elsewhere(reason);
        }
        let own_prefix = facts.python.as_ref().map(|python| python.prefix.to_string());
        let sites = &self.origin.site_packages;
        let is_own = |site: &String| prefix_of(site).is_some() && prefix_of(site) == own_prefix.as_deref();
        let other_site = sites.last().filter(|_| !sites.iter().any(is_own));
        let (mut comparison, next) = self.compare_faults(facts);
        let Some(site) = other_site else { return (comparison, next) };

        // Every environment of a machine without a driver would "confirm" a log about the driver.
        let is_shared = comparison.outcome == LogVerdict::Confirmed
            && comparison.findings.iter().any(|finding| finding.package.is_some());
        if is_shared {
            comparison.summary =
                format!("The log names another environment ({site}), but this one has the same fault.");
            return (comparison, next);
        }
        if !exists(&HostPath::from(site.as_str())) {
            return elsewhere(format!("it names {site}, which is not here"));
        }
        // Only an environment's own folder says which Python it belongs to: `~/.local` and `/usr/local` do not.
        let is_environment =
            |prefix: &&str| ["pyvenv.cfg", "conda-meta"].iter().any(|mark| exists(&HostPath::from(*prefix).join(mark)));
        let Some(prefix) =
            prefix_of(site).filter(is_environment).filter(|_| comparison.outcome != LogVerdict::Confirmed)
        else {
            return (comparison, next);
        };
        // The log is other people's text, so an interpreter that it names is suggested and never started.
        let mut next = Next::new("To examine that one, run", "check", self.purpose);
        next.command.extend(["--python".to_owned(), prefix.to_owned()]);
        away(LogVerdict::OtherEnvironment, format!("The log is from another environment here: {prefix}."), next)
    }

    fn compare_faults(&self, facts: &Facts) -> (Comparison, Next) {
        let faults = judge(facts, self.purpose).into_iter().map(|fault| fault.finding);
        let (same, others): (Vec<_>, Vec<_>) = faults.partition(|own| {
            own.severity != Severity::Note && self.findings.iter().any(|logged| logged.finding.code == own.code)
        });
        let errors: Vec<_> = others.into_iter().filter(Finding::is_error).collect();
        let place = facts.python.as_ref().map_or("This machine".to_owned(), |python| python.prefix.to_string());
        let (outcome, summary, findings) = match (same.is_empty(), errors.is_empty()) {
            (false, _) => (LogVerdict::Confirmed, format!("{place} has this fault."), same),
            (true, false) if self.findings.is_empty() => {
                (LogVerdict::OtherErrors, format!("{place} has errors that may be behind it."), errors)
            }
            (true, true) if self.findings.is_empty() => {
                (LogVerdict::NotFound, format!("{place} shows no error to `cudamend check`."), Vec::new())
            }
            (true, false) => (
                LogVerdict::OtherErrors,
                format!("{place} does not show that fault, but it has errors that may be behind it."),
                errors,
            ),
            (true, true) => (
                LogVerdict::NotFound,
                format!(
                    "{place} shows no such fault now. If the log came from another environment or from an IDE, name it \
                     with --python or --pid."
                ),
                Vec::new(),
            ),
        };
        let next = match findings.iter().find(|finding| finding.remedy.automatic) {
            Some(mendable) => Next { summary: "To mend it, run".to_owned(), command: mendable.remedy.command.clone() },
            None if findings.is_empty() => Next::new("To try real work on the GPU, run", "verify", self.purpose),
            None => Next::new("Take the step above, then run", "verify", self.purpose),
        };
        (Comparison { outcome, summary, findings }, next)
    }
}

impl LogVerdict {
    /// Whether the command to run next is meant for the environment that was examined.
    pub fn is_about_here(self) -> bool {
        !matches!(self, Self::OtherEnvironment | Self::OtherMachine)
    }
}
