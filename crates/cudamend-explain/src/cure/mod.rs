//! Finds the cure for a cause, and writes it out for the situation that the log shows.

pub mod book;
mod elsewhere;
mod script;
mod versions;

use cudamend_core::{Os, Remedy, Version};
use cudamend_diagnosis::action::Action;

use self::book::{BOOK, Chapter, Cure, Way};
use self::script::Script;
use crate::pattern::Pattern;
use crate::situation::Situation;
use crate::text::Excerpt;
use crate::wording::Known;

/// A longer remedy is a list of all cures, so the ways that would pass this are left out.
const LONGEST_REMEDY: usize = 1100;

/// One way out, ready to be shown.
#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub text: String,
    /// Each can be pasted as it is.
    pub lines: Vec<String>,
    pub notes: Vec<String>,
    /// What the lines do, where that is only to change packages, so that `fix` can do the same under its journal.
    pub action: Option<Action>,
    needs_other_python: bool,
}

impl Advice {
    fn length(&self) -> usize {
        [&self.text].into_iter().chain(&self.lines).chain(&self.notes).map(|text| text.len() + 2).sum()
    }

    /// The words before its lines.
    pub fn heading(&self) -> String {
        format!("{}{}", self.text, if self.lines.is_empty() { "" } else { ":" })
    }

    /// All of it as one sentence.
    pub fn inline(&self) -> String {
        let lines: Vec<_> = self.lines.iter().map(|line| format!(" `{line}`")).collect();
        let notes: String = self.notes.iter().map(|note| format!(" ({note})")).collect();
        format!("{}{}{notes}", self.heading(), lines.join(", then"))
    }
}

pub struct Prescription {
    pub cure: &'static Cure,
    /// The best first; the others are alternatives.
    pub ways: Vec<Advice>,
}

impl Prescription {
    pub fn write_into(&self, remedy: &mut Remedy) {
        for (index, way) in self.ways.iter().enumerate() {
            if index == 0 {
                remedy.summary = way.text.clone();
                remedy.needs_root = way.lines.iter().any(|line| line.starts_with("sudo "));
            } else {
                remedy.steps.push(format!("or {}", way.heading()));
            }
            remedy.steps.extend(way.lines.iter().chain(&way.notes).cloned());
        }
        if self.cure.by_hand {
            remedy.command.clear();
        }
    }
}

pub struct Case<'a> {
    pub kind: &'a str,
    /// The package that the message itself blames.
    pub package: Option<&'a str>,
    pub excerpt: &'a Excerpt,
    pub situation: &'a Situation,
}

