//! The import statements of one file.

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::{PySourceType, Stmt};
use ruff_text_size::Ranged;

use crate::model::{Project, Unread};
use crate::names::{absolute_name, joined};
use crate::python::{self, Surroundings};
use crate::read::notebook;
use crate::source::{decoded, read_limited};

/// A larger source is generated data.
const SOURCE_LIMIT: u64 = 4 << 20;

/// `import module`, or `from module import names` with `level` dots before the module.
pub(super) struct Imported {
    pub module: String,
    pub names: Vec<String>,
    pub level: u32,
}

pub(super) struct Statement {
    pub text: String,
    pub line: u32,
    pub imports: Vec<Imported>,
    /// The project's folder that it puts on `sys.path`.
    pub folder: Option<String>,
}

fn imports_of(statement: &Stmt) -> Vec<Imported> {
    match statement {
        Stmt::Import(import) => {
            let modules = import.names.iter().map(|alias| alias.name.to_string());
            modules.map(|module| Imported { module, names: Vec::new(), level: 0 }).collect()
        }
        Stmt::ImportFrom(import) => vec![Imported {
            module: import.module.as_ref().map(ToString::to_string).unwrap_or_default(),
            names: import.names.iter().map(|alias| alias.name.to_string()).collect(),
            level: import.level,
        }],
        _ => Vec::new(),
    }
}

