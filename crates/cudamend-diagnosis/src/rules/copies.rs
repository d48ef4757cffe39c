//! Where a needed library can come from: a copy on the machine, the package's own pinned wheel, or the store.

use std::collections::BTreeSet;

use cudamend_core::install::{Install, Source};
use cudamend_core::{Component, CudaVersion, HostPath, LibraryName, distinct};

use crate::action::{Action, HookCure, PackageChange};
use cudamend_core::cuda;
use cudamend_inventory::facts::{Consumer, Facts, LibraryFile, Pin, Toolkit};
use cudamend_plan::supply;

pub fn pin_of(consumer: &Consumer, component: Option<Component>) -> Option<&Pin> {
    consumer.pins.iter().find(|pin| Some(pin.component) == component)
}

/// The release of the CUDA parts that a consumer already has, which a missing part must match. CuPy links the runtime
/// statically, so its headers and its other libraries count too.
fn release_beside(facts: &Facts, consumer: &Consumer) -> Option<CudaVersion> {
    let of_runtime = consumer.loaded(Component::Cudart).find_map(|(_, file)| file.release);
    let of_headers = || {
        let header = consumer.headers.as_ref()?.found()?;
        let holds_it =
            |toolkit: &&Toolkit| toolkit.runtime_headers.as_ref().is_some_and(|it| header.path.starts_with(it));
        let is_its_runtime = |copy: &&LibraryFile| {
            copy.name.component() == Some(Component::Cudart) && header.path.starts_with(copy.path.folder().folder())
        };
        let of_toolkit = facts.toolkits.iter().find(holds_it).and_then(|toolkit| toolkit.release);
        of_toolkit.or_else(|| facts.copies.iter().find(is_its_runtime)?.release)
    };
    let of_libraries = || {
        let parts = [Component::Nvrtc, Component::Cublas, Component::Cufft, Component::Cusparse, Component::Cusolver];
        parts.into_iter().flat_map(|part| consumer.loaded(part)).filter_map(|(_, file)| file.release).max()
    };
    let is_of_its_major = |release: &CudaVersion| consumer.cuda.is_none_or(|cuda| cuda.major == release.major);
    of_runtime.or_else(|| of_headers().filter(is_of_its_major)).or_else(|| of_libraries().filter(is_of_its_major))
}

/// Whether a copy suits the consumer and the GPU. What is unknown of it counts for it, and the proof decides.
pub fn is_suitable(facts: &Facts, consumer: &Consumer, copy: &LibraryFile) -> bool {
    let component = copy.name.component();
    let same_major = copy.major.zip(consumer.cuda).is_none_or(|(major, cuda)| major == cuda.major);
    let new_enough = match (&copy.version, &consumer.cudnn) {
        (Some(version), Some(least)) if component == Some(Component::Cudnn) => {
            let (least, below) = supply::cudnn_range(facts, least);
            (&least..&below).contains(&version)
        }
        (version, _) => {
            let least = pin_of(consumer, component).and_then(|pin| pin.least.as_ref());
            let built = consumer.any_minor.then(|| release_beside(facts, consumer)).flatten().max(consumer.cuda);
            let by_release = copy.release.zip(built).is_none_or(|(release, built)| release >= built);
            version.as_ref().zip(least).map_or(by_release, |(version, least)| version.series() >= least.series())
        }
    };
    same_major && new_enough
}

/// The best suitable copy of each name that has one. Copies that lie together are preferred, so as to be of one release.
pub fn best<'f>(
    facts: &'f Facts,
    consumer: &Consumer,
    names: &[&LibraryName],
    usable: impl Fn(&LibraryFile) -> bool,
) -> Vec<&'f LibraryFile> {
    let is_wanted = |copy: &&LibraryFile| {
        names.iter().any(|name| name.is(copy.name.as_str())) && is_suitable(facts, consumer, copy) && usable(copy)
    };
    let candidates: Vec<_> = facts.copies.iter().filter(is_wanted).collect();
    let rank = |copy: &&&LibraryFile| {
        let company = candidates.iter().filter(|other| other.path.folder() == copy.path.folder()).count();
        (
            copy.package.is_none(),
            copy.release.is_some_and(|release| !supply::knows_gpus(facts, release)),
            std::cmp::Reverse(company),
        )
    };
    names
        .iter()
        .filter_map(|name| candidates.iter().filter(|copy| name.is(copy.name.as_str())).min_by_key(rank).copied())
        .collect()
}

