//! The flags that say what to judge: which environment, for what, and on which machine.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use cudamend_core::host::driver::Gpu;
use cudamend_core::host::{ImageHost, LiveHost};
use cudamend_core::{Host, HostPath, Purpose, Version, cuda, gpus, listed};
use cudamend_inventory::facts::{Facts, Python};
use cudamend_inventory::read::python;
use cudamend_packages::{Subject, gather};

#[derive(clap::Args)]
pub struct Environment {
    /// An interpreter or an environment's folder [default: the active environment, else .venv, else Python on PATH]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// Take the interpreter and the variables of a running process, such as an IDE or a notebook's kernel
    #[arg(long)]
    pub pid: Option<u32>,
}

impl Environment {
    /// This machine as the chosen process sees it, and what to judge on it.
    pub fn open(&self) -> anyhow::Result<(LiveHost, Subject)> {
        let named = self.python.clone().map(HostPath::from);
        let Some(pid) = self.pid else {
            let kernel = if named.is_none() { crate::kernel::find() } else { None };
            let (host, python) =
                kernel.map_or_else(|| (LiveHost::current(), named), |(host, python)| (host, Some(python)));
            return Ok((host, Subject { python, ..Subject::default() }));
        };
        let (host, program) = LiveHost::of_process(pid).with_context(|| format!("cannot read process {pid}"))?;
        // The process has a current folder of its own.
        let named = named.map(|path| if path.exists() { LiveHost::current().absolute(&path) } else { path });
        let subject = match named.or_else(|| program.name().starts_with("python").then(|| program.clone())) {
            Some(python) => Subject { python: Some(python), ..Subject::default() },
            None => Subject { binary: Some(program), ..Subject::default() },
        };
        Ok((host, subject))
    }

    /// The environment alone, for commands that judge nothing.
    pub fn find(&self) -> anyhow::Result<Option<Python>> {
        let (host, subject) = self.open()?;
        Ok(python::find(&host, subject.python.as_ref())?.map(|environment| environment.python))
    }

    pub fn require(&self) -> anyhow::Result<Python> {
        self.find()?.context("no Python environment was found: name one with --python")
    }
}

#[derive(clap::Args)]
pub struct Hardware {
    /// Judge for this GPU, such as "RTX 4090", A100 or sm_86. May be repeated, or be a list with commas
    #[arg(long, value_name = "NAME", value_parser = gpus::named, value_delimiter = ',')]
    pub gpu: Vec<Gpu>,
    /// Assume this driver version, such as 550.54.15, and that it is installed and working
    #[arg(long, value_name = "VERSION", value_parser = cuda::driver_named)]
    pub driver: Option<Version>,
}

impl Hardware {
    /// These flags again, for a command that we suggest.
    pub fn flags(&self) -> Vec<String> {
        let gpus = self.gpu.iter().map(|gpu| ["--gpu".to_owned(), gpu.name.clone()]);
        gpus.chain(self.driver.iter().map(|driver| ["--driver".to_owned(), driver.to_string()])).flatten().collect()
    }
}

#[derive(clap::Args)]
pub struct Goal {
    /// What must work: running (run), JIT compilers too (compile), building extensions (build) or building apex (apex)
    #[arg(long = "for", value_name = "PURPOSE", default_value = "run", ignore_case = true, value_parser = purpose())]
    pub purpose: Purpose,
}

fn purpose() -> impl TypedValueParser<Value = Purpose> {
    let named = |name: String| Purpose::ALL.into_iter().find(|purpose| purpose.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(Purpose::ALL.map(Purpose::name)).map(move |name| named(name).unwrap_or_default())
}

/// An environment on this machine.
#[derive(clap::Args)]
pub struct Local {
    #[command(flatten)]
    pub environment: Environment,
    #[command(flatten)]
    pub hardware: Hardware,
    /// Judge one process that imports these modules in this order, such as xgboost,torch [default: each by itself]
    #[arg(long, value_name = "MODULES", value_delimiter = ',', value_parser = module)]
    pub imports: Vec<String>,
}

fn module(text: &str) -> Result<String, &'static str> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let name = text.trim();
    name.split('.')
        .all(is_name)
        .then(|| name.to_owned())
        .ok_or("expected the names that follow `import`, such as llama_cpp")
}

impl Local {
    pub fn open(&self) -> anyhow::Result<(LiveHost, Subject)> {
        let (host, subject) = self.environment.open()?;
        Ok((host, self.about(subject)))
    }

    fn about(&self, subject: Subject) -> Subject {
        let Self { hardware, imports, .. } = self;
        Subject { gpus: hardware.gpu.clone(), driver: hardware.driver.clone(), imports: imports.clone(), ..subject }
    }

