//! The builds that can be installed: the release tables joined with the rows of each `package.toml`.
//! An installed build is never judged by these, but by its own binaries.

use std::sync::OnceLock;

use cudamend_core::requirement::{markers, range_of};
use cudamend_core::{Arch, Capability, CudaVersion, Os, Platform, Version, cuda};
use cudamend_loader::fatbin::{Reach, Target};
use pep440_rs::{Operator, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment, Requirement};

use crate::known;
use crate::package::{Companion, GpuCode, Package, Row};
use crate::releases::{self, Pythons, Release, System, Wheels};
use crate::tables::Tables;

/// One release of a package, for one platform and one CUDA.
#[derive(Clone, Debug)]
pub struct Build {
    pub package: &'static Package,
    pub row: &'static Row,
    /// `None` for a package that no index has.
    pub release: Option<&'static Release>,
    /// Without a local tag.
    pub version: pep440_rs::Version,
    pub platform: Platform,
    /// `None` for a package that is not built for any one.
    pub cuda: Option<CudaVersion>,
    /// Whether it comes from PyTorch's index rather than the user's usual one.
    pub is_on_own_index: bool,
    pub pythons: Pythons,
    pub glibc: Option<&'static Version>,
    /// What it asks of the other packages that have tables.
    pub needs: Vec<Need>,
    /// The distributions that hold its binaries, each with its version.
    pub parts: Vec<(String, pep440_rs::Version)>,
}

#[derive(Clone, Debug)]
pub struct Need {
    pub distribution: &'static str,
    pub versions: VersionSpecifiers,
}

impl Need {
    /// The one version that will do, if there is only one.
    pub fn exactly(&self) -> Option<&pep440_rs::Version> {
        self.versions.iter().find(|limit| *limit.operator() == Operator::Equal).map(|limit| limit.version())
    }
}

/// A package's builds that can use a GPU on a platform, newest version first.
pub fn of(package: &'static Package, platform: Platform) -> &'static [Build] {
    Tables::in_use().builds[package.name][System::of(platform) as usize].get_or_init(|| {
        let mut builds = Vec::new();
        for row in package.rows() {
            let all = releases::of(&row.distribution).iter();
            let own = all.filter(|release| row.versions.as_ref().is_none_or(|range| range.contains(&release.version)));
            builds.extend(own.flat_map(|release| Build::plain(package, row, Some(release), platform).variants()));
            if package.distributions().is_empty() && package.compile.is_some() {
                builds.extend(Build::plain(package, row, None, platform).variants());
            }
        }
        builds.sort_by(|one, other| (&other.version, other.cuda).cmp(&(&one.version, one.cuda)));
        builds
    })
}

/// What PyTorch's index has of one torch for a platform.
fn on_own_index(row: &'static Row, platform: Platform) -> &'static [CudaVersion] {
    match (&row.own_index, System::of(platform)) {
        (Some(index), System::Linux) => &index.cuda,
        (Some(index), System::Windows) => index.windows.as_ref().unwrap_or(&index.cuda),
        (Some(index), System::Arm) => &index.arm,
        _ => &[],
    }
}

/// A companion is built for the CUDAs of the torch that was the newest when it came out.
fn of_torch_at(day: u32, platform: Platform) -> &'static [CudaVersion] {
    const DAYS_APART: u32 = 3;
    let torch = releases::of("torch").iter().rfind(|torch| !torch.is_refreshed && torch.day <= day + DAYS_APART);
    let holds = |row: &&Row| row.versions.as_ref().zip(torch).is_some_and(|(own, torch)| own.contains(&torch.version));
    known::package("torch")
        .and_then(|torch| torch.rows().iter().find(holds))
        .map_or(&[], |row| on_own_index(row, platform))
}

fn markers_of(platform: Platform, python_minor: u32) -> Option<&'static MarkerEnvironment> {
    static CACHE: [[OnceLock<Option<MarkerEnvironment>>; 32]; 4] = [const { [const { OnceLock::new() }; 32] }; 4];
    let slot = CACHE[System::of(platform) as usize].get(python_minor as usize)?;
    slot.get_or_init(|| markers(platform, &Version::new(&[3, python_minor, 99]))).as_ref()
}

