//! Finding a Python environment and its `sys.path` from its files, as CPython's start-up does.

use std::io::ErrorKind;
use std::path::Path;

use cudamend_core::host::is_on_search_path;
use cudamend_core::{Host, HostPath, Os, Version, distinct};

use crate::facts::{Project, Python, PythonKind};

#[derive(Debug, thiserror::Error)]
pub enum PythonError {
    #[error("there is no Python at `{0}`; give an interpreter or an environment's folder")]
    NotFound(HostPath),
    #[error("`{0}` is not a CPython that cudamend can read: its standard library is not beside it")]
    NotPython(HostPath),
    #[error(
        "`{0}` is a script, which cudamend does not run: name the interpreter that it starts, its `sys.executable`"
    )]
    Wrapper(HostPath),
    #[error("`{0}` cannot be read by this user")]
    Unreadable(HostPath),
    #[error("`{0}` is Python {1}, and cudamend reads Python 3.5 and later")]
    TooOld(HostPath, Version),
    #[error("the environment `{0}` was made from a Python in `{1}` that is gone; make the environment again")]
    BaseGone(HostPath, HostPath),
}

pub struct Environment {
    pub python: Python,
    /// The program that really runs. On Windows a venv's own is only a launcher.
    pub program: HostPath,
    pub base_prefix: HostPath,
    pub stdlib: HostPath,
    /// The site-packages folders.
    pub sites: Vec<HostPath>,
    /// `sys.path`, less the standard library.
    pub search_path: Vec<HostPath>,
}

pub fn interpreter_in(host: &dyn Host, prefix: &HostPath) -> Option<HostPath> {
    let names: &[&str] = host.os().pick(&["bin/python", "bin/python3"], &["python.exe", "Scripts/python.exe"]);
    // A link that leads nowhere is still this environment's interpreter, and gets its own message.
    let is_listed =
        |path: &HostPath| host.is_file(&prefix.join("pyvenv.cfg")) && host.list(&path.folder()).contains(path);
    names.iter().map(|name| prefix.join(name)).find(|path| host.is_file(path) || is_listed(path))
}

/// The environment that the user named, or else the one that they most likely mean.
pub fn find(host: &dyn Host, named: Option<&HostPath>) -> Result<Option<Environment>, PythonError> {
    let Some(named) = named else {
        return match default_interpreter(host).map(|executable| read(host, &executable)) {
            // Windows has a `python.exe` that only opens its store, and old systems a Python 2.
            Some(Err(PythonError::NotPython(_) | PythonError::Wrapper(_) | PythonError::TooOld(..))) | None => Ok(None),
            Some(result) => result.map(Some),
        };
    };
    let path = host.absolute(named).tidied();
    let executable = match host.metadata(&path) {
        Some(metadata) if metadata.is_dir() => {
            interpreter_in(host, &path).or_else(|| interpreter_in(host, &path.join(".venv")))
        }
        Some(_) => Some(path),
        None => host
            .which(host.variables(), &named.to_string())
            .or_else(|| interpreter_in(host, &path.folder().folder()).filter(|found| *found == path)),
    };
    let absent = || match host.absolute(named).ancestors().find(|folder| is_forbidden(host, folder)) {
        Some(folder) => PythonError::Unreadable(folder.into()),
        None => PythonError::NotFound(named.clone()),
    };
    read(host, &executable.ok_or_else(absent)?).map(Some)
}

/// Elsewhere what cannot be read counts as absent, but an environment must not pass for an empty one.
fn is_forbidden(host: &dyn Host, folder: &Path) -> bool {
    let listing = host.locate(folder).map(|located| located.read_dir());
    listing.is_some_and(|listing| listing.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied))
}

/// conda activates `base` in every shell, which says little about what the user is working on.
fn is_conda_base(host: &dyn Host) -> bool {
    host.variables().text("CONDA_DEFAULT_ENV").as_deref() == Some("base")
}

/// The environment that the user has activated.
pub fn active_prefix(host: &dyn Host) -> Option<HostPath> {
    let variables = host.variables();
    let prefixes = [variables.path("VIRTUAL_ENV"), variables.path("CONDA_PREFIX").filter(|_| !is_conda_base(host))];
    prefixes.into_iter().flatten().find(|prefix| interpreter_in(host, &host.absolute(prefix)).is_some())
}

