//! The changes to what a project's packages run on: its system, Python, compiler, image and toolkit.

use cudamend_core::{CudaVersion, cuda};
use cudamend_packages::builds::Build;
use cudamend_packages::releases;
use cudamend_project::{Manager, Pin, Written};

use crate::project::conda;
use crate::project::pick::Via;
use crate::project::tables::TABLES;
use crate::project::toolkit::{architectures, serves};
use crate::project::{locks, replay};

use super::{Reviser, range_text};

impl<'p> Reviser<'_, 'p> {
    /// An environment that was exported on the other system.
    pub(super) fn other_system(&mut self) {
        let (case, foreign) = (self.case, self.case.foreign_needs());
        let os = case.machine().platform.os;
        if let Some((names, list)) = &case.project.platforms {
            let own = locks::conda_platform(case.machine().platform);
            if let Some(open) = list.text.strip_suffix(']').filter(|_| names.iter().all(|name| name != own)) {
                let kept = open.trim_end().trim_end_matches(',');
                self.set(
                    "platforms",
                    list,
                    format!("{kept}, \"{own}\"{}]", &open[kept.len()..]),
                    "pixi installs only on those listed",
                );
            }
        }
        let reason = format!("it exists only for {}", os.pick("Windows", "Linux"));
        for &need in &foreign {
            if !self.is_touched(need) {
                self.revision.foreign.push(need);
                self.note(&need.name, Some(range_text(need)), None, &reason, Some(need.location()));
            }
        }
        let is_other_python = self.nearest.selection.python.minor() != case.resolution.python;
        if is_other_python || foreign.iter().any(|need| need.is_conda()) {
            let built: Vec<_> = case
                .resolution
                .needs
                .iter()
                .copied()
                .filter(|need| conda::build_of(need).is_some() && !self.is_touched(need))
                .collect();
            built.iter().for_each(|need| self.drop_build(need));
            if let Some(first) = built.first() {
                let reason = format!(
                    "{} name builds for another {}",
                    built.len(),
                    if is_other_python { "Python" } else { "system" }
                );
                self.note(
                    "build strings",
                    conda::build_of(first).map(str::to_owned),
                    None,
                    reason,
                    Some(first.location()),
                );
            }
        }
    }

    pub(super) fn python(&mut self) {
        let (case, selection) = (self.case, &self.nearest.selection);
        let (old, new) = (case.resolution.python, selection.python.minor());
        let moved = self.nearest.held.iter().filter(|pick| self.changes.iter().any(|change| change.name == pick.name));
        let least = moved.filter_map(|pick| self.chosen(pick)?.pythons.minors().next()).max().unwrap_or(0).min(new);
        let is_locked_whole =
            matches!(case.project.manager, Manager::Uv | Manager::Poetry) || self.revision.index.is_some();
        let (least, chosen) = (
            replay::python_version(if is_locked_whole || old != new { least } else { 0 }),
            replay::python_version(new),
        );
        for limit in &case.project.python {
            if let Some(text) = limit.revised(&least, &chosen) {
                let reason = if limit.admits(&chosen) {
                    "the new packages have no wheels for the older ones"
                } else {
                    "the nearest that the packages have wheels for"
                };
                let bare = |text: &str| Some(text.trim_start_matches('=').to_owned());
                self.note("python", bare(&limit.written.text), bare(&text), reason, Some(&limit.written.location));
                self.revision.python = Some((least.clone(), chosen.clone()));
            }
        }
        if old == new {
            return;
        }
        self.cautions
            .push(format!("the new versions need Python 3.{new}, but the project's other pins were made for 3.{old}"));
        // The chooser was not asked about these, since it would take them for users of the GPU.
        for pick in case.resolution.picks.iter().filter(|pick| pick.via == Via::Index) {
            let has_wheel = |release: &&releases::Release| release.wheel(case.machine().platform, new).is_some();
            let lacks_wheel =
                pick.offer.release.is_some_and(|release| !release.wheels.is_empty() && !has_wheel(&release));
            let Some(need) = pick
                .need
                .filter(|need| need.is_pin() && lacks_wheel && self.chosen(pick).is_none() && !self.is_touched(need))
            else {
                continue;
            };
            let with_wheel = releases::of(&pick.name).iter().filter(has_wheel).filter(|release| !release.is_yanked);
            if let Some(release) =
                with_wheel.clone().find(|release| release.version > pick.version()).or(with_wheel.clone().next_back())
            {
                self.revision.pins.push((
                    need,
                    Pin {
                        name: pick.name.clone(),
                        extras: need.extras.clone(),
                        range: format!("=={}", release.version),
                        ..Pin::default()
                    },
                ));
                self.note(
                    &pick.name,
                    Some(pick.pin()),
                    Some(release.version.to_string()),
                    format!("the nearest with a wheel for Python 3.{new}"),
                    Some(need.location()),
                );
            }
        }
    }

    /// conda's compiler follows torch, and the architecture list follows the GPUs.
    pub(super) fn compiler(&mut self) {
        let (case, new) = (self.case, self.nearest.selection.cuda);
        let is_unfit = |release: CudaVersion| {
            release.major != new.major
                || case.machine().gpus.iter().any(|&gpu| cuda::predates(release, gpu) && !cuda::predates(new, gpu))
        };
        let label = cuda::release(new).map(|release| release.label.to_string()).unwrap_or_default();
        for (need, release) in case.conda_parts(&TABLES.conda.with_nvcc) {
            if !release.is_some_and(is_unfit) || self.torch_move().is_none() && case.compiled().is_empty() {
                continue;
            }
            let channels = conda::channel_of(need)
                .into_iter()
                .chain(case.project.step_of(need).into_iter().flat_map(|step| &step.channels));
            for channel in channels.filter(|channel| conda::cuda_of_label(channel).is_some()) {
                let start = channel.text.rsplit_once("cuda-").map_or("", |(start, _)| start);
                self.set("channel", channel, format!("{start}cuda-{label}"), "the compiler must be torch's");
            }
            if !need.range.is_empty() && !self.is_touched(need) {
                let name = if need.name == "cudatoolkit-dev" && new.major >= 12 { "cuda-toolkit" } else { &need.name };
                self.revision.pins.push((
                    need,
                    Pin { name: name.to_owned(), range: format!("=={new}.*"), is_conda: true, ..Pin::default() },
                ));
                self.note(
                    &need.name,
                    Some(range_text(need)),
                    Some(new.to_string()),
                    "the compiler must be torch's",
                    Some(need.location()),
                );
            }
        }
        for (_, step) in case.compiled() {
            let Some((written, list)) =
                step.arch_list.as_ref().and_then(|written| Some((written, architectures(written)?)))
            else {
                continue;
            };
            let release = case
                .compiler(step)
                .and_then(|compiler| compiler.release)
                .filter(|&release| !is_unfit(release))
                .unwrap_or(new);
            let words = written.text.split([';', ' ', ',']).filter(|word| !word.is_empty()).zip(&list);
            let known = words
                .filter(|(_, (target, _))| !cuda::predates(release, *target) && !cuda::has_dropped(release, *target));
            let added = case.machine().gpus.iter().filter(|&&gpu| !serves(&list, gpu)).map(|gpu| gpu.dotted());
            let all: Vec<_> = known.map(|(word, _)| word.to_owned()).chain(added).collect();
            let separator = written.text.chars().find(|c| [';', ' '].contains(c));
            if all.len() != list.len() || !case.machine().gpus.iter().all(|&gpu| serves(&list, gpu)) {
                // A list of one may stand without quotes, where a separator would end it.
                let text = separator.map_or_else(
                    || all.last().cloned().unwrap_or_default(),
                    |separator| all.join(&separator.to_string()),
                );
                self.set(
                    "TORCH_CUDA_ARCH_LIST",
                    written,
                    text,
                    "the extensions need code for this GPU, from a compiler that knows each entry",
                );
            }
        }
    }

    /// Another base image: for the set's CUDA and Python, with whatever the set needs of it.
    pub fn image(&mut self) {
        let (case, selection) = (self.case, &self.nearest.selection);
        let torch = selection.build("torch");
        let images = case.project.steps.iter().filter_map(|step| {
            Some((step.image.as_ref()?, case.compiled().iter().any(|(_, own)| std::ptr::eq(*own, step))))
        });
        let mut images: Vec<_> = images.chain(case.project.image.iter().map(|image| (image, false))).collect();
        images.sort_by_key(|(_, compiles)| !compiles);
        for (image, compiles) in images {
            let mut facts = crate::project::image::ImageFacts::of(image);
            let is_done = |(other, _): &(&Written, _)| other.location == facts.reference.location;
            if self.revision.settings.iter().any(is_done) {
                continue;
            }
            facts.has_nvcc |= compiles;
            let lacking = selection.lacking_libraries().filter_map(Build::cudnn).max().map(|cudnn| cudnn.major());
            facts.has_libraries |= selection.lacking_libraries().next().is_some();
            let of_torch =
                torch.and_then(Build::usual_cudnn).map(|cudnn| cudnn.major()).filter(|_| facts.torch.is_some());
            let cudnn = lacking
                .or(of_torch)
                .or(facts.cudnn.map(|_| if selection.cuda >= CudaVersion::new(12, 4) { 9 } else { 8 }));
            let python = Some(selection.python.minor())
                .filter(|&python| python != case.resolution.python && facts.python.is_some());
            if let Some(name) = facts.renamed(selection.cuda, torch.map(|torch| &torch.version), cudnn, python) {
                self.set(
                    "image",
                    facts.reference,
                    name,
                    format!("the set needs CUDA {} and Python {}", selection.cuda, selection.python),
                );
            }
        }
    }

    /// For a framework that expects a toolkit, which `install` then fetches.
    pub fn toolkit(&mut self) {
        let release = self.nearest.selection.cuda.to_string();
        let old = self.case.project.toolkit.as_ref();
        self.revision.toolkit = Some(release.clone());
        let reason = "no wheel brings these libraries; `cudamend install` fetches the toolkit that is pinned";
        self.note("toolkit", old.map(|old| old.text.clone()), Some(release), reason, old.map(|old| &old.location));
    }
}
