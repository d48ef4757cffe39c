//! A Dockerfile's instructions and stages.

use cudamend_core::Arch;

use super::arguments::Context;
use super::commands::Build;
use super::shell::{Lexer, Variables, Word, here_document};
use super::{Outcome, Reader, joined};
use crate::model::{Image, PythonLimit, Step};
use crate::source::Source;
use crate::{ReadError, Written};

const INSTRUCTIONS: &str = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL USER VOLUME WORKDIR";
const MOST_INSTRUCTIONS: usize = 2000;
const MOST_STAGES: usize = 100;

struct Stage {
    name: Option<String>,
    build: Build,
    /// Kept here once a later stage has begun.
    steps: Vec<Step>,
    python: Vec<PythonLimit>,
}

/// Each instruction as one line, without the comments among its continued lines.
fn instructions(source: &Source) -> Vec<Written> {
    let first_lines = source.lines().take(3).map(|line| source.text[line].replace(' ', "").to_ascii_lowercase());
    let escape = if first_lines.into_iter().any(|line| line == "#escape=`") { '`' } else { '\\' };
    let (mut all, mut goes_on, mut document) = (Vec::<Written>::new(), false, None::<(String, bool)>);
    for range in source.lines() {
        let line = source.written(range.start..(range.end + 1).min(source.text.len()));
        let text = source.text[range].trim_end();
        let continues = text.ends_with(escape);
        let kept = 0..text.len() - usize::from(continues);
        match (&document, all.last_mut()) {
            (Some((end, _)), _) if text.trim() == end => document = None,
            (Some((_, is_script)), Some(last)) => {
                if *is_script {
                    last.append(&line, kept);
                    last.text.push(if continues { ' ' } else { '\n' });
                    last.offsets.push(line.token.end.saturating_sub(1));
                }
            }
            _ if text.trim_start().starts_with('#') || text.is_empty() => {}
            (_, last) => {
                match last.filter(|_| goes_on) {
                    Some(last) => last.append(&line, kept),
                    None => all.push(line.part(kept).after(text.len() - text.trim_start().len())),
                }
                goes_on = continues;
                if let Some(last) = all.last_mut().filter(|_| !continues)
                    && let Some(end) = here_document(&last.text)
                {
                    let program = last.text.split_whitespace().filter(|word| !word.starts_with(['-', '<'])).nth(1);
                    document = Some((end.to_owned(), program.is_none_or(|program| program.ends_with("sh"))));
                    last.text.push('\n');
                    last.offsets.push(line.token.end.saturating_sub(1));
                }
            }
        }
    }
    all
}

fn words(source: &Source, line: &Written, variables: &Variables) -> Outcome<Vec<Word>> {
    Ok(Lexer::new(source, line, false).command(variables)?.map(|(words, _)| words).unwrap_or_default())
}

