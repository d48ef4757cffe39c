//! `setup.py`, which is evaluated and never run, and `setup.cfg`.

use std::rc::Rc;

use cudamend_core::{HostPath, Location};
use pep508_rs::MarkerTree;

use super::arguments::Context;
use super::need::{self, normalised};
use super::{Outcome, Reader, ini, joined};
use crate::model::{Dialect, Item, Step};
use crate::python::{self, Listed, SetupCall, Surroundings};
use crate::source::Source;
use crate::{ReadError, Written};

/// What `setup.py` passes to `setup()`, or where it is malformed.
pub(super) type Evaluation = Rc<Result<SetupCall, (Location, String)>>;

/// One list of requirements, from either file.
#[derive(Default)]
struct Declared {
    /// Empty for `install_requires`. An extra's name may have a marker after a colon.
    key: String,
    lines: Vec<(Written, MarkerTree)>,
    /// The requirements files that it names, each with the line that does.
    files: Vec<Written>,
    /// Where it stands, if not all of it could be evaluated.
    incomplete_at: Option<Location>,
}

impl Declared {
    fn extra(&self) -> String {
        normalised(self.key.split(':').next().unwrap_or_default())
    }

    fn of_config(key: &str, lines: &[Written]) -> Self {
        let declared = Self { key: key.to_owned(), ..Self::default() };
        match lines.first().filter(|first| first.text.starts_with("file:") && !first.text.starts_with("file:/")) {
            Some(first) => Self { files: first.after("file:".len()).split(','), ..declared },
            None => Self { lines: lines.iter().map(|line| (line.clone(), MarkerTree::TRUE)).collect(), ..declared },
        }
    }
}

/// Where a line that the script has computed stands: in a file that it read, or in the script itself.
fn place_of(line: &str, files: &[Source], script: &Source, call: usize) -> Written {
    let bare = |text: &str| text.split('#').next().unwrap_or_default().split_whitespace().collect::<String>();
    let name = line.split(|c| !need::is_name_character(c)).next().unwrap_or_default();
    let in_file = |file: &Source| {
        let starts = file.text.match_indices(name).map(|(at, _)| at).take(100);
        let mut lines = starts.map(|at| file.line_start(file.line_number(at))).map(|at| at..file.end_of_line(at));
        lines.find(|range| bare(&file.text[range.clone()]) == bare(line)).map(|range| file.quoted(range, line))
    };
    let literal = |text: &str| ['"', '\''].into_iter().find_map(|quote| script.text.find(&format!("{quote}{text}")));
    let in_script = || {
        let at = literal(&format!("{line}\"")).or(literal(&format!("{line}'"))).or(literal(name)).unwrap_or(call);
        script.quoted(at..script.end_of_line(at), line)
    };
    let mut written = files.iter().find_map(in_file).unwrap_or_else(in_script);
    // A line that the script has put together anew cannot be edited piece by piece.
    let place = written.place_of(0..line.len());
    written.is_editable &= place.is_some();
    written.token = place.unwrap_or(written.token);
    written
}

