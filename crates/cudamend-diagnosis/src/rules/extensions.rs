//! Building CUDA sources, as extensions of PyTorch or on first use: the nvcc that is picked, that nvcc's host compiler, and the headers.

use std::collections::BTreeSet;

use cudamend_core::formats::hook::Change;
use cudamend_core::{Code, Component, CudaVersion, HostPath, Os, Purpose, Version, listed};
use cudamend_loader::Place;

use super::{Fault, evidence, run_time_tools, swap};
use crate::action::{Action, HookCure, PackageChange};
use crate::advice;
use cudamend_core::cuda;
use cudamend_core::install::Install;
use cudamend_inventory::facts::{
    Builder, CompilerKind, Consumer, ExtensionBuild, Facts, LibraryFile, Origin, Stage, Toolkit,
};
use cudamend_plan::supply;

struct Case<'f> {
    facts: &'f Facts,
    /// torch itself, or a package that compiles its kernels on first use.
    user: &'f Consumer,
    build: &'f ExtensionBuild,
    built: CudaVersion,
    /// apex insists on the minor version too.
    is_strict: bool,
}

pub fn judge(facts: &Facts, user: &Consumer, asked: Purpose) -> Vec<Fault> {
    let Some((build, built)) = user.extensions.as_ref().zip(user.cuda) else { return Vec::new() };
    let case = Case { facts, user, build, built, is_strict: asked == Purpose::Apex };
    let mut faults = Vec::from_iter(case.nvcc(asked));
    if faults.iter().all(|fault| fault.purpose > asked.max(Purpose::Build)) {
        faults.extend([case.host_compiler(), case.headers(), case.driver_link()].into_iter().flatten());
    }
    faults.extend(case.setuptools());
    // Triton needs the same header, and tells of it where it is installed.
    let needs_python = build.builder != Builder::Own && facts.consumer("triton").is_none();
    faults.extend(run_time_tools::python_headers(facts, user).filter(|_| needs_python));
    let purpose = |fault: &Fault| match build.builder {
        Builder::Torch => Purpose::Build,
        Builder::TorchOnImport if build.nvcc.found().is_none() && fault.finding.code != Code::BuildToolMissing => {
            Purpose::Run
        }
        _ => Purpose::Compile,
    };
    faults.into_iter().map(|fault| (purpose(&fault), fault)).map(|(purpose, fault)| fault.only_for(purpose)).collect()
}

/// Whether a fault of torch's builder is told already, of a package that needs that builder sooner.
pub fn is_told_twice(facts: &Facts, fault: &Fault, all: &[Fault]) -> bool {
    let builder = |fault: &Fault| Some(facts.consumer(fault.finding.package.as_ref()?)?.extensions.as_ref()?.builder);
    let is_sooner = |other: &Fault| {
        matches!(builder(other), Some(Builder::TorchOnFirstUse | Builder::TorchOnImport))
            && other.finding.code == fault.finding.code
            && other.cures == fault.cures
    };
    fault.purpose == Purpose::Build && all.iter().any(is_sooner)
}

