//! What will go wrong with a project. Each rule is a pure function of the case.

mod compiling;
mod installing;
mod running;

use cudamend_core::{Code, Finding, Severity, cuda};

pub(super) use running::brings_libraries;

use super::case::Case;
use super::pick::{Basis, Pick, Via};

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let by_code = |mut findings: Vec<Finding>| {
        findings.sort_by_key(|finding| finding.code);
        findings
    };
    let later = by_code([running::judge(case), compiling::judge(case)].concat());
    let mut findings = cudamend_core::distinct([installing::judge(case), later].concat());
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// As [`judge`], but a fault of a version that is only assumed is a warning.
pub(super) fn judge_stated(case: &Case) -> Vec<Finding> {
    let mut findings = judge(case);
    for finding in findings.iter_mut().filter(|finding| finding.is_error() && rests_on_assumption(case, finding)) {
        finding.severity = Severity::Warning;
        finding
            .add_evidence(super::ASSUMED, "no pin or lock states this version; `cudamend plan --project` settles it");
    }
    findings.sort_by_key(|finding| finding.severity);
    findings
}

fn rests_on_assumption(case: &Case, finding: &Finding) -> bool {
    let is_assumed = |pick: &Pick| pick.basis == Basis::Assumed && pick.via != Via::Unknown;
    let own = finding.package.as_ref().and_then(|name| case.resolution.pick(name));
    let is_too_old = |pick: &Pick| {
        let cuda = case.build(pick).and_then(|build| build.cuda);
        cuda.is_some_and(|cuda| case.machine().gpus.iter().any(|&gpu| cuda::predates(cuda, gpu)))
    };
    match (finding.code, own) {
        // Every release in a range that ends too early is too old.
        (Code::ArchUnsupported, Some(pick)) if pick.is_capped && is_too_old(pick) => false,
        (Code::NvccMissing | Code::WheelUnavailable, _) => false,
        (Code::ExtensionMismatch | Code::ToolkitMismatch, _) if case.torch().is_some_and(is_assumed) => true,
        (_, own) => own.is_some_and(is_assumed),
    }
}

fn warning(finding: Finding) -> Finding {
    Finding { severity: Severity::Warning, ..finding }
}

fn advised(mut finding: Finding, remedy: impl Into<String>) -> Finding {
    finding.remedy.summary = remedy.into();
    finding
}
