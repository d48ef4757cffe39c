//! What a project's indexes offer of a package, in the order in which its installer would take them.

use cudamend_core::install::PyTorchIndex;
use cudamend_core::requirement::range_of;
use cudamend_core::{Arch, CudaVersion, Os, Platform};
use cudamend_packages::builds::{self, Build};
use cudamend_packages::releases::{self, Release};
use cudamend_project::{Index, IndexKind, IndexStrategy, Step};
use pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};

use super::tables::package;

pub(super) const LINUX: Platform = Platform { os: Os::Linux, arch: Arch::X86_64 };

/// The last torch on the page `torch_stable.html`.
const LAST_ON_STABLE_PAGE: [u64; 3] = [2, 3, 1];
/// The first torch with a build for AMD's GPUs on that page. Source: PyTorch's issue 52571.
const FIRST_FOR_AMD: [u64; 3] = [1, 7, 1];
/// Before this torch, the build for the default CUDA had no tag. Source: PyTorch's issue 53821.
const FIRST_ALWAYS_TAGGED: [u64; 3] = [1, 8, 1];
/// Before this torch, torchaudio had one build for every CUDA. Source: PyTorch's "Previous versions".
const FIRST_WITH_TAGGED_AUDIO: [u64; 2] = [1, 10];

/// What an address is known to serve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shelf {
    /// The usual index, or a mirror of it.
    Usual,
    Cuda(CudaVersion),
    Cpu,
    /// PyTorch's builds for every CUDA.
    Every {
        is_stable_page: bool,
    },
    /// Nightly builds, another vendor's, and whatever else no table describes.
    Unknown,
}

pub(super) fn cuda_of_tag(tag: &str) -> Option<CudaVersion> {
    let digits = tag.strip_prefix("cuda").or(tag.strip_prefix("cu"))?;
    let number = digits.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    (80..200).contains(&number).then(|| CudaVersion::from_tag(number))
}

pub(super) fn local_tag(version: &Version) -> Option<String> {
    version.is_local().then(|| version.to_string().split_once('+').map(|(_, tag)| tag.to_owned()))?
}

pub(super) fn without_tags(range: &VersionSpecifiers) -> VersionSpecifiers {
    let untagged = |limit: &VersionSpecifier| {
        VersionSpecifier::from_version(*limit.operator(), limit.version().clone().without_local()).ok()
    };
    range.iter().map(|limit| untagged(limit).filter(|_| limit.version().is_local()).unwrap_or(limit.clone())).collect()
}

impl Shelf {
    /// What `url` has of the package `name`. `None` where it is not meant for that package.
    pub fn of(url: &str, name: &str) -> Option<Self> {
        let lower = url.to_ascii_lowercase();
        let mut parts = lower.split('/').filter(|part| !part.is_empty() && !part.contains("torch_stable"));
        let last =
            parts.rfind(|part| !["torch", "torchvision", "torchaudio", "simple"].contains(part)).unwrap_or_default();
        let is_mirror =
            cuda_of_tag(last).is_some_and(|cuda| PyTorchIndex::current().url(cuda) == url.trim_end_matches('/'));
        // A word alone is uv's `--torch-backend`.
        let is_pytorchs = is_mirror
            || (!url.contains(['/', '.', '\\'])
                && ["cu", "cpu", "auto", "rocm", "xpu"].iter().any(|word| url.starts_with(word)))
            || (lower.contains("pytorch") && !lower.contains("pytorch3d") && !lower.contains("geometric"));
        if !is_pytorchs {
            let is_for_it =
                lower.contains(name.trim_end_matches("-gpu")) && !is_on_pytorchs_index(name) && name != "jax";
            // A variable for the user's name or password does not change which index it is.
            let has_variable = url.rsplit('@').next().is_some_and(|place| place.contains('$'));
            return (is_for_it || lower.contains("jetson") || has_variable).then_some(Self::Unknown);
        }
        is_on_pytorchs_index(name).then(|| match cuda_of_tag(last) {
            _ if ["nightly", "/test", "/lts"].iter().any(|word| lower.contains(word)) => Self::Unknown,
            Some(cuda) => Self::Cuda(cuda),
            None if last == "cpu" => Self::Cpu,
            None if last == "whl" || last.contains("wheels") => {
                Self::Every { is_stable_page: lower.contains("torch_stable") }
            }
            None => Self::Unknown,
        })
    }
}

