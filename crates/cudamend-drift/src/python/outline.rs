//! The names that one module binds, and the signatures behind them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{self as ast, Expr, ExprContext, PySourceType, Stmt};

use super::lazy::{self, Words};
use super::uses::Uses;

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub positional: Vec<String>,
    pub keyword_only: Vec<String>,
    pub required: Vec<String>,
    pub takes_any_positional: bool,
    pub takes_any_keyword: bool,
    /// The keywords that it takes out of `**kwargs`.
    pub picked: Vec<String>,
    pub decorators: Vec<String>,
    /// The strings in its decorators and its body.
    pub strings: BTreeSet<String>,
}

impl Function {
    /// A setter would have taken the property's place among the members.
    pub fn is_read_only_property(&self) -> bool {
        self.decorators.iter().any(|decorator| decorator == "property")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Class {
    /// Dotted, as they are written.
    pub bases: Vec<String>,
    /// With the attributes that its methods set on `self`.
    pub members: BTreeMap<String, Binding>,
    /// The annotated names, which a dataclass takes as keywords.
    pub fields: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Binding {
    Function(Rc<Function>),
    Class(Rc<Class>),
    /// An absolute dotted path: a module, or a name in one.
    Import(String),
    Other,
}

#[derive(Debug, Default)]
pub struct Outline {
    pub bound: BTreeMap<String, Binding>,
    /// The modules of its `from … import *`.
    pub stars: Vec<String>,
    /// `__all__`, where that is written out in full.
    pub exported: Option<BTreeSet<String>>,
    /// Whether it makes names at run time: by `__getattr__`, `globals()` or a stand-in in `sys.modules`.
    pub is_dynamic: bool,
    /// The strings from which it may make them.
    pub served: BTreeSet<String>,
    /// The top-level modules that it imports.
    pub imports: BTreeSet<String>,
    /// Empty unless the outline was made with them.
    pub uses: Uses,
}

pub fn dotted(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Name(name) => Some(name.id.to_string()),
        Expr::Attribute(attribute) => Some(format!("{}.{}", dotted(&attribute.value)?, attribute.attr)),
        Expr::Subscript(generic) => dotted(&generic.value),
        Expr::Call(call) => dotted(&call.func),
        _ => None,
    }
}

/// The module that an import reads from. Relative imports count from `package`.
pub fn absolute(package: &str, import: &ast::StmtImportFrom) -> String {
    let package: Vec<_> = package.split('.').collect();
    let kept = if import.level == 0 { 0 } else { (package.len() + 1).saturating_sub(import.level as usize) };
    package[..kept].iter().copied().chain(import.module.as_deref()).collect::<Vec<_>>().join(".")
}

fn function(definition: &ast::StmtFunctionDef) -> Function {
    let parameters = &definition.parameters;
    let name = |parameter: &ast::ParameterWithDefault| parameter.parameter.name.to_string();
    let mut words = Words::default();
    definition.decorator_list.iter().for_each(|decorator| words.visit_decorator(decorator));
    if parameters.kwarg.is_some() {
        words.visit_body(&definition.body);
    }
    let is_keywords = |dictionary: &str| parameters.kwarg.as_ref().is_some_and(|it| it.name.as_str() == dictionary);
    let picked =
        words.picks.into_iter().filter(|(dictionary, _)| is_keywords(dictionary)).map(|(_, key)| key).collect();
    let decorators: Vec<_> = definition.decorator_list.iter().filter_map(|it| dotted(&it.expression)).collect();
    Function {
        positional: parameters.posonlyargs.iter().chain(&parameters.args).map(name).collect(),
        keyword_only: parameters.kwonlyargs.iter().map(name).collect(),
        required: parameters.iter_non_variadic_params().filter(|it| it.default.is_none()).map(name).collect(),
        // scikit-learn's way to retire arguments by position, which others have copied.
        takes_any_positional: parameters.vararg.is_some()
            || decorators.iter().any(|it| it.contains("deprecate_positional")),
        takes_any_keyword: parameters.kwarg.is_some(),
        picked,
        decorators,
        strings: words.strings,
    }
}

/// How a torch module sets an attribute by its name.
const SETTERS: [&str; 3] = ["self.add_module", "self.register_buffer", "self.register_parameter"];

/// Collects the attributes that are set on `self`.
struct OwnAttributes<'m>(&'m mut BTreeMap<String, Binding>);

impl Visitor<'_> for OwnAttributes<'_> {
    fn visit_expr(&mut self, expression: &Expr) {
        match expression {
            Expr::Attribute(it) if it.ctx == ExprContext::Store && dotted(&it.value).as_deref() == Some("self") => {
                self.0.entry(it.attr.to_string()).or_insert(Binding::Other);
            }
            Expr::Call(call) if dotted(&call.func).is_some_and(|it| SETTERS.contains(&it.as_str())) => {
                let name = call.arguments.args.first().and_then(Expr::as_string_literal_expr);
                name.into_iter().for_each(|name| _ = self.0.entry(name.value.to_string()).or_insert(Binding::Other));
            }
            Expr::Tuple(_) => visitor::walk_expr(self, expression),
            _ => {}
        }
    }
}

/// Goes through the statements of a module or a class, into every branch but not into functions.
struct Scope<'p> {
    /// The package from which relative imports count.
    package: &'p str,
    /// Whether what is imported only for type checkers counts as bound.
    trusts_hints: bool,
    is_stub: bool,
    outline: Outline,
    fields: Vec<String>,
}

