//! Has the user's own installer resolve a set. It builds nothing and installs nothing.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cudamend_core::host::LiveHost;
use cudamend_core::install::{Install, PyTorchIndex, Source};
use cudamend_core::{Host, Platform, child, listed, without_secrets};
use cudamend_diagnosis::project::Mending;
use cudamend_project::IndexKind;
use schemars::JsonSchema;
use serde::Serialize;

const TIME_LIMIT: Duration = Duration::from_secs(300);
/// How many packages that exist only as source are left out before giving up.
const MOST_LEFT_OUT: usize = 12;
/// Before it, pip downloads every wheel in full to resolve.
const FIRST_FRUGAL_PIP: (u32, u32) = (25, 3);

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Resolves,
    DoesNotResolve,
    /// The installer was not asked, or could not answer.
    Unconfirmed,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Confirmation {
    pub verdict: Verdict,
    pub summary: String,
    /// The installer's last lines, where it failed.
    pub output: Vec<String>,
}

impl Confirmation {
    pub fn not_asked(why: &str) -> Self {
        Self {
            verdict: Verdict::Unconfirmed,
            summary: format!("no installer has confirmed that the set resolves: {why}"),
            output: Vec::new(),
        }
    }
}

/// The project's indexes other than PyTorch's, as options that both installers take.
pub fn index_options(mending: &Mending, root: &Path) -> Vec<String> {
    let option = |index: &cudamend_project::Index| {
        let flag = match index.kind {
            IndexKind::Links => "--find-links",
            IndexKind::Main => "--index-url",
            _ => "--extra-index-url",
        };
        [flag.to_owned(), index.folder(root).map_or(index.url.text.clone(), |folder| folder.display().to_string())]
    };
    mending.indexes.iter().flat_map(option).collect()
}

fn uv(host: &LiveHost, mending: &Mending) -> Option<Command> {
    let mut command = host.command(&host.which(host.variables(), "uv")?);
    let Platform { os, arch } = mending.selection.machine().platform;
    let target = format!("{}-{}", arch.name(), os.pick("manylinux_2_34", "pc-windows-msvc"));
    command.args([
        "pip",
        "compile",
        "set.txt",
        "--quiet",
        "--color",
        "never",
        "--only-binary",
        ":all:",
        "--no-python-downloads",
    ]);
    command.args(["--index-strategy", "unsafe-best-match", "--python-platform", &target]);
    command.arg("--python-version").arg(format!("{}.99", mending.selection.python));
    Some(command)
}

fn pip(host: &LiveHost, mending: &Mending) -> Option<Command> {
    let python = ["python3", "python"].into_iter().find_map(|name| host.which(host.variables(), name))?;
    let version = host.run(&python, &["-m", "pip", "--version"])?;
    let version = cudamend_core::Version::leading(version.split(' ').nth(1)?)?;
    let mut command = host.command(&python);
    command.args([
        "-m",
        "pip",
        "install",
        "-r",
        "set.txt",
        "--dry-run",
        "--ignore-installed",
        "--only-binary",
        ":all:",
    ]);
    command.args(["--quiet", "--target", "unused", "--python-version", &mending.selection.python.to_string()]);
    (version.series() >= FIRST_FRUGAL_PIP && mending.selection.machine().platform == Platform::CURRENT)
        .then_some(command)
}

pub fn confirm(mending: &Mending, root: &Path) -> anyhow::Result<Confirmation> {
    let (host, scratch) = (LiveHost::current(), tempfile::tempdir()?);
    let mut installs = mending.selection.installs();
    // An add-on's metadata is known only to its build, and a wheel's address is a download.
    installs.retain(|install| !matches!(install.source, Source::AddOn(_)) && !install.to_string().contains(" @ "));
    fs_err::write(
        scratch.path().join("set.txt"),
        installs.iter().map(|install| format!("{install}\n")).collect::<String>(),
    )?;
    let own_index = installs.iter().find_map(Install::pytorch_index).map(|cuda| PyTorchIndex::current().url(cuda));
    let mut left_out: Vec<String> = Vec::new();
    loop {
        let Some((name, mut command)) =
            uv(&host, mending).map(|uv| ("uv", uv)).or_else(|| Some(("pip", pip(&host, mending)?)))
        else {
            return Ok(Confirmation::not_asked("that takes uv, or pip 25.3 or later"));
        };
        command.current_dir(scratch.path()).args(index_options(mending, &std::path::absolute(root)?));
        command.args(own_index.iter().flat_map(|url| ["--extra-index-url", url]));
        if !left_out.is_empty() {
            fs_err::write(scratch.path().join("left-out.txt"), left_out.join("\n"))?;
            command.args(["--excludes", "left-out.txt"]);
        }
        let outcome = child::run(&mut command, TIME_LIMIT)?;
        if outcome.succeeded() {
            let but = if left_out.is_empty() {
                String::new()
            } else {
                format!(", leaving out {}, which would have to be built", listed(&left_out))
            };
            return Ok(Confirmation {
                verdict: Verdict::Resolves,
                summary: format!("{name} confirms that the set resolves{but}"),
                output: Vec::new(),
            });
        }
        let said = outcome.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        let source_only =
            said.split_once("Wheels are required for `").and_then(|(_, rest)| Some(rest.split_once('`')?.0.to_owned()));
        if let Some(package) =
            source_only.clone().filter(|package| !left_out.contains(package) && left_out.len() < MOST_LEFT_OUT)
        {
            left_out.push(package);
            continue;
        }
        // pip does not tell a package that is absent from one that exists only as source.
        let is_refuted = ["No solution found", "ResolutionImpossible"].iter().any(|sign| said.contains(sign))
            && source_only.is_none()
            && !["could not be queried", "returned a 40", "network was disabled"]
                .iter()
                .any(|sign| said.contains(sign));
        let output = without_secrets(&outcome.last_lines(12)).lines().map(str::to_owned).collect();
        return Ok(match is_refuted {
            true => Confirmation {
                verdict: Verdict::DoesNotResolve,
                summary: format!("{name} finds that the set does not resolve"),
                output,
            },
            false => Confirmation { output, ..Confirmation::not_asked(&format!("{name} could not answer")) },
        });
    }
}
