//! What the installer is to be asked for, once the plan's changes are made to the project's requirements.

use std::path::Path;

use cudamend_core::HostPath;
use cudamend_core::install::Install;
use cudamend_core::requirement::parse_requirement;
use cudamend_project::{Index, Need, Origin, Pin};
use pep508_rs::Requirement;

use super::case::Case;
use super::nearest::Nearest;
use super::offers::{Shelf, is_on_pytorchs_index, without_tags};
use super::pick::{Basis, Pick, Via};
use super::revision::{Reviser, range_as_written};
use super::tables::{TABLES, pip_name};

#[derive(Clone, Default)]
pub struct Wanted {
    /// The GPU builds that cudamend has chosen, with the libraries that they need. They outrank every other requirement.
    pub stack: Vec<Install>,
    /// The packages that the project means to run on the GPU.
    pub for_gpu: Vec<String>,
    /// The other requirements, constraints and overrides that apply to the platform and the Python, under pip's names.
    pub needs: Vec<Need>,
    /// The requirements that were conda's, whose versions the usual index may lack.
    pub from_conda: Vec<String>,
    /// The project's indexes, but for PyTorch's where the stack says which build to take.
    pub indexes: Vec<Index>,
    /// conda's requirements whose names on the usual index are unknown, as conda spells them.
    pub conda_only: Vec<String>,
    /// Repositories, archives and folders, for the lines that `plan` prints.
    pub sources: Vec<SourcePackage>,
}

#[derive(Clone)]
pub struct SourcePackage {
    /// As pip takes it.
    pub requirement: String,
    pub is_editable: bool,
    pub compiles_cuda: bool,
}

fn revised(need: &Need, pin: &Pin) -> Need {
    let mut new = need.clone();
    (new.name, new.extras, new.hashes) = (pin.name.clone(), pin.extras.clone(), Vec::new());
    new.range = pin.range.parse().unwrap_or(new.range);
    if !pin.is_conda && !matches!(new.origin, Origin::Index(_)) {
        new.origin = Origin::Index(None);
    }
    new
}

/// Whether a conda package is there only for conda's Python or for its GPU builds.
fn is_served(name: &str) -> bool {
    let tables = &TABLES.conda;
    let lists = [&tables.selectors, &tables.with_nvcc, &tables.with_libraries, &tables.of_torch];
    lists.iter().any(|names| names.iter().any(|own| own == name)) || ["python", "pip", "cudnn"].contains(&name)
}

impl Wanted {
    pub(super) fn of(case: &Case, nearest: &Nearest, reviser: &Reviser) -> Self {
        let is_changed = |name: &str| reviser.changes.iter().any(|change| change.name == name);
        let is_chosen = |pick: &&&Pick| {
            let is_settled = pick.basis != Basis::Assumed || !case.setting.resolving.asks_uv;
            let needs_build = pick.via == Via::Image
                || (is_settled && pick.via == Via::Conda)
                || (is_settled && is_on_pytorchs_index(&pick.name) && pick.offer.index.is_some());
            pick.package().is_some_and(|package| !package.is_ordinary()) && (is_changed(&pick.name) || needs_build)
        };
        let chosen: Vec<_> = nearest.held.iter().filter(is_chosen).collect();
        let builds: Vec<_> = chosen.iter().filter_map(|pick| reviser.chosen(pick)).collect();
        let mut wanted = Self { stack: nearest.selection.installs_of(&builds), ..Self::default() };
        let names = |pick: &Pick| [Some(pick.name.clone()), pick.package().map(|package| package.name.to_owned())];
        wanted.for_gpu = cudamend_core::distinct(case.gpu_packages().flat_map(names).flatten());
        let torch_moves = is_changed("torch");
        let is_torch_known = case.resolution.pick("torch").is_none_or(|torch| torch.via != Via::Unknown);

        for mut need in Self::after_changes(case, reviser) {
            if chosen.iter().any(|pick| pick.name == pip_name(&need))
                && (is_changed(pip_name(&need)) || need.hashes.is_empty())
            {
                continue;
            }
            if need.is_conda() && !wanted.take_from_conda(case, &mut need) {
                continue;
            }
            if torch_moves || (is_torch_known && is_on_pytorchs_index(&need.name) && need.hashes.is_empty()) {
                need.range = without_tags(&need.range);
            }
            wanted.needs.push(need);
        }

        let compiled = case.compiled();
        let source = |need: &Need| {
            Some(SourcePackage {
                requirement: Self::place_of(need, &case.project.root)?,
                is_editable: matches!(need.origin, Origin::Folder { is_editable: true, .. }),
                compiles_cuda: compiled.iter().any(|(own, _)| own.written == need.written),
            })
        };
        wanted.sources = wanted.needs.iter().filter(|need| !need.is_constraint).filter_map(source).collect();
        let is_replaced = |index: &&Index| match Shelf::of(&index.url.text, "torch") {
            Some(Shelf::Unknown) if index.url.text.contains("pytorch") => false,
            Some(Shelf::Unknown) | None => torch_moves && is_page_for_one_torch(&index.url.text),
            Some(_) => is_torch_known,
        };
        let indexes = case.project.steps.iter().flat_map(|step| &step.indexes);
        wanted.indexes = indexes.filter(|index| !is_replaced(index)).cloned().collect();
        wanted
    }

