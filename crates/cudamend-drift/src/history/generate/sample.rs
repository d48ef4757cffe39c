//! Chooses the releases of a package that are read.

use cudamend_core::Version;
use cudamend_core::requirement::satisfies;
use cudamend_store::ListedFile;
use jiff::civil::{Date, date};

use super::{PLATFORM, PYTHONS};
use crate::history::KnownRelease;
use crate::history::table::Releases;
use crate::releases::suits;

const FIRST_DAY: Date = date(2018, 1, 1);
/// Within a long series, such as JAX's 0.4, a patch release is read for every so many days.
const PATCH_DAYS: i32 = 30;

/// A release with the files to read it from, the wheel first. One with wheels only for other systems is left out.
fn release(version: pep440_rs::Version, files: &[ListedFile]) -> Option<(KnownRelease, Vec<ListedFile>)> {
    let has_wheels = files.iter().any(|file| file.wheel().is_some());
    let file_for = |minor: u32| {
        let python = Version::new(&[3, minor, 99]);
        files.iter().find(|file| {
            let range = file.requires_python.as_ref().and_then(|range| range.parse().ok());
            range.is_none_or(|range| satisfies(&python.to_string(), &range))
                && file.wheel().map_or(!has_wheels, |wheel| suits(&wheel.name, PLATFORM, Some(&python)))
        })
    };
    let (first, file) = PYTHONS.into_iter().find_map(|minor| Some((minor, file_for(minor)?)))?;
    let last = PYTHONS.into_iter().rfind(|minor| file_for(*minor).is_some()).filter(|last| last < PYTHONS.end());
    let date = file.uploaded.as_ref()?.get(..10)?.parse().ok().filter(|date| *date >= FIRST_DAY)?;
    let source = files.iter().find(|file| file.wheel().is_none()).filter(|_| has_wheels);
    Some((
        KnownRelease { version, date, pythons: first..=last.unwrap_or(u32::MAX) },
        [file].into_iter().chain(source).cloned().collect(),
    ))
}

/// The last release of each series, and some within the long ones. Oldest first.
pub fn releases_of(mut files: Vec<ListedFile>) -> Vec<(KnownRelease, Vec<ListedFile>)> {
    files.retain(|file| !file.is_yanked);
    let newest_first = ListedFile::by_version(files).into_iter().rev();
    let mut all: Vec<_> = newest_first.filter_map(|(version, files)| release(version, &files)).collect();
    all.dedup_by(|(older, _), (kept, _)| {
        older.version.release().iter().take(2).eq(kept.version.release().iter().take(2))
            && (kept.date - older.date).get_days() < PATCH_DAYS
    });
    // Of too many, those go that were the newest for the shortest time, but never the last of a major version.
    while all.len() > Releases::MOST {
        let weight = |at: &usize| {
            let (next, own) = (&all[at - 1].0, &all[*at].0);
            (next.version.release()[0] != own.version.release()[0], (next.date - own.date).get_days())
        };
        all.remove((1..all.len()).min_by_key(weight).unwrap_or_default());
    }
    all.reverse();
    all
}
