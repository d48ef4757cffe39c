//! Running uv. It is always started in a folder of ours, so no setting and no interpreter of a project counts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cudamend_core::formats::hook::DISABLE_VARIABLE;
use cudamend_core::requirement::normalised;
use cudamend_core::{Variables, child, without_secrets};
use tempfile::TempDir;

use crate::lock::preferring;
use crate::request::{MANIFEST, REQUIREMENTS};
use crate::{
    Conflict, Index, IndexRole, InstallerError, Preference, ResolveRequest, ResolvedPackage, ResolvedSet, installed,
};

/// Enough for several gigabytes on a slow line. uv notices a stalled connection by itself.
const TIME_LIMIT: Duration = Duration::from_secs(6 * 3600);
const LOCK: &str = "pylock.toml";
const LINES_SHOWN: usize = 30;

/// Variables that would change what is chosen, or where it goes.
const OVERRULED: [&str; 10] = [
    "UV_TORCH_BACKEND",
    "UV_COMPILE_BYTECODE",
    "UV_PYTHON",
    "UV_PROJECT",
    "UV_WORKING_DIR",
    "UV_NO_CONFIG",
    "UV_NO_SOURCES",
    "UV_NO_VERIFY_HASHES",
    "FORCE_COLOR",
    "CLICOLOR_FORCE",
];

#[derive(Clone)]
pub struct Uv {
    program: PathBuf,
    /// The interpreter that uv is given for resolving. It belongs to no project.
    python: PathBuf,
    variables: Variables,
    offline: bool,
    /// Stands in for the cache of a user who keeps none, since sources are read where uv has unpacked them.
    _cache: Option<std::sync::Arc<TempDir>>,
}

pub enum Answer {
    Resolved(ResolvedSet),
    NoSolution(Conflict),
    /// Only a build would give the metadata of the sources in these folders.
    NeedsMetadata(Vec<PathBuf>),
    /// An index gives no upload times for these packages, so the date hid them.
    Undatable(BTreeSet<String>),
}

/// One run of uv, with the folder that holds its request.
struct Run {
    folder: TempDir,
    command: Command,
}

