//! Installs as lines for the user's own installer and shell.

use cudamend_core::install::{Compilation, Install, PyTorchIndex, Source};
use cudamend_core::requirement::parse_requirement;
use cudamend_core::shell::Shell;
use cudamend_core::{CudaVersion, distinct};
use cudamend_inventory::facts::{Facts, Project, PythonKind};

#[derive(Clone, Debug)]
pub struct InstallTool {
    pub program: Program,
    /// The interpreter; without one, the lines act on whichever environment is active.
    pub python: Option<String>,
    pub conda: CondaTarget,
    pub conda_program: String,
    /// The CUDA of a driver that conda's solver cannot see, and without which it refuses every CUDA build.
    pub unseen_driver: Option<CudaVersion>,
    pub shell: Shell,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Pip,
    Uv,
}

/// Where conda's packages go.
#[derive(Clone, Debug, PartialEq)]
pub enum CondaTarget {
    Active,
    Prefix(String),
    Pixi,
}

/// An option of an install, which pip and uv spell differently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    Upgrade,
    Reinstall,
    NoDependencies,
    NoCache,
    NoIsolation,
}

impl InstallTool {
    pub fn new(program: Program, python: Option<String>, shell: Shell) -> Self {
        Self {
            program,
            python,
            conda: CondaTarget::Active,
            conda_program: "conda".to_owned(),
            unseen_driver: None,
            shell,
        }
    }

    /// The installer that owns the examined environment.
    pub fn of(facts: &Facts) -> Self {
        let shell = Shell::usual(facts.os());
        let Some(python) = &facts.python else { return Self::new(Program::Pip, None, shell) };
        Self {
            program: if python.kind == PythonKind::Uv { Program::Uv } else { Program::Pip },
            python: Some(python.executable.to_string()),
            conda: match python.project {
                Some(Project::Pixi) => CondaTarget::Pixi,
                _ => CondaTarget::Prefix(python.prefix.to_string()),
            },
            conda_program: python.conda_program.clone().unwrap_or("conda".to_owned()),
            unseen_driver: facts.driver.level.filter(|_| facts.driver.version_assumed),
            shell,
        }
    }

    /// `action` is `install` or `uninstall`.
    pub fn line<T: AsRef<str>>(&self, action: &str, arguments: &[T]) -> String {
        self.line_with(action, &[], arguments)
    }

    fn line_with<T: AsRef<str>>(&self, action: &str, options: &[&str], arguments: &[T]) -> String {
        let start = match (self.program, self.python.as_deref()) {
            (Program::Uv, Some(python)) => vec!["uv", "pip", action, "--python", python],
            (Program::Uv, None) => vec!["uv", "pip", action],
            (Program::Pip, python) => vec![python.unwrap_or("python"), "-m", "pip", action],
        };
        self.shell.line(start.into_iter().chain(options.iter().copied()).chain(arguments.iter().map(AsRef::as_ref)))
    }

    pub fn install<T: AsRef<str>>(&self, switches: &[Switch], arguments: &[T]) -> String {
        let names = arguments.iter().filter_map(|argument| Some(parse_requirement(argument.as_ref())?.name));
        let upgrades: Vec<_> = names.map(|name| format!("--upgrade-package={name}")).collect();
        let spelt = |switch: &Switch| match (switch, self.program) {
            (Switch::Upgrade, Program::Pip) => vec!["--upgrade"],
            // uv's `--upgrade` would also replace all that these depend on, torch included.
            (Switch::Upgrade, Program::Uv) => upgrades.iter().map(String::as_str).collect(),
            (Switch::Reinstall, Program::Pip) => vec!["--force-reinstall"],
            (Switch::Reinstall, Program::Uv) => vec!["--reinstall"],
            (Switch::NoDependencies, _) => vec!["--no-deps"],
            (Switch::NoCache, Program::Pip) => vec!["--no-cache-dir"],
            (Switch::NoCache, Program::Uv) => vec!["--no-cache"],
            (Switch::NoIsolation, _) => vec!["--no-build-isolation"],
        };
        self.line_with("install", &switches.iter().flat_map(spelt).collect::<Vec<_>>(), arguments)
    }

