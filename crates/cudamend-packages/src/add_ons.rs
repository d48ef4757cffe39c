//! Any other package with CUDA binaries. Nothing is known of it but its files, so the doubt goes in its favour:
//! a binary that fails is a fault only where the package evidently relies on it.

use std::panic::resume_unwind;

use cudamend_core::{Component, HostPath, LibraryName};
use cudamend_loader::Loader;

use cudamend_core::cuda;
use cudamend_inventory::facts::{Consumer, Stage};
use cudamend_inventory::read::packages::{Distribution, nvidia_wheel, record_fields};
use cudamend_inventory::replay::{Replay, chosen_by};

pub fn is_torch_library(name: &LibraryName) -> bool {
    matches!(
        name.stem(),
        "c10" | "c10_cuda" | "torch" | "torch_cpu" | "torch_cuda" | "torch_cuda_cu" | "torch_cuda_cpp" | "torch_python"
    )
}

fn needs(loader: &Loader<'_>, file: &HostPath, wanted: impl Fn(&LibraryName) -> bool) -> bool {
    loader.binary(file).is_some_and(|binary| binary.needed.iter().any(|name| wanted(&LibraryName::new(name))))
}

pub(crate) fn uses_cuda(loader: &Loader<'_>, file: &HostPath) -> bool {
    loader.binary(file).is_some_and(|binary| binary.device_code.is_some())
        || needs(loader, file, |name| name.component().is_some())
}

/// Takes the major CUDA from the name of the runtime or cuBLAS that it links to.
pub(crate) fn infer_release(consumer: &mut Consumer) {
    let mut names = consumer.loads.iter().map(|load| &load.search.name);
    let telling = names.find(|name| matches!(name.component(), Some(Component::Cudart | Component::Cublas)));
    (consumer.cuda, consumer.any_minor) = (telling.and_then(|name| cuda::releases_with(name).first().copied()), true);
}

/// A file's name up to its tags and versions: `_C` of `_C.abi3.so`, `ggml` of `libggml.so.0`.
fn stem(file: &HostPath) -> String {
    file.name().trim_start_matches("lib").split('.').next().unwrap_or_default().to_owned()
}

/// Files that differ only in digits are builds of one thing, of which the package picks one.
fn family(file: &HostPath) -> String {
    file.to_string().replace(|c: char| c.is_ascii_digit(), "")
}

fn python_sources(replay: &Replay<'_>, package: &Distribution) -> String {
    let record = package.record_lines(replay.host, &[".py"]).unwrap_or_default();
    let files = record
        .lines()
        .filter_map(record_fields)
        .map(|(path, ..)| path)
        .filter(|path| path.ends_with(".py") && !path.contains("/test"));
    files.filter_map(|path| replay.host.read_text(&package.metadata.folder().join(path))).collect()
}

/// Whether the package seems to load a library by its own means: it names it, or it preloads the wheels that it requires.
fn preloads(consumer: &Consumer, sources: &str, name: &LibraryName) -> bool {
    let has_wheel = consumer.pins.iter().any(|pin| pin.satisfied && Some(pin.component) == name.component());
    sources.contains(&format!("lib{}", name.stem()))
        || sources.contains("pathfinder")
        || (has_wheel && sources.contains("RTLD_GLOBAL"))
}

/// Whether a package has binaries, and no search of its own that we know.
pub(crate) fn is_judged_here(package: &Distribution) -> bool {
    !package.libraries.is_empty()
        && crate::known::owning(&package.name).is_none()
        && nvidia_wheel(&package.name).is_none()
}

/// Each package is judged by itself, so a few threads share them.
pub(crate) fn replay_all<'a>(python: &Replay<'a>, torch: Option<&Replay<'a>>) -> Vec<Replay<'a>> {
    const THREADS: usize = 4;
    const LEAST_SHARE: usize = 16;
    let installed = python.inventory.packages;
    let packages: Vec<_> =
        installed.all.iter().filter(|package| is_judged_here(package) && !installed.is_hidden(package)).collect();
    let judge = |share: &[&Distribution]| share.iter().filter_map(|package| replay(python, torch, package)).collect();
    let mut shares = packages.chunks(packages.len().div_ceil(THREADS).max(LEAST_SHARE));
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| scope.spawn(move || judge(share))).collect();
        let mut consumers: Vec<_> = judge(own);
        consumers
            .extend(others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))));
        consumers
    })
}

