//! Looks a missing name up in the table of what releases have added and removed, or in that of who provides a module.

use std::collections::BTreeMap;

use cudamend_core::Version;
use cudamend_drift::history::{self, KnownRelease, Run};
use cudamend_drift::{Missing, provider_of};
use cudamend_packages::known;

use crate::catalogue::Signature;
use crate::pattern::built_in;
use crate::scan::Hit;

type Facts = BTreeMap<String, String>;

const DRIFTED_NAME: &str = "drifted-name";
const UNTABLED_PACKAGE: &str = "untabled-package";
const ABSENT_PACKAGE: &str = "absent-package";

fn facts<const N: usize>(pairs: [(&str, Option<String>); N]) -> Facts {
    pairs.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Whether a signature's matches count only where a table knows their name.
pub fn is_looked_up(signature: &Signature) -> bool {
    matches!(signature.kind(), Some(DRIFTED_NAME | UNTABLED_PACKAGE | ABSENT_PACKAGE))
}

/// What the tables say of a match of such a signature, under the log's Python if that is known.
pub fn look_up(signature: &Signature, hit: &Hit, python: Option<&Version>) -> Option<Facts> {
    let missing = Missing::in_message(hit.values.get("message")?)?;
    match missing {
        _ if signature.kind() == Some(DRIFTED_NAME) => drifted(&missing, &hit.excerpt.text, python),
        _ if signature.kind() == Some(UNTABLED_PACKAGE) => untabled(&missing),
        Missing::Module(module) => absent(&module),
        _ => None,
    }
}

/// A name of a well-known package whose releases the table lacks. A GPU package has signatures of its own.
fn untabled(missing: &Missing) -> Option<Facts> {
    let (Missing::Name { module, .. } | Missing::Module(module)) = missing else { return None };
    let provider = provider_of(module).filter(|it| !history::covers(module) && known::package(&it.name).is_none())?;
    let is_whole = matches!(missing, Missing::Module(_)) && absent(module).is_some();
    (!is_whole).then(|| facts([("drifted", Some(provider.name.clone())), ("lacked", Some(missing.to_string()))]))
}

fn absent(module: &str) -> Option<Facts> {
    let provider = provider_of(module)?;
    // Where only a part of a package is missing, the package is there.
    let is_whole = module.rsplit_once('.').is_none_or(|(parent, _)| provider_of(parent) != Some(provider));
    let is_for_a_gpu = known::package(&provider.name)
        .is_some_and(|it| it.compile.is_some() || it.is_companion() || it.name == "torch");
    is_whole.then(|| {
        facts([
            ("absent_module", Some(module.to_owned())),
            ("provider", Some(provider.name.clone())),
            ("repository", provider.git.clone()),
            ("is_for_a_gpu", is_for_a_gpu.then(String::new)),
        ])
    })
}

/// The version that a pasted `pip list` or `pip freeze` gives a package, unless the table says that it has the name.
fn stated_version(package: &str, runs: &[Run], excerpt: &str) -> Option<cudamend_drift::Version> {
    let name = package.replace('-', "[-_]");
    let stated = built_in(&format!(r"(?im-u)(?:^|[ '(]){name}(?:==|-| +| version:? )([0-9]+\.[0-9]+(?:\.[0-9]+)?)"));
    let lacks_it = |version: &cudamend_drift::Version| {
        !runs.iter().any(|run| {
            run.releases.first().is_some_and(|it| it.version <= *version)
                && run.releases.last().is_some_and(|it| *version <= it.version)
        })
    };
    stated.captures_iter(excerpt).filter_map(|found| found[1].parse().ok()).find(lacks_it)
}

fn drifted(missing: &Missing, excerpt: &str, python: Option<&Version>) -> Option<Facts> {
    let history = history::of(missing, excerpt)?;
    let is_top_level = matches!(missing, Missing::Module(module) if !module.contains('.'));
    let installed = stated_version(history.package, &history.runs, excerpt);
    let runs_here = |release: &KnownRelease| python.is_none_or(|python| release.pythons.contains(&python.minor()));
    let is_usable = |run: &&Run| run.releases.iter().any(runs_here);
    // Of a name that went and came back, the earlier releases are the nearer ones for a version between the two.
    let is_before_installed = |run: &&Run| {
        run.after
            .as_ref()
            .zip(installed.as_ref())
            .is_some_and(|(after, own)| after.release().first() == own.release().first())
    };
    let mut newest_first = history.runs.iter().rev();
    let run = newest_first
        .clone()
        .filter(is_usable)
        .find(is_before_installed)
        .or(newest_first.clone().find(is_usable))
        .or(newest_first.next())?;
    // A package that has its module today is simply not installed.
    if is_top_level && run.after.is_none() {
        return None;
    }
    let (first, last) = (run.releases.first()?, run.releases.last()?);
    let is_older = |own: &cudamend_drift::Version| *own < first.version;
    let needs_first = run.before.is_some() && (run.after.is_none() || installed.as_ref().is_none_or(is_older));
    let major = |release: &KnownRelease| release.version.release().first().copied().unwrap_or(0);
    // A range could hold the installed release, since a single patch release may lack a name. A later major release
    // has other breaks of its own.
    let is_too_old = run.after.is_none() || installed.as_ref().is_some_and(is_older);
    let mut usable = run.releases.iter().filter(|release| runs_here(release)).peekable();
    let nearest_major = usable.peek().map(|release| major(release));
    let chosen = usable.rev().find(|release| !is_too_old || Some(major(release)) == nearest_major);
    let newest_python = *last.pythons.end();
    let other_python = python
        .filter(|_| !is_usable(&run))
        .map(|own| if own.minor() > newest_python { newest_python } else { *first.pythons.start() });
    Some(facts([
        ("drifted", Some(history.package.to_owned())),
        ("drifted_version", installed.as_ref().map(ToString::to_string)),
        ("is_torch", (history.package == "torch" && run.after.is_none()).then(String::new)),
        ("lacked", Some(missing.to_string())),
        ("before", run.before.as_ref().map(ToString::to_string)),
        ("after", run.after.as_ref().map(ToString::to_string)),
        ("first", needs_first.then(|| first.version.to_string())),
        ("last", run.after.as_ref().map(|_| last.version.to_string())),
        ("chosen", chosen.map(|release| release.version.to_string())),
        ("other_python", other_python.map(|minor| format!("3.{minor}"))),
    ]))
}

#[cfg(test)]
mod tests {
    use cudamend_core::Capability;

    use crate::{Given, explain_given};

    fn first_way(log: &str, gpu: Option<u32>) -> String {
        let findings =
            explain_given(log.as_bytes(), &Given { gpu: gpu.map(Capability), driver: None }).unwrap().findings;
        findings.first().and_then(|first| first.ways.first()).map(|way| way.inline()).unwrap_or_default()
    }

    #[test]
    fn the_line_keeps_a_package_to_the_releases_that_have_the_name() {
        let old_name = "ImportError: cannot import name 'model_urls' from 'torchvision.models.resnet'";
        for (log, gpu, expected) in [
            ("cannot import name 'cached_download' from 'huggingface_hub'", None, "huggingface-hub==0.25.2"),
            ("cannot import name 'clear_device_cache' from 'accelerate.utils.memory'", None, "accelerate==0.3"),
            ("/v/lib/python3.12/a.py\nmodule 'PIL.Image' has no attribute 'ANTIALIAS'", None, "with Python 3.11"),
            ("ModuleNotFoundError: No module named 'cv2'", None, "install opencv-python"),
            ("TypeError: Image.__init__() got an unexpected keyword argument 'source'", None, "gradio==3."),
            (
                "TypeError: SFTConfig.__init__() got an unexpected keyword argument 'evaluation_strategy'",
                None,
                "transformers==4.",
            ),
            (
                "    KMeans(n_jobs=2)\nTypeError: __init__() got an unexpected keyword argument 'n_jobs'",
                None,
                "scikit-learn==0.2",
            ),
            ("AttributeError: 'DataFrame' object has no attribute 'append'", None, "pandas==1.5"),
            (old_name, Some(86), "torchvision==0.1"),
            (old_name, Some(120), "no torchvision with it suits this GPU"),
        ] {
            assert!(first_way(log, gpu).contains(expected), "{log}: {}", first_way(log, gpu));
        }
        for own_mistake in [
            "  File \"a.py\", line 1\nTypeError: Image.__init__() got an unexpected keyword argument 'source'",
            "module 'numpy' has no attribute 'arrary'",
            "No module named 'my_helpers'",
        ] {
            assert_eq!(first_way(own_mistake, None), "");
        }
    }

    #[test]
    fn advice_suits_what_the_log_shows() {
        for (log, wrong) in [
            ("No matching distribution found for torch==2.6.0+cu121", "torch==2.6.0+cu121"),
            ("Invalid handle. Cannot load symbol cudnnCreate\nCuda compilation tools, release 11.8", "cu12"),
            ("cuda a.cpp:4: fatal error: THC/THC.h: No such file or directory", "cu102"),
            ("a.cu(3): error: identifier \"cudaThreadSynchronize\" is undefined", "newer"),
        ] {
            let way = first_way(log, None);
            assert!(!way.is_empty() && !way.contains(wrong), "{log}: {way}");
        }
    }
}
