//! Repositories, archives and folders. uv could resolve these only by running them, so their requirements are read from
//! their files and added to the project's. The build confirms them later.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use cudamend_core::requirement::parse_requirement;
use cudamend_core::without_secrets;
use cudamend_diagnosis::project::{Mending, Wanted};
use cudamend_installer::{GitAddress, ResolveRequest, ResolvedPackage};
use cudamend_project::{Locked, Need, Origin};
use pep508_rs::{ExtraName, MarkerEnvironment, Requirement, VersionOrUrl};

use super::Resolver;
use crate::SetupError;
use crate::source::{Place, Source, SourceFiles};

/// A repository or an archive that is asked for.
struct Remote {
    address: String,
    name: Option<String>,
    extras: Vec<String>,
    hashes: Vec<String>,
    with_dependencies: bool,
    is_editable: bool,
}

/// Those of `lines` that apply, without their markers.
pub(crate) fn applying(lines: &[String], markers: Option<&MarkerEnvironment>, extras: &[String]) -> Vec<Requirement> {
    let extras: Vec<ExtraName> = extras.iter().filter_map(|extra| extra.parse().ok()).collect();
    let all = lines.iter().filter_map(|line| parse_requirement(line));
    let applying = all.filter(|it| markers.is_some_and(|markers| it.evaluate_markers(markers, &extras)));
    applying.map(|requirement| Requirement { marker: Default::default(), ..requirement }).collect()
}

