//! What a build of CUDA sources would use. FlashInfer has copied the search of `torch.utils.cpp_extension`.

use cudamend_core::{Capability, Component, HostPath, Purpose};
use cudamend_loader::Place;

use cudamend_inventory::facts::{Builder, Compiler, ExtensionBuild, Origin};
use cudamend_inventory::read::{compilers, toolkits};
use cudamend_inventory::replay::{Replay, chosen_by, in_variable};

/// `ATen/cuda/CUDAContext.h`, which nearly every extension includes, includes these.
const LIBRARY_HEADERS: [&str; 3] = ["cusparse.h", "cublas_v2.h", "cusolverDn.h"];

pub(crate) fn describe(replay: &mut Replay<'_>, builder: Builder) {
    let (host, loader) = (replay.host, replay.inventory.loader);
    let is_own = builder == Builder::Own;
    ["CUDA_HOME", "CUDA_PATH"].iter().for_each(|name| replay.vet_toolkit_variable(name));
    if builder == Builder::Torch {
        vet_architectures(replay);
    }

    let root = toolkit_root(replay, builder);
    let named = replay.first_set(&["FLASHINFER_NVCC"]).filter(|_| is_own).map(|(name, file)| (in_variable(name), file));
    let in_root = root.clone().map(|(place, root)| (place, root.join("bin").join(host.os().program("nvcc"))));
    let mut nvcc = replay.look_up(named.or(in_root));
    let found = nvcc.found().map(|step| step.path.clone());
    nvcc.release = found.as_ref().and_then(|nvcc| compilers::release_of(loader, nvcc));

    let root = root.map(|(_, root)| root).unwrap_or_default();
    let real = found.as_ref().and_then(|nvcc| host.real_path(&compilers::behind_wrapper(loader, nvcc)));
    let mut includes = toolkits::include_folders(host, &root);
    includes.extend(real.iter().flat_map(|nvcc| toolkits::include_folders(host, &nvcc.folder().folder())));
    let mut visible = includes.clone();
    visible.extend(
        ["CPATH", "CPLUS_INCLUDE_PATH", "INCLUDE"]
            .iter()
            .flat_map(|name| replay.variables().paths(name))
            .chain(["/usr/include".into()]),
    );
    let is_in = |folders: &[HostPath], header: &str| folders.iter().any(|folder| host.is_file(&folder.join(header)));
    let missing_headers =
        LIBRARY_HEADERS.iter().filter(|header| !is_in(&visible, header)).map(|header| (*header).to_owned()).collect();

    let is_of_headers =
        |component| matches!(component, Some(Component::Cublas | Component::Cusparse | Component::Cusolver));
    let major = replay.consumer.cuda.map(|cuda| cuda.major);
    let in_wheels = replay
        .inventory
        .catalog
        .toolkits
        .iter()
        .filter(|toolkit| toolkit.origin == Origin::Wheels)
        .flat_map(|toolkit| &toolkit.library_folders);
    let holds_library =
        |folder: &&HostPath| {
            replay.inventory.catalog.copies().iter().any(|copy| {
                copy.path.folder() == **folder && copy.major == major && is_of_headers(copy.name.component())
            })
        };
    let mut wheel_headers: Vec<_> =
        in_wheels.filter(holds_library).map(|folder| folder.folder().join("include")).collect();
    if !LIBRARY_HEADERS.iter().all(|header| is_in(&wheel_headers, header)) {
        wheel_headers.clear();
    }

    let host_compiler = host_compiler(replay, real.as_ref());
    let newest_host = host_compiler
        .as_ref()
        .and_then(|compiler| compilers::newest_host(host, &includes, nvcc.release, compiler.kind));
    let is_unchecked = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"]
        .iter()
        .filter_map(|name| replay.variables().text(name))
        .any(|flags| flags.contains("allow-unsupported-compiler"));
    let links = |name: &str| {
        let own = ["lib64", "lib64/stubs"].map(|folder| (chosen_by(&replay.consumer.name), root.join(folder)));
        host.os().is_windows() || replay.look_up_link(own.to_vec(), name).found().is_some()
    };
    let is_whole =
        toolkits::can_build(host, &root) || real.is_some_and(|nvcc| toolkits::can_build(host, &nvcc.folder().folder()));
    replay.consumer.extensions = Some(ExtensionBuild {
        builder,
        lacks_setuptools: !is_own && replay.on_search_path("setuptools").is_none(),
        lacks_driver_link: is_own && !links("libcuda.so"),
        can_build: is_whole && (!is_own || links("libcudart.so")),
        other_gccs: newest_host.map(|_| compilers::other_gccs(host, replay.variables())).unwrap_or_default(),
        newest_host: newest_host.filter(|_| !is_unchecked),
        nvcc,
        missing_headers,
        wheel_headers,
        host_compiler,
    });
}

