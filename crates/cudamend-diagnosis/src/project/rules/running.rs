//! What installs, and then fails to use the GPU.

use cudamend_core::{Code, CudaVersion, Finding, Purpose, cuda, listed};
use cudamend_packages::builds::Build;
use cudamend_packages::known;
use cudamend_packages::package::LibrarySource;
use cudamend_plan::Clash;

use super::{advised, warning};
use crate::project::case::Case;
use crate::project::image::Kind;
use crate::project::locks;
use crate::project::offers::{LINUX, is_on_pytorchs_index, tied_torch};
use crate::project::pick::{Obstacle, Pick, Via};
use crate::project::toolkit::Libraries;

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let is_absent = |pick: &Pick| {
        case.resolution
            .obstacles
            .iter()
            .any(|found| matches!(found, Obstacle::Absent { name, .. } if *name == pick.name))
    };
    let mut findings = Vec::from_iter(driver(case));
    let mut torch_fails = false;
    for pick in case.gpu_packages().filter(|pick| pick.via != Via::Unknown) {
        let own = match case.build(pick).filter(|_| !is_for_cpu(pick)) {
            // What goes with torch fails with it, and moves with it.
            _ if torch_fails && is_on_pytorchs_index(&pick.name) => Vec::new(),
            Some(build) => {
                let libraries = libraries(case, pick, &build).into_iter().chain(cudnn(case, pick, &build));
                clashes(case, pick, &build).into_iter().chain(libraries).chain(against_torch(case, pick)).collect()
            }
            None if is_absent(pick) => Vec::new(),
            None => cpu_only(case, pick).or_else(|| against_torch(case, pick)).into_iter().collect(),
        };
        torch_fails |= pick.name == "torch" && (!own.is_empty() || is_absent(pick));
        findings.extend(own);
    }
    let is_driver_blamed = findings.iter().any(|finding| finding.code == Code::DriverTooOld);
    findings.extend(image(case).filter(|_| !is_driver_blamed));
    findings.extend(pairs(case));
    findings
}

/// JAX uses a GPU only through the plugin that an extra brings.
fn is_for_cpu(pick: &Pick) -> bool {
    pick.name == "jax" && pick.via == Via::Index && !pick.extras.iter().any(|extra| extra.contains("cuda"))
}

fn driver(case: &Case) -> Option<Finding> {
    let machine = case.machine();
    let gpu = machine.gpus.iter().copied().find(|&gpu| !machine.driver_runs(gpu))?;
    let (generation, driver) = (cuda::generation(gpu)?, machine.driver.as_ref()?);
    let least = cuda::release(generation.first)?.paired_driver(machine.driver_os);
    let (code, remedy) = match generation.last_driver.filter(|_| driver > least) {
        Some(last) => (Code::DriverMissing, format!("go back to a driver of branch {last}")),
        None => (Code::DriverTooOld, format!("upgrade the driver to {least} or later")),
    };
    Some(advised(Finding::new(code, format!("driver {driver} does not run {}", case.gpu_title(gpu))), remedy))
}

fn cpu_only(case: &Case, pick: &Pick) -> Option<Finding> {
    let system = case.machine().platform.os.pick("Linux", "Windows");
    let is_elsewhere = pick.build(LINUX).is_some();
    let has_plugin = case.resolution.needs.iter().any(|need| {
        need.name.starts_with("jax-cuda") || need.name == "jaxlib" && need.range.to_string().contains("+cuda")
    });
    let summary = match pick.name.as_str() {
        _ if pick.offer.is_cpu && pick.via == Via::Index && pick.offer.index.is_none() => {
            format!("the usual index's {system} wheel of {} has no CUDA", pick.title())
        }
        _ if pick.offer.is_for_amd() => {
            format!("{} comes as its build for AMD's GPUs, since pip takes the highest tag on that page", pick.title())
        }
        _ if pick.offer.is_cpu => format!("{} comes as its build for the CPU", pick.title()),
        _ if is_elsewhere
            && case.build(pick).is_none()
            && !matches!(pick.via, Via::File(_))
            && pick.package()?.compile.is_none() =>
        {
            format!("{} has no GPU build for {system} on {}", pick.title(), case.machine().platform.arch.name())
        }
        "jax" if is_for_cpu(pick) && !has_plugin => format!("{} is asked for without its CUDA extra", pick.title()),
        "tensorflow" if pick.via == Via::Index && !is_elsewhere && !case.lacks_row(pick) => {
            format!("{} runs on the CPU, and its GPU build is named tensorflow-gpu", pick.title())
        }
        _ => return None,
    };
    let finding = case.finding_on(Code::CpuOnlyBuild, pick, summary);
    // Most of what a companion does needs no kernels of its own.
    Some(if is_on_pytorchs_index(&pick.name) && pick.name != "torch" { warning(finding) } else { finding })
}