    pub fn uninstall<T: AsRef<str>>(&self, names: &[T]) -> String {
        self.line_with("uninstall", if self.program == Program::Pip { &["-y"] } else { &[] }, names)
    }

    pub fn conda_install<T: AsRef<str>>(&self, specifications: &[T]) -> String {
        let start = match &self.conda {
            CondaTarget::Pixi => vec!["pixi", "add"],
            CondaTarget::Active => vec![&self.conda_program, "install", "-c", "conda-forge"],
            CondaTarget::Prefix(prefix) => {
                vec![&self.conda_program, "install", "--prefix", prefix, "-c", "conda-forge"]
            }
        };
        let line = self.shell.line(start.into_iter().chain(specifications.iter().map(AsRef::as_ref)));
        let variable = self.unseen_driver.map(|level| ("CONDA_OVERRIDE_CUDA".to_owned(), level.to_string()));
        self.with_variables(variable.as_slice(), &line)
    }

    /// Several lines as one, which stops at the first failure where the shell has a way to say that.
    pub fn in_one_line(&self, lines: &[String]) -> String {
        lines.join(if self.shell == Shell::PowerShell { "; " } else { " && " })
    }

    /// A line with some variables set for it.
    pub fn with_variables(&self, variables: &[(String, String)], line: &str) -> String {
        if matches!(self.shell, Shell::Posix | Shell::Fish) {
            let settings = variables.iter().map(|(name, value)| format!("{name}={} ", self.shell.quote(value)));
            return format!("{}{line}", settings.collect::<String>());
        }
        let settings = variables.iter().filter_map(|(name, value)| self.shell.assignment(name, Some(value)));
        // In cmd, a space before `&&` would become part of the value.
        let separator = if self.shell == Shell::Cmd { "&& " } else { "; " };
        settings.chain([line.to_owned()]).collect::<Vec<_>>().join(separator)
    }

    /// The line that compiles an add-on against this environment's torch. A cached wheel may be for another.
    pub fn compile(&self, requirement: &str, compilation: &Compilation, more: &[Switch]) -> String {
        let switches =
            [&[Switch::NoCache, Switch::NoIsolation][..if compilation.is_isolated { 1 } else { 2 }], more].concat();
        let line = self.install(&switches, &[compilation.location.as_deref().unwrap_or(requirement)]);
        self.with_variables(&compilation.variables, &line)
    }

    /// Installs tagged builds, which only PyTorch's index has.
    pub fn install_from<T: AsRef<str>>(&self, cuda: CudaVersion, switches: &[Switch], pins: &[T]) -> String {
        let flag = if self.program == Program::Uv { "--index" } else { "--extra-index-url" };
        format!("{} {flag} {}", self.install(switches, pins), index_word(self.shell, "", cuda))
    }

    fn install_from_pytorch(&self, cuda: CudaVersion, installs: &[&Install]) -> Vec<String> {
        let index = index_word(self.shell, "", cuda);
        let names = |installs: &[&Install]| installs.iter().map(ToString::to_string).collect::<Vec<_>>();
        // Only `--index` comes before the indexes in the user's own settings.
        if self.program == Program::Uv {
            return vec![format!("{} --index {index}", self.install(&[], &names(installs)))];
        }
        // pip takes the highest version of all its indexes. A tag leaves it no choice, and the user's index can then
        // stay in use for the dependencies.
        let (tagged, untagged): (Vec<_>, Vec<_>) =
            installs.iter().partition(|install| install.to_string().contains('+'));
        let first = format!("{} --extra-index-url {index}", self.install(&[], &names(&tagged)));
        let second = format!("{} --index-url {index}", self.install(&[Switch::NoDependencies], &names(&untagged)));
        [(first, tagged), (second, untagged)]
            .into_iter()
            .filter(|(_, own)| !own.is_empty())
            .map(|(line, _)| line)
            .collect()
    }
}

