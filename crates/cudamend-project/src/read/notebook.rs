//! Jupyter notebooks: their code cells, and the shell commands in them.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Outcome;
use crate::source::Source;
use crate::{ReadError, Written};

#[derive(Deserialize)]
struct Notebook<'a> {
    #[serde(borrow)]
    cells: Option<Vec<Cell<'a>>>,
    /// Before format 4, the cells stood one level down.
    #[serde(borrow, default)]
    worksheets: Vec<Notebook<'a>>,
}

#[derive(Deserialize)]
struct Cell<'a> {
    cell_type: String,
    #[serde(borrow, alias = "input")]
    source: Option<&'a RawValue>,
}

/// The text of each code cell. Every byte of it is placed at the line of the file that holds it.
pub(crate) fn code_cells(source: &Source) -> Outcome<Vec<Written>> {
    let refuse =
        |offset, reason: &str| ReadError::at(&source.location(offset), format!("this is not a notebook: {reason}"));
    let notebook: Notebook = serde_json::from_str(&source.text).map_err(|error| {
        let reason = error.to_string();
        refuse(source.line_start(error.line()), reason.split(" at line ").next().unwrap_or_default())
    })?;
    let older = notebook.worksheets.into_iter().filter_map(|sheet| sheet.cells).next();
    let cells = notebook.cells.or(older).ok_or_else(|| refuse(0, "it has no `cells`"))?;
    let offset_of = |raw: &RawValue| source.offset_of(raw.get());
    let text_of = |raw: &RawValue| {
        let mut text = source.written(offset_of(raw)..offset_of(raw));
        for piece in serde_json::from_str::<Vec<&RawValue>>(raw.get()).unwrap_or(vec![raw]) {
            let line: String = serde_json::from_str(piece.get())
                .map_err(|_| refuse(offset_of(piece), "a cell's `source` is not text"))?;
            text.append_at(&line.replace('\r', ""), offset_of(piece));
        }
        Ok(text)
    };
    cells.iter().filter(|cell| cell.cell_type == "code").filter_map(|cell| cell.source).map(text_of).collect()
}

/// Whether the whole cell is a shell's script.
fn is_shell_cell(cell: &str) -> bool {
    let mut words = cell.split_whitespace();
    matches!(
        (words.next(), words.next()),
        (Some("%%bash" | "%%sh" | "%%shell"), _) | (Some("%%script"), Some("bash" | "sh"))
    )
}

/// A shell's script in a cell.
pub(super) struct Command {
    pub text: Written,
    /// Whether it is indented, and so stands under a condition, a loop or a function.
    pub is_nested: bool,
    /// Whether what it sets outlasts it, as with `%cd` and `%env`.
    pub is_magic: bool,
}

pub(super) fn commands_in(cell: &Written) -> Vec<Command> {
    let whole = super::shell::without_continuations(cell);
    if is_shell_cell(&cell.text) {
        let body = whole.after(whole.text.find('\n').unwrap_or(whole.text.len()));
        return vec![Command { text: body, is_nested: false, is_magic: false }];
    }
    let command = |line: Written| {
        let (text, is_nested) = (line.trimmed(), line.text.starts_with([' ', '\t']));
        let is_shell = text.text.starts_with('!');
        // IPython also takes a magic command without its `%`.
        let is_magic = ["pip install ", "%pip ", "%conda ", "%mamba ", "%uv ", "%cd ", "%env "];
        let is_magic = is_magic.iter().any(|start| text.text.starts_with(start));
        let start = text.text.len() - text.text.trim_start_matches(['!', '%']).len();
        (is_shell || is_magic).then(|| Command { text: text.after(start), is_nested, is_magic })
    };
    whole.lines().into_iter().filter_map(command).collect()
}
