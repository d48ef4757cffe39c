//! A line of reason for each choice.

use cudamend_core::{Arch, Os, Platform, Purpose, cuda, distinct, listed};
use cudamend_packages::builds::{Build, series};
use cudamend_packages::package::LibrarySource;
use schemars::JsonSchema;
use serde::Serialize;

use crate::candidates::{published, releases_for};
use crate::machine::Clash;
use crate::selection::Selection;
use crate::wishes::{Hold, Wanted};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Choice {
    /// A package's name, or `CUDA`, `cuDNN`, `Python`, `compiler` or `driver`.
    pub name: String,
    /// For a framework, its series. Empty for any other package.
    pub version: String,
    /// The release that the lines install, such as `2.7.1+cu128`; null where the installer chooses.
    pub release: Option<String>,
    pub reason: String,
}

fn choice(name: &str, version: impl ToString, reason: impl Into<String>) -> Choice {
    Choice { name: name.to_owned(), version: version.to_string(), release: None, reason: reason.into() }
}

/// "2.5" of 2.5.1. CuPy's series are its major versions.
pub(crate) fn series_name(build: &Build) -> String {
    let parts = series(&build.version).iter().take(if build.name() == "cupy" { 1 } else { 3 });
    parts.map(u64::to_string).collect::<Vec<_>>().join(".")
}

impl Selection {
    pub fn choices(&self) -> Vec<Choice> {
        const LEFT: &str = "its version is left to the installer";
        let of_package = |(wanted, build): (&Wanted, &Build)| {
            if wanted.package.is_ordinary() && wanted.hold == Hold::Newest {
                return choice(&wanted.name, "", LEFT);
            }
            let series = if build.row.supply.is_some() { series_name(build) } else { String::new() };
            let reason = self.why(wanted, build) + &self.caveat(build);
            Choice { release: build.release.map(|_| build.pin()), ..choice(&wanted.name, series, reason) }
        };
        let mut all: Vec<_> = self.picks().map(of_package).collect();
        all.extend(self.wishes.left.iter().map(|requirement| choice(requirement.name.as_ref(), "", LEFT)));
        all.push(self.cuda_choice());
        all.extend(self.cudnn_choice());
        all.push(self.python_choice());
        all.extend(self.compiler_choice());
        all.extend(self.driver_choice());
        all
    }

    /// Why one of `builds` was chosen.
    pub fn reason(&self, build: &Build) -> String {
        let own = self.picks().find(|(_, chosen)| chosen.distribution() == build.distribution());
        own.map(|(wanted, build)| self.why(wanted, build)).unwrap_or_default()
    }

    fn why(&self, wanted: &Wanted, build: &Build) -> String {
        let current = wanted.hold.current();
        if matches!(wanted.hold, Hold::Keep(_)) || current.is_some_and(|current| current.is(build)) {
            return "stays as it is".to_owned();
        }
        let all = published(wanted, self.machine().platform);
        let former = all.iter().find(|other| current.is_some_and(|current| current.is(other)));
        let obstacle = former.and_then(|former| self.clash(former));
        match current {
            _ if build.package.compile.is_some() && obstacle.is_none() => {
                let against = if build.package.needs_torch() { "against this PyTorch" } else { "for this GPU" };
                format!("compiled {against}, which can take long")
            }
            _ if build.row.supply.is_none() && (obstacle.is_none() || build.row.companion.is_some()) => {
                match self.frameworks().next() {
                    Some(first) => {
                        format!("goes with {}", if build.package.needs_torch() { "torch" } else { first.name() })
                    }
                    None => "goes with the other packages".to_owned(),
                }
            }
            Some(current) => {
                let step = if current.version == build.version { "another build" } else { "the nearest version" };
                let former = obstacle.map(|obstacle| format!(": the current one {obstacle}")).unwrap_or_default();
                format!("{step} that works{former}")
            }
            None => self.why_not_newer(wanted, build),
        }
    }

    fn clash(&self, build: &Build) -> Option<String> {
        Some(match self.machine().clashes(build).first()? {
            Clash::Gpu(gpu) => format!("does not run on {gpu}"),
            Clash::Driver => "needs a newer driver".to_owned(),
            Clash::Glibc => format!("needs glibc {}", listed(build.glibc)),
            Clash::Python => format!("is not built for Python {}", self.python),
            Clash::Index => "is only on PyTorch's index, which is out of reach".to_owned(),
        })
    }

    fn why_not_newer(&self, wanted: &Wanted, build: &Build) -> String {
        let platform = self.machine().platform;
        let own = series_name(build);
        let is_newer =
            |other: &&Build| other.version > build.version && series_name(other) != own && wanted.allows(other);
        let anywhere = published(wanted, Platform { os: Os::Linux, arch: Arch::X86_64 });
        let Some(next) = anywhere.into_iter().rfind(is_newer) else {
            return match wanted.limits.is_empty() {
                true => "the newest".to_owned(),
                false => format!("the newest that matches {}", listed(&wanted.limits)),
            };
        };
        let obstacle = |other: &Build| {
            self.clash(other).unwrap_or_else(|| match releases_for(&self.wishes, other) {
                0 if self.machine().cuda.is_some() => format!("has no build for CUDA {}", listed(&self.machine().cuda)),
                0 => "has no CUDA compiler that suits this machine".to_owned(),
                _ => "does not go with the other packages".to_owned(),
            })
        };
        let here =
            published(wanted, platform).into_iter().filter(|other| series(&other.version) == series(&next.version));
        let mut obstacles = distinct(here.filter(is_newer).map(obstacle));
        if next.release.is_some_and(|release| release.may_have_other_builds()) && next.package.is_on_pytorchs_index() {
            obstacles.push("may have other builds on PyTorch's index, which could not be read".to_owned());
        } else if obstacles.is_empty() {
            obstacles.push(format!(
                "has no GPU build for {} on {}",
                platform.os.pick("Linux", "Windows"),
                platform.arch.name()
            ));
        }
        format!("the newest that works: {} {}", series_name(next), obstacles.join(", or "))
    }

