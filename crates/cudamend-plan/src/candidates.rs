//! The builds of one package that suit a machine, best first.

use std::borrow::Cow;
use std::cmp::Reverse;

use cudamend_core::{CudaVersion, Os, Platform, Purpose, cuda, distinct};
use cudamend_packages::builds::{self, Build, series};
use cudamend_packages::package::LibrarySource;
use pep440_rs::Operator;

use crate::machine::Clash;
use crate::wishes::{Current, Hold, Wanted, Wishes, is_of};

/// A set of the known CUDA releases: one bit for each, in the order of the table.
pub(crate) type Releases = u64;

pub(crate) fn releases_in(set: Releases) -> Vec<CudaVersion> {
    let all = cuda::releases().iter().enumerate();
    all.filter(|(index, _)| set >> index & 1 == 1).map(|(_, release)| release.cuda).collect()
}

/// A build that suits the machine, and the CUDA releases with which it does.
pub(crate) struct Candidate {
    pub build: Cow<'static, Build>,
    pub releases: Releases,
}

/// Every build that the tables have under a wish's name, or else under the package's other names.
pub(crate) fn published(wanted: &Wanted, platform: Platform) -> Vec<&'static Build> {
    let all = builds::of(wanted.package, platform).iter();
    let is_named = |build: &&Build| wanted.package.is_framework() || build.distribution() == wanted.name;
    let named: Vec<_> = all.clone().filter(is_named).collect();
    if named.is_empty() && !wanted.package.is_ordinary() { all.collect() } else { named }
}

