//! What a project asks for, whichever files it says it in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use cudamend_core::{Arch, Location};
use pep440_rs::{Operator, Version, VersionSpecifiers};
use pep508_rs::{MarkerEnvironment, MarkerTree};

use crate::source::{Source, Written};

/// The optional parts to include.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    pub extras: Vec<String>,
    /// Dependency groups, or pixi's features.
    pub groups: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Project {
    pub root: PathBuf,
    /// The file that was read first, relative to `root`, or [`crate::SOURCES_ONLY`].
    pub entry: String,
    pub parts: Parts,
    pub manager: Manager,
    /// The runs of an installer, in their order.
    pub steps: Vec<Step>,
    /// All of them must hold.
    pub python: Vec<PythonLimit>,
    pub lock: Option<Lock>,
    /// The image that a Dockerfile's last stage starts from.
    pub image: Option<Image>,
    /// The only platforms that pixi installs it on, in conda's names.
    pub platforms: Option<(Vec<String>, Written)>,
    /// The toolkit that it pins.
    pub toolkit: Option<Written>,
    /// Every extra that it has, with the names that each asks for.
    pub extras: Vec<(String, Vec<Need>)>,
    pub unread: Vec<Unread>,
    /// The keys of `[tool.uv]` and `uv.toml` that affect resolution, run no program and are not in this model, as TOML.
    pub uv_settings: String,
    /// What the README, install scripts and notebooks install, where they are not the entry. The best hint for a name
    /// comes first. A hint may be a conda package.
    pub hints: Vec<Need>,
    /// The commands that `hints` come from, with their indexes.
    pub hint_steps: Vec<Step>,
    /// The Python that the README or an install script makes an environment with.
    pub python_hint: Option<Version>,
    /// The modules of its console scripts.
    pub entry_points: Vec<String>,
    pub(crate) sources: Vec<Source>,
    pub(crate) environment: Environment,
}

/// The user's environment variables, which debug output must not show.
#[derive(Clone)]
pub(crate) struct Environment(pub cudamend_core::Variables);

impl std::fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Environment")
    }
}

impl Project {
    /// The files that were read, but for those that gave only hints.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().filter(|source| !source.is_hint).map(|source| source.name.as_str())
    }

    pub fn needs(&self) -> impl Iterator<Item = &Need> {
        self.steps.iter().flat_map(|step| &step.needs)
    }

    /// The text of one of `uv_settings`.
    pub fn uv_setting(&self, key: &str) -> Option<String> {
        Some(self.uv_settings.parse::<toml::Table>().ok()?.get(key)?.as_str()?.to_owned())
    }

    pub(crate) fn set_uv_setting(&mut self, key: &str, value: &str) {
        let mut settings: toml::Table = self.uv_settings.parse().unwrap_or_default();
        settings.insert(key.to_owned(), value.into());
        self.uv_settings = settings.to_string();
    }

    /// The requirement that installs the project itself, if it is a package.
    pub fn own_package(&self) -> Option<&Need> {
        self.needs().find(|need| matches!(&need.origin, Origin::Folder { path, .. } if path.is_empty()))
    }

    /// Whether a package's build takes its requirements from this file, which then may hold none of pip's options.
    pub fn is_read_by_build(&self, file: &str) -> bool {
        self.sources.iter().any(|source| source.name == file && source.is_read_by_build)
    }

    /// A line as it stands in its file, with any secret masked.
    pub fn line_at(&self, location: &Location) -> Option<String> {
        let source = self.sources.iter().find(|source| source.name == location.file)?;
        let start = source.line_start(location.line as usize);
        Some(cudamend_core::without_secrets(source.text[start..source.end_of_line(start)].trim()).into_owned())
    }
}

/// The program that a project is set up with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Pip,
    Uv,
    Poetry,
    Conda,
    Pixi,
    Docker,
}

impl Manager {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pip => "pip",
            Self::Uv => "uv",
            Self::Poetry => "Poetry",
            Self::Conda => "conda",
            Self::Pixi => "pixi",
            Self::Docker => "Docker",
        }
    }
}

/// Whose rules decide between indexes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tool {
    /// The highest version of all indexes.
    #[default]
    Pip,
    /// By its [`IndexStrategy`].
    Uv,
    Poetry,
    Conda,
}

/// Which index uv takes a package from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IndexStrategy {
    /// The first that has the package.
    #[default]
    FirstIndex,
    /// The first that has a fitting version.
    FirstMatch,
    /// The one with the highest version, as pip does.
    BestMatch,
}

