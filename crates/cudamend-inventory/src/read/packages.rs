//! Installed packages, from their `.dist-info` folders: their libraries, and the NVIDIA wheels that they ask for.

use std::collections::BTreeMap;
use std::io::Read;

use cudamend_core::host::TEXT_LIMIT;
use cudamend_core::metadata::requirement_lines;
use cudamend_core::requirement::{normalised, parse_requirement, range_of, satisfies};
use cudamend_core::{Component, Host, HostPath, LibraryName, Version};
use pep440_rs::Operator;
use pep508_rs::{ExtraName, MarkerEnvironment, Requirement};

use crate::facts::{InstalledPackage, Overlap, Pin};

pub struct Distribution {
    /// In lower case, with `-` between words.
    pub name: String,
    pub version: String,
    /// Its `.dist-info` or `.egg-info`.
    pub metadata: HostPath,
    pub libraries: Vec<Recorded>,
}

/// A shared library that a RECORD lists.
pub struct Recorded {
    pub path: HostPath,
    hash: String,
    size: Option<u64>,
}

/// The path, hash and size on one line of a RECORD.
pub fn record_fields(line: &str) -> Option<(String, &str, &str)> {
    let mut fields = line.trim_end().rsplitn(3, ',');
    let (size, hash, path) = (fields.next()?, fields.next()?, fields.next()?);
    let unquoted =
        path.strip_prefix('"').and_then(|path| path.strip_suffix('"')).map(|path| path.replace("\"\"", "\""));
    Some((unquoted.unwrap_or_else(|| path.to_owned()).replace('\\', "/"), hash, size))
}

/// The component in one of NVIDIA's wheels, and the major CUDA that its name states.
pub fn nvidia_wheel(name: &str) -> Option<(Component, Option<u32>)> {
    let base = name.strip_prefix("nvidia-")?;
    let tagged = base.rsplit_once("-cu").and_then(|(base, digits)| Some((base, Some(digits.parse().ok()?))));
    let (base, major) = tagged.unwrap_or((base, None));
    let component = match base.strip_prefix("cuda-").unwrap_or(base) {
        "runtime" => Component::Cudart,
        other => other.parse().ok()?,
    };
    Some((component, major))
}

impl Distribution {
    /// The name and version that a metadata folder's own name gives.
    pub fn at(metadata: HostPath) -> Option<Self> {
        let folder = metadata.name();
        let stem = folder.strip_suffix(".dist-info").or_else(|| folder.strip_suffix(".egg-info"))?;
        let mut parts = stem.split('-');
        let (name, version) = (normalised(parts.next()?), parts.next().unwrap_or_default().to_owned());
        // pip renames a package to ~ame while it replaces it, and leaves that behind when it is interrupted.
        (!name.starts_with('~')).then(|| Self { name, version, metadata: metadata.clone(), libraries: Vec::new() })
    }

    /// The lines of its RECORD that hold one of `markers`. A RECORD can have 15,000, of which few are wanted, so it is
    /// searched a block at a time and not gone through.
    pub fn record_lines(&self, host: &dyn Host, markers: &[&str]) -> Option<String> {
        const BLOCK: u64 = 32 << 10;
        let file = self.metadata.join("RECORD");
        let mut record = host.open(&file)?.take(TEXT_LIMIT);
        tracing::debug!("read {file}");
        let (mut block, mut lines) = (Vec::with_capacity(2 * BLOCK as usize), Vec::new());
        loop {
            let count = record.by_ref().take(BLOCK).read_to_end(&mut block).ok()?;
            let is_last = (count as u64) < BLOCK;
            // What has no line break in a whole block is no path.
            let end = memchr::memrchr(b'\n', &block).filter(|_| !is_last).map_or(block.len(), |end| end + 1);
            for marker in markers {
                let mut rest = &block[..end];
                let finder = memchr::memmem::Finder::new(marker);
                while let Some(at) = finder.find(rest) {
                    let start = memchr::memrchr(b'\n', &rest[..at]).map_or(0, |end| end + 1);
                    let end = memchr::memchr(b'\n', &rest[at..]).map_or(rest.len(), |length| at + length);
                    lines.extend_from_slice(&rest[start..end]);
                    lines.push(b'\n');
                    rest = &rest[end..];
                }
            }
            if is_last {
                return Some(encoding_rs::UTF_8.decode(&lines).0.into_owned());
            }
            block.drain(..end);
        }
    }

