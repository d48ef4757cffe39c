//! The variables and folders through which a build finds the wrapped compilers, CUDA's headers and its libraries.

use std::io;
use std::path::Path;

use cudamend_core::{Capability, Host, HostPath, Variables, distinct};
use cudamend_inventory::facts::{CompilerKind, Facts};

use super::toolchain::Toolchain;
use super::wrapper::{self, Settings};
use crate::site::Target;

/// What makes packages compile their CUDA parts where no GPU is visible, and skip the CPU twins of those.
const FORCING: [&str; 2] = ["FORCE_CUDA", "FORCE_ONLY_CUDA"];

#[cfg(unix)]
fn link(target: &Path, at: &Path) -> io::Result<()> {
    if at.symlink_metadata().is_ok() { Ok(()) } else { fs_err::os::unix::fs::symlink(target, at) }
}

#[cfg(windows)]
fn link(target: &Path, at: &Path) -> io::Result<()> {
    fs_err::copy(target, at).map(drop)
}

fn put_first(variables: &mut Variables, name: &str, folder: &Path) {
    crate::activation::put_first(variables, name, &folder.into());
}

/// A toolkit like the real one, but for its nvcc. Builds take `$CUDA_HOME/bin/nvcc` whatever `PATH` says.
fn shadow_toolkit(host: &dyn Host, real: &HostPath, nvcc: &Path, shadow: &Path) -> io::Result<()> {
    fs_err::create_dir_all(shadow.join("bin"))?;
    link(nvcc, &shadow.join("bin/nvcc"))?;
    for folder in ["", "bin"] {
        host.list(&real.join(folder))
            .iter()
            .try_for_each(|entry| link(entry, &shadow.join(folder).join(&*entry.name())))?;
    }
    Ok(())
}

/// The environment's wheels hold the headers and libraries that a bare compiler lacks, but not the names to link by.
fn add_wheels(host: &dyn Host, facts: &Facts, major: u32, links: &Path, variables: &mut Variables) -> io::Result<()> {
    fs_err::create_dir_all(links)?;
    let copies: Vec<_> =
        facts.copies.iter().filter(|copy| copy.package.is_some() && copy.major == Some(major)).collect();
    for include in distinct(copies.iter().map(|copy| copy.path.folder().folder().join("include"))) {
        if host.is_dir(&include) {
            variables.add_to_list("CPATH", &include, false);
        }
    }
    let drivers = facts.driver.library.iter().map(|driver| (&driver.path, "cuda"));
    for (file, stem) in copies.iter().map(|copy| (&copy.path, copy.name.stem())).chain(drivers) {
        link(file, &links.join(format!("lib{stem}.so")))?;
    }
    variables.add_to_list("LIBRARY_PATH", &links.into(), false);
    Ok(())
}

/// Lays the wrappers out in `folder`, and gives the variables of a build that uses them.
pub fn with_compilers(
    host: &dyn Host,
    facts: &Facts,
    toolchain: &Toolchain,
    target: &Target,
    jobs: usize,
    folder: &Path,
    nvcc_flags: &[String],
) -> io::Result<Variables> {
    let (os, gpus, mut variables) = (host.os(), &target.gpus, toolchain.variables.clone());
    let (bin, real) = (folder.join("bin"), toolchain.nvcc.folder().folder());
    let wrapper = |name: &str| {
        let path = bin.join(os.program(name));
        link(&std::env::current_exe()?, &path).map(|()| path)
    };
    fs_err::create_dir_all(&bin)?;
    let nvcc = wrapper("nvcc")?;
    variables.add_to_list("PATH", &toolchain.nvcc.folder(), false);
    put_first(&mut variables, "PATH", &bin);
    ["PYTORCH_NVCC", "CUDACXX"].iter().for_each(|name| variables.set(name, &nvcc));
    ["CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"].iter().for_each(|name| variables.set(name, real.as_os_str()));
    if !os.is_windows() {
        let (shadow, host_wrappers) = (folder.join("cuda"), folder.join("host"));
        shadow_toolkit(host, &real, &nvcc, &shadow)?;
        ["CUDA_HOME", "CUDA_PATH"].iter().for_each(|name| variables.set(name, &shadow));
        // These two stay off PATH, where nvcc and the real compilers look for each other.
        fs_err::create_dir_all(&host_wrappers)?;
        for (name, program) in [("CC", "cc"), ("CXX", "c++")] {
            link(&std::env::current_exe()?, &host_wrappers.join(program))?;
            variables.set(name, host_wrappers.join(program));
        }
        variables.add_to_list("LIBRARY_PATH", &shadow.join("lib64/stubs").into(), false);
        add_wheels(host, facts, toolchain.release.major, &folder.join("lib"), &mut variables)?;
    }

    FORCING.iter().for_each(|name| variables.set(name, "1"));
    let list = |spell: fn(&Capability) -> String| gpus.iter().map(spell).collect::<Vec<_>>().join(";");
    variables.set("TORCH_CUDA_ARCH_LIST", list(|gpu| gpu.dotted()));
    variables.set("CUDAARCHS", list(|gpu| format!("{}-real", gpu.0)));

    let [cc, cxx] = toolchain.compilers(host);
    let named = toolchain.host_compiler.as_ref().filter(|it| it.kind != CompilerKind::Msvc).map(|it| it.path.clone());
    let on_path =
        || cxx.iter().filter(|word| !word.ends_with("ccache")).find_map(|word| host.which(host.variables(), word));
    let linkage = cudamend_plan::linkage_flag(toolchain.release);
    let settings = Settings {
        nvcc_flags: nvcc_flags.iter().cloned().chain(linkage).collect(),
        nvcc: toolchain.nvcc.to_path_buf(),
        ccbin: named.or_else(on_path).filter(|_| !os.is_windows()).map(|path| path.to_path_buf()),
        cc,
        cxx,
        gpus: gpus.clone(),
        standard: toolchain.standard,
        needs_cxx11_abi: toolchain.standard.is_some() && target.torch.as_ref().is_some_and(|it| it.has_cxx11_abi),
        jobs,
        folder: folder.to_owned(),
    };
    variables.set(wrapper::VARIABLE, serde_json::to_string(&settings)?);
    Ok(variables)
}
