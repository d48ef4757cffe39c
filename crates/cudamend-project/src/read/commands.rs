//! The shell commands that install something, in a Dockerfile's `RUN`, a script, a notebook or a README.

use super::arguments::Context;
use super::shell::{Lexer, Variables, Word};
use super::{Outcome, Reader, joined, need, ranges};
use crate::Written;
use crate::model::{Dialect, Image, Index, IndexKind, Item, Manager, Need, Origin, Parts, Step, Tool};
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
    pub image: Option<Image>,
    pub variables: Variables,
    /// What `pip config set` has stored, under the names of pip's variables.
    pub pip_config: Variables,
    /// The packages that `pip uninstall` has removed.
    pub uninstalled: Vec<String>,
    /// The current folder, relative to the one that the project is taken to be copied to.
    pub folder: String,
    /// The names that the project's own clone may have.
    own_names: Vec<String>,
    /// Outside an image: the address of each other repository that was cloned, and its folder.
    pub clones: Vec<(String, String)>,
    has_cloned: bool,
    pub is_in_readme: bool,
}

impl Build {
    pub fn outside_image(own_names: Vec<String>) -> Self {
        Self {
            image: None,
            variables: Variables::new(),
            pip_config: Variables::new(),
            uninstalled: Vec::new(),
            folder: String::new(),
            own_names,
            clones: Vec::new(),
            has_cloned: false,
            is_in_readme: false,
        }
    }

    pub fn in_image(image: Image) -> Self {
        Self { image: Some(image), ..Self::outside_image(Vec::new()) }
    }

    fn change_image(&mut self, change: impl FnOnce(&mut Image)) {
        if let Some(image) = &mut self.image {
            change(image);
        }
    }

