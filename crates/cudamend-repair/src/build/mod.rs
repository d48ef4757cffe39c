//! Building one wheel from source: for this environment's torch and these GPUs only, and outside the environment.

mod inputs;
mod jobs;
mod metadata;
mod porting;
mod setup;
mod source;
mod toolchain;
pub mod wrapper;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use cudamend_core::formats::store::BuiltWheel;
use cudamend_core::requirement::parse_requirement;
use cudamend_core::{Capability, Host, Purpose, Variables, Version, listed};
use cudamend_store::{Offer, Resolution, Sources, WheelName, Wheels};
use pep508_rs::Requirement;

use self::inputs::Inputs;
pub(crate) use self::inputs::settings_of;
pub(crate) use self::source::SourceTree;
use self::toolchain::Readiness;
use crate::needs::meets;
use crate::port::PortedCopy;
use crate::proof::Proof;
use crate::recipe::Recipe;
use crate::session::Work;
use crate::site::Site;
use crate::{PlanItem, RepairError, activation};

/// One core's time for a file that includes torch's headers, where a package's folder does not say.
const SECONDS_A_FILE: u64 = 45;
const GIGABYTES_A_JOB: u64 = 3;

pub(crate) struct Build {
    pub source: SourceTree,
    /// What it is called in messages.
    pub title: String,
    /// A digest of a source that is no release on the user's index.
    pub content: Option<String>,
    recipe: Recipe,
    name: String,
    jobs: usize,
    /// The compilers to fetch first.
    toolkit: Option<Offer>,
    ported: PortedCopy,
}

impl Build {
    /// Works out what the build will need, or says why it cannot be done here.
    pub fn plan(
        site: &Site,
        source: SourceTree,
        name: Option<&str>,
        title: String,
        content: Option<String>,
    ) -> Result<Self, RepairError> {
        let name = name.or(source.name.as_deref()).unwrap_or_default().to_owned();
        let recipe = Recipe::of(&name).unwrap_or_default();
        let gigabytes = recipe.gigabytes.unwrap_or(GIGABYTES_A_JOB);
        let jobs = jobs::count(site.fixer.host, gigabytes << 30);
        let mut build =
            Self { source, title, content, recipe, name, jobs, toolkit: None, ported: PortedCopy::default() };
        let refusal = match () {
            () if build.source.uses_torch() && site.target.torch.is_none() => {
                Some("it is compiled against torch, which is not installed: name torch before it".to_owned())
            }
            () if !build.source.has_cuda() => {
                build.ported = porting::port(site, &build.source, None, None)?;
                return Ok(build);
            }
            () if site.target.gpus.is_empty() => {
                Some("no GPU is visible to compile for: name one with --gpu".to_owned())
            }
            () if !site.python.has_headers => Some(format!(
                "this Python has no Python.h: {}",
                cudamend_diagnosis::advice::system_install(&site.facts, "python3-dev", "python3-devel").text
            )),
            () => None,
        };
        refusal.map_or(Ok(()), |reason| Err(RepairError::Declined(reason)))?;
        let (cuda, gcc) = match toolchain::find(site.fixer, &site.facts, &build.source, build.purpose())? {
            Readiness::Ready(toolchain) => (toolchain.release, toolchain.gcc()),
            Readiness::Lacks(request) => (build.toolkit.insert(site.store.offer(&request)?).entry.cuda, None),
        };
        build.recipe.refusal(cuda, &site.target.gpus).map_or(Ok(()), |reason| Err(RepairError::Declined(reason)))?;
        build.ported = porting::port(site, &build.source, Some(cuda), gcc)?;
        Ok(build)
    }

    fn purpose(&self) -> Purpose {
        self.recipe.purpose.unwrap_or(Purpose::Build)
    }

    fn files(&self) -> usize {
        self.recipe.files.unwrap_or(self.source.cuda_files + self.source.other_files)
    }

