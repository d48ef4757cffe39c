//! Looks a missing name up in the tables of what releases have added and removed, or in that of who provides a module.

mod choice;

use std::collections::BTreeMap;

use cudamend_core::Version;
use cudamend_core::requirement::normalised;
use cudamend_drift::history::{self, History, Role, Suspects};
use cudamend_drift::{Missing, follows_the_gpu, module_of_model_type, provider_of};
use cudamend_packages::known;

use self::choice::Choice;
use crate::catalogue::Signature;
use crate::scan::Hit;

type Facts = BTreeMap<String, String>;

/// The fact that makes a finding a guess.
pub const IS_GUESS: &str = "is_guess";
const DRIFTED_NAME: &str = "drifted-name";
const UNTABLED_PACKAGE: &str = "untabled-package";
const ABSENT_PACKAGE: &str = "absent-package";
const STATED_RANGE: &str = "stated-range";
const STATED_REMOVAL: &str = "stated-removal";
const TAKEN_NAME: &str = "taken-name";

fn facts<const N: usize>(pairs: [(&str, Option<String>); N]) -> Facts {
    pairs.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Whether a signature's matches count only where a table knows their name.
pub fn is_looked_up(signature: &Signature) -> bool {
    matches!(
        signature.kind(),
        Some(DRIFTED_NAME | UNTABLED_PACKAGE | ABSENT_PACKAGE | STATED_RANGE | STATED_REMOVAL | TAKEN_NAME)
    )
}

/// What the tables say of a match, under the log's Python if that is known.
pub fn look_up(signature: &Signature, hit: &Hit, python: Option<&Version>) -> Option<Facts> {
    let missing = || Missing::in_report(hit.values.get("message")?);
    match signature.kind()? {
        STATED_RANGE => stated(hit.values.get("other")?),
        STATED_REMOVAL => removed(hit, python),
        TAKEN_NAME => taken(hit.values.get("model_type")?, python),
        UNTABLED_PACKAGE => untabled(&missing()?),
        ABSENT_PACKAGE => absent(&missing()?.path()?),
        _ => drifted(&missing().or_else(|| Missing::in_report(&hit.quote))?, hit, python),
    }
}

/// A word in a message is installed only if it is a package that the tables know, and not one that follows the GPU.
fn stated(name: &str) -> Option<Facts> {
    let of_module = || provider_of(&name.to_lowercase()).filter(|it| it.git.is_none()).map(|it| it.name.clone());
    let package = Some(normalised(name)).filter(|it| !history::releases_of(it).is_empty()).or_else(of_module)?;
    (!follows_the_gpu(&package)).then(|| facts([("drifted", Some(package))]))
}

/// A message that names no package speaks of the one that raised it.
fn removed(hit: &Hit, python: Option<&Version>) -> Option<Facts> {
    let named = hit.values.get("other").map(|name| normalised(name)).filter(|name| name != "version");
    let raiser = || history::raiser(hit.excerpt.text.get(..hit.excerpt.end_of_failure)?).map(str::to_owned);
    let history = history::before_version(&named.or_else(raiser)?, &hit.values.get("gone")?.parse().ok()?)?;
    Some(facts_of(&history, &Choice::among(&history, None, "", python)?))
}

fn taken(model_type: &str, python: Option<&Version>) -> Option<Facts> {
    let module = module_of_model_type(model_type);
    let choice = Choice::among(&history::before(&module)?, Some(&Missing::Module(module)), "", python)?;
    let chosen = choice.release.as_ref().map(|release| release.version.to_string());
    Some(facts([("last", Some(choice.last().version.to_string())), ("chosen", chosen)]))
}

/// A program that fails in the same way.
fn import_line(missing: &Missing) -> Option<String> {
    match missing {
        Missing::Name { module, name } if !module.is_empty() => Some(format!("from {module} import {name}")),
        Missing::Module(module) => Some(format!("import {module}")),
        _ => None,
    }
}

/// A name of a well-known package whose releases the table lacks. A GPU package has signatures of its own.
fn untabled(missing: &Missing) -> Option<Facts> {
    let (Missing::Name { module, .. } | Missing::Module(module)) = missing else { return None };
    let top = module.split('.').next()?;
    let package = match provider_of(module) {
        Some(provider) => Some(provider.name.clone()).filter(|name| known::package(name).is_none())?,
        // A message about a missing top-level module is not about an installed package.
        None if matches!(missing, Missing::Module(_)) && top == module => return None,
        None => history::is_published(module).then(|| top.to_owned())?,
    };
    let is_whole = matches!(missing, Missing::Module(_)) && absent(module).is_some();
    (!is_whole && !history::covers(module)).then(|| {
        facts([
            ("drifted", Some(package)),
            ("lacked", Some(missing.to_string())),
            ("import_line", import_line(missing)),
            ("repository", provider_of(module).and_then(|provider| provider.git.clone())),
        ])
    })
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

/// What has changed, in words that follow the package's name.
fn account(missing: &Missing, history: &History, choice: &Choice) -> String {
    let (first, last) = (&choice.first().version, &choice.last().version);
    match (history.role, &choice.run.before, &choice.run.after) {
        (Role::Owner, Some(before), Some(after)) => {
            format!("lacks {missing}, which came after {before} and was gone by {after}")
        }
        (Role::Owner, None, Some(after)) => format!("lacks {missing}, which was gone by {after}"),
        (Role::Owner, ..) => format!("lacks {missing}, which is there from {first} on"),
        (Role::Superclass, _, Some(_)) => format!("needs {missing} from code that is written for {last} or older"),
        (Role::Superclass, ..) => format!("needs {missing} from code that is written for {first} or newer"),
        (Role::User, ..) => format!("uses {missing}, which is gone; from {first} on it does not"),
    }
}

/// What the cures need to name a release.
fn facts_of(history: &History, choice: &Choice) -> Facts {
    let next = choice.run.after.as_ref().zip(choice.release.as_ref());
    let ends_major = next.is_some_and(|(after, chosen)| after.release().first() != chosen.version.release().first());
    facts([
        ("drifted", Some(history.package().to_owned())),
        ("drifted_version", choice.installed.as_ref().map(ToString::to_string)),
        (IS_GUESS, history.is_guess.then(String::new)),
        ("is_torch", (history.package() == "torch" && choice.is_too_old).then(String::new)),
        ("first", choice.run.before.as_ref().map(|_| choice.first().version.to_string())),
        ("last", choice.run.after.as_ref().map(|_| choice.last().version.to_string())),
        ("chosen", choice.release.as_ref().map(|release| release.version.to_string())),
        ("pickled_under", choice.run.before.as_ref().filter(|_| history.may_be_pickled).map(ToString::to_string)),
        ("ends_major", ends_major.then(String::new)),
        ("other_release", choice.elsewhere.as_ref().map(|release| release.version.to_string())),
    ])
}

fn drifted(missing: &Missing, hit: &Hit, python: Option<&Version>) -> Option<Facts> {
    let (log, rest) = hit.excerpt.text.split_at_checked(hit.excerpt.end_of_failure)?;
    let Suspects { owner, user: of_user } = *hit.suspects.get_or_init(|| history::suspects(missing, log, rest));
    let history = owner.or(of_user)?;
    let choice = Choice::among(&history, Some(missing), &hit.excerpt.text, python)?;
    // A top-level module is missing because its package is not installed, unless an installed one has dropped it.
    if let Missing::Module(module) = missing
        && !module.contains('.')
        && history.role == Role::Owner
        && (choice.run.after.is_none() || provider_of(module).is_none_or(|it| it.name != history.package()))
    {
        return None;
    }
    let user = of_user.filter(|_| history.role != Role::User).and_then(|user| {
        let version = Choice::among(&user, Some(missing), "", python)?.release?.version;
        Some((user.package(), version)).filter(|(package, _)| !follows_the_gpu(package))
    });
    let of_the_name = facts([
        ("account", Some(account(missing, &history, &choice))),
        ("lacked", Some(missing.to_string())),
        ("import_line", import_line(missing).filter(|_| history.role == Role::Owner)),
        ("user", user.as_ref().map(|(package, _)| (*package).to_owned())),
        ("user_release", user.map(|(_, version)| version.to_string())),
        ("replacement", missing.path().as_deref().and_then(cudamend_port::replacement)),
    ]);
    Some(facts_of(&history, &choice).into_iter().chain(of_the_name).collect())
}

#[cfg(test)]
mod tests;
