//! Every toolkit on the machine, whoever laid it out.

use std::collections::BTreeSet;
use std::io::Read;

use cudamend_core::formats::{Format, store};
use cudamend_core::{Component, CudaVersion, Host, HostPath, LibraryName, Os, Version, distinct};
use cudamend_loader::Loader;

use super::python::Environment;
use super::{compilers, conda, defined};
use crate::facts::{Origin, PythonKind, Toolkit};
use cudamend_core::cuda;

/// Where the parts of one toolkit may be.
struct Layout {
    root: HostPath,
    origin: Origin,
    libraries: Vec<HostPath>,
    includes: Vec<HostPath>,
    programs: Vec<HostPath>,
    libdevice: Vec<HostPath>,
}

/// The folders of headers under a toolkit's root.
pub fn include_folders(host: &dyn Host, root: &HostPath) -> Vec<HostPath> {
    let targets =
        host.platform().arch.toolkit_targets().iter().map(|target| root.join(format!("targets/{target}/include")));
    targets.chain([root.join("include")]).collect()
}

/// Whether PyTorch and CMake, given this root, find the runtime's header and a `cudart` to link with.
pub fn can_build(host: &dyn Host, root: &HostPath) -> bool {
    let multiarch = format!("lib/{}/libcudart.so", host.platform().arch.triplet());
    let links = host
        .os()
        .pick(vec!["lib64/libcudart.so", "lib/libcudart.so", &multiarch], vec!["lib/x64/cudart.lib", "lib/cudart.lib"]);
    links.iter().any(|link| host.is_file(&root.join(link)))
        && include_folders(host, root).iter().any(|folder| host.is_file(&folder.join("cuda_runtime.h")))
}

impl Layout {
    /// NVIDIA's installers, conda old and new, CUDA 13's wheels and cudamend's store all fit this.
    fn under(host: &dyn Host, root: &HostPath, origin: Origin) -> Self {
        let root = if host.os().is_windows() && matches!(origin, Origin::Conda | Origin::OtherConda) {
            root.join("Library")
        } else {
            root.clone()
        };
        let join = |names: &[&str]| names.iter().map(|name| root.join(name)).collect::<Vec<_>>();
        let mut libraries = join(host.os().pick(
            &["lib64", "lib", "nvvm/lib64", "extras/CUPTI/lib64"][..],
            // cuDNN's archive holds a folder named cuda, which is often copied in whole.
            &["bin", "bin/x64", "bin/x86_64", "nvvm/bin", "nvvm/bin/x64", "extras/CUPTI/lib64", "cuda/bin"],
        ));
        libraries.extend(
            host.platform().arch.toolkit_targets().iter().map(|target| root.join(format!("targets/{target}/lib"))),
        );
        let libdevice = join(&["nvvm/libdevice", host.os().pick("lib", "bin")]);
        Self { origin, libraries, includes: include_folders(host, &root), programs: join(&["bin"]), libdevice, root }
    }

    /// CUDA 11's and 12's wheels: one folder for each component.
    fn of_wheels(host: &dyn Host, nvidia: &HostPath) -> Self {
        let components: Vec<_> =
            host.list(nvidia).into_iter().filter(|folder| !is_merged_wheel_folder(folder)).collect();
        let each = |name: &str| components.iter().map(|component| component.join(name)).collect::<Vec<_>>();
        let nvcc = nvidia.join("cuda_nvcc");
        let mut libraries = each(host.os().pick("lib", "bin"));
        libraries.push(nvcc.join(host.os().pick("nvvm/lib64", "nvvm/bin")));
        let (programs, libdevice) = (vec![nvcc.join("bin")], vec![nvcc.join("nvvm/libdevice")]);
        Self { root: nvidia.clone(), origin: Origin::Wheels, libraries, includes: each("include"), programs, libdevice }
    }

    /// Debian's and Ubuntu's packages, spread over `/usr`.
    fn of_debian(host: &dyn Host) -> Self {
        let paths = |names: &[&str]| names.iter().map(HostPath::from).collect();
        Self {
            root: "/usr".into(),
            origin: Origin::Distribution,
            libraries: paths(&[&format!("/usr/lib/{}", host.platform().arch.triplet())]),
            includes: paths(&["/usr/include"]),
            programs: paths(&["/usr/bin"]),
            libdevice: paths(&["/usr/lib/nvidia-cuda-toolkit/libdevice", "/usr/lib/cuda/nvvm/libdevice"]),
        }
    }
}

