//! A package as the project's own installer would install it, and what stops it from doing so.

use cudamend_core::{CudaVersion, Location, Platform};
use cudamend_packages::builds::Build;
use cudamend_packages::package::Package;
use cudamend_project::{Locked, Need, WheelName};
use pep440_rs::{Version, VersionSpecifiers};
use schemars::JsonSchema;
use serde::Serialize;

use super::offers::{Offer, builds_of};
use super::tables;

#[derive(Clone, Debug)]
pub(super) struct Pick<'p> {
    /// As pip spells it.
    pub name: String,
    pub offer: Offer<'p>,
    pub extras: Vec<String>,
    pub via: Via<'p>,
    pub basis: Basis,
    /// Whether its range ends before the newest release.
    pub is_capped: bool,
    /// Whether it is `Via::Unknown` because a release or a build that the tables lack may be meant.
    pub is_newer_than_tables: bool,
    /// The project's own requirement on it.
    pub need: Option<&'p Need>,
    /// That one, or else the requirement that brings it.
    pub cause: Option<&'p Need>,
    pub locked: Option<&'p Locked>,
    /// The line to blame.
    pub location: Location,
}

/// What a version rests on. An assumed one makes no error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The project's requirement leaves no other, or a pinned package's does.
    Pinned,
    Locked,
    /// uv has chosen it from an open range.
    Resolved,
    /// The newest of an open range at the project's date, by the built-in tables. uv has not been asked.
    Assumed,
    /// cudamend has chosen it, for the GPU or for what the GPU forces.
    Moved,
}

impl Basis {
    pub(super) fn is_stated(self) -> bool {
        matches!(self, Self::Pinned | Self::Locked)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Via<'p> {
    Index,
    Conda,
    Image,
    File(&'p WheelName),
    /// A folder, a repository, or an index or a version that no table describes.
    Unknown,
}

impl Pick<'_> {
    pub fn package(&self) -> Option<&'static Package> {
        tables::package(&self.name)
    }

    pub fn version(&self) -> Version {
        self.offer.version.clone().without_local()
    }

    pub fn is_framework(&self) -> bool {
        self.package().is_some_and(|package| {
            package.rows().iter().any(|row| row.supply.is_some() && row.distribution == self.name)
        })
    }

    /// Its version as reports give it.
    pub fn pin(&self) -> String {
        let is_tagged = super::offers::is_on_pytorchs_index(&self.name) && self.name != "xformers";
        match self.offer.cuda {
            _ if !is_tagged || self.offer.is_for_amd() || matches!(self.via, Via::File(_)) => {
                self.offer.version.to_string()
            }
            _ if self.offer.is_cpu => format!("{}+cpu", self.version()),
            Some(cuda) => format!("{}+{}", self.version(), cuda.tag()),
            None => self.version().to_string(),
        }
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.name, self.version())
    }

    /// The major CUDA that an extra such as `cuda12` asks for.
    fn major_of_extras(&self) -> Option<u32> {
        let digits =
            |extra: &String| cudamend_core::Version::leading(extra.strip_prefix("cu")?.trim_start_matches("da"));
        self.extras.iter().find_map(digits).map(|version| version.major())
    }

    /// Its build in the tables. `None` for a CPU build, and for a package that is not built for GPUs.
    pub fn build(&self, platform: Platform) -> Option<Build> {
        let version = self.version();
        let all = builds_of(&self.name, platform).iter().filter(|build| build.version == version);
        // From 2.1 on, `tensorflow-gpu` is another name for `tensorflow`.
        let all = all.filter(|build| build.distribution() == self.name || self.name.starts_with(build.distribution()));
        let is_unsaid = self.offer.cuda.is_none() && super::offers::is_on_pytorchs_index(&self.name);
        let all = all.filter(|build| !is_unsaid || build.cuda.is_none());
        let is_asked =
            |cuda: CudaVersion| self.offer.cuda.map_or(self.major_of_extras() == Some(cuda.major), |own| own == cuda);
        let best =
            all.min_by_key(|build| (!build.cuda.is_some_and(is_asked), build.is_on_own_index, build.cuda)).cloned();
        let unlisted = || Build::unlisted(self.package()?, &version, platform).filter(|_| self.offer.cuda.is_some());
        let build = best.or_else(unlisted).filter(|_| !self.offer.is_cpu && self.via != Via::Unknown)?;
        Some(Build { cuda: self.offer.cuda.or(build.cuda), ..build })
    }
}

/// A range that one line or one package puts on a package.
#[derive(Clone, Debug)]
pub(super) struct Limit<'p> {
    pub name: String,
    pub range: VersionSpecifiers,
    /// The package that sets it, with its version. `None` where the project does.
    pub by: Option<(String, Version)>,
    pub cause: &'p Need,
}

#[derive(Clone, Debug)]
pub(super) enum Obstacle<'p> {
    /// No file of this package is within the limits.
    Absent { name: String, limits: Vec<Limit<'p>>, cause: &'p Need },
    /// Each of these limits could be met, but not all.
    Clash { name: String, limits: Vec<Limit<'p>> },
}

#[derive(Clone, Debug)]
pub(super) struct Resolution<'p> {
    /// The minor version of Python 3.
    pub python: u32,
    pub picks: Vec<Pick<'p>>,
    pub obstacles: Vec<Obstacle<'p>>,
    /// The requirements that apply to the platform and this Python.
    pub needs: Vec<&'p Need>,
    /// A requirement that the lock no longer meets.
    pub outdates_lock: Option<&'p Need>,
}

impl<'p> Resolution<'p> {
    pub fn pick(&self, name: &str) -> Option<&Pick<'p>> {
        self.picks.iter().find(|pick| pick.name == name)
    }

    pub fn needs_of(&self, name: &str) -> impl Iterator<Item = &'p Need> {
        self.needs.iter().copied().filter(move |need| tables::pip_name(need) == name)
    }

    /// The frameworks that the project means to run on the GPU, torch first. Others are often there for the CPU.
    pub fn frameworks(&self) -> Vec<&Pick<'p>> {
        let named = |pick: &&Pick| {
            let is_for_gpu = ["torch", "tensorflow"].contains(&&*pick.name) || pick.name.contains("-gpu");
            pick.is_framework() && (is_for_gpu || pick.need.is_some_and(|need| !need.is_constraint))
        };
        let all: Vec<_> = self.picks.iter().filter(named).collect();
        let asks_for_gpu = |pick: &Pick| match pick.name.as_str() {
            "torch" => true,
            "numba" => self.needs_of("numba-cuda").next().is_some(),
            name => {
                name.contains("-gpu")
                    || name.contains("-cuda")
                    || pick.extras.iter().any(|extra| extra.contains("cuda"))
            }
        };
        let is_alone = all.iter().all(|pick| !asks_for_gpu(pick));
        let mut meant: Vec<_> =
            all.into_iter().filter(|pick| asks_for_gpu(pick) || (is_alone && pick.name != "numba")).collect();
        meant.sort_by_key(|pick| (pick.name != "torch", !asks_for_gpu(pick)));
        meant.truncate(if is_alone { 1 } else { usize::MAX });
        meant
    }
}
