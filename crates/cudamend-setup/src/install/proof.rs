//! The proof of a project: its packages, its commands' modules and its scripts' imports load in a new process.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::Duration;

use cudamend_core::host::LiveHost;
use cudamend_core::{Host, child, listed, without_secrets};
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::packages::Distribution;
use cudamend_project::{Script, Survey};
use cudamend_repair::modules_of;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A first import compiles thousands of files, and some compile CUDA.
const TIME_LIMIT: Duration = Duration::from_secs(1800);
/// What frameworks say when they are asked for a GPU on a machine that has none.
const NO_GPU: [&str; 5] = [
    "Found no NVIDIA driver",
    "No CUDA GPUs are available",
    "no CUDA-capable device",
    "0 active drivers",
    "libcuda.so",
];

/// What a framework imports only once a program gets to work, such as at its first optimizer. A lifted framework may
/// fail there on a dependency of the project's date.
const LAZY_PARTS: [&str; 1] = ["torch._dynamo"];

/// What is to be proved.
#[derive(Default)]
pub(super) struct Subjects {
    /// These must load.
    pub modules: Vec<String>,
    pub scripts: Vec<Script>,
    /// The modules below these are tried too.
    pub packages: Vec<String>,
    /// Whether the modules are the project's requirements, since it has no code of its own.
    pub is_of_requirements: bool,
    /// Whether the project is no package, so that its modules are found from its folder.
    pub is_uninstalled: bool,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct ProjectProof {
    pub passed: bool,
    /// The packages and commands' modules that load.
    pub modules: Vec<String>,
    /// The scripts whose imports load. Their bodies are not run.
    pub scripts: Vec<String>,
    /// The project's folders that must be on `PYTHONPATH` for those scripts to find its modules.
    pub python_path: BTreeSet<String>,
    /// How many further modules of the project load.
    pub other_modules: usize,
    /// Whether `modules` are the project's requirements, since it has no code of its own to prove.
    pub is_of_requirements: bool,
    /// What must load and does not.
    pub failures: Vec<Failure>,
    /// Other modules that do not load, and what could not be tried.
    pub warnings: Vec<Failure>,
    /// The top-level modules that the process had loaded at its end.
    #[serde(skip)]
    pub(super) imported: Vec<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "ImportFailure")]
pub struct Failure {
    /// A module's name, or a script's path in the project.
    pub subject: String,
    /// The exception's own line.
    pub error: String,
    pub output: String,
}

#[derive(Deserialize)]
struct Entry {
    subject: String,
    state: State,
    #[serde(default)]
    output: String,
    #[serde(default)]
    imported: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Started,
    Passed,
    Failed,
    /// It called `sys.exit`, as one that parses its arguments does.
    Exited,
    /// The script has passed only because the folder in `output` was on the path.
    Borrowed,
    Finished,
}

impl Failure {
    fn new(subject: &str, output: &str) -> Self {
        let output = without_secrets(output.trim_end()).into_owned();
        let last_frame = output.rfind("\n  File \"").map_or(0, |at| at + 1);
        let error = output[last_frame..].lines().find(|line| !line.starts_with(' ') && !line.is_empty());
        Self { subject: subject.to_owned(), error: error.unwrap_or_default().to_owned(), output }
    }

    /// The module that could not be found, also where a package has wrapped that error in its own.
    pub fn missing_module(&self) -> Option<&str> {
        self.output.rsplit_once("No module named ")?.1.split(['\'', '"']).nth(1)
    }
}

/// The modules that an installed package's commands start in.
fn command_modules(host: &dyn Host, package: &Distribution) -> Vec<String> {
    let text = host.read_text(&package.metadata.join("entry_points.txt")).unwrap_or_default();
    let section = text.lines().skip_while(|line| line.trim() != "[console_scripts]").skip(1);
    let targets = section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    targets.filter_map(|(_, target)| Some(target.split(':').next()?.trim().to_owned())).collect()
}

