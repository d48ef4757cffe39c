//! The changes to a project's packages, and to the indexes that they come from.

use cudamend_core::CudaVersion;
use cudamend_core::install::PyTorchIndex;
use cudamend_core::requirement::range_of;
use cudamend_packages::builds::Build;
use cudamend_packages::releases;
use cudamend_project::{Manager, Need, NewIndex, Origin, Pin};

use crate::project::conda;
use crate::project::offers::{Lookup, Shelf, is_on_pytorchs_index};
use crate::project::pick::{Pick, Via};
use crate::project::rules;
use crate::project::tables::{TABLES, breaks, pip_name};

use super::{Reviser, range_text};

/// The library that one of NVIDIA's wheels holds, and the major version of CUDA in its name.
fn library_of(wheel: &str) -> Option<(&str, Option<u32>)> {
    let name = wheel.strip_prefix("nvidia-")?;
    let numbered = name.rsplit_once("-cu").and_then(|(library, major)| Some((library, Some(major.parse().ok()?))));
    Some(numbered.unwrap_or((name, None)))
}

/// Whether a torch depends on the wheel of this library, by the metadata of its releases from 2.0.1 to 2.16.0.
fn brings(torch: &Build, library: &str) -> bool {
    let first_minor = match library {
        "cublas" | "cuda-cupti" | "cuda-nvrtc" | "cuda-runtime" | "cudnn" | "cufft" | "curand" | "cusolver"
        | "cusparse" | "nccl" | "nvjitlink" | "nvtx" => 0,
        "cusparselt" => 6,
        "cufile" => 7,
        "nvshmem" => 9,
        "cuda-cccl" => 16,
        _ => return false,
    };
    torch.version >= pep440_rs::Version::new([2, first_minor])
}

/// Whether a requirement is for one of NVIDIA's wheels that served the old torch, or that the new torch pins itself.
/// Any other, such as nvJPEG or another framework's cuDNN, is the project's own.
fn gives_way(need: &Need, old: Option<&Build>, new: &Build) -> bool {
    let Some((library, major)) = library_of(&need.name) else { return false };
    // From CUDA 13 on, most wheels have no number in their names.
    let is_for = |torch: &Build| torch.cuda.is_some_and(|cuda| major.map_or(cuda.major >= 13, |it| it == cuda.major));
    let is_brought = old.into_iter().chain([new]).any(|torch| brings(torch, library));
    is_brought && (old.is_some_and(is_for) || is_for(new))
}

impl<'c, 'p> Reviser<'c, 'p> {
    /// PyTorch's index is named where the build is only there, and where the project has one of them already.
    pub(super) fn index(&mut self) {
        let (case, selection) = (self.case, &self.nearest.selection);
        let Some((torch, build)) = case.resolution.pick("torch").zip(selection.build("torch")) else { return };
        let shelves = case.gpu_packages().filter(|pick| is_on_pytorchs_index(&pick.name)).filter_map(|pick| {
            let need = pick.cause?;
            let named =
                if let Origin::Index(named) = &pick.need.unwrap_or(need).origin { named.as_deref() } else { None };
            let (name, platform, python) = (pick.name.clone(), build.platform, case.resolution.python);
            Some(
                Lookup { name, step: case.project.step_of(need)?, named, platform, python, tagged: Vec::new() }
                    .shelves(),
            )
        });
        let in_use: Vec<_> =
            shelves.flatten().filter(|(shelf, _)| !matches!(shelf, Shelf::Usual | Shelf::Unknown)).collect();
        let is_needed = selection.builds.iter().any(|build| build.is_on_own_index) || !in_use.is_empty();
        // In an outage the pins lose their tags, and beside this page pip would then take the builds for AMD.
        let has_stable_page = in_use.iter().any(|(shelf, _)| *shelf == Shelf::Every { is_stable_page: true });
        let is_written = is_needed && (has_stable_page || !case.machine().users_index_only);
        let Some(cuda) = build.cuda.filter(|_| is_written) else { return };
        self.revision.index =
            Some(NewIndex { name: format!("pytorch-{}", cuda.tag()), url: PyTorchIndex::to_share().url(cuda) });
        if self.differs(torch, build) {
            let replaced =
                in_use.into_iter().filter(|(shelf, _)| *shelf != Shelf::Cuda(cuda)).filter_map(|(_, index)| index);
            self.revision.replaced_indexes.extend(replaced);
            self.revision.replaced_indexes.dedup_by(|one, other| std::ptr::eq(*one, *other));
        }
    }