impl Build {
    fn plain(
        package: &'static Package,
        row: &'static Row,
        release: Option<&'static Release>,
        platform: Platform,
    ) -> Self {
        let newest_python = row.newest_python.as_ref().map_or(u32::MAX, Version::minor);
        Self {
            package,
            row,
            release,
            version: release.map_or_else(|| pep440_rs::Version::new([0]), |release| release.version.clone()),
            platform,
            cuda: None,
            is_on_own_index: false,
            pythons: Pythons::ALL.minors().filter(|&minor| minor <= newest_python).collect(),
            glibc: None,
            needs: Vec::new(),
            parts: Vec::new(),
        }
    }

    /// A version that is installed and that the tables lack, taken to be like the nearest that they have.
    pub fn unlisted(package: &'static Package, version: &pep440_rs::Version, platform: Platform) -> Option<Self> {
        let rows = package.rows();
        let holds = |row: &&Row| row.versions.as_ref().is_none_or(|range| range.contains(&version.only_release()));
        let row = rows.iter().find(holds).or(rows.last())?;
        Some(Self { version: version.clone(), ..Self::plain(package, row, None, platform) })
    }

    fn variants(self) -> Vec<Self> {
        let (row, platform) = (self.row, self.platform);
        let has_no_wheels = |release: &Release| release.wheels.is_empty() && self.package.is_ordinary();
        let Some(release) = self.release.filter(|release| self.package.compile.is_none() && !has_no_wheels(release))
        else {
            let pythons = self.pythons & self.release.map_or(Pythons::ALL, Release::admitted_pythons);
            let can_be_built = self.release.is_none_or(|release| release.has_source)
                && (self.package.compile.is_none() || platform.os == Os::Linux);
            return Vec::from_iter(can_be_built.then(|| Self { pythons, ..self }.completed()).flatten());
        };
        let has_cuda =
            row.supply.is_some() || !row.cuda.is_empty() || (row.companion.is_some() && release.usual_cuda().is_some());
        let listed = release.own_index.iter().flatten().filter(|wheels| wheels.on == System::of(platform));
        let listed: Vec<_> = listed.filter_map(|wheels| wheels.cuda).collect();
        let own_index = match row.companion {
            _ if release.is_refreshed => &listed,
            Some(Companion::Tagged | Companion::Untagged) if has_cuda => of_torch_at(release.day, platform),
            _ => on_own_index(row, platform),
        };
        let is_built = |cuda: &&CudaVersion| match System::of(platform) {
            _ if release.is_refreshed => cuda::release(**cuda).is_some(),
            System::Arm => !row.not_on_arm,
            System::Windows => !row.not_on_windows.contains(cuda),
            _ => true,
        };
        let own_index: Vec<_> = own_index.iter().filter(is_built).copied().collect();
        let mut groups: Vec<_> = release.wheels_on(platform).map(|(wheels, pythons)| (Some(wheels), pythons)).collect();
        if groups.is_empty() && !own_index.is_empty() {
            // PyTorch's index had a platform's wheels before the usual one did.
            let linux = release.wheels_on(Platform { os: Os::Linux, arch: Arch::X86_64 });
            groups.extend(linux.map(|(_, pythons)| (None, pythons)));
        }
        let mut builds = Vec::new();
        for (wheels, pythons) in groups {
            let glibc = wheels.and_then(|wheels| wheels.glibc.as_ref());
            let usual = Self { pythons: self.pythons & pythons, glibc, ..self.clone() };
            let stated = wheels.and_then(|wheels| wheels.cuda);
            let cudas = if row.cuda.is_empty() { stated.as_slice() } else { &row.cuda };
            builds.extend(cudas.iter().map(|&cuda| Self { cuda: Some(cuda), ..usual.clone() }));
            for &cuda in own_index.iter().filter(|&&cuda| row.companion.is_some() || stated != Some(cuda)) {
                let later = row.own_index.as_ref().and_then(|index| index.glibc.get(&cuda));
                let glibc = later.filter(|_| platform.os == Os::Linux).or(glibc);
                builds.push(Self { cuda: Some(cuda), is_on_own_index: true, glibc, ..usual.clone() });
            }
            builds.extend((!has_cuda).then_some(usual));
        }
        builds.into_iter().filter_map(Self::completed).collect()
    }