/// From CUDA 13 on, wheels share one folder such as `nvidia/cu13`.
pub fn is_merged_wheel_folder(folder: &HostPath) -> bool {
    folder.name().strip_prefix("cu").is_some_and(|digits| digits.parse::<u32>().is_ok())
}

/// The CUDA libraries in a folder.
pub fn libraries_in(host: &dyn Host, folder: &HostPath) -> Vec<HostPath> {
    let mut files = host.list(folder);
    files.retain(|file| {
        let name = file.name();
        // A system folder holds thousands of files, so the cheap test comes first.
        let may_be = host.os().is_windows() || name.starts_with("libcu") || name.starts_with("libn");
        may_be
            && Some(LibraryName::new(name))
                .is_some_and(|name| name.os() == Some(host.os()) && name.component().is_some())
    });
    files
}

/// The greatest `libdevice*.bc` in a folder, which is the one that Numba takes.
pub fn libdevice_in(host: &dyn Host, folder: &HostPath) -> Option<HostPath> {
    let usual = Some(folder.join("libdevice.10.bc")).filter(|file| host.is_file(file));
    usual.or_else(|| host.list_starting(folder, "libdevice.").into_iter().rfind(|file| file.name().ends_with(".bc")))
}

/// The toolkits, the environment's own first, each with its library files.
pub fn find(loader: &Loader<'_>, environment: Option<&Environment>) -> Vec<(Toolkit, Vec<HostPath>)> {
    let mut seen = BTreeSet::new();
    let layouts = layouts(loader, environment).into_iter();
    layouts
        .filter(|layout| real_if_there(loader, &layout.root).is_some_and(|real| seen.insert(real)))
        .filter_map(|layout| read(loader, layout))
        .collect()
}

/// Most of what is asked for is not there, which one system call tells.
fn real_if_there(loader: &Loader<'_>, path: &HostPath) -> Option<HostPath> {
    loader.host.exists(path).then(|| loader.host.real_path(path))?
}

/// The whole toolkits in the environment's own store and in the user's.
pub fn stored_roots(host: &dyn Host, prefix: Option<&HostPath>) -> Vec<HostPath> {
    let stores =
        prefix.map(|prefix| prefix.join(store::FOLDER_IN_ENVIRONMENT)).into_iter().chain(store::user_store(host));
    let stored = stores.flat_map(|store| host.list(&store.join(store::TOOLKITS_FOLDER)));
    stored.filter(|root| host.is_file(&root.join(store::ENTRY_FILE))).collect()
}

fn layouts(loader: &Loader<'_>, environment: Option<&Environment>) -> Vec<Layout> {
    let (host, variables) = (loader.host, loader.host.variables());
    let prefix = environment.map(|environment| &environment.python.prefix);
    let mut layouts = Vec::new();
    for nvidia in
        environment.iter().flat_map(|environment| &environment.search_path).map(|folder| folder.join("nvidia"))
    {
        layouts.extend(
            host.list(&nvidia)
                .iter()
                .filter(|folder| is_merged_wheel_folder(folder))
                .map(|root| Layout::under(host, root, Origin::Wheels)),
        );
        layouts.push(Layout::of_wheels(host, &nvidia));
    }
    let mut add = |origin: Origin, roots: Vec<HostPath>| {
        layouts.extend(roots.iter().map(|root| Layout::under(host, root, origin)))
    };
    let is_conda = environment.is_some_and(|environment| environment.python.kind == PythonKind::Conda);
    add(Origin::Conda, prefix.filter(|_| is_conda).cloned().into_iter().collect());

    add(Origin::Store, stored_roots(host, prefix));
    add(Origin::Installer, installed_roots(host));
    add(Origin::Module, module_roots(host));
    let has_cuda = |prefix: &HostPath| {
        let signs = [
            "bin/nvcc",
            "nvvm",
            "targets",
            "lib/libcudart.so",
            "lib/libcudnn.so",
            "Library/nvvm",
            "Library/bin/libdevice.10.bc",
        ];
        signs.iter().any(|sign| host.exists(&prefix.join(sign)))
    };
    add(Origin::OtherConda, conda::environments(host, prefix).into_iter().filter(has_cuda).collect());

    let mut named: Vec<_> =
        ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDNN_PATH"].iter().filter_map(|name| variables.path(name)).collect();
    named.extend(
        variables
            .iter()
            .filter(|(name, _)| name.starts_with("CUDA_PATH_V"))
            .filter_map(|(name, _)| variables.path(name)),
    );
    let nvcc = host.os().program("nvcc");
    let with_nvcc = variables.paths("PATH").into_iter().filter_map(|folder| real_if_there(loader, &folder.join(&nvcc)));
    named.extend(with_nvcc.map(|nvcc| nvcc.folder().folder()));
    // The first story's variables name files deep inside a toolkit.
    let deep =
        ["NUMBAPRO_NVVM", "NUMBAPRO_LIBDEVICE", "NUMBAPRO_CUDALIB"].iter().filter_map(|name| variables.path(name));
    named.extend(deep.filter_map(|path| {
        let folder = if host.is_dir(&path) { path } else { path.folder() };
        Some(if folder.folder().name() == "nvvm" { folder.folder().folder() } else { folder.folder() })
            .filter(|root| root.components().count() > 3)
    }));
    add(
        Origin::Variable,
        named.iter().map(|root| host.absolute(root).tidied()).filter(|root| *root != "/usr".into()).collect(),
    );

    let has_runtime = || !loader.cached_starting(&["libcudart.so", "libnvvm.so"]).is_empty();
    if host.os() == Os::Linux && (host.is_dir(&HostPath::from("/usr/lib/nvidia-cuda-toolkit")) || has_runtime()) {
        layouts.push(Layout::of_debian(host));
    }
    layouts
}

