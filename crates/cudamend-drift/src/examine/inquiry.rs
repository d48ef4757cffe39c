//! The examination of one failure: who lacks what, who asked for it, and which releases would agree.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use cudamend_core::requirement::{normalised, parse_requirement, range_of};
use cudamend_core::{Host, distinct};
use cudamend_project::{Parts, Project, Provider, date_of, entry_files, provider_of};
use jiff::Timestamp;
use pep508_rs::Requirement;
use regex::Regex;

use super::{Basis, Examiner, Move};
use crate::known::{follows_the_gpu, last_python_with};
use crate::python::{Presence, Reader};
use crate::releases::{Release, WheelFiles, first_passing, releases};
use crate::sought::{Sought, owners};
use crate::traceback::pattern;
use crate::{Cause, Failure, Frame, Installed, InstalledPackage, Missing};

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Older,
    Newer,
}

pub struct Inquiry<'a> {
    examiner: &'a Examiner<'a>,
    installed: &'a Installed<'a>,
    failure: &'a Failure,
    /// Without those of the standard library.
    frames: Vec<&'a Frame>,
    pub moves: Vec<Move>,
}

static STATED_REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?:pip3? install (?:-[-A-Za-z]+ )*['"]?([A-Za-z][A-Za-z0-9_.-]*[A-Za-z0-9](?:[<>=]=?[0-9][0-9.]*[0-9])?)|([A-Za-z][A-Za-z0-9_-]*(?:,?[<>=!]=?[0-9][0-9.]*[0-9])+) is required)"#,
    )
});

impl<'a> Inquiry<'a> {
    pub fn new(examiner: &'a Examiner, installed: &'a Installed, failure: &'a Failure) -> Self {
        let mut frames: Vec<_> = failure.frames().into_iter().filter(|it| !installed.is_standard(&it.file)).collect();
        // A `__getattr__`, such as that of torch's modules, only reports what the frame before it asked for.
        if frames.len() > 1 && Missing::of(failure.root()).is_some() {
            frames.pop_if(|frame| {
                frame.code.starts_with("raise AttributeError") || frame.code.contains(".__getattribute__(")
            });
        }
        Self { examiner, installed, failure, frames, moves: Vec::new() }
    }

    /// Gathers the moves, and gives the cause to name if none of them helps.
    pub fn run(&mut self) -> io::Result<Cause> {
        let foreign_site = |frame: &&Frame| {
            let site = Path::new(&frame.file)
                .ancestors()
                .find(|it| it.ends_with("site-packages") || it.ends_with("dist-packages"))?;
            self.installed.in_site(frame.file.as_ref()).is_none().then(|| site.display().to_string())
        };
        let is_ours = self.frames.iter().any(|frame| self.installed.in_site(frame.file.as_ref()).is_some());
        if let Some(site) = self.frames.iter().find_map(foreign_site).filter(|_| !is_ours) {
            return Ok(Cause::OtherEnvironment(site));
        }
        let missing = self.failure.chain().iter().find_map(Missing::of);
        self.as_stated();
        let cause = match &missing {
            Some(Missing::Module(module)) if !self.installed.has_part_of(module) => self.provide(module)?,
            Some(missing) => self.find(missing)?,
            None => None,
        };
        if let Some(cause) = cause {
            return Ok(cause);
        }
        // An error about a value at run time is the data's or the caller's, whichever release raises it.
        let is_about_an_interface =
            ["TypeError", "AttributeError", "ImportError", "KeyError"].contains(&self.failure.root().class.as_str());
        let is_in_import = self.frames.iter().any(|frame| frame.is_module_body && self.owner(frame).is_some());
        if is_about_an_interface || is_in_import {
            self.by_dates()?;
        }
        if is_in_import && missing.is_none() {
            self.next_release()?;
        }
        let is_users = |frame: &&&Frame| self.owner(frame).is_none_or(|package| package.folder.is_some());
        let is_drift = self.moves.iter().any(|it| it.basis == Basis::Shown);
        // A compiled module names its source by a path that no longer exists.
        let is_compiled = |frame: &&&Frame| frame.file.ends_with(".pyx") || frame.file.ends_with(".pxd");
        let own = self.frames.iter().rfind(|frame| !is_compiled(frame)).filter(is_users).filter(|_| !is_drift);
        Ok(own.map_or(Cause::Unknown, |frame| Cause::OwnCode(format!("{}:{}", frame.file, frame.line))))
    }