    fn read_libraries(&mut self, host: &dyn Host) {
        let record = self.record_lines(host, host.os().pick(&[".so"], &[".dll,", ".pyd,"])).unwrap_or_default();
        for (path, hash, size) in record.lines().filter_map(record_fields) {
            let path = self.metadata.folder().join(path).tidied();
            if LibraryName::new(path.name()).os() == Some(host.os())
                && self.libraries.last().is_none_or(|last| last.path != path)
            {
                self.libraries.push(Recorded { path, hash: hash.to_owned(), size: size.parse().ok() });
            }
        }
    }

    /// Its `Requires-Dist` lines that pass `keep`, which saves parsing the others.
    pub fn requirements(&self, host: &dyn Host, keep: impl Fn(&str) -> bool) -> Vec<Requirement> {
        let text = host.read_text(&self.metadata.join("METADATA")).unwrap_or_default();
        requirement_lines(&text).filter(|line| keep(line)).filter_map(parse_requirement).collect()
    }

    pub fn is_from_conda(&self, host: &dyn Host) -> bool {
        host.read_text(&self.metadata.join("INSTALLER")).is_some_and(|installer| installer.trim() == "conda")
    }

    /// Whether a wheel can take its place: conda does not own it, and a RECORD says which files to remove.
    pub fn is_replaceable(&self, host: &dyn Host) -> bool {
        !self.is_from_conda(host) && host.is_file(&self.metadata.join("RECORD"))
    }

    pub fn summary(&self, host: &dyn Host) -> InstalledPackage {
        let lost = self
            .libraries
            .iter()
            .filter(|library| !host.exists(&library.path))
            .map(|library| LibraryName::new(library.path.name()));
        InstalledPackage {
            name: self.name.clone(),
            version: self.version.clone(),
            from_conda: self.is_from_conda(host),
            lost: lost.collect(),
            damage: None,
        }
    }
}

/// The packages on `sys.path`, in its order.
#[derive(Default)]
pub struct Packages {
    pub all: Vec<Distribution>,
}

impl Packages {
    pub fn list(host: &dyn Host, folders: &[HostPath]) -> Self {
        Self { all: folders.iter().flat_map(|folder| host.list(folder)).filter_map(Distribution::at).collect() }
    }

    pub fn read(host: &dyn Host, folders: &[HostPath]) -> Self {
        let mut packages = Self::list(host, folders);
        packages.all.iter_mut().for_each(|distribution| distribution.read_libraries(host));
        packages
    }

    /// conda keeps a package's library in the prefix's `lib`, in a package of its own that no RECORD lists.
    pub fn add_conda_libraries(&mut self, host: &dyn Host, prefix: &HostPath) {
        for distribution in self.all.iter_mut().filter(|distribution| distribution.libraries.is_empty()) {
            let module = distribution.name.replace('-', "_");
            let names = host.os().pick(
                [format!("lib/lib{module}.so"), format!("lib/lib_{module}.so")],
                [format!("Library/bin/{module}.dll"), format!("Library/bin/lib_{module}.dll")],
            );
            let file = names.iter().map(|name| prefix.join(name)).find(|file| host.is_file(file));
            if let Some(path) = file.filter(|_| distribution.is_from_conda(host)) {
                distribution.libraries.push(Recorded { path, hash: String::new(), size: None });
            }
        }
    }

    /// Whether a namesake comes earlier on `sys.path`, so that this one is never imported.
    pub fn is_hidden(&self, package: &Distribution) -> bool {
        self.get(&package.name).is_some_and(|first| first.metadata.parent() != package.metadata.parent())
    }

    pub fn get(&self, name: &str) -> Option<&Distribution> {
        self.all.iter().find(|distribution| distribution.name == name)
    }

    /// The package that a library came from. Where several list it, its size tells.
    pub fn owner(&self, host: &dyn Host, path: &HostPath) -> Option<&Distribution> {
        let listing = self.all.iter().filter_map(|owner| {
            Some((owner, owner.libraries.iter().find(|library| library.path.as_os_str() == path.as_os_str())?))
        });
        match listing.collect::<Vec<_>>().as_slice() {
            [] => None,
            [(owner, _)] => Some(owner),
            several => {
                let size = host.metadata(path).map(|metadata| metadata.len());
                several.iter().find(|(_, library)| library.size == size).map(|(owner, _)| *owner)
            }
        }
    }

