//! The compilers for one build. They are those that `fix --for build` would arrange, but only the build gets them.

use std::collections::BTreeSet;

use cudamend_core::formats::hook::Change;
use cudamend_core::formats::store::ToolkitRequest;
use cudamend_core::{Component, CudaVersion, Host, HostPath, Purpose, Variables, listed};
use cudamend_diagnosis::action::Action;
use cudamend_diagnosis::rules::{Fault, judge};
use cudamend_inventory::facts::{Compiler, CompilerKind, Facts, Toolkit};
use cudamend_plan::supply;

use super::SourceTree;
use crate::{Fixer, RepairError};

pub struct Toolchain {
    /// The user's variables, with what the rules ask for.
    pub variables: Variables,
    pub nvcc: HostPath,
    pub release: CudaVersion,
    pub host_compiler: Option<Compiler>,
    /// The least C++ standard that torch's headers accept.
    pub standard: Option<u32>,
}

pub enum Readiness {
    Ready(Toolchain),
    Lacks(ToolkitRequest),
}

pub fn find(fixer: &Fixer, facts: &Facts, source: &SourceTree, purpose: Purpose) -> Result<Readiness, RepairError> {
    if source.uses_torch() { for_torch(fixer, facts, purpose) } else { for_own_use(fixer, facts, source) }
}

fn declined(fault: &Fault) -> RepairError {
    RepairError::Declined(format!("{}; {}", fault.finding.summary, fault.finding.remedy.summary))
}

fn for_torch(fixer: &Fixer, known: &Facts, purpose: Purpose) -> Result<Readiness, RepairError> {
    /// The toolkit, then the host compiler, then the headers, and one to spare.
    const ROUNDS: usize = 5;
    let mut variables = fixer.host.variables().clone();
    for _ in 0..ROUNDS {
        let facts = fixer.suppose(known, &variables)?;
        let faults = judge(&facts, purpose);
        // What is missing among Python's packages is brought along for the build.
        let is_in_the_way = |fault: &&Fault| {
            fault.finding.is_error()
                && fault.purpose >= Purpose::Build
                && fault.finding.package.as_deref() == Some("torch")
                && !matches!(fault.cures[..], [Action::Packages(_)])
        };
        let Some(fault) = faults.iter().find(is_in_the_way) else {
            return with_standard(fixer.host, &facts, variables);
        };
        match fault.cures.first() {
            Some(Action::Fetch(request)) => return Ok(Readiness::Lacks(request.clone())),
            Some(Action::Hook(hook)) => hook.variables.iter().for_each(|(name, change)| match change {
                Change::Set { path } => variables.set(name, path.as_os_str()),
                Change::Prepend { path } | Change::Append { path } => variables.add_to_list(name, path, false),
                Change::Unset | Change::Flag { .. } => variables.remove(name),
            }),
            _ => return Err(declined(fault)),
        }
    }
    Err(RepairError::Declined("no compiler here suits torch; `cudamend check --for build` says why".to_owned()))
}

/// Completes a toolchain that the rules accept with the C++ standard that torch's own headers insist on.
fn with_standard(host: &dyn Host, facts: &Facts, variables: Variables) -> Result<Readiness, RepairError> {
    let torch = facts.consumer("torch");
    let build = torch.and_then(|torch| torch.extensions.as_ref());
    let nvcc = build.and_then(|build| Some((build.nvcc.found()?.path.clone(), build.nvcc.release?)));
    let (Some(torch), Some(build), Some((nvcc, release))) = (torch, build, nvcc) else {
        return Err(RepairError::Declined(
            "it needs a CUDA build of torch: run `cudamend install torch` first".to_owned(),
        ));
    };
    let header = host.read_text(&torch.made_for.folder().join("torch/include/ATen/ATen.h")).unwrap_or_default();
    let standard = header.split_once("__cplusplus < 20").and_then(|(_, year)| year.get(..2)?.parse().ok());
    let least_gcc = match standard {
        Some(20..) => 11,
        Some(17..) => 9,
        _ => 0,
    };
    let mut toolchain = Toolchain { variables, nvcc, release, host_compiler: build.host_compiler.clone(), standard };
    let is_too_old =
        |it: &Compiler| it.kind == CompilerKind::Gcc && it.version.is_some_and(|version| version < least_gcc);
    if toolchain.host_compiler.as_ref().is_some_and(is_too_old) {
        let Some(gcc) = facts.toolkits.iter().filter(|it| it.release == Some(release)).find_map(|it| it.gcc.clone())
        else {
            return lacking(facts, &[release], [Component::HostCompiler].into());
        };
        toolchain.use_gcc(gcc);
    }
    Ok(Readiness::Ready(toolchain))
}

