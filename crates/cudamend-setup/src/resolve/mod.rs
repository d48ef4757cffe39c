//! The one resolution of a project. uv is asked for the project as of its date; the rules judge that answer and choose
//! the GPU builds; uv is asked again with those; and where it finds no solution, the least is moved that gives one.

mod conflicts;
mod imports;
mod indexes;
mod limits;
mod report;
mod request;
mod sources;
mod wheels;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use cudamend_core::Version as Series;
use cudamend_core::host::LiveHost;
use cudamend_core::install::PyTorchIndex;
use cudamend_core::requirement::range_of;
use cudamend_diagnosis::project::{Mending, Setting, mend};
use cudamend_installer::{Answer, InstalledRelease, Limit, Metadata, ResolveRequest, ResolvedSet, Uv};
use cudamend_project::{Project, Survey};
use cudamend_store::{Progress, Store};
use jiff::Timestamp;
use pep440_rs::{Version, VersionSpecifiers};

pub(crate) use self::imports::Addition;
pub use self::imports::imply_requirements;
pub(crate) use self::limits::describe_broken;
pub(crate) use self::sources::applying;
use crate::source::{Source, SourceFiles};
use crate::{Plan, SetupError, Tools};

/// Each source-only release and each move takes one. The limit ends a search that makes no headway.
const MOST_ROUNDS: usize = 300;
/// With more packages than this that have no upload times, the index is taken to give none.
const MOST_UNDATABLE: usize = 12;

/// What an environment holds before the installation.
#[derive(Clone, Default)]
pub struct Installed {
    pub versions: BTreeMap<String, String>,
    pub releases: Vec<InstalledRelease>,
    /// Whether the environment is not the project's own, so that its packages outrank the project's date.
    pub is_shared: bool,
}

/// What has been learned from uv for one Python.
#[derive(Clone, Default)]
pub(crate) struct Moves {
    /// Packages that may be younger than the project, each with its own date and the reason.
    later: BTreeMap<String, (Option<Timestamp>, String)>,
    /// Packages that get one version, whatever caps other packages put on them.
    overridden: BTreeMap<String, (Version, String)>,
    /// The ranges that a failed proof has called for.
    required: BTreeMap<String, VersionSpecifiers>,
    /// The overrides that are the project's own pins, which pip installed over other packages' limits.
    as_with_pip: BTreeSet<String>,
    /// The newest release of each package whose later ones need more than an override gives, with the reason.
    held_back: BTreeMap<String, (Version, String)>,
    only_wheels: BTreeSet<String>,
    /// Packages that are built from source, since no release near theirs has a wheel that would do.
    built: BTreeSet<String>,
    /// Requirements whose ranges are set aside, each by the file that holds it.
    loosened: BTreeSet<(String, String)>,
}

/// The state that a failed cure returns to.
#[derive(Clone)]
pub(crate) struct Checkpoint(Moves, Vec<Addition>, Setting);

/// uv's answer, with the question that led to it.
struct Draft {
    mending: Mending,
    request: ResolveRequest,
    set: ResolvedSet,
    /// The repositories, archives and folders.
    sources: Vec<Source>,
    /// The limits of its packages that the set does not meet.
    broken: Vec<Limit>,
}

/// The end of a cure's range, which is the release nearest to the present one.
fn nearest_in(range: &VersionSpecifiers) -> Option<&Version> {
    range.iter().map(|limit| limit.version()).find(|version| range.contains(version))
}