    pub fn actions(&self, gpus: &[Capability]) -> Vec<PlanItem> {
        let seconds = self.recipe.seconds.unwrap_or(SECONDS_A_FILE);
        let (files, jobs) = (self.files(), self.jobs);
        let seconds = seconds * files.div_ceil(jobs) as u64;
        let summary = match self.source.has_cuda() {
            true => format!(
                "builds {} for {} only: {files} file{}, {jobs} at a time, roughly {} min",
                self.title,
                listed(gpus),
                if files == 1 { "" } else { "s" },
                seconds.div_ceil(60).max(1)
            ),
            false => format!("builds {}, which has no CUDA code", self.title),
        };
        let fetching = self.toolkit.iter().map(|offer| PlanItem::fetching(offer, "for the build"));
        let porting = |line| PlanItem::local(format!("ports the build's own copy, with {line}"));
        fetching
            .chain(self.ported.summary.iter().map(porting))
            .chain([PlanItem { build_seconds: self.source.has_cuda().then_some(seconds), ..PlanItem::local(summary) }])
            .collect()
    }

    /// Builds the wheel, and keeps a copy in the store if all that went into it is known.
    pub fn run(&mut self, site: &Site, work: &mut Work) -> Result<PathBuf, RepairError> {
        let folder = self.source.scratch.path().join("build");
        fs_err::create_dir_all(folder.join("wheels"))?;
        let mut variables = match self.source.has_cuda() {
            true => self.with_compilers(site, work, &folder)?,
            false => site.fixer.host.variables().clone(),
        };
        activation::put_first(&mut variables, "PATH", &site.python.executable.folder());
        ["MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"].iter().for_each(|name| variables.set(name, self.jobs.to_string()));
        ["PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"].iter().for_each(|name| variables.set(name, "1"));
        // Left to themselves these download a wheel that nobody has judged.
        let mut switches = self.source.scripts.variables();
        switches.extract_if(.., |name| name.ends_with("_FORCE_BUILD")).for_each(|name| variables.set(&name, "TRUE"));

        let mut brought = BTreeSet::new();
        bring_tools(site, self.tools(site, &variables), &folder, &mut brought, &mut variables)?;
        let further = self.call_backend(site, work, &variables, &folder, None)?;
        bring_tools(
            site,
            further.iter().filter_map(|text| parse_requirement(text)).collect(),
            &folder,
            &mut brought,
            &mut variables,
        )?;
        let built = self.call_backend(site, work, &variables, &folder, Some(&folder.join("wheels")))?.concat();
        let name =
            WheelName::parse(&built).ok_or_else(|| RepairError::Declined("its build made no wheel".to_owned()))?;

        let wheel = folder.join("wheels").join(built);
        metadata::respell_requirements(&wheel)?;
        let inputs = Inputs::read(&folder, switches);
        if let Some(path) = inputs.foreign_path(site, self.source.scratch.path()) {
            site.fixer.step(&format!("the wheel is not kept for the next time: its build read {}", path.display()));
            return Ok(wheel);
        }
        let switches = inputs.variables;
        let record = BuiltWheel {
            package: name.package,
            version: name.version,
            file: name.file,
            sha256: String::new(),
            content: self.content.clone(),
            python: site.target.python_tags(),
            torch: site.target.torch.as_ref().filter(|_| self.source.uses_torch()).map(ToString::to_string),
            gpus: if self.source.has_cuda() { site.target.gpus.clone() } else { Vec::new() },
            settings: settings_of(site.fixer.host.variables(), &switches),
            switches,
        };
        if let Err(error) = site.store.keep_wheel(&wheel, record) {
            site.fixer.step(&format!("the wheel could not be kept for the next time: {error}"));
        }
        Ok(wheel)
    }

