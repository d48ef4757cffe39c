//! What the run-time compilers need: XLA its libdevice and ptxas, Triton a C compiler and the driver's folder.

use std::collections::BTreeSet;

use cudamend_core::formats::hook::Change;
use cudamend_core::{Code, Component, CudaVersion, HostPath, Purpose, Severity, listed};
use cudamend_loader::Place;

use super::{Fault, evidence};
use crate::action::{Action, HookCure};
use crate::advice;
use cudamend_inventory::facts::{Consumer, Facts, LauncherUse, XlaUse};
use cudamend_inventory::replay::xla::DATA_FLAG;
use cudamend_plan::supply;

pub fn judge(facts: &Facts, consumer: &Consumer) -> Vec<Fault> {
    let mut faults = Vec::from_iter(consumer.xla.as_ref().and_then(|usage| xla(facts, consumer, usage)));
    if let Some(usage) = &consumer.launcher {
        for mut fault in
            [c_compiler(facts, consumer, usage), python_headers(facts, consumer), driver_folder(facts, consumer, usage)]
                .into_iter()
                .flatten()
        {
            fault.affects.push("torch".to_owned());
            faults.push(fault);
        }
    }
    faults
}

fn xla(facts: &Facts, consumer: &Consumer, usage: &XlaUse) -> Option<Fault> {
    let built = consumer.cuda?;
    let fault = |code, cause: String| {
        Fault::of(consumer, code, format!("{} cannot compile with XLA: {cause}", consumer.title()))
            .only_for(usage.purpose)
    };
    let dropped = usage.ptxas.release.filter(|&release| {
        facts.driver.capabilities().iter().any(|&gpu| cudamend_core::cuda::has_dropped(release, gpu))
    });
    let fault = match (usage.libdevice.found(), usage.ptxas.found()) {
        (None, _) => fault(Code::NvvmMissing, "it does not find libdevice".to_owned())
            .absence(true)
            .showing("looked", evidence::looked(&usage.libdevice.steps)),
        // Without a fit ptxas, XLA may hand its PTX to nvJitLink or the driver instead.
        (_, None) => fault(Code::NvccMissing, "it finds no ptxas, and may fail or fall back to the driver".to_owned())
            .absence(true)
            .at_most(Severity::Warning),
        (_, step) => {
            fault(Code::CompilerArchUnsupported, format!("the ptxas of CUDA {} has dropped this GPU", dropped?))
                .showing_choice(facts, "ptxas", listed(step.map(|step| &step.path)), step)
        }
    };

    let releases = supply::near(facts, built, |release| release >= built && supply::suits(facts, release));
    let rank = |release: Option<CudaVersion>| releases.iter().position(|&known| Some(known) == release);
    let whole = facts.toolkits.iter().filter(|toolkit| {
        toolkit.libdevice.is_some() && (toolkit.ptxas.is_some() || (usage.ptxas.found().is_some() && dropped.is_none()))
    });
    let cure = match whole.filter(|toolkit| rank(toolkit.release).is_some()).min_by_key(|toolkit| rank(toolkit.release))
    {
        Some(toolkit) => {
            let mut hook = HookCure::new(consumer);
            let files = [("nvvm/libdevice", &toolkit.libdevice), ("bin", &toolkit.ptxas)];
            let files = files
                .into_iter()
                .filter_map(|(folder, file)| Some((format!("{folder}/{}", file.as_ref()?.name()), file.clone()?)));
            // Only a folder of links goes on PATH, so that no other program of that toolkit comes along.
            let needs_path = usage.prefers_path && dropped.is_some();
            let is_arranged = !needs_path && files.clone().all(|(place, file)| toolkit.root.join(place) == file);
            let path = if is_arranged { toolkit.root.clone() } else { hook.arrange(facts, files.collect()) };
            hook.variables.extend(needs_path.then(|| ("PATH".to_owned(), Change::Prepend { path: path.join("bin") })));
            hook.variables.push(("XLA_FLAGS".to_owned(), Change::Flag { flag: DATA_FLAG.to_owned(), path }));
            Some(Action::Hook(hook))
        }
        None => supply::request(facts, &releases, BTreeSet::from([Component::Ptxas]), None).map(Action::Fetch),
    };
    let step = match usage.prefers_path && dropped.is_some() {
        true => format!("put the `bin` of a toolkit of CUDA {} first on PATH", built.major),
        false => format!("set XLA_FLAGS={DATA_FLAG}= to a toolkit of CUDA {}", built.major),
    };
    Some(fault.cured_by(cure).by_hand([step]))
}