impl Case<'_> {
    pub fn prescribe(&self, known: &Known) -> Option<Prescription> {
        let flags = self.situation.clues.iter().filter(|clue| known.value(clue).is_none());
        let known = known.with(flags.map(|clue| (clue.to_string(), String::new())).chain(self.situation.facts()));
        let mut packages: Vec<_> =
            BOOK.of_packages.iter().filter_map(|chapter| Some((self.distance(chapter)?, chapter))).collect();
        packages.sort_by_key(|&(distance, _)| distance);
        let chapters = [&BOOK.overriding].into_iter().chain(packages.into_iter().map(|(_, chapter)| chapter));
        chapters.chain(&BOOK.general).flat_map(|chapter| &chapter.cures).find_map(|cure| self.apply(cure, &known))
    }

    /// How far from the failure a package last shows. In a traceback, the innermost package is the nearest.
    fn distance(&self, chapter: &Chapter) -> Option<usize> {
        chapter.cures.iter().find(|cure| self.is_of_kind(cure))?;
        let (signs, Excerpt { text, end_of_failure }) = (chapter.signs.as_ref()?.regex(), self.excerpt);
        // A module's name such as `_C` does not say whose it is.
        match self.package {
            Some(package) if package == chapter.package || signs.is_match(package.as_bytes()) => return Some(0),
            Some(package) if !package.starts_with('_') => return None,
            _ => {}
        }
        let distance = |at: usize| if at < *end_of_failure { end_of_failure - at } else { at };
        signs.find_iter(text.as_bytes()).map(|sign| distance(sign.start())).min()
    }

    fn is_of_kind(&self, cure: &Cure) -> bool {
        cure.kinds.iter().any(|kind| kind == self.kind)
    }

    fn apply(&self, cure: &'static Cure, known: &Known) -> Option<Prescription> {
        if !self.is_of_kind(cure) {
            return None;
        }
        let known = match &cure.near {
            Some(pattern) => known.with(pattern.values(&self.excerpt.text)?),
            None => known.clone(),
        };
        let mut ways = Vec::new();
        if self.holds(&cure.conditions, &known) {
            self.gather(&cure.ways, &known, &mut ways);
        }
        // An edit is less work than a new environment. A search in the old one would not find that release.
        if ways.iter().any(|way| way.needs_other_python) {
            let is_search = |way: &Advice| way.lines.iter().any(|line| line.starts_with("cudamend fix "));
            ways.sort_by_key(|way| (is_search(way), way.needs_other_python));
        }
        let mut length = 0;
        ways.retain(|way| {
            let fits = length == 0 || length + way.length() <= LONGEST_REMEDY;
            length += if fits { way.length() } else { 0 };
            fits
        });
        (!ways.is_empty()).then_some(Prescription { cure, ways })
    }

    fn gather(&self, ways: &[Way], known: &Known, found: &mut Vec<Advice>) {
        let before = found.len();
        for way in ways {
            let is_for_another_system = way.on.zip(self.situation.os).is_some_and(|(on, os)| on != os);
            if is_for_another_system || (way.otherwise && found.len() > before) || !self.holds(&way.conditions, known) {
                continue;
            }
            if let Some(name) = &way.shared {
                let values = way.with.iter().filter_map(|(name, value)| Some((name.clone(), known.fill(value)?)));
                self.gather(BOOK.shared(name), &known.with(values.filter(|(_, value)| !value.is_empty())), found);
            } else if let Some(mut advice) = self.write(way, known) {
                advice.notes.retain(|note| found.iter().all(|earlier| !earlier.notes.contains(note)));
                if advice.lines.is_empty() || found.iter().all(|earlier| earlier.lines != advice.lines) {
                    found.push(advice);
                }
            }
        }
    }

    fn write(&self, way: &Way, known: &Known) -> Option<Advice> {
        let os = self.situation.os.or(way.on);
        let known = Known { os: os.unwrap_or(known.os), ..known.clone() };
        let system = way.on.filter(|_| self.situation.os.is_none());
        let system = system.map_or("", |os: Os| os.pick("on Linux, ", "on Windows, "));
        let text = format!("{system}{}", known.fill(&way.say)?);
        let mut advice = Script::new(self.situation, os, &known, &self.excerpt.text).write(text, &way.run)?;
        advice.notes.extend(known.fill(&way.note).filter(|note| !note.is_empty()));
        Some(advice)
    }

    fn holds(&self, conditions: &[String], known: &Known) -> bool {
        conditions.iter().all(|condition| match condition.strip_prefix('!') {
            Some(denied) => !self.is_true(denied, known),
            None => self.is_true(condition, known),
        })
    }

    /// `name` (it is known), `name=pattern`, `name<version` or `name>=version`.
    fn is_true(&self, condition: &str, known: &Known) -> bool {
        let Some(at) = condition.find(['=', '<', '>']) else {
            return known.value(condition).is_some();
        };
        let Some((value, test)) = known.value(&condition[..at]).zip(known.fill(&condition[at..])) else { return false };
        match test.strip_prefix('=') {
            Some(pattern) => Pattern::whole(pattern).regex().is_match(value.as_bytes()),
            None => Version::leading(&value)
                .zip(Version::leading(test.trim_start_matches(['<', '>', '='])))
                .is_some_and(|(value, limit)| (value < limit) == test.starts_with('<')),
        }
    }
}
