//! Python source, parsed and never run.

use ruff_python_ast::{PySourceType, Stmt};
use ruff_text_size::Ranged;

/// Where a source stops being valid, and why.
pub(crate) struct SyntaxError {
    pub offset: usize,
    pub reason: String,
}

/// Hands `look` the statements that could be parsed, and the first error.
pub(crate) fn parsed<T>(text: &str, kind: PySourceType, look: impl FnOnce(&[Stmt], Option<SyntaxError>) -> T) -> T {
    // A chain such as `1+1+1…` makes a tree as deep as the text is long, and dropping a tree recurses.
    let stack = (512 << 10) + text.len() * 256;
    stacker::maybe_grow(stack, stack, || {
        let module = ruff_python_parser::parse_unchecked_source(text, kind);
        let first = module.errors().first();
        let error =
            first.map(|error| SyntaxError { offset: error.start().to_usize(), reason: error.error.to_string() });
        look(module.suite(), error)
    })
}