fn clashes(case: &Case, pick: &Pick, build: &Build) -> Vec<Finding> {
    let (machine, title) = (case.machine(), pick.title());
    let built_for = build.cuda.map(|cuda| format!(" for CUDA {cuda}")).unwrap_or_default();
    let of_clash = |clash| match clash {
        Clash::Gpu(gpu) if pick.name == "triton" && case.setting.purpose != Purpose::Compile => {
            let summary = format!("{title} cannot compile for {}, so `torch.compile` fails", case.gpu_title(gpu));
            Some(warning(case.finding_on(Code::ArchUnsupported, pick, summary)))
        }
        Clash::Gpu(gpu) => {
            let mut finding = case.finding_on(
                Code::ArchUnsupported,
                pick,
                format!("{title}{built_for} has no code for {}", case.gpu_title(gpu)),
            );
            build.targets().into_iter().for_each(|targets| finding.add_evidence("has", listed(targets)));
            Some(finding)
        }
        Clash::Driver => {
            let (built, driver) = (build.cuda?, machine.driver.as_ref()?);
            let starts = cuda::starts_on(built, machine.level()?);
            let least = if starts {
                cuda::release(built)?.paired_driver(machine.driver_os)
            } else {
                cuda::least_driver(built, machine.driver_os)?
            };
            let summary = format!("{title}{built_for} needs driver {least} or later, and this one is {driver}");
            Some(case.finding_on(if starts { Code::PtxTooNew } else { Code::DriverTooOld }, pick, summary))
        }
        // The installer takes an older release instead, unless this one is pinned.
        Clash::Glibc if pick.need.is_some_and(|need| need.is_pin()) && pick.via == Via::Index => {
            Some(case.finding_on(Code::WheelUnavailable, pick, format!("{title} needs glibc {}", build.glibc?)))
        }
        _ => None,
    };
    let is_out_of_reach = machine.users_index_only && pick.offer.index.is_some() && is_on_pytorchs_index(&pick.name);
    let summary = format!("{} {} is on PyTorch's index, which is out of reach", pick.name, pick.pin());
    let unreached = is_out_of_reach.then(|| case.finding_on(Code::WheelUnavailable, pick, summary));
    machine.clashes(build).into_iter().filter_map(of_clash).chain(unreached).collect()
}

/// Whether a framework brings its own libraries, as the project asks for it.
pub(in crate::project) fn brings_libraries(pick: &Pick, build: &Build) -> bool {
    let has_extra =
        pick.extras.iter().any(|extra| (extra.contains("cuda") && !extra.contains("local")) || extra == "ctk");
    pick.via != Via::Index || pick.name == "torch" || pick.name == "numba" || (has_extra && build.row.extras.is_some())
}

fn libraries(case: &Case, pick: &Pick, build: &Build) -> Option<Finding> {
    let (built, supply) = (build.cuda?, build.row.supply?);
    let cudnn = build.cudnn().map(|cudnn| cudnn.major());
    let is_of_cuda = |own: CudaVersion| own.major == built.major && (built.major >= 11 || own == built);
    let has_cuda = |found: &&Libraries| found.cuda.is_none_or(is_of_cuda);
    let has_cudnn = |found: &Libraries| cudnn.is_none() || found.cudnn.is_some_and(|own| own.is_none() || own == cudnn);
    let all = case.libraries();
    if all.iter().filter(has_cuda).any(has_cudnn) {
        return None;
    }
    if brings_libraries(pick, build) {
        let summary = format!("{} does not look in the wheels that its extras bring", pick.title());
        let finding = warning(case.finding_on(Code::LibraryMissing, pick, summary));
        return (supply == LibrarySource::UnseenWheels && pick.via == Via::Index)
            .then(|| advised(finding, "`cudamend fix` mends that once it is installed"));
    }
    let cuda = if built.major >= 11 { built.major.to_string() } else { built.to_string() };
    let needed = format!("CUDA {cuda}{}", cudnn.map(|major| format!(" and cuDNN {major}")).unwrap_or_default());
    if case.pinned_toolkit().is_some_and(is_of_cuda) {
        let summary =
            format!("{} needs {needed}: the project pins that toolkit, and it is not installed", pick.title());
        return Some(warning(case.finding_on(Code::LibraryMissing, pick, summary)));
    }
    let mut finding = case.finding_on(
        Code::LibraryMissing,
        pick,
        format!("{} needs {needed}, which no requirement installs", pick.title()),
    );
    let describe = |found: &Libraries| {
        let cudnn = found.cudnn.flatten().map_or(" and no cuDNN".to_owned(), |major| format!(" and cuDNN {major}"));
        format!("CUDA {}{cudnn}, from {}", listed(found.cuda), found.source)
    };
    cudamend_core::distinct(all.iter().map(describe))
        .into_iter()
        .for_each(|text| finding.add_evidence("there is", text));
    Some(finding)
}

