//! The import statements of one file.

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::{PySourceType, Stmt};
use ruff_text_size::Ranged;

use crate::model::{Project, Unread};
use crate::python;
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

/// What importing or starting the file is sure to import, and a note if it cannot be read.
pub(super) fn unguarded(project: &Project, file: &str) -> (Vec<Statement>, Option<Unread>) {
    let note =
        |line, reason: &str| Unread::new(&cudamend_core::Location { file: file.to_owned(), line }, reason, false);
    let text = match text_of(project, file) {
        Ok(text) => text,
        Err(error) => return (Vec::new(), Some(note(1, &error.to_string()))),
    };
    let read = |text: &str| {
        python::parsed(text, PySourceType::Python, |suite, error| {
            let mut line_of = line_counter(text);
            let imports =
                suite.iter().filter(|it| it.is_import_stmt() || it.is_import_from_stmt()).map(|it| Statement {
                    text: text[it.range()].to_owned(),
                    line: line_of(it.start().to_usize()),
                    imports: imports_of(it),
                    folder: None,
                });
            let error = error.map(|error| {
                note(line_counter(text)(error.offset), &format!("this is not valid Python 3: {}", error.reason))
            });
            (imports.collect(), error)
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
    if !text.lines().flat_map(seems_to_import).any(|imported| is_wanted(&imported)) {
        return Vec::new();
    }
    python::parsed(&text, PySourceType::Python, |suite, _| {
        let (mut collector, mut line_of) = (Collector(Vec::new()), line_counter(&text));
        collector.visit_body(suite);
        collector.0.into_iter().map(|(imported, offset)| (imported, line_of(offset))).collect()
    })
}