/// The first of these decides, whether or not it holds an nvcc.
fn toolkit_root(replay: &Replay<'_>, builder: Builder) -> Option<(Place, HostPath)> {
    let host = replay.host;
    let named = replay.first_set(&["CUDA_HOME", "CUDA_PATH"]).map(|(name, root)| (in_variable(name), root));
    let on_path = host.which(replay.variables(), "nvcc").map(|nvcc| (in_variable("PATH"), nvcc.folder().folder()));
    let default = match host.os().is_windows() {
        true => host
            .list_starting(&HostPath::default().join("C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA"), "v")
            .into_iter()
            .next(),
        false => Some(HostPath::from("/usr/local/cuda")).filter(|root| host.exists(root)),
    };
    let default = default.map(|root| (chosen_by("torch's default"), root));
    let default_comes_first =
        builder == Builder::Torch && replay.version().is_some_and(|version| version.series() < (1, 2));
    named.or(if default_comes_first { default.or(on_path) } else { on_path.or(default) })
}

/// torch passes `CC` to nvcc, which otherwise looks beside itself and then on `PATH`.
fn host_compiler(replay: &mut Replay<'_>, nvcc: Option<&HostPath>) -> Option<Compiler> {
    let host = replay.host;
    if host.os().is_windows() {
        let cl = host.which(replay.variables(), "cl").or_else(|| compilers::visual_studio(host));
        return Some(compilers::identify(host, &cl?));
    }
    let mut named = None;
    for name in ["CXX", "NVCC_CCBIN", "CC"] {
        let Some(program) = replay.variables().text(name).and_then(|value| compilers::program_in(&value)) else {
            continue;
        };
        match host.which(replay.variables(), &program) {
            Some(path) if name != "CXX" => named = Some(path),
            None if name != "NVCC_CCBIN" => {
                replay.object_to(name, "names a compiler that does not exist", Some(Purpose::Build))
            }
            _ => {}
        }
    }
    let beside = nvcc.map(|nvcc| nvcc.folder().join("g++")).filter(|gcc| host.is_file(gcc));
    Some(compilers::identify(host, &named.or(beside).or_else(|| host.which(replay.variables(), "g++"))?))
}

fn vet_architectures(replay: &mut Replay<'_>) {
    let list = replay.variables().text("TORCH_CUDA_ARCH_LIST").unwrap_or_default();
    // Names such as Ampere, and `native`, are left for torch to judge.
    let is_valid = |word: &str| {
        let number = word.trim_end_matches("+PTX");
        (number.contains('.') && number.parse::<Capability>().is_ok())
            || number.chars().all(|c| c.is_ascii_alphabetic() || c == '+')
    };
    if let Some(word) = list.split([';', ' ']).find(|word| !is_valid(word)) {
        replay.object_to(
            "TORCH_CUDA_ARCH_LIST",
            format!("holds `{word}`, but torch wants entries such as `8.6;9.0+PTX`"),
            Some(Purpose::Build),
        );
    }
}
