//! Judging staged packages by their binaries, before anything in the environment changes.

use std::path::Path;

use cudamend_core::{Code, Component, Host, HostPath, LibraryName, cuda};
use cudamend_diagnosis::action::Action;
use cudamend_diagnosis::rules::{Fault, judge};
use cudamend_inventory::facts::{Consumer, Facts};
use cudamend_inventory::read::packages::{Distribution, Packages};
use cudamend_loader::{Defect, Loader};
use cudamend_packages::add_ons::is_torch_library;

use super::Site;
use crate::{RepairError, activation};

pub struct Misfit {
    pub package: String,
    pub version: String,
    pub reason: String,
    /// Whether it was built for something newer than is here, so that an older release may do.
    pub older_may_fit: bool,
}

/// Whether a package is known to have GPU code whenever it has been built rightly.
#[derive(Clone, Copy, PartialEq)]
pub enum Kernels {
    Required,
    /// It was built from a source with CUDA files. A package without torch may leave those out by design.
    RequiredWithTorch,
    Unknown,
}

impl Kernels {
    pub fn or_with_torch(self, has_cuda_files: bool) -> Self {
        if self == Self::Unknown && has_cuda_files { Self::RequiredWithTorch } else { self }
    }
}

impl std::fmt::Display for Misfit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the wheel of {} {}: {}", self.package, self.version, self.reason)
    }
}

/// The first package in `staged` that would not work here. `kernels` speaks of the package `main`.
pub fn misfit(site: &Site, staged: &Path, main: Option<(&str, Kernels)>) -> Result<Option<Misfit>, RepairError> {
    let (host, staged) = (site.fixer.host, HostPath::from(staged));
    let mut variables = host.variables().clone();
    activation::put_first(&mut variables, "PYTHONPATH", &staged);
    let mut facts = site.fixer.suppose(&site.facts, &variables)?;
    site.assume_gpus(&mut facts);
    let (faults, loader) = (judge(&facts, site.fixer.options.purpose), Loader::new(host));
    Ok(Packages::read(host, std::slice::from_ref(&staged)).all.iter().find_map(|package| {
        let consumer = facts.consumers.iter().find(|consumer| consumer.made_for == package.metadata);
        let kernels = main.filter(|(name, _)| *name == package.name).map_or(Kernels::Unknown, |(_, kernels)| kernels);
        let (reason, older_may_fit) = cut_short(&loader, package)
            .or_else(|| other_cuda(&loader, &facts, package))
            .or_else(|| by_the_rules(&faults, consumer?))
            .or_else(|| without_kernels(&loader, &facts, package, consumer, kernels))?;
        Some(Misfit { package: package.name.clone(), version: package.version.clone(), reason, older_may_fit })
    }))
}

fn cut_short(loader: &Loader, package: &Distribution) -> Option<(String, bool)> {
    let is_cut = |file: &&HostPath| matches!(loader.read(file), Some(Err(Defect::Truncated)));
    let file = package.libraries.iter().map(|library| &library.path).find(is_cut)?;
    Some((format!("its {} is cut short", file.name()), false))
}

/// The libraries that each of a package's files links to, for those files that link to torch's.
fn links_beside_torch(loader: &Loader, package: &Distribution) -> Vec<(HostPath, Vec<LibraryName>)> {
    let binaries = package.libraries.iter().filter_map(|library| Some((&library.path, loader.binary(&library.path)?)));
    let named =
        binaries.map(|(path, binary)| (path.clone(), binary.needed.iter().map(LibraryName::new).collect::<Vec<_>>()));
    named.filter(|(_, needed)| needed.iter().any(is_torch_library)).collect()
}

/// Such an add-on may load, if the other CUDA's runtime is on the machine, but it does not share torch's streams.
fn other_cuda(loader: &Loader, facts: &Facts, package: &Distribution) -> Option<(String, bool)> {
    let own = facts.consumer("torch")?.cuda?.major;
    let links = links_beside_torch(loader, package);
    let runtimes =
        links.iter().flat_map(|(_, needed)| needed).filter(|name| name.component() == Some(Component::Cudart));
    let majors: Vec<_> = runtimes.filter_map(|name| Some(cuda::releases_with(name).first()?.major)).collect();
    let other = *majors.first().filter(|_| !majors.contains(&own))?;
    Some((format!("it was built for CUDA {other}, and torch for CUDA {own}"), other > own))
}

/// A library that is merely absent or hidden is not the wheel's fault, and is supplied afterwards.
fn by_the_rules(faults: &[Fault], consumer: &Consumer) -> Option<(String, bool)> {
    let is_the_wheels = |fault: &&Fault| match fault.finding.code {
        Code::ExtensionMismatch | Code::ArchUnsupported | Code::PtxTooNew | Code::DriverTooOld | Code::CpuOnlyBuild => {
            true
        }
        _ => {
            fault.cures.is_empty() || fault.cures.iter().any(|cure| matches!(cure, Action::Packages(it) if it.is_swap))
        }
    };
    let own = faults
        .iter()
        .filter(|fault| fault.finding.is_error() && fault.finding.package.as_ref() == Some(&consumer.name));
    let finding = &own.into_iter().find(is_the_wheels)?.finding;
    let detail = finding.evidence.first().map(|it| format!(" ({} {})", it.label, it.text)).unwrap_or_default();
    Some((
        format!("{}{detail}", finding.summary),
        !matches!(finding.code, Code::ArchUnsupported | Code::FileCorrupt | Code::CpuOnlyBuild),
    ))
}

/// `check` gives the benefit of the doubt to a library that a package may not use. A new one gets none.
fn without_kernels(
    loader: &Loader,
    facts: &Facts,
    package: &Distribution,
    consumer: Option<&Consumer>,
    kernels: Kernels,
) -> Option<(String, bool)> {
    let has_code = |file: &HostPath| loader.device_code(file).is_some_and(|groups| !groups.is_empty());
    let with_torch = links_beside_torch(loader, package);
    let torch = facts.consumer("torch");
    if let Some((file, _)) = with_torch.iter().find(|(file, _)| has_code(file)) {
        let Some(torch) = torch else { return Some(("it needs torch, which is not installed".to_owned(), false)) };
        let fails = consumer.is_some_and(|consumer| consumer.is_add_on && consumer.code.is_empty());
        return fails.then(|| (format!("its {} does not load beside {}", file.name(), torch.title()), true));
    }
    let is_required = match kernels {
        _ if package.version.contains("cpu") => {
            torch.is_some_and(|torch| torch.cuda.is_some()) && !with_torch.is_empty()
        }
        Kernels::Required => !package.libraries.is_empty(),
        Kernels::RequiredWithTorch => !with_torch.is_empty(),
        Kernels::Unknown => false,
    };
    let lacks_code = !package.libraries.iter().any(|library| has_code(&library.path));
    (is_required && lacks_code)
        .then(|| ("it was built for the CPU only: none of its libraries has GPU code".to_owned(), false))
}