fn default_interpreter(host: &dyn Host) -> Option<HostPath> {
    let (variables, here) = (host.variables(), host.current_dir());
    let base = variables.path("CONDA_PREFIX").filter(|_| is_conda_base(host));
    let portable =
        [&here, &here.folder()].map(|folder| ["python_embeded", "python_embedded"].map(|name| folder.join(name)));
    let prefixes = active_prefix(host).into_iter().chain([here.join(".venv")]).chain(portable.concat()).chain(base);
    let on_path = || {
        host.os().pick(["python3", "python"], ["python", "python3"]).iter().find_map(|name| host.which(variables, name))
    };
    prefixes.filter_map(|prefix| interpreter_in(host, &host.absolute(&prefix))).next().or_else(on_path)
}

fn setting(config: &str, key: &str) -> Option<String> {
    let mut pairs = config.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim().to_owned())
}

pub fn read(host: &dyn Host, executable: &HostPath) -> Result<Environment, PythonError> {
    let executable = &unwrapped(host, executable);
    let venv = [executable.folder(), executable.folder().folder()];
    let venv = venv.into_iter().find_map(|prefix| Some((host.read_text(&prefix.join("pyvenv.cfg"))?, prefix)));
    let config = |key: &str| setting(&venv.as_ref()?.0, key);
    let home = config("home").and_then(|home| host.variables().split(home.as_ref()).into_iter().next());

    let real = host.real_path(executable);
    let program = match &home {
        Some(home) if host.os().is_windows() => Some(home.join("python.exe")),
        _ => real.clone(),
    };
    let declared = config("version_info").or_else(|| config("version")).and_then(|version| Version::leading(&version));
    let starts =
        host.variables().path("PYTHONHOME").into_iter().chain(program.iter().map(HostPath::folder)).chain(home.clone());
    let base = program
        .as_ref()
        .and_then(|program| starts.filter_map(|start| find_base(host, &start, program, declared.as_ref())).next());
    let (Some(program), Some((base_prefix, stdlib, series))) = (program, base) else {
        return Err(match venv.zip(home) {
            Some(((_, prefix), home)) => PythonError::BaseGone(prefix, home),
            None if host.is_file(executable) && is_wrapper(host, executable) => {
                PythonError::Wrapper(executable.clone())
            }
            None => PythonError::NotPython(executable.clone()),
        });
    };
    if series.series() < (3, 5) {
        return Err(PythonError::TooOld(executable.clone(), series));
    }

    let prefix = venv.as_ref().map_or(&base_prefix, |(_, prefix)| prefix).clone();
    let path_file =
        host.list_starting(&program.folder(), "python").into_iter().find(|file| file.name().ends_with("._pth"));
    let kind = match &venv {
        Some(_) if config("uv").is_some() => PythonKind::Uv,
        Some(_) => PythonKind::Venv,
        None if host.is_dir(&prefix.join("conda-meta")) => PythonKind::Conda,
        None if path_file.is_some() => PythonKind::Embedded,
        None if prefix.to_string().contains("WindowsApps") => PythonKind::MicrosoftStore,
        None if ["/", "/usr", "/usr/local"].map(HostPath::from).contains(&prefix) => PythonKind::System,
        None => PythonKind::Standalone,
    };

    let mut sites = if venv.is_some() { site_folders(host, &prefix, &stdlib) } else { Vec::new() };
    let base_sites = site_folders(host, &base_prefix, &stdlib);
    let user_site = user_site(host, &stdlib, &series, &base_prefix);
    // The Store's Python cannot write to its own folder, and installs for the user.
    let own_site = user_site
        .clone()
        .filter(|_| kind == PythonKind::MicrosoftStore)
        .or(sites.first().or(base_sites.first()).cloned());
    if venv.is_none() || config("include-system-site-packages").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    {
        sites.extend(user_site.into_iter().chain(base_sites));
    }

    if let Some(site) = own_site.as_ref().filter(|site| is_forbidden(host, site)) {
        return Err(PythonError::Unreadable(site.clone()));
    }

    let path_lines = path_file.and_then(|file| host.read_text(&file));
    let runs_hooks = path_lines.as_ref().is_none_or(|text| text.lines().any(|line| line.trim() == "import site"));
    let mut search_path = match &path_lines {
        Some(text) => listed_folders(host, &program.folder(), text),
        None => host.variables().paths("PYTHONPATH").iter().map(|folder| host.absolute(folder).tidied()).collect(),
    };
    sites.retain(|site| runs_hooks && host.is_dir(site));
    for site in &sites {
        search_path.push(site.clone());
        for file in host.list(site).iter().filter(|file| file.name().ends_with(".pth") && !file.name().starts_with('.'))
        {
            search_path.extend(listed_folders(host, site, &host.read_text(file).unwrap_or_default()));
        }
    }

    let include = host
        .os()
        .pick(host.list_starting(&base_prefix.join("include"), &stdlib.name()), vec![base_prefix.join("include")]);
    let patch_level = include.iter().find_map(|folder| host.read_text(&folder.join("patchlevel.h")));
    let exact = patch_level.as_ref().and_then(|text| Version::leading(super::defined(text, "PY_VERSION")?));
    let python = Python {
        executable: executable.clone(),
        version: exact.or(declared).unwrap_or(series),
        kind,
        project: project(host, &prefix),
        conda_program: conda_program(host, &prefix),
        site: own_site.unwrap_or_default(),
        prefix,
        runs_hooks,
        has_headers: include.iter().any(|folder| host.is_file(&folder.join("Python.h"))),
    };
    Ok(Environment { python, program, base_prefix, stdlib, sites: distinct(sites), search_path: distinct(search_path) })
}

