//! Turns the lines of a cure into those of the reader's installer and shell.
//!
//! A value from the log gets into a line only if it is plain, so every line is safe inside double quotes too.

use cudamend_core::install::Install;
use cudamend_core::shell::Shell;
use cudamend_core::{LibraryName, Os, cuda, distinct, listed};
use cudamend_diagnosis::action::{Action, PackageChange};
use cudamend_drift::{Version, has_gpu_builds, history};
use cudamend_inventory::facts::Project;
use cudamend_plan::{CondaTarget, InstallTool, Program, Switch};

use super::Advice;
use super::elsewhere::Elsewhere;
use super::versions::{Asked, Chosen};
use crate::interpreter::{Interpreter, Kind};
use crate::libraries::{self, Wheel};
use crate::situation::Situation;
use crate::wording::{Known, is_plain};

/// Stands for the folder in which the lines are run.
const HERE: &str = "@here";
/// Where wheels go that must not touch the environment.
const SIDE_FOLDER: &str = "cuda-libs";

/// Earlier releases of jaxlib have been taken off the package index. Source: JAX's guide to installation.
const FIRST_JAXLIB_ON_THE_INDEX: [u64; 3] = [0, 4, 13];
const JAXLIB_ARCHIVE: &str = "https://storage.googleapis.com/jax-releases/jax_releases.html";

pub struct Script<'a> {
    situation: &'a Situation,
    /// `None` where the lines must serve both systems.
    os: Option<Os>,
    known: &'a Known<'a>,
    excerpt: &'a str,
    tool: InstallTool,
    lines: Vec<String>,
    notes: Vec<String>,
    /// The lines that differ there, where the log does not say which shell of Windows is in use.
    in_powershell: Vec<String>,
    /// One for each template that only changes packages.
    actions: Vec<Action>,
    /// What the lines take from the user's index, with the packages that those need.
    requirements: Vec<String>,
}

/// Splits at spaces, except inside double quotes.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let parts = line.split('"').enumerate();
    parts
        .flat_map(|(index, part)| part.split(move |character| index % 2 == 0 && character == ' '))
        .filter(|word| !word.is_empty())
}

/// Programs also name it to say that they do without it.
fn shows_xformers(excerpt: &str) -> bool {
    let denials = ["not installed", "no module", "not available"];
    let excerpt = excerpt.to_ascii_lowercase();
    excerpt.lines().any(|line| line.contains("xformers") && !denials.iter().any(|denial| line.contains(denial)))
}

impl<'a> Script<'a> {
    pub fn new(situation: &'a Situation, os: Option<Os>, known: &'a Known<'a>, excerpt: &'a str) -> Self {
        // Every shell takes cmd's double quotes.
        let shell = situation.shell.unwrap_or(if os == Some(Os::Linux) { Shell::Posix } else { Shell::Cmd });
        let by_version = situation
            .python
            .as_ref()
            .filter(|_| situation.os == Some(Os::Linux) && situation.clues.contains("site") && !situation.uses_uv);
        let own = situation.interpreter.as_ref();
        let python = own.map(|own| own.program.clone()).or(by_version.map(|version| format!("python{version}")));
        let mut tool = InstallTool::new(if situation.uses_uv { Program::Uv } else { Program::Pip }, python, shell);
        if let Some(own) = own.filter(|own| own.kind == Kind::Conda) {
            tool.conda =
                if own.prefix.contains(".pixi") { CondaTarget::Pixi } else { CondaTarget::Prefix(own.prefix.clone()) };
        }
        Self {
            situation,
            os,
            known,
            excerpt,
            tool,
            lines: Vec::new(),
            notes: Vec::new(),
            in_powershell: Vec::new(),
            actions: Vec::new(),
            requirements: Vec::new(),
        }
    }

