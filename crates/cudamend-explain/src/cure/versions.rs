//! Asks `choose` for the versions of a cure. What the log leaves open is assumed so that most machines are served.

use cudamend_core::install::{Install, Source};
use cudamend_core::{Capability, CudaVersion, Os, Platform, Purpose, Version, cuda, distinct};
use cudamend_packages::known;
use cudamend_plan::{Current, Hold, Selection, TargetMachine, Wish, choose, is_newer_gpu};

use crate::situation::Situation;

/// The two ends of the GPUs that are sold today.
const CURRENT_GPUS: [Capability; 2] = [Capability(75), Capability(120)];
/// The most that an older release can serve: Turing to Ada. Its plain build may be for CUDA 10.2, which ends at Turing.
const EARLIER_GPUS: [Capability; 2] = [Capability(75), Capability(86)];
/// The oldest driver that runs them all.
const COMMON_DRIVER: CudaVersion = CudaVersion::new(12, 8);
/// The Python that the most releases of torch have wheels for.
const COMMON_PYTHON: [u32; 2] = [3, 10];
/// They break when torch moves, and do no harm where they were not installed.
const COMPANIONS: [&str; 2] = ["torchvision", "torchaudio"];

#[derive(Default)]
pub struct Chosen {
    pub installs: Vec<Install>,
    pub remove: Vec<String>,
    /// The installs are upper limits, which what is installed may meet already.
    pub is_upgrade: bool,
    pub note: Option<String>,
}

/// The words after `choose`, `torch` or `triton` in a cure's line.
pub struct Asked<'a> {
    pub words: &'a [String],
    pub situation: &'a Situation,
    pub os: Option<Os>,
}