/// The address of PyTorch's index as one word, after `start`. One that holds a password is left in its variable.
fn index_word(shell: Shell, start: &str, cuda: CudaVersion) -> String {
    let (index, variable, tag) = (PyTorchIndex::current(), PyTorchIndex::VARIABLE, cuda.tag());
    match shell {
        _ if !index.is_secret() => shell.quote(&format!("{start}{}", index.url(cuda))),
        Shell::Posix | Shell::Fish => format!("\"{start}${variable}/{tag}\""),
        Shell::PowerShell => format!("\"{start}$env:{variable}/{tag}\""),
        Shell::Cmd => format!("\"{start}%{variable}%/{tag}\""),
    }
}

fn from_pytorch(installs: &[Install]) -> Vec<(CudaVersion, Vec<&Install>)> {
    let of = |cuda| (cuda, installs.iter().filter(|install| install.source == Source::PyTorch(cuda)).collect());
    distinct(installs.iter().filter_map(Install::pytorch_index)).into_iter().map(of).collect()
}

/// The lines that remove some packages and install others, in the order in which to run them.
pub fn commands(installs: &[Install], remove: &[String], tool: &InstallTool) -> Vec<String> {
    let mut lines = Vec::from_iter((!remove.is_empty()).then(|| tool.uninstall(remove)));
    let from_conda: Vec<_> = installs.iter().filter_map(Install::conda_specification).collect();
    lines.extend((!from_conda.is_empty()).then(|| tool.conda_install(&from_conda)));
    lines.extend(from_pytorch(installs).iter().flat_map(|(cuda, own)| tool.install_from_pytorch(*cuda, own)));

    // What came from PyTorch's index is named again, so that no other package can replace it.
    let wheels = installs.iter().filter(|install| matches!(install.source, Source::UsersIndex | Source::PyTorch(_)));
    let lacks_dependencies = |install: &Install| {
        install.source == Source::UsersIndex || (tool.program == Program::Pip && !install.to_string().contains('+'))
    };
    if wheels.clone().any(lacks_dependencies) {
        lines.push(tool.install(&[], &wheels.map(ToString::to_string).collect::<Vec<_>>()));
    }
    for install in installs {
        if let Source::AddOn(compilation) = &install.source {
            lines.push(tool.compile(&install.to_string(), compilation, &[]));
        }
    }
    lines
}

/// The lines that write the installs into a project's own files, so that its next sync keeps them.
pub fn project_commands(installs: &[Install], project: Project, shell: Shell) -> Vec<String> {
    let add = |start: &[&str], installs: &[&Install]| {
        shell.line(start.iter().map(ToString::to_string).chain(installs.iter().map(ToString::to_string)))
    };
    let mut lines = Vec::new();
    for (cuda, own) in from_pytorch(installs) {
        let name = format!("pytorch-{}", cuda.tag());
        match project {
            Project::Uv => {
                let index = index_word(shell, &format!("{name}="), cuda);
                lines.push(format!("{} --index {index}", add(&["uv", "add", "--frozen"], &own)));
            }
            Project::Poetry => {
                lines.push(format!("poetry source add --priority explicit {name} {}", index_word(shell, "", cuda)));
                lines.push(add(&["poetry", "add", "--source", &name], &own));
            }
            Project::Pixi => {
                lines.push(format!(
                    "{} --index {}",
                    add(&["pixi", "add", "--pypi"], &own),
                    index_word(shell, "", cuda)
                ));
            }
        }
    }
    let rest: Vec<_> = installs.iter().filter(|install| install.pytorch_index().is_none()).collect();
    match project {
        Project::Uv if rest.is_empty() => lines.push("uv sync".to_owned()),
        _ if rest.is_empty() => {}
        Project::Uv => lines.push(add(&["uv", "add"], &rest)),
        Project::Poetry => lines.push(add(&["poetry", "add"], &rest)),
        Project::Pixi => lines.push(add(&["pixi", "add", "--pypi"], &rest)),
    }
    lines
}
