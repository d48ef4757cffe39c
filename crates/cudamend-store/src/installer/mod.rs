//! The user's own uv or pip, which knows their mirrors and credentials. It only ever fills a folder of ours.

mod resolve;
mod stand_in;

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cudamend_core::formats::hook::DISABLE_VARIABLE;
use cudamend_core::host::LiveHost;
use cudamend_core::install::PyTorchIndex;
use cudamend_core::{CudaVersion, Host, child, without_secrets};
use walkdir::WalkDir;

pub use self::resolve::{Pin, Resolution, Sources};
pub use self::stand_in::{Original, UNSAFE_SETTINGS};
use crate::StoreError;

const QUESTION_LIMIT: Duration = Duration::from_secs(60);
/// Enough for several gigabytes on a slow line. Both installers notice a stalled connection themselves.
const INSTALL_LIMIT: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wheels {
    pub requirements: Vec<String>,
    pub with_dependencies: bool,
    pub pytorch_index: Option<CudaVersion>,
}

#[derive(Clone, Debug)]
enum Tool {
    /// `series` is the Python to resolve for, where `python` is of another.
    Uv {
        program: PathBuf,
        python: Option<PathBuf>,
        series: Option<String>,
    },
    Pip {
        python: PathBuf,
        arguments: Vec<String>,
    },
}

#[derive(Clone)]
pub struct Installer {
    tool: Tool,
    variables: Vec<(OsString, OsString)>,
    folder: Option<PathBuf>,
    /// Holds the stand-in environment of a dry run.
    _scratch: Option<std::sync::Arc<tempfile::TempDir>>,
}

// The variables are left out, since they hold credentials.
impl fmt::Debug for Installer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tool.fmt(formatter)
    }
}

fn ask(host: &LiveHost, program: &Path, arguments: &[&str]) -> Option<String> {
    let outcome = child::run(host.command(program).args(arguments).env(DISABLE_VARIABLE, "1"), QUESTION_LIMIT);
    outcome.ok().filter(child::Outcome::succeeded).map(|outcome| outcome.stdout)
}

/// The pip of this interpreter, or else the one that its `ensurepip` carries.
fn find_pip(host: &LiveHost, python: PathBuf) -> Option<Tool> {
    let answer = ask(host, &python, &["-B", "-c", include_str!("find_pip.py")])?;
    let arguments: Vec<_> = answer.lines().map(str::to_owned).collect();
    (!arguments.is_empty()).then_some(Tool::Pip { python, arguments })
}

/// A uv that runs. A version manager's shim is on PATH even where the program behind it is not.
pub fn find_uv(host: &LiveHost) -> Option<PathBuf> {
    let program = host.which(host.variables(), "uv")?.to_path_buf();
    ask(host, &program, &["--version"]).map(|_| program)
}

/// The site-packages folder that an installer has filled under `prefix`. The layout differs by system and distribution:
/// Lib, lib64, local/lib, dist-packages.
pub fn site_under(prefix: &Path) -> Option<PathBuf> {
    let entries = WalkDir::new(prefix).max_depth(5).sort_by_file_name().into_iter().flatten();
    let records = entries.filter(|entry| entry.path().extension().is_some_and(|end| end == "dist-info"));
    Some(records.min_by_key(|entry| entry.depth())?.path().parent()?.to_owned())
}

impl Installer {
    /// uv if it is preferred, else the interpreter's pip, else uv, else the pip that `ensurepip` carries.
    pub fn find(host: &LiveHost, python: Option<&Path>, prefer_uv: bool) -> Option<Self> {
        let on_path = |name| host.which(host.variables(), name).map(|path| path.to_path_buf());
        let uv = || Some(Tool::Uv { program: find_uv(host)?, python: python.map(Path::to_owned), series: None });
        let pip =
            || find_pip(host, python.map(Path::to_owned).or_else(|| on_path("python3")).or_else(|| on_path("python"))?);
        let tool = if prefer_uv || python.is_none() {
            uv().or_else(pip)
        } else {
            match pip() {
                Some(Tool::Pip { python, arguments }) if arguments[0] == "-c" => Some(Tool::Pip { python, arguments }),
                bundled => uv().or(bundled),
            }
        }?;
        Some(Self::with_tool(host, tool))
    }

    fn with_tool(host: &LiveHost, tool: Tool) -> Self {
        let template = host.command(Path::new(""));
        let variables = template.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
        Self { tool, variables, folder: template.get_current_dir().map(Path::to_owned), _scratch: None }
    }

    /// The settings that pip would use, each as `section.name` and its value. None if this is uv.
    pub fn pip_settings(&self) -> Vec<(String, String)> {
        let Tool::Pip { .. } = self.tool else { return Vec::new() };
        let answer = child::run(self.program().args(["config", "list"]), QUESTION_LIMIT).map(|it| it.stdout);
        let setting = |line: &str| {
            let (key, value) = line.split_once('=')?;
            Some((key.to_owned(), value.trim_matches(['\'', '"']).replace("\\n", " ")))
        };
        answer.unwrap_or_default().lines().filter_map(setting).collect()
    }

    /// The same installer, started in another folder.
    pub fn started_in(self, folder: &Path) -> Self {
        Self { folder: Some(folder.to_owned()), ..self }
    }

    pub fn name(&self) -> &str {
        match self.tool {
            Tool::Uv { .. } => "uv",
            Tool::Pip { .. } => "pip",
        }
    }

