//! Doing the real work in a new process: the proof of a repair, and all of `verify`.

use std::io;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cudamend_core::child;
use cudamend_core::host::LiveHost;
use cudamend_core::host::driver::KERNEL_COMMAND;
use cudamend_core::{Capability, Code, Finding, Host, Purpose};
use cudamend_diagnosis::rules::judge;
use cudamend_inventory::facts::HOOK;
use cudamend_inventory::facts::{Consumer, Facts, Python, Stage};
use cudamend_loader::{Loader, Place};
use cudamend_packages::known;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Compiling against PyTorch's headers takes minutes on a slow machine.
const TIME_LIMIT: Duration = Duration::from_secs(900);
/// Each framework takes a gigabyte or two, of the machine's memory and of the GPU's.
const MOST_AT_ONCE: usize = 4;
const MARKER: &str = "cudamend-proof: ";

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Proof {
    pub package: String,
    pub passed: bool,
    pub on_gpu: bool,
    /// What was done, or how it failed.
    pub summary: String,
    /// The end of a failed proof's output.
    pub output: String,
    /// The causes that `explain` finds in that output.
    pub causes: Vec<Finding>,
}

impl Proof {
    fn failed(package: &str, summary: String, output: String, causes: Vec<Finding>) -> Self {
        Self { package: package.to_owned(), passed: false, on_gpu: false, summary, output, causes }
    }

    /// A build's log ends in a traceback that says only that the compiler failed, so the first errors are shown.
    pub(crate) fn of_failed_build(package: &str, log: &str) -> io::Result<Self> {
        const SHOWN: usize = 6;
        let is_error = |line: &&str| {
            ["error:", "error ", "Error:", "Killed"].iter().any(|word| line.contains(word)) && line.len() < 400
        };
        let mut lines: Vec<_> = log.lines().filter(is_error).take(SHOWN).collect();
        if lines.is_empty() {
            lines = log.lines().rev().take(SHOWN).collect::<Vec<_>>().into_iter().rev().collect();
        }
        let causes = cudamend_explain::explain(log.as_bytes())?.into_findings();
        Ok(Self::failed(package, "did not build".to_owned(), lines.join("\n"), causes))
    }
}

#[derive(Deserialize)]
struct Answer {
    done: String,
    used_gpu: bool,
}

fn run(package: &str, command: &mut Command, answer: impl Fn(&str) -> Option<Answer>) -> io::Result<Proof> {
    let outcome = child::run(command, TIME_LIMIT)?;
    let package = package.to_owned();
    if let Some(Answer { done, used_gpu }) = answer(&outcome.stdout).filter(|_| outcome.succeeded()) {
        return Ok(Proof {
            package,
            passed: true,
            on_gpu: used_gpu,
            summary: done,
            output: String::new(),
            causes: Vec::new(),
        });
    }
    let summary = outcome
        .status
        .map_or(format!("gave no answer in {} s", TIME_LIMIT.as_secs()), |status| format!("failed ({status})"));
    let mut causes =
        cudamend_explain::explain(format!("{}\n{}", outcome.stdout, outcome.stderr).as_bytes())?.into_findings();
    // A proof's own kernel is known to compile, so there the set-up is at fault.
    causes.retain(|cause| cause.code != cudamend_core::Code::NotSetup || !cause.summary.contains("compile"));
    Ok(Proof { package, passed: false, on_gpu: false, summary, output: outcome.last_lines(12), causes })
}

/// Whether this machine has a GPU of its own. If it has, a proof must use it, even where that is bound to fail.
pub fn has_gpu(facts: &Facts) -> bool {
    !facts.driver.gpus_assumed && (facts.driver.works() || !facts.driver.installed.is_empty())
}

/// Proves each consumer, several side by side. One that fails is tried again alone, since the others may have taken
/// the memory that it needs, or a GPU that admits one process at a time.
pub fn of_each(
    host: &LiveHost,
    facts: &Facts,
    consumers: &[&Consumer],
    purpose: Purpose,
    on_gpu: bool,
    on_start: &(dyn Fn(&Consumer) + Sync),
) -> io::Result<Vec<Proof>> {
    let prove = |consumer| of_consumer(host, facts, consumer, purpose, on_gpu);
    let width = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_AT_ONCE).min(consumers.len());
    let (next, first_tries) = (AtomicUsize::new(0), Vec::from_iter(consumers.iter().map(|_| OnceLock::new())));
    let work = || {
        while let Some((consumer, slot)) = consumers.iter().zip(&first_tries).nth(next.fetch_add(1, Ordering::Relaxed))
        {
            on_start(consumer);
            slot.get_or_init(|| prove(consumer));
        }
    };
    std::thread::scope(|scope| (0..width).for_each(|_| drop(scope.spawn(work))));
    let settled = |(consumer, first): (&&Consumer, OnceLock<io::Result<Proof>>)| match first.into_inner().transpose()? {
        Some(proof) if proof.passed || width == 1 => Ok(proof),
        _ => of_consumer(host, facts, consumer, purpose, on_gpu),
    };
    consumers.iter().zip(first_tries).map(settled).collect()
}

