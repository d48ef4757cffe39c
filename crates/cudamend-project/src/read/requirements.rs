//! pip's requirements files.

use cudamend_core::Variables;

use super::arguments::Context;
use super::{Outcome, Reader, folder_of, need};
use crate::Written;
use crate::model::{Item, Step};
use crate::source::Source;

/// A comment starts at a `#` that is first or follows white space.
pub(super) fn without_comment(line: &Written) -> Written {
    let starts = |&(at, _): &(usize, &str)| at == 0 || line.text[..at].ends_with(char::is_whitespace);
    line.text.match_indices('#').find(starts).map_or(line.clone(), |(at, _)| line.part(0..at)).trimmed()
}

/// Each line, joined with those that continue it.
fn joined_lines(source: &Source) -> impl Iterator<Item = Written> {
    let mut lines = source.lines().map(|range| source.written(range));
    std::iter::from_fn(move || {
        let mut whole = None::<Written>;
        for line in lines.by_ref() {
            let continues = line.text.ends_with('\\') && !line.text.trim_start().starts_with('#');
            let kept = 0..line.text.len() - usize::from(continues);
            match &mut whole {
                Some(whole) => whole.append(&line, kept),
                None => whole = Some(line.part(kept)),
            }
            if !continues {
                break;
            }
        }
        whole
    })
}

/// The place and name of each `${NAME}`. pip takes only capitals, digits and `_` for a name.
fn variables_in(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    text.match_indices("${").filter_map(|(at, _)| {
        let rest = &text[at + 2..];
        let length = rest.find(|c: char| !c.is_ascii_uppercase() && !c.is_ascii_digit() && c != '_')?;
        (length > 0 && rest[length..].starts_with('}')).then(|| (at..at + length + 3, &rest[..length]))
    })
}

/// Fills in each `${NAME}` as pip does. The error is the name of a variable that is unset or empty.
pub fn expand_variables(text: &str, variables: &Variables) -> Result<String, String> {
    let (mut expanded, mut done) = (String::new(), 0);
    for (place, name) in variables_in(text) {
        expanded += &text[done..place.start];
        expanded += &variables.text(name).filter(|value| !value.is_empty()).ok_or(name)?;
        done = place.end;
    }
    Ok(expanded + &text[done..])
}

/// The values of `--hash` among a requirement's options.
fn hashes_in(options: &str) -> Vec<String> {
    let words: Vec<_> =
        options.split(|c: char| c.is_whitespace() || c == '=').filter(|word| !word.is_empty()).collect();
    words.windows(2).filter(|pair| pair[0] == "--hash").map(|pair| pair[1].to_ascii_lowercase()).collect()
}

impl Reader<'_> {
    pub(super) fn requirements_file(&mut self, source: &Source, is_constraint: bool, step: &mut Step) -> Outcome {
        let context = Context { is_constraint, ..Context::of_file(folder_of(&source.name), Item::Line) };
        joined_lines(source).try_for_each(|line| self.requirements_line(&without_comment(&line), &context, step))
    }

    /// The text with its environment variables filled in. `None`, and a note, if one of them is not set.
    pub(super) fn expanded(&mut self, written: &Written) -> Option<Written> {
        match expand_variables(&written.text, &self.project.environment.0) {
            Ok(text) if text == written.text => Some(written.clone()),
            Ok(text) => {
                let mut expanded = Written { is_editable: false, ..written.part(0..0) };
                expanded.append_at(&text, written.token.start);
                Some(expanded)
            }
            Err(name) => {
                self.lose(&written.location, format!("`{}` needs the variable {name}, which is not set", written.text));
                None
            }
        }
    }

    pub(super) fn requirements_line(&mut self, line: &Written, context: &Context, step: &mut Step) -> Outcome {
        if line.text.is_empty() {
            return Ok(());
        }
        let is_options = |line: &Written| line.text.starts_with('-');
        let Some(line) = &(if is_options(line) { Some(line.clone()) } else { self.expanded(line) }) else {
            return Ok(());
        };
        if is_options(line) {
            return self.pip_options_line(line, context, step);
        }
        let is_option = |&(at, _): &(usize, &str)| line.text[..at].ends_with(char::is_whitespace);
        let options = line.text.match_indices('-').find(is_option).map(|(at, _)| at);
        let requirement = options.map_or(line.clone(), |at| line.part(0..at).trimmed());
        let mut need = need::parse(&requirement, context.item, false)?;
        // pip takes no index from a requirement's own line, so only hashes count there.
        need.hashes = options.map(|at| hashes_in(&line.text[at..])).unwrap_or_default();
        self.add_pip(need, context, step)
    }
}