    /// Whether conda's torch can take another build in place, by a change to the package that selects its CUDA.
    fn conda_selector(&self) -> Option<&'p Need> {
        let (torch, build) =
            self.torch_move().filter(|(torch, build)| torch.via == Via::Conda && torch.version() == build.version)?;
        let step = self.case.project.step_of(torch.need?)?;
        let (need, _) = conda::selector(&self.case.resolution.needs, step)?;
        let right = if build.version >= TABLES.conda.first_with_pytorch_cuda { "pytorch-cuda" } else { "cudatoolkit" };
        let is_in_channel =
            step.channels.iter().chain(conda::channel_of(torch.need?)).any(|channel| channel.text.ends_with("pytorch"));
        (need.name == right && is_in_channel && build.version <= TABLES.conda.last_in_channel).then_some(need)
    }

    pub(super) fn package(&mut self, pick: &'c Pick<'p>, build: &Build) {
        let (case, selection) = (self.case, &self.nearest.selection);
        let is_ordinary = build.package.is_ordinary();
        let is_lacking =
            |finding: &cudamend_core::Finding| finding.is_error() && finding.package.as_ref() == Some(&pick.name);
        let borrows = selection.build("torch").is_some() && pick.name != "jax"
            || case.image.as_ref().is_some_and(|image| image.has_libraries && pick.name != "jax");
        let own_extras = pick.need.map(|need| need.extras.clone()).unwrap_or_default();
        let wants_extras = pick.is_framework()
            && !build.extras().is_empty()
            && (!borrows || pick.extras.iter().any(|extra| extra.contains("cuda")));
        let gains_extras =
            wants_extras && !rules::brings_libraries(pick, build) && rules::judge(case).iter().any(is_lacking);
        let is_in_range = case.resolution.needs_of(&pick.name).all(|need| need.range.contains(&build.version));
        if !(self.differs(pick, build) || gains_extras) || (is_ordinary && is_in_range) {
            return;
        }
        let tag = selection.build("torch").and_then(|torch| torch.cuda).map(CudaVersion::tag);
        let tag =
            tag.filter(|_| is_on_pytorchs_index(&pick.name) && pick.name != "xformers" && pick.name != "torchtext");
        let to = format!("{}{}", build.version, tag.as_ref().map(|tag| format!("+{tag}")).unwrap_or_default());
        let stays_in_conda = pick.via == Via::Conda
            && is_on_pytorchs_index(&pick.name)
            && (self.conda_selector().is_some() || self.torch_move().is_none());
        let is_on_index = self.revision.index.is_some() && !stays_in_conda && (tag.is_some() || build.is_on_own_index);
        let mut extras = own_extras;
        if wants_extras {
            extras.retain(|extra| !extra.contains("cu"));
            extras.extend(build.extras());
        }
        let name = match pick.need.filter(|_| stays_in_conda) {
            Some(need) => need.name.clone(),
            None if pick.name.starts_with(build.distribution())
                && pick.version() == build.version
                && pick.offer.is_wheel =>
            {
                pick.name.clone()
            }
            None => build.distribution().to_owned(),
        };
        let pin = Pin {
            name,
            extras,
            range: format!("=={}", build.version),
            local_tag: tag.filter(|_| is_on_index),
            is_on_index,
            is_conda: stays_in_conda,
        };
        let reason = match () {
            () if gains_extras && !self.differs(pick, build) => {
                format!("its extra `{}` brings the CUDA libraries", build.extras().join(","))
            }
            () if pin.name != pick.name && !stays_in_conda => format!("as {}; {}", pin.name, selection.reason(build)),
            () if pick.offer.is_cpu && pick.version() == build.version => {
                "the same version, built with CUDA".to_owned()
            }
            () => Some(selection.reason(build))
                .filter(|reason| reason != "stays as it is")
                .unwrap_or("from the index that has this build".to_owned()),
        };
        self.note(
            &pick.name,
            Some(pick.pin()),
            Some(to),
            reason,
            Some(pick.need.map_or(&pick.location, Need::location)),
        );
        let crossed =
            breaks(build.name()).into_iter().filter(|(from, _)| pick.version() < *from && *from <= build.version);
        self.cautions.extend(crossed.map(|(from, effect)| format!("from {} {from}, {effect}", build.name())));

        let must_change = |need: &&Need| {
            pick.need.is_some_and(|own| std::ptr::eq(own, *need))
                || !need.range.contains(&build.version)
                || need.range.to_string().contains('+')
                || (is_on_index && need.is_pin())
        };
        for need in case.resolution.needs_of(&pick.name).filter(must_change) {
            let is_own = pick.need.is_some_and(|own| std::ptr::eq(own, need));
            self.revision.pins.push((
                need,
                Pin { extras: if is_own { pin.extras.clone() } else { need.extras.clone() }, ..pin.clone() },
            ));
        }
        if let Some(cause) = pick.cause.filter(|_| {
            pick.via != Via::Image
                && pick.need.is_none_or(|need| need.is_constraint && is_on_index && case.project.manager == Manager::Uv)
        }) {
            let beside =
                case.resolution.needs.iter().copied().find(|need| !need.is_constraint).filter(|_| cause.is_constraint);
            self.revision.additions.push((beside.unwrap_or(cause), Pin { is_conda: false, ..pin }));
        }
    }

    /// Caps such as `numpy<2`, where the project would otherwise pass them.
    pub(super) fn limits(&mut self) {
        let (case, selection) = (self.case, &self.nearest.selection);
        for limit in selection.limits() {
            let (name, cap) = (limit.name(), range_of(&limit.requirement));
            let Some(pick) = case.resolution.pick(name).filter(|pick| pick.via != Via::Unknown) else { continue };
            let may_drift =
                selection.python.minor() != case.resolution.python && pick.need.is_none_or(|need| !need.is_pin());
            let is_settled = pick.need.is_some_and(|need| self.is_touched(need));
            let Some(cause) = pick.cause.filter(|_| !is_settled && (may_drift || !cap.contains(&pick.version())))
            else {
                continue;
            };
            let newest = |range: &dyn Fn(&pep440_rs::Version) -> bool| {
                releases::of(name).iter().rfind(|release| range(&release.version) && cap.contains(&release.version))
            };
            let own = pick
                .need
                .filter(|need| !need.range.is_empty() && newest(&|version| need.range.contains(version)).is_some());
            let range = own.map(|need| format!("{},", range_text(need))).unwrap_or_default()
                + &cap.to_string().replace(' ', "");
            let pin = Pin {
                name: name.to_owned(),
                range: range.clone(),
                is_conda: pick.via == Via::Conda,
                extras: pick.need.map(|need| need.extras.clone()).unwrap_or_default(),
                ..Pin::default()
            };
            let pair =
                selection.builds.iter().flat_map(|build| build.package.pairs.iter().map(move |pair| (build, pair)));
            let pair = pair
                .filter(|(build, pair)| pair.other == name && pair.versions.contains(&build.version))
                .filter(|(_, pair)| pair.keep.parse().is_ok_and(|keep: pep440_rs::VersionSpecifiers| keep == cap))
                .map(|(build, pair)| format!("for {} {}: {}", build.name(), build.version, pair.effect))
                .next();
            self.note(
                name,
                Some(pick.pin()),
                Some(range),
                pair.unwrap_or("later ones have dropped this GPU".to_owned()),
                Some(pick.need.unwrap_or(cause).location()),
            );
            match pick.need {
                Some(need) => self.revision.pins.push((need, pin)),
                None => self.revision.additions.push((cause, pin)),
            }
        }
    }

    /// A wheel for another torch gives way to its name, for which the installer or `install` finds one that fits.
    pub(super) fn wheels(&mut self) {
        for (pick, _) in self.case.wheel_add_ons().filter(|_| !self.nearest.keeps_wheels) {
            if let Some(need) = pick.need.filter(|need| !self.is_touched(need)) {
                let version = self.chosen(pick).map(|build| build.version.to_string());
                let range = version.as_ref().map(|version| format!("=={version}")).unwrap_or_default();
                self.revision.pins.push((need, Pin { name: pick.name.clone(), range, ..Pin::default() }));
                self.note(
                    &pick.name,
                    Some(pick.pin()),
                    version.or(Some("any".to_owned())),
                    "the pinned wheel does not work with the new versions",
                    Some(need.location()),
                );
            }
        }
    }

    /// What served the torch that is replaced.
    pub(super) fn left_behind(&mut self) {
        let (case, Some((torch, build))) = (self.case, self.torch_move()) else { return };
        let selector = self.conda_selector();
        if let Some((need, cuda)) = selector.zip(build.cuda) {
            self.revision.pins.push((
                need,
                Pin { name: need.name.clone(), range: format!("=={cuda}.*"), is_conda: true, ..Pin::default() },
            ));
            self.note(
                &need.name,
                Some(range_text(need)),
                Some(cuda.to_string()),
                "it selects torch's build",
                Some(need.location()),
            );
        }
        let leaves_conda = torch.via == Via::Conda && selector.is_none();
        let is_alone = case.resolution.frameworks().len() == 1;
        for &need in &case.resolution.needs {
            let is_torchs = TABLES.conda.of_torch.contains(&need.name)
                || (is_alone && ["cudatoolkit", "cudnn"].contains(&&*need.name));
            let brings_torch = case.resolution.pick(pip_name(need)).filter(|pick| {
                pick.offer
                    .release
                    .is_some_and(|release| release.requires().iter().any(|other| other.name.as_ref() == "torch"))
            });
            match brings_torch {
                _ if self.is_touched(need) => {}
                _ if !need.is_conda() && gives_way(need, case.build(torch).as_ref(), build) => {
                    self.remove(need, "torch brings its own")
                }
                _ if !need.is_conda() => {}
                _ if need.name == "cpuonly" || (leaves_conda && is_torchs) => {
                    self.remove(need, "only conda's torch needed it")
                }
                Some(pick) if leaves_conda => {
                    let range = if need.is_pin() {
                        format!("=={}", pick.version())
                    } else {
                        range_text(need).replace("any", "")
                    };
                    self.revision.pins.push((need, Pin { name: pick.name.clone(), range, ..Pin::default() }));
                    self.note(
                        &pick.name,
                        Some(pick.pin()),
                        Some(pick.pin()),
                        "from pip, since conda would bring its own torch",
                        Some(need.location()),
                    );
                }
                None if leaves_conda && (need.name.contains("torch") || need.name == "pyg") => {
                    self.cautions.push(format!(
                        "{}: conda's {} brings conda's torch; install it with pip instead",
                        need.location(),
                        need.name
                    ));
                }
                _ if selector.is_some() && conda::build_of(need).is_some_and(|build| build.contains("cu")) => {
                    self.drop_build(need)
                }
                _ => {}
            }
        }
        let indexes = case.project.steps.iter().flat_map(|step| &step.indexes);
        for index in
            indexes.filter(|index| Shelf::of(&index.url.text, "torch").is_none() && index.url.text.contains("torch"))
        {
            self.cautions.push(format!("{}: the wheels of this page are for the former torch", index.url.location));
        }
    }
}