    /// Adds its needs and its parts. `None` if a part has no wheel, or no Python is left.
    fn completed(mut self) -> Option<Self> {
        let requires = self.release.map(Release::requires).unwrap_or_default();
        let (oldest, newest) = (self.pythons.minors().next()?, self.pythons.minors().next_back()?);
        let ends = [markers_of(self.platform, oldest)?, markers_of(self.platform, newest)?];
        // torch pins its Triton only for the Pythons that have one, and no other Triton goes with it on the rest.
        let is_sole_pin = |need: &Requirement| {
            range_of(need).iter().any(|limit| *limit.operator() == Operator::Equal)
                && requires.iter().filter(|other| other.name == need.name).count() == 1
        };
        let applies = |need: &&Requirement| match ends.map(|markers| need.evaluate_markers(markers, &[])) {
            [true, true] => true,
            [false, false] => false,
            _ => is_sole_pin(need),
        };
        let needs = requires.iter().filter(applies).chain(&self.row.needs);
        self.needs = needs.map(|need| Need { distribution: need.name.as_ref(), versions: range_of(need) }).collect();

        for part in self.row.parts.iter().map(|part| self.filled_in(part, self.cuda)).collect::<Vec<_>>() {
            let extras: Vec<ExtraName> = self.extras().iter().filter_map(|extra| extra.parse().ok()).collect();
            let asking =
                requires.iter().filter(|need| need.name.as_ref() == part && need.evaluate_markers(ends[1], &extras));
            let ranges: Vec<_> = asking.map(range_of).collect();
            let will_do = |release: &&Release| ranges.iter().all(|range| range.contains(&release.version));
            let release = releases::of(&part).iter().rfind(will_do).filter(|_| !ranges.is_empty())?;
            let (wheels, pythons) = release.wheels_on(self.platform).next()?;
            (self.pythons, self.glibc) = (self.pythons & pythons, self.glibc.max(wheels.glibc.as_ref()));
            self.parts.push((part, release.version.clone()));
        }
        (!self.pythons.is_empty()).then_some(self)
    }

