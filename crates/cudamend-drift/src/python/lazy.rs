//! The names that a module makes at run time.
//!
//! Such a module keeps them as strings in tables, which its `__getattr__` or its stand-in in `sys.modules` reads. The
//! strings are followed from there through the module's variables. A table that only leads to `raise` does not count:
//! NumPy keeps its removed names in one, to word the error.

use std::collections::{BTreeMap, BTreeSet};

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, ExprContext, Stmt};

use super::outline::dotted;

/// The strings that could be names, and the variables that are read.
#[derive(Default)]
pub struct Words {
    pub strings: BTreeSet<String>,
    /// Each variable with a key that is read from it by `pop` or `get`.
    pub picks: Vec<(String, String)>,
    variables: BTreeSet<String>,
}

fn pick(expression: &Expr) -> Option<(String, String)> {
    let call = expression.as_call_expr()?;
    let method = call.func.as_attribute_expr().filter(|it| ["get", "pop"].contains(&it.attr.as_str()))?;
    let key = call.arguments.args.first()?.as_string_literal_expr()?;
    Some((method.value.as_name_expr()?.id.to_string(), key.value.to_string()))
}

impl Visitor<'_> for Words {
    fn visit_stmt(&mut self, statement: &Stmt) {
        let only_refuses = |body: &[Stmt]| {
            let is_warning =
                |it: &Stmt| it.as_expr_stmt().and_then(|it| dotted(&it.value)).is_some_and(|it| it.ends_with("warn"));
            let ends = body.last().is_some_and(Stmt::is_raise_stmt) || body.iter().all(is_warning);
            ends && !body.iter().any(|it| it.is_if_stmt() || it.is_try_stmt())
        };
        match statement {
            Stmt::Raise(_) => {}
            // `if name not in table: raise` guards what is served.
            Stmt::If(it) if only_refuses(&it.body) && !is_negative(&it.test) => {
                it.elif_else_clauses.iter().for_each(|clause| self.visit_elif_else_clause(clause));
            }
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        self.picks.extend(pick(expression));
        match expression {
            Expr::StringLiteral(string) => {
                let text = string.value.to_str();
                if !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || it == '_') {
                    self.strings.insert(text.to_owned());
                }
            }
            // JAX keeps a removed name in its table of deprecations, with `None` for its value.
            Expr::Dict(table) => {
                let is_removed = |value: &Expr| {
                    value.as_tuple_expr().is_some_and(
                        |it| matches!(&it.elts[..], [message, Expr::NoneLiteral(_)] if is_sentence(message)),
                    )
                };
                let kept = table.items.iter().filter(|item| !is_removed(&item.value));
                kept.flat_map(|item| item.key.iter().chain([&item.value])).for_each(|part| self.visit_expr(part));
            }
            Expr::Name(name) if name.ctx == ExprContext::Load => drop(self.variables.insert(name.id.to_string())),
            _ => visitor::walk_expr(self, expression),
        }
    }
}

fn is_sentence(text: &Expr) -> bool {
    text.is_f_string_expr() || text.as_string_literal_expr().is_some_and(|it| it.value.to_str().contains(' '))
}

fn is_negative(test: &Expr) -> bool {
    test.is_unary_op_expr() || test.as_compare_expr().is_some_and(|it| it.ops.iter().any(|op| op.is_not_in()))
}

/// The variable that a target or a method call changes: `table` of `table["a"].append(…)`.
fn changed(expression: &Expr) -> Option<String> {
    dotted(expression)?.split('.').next().map(str::to_owned)
}

/// A variable, with the number of times that its name had been reused.
type Variable = (String, usize);

/// What one statement puts into a variable.
struct Filler {
    variable: Variable,
    strings: BTreeSet<String>,
    sources: Vec<Variable>,
}

