//! Add-ons against the installed torch, by what they say themselves. What their binaries lack is judged with the libraries.

use cudamend_core::{Code, Severity};
use cudamend_inventory::facts::{Consumer, Facts};
use cudamend_packages::known;
use cudamend_plan::Wish;

use super::Fault;
use super::swap::{self, Preferences};
use crate::action::Action;

/// Whether it is a whole program that pins the torch under it, so that torch is the one to move.
fn is_stack(consumer: &Consumer) -> bool {
    known::named(&consumer.name).is_some_and(|package| package.rows().iter().any(|row| row.needs_usual_torch))
}

/// Adds to an add-on's faults, and takes those out that the torch which it asks for would mend.
pub fn judge(facts: &Facts, consumer: &Consumer, preferences: &Preferences, faults: &mut Vec<Fault>) {
    let Some(torch) = facts.consumer("torch").filter(|torch| torch.cpu_only.is_none()) else { return };
    let is_mismatch = |fault: &Fault| fault.finding.code == Code::ExtensionMismatch;
    if let Some((own, theirs)) = consumer.tie.refusing_cuda.zip(torch.cuda).filter(|_| !faults.iter().any(is_mismatch))
    {
        let (module, title) = (&consumer.module, consumer.title());
        let summary = format!(
            "`import {module}` will fail: {title} is built for CUDA {own}, and refuses {} for CUDA {theirs}",
            torch.title()
        );
        faults.push(swap::with_build_for_torch(facts, consumer, Fault::of(consumer, Code::ExtensionMismatch, summary)));
    }
    let Some(wanted) = &consumer.tie.unmet else { return };
    let asks = format!("{} asks for {wanted}", consumer.title());
    let mismatch = faults.iter().position(is_mismatch).map(|index| faults.remove(index));
    let fault = match mismatch {
        Some(mismatch) if !is_stack(consumer) => return faults.push(mismatch.showing("metadata", asks)),
        Some(mismatch) => {
            let summary = format!(
                "{} cannot load its kernels: it is built for {wanted}, and this is {}",
                consumer.title(),
                torch.title()
            );
            let mut fault = Fault::of(consumer, Code::ExtensionMismatch, summary);
            fault.finding.evidence = mismatch.finding.evidence;
            fault
        }
        None if faults.iter().any(|fault| fault.finding.is_error()) => return,
        None => {
            let summary = format!("{asks}, and this is {}; its binaries load, but it may misbehave", torch.title());
            Fault::of(consumer, Code::DependencyMismatch, summary).at_most(Severity::Warning)
        }
    };
    faults.push(match is_stack(consumer) {
        true => moving_torch(facts, torch, wanted, fault, preferences),
        false => swap::with_build_for_torch(facts, consumer, fault),
    });
}

fn moving_torch(facts: &Facts, torch: &Consumer, wanted: &str, fault: Fault, preferences: &Preferences) -> Fault {
    let preferences = Preferences { to: Wish::typed(wanted).into_iter().collect(), ..preferences.clone() };
    let mut fault = swap::with_another_build(facts, torch, fault, &preferences);
    // It was the stack that named the version, and not the user.
    for cure in &mut fault.cures {
        if let Action::Packages(change) = cure {
            change.changes_version = true;
        }
    }
    fault
}

/// Where a stack has torch moved, the other add-ons that do not suit this torch wait for the next diagnosis.
pub fn leave_to_the_stack(facts: &Facts, faults: &mut Vec<Fault>) {
    let consumer = |fault: &Fault| facts.consumer(fault.finding.package.as_ref()?);
    let moves_torch = |fault: &Fault| {
        fault.finding.code == Code::ExtensionMismatch
            && consumer(fault).is_some_and(|own| is_stack(own) && own.tie.unmet.is_some())
    };
    if !faults.iter().any(moves_torch) {
        return;
    }
    let waits = |fault: &mut Fault| {
        matches!(fault.finding.code, Code::ExtensionMismatch | Code::DependencyMismatch)
            && consumer(fault).is_some_and(|own| own.is_add_on && !is_stack(own))
    };
    let waiting: Vec<_> = faults.extract_if(.., waits).collect();
    let Some(fault) = faults.iter_mut().find(|fault| moves_torch(fault)) else { return };
    for other in waiting.into_iter().filter(|other| other.breaks) {
        fault.finding.add_evidence("also", other.finding.summary);
        fault.affects.extend(other.affects);
    }
}