/// Where NVIDIA's installers put toolkits and cuDNN.
fn installed_roots(host: &dyn Host) -> Vec<HostPath> {
    if host.os().is_windows() {
        let programs =
            host.variables().path("ProgramFiles").unwrap_or_else(|| HostPath::default().join("C:/Program Files"));
        let folders = ["NVIDIA GPU Computing Toolkit/CUDA", "NVIDIA/CUDNN"];
        return folders.iter().flat_map(|folder| host.list_starting(&programs.join(folder), "v")).collect();
    }
    let parents = ["/usr/local", "/opt"].map(HostPath::from).into_iter().chain(host.variables().home());
    let mut roots: Vec<_> = parents.flat_map(|parent| host.list_starting(&parent, "cuda")).collect();
    // `cuda` and `cuda-12` are links that an upgrade moves, so the full name is the one to keep.
    roots.sort_by_key(|root| !root.name().contains('.'));
    let hpc_releases =
        host.list(&HostPath::from("/opt/nvidia/hpc_sdk")).into_iter().flat_map(|system| host.list(&system));
    roots.extend(
        hpc_releases
            .flat_map(|release| host.list(&release.join("cuda")))
            .filter(|root| root.name().parse::<Version>().is_ok()),
    );
    roots
}

/// The folders that the `cuda` files of environment modules name, in Tcl or Lua.
fn module_roots(host: &dyn Host) -> Vec<HostPath> {
    let folders =
        host.variables().paths("MODULEPATH").into_iter().flat_map(|folder| host.list_starting(&folder, "cud"));
    let mut roots = Vec::new();
    for text in folders.flat_map(|folder| host.list(&folder)).filter_map(|file| host.read_text(&file)) {
        let paths =
            text.split(|c: char| c.is_whitespace() || "\"'(),:".contains(c)).filter(|word| word.starts_with('/'));
        roots.extend(paths.map(|path| HostPath::from(path.trim_end_matches("/bin").trim_end_matches("/lib64"))));
    }
    roots.retain(|root| ["bin/nvcc", "include/cudnn_version.h"].iter().any(|sign| host.is_file(&root.join(sign))));
    distinct(roots)
}

pub fn cudnn_in_header(host: &dyn Host, header: &HostPath) -> Option<Version> {
    let text = host.read_text(header)?;
    let part = |name| defined(&text, name)?.parse().ok();
    Some(Version::new(&[part("CUDNN_MAJOR")?, part("CUDNN_MINOR")?, part("CUDNN_PATCHLEVEL")?]))
}