    fn with_compilers(&mut self, site: &Site, work: &mut Work, folder: &Path) -> Result<Variables, RepairError> {
        let (fixer, gpus) = (site.fixer, &site.target.gpus);
        let mut fetched = Vec::new();
        let toolchain = loop {
            if let Some(offer) = self.toolkit.take() {
                work.fetch_toolkit(&site.store, &offer)?;
            }
            match toolchain::find(
                fixer,
                &fixer.suppose(&site.facts, fixer.host.variables())?,
                &self.source,
                self.purpose(),
            )? {
                Readiness::Ready(toolchain) => break toolchain,
                Readiness::Lacks(request) if fetched.contains(&request) => {
                    return Err(RepairError::Declined("the compilers that were fetched do not serve".to_owned()));
                }
                Readiness::Lacks(request) => {
                    let offer = site.store.offer(&request)?;
                    work.agree(&[], &crate::Proposal::of(vec![PlanItem::fetching(&offer, "for the build")]))?;
                    self.toolkit = Some(offer);
                    fetched.push(request);
                }
            }
        };
        let standard = toolchain.standard.map(|year| format!(", C++{year}")).unwrap_or_default();
        fixer.step(&format!(
            "compiling with nvcc {} ({}){standard}, for {}",
            toolchain.release,
            toolchain.nvcc,
            listed(gpus)
        ));
        let mut variables = setup::with_compilers(
            fixer.host,
            &site.facts,
            &toolchain,
            &site.target,
            self.jobs,
            folder,
            &self.ported.nvcc_flags,
        )?;
        let architectures = gpus.iter().map(|gpu| gpu.dotted()).collect::<Vec<_>>().join(";");
        let own = self
            .recipe
            .variables
            .iter()
            .map(|(name, value)| (name.clone(), value.replace("{architectures}", &architectures)));
        for (name, value) in cudamend_plan::compilation(&self.name, gpus).variables.into_iter().chain(own) {
            // What the user has set comes last, where it wins.
            let own = variables.text(&name).filter(|_| name.ends_with("_ARGS"));
            variables.set(&name, own.map_or(value.clone(), |own| format!("{value} {own}")));
        }
        Ok(variables)
    }

    /// What the build needs of Python's packages. Many a `setup.py` imports more than its metadata names.
    fn tools(&self, site: &Site, variables: &Variables) -> Vec<Requirement> {
        let (host, source) = (site.fixer.host, &self.source);
        let mut names: Vec<_> = ["packaging", "psutil", "wheel", "numpy", "Cython", "pybind11"].into();
        names.retain(|module| source.scripts.import(module));
        names.extend((source.has_cuda() && host.which(variables, "ninja").is_none()).then_some("ninja"));
        if source.backend.starts_with("setuptools") {
            let builder = site.python.site.join("torch/utils/cpp_extension.py");
            let builder = host.read_text(&builder).filter(|_| source.uses_torch()).unwrap_or_default();
            let installed = site.installed().get("setuptools").and_then(|it| Version::leading(&it.version));
            // pkg_resources lost `packaging` in setuptools 70 and went in 82. Before 70.1, `wheel` makes the wheels.
            let (setuptools, needs_wheel) = match () {
                () if builder.contains("from pkg_resources import packaging") => ("setuptools>=61,<70", true),
                () if source.scripts.import("pkg_resources") => ("setuptools>=59,<81", true),
                () => ("setuptools>=59", installed.is_some_and(|version| version.series() < (70, 1))),
            };
            names.extend([setuptools].into_iter().chain(needs_wheel.then_some("wheel")));
        }
        names.into_iter().filter_map(parse_requirement).chain(source.build_requirements.iter().cloned()).collect()
    }

