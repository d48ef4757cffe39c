//! No plan breaks a rule of `check`. The environment is a stand-in: the facts that installing the planned lines would
//! give, with the newest wheels that those lines allow.
#![cfg(test)]
// Nothing here depends on the system, and under Wine it is slow.
#![cfg(unix)]

use std::collections::BTreeSet;
use std::path::Path;

use cudamend_core::cuda;
use cudamend_core::host::ImageHost;
use cudamend_core::host::driver::Gpu;
use cudamend_core::requirement::satisfies;
use cudamend_core::{
    Arch, Capability, CudaVersion, LibraryName, Os, Platform, Purpose, Severity, Variables, Version, listed,
};
use cudamend_diagnosis::action::Action;
use cudamend_diagnosis::rules;
use cudamend_inventory::facts::{
    Compiler, CompilerKind, Consumer, DeviceCode, ExtensionBuild, Facts, InstalledPackage, LibraryFile, Load, Lookup,
    NvvmUse, Python, PythonKind, Stage, Steering, XlaUse,
};
use cudamend_loader::fatbin::Group;
use cudamend_loader::{Place, Search, Seen, Step};
use cudamend_packages::builds::{self, Build};
use cudamend_packages::known;
use cudamend_packages::{Subject, gather};
use cudamend_plan::{EnvironmentMaker, Impasse, Selection, Setting, TargetMachine, Wish, choose, lines};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};

const FRAMEWORKS: [&str; 6] = ["torch", "tensorflow", "jax", "numba", "cupy", "onnxruntime"];

const LINUX: Platform = Platform { os: Os::Linux, arch: Arch::X86_64 };

#[derive(Clone, Debug)]
struct Request {
    packages: Vec<String>,
    machine: TargetMachine,
    purpose: Purpose,
}

fn plan(request: &Request) -> Result<Selection, Impasse> {
    let wishes: Vec<_> = request.packages.iter().map(|text| Wish::typed(text).unwrap()).collect();
    choose(&wishes, &request.machine, request.purpose)
}

fn requests() -> impl Strategy<Value = Request> {
    let package = |name: &'static str| {
        let pinned =
            builds::of(known::package(name).unwrap(), LINUX).iter().map(|build| format!("{name}=={}", build.version));
        prop_oneof![Just(name.to_owned()), select(pinned.collect::<Vec<_>>())]
    };
    let packages = subsequence(FRAMEWORKS.to_vec(), 1..=2)
        .prop_flat_map(move |names| names.into_iter().map(package).collect::<Vec<_>>());
    let os = select(vec![Os::Linux, Os::Linux, Os::Windows]);
    let arch = select(vec![Arch::X86_64, Arch::X86_64, Arch::X86_64, Arch::X86_64, Arch::Aarch64]);
    let gpus = subsequence([37, 50, 52, 61, 70, 75, 80, 86, 89, 90, 100, 120].map(Capability).to_vec(), 1..=2);
    let release = select(cuda::releases()[5..].iter().collect::<Vec<_>>());
    let python = proptest::option::weighted(0.3, 7..15u32);
    let purpose = select(vec![Purpose::Run, Purpose::Run, Purpose::Compile, Purpose::Build, Purpose::Apex]);
    (packages, os, arch, gpus, release, python, purpose).prop_map(
        |(packages, os, arch, gpus, release, python, purpose)| {
            let (driver, python) =
                (Some(release.paired_driver(os).clone()), python.map(|minor| Version::new(&[3, minor])));
            let machine = TargetMachine { gpus, driver, python, ..TargetMachine::new(Platform { os, arch }) };
            Request { packages, machine, purpose }
        },
    )
}

/// The newest of `versions` that the lines allow for a package.
fn installed(lines: &str, package: &str, versions: &[String]) -> String {
    let limits = lines.split([' ', '\n', '\'']).filter_map(|word| word.strip_prefix(package)?.parse().ok());
    let limits: Vec<_> = limits.collect();
    versions.iter().rfind(|version| limits.iter().all(|limit| satisfies(version, limit))).unwrap().clone()
}

fn found(path: &str) -> Vec<Step> {
    vec![Step { place: Place::SystemFolder, path: path.into(), seen: Seen::Found }]
}

fn load(name: LibraryName, version: Option<Version>, release: CudaVersion) -> Load {
    let path = format!("/env/{name}");
    let search = Search { name: name.clone(), requester: "/env/framework".into(), steps: found(&path) };
    let file = LibraryFile {
        name,
        path: (&path).into(),
        version,
        major: Some(release.major),
        release: Some(release),
        package: None,
    };
    Load { brought_by: None, search, stage: Stage::Use, file: Some(file) }
}