fn read(loader: &Loader<'_>, layout: Layout) -> Option<(Toolkit, Vec<HostPath>)> {
    let (host, Layout { root, origin, .. }) = (loader.host, &layout);
    let mut seen = BTreeSet::new();
    let folders =
        layout.libraries.iter().filter(|folder| real_if_there(loader, folder).is_some_and(|real| seen.insert(real)));
    let files: Vec<_> = folders.flat_map(|folder| libraries_in(host, folder)).collect();
    let named = |stem: &str| {
        files.iter().filter(|file| LibraryName::new(file.name()).stem().eq_ignore_ascii_case(stem)).collect::<Vec<_>>()
    };
    let program = |name: &str| {
        layout.programs.iter().map(|folder| folder.join(host.os().program(name))).find(|file| host.is_file(file))
    };
    let header = |name: &str| layout.includes.iter().map(|folder| folder.join(name)).find(|file| host.is_file(file));
    let (nvcc, ptxas) = (program("nvcc"), program("ptxas"));
    let nvvm = named("nvvm")
        .into_iter()
        .filter(|file| loader.binary(file).is_some())
        .max_by_key(|file| file.name().len())
        .cloned();

    let mut components: BTreeSet<_> =
        files.iter().filter_map(|file| LibraryName::new(file.name()).component()).collect();
    components
        .extend(nvcc.as_ref().map(|_| Component::Nvcc).into_iter().chain(ptxas.as_ref().map(|_| Component::Ptxas)));
    if components.is_empty()
        || (*origin == Origin::Distribution && nvcc.is_none() && nvvm.is_none() && named("cudart").is_empty())
    {
        return None;
    }
    components.extend(
        ["cublas_v2.h", "cusparse.h", "cusolverDn.h"]
            .iter()
            .all(|name| header(name).is_some())
            .then_some(Component::Headers),
    );
    let gcc = program("g++").and(program("gcc")).filter(|_| *origin == Origin::Store);
    components.extend(gcc.as_ref().map(|_| Component::HostCompiler));

    let record_file = root.join(store::ENTRY_FILE);
    let record = host.read_text(&record_file).and_then(|text| store::Entry::parse(&text, &record_file).ok());
    let in_file_name = || {
        let full_name = |file: &&HostPath| {
            LibraryName::new(host.real_path(file)?.name()).version().filter(|version| version.parts().len() > 2)
        };
        named("cudart").iter().find_map(full_name).map(|version| version.as_cuda())
    };
    let in_header = || {
        // The file has 600 kB, and states its version right after its licence.
        let mut start = Vec::new();
        host.open(&header("cuda_runtime_api.h")?)?.take(32 << 10).read_to_end(&mut start).ok()?;
        Some(CudaVersion::from_api(defined(&String::from_utf8_lossy(&start), "CUDART_VERSION")?.parse().ok()?))
    };
    let in_banner =
        || [&nvcc, &nvvm, &ptxas].into_iter().flatten().find_map(|file| compilers::release_of(loader, file));
    let in_root_name = || {
        Version::leading(root.name().trim_start_matches(|c: char| !c.is_ascii_digit())).map(|version| version.as_cuda())
    };
    let release = record.as_ref().map(|record| record.cuda).or_else(in_file_name).or_else(in_header).or_else(in_banner);
    let release = release.or_else(|| {
        in_root_name().filter(|&release| {
            *origin == Origin::Installer && cuda::release(release).is_some() && components.contains(&Component::Cudart)
        })
    });

    let cudnn = || ["cudnn_version.h", "cudnn.h"].iter().find_map(|name| cudnn_in_header(host, &header(name)?));
    let is_in =
        |folder: &str, files: &[&HostPath]| files.iter().any(|file| host.is_file(&root.join(folder).join(file.name())));
    let versioned_nvvm: Vec<_> = named("nvvm").into_iter().filter(|file| !file.name().ends_with(".so")).collect();
    let toolkit = Toolkit {
        release,
        origin: *origin,
        cudnn: components
            .contains(&Component::Cudnn)
            .then(|| cudnn().or(record.and_then(|record| record.cudnn)))
            .flatten(),
        components,
        library_folders: distinct(files.iter().map(HostPath::folder)),
        libdevice: layout
            .libdevice
            .iter()
            .filter(|_| nvvm.is_some() || ptxas.is_some())
            .find_map(|folder| libdevice_in(host, folder)),
        has_usual_layout: is_in(host.os().pick("lib64", "bin"), &named("cudart"))
            && is_in(host.os().pick("nvvm/lib64", "nvvm/bin"), &versioned_nvvm),
        can_build: nvcc.is_some() && can_build(host, root),
        runtime_headers: header("cuda_runtime.h").map(|file| file.folder()),
        driver_stub: layout
            .libraries
            .iter()
            .map(|folder| folder.join("stubs/libcuda.so"))
            .find(|file| host.is_file(file)),
        root: root.clone(),
        nvcc,
        ptxas,
        nvvm,
        gcc,
    };
    Some((toolkit, files))
}
