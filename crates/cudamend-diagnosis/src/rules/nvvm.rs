//! NVVM with its libdevice and libraries: found or not, and fit for the consumer, the GPU and the driver at once.

use std::collections::BTreeSet;

use cudamend_core::{Code, Component, CudaVersion, HostPath, LibraryName, distinct, listed};

use super::{Fault, evidence, libraries};
use crate::action::{Action, HookCure};
use crate::advice;
use cudamend_core::cuda;
use cudamend_inventory::facts::{Consumer, Facts, LibraryFile, Load, NvvmUse, Origin, Stage, Steering, Toolkit};
use cudamend_plan::supply;

pub fn judge(facts: &Facts, consumer: &Consumer) -> Option<Fault> {
    let usage = consumer.nvvm.as_ref()?;
    let fault = missing(facts, consumer, usage).or_else(|| unfit(facts, consumer, usage))?;
    let releases = supply::for_nvvm(facts, consumer);
    let wanted: BTreeSet<_> = consumer
        .loads
        .iter()
        .filter(|load| load.stage != Stage::Optional)
        .filter_map(|load| load.search.name.component())
        .collect();
    let wanted = &wanted & &BTreeSet::from([Component::Nvvm, Component::Nvrtc, Component::Cudart]);

    let Some(&best) = releases.first() else {
        return Some(fault.by_hand([format!(
            "no CUDA release suits {}, this GPU and this driver at once; `cudamend plan numba` says what to change",
            consumer.title()
        )]));
    };
    if usage.steering == Steering::Fixed {
        let specs = if best.major < 12 {
            vec![format!("cudatoolkit={best}")]
        } else {
            vec!["cuda-nvcc".to_owned(), "cuda-nvrtc".to_owned(), format!("cuda-version={best}")]
        };
        let is_conda = facts.toolkits.iter().any(|toolkit| toolkit.origin == Origin::Conda);
        return Some(fault.by_hand([if is_conda {
            advice::conda_line(facts, &specs)
        } else {
            advice::installer_line(facts, "install", &[format!("cuda-toolkit[nvcc,nvrtc,cudart]=={best}.*")])
        }]));
    }
    // A toolkit that cannot be had is still welcome when it is already here.
    let is_whole = |toolkit: &&Toolkit| {
        toolkit.nvvm.is_some() && toolkit.libdevice.is_some() && wanted.is_subset(&toolkit.components)
    };
    let rank = |toolkit: &Toolkit| releases.iter().position(|&release| Some(release) == toolkit.release);
    let toolkit = facts
        .toolkits
        .iter()
        .filter(is_whole)
        .filter(|toolkit| rank(toolkit).is_some())
        .min_by_key(|toolkit| rank(toolkit));
    let cure = match toolkit {
        Some(toolkit) => steer(facts, consumer, usage, toolkit).map(Action::Hook),
        None => supply::request(facts, &releases, wanted, None).map(Action::Fetch),
    };
    let place = |toolkit: &Toolkit| {
        let whose = if toolkit.origin == Origin::OtherConda { ", another conda environment" } else { "" };
        format!("CUDA {} in {}{whose}", listed(toolkit.release), toolkit.root)
    };
    let by_hand = cure.is_none().then(|| advice::for_toolkit(facts, best));
    Some(fault.showing_each("present", toolkit.map(place)).cured_by(cure).by_hand(by_hand))
}

fn missing(facts: &Facts, consumer: &Consumer, usage: &NvvmUse) -> Option<Fault> {
    let is_missing = |load: &&Load| {
        load.file.is_none()
            && load.stage != Stage::Optional
            && load.search.name.component().is_some()
            && !libraries::is_damaged(facts, load)
    };
    let loads: Vec<_> = consumer.loads.iter().filter(is_missing).collect();
    let no_libdevice = usage.libdevice.found().is_none();
    let names: Vec<_> = loads
        .iter()
        .map(|load| load.search.name.to_string())
        .chain(no_libdevice.then(|| "libdevice".to_owned()))
        .collect();
    let steps = loads.first().map_or(&usage.libdevice.steps, |load| &load.search.steps);
    let lacks_nvvm = no_libdevice || loads.iter().any(|load| load.search.name.component() == Some(Component::Nvvm));
    let summary = format!("{} cannot compile kernels: it does not find {}", consumer.title(), listed(&names));
    let settings =
        consumer.bad_variables.iter().map(|bad| format!("{} {}", evidence::variable(facts, &bad.name), bad.problem));
    let fault = Fault::of(consumer, if lacks_nvvm { Code::NvvmMissing } else { Code::LibraryMissing }, summary);
    (!names.is_empty())
        .then(|| fault.absence(true).showing("looked", evidence::looked(steps)).showing_each("setting", settings))
}

