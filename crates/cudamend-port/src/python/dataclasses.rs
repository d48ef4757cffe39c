//! From 3.11 on, Python refuses a dataclass's default that has no hash, and a dataclass has none unless it asks for one.
//!
//! The usual edit, a `default_factory`, takes the default off the class, where fairseq and Hydra read it. Giving the
//! default's class a hash changes only what used to raise an error.

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::{Expr, Stmt, StmtClassDef};

use super::{Examiner, span};
use crate::Edit;

#[derive(Default)]
struct Classes<'a>(Vec<&'a StmtClassDef>);

impl<'a> StatementVisitor<'a> for Classes<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        self.0.extend(statement.as_class_def_stmt());
        walk_stmt(self, statement);
    }
}

impl<'a> Examiner<'a> {
    fn dataclass_decorator(&self, class: &'a StmtClassDef) -> Option<&'a Expr> {
        class.decorator_list.iter().map(|decorator| &decorator.expression).find(|decorator| {
            let name = decorator.as_call_expr().map_or(*decorator, |call| &*call.func);
            self.scopes.resolve(name).as_deref() == Some("dataclasses.dataclass")
        })
    }

    /// The name of the class whose instance is a field's default.
    fn class_of_default(&self, field: &'a Stmt) -> Option<&'a str> {
        let mut call = field.as_ann_assign_stmt()?.value.as_ref()?.as_call_expr()?;
        if self.scopes.resolve(&call.func).as_deref() == Some("dataclasses.field") {
            call = self.keyword(call, "default")?.value.as_call_expr()?;
        }
        self.source(&*call.func).rsplit('.').next()
    }

    fn with_hash(&self, class: &'a StmtClassDef) -> Option<Edit> {
        let decorator = self.dataclass_decorator(class).filter(|_| !self.source(class).contains("__hash__"))?;
        let Some(call) = decorator.as_call_expr() else {
            return Some(Edit::insert(span(decorator).end, "(unsafe_hash=True)"));
        };
        let is_settled = ["eq", "frozen", "unsafe_hash"].iter().any(|name| self.keyword(call, name).is_some());
        let text = if call.arguments.is_empty() { "unsafe_hash=True" } else { "unsafe_hash=True, " };
        (!is_settled && call.arguments.args.is_empty()).then(|| Edit::insert(span(&call.arguments).start + 1, text))
    }

    pub(super) fn unhashable_defaults(&self, statement: &'a Stmt) -> Option<Vec<Edit>> {
        let class = statement.as_class_def_stmt().filter(|class| self.dataclass_decorator(class).is_some())?;
        let defaults: Vec<_> = class.body.iter().filter_map(|field| self.class_of_default(field)).collect();
        let mut classes = Classes::default();
        if !defaults.is_empty() {
            classes.visit_body(self.module);
        }
        let used = classes.0.into_iter().filter(|class| defaults.contains(&class.name.as_str()));
        Some(Vec::from_iter(used.filter_map(|class| self.with_hash(class)))).filter(|edits| !edits.is_empty())
    }
}
