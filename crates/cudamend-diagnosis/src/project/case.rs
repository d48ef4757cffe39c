//! One project on one machine: all that the rules and the plan look at.

use cudamend_core::host::driver::Gpu;
use cudamend_core::{Capability, Code, Finding, Location, Os, distinct};
use cudamend_packages::builds::Build;
use cudamend_packages::tables::ADVICE;
use cudamend_plan::TargetMachine;
use cudamend_project::{Need, Origin, Project, Step};

use super::image::{ImageFacts, Kind};
use super::pick::{Basis, Pick, Resolution, Via};
use super::{Resolved, Setting, replay, tables};

/// The driver branches under which an image's own, newer driver library works. Source: "CUDA Compatibility".
const LONG_TERM_BRANCHES: [u32; 5] = [450, 470, 535, 570, 580];

pub(super) struct Case<'p> {
    pub project: &'p Project,
    /// For a Dockerfile, the machine as it looks from inside the image.
    pub setting: Setting,
    pub image: Option<ImageFacts<'p>>,
    pub resolution: Resolution<'p>,
}

fn is_for_data_centres(gpu: &Gpu) -> bool {
    let name = gpu.name.to_ascii_uppercase();
    let is_model_alone = name.starts_with(|c: char| c.is_ascii_digit());
    !is_model_alone && !["RTX", "GTX", "GEFORCE", "TITAN", "QUADRO", "MX", "SM"].iter().any(|word| name.contains(word))
}

impl<'p> Case<'p> {
    pub fn new(project: &'p Project, setting: &Setting) -> Self {
        let (mut setting, image) = (setting.clone(), project.image.as_ref().map(ImageFacts::of));
        if let Some(image) = &image {
            let machine = &mut setting.machine;
            // Docker on Windows runs Linux containers, with the driver of Windows.
            (machine.platform.os, machine.glibc, machine.pythons_at_hand) = (Os::Linux, None, Vec::new());
            machine.platform.arch =
                project.image.as_ref().and_then(|image| image.arch).unwrap_or(machine.platform.arch);
            setting.toolkits.clear();
            let brings_driver = image.kind == Kind::Cuda
                && machine.driver_os == Os::Linux
                && machine.driver.as_ref().is_some_and(|driver| LONG_TERM_BRANCHES.contains(&driver.major()))
                && !setting.gpus.is_empty()
                && setting.gpus.iter().all(is_for_data_centres);
            machine.reported_level = machine.level().max(image.cuda.filter(|_| brings_driver));
        }
        Self { project, resolution: replay::replay(project, &setting), setting, image }
    }

    pub fn machine(&self) -> &TargetMachine {
        &self.setting.machine
    }

    pub fn build(&self, pick: &Pick) -> Option<Build> {
        pick.build(self.machine().platform)
    }