    pub fn name(&self) -> &'static str {
        self.package.name
    }

    pub fn distribution(&self) -> &'static str {
        &self.row.distribution
    }

    /// A text of its row, for one CUDA.
    pub fn filled_in(&self, text: &str, cuda: Option<CudaVersion>) -> String {
        let Some(cuda) = cuda else { return text.to_owned() };
        text.replace("{major}", &cuda.major.to_string()).replace("{cuda}", &cuda.to_string())
    }

    pub fn extras(&self) -> Vec<String> {
        self.row
            .extras
            .iter()
            .flat_map(|extras| extras.split(','))
            .map(|extra| self.filled_in(extra, self.cuda))
            .collect()
    }

    /// Its version as reports give it: PyTorch and its companions always carry their CUDA, as in `2.7.1+cu128`.
    pub fn pin(&self) -> String {
        let is_tagged = self.name() == "torch" || self.row.companion == Some(Companion::Tagged);
        let tag = self.cuda.filter(|_| is_tagged).map(|cuda| format!("+{}", cuda.tag()));
        format!("{}{}", self.version, tag.unwrap_or_default())
    }

    /// The version to ask an installer for. With the tag, no other index's build can outbid it.
    pub fn version_on_its_index(&self) -> String {
        if self.is_on_own_index { self.pin() } else { self.version.to_string() }
    }

    /// The cuDNN that it needs at least. For PyTorch that is known of the build on the usual index only.
    pub fn cudnn(&self) -> Option<Version> {
        self.row
            .cudnn
            .clone()
            .or_else(|| self.usual_cudnn().filter(|_| self.release.and_then(Release::usual_cuda) == self.cuda))
    }

    /// The cuDNN that the release pins on the usual index.
    pub fn usual_cudnn(&self) -> Option<Version> {
        let pin = self.release?.requires().iter().find(|need| need.name.as_ref().starts_with("nvidia-cudnn"))?;
        let (major, minor) = Version::leading(&range_of(pin).first()?.version().to_string())?.series();
        Some(Version::new(&[major, minor]))
    }

    fn code(&self) -> Option<&'static GpuCode> {
        let cuda = self.cuda?;
        self.package.code.iter().find(|code| {
            (!code.arm || self.platform.arch == Arch::Aarch64)
                && (code.cuda.0..=code.cuda.1).contains(&cuda)
                && code.versions.as_ref().is_none_or(|range| range.contains(&self.version))
        })
    }

    /// Its wheels, if they state their GPU code.
    pub fn stating_wheels(&self) -> Option<&'static Wheels> {
        let release = self.release?;
        let is_own = |wheels: &&Wheels| wheels.on == System::of(self.platform) && wheels.cuda == self.cuda;
        release.wheels.iter().chain(release.own_index.iter().flatten()).find(is_own).filter(|it| !it.sm.is_empty())
    }

    /// Its GPU code, or `None` where it compiles at run time or the code is unknown.
    pub fn targets(&self) -> Option<Vec<Target>> {
        let stated = self.stating_wheels().filter(|_| self.release.is_some_and(|release| release.is_refreshed));
        let (sm, ptx) = stated.map(|it| (&it.sm, it.ptx)).or_else(|| self.code().map(|code| (&code.sm, code.ptx)))?;
        let target = |number: u32, ptx| Target { ptx, capability: Capability(number), reach: Reach::Usual };
        let ptx_version = self.cuda.and_then(cuda::release).map(|release| release.ptx.series());
        let machine_code = sm.iter().map(|&number| target(number, None));
        Some(machine_code.chain(ptx.map(|number| target(number, ptx_version))).collect())
    }

    pub fn runs_on(&self, gpu: Capability) -> bool {
        let architectures = self.package.compile.as_ref().and_then(|compile| compile.architectures.as_ref());
        let is_in_range = architectures.is_none_or(|own| own.serving(gpu).is_some())
            && self.row.oldest_gpu.is_none_or(|oldest| gpu >= oldest)
            && self.row.newest_gpu.is_none_or(|newest| gpu <= newest);
        let Some(built) = self.cuda else { return is_in_range };
        let has_code = match self.targets() {
            Some(targets) => targets.iter().any(|target| target.runs_on(gpu)),
            // Machine code for the first GPU of a family runs on the rest of it.
            None if self.row.companion.is_some() => !cuda::predates(built, Capability(gpu.major() * 10)),
            // A wheel that compiles at run time takes any later minor version of its CUDA.
            None => !cuda::predates(CudaVersion::new(built.major, u32::MAX), gpu),
        };
        let is_left_out = self.code().is_some_and(|code| code.not_sm == Some(gpu.0));
        is_in_range && has_code && !is_left_out && !cuda::has_dropped(built, gpu)
    }

    /// Whether it reaches a GPU only through PTX, which the driver must be new enough to read.
    pub fn needs_ptx_on(&self, gpu: Capability) -> bool {
        self.targets().is_some_and(|all| !all.iter().any(|target| target.ptx.is_none() && target.runs_on(gpu)))
    }
}

/// The releases that belong together as patches of one: 2.5 of 2.5.1, and 0.0.28 of 0.0.28.post3.
pub fn series(version: &pep440_rs::Version) -> &[u64] {
    let parts = version.release();
    &parts[..parts.len().min(if parts.starts_with(&[0, 0]) { 3 } else { 2 })]
}
