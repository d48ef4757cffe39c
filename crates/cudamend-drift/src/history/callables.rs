//! Which way a package must move for a missing attribute or a call that does not fit: to where it offers that, or to
//! where it does not ask a subclass for it.

use cudamend_project::provider_of;

use super::namesakes::{Candidate, Kinship, Question, is_model, is_telling};
use super::scene::{Evidence, Scene};
use super::table::{
    ANY_KEYWORD, Entry, LEAST_HEIRS, Releases, TABLES, assignable, callable, is_private, layers_state, spelled,
    used_keyword,
};
use super::vocabulary::{packages_with, users_of, word_count};
use super::{History, RECENT, Role, covers};
use crate::Misfit;
use crate::missing::CONTAINER_METHODS;

/// Code is not taken to be written for a release from before this year only because a later one asks more of it.
const EARLIEST_CHANGE: i16 = 2021;

/// A class is not the one meant if another has more than this many times its users.
const FAR_LESS_USED: usize = 4;

const BUILT_IN_TYPES: [&str; 13] = [
    "NoneType",
    "bool",
    "bytes",
    "dict",
    "float",
    "function",
    "generator",
    "int",
    "list",
    "method",
    "module",
    "str",
    "tuple",
];

fn in_any(entries: &[Entry]) -> Releases {
    Releases(entries.iter().fold(0, |all, entry| all | entry.releases.0))
}

/// The releases that have what is missing.
fn having(candidate: &Candidate) -> Option<History> {
    // Any ancestor will do. Where any of several classes may be meant, it is likely one that has lost it.
    if candidate.kinship >= Kinship::Ancestor || candidate.kinship == Kinship::Relay {
        return Some(History::new(candidate.table(), in_any(&candidate.entries), Role::Owner));
    }
    let (removed, current): (Vec<Entry>, Vec<Entry>) = candidate.entries.iter().partition(|entry| entry.is_removed());
    let lost: Vec<_> = removed.iter().copied().filter(|entry| !entry.went_with_its_class()).collect();
    let alike = [lost, current, removed].into_iter().find(|entries| !entries.is_empty())?;
    // Inner classes take what the public one passes them, each for a while.
    let users = |entry: &Entry| entry.callable().map_or(0, |(owner, _)| users_of(&[&entry.table.package, owner]));
    let users: Vec<_> = alike.iter().map(users).collect();
    let most = *users.iter().max()?;
    let alike: Vec<_> =
        alike.iter().zip(users).filter(|(_, users)| users * FAR_LESS_USED >= most).map(|it| it.0).collect();
    let count = |release: usize| alike.iter().filter(|entry| entry.releases.contains(release)).count();
    let least = (0..Releases::MOST).map(count).max()?;
    let mut fitting = Releases::default();
    (0..Releases::MOST).filter(|release| count(*release) >= least).for_each(|release| fitting.insert(release));
    Some(History::new(candidate.table(), fitting, Role::Owner))
}

/// The releases that do not ask a subclass for something: those before it came, or else those after it went.
fn before_it_was_asked(candidate: &Candidate) -> Option<History> {
    let (table, askers) = (candidate.table(), &candidate.entries);
    // A few methods may have had a parameter of that name from the start, for a purpose of their own.
    let later: Vec<_> = askers.iter().filter(|it| !it.releases.contains(0)).copied().collect();
    let asking = in_any(if 2 * later.len() > askers.len() { &later } else { askers });
    let (releases, first) = (table.releases(), asking.runs().first()?.0);
    let is_recent =
        first.checked_sub(1).and_then(|last| releases.get(last)).is_some_and(|it| it.date.year() >= EARLIEST_CHANGE);
    let last = asking.last()?;
    let is_gone = last + 1 < releases.len();
    let fitting = if is_recent { Releases::before(first) } else { is_gone.then(|| Releases::after(last))? };
    Some(History::new(table, fitting, Role::Superclass))
}

