//! Install commands that are written for people: in a README, an install script or a notebook.
//!
//! They are the project's requirements where it has no others, and else only hints.

use pep440_rs::{Operator, VersionSpecifier};

use super::commands::Build;
use super::entry::Kind;
use super::need::{self, normalised};
use super::prose::{self, Shown};
use super::{Outcome, Reader, notebook, shell};
use crate::model::{Dialect, Item, Need, Origin, PythonLimit, Step, Tool};
use crate::source::Source;

/// What a project's developers use, and what every environment has.
const TOOLS: &str = "autopep8 black build codecov conda coverage flake8 hatch isort mypy pdm pip pip-tools pipenv pipx \
    poetry pre-commit pylint pytest pytest-cov ruff setuptools sphinx tox twine uv virtualenv wheel yapf";
const OTHER_MACHINES: &str =
    "amd apple ascend cpu cpuonly directml intel m1 mac macos mps npu osx rocm tpu windows xpu";
const OUR_MACHINES: &str = "cu cuda linux nvidia ubuntu";
const OPTIONAL: &str = "contribute contributing developers development docs documentation faq nightly optional \
    optionally troubleshooting";
/// How many of a folder's notebooks and scripts are read for hints.
const MOST_HINT_FILES: usize = 24;

fn mentions(text: &str, words: &str) -> bool {
    let own = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut own = own.flat_map(|word| [word, word.trim_end_matches(|c: char| c.is_ascii_digit())]);
    own.any(|word| words.split_whitespace().any(|known| known == word))
}

/// Whether the command is the alternative for a machine with no NVIDIA GPU. Its own words count before those around it.
fn is_for_other_machine(shown: &Shown) -> bool {
    let command = shown.line.text.to_lowercase();
    // A package's name, such as `faiss-cpu`, says nothing of the command's other packages.
    let marks = command.split(" #").next().unwrap_or_default().split_whitespace().filter(|word| {
        word.contains(['/', '+', '['])
            || ["cpuonly", "cudatoolkit", "pytorch-cuda"].iter().any(|it| word.starts_with(it))
    });
    let marks = marks.collect::<Vec<_>>().join(" ").replace("cudatoolkit", "cuda");
    let verdict = |text: &str| match (mentions(text, OUR_MACHINES), mentions(text, OTHER_MACHINES)) {
        (true, _) => Some(false),
        (false, is_other) => is_other.then_some(true),
    };
    [&marks, &shown.remark, &shown.heading].into_iter().find_map(|text| verdict(text)).unwrap_or(false)
}

/// conda and pip have different names for one package.
fn package_of(need: &Need) -> &str {
    if need.name == "pytorch" { "torch" } else { &need.name }
}

/// The commands of one file.
#[derive(Default)]
struct Instructions {
    steps: Vec<Step>,
    /// Those of a README that its readers may skip.
    optional: Vec<Step>,
}

