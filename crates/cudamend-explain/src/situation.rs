//! What a log shows of the place where it was written: the system, the interpreter, its installer and the versions.

use std::collections::{BTreeMap, BTreeSet};

use cudamend_core::requirement::satisfies;
use cudamend_core::shell::Shell;
use cudamend_core::{Arch, Capability, Code, CudaVersion, Os, Version, cuda};
use cudamend_inventory::facts::Project;
use cudamend_packages::known;

use crate::Given;
use crate::interpreter::{Interpreter, Kind};
use crate::wording::Known;

/// Where the environment is on Windows, going by a banner or by the application's own folder.
const IMPLIED_PREFIXES: [&str; 4] =
    ["{announced_prefix}", r"{comfy_portable}\python_embeded", r"{web_ui_bundle}\system\python", r"{web_ui}\venv"];

/// Whatever the log leaves open is `None`.
#[derive(Clone, Debug)]
pub struct Situation {
    pub os: Option<Os>,
    pub arch: Arch,
    pub shell: Option<Shell>,
    pub interpreter: Option<Interpreter>,
    pub python: Option<Version>,
    pub uses_uv: bool,
    /// The tool that would undo an installation by hand at its next run.
    pub project: Option<Project>,
    pub gpu: Option<Capability>,
    /// The newest CUDA that the driver supports in full.
    pub driver_level: Option<CudaVersion>,
    /// As it prints itself: `2.5.1+cu124`.
    pub torch: Option<String>,
    pub clues: BTreeSet<&'static str>,
}

impl Situation {
    /// `known` holds the clues nearest to the failure first.
    pub fn read(code: Code, known: &Known, clues: BTreeSet<&'static str>, given: &Given) -> Self {
        let has = |clue| clues.contains(clue);
        let first = |slots: &[&str]| slots.iter().find_map(|slot| known.value(slot));
        let interpreter = known.all("site").into_iter().find_map(Interpreter::owning).or_else(|| {
            let announced = IMPLIED_PREFIXES.iter().find_map(|prefix| known.fill(prefix))?;
            Interpreter::owning(&format!(r"{announced}\Lib\site-packages"))
        });
        let os =
            interpreter.as_ref().map(|interpreter| interpreter.os).or(match (has("linux_sign"), has("windows_sign")) {
                (true, false) => Some(Os::Linux),
                (false, true) => Some(Os::Windows),
                // Docker Desktop prints Linux paths at a prompt of Windows.
                _ if has("powershell") => Some(Os::Windows),
                _ => None,
            });
        let shell = match os {
            Some(Os::Linux) => Some(Shell::Posix),
            Some(Os::Windows) if has("powershell") => Some(Shell::PowerShell),
            Some(Os::Windows) if has("cmd") => Some(Shell::Cmd),
            _ => None,
        };
        // A compiler's message names the architecture that was asked for, which need not be the GPU's.
        let is_capability = |text: &String| code == Code::ArchUnsupported && text.parse::<Capability>().is_ok();
        let named_by_the_message =
            ["arch", "arch|dotted"].iter().filter_map(|slot| known.value(slot)).find(is_capability);
        let gpu = named_by_the_message.or_else(|| first(&["gpu|capability", "gpu_capability"]));
        let level = first(&["level|from_api", "level|series", "smi_level", "driver_version|driver_level"]);
        let given_level = given.driver.as_ref().map(|driver| cuda::level_of_driver(driver, known.os));
        let project =
            [("uv_project", Project::Uv), ("poetry", Project::Poetry)].into_iter().find(|(clue, _)| has(clue));
        Self {
            os,
            arch: if has("arm") || has("jetson") { Arch::Aarch64 } else { Arch::X86_64 },
            shell,
            interpreter,
            python: known.value("python_minor").and_then(|minor| Some(Version::new(&[3, minor.parse().ok()?]))),
            uses_uv: has("uv") || has("uv_project"),
            project: project.map(|(_, project)| project),
            gpu: given.gpu.or_else(|| gpu?.parse().ok()),
            driver_level: given_level.or_else(|| level?.parse().ok()),
            torch: first(&["cpu_torch", "installed_torch"]),
            clues,
        }
    }

    pub fn is_mac(&self) -> bool {
        self.clues.contains("mac_sign") && self.os != Some(Os::Windows)
    }

    pub fn is_of_kind(&self, kind: Kind) -> bool {
        self.interpreter.as_ref().is_some_and(|interpreter| interpreter.kind == kind)
    }

    pub fn torch_version(&self) -> Option<Version> {
        Version::leading(self.torch.as_ref()?)
    }

    pub fn torch_cuda(&self) -> Option<CudaVersion> {
        self.torch.as_ref()?.split_once("+cu")?.1.parse().ok().map(CudaVersion::from_tag)
    }

    /// Whether its torch refuses the C++ standard that add-ons ask for, so that a plain build of one fails.
    pub fn needs_newer_cxx(&self) -> bool {
        let rows = known::package("torch").map(|torch| torch.rows()).unwrap_or_default();
        let ranges = rows.iter().filter(|row| row.cxx_standard.is_some()).flat_map(|row| &row.versions);
        self.torch_version().is_some_and(|torch| ranges.into_iter().any(|range| satisfies(&torch.to_string(), range)))
    }

    /// The names by which cures ask for these facts. `docs/extending.md` lists them.
    pub fn facts(&self) -> BTreeMap<String, String> {
        let flag = |holds: bool| holds.then(String::new);
        let interpreter = self.interpreter.as_ref();
        let facts = [
            ("linux", flag(self.os == Some(Os::Linux) && !self.is_mac())),
            ("windows", flag(self.os == Some(Os::Windows))),
            ("mac", flag(self.is_mac())),
            ("conda", flag(self.is_of_kind(Kind::Conda))),
            ("portable", flag(self.is_of_kind(Kind::Portable))),
            ("newest_cuda", cuda::releases().last().map(|release| release.cuda.to_string())),
            ("prefix", interpreter.map(|interpreter| interpreter.prefix.clone())),
            ("packages_folder", interpreter.map(|interpreter| interpreter.site.clone())),
            ("python_version", self.python.as_ref().map(Version::to_string)),
            ("sm", self.gpu.map(Capability::dotted)),
            ("newer_gpu", flag(self.gpu.is_some_and(cudamend_plan::is_newer_gpu))),
            ("driver_cuda", self.driver_level.map(|level| level.to_string())),
            ("torch_version", self.torch_version().map(|version| version.to_string())),
            ("torch_cuda", self.torch_cuda().map(|cuda| cuda.to_string())),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
