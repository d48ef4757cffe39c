//! Reading, on other threads, what the replays will ask for. No answer depends on it.

use cudamend_core::{HostPath, LibraryName, cuda};

use crate::known;
use cudamend_inventory::read::packages::nvidia_wheel;
use cudamend_inventory::replay::Inventory;

/// Parses the built-in tables, while the caller finds the interpreter.
pub fn tables() {
    static STARTED: std::sync::Once = std::sync::Once::new();
    STARTED.call_once(|| drop(std::thread::Builder::new().spawn(|| (cuda::releases(), known::with_search()))));
}

pub fn during<T>(inventory: &Inventory<'_>, replays: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        scope.spawn(|| inventory.catalog.copies());
        scope.spawn(|| read_packages(inventory));
        replays()
    })
}

/// The headers of each package's binaries, and the GPU code of the one that has most. The frameworks come first.
fn read_packages(Inventory { loader, packages, .. }: &Inventory<'_>) {
    let mut packages: Vec<_> = packages.all.iter().filter(|package| nvidia_wheel(&package.name).is_none()).collect();
    packages.sort_by_key(|package| known::owning(&package.name).is_none());
    let code_size = |file: &&HostPath| loader.binary(file)?.device_code.as_ref().map(|code| code.end - code.start);
    for package in packages {
        let files = package.libraries.iter().map(|library| &library.path);
        let own = files.filter(|file| LibraryName::new(file.name()).component().is_none());
        if let Some(kernels) = own.max_by_key(code_size) {
            loader.device_code(kernels);
        }
    }
}