    /// The project's requirements as the plan leaves them. Of two steps that name a package, the later pin wins.
    fn after_changes(case: &Case, reviser: &Reviser) -> Vec<Need> {
        let revision = &reviser.revision;
        let is_dropped =
            |need: &Need| revision.removals.iter().chain(&revision.foreign).any(|other| std::ptr::eq(*other, need));
        let step_of = |need: &Need| {
            let step = case.project.step_of(need)?;
            case.project.steps.iter().position(|other| std::ptr::eq(other, step))
        };
        let is_superseded = |need: &Need| {
            let replaces =
                |later: &Need| later.is_pin() || !matches!(later.origin, Origin::Index(_) | Origin::Conda { .. });
            let mut namesakes = case.resolution.needs_of(pip_name(need)).filter(|_| !need.name.is_empty());
            need.has_real_name() && namesakes.any(|later| replaces(later) && step_of(later) > step_of(need))
        };
        let current = case.resolution.needs.iter().filter(|need| !is_dropped(need) && !is_superseded(need));
        let own = current.map(|&need| {
            let pin = revision.pins.iter().find(|(own, _)| std::ptr::eq(*own, need));
            pin.map_or(need.clone(), |(_, pin)| revised(need, pin))
        });
        let limits = revision.additions.iter().map(|(beside, pin)| {
            let mut limit = revised(beside, pin);
            (limit.origin, limit.is_constraint) = (Origin::Index(None), true);
            limit
        });
        own.chain(limits).collect()
    }

    /// Turns a conda requirement into one on the usual index, where the name is known to mean the same there.
    fn take_from_conda(&mut self, case: &Case, need: &mut Need) -> bool {
        let name = pip_name(need).to_owned();
        if is_served(&need.name) {
            return false;
        }
        if case.resolution.pick(&name).is_none() && !cudamend_project::is_published_package(&name) {
            self.conda_only.push(format!("{name}{}", range_as_written(need).replacen("==", "=", 1)));
            return false;
        }
        self.from_conda.push(name.clone());
        (need.name, need.origin) = (name, Origin::Index(None));
        true
    }

    /// The requirements that had no say in the choice of builds, for the lines that `plan` prints.
    pub(super) fn beside(&self, nearest: &Nearest) -> Vec<Requirement> {
        let is_other = |need: &&Need| !need.is_constraint && nearest.held.iter().all(|pick| pick.name != need.name);
        self.needs.iter().filter(is_other).filter_map(|need| parse_requirement(&Self::line_of(need)?)).collect()
    }

    /// A requirement on an index or on a wheel's address, as a line of a requirements file.
    pub fn line_of(need: &Need) -> Option<String> {
        let extras = if need.extras.is_empty() { String::new() } else { format!("[{}]", need.extras.join(",")) };
        match &need.origin {
            Origin::Index(_) => Some(format!("{}{extras}{}", need.name, need.range.to_string().replace(' ', ""))),
            Origin::Wheel { address, .. } if address.contains("://") => {
                Some(format!("{}{extras} @ {address}", need.name))
            }
            _ => None,
        }
    }

    /// The address or the absolute path of a requirement that no index serves. `root` is the project's folder.
    pub fn place_of(need: &Need, root: &Path) -> Option<String> {
        let local = |path: &str| Some(HostPath::from(std::path::absolute(root.join(path)).ok()?).tidied().to_string());
        match &need.origin {
            Origin::Wheel { address, .. } | Origin::Remote(address) if !address.contains("://") => local(address),
            Origin::Remote(address) => Some(address.clone()),
            Origin::Folder { path, .. } => local(path),
            _ => None,
        }
    }
}

/// PyG and OpenMMLab have a page of wheels for each torch.
fn is_page_for_one_torch(url: &str) -> bool {
    let mut after_name = url.match_indices("torch").map(|(at, name)| url[at + name.len()..].trim_start_matches('-'));
    after_name.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || c == '$'))
}