    /// `None` if a line cannot be written, or if no Python takes what it asks for.
    pub fn write(mut self, text: String, templates: &[String]) -> Option<Advice> {
        for template in templates {
            self.add(&self.known.choose(template))?;
        }
        if let Some(elsewhere) =
            self.situation.python.as_ref().and_then(|own| Elsewhere::needed_for(&self.requirements, own))
        {
            let (sentence, mut lines) = elsewhere.advice(self.tool.shell, self.situation.interpreter.as_ref())?;
            // Only cudamend's own lines find the new environment.
            lines.extend(self.lines.into_iter().filter(|line| line.starts_with("cudamend ")));
            let text = format!("{text}. {sentence}");
            return Some(Advice { text, lines, notes: Vec::new(), action: None, needs_other_python: true });
        }
        if !self.in_powershell.is_empty() {
            self.notes.push(format!("In PowerShell, in place of `set`: {}", self.in_powershell.join("; ")));
        }
        if self.situation.shell.is_none() && self.lines.iter().any(|line| line.starts_with("\"") && !line.contains('%'))
        {
            self.notes.push("In PowerShell, put `& ` before a line that starts with a quote.".to_owned());
        }
        // Inside quotes a shell leaves `~` as it is.
        let lines = self.lines.iter().map(|line| line.replace("'~/", "~/'")).collect();
        let action = self.actions.pop().filter(|_| templates.len() == 1);
        Some(Advice { text, lines, notes: distinct(self.notes), action, needs_other_python: false })
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let filled = || words(rest).map(|word| self.known.fill_if(word, is_plain)).collect::<Option<Vec<_>>>();
        match verb {
            "" => {}
            "install" => {
                let arguments = distinct(filled()?);
                if arguments.iter().all(|it| it == "-U" || !it.starts_with('-')) {
                    self.requirements.extend(arguments.iter().filter(|it| *it != "-U").cloned());
                }
                self.install(&arguments);
            }
            "release" => self.release(&filled()?)?,
            "uninstall" => {
                self.installer_line(self.tool.uninstall(&filled()?.join(" ").split(' ').collect::<Vec<_>>()))
            }
            "conda" => self.lines.push(self.tool.conda_install(&filled()?)),
            "python" => self.lines.push(self.tool.shell.line([self.python().to_owned()].into_iter().chain(filled()?))),
            "mend" => {
                let fix = ["cudamend", "fix", "--allow-version-change", "--", self.python(), "-c"].map(str::to_owned);
                self.lines.push(self.tool.shell.line(fix.into_iter().chain(filled()?)));
            }
            "choose" | "torch" | "triton" => self.chosen(verb, &filled()?)?,
            "libraries" => self.libraries(&filled()?)?,
            "set" => filled()?.split_first().map(|(name, value)| self.set(name, &value.concat(), false))?,
            "prepend" => filled()?.split_first().map(|(name, folders)| self.prepend(name, folders))?,
            "search" => self.prepend(self.known.os.library_variable(), &filled()?),
            "unset" => filled()?.iter().for_each(|name| self.unset(name)),
            _ => {
                let is_one_word = |value: &str| is_plain(value) && !value.contains([' ', '(', ')']);
                self.lines.push(self.known.fill_if(line.strip_prefix("raw ").unwrap_or(line), is_one_word)?);
            }
        }
        Some(())
    }

    fn python(&self) -> &str {
        self.tool.python.as_deref().unwrap_or("python")
    }

    fn installer_line(&mut self, line: String) {
        let situation = self.situation;
        self.lines.push(line);
        let note = match &situation.interpreter {
            _ if situation.clues.contains("notebook") => {
                "In a notebook, put `!` before each line, then restart the kernel."
            }
            None if !situation.uses_uv && situation.os != Some(Os::Linux) => {
                "`python` must be the program's own: activate its venv, or name a portable one's python.exe."
            }
            None if self.known.all("site").into_iter().any(Interpreter::is_withheld) => {
                "First activate the program's own environment."
            }
            Some(own) if own.prefix.ends_with(".venv") && !situation.uses_uv => {
                "If uv made this .venv, it has no pip: write `uv pip`, and change pyproject.toml too."
            }
            _ => return,
        };
        self.notes.push(note.to_owned());
    }

