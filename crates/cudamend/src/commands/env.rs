//! `cudamend env`: the shell lines that put a toolkit or the repair into effect.

use std::io::Write;

use anyhow::{Context, ensure};
use cudamend_core::host::LiveHost;
use cudamend_core::host::file::open_named;
use cudamend_core::shell::Shell;
use cudamend_core::{Host, Os, Variables, Version};
use cudamend_diagnosis::rules::judge;
use cudamend_inventory::facts::{Facts, Origin, Toolkit};
use cudamend_packages::{Subject, gather};
use cudamend_project::{TOOLKIT_FILE, pinned_toolkit};
use cudamend_repair::activation;
use cudamend_store::users_toolkit_name;

use crate::Exit;
use crate::target::{Goal, Local};
use crate::terminal;

/// What `run` and `env` put into effect.
#[derive(clap::Args)]
pub struct ActivationArgs {
    /// Use this toolkit, such as 12.4 or the newest 12, from those that `cudamend toolkit list` shows [default: the project's .cuda-version]
    #[arg(long, value_name = "VERSION")]
    toolkit: Option<Version>,
    #[command(flatten)]
    pub local: Local,
    #[command(flatten)]
    goal: Goal,
}

impl ActivationArgs {
    /// The machine, and its variables as they should be.
    pub fn apply(&self) -> anyhow::Result<(LiveHost, Variables)> {
        let (host, subject) = self.local.open()?;
        self.apply_to(host, &subject)
    }

    pub fn apply_to(&self, host: LiveHost, subject: &Subject) -> anyhow::Result<(LiveHost, Variables)> {
        let facts = gather(&host, subject)?;
        let mut variables = host.variables().clone();
        activation::use_repair(&host, &facts, &judge(&facts, self.goal.purpose), &mut variables)?;
        if let Some(named) = &self.toolkit {
            use_release(&facts, named, &mut variables)?;
        } else if let Some(pinned) = pinned_toolkit(&host.current_dir())? {
            let pin = || format!("{TOOLKIT_FILE} pins the toolkit");
            use_release(&facts, &pinned.text.parse().with_context(pin)?, &mut variables).with_context(pin)?;
        }
        Ok((host, variables))
    }
}