    fn caveat(&self, build: &Build) -> String {
        let gpu = self.gpu_served_by_ptx(build).filter(|_| !build.row.compiles_kernels);
        gpu.map(|gpu| format!("; it has only PTX for {gpu}, which can take minutes to compile at first use"))
            .unwrap_or_default()
    }

    /// Whether the installer is left to take the newest wheels of the major CUDA.
    fn takes_any_minor(&self) -> bool {
        let floats = |build: &Build| {
            matches!(build.row.supply, Some(LibrarySource::Wheels | LibrarySource::UnseenWheels))
                && !build.row.writes_ptx
        };
        self.frameworks().all(floats)
    }

    fn cuda_choice(&self) -> Choice {
        let machine = self.machine();
        let pinning = self.supplied_by(LibrarySource::PinnedWheels);
        let source = match pinning {
            Some(build) if build.is_on_own_index => "comes with the build on PyTorch's own index".to_owned(),
            Some(build) => format!("comes with {}", build.name()),
            None if self.supplied_by(LibrarySource::Toolkit).is_some() => format!(
                "not in the wheels; any from {} with the same library names will do",
                listed(self.frameworks().filter_map(|build| build.cuda).max())
            ),
            None => "comes as NVIDIA's wheels".to_owned(),
        };
        let mut parts = vec![source];
        if !machine.gpus.is_empty() {
            parts.push(format!("runs on {}", listed(&machine.gpus)));
        }
        if machine.driver.is_some() && self.frameworks().any(|build| build.row.writes_ptx) {
            parts.push("no newer than the driver, which must read Numba's PTX".to_owned());
        }
        let version = if self.takes_any_minor() { format!("{}.x", self.cuda.major) } else { self.cuda.to_string() };
        choice("CUDA", version, parts.join("; "))
    }

    fn cudnn_choice(&self) -> Option<Choice> {
        let (least, refusing) = self.cudnn()?;
        let pinning = self.supplied_by(LibrarySource::PinnedWheels);
        Some(match (pinning, refusing) {
            (Some(build), _) if build.cudnn().is_none() => {
                choice("cuDNN", least.major(), format!("comes with {}", build.name()))
            }
            (Some(build), _) => choice("cuDNN", least, format!("comes with {}", build.name())),
            (None, Some(refusing)) => {
                choice("cuDNN", format!("{least}+"), format!("kept below {refusing}, which has dropped this GPU"))
            }
            (None, None) => choice("cuDNN", format!("{least}+"), format!("any later {}.x will do", least.major())),
        })
    }

    fn python_choice(&self) -> Choice {
        let machine = self.machine();
        let is_at_hand = self.has_python_at_hand();
        let reason = match (&machine.python, is_at_hand) {
            (Some(_), _) => "as asked".to_owned(),
            (None, true) => "already on this machine".to_owned(),
            (None, false) if self.frameworks().all(|build| build.pythons.has(self.python.minor() + 1)) => {
                "not the newest, which the other packages may have no wheels for".to_owned()
            }
            (None, false) => format!(
                "the newest with wheels of {}",
                listed(self.frameworks().map(|build| format!("{} {}", build.name(), build.version)))
            ),
        };
        let is_missing = !is_at_hand && !machine.pythons_at_hand.is_empty();
        choice(
            "Python",
            &self.python,
            reason + if is_missing { "; not on PATH, but uv and conda fetch it" } else { "" },
        )
    }

    fn compiler_choice(&self) -> Option<Choice> {
        let release = cuda::release(self.cuda).filter(|_| self.purpose() >= Purpose::Build)?;
        let msvc =
            release.msvc.map_or("MSVC".to_owned(), |refused| format!("MSVC below {}.{}", refused / 100, refused % 100));
        let host = self.machine().platform.os.pick(format!("gcc {} at most", release.gcc), msvc);
        Some(choice("compiler", format!("nvcc {}", self.cuda), format!("the frameworks' own CUDA; it takes {host}")))
    }

    fn driver_choice(&self) -> Option<Choice> {
        let machine = self.machine();
        let reason = match machine.driver.as_ref().zip(machine.level()) {
            None => "the least that runs this; the machine's is unknown, so give --driver".to_owned(),
            Some((driver, level)) if self.cuda <= level || self.takes_any_minor() => format!("{driver} is new enough"),
            Some((driver, level)) => {
                format!("{driver} is for CUDA {level}, and runs the machine code of any {}.x", level.major)
            }
        };
        Some(choice("driver", format!("{}+", self.least_driver()?), reason))
    }
}