impl Reader<'_> {
    pub(super) fn dockerfile(&mut self, source: &Source) -> Outcome {
        let (mut arguments, mut stages) = (Variables::new(), Vec::<Stage>::new());
        for (count, line) in instructions(source).iter().enumerate() {
            let keyword = line.text.split(char::is_whitespace).next().unwrap_or_default();
            let (rest, keyword) = (line.after(keyword.len()), keyword.to_ascii_uppercase());
            if count >= MOST_INSTRUCTIONS || stages.len() > MOST_STAGES {
                let reason = format!("it has more than {MOST_INSTRUCTIONS} instructions or {MOST_STAGES} stages");
                return Err(ReadError::at(&line.location, reason));
            }
            match (keyword.as_str(), stages.split_last_mut()) {
                ("FROM", _) => {
                    let stage = self.start_stage(line, &words(source, &rest, &arguments)?, &mut stages)?;
                    stages.push(stage);
                }
                ("ARG", None) => {
                    arguments.extend(words(source, &rest, &arguments)?.iter().filter_map(Word::assignment))
                }
                ("ARG", Some((stage, _))) => {
                    for word in words(source, &rest, &stage.build.variables)? {
                        let inherited = || (word.text().to_owned(), arguments.get(word.text()).cloned().flatten());
                        stage.build.variables.extend([word.assignment().unwrap_or_else(inherited)]);
                    }
                }
                ("ENV", Some((stage, _))) => match &words(source, &rest, &stage.build.variables)?[..] {
                    [name, first, others @ ..] if !name.text().contains('=') => {
                        let (all, mut value) = (rest.trimmed(), first.written.clone());
                        if let Some(gap) = all.text.find(char::is_whitespace).filter(|_| !others.is_empty()) {
                            value = all.after(gap).trimmed();
                        }
                        stage.build.variables.insert(name.text().to_owned(), first.is_known.then_some(value));
                    }
                    all => stage.build.variables.extend(all.iter().filter_map(Word::assignment)),
                },
                ("RUN", Some((stage, _))) => {
                    let mut inner = stage.build.clone();
                    self.run(source, &rest, &mut inner, 0)?;
                    let Build { image, pip_config, uninstalled, .. } = inner;
                    (stage.build.image, stage.build.pip_config, stage.build.uninstalled) =
                        (image, pip_config, uninstalled);
                }
                ("WORKDIR", Some((stage, _))) => {
                    let folder =
                        words(source, &rest, &stage.build.variables)?.first().map(|word| word.text().to_owned());
                    let folder = joined(&stage.build.folder, &folder.unwrap_or_default());
                    stage.build.folder = self.find(".", &Context::in_image(&folder)).unwrap_or_default();
                }
                // A stage that builds an environment, and a lean one that takes it over.
                ("COPY", Some((_, earlier))) if self.project.steps.is_empty() => {
                    let from = rest.text.split_whitespace().find_map(|word| word.strip_prefix("--from="));
                    let is_named = |(index, stage): &(usize, &Stage)| {
                        from.is_some_and(|from| Some(from.to_lowercase()) == stage.name || from == index.to_string())
                    };
                    if let Some((_, builder)) = earlier.iter().enumerate().find(is_named) {
                        (self.project.steps, self.project.python) = (builder.steps.clone(), builder.python.clone());
                    }
                }
                (known, Some(_)) if INSTRUCTIONS.split(' ').any(|name| name == known) => {}
                (_, None) => return Err(ReadError::at(&line.location, "a Dockerfile must start with `FROM`")),
                _ => return Err(ReadError::at(&line.location, format!("`{keyword}` is not an instruction"))),
            }
        }
        let last = stages.pop().ok_or_else(|| ReadError::at(&source.location(0), "it has no `FROM`"))?;
        let skips_driver_check = last.build.variables.contains_key("NVIDIA_DISABLE_REQUIRE");
        self.project.image = last.build.image.map(|image| Image { skips_driver_check, ..image });
        Ok(())
    }

    fn start_stage(&mut self, line: &Written, words: &[Word], stages: &mut [Stage]) -> Outcome<Stage> {
        let platform = words.iter().find_map(|word| word.text().strip_prefix("--platform=linux/"));
        let arch = platform.and_then(|name| match name.split('/').next()? {
            "amd64" | "x86_64" => Some(Arch::X86_64),
            "arm64" | "aarch64" => Some(Arch::Aarch64),
            _ => None,
        });
        let mut words = words.iter().filter(|word| !word.text().starts_with("--"));
        let base = words.next().ok_or_else(|| ReadError::at(&line.location, "`FROM` names no image"))?;
        let name = words.nth(1).map(|word| word.text().to_lowercase());
        if let Some(last) = stages.last_mut() {
            (last.steps, last.python) =
                (std::mem::take(&mut self.project.steps), std::mem::take(&mut self.project.python));
        }
        if let Some(parent) = stages.iter().find(|stage| stage.name == Some(base.text().to_lowercase())) {
            (self.project.steps, self.project.python) = (parent.steps.clone(), parent.python.clone());
            return Ok(Stage { name, build: parent.build.clone(), steps: Vec::new(), python: Vec::new() });
        }
        if !base.is_known {
            self.leave(&line.location, format!("the image `{}` depends on an argument with no default", base.text()));
        }
        let image = Image {
            reference: base.written.clone(),
            arch,
            system_packages: Vec::new(),
            has_other_python: false,
            runs_scripts: false,
            skips_driver_check: false,
        };
        let build = Build::in_image(image);
        Ok(Stage { name, build, steps: Vec::new(), python: Vec::new() })
    }
}