fn consumer(plan: &Selection, build: &Build, lines: &str) -> Consumer {
    let (os, name, built) = (build.platform.os, build.name().to_owned(), build.cuda.unwrap());
    let groups = build.targets().map(|targets| vec![Group { targets: targets.into_iter().collect(), containers: 1 }]);
    let mut consumer = Consumer {
        package: build.distribution().to_owned(),
        module: name.clone(),
        name,
        version: build.version.to_string(),
        cuda: build.cuda,
        cudnn: build.cudnn(),
        code: groups.into_iter().map(|groups| DeviceCode { file: "/env/framework".into(), groups }).collect(),
        ..Consumer::default()
    };
    if let Some((least, _)) = plan.cudnn().filter(|_| consumer.cudnn.is_some()) {
        let is_pinned = plan.choices().iter().any(|choice| choice.name == "cuDNN" && !choice.version.ends_with('+'));
        let floats = least.major() == 9
            && !is_pinned
            && ["[and-cuda]", "jax[", ",cudnn]"].iter().any(|extra| lines.contains(extra));
        let newest =
            installed(lines, &format!("nvidia-cudnn-cu{}", plan.cuda.major), &["9.10.2".into(), "9.29.0".into()]);
        let name = LibraryName::compose(os, "cudnn", &least.major().to_string());
        consumer.loads.push(load(name, Some(if floats { newest.parse().unwrap() } else { least }), plan.cuda));
    }
    if consumer.name == "numba" {
        let of_major = cuda::releases().iter().map(|release| release.cuda).filter(|cuda| cuda.major == built.major);
        let newest = installed(lines, "cuda-toolkit", &of_major.map(|cuda| cuda.to_string()).collect::<Vec<_>>());
        let release = if lines.contains("numba-cuda") { newest.parse().unwrap() } else { plan.cuda };
        consumer.loads.push(load(cuda::library_name(os, "nvvm", release).unwrap(), None, release));
        let (libdevice, newest) =
            (Lookup { steps: found("/env/libdevice"), release: Some(release) }, CudaVersion::new(built.major, 99));
        consumer.nvvm = Some(NvvmUse {
            ignores_driver_variable: false,
            libdevice,
            accepts: built..=newest,
            prefers: newest,
            steering: Steering::Fixed,
        });
    }
    let tool = |path| Lookup { steps: found(path), release: Some(plan.cuda) };
    if matches!(&*consumer.name, "jax" | "tensorflow") {
        consumer.xla = Some(XlaUse {
            prefers_path: false,
            purpose: Purpose::Run,
            libdevice: tool("/env/libdevice"),
            ptxas: tool("/env/ptxas"),
        });
    }
    if consumer.name == "torch" && plan.purpose() >= Purpose::Build {
        consumer.extensions = Some(ExtensionBuild {
            builder: Default::default(),
            lacks_setuptools: false,
            lacks_driver_link: false,
            nvcc: tool("/env/nvcc"),
            can_build: true,
            missing_headers: Vec::new(),
            wheel_headers: Vec::new(),
            host_compiler: Some(Compiler { path: "/env/g++".into(), kind: CompilerKind::Gcc, version: None }),
            newest_host: None,
            other_gccs: Vec::new(),
        });
    }
    consumer
}

fn facts_after(plan: &Selection) -> Facts {
    let machine = plan.machine();
    let host = ImageHost::new(
        Path::new(env!("CARGO_MANIFEST_DIR")),
        machine.platform,
        Variables::new(machine.platform.os, [("", ""); 0]),
    );
    let gpus = machine.gpus.iter().map(|&gpu| Gpu { name: gpu.to_string(), capability: Some(gpu), uuid: None });
    let mut facts =
        gather(&host, &Subject { gpus: gpus.collect(), driver: machine.driver.clone(), ..Subject::default() }).unwrap();

    let lines = lines(plan, EnvironmentMaker::Uv, &Setting { folder: "env", flags: &[] }).join("\n");
    facts.consumers = plan.frameworks().map(|build| consumer(plan, build, &lines)).collect();
    let mut packages: Vec<_> =
        facts.consumers.iter().map(|consumer| (consumer.package.clone(), consumer.version.clone())).collect();
    for (name, versions) in [("numpy", &["1.23", "1.26", "2.4", "2.5"][..]), ("protobuf", &["3.20", "7.37"])] {
        packages.push((
            name.into(),
            installed(&lines, name, &versions.iter().map(|&version| version.into()).collect::<Vec<_>>()),
        ));
    }
    packages.extend(lines.contains("numba-cuda").then(|| ("numba-cuda".into(), "0.30.4".into())));
    facts.packages = packages
        .into_iter()
        .map(|(name, version)| InstalledPackage { damage: None, name, version, from_conda: false, lost: Vec::new() })
        .collect();
    facts
}

fn complaints(facts: &Facts, purpose: Purpose) -> Vec<String> {
    let findings = rules::judge(facts, purpose).into_iter().map(|fault| fault.finding);
    findings.filter(|finding| finding.severity != Severity::Note).map(|finding| finding.summary).collect()
}

