//! The names that a module makes at run time.
//!
//! Such a module keeps them as strings in tables, which its `__getattr__` or its stand-in in `sys.modules` reads. The
//! strings are followed from there through the module's variables. A table that only leads to `raise` does not count:
//! NumPy keeps its removed names in one, to word the error.

use std::collections::BTreeSet;

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, ExprContext, Stmt};

use super::outline::dotted;

/// The strings that could be names, and the variables that are read.
#[derive(Default)]
pub struct Words {
    pub strings: BTreeSet<String>,
    variables: BTreeSet<String>,
}

impl Visitor<'_> for Words {
    fn visit_stmt(&mut self, statement: &Stmt) {
        let only_refuses = |body: &[Stmt]| {
            body.last().is_some_and(Stmt::is_raise_stmt) && !body.iter().any(|it| it.is_if_stmt() || it.is_try_stmt())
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
        match expression {
            Expr::StringLiteral(string) => {
                let text = string.value.to_str();
                if !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || it == '_') {
                    self.strings.insert(text.to_owned());
                }
            }
            Expr::Name(name) if name.ctx == ExprContext::Load => drop(self.variables.insert(name.id.to_string())),
            _ => visitor::walk_expr(self, expression),
        }
    }
}

fn is_negative(test: &Expr) -> bool {
    test.is_unary_op_expr() || test.as_compare_expr().is_some_and(|it| it.ops.iter().any(|op| op.is_not_in()))
}

/// The variable that a target or a method call changes: `table` of `table["a"].append(…)`.
fn changed(expression: &Expr) -> Option<String> {
    dotted(expression)?.split('.').next().map(str::to_owned)
}

#[derive(Default)]
struct Flow<'a> {
    /// What makes names.
    makers: Vec<&'a Stmt>,
    /// What fills each variable.
    fillers: Vec<(String, &'a Expr)>,
    loops: Vec<&'a Stmt>,
}

impl<'a> Flow<'a> {
    fn fill(&mut self, statement: &'a Stmt, target: &'a Expr, value: &'a Expr) {
        if let Expr::Tuple(targets) = target {
            return targets.iter().for_each(|target| self.fill(statement, target, value));
        }
        let written = dotted(target).unwrap_or_default();
        let makes = ["__getattr__", "sys.modules", "_sys.modules", "globals", "globals.update", "setattr"];
        if makes.contains(&written.as_str()) || written.ends_with("modules.__class__") {
            self.makers.push(self.loops.first().copied().unwrap_or(statement));
        } else if let Some(variable) = changed(target) {
            self.fillers.extend([(variable.clone(), value), (variable, target)]);
        }
    }
}

impl<'a> Visitor<'a> for Flow<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(it) if it.name.as_str() == "__getattr__" => self.makers.push(statement),
            Stmt::FunctionDef(_) | Stmt::ClassDef(_) => {}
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

/// `None` for a module that makes no name at run time.
pub fn served(body: &[Stmt]) -> Option<BTreeSet<String>> {
    let (mut flow, mut words) = (Flow::default(), Words::default());
    flow.visit_body(body);
    flow.makers.first()?;
    flow.makers.iter().for_each(|maker| words.visit_stmt(maker));
    loop {
        let reached: Vec<_> = flow.fillers.extract_if(.., |(variable, _)| words.variables.contains(variable)).collect();
        if reached.is_empty() {
            return Some(words.strings);
        }
        reached.into_iter().for_each(|(_, value)| words.visit_expr(value));
    }
}
