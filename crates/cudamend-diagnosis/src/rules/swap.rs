//! Putting another build of a package in place of the installed one. `cudamend-plan` chooses it.

use cudamend_core::install::{Install, Source};
use cudamend_core::requirement::{range_of, satisfies};
use cudamend_core::shell::Shell;
use cudamend_core::{Code, CudaVersion, Purpose, Version, listed};
use cudamend_inventory::facts::{Consumer, Facts, InstalledPackage};
use cudamend_packages::package::Package;
use cudamend_packages::{builds, known};
use cudamend_plan::{Current, Hold, Impasse, InstallTool, Selection, TargetMachine, Wish};
use cudamend_plan::{choose, compilation};

use super::fault::Fault;
use crate::action::{Action, PackageChange};
use crate::advice;

/// What the user or the network has said about a swap.
#[derive(Clone, Debug, Default)]
pub struct Preferences {
    /// The versions that `fix --to` names.
    pub to: Vec<Wish>,
    /// Whether PyTorch's index is out of reach.
    pub users_index_only: bool,
}

impl Preferences {
    fn of<'p>(&'p self, package: &'p Package) -> impl Iterator<Item = &'p Wish> {
        let is_its =
            |wish: &&Wish| known::package(wish.requirement.name.as_ref()).is_some_and(|own| own.name == package.name);
        self.to.iter().filter(is_its)
    }
}

/// A consumer's build as the chooser knows builds.
pub fn current(consumer: &Consumer) -> Option<Current> {
    let current = Current::new(&consumer.version, consumer.cuda)?;
    Some(Current { cuda: current.cuda.filter(|_| consumer.cpu_only.is_none()), ..current })
}

/// A companion's binaries give only its major CUDA. Its tag says more, and without one it is the usual index's.
fn current_companion(facts: &Facts, package: &'static Package, installed: &InstalledPackage) -> Option<Current> {
    let current = Current::new(&installed.version, None)?;
    let usual = builds::of(package, facts.platform)
        .iter()
        .find(|build| build.version == current.version && !build.is_on_own_index);
    let cuda = if installed.version.contains('+') { current.cuda } else { usual.and_then(|build| build.cuda) };
    Some(Current { cuda, ..current })
}

/// Whether a package's wheels are made for one torch, so that they move with it. On Linux, torch brings its Triton.
pub fn follows_torch(distribution: &str) -> Option<&'static Package> {
    let has_table = |package: &&Package| package.distributions().iter().any(|own| own == distribution);
    let follows = |package: &&Package| package.needs_torch() && package.compile.is_none() && distribution != "triton";
    known::package(distribution).filter(has_table).filter(follows)
}

/// The installed packages that follow torch, each held near what it is.
pub fn followers(facts: &Facts) -> Vec<Wish> {
    let wish = |installed: &InstalledPackage| {
        Wish::held(&installed.name, Hold::Near(current_companion(facts, follows_torch(&installed.name)?, installed)?))
    };
    facts.packages.iter().filter_map(wish).collect()
}

/// The installed torch, which nothing may replace on the side.
pub fn kept_torch(facts: &Facts) -> Option<Wish> {
    Wish::held("torch", Hold::Keep(current(facts.consumer("torch")?)?))
}

fn machine(facts: &Facts, preferences: &Preferences) -> TargetMachine {
    TargetMachine { users_index_only: preferences.users_index_only, ..TargetMachine::of(facts) }
}

fn choose_framework(
    facts: &Facts,
    package: &Package,
    hold: Hold,
    preferences: &Preferences,
) -> Result<Selection, Impasse> {
    let mut wishes = Vec::from_iter(Wish::held(package.name, hold));
    wishes.extend(preferences.of(package).cloned());
    let machine = machine(facts, preferences);
    if package.name == "torch" {
        let followers = followers(facts);
        let is_follower = |wish: &&Wish| followers.iter().any(|own| own.requirement.name == wish.requirement.name);
        wishes.extend(followers.iter().chain(preferences.to.iter().filter(is_follower)).cloned());
        return choose(&wishes, &machine, Purpose::Run);
    }
    // Sharing torch's libraries is worth another build, but not another version.
    let alone = choose(&wishes, &machine, Purpose::Run)?;
    wishes.extend(kept_torch(facts).filter(|torch| torch.hold.current().is_some_and(|own| own.cuda.is_some())));
    let shared = choose(&wishes, &machine, Purpose::Run).ok();
    Ok(shared.filter(|shared| alone.changes_version() || !shared.changes_version()).unwrap_or(alone))
}

/// Adds the cure of a fault that lies in the consumer's build: another of the same version, or else the nearest.
pub fn with_another_build(facts: &Facts, consumer: &Consumer, fault: Fault, preferences: &Preferences) -> Fault {
    // Numba has one build, and only its libraries vary.
    let framework = known::named(&consumer.name).filter(|package| package.is_framework() && consumer.nvvm.is_none());
    let Some(package) = framework else {
        return match consumer.nvvm.is_some() || consumer.module.is_empty() {
            true => fault,
            false => with_build_for_torch(facts, consumer, fault),
        };
    };
    if facts.system.is_jetson {
        let step = "that NVIDIA builds for this JetPack; the usual wheels do not support Jetson";
        return fault.by_hand([format!("install the {} {step}", consumer.name)]);
    }
    match choose_framework(facts, package, current(consumer).map_or(Hold::Newest, Hold::Replace), preferences) {
        Ok(selection) => with_selection(facts, consumer, fault, &selection, preferences.of(package).next().is_some()),
        Err(impasse) => fault.by_hand([no_build(consumer, &impasse)]),
    }
}