/// An extra leaves cuDNN open, and its newest has dropped older GPUs.
fn cudnn(case: &Case, pick: &Pick, build: &Build) -> Option<Finding> {
    let cudnn =
        case.resolution.pick(&format!("nvidia-cudnn-cu{}", build.cuda?.major)).filter(|_| build.row.cudnn.is_some())?;
    let version = cudamend_core::Version::leading(&cudnn.version().to_string())?;
    let refuses =
        |gpu| cuda::cudnn_dropping(version.major(), gpu).filter(|first| version >= **first).map(|first| (gpu, first));
    let (gpu, first) = case.machine().gpus.iter().copied().filter(|&gpu| build.runs_on(gpu)).find_map(refuses)?;
    let summary =
        format!("{} gets cuDNN {version}, and cuDNN dropped {} in {first}", pick.title(), case.gpu_title(gpu));
    Some(Finding { package: Some(pick.name.clone()), ..case.finding_on(Code::ArchUnsupported, cudnn, summary) })
}

/// A wheel that was compiled for one torch.
fn against_torch(case: &Case, pick: &Pick) -> Option<Finding> {
    let torch = case.torch().filter(|_| pick.name != "torch" && !pick.is_framework())?;
    let (own, version) = (torch.offer.cuda?, torch.version());
    let (series, major) = match pick.via {
        Via::File(file) if !is_on_pytorchs_index(&pick.name) => {
            (locks::torch_of_wheel(file), locks::major_of_wheel(file))
        }
        _ => {
            let tied = pick.offer.release.and_then(tied_torch).filter(|_| is_on_pytorchs_index(&pick.name));
            (
                tied.map(|tied| (tied.release()[0], tied.release().get(1).copied().unwrap_or(0))),
                pick.offer.cuda.map(|cuda| cuda.major),
            )
        }
    };
    let wants_same = case.build(pick).is_some_and(|build| build.row.same_cuda);
    let has_clash =
        case.resolution.obstacles.iter().any(|found| matches!(found, Obstacle::Clash { name, .. } if name == "torch"));
    let other = match (series, pick.offer.cuda) {
        (Some((major, minor)), _) if !version.release().starts_with(&[major, minor]) && !has_clash => {
            format!("torch {major}.{minor}")
        }
        (_, Some(built)) if built.major != own.major || (wants_same && built != own) => format!("CUDA {built}"),
        _ => {
            let gpu = case.machine().gpus.iter().copied().find(|gpu| {
                matches!(pick.via, Via::File(_))
                    && pick
                        .offer
                        .cuda
                        .is_some_and(|built| cuda::predates(built, cudamend_core::Capability(gpu.major() * 10)))
            });
            if let Some((gpu, built)) = gpu.zip(pick.offer.cuda) {
                let summary = format!(
                    "the wheel of {} is for CUDA {built}, which has no code for {}",
                    pick.name,
                    case.gpu_title(gpu)
                );
                return Some(case.finding_on(Code::ArchUnsupported, pick, summary));
            }
            format!("CUDA {}", major.filter(|&major| major != own.major)?)
        }
    };
    let mut finding = case.finding_on(
        Code::ExtensionMismatch,
        pick,
        format!("{} was compiled for {other}, and torch is {}", pick.title(), torch.pin()),
    );
    finding.add_evidence("torch", case.quoted(&torch.location));
    Some(finding)
}

/// NVIDIA's images refuse to start under a driver older than their own CUDA.
fn image(case: &Case) -> Option<Finding> {
    let (image, machine) = (case.image.as_ref()?, case.machine());
    let (built, level, driver) =
        (image.cuda.filter(|_| image.kind == Kind::Cuda)?, machine.level()?, machine.driver.as_ref()?);
    let least = cuda::release(built)?.paired_driver(machine.driver_os);
    let summary =
        format!("the image is for CUDA {built} and asks for driver {least} or later, and this one is {driver}");
    let finding = case.finding(Code::DriverTooOld, "", &image.reference.location, summary);
    match cuda::starts_on(built, level) {
        _ if built <= level || case.project.image.as_ref()?.skips_driver_check => None,
        true => {
            Some(advised(warning(finding), "if it refuses to start, run it with `--env NVIDIA_DISABLE_REQUIRE=true`"))
        }
        false => Some(finding),
    }
}

fn pairs(case: &Case) -> Vec<Finding> {
    let judged = known::bad_pairs().iter().filter_map(|pair| {
        let known = |name: &str| {
            case.resolution
                .picks
                .iter()
                .find(|pick| pick.name == name || pick.name == format!("{name}-gpu"))
                .filter(|pick| pick.via != Via::Unknown)
        };
        let (pick, other) = (known(&pair.package)?, known(&pair.other)?);
        if !pair.versions.contains(&pick.version()) || !pair.breaks.contains(&other.version()) {
            return None;
        }
        let summary = format!("{} does not work with {}: {}", pick.title(), other.title(), pair.effect);
        let finding =
            Finding { package: Some(pick.name.clone()), ..case.finding_on(Code::DependencyMismatch, other, summary) };
        Some(if pair.is_precaution { warning(finding) } else { finding })
    });
    let mut findings: Vec<_> = judged.collect();
    findings.dedup_by(|next, first| next.location == first.location);
    findings
}