fn unfit(facts: &Facts, consumer: &Consumer, usage: &NvvmUse) -> Option<Fault> {
    let (load, file) = consumer.loaded(Component::Nvvm).next()?;
    let release = file.release?;
    let linker = consumer.loaded(Component::NvJitLink).find_map(|(_, file)| file.release);
    let too_new_for = |reader: Option<CudaVersion>| reader.filter(|&reader| !cuda::reads_ptx_of(reader, release));
    let dropped = facts.driver.capabilities().into_iter().find(|&gpu| cuda::has_dropped(release, gpu));
    let (code, cause) = match (linker, dropped) {
        _ if release < *usage.accepts.start() => {
            (Code::ToolkitMismatch, format!("is too old for it; it needs {} or later", usage.accepts.start()))
        }
        _ if release > *usage.accepts.end() => (
            Code::ToolkitMismatch,
            format!(
                "is too new for it; it works up to {}",
                usage.prefers.min(*usage.accepts.end()).major.to_string() + ".x"
            ),
        ),
        (_, Some(gpu)) => (Code::CompilerArchUnsupported, format!("has dropped {gpu} GPUs")),
        (Some(_), None) => {
            (Code::PtxTooNew, format!("makes PTX that its nvJitLink {} cannot read", too_new_for(linker)?))
        }
        (None, None) => (
            Code::PtxTooNew,
            format!("makes PTX that this driver (CUDA {}) cannot read", too_new_for(facts.driver.level)?),
        ),
    };
    let fault = Fault::of(
        consumer,
        code,
        format!("{} cannot run kernels: the NVVM of CUDA {release} {cause}", consumer.title()),
    );
    Some(fault.showing_choice(facts, "loaded", file.path.to_string(), load.search.winner()))
}

/// Leads the consumer to a toolkit by whatever means its release has.
fn steer(facts: &Facts, consumer: &Consumer, usage: &NvvmUse, toolkit: &Toolkit) -> Option<HookCure> {
    let (nvvm, libdevice, os) = (toolkit.nvvm.as_ref()?, toolkit.libdevice.as_ref()?, facts.os());
    let mut hook = HookCure::new(consumer);
    if usage.steering == Steering::Numbapro {
        let named = if consumer.version == "0.44.0" { nvvm.folder() } else { nvvm.clone() };
        return Some(hook.set("NUMBAPRO_NVVM", &named).set("NUMBAPRO_LIBDEVICE", &libdevice.folder()));
    }
    let own = |component: Component| {
        let is_its = move |copy: &&LibraryFile| {
            copy.name.component() == Some(component) && toolkit.library_folders.contains(&copy.path.folder())
        };
        facts.copies.iter().filter(is_its).map(|copy| copy.path.clone())
    };
    if usage.steering == Steering::Pathfinder {
        let lacks = |&component: &Component| {
            consumer.loads.iter().any(|load| load.file.is_none() && load.search.name.component() == Some(component))
        };
        let lacking = [Component::Nvrtc, Component::Cudart].into_iter().filter(lacks);
        hook.preload = distinct([nvvm.clone()].into_iter().chain(lacking.flat_map(own)));
    }
    let root = if toolkit.has_usual_layout && libdevice.starts_with(toolkit.root.join("nvvm")) {
        toolkit.root.clone()
    } else {
        let versioned = cuda::library_name(os, "nvvm", toolkit.release?).unwrap_or(LibraryName::new(nvvm.name()));
        let place = |folder: &str, file: &HostPath| (format!("{folder}/{}", file.name()), file.clone());
        let mut files = vec![
            (format!("{}/{versioned}", os.pick("nvvm/lib64", "nvvm/bin")), nvvm.clone()),
            place("nvvm/libdevice", libdevice),
        ];
        files.extend(
            own(Component::Cudart).chain(own(Component::Nvrtc)).map(|file| place(os.pick("lib64", "bin"), &file)),
        );
        hook.arrange(facts, files)
    };
    Some(hook.set("CUDA_HOME", &root))
}