impl Run {
    /// Keeps any build from running. The sources are then found with [`Self::sources`].
    fn stop_builds(&mut self) -> std::io::Result<()> {
        let (hook, notes) = (self.folder.path().join("hook"), self.folder.path().join("sources"));
        [&hook, &notes].into_iter().try_for_each(fs_err::create_dir)?;
        fs_err::write(hook.join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
        self.command.env("PYTHONPATH", hook).env("CUDAMEND_SOURCES", notes).env("PYTHONDONTWRITEBYTECODE", "1");
        // With a setting of our own, uv finds no earlier build in its cache, so the answer does not depend on that.
        self.command.args(["--no-build-isolation", "--config-setting", "cudamend=source"]);
        Ok(())
    }

    fn sources(&self) -> Vec<PathBuf> {
        let notes = self.folder.path().join("sources").read_dir().into_iter().flatten().flatten();
        let folders = notes.filter_map(|note| std::fs::read_to_string(note.path()).ok());
        Vec::from_iter(folders.filter(|folder| !folder.is_empty()).map(PathBuf::from).collect::<BTreeSet<_>>())
    }

    fn finish(&mut self) -> std::io::Result<child::Outcome> {
        child::run(&mut self.command, TIME_LIMIT)
    }
}

fn failure(outcome: &child::Outcome) -> InstallerError {
    let lines = outcome.last_lines(LINES_SHOWN);
    let is_noise = |line: &&str| ["Using ", "Resolved ", "hint: Build fail"].iter().any(|it| line.starts_with(it));
    let output = lines.lines().filter(|line| !is_noise(line)).collect::<Vec<_>>().join("\n");
    InstallerError::Failed { program: "uv", output: without_secrets(&output).into_owned() }
}

/// The packages in uv's warnings about files that have no upload time.
fn undatable(output: &str) -> BTreeSet<String> {
    let files = output.lines().filter(|line| line.contains("is missing an upload date"));
    let package = |file: &str| {
        let starts_version = |(at, _): &(usize, &str)| file[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        Some(normalised(&file[..file.match_indices('-').find(starts_version)?.0]))
    };
    files.filter_map(|line| package(line.split('`').nth(1)?)).collect()
}

impl Uv {
    /// The interpreter that uv is run with.
    pub fn python(&self) -> &Path {
        &self.python
    }

    pub(crate) fn new(
        program: PathBuf,
        python: &Path,
        mut variables: Variables,
        offline: bool,
    ) -> std::io::Result<Self> {
        OVERRULED.iter().for_each(|name| variables.remove(name));
        for (name, value) in [(DISABLE_VARIABLE, "1"), ("NO_COLOR", "1"), ("UV_NO_WRAP", "1")] {
            variables.set(name, value);
        }
        variables.set("UV_PYTHON_DOWNLOADS", "never");
        // Links into uv's cache would break when that is cleaned.
        if variables.text("UV_LINK_MODE").as_deref() == Some("symlink") {
            variables.set("UV_LINK_MODE", "copy");
        }
        let cache = variables.text("UV_NO_CACHE").map(|_| tempfile::tempdir()).transpose()?;
        if let Some(cache) = &cache {
            variables.remove("UV_NO_CACHE");
            variables.set("UV_CACHE_DIR", cache.path());
        }
        Ok(Self { program, python: python.to_owned(), variables, offline, _cache: cache.map(Into::into) })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    fn start(&self, request: &ResolveRequest, action: &str, python: &Path) -> std::io::Result<Run> {
        let (folder, mut variables) = (tempfile::tempdir()?, self.variables.clone());
        request.write(folder.path(), &mut variables)?;
        let mut command = Command::new(&self.program);
        command.env_clear().envs(variables.iter()).current_dir(folder.path());
        command.args(["pip", action, "--python"]).arg(python);
        command.args(self.offline.then_some("--offline")).args(request.no_index.then_some("--no-index"));
        Ok(Run { folder, command })
    }

    /// Builds nothing, and so runs no package's code.
    pub fn resolve(&self, request: &ResolveRequest) -> Result<Answer, InstallerError> {
        let mut request = request.clone();
        if !request.installed.is_empty() {
            request.indexes.push(Index { url: installed::FOLDER.to_owned(), name: None, role: IndexRole::Links });
        }
        let mut run = self.start(&request, "compile", &self.python)?;
        installed::write_wheels(&request.installed, &run.folder.path().join(installed::FOLDER))?;
        run.stop_builds()?;
        let (command, lock) = (&mut run.command, run.folder.path().join(LOCK));
        command.args([MANIFEST, REQUIREMENTS, "--no-header", "--output-file", LOCK]);
        // A series stands for its last patch, which meets a requirement such as `>=3.9.2`.
        let patch = if request.python.parts().len() > 2 { "" } else { ".99" };
        command.arg(format!("--python-version={}{patch}", request.python));
        command.arg(format!("--python-platform={}", request.target()));
        command.args(request.only_binary.iter().map(|name| format!("--only-binary={name}")));
        command.args(request.no_binary.iter().map(|name| format!("--no-binary={name}")));
        command.args((!request.with_dependencies).then_some("--no-deps"));
        match &request.preference {
            Preference::Newest => {}
            Preference::Oldest => drop(command.arg("--resolution=lowest")),
            Preference::Versions(versions) => fs_err::write(&lock, preferring(versions))?,
        }

        let outcome = run.finish()?;
        let (hidden, sources) = (undatable(&outcome.stderr), run.sources());
        if request.as_of.is_some() && hidden.iter().any(|name| request.package_dates.get(name) != Some(&None)) {
            Ok(Answer::Undatable(hidden))
        } else if outcome.succeeded() {
            Ok(Answer::Resolved(ResolvedSet::parse(&fs_err::read_to_string(lock)?, run.folder.path())?))
        } else if !sources.is_empty() {
            Ok(Answer::NeedsMetadata(sources))
        } else if outcome.stderr.contains("No solution found") {
            Ok(Answer::NoSolution(Conflict::new(&without_secrets(&outcome.stderr))))
        } else {
            Err(failure(&outcome))
        }
    }

    /// An installation under `prefix` of `packages`, or else of `request`'s own requirements, without dependencies.
    fn installation(
        &self,
        request: &ResolveRequest,
        packages: &[&ResolvedPackage],
        python: &Path,
        prefix: &Path,
    ) -> std::io::Result<Run> {
        // These would reach the requirements of a build.
        let (constraints, overrides, excluded) = Default::default();
        let mut own = ResolveRequest { constraints, overrides, excluded, ..request.clone() };
        own.settings.remove("exclude-dependencies");
        // uv finds a release in its cache only by name, so a lock's addresses are the last resort.
        let lines = packages.iter().map(|package| request.line_for(package)).collect::<Option<Vec<_>>>();
        if !packages.is_empty() {
            own.requirements = lines.clone().unwrap_or_default();
            own.package_dates.extend(packages.iter().map(|package| (package.name.clone(), None)));
        }
        let mut run = self.start(&own, "install", python)?;
        run.command.args(["--no-deps", "--no-compile-bytecode", "--prefix"]).arg(std::path::absolute(prefix)?);
        run.command.args(request.no_binary.iter().map(|name| format!("--no-binary={name}")));
        match lines {
            None => {
                fs_err::write(run.folder.path().join(LOCK), ResolvedSet::lock_of(packages.iter().copied()))?;
                run.command.args(["--preview-features", "pylock", "--requirements", LOCK])
            }
            Some(_) if packages.iter().any(|package| request.is_bound(&package.name)) => {
                run.command.args(["--requirements", REQUIREMENTS, "--requirements", MANIFEST])
            }
            Some(_) => run.command.args(["--no-sources", "--requirements", REQUIREMENTS]),
        };
        Ok(run)
    }

    /// Installs `packages` under `prefix`, for the interpreter `python`. With no packages, it installs the requirements
    /// of `request` instead, without their dependencies. Sources are built, with tools of the request's date.
    pub fn stage(
        &self,
        request: &ResolveRequest,
        packages: &[&ResolvedPackage],
        python: &Path,
        prefix: &Path,
    ) -> Result<PathBuf, InstallerError> {
        let (by_name, by_lock): (Vec<_>, Vec<_>) = packages.iter().partition(|it| request.line_for(it).is_some());
        let groups =
            if by_name.is_empty() || by_lock.is_empty() { vec![packages] } else { vec![&by_name[..], &by_lock] };
        for group in groups {
            let outcome = self.installation(request, group, python, prefix)?.finish()?;
            outcome.succeeded().then_some(()).ok_or_else(|| failure(&outcome))?;
        }
        let output = "it installed nothing".to_owned();
        cudamend_store::site_under(prefix).ok_or(InstallerError::Failed { program: "uv", output })
    }

    /// Has the source of `package`, or else of the request's one requirement, fetched and checked against its hash.
    /// Gives its folder in uv's cache, which must only be read. Nothing is built.
    pub fn fetch_source(
        &self,
        request: &ResolveRequest,
        package: Option<&ResolvedPackage>,
    ) -> Result<PathBuf, InstallerError> {
        let prefix = tempfile::tempdir()?;
        let mut run = self.installation(request, package.as_slice(), &self.python, prefix.path())?;
        run.stop_builds()?;
        run.command.arg(format!("--python-version={}.{}.99", request.python.major(), request.python.minor()));
        let outcome = run.finish()?;
        run.sources().pop().ok_or_else(|| failure(&outcome))
    }
}
