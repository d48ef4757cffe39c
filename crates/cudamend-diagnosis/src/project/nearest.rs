//! Turns what the project would get into wishes, and asks the chooser for the nearest set that works.

use cudamend_core::requirement::parse_requirement;
use cudamend_core::{Capability, CudaVersion, Os, Purpose, Version, cuda};
use cudamend_packages::builds::series;
use cudamend_plan::{Current, Hold, Impasse, Selection, TargetMachine, Wish, choose};

use super::case::Case;
use super::image::python_in_pytorch_image;
use super::offers::is_on_pytorchs_index;
use super::pick::{Pick, Via};
use super::tables::TABLES;
use super::{locks, replay};

pub(super) struct Nearest<'c, 'p> {
    pub selection: Selection,
    /// The picks that the chooser was asked about.
    pub held: Vec<&'c Pick<'p>>,
    /// Whether the wheels that the project names by address can stay.
    pub keeps_wheels: bool,
}

impl<'p> Case<'p> {
    /// Add-ons that are named by the address of a wheel, and so tied to the torch of that wheel.
    pub fn wheel_add_ons(&self) -> impl Iterator<Item = (&Pick<'p>, &'p cudamend_project::WheelName)> {
        self.gpu_packages().filter_map(|pick| match pick.via {
            Via::File(file) if !is_on_pytorchs_index(&pick.name) && !pick.is_framework() => Some((pick, file)),
            _ => None,
        })
    }

    fn is_held(&self, pick: &Pick) -> bool {
        let Some(package) = pick.package().filter(|_| pick.via != Via::Unknown) else { return false };
        let is_built_on_windows = package.compile.is_some() && self.machine().platform.os == Os::Windows;
        let is_torch_unknown = self.resolution.pick("torch").is_some_and(|torch| torch.via == Via::Unknown);
        match package.is_ordinary() {
            // The chooser would bring a second torch for it.
            _ if package.needs_torch() && is_torch_unknown => false,
            // conda has builds for other Pythons, and NVIDIA's wheels go when torch moves.
            true => pick.need.is_some() && pick.via == Via::Index && !super::tables::is_library_wheel(&pick.name),
            false if pick.is_framework() && self.lacks_row(pick) => false,
            false => {
                !is_built_on_windows
                    && self.gpu_packages().any(|own| own.name == pick.name)
                    && !(pick.via == Via::Conda && pick.name == "triton")
            }
        }
    }

    fn wish(&self, pick: &Pick, keeps_ranges: bool) -> Option<Wish> {
        let is_loose = pick.locked.is_none() && pick.need.is_some_and(|need| !need.is_pin());
        if let Some(need) = pick.need.filter(|need| {
            is_loose
                && (keeps_ranges || need.range.is_empty())
                && pick.package().is_some_and(|package| package.is_ordinary())
        }) {
            let extras = if need.extras.is_empty() { String::new() } else { format!("[{}]", need.extras.join(",")) };
            return Some(Wish {
                requirement: parse_requirement(&format!("{}{extras}{}", pick.name, need.range))?,
                hold: Hold::Newest,
            });
        }
        let of_torch = self
            .torch()
            .and_then(|torch| torch.offer.cuda)
            .filter(|_| is_on_pytorchs_index(&pick.name) && pick.via != Via::Index);
        let cuda = self
            .build(pick)
            .and_then(|build| build.cuda)
            .filter(|_| pick.via != Via::Conda || pick.is_framework())
            .or(of_torch);
        let name = if pick.is_framework() { pick.package()?.name } else { &pick.name };
        let extras = pick.need.filter(|need| !need.extras.is_empty() && !pick.is_framework());
        let extras = extras.map(|need| format!("[{}]", need.extras.join(","))).unwrap_or_default();
        Wish::held(&format!("{name}{extras}"), Hold::Near(Current { version: pick.version(), cuda }))
    }

    /// The Python that it has now, then those that the project allows, then the rest; of each kind the nearest first.
    fn pythons(&self) -> Vec<Version> {
        let (own, is_of_image) = (self.resolution.python, replay::python_of_image(self.project).is_some());
        let mut minors = cudamend_core::distinct(replay::known_pythons().chain([own]));
        minors.sort_by_key(|&minor| {
            let is_at_hand = self.machine().pythons_at_hand.iter().any(|python| python.minor() == minor)
                && !self.setting.is_described;
            let has_no_image = is_of_image && !TABLES.pythons.values().any(|&known| known == minor);
            (minor != own, !replay::admits(self.project, minor), has_no_image, !is_at_hand, minor.abs_diff(own))
        });
        minors.into_iter().map(|minor| Version::new(&[3, minor])).collect()
    }

    /// Another Python only where the one that the project has now would cost a framework its series.
    fn choose(&self, wishes: &[Wish], machine: &TargetMachine, purpose: Purpose) -> Result<Selection, Impasse> {
        let free = choose(wishes, machine, purpose)?;
        // A torch that an image holds moves with the image, and the image's Python does too.
        let is_in_image = self.resolution.pick("torch").is_some_and(|torch| torch.via == Via::Image);
        let of_image = free.build("torch").filter(|_| is_in_image).and_then(|it| python_in_pytorch_image(&it.version));
        let python = of_image.unwrap_or(self.resolution.python);
        if free.python.minor() == python || machine.python.is_some() {
            return Ok(free);
        }
        let machine = TargetMachine { python: Some(Version::new(&[3, python])), ..machine.clone() };
        let is_as_near = |kept: &Selection| {
            kept.frameworks().zip(free.frameworks()).all(|(one, other)| series(&one.version) == series(&other.version))
        };
        Ok(choose(wishes, &machine, purpose).ok().filter(is_as_near).unwrap_or(free))
    }