fn c_compiler(facts: &Facts, consumer: &Consumer, usage: &LauncherUse) -> Option<Fault> {
    usage.compiler.found().is_none().then_some(())?;
    let is_named = usage.compiler.steps.iter().any(|step| step.place == Place::Variable("CC".to_owned()));
    let fault = match is_named {
        true => Fault::of(
            consumer,
            Code::EnvVarWrong,
            "Triton and torch.compile will fail: CC names a compiler that does not exist",
        )
        .showing("setting", evidence::variable(facts, "CC"))
        .by_hand(["unset CC".to_owned()]),
        false => {
            Fault::of(consumer, Code::BuildToolMissing, "Triton and torch.compile will fail: there is no C compiler")
                .absence(true)
                .by_hand([advice::system_install(facts, "gcc", "gcc")])
        }
    };
    let existing = facts.system.cc.as_ref().or(facts.toolkits.iter().find_map(|toolkit| toolkit.gcc.as_ref()));
    let release = facts.consumer("torch").and_then(|torch| torch.cuda).unwrap_or(CudaVersion::new(12, 4));
    let fetch =
        || supply::request(facts, &[release], BTreeSet::from([Component::HostCompiler]), None).map(Action::Fetch);
    Some(fault.cured_by(existing.map(|gcc| Action::Hook(HookCure::new(consumer).set("CC", gcc))).or_else(fetch)))
}

pub fn python_headers(facts: &Facts, consumer: &Consumer) -> Option<Fault> {
    let version = &facts.python.as_ref().filter(|python| !python.has_headers)?.version;
    let series = format!("{}.{}", version.major(), version.minor());
    let step = facts.os().pick(
        advice::system_install(facts, &format!("python{series}-dev"), "python3-devel"),
        "copy `include` and `libs` from a full Python of the same version".into(),
    );
    let fault = Fault::of(
        consumer,
        Code::BuildToolMissing,
        format!("{} cannot compile: this Python has no Python.h", consumer.title()),
    );
    Some(fault.only_for(Purpose::Compile).absence(true).by_hand([step]))
}

fn driver_folder(facts: &Facts, consumer: &Consumer, usage: &LauncherUse) -> Option<Fault> {
    let driver = facts.driver.library.as_ref().filter(|_| facts.driver.works())?;
    let (lookup, name, hook) = match (usage.driver_folder.found(), &usage.driver_link) {
        (None, _) => {
            let hook = HookCure::new(consumer).set("TRITON_LIBCUDA_PATH", &driver.path.folder());
            (&usage.driver_folder, "it", hook)
        }
        (Some(_), Some(link)) if link.found().is_none() => (link, "libcuda.so", linking(facts, consumer, &driver.path)),
        _ => return None,
    };
    let summary =
        format!("Triton and torch.compile will fail: the driver works, but Triton does not find {name} to link with");
    let fault = Fault::of(consumer, Code::LibcudaLinkMissing, summary)
        .showing("looked", evidence::looked(&lookup.steps))
        .showing("present", driver.path.to_string());
    Some(fault.cured_by([Action::Hook(hook)]))
}

/// Lets `-lcuda` find a library, through a link of that name in a folder that only the linker searches.
pub fn linking(facts: &Facts, consumer: &Consumer, library: &HostPath) -> HookCure {
    let mut hook = HookCure::new(consumer);
    let root = hook.arrange(facts, vec![("lib64/stubs/libcuda.so".to_owned(), library.clone())]);
    hook.variables.push(("LIBRARY_PATH".to_owned(), Change::Append { path: root.join("lib64/stubs") }));
    hook
}