/// pyenv's shims, module wrappers and the Store's aliases are not interpreters.
fn is_wrapper(host: &dyn Host, executable: &HostPath) -> bool {
    let mut start = [0; 2];
    let read = host.open(executable).is_some_and(|mut file| std::io::Read::read_exact(&mut file, &mut start).is_ok());
    (!read || start == *b"#!") && executable.name().to_ascii_lowercase().contains("python")
}

/// Only running a wrapper says which interpreter it starts. That is done for those that the user has put on `PATH`.
fn unwrapped(host: &dyn Host, executable: &HostPath) -> HostPath {
    let is_wrapper = is_wrapper(host, executable) && is_on_search_path(host, "PATH", &executable.folder());
    let question = ["-E", "-S", "-B", "-c", "import sys; print(sys.executable)"];
    let answer = is_wrapper.then(|| host.run(executable, &question)).flatten();
    let named = answer.and_then(|answer| answer.lines().next().map(HostPath::from));
    named.filter(|path| host.is_file(path)).unwrap_or_else(|| executable.clone())
}

/// The prefix, standard library and version of the installation at or above `start`.
fn find_base(
    host: &dyn Host,
    start: &HostPath,
    program: &HostPath,
    declared: Option<&Version>,
) -> Option<(HostPath, HostPath, Version)> {
    if host.os().is_windows() {
        let digits = host.list_starting(start, "python3").into_iter().find_map(|file| {
            file.name()
                .to_ascii_lowercase()
                .strip_prefix("python3")?
                .strip_suffix(".dll")?
                .trim_end_matches('t')
                .parse()
                .ok()
        });
        return Some((start.clone(), start.join("Lib"), Version::new(&[3, digits?])));
    }
    let name = program.name();
    let named =
        name.strip_prefix("python").map(|rest| Version::leading(rest).filter(|version| version.parts().len() > 1))?;
    let wanted = named.as_ref().or(declared).map(Version::series);
    let in_prefix = |prefix: HostPath| {
        let known =
            wanted.map(|(major, minor)| format!("python{major}.{minor}{}", if name.ends_with('t') { "t" } else { "" }));
        let folders = ["lib", "lib64"].into_iter().flat_map(|lib| match &known {
            Some(known) => vec![prefix.join(lib).join(known)],
            None => host.list_starting(&prefix.join(lib), "python"),
        });
        let with_version =
            folders.filter_map(|folder| Some((Version::leading(folder.name().strip_prefix("python")?)?, folder)));
        let has_landmark = |folder: &HostPath| ["os.py", "os.pyc"].iter().any(|name| host.is_file(&folder.join(name)));
        let (version, stdlib) =
            with_version.filter(|(_, folder)| has_landmark(folder)).max_by_key(|(version, _)| version.clone())?;
        Some((prefix, stdlib, version))
    };
    start.ancestors().take(2).find_map(|prefix| in_prefix(prefix.into()))
}