    /// The address that installs `path`, if that lies in a cloned repository.
    fn address_of(&self, path: &str) -> Option<String> {
        self.clones.iter().rev().find_map(|(address, folder)| match path.strip_prefix(folder.as_str())? {
            "" => Some(address.clone()),
            inner => Some(need::within(address, Some(inner.strip_prefix('/')?))),
        })
    }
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
            own.map_or(build.variables.get(name).or(build.pip_config.get(name)).cloned().flatten(), |(_, value)| value)
        };
        let last = words.last().unwrap_or(first);
        let mut step = Step {
            arch_list: variable("TORCH_CUDA_ARCH_LIST").filter(|list| !list.text.is_empty()),
            image: build.image.clone(),
            // A script that `sh -c` takes from variables may be written in any order.
            command: Some(first.place.start.min(last.place.start)..last.place.end),
            ..Step::default()
        };
        let is_for_uv = words.iter().any(|word| program(word) == "uv");
        let [backend, strategy] =
            ["UV_TORCH_BACKEND", "UV_INDEX_STRATEGY"].map(|it| variable(it).filter(|_| is_for_uv));
        for (name, kind) in INDEX_VARIABLES {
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
            ("cd", path) if build.image.is_some() => build.folder = joined(&folder, path),
            ("cd" | "pushd", path) => build.folder = self.folder_after(build, path),
            ("popd", _) => build.folder.clear(),
            ("git", "clone" | "checkout") if build.image.is_none() => self.git_command(arguments, build),
            ("apt-get" | "apt" | "yum" | "dnf" | "zypper", _) => {
                for word in after("install").into_iter().flatten().filter(|word| !word.text().starts_with('-')) {
                    build.change_image(|image| image.system_packages.push(word.text().to_owned()));
                    if word.text().starts_with("python") && self.project.python.is_empty() {
                        self.python_named(&word.written)?;
                    }
                }
            }
            ("bash" | "sh", _) if let Some(script) = values_of(words, &["-c", "-lc", "-ic", "-ec"]).next() => {
                (depth < DEEPEST_SHELL).then(|| self.run(source, &script, build, depth + 1)).transpose()?;
            }
            _ if names_pip && let Some([key, value]) = after("config").and(after("set")) => {
                let name = key.text().rsplit('.').next().unwrap_or_default().replace('-', "_").to_uppercase();
                build.pip_config.insert(format!("PIP_{name}"), value.is_known.then(|| value.written.clone()));
            }
            _ if names_pip && let Some(names) = after("uninstall") => {
                build.uninstalled.extend(names.iter().map(|name| need::normalised(name.text())));
                let stays =
                    |need: &Need| need.is_constraint || names.iter().all(|it| need::normalised(it.text()) != need.name);
                self.project.steps.iter_mut().for_each(|step| step.needs.retain(stays));
            }
            (name, _) if names_pip && let Some(arguments) = after("install").or(after("sync")) => {
                step.tool = if words.iter().take(3).any(|word| program(word) == "uv") { Tool::Uv } else { Tool::Pip };
                self.python_named(&first.written.after(first.text().len() - name.len()))?;
                backend.into_iter().for_each(|backend| step.add_torch_backend(backend));
                strategy.into_iter().for_each(|strategy| step.set_index_strategy(&strategy.text));
                let mut known = self.known(arguments, &mut step);
                // `uv pip sync` takes files where `install` takes packages.
                let is_file = |word: &mut Written| [".txt", ".in", ".toml"].iter().any(|end| word.text.ends_with(end));
                for file in known.extract_if(.., |word| after("install").is_none() && is_file(word)).collect::<Vec<_>>()
                {
                    self.included(&file, false, &context, &mut step)?;
                }
                self.pip_command(&known, build, step)?;
            }
            ("conda" | "mamba" | "micromamba", "install" | "create" | "env" | "update") => {
                build.change_image(|image| image.has_other_python = true);
                self.conda_command(arguments, step, &context)?;
            }
            ("uv", "sync") | ("poetry", "install") | ("pixi", "install") if build.image.is_some() => {
                build.change_image(|image| image.has_other_python |= program(first) != "poetry");
                self.project_command(words, &step, &context)?;
            }
            ("uv" | "pyenv", "venv" | "python" | "install" | "global") => {
                build.change_image(|image| image.has_other_python = true);
                let version = values_of(words, &["--python", "-p", "install", "global"]).next();
                version.map_or(Ok(()), |version| self.python_named(&version))?;
            }
            (name, "setup.py") if name.starts_with("python") => {
                // It installs `.`, and the dot of `setup.py` gives that a place in the file.
                step.no_build_isolation = true;
                self.pip_command(&[arguments[0].written.part(5..6)], build, step)?;
            }
            (name, script) if name.ends_with(".sh") || name.ends_with(".run") || ["bash", "sh"].contains(&name) => {
                let is_conda = [name, script]
                    .iter()
                    .any(|word| ["conda", "forge"].iter().any(|known| word.to_ascii_lowercase().contains(known)));
                build.change_image(|image| {
                    image.has_other_python |= is_conda;
                    image.runs_scripts |= !is_conda;
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn pip_command(&mut self, words: &[Written], build: &Build, mut step: Step) -> Outcome {
        let context =
            Context { is_elsewhere: build.address_of(&build.folder).is_some(), ..Context::in_image(&build.folder) };
        let first_note = self.project.unread.len();
        self.pip_arguments(words, &context, &mut step)?;
        for need in &mut step.needs {
            if let Origin::Folder { path, has_kernels: None, .. } = &need.origin
                && let Some(address) = build.address_of(path)
            {
                (need.name, need.origin) = need::located(&address);
                let notes = self.project.unread.split_off(first_note);
                self.project.unread.extend(notes.into_iter().filter(|note| note.location != *need.location()));
            }
        }
        // The image, or another package, may have brought the one that was removed.
        step.upgrades |= step.needs.iter().any(|need| build.uninstalled.contains(&need.name));
        self.project.steps.push(step);
        Ok(())
    }

    /// Instructions start outside the project, so a folder that is neither in it nor another clone is the project's own.
    fn folder_after(&self, build: &Build, path: &str) -> String {
        let target = joined(&build.folder, path.strip_prefix("/content/").unwrap_or(path));
        let is_own_clone = build.folder.is_empty() && build.own_names.contains(&need::normalised(&target));
        let is_package_folder = is_own_clone && !self.has(&joined(&target, "setup.py"));
        if build.address_of(&target).is_some() {
            return target;
        }
        self.find(&target, &Context::in_image("")).filter(|_| !is_package_folder).unwrap_or_default()
    }

    fn git_command(&self, words: &[Word], build: &mut Build) {
        let mut plain = words.iter().skip(1).map(Word::text).filter(|word| !word.starts_with('-'));
        if words[0].text() == "checkout" {
            let clone = build.clones.iter_mut().rfind(|(_, folder)| *folder == build.folder);
            if let Some(((address, _), revision)) = clone.zip(plain.next()) {
                let path = address.rfind('/').unwrap_or(0);
                address.truncate(address[path..].find('@').map_or(address.len(), |at| path + at));
                *address += &format!("@{revision}");
            }
            return;
        }
        let Some(url) = plain.find(|word| word.contains(':')) else { return };
        let name = need::last_part(url).trim_end_matches(".git").to_owned();
        let branch = values_of(words, &["-b", "--branch"]).next().map(|branch| branch.text);
        let target = plain.find(|word| Some(*word) != branch.as_deref() && word.parse::<u32>().is_err());
        // The project may lie in a folder of another name. Its own clone is then the first, and no library that we know.
        let is_library = crate::provider_of(&name.to_lowercase().replace('-', "_")).is_some() || name == "apex";
        let is_first = !std::mem::replace(&mut build.has_cloned, true) && self.project.steps.is_empty();
        let is_own =
            build.own_names.contains(&need::normalised(&name)) || (is_first && !is_library && build.is_in_readme);
        if !is_own {
            let folder = joined(&build.folder, target.unwrap_or(&name));
            build.clones.push((need::git_address(url, branch.as_deref(), None), folder));
        }
    }

    /// The arguments that can be told without running the build.
    fn known(&mut self, words: &[Word], step: &mut Step) -> Vec<Written> {
        let mut known: Vec<Written> = Vec::new();
        for word in words {
            // IPython fills in `{name}` from the notebook's variables.
            if word.is_known && !word.text().contains('{') {
                known.push(word.written.clone());
                continue;
            }
            let option = known.pop_if(|last| {
                ["-r", "-c", "-e", "-f", "-i"].contains(&&*last.text)
                    || last.text.ends_with("-url")
                    || last.text.ends_with("-links")
            });
            let reason = format!("`{}` is known only to the build", word.text());
            let kind = match option.as_ref().map(|option| option.text.as_str()) {
                None | Some("-r" | "-c" | "-e") => {
                    self.lose(&word.written.location, reason);
                    continue;
                }
                Some("-i" | "--index-url") => IndexKind::Main,
                Some(_) => IndexKind::Extra,
            };
            self.leave(&word.written.location, reason);
            step.indexes.push(Index { url: word.written.clone(), kind, name: None });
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
        let has = |flag: &str| words.iter().any(|word| word.text() == flag);
        let mut parts = Parts {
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
                    let all = super::pyproject::all_parts(source)?;
                    parts.extras.extend(all.extras.into_iter().filter(|_| has("--all-extras")));
                    parts.groups.extend(all.groups.into_iter().filter(|_| has("--all-groups")));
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
