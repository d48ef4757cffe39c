//! The commands of a Dockerfile's `RUN` that install something.

use super::arguments::Context;
use super::shell::{Lexer, Variables, Word};
use super::{Outcome, Reader, joined, ranges};
use crate::Written;
use crate::model::{Dialect, Image, Index, IndexKind, Item, Manager, Parts, Step, Tool};
use crate::source::Source;

const DEEPEST_SHELL: usize = 3;
const INDEX_VARIABLES: [(&str, IndexKind); 7] = [
    ("PIP_INDEX_URL", IndexKind::Main),
    ("PIP_EXTRA_INDEX_URL", IndexKind::Extra),
    ("PIP_FIND_LINKS", IndexKind::Links),
    ("UV_INDEX_URL", IndexKind::Main),
    ("UV_DEFAULT_INDEX", IndexKind::Main),
    ("UV_EXTRA_INDEX_URL", IndexKind::Extra),
    ("UV_INDEX", IndexKind::Extra),
];

/// What commands find and leave behind.
#[derive(Clone)]
pub(super) struct Build {
    pub image: Image,
    pub variables: Variables,
    /// The current folder, relative to the one that the project is taken to be copied to.
    pub folder: String,
}

fn program(word: &Word) -> &str {
    word.text().rsplit('/').next().unwrap_or_default()
}

fn values_of<'a>(words: &'a [Word], names: &'a [&str]) -> impl Iterator<Item = Written> + 'a {
    words.iter().enumerate().filter_map(|(index, word)| match word.text().split_once('=') {
        Some((name, _)) if names.contains(&name) => Some(word.written.after(name.len() + 1)),
        _ if names.contains(&word.text()) => words.get(index + 1).map(|value| value.written.clone()),
        _ => None,
    })
}

/// What `[ a = b ]` comes to, where its words are known.
fn test(words: &[Word]) -> Option<bool> {
    let texts = words.iter().map(|word| word.is_known.then(|| word.text())).collect::<Option<Vec<_>>>()?;
    match texts[..] {
        ["[" | "[[", left, "=" | "==" | "-eq", right, _] => Some(left == right),
        ["[" | "[[", left, "!=" | "-ne", right, _] => Some(left != right),
        ["[" | "[[", "-n", value, _] => Some(!value.is_empty()),
        ["[" | "[[", "-z", value, _] => Some(value.is_empty()),
        _ => None,
    }
}

/// An `if`, a `case` or a loop. `None` is what cannot be told.
struct Branch {
    runs: Option<bool>,
    has_run: Option<bool>,
}

/// Follows the shell's keywords, and gives the command that comes after them.
fn follow<'a>(words: &'a [Word], branches: &mut Vec<Branch>) -> &'a [Word] {
    let Some((first, rest)) = words.split_first() else { return words };
    match (first.text(), branches.last_mut()) {
        ("if", _) => branches.push(Branch { runs: test(rest), has_run: test(rest) }),
        ("case" | "for" | "while", _) => branches.push(Branch { runs: None, has_run: None }),
        ("elif" | "else", Some(branch)) => {
            let holds = if first.text() == "else" { Some(true) } else { test(rest) };
            branch.runs = branch.has_run.and_then(|has_run| if has_run { Some(false) } else { holds });
            branch.has_run = branch.has_run.and_then(|has_run| if has_run { Some(true) } else { holds });
            return if first.text() == "else" { rest } else { &[] };
        }
        ("fi" | "esac" | "done", _) => drop(branches.pop()),
        ("then" | "do" | "{", _) if rest.len() < 1000 => return follow(rest, branches),
        _ => return words,
    }
    &[]
}