/// An installed patch that came out after the tables is taken to be like the last that they have.
fn later_patch(version: &pep440_rs::Version, published: &[&'static Build]) -> Vec<Build> {
    let is_before =
        |newest: &&&Build| newest.package.is_newer_than_tables(version) && series(&newest.version) == series(version);
    let Some(newest) = published.first().filter(is_before).filter(|_| version.is_stable()) else { return Vec::new() };
    let renumbered = |&build: &&Build| {
        let parts = build.parts.iter().map(|(name, _)| (name.clone(), version.clone())).collect();
        Build { version: version.clone(), parts, ..build.clone() }
    };
    published.iter().filter(|build| build.version == newest.version).map(renumbered).collect()
}

fn kept(wanted: &Wanted, current: &Current, published: &[&'static Build], platform: Platform) -> Option<Build> {
    let same_version = published.iter().filter(|build| build.version == current.version);
    match same_version.min_by_key(|build| (!current.is(build), build.is_on_own_index)) {
        Some(&build) if current.is(build) => Some(build.clone()),
        Some(&build) => Some(Build { cuda: current.cuda, is_on_own_index: false, ..build.clone() }),
        None => Some(Build { cuda: current.cuda, ..Build::unlisted(wanted.package, &current.version, platform)? }),
    }
}

pub(crate) fn of(wishes: &Wishes, wanted: &Wanted) -> Vec<Candidate> {
    let (machine, published) = (&wishes.machine, published(wanted, wishes.machine.platform));
    if let Hold::Keep(current) = &wanted.hold {
        let candidate = |build: Build| {
            let releases = set_of(|release| takes(&build, release, machine.platform.os));
            Candidate { build: Cow::Owned(build), releases: if releases == 0 { Releases::MAX } else { releases } }
        };
        return Vec::from_iter(kept(wanted, current, &published, machine.platform).map(candidate));
    }
    let exact = wanted.versions.iter().find(|limit| *limit.operator() == Operator::Equal).map(|limit| limit.version());
    let named = exact.or(wanted.hold.current().map(|current| &current.version));
    let later = wanted.hold.current().map(|current| later_patch(&current.version, &published)).unwrap_or_default();
    let mut all: Vec<_> =
        later.into_iter().map(Cow::Owned).chain(published.iter().copied().map(Cow::Borrowed)).collect();
    // A Triton that is there already is only called by `torch.compile`, and torch runs without that.
    let lies_idle =
        wanted.package.name == "triton" && wanted.hold != Hold::Newest && wishes.asked_purpose != Purpose::Compile;
    let suits = |build: &Build| machine.clashes(build).iter().all(|clash| lies_idle && matches!(clash, Clash::Gpu(_)));
    all.retain(|build| {
        let is_withdrawn = build.release.is_some_and(|release| release.is_yanked) && named != Some(&build.version);
        let has_failed = matches!(&wanted.hold, Hold::Replace(current) if current.is(build));
        !is_withdrawn && !has_failed && wanted.allows(build) && suits(build)
    });
    rank(&mut all, wanted, &published, machine.level());
    let all = all.into_iter().map(|build| Candidate { releases: releases_for(wishes, &build), build });
    all.filter(|candidate| candidate.releases != 0).collect()
}

/// The version decides first. Among its builds: the CUDA that is there, then the usual index, then one that the
/// driver supports in full, then the one that the release is made for by default.
fn rank(all: &mut [Cow<'static, Build>], wanted: &Wanted, published: &[&'static Build], level: Option<CudaVersion>) {
    let current = wanted.hold.current();
    let mut steps = distinct(published.iter().map(|build| series(&build.version)));
    steps.extend(current.map(|current| series(&current.version)).filter(|own| !steps.contains(own)));
    steps.sort_unstable();
    let step_of = |version| steps.partition_point(|other| *other < series(version));
    let start = current.map(|current| (&current.version, step_of(&current.version)));
    all.sort_by_cached_key(|build| {
        let step = steps.partition_point(|other| *other < series(&build.version));
        let distance = start.map(|(version, start)| (*version != build.version, step.abs_diff(start)));
        let of_build = (
            current.is_some_and(|current| !current.has_cuda_of(build)),
            build.is_on_own_index,
            level.zip(build.cuda).is_some_and(|(level, built)| built > level),
            build.release.and_then(|release| release.usual_cuda()) != build.cuda,
            Reverse(build.cuda),
        );
        (distance, Reverse(build.version.clone()), of_build)
    });
}

fn set_of(belongs: impl Fn(CudaVersion) -> bool) -> Releases {
    let all = cuda::releases().iter().enumerate();
    all.filter(|(_, release)| belongs(release.cuda)).fold(0, |set, (index, _)| set | 1 << index)
}

/// Whether the libraries of `release` can serve a build.
fn takes(build: &Build, release: CudaVersion, os: Os) -> bool {
    let Some((built, source)) = build.cuda.zip(build.row.supply) else { return true };
    let same_name = |stem| cuda::library_name(os, stem, release) == cuda::library_name(os, stem, built);
    release.major == built.major
        && match source {
            LibrarySource::PinnedWheels => release == built,
            LibrarySource::Wheels => release >= built,
            LibrarySource::UnseenWheels | LibrarySource::Toolkit => {
                release >= built && same_name("cudart") && same_name("cusolver")
            }
        }
}

pub(crate) fn releases_for(wishes: &Wishes, build: &Build) -> Releases {
    let (machine, level, row) = (&wishes.machine, wishes.machine.level(), build.row);
    if row.supply.is_none() {
        return set_of(|release| row.least_cuda.is_none_or(|least| release >= least));
    }
    let must_know_gpu = row.compiles_kernels || (build.name() == "torch" && wishes.purpose() >= Purpose::Build);
    let is_shared = || wishes.wanted.iter().flat_map(|wanted| wanted.package.rows()).any(|other| other.writes_ptx);
    let least_compiler = row.least_compiler.filter(|_| is_shared());
    let fails = |release, gpu| cuda::has_dropped(release, gpu) || (must_know_gpu && cuda::predates(release, gpu));
    set_of(|release| {
        takes(build, release, machine.platform.os)
            && machine.cuda.as_ref().is_none_or(|asked| is_of(release, asked))
            && !machine.gpus.iter().any(|&gpu| fails(release, gpu))
            && (!row.writes_ptx || level.is_none_or(|level| cuda::reads_ptx_of(level, release)))
            && least_compiler.is_none_or(|least| release >= least)
    })
}