impl Scope<'_> {
    fn bind(&mut self, name: &str, binding: Binding) {
        // A fallback such as `except ImportError: name = None` must not hide the real thing.
        if !matches!(binding, Binding::Other) || !self.outline.bound.contains_key(name) {
            self.outline.bound.insert(name.to_owned(), binding);
        }
    }

    fn note_import(&mut self, module: &str) {
        self.outline.imports.extend(module.split('.').next().map(str::to_owned));
    }

    fn class(&self, definition: &ast::StmtClassDef) -> Class {
        let mut inner = Scope { outline: Outline::default(), fields: Vec::new(), ..*self };
        inner.visit_body(&definition.body);
        OwnAttributes(&mut inner.outline.bound).visit_body(&definition.body);
        let bases = definition.bases().iter().filter_map(dotted).collect();
        Class { bases, members: inner.outline.bound, fields: inner.fields }
    }
}

impl Visitor<'_> for Scope<'_> {
    fn visit_stmt(&mut self, statement: &Stmt) {
        match statement {
            Stmt::FunctionDef(it) => self.bind(&it.name, Binding::Function(Rc::new(function(it)))),
            Stmt::ClassDef(it) => self.bind(&it.name, Binding::Class(Rc::new(self.class(it)))),
            Stmt::Import(import) => import.names.iter().for_each(|alias| {
                let top = alias.name.split('.').next().unwrap_or_default();
                let (name, module) = alias.asname.as_deref().map_or((top, top), |name| (name, &alias.name));
                self.note_import(top);
                self.bind(name, Binding::Import(module.to_owned()));
            }),
            Stmt::ImportFrom(import) => import.names.iter().for_each(|alias| {
                let module = absolute(self.package, import);
                self.note_import(&module);
                match alias.name.as_str() {
                    "*" => self.outline.stars.push(module),
                    name => {
                        self.bind(alias.asname.as_deref().unwrap_or(name), Binding::Import(format!("{module}.{name}")))
                    }
                }
            }),
            Stmt::AnnAssign(it) => {
                self.fields.extend(dotted(&it.target));
                if it.value.is_some() || self.is_stub {
                    self.visit_expr(&it.target);
                }
            }
            Stmt::If(it) if !self.trusts_hints && dotted(&it.test).is_some_and(|it| it.ends_with("TYPE_CHECKING")) => {
                it.elif_else_clauses.iter().for_each(|clause| self.visit_body(&clause.body));
            }
            Stmt::If(it)
                if it.test.as_compare_expr().is_some_and(|test| dotted(&test.left).as_deref() == Some("__name__")) => {}
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        match expression {
            Expr::Name(name) if name.ctx == ExprContext::Store => self.bind(&name.id, Binding::Other),
            Expr::Name(name) if name.ctx == ExprContext::Del => drop(self.outline.bound.remove(name.id.as_str())),
            Expr::Tuple(_) | Expr::List(_) => visitor::walk_expr(self, expression),
            _ => {}
        }
    }
}

/// `__all__`, where one list of strings is all that is ever said of it.
fn exported(body: &[Stmt], source: &str) -> Option<BTreeSet<String>> {
    let is_all = |it: &&ast::StmtAssign| it.targets.first().and_then(dotted).as_deref() == Some("__all__");
    let assignment = body.iter().filter_map(Stmt::as_assign_stmt).find(is_all)?;
    let items = match &*assignment.value {
        _ if source.matches("__all__").count() > 1 => return None,
        Expr::List(list) => &list.elts,
        Expr::Tuple(tuple) => &tuple.elts,
        _ => return None,
    };
    items.iter().map(|item| Some(item.as_string_literal_expr()?.value.to_string())).collect()
}

impl Outline {
    /// The parser recovers from errors, so an old file with a line that today's Python refuses still has its names.
    pub fn of(source: &str, package: &str, is_stub: bool, with_uses: bool) -> Self {
        let parsed = ruff_python_parser::parse_unchecked_source(source, PySourceType::Python);
        let body = &parsed.syntax().body;
        let served = lazy::served(body);
        // A lazy module tells type checkers what it will serve.
        let trusts_hints = served.is_some();
        let mut scope = Scope { package, trusts_hints, is_stub, outline: Self::default(), fields: Vec::new() };
        scope.visit_body(body);
        // The stand-in takes the module's place, so what is defined beside it is out of reach.
        if let Some(served) = served.as_ref().filter(|_| body.iter().any(lazy::replaces_the_module)) {
            let is_defined = |binding: &Binding| matches!(binding, Binding::Function(_) | Binding::Class(_));
            scope.outline.bound.retain(|name, binding| !is_defined(binding) || served.contains(name));
        }
        let (exported, is_dynamic) = (exported(body, source), served.is_some());
        let uses = if with_uses { Uses::of(body, package, &scope.outline) } else { Uses::default() };
        Self { exported, is_dynamic, served: served.unwrap_or_default(), uses, ..scope.outline }
    }
}