/// A prefix's site-packages, the one that installers write to first.
fn site_folders(host: &dyn Host, prefix: &HostPath, stdlib: &HostPath) -> Vec<HostPath> {
    if host.os().is_windows() {
        return vec![prefix.join("Lib/site-packages")];
    }
    let name = stdlib.name();
    let under = |base: &str, last: &str| prefix.join(format!("{base}/{name}/{last}"));
    if *prefix != "/usr".into() {
        // A venv's lib64 is mostly a link to lib.
        let (lib, lib64) = (under("lib", "site-packages"), under("lib64", "site-packages"));
        return if host.is_same_file(&lib, &lib64) { vec![lib] } else { vec![lib, lib64] };
    }
    if host.is_file(&HostPath::from("/etc/debian_version")) {
        return vec![
            under("local/lib", "dist-packages"),
            prefix.join("lib/python3/dist-packages"),
            under("lib", "dist-packages"),
        ];
    }
    let mut folders = ["local/lib64", "local/lib", "lib64", "lib"].map(|base| under(base, "site-packages")).to_vec();
    folders.sort_by_key(|folder| !host.is_dir(folder));
    folders
}

fn user_site(host: &dyn Host, stdlib: &HostPath, series: &Version, base_prefix: &HostPath) -> Option<HostPath> {
    let variables = host.variables();
    variables.path("PYTHONNOUSERSITE").is_none().then_some(())?;
    let chosen = variables.path("PYTHONUSERBASE");
    if host.os() == Os::Linux {
        return Some(
            chosen
                .or_else(|| Some(variables.home()?.join(".local")))?
                .join(format!("lib/{}/site-packages", stdlib.name())),
        );
    }
    // The Store's folders are NAME_VERSION_ARCH__PUBLISHER, and its data lies in NAME_PUBLISHER.
    let name = base_prefix.name();
    let store = name.split_once('_').zip(name.rsplit_once("__")).and_then(|((name, _), (_, publisher))| {
        Some(variables.path("LOCALAPPDATA")?.join(format!("Packages/{name}_{publisher}/LocalCache/local-packages")))
    });
    let base = chosen.or(store).or_else(|| Some(variables.path("APPDATA")?.join("Python")))?;
    Some(base.join(format!("Python{}{}/site-packages", series.major(), series.minor())))
}

/// The existing folders that the lines of a `.pth` or `._pth` file name.
fn listed_folders(host: &dyn Host, base: &HostPath, text: &str) -> Vec<HostPath> {
    let lines = text
        .lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty() && !line.starts_with('#') && !line.starts_with("import"));
    lines.map(|line| cudamend_core::formats::hook::resolve(base, line)).filter(|folder| host.is_dir(folder)).collect()
}

fn project(host: &dyn Host, prefix: &HostPath) -> Option<Project> {
    let in_project = |lock: &str| prefix.name() == ".venv" && host.is_file(&prefix.folder().join(lock));
    let under = |name: &str| prefix.folder().folder().name() == name;
    [
        (Project::Uv, in_project("uv.lock")),
        (Project::Poetry, in_project("poetry.lock") || under("pypoetry")),
        (Project::Pixi, under(".pixi")),
    ]
    .into_iter()
    .find_map(|(project, applies)| applies.then_some(project))
}

/// A machine that has only micromamba has no `conda` to run.
fn conda_program(host: &dyn Host, prefix: &HostPath) -> Option<String> {
    let history = host.read_text(&prefix.join("conda-meta/history"))?;
    let command = history.lines().rev().find_map(|line| line.strip_prefix("# cmd:"))?.split_whitespace().next()?;
    let name = command.rsplit(['/', '\\']).next()?.trim_end_matches(".exe");
    ["mamba", "micromamba"].contains(&name).then(|| name.to_owned())
}