fn use_release(facts: &Facts, named: &Version, variables: &mut Variables) -> anyhow::Result<()> {
    let absent = || format!("there is no CUDA {named} toolkit here; `cudamend toolkit install {named}` fetches one");
    let of_series =
        facts.toolkits.iter().filter_map(|toolkit| toolkit.release).filter(|cuda| cuda.major == named.major());
    let release = of_series.max().filter(|_| named.parts().len() == 1).unwrap_or(named.as_cuda());
    let best = activation::toolkit_of(facts, release).with_context(absent)?;
    // What the user installed beside a fuller toolkit, such as cuDNN, must be found too.
    let is_added = |toolkit: &&Toolkit| {
        toolkit.origin == Origin::Store
            && toolkit.root.name() == users_toolkit_name(release)
            && toolkit.root != best.root
    };
    for toolkit in facts.toolkits.iter().filter(is_added).chain([best]) {
        let (root, separator) = (&toolkit.root, facts.os().list_separator());
        ensure!(!root.to_string().contains(separator), "PATH cannot hold {root}, since its name has a `{separator}`");
        activation::use_toolkit(variables, toolkit);
        // Where a toolkit's path has a space, CMake loses the folder of the libraries that nvcc links with.
        if facts.os() == Os::Linux && toolkit.origin == Origin::Store && toolkit.nvcc.is_some() {
            variables.add_to_list("LIBRARY_PATH", &root.join("lib64"), true);
        }
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    activation: ActivationArgs,
    /// The shell to write for [default: that of SHELL; on Windows, PowerShell]
    #[arg(long, value_enum, ignore_case = true)]
    shell: Option<ShellName>,
    /// Set the variables for the later steps of a GitHub Actions job
    #[arg(long, conflicts_with = "shell")]
    github_actions: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ShellName {
    #[value(alias = "sh")]
    Bash,
    Zsh,
    Fish,
    #[value(alias = "pwsh")]
    Powershell,
    Cmd,
}

type Change<'a> = (&'a str, Option<&'a str>);

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (host, after) = args.activation.apply()?;
    let before = host.variables();
    let mut changes: Vec<Change> =
        before.iter().filter(|(name, _)| after.raw(name).is_none()).map(|(name, _)| (name, None)).collect();
    for (name, value) in after.iter().filter(|(name, value)| before.raw(name) != Some(value)) {
        let not_text = || format!("{name} would hold bytes that are not UTF-8; use `cudamend run -- COMMAND` instead");
        changes.push((name, Some(value.to_str().with_context(not_text)?)));
    }
    if args.github_actions {
        write_for_github(before, &after, &changes)?;
        return Ok(Exit::NoError);
    }
    let shell = match args.shell {
        Some(ShellName::Bash | ShellName::Zsh) => Shell::Posix,
        Some(ShellName::Fish) => Shell::Fish,
        Some(ShellName::Powershell) => Shell::PowerShell,
        Some(ShellName::Cmd) => Shell::Cmd,
        None if before.path("SHELL").is_some_and(|shell| shell.name() == "fish") => Shell::Fish,
        None => Shell::usual(Os::CURRENT),
    };
    terminal::print_verbatim(&script(shell, &changes)?)?;
    Ok(Exit::NoError)
}

/// Windows' shells read a program's output in the console's code page, which would garble a name outside ASCII.
fn script(shell: Shell, changes: &[Change]) -> anyhow::Result<String> {
    let escape = |byte: u8| match byte {
        b'%' | b'\'' | 0x80.. => format!("%{byte:02X}"),
        _ => char::from(byte).to_string(),
    };
    let line = |&(name, value): &Change| match value {
        Some(value) if shell == Shell::PowerShell && !value.is_ascii() => Ok(format!(
            "$env:{name} = [uri]::UnescapeDataString('{}')\n",
            value.bytes().map(escape).collect::<String>()
        )),
        _ => {
            let line = shell.assignment(name, value).map(|line| line + "\n");
            line.with_context(|| format!("this shell cannot hold the line break in {name}"))
        }
    };
    let lines = changes.iter().map(line).collect::<anyhow::Result<String>>()?;
    // cmd misreads UTF-8 lines that end in LF alone.
    Ok(if shell == Shell::Cmd && !lines.is_ascii() {
        format!("chcp 65001 >nul\n{lines}").replace('\n', "\r\n")
    } else {
        lines
    })
}

fn write_for_github(before: &Variables, after: &Variables, changes: &[Change]) -> anyhow::Result<()> {
    let append = |variable: &str, text: String| -> anyhow::Result<()> {
        let file = before
            .path(variable)
            .with_context(|| format!("{variable} is not set: is this a step of a GitHub Actions job?"))?;
        Ok(open_named(&file, fs_err::File::options().append(true).create(true))?.write_all(text.as_bytes())?)
    };
    // The runner puts each line before PATH, so the last line comes first.
    let old = before.paths("PATH");
    let mut new = after.paths("PATH");
    new.truncate(new.len() - new.iter().rev().zip(old.iter().rev()).take_while(|(new, old)| new == old).count());
    ensure!(
        new.iter().all(|folder| !folder.to_string().contains(['\n', '\r'])),
        "GITHUB_PATH cannot hold a folder with a line break"
    );
    let assignment = |&(name, value): &Change| {
        let value = value.unwrap_or_default();
        let end =
            (0..).map(|number| format!("CUDAMEND_END_{number}")).find(|end| !value.contains(end)).unwrap_or_default();
        format!("{name}<<{end}\n{value}\n{end}\n")
    };
    append("GITHUB_ENV", changes.iter().filter(|(name, _)| *name != "PATH").map(assignment).collect())?;
    append("GITHUB_PATH", new.iter().rev().map(|folder| format!("{folder}\n")).collect())
}
