//! Libraries that do not load: absent, of another version, off the path, or damaged.

use cudamend_core::{Code, Component, LibraryName, distinct, listed};

use super::{Fault, copies, evidence, windows};
use crate::advice;
use cudamend_core::cuda;
use cudamend_inventory::facts::{Consumer, Facts, Load, Stage};
use cudamend_packages::add_ons::is_torch_library;

pub fn judge(facts: &Facts, consumer: &Consumer) -> Vec<Fault> {
    let failed = consumer.loads.iter().filter(|load| load.file.is_none() && load.stage != Stage::Optional);
    // Numba's libraries come as a set, and are judged as one.
    let (ours, others): (Vec<_>, Vec<_>) = failed.partition(|load| load.search.name.component().is_some());
    let is_damaged = |load: &&Load| is_damaged(facts, load);
    let (damaged, missing): (Vec<_>, Vec<_>) = ours.into_iter().partition(is_damaged);
    let missing = if consumer.nvvm.is_some() { Vec::new() } else { missing };
    let (own_damaged, others): (Vec<_>, Vec<_>) = others.into_iter().partition(is_damaged);

    let mut faults: Vec<_> =
        damaged.iter().chain(&own_damaged).take(1).filter_map(|load| corrupt(facts, consumer, load)).collect();
    faults.extend(other_torch(facts, consumer, &missing, &others).or_else(|| cuda_missing(facts, consumer, &missing)));
    faults.extend(
        others
            .iter()
            .find(|load| !(consumer.is_add_on && is_torch_library(&load.search.name)))
            .map(|load| other_missing(facts, consumer, load)),
    );
    faults
}

/// Whether a search failed at a file that cannot be loaded, and not for want of one.
pub fn is_damaged(facts: &Facts, load: &Load) -> bool {
    load.search.defective().is_some_and(|(_, defect)| !facts.os().is_windows() || !defect.is_skipped())
}

fn corrupt(facts: &Facts, consumer: &Consumer, load: &Load) -> Option<Fault> {
    let (step, defect) = load.search.defective()?;
    let name = &load.search.name;
    let is_inside = facts.python.as_ref().is_some_and(|python| step.path.starts_with(&python.site));
    let of_wheel = |package: &&cudamend_inventory::facts::InstalledPackage| {
        cudamend_inventory::read::packages::nvidia_wheel(&package.name)
            .is_some_and(|(component, _)| Some(component) == name.component())
    };
    let pinned = copies::pin_of(consumer, name.component()).and_then(|pin| facts.package(&pin.package));
    let owner = pinned
        .or(facts.packages.iter().find(of_wheel))
        .filter(|_| step.path.iter().any(|part| part == "nvidia"))
        .map_or(&consumer.package, |package| &package.name);
    let cures = match copies::reinstalling(facts, owner).filter(|_| is_inside) {
        Some(cure) => vec![cure],
        None if name.component().is_some() => from_anywhere(facts, consumer, &[name]),
        None => Vec::new(),
    };
    let by_hand = evidence::take_out(facts, step)
        .or(facts.package(owner).filter(|_| is_inside).map(|owner| advice::reinstall_line(facts, owner).into()));
    let summary = format!("{}: {name} is {defect}", evidence::failure(consumer, load.stage));
    Some(
        Fault::of(consumer, Code::FileCorrupt, summary)
            .caused_by(Some(&step.path))
            .showing_choice(facts, "file", step.path.to_string(), Some(step))
            .cured_by(cures)
            .by_hand(by_hand),
    )
}

/// An add-on that wants another CUDA's libraries, or parts that this torch lacks, was built for another torch.
fn other_torch(facts: &Facts, consumer: &Consumer, missing: &[&Load], others: &[&Load]) -> Option<Fault> {
    let torch = facts.consumer("torch").filter(|_| consumer.is_add_on)?;
    let of_other_cuda = |load: &&&Load| {
        let releases = cuda::releases_with(&load.search.name);
        torch
            .cuda
            .is_none_or(|built| !releases.is_empty() && releases.iter().all(|release| release.major != built.major))
    };
    let load = missing.iter().find(of_other_cuda).or(others.iter().find(|load| is_torch_library(&load.search.name)))?;
    let built = cuda::describe(&cuda::releases_with(&load.search.name)).unwrap_or("another torch".to_owned());
    let summary = format!(
        "{} is built for {built}, but {} for {}",
        consumer.title(),
        torch.title(),
        torch.built_for().unwrap_or("the CPU".to_owned())
    );
    let fault = Fault::of(consumer, Code::ExtensionMismatch, summary)
        .showing("needed", format!("{}, by {}", load.search.name, load.search.requester.name()));
    Some(super::swap::with_build_for_torch(facts, consumer, fault))
}

/// A copy on the machine for each name that has one, and a download for the rest.
fn from_anywhere(facts: &Facts, consumer: &Consumer, names: &[&LibraryName]) -> Vec<crate::action::Action> {
    let found = copies::best(facts, consumer, names, |_| true);
    let rest: Vec<_> =
        names.iter().copied().filter(|name| !found.iter().any(|copy| name.is(copy.name.as_str()))).collect();
    let obtained = copies::obtaining(facts, consumer, &rest);
    if obtained.is_empty() && !rest.is_empty() {
        Vec::new()
    } else {
        copies::preloading(facts, consumer, &found).into_iter().chain(obtained).collect()
    }
}