fn text_of(project: &Project, file: &str) -> Result<String, crate::ReadError> {
    let text = decoded(&read_limited(&project.root.join(file), file, SOURCE_LIMIT)?);
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// Gives the line of each offset, for offsets that only grow.
fn line_counter(text: &str) -> impl FnMut(usize) -> u32 {
    let (mut counted, mut line) = (0, 1);
    move |offset| {
        line += text.as_bytes()[counted..offset.max(counted)].iter().filter(|&&byte| byte == b'\n').count() as u32;
        counted = offset.max(counted);
        line
    }
}

/// The text up to the first definition after its last top-level import. Most of a file comes after that.
fn head(text: &str) -> &str {
    let last = ["\nimport ", "\nfrom "].into_iter().filter_map(|start| text.rfind(start)).max().unwrap_or(0);
    let end = ["\ndef ", "\nclass ", "\n@"].into_iter().filter_map(|start| text[last..].find(start)).min();
    end.map_or(text, |length| &text[..last + length])
}

/// The top-level statements of `text` that import or change `sys.path`.
fn top_level(
    project: &Project,
    file: &str,
    text: &str,
    suite: &[Stmt],
    mut line_of: impl FnMut(usize) -> u32,
) -> Vec<Statement> {
    let is_import = |statement: &Stmt| statement.is_import_stmt() || statement.is_import_from_stmt();
    let suite = &suite[..suite.iter().rposition(is_import).map_or(0, |last| last + 1)];
    let (mut root, mut changes) = (String::new(), Vec::new());
    if text.contains("sys.path") {
        root = absolute_name(&project.root);
        let around = Surroundings { current_folder: root.clone(), read: &|_| None, variables: &project.environment.0 };
        changes = python::path_changes(suite, &joined(&root, file), &around);
    }
    let mut statements = Vec::new();
    for (number, statement) in suite.iter().enumerate() {
        let line = line_of(statement.start().to_usize());
        for change in changes.iter().filter(|change| change.statement == number) {
            // JSON's strings are Python's too.
            let literal = serde_json::Value::from(change.folder.as_str());
            let call = if change.is_first { format!("insert(0, {literal})") } else { format!("append({literal})") };
            let inside = std::path::Path::new(&change.folder).strip_prefix(&root).ok();
            let folder = inside.map(|folder| joined("", &folder.to_string_lossy()));
            statements.push(Statement {
                text: format!("import sys; sys.path.{call}"),
                line,
                imports: Vec::new(),
                folder,
            });
        }
        let imports = imports_of(statement);
        if !imports.is_empty() {
            statements.push(Statement { text: text[statement.range()].to_owned(), line, imports, folder: None });
        }
    }
    statements
}

fn note(file: &str, line: u32, reason: &str) -> Unread {
    Unread::new(&cudamend_core::Location { file: file.to_owned(), line }, reason, false)
}

/// What running every cell of the notebook that is the project's entry is sure to import.
fn of_notebook(project: &Project, file: &str) -> (Vec<Statement>, Option<Unread>) {
    let Some(source) = project.sources.iter().find(|source| source.name == file) else { return Default::default() };
    // Other cell magics, such as `%%writefile`, do not run their cell as Python.
    let is_python =
        |text: &str| !text.starts_with("%%") || ["%%capture", "%%time"].iter().any(|it| text.starts_with(it));
    let mut statements = Vec::new();
    for cell in notebook::code_cells(source).unwrap_or_default().iter().filter(|cell| is_python(cell.text.trim_start()))
    {
        let line_of = |offset: usize| source.location(cell.offsets.get(offset).copied().unwrap_or(0)).line;
        statements.extend(python::parsed(&cell.text, PySourceType::Ipynb, |suite, _| {
            top_level(project, file, &cell.text, suite, line_of)
        }));
    }
    let of_colab: Vec<_> = statements.extract_if(.., |statement| statement.text.contains("google.colab")).collect();
    (statements, of_colab.first().map(|first| note(file, first.line, "`google.colab` exists only on Colab")))
}

/// What importing or starting the file is sure to import, and a note if some of it cannot be.
pub(super) fn unguarded(project: &Project, file: &str) -> (Vec<Statement>, Option<Unread>) {
    if file.ends_with(".ipynb") {
        return of_notebook(project, file);
    }
    let text = match text_of(project, file) {
        Ok(text) => text,
        Err(error) => return (Vec::new(), Some(note(file, 1, &error.to_string()))),
    };
    let read = |text: &str| {
        python::parsed(text, PySourceType::Python, |suite, error| {
            let error = error.map(|error| {
                note(file, line_counter(text)(error.offset), &format!("this is not valid Python 3: {}", error.reason))
            });
            (top_level(project, file, text, suite, line_counter(text)), error)
        })
    };
    // The cut may have fallen inside a string.
    Some(read(head(&text))).filter(|(_, error)| error.is_none()).unwrap_or_else(|| read(&text))
}

/// What a line would import if it were a statement. It may as well be part of a string.
fn seems_to_import(line: &str) -> Vec<Imported> {
    fn first_words(list: &str) -> impl Iterator<Item = String> {
        let words = list.split(',').filter_map(|item| item.split([' ', '(', ')', ';', '#']).find(|it| !it.is_empty()));
        words.map(str::to_owned)
    }
    let Some((before, after)) = line.split_once("import ") else { return Vec::new() };
    match before.rsplit([':', ';']).next().unwrap_or_default().trim() {
        "" => first_words(after).map(|module| Imported { module, names: Vec::new(), level: 0 }).collect(),
        start => {
            let module = start.strip_prefix("from ").map(str::trim).filter(|module| !module.starts_with('.'));
            Vec::from_iter(module.map(|it| Imported {
                module: it.to_owned(),
                names: first_words(after).collect(),
                level: 0,
            }))
        }
    }
}

/// Every import, however deep, with its line. Nothing, unless a quick look finds one that `is_wanted`.
pub(super) fn all(project: &Project, file: &str, is_wanted: impl Fn(&Imported) -> bool) -> Vec<(Imported, u32)> {
    struct Collector(Vec<(Imported, usize)>);
    impl StatementVisitor<'_> for Collector {
        fn visit_stmt(&mut self, statement: &Stmt) {
            self.0.extend(imports_of(statement).into_iter().map(|it| (it, statement.start().to_usize())));
            walk_stmt(self, statement);
        }
    }
    let text = text_of(project, file).unwrap_or_default();
    // Most lines import nothing, and one search of the whole text passes over them fastest.
    let mut done = 0;
    let lines = text.match_indices("import ").filter_map(|(at, _)| {
        let start = done + text.get(done..at)?.rfind('\n').map_or(0, |end| end + 1);
        done = text[at..].find('\n').map_or(text.len(), |length| at + length);
        Some(&text[start..done])
    });
    if !lines.flat_map(seems_to_import).any(|imported| is_wanted(&imported)) {
        return Vec::new();
    }
    python::parsed(&text, PySourceType::Python, |suite, _| {
        let (mut collector, mut line_of) = (Collector(Vec::new()), line_counter(&text));
        collector.visit_body(suite);
        collector.0.into_iter().map(|(imported, offset)| (imported, line_of(offset))).collect()
    })
}
