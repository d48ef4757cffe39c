//! Weighs the packages that a message may be about.
//!
//! Many packages have a `Config` or a `forward`, and so do programs. Each sign counts as so many bits of evidence. A
//! name counts by its rarity among the packages. The weight of each group of signs comes from a logistic regression
//! on model-labelled reports, of drift and of programs' own errors. Within a group, some were adjusted by hand.

use super::namesakes::{COMMON_METHODS, Candidate, Kinship, Question};
use super::scene::Evidence;
use super::table::{TABLES, assigned};
use super::vocabulary::{rarity, users_of};
use super::{History, RECENT, Role};
use crate::missing::CONTAINER_METHODS;

/// Below this, an error is more often the program's own.
const BELIEVED: f32 = 8.5;
/// Below this, a package is named as a guess.
const LIKELY: f32 = 11.5;
/// Nearly every log shows the first two packages, so that says little of them.
const UBIQUITOUS: usize = 2;

fn weight_of_relation(candidate: &Candidate) -> f32 {
    let of_kinship = match candidate.kinship {
        // Programs have plain functions of the same names as packages more often than they have such methods.
        Kinship::Same if candidate.is_plain_function() => 1.5,
        Kinship::Same => 3.0,
        Kinship::Relay | Kinship::Unstated => 2.0,
        Kinship::Ancestor | Kinship::Namesake => 0.75,
        Kinship::Base | Kinship::Unrelated => 0.0,
        Kinship::Alike => -0.5,
    };
    let of_home = if candidate.is_home { 1.75 } else { 0.0 };
    of_kinship + of_home + (candidate.entries.len() as f32).log2() / 4.0
}

/// Use falls steeply among the first few dozen packages, and slowly after them.
fn weight_of_package(rank: usize) -> f32 {
    let rank = rank as f32;
    (3.0 - 0.5 * (rank + 1.0).log2()).max(0.5 - rank / TABLES.len() as f32)
}

/// A package is more often too new than too old.
fn weight_of_move(candidate: &Candidate, history: &History) -> Option<f32> {
    let run = history.runs().pop()?;
    let goes_back = run.after.is_some();
    let nearest = if goes_back { run.releases.last() } else { run.releases.first() }?;
    let of_direction = match history.role {
        // The very class has lost it.
        Role::Owner if goes_back && candidate.kinship >= Kinship::Ancestor => 1.5,
        Role::Owner if !goes_back => 0.0,
        _ => 0.5,
    };
    // Old code is run for many years, but an old release does not stay installed as long.
    let years = f32::from((RECENT.year() - nearest.date.year()).max(0));
    Some(of_direction - years / 8.0 - if goes_back { 0.0 } else { (years - 2.0).max(0.0) * 2.0 })
}

impl Question<'_> {
    /// How unlikely a program is to share the message's names with the package by chance.
    fn weight_of_names(&self, candidate: &Candidate) -> f32 {
        let of_function = self.function.filter(|function| !COMMON_METHODS.contains(function));
        let of_function = of_function.filter(|_| candidate.kinship != Kinship::Relay).map_or(0.0, rarity);
        let of_class = match candidate.kinship {
            Kinship::Same | Kinship::Namesake => {
                candidate.owners().filter(|class| Some(*class) != self.function).map(rarity).fold(0.0, f32::max)
            }
            Kinship::Ancestor => self.class.map_or(0.0, rarity),
            _ => 0.0,
        };
        // Programs more often get an attribute or the number of arguments wrong by themselves than a keyword.
        let of_word = match self.word {
            keyword if keyword.ends_with('=') => rarity(keyword),
            count if count.ends_with(['#', '!']) => -1.5,
            method if CONTAINER_METHODS.contains(&method) => rarity(method) + 1.0,
            word => match assigned(word) {
                // The message shows that the class has the property.
                Some(property) if candidate.kinship == Kinship::Same => rarity(property),
                property => rarity(property.unwrap_or(word)) - 1.75,
            },
        };
        // A class and its members are named after each other, and programs copy classes whole.
        of_word + of_function + of_class / 2.0
    }

    fn weight_of_log(&self, candidate: &Candidate) -> f32 {
        let is_anothers_call = self.scene.shows_the_caller() || self.scene.caller().is_some();
        let of_name = if candidate.rank < UBIQUITOUS { 2.25 } else { 6.0 };
        match candidate.evidence {
            // Only the package itself can have asked this of a class that it has nothing to do with.
            Evidence::Caller if candidate.kinship == Kinship::Unrelated => of_name + 2.75,
            Evidence::Caller => of_name,
            Evidence::Named if is_anothers_call => of_name - 1.0,
            Evidence::Named => of_name,
            Evidence::None if is_anothers_call => -1.0,
            Evidence::None => 0.0,
        }
    }

    /// Programs use what other packages use. A call that many of those once made is one that old programs make.
    fn weight_of_use(&self, candidate: &Candidate, history: &History) -> f32 {
        let package = &candidate.table().package;
        let callers = candidate.owners().map(|owner| users_of(&[package, owner, self.word])).max().unwrap_or(0);
        match history.role {
            _ if candidate.owners().all(|owner| users_of(&[package, owner]) == 0) => -1.25,
            Role::Owner => (callers as f32 + 1.0).log2() * 0.55,
            Role::Superclass | Role::User => 0.0,
        }
    }

    fn weight(&self, candidate: &Candidate, history: &History) -> Option<f32> {
        let of_candidate = weight_of_relation(candidate) + weight_of_package(candidate.rank);
        let of_history = weight_of_move(candidate, history)? + self.weight_of_use(candidate, history);
        Some(self.weight_of_names(candidate) + self.weight_of_log(candidate) + of_candidate + of_history)
    }

    /// The likeliest of the histories that `read` makes of the candidates.
    pub fn answer(&self, read: impl Fn(&Candidate) -> Option<History>) -> Option<History> {
        let weigh = |candidate: Candidate| {
            let history = read(&candidate)?;
            Some((self.weight(&candidate, &history)?, history, candidate.kinship))
        };
        let mut weighed: Vec<_> = self.candidates().into_iter().filter_map(weigh).collect();
        // The sort is stable, and the tables are in the order of use.
        weighed.sort_by(|(one, ..), (other, ..)| other.total_cmp(one));
        let &(weight, best, _) = weighed.first()?;
        // A class that has come to take what its ancestor passes has only followed that ancestor's package.
        let is_followed = |&&(weight, history, kinship): &&(f32, History, Kinship)| {
            [best.role, history.role] == [Role::Superclass; 2] && kinship == Kinship::Ancestor && weight >= BELIEVED
        };
        let history = weighed.iter().find(is_followed).map_or(best, |(_, history, _)| *history);
        (weight >= BELIEVED).then_some(History { is_guess: weight < LIKELY, ..history })
    }
}
