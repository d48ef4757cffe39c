//! The driver's files, and what its answers mean.

use std::path::Path;

use cudamend_core::host::driver::{Libraries, Probe, Start};
use cudamend_core::{Host, HostPath, LibraryName, Os, Version};
use cudamend_loader::{DllSearch, Loader, ObjectId, Place, Process, Search, Step};

use crate::facts::{Driver, DriverFile, System};

/// Where systems keep a driver that the loader may not have been told about.
const OFF_THE_PATH: [&str; 6] = [
    "/usr/lib/wsl/lib",
    "/usr/lib64-nvidia",
    "/usr/local/nvidia/lib64",
    "/run/opengl-driver/lib",
    "/.singularity.d/libs",
    "/usr/lib/aarch64-linux-gnu/tegra",
];

pub fn describe(host: &dyn Host, path: &HostPath, step: Option<&Step>) -> DriverFile {
    let real = host.real_path(path).unwrap_or_else(|| path.clone());
    // WSL's and Jetson's libcuda.so.1.1 is no driver's version.
    let version = LibraryName::new(real.name()).version().filter(|version| version.major() >= 100);
    DriverFile { path: path.clone(), version, is_stub: real.folder().name() == "stubs", step: step.cloned() }
}

/// The search for a library of the driver, leaving `process` as it was.
pub fn search(process: &mut Process<'_>, name: &HostPath, chooser: &Place, requester: ObjectId) -> Option<Search> {
    let opened = process.open(name, chooser, requester, &DllSearch::Standard);
    let place = opened.object.map(|object| process.place(object).clone());
    process.close(&opened);
    let mut search = opened.searches.into_iter().next()?;
    // "Already loaded" names no cause; the search that loaded it does.
    if let Some((step, place)) = search.steps.last_mut().zip(place) {
        step.place = place;
    }
    Some(search)
}

/// Wherever a library of the driver may be.
fn candidates(loader: &Loader<'_>, name: &str) -> Vec<HostPath> {
    let host = loader.host;
    let mut folders = host.variables().paths("LD_LIBRARY_PATH");
    if host.os() == Os::Linux {
        let cached = loader.cached_starting(&[name]);
        folders.extend(cached.iter().map(HostPath::folder).chain(loader.system_folders().iter().cloned()));
        folders.extend(OFF_THE_PATH.map(HostPath::from));
    }
    HostPath::distinct(folders.iter().map(|folder| host.absolute(folder).join(name)))
}

fn module_version(host: &dyn Host) -> Option<Version> {
    let files = ["/proc/driver/nvidia/version", "/sys/module/nvidia/version"];
    let banner = files.iter().find_map(|file| host.read_text(Path::new(file)))?;
    banner.split_whitespace().find_map(|word| word.parse::<Version>().ok().filter(|version| version.parts().len() > 1))
}

/// The version of the host's driver, without starting it. Some sandboxes hide the kernel module's.
pub fn host_version(loader: &Loader<'_>) -> Option<Version> {
    let of_nvml =
        || candidates(loader, "libnvidia-ml.so.1").iter().find_map(|file| describe(loader.host, file, None).version);
    module_version(loader.host).or_else(of_nvml)
}

/// What the files say, and which of them to question. `preferred` is a driver that a repair loads first.
pub fn locate(loader: &Loader<'_>, process: &mut Process<'_>, preferred: Option<HostPath>) -> (Driver, Libraries) {
    let host = loader.host;
    let name = LibraryName::driver(host.os());
    let mut find =
        |name: &HostPath| search(process, name, &Place::ChosenBy(crate::facts::HOOK.to_owned()), ObjectId::default());
    let search = find(&preferred.unwrap_or_else(|| name.as_str().into()));
    let library = search.as_ref().and_then(Search::winner).map(|step| describe(host, &step.path, Some(step)));

    let files = candidates(loader, name.as_str());
    let copies: Vec<_> =
        files.iter().filter(|file| loader.binary(file).is_some()).map(|file| describe(host, file, None)).collect();

    // NVML is taken from beside a real driver where it can be, since the stubs folder has one too.
    let nvml_name = host.os().pick("libnvidia-ml.so.1", "nvml.dll");
    let beside = copies.iter().filter(|copy| !copy.is_stub).map(|copy| copy.path.folder().join(nvml_name));
    let old_windows =
        host.variables().path("ProgramFiles").map(|programs| programs.join("NVIDIA Corporation/NVSMI/nvml.dll"));
    let searched = find(&nvml_name.into()).and_then(|search| Some(search.winner()?.path.clone()));
    let nvml = beside.chain(searched).chain(old_windows).find(|file| host.is_file(file));

    let libraries = Libraries { cuda: library.as_ref().map(|library| library.path.clone()), nvml };
    (Driver { module_version: module_version(host), library, search, copies, ..Driver::default() }, libraries)
}

pub fn absorb(driver: &mut Driver, probe: Probe, os: Os, system: &System) {
    driver.version = probe.version.or(driver.module_version.clone());
    // A library that does not start may be a stub or another driver's, and its level with it.
    let started = matches!(probe.start, Some(Start::Status(0)));
    let by_version = driver
        .version
        .as_ref()
        .filter(|_| !system.is_jetson)
        .and_then(|version| crate::facts::level_by_version(version, system.driver_os(os)));
    driver.level = probe.cuda.filter(|_| started).or(by_version);
    driver.gpus = if started { probe.visible } else { probe.installed.clone() };
    (driver.installed, driver.start, driver.nvml_status) = (probe.installed, probe.start, probe.nvml_status);
}
