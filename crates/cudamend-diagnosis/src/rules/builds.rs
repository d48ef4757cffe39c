//! The wrong build of a package: for the CPU only, too new for the driver, or with no code for the GPU.

use std::collections::BTreeSet;

use cudamend_core::{Capability, Code, CudaVersion, Severity, Version, listed};
use cudamend_loader::fatbin::Target;

use cudamend_core::cuda;
use cudamend_core::install::Install;
use cudamend_inventory::facts::{Consumer, DeviceCode, Facts};
use cudamend_packages::known;

use super::swap::{self, Preferences};
use super::{Fault, forward_driver};
use crate::action::{Action, PackageChange};
use crate::advice;

pub fn judge(facts: &Facts, consumer: &Consumer, preferences: &Preferences) -> Vec<Fault> {
    // What follows torch is replaced with it, so torch's fault is the only one.
    let follows = swap::follows_torch(&consumer.package).is_some() || consumer.compiles_on_first_use();
    let torch = facts.consumer("torch").filter(|_| follows);
    if torch.is_some_and(|torch| {
        faults(facts, torch, facts.driver.level_for(torch)).iter().any(|fault| fault.finding.is_error())
    }) {
        return Vec::new();
    }
    let suffices = |level| faults(facts, consumer, Some(level)).iter().all(|fault| !fault.finding.is_error());
    let with_cure = |fault| {
        forward_driver::offer(facts, consumer, swap::with_another_build(facts, consumer, fault, preferences), suffices)
    };
    let mut all: Vec<_> =
        faults(facts, consumer, facts.driver.level_for(consumer)).into_iter().map(with_cure).collect();
    let lacks_windows = consumer.cpu_only.as_ref().is_some_and(|reason| reason.contains("Windows"));
    if facts.os().is_windows() && lacks_windows {
        let step = "use WSL2, where current releases support the GPU";
        all = all.into_iter().map(|fault| fault.by_hand([step.to_owned()])).collect();
    }
    if !all.iter().any(|fault| fault.finding.is_error()) {
        all.extend(swap::not_as_named(facts, consumer, preferences));
    }
    all
}

/// `level` is the newest CUDA that the consumer's driver supports.
fn faults(facts: &Facts, consumer: &Consumer, level: Option<CudaVersion>) -> Vec<Fault> {
    if let Some(reason) = &consumer.cpu_only {
        return cpu_only(facts, consumer, reason).into_iter().collect();
    }
    let gpus = facts.driver.capabilities();
    let unserved: Vec<_> = gpus.iter().filter_map(|&gpu| architecture(facts, consumer, gpu, level)).collect();
    // Where one of several GPUs works, a program may well use only that one.
    let severity = if unserved.len() < gpus.len() && architecture(facts, consumer, gpus[0], level).is_none() {
        Severity::Warning
    } else {
        Severity::Error
    };
    let faults = driver_too_old(facts, consumer, level)
        .into_iter()
        .chain(unserved.into_iter().take(1).map(|fault| fault.at_most(severity)));
    faults.collect()
}

fn cpu_only(facts: &Facts, consumer: &Consumer, reason: &str) -> Option<Fault> {
    let is_common = known::named(&consumer.name).is_some_and(|framework| framework.cpu_build_is_common);
    let another_uses_gpu = facts.consumers.iter().any(|other| other.cpu_only.is_none() && other.cuda.is_some());
    let has_gpu = !facts.driver.gpus.is_empty() || facts.driver.version.is_some() || facts.system.has_nvidia_card;
    let is_unwanted = has_gpu && !(is_common && another_uses_gpu);
    // The table says "CPU only", which is enough of a build that other packages bring along.
    if (is_common && !is_unwanted) || facts.overlaps.iter().any(|overlap| overlap.packages.contains(&consumer.package))
    {
        return None;
    }
    let target = consumer.other_vendor.map(|vendor| format!("{}'s GPUs, and cannot use NVIDIA's", vendor.name()));
    let summary = format!("{} is built for {}", consumer.title(), target.as_deref().unwrap_or("the CPU only"));
    let fault = Fault::of(consumer, Code::CpuOnlyBuild, summary).showing("because", reason);
    Some(fault.at_most(if is_unwanted { Severity::Error } else { Severity::Note }))
}

