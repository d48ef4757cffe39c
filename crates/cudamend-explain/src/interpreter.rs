//! From a folder of packages that a log names to the interpreter that owns it.

use std::sync::LazyLock;

use cudamend_core::Os;
use regex::Regex;

use crate::pattern::built_in;
use crate::wording::is_plain;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Venv,
    Conda,
    /// An application's own copy of Python, as in a portable ComfyUI. Nothing activates it.
    Portable,
    /// An ordinary installation.
    Installed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interpreter {
    pub os: Os,
    pub kind: Kind,
    pub prefix: String,
    pub program: String,
    pub site: String,
}

fn matches(pattern: &LazyLock<Regex>, text: &str) -> bool {
    pattern.is_match(&text.replace('\\', "/"))
}

/// Environments that an installer makes for one build, and paths that the reporter has shortened.
static PASSING: LazyLock<Regex> = LazyLock::new(|| {
    built_in(r"(?i)pip-build-env|/builds-v\d|/archive-v\d|/temp/|^/tmp/(?:pip|tmp|build)|\.\.\.|/path/to/|/_MEI\d")
});
static CONDA: LazyLock<Regex> = LazyLock::new(|| {
    built_in(
        r"(?i)conda\d?(?:/|$)|miniforge|mambaforge|micromamba|/\.pixi/|/installer_files/env$|^[a-z]:.*/envs/[^/]+$",
    )
});
static VENV: LazyLock<Regex> = LazyLock::new(|| built_in(r"(?i)/[^/]*venv[^/]*$|virtualenvs/"));
static WINDOWS_INSTALLED: LazyLock<Regex> =
    LazyLock::new(|| built_in(r"(?i)/python3\d+(?:-\d+)?$|/pythoncore-[^/]+$|/versions/3[\d.]+$|/python/current$"));
static WINDOWS_PORTABLE: LazyLock<Regex> =
    LazyLock::new(|| built_in(r"(?i)/(?:[^/]*embed[^/]*|py(?:thon)?[\d._-]*(?:amd64)?|runtime)$"));

impl Interpreter {
    /// Whether a folder of packages may belong to an environment whose interpreter cannot be written into a line.
    pub fn is_withheld(site: &str) -> bool {
        !is_plain(site) || matches(&PASSING, site)
    }

    /// `None` where the folder does not say: a user's own site, a shared `dist-packages`, a build's passing one.
    pub fn owning(site: &str) -> Option<Self> {
        if Self::is_withheld(site) {
            return None;
        }
        if site.starts_with(['/', '~']) { Self::on_linux(site) } else { Self::on_windows(site) }
    }

    fn on_linux(site: &str) -> Option<Self> {
        let mut parts = site.strip_suffix("/site-packages")?.rsplitn(3, '/');
        let (python, lib, prefix) = (parts.next()?, parts.next()?, parts.next()?);
        let is_shared = matches!(prefix, "" | "~" | "/usr" | "/usr/local") || prefix.ends_with("/.local");
        if is_shared || !python.starts_with("python") || !lib.starts_with("lib") {
            return None;
        }
        let kind = if matches(&CONDA, prefix) && !matches(&VENV, prefix) { Kind::Conda } else { Kind::Venv };
        let (program, prefix, site) = (format!("{prefix}/bin/python"), prefix.to_owned(), site.to_owned());
        Some(Self { os: Os::Linux, kind, prefix, program, site })
    }

    fn on_windows(site: &str) -> Option<Self> {
        // A quoted message doubles the backslashes, and Markdown drops the one before a dot.
        let site = site.split(['\\', '/']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(r"\");
        let site = site.replace(".venv\\", r"\.venv\").replace(r"\\", r"\");
        let mut parts = site.rsplitn(3, '\\');
        let (_, lib, prefix) = (parts.next()?, parts.next()?, parts.next()?);
        let kind = match () {
            () if !lib.eq_ignore_ascii_case("lib") || prefix.contains("WindowsApps") => return None,
            () if matches(&VENV, prefix) => Kind::Venv,
            () if matches(&CONDA, prefix) => Kind::Conda,
            () if matches(&WINDOWS_INSTALLED, prefix) => Kind::Installed,
            () if matches(&WINDOWS_PORTABLE, prefix) => Kind::Portable,
            () if prefix.rsplit('\\').next()?.to_lowercase().contains("env") => Kind::Venv,
            // A venv has its program in `Scripts` and any other Python at its top, and the name does not say which.
            () => return None,
        };
        let program = format!(r"{prefix}\{}python.exe", if kind == Kind::Venv { r"Scripts\" } else { "" });
        Some(Self { os: Os::Windows, kind, prefix: prefix.to_owned(), program, site: site.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_gives_its_interpreter() {
        for (site, expected) in [
            (r"D:\App\python_embeded\Lib\site-packages", Some((Kind::Portable, r"D:\App\python_embeded\python.exe"))),
            (
                r"C:\\my app\\system\\python\\lib\\site-packages",
                Some((Kind::Portable, r"C:\my app\system\python\python.exe")),
            ),
            (r"C:\app\env\lib\site-packages", Some((Kind::Venv, r"C:\app\env\Scripts\python.exe"))),
            (r"C:\app.venv\Lib\site-packages", Some((Kind::Venv, r"C:\app\.venv\Scripts\python.exe"))),
            (r"C:\u\.conda\envs\nlp\lib\site-packages", Some((Kind::Conda, r"C:\u\.conda\envs\nlp\python.exe"))),
            ("C:/Python311/Lib/site-packages", Some((Kind::Installed, r"C:\Python311\python.exe"))),
            ("/opt/conda/lib/python3.11/site-packages", Some((Kind::Conda, "/opt/conda/bin/python"))),
            ("~/app/.venv/lib64/python3.12/site-packages", Some((Kind::Venv, "~/app/.venv/bin/python"))),
            (r"C:\u\AppData\Roaming\Python\Python310\site-packages", None),
            ("/home/u/.local/lib/python3.10/site-packages", None),
            ("/usr/local/lib/python3.12/dist-packages", None),
            ("/tmp/pip-build-env-x/overlay/lib/python3.12/site-packages", None),
            ("/v/$(reboot)/lib/python3.12/site-packages", None),
        ] {
            let found = Interpreter::owning(site);
            assert_eq!(found.as_ref().map(|found| (found.kind, found.program.as_str())), expected, "{site}");
        }
    }
}