    fn install(&mut self, arguments: &[String]) {
        let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
        if has("--no-build-isolation") && !has("-e") && self.situation.needs_newer_cxx() {
            let python = self.situation.interpreter.iter().flat_map(|own| ["--python", &own.program]);
            let sources = arguments.iter().map(String::as_str).filter(|argument| !argument.starts_with("--"));
            self.lines.push(self.tool.shell.line(["cudamend", "install"].into_iter().chain(sources).chain(python)));
            let note =
                "This torch needs a later C++ standard than most add-ons ask for, and cudamend's build raises it.";
            return self.notes.push(note.to_owned());
        }
        let plain = arguments.iter().map(|argument| Install::from_users_index(argument)).collect::<Option<Vec<_>>>();
        let change = plain.map(PackageChange::installing);
        self.actions.extend(change.clone().map(Action::Packages));
        if let Some(change) = change.filter(|_| self.situation.project.is_some()) {
            return self.lines.extend(change.lines(&self.tool, self.situation.project));
        }
        if self.situation.project == Some(Project::Uv) {
            self.notes.push("Start the program with `uv run --no-sync`, or the next run undoes this.".to_owned());
        }
        let (computed, fixed): (Vec<_>, Vec<_>) = arguments.iter().partition(|argument| argument.contains("@("));
        let computed: String = computed.into_iter().filter_map(|word| self.with_version(word)).collect();
        let (upgrade, fixed): (Vec<_>, Vec<_>) = fixed.into_iter().partition(|argument| *argument == "-U");
        let switches: &[_] = if upgrade.is_empty() { &[] } else { &[Switch::Upgrade] };
        self.installer_line(self.tool.install(switches, &fixed) + &computed);
    }

    /// One release, after the tools that it needs where today's cannot install it.
    fn release(&mut self, words: &[String]) -> Option<()> {
        let mut arguments = self.with_limits(words)?;
        self.requirements.extend(arguments.clone());
        let mut tools = history::tools(&words[0], &words[1].parse().ok()?);
        // A project's manager builds in an environment of its own, which no line of ours reaches.
        if self.situation.project.is_some() {
            tools.retain(|tool| !tool.starts_with("pip<"));
            if !tools.is_empty() {
                self.notes.push(format!("That release builds only with {}.", listed(tools.drain(..))));
            }
        }
        let has = |name: &str| tools.iter().any(|tool| tool.starts_with(name));
        let (needs_pip, is_built) = (has("pip<"), has("setuptools"));
        // uv mends a loose requirement in a wheel, but not in what a build gives.
        if is_built || (needs_pip && !self.situation.uses_uv) {
            self.installer_line(self.tool.install(&[], &tools));
        }
        if is_built {
            arguments.insert(0, "--no-build-isolation".to_owned());
            self.tool.program = if needs_pip { Program::Pip } else { self.tool.program };
        }
        let is_archived = |it: &str| it.parse().is_ok_and(|it: Version| it < Version::new(FIRST_JAXLIB_ON_THE_INDEX));
        if arguments.iter().filter_map(|it| it.strip_prefix("jaxlib<=")).any(is_archived) {
            arguments.extend(["-f", JAXLIB_ARCHIVE].map(str::to_owned));
        }
        self.install(&arguments);
        Some(())
    }

