//! The commands, each with its line of help and an example.

use clap::{CommandFactory, Parser, Subcommand};
use cudamend_core::host::driver::{KERNEL_COMMAND, PROBE_COMMAND};

use crate::Exit;
use crate::commands::{
    check, clean, completions, diff, env, explain, fix, history, install, mcp, notebook, plan, port, probe, refresh,
    run, snapshot, toolkit, undo, verify, why,
};

const ENDING: &str = "With no command, cudamend runs `check`.
Exit status: 0, no error; 1, errors were found or remain; 2, cudamend could not do its job.";

/// Makes a repository run on your GPU: finds out why CUDA fails, repairs it without root, and proves the repair.
#[derive(Parser)]
#[command(name = "cudamend", version, args_conflicts_with_subcommands = true, after_help = ENDING)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    check: check::Args,
    /// Say what is read, run and decided, on stderr
    #[arg(long, short, global = true, overrides_with = "verbose", display_order = 900)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Say what will fail and why. Imports nothing, writes nothing and uses no network
    #[command(after_help = "Example: cudamend check --for build --gpu \"RTX 4090\" --driver 550.54.15")]
    Check(check::Args),
    /// Show who needs a library, every place searched, and which copy wins
    #[command(after_help = "Example: cudamend why cudnn")]
    Why(why::Args),
    /// Name the cause in a pasted log, and check it against this machine
    #[command(after_help = "Example: python train.py 2>&1 | cudamend explain")]
    Explain(explain::Args),
    /// Repair an environment or a failing command, and prove the repair
    #[command(after_help = "Example: cudamend fix --for build --dry-run")]
    Fix(fix::Args),
    /// Install a project, a framework or a compiled add-on so that it works on this GPU, and prove it
    #[command(after_help = "Example: cudamend install flash-attn --dry-run")]
    Install(install::Args),
    /// Show the edits that outdated Python, C++ and CUDA sources need for the environment's versions
    #[command(after_help = "Example: cudamend port models/ops --write")]
    Port(port::Args),
    /// Take the last repair back
    #[command(after_help = "Example: cudamend undo --python .venv")]
    Undo(undo::Args),
    /// List the repairs made to an environment
    #[command(after_help = "Example: cudamend history --json")]
    History(history::Args),
    /// Free unused downloads, and the packages that repairs have set aside
    #[command(after_help = "Example: cudamend clean --dry-run")]
    Clean(clean::Args),
    /// Run real GPU work in each installed framework, and check the results
    #[command(after_help = "Example: cudamend verify --for compile")]
    Verify(verify::Args),
    /// List, install and remove CUDA toolkits and cuDNN, side by side and without root
    #[command(after_help = "Example: cudamend toolkit install 12.4 --only nvcc")]
    Toolkit(toolkit::Args),
    /// Run a command with a toolkit or the repair in effect
    #[command(after_help = "Example: cudamend run --toolkit 12.4 -- cmake -B build")]
    Run(run::Args),
    /// Print the shell lines that put a toolkit or the repair into effect
    #[command(after_help = "Example: eval \"$(cudamend env --toolkit 12.4)\"")]
    Env(env::Args),
    /// Before installing: choose versions that work together, as commands or a Dockerfile
    #[command(after_help = "Example: cudamend plan torch flash-attn --gpu \"RTX 4090\" --format uv")]
    Plan(plan::Args),
    /// Learn from your package index the releases that are newer than this cudamend, for use offline
    #[command(after_help = "Example: cudamend refresh")]
    Refresh(refresh::Args),
    /// Write this machine's state to a small file that is safe to share
    #[command(after_help = "Example: cudamend snapshot --out today.json")]
    Snapshot(snapshot::Args),
    /// Say what differs between snapshots that matters to CUDA
    #[command(after_help = "Example: cudamend diff yesterday.json today.json")]
    Diff(diff::Args),
    /// Serve these commands to a coding agent, over the Model Context Protocol on stdio. It can change nothing
    #[command(after_help = "Example: cudamend mcp")]
    Mcp,
    /// Print a shell's completion script
    #[command(after_help = "Example: cudamend completions fish > ~/.config/fish/completions/cudamend.fish")]
    Completions(completions::Args),
    #[command(hide = true)]
    Notebook,
    #[command(name = PROBE_COMMAND, hide = true)]
    ProbeDriver(probe::DriverArgs),
    #[command(name = KERNEL_COMMAND, hide = true)]
    ProbeKernel(probe::KernelArgs),
}

impl Cli {
    pub fn from_arguments() -> Self {
        Self::from_words(std::env::args_os().collect())
    }

    pub fn from_words(mut words: Vec<std::ffi::OsString>) -> Self {
        // Any other flag before a command is one of `check`, and is refused there.
        if let [_, flag, command, ..] = words.as_mut_slice()
            && (flag == "-v" || flag == "--verbose")
            && command.to_str().is_some_and(Command::has_subcommand)
        {
            std::mem::swap(flag, command);
        }
        Self::parse_from(words)
    }

    pub fn run(self) -> anyhow::Result<Exit> {
        if self.verbose {
            crate::verbose::start();
        }
        let command = self.command.unwrap_or(Command::Check(self.check));
        if !matches!(command, Command::Completions(_) | Command::ProbeDriver(_) | Command::ProbeKernel(_)) {
            refresh::use_stored();
        }
        match command {
            Command::Check(args) => check::run(&args),
            Command::Why(args) => why::run(&args),
            Command::Fix(args) => fix::run(&args),
            Command::Install(args) => install::run(&args),
            Command::Port(args) => port::run(&args),
            Command::Undo(args) => undo::run(&args),
            Command::History(args) => history::run(&args),
            Command::Clean(args) => clean::run(&args),
            Command::Verify(args) => verify::run(&args),
            Command::Run(args) => run::run(&args),
            Command::Env(args) => env::run(&args),
            Command::Explain(args) => explain::run(&args),
            Command::Toolkit(args) => toolkit::run(&args),
            Command::Plan(args) => plan::run(&args),
            Command::Refresh(args) => refresh::run(&args),
            Command::Snapshot(args) => snapshot::run(&args),
            Command::Diff(args) => diff::run(&args),
            Command::Mcp => mcp::run(Self::command()),
            Command::Completions(args) => completions::run(&args),
            Command::Notebook => notebook::run(),
            Command::ProbeDriver(args) => probe::driver(args),
            Command::ProbeKernel(args) => probe::kernel(args),
        }
    }
}
