//! Python source, parsed and never run.

mod calls;
mod evaluator;
mod expressions;
mod library;
mod setup_call;
mod strings;
mod value;

pub(crate) use evaluator::Surroundings;
use ruff_python_ast::{PySourceType, Stmt};
use ruff_text_size::Ranged;
pub(crate) use setup_call::{Listed, SetupCall, setup_call};

/// Python itself refuses more than 200. The rest allows for brackets in strings, which are counted too.
const DEEPEST_BRACKETS: usize = 2000;

/// A folder that a top-level statement puts on `sys.path`.
pub(crate) struct PathChange {
    /// The statement's number.
    pub statement: usize,
    pub folder: String,
    pub is_first: bool,
}

/// The changes that the script at `path` makes to `sys.path`, as far as they can be worked out.
pub(crate) fn path_changes(suite: &[Stmt], path: &str, around: &Surroundings) -> Vec<PathChange> {
    let mut evaluator = evaluator::Evaluator::new(around, setup_call::USUAL_MACHINE, path);
    let mut changes = Vec::new();
    for (statement, code) in suite.chunks(1).enumerate() {
        let _ = evaluator.block(code);
        for call in evaluator.observed.drain(..).filter(|call| call.name.starts_with("sys.path")) {
            let folder = call.arguments.positional.last().and_then(value::Value::text);
            let folder = folder.map(|folder| crate::names::joined(&around.current_folder, folder));
            changes.extend(folder.map(|folder| PathChange {
                statement,
                folder,
                is_first: call.name.ends_with("insert"),
            }));
        }
    }
    changes
}

/// Where a source stops being valid, and why.
pub(crate) struct SyntaxError {
    pub offset: usize,
    pub reason: String,
}

/// Hands `look` the statements that could be parsed, and the first error.
pub(crate) fn parsed<T>(text: &str, kind: PySourceType, look: impl FnOnce(&[Stmt], Option<SyntaxError>) -> T) -> T {
    let mut depth = 0usize;
    let too_deep = text.bytes().position(|byte| {
        depth = (depth + usize::from(b"([{".contains(&byte))).saturating_sub(usize::from(b")]}".contains(&byte)));
        depth > DEEPEST_BRACKETS
    });
    if let Some(offset) = too_deep {
        return look(&[], Some(SyntaxError { offset, reason: "its brackets nest too deeply".to_owned() }));
    }
    // A chain such as `1+1+1…` makes a tree as deep as the text is long, and dropping a tree recurses.
    let stack = (512 << 10) + text.len() * 128;
    stacker::maybe_grow(stack, stack, || {
        let module = ruff_python_parser::parse_unchecked_source(text, kind);
        let first = module.errors().first();
        let error =
            first.map(|error| SyntaxError { offset: error.start().to_usize(), reason: error.error.to_string() });
        look(module.suite(), error)
    })
}
