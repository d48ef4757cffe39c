//! The places that a wheel may come from, and looking in each without fetching more than a page or a source.

use std::collections::VecDeque;

use cudamend_core::requirement::{parse_requirement, range_of};
use cudamend_core::{CudaVersion, Host, HostPath};
use cudamend_store::{KeptWheel, Pin, PublishedWheel, StoreError, WheelName, Wheels, astral_page};
use pep440_rs::Version;
use pep508_rs::Requirement;

use super::{Search, gpus_in_words, narrowed};
use crate::build::{Build, SourceTree, settings_of};
use crate::install::wanted::Location;
use crate::recipe::Recipe;
use crate::site::Site;
use crate::{PlanItem, RepairError};

/// How far back through a package's releases a wheel that fits is looked for, and a source whose needs can be met.
const WHEEL_TRIES: usize = 10;
const SOURCE_TRIES: usize = 4;

pub enum Place {
    Kept(KeptWheel),
    Index {
        requirement: Requirement,
        pytorch_index: Option<CudaVersion>,
        tries: usize,
    },
    /// Wheels, or pages that link to them. An empty list of `releases` stands for any that the requirement allows.
    Published {
        by: &'static str,
        addresses: Vec<String>,
        requirement: Requirement,
        releases: Vec<Version>,
    },
    Listed {
        by: &'static str,
        wheels: VecDeque<PublishedWheel>,
    },
    Source {
        requirement: Requirement,
        tries: usize,
        has_tried_index: bool,
    },
    Direct(Location),
    Fetched {
        source: Box<SourceTree>,
        title: String,
        content: Option<String>,
        older: Option<Box<Place>>,
    },
}

pub enum Candidate {
    Kept(KeptWheel),
    Index {
        wheels: Wheels,
        pin: Pin,
        older: Option<Box<Place>>,
    },
    Published {
        by: &'static str,
        wheel: PublishedWheel,
        size: u64,
    },
    /// A wheel's file or address, as the user gave it.
    Named(Wheels),
    Build(Box<Build>),
}

fn index_name(pytorch_index: Option<CudaVersion>) -> String {
    pytorch_index.map_or("your index".to_owned(), |cuda| format!("PyTorch's index for CUDA {cuda}"))
}

impl Candidate {
    pub fn label(&self) -> String {
        match self {
            Self::Kept(wheel) => format!("the {} built earlier", wheel.record.file),
            Self::Index { wheels, pin, .. } => format!("{pin} on {}", index_name(wheels.pytorch_index)),
            Self::Published { by, wheel, .. } => format!("{} from {by}", wheel.name.file),
            Self::Named(wheels) => WheelName::at(&wheels.requirements[0]).map(|name| name.file).unwrap_or_default(),
            Self::Build(build) => format!("a build of {}", build.title),
        }
    }

    /// Where to look for the release before it.
    pub fn older(self) -> Option<Place> {
        if let Self::Index { older, .. } = self { older.map(|place| *place) } else { None }
    }
}

/// The wheels in the store that were built for an environment like this one, from a source of this digest or from a release.
pub fn kept_for(site: &Site, content: Option<&String>) -> Vec<KeptWheel> {
    let torch = site.target.torch.as_ref().map(ToString::to_string);
    let mut wheels = site.store.kept_wheels();
    wheels.retain(|KeptWheel { record, .. }| {
        record.content.as_ref() == content
            && record.python == site.target.python_tags()
            && (record.torch.is_none() || record.torch == torch)
            && (record.gpus.is_empty() || site.target.gpus.iter().all(|gpu| record.gpus.contains(gpu)))
            && record.settings == settings_of(site.fixer.host.variables(), &record.switches)
    });
    wheels
}

