//! Breaks in ordinary code that take more than a name to recognise.

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{CmpOp, Expr, ExprCall, Identifier, Stmt};

use super::{Examiner, span};
use crate::Edit;
use crate::rules::PythonPattern;

/// Collects the expressions of one function, without those of the functions in it.
#[derive(Default)]
struct Expressions<'a>(Vec<&'a Expr>);

impl<'a> Visitor<'a> for Expressions<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        if !statement.is_function_def_stmt() && !statement.is_class_def_stmt() {
            visitor::walk_stmt(self, statement);
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        self.0.push(expression);
        visitor::walk_expr(self, expression);
    }
}

pub fn string_of(expression: &Expr) -> Option<&str> {
    Some(expression.as_string_literal_expr()?.value.to_str())
}

impl<'a> Examiner<'a> {
    pub(super) fn statement_patterns(&mut self, statement: &'a Stmt) {
        let call = statement.as_expr_stmt().and_then(|it| it.value.as_call_expr());
        for &(rule, pattern) in &self.table.patterns {
            let edits = match pattern {
                PythonPattern::ExecThenLocals => call.and_then(|call| self.exec_then_locals(call)),
                PythonPattern::UnhashableDefault => self.unhashable_defaults(statement),
                PythonPattern::ImportAfterLoad => call.and_then(|call| self.import_after_load(call)),
                PythonPattern::Architectures(least) if self.is_setup_script => self.architecture_list(statement, least),
                _ => None,
            };
            if let Some(edits) = edits {
                self.report(rule, statement, edits);
                return;
            }
        }
    }

    /// Returns whether the expression has been dealt with whole.
    pub(super) fn expression_patterns(&mut self, expression: &'a Expr) -> bool {
        if self.is_setup_script && self.compiler_flags(expression) {
            return true;
        }
        if self.guards.attributes && !expression.is_compare_expr()
            || !matches!(expression, Expr::Call(_) | Expr::Compare(_))
        {
            return false;
        }
        for &(rule, pattern) in &self.table.patterns {
            let edits = match (pattern, expression) {
                (PythonPattern::ArrayWithoutCopy, Expr::Call(call)) => self.array_without_copy(call),
                (PythonPattern::ToString, Expr::Call(call)) => self.array_to_string(call),
                (PythonPattern::TextSize, Expr::Call(call)) => self.text_size(call),
                (PythonPattern::LocalRank, Expr::Call(call)) => self.local_rank(call),
                (PythonPattern::VersionSlice, _) => self.version_slice(expression),
                _ => None,
            };
            edits.into_iter().for_each(|edits| self.report(rule, expression, edits));
        }
        false
    }

