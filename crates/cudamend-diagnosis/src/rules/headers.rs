//! The runtime's headers, without which no kernel that is given to NVRTC compiles.

use std::collections::BTreeSet;

use cudamend_core::{Code, Component};
use cudamend_inventory::facts::{Consumer, Facts, Toolkit};
use cudamend_plan::supply;

use super::{Fault, evidence};
use crate::action::{Action, HookCure};
use crate::advice;

/// `others` are the consumer's other faults. Where its libraries are to be fetched, the headers come with those.
pub fn judge(facts: &Facts, consumer: &Consumer, others: &mut [Fault]) -> Option<Fault> {
    let (lookup, built) = consumer.headers.as_ref().filter(|lookup| lookup.found().is_none()).zip(consumer.cuda)?;
    let nvrtc = consumer.loaded(Component::Nvrtc).find_map(|(_, file)| file.release).unwrap_or(built);
    let distance = |toolkit: &Toolkit| {
        let release =
            toolkit.release.filter(|release| release.major == built.major && toolkit.runtime_headers.is_some())?;
        Some((release > nvrtc, release.minor.abs_diff(nvrtc.minor)))
    };
    let present =
        facts.toolkits.iter().filter(|toolkit| distance(toolkit).is_some()).min_by_key(|toolkit| distance(toolkit));
    if let Some(libraries) = others.iter_mut().find(|fault| fault.finding.code == Code::LibraryMissing) {
        libraries.finding.add_evidence("also", "the CUDA runtime's headers, which each kernel includes");
        let mut fetches = libraries
            .cures
            .iter_mut()
            .filter_map(|cure| if let Action::Fetch(request) = cure { Some(request) } else { None });
        if let Some(request) = fetches.next().filter(|_| present.is_none()) {
            request.components.insert(Component::Cudart);
            request.wheels.clear();
        }
        return None;
    }

    let cure = match present.and_then(|toolkit| Some((toolkit, toolkit.runtime_headers.clone()?))) {
        Some((toolkit, folder)) => {
            let mut hook = HookCure::new(consumer);
            let is_arranged = folder == toolkit.root.join("include");
            let root = if is_arranged {
                toolkit.root.clone()
            } else {
                hook.arrange(facts, vec![("include".to_owned(), folder)])
            };
            Some(Action::Hook(hook.set("CUDA_PATH", &root)))
        }
        None => {
            let releases = supply::near(facts, nvrtc, |release| release.major >= 12);
            supply::request(facts, &releases, BTreeSet::from([Component::Cudart]), None).map(Action::Fetch)
        }
    };
    let wheel = format!("nvidia-cuda-runtime{}=={nvrtc}.*", if nvrtc.major == 12 { "-cu12" } else { "" });
    let summary = format!("{} cannot compile kernels: it does not find the CUDA runtime's headers", consumer.title());
    let fault = Fault::of(consumer, Code::HeadersMissing, summary).showing("looked", evidence::looked(&lookup.steps));
    Some(fault.cured_by(cure).by_hand([advice::installer_line(facts, "install", &[wheel])]))
}