impl Place {
    /// Every place for a package of this name, in order. The index is asked only if `has_wheels`, or if the package is
    /// known: the last wheel of one that has since been published as source alone may be years old.
    pub fn all_for(site: &Site, requirement: &Requirement, has_wheels: bool) -> Result<Vec<Self>, RepairError> {
        let (name, requirement) =
            (requirement.name.as_ref(), Requirement { extras: Vec::new(), ..requirement.clone() });
        let recipe = Recipe::of(name);
        let compile = recipe.as_ref();
        let is_tabled = site.tabled(name).is_some_and(|package| package.compile.is_some());
        let releases = if is_tabled { site.fitting_releases(&requirement) } else { Vec::new() };
        let (fitting, newest) = match releases.first().zip(releases.last()) {
            Some((newest, oldest)) => (
                narrowed(&requirement, &format!(">={oldest},<={newest}")),
                narrowed(&requirement, &format!("<={newest}")),
            ),
            None if is_tabled => {
                let advice = format!("`cudamend install {name}` takes one that does, or names the torch that it needs");
                return Err(RepairError::Declined(format!(
                    "{requirement} does not go with this torch and GPU; {advice}"
                )));
            }
            None => (requirement.clone(), requirement.clone()),
        };
        let mut places: Vec<_> = Search::kept(site, &newest).into_iter().map(Self::Kept).collect();
        // Such a package's name on the index is somebody else's.
        let repository = compile.and_then(|compile| compile.source.clone());
        let asks_index = (has_wheels || compile.is_some()) && repository.is_none();
        places.extend(asks_index.then(|| Self::Index {
            requirement: fitting,
            pytorch_index: None,
            tries: WHEEL_TRIES,
        }));

        let published = |by, addresses: Vec<String>| {
            let (addresses, requirement, releases) =
                (cudamend_core::distinct(addresses), requirement.clone(), releases.clone());
            (!addresses.is_empty()).then_some(Self::Published { by, addresses, requirement, releases })
        };
        let templates = compile.map(|recipe| recipe.wheel_templates(site.target.cuda)).unwrap_or_default();
        for (recipe, template) in compile.into_iter().cycle().zip(&templates) {
            let of_release = |version: &pep440_rs::Version| {
                let template = recipe.wheel_address(template, version, site.target.cuda);
                site.target.fill_in(&template, Some(&version.to_string()))
            };
            let addresses = releases.iter().filter_map(of_release).chain(site.target.fill_in(template, None));
            places.extend(published("its maker", addresses.collect()));
        }
        let astral =
            site.target.torch.as_ref().and_then(|torch| torch.cuda).filter(|_| compile.is_some_and(|it| it.astral));
        places.extend(published("Astral's GPU index", Vec::from_iter(astral.map(|cuda| astral_page(name, cuda)))));
        places.push(match repository.or_else(|| compile?.tagged_source(releases.first()?)) {
            Some(repository) => Self::Direct(Location::Source(repository)),
            None => Self::Source { requirement: newest, tries: SOURCE_TRIES, has_tried_index: asks_index },
        });
        Ok(places)
    }

    pub fn label(&self) -> String {
        match self {
            Self::Kept(wheel) => format!("the {} built earlier", wheel.record.file),
            Self::Index { pytorch_index, .. } => index_name(*pytorch_index),
            Self::Published { by, .. } | Self::Listed { by, .. } => (*by).to_owned(),
            Self::Source { .. } => "its source".to_owned(),
            Self::Direct(location) => location.title(),
            Self::Fetched { title, .. } => format!("a build of {title}"),
        }
    }
}

fn below(requirement: &Requirement, version: &str) -> Option<Requirement> {
    let is_pinned = range_of(requirement).iter().any(|limit| *limit.operator() == pep440_rs::Operator::Equal);
    (!is_pinned).then(|| narrowed(requirement, &format!("<={0},!={0}", version.split('+').next().unwrap_or_default())))
}

fn declined<T>(reason: impl Into<String>) -> Result<T, RepairError> {
    Err(RepairError::Declined(reason.into()))
}