fn lacking(facts: &Facts, releases: &[CudaVersion], parts: BTreeSet<Component>) -> Result<Readiness, RepairError> {
    let wanted = listed(parts.iter().map(|part| part.title()));
    let advice = "`cudamend toolkit list --available` shows what can be had, and --driver names the machine's driver";
    let request = supply::request(facts, releases, parts, None);
    request.map(Readiness::Lacks).ok_or_else(|| RepairError::Declined(format!("{wanted} cannot be fetched; {advice}")))
}

/// For a package that has no torch to agree with: any toolkit that suits the machine and has its libraries.
fn for_own_use(fixer: &Fixer, facts: &Facts, source: &SourceTree) -> Result<Readiness, RepairError> {
    let (_, releases) = supply::best(facts, None);
    let parts: BTreeSet<_> = source.libraries.iter().copied().chain([Component::Nvcc]).collect();
    let will_do = |toolkit: &&Toolkit| {
        let suits = |release| {
            supply::suits(facts, release)
                && supply::knows_gpus(facts, release)
                && (toolkit.gcc.is_some() || !supply::lacks_gcc(facts, release))
        };
        toolkit.can_build && toolkit.components.is_superset(&parts) && toolkit.release.is_some_and(suits)
    };
    let rank = |toolkit: &&Toolkit| releases.iter().position(|&it| Some(it) == toolkit.release).unwrap_or(usize::MAX);
    let toolkit = facts.toolkits.iter().filter(will_do).min_by_key(rank);
    let Some((toolkit, (nvcc, release))) = toolkit.and_then(|it| Some((it, it.nvcc.clone().zip(it.release)?))) else {
        return lacking(facts, &releases, parts);
    };
    let (variables, host_compiler) = (fixer.host.variables().clone(), None);
    let mut toolchain = Toolchain { variables, nvcc, release, host_compiler, standard: None };
    toolkit.gcc.clone().into_iter().for_each(|gcc| toolchain.use_gcc(gcc));
    Ok(Readiness::Ready(toolchain))
}

impl Toolchain {
    /// The host compiler's major version, if it is known to be gcc.
    pub fn gcc(&self) -> Option<u32> {
        self.host_compiler.as_ref().filter(|compiler| compiler.kind == CompilerKind::Gcc)?.version
    }

    fn use_gcc(&mut self, path: HostPath) {
        self.variables.set("CC", path.as_os_str());
        self.variables.set("CXX", path.folder().join("g++").as_os_str());
        self.host_compiler = Some(Compiler { path, kind: CompilerKind::Gcc, version: None });
    }

    /// The words that start the C compiler and the C++ compiler: the user's, or else those of nvcc's host compiler.
    pub fn compilers(&self, host: &dyn Host) -> [Vec<String>; 2] {
        let partner = |names: &[(&str, &str)]| {
            let path = &self.host_compiler.as_ref()?.path;
            let name = names.iter().fold(path.name().into_owned(), |name, (from, to)| match name.contains(to) {
                true => name,
                false => name.replace(from, to),
            });
            Some(path.folder().join(name)).filter(|path| host.is_file(path)).map(|path| path.to_string())
        };
        let words = |variable: &str, partner: Option<String>, plain: &str| {
            let named = self.variables.text(variable).filter(|text| !text.trim().is_empty());
            let split = |text: String| if host.is_file(text.as_ref()) { Some(vec![text]) } else { shlex::split(&text) };
            named.and_then(split).unwrap_or_else(|| vec![partner.unwrap_or(plain.to_owned())])
        };
        [
            words("CC", partner(&[("clang++", "clang"), ("g++", "gcc")]), "cc"),
            words("CXX", partner(&[("clang", "clang++"), ("gcc", "g++")]), "c++"),
        ]
    }
}
