//! What the package index says of each release. `cudamend-refresh` writes these rows.

use std::ops::BitAnd;
use std::sync::OnceLock;

use cudamend_core::requirement::parse_requirement;
use cudamend_core::{Arch, CudaVersion, Os, Platform, Version};
use jiff::Timestamp;
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::{Deserialize, Serialize};

use crate::tables::{self, Tables};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub version: pep440_rs::Version,
    /// When it was published, in days since 1970.
    #[serde(default)]
    pub day: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_yanked: bool,
    /// Its `Requires-Python`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub python: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_source: bool,
    pub wheels: Vec<Wheels>,
    /// Its wheels on PyTorch's index, where that was asked. For a built-in release, `package.toml` names them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_index: Option<Vec<Wheels>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    /// Whether it is newer than this cudamend, so that nobody has checked the rows of `package.toml` against it.
    #[serde(skip)]
    pub is_refreshed: bool,
    #[serde(skip)]
    parsed: OnceLock<Vec<Requirement>>,
    #[serde(skip)]
    admitted: OnceLock<Pythons>,
}

/// The wheels of a release that differ only in their Python.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wheels {
    pub on: System,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pythons: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_python: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub glibc: Option<Version>,
    /// The CUDA that they state, for a package with `states_cuda_in`. There, none means the CPU alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cuda: Option<CudaVersion>,
    /// The GPUs that they state machine code for, and the one that they state PTX for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sm: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ptx: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum System {
    Linux,
    Arm,
    Windows,
    Any,
}

impl System {
    /// For Windows on Arm there are only the wheels that suit any system.
    pub fn of(platform: Platform) -> Self {
        match (platform.os, platform.arch) {
            (Os::Linux, Arch::X86_64) => Self::Linux,
            (Os::Linux, Arch::Aarch64) => Self::Arm,
            (Os::Windows, Arch::X86_64) => Self::Windows,
            (Os::Windows, Arch::Aarch64) => Self::Any,
        }
    }
}

/// A set of minor versions of Python 3.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pythons(u32);

impl Pythons {
    pub const ALL: Self = Self(u32::MAX << 5);

    pub fn has(self, minor: u32) -> bool {
        self.0.checked_shr(minor).is_some_and(|rest| rest & 1 == 1)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn minors(self) -> impl DoubleEndedIterator<Item = u32> {
        (0..u32::BITS).filter(move |&minor| self.has(minor))
    }

    /// `None` where nothing limits it.
    pub fn newest(self) -> Option<u32> {
        self.minors().next_back().filter(|&minor| minor + 1 < u32::BITS)
    }
}

impl FromIterator<u32> for Pythons {
    fn from_iter<T: IntoIterator<Item = u32>>(minors: T) -> Self {
        Self(minors.into_iter().filter_map(|minor| 1u32.checked_shl(minor)).fold(0, |all, one| all | one))
    }
}

impl BitAnd for Pythons {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Release {
    pub fn new(version: pep440_rs::Version, published: Timestamp) -> Self {
        Self {
            version,
            day: day_of(published),
            is_yanked: false,
            python: String::new(),
            has_source: false,
            wheels: Vec::new(),
            own_index: None,
            requires: Vec::new(),
            is_refreshed: false,
            parsed: OnceLock::new(),
            admitted: OnceLock::new(),
        }
    }

    pub(crate) fn refreshed(self) -> Self {
        Self { is_refreshed: true, ..self }
    }

    /// Whether PyTorch's index, if it serves this package, may have builds of it that the tables lack.
    pub fn may_have_other_builds(&self) -> bool {
        self.is_refreshed && self.own_index.is_none()
    }

    /// Its requirements on the packages that have tables, with their markers.
    pub fn requires(&self) -> &[Requirement] {
        self.parsed.get_or_init(|| self.requires.iter().filter_map(|text| parse_requirement(text)).collect())
    }

    /// The Pythons that its metadata admits, each taken at its last patch.
    pub fn admitted_pythons(&self) -> Pythons {
        *self.admitted.get_or_init(|| {
            let range: VersionSpecifiers = self.python.parse().unwrap_or_else(|_| VersionSpecifiers::empty());
            let is_admitted = |&minor: &u32| range.contains(&pep440_rs::Version::new([3, minor.into(), 99]));
            Pythons::ALL.minors().filter(is_admitted).collect()
        })
    }

    /// Its wheels for a platform, each group with the Pythons that take it.
    pub fn wheels_on(&self, platform: Platform) -> impl Iterator<Item = (&Wheels, Pythons)> {
        let (system, admitted) = (System::of(platform), self.admitted_pythons());
        let fitting = self.wheels.iter().filter(move |wheels| [system, System::Any].contains(&wheels.on));
        fitting.map(move |wheels| {
            let later = wheels.from_python.into_iter().flat_map(|first| first..u32::BITS);
            (wheels, admitted & wheels.pythons.iter().copied().chain(later).collect())
        })
    }

    pub fn wheel(&self, platform: Platform, python_minor: u32) -> Option<&Wheels> {
        self.wheels_on(platform).find(|(_, pythons)| pythons.has(python_minor)).map(|(wheels, _)| wheels)
    }

    /// The CUDA of the wheel that a plain install on Linux gets.
    pub fn usual_cuda(&self) -> Option<CudaVersion> {
        self.wheels.iter().find(|wheels| wheels.on == System::Linux)?.cuda
    }
}

pub fn day_of(time: Timestamp) -> u32 {
    u32::try_from(time.as_second() / 86_400).unwrap_or_default()
}

/// A distribution's releases, oldest first; none if it has no table.
pub fn of(distribution: &str) -> &'static [Release] {
    Tables::in_use().releases(distribution)
}

/// The minor version of the newest Python that torch has wheels for.
pub fn newest_python() -> Option<u32> {
    let wheels = of("torch").iter().flat_map(|torch| &torch.wheels);
    wheels.flat_map(|wheels| &wheels.pythons).copied().filter(|&minor| minor < u32::BITS).max()
}

/// Whether releases that the tables lack may have wheels for a Python that those in the tables do not reach.
pub fn is_newer_python(minor: u32) -> bool {
    Some(minor) > newest_python() && !tables::are_complete()
}