impl Search {
    /// What a place has, with what taking it means. `None` where it only leads to further places, which come next.
    pub(super) fn look(
        &mut self,
        site: &mut Site,
        place: Place,
    ) -> Result<Option<(Candidate, Vec<PlanItem>)>, RepairError> {
        let (host, offline) = (site.fixer.host, site.fixer.options.offline);
        let (candidate, action) = match place {
            Place::Kept(wheel) if !wheel.is_whole() => return declined("it is damaged"),
            Place::Kept(wheel) => {
                let (package, version, gpus) = (&wheel.record.package, &wheel.record.version, gpus_in_words(&wheel));
                let action = PlanItem::local(format!(
                    "installs {package} {version} from the wheel that was built earlier{gpus}"
                ));
                (Candidate::Kept(wheel), action)
            }
            Place::Index { requirement, pytorch_index, tries } => {
                let asked =
                    Wheels { requirements: vec![requirement.to_string()], with_dependencies: false, pytorch_index };
                let pin = match site.newest_wheel(&asked) {
                    Ok(Some(pin)) => pin,
                    Err(error) if tries == 1 => return Err(error.into()),
                    _ if tries < WHEEL_TRIES => return Ok(None),
                    _ => return declined("it has no wheel for this Python"),
                };
                let older = below(&requirement, &pin.version).filter(|_| tries > 2);
                let older =
                    older.map(|requirement| Box::new(Place::Index { requirement, pytorch_index, tries: tries - 1 }));
                let wheels = Wheels { requirements: vec![pin.to_string()], ..asked };
                let summary = format!("installs {} {} from {}", pin.name, pin.version, index_name(pytorch_index));
                (
                    Candidate::Index { wheels: wheels.clone(), pin, older },
                    PlanItem::downloading(summary, site.size_of(&wheels)),
                )
            }
            Place::Published { by, addresses, requirement, releases } => {
                let mut wheels = Vec::new();
                for address in addresses {
                    match site.store.published(&address) {
                        Err(StoreError::Refused { .. }) => {}
                        listed => wheels.extend(listed?),
                    }
                }
                let version = |wheel: &PublishedWheel| wheel.name.version.parse::<Version>().ok();
                let is_wanted = |it: Version| {
                    range_of(&requirement).contains(&it) && releases.first().is_none_or(|newest| it <= *newest)
                };
                wheels.retain(|it| {
                    it.name.package == requirement.name.as_ref()
                        && site.target.admits(&it.name)
                        && version(it).is_some_and(is_wanted)
                });
                wheels.sort_by_key(|wheel| std::cmp::Reverse(version(wheel)));
                self.places.push_front(Place::Listed { by, wheels: wheels.into_iter().take(WHEEL_TRIES).collect() });
                return Ok(None);
            }
            Place::Listed { by, mut wheels } => loop {
                let Some(wheel) = wheels.pop_front() else {
                    return declined(format!("it has no wheel for {}", site.target.in_words()));
                };
                let size = match site.store.size_of(&wheel) {
                    Err(StoreError::Refused { .. }) => continue,
                    size => size?,
                };
                if !wheels.is_empty() {
                    self.places.push_front(Place::Listed { by, wheels });
                }
                let summary =
                    format!("installs {} {} from {by}: {}", wheel.name.package, wheel.name.version, wheel.address());
                break (Candidate::Published { by, wheel, size }, PlanItem::downloading(summary, Some(size)));
            },
            Place::Direct(Location::Wheel(file)) => {
                let size = if file.contains("://") { site.store.size_at(&file) } else { Some(0) };
                let summary = format!("installs {}, if its binaries fit", self.title);
                (
                    Candidate::Named(Wheels { requirements: vec![file], ..Wheels::default() }),
                    PlanItem::downloading(summary, size),
                )
            }
            Place::Direct(location) => {
                let source = match &location {
                    Location::Folder(folder) => SourceTree::copy_of(folder)?,
                    Location::Wheel(text) | Location::Source(text) => fetch(site, text, offline)?,
                };
                let ask_git = |git: HostPath| host.run(&git, &["-C", source.folder.to_str()?, "rev-parse", "HEAD"]);
                let is_repository = matches!(&location, Location::Source(text) if text.starts_with("git+"));
                let head = is_repository.then(|| host.which(host.variables(), "git").and_then(ask_git)).flatten();
                self.commit = head.and_then(|head| Some(head.lines().next()?.to_owned()));
                self.location = Some(location.clone());
                let content = Some(source.content());
                let kept = kept_for(site, content.as_ref()).into_iter().map(Place::Kept);
                let fetched = Place::Fetched {
                    source: Box::new(source),
                    title: location.title(),
                    content: content.clone(),
                    older: None,
                };
                self.places = kept.chain([fetched]).chain(std::mem::take(&mut self.places)).collect();
                return Ok(None);
            }
            Place::Source { requirement, tries, has_tried_index } => {
                let source = fetch(site, &requirement.to_string(), offline)?;
                let version = source.version.clone().unwrap_or_default();
                let older = below(&requirement, &version)
                    .filter(|_| tries > 1 && parse_requirement(&format!("a=={version}")).is_some());
                let older = older.map(|requirement| {
                    Box::new(Place::Source { requirement, tries: tries - 1, has_tried_index: true })
                });
                // An older wheel of an ordinary package is better than compiling its newest release.
                let is_ordinary =
                    !has_tried_index && !source.has_cuda() && !source.uses_torch() && source.other_files > 0;
                let title = format!("{} {version}", requirement.name);
                self.places.push_front(Place::Fetched { source: Box::new(source), title, content: None, older });
                if is_ordinary {
                    self.places.push_front(Place::Index { requirement, pytorch_index: None, tries: 2 });
                }
                return Ok(None);
            }
            Place::Fetched { source, title, content, older } => {
                let mut requirements = self.applicable(site, source.requirements.clone());
                requirements.retain(|it| site.with_dependencies || it.name.as_ref() == "torch");
                let needed = site
                    .resolve(&requirements, true)
                    .inspect_err(|_| older.into_iter().for_each(|it| self.places.push_front(*it)))?;
                let build = Build::plan(site, *source, self.name.as_deref(), title, content)?;
                let actions = site
                    .describe_needed(&needed, "installs what it needs:")
                    .into_iter()
                    .chain(build.actions(&site.target.gpus));
                let actions = actions.collect();
                return Ok(Some((Candidate::Build(Box::new(build)), actions)));
            }
        };
        Ok(Some((candidate, vec![action])))
    }
}

fn fetch(site: &Site, requirement: &str, offline: bool) -> Result<SourceTree, RepairError> {
    site.fixer.step(&format!("fetching the source of {requirement}"));
    let scratch = tempfile::tempdir()?;
    let folder = site.installer.fetch_source(requirement, scratch.path(), offline)?;
    Ok(SourceTree::read(scratch, folder))
}