pub struct Resolver<'a> {
    host: &'a LiveHost,
    pub(crate) project: &'a Project,
    pub(crate) survey: &'a Survey,
    pub(crate) uv: &'a Uv,
    progress: &'a dyn Progress,
    offline: bool,
    /// The project's folder, as an absolute path.
    pub(crate) root: PathBuf,
    setting: Setting,
    pub(crate) installed: Installed,
    moves: Moves,
    /// The Python that `moves` are for.
    python: Option<Series>,
    tried_pythons: BTreeSet<u32>,
    /// Whether PyTorch's index has been asked if it answers.
    has_tried_pytorch: bool,
    additions: Vec<Addition>,
    /// The requirements that the real metadata of a built package has shown.
    learned: Vec<String>,
    metadata: Vec<Metadata>,
    undatable: BTreeSet<String>,
    /// The sources that have been fetched, by their address, their folder or their release.
    fetched: BTreeMap<String, Source>,
    /// The oldest versions that a stack of GPU builds allows of what it needs.
    floors: Option<(Vec<String>, ResolvedSet)>,
    /// The limits that uv has named, each with the version of the package that declares it.
    known_limits: Vec<(Version, Limit)>,
    notes: Vec<String>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        host: &'a LiveHost,
        (project, survey): (&'a Project, &'a Survey),
        setting: &Setting,
        tools: &'a Tools,
        progress: &'a dyn Progress,
    ) -> Self {
        let mut setting = setting.clone();
        setting.resolving.asks_uv = true;
        Self {
            root: cudamend_core::Host::absolute(host, &project.root).tidied().to_path_buf(),
            host,
            project,
            survey,
            uv: &tools.uv,
            progress,
            offline: tools.offline,
            setting,
            installed: Installed::default(),
            moves: Moves::default(),
            python: None,
            tried_pythons: BTreeSet::new(),
            has_tried_pytorch: false,
            additions: Vec::new(),
            learned: Vec::new(),
            metadata: Vec::new(),
            undatable: BTreeSet::new(),
            fetched: BTreeMap::new(),
            floors: None,
            known_limits: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn beside(self, installed: Installed) -> Self {
        Self { installed, ..self }
    }

    /// Keeps every later resolution on this Python.
    pub(crate) fn settle_python(&mut self, python: &Series) {
        self.setting.resolving.python.get_or_insert(python.minor());
        self.setting.machine.python = Some(python.clone());
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.moves.clone(), self.additions.clone(), self.setting.clone())
    }

    pub(crate) fn return_to(&mut self, Checkpoint(moves, additions, setting): Checkpoint) {
        (self.moves, self.additions, self.setting) = (moves, additions, setting);
    }

    /// Gives a package one version from now on, and moves the project's own pin on it, if there is one.
    pub(crate) fn force(&mut self, name: &str, version: Version, reason: String) {
        self.setting.resolving.moves.insert(name.to_owned(), (version.clone(), reason.clone()));
        self.moves.overridden.insert(name.to_owned(), (version, reason));
    }

    /// Holds a package to the nearest release in `requirement`'s range. Unlike [`Self::force`], this adds no override.
    pub(crate) fn require(&mut self, requirement: &pep508_rs::Requirement, reason: &str) {
        let (name, range) = (requirement.name.to_string(), range_of(requirement));
        let end = nearest_in(&range);
        self.moves.required.insert(name.clone(), range.clone());
        self.moves.later.insert(name.clone(), (None, reason.to_owned()));
        // An earlier override of this package would outrank the new limit. It is a minimum, so it only rises.
        if let Some((overridden, version)) = self.moves.overridden.get_mut(&name).zip(end)
            && *version > overridden.0
        {
            *overridden = (version.clone(), reason.to_owned());
        }
        self.setting.resolving.moves.extend(end.map(|version| (name, (version.clone(), reason.to_owned()))));
    }

    /// Gives one package a later date than the project's.
    pub(crate) fn redate(&mut self, name: &str, date: Option<Timestamp>, reason: &str) {
        self.moves.later.insert(name.to_owned(), (date, reason.to_owned()));
        self.installed.versions.retain(|own, _| own != name || self.installed.is_shared);
    }

    /// Whether a range of the project's on this package has been set aside.
    pub(crate) fn is_loosened(&self, name: &str) -> bool {
        self.moves.loosened.iter().any(|(own, _)| own == name)
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// The nearest GPU builds, among those that can be reached.
    fn mend(&mut self) -> Result<Mending, SetupError> {
        let mending = mend(self.project, &self.setting);
        let is_newer = mending.as_ref().map_or_else(|impasse| impasse.is_not_judged, |it| it.is_newer_than_tables);
        if is_newer && !self.offline && cudamend_refresh::catch_up(self.host, self.uv.python(), true, self.progress) {
            return self.mend();
        }
        let mut mending = mending.map_err(SetupError::Impasse)?;
        // Most projects have Numba for the CPU, and only their imports tell the others apart.
        if self.survey.required.iter().any(|name| format!("{name}.").starts_with("numba.cuda.")) {
            mending.wanted.for_gpu =
                cudamend_core::distinct(mending.wanted.for_gpu.into_iter().chain(["numba".into()]));
        }
        let on_own_index = mending.wanted.stack.iter().find_map(|it| Some((it.pytorch_index()?, it.name())));
        if let Some((cuda, name)) = on_own_index.filter(|_| !self.has_tried_pytorch && !self.offline) {
            self.has_tried_pytorch = true;
            let store = Store::new(PathBuf::new(), false, None);
            if let Err(why) = store.reach_index(&PyTorchIndex::current().url(cuda), name) {
                self.progress.step(&format!("planning without PyTorch's index, which is out of reach: {why}"));
                self.note("PyTorch's index is out of reach, so this plan uses the default index".to_owned());
                self.setting.machine.users_index_only = true;
                return self.mend();
            }
        }
        if !mending.remaining.is_empty() {
            return Err(SetupError::ErrorsRemain(Box::new(mending)));
        }
        let python = Some(mending.selection.python.clone());
        if std::mem::replace(&mut self.python, python.clone()).is_some_and(|former| Some(former) != python) {
            self.moves = Moves::default();
            if !std::mem::take(&mut self.setting.resolving.moves).is_empty() {
                return self.mend();
            }
        }
        Ok(mending)
    }

    /// Tells the rules what uv has given the project. The GPU packages that have been moved keep their first version,
    /// which is the one that the project would get. Says whether that is news.
    fn note_versions(&mut self, set: &ResolvedSet, mending: &Mending) -> bool {
        let is_moved = |name: &str| mending.changes.iter().any(|change| change.name == name);
        let has_table = |name: &str| !cudamend_packages::releases::of(name).is_empty();
        // They are the versions for one Python, so they must not sway the choice of it.
        self.setting.resolving.python.get_or_insert(mending.own_python);
        let mut versions = self.setting.resolving.versions.clone();
        for package in set.packages.iter().filter(|package| has_table(&package.name) && !is_moved(&package.name)) {
            let is_chosen = mending.wanted.stack.iter().any(|install| install.name() == package.name);
            // What a moved build brings is not the project's, and must not be judged beside the former build.
            let is_brought = !mending.changes.is_empty() && cudamend_repair::is_cuda(&package.name);
            if !is_chosen && !is_brought {
                versions.insert(package.name.clone(), package.version.clone());
            }
        }
        std::mem::replace(&mut self.setting.resolving.versions, versions.clone()) != versions
    }

    fn note_undatable(&mut self, names: BTreeSet<String>, request: &ResolveRequest) {
        self.undatable.extend(names);
        if request.indexes.is_empty() || self.undatable.len() > MOST_UNDATABLE {
            self.undatable.clear();
            self.setting.resolving.as_of = None;
            self.note("the index gives no upload times, so the project's date cannot be applied".to_owned());
        }
    }

    fn note_metadata(&mut self, folders: &[PathBuf]) -> Result<(), SetupError> {
        let count = self.metadata.len();
        for files in folders.iter().map(|folder| SourceFiles::read(folder)) {
            let Some(name) = files.name.clone() else { continue };
            let metadata = Metadata { name, version: files.version.clone(), requires: files.requirements(&[]) };
            if !self.metadata.contains(&metadata) {
                self.metadata.push(metadata);
                self.keep_release(files);
            }
        }
        let unnamed = || format!("the source in {} does not say which package it is", folders[0].display());
        (self.metadata.len() > count).then_some(()).ok_or_else(|| SetupError::Declined(unnamed()))
    }

    /// Runs no code of the project or of any package.
    pub fn resolve(&mut self) -> Result<Plan, SetupError> {
        let draft = self.draft()?;
        let draft = self.meet_limits(draft)?;
        self.plan(draft)
    }

    fn draft(&mut self) -> Result<Draft, SetupError> {
        let mut last: Option<(ResolveRequest, ResolvedSet)> = None;
        let mut mending = self.mend()?;
        for _ in 0..MOST_ROUNDS {
            let (request, sources) = self.request(&mending)?;
            let answer = match &last {
                Some((asked, set)) if *asked == request => Answer::Resolved(set.clone()),
                _ => self.uv.resolve(&request)?,
            };
            match answer {
                Answer::Undatable(names) => self.note_undatable(names, &request),
                Answer::NeedsMetadata(folders) => {
                    self.note_metadata(&folders)?;
                    continue;
                }
                Answer::NoSolution(conflict) => self.ease(conflict, &request, &mending)?,
                Answer::Resolved(set) => {
                    last = Some((request.clone(), set.clone()));
                    let has_news = self.add_undeclared(&set, &sources, &mending.wanted)
                        || self.note_versions(&set, &mending)
                        || self.prefer_wheels(&set, &request, &mending)?;
                    if !has_news {
                        return Ok(Draft { mending, request, set, sources, broken: Vec::new() });
                    }
                }
            }
            mending = self.mend()?;
        }
        Err(SetupError::Declined(format!("the versions were still changing after {MOST_ROUNDS} resolutions")))
    }
}
