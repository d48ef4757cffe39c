//! The commands that a README or an INSTALL file shows, in Markdown, reStructuredText or plain text.

use super::shell::{Lexer, Variables, Word};
use crate::Written;
use crate::source::Source;

const PROGRAMS: &str =
    "accelerate cd conda deepspeed export git gradio mamba micromamba pip poetry python streamlit sudo torchrun uv";
const LONGEST_LINE: usize = 1 << 13;

/// One line of commands.
pub(super) struct Shown {
    pub line: Written,
    /// The heading above it, in lower case.
    pub heading: String,
    /// The comment or the short sentence that introduces it, in lower case.
    pub remark: String,
    /// Counts the code blocks. A reader starts each of them in the project's folder.
    pub block: usize,
}

/// A script that a README runs.
#[derive(Debug, PartialEq)]
pub(crate) enum Run {
    /// Its path, from the project's folder.
    File(String),
    Module(String),
}

/// `python3.10` and `/usr/bin/pip3` without their folder and version.
pub(super) fn program_of(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or_default().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// The command in a line, without a prompt such as `(env) $`.
fn command_in(line: &Written) -> Option<Written> {
    let mut line = line.trimmed();
    if let Some(end) = line.text.find(") ").filter(|_| line.text.starts_with('(')) {
        line = line.after(end + 2);
    }
    line = line.after(line.text.len() - line.text.trim_start_matches(['$', '%', '!', '>', ' ']).len());
    let first = line.text.split_whitespace().find(|word| !word.contains('='))?;
    PROGRAMS.split(' ').any(|program| program == program_of(first)).then_some(line)
}

pub(super) fn commands(source: &Source) -> Vec<Shown> {
    let (mut shown, mut is_fenced, mut block) = (Vec::new(), false, 0);
    let (mut heading, mut remark, mut previous) = (String::new(), String::new(), String::new());
    let mut lines = source.lines().filter(|range| range.len() < LONGEST_LINE).map(|range| {
        let line = source.written(range);
        let is_indented = line.text.starts_with("  ") || line.text.starts_with('\t');
        (line.after(line.text.len() - line.text.trim_start_matches(['>', ' ', '\t']).len()).trimmed(), is_indented)
    });
    while let Some((mut line, is_indented)) = lines.next() {
        let text = line.text.to_lowercase();
        let is_underline = text.len() > 2 && text.chars().all(|c| "=-~^".contains(c)) && !text.starts_with("~~~");
        if (text.starts_with("```") && text.matches("```").count() == 1) || text.starts_with("~~~") {
            is_fenced = !is_fenced;
            block += 1;
            remark = if is_fenced { remark } else { String::new() };
        } else if text.starts_with('#') && (is_fenced || is_indented) {
            remark = text.clone();
        } else if !is_fenced && (text.starts_with('#') || text.contains("<summary>") || is_underline) {
            (heading, remark) = (if is_underline { previous } else { text.clone() }, String::new());
        } else if (is_fenced || is_indented || text.starts_with("$ ")) && command_in(&line).is_some() {
            while line.text.ends_with('\\') && line.text.len() < LONGEST_LINE {
                line = line.part(0..line.text.len() - 1);
                let Some((next, _)) = lines.next() else { break };
                line.append_at(" ", next.token.start);
                line.append(&next, 0..next.text.len());
            }
            let remark = text.split_once(" #").map_or(remark.clone(), |(_, comment)| comment.to_owned());
            shown.extend(command_in(&line).map(|line| Shown { line, heading: heading.clone(), remark, block }));
        } else if !is_fenced && !text.is_empty() {
            block += 1;
            // In a long paragraph, the last sentence is the one that leads to the code.
            remark = text.trim_end_matches('.').rsplit(". ").next().unwrap_or_default().to_owned();
            let mut start = 0;
            let pieces = line.text.replace("```", "  `").replace("``", " `");
            for (count, piece) in pieces.split('`').enumerate() {
                let span = (count % 2 == 1).then(|| command_in(&line.part(start..start + piece.len()))).flatten();
                // A span that ends in dots only refers to a command.
                let span = span.filter(|span| !span.text.ends_with("...") && !span.text.ends_with('…'));
                let remark = pieces[..start].to_lowercase().rsplit(". ").next().unwrap_or_default().to_owned();
                shown.extend(span.map(|line| Shown { line, heading: heading.clone(), remark, block }));
                start += piece.len() + 1;
            }
        }
        previous = text;
    }
    shown
}

/// The code spans and list items that may be a requirement, such as `timm==0.3.2` in a sentence.
pub(super) fn mentions(source: &Source) -> Vec<Written> {
    let has_range = |text: &str| ["==", ">=", "<="].iter().any(|operator| text.contains(operator));
    let lines = source.lines().filter(|range| range.len() < LONGEST_LINE && has_range(&source.text[range.clone()]));
    let of_line = |line: Written| match line.text.contains('`') {
        true => line.split('`').into_iter().skip(1).step_by(2).collect(),
        false => vec![line.after(line.text.len() - line.text.trim_start_matches(['-', '*', '+', ' ']).len()).trimmed()],
    };
    lines.map(|range| source.written(range)).flat_map(of_line).filter(|piece| has_range(&piece.text)).collect()
}

/// What one command starts.
fn run_by(words: &[Word], folder: &str) -> Option<Run> {
    let mut texts = words.iter().filter(|word| word.assignment().is_none()).map(Word::text);
    let launchers = ["python", "torchrun", "accelerate", "deepspeed", "streamlit", "gradio", "uv", "poetry"];
    launchers.contains(&program_of(texts.next()?)).then_some(())?;
    while let Some(text) = texts.next() {
        if text.ends_with(".py") {
            return Some(Run::File(super::joined(folder, text)));
        }
        let module = (text == "-m").then(|| texts.next()).flatten();
        if let Some(module) = module.filter(|module| !module.starts_with("torch.distributed")) {
            return Some(Run::Module(module.to_owned()));
        }
    }
    None
}

/// The scripts that a README runs. One that follows a `cd` is given from both folders, since the `cd` may lead into
/// the project itself.
pub(crate) fn runs(source: &Source) -> Vec<Run> {
    let (mut runs, mut folder, mut last_block) = (Vec::new(), String::new(), 0);
    for Shown { line, block, .. } in commands(source) {
        if std::mem::replace(&mut last_block, block) != block {
            folder.clear();
        }
        let mut lexer = Lexer::new(source, &line, true);
        while let Ok(Some((words, _))) = lexer.command(&Variables::new()) {
            match &words[..] {
                [first, path] if first.text() == "cd" => folder = super::joined(&folder, path.text()),
                _ => runs.extend([&folder, ""].into_iter().filter_map(|folder| run_by(&words, folder))),
            }
        }
    }
    runs.dedup();
    runs
}
