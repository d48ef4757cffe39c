//! Picks one release among those with which an error does not occur: the nearest to the installed one.

use cudamend_core::Version;
use cudamend_drift::history::{History, KnownRelease, RECENT, Run};
use cudamend_drift::{Misfit, Missing};

use crate::pattern::built_in;

pub struct Choice {
    pub run: Run,
    /// Where the log says.
    pub installed: Option<cudamend_drift::Version>,
    /// Whether the installed release is known to be older than the run.
    pub is_too_old: bool,
    /// `None` where no release of the run can be installed under the log's Python.
    pub release: Option<KnownRelease>,
    /// In that case, the release for the nearest Python under which one can.
    pub elsewhere: Option<KnownRelease>,
}

/// The version that a pasted `pip list`, `pip show` or form gives a package, unless the error does not occur with it.
fn stated_version(package: &str, runs: &[Run], log: &str) -> Option<cudamend_drift::Version> {
    let name = package.replace('-', "[-_.]");
    let stated =
        built_in(&format!(r"(?im-u)(?:^|[ '(]){name}'?(?:\sversion)?(?: ?==? ?|-|:? v?)([0-9]+\.[0-9]+(?:\.[0-9]+)?)"));
    let fails = |version: &cudamend_drift::Version| {
        !runs.iter().any(|run| {
            run.releases.first().is_some_and(|it| it.version <= *version)
                && run.releases.last().is_some_and(|it| *version <= it.version)
        })
    };
    stated.captures_iter(log).filter_map(|found| found[1].parse().ok()).find(fails)
}

/// A name may have been added, and later been missing for a while. Where the time before it came is the likelier one
/// for the installed release to be from, the lapse is passed over.
fn without_lapses(mut runs: Vec<Run>) -> Vec<Run> {
    runs.dedup_by(|next, run| {
        let days_before = run.before.as_ref().and(run.releases.first()).map_or(0, |it| (it.date - RECENT).get_days());
        let is_lapse = days_between(run.releases.last(), next.releases.first()) < days_before;
        if is_lapse {
            run.releases.append(&mut next.releases);
            run.after = next.after.take();
            run.days += next.days;
        }
        is_lapse
    });
    runs
}

fn days_between(earlier: Option<&KnownRelease>, later: Option<&KnownRelease>) -> i32 {
    earlier.zip(later).map_or(0, |(earlier, later)| (later.date - earlier.date).get_days())
}

/// The release at the near end of a run, under a minor version of Python.
fn nearest(run: &Run, is_too_old: bool, missing: Option<&Missing>, python: Option<u32>) -> Option<KnownRelease> {
    let usable: Vec<_> =
        run.releases.iter().filter(|it| python.is_none_or(|minor| it.pythons.contains(&minor))).collect();
    // A series' last patch has the fewest faults. A long series changes too much on the way there.
    let is_patch_of_first = |it: &&&KnownRelease| {
        it.version.release().iter().take(2).eq(usable[0].version.release().iter().take(2))
            && (it.date - usable[0].date).get_days() < 200
    };
    // The first release of a major version may hold leftover files of the one before, which its next patch drops.
    let major = |version: &cudamend_drift::Version| version.release().first().copied();
    let release = match &usable[..] {
        _ if is_too_old => usable.iter().take_while(is_patch_of_first).last(),
        [.., before, last]
            if matches!(missing, Some(Missing::Module(_)))
                && major(&before.version) != major(&last.version)
                && run.after.as_ref().is_some_and(|it| it.release().get(..2) == last.version.release().get(..2)) =>
        {
            Some(before)
        }
        _ => usable.last(),
    };
    release.map(|it| (*it).clone())
}

impl Choice {
    pub fn among(history: &History, missing: Option<&Missing>, log: &str, python: Option<&Version>) -> Option<Self> {
        let runs = history.runs();
        let installed = stated_version(history.package(), &runs, log);
        let runs = if installed.is_none() { without_lapses(runs) } else { runs };
        let runs_here = |release: &&KnownRelease| python.is_none_or(|it| release.pythons.contains(&it.minor()));
        let is_usable = |run: &&Run| run.releases.iter().any(|release| runs_here(&release));
        // Of a name that went and came back, the earlier releases are the nearer ones for a version between the two.
        let is_before_installed = |run: &&Run| {
            let same_major = |(after, own): (&cudamend_drift::Version, &cudamend_drift::Version)| {
                after <= own && after.release().first() == own.release().first()
            };
            run.releases.len() > 1 && run.after.as_ref().zip(installed.as_ref()).is_some_and(same_major)
        };
        // A required parameter may get a default later, but the function seldom does without its value again.
        let is_omitted = matches!(missing, Some(Missing::Call { misfit: Misfit::Omitted(_), .. }));
        // Otherwise, most code was written for the run that lasted longest.
        let usable = runs.iter().filter(is_usable);
        let run = usable
            .clone()
            .rfind(|run| is_before_installed(run) || (is_omitted && run.after.is_some()))
            .or(usable.max_by_key(|run| run.days))
            .or(runs.last())?
            .clone();

        let (first, last) = (run.releases.first()?, run.releases.last()?);
        let is_too_old = run.after.is_none() || installed.as_ref().is_some_and(|own| *own < first.version);
        let mut completing = run.clone();
        completing.releases.retain(|release| history.is_completed_by(release));
        let under = |python| [&completing, &run].into_iter().find_map(|run| nearest(run, is_too_old, missing, python));
        let release = under(python.map(Version::minor));
        let other_python = python.filter(|_| release.is_none()).map(|own| match *last.pythons.end() {
            newest if own.minor() > newest => newest,
            _ => *first.pythons.start(),
        });
        let elsewhere = other_python.and_then(|minor| under(Some(minor)));
        Some(Self { release, run, installed, is_too_old, elsewhere })
    }

    pub fn first(&self) -> &KnownRelease {
        &self.run.releases[0]
    }

    pub fn last(&self) -> &KnownRelease {
        &self.run.releases[self.run.releases.len() - 1]
    }
}
