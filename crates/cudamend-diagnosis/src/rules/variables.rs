//! Variables that cannot be right, where no other finding already tells of them.

use cudamend_core::formats::hook::Change;
use cudamend_core::{Code, Severity};

use super::{Fault, evidence};
use crate::action::{Action, HookCure};
use cudamend_inventory::facts::{BadVariable, Consumer, Facts};

pub fn judge(facts: &Facts, consumer: &Consumer, others: &[Fault]) -> Vec<Fault> {
    let is_told = |bad: &&BadVariable| {
        let mut evidence = others.iter().flat_map(|fault| &fault.finding.evidence);
        evidence.any(|evidence| evidence.text.starts_with(&format!("{}=", bad.name)))
    };
    // Triton's rule tells of CC, which it needs sooner than an extension does.
    let is_tritons = |bad: &&BadVariable| {
        bad.name == "CC"
            && facts
                .consumer("triton")
                .is_some_and(|triton| triton.launcher.as_ref().is_some_and(|usage| usage.compiler.found().is_none()))
    };
    let fault = |bad: &BadVariable| {
        let hook = HookCure { variables: vec![(bad.name.clone(), Change::Unset)], ..HookCure::new(consumer) };
        let place =
            evidence::origin_of(facts, &bad.name, None).map(|origin| format!(" ({origin})")).unwrap_or_default();
        let fault = Fault::of(consumer, Code::EnvVarWrong, format!("{} {}", bad.name, bad.problem))
            .showing("setting", evidence::variable(facts, &bad.name))
            .cured_by([Action::Hook(hook)])
            .by_hand([format!("correct or unset {}{place}", bad.name)]);
        match bad.breaks {
            Some(purpose) => fault.only_for(purpose),
            None => fault.at_most(Severity::Warning),
        }
    };
    consumer.bad_variables.iter().filter(|bad| !is_told(bad) && !is_tritons(bad)).map(fault).collect()
}