/// The package's own binaries that have to do with CUDA or with torch.
fn candidates<'p>(loader: &Loader<'_>, package: &'p Distribution) -> Vec<&'p HostPath> {
    let is_bundled = |file: &HostPath| {
        LibraryName::new(file.name()).component().is_some() || file.folder().name().ends_with(".libs")
    };
    let is_candidate =
        |file: &&HostPath| !is_bundled(file) && (uses_cuda(loader, file) || needs(loader, file, is_torch_library));
    package.libraries.iter().map(|library| &library.path).filter(is_candidate).collect()
}

/// The file or folder in site-packages that a library belongs to. conda's lie outside, and are named after theirs.
pub(crate) fn top_of(package: &Distribution, file: &HostPath) -> String {
    let inside = file.strip_prefix(package.metadata.folder()).ok().and_then(|inside| inside.iter().next());
    inside.map_or_else(|| package.name.replace('-', "_"), |top| top.to_string_lossy().into_owned())
}

pub(crate) fn imports_torch(python: &Replay<'_>, package: &Distribution) -> bool {
    let loader = python.inventory.loader;
    let requirements = || package.requirements(python.host, |line| line.starts_with("torch"));
    candidates(loader, package).iter().any(|file| needs(loader, file, is_torch_library))
        || requirements()
            .iter()
            .any(|needed| needed.name.as_ref() == "torch" && needed.marker.top_level_extra().is_none())
}

pub(crate) fn replay<'a>(
    python: &Replay<'a>,
    torch: Option<&Replay<'a>>,
    package: &Distribution,
) -> Option<Replay<'a>> {
    let loader = python.inventory.loader;
    let files: Vec<_> = package.libraries.iter().map(|library| &library.path).collect();
    let candidates = candidates(loader, package);
    let top = top_of(package, candidates.first()?);

    let is_add_on = candidates.iter().any(|file| needs(loader, file, is_torch_library));
    let before = if is_add_on { torch? } else { torch.filter(|_| imports_torch(python, package)).unwrap_or(python) };
    let module = top.split('.').next().unwrap_or_default();
    let mut replay = before.begin(&package.name, module, package.metadata.folder().join(&top), Some(package));
    replay.consumer.is_add_on = is_add_on;
    replay.read_pins(&package.name, &[]);
    replay.process.dll_folders.extend(cudamend_core::distinct(files.iter().map(|file| file.folder())));

    let (mut working, mut broken) = (Vec::new(), Vec::new());
    for file in candidates {
        let mut trial = replay.clone();
        trial.load(file, Stage::Use);
        let missing = || {
            trial
                .consumer
                .loads
                .iter()
                .filter(|load| load.file.is_none() && load.stage != Stage::Optional)
                .map(|load| &load.search.name)
        };
        if missing().any(|name| name.component().is_none() && !is_torch_library(name)) {
            // It wants FFmpeg, MPI or the like, which the package may treat as optional or load by itself.
        } else if missing().next().is_some() || !trial.consumer.lacks.is_empty() {
            broken.push((file, missing().cloned().collect::<Vec<_>>(), !trial.consumer.lacks.is_empty()));
        } else {
            replay = trial;
            working.push(file);
        }
    }
    working.iter().for_each(|file| replay.read_code(file));
    replay.at_import.extend(working.iter().copied().cloned());

    let sources = if broken.is_empty() { String::new() } else { python_sources(&replay, package) };
    let is_named = |file: &HostPath| sources.contains(&stem(file)) || file.folder() == package.metadata.folder();
    let gpu_works = working.iter().any(|file| uses_cuda(loader, file));
    for (file, missing, lacks_symbols) in broken {
        let user = files.iter().find(|other| is_named(other) && needs(loader, other, |name| name.is(&file.name())));
        // A library may have no search path but the one that it inherits from the module that needs it.
        if user.is_some_and(|user| replay.try_load(user, &chosen_by(&package.name))) {
            replay.read_code(file);
            continue;
        }
        let is_loaded = is_named(file) || user.is_some();
        let has_stand_in = working.iter().any(|other| family(other) == family(file)) || (gpu_works && !lacks_symbols);
        let finds_them_itself = !is_add_on && missing.iter().any(|name| preloads(&replay.consumer, &sources, name));
        if is_loaded && !has_stand_in && !finds_them_itself {
            replay.load(file, Stage::Import);
        }
    }
    infer_release(&mut replay.consumer);
    if is_add_on {
        crate::ties::read(&mut replay);
    }
    let replay = replay.finish();
    (is_add_on || !replay.consumer.loads.is_empty() || !replay.consumer.code.is_empty()).then_some(replay)
}
