//! Has a project's own tool renew its lock file, in a copy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::bail;
use cudamend_core::host::{LiveHost, may_come_with_project};
use cudamend_core::requirement::normalised;
use cudamend_core::{Host, child, listed, without_secrets};
use cudamend_project::{FileEdit, Hunk, Lock, Locked, Project};
use toml::{Table, Value};

use super::copy::{DYNAMIC_VERSION, ManifestCopy};
use crate::progress;

const TIME_LIMIT: Duration = Duration::from_secs(1800);
const NO_SOLUTION: [&str; 3] = ["No solution found", "version solving failed", "Cannot solve the request"];
/// Variables that lead a tool to a project's own interpreter or folder.
const INTO_PROJECT: [&str; 8] = [
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "UV_PYTHON",
    "UV_PROJECT",
    "UV_PROJECT_ENVIRONMENT",
    "UV_WORKING_DIR",
    "PIXI_PROJECT_MANIFEST",
];

pub(super) enum Renewal {
    Done(FileEdit),
    /// It would run other people's code, for this reason.
    NeedsConsent(String),
    Failed(String),
}

pub(super) struct Renewer<'p> {
    pub project: &'p Project,
    pub lock: &'p Lock,
    pub tool: &'p str,
    pub root: &'p Path,
    pub edits: &'p [FileEdit],
    pub installed: &'p [(String, String)],
    /// Whether the user has agreed, so that packages may be built for their metadata.
    pub may_build: bool,
}

fn public_version(version: &str) -> &str {
    version.split('+').next().unwrap_or(version)
}

/// The installed packages that the lock has only at other versions.
pub(super) fn differing<'i>(lock: &Lock, installed: &'i [(String, String)]) -> Vec<(&'i str, &'i str)> {
    let differs = |(name, version): &(&str, &str)| {
        let (name, version) = (normalised(name), public_version(version).parse().ok());
        let mut locked = lock.packages.iter().filter(|locked| locked.name == name).peekable();
        locked.peek().is_some() && locked.all(|locked| Some(locked.version.clone().without_local()) != version)
    };
    installed.iter().map(|(name, version)| (&**name, &**version)).filter(differs).collect()
}

/// The names of the packages that a lock of uv's takes from folders.
fn local_packages(lock: &[u8]) -> BTreeSet<String> {
    let lock: Table = String::from_utf8_lossy(lock).parse().unwrap_or_default();
    let packages = lock.get("package").and_then(Value::as_array).into_iter().flatten();
    let is_local = |package: &&Value| {
        ["editable", "virtual", "directory"]
            .iter()
            .any(|kind| package.get("source").and_then(|it| it.get(kind)).is_some())
    };
    packages.filter(is_local).filter_map(|package| Some(package.get("name")?.as_str()?.to_owned())).collect()
}

/// A lock's changes by package, since its own lines are mostly hashes.
fn hunks(old: &Lock, new: &Lock) -> Vec<Hunk> {
    let names: BTreeSet<_> = old.packages.iter().chain(&new.packages).map(|package| &package.name).collect();
    let hunk = |name: &String| {
        let entries = |lock: &Lock| -> BTreeSet<_> {
            let entry = |it: &Locked| (it.version.to_string(), it.source.clone());
            lock.packages.iter().filter(|package| package.name == *name).map(entry).collect()
        };
        let (before, after) = (entries(old), entries(new));
        let has_moved = before.iter().chain(&after).map(|(_, source)| source).collect::<BTreeSet<_>>().len() > 1;
        let line = |(version, source): &(String, Option<String>)| match source.as_ref().filter(|_| has_moved) {
            Some(source) => format!("{name} {version} from {source}"),
            None => format!("{name} {version}"),
        };
        let first = old.packages.iter().find(|package| package.name == *name);
        (before != after).then(|| Hunk {
            line: first.map_or(0, |package| package.location.line as usize),
            removed: before.difference(&after).map(line).collect(),
            added: after.difference(&before).map(line).collect(),
        })
    };
    names.into_iter().filter_map(hunk).collect()
}

