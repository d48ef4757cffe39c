//! The release tables in use: the built-in ones, and what has been read from the index since.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock, PoisonError, RwLock};

use cudamend_core::formats::Format;
use cudamend_core::formats::store::user_store;
use cudamend_core::{CudaVersion, Host, HostPath, cuda};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::builds::Build;
use crate::releases::{self, Release};
use crate::{files, known};

/// What to do about anything that is newer than the tables.
pub const ADVICE: &str = "run `cudamend refresh`, or upgrade cudamend";
/// A day, such as 2026-09-30. Later releases are left out of the built-in tables, so that tests can play an old cudamend.
const LAST_DAY_VARIABLE: &str = "CUDAMEND_TABLES_AS_OF";

/// The releases that the built-in tables lacked when the index was asked. It holds only what wheels say of themselves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Refreshed {
    pub day: String,
    /// By distribution.
    pub releases: BTreeMap<String, Vec<Release>>,
}

impl Format for Refreshed {
    const KIND: &'static str = "table of releases";
    const VERSION: u32 = 1;

    fn objection(&self) -> Option<String> {
        self.day.parse::<Date>().is_err().then(|| "its `day` is not a date".to_owned())
    }
}

impl Refreshed {
    pub fn path(host: &dyn Host) -> Option<HostPath> {
        Some(user_store(host)?.join("releases.json"))
    }
}

/// The CUDA of a release that cannot be judged, since no index says which drivers a new CUDA needs.
pub fn unknown_cuda(release: &Release) -> Option<CudaVersion> {
    release.usual_cuda().filter(|&built| cuda::release(built).is_none())
}

/// Each table is parsed on first use.
pub(crate) struct Tables {
    refreshed: Refreshed,
    is_complete: bool,
    releases: BTreeMap<&'static str, OnceLock<Vec<Release>>>,
    /// By package, and then by system.
    pub builds: LazyLock<BTreeMap<&'static str, [OnceLock<Vec<Build>>; 4]>>,
}

static IN_USE: LazyLock<RwLock<&Tables>> = LazyLock::new(|| RwLock::new(Tables::new(Refreshed::default(), false)));

impl Tables {
    /// Builds refer to their releases for as long as the program runs, so replaced tables are never freed.
    fn new(refreshed: Refreshed, is_complete: bool) -> &'static Self {
        Box::leak(Box::new(Self {
            refreshed,
            is_complete,
            releases: files::ending(".jsonl").map(|(name, _)| (name, OnceLock::new())).collect(),
            builds: LazyLock::new(|| known::all().iter().map(|package| (package.name, Default::default())).collect()),
        }))
    }

    pub fn in_use() -> &'static Self {
        *IN_USE.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn releases(&self, distribution: &str) -> &[Release] {
        let Some(table) = self.releases.get(distribution) else { return &[] };
        table.get_or_init(|| {
            let mut all = built_in(distribution);
            for release in self.refreshed.releases.get(distribution).into_iter().flatten() {
                let place = all.binary_search_by(|other| other.version.cmp(&release.version));
                if let (Err(place), None) = (place, unknown_cuda(release)) {
                    all.insert(place, release.clone().refreshed());
                }
            }
            all
        })
    }
}

/// A distribution's releases as of this cudamend's own release, oldest first.
pub fn built_in(distribution: &str) -> Vec<Release> {
    let last_day = std::env::var(LAST_DAY_VARIABLE).ok().and_then(|day| format!("{day}T00:00Z").parse().ok());
    let lines = files::ending(".jsonl").filter(|(name, _)| *name == distribution).flat_map(|(_, text)| text.lines());
    let all = lines.map(|line| serde_json::from_str::<Release>(line).expect("the tests read every built-in table"));
    all.filter(|release| last_day.is_none_or(|last| release.day <= releases::day_of(last))).collect()
}

/// Adds releases to the built-in ones, for the rest of this run. `is_complete`: the index has no others.
pub fn extend(refreshed: Refreshed, is_complete: bool) {
    *IN_USE.write().unwrap_or_else(PoisonError::into_inner) = Tables::new(refreshed, is_complete);
}

/// What has been added to the built-in tables.
pub fn refreshed() -> &'static Refreshed {
    &Tables::in_use().refreshed
}

/// Whether the index has been asked in this run, so that a release which the tables lack does not exist.
pub fn are_complete() -> bool {
    Tables::in_use().is_complete
}