    fn owner(&self, frame: &Frame) -> Option<&'a InstalledPackage> {
        self.installed.owner_of_file(frame.file.as_ref())
    }

    fn releases(&self, package: &str) -> io::Result<Rc<[Release]>> {
        if let Some(known) = self.examiner.releases.borrow().get(package) {
            return Ok(Rc::clone(known));
        }
        let platform = self.examiner.host.platform();
        let wheels = self.examiner.index()?.wheels(package).map_err(io::Error::other)?;
        let all: Rc<[_]> = releases(&wheels, platform, Some(self.installed.python())).into();
        self.examiner.releases.borrow_mut().insert(package.to_owned(), Rc::clone(&all));
        Ok(all)
    }

    /// When a package was released, or last worked on. One with only a source archive has no date here.
    fn date(&self, package: &InstalledPackage) -> io::Result<Option<Timestamp>> {
        let worked_on = |folder: &Path| {
            let project = Project::read(folder, entry_files(folder).first()?, &Parts::default()).ok()?;
            Some(date_of(&project).at)
        };
        Ok(match &package.folder {
            Some(folder) => worked_on(folder),
            None if package.is_from_index => {
                self.releases(&package.name)?.iter().find(|it| it.version == package.version).and_then(|it| it.date)
            }
            None => None,
        })
    }

    fn first_where<'r>(
        &self,
        candidates: &[&'r Release],
        hint: Option<usize>,
        test: &dyn Fn(&Reader) -> bool,
    ) -> io::Result<Option<&'r Release>> {
        let found = first_passing(candidates.len(), hint, |at| {
            let files = WheelFiles::open(self.examiner.index()?, candidates[at])?;
            let reader = Reader::new(&files);
            reader.checked(test(&reader))
        })?;
        Ok(found.map(|at| candidates[at]))
    }

    /// Adds the move to the nearest release in one direction that passes a test.
    fn nearest(
        &mut self,
        package: &InstalledPackage,
        direction: Direction,
        likely_at: Option<Timestamp>,
        test: &dyn Fn(&Reader) -> bool,
        reason: &dyn Fn(&Release) -> String,
    ) -> io::Result<bool> {
        let all = self.releases(&package.name)?;
        let candidates: Vec<_> = match direction {
            Direction::Older => all.iter().rev().filter(|it| it.version < package.version).collect(),
            Direction::Newer => all.iter().filter(|it| it.version > package.version).collect(),
        };
        let current = likely_at.and_then(|date| current_at(&all, date));
        let hint = candidates.iter().position(|it| current.is_some_and(|current| current.version == it.version));
        let Some(release) = self.first_where(&candidates, hint, test)? else { return Ok(false) };
        let limit =
            format!("{}{}{}", package.name, if direction == Direction::Older { "<=" } else { ">=" }, release.version);
        let days =
            self.date(package)?.zip(release.date).map(|(own, its)| own.duration_until(its).as_hours().abs() / 24);
        self.moves.extend(Move::new(&[limit], reason(release), Basis::Shown).map(|it| Move { days, ..it }));
        Ok(true)
    }

    /// The innermost frame outside a package, which is the one that asked it for something.
    fn caller_of(&self, package: Option<&InstalledPackage>) -> Option<(&'a Frame, Option<&'a InstalledPackage>)> {
        let mut owned = self.frames.iter().rev().map(|frame| (*frame, self.owner(frame)));
        owned.find(|(_, owner)| owner.zip(package).is_none_or(|(owner, package)| owner.name != package.name))
    }

    fn find(&mut self, missing: &Missing) -> io::Result<Option<Cause>> {
        if let Missing::Name { module, .. } = missing
            && self.installed.is_standard_module(module)
        {
            self.move_caller(missing, None, Direction::Newer)?;
            return Ok(Some(Cause::Python(missing.to_string())));
        }
        let owners = owners(self.installed, missing, &self.frames);
        for (package, sought) in owners.iter().filter(|(package, _)| package.is_from_index) {
            if self.move_owner(missing, package, sought)? {
                break;
            }
        }
        Ok(None)
    }

    /// Whether a release has what is sought.
    fn move_owner(&mut self, missing: &Missing, package: &InstalledPackage, sought: &Sought) -> io::Result<bool> {
        // The installed release lacks it, so whatever its sources show is not enough in another.
        let own = Reader::new(self.installed);
        let not_enough = sought.presence(&own).max(Presence::Unknown);
        if not_enough == Presence::Defined {
            return Ok(false);
        }
        let strings_tell = !sought.is_in_compiled_code(&own);
        let has_it = |reader: &Reader| {
            sought.presence(reader) > not_enough
                || (strings_tell && sought.is_undescribed(reader) && sought.is_in_compiled_code(reader))
        };
        let caller = self.caller_of(Some(package)).and_then(|(_, caller)| caller);
        let written = caller.map(|caller| self.date(caller)).transpose()?.flatten();
        let is_caller_newer = written.zip(self.date(package)?).is_some_and(|(written, released)| written > released);
        let mut directions = [Direction::Older, Direction::Newer];
        directions.rotate_left(usize::from(is_caller_newer));
        let user = caller.map_or("the program".to_owned(), ToString::to_string);
        let mut is_found = false;
        for direction in directions {
            let end = if direction == Direction::Older { "last" } else { "first" };
            let reason = |it: &Release| {
                format!("{package} lacks {missing}, which {user} uses; {} is the {end} with it", it.version)
            };
            if self.nearest(package, direction, written, &has_it, &reason)? {
                let opposite = if direction == Direction::Older { Direction::Newer } else { Direction::Older };
                self.move_caller(missing, Some(package), opposite)?;
                is_found = true;
            }
            // The caller's date has told which way to go.
            if is_found && written.is_some() {
                break;
            }
        }
        // The releases that have it may lack a wheel for this Python.
        if !is_found {
            self.move_caller(missing, Some(package), Direction::Newer)?;
        }
        Ok(is_found)
    }

    /// Adds the nearest release of the caller whose file no longer asks for what is missing.
    fn move_caller(
        &mut self,
        missing: &Missing,
        owner: Option<&InstalledPackage>,
        direction: Direction,
    ) -> io::Result<()> {
        let Some((frame, Some(caller))) = self.caller_of(owner) else { return Ok(()) };
        let Some(path) = self.installed.in_site(frame.file.as_ref()).filter(|_| caller.is_from_index) else {
            return Ok(());
        };
        // What the standard library drops often lives on elsewhere under the same name, so there the whole line counts.
        let sign = missing.word().filter(|_| owner.is_some()).or(frame.code.lines().next()).unwrap_or_default();
        let is_word = |text: &str, at: usize| {
            let is_part = |it: char| it.is_alphanumeric() || it == '_';
            !text[..at].ends_with(is_part) && !text[at + sign.len()..].starts_with(is_part)
        };
        let asks = |text: &str| text.match_indices(sign).any(|(at, _)| is_word(text, at));
        if sign.is_empty() || !asks(&self.installed.text(&frame.file)) {
            return Ok(());
        }
        let likely_at = owner.map(|owner| self.date(owner)).transpose()?.flatten();
        let reason =
            |it: &Release| format!("{caller} uses {missing}, which is not there; in {}, {path} does not", it.version);
        self.nearest(
            caller,
            direction,
            likely_at,
            &|reader| reader.source(&path).is_some_and(|text| !asks(&text)),
            &reason,
        )
        .map(drop)
    }

    /// A package that a module is known to come from: by the curated table, or by the importer's own metadata.
    fn provider(&self, module: &str) -> Option<Provider> {
        let importer = self.caller_of(None).and_then(|(_, package)| package);
        let declared = importer.map(|package| self.installed.declared(package)).unwrap_or_default();
        let named = declared.iter().map(|it| it.name.to_string()).find(|name| *name == normalised(module));
        provider_of(module).cloned().or(named.map(|name| Provider { name, git: None }))
    }

    /// Deals with a module of which no part is installed.
    fn provide(&mut self, module: &str) -> io::Result<Option<Cause>> {
        let missing = Missing::Module(module.to_owned());
        let Some(Provider { name, git }) = self.provider(module) else {
            if !self.installed.is_standard_module(module) && last_python_with(module).is_none() {
                return Ok(Some(Cause::UnknownModule(module.to_owned())));
            }
            self.move_caller(&missing, None, Direction::Newer)?;
            return Ok(Some(Cause::Python(missing.to_string())));
        };
        match self.installed.get(&name) {
            Some(package) => drop(self.move_owner(&missing, package, &Sought::Module(module.to_owned()))?),
            None => {
                let reason = format!("the program imports `{module}`, which the package {name} provides");
                let rest =
                    git.map_or_else(|| self.last_with(&name, module).unwrap_or_default(), |git| format!(" @ {git}"));
                self.moves.extend(Move::new(&[format!("{name}{rest}")], reason, Basis::Shown));
            }
        }
        Ok(Some(Cause::Unknown))
    }

    /// The upper limit for a package whose newest release no longer has a module.
    fn last_with(&self, package: &str, module: &str) -> Option<String> {
        let all = self.releases(package).ok()?;
        let newest_first: Vec<_> = all.iter().rev().collect();
        let found =
            self.first_where(&newest_first, None, &|reader| reader.module(module) == Presence::Defined).ok()??;
        (found.version != newest_first[0].version).then(|| format!("<={}", found.version))
    }

    /// Adds what a package's own message asks for, if that is installed, declared by it, or in the curated table.
    fn as_stated(&mut self) {
        let Some(raiser) = self.frames.last().and_then(|frame| self.owner(frame)) else { return };
        let stated = self.failure.chain().iter().flat_map(|it| STATED_REQUIREMENT.captures_iter(&it.message));
        let is_wanted = |requirement: &Requirement| match self.installed.get(requirement.name.as_ref()) {
            Some(package) => !range_of(requirement).contains(&package.version),
            None => {
                let name = requirement.name.as_ref();
                self.installed.declared(raiser).iter().any(|it| it.name == requirement.name)
                    || provider_of(&name.replace('-', "_")).is_some_and(|it| it.name == name && it.git.is_none())
            }
        };
        let stated = stated.filter_map(|found| parse_requirement(found.get(1).or(found.get(2))?.as_str()));
        let wanted = distinct(stated.filter(is_wanted).map(|it| it.to_string())).into_iter();
        let moves = wanted
            .filter_map(|it| Move::new(std::slice::from_ref(&it), format!("{raiser} asks for {it}"), Basis::Shown));
        self.moves.extend(moves.collect::<Vec<_>>());
    }

    /// The limit that takes a package back to a date, if it is newer than that.
    fn limit_at(&self, package: &InstalledPackage, date: Timestamp) -> io::Result<Option<String>> {
        // certifi holds the trusted certificates, which must be today's.
        if !package.is_from_index || package.name == "certifi" {
            return Ok(None);
        }
        let all = self.releases(&package.name)?;
        let then = current_at(&all, date).filter(|then| then.version < package.version);
        Ok(then.map(|then| format!("{}<={}", package.name, then.version)))
    }

    /// Adds the moves back to what the callers in the traceback were written against, the innermost first.
    fn by_dates(&mut self) -> io::Result<()> {
        let mut chain: Vec<_> = self.frames.iter().rev().filter_map(|frame| self.owner(frame)).collect();
        chain.dedup_by_key(|package| &package.name);
        let blamed =
            self.moves.iter().flat_map(|it| &it.requirements).filter_map(|it| self.installed.get(it.name.as_ref()));
        let mut pairs: Vec<_> = blamed.filter_map(|it| Some((vec![it], self.caller_of(Some(it))?.1?))).collect();
        pairs.extend(chain.windows(2).take(2).map(|pair| (vec![pair[0]], pair[1])));
        if let Some(innermost) = chain.first().filter(|_| self.frames.last().is_some_and(|it| self.owner(it).is_some()))
        {
            let needed = self.installed.requirements(innermost);
            // A framework's build is chosen for the GPU, and goes back only for a name that it lacks.
            let needed = needed.iter().map(|it| it.name.as_ref()).filter(|name| !follows_the_gpu(name));
            pairs.push((needed.filter_map(|name| self.installed.get(name)).collect(), innermost));
        }
        for (packages, caller) in pairs {
            let Some(date) = self.date(caller)? else { continue };
            let limits = packages.iter().filter_map(|package| self.limit_at(package, date).transpose());
            let limits = distinct(limits.collect::<io::Result<Vec<_>>>()?);
            let reason = format!("{caller} was written for the releases of {}", date.strftime("%Y-%m-%d"));
            self.moves.extend(Move::new(&limits, reason, Basis::Dated));
        }
        Ok(())
    }

    /// Adds the release after that of a package which fails in its own import.
    fn next_release(&mut self) -> io::Result<()> {
        let failing = self.frames.last().and_then(|frame| self.owner(frame)).filter(|package| package.is_from_index);
        let Some(package) = failing else { return Ok(()) };
        if let Some(next) = self.releases(&package.name)?.iter().find(|it| it.version > package.version) {
            let reason = format!("{package} fails in its own import, and {} is its next release", next.version);
            self.moves.extend(Move::new(&[format!("{}>={}", package.name, next.version)], reason, Basis::Next));
        }
        Ok(())
    }
}

/// The newest release that was out at a date.
fn current_at(releases: &[Release], date: Timestamp) -> Option<&Release> {
    releases.iter().rfind(|release| release.date.is_some_and(|own| own <= date))
}
