//! What a module takes from other modules.

use std::collections::BTreeSet;

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, ExprContext, Stmt};

use super::outline::{Binding, Outline, absolute, dotted};

/// Absolute dotted paths, such as `numpy.float` or `torch._six.inf`. A call adds `librosa.load.sr=` for a keyword, and
/// `librosa.load.2#` for its arguments by position. What the module can do without is left out.
#[derive(Debug, Default)]
pub struct Uses {
    /// The module cannot be imported without these.
    pub on_import: BTreeSet<String>,
    /// Its functions need these.
    pub on_call: BTreeSet<String>,
}

struct Collector<'a> {
    package: &'a str,
    outline: &'a Outline,
    is_in_function: bool,
    uses: Uses,
}

/// Whether it is a name, or attributes of one.
fn is_chain(expression: &Expr) -> bool {
    let parts = std::iter::successors(Some(expression), |it| Some(&*it.as_attribute_expr()?.value));
    parts.last().is_some_and(Expr::is_name_expr)
}

/// Hugging Face's packages guard most of themselves with a test for torch or transformers, which their users have.
fn is_passed_test(test: &Expr) -> bool {
    match test {
        Expr::BoolOp(all) if all.op.is_and() => all.values.iter().all(is_passed_test),
        _ => matches!(dotted(test).as_deref(), Some("is_torch_available" | "is_transformers_available")),
    }
}

fn is_failed_test(test: &Expr) -> bool {
    test.as_unary_op_expr().is_some_and(|it| it.op.is_not() && is_passed_test(&it.operand))
}

impl Collector<'_> {
    /// The absolute path of a chain that starts with an imported name.
    fn imported(&self, chain: &Expr) -> Option<String> {
        let written = dotted(chain)?;
        let (root, rest) = written.split_at(written.find('.').unwrap_or(written.len()));
        let Binding::Import(path) = self.outline.bound.get(root)? else { return None };
        Some(format!("{path}{rest}"))
    }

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
            Stmt::If(it) if is_passed_test(&it.test) => self.visit_body(&it.body),
            Stmt::Try(it) if it.body.first().and_then(Stmt::as_if_stmt).is_some_and(|it| is_failed_test(&it.test)) => {
                self.visit_body(&it.orelse);
            }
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
                function.returns.iter().for_each(|returns| self.visit_annotation(returns));
                let outer = std::mem::replace(&mut self.is_in_function, true);
                self.visit_body(&function.body);
                self.is_in_function = outer;
            }
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_annotation(&mut self, annotation: &Expr) {
        let is_postponed = matches!(self.outline.bound.get("annotations"), Some(Binding::Import(path)) if path.starts_with("__future__"));
        if !is_postponed && !self.is_in_function {
            self.visit_expr(annotation);
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        match expression {
            Expr::Attribute(attribute) if attribute.ctx == ExprContext::Load && is_chain(expression) => {
                self.imported(expression).into_iter().for_each(|path| self.add(path));
            }
            Expr::Call(call) if call.func.as_name_expr().is_some_and(|it| it.id.as_str() == "__import__") => {
                let module = call.arguments.args.first().and_then(Expr::as_string_literal_expr);
                module.into_iter().for_each(|module| self.add(module.value.to_string()));
            }
            Expr::Call(call) if is_chain(&call.func) => {
                if let Some(callee) = self.imported(&call.func) {
                    let keywords =
                        call.arguments.keywords.iter().filter_map(|it| Some(format!("{}=", it.arg.as_ref()?)));
                    let words = keywords.chain([format!("{}#", call.arguments.args.len())]);
                    self.uses.on_call.extend(words.map(|word| format!("{callee}.{word}")));
                }
                visitor::walk_expr(self, expression);
            }
            Expr::Name(name) if !self.is_in_function && !self.outline.bound.contains_key(name.id.as_str()) => {
                if let [star] = &self.outline.stars[..] {
                    self.add(format!("{star}.{}", name.id));
                }
            }
            Expr::If(_) | Expr::Lambda(_) => {}
            _ => visitor::walk_expr(self, expression),
        }
    }
}

impl Uses {
    pub fn of(body: &[Stmt], package: &str, outline: &Outline) -> Self {
        let mut collector = Collector { package, outline, is_in_function: false, uses: Self::default() };
        collector.visit_body(body);
        collector.uses
    }
}