/// The releases that require a parameter themselves, and so pass it to a subclass's method that does.
fn while_it_was_passed(candidate: &Candidate) -> Option<History> {
    let doing_without = in_any(&candidate.entries);
    let (first, _) = *doing_without.runs().last()?;
    match candidate.entries.iter().any(|entry| entry.is_removed()) {
        true => having(candidate),
        false => Some(History::new(candidate.table(), Releases::before(first), Role::Superclass)),
    }
}

pub fn of_member(class: &str, name: &str, scene: &Scene) -> Option<History> {
    // A compiled class comes with its module, which may be one of Python's own.
    if class.contains('.') && !covers(class) && provider_of(class).is_none() {
        return None;
    }
    // An enumeration's message gives only the member.
    let class = class.rsplit('.').next().filter(|class| !class.is_empty()).or_else(|| scene.holder_of(name));
    // Where a value of one of Python's own types stands in for an object, no class has changed. With no class at all,
    // only a constant is an enumeration's member rather than a key of the program's settings.
    if class.map_or(name.contains(char::is_lowercase), |class| BUILT_IN_TYPES.contains(&class)) {
        return None;
    }
    let of_entries = Question { class, function: None, word: name, scene }.answer(|candidate| {
        let is_current = candidate.entries.iter().any(|entry| !entry.is_removed());
        let is_packages_own =
            is_private(name) && is_current && (candidate.kinship == Kinship::Base || !scene.shows_the_caller());
        // A subclass that sets itself up lacks what the `forward` of its parent has come to read.
        let is_state = |entry: &Entry| entry.table.entry(entry.owner, &layers_state(name)).is_some();
        let is_heir = matches!(candidate.kinship, Kinship::Namesake | Kinship::Ancestor);
        let is_read_by_parent = is_heir && !scene.shows_the_caller() && candidate.entries.iter().any(is_state);
        if candidate.evidence == Evidence::Caller || is_packages_own || is_read_by_parent {
            before_it_was_asked(candidate)
        } else {
            let may_be_pickled = !scene.shows_the_caller() && candidate.entries.iter().any(is_state);
            having(candidate).map(|history| History { may_be_pickled, ..history })
        }
    });
    of_entries.or_else(|| before_it_was_returned(class.filter(|_| CONTAINER_METHODS.contains(&name))?))
}

pub fn of_setter(class: &str, name: &str, scene: &Scene) -> Option<History> {
    let class = Some(class).filter(|class| !class.is_empty());
    Question { class, function: None, word: &assignable(name), scene }.answer(having)
}

/// The releases before a package had a class whose objects it now returns, where it returned a dictionary or a tuple.
fn before_it_was_returned(class: &str) -> Option<History> {
    if is_model(class) || !is_telling(class) {
        return None;
    }
    // A class that other packages import is one that programs make themselves.
    let mut homes =
        TABLES.iter().filter_map(|table| table.class(class)).filter(|it| users_of(&[&it.table.package, class]) <= 1);
    homes.find_map(|entry| {
        let first = entry.releases.runs().first()?.0;
        let history =
            History { is_guess: true, ..History::new(entry.table, Releases::before(first), Role::Superclass) };
        (entry.table.releases().get(first.checked_sub(1)?)?.date >= RECENT).then_some(history)
    })
}

pub fn of_call(class: Option<&str>, function: &str, misfit: &Misfit, scene: &Scene) -> Option<History> {
    let of = |class, function, is_patch| of_function(class, function, is_patch, misfit, scene);
    class
        .and_then(|class| taking_any_keyword(class, function, misfit, scene))
        .or_else(|| of(class, function, false))
        .or_else(|| match function {
            // A named tuple takes its fields in `__new__` or a lambda, and Markdown drops the underscores of `__init__`.
            "__new__" | "init" => of(class, "__init__", false),
            "" => of(class, "__init__", false).or_else(|| of(None, "forward", false)),
            // Programs put functions of their own, such as `new_forward`, in place of a layer's.
            _ if function != "forward" && function.split('_').any(|word| word == "forward") => {
                of(None, "forward", true)
            }
            // Such a function may also have the name of the one that it replaces, after a word of its own.
            _ if class.is_none() => {
                let (_, replaced) = function.trim_start_matches('_').split_once('_')?;
                of(None, Some(replaced).filter(|it| word_count(it) > 2)?, true)
            }
            _ => None,
        })
}

