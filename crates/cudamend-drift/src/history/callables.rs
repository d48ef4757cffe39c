//! Which way a package must move for a missing attribute or a call that does not fit: to where it offers that, or to
//! where it does not ask a subclass for it.

use super::namesakes::{Candidate, EARLIEST_CHANGE, Evidence, Kinship, Question};
use super::scene::Scene;
use super::table::{LEAST_HEIRS, Releases, is_private, spelled};
use super::{History, Role};
use crate::Misfit;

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

/// The releases that have what is missing.
fn having(best: &Candidate, peers: &[Candidate]) -> History {
    let alike = || peers.iter().filter(|peer| peer.entry.is_removed() == best.entry.is_removed());
    let count = |release: usize| alike().filter(|peer| peer.entry.releases.contains(release)).count();
    // Any ancestor will do. Where any of several classes may be meant, most of them should have it.
    let least = if best.kinship == Kinship::Unstated { (0..Releases::MOST).map(count).max().unwrap_or(1) } else { 1 };
    let mut fitting = Releases::default();
    (0..Releases::MOST).filter(|release| count(*release) >= least).for_each(|release| fitting.insert(release));
    History::new(best.entry.table, fitting, Role::Owner)
}

/// The releases that do not ask a subclass for something: those before it came, or else those after it went.
fn before_it_was_asked(askers: &[Candidate]) -> Option<History> {
    let table = askers.first()?.entry.table;
    // A few methods may have had a parameter of that name from the start, for a purpose of their own.
    let later: Vec<_> = askers.iter().filter(|it| !it.entry.releases.contains(0)).copied().collect();
    let askers = if 2 * later.len() > askers.len() { &later } else { askers };
    let asking = Releases(askers.iter().fold(0, |all, it| all | it.entry.releases.0));
    let (releases, first) = (table.releases(), asking.runs().first()?.0);
    let is_recent =
        first.checked_sub(1).and_then(|last| releases.get(last)).is_some_and(|it| it.date.year() >= EARLIEST_CHANGE);
    let last = asking.last()?;
    let is_gone = last + 1 < releases.len();
    let fitting = if is_recent { Releases::before(first) } else { is_gone.then(|| Releases::after(last))? };
    Some(History::new(table, fitting, Role::Superclass))
}

pub fn of_member(class: &str, name: &str, scene: &Scene) -> Option<History> {
    // An enumeration's message gives only the member.
    let class = class.rsplit('.').next().filter(|class| !class.is_empty()).or_else(|| scene.holder_of(name));
    // Where a value of one of Python's own types stands in for an object, no class has changed. With no class at all,
    // only a constant is an enumeration's member rather than a key of the program's settings.
    if class.map_or(name.contains(char::is_lowercase), |class| BUILT_IN_TYPES.contains(&class)) {
        return None;
    }
    Question { class, function: None, word: name, scene }.answer(|best, peers| {
        let is_packages_own = is_private(name) && !best.entry.is_removed() && !scene.shows_the_caller();
        if best.evidence == Evidence::Caller || is_packages_own {
            before_it_was_asked(peers)
        } else {
            Some(having(best, peers))
        }
    })
}

pub fn of_call(class: Option<&str>, function: &str, misfit: &Misfit, scene: &Scene) -> Option<History> {
    let of = |class, function, is_patch| of_function(class, function, is_patch, misfit, scene);
    of(class, function, false).or_else(|| match function {
        // A named tuple takes its fields in `__new__`, and Markdown takes the underscores of `__init__` for emphasis.
        "__new__" | "init" => of(class, "__init__", false),
        // Programs put functions of their own, such as `new_forward`, in place of a layer's.
        _ if function != "forward" && function.split('_').any(|word| word == "forward") => of(None, "forward", true),
        _ => None,
    })
}

fn of_function(class: Option<&str>, function: &str, is_patch: bool, misfit: &Misfit, scene: &Scene) -> Option<History> {
    Question { class, function: Some(function), word: &spelled(misfit), scene }.answer(|best, peers| {
        let is_method = best.entry.callable()?.1.is_some();
        // Python names the class that defines a method, so another class than the table's has a method of its own.
        let is_overridden = is_patch || !matches!(best.kinship, Kinship::Same | Kinship::Unstated);
        // What only the package itself passes: a keyword that goes down through its layers, or a hook's new argument.
        let is_handed_down = function == "forward" && best.kinship == Kinship::Unstated && peers.len() >= LEAST_HEIRS;
        let is_hook = is_method && (is_private(function) || matches!(misfit, Misfit::Positional(_)));
        let is_packages_own = (is_handed_down || is_hook) && peers.iter().any(|peer| !peer.entry.is_removed());
        match scene.shows_the_caller() {
            // The very method has lost it, so the package only hands on what the program passed.
            _ if best.kinship == Kinship::Same && best.entry.is_removed() && !is_patch => Some(having(best, peers)),
            _ if ["__init__", "__new__"].contains(&function) || matches!(misfit, Misfit::Omitted(_)) => {
                Some(having(best, peers))
            }
            _ if best.evidence == Evidence::Caller && (is_method || is_overridden) => before_it_was_asked(peers),
            true if is_overridden => None,
            false if is_overridden || is_packages_own => before_it_was_asked(peers),
            _ => Some(having(best, peers)),
        }
    })
}