pub(super) fn is_on_pytorchs_index(name: &str) -> bool {
    name == "torch" || package(name).is_some_and(|package| package.is_companion())
}

/// One file that an installer could take.
#[derive(Clone, Debug)]
pub(super) struct Offer<'p> {
    /// With its local tag.
    pub version: Version,
    pub release: Option<&'static Release>,
    /// The CUDA of its build, where the source says.
    pub cuda: Option<CudaVersion>,
    pub is_cpu: bool,
    pub index: Option<&'p Index>,
    /// False for a source archive.
    pub is_wheel: bool,
}

impl Offer<'_> {
    /// Such a build counts as one for the CPU, since it cannot use an NVIDIA GPU either.
    pub fn is_for_amd(&self) -> bool {
        local_tag(&self.version).is_some_and(|tag| tag.starts_with("rocm"))
    }

    pub fn plain(version: Version, release: Option<&'static Release>) -> Self {
        Self { version, release, cuda: None, is_cpu: false, index: None, is_wheel: true }
    }
}

pub(super) fn release_of(name: &str, version: &Version) -> Option<&'static Release> {
    let public = version.clone().without_local();
    releases::of(name).iter().find(|release| release.version == public)
}

pub(super) fn builds_of(name: &str, platform: Platform) -> &'static [Build] {
    package(name).filter(|package| !package.is_ordinary()).map_or(&[], |package| builds::of(package, platform))
}

/// The one torch that a release requires.
pub(super) fn tied_torch(release: &Release) -> Option<Version> {
    let limits = release.requires().iter().filter(|need| need.name.as_ref() == "torch").map(range_of);
    limits
        .flatten()
        .find(|limit| *limit.operator() == Operator::Equal)
        .map(|limit| limit.version().clone().without_local())
}

/// Where one step looks for one package.
pub(super) struct Lookup<'p> {
    pub name: String,
    pub step: &'p Step,
    /// The index that the requirement names.
    pub named: Option<&'p str>,
    pub platform: Platform,
    pub python: u32,
    /// The lock's versions that have a local tag. An installer has seen them, so they exist.
    pub tagged: Vec<Version>,
}

impl<'p> Lookup<'p> {
    /// The places that count, in the installer's order.
    pub fn shelves(&self) -> Vec<(Shelf, Option<&'p Index>)> {
        let indexes = self.step.indexes.iter();
        let shelf = |index: &'p Index| Some((Shelf::of(&index.url.text, &self.name)?, Some(index)));
        if let Some(named) = self.named {
            let own = indexes.clone().find(|index| index.name.as_ref().is_some_and(|name| name.text == named));
            return vec![own.and_then(shelf).unwrap_or((Shelf::Usual, own))];
        }
        let of_kind = |kind| indexes.clone().filter(move |index| index.kind == kind).filter_map(shelf);
        if self.step.no_index {
            let links: Vec<_> = of_kind(IndexKind::Links).collect();
            return if links.is_empty() { vec![(Shelf::Unknown, None)] } else { links };
        }
        let main = of_kind(IndexKind::Main).next().unwrap_or((Shelf::Usual, None));
        let mut shelves: Vec<_> = of_kind(IndexKind::Extra).chain([main]).collect();
        // uv stops at the first index that has the package at all.
        shelves.truncate(if self.step.stops_at_first_index() { 1 } else { usize::MAX });
        shelves.extend(of_kind(IndexKind::Links).chain(of_kind(IndexKind::Fallback)));
        shelves
    }