    fn serves_machine(&self, release: CudaVersion) -> bool {
        let machine = self.machine();
        let knows = |gpu: &Capability| {
            !cuda::predates(release, Capability(gpu.major() * 10)) && !cuda::has_dropped(release, *gpu)
        };
        machine.gpus.iter().all(knows) && machine.level().is_none_or(|level| cuda::starts_on(release, level))
    }

    /// A selection that chooses no build.
    pub fn as_it_is(&self) -> Result<Nearest<'_, 'p>, Impasse> {
        let machine = TargetMachine { pythons_at_hand: self.pythons(), ..self.machine().clone() };
        Ok(Nearest { selection: choose(&[], &machine, Purpose::Run)?, held: Vec::new(), keeps_wheels: true })
    }

    /// `must_build`: whether the set must also be able to compile for the GPUs.
    pub fn nearest(&self, must_build: bool) -> Result<Nearest<'_, 'p>, Impasse> {
        let purpose = self.setting.purpose.max(if must_build { Purpose::Build } else { Purpose::Run });
        let machine = TargetMachine { pythons_at_hand: self.pythons(), ..self.machine().clone() };
        let held = |keeps_wheels: bool| {
            let is_kept_wheel =
                |pick: &Pick| keeps_wheels && self.wheel_add_ons().any(|(wheel, _)| wheel.name == pick.name);
            let mut held: Vec<_> = self
                .gpu_packages()
                .chain(&self.resolution.picks)
                .filter(|pick| self.is_held(pick) && !is_kept_wheel(pick))
                .collect();
            let mut seen = std::collections::BTreeSet::new();
            held.retain(|pick| seen.insert(&pick.name));
            held
        };
        let attempt = |machine: &TargetMachine, limits: &[Wish], keeps_wheels: bool| {
            let held = held(keeps_wheels);
            let wishes = |keeps_ranges| {
                held.iter()
                    .filter_map(|pick| self.wish(pick, keeps_ranges))
                    .chain(limits.iter().cloned())
                    .collect::<Vec<_>>()
            };
            let selection = self
                .choose(&wishes(true), machine, purpose)
                .or_else(|_| self.choose(&wishes(false), machine, purpose))?;
            Ok(Nearest { selection, held, keeps_wheels })
        };
        let with_cuda = |parts: &[u32]| TargetMachine { cuda: Some(Version::new(parts)), ..machine.clone() };

        // Wheels that are named by address settle torch, if they can run here at all.
        let wheels: Vec<_> = self.wheel_add_ons().collect();
        let can_stay = |(pick, file): &(&Pick, &cudamend_project::WheelName)| {
            locks::wheel_fits(file, machine.platform, self.resolution.python)
                && pick.offer.cuda.is_none_or(|built| self.serves_machine(built))
        };
        if !wheels.is_empty() && wheels.iter().all(can_stay) {
            let limits = wheels.iter().filter_map(|(_, file)| locks::torch_of_wheel(file));
            let limits: Vec<_> =
                limits.filter_map(|(major, minor)| Wish::typed(&format!("torch=={major}.{minor}.*")).ok()).collect();
            let exact = wheels.iter().find_map(|(pick, _)| pick.offer.cuda).map(|cuda| vec![cuda.major, cuda.minor]);
            let major = wheels.iter().find_map(|(_, file)| locks::major_of_wheel(file)).map(|major| vec![major]);
            let is_right =
                self.torch().and_then(|torch| torch.offer.cuda).is_some_and(|own| Some(vec![own.major]) == major);
            for cuda in [exact.filter(|_| !is_right && limits.is_empty()), major]
                .into_iter()
                .flatten()
                .map(|parts| with_cuda(&parts))
            {
                let python = Some(Version::new(&[3, self.resolution.python]));
                if let Ok(found) = attempt(&TargetMachine { python, ..cuda }, &limits, true) {
                    return Ok(found);
                }
            }
        }
        // A compiler that the project names, and that can stay, settles the major CUDA.
        let compiler = self
            .compiled()
            .first()
            .and_then(|(_, step)| self.compiler(step))
            .filter(|compiler| compiler.location.is_some());
        let release = compiler.and_then(|compiler| compiler.release).filter(|&release| self.serves_machine(release));
        let free = attempt(&machine, &[], wheels.is_empty())?;
        let other_major = release.filter(|release| release.major != free.selection.cuda.major);
        let is_as_near = |kept: &Nearest| kept.selection.changes_version() <= free.selection.changes_version();
        Ok(other_major
            .and_then(|release| attempt(&with_cuda(&[release.major]), &[], wheels.is_empty()).ok())
            .filter(is_as_near)
            .unwrap_or(free))
    }
}