fn cuda_missing(facts: &Facts, consumer: &Consumer, missing: &[&Load]) -> Option<Fault> {
    let stage = missing.iter().map(|load| load.stage).min()?;
    let names: Vec<_> = missing.iter().map(|load| &load.search.name).collect();
    let present = copies::best(facts, consumer, &names, |_| true);
    let cudnn = names.iter().find(|name| name.component() == Some(Component::Cudnn)).and_then(|name| name.version());
    let cudnn = cudnn.map(|named| {
        format!(
            "cuDNN {}",
            consumer.cudnn.as_ref().map_or(named.to_string(), |least| format!("{}.{}", least.major(), least.minor()))
        )
    });
    let toolkit = names.iter().find(|name| name.component() != Some(Component::Cudnn));
    let toolkit = toolkit.and_then(|name| consumer.built_for().or_else(|| cuda::describe(&cuda::releases_with(name))));
    let wanted = listed(toolkit.into_iter().chain(cudnn));
    let (subject, verb) = match names.as_slice() {
        [name] => (name.to_string(), "is"),
        _ => (format!("{} libraries of {wanted}", names.len()), "are"),
    };
    let state = if present.len() == names.len() { "on this machine, but not where it looks" } else { "missing" };
    let summary = format!("{}: {subject} {verb} {state}", evidence::failure(consumer, stage));

    let is_other_version = |copy: &&cudamend_inventory::facts::LibraryFile| {
        names.iter().any(|name| name.stem() == copy.name.stem())
            && !present.iter().any(|found| found.name.stem() == copy.name.stem())
    };
    let other_versions = facts.copies.iter().filter(is_other_version).take(3).map(evidence::file);
    let damaged: Vec<_> =
        facts.packages.iter().filter(|package| package.lost.iter().any(|lost| names.contains(&lost))).collect();
    let pins = distinct(
        names
            .iter()
            .filter_map(|name| copies::pin_of(consumer, name.component()))
            .filter(|pin| !pin.satisfied)
            .map(|pin| pin.requirement.clone()),
    );
    let folders = distinct(present.iter().map(|copy| copy.path.folder()));

    let lost_names: Vec<_> = damaged.iter().flat_map(|package| &package.lost).collect();
    let restored: Option<Vec<_>> = damaged.iter().map(|package| copies::reinstalling(facts, &package.name)).collect();
    let cures = match restored.filter(|_| present.len() < names.len()) {
        Some(restored) => restored
            .into_iter()
            .chain(from_anywhere(
                facts,
                consumer,
                &names.iter().copied().filter(|name| !lost_names.contains(name)).collect::<Vec<_>>(),
            ))
            .collect(),
        None => from_anywhere(facts, consumer, &names),
    };
    let onto_path = || format!("add {} to {}", listed(&folders), facts.os().library_variable());
    let by_hand = match () {
        () if present.len() == names.len() => {
            Some(windows::way_onto_path(facts, missing, &folders).unwrap_or_else(onto_path).into())
        }
        () if !pins.is_empty() => Some(advice::installer_line(facts, "install", &pins).into()),
        () if let Some(package) = damaged.first() => Some(advice::reinstall_line(facts, package).into()),
        () => consumer.cuda.filter(|_| !consumer.any_minor).map(|cuda| advice::for_toolkit(facts, cuda)),
    };
    let fault = Fault::of(consumer, Code::LibraryMissing, summary)
        .caused_by(damaged.first().map(|package| &package.name))
        .showing(
            "needed",
            format!(
                "{}, by {}",
                listed(&names),
                listed(distinct(missing.iter().map(|load| load.search.requester.name())))
            ),
        )
        .showing("looked", evidence::looked(&missing[0].search.steps))
        .showing_each("present", folders.iter().map(ToString::to_string))
        .showing_each(
            "damaged",
            damaged.iter().map(|package| {
                format!("{} {} is listed as installed, but its files are gone", package.name, package.version)
            }),
        )
        .showing_each("unfit", other_versions)
        .showing_each("why", windows::reasons(facts, missing, &folders));
    Some(fault.cured_by(cures).by_hand(by_hand))
}

/// A library that is not NVIDIA's: the package's own, or the system's.
fn other_missing(facts: &Facts, consumer: &Consumer, load: &Load) -> Fault {
    let name = &load.search.name;
    let summary = format!("{}: {name} is missing", evidence::failure(consumer, load.stage));
    let owner = facts.packages.iter().find(|package| package.lost.contains(name));
    let code = if owner.is_some() || name.stem() == "zlibwapi" { Code::LibraryMissing } else { Code::SystemRuntime };
    let by_hand = match name.stem() {
        _ if let Some(owner) = owner => Some(advice::reinstall_line(facts, owner).into()),
        _ if facts.os().is_windows() => windows::system_library(name).map(Into::into),
        "z" => Some(advice::system_install(facts, "zlib1g", "zlib")),
        "gomp" => Some(advice::system_install(facts, "libgomp1", "libgomp")),
        "stdc++" => Some(advice::system_install(facts, "libstdc++6", "libstdc++")),
        "numa" => Some(advice::system_install(facts, "libnuma1", "numactl-libs")),
        _ => Some(format!("install the package that provides {name}, or add its folder to LD_LIBRARY_PATH").into()),
    };
    Fault::of(consumer, code, summary)
        .showing("needed", format!("by {}", load.search.requester))
        .showing("looked", evidence::looked(&load.search.steps))
        .cured_by(owner.and_then(|owner| copies::reinstalling(facts, &owner.name)))
        .by_hand(by_hand)
}
