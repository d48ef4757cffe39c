//! The Pythons on this machine from which an environment can be made.

use std::path::Path;

use cudamend_core::host::LiveHost;
use cudamend_core::{Host, HostPath, Version, child};
use cudamend_inventory::facts::{Python, PythonKind};
use cudamend_inventory::read::python::{self, Environment};

/// A Python that was compiled on a machine without their headers lacks these, and much fails at its import.
const OPTIONAL_MODULES: [&str; 5] = ["_bz2", "_ctypes", "_lzma", "_sqlite3", "_ssl"];

/// The installation that an interpreter belongs to, unless the project holds it.
fn base_of(host: &LiveHost, interpreter: &HostPath, project: &Path) -> Option<Environment> {
    let is_projects = |path: &Path| {
        let project = std::fs::canonicalize(project).unwrap_or_default();
        // A project in the home folder does not own the Pythons that are installed there.
        let is_home = host.variables().home().is_some_and(|home| home.starts_with(&project));
        !is_home && path.parent().and_then(|it| it.canonicalize().ok()).is_some_and(|it| it.starts_with(&project))
    };
    let program = Some(interpreter).filter(|it| !is_projects(it)).and_then(|it| python::read(host, it).ok())?.program;
    let base = python::read(host, &program).ok().filter(|_| !is_projects(&program))?;
    (base.python.kind != PythonKind::Embedded).then_some(base)
}

fn on_path<'a>(host: &'a LiveHost, name: &str) -> impl Iterator<Item = HostPath> + 'a {
    let file = host.os().program(name);
    let files = host.variables().paths("PATH").into_iter().map(move |folder| host.absolute(&folder).join(&file));
    files.filter(|file| host.is_file(file))
}

/// The Python that the user gets by typing its name.
pub fn usual(host: &LiveHost, project: &Path) -> Option<Python> {
    let names = host.os().pick(["python3", "python"], ["python", "python3"]);
    names.iter().flat_map(|name| on_path(host, name)).find_map(|it| Some(base_of(host, &it, project)?.python))
}

fn ask(host: &LiveHost, program: &str, arguments: &[&str]) -> Option<HostPath> {
    let mut command = host.command(&host.which(host.variables(), program)?);
    let command = command.args(arguments).current_dir(std::env::temp_dir());
    let outcome = child::run(command, std::time::Duration::from_secs(60)).ok().filter(child::Outcome::succeeded)?;
    outcome.stdout.lines().next().map(HostPath::from)
}

fn of_pyenv(host: &LiveHost, series: &str) -> Vec<HostPath> {
    let variables = host.variables();
    let root = variables.path("PYENV_ROOT").or_else(|| Some(variables.home()?.join(".pyenv"))).unwrap_or_default();
    let is_whole = |folder: &HostPath| {
        let modules = folder.join(format!("lib/python{series}/lib-dynload"));
        OPTIONAL_MODULES.iter().all(|name| !host.list_starting(&modules, &format!("{name}.")).is_empty())
    };
    let folders = host.list_starting(&root.join("versions"), &format!("{series}."));
    folders.into_iter().rev().filter(is_whole).map(|folder| folder.join("bin/python")).collect()
}

/// A Python of this series, with its headers if `must_compile`.
pub fn of_series(host: &LiveHost, series: &Version, must_compile: bool, project: &Path) -> Option<Python> {
    let name = series.to_string();
    let suits = |python: &Python| python.version.starts_with(series) && (python.has_headers || !must_compile);
    let read = |interpreter: HostPath| Some(base_of(host, &interpreter, project)?.python).filter(suits);
    let of_uv = || ask(host, "uv", &["python", "find", "--system", "--no-config", "--no-python-downloads", &name]);
    let of_launcher = || ask(host, "py", &[&format!("-{name}"), "-c", "import sys; print(sys.executable)"]);
    (usual(host, project).filter(suits))
        .or_else(|| of_pyenv(host, &name).into_iter().chain(on_path(host, &format!("python{name}"))).find_map(read))
        .or_else(|| read(of_uv()?))
        .or_else(|| read(of_launcher()?))
}

/// The series of a virtual environment's Python, from its settings alone.
pub fn of_environment(prefix: &Path) -> Option<Version> {
    let settings = std::fs::read_to_string(Some(prefix.join("pyvenv.cfg")).filter(|file| file.is_file())?).ok()?;
    let pairs = settings.lines().filter_map(|line| line.split_once('='));
    let mut versions = pairs.filter(|(key, _)| key.trim().starts_with("version"));
    Some(Version::new(&[3, Version::leading(versions.next()?.1.trim())?.minor()]))
}

/// Any Python, for uv to resolve with.
pub fn any(host: &LiveHost, project: &Path) -> Option<Python> {
    let of_uv = || ask(host, "uv", &["python", "find", "--system", "--no-config", "--no-python-downloads"]);
    let of_launcher = || ask(host, "py", &["-3", "-c", "import sys; print(sys.executable)"]);
    usual(host, project).or_else(|| Some(base_of(host, &of_uv().or_else(of_launcher)?, project)?.python))
}