impl Subjects {
    /// `own` is the project itself, where it is installed.
    pub fn of(host: &dyn Host, survey: &Survey, own: Option<&Distribution>) -> Self {
        let (mut packages, scripts) = (survey.packages.clone(), survey.scripts.clone());
        let Some(own) = own else {
            // The folders beside a script are its helpers, and only what it imports of them must load.
            let modules = if scripts.is_empty() { packages.clone() } else { Vec::new() };
            return Self { modules, scripts, packages, is_uninstalled: true, ..Self::default() };
        };
        let shipped = host.read_text(&own.metadata.join("top_level.txt"));
        let is_shipped = |name: &String| {
            shipped.as_ref().is_none_or(|text| text.lines().any(|line| name.split('.').next() == Some(line.trim())))
        };
        packages.retain(is_shipped);
        let modules = packages.iter().cloned().chain(modules_of(host, own)).chain(command_modules(host, own));
        Self { modules: cudamend_core::distinct(modules), scripts, packages, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.modules.is_empty() && self.scripts.is_empty()
    }

    /// `may_cache` lets Python keep bytecode in the environment.
    fn run(&self, host: &LiveHost, python: &Python, root: &Path, may_cache: bool) -> io::Result<Vec<Entry>> {
        let folder = tempfile::tempdir()?;
        let [program, request, log] = ["proof.py", "request.json", "log.jsonl"].map(|name| folder.path().join(name));
        let scripts = self
            .scripts
            .iter()
            .map(|it| serde_json::json!({ "file": it.file, "module": it.module, "imports": it.imports }));
        let path = [root.to_owned(), root.join("src")].into_iter().filter(|it| self.is_uninstalled && it.is_dir());
        let fields = serde_json::json!({
            "root": root, "log": log, "path": path.collect::<Vec<_>>(), "modules": self.modules,
            "scripts": scripts.collect::<Vec<_>>(), "packages": self.packages, "lazy_parts": LAZY_PARTS,
        });
        fs_err::write(&program, include_str!("proof.py"))?;
        fs_err::write(&request, fields.to_string())?;
        let mut variables = host.variables().clone();
        variables.add_to_list("PATH", &python.executable.folder(), false);
        let mut command = host.command(&python.executable);
        command.args((!may_cache).then_some("-B")).args([&program, &request]).envs(variables.iter());
        let outcome = child::run(command.env("MPLBACKEND", "Agg").current_dir(root), TIME_LIMIT)?;

        let text = std::fs::read_to_string(log).unwrap_or_default();
        let mut entries: Vec<Entry> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        if entries.last().is_none_or(|last| last.state != State::Finished) {
            let ending =
                outcome.status.map_or("gave no answer in time".to_owned(), |status| format!("ended ({status})"));
            let subject = entries.pop().map_or("python".to_owned(), |last| last.subject);
            let output = format!("Python {ending}\n{}", outcome.last_lines(12));
            entries.push(Entry { subject, state: State::Failed, output, imported: Vec::new() });
        }
        entries.retain(|entry| entry.state != State::Started);
        Ok(entries)
    }

    pub fn prove(
        &self,
        host: &LiveHost,
        python: &Python,
        root: &Path,
        (has_gpu, may_cache): (bool, bool),
    ) -> io::Result<ProjectProof> {
        let mut proof = ProjectProof { is_of_requirements: self.is_of_requirements, ..ProjectProof::default() };
        let (entries, mut others) = (self.run(host, python, root, may_cache)?, Vec::new());
        let is_below = |subject: &str| self.packages.iter().any(|it| subject.split('.').next() == it.split('.').next());
        for Entry { subject, state, output, imported } in &entries {
            let script = self.scripts.iter().find(|script| script.file == *subject);
            let is_required = script.is_some() || self.modules.contains(subject) || !is_below(subject);
            let mut failure = Failure::new(subject, output);
            match state {
                State::Finished => proof.imported.clone_from(imported),
                State::Borrowed => drop(proof.python_path.insert(output.clone())),
                State::Passed if LAZY_PARTS.contains(&subject.as_str()) => {}
                State::Passed if script.is_some() => proof.scripts.push(subject.clone()),
                State::Passed if is_required => proof.modules.push(subject.clone()),
                State::Passed => proof.other_modules += 1,
                State::Exited => {
                    failure.error = "it exits when it is imported, so it is not proved".to_owned();
                    proof.warnings.push(failure);
                }
                _ if !has_gpu && NO_GPU.iter().any(|sign| failure.error.contains(sign)) => {
                    failure.error = "it needs a GPU when it is imported, so it is not proved".to_owned();
                    proof.warnings.push(failure);
                }
                _ if is_required => proof.failures.push(failure),
                _ => others.push(failure),
            }
        }
        // A package whose `__init__.py` is empty loads whatever else is wrong with it.
        let is_hollow = others.len() > proof.other_modules && (self.scripts.is_empty() || !self.is_uninstalled);
        if is_hollow { &mut proof.failures } else { &mut proof.warnings }.extend(others);
        // What was not tried after a crash is unknown.
        let tried: BTreeSet<_> = entries.iter().map(|entry| &entry.subject).collect();
        let has_tried_all =
            self.modules.iter().chain(self.scripts.iter().map(|it| &it.file)).all(|it| tried.contains(it));
        proof.passed = proof.failures.is_empty() && has_tried_all;
        Ok(proof)
    }
}

impl ProjectProof {
    /// Lets the scripts that `is_spare` off, provided that something else has been proved.
    pub(super) fn excuse(&mut self, is_spare: impl Fn(&Failure) -> bool) {
        if self.failures.iter().all(is_spare) && !(self.modules.is_empty() && self.scripts.is_empty()) {
            self.passed |= !self.failures.is_empty();
            self.warnings.splice(..0, self.failures.drain(..));
        }
    }

    /// Why it has not passed.
    pub(super) fn obstacle(&self) -> String {
        let first = self.failures.first().or(self.warnings.last());
        let named = first.map(|failure| format!("{} does not load: {}", failure.subject, failure.error));
        named.unwrap_or("its proof did not finish".to_owned())
    }

    /// "app and the imports of demo.py"; empty if nothing has loaded.
    pub fn loaded(&self) -> String {
        const NAMED: usize = 4;
        let some = |names: &[String]| {
            let more = (names.len() > NAMED).then(|| format!("{} more", names.len() - NAMED));
            listed(names.iter().take(NAMED).cloned().chain(more))
        };
        let modules = Some(some(&self.modules)).filter(|names| !names.is_empty());
        let condition = if self.python_path.is_empty() { "" } else { " (with PYTHONPATH set as below)" };
        let scripts = (!self.scripts.is_empty()).then(|| format!("the imports of {}{condition}", some(&self.scripts)));
        let count = self.other_modules;
        let others = (count > 0).then(|| format!("{count} further module{}", if count == 1 { "" } else { "s" }));
        let parts: Vec<_> = [modules, scripts, others].into_iter().flatten().collect();
        if parts.iter().any(|part| part.contains(" and ")) { parts.join("; ") } else { listed(parts) }
    }
}