fn no_build(consumer: &Consumer, impasse: &Impasse) -> String {
    let change = impasse.changes.first().map(|change| format!("; {change}")).unwrap_or_default();
    format!("no known build of {} will do, since {}{change}", consumer.name, impasse.summary)
}

/// Adds the cure of an add-on that does not suit torch or the GPU: its release for this torch, or else a compilation.
pub fn with_build_for_torch(facts: &Facts, consumer: &Consumer, fault: Fault) -> Fault {
    let published = || {
        let package = follows_torch(&consumer.package).filter(|package| !package.is_ordinary())?;
        let current = current_companion(facts, package, facts.package(&consumer.package)?)?;
        let wishes = [kept_torch(facts)?, Wish::held(&consumer.package, Hold::Replace(current))?];
        choose(&wishes, &TargetMachine::of(facts), Purpose::Run).ok()
    };
    match published() {
        Some(selection) => with_selection(facts, consumer, fault, &selection, false),
        None => with_compilation(facts, consumer, fault),
    }
}

fn as_add_on(facts: &Facts, consumer: &Consumer) -> Option<Install> {
    Install::new(&consumer.package, Source::AddOn(compilation(&consumer.package, &facts.driver.capabilities())))
}

/// The installed add-ons that no table ties to a torch, and that may have to be built again for another.
pub fn add_ons(facts: &Facts) -> Vec<Install> {
    let is_loose = |consumer: &&Consumer| {
        consumer.is_add_on && follows_torch(&consumer.package).is_none() && !is_from_conda(facts, consumer)
    };
    facts.consumers.iter().filter(is_loose).filter_map(|consumer| as_add_on(facts, consumer)).collect()
}

/// The line that installs some add-ons into this environment, for the machine that is being judged.
fn install_line<'a>(facts: &Facts, names: impl IntoIterator<Item = &'a str>) -> String {
    let driver = &facts.driver;
    let python = facts.python.iter().map(|python| ("--python", python.executable.to_string()));
    let gpus = driver.gpus.iter().filter(|_| driver.gpus_assumed).map(|gpu| ("--gpu", gpu.name.clone()));
    let version =
        driver.version.iter().filter(|_| driver.version_assumed).map(|version| ("--driver", version.to_string()));
    let flags = python.chain(gpus).chain(version).flat_map(|(flag, value)| [flag.to_owned(), value]);
    Shell::usual(facts.os()).line(["cudamend", "install"].into_iter().chain(names).map(str::to_owned).chain(flags))
}

fn with_compilation(facts: &Facts, consumer: &Consumer, fault: Fault) -> Fault {
    let name = consumer.package.as_str();
    let install =
        as_add_on(facts, consumer).filter(|_| !is_from_conda(facts, consumer) && facts.package(name).is_some());
    let Some(install) = install else {
        return fault.by_hand([format!("compile it for this machine: {}", advice::rebuild_line(facts, name))]);
    };
    let has_table =
        known::package(name).is_some_and(|package| package.compile.is_some() && !package.distributions().is_empty());
    let nearest = || {
        let wishes = [kept_torch(facts)?, Wish::held(name, Hold::Near(Current::new(&consumer.version, None)?))?];
        choose(&wishes, &TargetMachine::of(facts), Purpose::Run).ok()
    };
    let changes_version = has_table && nearest().is_some_and(|selection| selection.changes_version());
    // Of a package that we do not know, the name alone may lead to a stranger's.
    let newest = has_table.then(|| format!("take its newest release that fits: {}", install_line(facts, [name])));
    fault
        .cured_by([Action::Packages(PackageChange { changes_version, ..PackageChange::installing([install]) })])
        .by_hand(newest)
}

/// The fault of a framework that works, but is not the version that `fix --to` names.
pub fn not_as_named(facts: &Facts, consumer: &Consumer, preferences: &Preferences) -> Option<Fault> {
    let package = known::named(&consumer.name).filter(|package| package.is_framework())?;
    let named = listed(preferences.of(package).map(|wish| &wish.requirement));
    let current = current(consumer).filter(|_| !named.is_empty())?;
    let summary = format!("{} is not the {named} that was asked for", consumer.title());
    let fault = Fault::of(consumer, Code::DependencyMismatch, summary);
    match choose_framework(facts, package, Hold::Near(current.clone()), preferences) {
        Ok(selection) if selection.build(package.name).is_some_and(|build| current.is(build)) => None,
        Ok(selection) => Some(with_selection(facts, consumer, fault, &selection, true)),
        Err(impasse) => Some(fault.by_hand([no_build(consumer, &impasse)])),
    }
}

