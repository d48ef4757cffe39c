//! What a module takes from other modules.

use std::collections::{BTreeMap, BTreeSet};

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, ExprContext, Stmt};

use super::outline::{Binding, absolute, dotted};

/// Absolute dotted paths, such as `numpy.float` or `torch._six.inf`. What the module can do without is left out.
#[derive(Debug, Default)]
pub struct Uses {
    /// The module cannot be imported without these.
    pub on_import: BTreeSet<String>,
    /// Its functions need these.
    pub on_call: BTreeSet<String>,
}

struct Collector<'a> {
    package: &'a str,
    bound: &'a BTreeMap<String, Binding>,
    is_in_function: bool,
    uses: Uses,
}

impl Collector<'_> {
    fn add(&mut self, path: String) {
        if self.is_in_function {
            self.uses.on_call.insert(path)
        } else {
            self.uses.on_import.insert(path)
        };
    }
}

impl Visitor<'_> for Collector<'_> {
    fn visit_stmt(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Try(_) => {}
            // At the top of a module, a condition is nearly always a test of what is installed.
            Stmt::If(_) if !self.is_in_function => {}
            Stmt::Import(import) => import.names.iter().for_each(|alias| self.add(alias.name.to_string())),
            Stmt::ImportFrom(import) => {
                let module = absolute(self.package, import);
                import.names.iter().for_each(|alias| self.add(format!("{module}.{}", alias.name)));
            }
            Stmt::FunctionDef(function) => {
                function.decorator_list.iter().for_each(|decorator| self.visit_decorator(decorator));
                self.visit_parameters(&function.parameters);
                let outer = std::mem::replace(&mut self.is_in_function, true);
                self.visit_body(&function.body);
                self.is_in_function = outer;
            }
            _ => visitor::walk_stmt(self, statement),
        }
    }

    /// An annotation may never be evaluated.
    fn visit_annotation(&mut self, _: &Expr) {}

    fn visit_expr(&mut self, expression: &Expr) {
        let is_chain = |expression: &Expr| {
            std::iter::successors(Some(expression), |it| Some(&*it.as_attribute_expr()?.value))
                .last()
                .is_some_and(Expr::is_name_expr)
        };
        match expression {
            Expr::Attribute(attribute) if attribute.ctx == ExprContext::Load && is_chain(expression) => {
                let written = dotted(expression).unwrap_or_default();
                if let Some((root, rest)) = written.split_once('.')
                    && let Some(Binding::Import(path)) = self.bound.get(root)
                {
                    self.add(format!("{path}.{rest}"));
                }
            }
            Expr::Call(call) if call.func.as_name_expr().is_some_and(|it| it.id.as_str() == "__import__") => {
                let module = call.arguments.args.first().and_then(Expr::as_string_literal_expr);
                module.into_iter().for_each(|module| self.add(module.value.to_string()));
            }
            Expr::If(_) | Expr::Lambda(_) => {}
            _ => visitor::walk_expr(self, expression),
        }
    }
}

impl Uses {
    pub fn of(body: &[Stmt], package: &str, bound: &BTreeMap<String, Binding>) -> Self {
        let mut collector = Collector { package, bound, is_in_function: false, uses: Self::default() };
        collector.visit_body(body);
        collector.uses
    }
}