impl Renewer<'_> {
    /// An error means that the tool refuses the edited project, or cannot lock the installed set.
    pub fn renew(&self) -> anyhow::Result<Renewal> {
        let (host, tool) = (LiveHost::current(), self.tool);
        let Some(program) = host.which(host.variables(), tool) else {
            return Ok(Renewal::Failed(format!("{tool} is not on PATH")));
        };
        if !self.may_build && (tool != "uv" || program.starts_with(self.root) || may_come_with_project(&host, &program))
        {
            return Ok(Renewal::NeedsConsent(format!("{tool} may run other people's code to do it")));
        }
        progress::on_stderr().step(&format!("renewing {} with {tool}", self.lock.file));
        let copy = ManifestCopy::new(self.project, self.root, self.edits)?;
        let (staged, guard) = (copy.place_of(&self.root.join(&self.lock.file)), copy.folder().join(".guard"));
        let before = fs_err::read(&staged)?;
        fs_err::create_dir(&guard)?;
        fs_err::write(guard.join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
        let folder = staged.parent().unwrap_or(copy.folder());
        let run = |flags: &[String]| {
            anyhow::Ok(child::run(self.command(&host, &program, folder, &guard)?.args(flags), TIME_LIMIT)?)
        };
        // Before version 2, Poetry upgrades every package unless it is told not to.
        let is_old_poetry = tool == "poetry" && run(&["--help".to_owned()])?.stdout.contains("--no-update");
        let flags = Vec::from_iter(is_old_poetry.then(|| "--no-update".to_owned()));

        let mut pins = Vec::new();
        loop {
            let outcome = match tool {
                "poetry" if !pins.is_empty() => with_poetry_pins(folder, &pins, || run(&flags))?,
                _ => run(&[flags.clone(), pins.iter().map(upgrade_flag).collect()].concat())?,
            };
            if !outcome.succeeded() {
                return self.failure(&outcome, &pins, &copy, guard.join("build-wanted").exists());
            }
            let after = fs_err::read_to_string(&staged)?.replace(&format!("version = \"{DYNAMIC_VERSION}\"\n"), "");
            let is_crlf = before.windows(2).any(|pair| pair == b"\r\n");
            let after = if is_crlf { after.replace("\r\n", "\n").replace('\n', "\r\n") } else { after };
            let scratch = copy.folder().file_name().unwrap_or_default().to_string_lossy();
            if after.contains(&*scratch) || !local_packages(&before).is_subset(&local_packages(after.as_bytes())) {
                return Ok(Renewal::Failed("a copy of the project does not lock its local packages alike".to_owned()));
            }
            let (file, before) = (self.lock.file.clone(), Some(before.clone()));
            let edit = FileEdit { file, before, after: after.into(), hunks: Vec::new() };
            let edited = self.project.edited(&[self.edits, std::slice::from_ref(&edit)].concat())?;
            let renewed = edited.lock.as_ref().unwrap_or(self.lock);
            let differing = differing(renewed, self.installed);
            if differing.is_empty() {
                return Ok(Renewal::Done(FileEdit { hunks: hunks(self.lock, renewed), ..edit }));
            }
            if tool == "pixi" || differing.iter().all(|pin| pins.contains(pin)) {
                bail!("{tool} does not lock {}, so nothing was changed", spelled(&differing));
            }
            // A pin can bring packages that the lock did not have yet.
            pins.extend(differing);
        }
    }

    fn command(&self, host: &LiveHost, program: &Path, folder: &Path, guard: &Path) -> anyhow::Result<Command> {
        let mut command = host.command(program);
        for name in INTO_PROJECT {
            command.env_remove(name);
        }
        command.arg("lock").current_dir(folder).env("NO_COLOR", "1").env("POETRY_VIRTUALENVS_IN_PROJECT", "true");
        if !self.may_build {
            let is_safe = |entry: &PathBuf| {
                entry.is_absolute()
                    && !entry.starts_with(self.root)
                    && !may_come_with_project(host, &entry.join("python"))
            };
            let path = host.variables().paths("PATH").into_iter().map(|entry| entry.to_path_buf()).filter(is_safe);
            // `--no-build` would pass over a release that has only its source, and lock another in silence.
            command.args(["--no-build-isolation", "--no-python-downloads"]);
            command.env("PATH", std::env::join_paths(path)?).env("PYTHONPATH", guard);
        }
        Ok(command)
    }

    fn failure(
        &self,
        outcome: &child::Outcome,
        pins: &[(&str, &str)],
        copy: &ManifestCopy,
        wanted_build: bool,
    ) -> anyhow::Result<Renewal> {
        let (tool, said) = (self.tool, without_secrets(&outcome.last_lines(30)).into_owned());
        if wanted_build {
            return Ok(Renewal::NeedsConsent(format!("{tool} has to build a package to read its requirements")));
        }
        if !self.may_build && said.contains("No interpreter found") {
            return Ok(Renewal::NeedsConsent(format!("{tool} has to fetch a Python for it")));
        }
        let is_of_stand_in = copy.has_dynamic_version && said.contains(DYNAMIC_VERSION);
        if NO_SOLUTION.iter().any(|sign| said.contains(sign)) && !is_of_stand_in {
            let with = if pins.is_empty() { String::new() } else { format!(" with {}", spelled(pins)) };
            bail!("{tool} cannot lock the edited project{with}, so nothing was changed:\n{said}");
        }
        let cause = said
            .lines()
            .find(|line| line.contains("rror"))
            .or(said.lines().rfind(|line| !line.contains(" -v ")))
            .unwrap_or_default();
        Ok(Renewal::Failed(format!("{tool} could not do it in a copy ({})", cause.trim())))
    }
}

fn spelled(pins: &[(&str, &str)]) -> String {
    listed(pins.iter().map(|(name, version)| format!("{name} {version}")))
}

/// uv holds the package to this version, and leaves no trace of that in the lock.
fn upgrade_flag((name, version): &(&str, &str)) -> String {
    format!("--upgrade-package={name}=={}", public_version(version))
}

/// Poetry has no such flag. It locks with the pins as a group, and then keeps those versions when the group is gone.
fn with_poetry_pins(
    folder: &Path,
    pins: &[(&str, &str)],
    lock: impl Fn() -> anyhow::Result<child::Outcome>,
) -> anyhow::Result<child::Outcome> {
    let file = folder.join("pyproject.toml");
    let manifest = fs_err::read_to_string(&file)?;
    let group: Table = pins.iter().map(|&(name, version)| (name.to_owned(), public_version(version).into())).collect();
    fs_err::write(&file, format!("{manifest}\n[tool.poetry.group.cudamend.dependencies]\n{group}"))?;
    let pinned = lock()?;
    fs_err::write(&file, manifest)?;
    if pinned.succeeded() { lock() } else { Ok(pinned) }
}