fn of_consumer(
    host: &LiveHost,
    facts: &Facts,
    consumer: &Consumer,
    purpose: Purpose,
    on_gpu: bool,
) -> io::Result<Proof> {
    let python = facts.python.as_ref().ok_or_else(|| io::Error::other("there is no Python to run a proof in"))?;
    // With no GPU to ask, a package that is known to have no code for the one that was named is no better for loading.
    if !on_gpu && !facts.driver.gpus.is_empty() {
        let findings = judge(facts, purpose).into_iter().map(|fault| fault.finding);
        let is_its = |it: &Finding| {
            it.is_error() && it.code == Code::ArchUnsupported && it.package.as_ref() == Some(&consumer.name)
        };
        if let causes @ [_, ..] = &findings.filter(is_its).collect::<Vec<_>>()[..] {
            return Ok(Proof::failed(
                &consumer.name,
                "has no code for the GPU".to_owned(),
                String::new(),
                causes.to_vec(),
            ));
        }
    }
    let folder = tempfile::tempdir()?;
    fs_err::write(folder.path().join("cudamend_gpu_code.py"), include_str!("gpu_code.py"))?;
    fs_err::write(folder.path().join("harness.py"), include_str!("harness.py"))?;
    fs_err::write(
        folder.path().join("cudamend_proof.py"),
        known::named(&consumer.name).map_or(known::IMPORT_PROOF, |framework| framework.proof),
    )?;

    let is_by_hook = |load: &cudamend_inventory::facts::Load| {
        load.search.winner().is_none_or(|step| step.place == Place::ChosenBy(HOOK.to_owned()))
    };
    let mut later: Vec<_> = consumer
        .loads
        .iter()
        .filter(|load| load.stage == Stage::Use && load.search.name.component().is_some())
        .collect();
    later.sort_by_key(|load| load.search.name.load_order());
    let libraries: Vec<_> = later
        .iter()
        .map(|load| {
            load.file
                .as_ref()
                .filter(|_| !is_by_hook(load))
                .map_or(load.search.name.to_string(), |file| file.path.to_string())
        })
        .collect();
    // With no GPU named, one that every CUDA from 10.0 on knows.
    let capability = facts.driver.capabilities().first().copied().unwrap_or(Capability(75));
    let loader = Loader::new(host);
    let sections = consumer.code.iter().filter_map(|code| {
        let range = loader.binary(&code.file)?.device_code.clone()?;
        Some((code.file.to_string(), range.start, range.end))
    });
    let request = serde_json::json!({
        "is_add_on": consumer.is_add_on,
        "gpu_code": sections.collect::<Vec<_>>(),
        "module": consumer.module,
        "imports": facts.imports,
        "purpose": purpose,
        "has_gpu": on_gpu,
        "capability": [capability.major(), capability.minor()],
        "libraries": libraries,
    });

    // ninja is looked for on PATH, where activation would have put it.
    let mut variables = host.variables().clone();
    variables.add_to_list("PATH", &python.executable.folder(), false);
    let mut command = host.command(&python.executable);
    // An embedded Python does not put a script's folder on sys.path.
    command.args([
        "-B",
        "-c",
        "import sys; sys.path.insert(0, '.'); import harness; harness.main()",
        &request.to_string(),
    ]);
    command.envs(variables.iter()).env("PYTHONDONTWRITEBYTECODE", "1").current_dir(folder.path());
    run(&consumer.name, &mut command, |stdout| {
        serde_json::from_str(stdout.lines().rev().find_map(|line| line.strip_prefix(MARKER))?).ok()
    })
}

/// For a package that uses no CUDA.
pub(crate) fn of_import(host: &LiveHost, python: &Python, package: &str, modules: &[String]) -> io::Result<Proof> {
    // In the user's folder, a checkout of the package would be imported instead.
    let folder = tempfile::tempdir()?;
    let mut command = host.command(&python.executable);
    command.args(["-B", "-c", "import sys; [__import__(name) for name in sys.argv[1:]]"]).args(modules);
    command.envs(host.variables().iter()).current_dir(folder.path());
    run(package, &mut command, |_| Some(Answer { done: "imported it".to_owned(), used_gpu: false }))
}

/// One small kernel, straight through the driver. `None` if there is no driver to try.
pub fn of_driver(host: &LiveHost, facts: &Facts) -> io::Result<Option<Proof>> {
    let Some(library) = facts.driver.library.as_ref().filter(|_| has_gpu(facts)) else { return Ok(None) };
    let mut command = host.command(&std::env::current_exe()?);
    command.arg(KERNEL_COMMAND).arg(library.path.as_os_str());
    run("driver", &mut command, |_| Some(Answer { done: "compiled and ran a kernel".to_owned(), used_gpu: true }))
        .map(Some)
}
