//! When there is no selection: which demands clash, and the smallest change that helps.

use cudamend_core::{Arch, Capability, Os, Purpose, Version, cuda, distinct, listed};
use cudamend_packages::{releases, tables};
use schemars::JsonSchema;
use serde::Serialize;

use crate::candidates::published;
use crate::reasons::series_name;
use crate::search::search;
use crate::selection::Selection;
use crate::wishes::{Current, Hold, Wanted, Wishes};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Impasse {
    pub summary: String,
    /// Demands that cannot all be met, of which none can be left out.
    pub demands: Vec<String>,
    /// Each is enough by itself. The smallest comes first.
    pub changes: Vec<String>,
    /// Whether a demand is newer than the tables, so that there may be a selection after all.
    #[serde(skip)]
    pub is_not_judged: bool,
}

impl Impasse {
    pub(crate) fn not_judged(demand: String) -> Self {
        let summary = format!("{demand} is newer than what cudamend knows, and is not judged");
        Self { summary, demands: vec![demand], changes: vec![tables::ADVICE.to_owned()], is_not_judged: true }
    }
}

/// In the order of how little it costs to give each up.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Demand<'w> {
    Index,
    Python,
    Cuda,
    Version(&'w str),
    Driver,
    Glibc,
    Purpose,
    Companion(&'w str),
    Os,
    Framework(&'w str),
    Gpu(Capability),
    Arch,
}

fn demands(wishes: &Wishes) -> Vec<Demand<'_>> {
    let machine = &wishes.machine;
    let limited = wishes.wanted.iter().filter(|wanted| !wanted.limits.is_empty());
    let (frameworks, others): (Vec<_>, Vec<_>) = wishes.wanted.iter().partition(|wanted| wanted.package.is_framework());
    let mut all = Vec::from_iter(machine.users_index_only.then_some(Demand::Index));
    all.extend(machine.python.is_some().then_some(Demand::Python));
    all.extend(machine.cuda.is_some().then_some(Demand::Cuda));
    all.extend(limited.map(|wanted| Demand::Version(&wanted.name)));
    all.extend(machine.level().is_some().then_some(Demand::Driver));
    all.extend(machine.glibc.is_some().then_some(Demand::Glibc));
    all.extend((wishes.asked_purpose > Purpose::Run).then_some(Demand::Purpose));
    all.extend(others.iter().map(|wanted| Demand::Companion(&wanted.name)));
    all.extend(machine.platform.os.is_windows().then_some(Demand::Os));
    all.extend(frameworks.iter().rev().map(|wanted| Demand::Framework(&wanted.name)));
    all.extend(machine.gpus.iter().map(|&gpu| Demand::Gpu(gpu)));
    all.extend((machine.platform.arch != Arch::X86_64).then_some(Demand::Arch));
    distinct(all)
}

/// Frees a version, but holds it near what was asked for.
fn freed(wanted: &Wanted, wishes: &Wishes) -> Wanted {
    let all = published(wanted, wishes.machine.platform);
    let asked = all.iter().find(|build| wanted.allows_version(&build.version)).map(|build| &build.version);
    let asked = asked.or(wanted.versions.first().map(|limit| limit.version())).filter(|_| !wanted.versions.is_empty());
    let current =
        asked.map(|version| Current { version: version.clone(), cuda: None }).or(wanted.hold.current().cloned());
    Wanted { hold: current.map_or(Hold::Newest, Hold::Near), ..Wanted::any(wanted.package, &wanted.name) }
}

fn without(wishes: &Wishes, demand: Demand<'_>) -> Wishes {
    let mut eased = wishes.clone();
    match demand {
        Demand::Index => eased.machine.users_index_only = false,
        Demand::Python => eased.machine.python = None,
        Demand::Cuda => eased.machine.cuda = None,
        Demand::Version(name) => {
            let own = eased.wanted.iter_mut().filter(|wanted| wanted.name == name);
            own.for_each(|wanted| *wanted = freed(wanted, wishes));
        }
        Demand::Driver => (eased.machine.driver, eased.machine.reported_level) = (None, None),
        Demand::Glibc => eased.machine.glibc = None,
        Demand::Purpose => eased.asked_purpose = Purpose::Run,
        Demand::Companion(name) | Demand::Framework(name) => eased.wanted.retain(|wanted| wanted.name != name),
        Demand::Os => eased.machine.platform.os = Os::Linux,
        Demand::Gpu(gpu) => eased.machine.gpus.retain(|&other| other != gpu),
        Demand::Arch => eased.machine.platform.arch = Arch::X86_64,
    }
    eased
}

fn name(wishes: &Wishes, demand: Demand<'_>) -> String {
    let machine = &wishes.machine;
    match demand {
        Demand::Python => format!("Python {}", listed(&machine.python)),
        Demand::Version(name) => {
            listed(wishes.wanted.iter().filter(|wanted| wanted.name == name).flat_map(|wanted| &wanted.limits))
        }
        Demand::Driver if machine.driver.is_none() => format!("a driver for CUDA {}", listed(machine.level())),
        Demand::Driver => format!("driver {}", listed(&machine.driver)),
        Demand::Index => "doing without PyTorch's index".to_owned(),
        Demand::Cuda => format!("CUDA {}", listed(&machine.cuda)),
        Demand::Glibc => format!("glibc {}", listed(&machine.glibc)),
        Demand::Purpose if wishes.asked_purpose == Purpose::Compile => "torch.compile".to_owned(),
        Demand::Purpose => "building extensions".to_owned(),
        Demand::Companion(name) | Demand::Framework(name) => name.to_owned(),
        Demand::Os => "Windows".to_owned(),
        Demand::Gpu(gpu) => gpu_name(gpu),
        Demand::Arch => machine.platform.arch.name().to_owned(),
    }
}

fn gpu_name(gpu: Capability) -> String {
    cuda::generation(gpu).map_or(format!("an {gpu} GPU"), |generation| format!("an {gpu} GPU ({})", generation.name))
}

pub(crate) fn explain(wishes: &Wishes) -> Impasse {
    // Give up each demand in turn, for good if the rest still clash. The dearest go first, so the cheap ones stay.
    let (mut rest, mut clashing) = (wishes.clone(), Vec::new());
    for demand in demands(wishes).into_iter().rev() {
        let eased = without(&rest, demand);
        if search(&eased).is_none() { rest = eased } else { clashing.insert(0, demand) }
    }
    if let Some(newer) = clashing.iter().find_map(|&demand| newer_than_tables(wishes, demand, &clashing)) {
        return Impasse::not_judged(newer);
    }
    let is_implied = |demand: &&Demand<'_>| matches!(demand, Demand::Framework(name) | Demand::Companion(name) if clashing.contains(&Demand::Version(name)));
    let names: Vec<_> =
        clashing.iter().filter(|demand| !is_implied(demand)).map(|&demand| name(wishes, demand)).collect();
    let summary = match names.as_slice() {
        [only] => format!("no build that cudamend knows matches {only}"),
        [_, _] => format!("{} do not go together", listed(&names)),
        _ => format!("{} cannot all be had at once", listed(&names)),
    };

    let changes_to = |wishes: &Wishes| clashing.iter().filter_map(|&demand| change(wishes, demand)).collect::<Vec<_>>();
    let mut changes = changes_to(wishes);
    if changes.is_empty() {
        changes = changes_to(&rest).iter().map(|change| format!("{change}; other demands then still clash")).collect();
    }
    Impasse { summary, demands: names, changes, is_not_judged: false }
}

/// Names a demand that releases which the tables lack may meet.
fn newer_than_tables(wishes: &Wishes, demand: Demand<'_>, clashing: &[Demand<'_>]) -> Option<String> {
    let wanted = |demand: &Demand<'_>| match *demand {
        Demand::Version(name) | Demand::Framework(name) | Demand::Companion(name) => {
            wishes.wanted.iter().find(|wanted| wanted.name == name)
        }
        _ => None,
    };
    let (machine, mut packages) = (&wishes.machine, clashing.iter().filter_map(wanted));
    if let Some((wanted, current)) = wanted(&demand).and_then(|wanted| Some((wanted, wanted.newer_current()?))) {
        return Some(format!("{} {}", wanted.name, current.version));
    }
    let is_newer = match demand {
        Demand::Version(_) => wanted(&demand)?.asks_for_newer(),
        Demand::Cuda => packages.any(|wanted| machine.cuda.as_ref().is_some_and(|cuda| wanted.may_be_built_for(cuda))),
        Demand::Gpu(gpu) => crate::is_newer_gpu(gpu) && packages.all(Wanted::takes_later_releases),
        Demand::Python => {
            releases::is_newer_python(machine.python.as_ref()?.minor()) && packages.all(Wanted::takes_later_releases)
        }
        _ => false,
    };
    is_newer.then(|| name(wishes, demand))
}