    /// Installs `wheels` under the prefix `into`, whatever the environment holds. Gives the site-packages folder there.
    pub fn stage(&self, wheels: &Wheels, into: &Path, offline: bool) -> Result<PathBuf, StoreError> {
        let into = std::path::absolute(into)?;
        fs_err::create_dir_all(&into)?;
        self.check(&child::run(&mut self.command(wheels, &into, offline, &[]), INSTALL_LIMIT)?)?;
        site_under(&into).ok_or_else(|| self.failure(&format!("it put no package in {}", into.display())))
    }

    fn check(&self, output: &child::Outcome) -> Result<(), StoreError> {
        if output.succeeded() { Ok(()) } else { Err(self.failure(&output.last_lines(8))) }
    }

    fn failure(&self, lines: &str) -> StoreError {
        let lines = lines.lines().filter(|line| !line.starts_with("Using ")).collect::<Vec<_>>().join("\n");
        StoreError::Installer { name: self.name().to_owned(), last_lines: without_secrets(&lines).into_owned() }
    }

    /// Whether `wheels` can be had with no network: from uv's cache, or from a folder that the user's settings name.
    pub(crate) fn has_offline(&self, wheels: &Wheels) -> bool {
        tempfile::tempdir().is_ok_and(|scratch| {
            let outcome = child::run(&mut self.command(wheels, scratch.path(), true, &["--dry-run"]), INSTALL_LIMIT);
            // pip before 22.2 cannot say, and is then left to try.
            outcome.is_ok_and(|outcome| outcome.succeeded() || outcome.stderr.contains("no such option: --dry-run"))
        })
    }

    fn command(&self, wheels: &Wheels, into: &Path, offline: bool, options: &[&str]) -> Command {
        let mut command = self.install_command(wheels, offline);
        self.add_prefix(&mut command, into);
        // A source package would run its own code, and some of NVIDIA's fetch from a server that no mirror covers.
        command.args(["--only-binary", ":all:"]).args(options).arg("--").args(&wheels.requirements);
        command
    }

    fn variable(&self, name: &str) -> Option<&OsString> {
        self.variables.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    fn program(&self) -> Command {
        let (Tool::Uv { program, .. } | Tool::Pip { python: program, .. }) = &self.tool;
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned()).env(DISABLE_VARIABLE, "1");
        command.env("PYTHONDONTWRITEBYTECODE", "1").env("NO_COLOR", "1").env("UV_PYTHON_DOWNLOADS", "never");
        // Settings that would refuse --prefix or send the files elsewhere.
        command.env("PIP_USER", "0").env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
        for name in ["PIP_TARGET", "PIP_ROOT", "UV_COMPILE_BYTECODE", "FORCE_COLOR", "CLICOLOR_FORCE"] {
            command.env_remove(name);
        }
        // Links into uv's cache would break when that is cleaned.
        if self.variable("UV_LINK_MODE").is_some_and(|mode| mode == "symlink") {
            command.env("UV_LINK_MODE", "copy");
        }
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        if let Tool::Pip { arguments, .. } = &self.tool {
            command.args(arguments);
        }
        command
    }

    /// An install of `wheels`, short of where it goes and of the requirements themselves.
    fn install_command(&self, wheels: &Wheels, offline: bool) -> Command {
        let mut command = self.program();
        match self.tool {
            Tool::Uv { .. } => command.args(["pip", "install", "--no-compile-bytecode"]),
            Tool::Pip { .. } => command.args(["install", "--no-compile"]),
        };
        self.add_sources(command.args((!wheels.with_dependencies).then_some("--no-deps")), wheels, offline);
        command
    }

    fn add_prefix(&self, command: &mut Command, into: &Path) {
        command.args(matches!(self.tool, Tool::Pip { .. }).then_some("--ignore-installed")).arg("--prefix").arg(into);
    }

    fn add_sources(&self, command: &mut Command, wheels: &Wheels, offline: bool) {
        let index = wheels.pytorch_index.map(|cuda| PyTorchIndex::current().url(cuda));
        match &self.tool {
            Tool::Uv { python, series, .. } => {
                command.args(series.iter().map(|series| format!("--python-version={series}")));
                command.args(offline.then_some("--offline"));
                command.args(python.iter().flat_map(|python| ["--python".as_ref(), python.as_os_str()]));
                // The build has been chosen, and this would choose another.
                command.env_remove("UV_TORCH_BACKEND");
                // The first of `UV_INDEX` beats every other setting. The flag would too, but it drops the user's
                // own indexes, and shows a mirror's password to `ps`.
                if let Some(index) = index {
                    let own = self.variable("UV_INDEX").map(|own| own.to_string_lossy()).unwrap_or_default();
                    command.env("UV_INDEX", format!("{index} {own}").trim_end());
                }
            }
            // pip takes the highest version of all its indexes, so it is the requirement's `+cu` tag that decides.
            // A package without one is taken from PyTorch's index alone, where nothing else has to be fetched.
            Tool::Pip { .. } => {
                let is_alone = !wheels.with_dependencies && wheels.requirements.iter().all(|it| !it.contains('+'));
                command.args(offline.then_some("--no-index"));
                command.args(
                    index.iter().flat_map(|index| [if is_alone { "--index-url" } else { "--extra-index-url" }, index]),
                );
            }
        }
    }
}