fn driver_too_old(facts: &Facts, consumer: &Consumer, level: Option<CudaVersion>) -> Option<Fault> {
    let (built, level) = (consumer.cuda?, level?);
    let torch_tells = consumer.name != "torch"
        && facts.consumer("torch").and_then(|torch| torch.cuda).is_some_and(|torch| torch.major == built.major)
        && (consumer.is_add_on || consumer.name == "bitsandbytes");
    if cuda::starts_on(built, level) || torch_tells {
        return None;
    }
    let least = cuda::least_driver(built, facts.system.driver_os(facts.os()));
    let needs = least.map_or("a newer driver".to_owned(), |least| format!("driver {least} or later"));
    let summary = format!("{} is built for {}, which needs {needs}", consumer.title(), consumer.built_for()?);
    let driver = format!(
        "{}, which supports CUDA {level}",
        facts.driver.version.as_ref().map_or("this one".to_owned(), Version::to_string)
    );
    let older_bindings = consumer.nvvm.as_ref().filter(|_| level.major >= 12).map(|_| {
        Action::Packages(PackageChange {
            is_swap: true,
            ..PackageChange::installing(Install::from_users_index(&format!("cuda-bindings=={}.*", level.major)))
        })
    });
    Some(
        Fault::of(consumer, Code::DriverTooOld, summary)
            .showing("driver", driver)
            .cured_by(older_bindings)
            .by_hand([advice::for_driver(facts, least.map(Version::major))]),
    )
}

/// Whether most of a file's containers have code that passes `usable`. The rest are kernels for particular GPUs.
fn serves(code: &DeviceCode, usable: impl Fn(Target) -> bool) -> bool {
    let count = |wanted: bool| {
        code.groups
            .iter()
            .filter(|group| group.targets.iter().any(|&target| usable(target)) == wanted)
            .map(|group| u64::from(group.containers))
            .sum::<u64>()
    };
    count(true) >= count(false)
}

fn architecture(facts: &Facts, consumer: &Consumer, gpu: Capability, level: Option<CudaVersion>) -> Option<Fault> {
    let name = facts
        .driver
        .gpus
        .iter()
        .find(|known| known.capability == Some(gpu))
        .map(|known| known.name.as_str())
        .unwrap_or_default();
    let card = if name.parse::<Capability>().is_ok() { gpu.to_string() } else { format!("{name} ({gpu})") };
    let Some(code) = consumer
        .code
        .iter()
        .max_by_key(|code| code.groups.iter().map(|group| u64::from(group.containers)).sum::<u64>())
    else {
        let built = consumer.cuda.filter(|&built| cuda::has_dropped(built, gpu))?;
        return Some(Fault::of(
            consumer,
            Code::ArchUnsupported,
            format!("{} is built for CUDA {}, which has dropped the {card}", consumer.title(), built.major),
        ));
    };
    let producer =
        |target: Target| target.ptx.and_then(|(major, minor)| cuda::release_of_ptx(&Version::new(&[major, minor])));
    let is_readable = |target: Target| {
        producer(target).zip(level).is_none_or(|(producer, level)| cuda::reads_ptx_of(level, producer))
    };
    if consumer.code.iter().any(|code| serves(code, |target| target.runs_on(gpu) && is_readable(target))) {
        return None;
    }
    let usual = &code.groups.iter().max_by_key(|group| group.containers)?.targets;
    let has = listed(usual.iter().map(Target::to_string).collect::<Vec<_>>());
    let needed: BTreeSet<_> =
        usual.iter().filter(|target| target.runs_on(gpu)).filter_map(|&target| producer(target)).collect();
    let fault = match needed.first() {
        // The driver is too old to start it at all, and that is told of by itself.
        Some(&needed) if level.is_some_and(|level| consumer.cuda.is_some() && !cuda::starts_on(needed, level)) => {
            return None;
        }
        Some(&needed) => {
            let least =
                cuda::release(needed).map(|release| release.paired_driver(facts.system.driver_os(facts.os())).major());
            Fault::of(
                consumer,
                Code::PtxTooNew,
                format!(
                    "{} has only PTX of CUDA {needed} for the {card}, which this driver cannot compile",
                    consumer.title()
                ),
            )
            .by_hand([advice::for_driver(facts, least)])
        }
        None => Fault::of(consumer, Code::ArchUnsupported, format!("{} has no code for the {card}", consumer.title())),
    };
    Some(fault.showing_each("has", [has, format!("in {}", code.file)]))
}