    /// Asks the backend for its further requirements, or with `wheels` has it build there. Tells of each file compiled.
    fn call_backend(
        &self,
        site: &Site,
        work: &mut Work,
        variables: &Variables,
        folder: &Path,
        wheels: Option<&Path>,
    ) -> Result<Vec<String>, RepairError> {
        let (log, answer, source) = (folder.join("log"), folder.join("answer.json"), &self.source);
        let gpus = site.target.gpus.iter().filter(|_| source.has_cuda() && source.uses_torch());
        let request = serde_json::json!({
            "backend": source.backend, "backend_path": source.backend_path, "wheels": wheels, "answer": answer,
            "inputs": folder.join(inputs::FILE), "scratch": source.scratch.path(),
            "gpus": Vec::from_iter(gpus.map(|gpu| [gpu.major(), gpu.minor()])),
        });
        let output = std::fs::File::create(&log)?;
        let mut command = site.fixer.host.command(&site.python.executable);
        command.args(["-c", include_str!("build.py"), &request.to_string()]).current_dir(&source.folder);
        command.env_clear().envs(variables.iter()).stdin(Stdio::null()).stderr(output.try_clone()?).stdout(output);
        let (mut child, mut told) = (command.spawn()?, 0);
        let status = loop {
            let status = child.try_wait()?;
            let compiled = std::fs::read_to_string(folder.join(wrapper::COMPILED_FILE)).unwrap_or_default();
            for file in compiled.lines().skip(told).collect::<Vec<_>>() {
                told += 1;
                site.fixer.step(&format!("compiled {file} ({told} of about {})", self.files().max(told)));
            }
            match status {
                Some(status) => break status,
                None => std::thread::sleep(Duration::from_millis(100)),
            }
        };
        if status.success() {
            return Ok(serde_json::from_slice(&fs_err::read(answer)?).map_err(std::io::Error::from)?);
        }
        let text = String::from_utf8_lossy(&fs_err::read(log)?).into_owned();
        let name = Some(self.name.as_str()).filter(|name| !name.is_empty()).unwrap_or("build");
        let kept = site.store.keep_log(name, &text)?;
        work.proofs.push(Proof::of_failed_build(&self.title, &text)?);
        // Only a file that the compiler has complained of is known to be a part of the build.
        let is_in_log = |(file, _): &&(String, String)| {
            let name = file.rsplit('/').next().unwrap_or(file);
            text.lines().any(|line| {
                line.contains("error") && [':', '('].iter().any(|end| line.contains(&format!("{name}{end}")))
            })
        };
        let left = self.ported.left.iter().filter(is_in_log).map(|(_, line)| format!("\nneeds a person: {line}"));
        let left: String = left.collect();
        Err(RepairError::Declined(format!("the build failed ({status}); its log is {}{left}", kept.display())))
    }
}

/// Puts the tools that the environment lacks into a folder that only the build sees. As in any build without isolation,
/// what is installed is used whatever its version, except for setuptools, whose version decides whether a script runs.
fn bring_tools(
    site: &Site,
    mut tools: Vec<Requirement>,
    folder: &Path,
    brought: &mut BTreeSet<String>,
    variables: &mut Variables,
) -> Result<(), RepairError> {
    let installed = site.installed();
    tools.retain(|tool| {
        let name = tool.name.as_ref();
        let is_there = installed.get(name).is_some_and(|it| name != "setuptools" || meets(it, tool));
        let is_on_path = matches!(name, "ninja") && site.fixer.host.which(variables, name).is_some();
        site.needs.applies(tool, &[]) && !is_there && !is_on_path && !brought.contains(name) && name != "torch"
    });
    if tools.is_empty() {
        return Ok(());
    }
    let offline = site.fixer.options.offline;
    let wanted = Wheels {
        requirements: tools.iter().map(ToString::to_string).collect(),
        with_dependencies: true,
        pytorch_index: None,
    };
    let Resolution::Pins(pins) =
        site.installer.resolve(&wanted, &site.pins_of(|name| name == "torch"), Sources::Refused, offline)?
    else {
        return Ok(());
    };
    site.fixer.step(&format!("fetching {} for the build alone", listed(&pins)));
    let prefix = folder.join(format!("tools-{}", brought.len()));
    let pinned = Wheels { requirements: pins.iter().map(ToString::to_string).collect(), ..Wheels::default() };
    let staged = site.installer.stage(&pinned, &prefix, offline)?;
    activation::put_first(variables, "PYTHONPATH", &staged.into());
    for scripts in ["bin", "local/bin", "Scripts"].map(|name| prefix.join(name)).into_iter().filter(|it| it.is_dir()) {
        activation::put_first(variables, "PATH", &scripts.into());
    }
    brought.extend(pins.into_iter().map(|pin| pin.name));
    Ok(())
}