    /// Where the packages that pass `matters` have overwritten each other's libraries.
    pub fn overlaps(&self, host: &dyn Host, matters: impl Fn(&str) -> bool) -> Vec<Overlap> {
        let mut listings = BTreeMap::<_, Vec<(&str, &Recorded)>>::new();
        for distribution in self.all.iter().filter(|distribution| matters(&distribution.name)) {
            for library in &distribution.libraries {
                listings.entry(library.path.as_os_str()).or_default().push((&distribution.name, library));
            }
        }
        let mut overlaps = Vec::<Overlap>::new();
        for listing in listings
            .into_values()
            .filter(|listing| listing.iter().any(|(_, library)| library.hash != listing[0].1.hash))
        {
            let packages = cudamend_core::distinct(listing.iter().map(|(name, _)| (*name).to_owned()));
            let example = listing[0].1.path.clone();
            let on_disk = self.owner(host, &example).map(|owner| owner.name.clone());
            match overlaps.iter_mut().find(|overlap| overlap.packages == packages) {
                Some(overlap) if overlap.on_disk != on_disk && on_disk.is_some() => overlap.on_disk = None,
                None if packages.len() > 1 => {
                    overlaps.push(Overlap { packages, example, on_disk, required: Vec::new() })
                }
                _ => {}
            }
        }
        overlaps
    }

    /// Whether another package cannot do without `name`.
    pub fn is_required(&self, host: &dyn Host, name: &str, markers: &MarkerEnvironment) -> bool {
        let mut requirements =
            self.all.iter().flat_map(|distribution| distribution.requirements(host, |line| line.starts_with(name)));
        requirements.any(|requirement| requirement.name.as_ref() == name && requirement.evaluate_markers(markers, &[]))
    }

    /// The NVIDIA wheels that a package asks for, with or without `extras`. NVIDIA's `cuda-toolkit` only names others.
    pub fn pins(
        &self,
        host: &dyn Host,
        asking: &Distribution,
        extras: &[&str],
        markers: &MarkerEnvironment,
    ) -> Vec<Pin> {
        let extras: Vec<ExtraName> = extras.iter().filter_map(|extra| extra.parse().ok()).collect();
        let mut pins = Vec::<Pin>::new();
        for requirement in
            asking.requirements(host, |line| line.starts_with("nvidia") || line.starts_with("cuda-toolkit"))
        {
            if !requirement.evaluate_markers(markers, &extras) {
                continue;
            }
            let required = requirement.evaluate_markers(markers, &[]);
            let is_named = |line: &str| {
                requirement.extras.iter().any(|extra| line.trim_end_matches(['\'', '"']).ends_with(extra.as_ref()))
            };
            let toolkit = self.get("cuda-toolkit").filter(|toolkit| {
                requirement.name.as_ref() == toolkit.name && satisfies(&toolkit.version, &range_of(&requirement))
            });
            let mut wheels = toolkit.map(|toolkit| toolkit.requirements(host, is_named)).unwrap_or_default();
            wheels.retain(|wheel| wheel.evaluate_markers(markers, &requirement.extras));
            pins.extend(wheels.iter().chain([&requirement]).filter_map(|wheel| self.pin(wheel, required)));
        }
        pins
    }

    fn pin(&self, requirement: &Requirement, required: bool) -> Option<Pin> {
        let (package, range) = (requirement.name.to_string(), range_of(requirement));
        let is_floor = |operator| {
            matches!(
                operator,
                Operator::Equal | Operator::EqualStar | Operator::GreaterThanEqual | Operator::TildeEqual
            )
        };
        let least = range
            .iter()
            .find(|bound| is_floor(*bound.operator()))
            .and_then(|bound| Version::leading(&bound.version().to_string()));
        Some(Pin {
            component: nvidia_wheel(&package)?.0,
            requirement: format!("{package}{}", range.to_string().replace(' ', "")),
            satisfied: self.get(&package).is_some_and(|installed| satisfies(&installed.version, &range)),
            package,
            least,
            required,
        })
    }
}