/// One run of an installer.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub tool: Tool,
    pub needs: Vec<Need>,
    pub indexes: Vec<Index>,
    /// conda's, the first with the highest priority.
    pub channels: Vec<Written>,
    /// Whether conda's packages are solved as if there were no GPU, as pixi does unless it is told of one.
    pub hides_gpu: bool,
    pub no_dependencies: bool,
    /// Whether only pages of links are searched.
    pub no_index: bool,
    pub index_strategy: IndexStrategy,
    pub allows_prereleases: bool,
    /// uv's `exclude-dependencies`.
    pub(crate) exclusions: Vec<String>,
    /// The packages that an override frees from what one other package asks of them.
    pub partly_overridden: Vec<String>,
    /// Normalised names, or `:all:`.
    pub no_binary: Vec<String>,
    /// Normalised names, or `:all:`.
    pub only_binary: Vec<String>,
    pub trusted_hosts: Vec<String>,
    /// Whether it replaces what an earlier step installed, even where that would do.
    pub upgrades: bool,
    pub no_build_isolation: bool,
    /// `TORCH_CUDA_ARCH_LIST`, if it is set for this step.
    pub arch_list: Option<Written>,
    /// The image that it runs in.
    pub image: Option<Image>,
    /// The words of a Dockerfile's command.
    pub(crate) command: Option<Range<usize>>,
    /// The files and folders that were read into it, each with the marker under which it was.
    pub(crate) included: BTreeMap<Inclusion, MarkerTree>,
}

impl Step {
    /// The packages that are never installed. An override whose marker does not hold removes its package too.
    pub fn excluded<'a>(&'a self, markers: &'a MarkerEnvironment) -> impl Iterator<Item = &'a str> {
        let overrides = || self.needs.iter().filter(|need| need.is_override);
        let applies = move |name: &str| overrides().any(|need| need.name == name && need.marker.evaluate(markers, &[]));
        let overridden = overrides().map(|need| need.name.as_str()).filter(move |name| !applies(name));
        self.exclusions.iter().map(String::as_str).chain(overridden)
    }

    pub(crate) fn set_index_strategy(&mut self, strategy: &str) {
        self.index_strategy = match strategy {
            "unsafe-first-match" => IndexStrategy::FirstMatch,
            "unsafe-best-match" => IndexStrategy::BestMatch,
            _ => IndexStrategy::FirstIndex,
        };
    }

    pub fn stops_at_first_index(&self) -> bool {
        self.tool == Tool::Uv && self.index_strategy == IndexStrategy::FirstIndex
    }