impl Resolver<'_> {
    pub(super) fn keep_release(&mut self, files: SourceFiles) -> Source {
        let key =
            format!("{}=={}", files.name.as_deref().unwrap_or_default(), files.version.as_deref().unwrap_or_default());
        let source = Source {
            name: files.name.clone(),
            place: Place::Index,
            extras: Vec::new(),
            files,
            is_optional: false,
            is_checkout: false,
        };
        self.fetched.entry(key).or_insert(source).clone()
    }

    /// The source of a release that has no wheel here.
    pub(super) fn release(
        &mut self,
        request: &ResolveRequest,
        package: &ResolvedPackage,
    ) -> Result<Source, SetupError> {
        if let Some(known) = self.fetched.get(&format!("{}=={}", package.name, package.version)) {
            return Ok(known.clone());
        }
        let files = SourceFiles::read(&self.uv.fetch_source(request, Some(package))?);
        let (name, version) = (Some(package.name.clone()), Some(package.version.to_string()));
        Ok(self.keep_release(SourceFiles { name, version, ..files }))
    }

    fn fetch(&mut self, request: &ResolveRequest, remote: &Remote) -> Result<Source, SetupError> {
        if let Some(known) = self.fetched.get(&remote.address) {
            return Ok(known.clone());
        }
        self.progress.step(&format!("reading {}", without_secrets(&remote.address)));
        let address = match GitAddress::parse(&remote.address) {
            Some(git) if !self.offline => git.as_of(self.host, self.setting.resolving.as_of)?.to_string(),
            _ if remote.address.contains("://") => remote.address.clone(),
            _ => url::Url::from_file_path(&remote.address).map_or(remote.address.clone(), String::from),
        };
        let place = Place::Address { address, hashes: remote.hashes.clone() };
        let files = SourceFiles::read(&self.uv.fetch_source(&request.about(Vec::from_iter(place.line())), None)?);
        let (name, extras) = (files.name.clone().or(remote.name.clone()), remote.extras.clone());
        let source = Source { name, place, extras, files, is_optional: false, is_checkout: remote.is_editable };
        Ok(self.fetched.entry(remote.address.clone()).or_insert(source).clone())
    }

    fn folder(&mut self, folder: &Path, need: Option<&Need>) -> Source {
        let source = self.fetched.entry(folder.display().to_string()).or_insert_with(|| {
            let files = SourceFiles::read(folder);
            let name = files.name.clone().or(need.filter(|need| need.has_real_name()).map(|need| need.name.clone()));
            let is_asked = need.is_some_and(|need| matches!(need.origin, Origin::Folder { is_editable: true, .. }));
            let place = Place::Folder { is_editable: is_asked || folder == self.root };
            let extras = need.map(|need| need.extras.clone()).unwrap_or_default();
            Source { name, place, extras, files, is_optional: need.is_none(), is_checkout: false }
        });
        source.clone()
    }

    /// The project's own folders. Their requirements are among the project's already.
    fn folders(&mut self, wanted: &Wanted) -> Vec<Source> {
        let mut sources: Vec<Source> = Vec::new();
        for need in wanted.needs.iter().filter(|need| !need.is_constraint) {
            let is_package = matches!(need.origin, Origin::Folder { has_kernels: Some(_), .. });
            let Some(folder) = Wanted::place_of(need, &self.root).filter(|_| is_package) else { continue };
            sources.push(self.folder(Path::new(&folder), Some(need)));
        }
        for extension in &self.survey.extensions {
            sources.push(self.folder(&self.root.join(extension), None));
        }
        let mut seen = std::collections::BTreeSet::new();
        sources.retain(|source| seen.insert(source.files.folder.clone()));
        sources
    }

    /// Adds what the sources need to `request`, and gives the sources in the order in which they are to be built.
    pub(super) fn add_sources(
        &mut self,
        request: &mut ResolveRequest,
        mending: &Mending,
        locks: &BTreeMap<&str, &Locked>,
    ) -> Result<Vec<Source>, SetupError> {
        let wanted = &mending.wanted;
        let folders = self.folders(wanted);
        let of_need = |need: &Need| {
            let step = self.project.steps.iter().find(|step| step.needs.iter().any(|own| own.written == need.written));
            Some(Remote {
                address: Wanted::place_of(need, &self.root).filter(|_| matches!(need.origin, Origin::Remote(_)))?,
                name: need.has_real_name().then(|| need.name.clone()),
                extras: need.extras.clone(),
                hashes: need.hashes.clone(),
                is_editable: self
                    .project
                    .line_at(need.location())
                    .is_some_and(|line| line.split_whitespace().any(|word| ["-e", "--editable"].contains(&word))),
                with_dependencies: step.is_none_or(|step| !step.no_dependencies),
            })
        };
        let mut remotes: VecDeque<_> = wanted.needs.iter().filter(|it| !it.is_constraint).filter_map(of_need).collect();
        let markers = self.markers(&request.python);
        let further = self.additions.iter().map(|addition| addition.line.clone()).chain(self.learned.clone());
        let (mut pending, mut sources) =
            (applying(&Vec::from_iter(further), markers.as_ref(), &[]), Vec::<Source>::new());
        loop {
            for requirement in pending.drain(..) {
                match &requirement.version_or_url {
                    Some(VersionOrUrl::Url(url)) if !url.to_string().contains(".whl") => remotes.push_back(Remote {
                        address: url.given().map_or(url.to_string(), str::to_owned),
                        name: Some(requirement.name.to_string()),
                        extras: requirement.extras.iter().map(ToString::to_string).collect(),
                        hashes: Vec::new(),
                        with_dependencies: true,
                        is_editable: false,
                    }),
                    _ => request.requirements.push(requirement.to_string()),
                }
            }
            let Some(mut remote) = remotes.pop_front() else { break };
            let locked = remote.name.as_deref().and_then(|name| locks.get(name)?.address.as_ref().zip(locks.get(name)));
            if let Some((address, locked)) = locked {
                (remote.address, remote.hashes) = (address.clone(), locked.hashes.clone());
            }
            let is_known = |other: &Source| remote.name.is_some() && other.name == remote.name;
            if folders.iter().chain(&sources).any(is_known) {
                continue;
            }
            let source = self.fetch(request, &remote)?;
            if sources.iter().all(|other| other.place != source.place) {
                let lines =
                    if remote.with_dependencies { source.files.requirements(&source.extras) } else { Vec::new() };
                pending = applying(&lines, markers.as_ref(), &source.extras);
                sources.push(source);
            }
        }
        sources.extend(folders);
        request.excluded.extend(sources.iter().filter_map(|source| source.name.clone()));
        Ok(sources)
    }

    /// Takes in what a build has shown: the package's name, and requirements that its files did not state.
    pub(crate) fn learn(&mut self, source: &Source, name: &str, unmet: Vec<String>) -> bool {
        let is_it = |known: &&mut Source| known.place == source.place && known.files.folder == source.files.folder;
        self.fetched.values_mut().filter(is_it).for_each(|known| known.name = Some(name.to_owned()));
        let count = self.learned.len();
        self.learned = cudamend_core::distinct(self.learned.drain(..).chain(unmet));
        self.learned.len() > count
    }
}