impl Reader<'_> {
    fn absolute_root(&self) -> String {
        super::absolute_name(&self.project.root)
    }

    fn relative(&self, path: &str) -> String {
        joined("", &HostPath::from(path).relative_to(self.absolute_root().as_ref()).to_string_lossy())
    }

    /// `None` if the folder has no `setup.py` that can be opened.
    fn evaluation(&self, folder: &str) -> Option<Evaluation> {
        if let Some(known) = self.evaluations.borrow().get(folder) {
            return Some(known.clone());
        }
        let script = self.peek(&joined(folder, "setup.py"))?;
        let read = |path: &str| self.peek(&self.relative(path)).map(|source| source.text);
        let current_folder = joined(&self.absolute_root(), folder);
        let path = joined(&current_folder, "setup.py");
        let around = Surroundings { current_folder, read: &read, variables: &self.project.environment.0 };
        let call = python::setup_call(&script.text, &path, &around)
            .map_err(|error| (script.location(error.offset), format!("this is not valid Python 3: {}", error.reason)));
        Some(self.evaluations.borrow_mut().entry(folder.to_owned()).or_insert(Rc::new(call)).clone())
    }

    fn look_at_call<T>(&self, folder: &str, look: impl FnOnce(&SetupCall) -> Option<T>) -> Option<T> {
        look(self.evaluation(folder)?.as_ref().as_ref().ok().filter(|call| call.offset.is_some())?)
    }

    /// Some projects have an installer of their own under that name.
    pub(super) fn calls_setup(&self, folder: &str) -> bool {
        let names_a_builder =
            |text: &str| ["setuptools", "distutils", "skbuild"].iter().any(|name| text.contains(name));
        self.look_at_call(folder, |_| Some(())).is_some()
            || self.peek(&joined(folder, "setup.py")).is_none_or(|source| names_a_builder(&source.text))
    }

    /// Whether `setup.py` has requirements, or may have.
    pub(super) fn declares_in_script(&self, folder: &str) -> bool {
        let has_any = |list: &Listed| list.is_incomplete || !list.lines.is_empty();
        self.look_at_call(folder, |call| Some(call.uses_pbr || call.install_requires.as_ref().is_some_and(has_any)))
            .unwrap_or(true)
    }

    pub(super) fn name_in_setup(&self, folder: &str) -> Option<String> {
        let of_config = || {
            let entries = ini::entries(&self.peek(&joined(folder, "setup.cfg"))?);
            Some(ini::value(&entries, "metadata", "name")?.first()?.text.clone())
        };
        self.look_at_call(folder, |call| call.name.clone()).or_else(of_config).map(|name| normalised(&name))
    }

    pub(super) fn may_have_extensions(&self, folder: &str) -> bool {
        self.look_at_call(folder, |call| Some(call.may_have_extensions)).unwrap_or(true)
    }

    /// Adds what the folder's `setup.py` and `setup.cfg` ask for with these extras.
    pub(super) fn setup_files(&mut self, folder: &str, extras: &[String], step: &mut Step) -> Outcome {
        let mut lists = self.lists_of_script(folder)?;
        let config = joined(folder, "setup.cfg");
        if self.has(&config) {
            // What is passed to `setup()` outranks it.
            let of_config = self.lists_of_config(&config)?;
            let is_passed = |list: &Declared| lists.iter().any(|it| it.key == list.key && it.incomplete_at.is_none());
            lists.extend(of_config.into_iter().filter(|list| !is_passed(list)).collect::<Vec<_>>());
        }
        let own_name = self.name_in(folder);
        let (mut waiting, mut used) = (extras.iter().map(|extra| normalised(extra)).collect::<Vec<_>>(), Vec::new());
        waiting.push(String::new());
        while let Some(extra) = waiting.pop() {
            if !used.contains(&extra) {
                for list in lists.iter().filter(|list| list.extra() == extra) {
                    waiting.extend(self.add_declared(list, folder, own_name.as_deref(), step)?);
                }
                used.push(extra);
            }
        }
        for list in lists.iter().filter(|list| !list.extra().is_empty()) {
            if self.is_own_folder(folder) {
                let needs = list.lines.iter().filter_map(|(line, _)| need::parse(line, Item::Element, false).ok());
                self.offer_extra(&list.extra(), needs.collect());
                self.known_extras.iter_mut().for_each(|known| known.push(list.extra()));
            }
        }
        let may_have_more = self.look_at_call(folder, |call| Some(call.has_unknown_extras));
        if may_have_more.unwrap_or(self.has(&joined(folder, "setup.py"))) {
            self.known_extras.take_if(|_| folder.is_empty());
            for extra in used.iter().filter(|&extra| !extra.is_empty() && lists.iter().all(|it| it.extra() != *extra)) {
                let location = Location { file: joined(folder, "setup.py"), line: 1 };
                self.lose(&location, format!("the extra `{extra}` is known only to its build"));
            }
        }
        Ok(())
    }

    /// Gives the package's own extras that the list names in turn.
    fn add_declared(
        &mut self,
        list: &Declared,
        folder: &str,
        own: Option<&str>,
        step: &mut Step,
    ) -> Outcome<Vec<String>> {
        if let Some(location) = &list.incomplete_at {
            let what =
                if list.key.is_empty() { "`install_requires`".to_owned() } else { format!("the extra `{}`", list.key) };
            self.lose(location, format!("{what} is known in full only to its build"));
        }
        for file in &list.files {
            self.file_of_build(&joined(folder, &file.text), &file.location, step)?;
        }
        let of_key = list.key.split_once(':').and_then(|(_, text)| need::marker(text)).unwrap_or_default();
        let mut own_extras = Vec::new();
        for (line, marker) in &list.lines {
            let item = if line.is_editable { Item::Line } else { Item::Element };
            match need::parse(line, item, false) {
                Ok(need) if Some(need.name.as_str()) == own => own_extras.extend(need.extras),
                Ok(mut need) => {
                    need.marker.and(marker.clone());
                    need.marker.and(of_key.clone());
                    self.add_pip(need, &Context::of_file(folder, Item::Element), step)?;
                }
                Err(ReadError::Malformed { location, reason }) => self.lose(&location, reason),
                Err(other) => return Err(other),
            }
        }
        Ok(own_extras)
    }

    fn lists_of_script(&mut self, folder: &str) -> Outcome<Vec<Declared>> {
        let name = joined(folder, "setup.py");
        if !self.has(&name) {
            return Ok(Vec::new());
        }
        let (script, Some(evaluation)) = (self.load(&name)?, self.evaluation(folder)) else { return Ok(Vec::new()) };
        let call = match &*evaluation {
            Ok(call) => call,
            Err((location, reason)) if name == self.project.entry => return Err(ReadError::at(location, reason)),
            Err((location, reason)) => {
                self.lose(location, reason);
                return Ok(Vec::new());
            }
        };
        let near = |word: &str| script.location(script.text.rfind(word).or(call.offset).unwrap_or(0));
        let Some(offset) = call.offset else {
            return Ok(vec![Declared { incomplete_at: Some(near("install_requires")), ..Declared::default() }]);
        };
        if let Some(range) = &call.python_requires {
            let at = script.text.rfind("python_requires").unwrap_or(offset);
            // A range that today's tools refuse was never enforced.
            let _ = self.limit_python(script.quoted(at..script.end_of_line(at), range), Dialect::Pep440);
        }
        if self.is_own_folder(folder) {
            let targets = call.console_scripts.iter().filter_map(|line| line.split_once('='));
            targets.for_each(|(_, target)| self.offer_entry_point(target));
        }

        let names = call.files_read.iter().map(|path| self.relative(path));
        let is_list = |name: &String| super::entry::Kind::of(name) == super::entry::Kind::Requirements;
        let mut files: Vec<_> = names.filter(is_list).filter_map(|name| self.peek(&name)).collect();
        let named = call.install_requires.iter().map(|list| ("", list));
        let named: Vec<(&str, &Listed)> = named.chain(call.extras.iter().map(|(key, list)| (&**key, list))).collect();
        let mut lists = Vec::new();
        for (key, listed) in named {
            let word = if key.is_empty() { "install_requires" } else { "extras_require" };
            let incomplete_at = listed.is_incomplete.then(|| near(word));
            let mut list = Declared { key: key.to_owned(), incomplete_at, ..Declared::default() };
            for (line, marker) in &listed.lines {
                let mut written = place_of(line, &files, &script, offset);
                // Only a file that gives a requirement becomes one of the project's.
                if let Some(at) = files.iter().position(|file| file.name == written.location.file) {
                    if !self.project.sources.get(files[at].number).is_some_and(|file| file.is_read_by_build) {
                        files[at] = self.load(&files[at].name)?;
                        self.project.sources[files[at].number].is_read_by_build = true;
                    }
                    written.file = files[at].number;
                }
                list.lines.push((written, marker.clone()));
            }
            lists.push(list);
        }
        if call.uses_pbr && self.has(&joined(folder, "requirements.txt")) {
            lists.push(Declared {
                files: vec![script.quoted(offset..offset, "requirements.txt")],
                ..Declared::default()
            });
        }
        Ok(lists)
    }

    fn lists_of_config(&mut self, name: &str) -> Outcome<Vec<Declared>> {
        let source = self.load(name)?;
        let entries = ini::entries(&source);
        // One that only holds a linter's settings is no dependency file.
        self.project.sources[source.number].is_hint = !entries.iter().any(|entry| entry.section.starts_with("options"));
        if let Some([range]) = ini::value(&entries, "options", "python_requires") {
            let _ = self.limit_python(range.clone(), Dialect::Pep440);
        }
        if self.is_own_folder(super::folder_of(name)) {
            let scripts = ini::value(&entries, "options.entry_points", "console_scripts").unwrap_or_default();
            scripts.iter().filter_map(|line| line.text.split_once('=')).for_each(|(_, it)| self.offer_entry_point(it));
        }
        let main = ini::value(&entries, "options", "install_requires").map(|lines| Declared::of_config("", lines));
        let extras = entries.iter().filter(|entry| entry.section == "options.extras_require");
        Ok(main.into_iter().chain(extras.map(|entry| Declared::of_config(&entry.key, &entry.lines))).collect())
    }
}