    /// A package and its version, with the limits that this release needs and does not state, and any further words.
    fn with_limits(&mut self, words: &[String]) -> Option<Vec<String>> {
        let [package, version, more @ ..] = words else { return None };
        let release = version.parse().ok()?;
        // To name such a package would install it where it is absent, so the log has to show it.
        let (shown, unseen): (Vec<_>, Vec<_>) =
            history::limits_if_installed(package, &release).into_iter().partition(|(limited, _)| {
                self.excerpt.split(|it: char| !it.is_alphanumeric()).any(|word| word == *limited)
            });
        for (limited, range) in unseen {
            let limit = self.tool.shell.quote(&format!("{limited}{range}"));
            self.notes.push(format!("If {limited} is installed, add {limit} to that line."));
        }
        let limits = history::limits(package, &release).into_iter().chain(shown);
        let (mut by_hand, mut limits): (Vec<_>, Vec<_>) = limits.partition(|(limited, _)| has_gpu_builds(limited));
        by_hand.retain(|(_, range)| !range.is_empty());
        let spelled = |(limited, range): (&str, &str)| format!("{limited}{range}");
        if !by_hand.is_empty() {
            let needed = listed(by_hand.into_iter().map(spelled));
            self.notes.push(format!("That release also needs {needed}. If yours is newer, `cudamend install` gets a build of that for your GPU, where there is one."));
        }
        let up_to_itself = format!("<={version}");
        let jax = limits.iter().copied().chain([(package.as_str(), &*up_to_itself)]).find(|(name, _)| *name == "jax");
        if let Some((_, range)) = jax {
            limits.push(("jaxlib", range));
            self.notes.push("For the GPU, give jax the extra that you installed it with, such as [cuda12].".to_owned());
        }
        Some(
            [format!("{package}=={version}")]
                .into_iter()
                .chain(limits.into_iter().map(spelled))
                .chain(more.to_vec())
                .collect(),
        )
    }

    /// A word in which `@(module)` stands for the version of that module, which the shell is to ask Python for.
    fn with_version(&mut self, word: &str) -> Option<String> {
        let (before, (module, after)) =
            word.split_once("@(").and_then(|(before, rest)| Some((before, rest.split_once(')')?)))?;
        let shell = self.known.os.pick(Shell::Posix, Shell::PowerShell);
        if shell == Shell::PowerShell && self.tool.shell != shell {
            self.notes.push("That line is for PowerShell.".to_owned());
        }
        let question = shell.line([self.python(), "-c", &format!("import {module}; print({module}.__version__)")]);
        Some(format!(" \"{before}$({question}){after}\""))
    }

    fn chosen(&mut self, verb: &str, words: &[String]) -> Option<()> {
        let asked = Asked { words, situation: self.situation, os: self.os };
        if let Some(newer) = (verb == "torch").then(|| asked.newer_than_tables()).flatten() {
            self.lines.push("cudamend refresh".to_owned());
            self.notes.push(format!(
                "{newer} is newer than what cudamend knows, so no build is named. Run that, or upgrade cudamend, and explain the log again."
            ));
            return Some(());
        }
        let Chosen { installs, remove, is_upgrade, note } = match verb {
            "torch" => asked.torch(shows_xformers(self.excerpt))?,
            "triton" => asked.triton()?,
            _ => asked.any()?,
        };
        self.notes.extend(note);
        let mut change = PackageChange { install: installs, remove, is_swap: true, changes_version: true };
        self.actions.push(Action::Packages(change.clone()));
        if asked
            .option("python")
            .is_some_and(|wanted| self.situation.python.as_ref().is_some_and(|own| own.to_string() != wanted))
        {
            // A new environment has nothing to remove.
            change.remove.clear();
            self.tool = InstallTool::new(self.tool.program, None, self.tool.shell);
            self.lines.extend(change.lines(&self.tool, None));
        } else if self.situation.project.is_some() {
            self.lines.extend(change.lines(&self.tool, self.situation.project));
            self.notes
                .push("That changes pyproject.toml; a plain install would be undone by the next sync.".to_owned());
        } else if is_upgrade {
            let requirements: Vec<_> = change.install.iter().map(Install::to_string).collect();
            self.installer_line(self.tool.install(&[Switch::Upgrade], &requirements));
        } else {
            change.lines(&self.tool, None).into_iter().for_each(|line| self.installer_line(line));
        }
        Some(())
    }