    /// Best first.
    pub fn offers(&self) -> Vec<Offer<'p>> {
        let mut offers = Vec::new();
        for (shelf, index) in self.shelves() {
            let own = if shelf == Shelf::Usual { self.usual() } else { self.of_pytorch(shelf) };
            offers.extend(own.into_iter().map(|offer| Offer { index, ..offer }));
        }
        // A release with no wheel at all is meant to be built. Any other would be built only by mischance.
        let is_last_resort =
            |offer: &Offer| !offer.is_wheel && offer.release.is_some_and(|release| !release.wheels.is_empty());
        let is_fallback = |offer: &Offer| offer.index.is_some_and(|index| index.kind == IndexKind::Fallback);
        let is_later_index =
            |offer: &Offer| self.step.index_strategy == IndexStrategy::FirstMatch && offer.index.is_none();
        offers.sort_by(|one, other| {
            let rank = |offer| (is_last_resort(offer), is_fallback(offer), is_later_index(offer));
            rank(one).cmp(&rank(other)).then(other.version.cmp(&one.version))
        });
        offers
    }

    fn usual(&self) -> Vec<Offer<'p>> {
        let states_cuda = is_on_pytorchs_index(&self.name);
        let offer = |release: &'static Release| {
            let wheel = release.wheel(self.platform, self.python);
            let cuda = wheel.and_then(|wheel| wheel.cuda).filter(|_| states_cuda);
            let is_cpu = states_cuda && cuda.is_none() && (self.name == "torch" || release.usual_cuda().is_some());
            let can_be_built = release.has_source && release.admitted_pythons().has(self.python);
            let offer = Offer {
                cuda,
                is_cpu,
                is_wheel: wheel.is_some(),
                ..Offer::plain(release.version.clone(), Some(release))
            };
            (wheel.is_some() || can_be_built).then_some(offer)
        };
        releases::of(&self.name).iter().filter_map(offer).collect()
    }

    fn of_pytorch(&self, shelf: Shelf) -> Vec<Offer<'p>> {
        let mut offers = Vec::new();
        for release in releases::of(&self.name) {
            let torch = if self.name == "torch" { Some(release.version.clone()) } else { tied_torch(release) };
            let (owner, version) = torch.as_ref().map_or((&*self.name, &release.version), |torch| ("torch", torch));
            let built = builds_of(owner, self.platform).iter().filter(|build| build.version == *version);
            let spelt = self.tagged.iter().filter(|tagged| (*tagged).clone().without_local() == release.version);
            let spelt = spelt.filter_map(|tagged| cuda_of_tag(&local_tag(tagged)?));
            let mut cudas =
                cudamend_core::distinct(built.filter_map(|build| build.cuda).chain(spelt).map(Some).chain([None]));
            cudas.retain(|&cuda| match shelf {
                Shelf::Cuda(own) => cuda == Some(own),
                Shelf::Cpu => cuda.is_none(),
                Shelf::Every { is_stable_page: true } if self.name == "xformers" => false,
                Shelf::Every { is_stable_page } => {
                    !is_stable_page || torch.as_ref().is_some_and(|torch| torch.release() <= &LAST_ON_STABLE_PAGE[..])
                }
                Shelf::Usual | Shelf::Unknown => false,
            });
            if [self.platform, LINUX].into_iter().all(|platform| release.wheel(platform, self.python).is_none()) {
                continue;
            }
            let is_torch_from = |first: &[u64]| torch.as_ref().is_none_or(|torch| torch.release() >= first);
            if self.name == "torchaudio" && !is_torch_from(&FIRST_WITH_TAGGED_AUDIO) {
                offers.extend(cudas.first().map(|_| Offer::plain(release.version.clone(), Some(release))));
                continue;
            }
            let has_amds =
                shelf == Shelf::Every { is_stable_page: true } && self.platform == LINUX && self.name == "torch";
            if has_amds && !cudas.is_empty() && is_torch_from(&FIRST_FOR_AMD) {
                let version = format!("{}+rocm", release.version).parse().unwrap_or(release.version.clone());
                offers.push(Offer { is_cpu: true, ..Offer::plain(version, Some(release)) });
            }
            for cuda in cudas {
                let has_tags = match self.name.as_str() {
                    "xformers" => {
                        cuda.is_some_and(|cuda| cuda.major == 11) && release.version.release() < &[0, 0, 28][..]
                    }
                    "torch" => is_torch_from(&FIRST_ALWAYS_TAGGED) || cuda.is_none() || cuda != release.usual_cuda(),
                    _ => true,
                };
                let tag = cuda.map_or("cpu".to_owned(), CudaVersion::tag);
                let version = format!("{}+{tag}", release.version).parse().ok().filter(|_| has_tags);
                let plain = Offer::plain(version.unwrap_or(release.version.clone()), Some(release));
                offers.push(Offer { cuda, is_cpu: cuda.is_none(), ..plain });
            }
        }
        offers
    }
}