/// The copies with their neighbours of the same component, since a front would take its parts from anywhere.
pub fn preloading(facts: &Facts, consumer: &Consumer, copies: &[&LibraryFile]) -> Option<Action> {
    let is_company = |other: &&LibraryFile| {
        let with = |copy: &&LibraryFile| {
            copy.path.folder() == other.path.folder()
                && copy.name.component() == other.name.component()
                && other.name.component() != Some(Component::Npp)
        };
        copies.iter().any(|copy| {
            with(copy) && (copy.name.suffix() == other.name.suffix() || other.name.stem() == "nvrtc-builtins")
        })
    };
    let files: Vec<HostPath> = distinct(facts.copies.iter().filter(is_company).map(|copy| copy.path.clone()));
    (!files.is_empty()).then(|| Action::Hook(HookCure::preloading(consumer, files)))
}

/// Whether `fix` may install wheels. A lock file's next sync would remove them, and conda's packages are conda's.
pub fn may_install(facts: &Facts, package: &str) -> bool {
    facts.python.as_ref().is_some_and(|python| python.project.is_none())
        && !facts.package(package).is_some_and(|package| package.from_conda)
}

/// Reinstalls a package as it is. That holds in a locked project too.
pub fn reinstalling(facts: &Facts, package: &str) -> Option<Action> {
    let package = facts.package(package).filter(|package| !package.from_conda)?;
    let source = crate::advice::pytorch_index_of(package).map_or(Source::UsersIndex, Source::PyTorch);
    let install = Install::new(&format!("{}=={}", package.name, package.version), source)?;
    Some(Action::Packages(PackageChange::installing([install])))
}

/// The same, and removes the packages that have overwritten its files.
pub fn reinstalling_without(facts: &Facts, package: &str, remove: Vec<String>) -> Option<Action> {
    reinstalling(facts, package).map(|cure| match cure {
        Action::Packages(change) => Action::Packages(PackageChange { remove, ..change }),
        other => other,
    })
}

/// Gets libraries that the machine lacks: the wheels that the package requires, and the rest into the store.
/// Gives nothing unless all can be had.
pub fn obtaining(facts: &Facts, consumer: &Consumer, names: &[&LibraryName]) -> Vec<Action> {
    let required = |name: &LibraryName| {
        pin_of(consumer, name.component()).filter(|pin| pin.required && may_install(facts, &pin.package))
    };
    let install = distinct(names.iter().filter_map(|name| Install::from_users_index(&required(name)?.requirement)));
    let mut cures = Vec::from_iter((!install.is_empty()).then(|| Action::Packages(PackageChange::installing(install))));
    let rest: Vec<_> = names.iter().copied().filter(|name| required(name).is_none()).collect();
    if !rest.is_empty() {
        let Some(fetch) = fetching(facts, consumer, &rest) else { return Vec::new() };
        cures.push(fetch);
    }
    cures
}

/// Gets libraries into the store, which leaves the environment's own packages as they are.
pub fn fetching(facts: &Facts, consumer: &Consumer, rest: &[&LibraryName]) -> Option<Action> {
    let has_name = |release: CudaVersion| {
        rest.iter().map(|name| cuda::releases_with(name)).all(|known| known.is_empty() || known.contains(&release))
    };
    let by_name = || rest.iter().find_map(|name| cuda::releases_with(name).last().copied());
    let built = release_beside(facts, consumer).max(consumer.cuda).or_else(by_name)?;
    let releases = supply::near(facts, built, |release| {
        has_name(release) && (release.major >= 11 || release == built) && (consumer.any_minor || release >= built)
    });

    let mut components: BTreeSet<_> = rest.iter().filter_map(|name| name.component()).collect();
    let dependencies = |component: &Component| match component {
        Component::Cusolver => vec![Component::Cublas, Component::Cusparse, Component::NvJitLink],
        Component::Cusparse => vec![Component::NvJitLink],
        Component::Cudnn => vec![Component::Cublas],
        _ => Vec::new(),
    };
    let is_needed = |&component: &Component| {
        if component == Component::NvJitLink { built.major >= 12 } else { consumer.loaded(component).next().is_none() }
    };
    components.extend(components.iter().flat_map(dependencies).filter(is_needed).collect::<Vec<_>>());

    let least_cudnn = consumer
        .cudnn
        .clone()
        .or_else(|| rest.iter().find(|name| name.component() == Some(Component::Cudnn))?.version());
    let mut request = supply::request(facts, &releases, components, least_cudnn.as_ref())?;
    let wheel = |component: &Component| {
        let limit = request.cudnn.as_ref().filter(|_| *component == Component::Cudnn).map(|(_, below)| below);
        let pin = pin_of(consumer, Some(*component))?;
        Some(limit.map_or(pin.requirement.clone(), |below| {
            format!("{}{}<{below}", pin.requirement, if pin.requirement == pin.package { "" } else { "," })
        }))
    };
    request.wheels = request.components.iter().map(wheel).collect::<Option<_>>().unwrap_or_default();
    Some(Action::Fetch(request))
}