#[test]
fn a_plan_passes_check_and_an_impasse_names_its_demands() {
    let planned = std::cell::Cell::new(0);
    let config = Config { cases: 500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&requests(), |request| {
        match plan(&request) {
            Ok(plan) => {
                planned.set(planned.get() + 1);
                prop_assert_eq!(complaints(&facts_after(&plan), request.purpose), Vec::<String>::new());
                // The least driver that the plan names is enough too.
                let mut on_least = facts_after(&plan);
                on_least.driver.assume(request.machine.driver_os, &[], plan.least_driver());
                prop_assert_eq!(complaints(&on_least, request.purpose), Vec::<String>::new());
            }
            Err(impasse) => prop_assert!(!impasse.demands.is_empty() && !impasse.changes.is_empty(), "{:?}", impasse),
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(planned.get() > 100, "only {} requests had a plan", planned.get());
}

#[test]
fn check_does_object_when_a_plan_is_taken_to_another_machine() {
    for (package, gpu, driver) in
        [("torch", 61, "580"), ("torch", 80, "550"), ("numba", 80, "580"), ("tensorflow", 61, "580")]
    {
        let machine =
            TargetMachine { gpus: vec![Capability(80)], driver: "620".parse().ok(), ..TargetMachine::new(LINUX) };
        let request = Request { packages: vec![package.to_owned()], machine, purpose: Purpose::Run };
        let mut facts = facts_after(&plan(&request).unwrap());
        let gpu = Gpu { name: "another".into(), capability: Some(Capability(gpu)), uuid: None };
        facts.driver.assume(Os::Linux, &[gpu], driver.parse().ok().as_ref());
        assert!(!complaints(&facts, Purpose::Run).is_empty(), "{package} on driver {driver}");
    }
}

/// The releases of torch and its companions that some lines install.
fn versions_in(text: &str) -> BTreeSet<&str> {
    let words = text.split([' ', '\n', '\'', ',']);
    words.filter(|word| word.contains("==") && (word.starts_with("torch") || word.starts_with("xformers"))).collect()
}

fn python(version: &Version) -> Python {
    let (executable, prefix, site) = ("/env/bin/python".into(), "/env".into(), "/env/site".into());
    let (version, kind) = (version.clone(), PythonKind::Uv);
    Python {
        executable,
        version,
        kind,
        prefix,
        site,
        project: None,
        runs_hooks: true,
        has_headers: true,
        conda_program: None,
    }
}

/// An environment that was planned for one machine is taken to another.
#[test]
fn fix_plan_and_the_remedy_of_check_name_the_same_versions() {
    let torches = builds::of(known::package("torch").unwrap(), LINUX).iter().filter(|build| build.pythons.has(10));
    let torch = select(torches.map(|build| format!("torch=={}", build.pin())).collect::<Vec<_>>());
    let companions = subsequence(vec!["torchvision", "torchaudio", "xformers"], 0..=3);
    let machines = [(37, "470"), (61, "470"), (61, "580"), (80, "535"), (90, "550"), (120, "570"), (120, "595")];
    let cases = (torch, companions, select(machines.to_vec()), select(vec![Os::Linux, Os::Windows]));
    let swaps = std::cell::Cell::new(0);
    let config = Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&cases, |(torch, companions, (gpu, driver), os)| {
        let with = |torch: String| [torch].into_iter().chain(companions.iter().map(ToString::to_string)).collect();
        let machine = TargetMachine { python: "3.10".parse().ok(), ..TargetMachine::new(Platform { os, ..LINUX }) };
        let Ok(before) = plan(&Request { packages: with(torch), machine, purpose: Purpose::Run }) else {
            return Ok(());
        };
        let mut facts = facts_after(&before);
        facts.python = Some(python(&before.python));
        for build in &before.builds[1..] {
            let (name, version) = (build.distribution().to_owned(), build.version_on_its_index());
            facts.packages.push(InstalledPackage { name, version, ..facts.packages[0].clone() });
        }
        let card = Gpu { name: "another".into(), capability: Some(Capability(gpu)), uuid: None };
        facts.driver.assume(os, &[card], driver.parse().ok().as_ref());

        let Some(fault) = rules::judge(&facts, Purpose::Run).into_iter().find(rules::Fault::is_swap) else {
            return Ok(());
        };
        swaps.set(swaps.get() + 1);
        let Action::Packages(change) = &fault.cures[0] else { panic!("{fault:?}") };
        let (by_fix, by_hand) = (listed(&change.install), fault.finding.remedy.steps.join(" "));
        prop_assert_eq!(versions_in(&fault.finding.remedy.summary), versions_in(&by_fix));
        prop_assert!(versions_in(&by_fix).is_subset(&versions_in(&by_hand)), "{} against {}", by_fix, by_hand);

        // `plan` for the installed version gives that version's other build, or names the same nearest one.
        let packages = with(format!("torch=={}", before.builds[0].version));
        let asked = Request { packages, machine: TargetMachine::of(&facts), purpose: Purpose::Run };
        let torch = change.install[0].to_string();
        match plan(&asked) {
            Ok(same) => prop_assert_eq!(same.installs()[0].to_string(), torch),
            Err(impasse) => {
                let named = format!("({}", torch.trim_start_matches("torch=="));
                prop_assert!(impasse.changes.iter().any(|change| change.contains(&named)), "{}: {:?}", torch, impasse);
            }
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(swaps.get() > 40, "only {} cases needed a swap", swaps.get());
}