#[derive(Default)]
struct Flow<'a> {
    /// What makes names.
    makers: Vec<&'a Stmt>,
    fillers: Vec<Filler>,
    /// How often each variable has been given a new value after its last one was read.
    reuses: BTreeMap<String, usize>,
    read: BTreeSet<String>,
    loops: Vec<&'a Stmt>,
}

impl<'a> Flow<'a> {
    fn current(&self, name: &str) -> Variable {
        (name.to_owned(), self.reuses.get(name).copied().unwrap_or(0))
    }

    fn fill(&mut self, statement: &'a Stmt, target: &'a Expr, value: &'a Expr) {
        if let Expr::Tuple(targets) = target {
            return targets.iter().for_each(|target| self.fill(statement, target, value));
        }
        let written = dotted(target).unwrap_or_default();
        let makes = ["__getattr__", "sys.modules", "_sys.modules", "globals", "globals.update", "setattr"];
        if makes.contains(&written.as_str()) || written.ends_with("modules.__class__") {
            self.makers.push(self.loops.first().copied().unwrap_or(statement));
        } else if let Some(variable) = changed(target) {
            let mut words = Words::default();
            [value, target].into_iter().for_each(|part| words.visit_expr(part));
            let sources = words.variables.iter().map(|name| self.current(name)).collect();
            if statement.is_assign_stmt() && target.is_name_expr() && self.read.remove(&variable) {
                *self.reuses.entry(variable.clone()).or_default() += 1;
            }
            self.read.extend(words.variables.into_iter().filter(|name| *name != variable));
            self.fillers.push(Filler { variable: self.current(&variable), strings: words.strings, sources });
        }
    }
}

impl<'a> Visitor<'a> for Flow<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(it) if it.name.as_str() == "__getattr__" => self.makers.push(statement),
            Stmt::FunctionDef(_) => {}
            // Pillow copies the members of its enumerations into the module.
            Stmt::ClassDef(it) => {
                let members = it.body.iter().filter_map(Stmt::as_assign_stmt).flat_map(|member| &member.targets);
                let strings = members.filter_map(dotted).collect();
                self.fillers.push(Filler { variable: self.current(&it.name), strings, sources: Vec::new() });
            }
            Stmt::Assign(it) => it.targets.iter().for_each(|target| self.fill(statement, target, &it.value)),
            Stmt::AugAssign(it) => self.fill(statement, &it.target, &it.value),
            Stmt::AnnAssign(it) => it.value.iter().for_each(|value| self.fill(statement, &it.target, value)),
            Stmt::Expr(it) => self.fill(statement, &it.value, &it.value),
            Stmt::For(_) => {
                self.loops.push(statement);
                visitor::walk_stmt(self, statement);
                self.loops.pop();
            }
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, _: &'a Expr) {}
}

/// Whether a statement, or a branch of it, puts Hugging Face's stand-in into `sys.modules`. Other stand-ins copy the
/// module's names.
pub fn replaces_the_module(statement: &Stmt) -> bool {
    match statement {
        Stmt::If(it) => it.elif_else_clauses.iter().flat_map(|clause| &clause.body).any(replaces_the_module),
        Stmt::Assign(it) => {
            it.targets.first().and_then(dotted).as_deref() == Some("sys.modules")
                && dotted(&it.value).as_deref() == Some("_LazyModule")
        }
        _ => false,
    }
}

/// `None` for a module that makes no name at run time.
pub fn served(body: &[Stmt]) -> Option<BTreeSet<String>> {
    let (mut flow, mut words) = (Flow::default(), Words::default());
    flow.visit_body(body);
    flow.makers.first()?;
    flow.makers.iter().for_each(|maker| words.visit_stmt(maker));
    let mut pending: Vec<_> = words.variables.iter().map(|name| flow.current(name)).collect();
    while let Some(variable) = pending.pop() {
        for filler in flow.fillers.extract_if(.., |filler| filler.variable == variable) {
            words.strings.extend(filler.strings);
            pending.extend(filler.sources);
        }
    }
    Some(words.strings)
}
