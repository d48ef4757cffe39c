//! rattler, as both toolkits and the user's conda environments use it: channels, the solver's machine, and linking.

use std::io;
use std::path::{Path, PathBuf};

use cudamend_core::CudaVersion;
use rattler::install::Installer;
use rattler::package_cache::PackageCache;
use rattler_conda_types::{GenericVirtualPackage, RepoDataRecord};
use rattler_repodata_gateway::fetch::CacheAction;
use rattler_repodata_gateway::{ChannelConfig, Gateway, SourceConfig};
use rattler_virtual_packages::{Archspec, Cuda, LibC, Linux, VirtualPackage, Windows};
use url::Url;

use crate::StoreError;
use crate::download::{Network, Remote, without_secrets};
use crate::error::root_cause;

/// Reads channels' indexes, which it keeps in `folder`.
pub fn gateway(network: &Network, folder: &Path, may_fetch: bool) -> Gateway {
    let cache_action = if may_fetch { CacheAction::CacheOrFetch } else { CacheAction::ForceCacheOnly };
    let default = SourceConfig { cache_action, ..SourceConfig::default() };
    let builder = Gateway::builder().with_client(network.client.clone()).with_cache_dir(folder);
    builder.with_channel_config(ChannelConfig { default, ..ChannelConfig::default() }).finish()
}

/// This machine as the solver sees it, with a driver for `cuda`.
pub fn virtual_packages(cuda: Option<CudaVersion>) -> Vec<GenericVirtualPackage> {
    let packages = [
        if cfg!(windows) { Some(VirtualPackage::Win(Windows { version: None })) } else { Some(VirtualPackage::Unix) },
        Linux::current().ok().flatten().map(VirtualPackage::Linux),
        LibC::current().ok().flatten().map(VirtualPackage::LibC),
        Some(VirtualPackage::Archspec(Archspec::current())),
        cuda.and_then(|cuda| cuda.to_string().parse().ok()).map(|version| VirtualPackage::Cuda(Cuda { version })),
    ];
    packages.into_iter().flatten().map(Into::into).collect()
}

/// A package's file. One that could not be checked is refused.
pub fn remote(record: &RepoDataRecord) -> Result<Remote, StoreError> {
    let stated = record.package_record.sha256.zip(record.package_record.size);
    let remote = stated.map(|(sha256, size)| Remote { url: record.url.clone(), sha256: Some(sha256.into()), size });
    remote.ok_or_else(|| StoreError::Lacking(format!("no SHA-256 or size for {}", without_secrets(&record.url))))
}

/// A package's record, once it has been downloaded to `file`.
pub fn downloaded((record, file): (&RepoDataRecord, &PathBuf)) -> RepoDataRecord {
    RepoDataRecord { url: Url::from_file_path(file).unwrap_or_else(|()| record.url.clone()), ..record.clone() }
}

/// Links packages into `tree`, with `prefix` as the path in their files. Their install scripts are not run.
pub fn link(
    network: &Network,
    records: Vec<RepoDataRecord>,
    tree: &Path,
    prefix: &Path,
    scratch: &Path,
) -> io::Result<()> {
    let installer = Installer::new()
        .with_download_client(network.client.clone())
        .with_package_cache(PackageCache::new(scratch))
        .with_alternative_target_prefix(prefix)
        .with_execute_link_scripts(false);
    let outcome = network.runtime.block_on(installer.install(tree, records));
    outcome.map(drop).map_err(|error| io::Error::other(format!("{error}: {}", root_cause(&error))))
}
