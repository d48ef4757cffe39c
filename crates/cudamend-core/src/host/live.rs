//! The machine that cudamend runs on.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{Host, StoredPath, driver, is_on_search_path, may_come_with_project};
use crate::{HostPath, Os, Platform, Variables, child};

/// How long a compiler or an interpreter may take to say what it is.
const QUESTION_LIMIT: Duration = Duration::from_secs(20);

/// Holds `{name: [value set, value before]}`, so that a child does not take the start-up hook's values for the user's.
const MARK_VARIABLE: &str = "CUDAMEND_SET";

/// Takes back what a hook in a parent process has set.
fn restore_marked(variables: &mut Variables) {
    let marks = variables.text(MARK_VARIABLE).unwrap_or_default();
    let marks: BTreeMap<String, (Option<String>, Option<String>)> = serde_json::from_str(&marks).unwrap_or_default();
    variables.remove(MARK_VARIABLE);
    for (name, (set, before)) in marks {
        match before {
            _ if variables.text(&name) != set => {}
            Some(before) => variables.set(&name, before),
            None => variables.remove(&name),
        }
    }
}

#[derive(Clone)]
pub struct LiveHost {
    variables: Variables,
    current_dir: HostPath,
}

impl LiveHost {
    /// The machine as this process sees it.
    pub fn current() -> Self {
        Self::new(Variables::new(Os::CURRENT, std::env::vars_os()), std::env::current_dir().unwrap_or_default())
    }

    fn new(mut variables: Variables, current_dir: PathBuf) -> Self {
        restore_marked(&mut variables);
        Self { variables, current_dir: current_dir.into() }
    }

    /// The machine as another process saw it at its start, and the program that the process runs.
    #[cfg(unix)]
    pub fn of_process(pid: u32) -> io::Result<(Self, HostPath)> {
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;

        let process = PathBuf::from(format!("/proc/{pid}"));
        let environment = fs_err::read(process.join("environ"))?;
        let pairs = environment.split(|&byte| byte == 0).filter_map(|pair| {
            let equals = pair.iter().position(|&byte| byte == b'=')?;
            Some((OsStr::from_bytes(&pair[..equals]), OsStr::from_bytes(&pair[equals + 1..])))
        });
        let host = Self::new(Variables::new(Os::Linux, pairs), fs_err::read_link(process.join("cwd"))?);

        // A venv's python is a link, so `exe` names the base interpreter; the first word still names the venv.
        let executable = HostPath::from(fs_err::read_link(process.join("exe"))?);
        let words = fs_err::read(process.join("cmdline"))?;
        let first = HostPath::from(OsStr::from_bytes(words.split(|&byte| byte == 0).next().unwrap_or_default()));
        let named = if first.components().count() > 1 {
            Some(host.absolute(&first))
        } else {
            host.which(&host.variables, &first.name())
        };
        let program = named.filter(|named| host.is_same_file(named, &executable)).unwrap_or(executable);
        Ok((host, program))
    }

    #[cfg(not(unix))]
    pub fn of_process(_pid: u32) -> io::Result<(Self, HostPath)> {
        let advice = "only Linux shows another process's variables; run cudamend from inside that program instead";
        Err(io::Error::new(io::ErrorKind::Unsupported, advice))
    }

    /// Where cudamend was started from a notebook's cell: the machine as the kernel sees it, and its interpreter.
    pub fn of_notebook_kernel() -> Option<(Self, HostPath)> {
        const KERNELS: [&str; 4] = ["ipykernel", "spyder_kernels", "colab_kernel_launcher", "xpython_launcher"];
        let parent = |process: &String| {
            let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
            Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
        };
        let is_kernel = |process: &String| {
            let line = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
            let line = String::from_utf8_lossy(&line);
            let mut modules = line.split('\0').skip_while(|word| *word != "-m").skip(1).take(1);
            modules.any(|module| KERNELS.iter().any(|kernel| module.starts_with(kernel)))
        };
        // A shell, and perhaps `uvx`, stand between.
        let kernel = std::iter::successors(Some("self".to_owned()), parent).skip(1).take(4).find(is_kernel)?;
        let (at_start, python) = Self::of_process(kernel.parse().ok()?).ok()?;
        // `%env` reaches us and the frameworks, but not the loader, which read its variables when the kernel started.
        let mut host = Self::current();
        for name in ["LD_LIBRARY_PATH", "LD_PRELOAD"] {
            match at_start.variables.raw(name) {
                Some(value) => host.variables.set(name, value),
                None => host.variables.remove(name),
            }
        }
        Some((host, python))
    }

    pub fn set_variable(&mut self, name: &str, value: &Path) {
        self.variables.set(name, value);
    }

    /// A command that starts with this host's variables and in its folder.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter());
        if self.current_dir.is_dir() {
            command.current_dir(&self.current_dir);
        }
        command
    }
}

impl Host for LiveHost {
    fn platform(&self) -> Platform {
        Platform::CURRENT
    }

    fn variables(&self) -> &Variables {
        &self.variables
    }

    fn current_dir(&self) -> HostPath {
        self.current_dir.clone()
    }

    fn locate(&self, path: &Path) -> Option<PathBuf> {
        Some(if path.is_absolute() { path.to_owned() } else { Path::join(&self.current_dir, path) })
    }

    fn real_path(&self, path: &Path) -> Option<HostPath> {
        dunce::canonicalize(self.locate(path)?).ok().map(HostPath::from)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn run(&self, program: &Path, arguments: &[&str]) -> Option<String> {
        if may_come_with_project(self, program) {
            tracing::debug!("not running {}, which may have come with a project", program.display());
            return None;
        }
        let outcome = child::run(self.command(program).args(arguments), QUESTION_LIMIT).ok()?;
        outcome.succeeded().then(|| outcome.stdout + &outcome.stderr)
    }

    fn probe_driver(&self, libraries: &driver::Libraries) -> Option<driver::Probe> {
        let cudamend = std::env::current_exe().ok()?;
        // Opening a library runs its code, and an environment's hook or interpreter can lead to any file.
        let is_trusted = |file: &HostPath| {
            is_on_search_path(self, "LD_LIBRARY_PATH", &file.folder()) || !may_come_with_project(self, file)
        };
        let [cuda, nvml] = [&libraries.cuda, &libraries.nvml].map(|file| file.clone().filter(is_trusted));
        Some(driver::ask_children(|| self.command(&cudamend), &driver::Libraries { cuda, nvml }))
    }

    #[cfg(windows)]
    fn stored_path(&self) -> Option<StoredPath> {
        let read = |root: &windows_registry::Key, key: &str| root.open(key).and_then(|key| key.get_string("Path"));
        let machine =
            read(windows_registry::LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment");
        Some(StoredPath {
            machine: machine.ok()?,
            user: read(windows_registry::CURRENT_USER, "Environment").unwrap_or_default(),
        })
    }

    #[cfg(not(windows))]
    fn stored_path(&self) -> Option<StoredPath> {
        None
    }
}