impl Reader<'_> {
    pub(super) fn run(&mut self, source: &Source, line: &Written, build: &mut Build, depth: usize) -> Outcome {
        let mut line = line.trimmed();
        while line.text.starts_with("--") {
            line = line.after(line.text.find(char::is_whitespace).unwrap_or(line.text.len())).trimmed();
        }
        // The form `["pip", "install", "torch"]` reads as a shell's line once its commas are gone.
        if line.text.starts_with('[') && line.text[1..].trim_start().starts_with('"') && line.text.ends_with(']') {
            line = line.part(1..line.text.len() - 1);
            line.text = line.text.replace("\",", "\" ");
        }
        let (mut lexer, mut branches) = (Lexer::new(source, &line, true), Vec::new());
        while let Some((words, is_fallback)) = lexer.command(&build.variables)? {
            let words = follow(&words, &mut branches);
            if is_fallback || branches.iter().any(|branch| branch.runs == Some(false)) {
                continue;
            }
            if branches.iter().all(|branch| branch.runs == Some(true)) {
                self.command(source, words, build, depth)?;
            } else if let Some(word) = words.iter().find(|word| word.text() == "install") {
                self.lose(&word.written.location, "whether this command runs is known only to the build");
            }
        }
        Ok(())
    }

    fn command(&mut self, source: &Source, words: &[Word], build: &mut Build, depth: usize) -> Outcome {
        let is_prefix = |word: &&Word| word.assignment().is_some() || ["env", "sudo", "export"].contains(&word.text());
        let (prefix, words) = words.split_at(words.iter().take_while(is_prefix).count());
        let Some((first, arguments)) = words.split_first() else {
            build.variables.extend(prefix.iter().filter_map(Word::assignment));
            return Ok(());
        };
        let variable = |name: &str| {
            let own = prefix.iter().filter_map(Word::assignment).rfind(|(given, _)| given == name);
            own.map_or(build.variables.get(name).cloned().flatten(), |(_, value)| value)
        };
        let last = words.last().unwrap_or(first);
        let mut step = Step {
            arch_list: variable("TORCH_CUDA_ARCH_LIST").filter(|list| !list.text.is_empty()),
            image: Some(build.image.clone()),
            command: Some(first.written.token.start..last.written.token.end),
            ..Step::default()
        };
        for (name, kind) in INDEX_VARIABLES {
            let is_for_uv = words.iter().any(|word| program(word) == "uv");
            let urls = variable(name).filter(|_| name.starts_with("UV") == is_for_uv).map(|urls| urls.words());
            step.indexes.extend(urls.into_iter().flatten().map(|url| Index { url, kind, name: None }));
        }
        let after = |word: &str| words.iter().position(|other| other.text() == word).map(|at| &words[at + 1..]);
        let names_pip = words
            .iter()
            .take_while(|word| word.text() != "install")
            .any(|word| program(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "pip");
        let folder = build.folder.clone();
        let context = Context::in_image(&folder);
        match (program(first), arguments.first().map_or("", Word::text)) {
            ("echo" | "printf", _) => {}
            ("cd", path) => build.folder = joined(&folder, path),
            ("apt-get" | "apt" | "yum" | "dnf" | "zypper", _) => {
                for word in after("install").into_iter().flatten().filter(|word| !word.text().starts_with('-')) {
                    build.image.system_packages.push(word.text().to_owned());
                    if word.text().starts_with("python") && self.project.python.is_empty() {
                        self.python_named(&word.written)?;
                    }
                }
            }
            ("bash" | "sh", _) if let Some(script) = values_of(words, &["-c", "-lc", "-ic", "-ec"]).next() => {
                (depth < DEEPEST_SHELL).then(|| self.run(source, &script, build, depth + 1)).transpose()?;
            }
            (name, _) if names_pip && let Some(arguments) = after("install") => {
                step.tool = if words.iter().take(3).any(|word| program(word) == "uv") { Tool::Uv } else { Tool::Pip };
                self.python_named(&first.written.after(first.text().len() - name.len()))?;
                let known = self.known(arguments, &mut step);
                self.pip_arguments(&known, &context, &mut step)?;
                self.project.steps.push(step);
            }
            ("conda" | "mamba" | "micromamba", "install" | "create" | "env" | "update") => {
                build.image.has_other_python = true;
                self.conda_command(arguments, step, &context)?;
            }
            ("uv", "sync") | ("poetry", "install") | ("pixi", "install") => {
                build.image.has_other_python |= program(first) != "poetry";
                self.project_command(words, &step, &context)?;
            }
            ("uv" | "pyenv", "venv" | "python" | "install" | "global") => {
                build.image.has_other_python = true;
                let version = values_of(words, &["--python", "-p", "install", "global"]).next();
                version.map_or(Ok(()), |version| self.python_named(&version))?;
            }
            (name, "setup.py") if name.starts_with("python") => {
                // It installs `.`, and the dot of `setup.py` gives that a place in the file.
                step.no_build_isolation = true;
                self.pip_arguments(&[arguments[0].written.part(5..6)], &context, &mut step)?;
                self.project.steps.push(step);
            }
            (name, script) if name.ends_with(".sh") || name.ends_with(".run") || ["bash", "sh"].contains(&name) => {
                let is_conda = [name, script]
                    .iter()
                    .any(|word| ["conda", "forge"].iter().any(|known| word.to_ascii_lowercase().contains(known)));
                build.image.has_other_python |= is_conda;
                build.image.runs_scripts |= !is_conda;
            }
            _ => {}
        }
        Ok(())
    }

    /// The arguments that can be told without running the build.
    fn known(&mut self, words: &[Word], step: &mut Step) -> Vec<Written> {
        let mut known: Vec<Written> = Vec::new();
        for word in words {
            if word.is_known {
                known.push(word.written.clone());
                continue;
            }
            let option = known.pop_if(|last| {
                ["-r", "-c", "-e", "-f", "-i"].contains(&&*last.text)
                    || last.text.ends_with("-url")
                    || last.text.ends_with("-links")
            });
            let reason = format!("`{}` is known only to the build", word.text());
            if option.is_some_and(|option| !["-r", "-c", "-e"].contains(&&*option.text)) {
                self.leave(&word.written.location, reason);
                step.indexes.push(Index { url: word.written.clone(), kind: IndexKind::Extra, name: None });
            } else {
                self.lose(&word.written.location, reason);
            }
        }
        known
    }

    /// Takes the Python that a word such as `python3.10` names.
    fn python_named(&mut self, word: &Written) -> Outcome {
        let Some(version) = ranges::python_in(word) else { return Ok(()) };
        self.project.python.retain(|limit| limit.written.text == version.text);
        self.limit_python(version, Dialect::Bare)
    }

    fn conda_command(&mut self, words: &[Word], mut step: Step, context: &Context) -> Outcome {
        if let Some(file) = values_of(words, &["-f", "--file"]).next() {
            let first = self.project.steps.len();
            match self.find(&file.text, context).filter(|name| name.ends_with("ml")) {
                Some(name) => self.include(&name, &file.location, Self::conda_environment)?,
                None => self.lose(&file.location, format!("`{}` is not among the project's environments", file.text)),
            }
            self.place_in_image(first, &step);
            return Ok(());
        }
        (step.tool, step.indexes) = (Tool::Conda, Vec::new());
        step.channels = values_of(words, &["-c", "--channel"]).collect();
        let takes_value = ["-c", "--channel", "-n", "--name", "-p", "--prefix", "--solver", "-r", "--root-prefix"];
        for pair in words.windows(2).filter(|pair| !takes_value.contains(&pair[0].text())) {
            match &pair[1] {
                word if word.text().starts_with('-') || word.text().is_empty() => {}
                word if word.is_known => self.conda_requirement(&word.written, Item::Word, &mut step)?,
                word => self.lose(&word.written.location, format!("`{}` is known only to the build", word.text())),
            }
        }
        self.project.steps.push(step);
        Ok(())
    }

    /// `uv sync` and its kin, which install the project's own manifest.
    fn project_command(&mut self, words: &[Word], step: &Step, context: &Context) -> Outcome {
        let listed = |names| {
            values_of(words, names)
                .flat_map(|value| value.text.split([',', ' ']).map(str::to_owned).collect::<Vec<_>>())
        };
        let parts = Parts {
            extras: listed(&["--extra", "--extras", "-E"]).collect(),
            groups: listed(&["--group", "--with", "--environment", "-e"]).collect(),
        };
        let (location, first) = (&words[0].written.location, self.project.steps.len());
        let pixi = self.find("pixi.toml", context).filter(|_| program(&words[0]) == "pixi");
        let manager = match program(&words[0]) {
            "uv" => Manager::Uv,
            "poetry" => Manager::Poetry,
            _ => Manager::Pixi,
        };
        match (pixi, self.find("pyproject.toml", context)) {
            (Some(name), _) => self.include(&name, location, |reader, source| reader.pixi(source, &parts))?,
            (_, Some(name)) => {
                self.include(&name, location, |reader, source| {
                    reader.pyproject(source, &parts, Some(manager)).map(drop)
                })?;
            }
            _ => self.lose(location, "the project has no `pyproject.toml` for this command"),
        }
        self.place_in_image(first, step);
        Ok(())
    }

    fn place_in_image(&mut self, first: usize, command: &Step) {
        for step in &mut self.project.steps[first..] {
            (step.image, step.arch_list) = (command.image.clone(), step.arch_list.take().or(command.arch_list.clone()));
        }
    }
}