impl Reader<'_> {
    /// Reads such a file as the project's entry.
    pub(super) fn instructions_as_entry(&mut self, source: &Source) -> Outcome {
        let Instructions { steps, optional } = self.instructions(source)?;
        self.project.steps.extend(steps);
        self.add_hints(optional);
        Ok(())
    }

    /// Whether the file installs anything by name. A malformed one counts, so that its fault is reported.
    pub(super) fn gives_requirements(&mut self, name: &str) -> bool {
        let names_any = |step: &Step| step.needs.iter().any(|need| !matches!(need.origin, Origin::Folder { .. }));
        let read = self.load(name).and_then(|source| self.instructions(&source));
        read.map_or(true, |instructions| instructions.steps.iter().any(names_any))
    }

    /// Reads the project's other such files. A fault in one of them is no fault of the project's requirements.
    pub(super) fn hints(&mut self) {
        let files = super::entry::instruction_files(&self.project.root);
        let (unread, requirements) = (std::mem::take(&mut self.project.unread), self.requirements);
        let (extras, entry) = (self.project.extras.clone(), self.project.entry.clone());
        let first_hint = self.project.sources.len();
        self.open.clear();
        for name in files.iter().filter(|name| **name != entry).take(MOST_HINT_FILES) {
            // A notebook with no command is not worth keeping in memory.
            if (Kind::of(name) != Kind::Notebook || self.peek(name).is_some_and(|it| it.text.contains(" install ")))
                && let Ok(read) = self.load(name).and_then(|source| self.instructions(&source))
            {
                // What a command takes from the project's own dependency files is no news.
                let mut steps = [read.steps, read.optional].concat();
                steps.iter_mut().for_each(|step| step.needs.retain(|need| need.written.file >= first_hint));
                self.add_hints(steps);
            }
        }
        self.project.sources[first_hint..].iter_mut().for_each(|source| source.is_hint = true);
        (self.project.unread, self.requirements, self.project.extras) = (unread, requirements, extras);
    }

    fn add_hints(&mut self, steps: Vec<Step>) {
        for mut step in steps {
            step.needs.retain(|need| !need.is_constraint && !matches!(need.origin, Origin::Folder { .. }));
            self.project.hints.extend(step.needs.iter().cloned());
            self.project.hint_steps.extend((!step.needs.is_empty()).then_some(step));
        }
    }

    /// The names that a clone of the project may have.
    fn own_names(&self, source: &Source) -> Vec<String> {
        let folder = need::last_part(&super::absolute_name(&self.project.root));
        let title = source.text.lines().find_map(|line| line.strip_prefix("# "));
        let title = title.and_then(|title| title.split([':', '(', '[']).next()).map(|it| it.trim().replace(' ', "-"));
        let title = title.filter(|_| Kind::of(&source.name) == Kind::Readme);
        [self.name_in(""), Some(folder), title].into_iter().flatten().map(|name| normalised(&name)).collect()
    }

    /// Whether it would install a release of the project in the place of these sources.
    fn is_the_project(&self, need: &Need, own_names: &[String]) -> bool {
        let module = need.name.replace('-', "_");
        let has_package = ["", "src/"].iter().any(|base| self.has(&format!("{base}{module}/__init__.py")));
        match need.origin {
            Origin::Folder { .. } => false,
            _ if self.name_in("").is_some_and(|name| name == need.name) => true,
            // A folder or a title may as well be named after a library that the project uses.
            _ => own_names.contains(&need.name) && (has_package || self.has("setup.py")),
        }
    }

    fn instructions(&mut self, source: &Source) -> Outcome<Instructions> {
        let kind = Kind::of(&source.name);
        let own_names = self.own_names(source);
        let mut build = Build::outside_image(own_names.clone());
        let outer = (std::mem::take(&mut self.project.steps), std::mem::take(&mut self.project.python));
        let lock = self.project.lock.take();
        let mut optional = Vec::new();
        let outcome = match kind {
            Kind::Notebook => self.notebook(source, &mut build),
            Kind::Shell => {
                let script = shell::without_continuations(&source.written(0..source.text.len()));
                self.run(source, &script, &mut build, 0)
            }
            _ => self.readme(source, &mut build).map(|steps| optional = steps),
        };
        let mut steps = std::mem::replace(&mut self.project.steps, outer.0);
        let pythons = std::mem::replace(&mut self.project.python, outer.1);
        let is_exact = |limit: &&VersionSpecifier| matches!(limit.operator(), Operator::Equal | Operator::EqualStar);
        let exact = pythons.iter().flat_map(|limit| limit.range.iter()).find(is_exact);
        self.project.python_hint = self.project.python_hint.take().or(exact.map(|limit| limit.version().clone()));
        self.project.lock = lock;

        let is_own = |need: &Need| self.is_the_project(need, &own_names);
        let is_tool = |need: &Need| {
            // An old setuptools is pinned for a reason.
            let is_plain = need.range.is_empty() || need.name != "setuptools";
            need.name == "python" || (is_plain && TOOLS.split_whitespace().any(|tool| tool == need.name))
        };
        for step in steps.iter_mut().chain(&mut optional) {
            // What a file that it includes asks for is the project's word, and stays.
            step.needs.retain(|need| need.location().file != source.name || !(is_own(need) || is_tool(need)));
        }
        if kind == Kind::Readme {
            drop_alternatives(&mut steps);
        }
        outcome.map(|()| Instructions { steps, optional })
    }

    /// Adds the steps that every reader takes. Gives the optional ones, and last the versions that its prose names.
    fn readme(&mut self, source: &Source, build: &mut Build) -> Outcome<Vec<Step>> {
        let (mut optional, mut last_block) = (Vec::new(), 0);
        build.is_in_readme = true;
        for shown in prose::commands(source).into_iter().filter(|shown| !is_for_other_machine(shown)) {
            if std::mem::replace(&mut last_block, shown.block) != shown.block {
                build.folder.clear();
            }
            let (first, unread) = (self.project.steps.len(), self.project.unread.len());
            // Prose has placeholders and typing errors, which its readers pass over too.
            if self.run(source, &shown.line, build, 0).is_err() {
                self.project.steps.truncate(first);
            }
            if [&shown.remark, &shown.heading].into_iter().any(|text| mentions(text, OPTIONAL)) {
                optional.extend(self.project.steps.drain(first..));
                self.project.unread.truncate(unread);
            }
        }
        let mut mentioned = Step::default();
        for mut need in prose::mentions(source).iter().filter_map(|text| need::parse(text, Item::Word, false).ok()) {
            need.name = package_of(&need).to_owned();
            if need.name == "python" {
                self.project.python.push(PythonLimit {
                    range: need.range,
                    written: need.written,
                    dialect: Dialect::Pep440,
                });
            } else if need.origin == Origin::Index(None) && crate::providers::is_known_package(&need.name) {
                mentioned.needs.push(need);
            }
        }
        optional.push(mentioned);
        Ok(optional)
    }

    fn notebook(&mut self, source: &Source, build: &mut Build) -> Outcome {
        for command in notebook::code_cells(source)?.iter().flat_map(notebook::commands_in) {
            let (mut own, first) = (build.clone(), self.project.steps.len());
            self.run(source, &command.text, &mut own, 0)?;
            // Each `!` has a shell of its own.
            if command.is_magic {
                *build = own;
            } else {
                build.clones = own.clones;
            }
            if command.is_nested {
                let steps = self.project.steps.split_off(first);
                if let Some(need) = steps.iter().flat_map(|step| &step.needs).next() {
                    self.leave(need.location(), "whether this command runs is known only to the notebook");
                }
                self.add_hints(steps);
            }
        }
        Ok(())
    }
}

/// A README shows several ways to get one package, the usual way first. A later command that repeats torch
/// is dropped with its companions; of other packages, only the repeated one is.
fn drop_alternatives(steps: &mut [Step]) {
    let mut chosen = std::collections::HashSet::new();
    for step in steps {
        let is_repeated = |need: &Need| !need.is_constraint && chosen.contains(package_of(need));
        let repeats_torch = step.needs.iter().any(|need| package_of(need) == "torch" && is_repeated(need));
        let goes_with_torch =
            |need: &Need| need.name.starts_with("torch") || (step.tool == Tool::Conda && need.name.contains("cuda"));
        let is_dropped: Vec<_> =
            step.needs.iter().map(|it| is_repeated(it) || (repeats_torch && goes_with_torch(it))).collect();
        let mut is_dropped = is_dropped.into_iter();
        step.needs.retain(|_| is_dropped.next() == Some(false));
        chosen.extend(step.needs.iter().filter(|need| !need.is_constraint).map(|need| package_of(need).to_owned()));
    }
}
