//! conda-forge, through rattler: the user needs no conda.

use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cudamend_core::{Component, CudaVersion, cuda, listed};
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, RepoDataRecord, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use url::Url;

use super::Wanted;
use crate::download::{Network, Remote, without_secrets};
use crate::vendors::VENDORS;
use crate::{StoreError, conda_client};

#[derive(Clone)]
pub struct Package {
    pub record: RepoDataRecord,
    pub remote: Remote,
}

impl Package {
    pub fn name(&self) -> &str {
        self.record.package_record.name.as_normalized()
    }

    /// Its name and version, as a toolkit's record lists it.
    pub fn label(&self) -> String {
        format!("{} {}", self.name(), self.record.package_record.version)
    }
}

pub struct Conda<'a> {
    network: &'a Network,
    gateway: Gateway,
    channel: Channel,
    /// Why the index could not be read. It is not asked for again with each further release.
    failure: OnceCell<String>,
}

impl<'a> Conda<'a> {
    pub fn new(network: &'a Network, mirror: Option<Url>, index: &Path) -> Self {
        let mut config = ChannelConfig::default_with_root_dir(index.to_owned());
        config.channel_alias = mirror.unwrap_or(config.channel_alias);
        Self {
            network,
            gateway: conda_client::gateway(network, index, network.may_reach(&config.channel_alias)),
            channel: Channel::from_name(&VENDORS.conda_channel, &config),
            failure: OnceCell::new(),
        }
    }

    /// NVIDIA's own packages for what is wanted. They run on the system's C and C++ libraries, so conda's are left out.
    pub fn toolkit(&self, wanted: &Wanted) -> Result<Vec<Package>, StoreError> {
        let cuda = wanted.release.cuda;
        let mut components = wanted.components.clone();
        let mut packages = Vec::new();
        if components.remove(&Component::Headers) {
            // Taken without the libraries that they depend on, which are thousands of times their size.
            let names = VENDORS.packages(&[Component::Headers].into(), cuda, |part| &part.conda)?;
            packages = self.solve(&Vec::from_iter(names.iter().map(|&name| name.to_owned())), cuda)?;
            packages.retain(|package| names.contains(package.name()));
        }
        let forward_driver = cuda::forward_drivers().iter().find(|library| library.cuda == cuda);
        let spec = |name| match name {
            "cudnn" => format!("{name} {}", wanted.cudnn_bounds()),
            "cuda-compat-impl" => {
                format!("{name} =={}", forward_driver.map_or("0".into(), |it| it.version.to_string()))
            }
            _ => String::from(name),
        };
        let mut specs: Vec<_> =
            VENDORS.packages(&components, cuda, |part| &part.conda)?.into_iter().map(spec).collect();
        let mut solved = self.solve(&specs, cuda)?;
        for name in components.iter().flat_map(|&component| VENDORS.names(component, cuda, |p| &p.conda_optional)) {
            specs.push(name.clone());
            match self.solve(&specs, cuda) {
                Ok(more) => solved = more,
                Err(_) => drop(specs.pop()),
            }
        }
        packages.retain(|header| solved.iter().all(|package| package.name() != header.name()));
        packages.extend(solved.into_iter().filter(|package| VENDORS.is_toolkit_package(package.name())));
        Ok(packages)
    }

    /// gcc and g++ of one major version, or the newest, with all that they need.
    pub fn compiler(&self, major: Option<u32>, cuda: CudaVersion) -> Result<Vec<Package>, StoreError> {
        self.solve(&[major.map_or("gxx".into(), |major| format!("gxx {major}.*"))], cuda)
    }

    fn solve(&self, wishes: &[String], cuda: CudaVersion) -> Result<Vec<Package>, StoreError> {
        if wishes.is_empty() {
            return Ok(Vec::new());
        }
        let lacking = || StoreError::Lacking(format!("no {} for this release and system", listed(wishes)));
        let parse = |texts: &[String]| -> Result<Vec<_>, _> {
            texts
                .iter()
                .map(|text| MatchSpec::from_str(text, ParseStrictness::Lenient).map_err(|_| lacking()))
                .collect()
        };
        let specs = parse(wishes)?;
        let subdirs = [Subdir::current().ok_or_else(lacking)?, Subdir::NoArch];
        let query =
            async || self.gateway.query([self.channel.clone()], subdirs, specs.clone()).recursive(true).execute().await;
        let url = self.channel.base_url.url();
        let index = match self.failure.get() {
            Some(cause) => Err(cause),
            None => self.network.persist(url, query).map_err(|cause| self.failure.get_or_init(|| cause)),
        };
        let index = index.map_err(|cause| match self.network.may_reach(url) {
            true => StoreError::Download { address: without_secrets(url), cause: cause.clone() },
            false => StoreError::Offline,
        })?;
        // The channel lets any nvJitLink of the major version serve, and a toolkit should be of one release.
        let linkers = VENDORS.names(Component::NvJitLink, cuda, |part| &part.conda).iter().map(String::as_str);
        let pins: Vec<_> =
            linkers.chain(["cuda-version", "cudatoolkit"]).map(|name| format!("{name} {cuda}.*")).collect();
        let task = SolverTask {
            // The driver is not asked: the caller has chosen a release that suits it.
            virtual_packages: conda_client::virtual_packages(Some(cuda)),
            constraints: parse(&pins)?,
            specs,
            timeout: Some(Duration::from_secs(120)),
            ..SolverTask::from_iter(index.iter().map(|repodata| repodata.iter()))
        };
        let mut records = resolvo::Solver.solve(task).map_err(|_| lacking())?.records;
        records.sort_by(|one, other| one.package_record.name.cmp(&other.package_record.name));
        records.into_iter().map(|record| Ok(Package { remote: conda_client::remote(&record)?, record })).collect()
    }
}

/// Makes a conda prefix of packages that have been downloaded to `files`.
pub fn link(
    network: &Network,
    packages: &[Package],
    files: &[PathBuf],
    prefix: &Path,
    scratch: &Path,
) -> io::Result<()> {
    let records = packages.iter().map(|package| &package.record).zip(files).map(conda_client::downloaded);
    conda_client::link(network, records.collect(), prefix, prefix, scratch)
}