    /// These flags again, so that a command that we suggest means the same environment and machine.
    pub fn flags(&self) -> Vec<String> {
        let Self { environment, hardware, imports } = self;
        let python = environment.python.iter().map(|python| ["--python".to_owned(), python.display().to_string()]);
        let pid = environment.pid.map(|pid| ["--pid".to_owned(), pid.to_string()]);
        let imports = (!imports.is_empty()).then(|| ["--imports".to_owned(), imports.join(",")]);
        python.chain(pid).flatten().chain(hardware.flags()).chain(imports.into_iter().flatten()).collect()
    }
}

/// Whatever can be judged: an environment or a program, here, in an image or in a snapshot.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    pub local: Local,
    /// Judge a native program instead of a Python environment
    #[arg(long, value_name = "FILE", conflicts_with_all = ["python", "imports"])]
    pub binary: Option<PathBuf>,
    /// Judge an unpacked image or another system's disk. Nothing in it is run, and other paths are taken inside it
    #[arg(long, value_name = "DIR", conflicts_with = "pid")]
    pub root: Option<PathBuf>,
    /// A variable of that image. May be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "root", value_parser = assignment)]
    pub env: Vec<(String, String)>,
    /// Judge the machine that this snapshot was taken of
    #[arg(long, value_name = "FILE", conflicts_with_all = ["python", "pid", "binary", "root", "imports"])]
    pub snapshot: Option<PathBuf>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub struct Examined {
    pub facts: Facts,
    /// `None` for a snapshot.
    pub host: Option<Box<dyn Host>>,
}

impl Target {
    pub fn examine(&self) -> anyhow::Result<Examined> {
        let Local { environment, hardware, .. } = &self.local;
        if let Some(file) = &self.snapshot {
            let mut facts = cudamend_snapshot::read(file)?;
            facts.driver.assume(facts.system.driver_os(facts.os()), &hardware.gpu, hardware.driver.as_ref());
            return Ok(Examined { facts, host: None });
        }
        if let Some(root) = &self.root {
            ensure!(root.is_dir(), "there is no folder `{}` to take as the root", root.display());
            let image = ImageHost::detect(root, &self.env);
            let [python, binary] = [&environment.python, &self.binary].map(|path| Some(image.typed(path.as_ref()?)));
            let subject = self.local.about(Subject { python, binary, ..Subject::default() });
            return Ok(Examined { facts: self.gather_in(&image, subject)?, host: Some(Box::new(image)) });
        }
        let (host, subject) = self.local.open()?;
        let binary = self.binary.clone().map(HostPath::from).or(subject.binary);
        Ok(Examined { facts: gather(&host, &Subject { binary, ..subject })?, host: Some(Box::new(host)) })
    }

    /// An unpacked image has lost the variables that led to its environment, and finding no fault in some other
    /// Python, or in none, would mean nothing.
    fn gather_in(&self, image: &ImageHost, subject: Subject) -> anyhow::Result<Facts> {
        let facts = gather(image, &subject)?;
        if subject.python.is_some() || !facts.consumers.is_empty() {
            return Ok(facts);
        }
        let leads_to_python =
            |name: &str| ["PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].iter().any(|known| known.eq_ignore_ascii_case(name));
        match facts.nearby.as_slice() {
            _ if facts.python.is_some() && self.env.iter().any(|(name, _)| leads_to_python(name)) => Ok(facts),
            [] if facts.python.is_none() && facts.toolkits.is_empty() => bail!(
                "found no Python and no CUDA toolkit under --root: give an unpacked image or a disk, and name what \
                 to judge with --python or --binary"
            ),
            [] => Ok(facts),
            [only] => Ok(gather(image, &Subject { python: Some(only.prefix.clone()), ..subject })?),
            several => bail!(
                "choose one of the environments under --root with --python: {}",
                listed(several.iter().map(|nearby| &nearby.prefix))
            ),
        }
    }

    /// Another machine's faults are mended over there, where our paths mean nothing. A GPU or driver that was given
    /// still counts.
    pub fn flags(&self, facts: &Facts) -> Vec<String> {
        if self.root.is_none() && self.snapshot.is_none() {
            return self.local.flags();
        }
        let driver = &facts.driver;
        let gpu = if driver.gpus_assumed { driver.gpus.clone() } else { Vec::new() };
        let hardware = Hardware { gpu, driver: driver.version.clone().filter(|_| driver.version_assumed) };
        Local { environment: Environment { python: None, pid: None }, hardware, imports: facts.imports.clone() }.flags()
    }
}
