//! `cudamend run`: a command with a toolkit or the repair in effect.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use cudamend_core::host::LiveHost;
use cudamend_core::{Host, Variables};
use cudamend_inventory::facts::PythonKind;
use cudamend_inventory::read::python;
use cudamend_packages::Subject;
use cudamend_repair::activation::put_first;

use super::env::ActivationArgs;
use super::project::write::project_root;
use crate::Exit;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    activation: ActivationArgs,
    /// Run in this project's environment: its .venv, else the active environment or the notebook's kernel
    #[arg(long, value_name = "PATH", conflicts_with_all = ["python", "pid"])]
    project: Option<PathBuf>,
    /// The command and its arguments. Its exit status becomes cudamend's
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Does what activating the project's environment would.
fn in_project(activation: &ActivationArgs, project: &Path) -> anyhow::Result<(LiveHost, Variables)> {
    let (host, subject) = activation.local.open()?;
    let own = Some(host.absolute(&project_root(project)?).tidied().join(".venv")).filter(|own| own.exists());
    let named = own.or(subject.python.clone()).or_else(|| python::active_prefix(&host));
    let found = named.map(|named| python::find(&host, Some(&named))).transpose()?.flatten();
    let absent = || format!("`{}` has no environment yet: `cudamend install --project` makes one", project.display());
    let python = found.with_context(absent)?.python;
    let is_kernels = subject.python.as_ref() == Some(&python.executable);

    let (host, mut variables) =
        activation.apply_to(host, &Subject { python: Some(python.executable.clone()), ..subject })?;
    if python.kind != PythonKind::System {
        put_first(&mut variables, "PATH", &python.executable.folder());
    }
    variables.remove("VIRTUAL_ENV");
    match python.kind {
        PythonKind::Venv | PythonKind::Uv => variables.set("VIRTUAL_ENV", python.prefix.as_os_str()),
        PythonKind::Conda => variables.set("CONDA_PREFIX", python.prefix.as_os_str()),
        _ => {}
    }
    // A kernel names its own backend here. matplotlib fails at its import in an environment that lacks it.
    if !is_kernels && variables.text("MPLBACKEND").is_some_and(|backend| backend.contains("inline")) {
        variables.remove("MPLBACKEND");
    }
    Ok((host, variables))
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (host, variables) = match &args.project {
        Some(project) => in_project(&args.activation, project)?,
        None => args.activation.apply()?,
    };
    let (name, arguments) = args.command.split_first().context("no command was given")?;
    // Windows would look beside cudamend and in the system's folders before the new PATH.
    let program = host.which(&variables, &name.to_string_lossy()).filter(|_| cfg!(windows));
    let mut command = Command::new(program.as_ref().map_or(name.as_os_str(), |program| program.as_os_str()));
    command.args(arguments).env_clear().envs(variables.iter());
    Err(hand_over(&mut command)).with_context(|| format!("cannot run `{}`", name.display()))
}

/// Returns only if the command could not be started.
#[cfg(unix)]
fn hand_over(command: &mut Command) -> io::Error {
    std::os::unix::process::CommandExt::exec(command)
}

#[cfg(windows)]
fn hand_over(command: &mut Command) -> io::Error {
    command.status().map_or_else(|error| error, |status| std::process::exit(status.code().unwrap_or(1)))
}
