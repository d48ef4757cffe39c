//! Changing packages that conda owns, by the same renames as any other repair, so that `conda list` stays right.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cudamend_core::{Host, listed};
use cudamend_diagnosis::action::PackageChange;
use cudamend_inventory::facts::{Facts, Python};
use cudamend_store::{CondaChange, CondaOffer, CondaRequest, Store, StoreError};

use crate::journal::{Changes, exists};
use crate::session::Work;
use crate::{PlanItem, RepairError};

const HISTORY: &str = "conda-meta/history";

pub fn is_condas(change: &PackageChange) -> bool {
    change.conda_specifications().next().is_some()
}

/// Solves the changes as one, since each would outdate the other's solution.
pub fn offer(
    host: &dyn Host,
    store: &Store,
    facts: &Facts,
    python: &Python,
    changes: &[PackageChange],
) -> Result<CondaOffer, StoreError> {
    let specifications: Vec<_> =
        changes.iter().flat_map(PackageChange::conda_specifications).map(str::to_owned).collect();
    let keeps_versions =
        changes.iter().filter(|change| is_condas(change)).all(|change| change.is_swap && !change.changes_version);
    let request = CondaRequest {
        prefix: &python.prefix,
        specifications: &specifications,
        wishes: &[],
        limits: &[],
        keeps_versions,
        driver_level: facts.driver.level,
    };
    store.offer_conda(host, &request)
}

pub fn action(offer: &CondaOffer) -> PlanItem {
    const NAMED: usize = 6;
    // Whatever is replaced or removed is always named. What is only added may be counted.
    let changes = offer.changes();
    let is_named = |&(index, change): &(usize, &CondaChange)| {
        index < NAMED || !matches!(change, CondaChange::Arrives { in_place_of: None, .. })
    };
    let mut named: Vec<_> = changes.iter().enumerate().filter(is_named).map(|(_, change)| change.to_string()).collect();
    named.extend((named.len() < changes.len()).then(|| format!("{} more", changes.len() - named.len())));
    let summary = format!("installs, from {}: {}", listed(offer.channels()), listed(named));
    let licences = vec![format!("each package's own: {}", listed(offer.licences()))];
    PlanItem { licences, ..PlanItem::downloading(summary, Some(offer.download_bytes())) }
}

/// The changes that put the staged `tree` in place of the packages that go.
fn changes(prefix: &Path, offer: &CondaOffer, tree: &Path) -> Result<Changes, RepairError> {
    let (leaving, staying) = (offer.leaving_files(), offer.staying_files());
    let mut gone: BTreeSet<PathBuf> = leaving.difference(&staying).map(|file| prefix.join(file)).collect();
    // Bytecode made after the install is in no record, and would keep an emptied package importable.
    let caches: BTreeSet<_> = gone.iter().filter_map(|file| Some(file.parent()?.join("__pycache__"))).collect();
    let cached =
        caches.iter().flat_map(|cache| cache.read_dir().into_iter().flatten().flatten()).map(|entry| entry.path());
    let is_of_gone = |file: &PathBuf| {
        let module = file.file_name().and_then(|name| name.to_str()?.split('.').next()).unwrap_or_default();
        file.ancestors().nth(2).is_some_and(|folder| gone.contains(&folder.join(format!("{module}.py"))))
    };
    gone.extend(cached.filter(is_of_gone).collect::<Vec<_>>());
    let is_file = |file: &&PathBuf| file.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
    let mut changes: Changes = gone.iter().filter(is_file).map(|file| (file.clone(), None)).collect();

    for entry in walkdir::WalkDir::new(tree) {
        let entry = entry.map_err(std::io::Error::from)?;
        let Ok(relative) = entry.path().strip_prefix(tree) else { continue };
        // The linker marks the staging folder as an environment of its own.
        if entry.file_type().is_dir() || [HISTORY, "CACHEDIR.TAG"].map(Path::new).contains(&relative) {
            continue;
        }
        let target = prefix.join(relative);
        // As conda does, it lets one of its packages take another's file. Any other file is pip's or the user's.
        if exists(&target) && !changes.contains_key(&target) && !staying.contains(relative) {
            let reason = format!("conda's packages would overwrite {}, which conda did not install", target.display());
            return Err(RepairError::Declined(reason));
        }
        changes.insert(target, Some(entry.path().to_owned()));
    }
    Ok(changes)
}

impl Work<'_> {
    pub(crate) fn change_conda(&mut self, facts: &Facts, offer: &CondaOffer) -> Result<(), RepairError> {
        let (prefix, staging) = (self.python.prefix.to_path_buf(), self.journal.staging()?);
        let store = self.fixer.store(facts, None, false);
        let tree = store.stage_conda(offer, &staging, self.fixer.dialogue.progress().as_ref())?;
        if !offer.is_current() {
            return Err(RepairError::Meanwhile(prefix.join("conda-meta")));
        }
        let mut changes = changes(&prefix, offer, &tree)?;
        let mut history = self.fixer.host.read(&prefix.join(HISTORY)).unwrap_or_default();
        history.extend(offer.history_entry(&jiff::Timestamp::now().strftime("%F %T").to_string()).bytes());
        fs_err::write(staging.join("history"), history)?;
        changes.insert(prefix.join(HISTORY), Some(staging.join("history")));
        self.journal.apply(&changes, offer.changes().iter().map(|change| format!("conda: {change}")).collect())
    }
}
