//! Which version a library file is, and every other copy of it on the machine.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use cudamend_core::{Component, HostPath, LibraryName, Os, Version};
use cudamend_loader::Loader;

use super::packages::{Packages, nvidia_wheel};
use super::{compilers, toolkits};
use crate::facts::{LibraryFile, Origin, System, Toolkit};
use cudamend_core::cuda;

pub struct Catalog<'a> {
    loader: &'a Loader<'a>,
    packages: &'a Packages,
    system: &'a System,
    pub toolkits: Vec<Toolkit>,
    toolkit_files: Vec<Vec<HostPath>>,
    copies: OnceLock<Vec<LibraryFile>>,
}

impl<'a> Catalog<'a> {
    pub fn new(
        loader: &'a Loader<'a>,
        packages: &'a Packages,
        toolkits: Vec<(Toolkit, Vec<HostPath>)>,
        system: &'a System,
    ) -> Self {
        let (toolkits, toolkit_files) = toolkits.into_iter().unzip();
        Self { loader, packages, system, toolkits, toolkit_files, copies: OnceLock::new() }
    }

    /// Sound copies, the environment's own first.
    pub fn copies(&self) -> &[LibraryFile] {
        self.copies.get_or_init(|| self.find_copies())
    }

    fn find_copies(&self) -> Vec<LibraryFile> {
        let (Self { loader, packages, system, .. }, host) = (self, self.loader.host);
        let recorded =
            packages.all.iter().flat_map(|distribution| &distribution.libraries).map(|library| library.path.clone());
        let mut folders = host.variables().paths(host.os().library_variable());
        folders.extend(system.newer_path.iter().cloned());
        // cuDNN 9's Windows installer has a folder for each CUDA: v9.1\bin\12.4.
        let programs = host
            .variables()
            .path("ProgramFiles")
            .into_iter()
            .flat_map(|programs| host.list(&programs.join("NVIDIA/CUDNN")));
        folders.extend(
            programs.flat_map(|cudnn| host.list(&cudnn.join("bin"))).flat_map(|folder| [folder.join("x64"), folder]),
        );
        let mut registered = loader.cached_starting(&["libcu", "libn"]);
        if host.os() == Os::Linux && system.is_image {
            registered.extend(loader.system_folders().iter().flat_map(|folder| toolkits::libraries_in(host, folder)));
        }
        let on_path = folders.iter().flat_map(|folder| toolkits::libraries_in(host, &host.absolute(folder)));

        let (mut seen, mut copies) = (BTreeSet::new(), Vec::new());
        for path in recorded.chain(self.toolkit_files.concat()).chain(on_path).chain(registered) {
            let name = LibraryName::new(path.name());
            let Some(real) = name.component().and_then(|_| loader.real_file(&path)) else { continue };
            let Some(binary) = loader.binary(&real).filter(|_| !seen.contains(real.as_os_str())) else { continue };
            // Of a library's three names, the one that counts is the one that it is loaded by.
            let is_loaded_by = binary
                .soname
                .as_ref()
                .is_none_or(|soname| name.is(soname) || !host.exists(&path.folder().join(soname)));
            if is_loaded_by {
                seen.insert(real.as_os_str().to_owned());
                copies.push(self.identify(&path));
            }
        }
        copies
    }

