//! A toolkit or a repair as plain variables, for what the start-up hook cannot reach: shells, CMake, read-only prefixes.

use cudamend_core::formats::hook::resolve;
use cudamend_core::{CudaVersion, Host, HostPath, LibraryName, Os, Variables};
use cudamend_diagnosis::rules::Fault;
use cudamend_inventory::facts::{Facts, Origin, PythonKind, Toolkit};
use cudamend_inventory::read::hook::hook_settings;

use crate::proposal::Cures;
use crate::{RepairError, hook};

/// Unlike the hook's additions, these go first even if they are already further back.
pub fn put_first(variables: &mut Variables, name: &str, folder: &HostPath) {
    let others = variables.paths(name).into_iter().filter(|entry| entry != folder);
    let entries: Vec<_> =
        [folder.clone()].into_iter().chain(others).map(|entry| entry.as_os_str().to_owned()).collect();
    variables.set(name, entries.join(variables.os().list_separator().as_ref()));
}

/// The toolkit of a release that serves a shell best: one with a compiler, then the one with the most parts.
pub fn toolkit_of(facts: &Facts, release: CudaVersion) -> Option<&Toolkit> {
    let of_release = facts.toolkits.iter().filter(|toolkit| toolkit.release == Some(release));
    of_release.max_by_key(|toolkit| {
        (toolkit.nvcc.is_some() && toolkit.can_build, toolkit.has_usual_layout, toolkit.components.len())
    })
}

pub fn use_toolkit(variables: &mut Variables, toolkit: &Toolkit) {
    let os = variables.os();
    for name in ["CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"] {
        variables.set(name, toolkit.root.as_os_str());
    }
    // The system's own folder needs no help, and conda's `lib` would bring its libstdc++ along.
    let is_shared = |folder: &&HostPath| {
        toolkit.origin == Origin::Distribution
            || (folder.name() == "lib" && toolkit.library_folders.len() > 1 && folder.folder() == toolkit.root)
    };
    toolkit
        .library_folders
        .iter()
        .rev()
        .filter(|folder| !is_shared(folder))
        .for_each(|folder| put_first(variables, os.library_variable(), folder));
    if let Some(nvcc) = &toolkit.nvcc {
        variables.set("CUDACXX", nvcc.as_os_str());
        put_first(variables, "PATH", &nvcc.folder());
    }
    if let Some(gcc) = &toolkit.gcc {
        variables.set("CUDAHOSTCXX", gcc.folder().join("g++").as_os_str());
    }
}

/// Applies the environment's hook, and the cures of its remaining faults that need nothing written.
pub fn use_repair(
    host: &dyn Host,
    facts: &Facts,
    faults: &[Fault],
    variables: &mut Variables,
) -> Result<(), RepairError> {
    let Some(python) = &facts.python else { return Ok(()) };
    // So that `python` and `pip` in the command are the environment's own.
    if python.kind != PythonKind::System {
        variables.add_to_list("PATH", &python.executable.folder(), true);
    }
    let mut cures = Cures::new(faults, false).hooks;
    cures.retain(|cure| cure.links.is_empty());
    let mut settings = hook_settings(host, &python.site)?;
    hook::merge(host, python, &mut settings, &cures)?;
    for entry in settings.entries.iter().filter(|entry| entry.acts_on(facts.driver.version.as_ref())) {
        entry.apply(&python.site, variables, |path| host.exists(path));
        for file in entry.preload.iter().map(|stored| resolve(&python.site, stored)) {
            // The driver and libstdc++ lie among the system's libraries, whose folder must not come first.
            match LibraryName::new(file.name()).component() {
                None if host.os() == Os::Linux => put_first(variables, "LD_PRELOAD", &file),
                _ => put_first(variables, host.os().library_variable(), &file.folder()),
            }
        }
    }
    let chosen = variables.path("CUDA_HOME").filter(|root| Some(root) != host.variables().path("CUDA_HOME").as_ref());
    if let Some(nvcc) =
        chosen.map(|root| root.join("bin").join(host.os().program("nvcc"))).filter(|nvcc| host.is_file(nvcc))
    {
        variables.set("CUDACXX", nvcc.as_os_str());
        put_first(variables, "PATH", &nvcc.folder());
    }
    Ok(())
}