    /// uv's `--torch-backend`, which is a word such as `cu126` in the place of an address.
    pub(crate) fn add_torch_backend(&mut self, backend: Written) {
        self.indexes.insert(0, Index { name: Some(backend.clone()), url: backend, kind: IndexKind::Extra });
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Inclusion {
    File { name: String, is_constraint: bool },
    Package { folder: String, extras: Vec<String> },
}

#[derive(Clone, Debug)]
pub struct Index {
    /// Any `${VARIABLE}` stands as it was written: see [`crate::expand_variables`].
    pub url: Written,
    pub kind: IndexKind,
    pub name: Option<Written>,
}

impl Index {
    /// The folder that it names, if it is one of wheels and no address.
    pub fn folder(&self, root: &Path) -> Option<PathBuf> {
        // pip looks beside the file that names it first.
        let beside = root.join(crate::names::folder_of(&self.url.location.file)).join(&self.url.text);
        let is_folder = self.kind == IndexKind::Links && !self.url.text.contains("://");
        is_folder.then(|| if beside.exists() { beside } else { root.join(&self.url.text) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    /// In the place of the installer's usual one.
    Main,
    Extra,
    /// Only for packages that the others lack.
    Fallback,
    /// Only for packages that name it.
    Explicit,
    /// A page of links.
    Links,
}

/// One requirement.
#[derive(Clone, Debug)]
pub struct Need {
    /// Normalised; for a conda package, conda's name. See [`Self::has_real_name`].
    pub name: String,
    pub extras: Vec<String>,
    pub range: VersionSpecifiers,
    pub marker: MarkerTree,
    pub origin: Origin,
    /// Whether it only limits a package that something else brings.
    pub is_constraint: bool,
    /// Whether it replaces every other requirement of this name. An override is also a constraint.
    pub is_override: bool,
    /// Such as `sha256:…`. No other version would match them.
    pub hashes: Vec<String>,
    pub(crate) is_name_guessed: bool,
    pub written: Written,
    pub(crate) spelling: Spelling,
}

impl Need {
    pub fn location(&self) -> &Location {
        &self.written.location
    }

    /// False where the name is only the last part of an address or of a folder's path.
    pub fn has_real_name(&self) -> bool {
        !self.is_name_guessed
    }

    /// See [`Written::is_editable_in_place`].
    pub fn is_editable_in_place(&self) -> bool {
        self.written.is_editable_in_place()
    }

    /// Whether an import implies it, and no line states it.
    pub fn is_implied(&self) -> bool {
        self.written.text.is_empty()
    }

    /// Whether it names one version or one series.
    pub fn is_pin(&self) -> bool {
        let pins = |operator| matches!(operator, Operator::Equal | Operator::EqualStar | Operator::ExactEqual);
        matches!(self.origin, Origin::Wheel { .. }) || self.range.iter().any(|limit| pins(*limit.operator()))
    }

    pub fn is_conda(&self) -> bool {
        matches!(self.origin, Origin::Conda { .. })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The step's indexes, or the one of this name.
    Index(Option<String>),
    Conda {
        channel: Option<Written>,
        build: Option<String>,
    },
    /// A path, here and in `Remote`, is relative to the project.
    Wheel {
        address: String,
        file: WheelName,
    },
    /// A repository or a source archive, as pip takes it: `git+URL@revision#subdirectory=folder`.
    Remote(String),
    /// `path` is relative to the project. `has_kernels` is unknown for a folder that is absent or empty.
    Folder {
        path: String,
        is_editable: bool,
        has_kernels: Option<bool>,
    },
}

/// What a wheel's file name says.
#[derive(Clone, Debug, PartialEq)]
pub struct WheelName {
    pub name: String,
    pub version: Version,
    pub python_tag: String,
    pub abi_tag: String,
    pub platform_tag: String,
}

/// How a requirement is written, for those who edit it.
#[derive(Clone, Debug)]
pub(crate) enum Spelling {
    /// In one string. Its extras start at `name_end`, and whatever follows the version at `version_end`.
    Text { name_end: usize, version_end: usize, item: Item },
    /// As a key of a TOML table. `fields` are those of its value, if that is a table too.
    Keyed { dialect: Dialect, entry: Range<usize>, value: Range<usize>, fields: Vec<Field> },
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub name: String,
    pub value: Range<usize>,
}

/// What a string is part of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Item {
    /// A requirements file.
    Line,
    /// A shell's command.
    Word,
    /// A TOML array.
    Element,
    /// A YAML list.
    Entry,
}

/// A language of version ranges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Pep440,
    Poetry,
    Conda,
    /// A version alone.
    Bare,
}

#[derive(Clone, Debug)]
pub struct PythonLimit {
    pub range: VersionSpecifiers,
    pub written: Written,
    pub(crate) dialect: Dialect,
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub file: String,
    pub packages: Vec<Locked>,
}

#[derive(Clone, Debug)]
pub struct Locked {
    pub name: String,
    /// 0 where the lock gives an address and no version.
    pub version: Version,
    /// The index or channel that it comes from, where the lock names one.
    pub source: Option<String>,
    /// The repository at the locked commit, or the archive, as pip takes it. `None` for a package of an index.
    pub address: Option<String>,
    /// Whether it is the project itself, or a folder or file of it, which no index serves.
    pub is_local: bool,
    /// Those of all its files, such as `sha256:…`.
    pub hashes: Vec<String>,
    /// The build string of a conda package.
    pub conda_build: Option<String>,
    /// Where it is used, if the lock holds several versions.
    pub marker: MarkerTree,
    /// pixi's platform.
    pub platform: Option<String>,
    pub dependencies: Vec<(String, MarkerTree)>,
    pub location: Location,
}

#[derive(Clone, Debug)]
pub struct Image {
    /// As `FROM` gives it, with its tag.
    pub reference: Written,
    /// The processor that `FROM --platform` names.
    pub arch: Option<Arch>,
    /// What the system's package manager adds.
    pub system_packages: Vec<String>,
    /// Whether a Python is installed that is not the image's own.
    pub has_other_python: bool,
    /// Whether a script or an installer is run, which may add anything.
    pub runs_scripts: bool,
    /// `NVIDIA_DISABLE_REQUIRE`
    pub skips_driver_check: bool,
}

/// Something that cannot be read without running it, or is not there.
#[derive(Clone, Debug, PartialEq)]
pub struct Unread {
    pub location: Location,
    pub reason: String,
    /// Whether the project's own installer would install something here that the model lacks.
    pub drops_requirements: bool,
    /// The address of a requirements file that `-r` or `-c` names.
    pub include: Option<String>,
}

impl Unread {
    pub(crate) fn new(location: &Location, reason: &str, drops_requirements: bool) -> Self {
        let reason = cudamend_core::without_secrets(reason).into_owned();
        Self { location: location.clone(), reason, drops_requirements, include: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileEdit {
    /// Relative to the project's folder.
    pub file: String,
    /// `None` for a new file.
    pub before: Option<Vec<u8>>,
    pub after: Vec<u8>,
    pub hunks: Vec<Hunk>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hunk {
    /// Where it starts in the old file.
    pub line: usize,
    pub removed: Vec<String>,
    pub added: Vec<String>,
}