    /// The wheels of the libraries that the log names, and of those with these stems from the same release.
    fn libraries(&mut self, words: &[String]) -> Option<()> {
        let mut names: Vec<_> = self.known.all("name").into_iter().map(LibraryName::new).collect();
        let os = names.iter().find_map(LibraryName::os)?;
        let stated = words.iter().find_map(|word| word.strip_prefix("cuda=")?.parse().ok());
        let spans = |name: &&LibraryName| {
            Some(cuda::releases_with(name).len()).filter(|&count| count > 0).unwrap_or(usize::MAX)
        };
        let of_names = || libraries::release(names.iter().min_by_key(spans)?, None);
        let hint = stated.or_else(of_names);
        let old_cudnn = || LibraryName::compose(os, "cudnn", "8");
        let more =
            |stem: &String| if stem == "cudnn" { Some(old_cudnn()) } else { cuda::library_name(os, stem, hint?) };
        names.extend(words.iter().filter_map(more).collect::<Vec<_>>());
        libraries::wheel(names.first()?, hint, None)?;
        let wheels = distinct(names.iter().filter_map(|name| libraries::wheel(name, hint, self.situation.gpu)));
        let torch = self.situation.torch_cuda();
        let may_clash = |wheel: &Wheel| wheel.is_old || torch.is_some_and(|torch| torch.major != wheel.cuda.major);
        let site = self.situation.interpreter.as_ref().filter(|_| !wheels.iter().any(may_clash));
        let root = site.map_or(format!("{HERE}/{SIDE_FOLDER}"), |own| own.site.clone());
        let options = if site.is_some() { &[][..] } else { &["--upgrade", "--target", SIDE_FOLDER] };
        let requirements = wheels.iter().map(|wheel| wheel.requirement.clone());
        self.install(&options.iter().map(ToString::to_string).chain(requirements).collect::<Vec<_>>());
        let folders = wheels.iter().flat_map(|wheel| &wheel.folders).map(|folder| format!("{root}/{folder}"));
        self.prepend(os.library_variable(), &distinct(folders));
        Some(())
    }

    fn prepend(&mut self, name: &str, folders: &[String]) {
        let os = self.known.os;
        let native = folders.iter().map(|folder| folder.replace('/', os.pick("/", r"\")));
        self.set(name, &native.collect::<Vec<_>>().join(os.list_separator()), true);
    }

    fn set(&mut self, name: &str, value: &str, keeps_old: bool) {
        let or_empty = |old: String| if keeps_old { old } else { String::new() };
        self.for_each_shell(|shell| match shell {
            Shell::Cmd => format!("set \"{name}={}{}\"", value.replace(HERE, "%CD%"), or_empty(format!(";%{name}%"))),
            Shell::PowerShell => {
                format!("$env:{name} = \"{}{}\"", value.replace(HERE, "$PWD"), or_empty(format!(";$env:{name}")))
            }
            _ if !keeps_old && Shell::Posix.quote(value) == value => format!("export {name}={value}"),
            _ => {
                // An empty entry would stand for the current folder.
                let old = if name == "PATH" { ":$PATH".to_owned() } else { format!("${{{name}:+:${name}}}") };
                format!("export {name}=\"{}{}\"", value.replace(HERE, "$PWD").replace("~/", "$HOME/"), or_empty(old))
            }
        });
    }

    fn unset(&mut self, name: &str) {
        self.for_each_shell(|shell| shell.assignment(name, None).unwrap_or_default());
    }

    fn for_each_shell(&mut self, line: impl Fn(Shell) -> String) {
        match (self.known.os, self.situation.shell) {
            (Os::Linux, _) => self.lines.push(line(Shell::Posix)),
            (Os::Windows, Some(shell)) => self.lines.push(line(shell)),
            (Os::Windows, None) => {
                self.lines.push(line(Shell::Cmd));
                self.in_powershell.push(line(Shell::PowerShell));
            }
        }
    }
}