    fn expressions_of_function(&self) -> Option<Vec<&'a Expr>> {
        let mut expressions = Expressions::default();
        expressions.visit_body(&self.function?.body);
        Some(expressions.0)
    }

    fn is_builtin(&self, call: &ExprCall, name: &str) -> bool {
        self.source(&*call.func) == name && !self.scopes.is_bound(name)
    }

    /// `np.array(x, copy=False)` copied where it had to, as `np.asarray` does.
    fn array_without_copy(&self, call: &ExprCall) -> Option<Vec<Edit>> {
        let copy = self.keyword(call, "copy").filter(|it| self.source(&it.value) == "False")?;
        let function = call
            .func
            .as_attribute_expr()
            .filter(|_| self.scopes.resolve(&call.func).as_deref() == Some("numpy.array"))?;
        let others = ["dtype", "order"].iter().filter_map(|name| self.keyword(call, name)).count();
        if call.arguments.keywords.len() > others + 1 {
            return Some(vec![Edit::new(span(&copy.value), "None")]);
        }
        Some([vec![Edit::new(span(&function.attr), "asarray")], self.without_argument(call, span(copy))].concat())
    }

    /// The name of the method that is called, where its object may be of a class of `package`. The source does not show
    /// an object's class, so the file must import that package and have no method of that name itself.
    fn method_of<'c>(&self, call: &'c ExprCall, package: &str) -> Option<&'c Identifier> {
        let method = &call.func.as_attribute_expr()?.attr;
        let is_foreign =
            self.scopes.resolve(&call.func).is_none() && !self.text.content.contains(&format!("def {method}("));
        (is_foreign && self.scopes.imports_from(package)).then_some(method)
    }

    fn array_to_string(&self, call: &ExprCall) -> Option<Vec<Edit>> {
        let method =
            self.method_of(call, "numpy").filter(|it| it.as_str() == "tostring" && call.arguments.is_empty())?;
        Some(vec![Edit::new(span(method), "tobytes")])
    }

    /// The size of a line of text was the right and the bottom of its box.
    fn text_size(&self, call: &ExprCall) -> Option<Vec<Edit>> {
        let (method, text) = (self.method_of(call, "PIL")?, call.arguments.args.first()?);
        let only_keywords = |names: &[&str]| {
            names.iter().filter_map(|name| self.keyword(call, name)).count() == call.arguments.keywords.len()
        };
        let mut edits = match (method.as_str(), call.arguments.args.len()) {
            _ if text.is_starred_expr() => return None,
            ("getsize", 1) if only_keywords(&[]) => vec![Edit::new(span(method), "getbbox")],
            ("textsize", 1 | 2) if only_keywords(&["font"]) => {
                vec![Edit::new(span(method), "textbbox"), Edit::insert(span(&call.arguments).start + 1, "(0, 0), ")]
            }
            _ => return None,
        };
        edits.push(Edit::insert(span(call).end, "[2:]"));
        Some(edits)
    }

    /// torch's launcher passes `--local-rank`. argparse takes the attribute's name from the first spelling.
    fn local_rank(&self, call: &ExprCall) -> Option<Vec<Edit>> {
        call.func.as_attribute_expr().filter(|it| it.attr.as_str() == "add_argument")?;
        let old = call.arguments.args.iter().find(|it| string_of(it) == Some("--local_rank"))?;
        let new = self.source(old).replace('_', "-");
        (!self.text.content.contains("--local-rank")).then(|| vec![Edit::insert(span(old).end, format!(", {new}"))])
    }

    /// `float(torchvision.__version__[:3]) < 0.7` takes 0.10 and all later releases for 0.1 or 0.2.
    fn version_slice(&self, expression: &Expr) -> Option<Vec<Edit>> {
        let compare = expression.as_compare_expr()?;
        let ([CmpOp::Lt | CmpOp::GtE | CmpOp::LtE | CmpOp::Gt], [limit]) = (&*compare.ops, &*compare.comparators)
        else {
            return None;
        };
        let call = compare.left.as_call_expr().filter(|call| self.is_builtin(call, "float"))?;
        let slice = call
            .arguments
            .args
            .first()?
            .as_subscript_expr()
            .filter(|it| matches!(self.source(&*it.slice), ":3" | "0:3"))?;
        self.scopes.resolve(&slice.value).filter(|name| name == "torchvision.__version__")?;
        let (major, minor) = self
            .source(limit)
            .split_once('.')
            .filter(|(_, minor)| limit.is_number_literal_expr() && minor.len() == 1)?;
        let parts = format!("tuple(map(int, {}.split(\".\")[:2]))", self.source(&*slice.value));
        Some(vec![Edit::new(span(call), parts), Edit::new(span(limit), format!("({major}, {minor})"))])
    }

    /// What `exec` assigns inside a function no longer shows in a later `locals()`.
    fn exec_then_locals(&self, call: &ExprCall) -> Option<Vec<Edit>> {
        const NAMESPACE: &str = "executed";
        let [code] = &*call.arguments.args else { return None };
        let scope =
            self.scopes.0.last().filter(|_| self.is_builtin(call, "exec") && call.arguments.keywords.is_empty())?;
        let expressions = self.expressions_of_function()?;
        let calls =
            |name| expressions.iter().filter_map(|it| it.as_call_expr()).filter(move |it| self.is_builtin(it, name));
        let is_look_up = |locals: &ExprCall| {
            let mut subscripts = expressions.iter().filter_map(|it| it.as_subscript_expr());
            let key = subscripts.find(|it| span(&*it.value) == span(locals)).and_then(|it| string_of(&it.slice));
            key.is_some_and(|key| !scope.binds(key)) && span(locals).start > span(call).end
        };
        if calls("locals").next().is_none()
            || !calls("locals").all(is_look_up)
            || calls("exec").count() > 1
            || self.scopes.is_bound(NAMESPACE)
        {
            return None;
        }
        let start = span(call).start;
        let mut edits = vec![
            Edit::insert(start, format!("{NAMESPACE} = dict(locals()){}", self.separator(start))),
            Edit::insert(span(code).end, format!(", globals(), {NAMESPACE}")),
        ];
        edits.extend(calls("locals").map(|locals| Edit::new(span(locals), NAMESPACE)));
        Some(edits)
    }

    /// `cpp_extension.load` used to register its module, so that `import_module` found it.
    fn import_after_load(&self, call: &ExprCall) -> Option<Vec<Edit>> {
        self.scopes.resolve(&call.func).filter(|name| name == "torch.utils.cpp_extension.load")?;
        let name = self.source(self.keyword(call, "name").map(|it| &it.value).or(call.arguments.args.first())?);
        let imports_it = |other: &ExprCall| {
            self.scopes.resolve(&other.func).as_deref() == Some("importlib.import_module")
                && other.arguments.args.first().is_some_and(|module| self.source(module) == name)
        };
        self.expressions_of_function()?.iter().filter_map(|it| it.as_call_expr()).find(|it| imports_it(it))?;
        let (sys, import) = self.spell_module("sys", None, self.scopes.root_of(&call.func)?.offset);
        Some(import.into_iter().chain([Edit::insert(span(call).start, format!("{sys}.modules[{name}] = "))]).collect())
    }
}