/// What to do about one demand, if giving it up is enough.
fn change(wishes: &Wishes, demand: Demand<'_>) -> Option<String> {
    let eased = without(wishes, demand);
    let selection = search(&eased)?;
    let machine = &wishes.machine;
    let works_with = |alter: &dyn Fn(&mut Wishes)| {
        let mut altered = eased.clone();
        alter(&mut altered);
        search(&altered)
    };
    Some(match demand {
        Demand::Python => {
            let mut minors: Vec<u32> = (6..=releases::newest_python()?).collect();
            minors.sort_by_key(|minor| machine.python.as_ref().map(|asked| minor.abs_diff(asked.minor())));
            let works = |minor| works_with(&|wishes| wishes.machine.python = Some(Version::new(&[3, minor])));
            format!("use Python {}", minors.into_iter().find_map(works)?.python)
        }
        Demand::Index => "make PyTorch's index reachable, or name a mirror of it in CUDAMEND_PYTORCH_MIRROR".to_owned(),
        Demand::Cuda => format!("use CUDA {}", selection.cuda),
        Demand::Version(name) => format!("use {}", selection.title(name)?),
        Demand::Glibc => {
            format!(
                "use a system or container with glibc {} or later",
                selection.builds.iter().filter_map(|build| build.glibc).max()?
            )
        }
        Demand::Driver => {
            let drivers = cuda::releases().iter().map(|release| release.paired_driver(machine.driver_os));
            let mut drivers =
                drivers.filter(|&driver| works_with(&|wishes| wishes.machine.driver = Some(driver.clone())).is_some());
            let dropped = machine.gpus.iter().filter(|&&gpu| !machine.driver_runs(gpu));
            let last = dropped.filter_map(|&gpu| cuda::generation(gpu)?.last_driver).min();
            match (drivers.next()?, last) {
                (least, Some(last)) if machine.driver.as_ref() > Some(least) => {
                    format!("go back to a driver of branch {last}")
                }
                (least, _) => format!("upgrade the driver to {least} or later"),
            }
        }
        Demand::Purpose => "plan for running only, without `--for`".to_owned(),
        Demand::Companion(name) => format!("leave out {name}"),
        Demand::Os => "use WSL2, and plan with `--os wsl`".to_owned(),
        Demand::Framework(_) if selection.frameworks().next().is_none() => return None,
        Demand::Framework(name) => format!("give {name} an environment of its own"),
        Demand::Gpu(gpu) if machine.gpus.len() > 1 => {
            format!("hide the {gpu} GPU with CUDA_VISIBLE_DEVICES, and plan with `--gpu`")
        }
        Demand::Gpu(gpu) => {
            let mut others = [37, 50, 60, 70, 75, 80, 86, 89, 90, 100, 120].map(Capability);
            others.sort_by_key(|other| other.0.abs_diff(gpu.0));
            let nearest =
                others.into_iter().find(|&other| works_with(&|wishes| wishes.machine.gpus = vec![other]).is_some())?;
            format!("use {}", gpu_name(nearest))
        }
        Demand::Arch => "use an x86_64 machine".to_owned(),
    })
}

impl Selection {
    fn title(&self, name: &str) -> Option<String> {
        let build = self.build(name)?;
        Some(match build.row.supply {
            Some(_) => format!("{name} {} with CUDA {} ({})", series_name(build), self.cuda, build.pin()),
            None => format!("{name} {}", build.version),
        })
    }
}