    pub fn identify(&self, path: &HostPath) -> LibraryFile {
        let host = self.loader.host;
        let real = self.loader.real_file(path).unwrap_or_else(|| path.clone());
        let binary = self.loader.binary(&real).unwrap_or_default();
        let name = LibraryName::new(binary.soname.clone().unwrap_or_else(|| path.name().into_owned()));
        let component = name.component();
        let (folder, named_folder) = (real.folder(), path.folder());
        let holds =
            |toolkit: &&Toolkit| toolkit.library_folders.iter().any(|known| *known == named_folder || *known == folder);
        let toolkit = self.toolkits.iter().find(holds);
        let owner = self.packages.owner(host, path);
        let wheel = owner.and_then(|owner| Some((Version::leading(&owner.version)?, nvidia_wheel(&owner.name)?)));

        let in_file_name = || {
            LibraryName::new(real.name())
                .version()
                .filter(|version| version.parts().len() > 2 && component != Some(Component::Nvvm))
        };
        // A wheel unpacked outside the environment still has its metadata beside it.
        let beside = || {
            let site = real.ancestors().take(6).find(|folder| folder.ends_with("nvidia"))?.parent()?;
            let mut wheels = Packages::list(host, &[site.into()]).all.into_iter();
            Version::leading(
                &wheels.find(|wheel| nvidia_wheel(&wheel.name).map(|(found, _)| found) == component)?.version,
            )
        };
        let of_cudnn = || {
            let header = toolkits::cudnn_in_header(host, &folder.folder().join("include/cudnn_version.h"));
            let is_plausible = |version: &Version| name.version().is_some_and(|named| named.major() == version.major());
            [binary.file_version.clone(), header, toolkit.and_then(|toolkit| toolkit.cudnn.clone())]
                .into_iter()
                .flatten()
                .find(is_plausible)
        };
        // cuDNN's wheels for two CUDAs share their files, so the header says whose are there, whichever wheel is listed.
        let overwritten = |own: &Version| {
            (component == Some(Component::Cudnn))
                .then(of_cudnn)
                .flatten()
                .filter(|found| found.series() != own.series())
        };
        let of_wheel = wheel.as_ref().map(|(own, _)| overwritten(own).unwrap_or_else(|| own.clone()));
        let version = of_wheel.or_else(in_file_name).or_else(beside);
        let version = version.or_else(|| (component == Some(Component::Cudnn)).then(of_cudnn).flatten());

        // These two come apart from the toolkit whose folder they are copied into.
        let is_separate = matches!(component, Some(Component::Cudnn | Component::Nccl));
        let is_numbered =
            component.is_some_and(|component| component.is_numbered_as_cuda() || component == Component::Nvvm);
        let release = version.as_ref().filter(|_| is_numbered).map(Version::as_cuda);
        let release =
            release.or_else(|| toolkit.filter(|toolkit| toolkit.origin != Origin::Wheels && !is_separate)?.release);
        let release = release.or_else(|| {
            (component == Some(Component::Nvvm)).then(|| compilers::release_of(self.loader, path)).flatten()
        });

        let in_folder_name = || {
            let merged = real.ancestors().take(4).map(HostPath::from).find(toolkits::is_merged_wheel_folder);
            merged.and_then(|folder| folder.name()[2..].parse().ok()).or_else(|| {
                Some(
                    real.ancestors()
                        .skip(1)
                        .take(2)
                        .find_map(|folder| cuda::release(folder.file_name()?.to_str()?.parse().ok()?))?
                        .cuda
                        .major,
                )
            })
        };
        let in_needs = || {
            let needs = binary.needed.iter().map(LibraryName::new);
            let mut telling = needs.filter(|need| {
                matches!(need.component(), Some(Component::Cudart | Component::Cublas | Component::NvJitLink))
            });
            telling.find_map(|need| Some(cuda::releases_with(&need).first()?.major))
        };
        let of_own_toolkit = || {
            toolkit
                .filter(|toolkit| toolkit.origin != Origin::Wheels && toolkit.origin != Origin::Distribution)?
                .release
        };
        let major = wheel
            .and_then(|(_, (_, major))| major)
            .or(release.map(|release| release.major))
            .or_else(in_folder_name)
            .or_else(in_needs);
        let major = major.or_else(|| Some(of_own_toolkit()?.major));
        LibraryFile {
            name,
            path: path.clone(),
            version,
            major,
            release,
            package: owner.map(|owner| owner.name.clone()),
        }
    }
}