/// As [`not_as_named`], with its remedy worded, for a move that is wanted apart from any diagnosis.
pub fn to_meet(facts: &Facts, consumer: &Consumer, preferences: &Preferences) -> Option<Fault> {
    let mut fault = not_as_named(facts, consumer, preferences)?;
    fault.settle_remedy(facts);
    Some(fault)
}

/// The other way to mend a build of extensions: the torch that suits the nvcc which is already there.
pub fn torch_for_nvcc(facts: &Facts, torch: &Consumer, nvcc: CudaVersion) -> Option<String> {
    let mut wishes = vec![Wish::held("torch", Hold::Replace(current(torch)?))?];
    wishes.extend(followers(facts));
    let own = TargetMachine::of(facts);
    let cudas = [Version::new(&[nvcc.major, nvcc.minor]), Version::new(&[nvcc.major])];
    let cudas = cudas.iter().take(if torch.cuda?.major == nvcc.major { 1 } else { 2 });
    let mut machines = [own.python.clone(), None].into_iter().flat_map(|python| {
        let with_python = TargetMachine { python, ..own.clone() };
        cudas.clone().map(move |cuda| TargetMachine { cuda: Some(cuda.clone()), ..with_python.clone() })
    });
    let selection = machines.find_map(|machine| choose(&wishes, &machine, Purpose::Run).ok())?;
    let build = selection.build("torch")?;
    let start = format!("keep this nvcc, and install torch {} for CUDA {}", build.version, selection.cuda);
    Some(match selection.machine().python {
        Some(_) => format!("{start}: {}", by_hand(facts, torch, &selection, &[])),
        None => {
            format!("{start} under Python {}: `cudamend plan torch=={}` gives the lines", selection.python, build.pin())
        }
    })
}

fn is_from_conda(facts: &Facts, consumer: &Consumer) -> bool {
    facts.package(&consumer.package).is_some_and(|package| package.from_conda)
}

/// The limits of a selection that the environment does not yet keep.
fn unmet_limits(facts: &Facts, selection: &Selection) -> impl Iterator<Item = Install> {
    let is_met = |limit: &Install| {
        facts
            .package(limit.name())
            .is_some_and(|installed| satisfies(&installed.version, &range_of(&limit.requirement)))
    };
    selection.limits().into_iter().filter(move |limit| !is_met(limit))
}

/// One line that carries a selection out, with the tool that owns the package.
fn by_hand(facts: &Facts, consumer: &Consumer, selection: &Selection, superseded: &[String]) -> String {
    let tool = InstallTool::of(facts);
    let is_condas = is_from_conda(facts, consumer);
    let project = facts.python.as_ref().and_then(|python| python.project).filter(|_| !is_condas);
    let change = match project {
        _ if is_condas => PackageChange::installing(selection.conda_installs()),
        Some(_) => PackageChange::installing(selection.changes().into_iter().chain(unmet_limits(facts, selection))),
        None => {
            let remove = [superseded, &selection.to_remove_first()].concat();
            PackageChange { remove, ..PackageChange::installing(selection.installs()) }
        }
    };
    tool.in_one_line(&change.lines(&tool, project))
}

fn with_selection(
    facts: &Facts,
    consumer: &Consumer,
    mut fault: Fault,
    selection: &Selection,
    was_named: bool,
) -> Fault {
    let install: Vec<_> = selection.changes().into_iter().chain(unmet_limits(facts, selection)).collect();
    let framework = known::named(&consumer.name).filter(|package| package.is_framework());
    let is_superseded = |name: &String| {
        framework.is_some_and(|package| package.is_provided_by(name)) && install.iter().all(|new| new.name() != name)
    };
    let remove: Vec<_> = facts.packages.iter().map(|package| package.name.clone()).filter(is_superseded).collect();
    let line = by_hand(facts, consumer, selection, &remove);
    let (is_swap, changes_version) = (framework.is_some(), selection.changes_version() && !was_named);
    fault.has_build_of_same_version = !changes_version;
    let (install, remove) = match facts.python.as_ref().and_then(|python| python.project) {
        Some(_) if is_from_conda(facts, consumer) => return fault.by_hand([line]),
        // The next sync would put the locked build back, over the new one's libraries.
        Some(_) => {
            return fault.by_hand([format!("change the project, so that its next sync keeps the new build: {line}")]);
        }
        None if !is_from_conda(facts, consumer) => (install, remove),
        None if selection.build(&consumer.package).is_some_and(|build| build.package.conda.is_some()) => {
            let is_condas = |install: &Install| {
                facts.package(install.name()).is_none_or(|installed| installed.from_conda)
                    || install.name() == consumer.package
            };
            (selection.conda_installs().into_iter().filter(is_condas).collect(), Vec::new())
        }
        None => return fault.by_hand([line]),
    };
    let add_ons = if consumer.name == "torch" { add_ons(facts) } else { Vec::new() };
    let change = PackageChange { install: [install, add_ons].concat(), remove, is_swap, changes_version };
    fault.cured_by([Action::Packages(change)]).by_hand([line])
}
