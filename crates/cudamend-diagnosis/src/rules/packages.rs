//! Installed packages: lost and overwritten files, known bad pairs, and repairs that an upgrade has outdated.

use cudamend_core::{Code, Severity, listed};

use super::{Fault, copies, shared_files};
use crate::action::{Action, PackageChange};
use crate::advice::{self, ManualStep};
use cudamend_core::install::{Install, Source};
use cudamend_core::requirement::satisfies;
use cudamend_core::shell::Shell;
use cudamend_inventory::facts::{Consumer, DamageKind, Facts, InstalledPackage, Overlap, StaleRepair};
use cudamend_packages::known;
use cudamend_packages::package::BadPair;

pub fn judge(facts: &Facts) -> Vec<Fault> {
    let mut faults: Vec<_> = facts.packages.iter().filter_map(|package| damaged(facts, package)).collect();
    faults.extend(
        facts
            .overlaps
            .iter()
            .filter(|overlap| !shared_files::is_of_nvidia(overlap))
            .map(|overlap| conflict(facts, overlap)),
    );
    faults
        .extend(known::bad_pairs().iter().filter(|pair| !pair.is_precaution).filter_map(|pair| bad_pair(facts, pair)));
    faults.extend(facts.stale_repairs.iter().map(stale));
    faults
}

/// The name under which a package's faults are told.
pub fn consumer_name(package: &InstalledPackage) -> &str {
    known::owning(&package.name).map_or(&package.name, |known| known.name)
}

fn damaged(facts: &Facts, package: &InstalledPackage) -> Option<Fault> {
    let damage = package.damage.as_ref()?;
    let (state, detail) = match damage.kind {
        DamageKind::Gone => ("files of it are gone", "gone"),
        DamageKind::Empty => ("a file of it is empty", "empty"),
        DamageKind::Unreadable => ("this user may not read its files", "not readable"),
    };
    let InstalledPackage { name, version, .. } = package;
    let summary = format!("`import {}` will fail: {name} {version} is listed as installed, but {state}", damage.module);
    let mut fault = Fault::general(Code::FileCorrupt, summary).showing("file", format!("{} ({detail})", damage.file));
    let owner = consumer_name(package).to_owned();
    fault.purpose = facts.consumer(&owner).map(|consumer| consumer.purpose).unwrap_or_default();
    (fault.finding.package, fault.affects) = (Some(owner.clone()), vec![owner]);
    if damage.kind != DamageKind::Unreadable {
        return Some(
            fault.cured_by(copies::reinstalling(facts, name)).by_hand([advice::reinstall_line(facts, package)]),
        );
    }
    let folder =
        damage.file.ancestors().filter(|folder| folder.ends_with(&damage.module)).last()?.display().to_string();
    let line = facts.os().pick(["chmod", "-R", "a+rX", &folder], ["icacls", &folder, "/reset", "/t"]);
    Some(
        fault.by_hand([ManualStep::as_root(format!(
            "as its owner or as root: {}",
            Shell::usual(facts.os()).line(line)
        ))]),
    )
}

/// Which of the overlapping packages a consumer wants.
fn wanted_by<'o>(facts: &Facts, consumer: &Consumer, overlap: &'o Overlap) -> Option<&'o String> {
    // Of CuPy's builds, the one to keep is the newest that the driver runs.
    let runs = |name: &&String| {
        let major = name.strip_prefix("cupy-cuda").and_then(|rest| rest.trim_end_matches('x').parse::<u32>().ok());
        consumer.name == "cupy"
            && major.is_some_and(|major| facts.driver.level.is_none_or(|level| major <= level.major))
    };
    let packages = || overlap.packages.iter();
    packages().filter(runs).max().or(packages().find(|name| **name == consumer.package))
}

fn conflict(facts: &Facts, overlap: &Overlap) -> Fault {
    let wishes: Vec<_> =
        facts.consumers.iter().filter_map(|consumer| Some((consumer, wanted_by(facts, consumer, overlap)?))).collect();
    let summary = format!("{} have overwritten each other's files", listed(&overlap.packages));
    let Some(&(consumer, wanted)) =
        wishes.iter().find(|(_, wanted)| overlap.on_disk.as_ref() != Some(wanted)).or(wishes.first())
    else {
        return Fault::general(Code::PackageConflict, summary)
            .at_most(Severity::Warning)
            .showing("such as", overlap.example.to_string());
    };
    let remove: Vec<_> = overlap.packages.iter().filter(|name| *name != wanted).cloned().collect();
    let cure = copies::reinstalling_without(facts, wanted, remove.clone());
    let step = facts.package(wanted).map(|wanted| shared_files::line_keeping(facts, wanted, &remove));
    let is_harmless = overlap.on_disk.as_ref() == Some(wanted);
    Fault::of(consumer, Code::PackageConflict, summary)
        .showing(
            "such as",
            format!(
                "{}{}",
                overlap.example,
                overlap.on_disk.as_ref().map(|name| format!(", now that of {name}")).unwrap_or_default()
            ),
        )
        .cured_by(cure)
        .by_hand(step)
        .at_most(if is_harmless { Severity::Warning } else { Severity::Error })
}

fn bad_pair(facts: &Facts, pair: &BadPair) -> Option<Fault> {
    let package = facts.package(&pair.package).filter(|package| satisfies(&package.version, &pair.versions))?;
    let other = facts.package(&pair.other).filter(|other| satisfies(&other.version, &pair.breaks))?;
    // conda-forge rebuilds old releases against newer libraries, and its solver keeps the pairs right.
    let consumer =
        facts.consumer(known::owning(&pair.package)?.name).filter(|_| !(package.from_conda && other.from_conda))?;
    let install = vec![format!("{}{}", pair.other, pair.keep)];
    let summary = format!("{} {} does not work with {} {}", package.name, package.version, other.name, other.version);
    let step = if other.from_conda {
        advice::conda_line(facts, &install)
    } else {
        advice::installer_line(facts, "install", &install)
    };
    let is_pixis = facts.python.as_ref().is_some_and(|python| python.project.is_some()) && other.from_conda;
    let source = if other.from_conda { Source::Conda(install[0].clone()) } else { Source::UsersIndex };
    let cure = (!is_pixis).then(|| Action::Packages(PackageChange::installing(Install::new(&install[0], source))));
    Some(
        Fault::of(consumer, Code::DependencyMismatch, summary)
            .showing("because", &pair.effect)
            .cured_by(cure)
            .by_hand([step]),
    )
}

fn stale(repair: &StaleRepair) -> Fault {
    let (label, cause) = match repair.former_driver {
        Some(branch) => ("unused", format!("it was made for driver {branch}, and the host now has another")),
        None if repair.package_changed => ("gone", "it has since been upgraded or removed".to_owned()),
        None => ("gone", "a file that it used is gone".to_owned()),
    };
    let mut fault =
        Fault::general(Code::RepairStale, format!("the repair of {} no longer applies: {cause}", repair.package));
    fault.finding.package = Some(repair.package.clone());
    fault.showing(label, repair.gone.to_string()).at_most(Severity::Warning)
}
