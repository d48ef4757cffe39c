//! Walks a Python file, and hands each import, dotted name and call to the rules, with its names resolved.

mod calls;
mod dataclasses;
mod names;
mod patterns;
mod scope;
mod setup;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cudamend_core::formats::hook::StandIn;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{ExceptHandler, Expr, Stmt, StmtFunctionDef, StmtTry};
use ruff_text_size::Ranged;

use self::scope::{Scope, Scopes};
use crate::rules::{Argument, PythonPattern};
use crate::text::Text;
use crate::{Audience, Edit, Finding, PortedFile, Rule};

/// `async` has been a keyword since Python 3.7. As an argument's name it is parsed as this word of the same length.
const ASYNC_ARGUMENT: &str = "asyn_";

/// The rules that apply, by the names that they are about.
#[derive(Default)]
struct Table {
    names: BTreeMap<&'static str, (&'static Rule, &'static str)>,
    modules: BTreeMap<&'static str, (&'static Rule, &'static str)>,
    calls: Vec<(&'static Rule, &'static Argument)>,
    patterns: Vec<(&'static Rule, PythonPattern)>,
}

impl Table {
    fn new(rules: &[&'static Rule]) -> Self {
        let mut table = Self::default();
        for &rule in rules {
            let entry = |(name, value): (&'static String, &'static String)| (name.as_str(), (rule, value.as_str()));
            table.names.extend(rule.python.names.iter().map(entry));
            table.modules.extend(rule.python.modules.iter().map(entry));
            table.calls.extend(rule.python.argument.iter().map(|argument| (rule, argument)));
            table.patterns.extend(rule.python.pattern.map(|pattern| (rule, pattern)));
        }
        table
    }
}

/// What the surrounding code does to cope with other versions.
#[derive(Clone, Copy, Default)]
struct Guards {
    imports: bool,
    attributes: bool,
}

struct Examiner<'a> {
    table: &'a Table,
    text: &'a Text<'a>,
    module: &'a [Stmt],
    audience: Audience,
    is_setup_script: bool,
    scopes: Scopes<'a>,
    guards: Guards,
    /// The base of the class around, if it has exactly one.
    base: Option<String>,
    function: Option<&'a StmtFunctionDef>,
    /// The qualified names that the file assigns to, and so supplies by itself.
    assigned: BTreeSet<String>,
    /// Each with the qualified name that it is about, if any.
    findings: Vec<(Finding, Option<String>)>,
}

pub fn examine(files: &mut [PortedFile], rules: &[&'static Rule], audience: Audience) {
    let table = Table::new(rules);
    for file in files {
        let mut parsed = ruff_python_parser::parse_unchecked_source(&file.text.content, Default::default());
        if !parsed.errors().is_empty() && file.text.content.contains("async") {
            parsed = ruff_python_parser::parse_unchecked_source(&masking_async(&file.text.content), Default::default());
        }
        let body = &parsed.syntax().body;
        let mut examiner = Examiner {
            table: &table,
            text: &file.text,
            module: body,
            audience,
            is_setup_script: file.source.path.rsplit('/').next() == Some("setup.py"),
            scopes: Scopes(vec![Scope::of(None, body)]),
            guards: Guards::default(),
            base: None,
            function: None,
            assigned: BTreeSet::new(),
            findings: Vec::new(),
        };
        examiner.visit_body(body);
        let Examiner { findings, assigned, .. } = examiner;
        let is_open = |name: &Option<String>| name.as_ref().is_none_or(|name| !assigned.contains(name));
        file.findings = findings.into_iter().filter(|(_, name)| is_open(name)).map(|(finding, _)| finding).collect();
    }
}

fn masking_async(content: &str) -> String {
    let mut masked = content.to_owned();
    for (at, word) in content.match_indices("async") {
        let end = at + word.len();
        if content[..at].trim_end().ends_with(['(', ',']) && content[end..].trim_start().starts_with('=') {
            masked.replace_range(at..end, ASYNC_ARGUMENT);
        }
    }
    masked
}

fn span(node: &impl Ranged) -> Range<usize> {
    node.range().into()
}

impl<'a> Examiner<'a> {
    fn source(&self, node: &impl Ranged) -> &'a str {
        &self.text.content[span(node)]
    }

    fn report(&mut self, rule: &'static Rule, node: &impl Ranged, edits: Vec<Edit>) {
        self.report_with(rule, node, edits, Vec::new(), None);
    }

    fn report_with(
        &mut self,
        rule: &'static Rule,
        node: &impl Ranged,
        edits: Vec<Edit>,
        stand_ins: Vec<StandIn>,
        name: Option<String>,
    ) {
        self.findings.push((Finding { stand_ins, ..Finding::new(rule, self.text, span(node), edits) }, name));
    }

    /// What parts two statements at the place of the one at `offset`.
    fn separator(&self, offset: usize) -> String {
        self.text.indentation(offset).map_or("; ".to_owned(), |indent| [self.text.newline(offset), indent].concat())
    }

    /// Takes items out of a bracketed list, each with its comma.
    fn removal(&self, items: &[Range<usize>], is_removed: impl Fn(usize) -> bool) -> Vec<Edit> {
        let (content, mut runs) = (&*self.text.content, Vec::<(usize, usize)>::new());
        for index in (0..items.len()).filter(|&index| is_removed(index)) {
            let follows =
                |last: usize| last + 1 == index && !content[items[last].end..items[index].start].contains('#');
            match runs.last_mut().filter(|(_, last)| follows(*last)) {
                Some((_, last)) => *last = index,
                None => runs.push((index, index)),
            }
        }
        let remove = |(first, last): (usize, usize)| {
            let (start, end) = (items[first].start, items[last].end);
            let after_comma = content[end..].trim_start().strip_prefix(',');
            let ends_list = last + 1 == items.len() && first > 0 && !is_removed(first - 1);
            match after_comma {
                _ if ends_list && self.text.indentation(start).is_none() => Edit::new(items[first - 1].end..end, ""),
                Some(rest) => self.text.deletion(start..content.len() - rest.trim_start_matches(' ').len()),
                None => self.text.deletion(start..end),
            }
        };
        runs.into_iter().map(remove).collect()
    }

    fn guarded(&mut self, added: Guards, visit: impl FnOnce(&mut Self)) {
        let outer = self.guards;
        if self.audience != Audience::FailedRun {
            self.guards =
                Guards { imports: outer.imports || added.imports, attributes: outer.attributes || added.attributes };
        }
        visit(self);
        self.guards = outer;
    }

    fn guards_of_test(&self, test: &Expr) -> Guards {
        let test = self.source(test).to_lowercase();
        let is_guard = ["version", "hasattr(", "_major", "_minor", "py2", "py3"].iter().any(|word| test.contains(word));
        Guards { imports: is_guard, attributes: is_guard }
    }

    fn guards_of_try(&self, statement: &StmtTry) -> Guards {
        let caught = |ExceptHandler::ExceptHandler(handler): &ExceptHandler| {
            handler.type_.as_ref().map_or("Exception", |caught| self.source(&**caught))
        };
        let catches = |name: &str| statement.handlers.iter().map(caught).any(|caught| caught.contains(name));
        // A catch-all around a long block is there for other errors.
        let is_probe = catches("Exception") && statement.body.len() == 1 && !statement.body[0].is_for_stmt();
        Guards {
            imports: catches("ImportError") || catches("ModuleNotFoundError") || catches("Exception"),
            attributes: catches("AttributeError") || is_probe,
        }
    }

    fn within(&mut self, scope: Scope<'a>, visit: impl FnOnce(&mut Self)) {
        self.scopes.0.push(scope);
        visit(self);
        self.scopes.0.pop();
    }
}

impl<'a> Visitor<'a> for Examiner<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Import(import) if !self.guards.imports => self.import(import),
            Stmt::ImportFrom(import) if !self.guards.imports => self.import_from(import),
            Stmt::FunctionDef(function) => {
                function.decorator_list.iter().for_each(|decorator| self.visit_decorator(decorator));
                self.visit_parameters(&function.parameters);
                function.returns.iter().for_each(|annotation| self.visit_expr(annotation));
                let outer = self.function.replace(function);
                self.within(Scope::of(Some(&function.parameters), &function.body), |it| it.visit_body(&function.body));
                self.function = outer;
            }
            Stmt::ClassDef(class) => {
                self.statement_patterns(statement);
                class.decorator_list.iter().for_each(|decorator| self.visit_decorator(decorator));
                class.arguments.iter().for_each(|arguments| self.visit_arguments(arguments));
                let base = match class.bases() {
                    [Expr::Subscript(generic)] => self.scopes.resolve(&generic.value),
                    [base] => self.scopes.resolve(base),
                    _ => None,
                };
                let outer = std::mem::replace(&mut self.base, base);
                self.within(Scope::of_class(&class.body), |it| it.visit_body(&class.body));
                self.base = outer;
            }
            Stmt::Try(it) => self.guarded(self.guards_of_try(it), |it| visitor::walk_stmt(it, statement)),
            Stmt::If(it) => {
                self.visit_expr(&it.test);
                self.guarded(self.guards_of_test(&it.test), |examiner| {
                    examiner.visit_body(&it.body);
                    it.elif_else_clauses.iter().for_each(|clause| examiner.visit_elif_else_clause(clause));
                });
            }
            _ => {
                self.statement_patterns(statement);
                visitor::walk_stmt(self, statement);
            }
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        if self.expression_patterns(expression) {
            return;
        }
        match expression {
            Expr::Attribute(it) if it.ctx.is_store() => self.assigned.extend(self.scopes.resolve(expression)),
            Expr::Attribute(_) if !self.guards.attributes && self.attribute(expression) => return,
            Expr::Call(call) if !self.guards.attributes => self.call(call),
            Expr::If(it) => {
                self.visit_expr(&it.test);
                let branches =
                    |examiner: &mut Self| [&it.body, &it.orelse].into_iter().for_each(|it| examiner.visit_expr(it));
                return self.guarded(self.guards_of_test(&it.test), branches);
            }
            Expr::BoolOp(it) if it.values.iter().any(|value| self.source(value).starts_with("hasattr(")) => {
                return self.guarded(self.guards_of_test(expression), |it| visitor::walk_expr(it, expression));
            }
            Expr::Lambda(lambda) => {
                return self
                    .within(Scope::of(lambda.parameters.as_deref(), &[]), |it| visitor::walk_expr(it, expression));
            }
            _ => {}
        }
        visitor::walk_expr(self, expression);
    }
}