impl Asked<'_> {
    const FLAGS: [&'static str; 5] = ["changed", "keep", "same", "newest", "anew"];

    pub fn option(&self, name: &str) -> Option<&str> {
        self.words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn has(&self, flag: &str) -> bool {
        self.words.iter().any(|word| word == flag)
    }

    fn packages(&self) -> impl Iterator<Item = &str> {
        self.words
            .iter()
            .map(String::as_str)
            .filter(|word| (!word.contains('=') || word.contains(['<', '>'])) && !Self::FLAGS.contains(word))
    }

    /// What the log and the cure say of the machine.
    fn machine(&self, os: Os) -> TargetMachine {
        let situation = self.situation;
        let python = self.option("python").or(self.option("python_version")).and_then(Version::leading);
        TargetMachine {
            gpus: Vec::from_iter(self.option("gpu").and_then(|gpu| gpu.parse().ok()).or(situation.gpu)),
            reported_level: self.option("driver").and_then(|level| level.parse().ok()).or(situation.driver_level),
            cuda: self.option("cuda").and_then(Version::leading),
            python: python.or(situation.python.clone()),
            ..TargetMachine::new(Platform { os, arch: situation.arch })
        }
    }

    /// The machine with the most assumed first, down to the one with nothing assumed.
    fn machines(&self, os: Os, is_pinned: bool) -> Vec<TargetMachine> {
        let stated = self.machine(os);
        let mut all = vec![stated.clone()];
        let mut assume = |is_open: bool, change: &dyn Fn(&mut TargetMachine)| {
            let mut changed = if is_open { all.clone() } else { Vec::new() };
            changed.iter_mut().for_each(change);
            all.splice(0..0, changed);
        };
        let is_free = !is_pinned && stated.cuda.is_none() && !self.has("newest");
        assume(is_free && stated.python.is_none(), &|machine| machine.python = Some(Version::new(&COMMON_PYTHON)));
        for gpus in [EARLIER_GPUS, CURRENT_GPUS] {
            assume(stated.gpus.is_empty() && stated.cuda.is_none(), &|machine| machine.gpus = gpus.to_vec());
        }
        assume(is_free && stated.reported_level.is_none(), &|machine| machine.reported_level = Some(COMMON_DRIVER));
        // Builds run with any toolkit of their major version.
        let of_major =
            |release: &Version| TargetMachine { cuda: Some(Version::new(&[release.major()])), ..stated.clone() };
        all.extend(stated.cuda.as_ref().map(of_major));
        all
    }

    /// The newest releases that suit.
    pub fn any(&self) -> Option<Chosen> {
        let wishes = self.packages().map(|name| Wish::typed(name).ok()).collect::<Option<Vec<_>>>()?;
        let attempt = |mut machine: TargetMachine| {
            // Other frameworks follow new Pythons sooner than torch does, and drop old ones sooner.
            machine.python = self.machine(Os::Linux).python;
            choose(&wishes, &machine, Purpose::Run).ok().filter(|selection| !selection.builds.is_empty())
        };
        let selection = self.machines(self.os.unwrap_or(Os::Linux), false).into_iter().find_map(attempt)?;
        let mut installs = selection.installs();
        // Without a known Python, the installer must be free to take an earlier release that has a wheel for it.
        let is_upgrade =
            self.machine(Os::Linux).python.is_none() && installs.iter().all(|one| one.source == Source::UsersIndex);
        for install in installs.iter_mut().filter(|install| is_upgrade && !install.to_string().ends_with('*')) {
            *install = Install::from_users_index(&install.to_string().replace("==", "<="))?;
        }
        Some(Chosen { installs, is_upgrade, ..Chosen::default() })
    }

    /// The Triton that the installed torch is made for.
    pub fn triton(&self) -> Option<Chosen> {
        let os = self.os.unwrap_or(Os::CURRENT);
        let torch = Wish::typed(&format!("torch=={}", self.situation.torch_version()?)).ok()?;
        let machine = TargetMachine::new(Platform { os, arch: self.situation.arch });
        let selection = choose(&[torch, Wish::typed("triton").ok()?], &machine, Purpose::Run).ok()?;
        let installs = selection.installs().into_iter().filter(|install| install.name().starts_with("triton"));
        Some(Chosen { installs: installs.collect(), ..Chosen::default() }).filter(|one| !one.installs.is_empty())
    }

    fn wish_for_torch(&self, installed: Option<&Current>) -> Option<Wish> {
        let near = |version: &str| Some(Hold::Near(Current::new(version, None)?));
        let is_gpu_current =
            |gpu: &Capability| cuda::generation(*gpu).is_none_or(|generation| generation.last.is_none());
        // A torch that lacks a current GPU is an old one, so the oldest that has it is the nearest.
        let is_old = self.has("changed") && self.machine(Os::Linux).gpus.iter().all(is_gpu_current);
        match (self.option("exactly"), self.option("least"), self.option("version"), installed) {
            (Some(version), ..) => Wish::typed(&format!("torch=={version}")).ok(),
            (_, Some(least), ..) => Wish::held(&format!("torch>={least}"), near(least)?),
            (_, _, Some(version), _) => Wish::held("torch", near(version)?),
            _ if self.has("newest") => Wish::held("torch", Hold::Newest),
            (.., Some(torch)) if self.has("keep") && torch.cuda.is_some() => {
                Wish::held("torch", Hold::Keep(torch.clone()))
            }
            (.., Some(torch)) if self.has("keep") || self.has("same") => {
                Wish::typed(&format!("torch=={}", torch.version)).ok()
            }
            _ if self.has("keep") || self.has("same") => None,
            (.., Some(torch)) => Wish::held("torch", Hold::Near(torch.clone())),
            _ if self.option("built_for").is_some() => {
                Wish::held("torch", self.last_built_for().unwrap_or(Hold::Newest))
            }
            _ if is_old => Wish::held("torch", near("1.0")?),
            _ => Wish::held("torch", Hold::Newest),
        }
    }

    /// Where only the CUDA of the installed torch is known, the last release for that stands in for it.
    fn last_built_for(&self) -> Option<Hold> {
        let cuda = Version::leading(self.option("built_for")?);
        let selection = choose(
            &[Wish::held("torch", Hold::Newest)?],
            &TargetMachine { cuda, ..self.machine(Os::Linux) },
            Purpose::Run,
        )
        .ok()?;
        Some(Hold::Near(Current { version: selection.build("torch")?.version.clone(), cuda: None }))
    }

    /// What keeps the tables from naming a torch: the log's own torch or its GPU is newer than they are.
    pub fn newer_than_tables(&self) -> Option<String> {
        let installed = self.situation.torch.as_ref().and_then(|torch| Current::new(torch, None));
        let is_named = ["exactly", "version"].iter().any(|option| self.option(option).is_some());
        let is_newer = |torch: &Current| {
            torch.version.is_stable()
                && known::package("torch").is_some_and(|it| it.is_newer_than_tables(&torch.version))
        };
        let torch = installed.filter(|torch| !is_named && is_newer(torch)).map(|it| format!("torch {}", it.version));
        let gpu = self.situation.gpu.filter(|&gpu| is_newer_gpu(gpu) && self.torch(false).is_none());
        torch.or(gpu.map(|gpu| gpu.to_string()))
    }

    /// torch with its companions. `has_xformers` says that the log shows that one too.
    pub fn torch(&self, has_xformers: bool) -> Option<Chosen> {
        let installed = self.situation.torch.as_ref().and_then(|torch| Current::new(torch, None));
        let (wish, keeps) = (self.wish_for_torch(installed.as_ref())?, self.has("keep"));
        // Lines for Windows name PyTorch's index, so they work on Linux too. A kept torch without a tag is not from there.
        let is_usual = keeps && installed.as_ref().is_some_and(|torch| torch.cuda.is_none());
        let os = match self.os {
            _ if is_usual => Os::Linux,
            Some(os) => os,
            None => Os::Windows,
        };
        let near = wish.hold.current().filter(|current| current.version.release() != [1, 0]);
        let is_pinned = near.is_some() || wish.requirement.version_or_url.is_some();
        let usual = if keeps { &[][..] } else { &COMPANIONS };
        let attempt = |machine: &TargetMachine, more: Option<&str>| {
            let names = distinct(usual.iter().copied().chain(self.packages()).chain(more));
            let others = names.into_iter().map(|name| Wish::held(name, Hold::Newest));
            let wishes = [Some(wish.clone())].into_iter().chain(others).collect::<Option<Vec<_>>>()?;
            choose(&wishes, machine, Purpose::Run).ok()
        };
        let stays_near = |machine: &TargetMachine, selection: &Selection| {
            let is_same_series = |near: &Current| {
                selection.build("torch").is_some_and(|torch| {
                    torch.version.release()[..2] == near.version.release()[..2.min(near.version.release().len())]
                })
            };
            // An assumed GPU is no reason to leave the version that is there.
            (machine.gpus != CURRENT_GPUS && machine.gpus != EARLIER_GPUS) || near.is_none_or(is_same_series)
        };
        let selection = self.machines(os, is_pinned).iter().find_map(|machine| {
            let with_xformers = (has_xformers && !keeps).then(|| attempt(machine, Some("xformers"))).flatten();
            with_xformers.or_else(|| attempt(machine, None)).filter(|selection| stays_near(machine, selection))
        })?;
        let torch = selection.build("torch")?;
        if self.has("changed") && installed.as_ref().is_some_and(|installed| installed.is(torch)) {
            return None;
        }
        // To an installer, any build of a version satisfies a pin without a tag.
        let may_stay = !torch.is_on_own_index && installed.is_none_or(|installed| installed.version == torch.version);
        let mut installs = selection.installs();
        installs.retain(|install| !keeps || self.packages().any(|package| package == install.name()));
        let is_replaced =
            |name: &&str| (keeps || may_stay || self.has("anew")) && (name.starts_with("torch") || *name == "xformers");
        let remove = installs.iter().map(Install::name).filter(is_replaced).map(str::to_owned).collect();
        let note = torch.cuda.filter(|_| !keeps && (!torch.is_on_own_index || self.situation.driver_level.is_none()));
        let note = note.zip(selection.least_driver()).map(|(cuda, driver)| {
            format!("That is the build for CUDA {cuda} ({}), for driver {} or later.", cuda.tag(), driver.major())
        });
        Some(Chosen { installs, remove, is_upgrade: false, note })
    }
}
