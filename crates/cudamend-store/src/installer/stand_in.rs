//! An installer for dry runs, which runs nothing that a project may have brought: not its environment's interpreter,
//! `.pth` files or pip, and no program that its settings name. A scratch environment with copies of the packages'
//! metadata stands in for the real one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cudamend_core::host::{LiveHost, may_come_with_project};
use cudamend_core::{Host, HostPath, Version};

use super::{Installer, Tool, ask, find_pip, find_uv};

/// Settings by which a project could have uv or Poetry run a program of its own, or get past the guard against builds.
pub const UNSAFE_SETTINGS: [&str; 7] = [
    "extra-build-variables",
    "extra-build-dependencies",
    "cache-dir",
    "python-install-mirror",
    "pypy-install-mirror",
    "python-downloads-json-url",
    "requires-plugins",
];

/// The environment that is stood in for, as its files describe it.
pub struct Original<'a> {
    pub executable: &'a Path,
    pub prefix: &'a Path,
    /// The installation that it was made from.
    pub base_prefix: &'a Path,
    pub version: &'a Version,
    pub sites: &'a [HostPath],
    pub prefers_uv: bool,
}

fn has_unsafe_settings(folder: &Path) -> bool {
    let read = |name: &str| Some(toml::Value::Table(std::fs::read_to_string(folder.join(name)).ok()?.parse().ok()?));
    let of_pyproject = read("pyproject.toml").and_then(|manifest| Some(manifest.get("tool")?.get("uv")?.clone()));
    let is_unsafe = |table: &toml::Value| UNSAFE_SETTINGS.iter().any(|name| table.get(name).is_some());
    of_pyproject.into_iter().chain(read("uv.toml")).any(|uv| is_unsafe(&uv) || uv.get("pip").is_some_and(is_unsafe))
}

/// The host without the search paths that lead into a project.
fn outside_projects(host: &LiveHost, original: &Original) -> Option<LiveHost> {
    let is_safe = |folder: &HostPath| {
        let is_of_environment = folder.starts_with(original.prefix) && may_come_with_project(host, original.executable);
        folder.is_absolute() && !is_of_environment && !may_come_with_project(host, &folder.join("program"))
    };
    let mut outside = host.clone();
    for name in ["PATH", "PYTHONPATH"] {
        let folders = host.variables().paths(name).into_iter().filter(is_safe).map(|folder| folder.to_path_buf());
        outside.set_variable(name, Path::new(&std::env::join_paths(folders).ok()?));
    }
    Some(outside)
}

fn copy_metadata(sites: &[HostPath], into: &Path) -> std::io::Result<()> {
    let is_metadata = |path: &PathBuf| path.extension().is_some_and(|end| end == "dist-info" || end == "egg-info");
    let entries = sites.iter().flat_map(|site| site.read_dir()).flatten().flatten();
    for folder in entries.map(|entry| entry.path()).filter(is_metadata) {
        let copy = into.join(folder.file_name().unwrap_or_default());
        for name in ["METADATA", "PKG-INFO", "WHEEL", "INSTALLER", "direct_url.json", "requires.txt"] {
            if folder.join(name).is_file() && !copy.join(name).exists() {
                fs_err::create_dir_all(&copy)?;
                fs_err::copy(folder.join(name), copy.join(name))?;
            }
        }
    }
    Ok(())
}

/// The environment's own settings for pip, but for `python`, which names a program.
fn copy_pip_settings(from: &Path, into: &Path) -> std::io::Result<()> {
    for name in ["pip.conf", "pip.ini"].into_iter().filter(|name| from.join(name).is_file()) {
        let is_safe = |line: &&str| !line.trim_start_matches([' ', '\t', '-']).to_lowercase().starts_with("python");
        let text = String::from_utf8_lossy(&fs_err::read(from.join(name))?).into_owned();
        fs_err::write(into.join(name), text.split(['\n', '\r']).filter(is_safe).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(())
}

impl Installer {
    /// It answers questions about `original`, and must not install anything into it.
    pub fn for_dry_run(host: &LiveHost, original: &Original) -> Option<Self> {
        let (outside, scratch) = (outside_projects(host, original)?, tempfile::tempdir().ok()?);
        let installer = match may_come_with_project(host, original.executable) {
            true => Self::in_stand_in(&outside, original, &scratch.path().join("environment"))?,
            false => Self::find(&outside, Some(original.executable), original.prefers_uv)?,
        };
        let is_unsafe = host.current_dir().ancestors().any(has_unsafe_settings);
        let folder = if is_unsafe { Some(scratch.path().to_owned()) } else { installer.folder.clone() };
        Some(Self { folder, _scratch: Some(Arc::new(scratch)), ..installer })
    }

    fn in_stand_in(host: &LiveHost, original: &Original, prefix: &Path) -> Option<Self> {
        let (os, (major, minor)) = (host.os(), original.version.series());
        let name = format!("python{major}.{minor}");
        let own_base = original.base_prefix.join(os.pick(format!("bin/{name}"), "python.exe".to_owned()));
        let on_path = |name: &str| host.which(host.variables(), name).map(|path| path.to_path_buf());
        let make = |base: &PathBuf| {
            let is_safe = base.is_file() && !may_come_with_project(host, base);
            is_safe.then(|| ask(host, base, &["-I", "-m", "venv", "--without-pip", prefix.to_str()?]))?
        };
        let is_same_series = [own_base].into_iter().chain(on_path(&name)).any(|base| make(&base).is_some());
        if !is_same_series {
            ["python3", "python"].into_iter().filter_map(on_path).find_map(|base| make(&base))?;
        }
        let python = prefix.join(os.pick("bin/python", "Scripts/python.exe"));
        let site = ask(host, &python, &["-I", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"])?;
        copy_metadata(original.sites, Path::new(site.trim_end())).ok()?;
        copy_pip_settings(original.prefix, prefix).ok()?;

        // Only uv can resolve for another Python than the one that it is given.
        let series = (!is_same_series).then(|| format!("{major}.{minor}"));
        let uv = || Some(Tool::Uv { program: find_uv(host)?, python: Some(python.clone()), series: series.clone() });
        let pip = || find_pip(host, python.clone()).filter(|_| is_same_series);
        let has_pip = !original.prefers_uv && original.sites.iter().any(|site| site.join("pip").is_dir());
        Some(Self::with_tool(host, if has_pip { pip().or_else(uv) } else { uv().or_else(pip) }?))
    }
}
