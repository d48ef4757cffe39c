//! A script that meets a cell's failure again in a new process, so that a cure can be proved. It holds imports and at
//! most one look-up. The cell's own statements are never run again.

use std::path::Path;

use cudamend_drift::{Failure, Misfit, Missing};
use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Alias, Expr, ExprCall, Stmt};
use ruff_python_parser::parse_module;
use ruff_text_size::{Ranged, TextRange};

use super::{CellFailure, OwnFrame, Request};

pub(super) struct Replay {
    /// For the user, as one line of Python.
    pub title: String,
    code: String,
    /// Whether the cell's failure is gone if the script passes. A function may accept a keyword and hand it on.
    pub is_exact: bool,
}

/// The imports and the calls in a source, at any depth.
#[derive(Default)]
struct Parts {
    imports: Vec<Import>,
    calls: Vec<ExprCall>,
}

struct Import {
    range: TextRange,
    /// Each name that it binds, with a statement that binds only that name.
    bindings: Vec<(String, String)>,
}

impl Visitor<'_> for Parts {
    fn visit_stmt(&mut self, statement: &Stmt) {
        let binding = |start: &str, Alias { name, asname, .. }: &Alias| match asname {
            Some(alias) => (alias.to_string(), format!("{start}import {name} as {alias}")),
            None => (name.split('.').next().unwrap_or_default().to_owned(), format!("{start}import {name}")),
        };
        let bindings = match statement {
            Stmt::Import(import) => import.names.iter().map(|alias| binding("", alias)).collect(),
            Stmt::ImportFrom(import) if import.level == 0 => {
                let start = import.module.as_ref().map(|module| format!("from {module} ")).unwrap_or_default();
                import.names.iter().map(|alias| binding(&start, alias)).collect()
            }
            _ => return walk_stmt(self, statement),
        };
        self.imports.push(Import { range: statement.range(), bindings });
    }

    fn visit_expr(&mut self, expression: &Expr) {
        self.calls.extend(expression.as_call_expr().cloned());
        walk_expr(self, expression);
    }
}

impl Parts {
    fn of(source: &str) -> Self {
        let mut parts = Self::default();
        if let Ok(parsed) = parse_module(source) {
            parts.visit_body(parsed.suite());
        }
        parts
    }
}

impl OwnFrame {
    fn is_in(&self, range: TextRange) -> bool {
        let line_of = |offset: usize| self.source[..offset].matches('\n').count() + 1;
        self.line.is_some_and(|line| (line_of(range.start().into())..=line_of(range.end().into())).contains(&line))
    }
}

/// `a.b.c`, if the expression is no more than that.
fn dotted_name(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Name(name) => Some(name.id.to_string()),
        Expr::Attribute(attribute) => Some(format!("{}.{}", dotted_name(&attribute.value)?, attribute.attr)),
        _ => None,
    }
}

/// The path of an installed file from the folder of packages that holds it.
fn in_site(file: &Path) -> Option<&Path> {
    let site = file.ancestors().find(|it| it.ends_with("site-packages") || it.ends_with("dist-packages"))?;
    file.strip_prefix(site).ok()
}

fn installed_module(file: &Path) -> Option<String> {
    let path = in_site(file)?.with_extension("");
    let names: Vec<_> = path.iter().filter_map(|name| name.to_str()).filter(|name| *name != "__init__").collect();
    let is_name = |name: &&str| name.chars().all(|it| it.is_alphanumeric() || it == '_');
    names.iter().all(is_name).then(|| names.join("."))
}

impl Replay {
    pub fn of(request: &Request, cell: &CellFailure) -> Option<Self> {
        let (frame, failure) = (cell.own_frames.last()?, Failure::read(&cell.traceback)?);
        let parts = Parts::of(&frame.source);
        let imports = parts.imports.iter().filter(|import| frame.is_in(import.range));
        let imports: Vec<_> = imports.flat_map(|import| &import.bindings).map(|(_, line)| line.clone()).collect();
        let is_own = |file: &str| cell.own_frames.iter().any(|frame| frame.file == file);
        let importing = failure.frames().into_iter().find(|frame| frame.is_module_body && !is_own(&frame.file));
        // A line may hold a statement after its imports, and that may be the one that failed.
        let is_import_error = ["ImportError", "ModuleNotFoundError"].contains(&failure.root().class.as_str());
        if !imports.is_empty() && (is_import_error || importing.is_some()) {
            return Some(Self::exact(&imports));
        }
        // A call has set off an import.
        if let Some(module) = importing.and_then(|frame| installed_module(frame.file.as_ref())) {
            return Some(Self::exact(&[format!("import {module}")]));
        }
        match failure.chain().iter().find_map(Missing::of)? {
            Missing::Module(module) => Some(Self::exact(&[format!("import {module}")])),
            Missing::Name { module, name } => Some(match failure.root().class.as_str() {
                "ImportError" => Self::exact(&[format!("from {module} import {name}")]),
                _ => Self::exact(&[format!("import {module}"), format!("{module}.{name}")]),
            }),
            Missing::Call { misfit: Misfit::Keyword(keyword), .. } => {
                Self::of_keyword(request, frame, &parts, &keyword)
            }
            _ => None,
        }
    }

    fn exact(lines: &[String]) -> Self {
        Self { title: lines.join("; "), code: lines.join("\n"), is_exact: true }
    }

    /// The script makes the call only where the signature refuses it, so the function's body never runs.
    fn of_keyword(request: &Request, frame: &OwnFrame, parts: &Parts, keyword: &str) -> Option<Self> {
        let is_failed = |call: &&ExprCall| frame.is_in(call.range()) && call.arguments.find_keyword(keyword).is_some();
        let callee = dotted_name(&parts.calls.iter().find(is_failed)?.func)?;
        let sources = request.cells.iter().chain([&frame.source]);
        let bindings = sources.flat_map(|source| Parts::of(source).imports).flat_map(|import| import.bindings);
        let (_, import) = bindings.rev().find(|(name, _)| callee.split('.').next() == Some(name))?;
        let code = format!(
            "{import}\nimport inspect\nparameters = inspect.signature({callee}, follow_wrapped=False).parameters\n\
             if '{keyword}' not in parameters and all(it.kind != it.VAR_KEYWORD for it in parameters.values()):\n    \
             {callee}({keyword}=None)"
        );
        Some(Self { title: format!("{callee}({keyword}=…)"), code, is_exact: false })
    }

    /// The script, which finds modules where the kernel does.
    pub fn script(&self, request: &Request, cell: &CellFailure) -> String {
        // `%run` puts a script's folder on the path only while the script runs.
        let scripts = cell.own_frames.iter().map(|frame| Path::new(&frame.file)).filter(|file| file.is_file());
        let folders = scripts.filter_map(|file| file.parent()?.to_str());
        let path: Vec<_> = folders.chain(request.path.iter().map(String::as_str)).collect();
        format!("import sys\nsys.path[:0] = {}\n{}\n", serde_json::json!(path), self.code)
    }
}
