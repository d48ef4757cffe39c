//! Reads the rows of the release tables from a package index: all of them for `scripts/releases`, and those that the
//! built-in tables lack for `cudamend refresh`, `plan` and `install`.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod metadata;
mod pytorch;
mod table;
mod wheels;

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use cudamend_core::host::LiveHost;
use cudamend_core::in_parallel;
use cudamend_packages::known;
use cudamend_packages::package::Package;
use cudamend_packages::releases::Release;
use cudamend_packages::tables::{self, Refreshed};
use cudamend_store::{IndexSettings, PackageIndex, Progress};

pub use self::table::table;

/// The index that the user's installer is set to.
pub fn users_index(host: &LiveHost, python: &Path, prefer_uv: bool) -> io::Result<PackageIndex> {
    let settings = IndexSettings::ask(host, python, prefer_uv);
    PackageIndex::new(settings.ok_or_else(|| io::Error::other("neither uv nor pip says which index to use"))?, false)
}

pub struct News {
    /// For a distribution that could not be read, this has what was known before.
    pub refreshed: Refreshed,
    /// Each distribution that could not be read, with the cause.
    pub failures: Vec<String>,
    /// Why the builds on PyTorch's index are unknown, if they are.
    pub pytorch_failure: Option<String>,
}

/// The releases that the built-in tables lack. An error means that the index does not answer at all.
pub fn news(index: &PackageIndex) -> io::Result<News> {
    index.files("torch").map_err(io::Error::other)?;
    let of_package = |package: &'static Package| package.distributions().iter().map(move |name| (package, name));
    let distributions: Vec<_> = known::all().iter().flat_map(of_package).collect();
    let tables = in_parallel(&distributions, |&(package, name)| {
        let built_in = tables::built_in(name);
        table(index, package, name, |version| built_in.iter().all(|release| release.version != *version))
    });

    let day = jiff::Timestamp::now().strftime("%F").to_string();
    let mut releases = tables::refreshed().releases.clone();
    // An upgrade of cudamend may have built in what an earlier refresh has read.
    releases.retain(|name, stored| {
        let built_in = tables::built_in(name);
        stored.retain(|release| built_in.iter().all(|other| other.version != release.version));
        !stored.is_empty()
    });
    let mut news = News { refreshed: Refreshed { day, releases }, failures: Vec::new(), pytorch_failure: None };
    for ((package, name), table) in distributions.into_iter().zip(tables) {
        match table {
            Ok(releases) if releases.is_empty() => {}
            Ok(mut releases) => {
                if package.is_on_pytorchs_index() {
                    news.add_pytorchs_builds(package, name, &mut releases);
                }
                news.refreshed.releases.insert(name.clone(), releases);
            }
            Err(error) => news.failures.push(format!("{name}: {error}")),
        }
    }
    Ok(news)
}

impl News {
    fn add_pytorchs_builds(&mut self, package: &Package, name: &str, releases: &mut [Release]) {
        // An outage must not lose what an earlier refresh has read.
        for release in releases.iter_mut() {
            let mut earlier = self.refreshed.releases.get(name).into_iter().flatten();
            release.own_index = earlier.find(|it| it.version == release.version).and_then(|it| it.own_index.clone());
        }
        if self.pytorch_failure.is_none() {
            self.pytorch_failure = pytorch::add_builds(package, name, releases).err().map(|error| error.to_string());
        }
    }
}

/// Adds the index's newer releases to the tables for this run, and stores nothing. The index is asked at most once.
/// Says whether this call has changed the tables.
pub fn catch_up(host: &LiveHost, python: &Path, prefer_uv: bool, progress: &dyn Progress) -> bool {
    static ASKED: OnceLock<()> = OnceLock::new();
    if ASKED.set(()).is_err() {
        return false;
    }
    progress.step("asking the index for releases that are newer than cudamend's tables");
    match users_index(host, python, prefer_uv).and_then(|index| news(&index)) {
        Ok(News { refreshed, failures, .. }) => {
            failures.iter().for_each(|failure| progress.step(&format!("could not read {failure}")));
            let are_judged = refreshed.releases.values().flatten().all(|it| tables::unknown_cuda(it).is_none());
            tables::extend(refreshed, failures.is_empty() && are_judged);
            true
        }
        Err(error) => {
            progress.step(&format!("going on without them: {error}"));
            false
        }
    }
}