impl Case<'_> {
    /// torch's builder reads its variables when it is imported, so other users of `CUDA_HOME` are left alone till then.
    fn hook(&self) -> HookCure {
        match self.facts.consumer("torch").filter(|_| self.build.builder != Builder::Own) {
            Some(torch) => HookCure { module: "torch.utils.cpp_extension".to_owned(), ..HookCure::new(torch) },
            None => HookCure::new(self.user),
        }
    }

    fn fault(&self, code: Code, cause: impl AsRef<str>) -> Fault {
        let failure = match self.build.builder {
            Builder::Torch => format!("extensions for {} will not build", self.user.title()),
            Builder::TorchOnImport if self.build.nvcc.found().is_none() => evidence::failure(self.user, Stage::Import),
            _ => format!("{} cannot compile its kernels", self.user.title()),
        };
        Fault::of(self.user, code, format!("{failure}: {}", cause.as_ref()))
    }

    fn setuptools(&self) -> Option<Fault> {
        self.build.lacks_setuptools.then_some(())?;
        let cure = Action::Packages(PackageChange::installing(Install::from_users_index("setuptools")));
        let fault = self.fault(Code::BuildToolMissing, "torch's builder needs setuptools, which is not installed");
        Some(fault.absence(true).cured_by([cure]).by_hand([advice::installer_line(
            self.facts,
            "install",
            &["setuptools"],
        )]))
    }

    /// A file that will do for `-lcuda`.
    fn linkable_driver(&self) -> Option<&HostPath> {
        let stub = self.facts.toolkits.iter().find_map(|toolkit| toolkit.driver_stub.as_ref());
        self.facts.driver.library.as_ref().map(|library| &library.path).or(stub)
    }

    fn driver_link(&self) -> Option<Fault> {
        self.build.lacks_driver_link.then_some(())?;
        let cure =
            self.linkable_driver().map(|library| Action::Hook(run_time_tools::linking(self.facts, self.user, library)));
        let fault = self.fault(Code::LibcudaLinkMissing, "the linker finds no libcuda.so").absence(true);
        Some(fault.cured_by(cure).by_hand(["add a toolkit's `lib64/stubs` to LIBRARY_PATH"]))
    }

    /// Lays the environment's own wheels out as a toolkit, where they hold a compiler and a runtime of one release.
    fn wheels_as_toolkit(&self, releases: &[CudaVersion]) -> Option<HookCure> {
        const WHEELS: [&str; 4] = ["nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm", "nvidia-cuda-runtime"];
        let facts = self.facts;
        let toolkit =
            facts.toolkits.iter().find(|toolkit| toolkit.origin == Origin::Wheels && toolkit.nvcc.is_some())?;
        let release_of = |name: &str| Some(Version::leading(&facts.package(name)?.version)?.as_cuda());
        let release = toolkit.release.filter(|release| releases.contains(release))?;
        WHEELS.iter().all(|name| release_of(name) == Some(release)).then_some(())?;
        let is_runtime = |copy: &&LibraryFile| copy.name.stem() == "cudart" && copy.path.starts_with(&toolkit.root);
        let mut files = ["bin", "include", "nvvm"].map(|name| (name.to_owned(), toolkit.root.join(name))).to_vec();
        files.push(("lib64/libcudart.so".to_owned(), facts.copies.iter().find(is_runtime)?.path.clone()));
        files.push(("lib64/stubs/libcuda.so".to_owned(), self.linkable_driver()?.clone()));
        let mut hook = self.hook();
        let root = hook.arrange(facts, files);
        Some(hook.set("CUDA_HOME", &root))
    }

    fn nvcc(&self, asked: Purpose) -> Option<Fault> {
        let (facts, built) = (self.facts, self.built);
        let Some(step) = self.build.nvcc.found() else {
            let named = self
                .build
                .nvcc
                .steps
                .iter()
                .find_map(|step| if let Place::Variable(name) = &step.place { Some(name) } else { None });
            let fault = match named.and_then(|name| self.user.bad_variables.iter().find(|bad| bad.name == *name)) {
                Some(bad) => self
                    .fault(Code::EnvVarWrong, format!("{} {}", bad.name, bad.problem))
                    .showing("setting", evidence::variable(facts, &bad.name)),
                None => self
                    .fault(Code::NvccMissing, format!("it finds no nvcc, and needs that of CUDA {built}"))
                    .absence(true)
                    .showing("looked", evidence::looked(&self.build.nvcc.steps)),
            };
            return Some(self.with_toolkit(fault, self.is_strict, false));
        };
        let release = self.build.nvcc.release?;
        let unknown_gpu = facts
            .driver
            .capabilities()
            .into_iter()
            .find(|&gpu| cuda::predates(release, gpu) && !cuda::predates(built, gpu));
        let mismatch = format!("nvcc is CUDA {release}, and torch was built for CUDA {built}");
        let (fault, is_strict) = match unknown_gpu {
            _ if release.major != built.major => {
                (self.fault(Code::ToolkitMismatch, mismatch).by_hand(self.torch_for(release)), self.is_strict)
            }
            Some(gpu) => (
                self.fault(Code::CompilerArchUnsupported, format!("the nvcc of CUDA {release} does not know {gpu}")),
                self.is_strict,
            ),
            None if !self.build.can_build => (
                self.fault(Code::HeadersMissing, "that nvcc's toolkit lacks cuda_runtime.h or a cudart to link with"),
                self.is_strict,
            ),
            None if release == built || self.build.builder != Builder::Torch => return None,
            None => {
                let fault = Fault::of(
                    self.user,
                    Code::ToolkitMismatch,
                    format!("apex will not build, though other extensions will: {mismatch}"),
                )
                .only_for(Purpose::Apex);
                (fault.absence(asked < Purpose::Build).by_hand(self.torch_for(release)), true)
            }
        };
        Some(self.with_toolkit(
            fault.showing_choice(facts, "nvcc", format!("{release}  {}", step.path), Some(step)),
            is_strict,
            false,
        ))
    }

    fn torch_for(&self, nvcc: CudaVersion) -> Option<String> {
        (self.build.builder == Builder::Torch).then(|| swap::torch_for_nvcc(self.facts, self.user, nvcc))?
    }

    /// Adds the cure of using, or fetching, another toolkit.
    fn with_toolkit(&self, fault: Fault, is_strict: bool, needs_own_gcc: bool) -> Fault {
        let (facts, built) = (self.facts, self.built);
        let releases = supply::near(facts, built, |release| {
            release == built || (!is_strict && release.major >= 11 && supply::suits(facts, release))
        });
        let rank = |toolkit: &Toolkit| releases.iter().position(|&release| Some(release) == toolkit.release);
        let needs_headers = self.build.wheel_headers.is_empty();
        let is_whole = |toolkit: &&Toolkit| {
            toolkit.can_build
                && (!needs_headers || toolkit.components.contains(&Component::Headers))
                && (!needs_own_gcc || toolkit.gcc.is_some())
        };
        let is_current =
            |toolkit: &Toolkit| self.build.nvcc.found().is_some_and(|step| Some(&step.path) == toolkit.nvcc.as_ref());
        let toolkit = facts
            .toolkits
            .iter()
            .filter(is_whole)
            .filter(|toolkit| rank(toolkit).is_some() && !is_current(toolkit))
            .min_by_key(|toolkit| rank(toolkit));
        let Some(toolkit) = toolkit else {
            let may_use_wheels = self.build.builder == Builder::Own && !needs_own_gcc && facts.os() == Os::Linux;
            if let Some(hook) = may_use_wheels.then(|| self.wheels_as_toolkit(&releases)).flatten() {
                return fault.showing("present", "nvcc, in this environment's wheels").cured_by([Action::Hook(hook)]);
            }
            let mut components = BTreeSet::from([Component::Nvcc]);
            components.extend(
                needs_headers
                    .then_some(Component::Headers)
                    .into_iter()
                    .chain(needs_own_gcc.then_some(Component::HostCompiler)),
            );
            let cure = supply::request(facts, &releases, components, None).map(Action::Fetch);
            let gcc = cuda::release(built)
                .filter(|_| cure.is_none() && !facts.os().is_windows())
                .map(|release| format!("; it accepts gcc up to {}", release.gcc));
            return fault
                .cured_by(cure)
                .by_hand([advice::for_toolkit(facts, built).between("", &gcc.unwrap_or_default())]);
        };
        let mut hook = self.hook().set("CUDA_HOME", &toolkit.root);
        if let Some(gcc) = &toolkit.gcc {
            hook = hook.set("CC", gcc).set("CXX", &gcc.folder().join("g++"));
        }
        let by_hand = (toolkit.origin != Origin::Store).then(|| format!("set CUDA_HOME={}", toolkit.root));
        fault
            .showing("present", format!("{}  {}", listed(toolkit.release), listed(&toolkit.nvcc)))
            .cured_by([Action::Hook(hook)])
            .by_hand(by_hand)
    }

    fn host_compiler(&self) -> Option<Fault> {
        let facts = self.facts;
        let Some(compiler) = &self.build.host_compiler else {
            let step = facts.os().pick(
                advice::system_install(facts, "g++", "gcc-c++"),
                "install Visual Studio's Build Tools with \"Desktop development with C++\"".into(),
            );
            return Some(self.with_toolkit(
                self.fault(Code::BuildToolMissing, "there is no C++ compiler").absence(true).by_hand([step]),
                self.is_strict,
                true,
            ));
        };
        let (version, newest) =
            compiler.version.zip(self.build.newest_host).filter(|(version, newest)| version > newest)?;
        let name = match compiler.kind {
            CompilerKind::Gcc => "gcc",
            CompilerKind::Clang => "clang",
            CompilerKind::Msvc => "MSVC",
        };
        let cause = format!(
            "the nvcc of CUDA {} accepts {name} up to {newest}, and this is {version}",
            listed(self.build.nvcc.release)
        );
        let fault = self.fault(Code::HostCompilerUnsupported, cause).showing("compiler", compiler.path.to_string());
        if compiler.kind == CompilerKind::Msvc {
            return Some(fault.by_hand([format!(
                "add MSVC toolset 14.{} or older in the Visual Studio Installer, and build from its prompt",
                newest.saturating_sub(1900)
            )]));
        }
        let limit = self.build.nvcc.release.and_then(cuda::release).map_or(newest, |release| release.gcc);
        Some(match self.build.other_gccs.iter().find(|gcc| gcc.version <= Some(limit)) {
            Some(gcc) => {
                let partner = gcc.path.folder().join(gcc.path.name().replace("gcc", "g++"));
                fault.cured_by([Action::Hook(self.hook().set("CC", &gcc.path).set("CXX", &partner))])
            }
            None => self.with_toolkit(
                fault.by_hand([advice::system_install(facts, &format!("g++-{limit}"), &format!("gcc{limit}-c++"))
                    .between("", ", and name it in CC and CXX")]),
                self.is_strict,
                true,
            ),
        })
    }

    fn headers(&self) -> Option<Fault> {
        let missing = Some(&self.build.missing_headers).filter(|missing| !missing.is_empty())?;
        let fault =
            self.fault(Code::HeadersMissing, format!("the compiler does not find {}", listed(missing))).absence(true);
        if self.build.wheel_headers.is_empty() {
            return Some(self.with_toolkit(fault, self.is_strict, false));
        }
        // The environment's own wheels hold them, which saves most of a gigabyte of development packages.
        let name = self.facts.os().pick("CPATH", "INCLUDE");
        let variables = self
            .build
            .wheel_headers
            .iter()
            .map(|folder| (name.to_owned(), Change::Append { path: folder.clone() }))
            .collect();
        Some(fault.cured_by([Action::Hook(HookCure { variables, ..self.hook() })]))
    }
}