    /// The torch that is judged, if it has CUDA.
    pub fn torch(&self) -> Option<&Pick<'p>> {
        self.resolution.pick("torch").filter(|torch| torch.via != Via::Unknown && torch.offer.cuda.is_some())
    }

    /// The frameworks, and then what goes with torch.
    pub fn gpu_packages(&self) -> impl Iterator<Item = &Pick<'p>> {
        let goes_with_torch = |pick: &&Pick| {
            let is_named = pick.need.is_some_and(|need| !need.is_constraint);
            let is_bound = |package: &cudamend_packages::package::Package| {
                package.is_companion() || (is_named && package.needs_torch())
            };
            !pick.is_framework()
                && (pick.package().is_some_and(is_bound)
                    || (matches!(pick.via, Via::File(_)) && pick.offer.version.is_local()))
        };
        self.resolution.frameworks().into_iter().chain(self.resolution.picks.iter().filter(goes_with_torch))
    }

    /// The requirements that compile CUDA when they are installed, each with its step.
    pub fn compiled(&self) -> Vec<(&'p Need, &'p Step)> {
        let compiles = |need: &Need, step: &Step| match &need.origin {
            Origin::Folder { has_kernels: Some(has_kernels), .. } => *has_kernels,
            // Nobody sets an architecture list for a folder that compiles nothing.
            Origin::Folder { path, .. } => {
                tables::is_compiled(&need.name) || (step.arch_list.is_some() && !path.is_empty())
            }
            Origin::Remote(_) => tables::is_compiled(&need.name),
            Origin::Index(_) => {
                // DeepSpeed compiles at first use, and a page of links is there to spare the build.
                let has_prebuilt = step.indexes.iter().any(|index| {
                    ["pyg", "geometric", "mmcv", "astral"].iter().any(|word| index.url.text.contains(word))
                });
                let is_add_on = tables::package(&need.name)
                    .is_some_and(|package| package.compile.is_some() && package.needs_torch());
                is_add_on && need.name != "deepspeed" && !has_prebuilt
            }
            Origin::Conda { .. } | Origin::Wheel { .. } => false,
        };
        let needs = self.resolution.needs.iter().filter(|need| !need.is_constraint);
        needs
            .filter_map(|&need| Some((need, self.project.step_of(need)?)))
            .filter(|(need, step)| compiles(need, step))
            .collect()
    }

    /// "the RTX 5090 (sm_120)"
    pub fn gpu_title(&self, capability: Capability) -> String {
        let named = self
            .setting
            .gpus
            .iter()
            .find(|gpu| gpu.capability == Some(capability) && gpu.name.parse::<Capability>().is_err());
        named.map_or(capability.to_string(), |gpu| format!("the {} ({capability})", gpu.name))
    }

    pub fn quoted(&self, location: &Location) -> String {
        format!("{location}   {}", self.project.line_at(location).unwrap_or_default())
    }

    pub fn finding(&self, code: Code, package: &str, location: &Location, summary: String) -> Finding {
        let mut finding = Finding::new(code, summary);
        finding.package = Some(package.to_owned()).filter(|name| !name.is_empty());
        finding.location = Some(location.clone());
        finding.add_evidence("at", self.quoted(location));
        finding
    }

    /// A finding on a package, which says how it comes to be there where its own line does not.
    pub fn finding_on(&self, code: Code, pick: &Pick, summary: String) -> Finding {
        let mut finding = self.finding(code, &pick.name, &pick.location, summary);
        if pick.need.is_none_or(|need| !need.is_pin()) || pick.offer.is_cpu {
            finding.add_evidence("gives", format!("{} {}, {}", pick.name, pick.pin(), self.source_of(pick)));
        }
        finding
    }

    fn source_of(&self, pick: &Pick) -> String {
        let source = match (pick.via, pick.offer.index) {
            (Via::Image, _) => return "in the image".to_owned(),
            (Via::File(_), _) => return "the wheel that is named".to_owned(),
            (Via::Unknown, _) => return "not judged".to_owned(),
            (Via::Conda, _) => "from conda".to_owned(),
            (Via::Index, _) if !pick.offer.is_wheel => "built from source".to_owned(),
            (Via::Index, Some(index)) => format!("from the index of {}", index.url.location),
            (Via::Index, None) => "from the usual index".to_owned(),
        };
        match pick.basis {
            Basis::Locked => format!("as locked, {source}"),
            Basis::Resolved => format!("as uv resolves it, {source}"),
            Basis::Assumed => format!("assumed: the newest at the project's date, {source}"),
            Basis::Pinned | Basis::Moved => source,
        }
    }

    pub fn resolved(&self, pick: &Pick) -> Resolved {
        let version = if pick.via == Via::Unknown { String::new() } else { pick.pin() };
        Resolved {
            name: pick.name.clone(),
            version,
            source: self.source_of(pick),
            basis: pick.basis,
            location: pick.location.clone(),
        }
    }

    pub fn not_judged(&self) -> Vec<String> {
        let unread = self.project.unread.iter().map(|unread| format!("{}: {}", unread.location, unread.reason));
        let is_unknown = |pick: &&Pick| {
            pick.via == Via::Unknown
                || (pick.is_framework() && !pick.offer.is_cpu && pick.via != Via::Conda && self.lacks_row(pick))
        };
        let picks = self.gpu_packages().filter(is_unknown);
        let picks = picks.map(|pick| {
            let advice = pick.is_newer_than_tables.then(|| format!(", which may be newer than they are; {ADVICE}"));
            format!("{}: the tables do not describe this {}{}", pick.location, pick.name, advice.unwrap_or_default())
        });
        let image = self.image.iter().filter(|image| image.kind == Kind::Unknown);
        let image = image.map(|image| {
            format!("{}: what the image `{}` holds is unknown", image.reference.location, image.reference.text)
        });
        let is_open =
            |need: &&&Need| !need.is_constraint && !need.is_conda() && self.resolution.pick(&need.name).is_none();
        let may_bring = self.project.lock.is_none() && self.setting.resolving.versions.is_empty();
        let open =
            self.resolution.needs.iter().find(is_open).filter(|_| may_bring && self.resolution.frameworks().is_empty());
        let open = open.map(|need| {
            format!("{}: whether these packages bring a GPU framework is known only to `plan`", need.location().file)
        });
        distinct(image.chain(picks).chain(open).chain(unread))
    }

    /// Whether a framework's release is older than every build that the tables describe.
    pub fn lacks_row(&self, pick: &Pick) -> bool {
        let rows = pick.package().map(|package| package.rows()).unwrap_or_default();
        !rows.iter().any(|row| row.versions.as_ref().is_none_or(|range| range.contains(&pick.version())))
    }
}