/// The releases in which the very method has `**kwargs`, for a keyword that none of them has as a parameter.
fn taking_any_keyword(class: &str, method: &str, misfit: &Misfit, scene: &Scene) -> Option<History> {
    let (Misfit::Keyword(keyword), owner) = (misfit, callable(class, Some(method))) else { return None };
    let homes = || TABLES.iter().filter(|table| table.class(class).is_some());
    let shown = homes().find(|table| scene.evidence(table) > Evidence::None);
    let home = shown.or_else(|| homes().next().filter(|_| is_telling(class)));
    let entry = home?.entry(&owner, ANY_KEYWORD)?;
    // A keyword that only this package has was meant for another of its functions.
    let word = spelled(misfit);
    let is_own = packages_with(&word) == 1 && !entry.table.entries(&word).is_empty();
    if is_own || entry.table.entry(&owner, &word).is_some() {
        return None;
    }
    let history = entry.table.entry(&owner, &used_keyword(keyword)).unwrap_or(entry).history();
    // A mistyped keyword is likelier than code that has lain unchanged for years.
    let run = history.runs().pop()?;
    (run.after.is_none() || run.releases.last()?.date >= RECENT).then_some(History { is_guess: true, ..history })
}

fn of_function(class: Option<&str>, function: &str, is_patch: bool, misfit: &Misfit, scene: &Scene) -> Option<History> {
    let word = spelled(misfit);
    Question { class, function: Some(function), word: &word, scene }.answer(|candidate| {
        let (entries, kinship) = (&candidate.entries, candidate.kinship);
        let (_, method) = entries[0].callable()?;
        // Python names the class that defines a method, so another class than the table's has a method of its own.
        let is_overridden = is_patch || !matches!(kinship, Kinship::Same | Kinship::Unstated);
        // What only the package itself passes: a keyword that goes down through its layers, or a hook's new argument.
        let is_handed_down = function == "forward" && kinship == Kinship::Unstated && entries.len() >= LEAST_HEIRS;
        let is_hook = method.is_some() && (is_private(function) || matches!(misfit, Misfit::Positional(_)));
        // A private method may itself have gone since, and the parameter with it.
        let is_added = |entry: &Entry| !entry.is_removed() || (is_private(function) && !entry.releases.contains(0));
        let is_packages_own = (is_handed_down || is_hook) && entries.iter().any(is_added);
        let is_omitted = matches!(misfit, Misfit::Omitted(_));
        let is_constructor = ["__init__", "__new__"].contains(&function);
        let is_lost = entries.iter().any(|entry| entry.is_removed());
        match scene.shows_the_caller() {
            _ if kinship == Kinship::Relay => having(candidate),
            // The very method has lost it, so the package only hands on what the program passed.
            _ if kinship == Kinship::Same && is_lost && !is_patch => having(candidate),
            // Any layer of any program may be meant.
            _ if is_handed_down && matches!(misfit, Misfit::Positional(_)) && candidate.evidence < Evidence::Caller => {
                None
            }
            _ if is_constructor && kinship == Kinship::Unrelated => None,
            _ if is_omitted && is_overridden && method.is_some() && !is_constructor => while_it_was_passed(candidate),
            _ if is_constructor || is_omitted => having(candidate),
            _ if candidate.evidence == Evidence::Caller && (method.is_some() || is_overridden) => {
                before_it_was_asked(candidate)
            }
            _ if is_handed_down && is_packages_own && !scene.shows_keyword(&word) => before_it_was_asked(candidate),
            true if is_overridden => None,
            false if is_overridden || is_packages_own => before_it_was_asked(candidate),
            _ => having(candidate),
        }
    })
}
