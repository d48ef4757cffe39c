//! What the names of a Python file stand for, as far as its imports tell.

use std::collections::HashMap;

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{ExceptHandler, Expr, Parameter, Parameters, Stmt};
use ruff_text_size::Ranged;

#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    /// The qualified name of what is bound.
    pub target: String,
    /// Where its statement starts.
    pub offset: usize,
}

/// The names that one module, class or function binds. `None` marks those that are not simply one import.
#[derive(Default)]
pub struct Scope<'a> {
    names: HashMap<&'a str, Option<Import>>,
    /// The modules of `import a.b` statements.
    modules: Vec<&'a str>,
    is_class: bool,
}

impl<'a> Scope<'a> {
    pub fn of(parameters: Option<&'a Parameters>, body: &'a [Stmt]) -> Self {
        let mut scope = Self::default();
        parameters.into_iter().for_each(|parameters| scope.visit_parameters(parameters));
        scope.visit_body(body);
        scope
    }

    pub fn of_class(body: &'a [Stmt]) -> Self {
        Self { is_class: true, ..Self::of(None, body) }
    }

    pub fn binds(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    fn bind(&mut self, name: &'a str, import: Option<Import>) {
        let known = self.names.entry(name).or_insert_with(|| import.clone());
        if known.as_ref().map(|it| &it.target) != import.as_ref().map(|it| &it.target) {
            *known = None;
        }
    }
}

impl<'a> Visitor<'a> for Scope<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        let import = |target: String| Some(Import { target, offset: statement.start().into() });
        match statement {
            Stmt::FunctionDef(function) => self.bind(&function.name, None),
            Stmt::ClassDef(class) => self.bind(&class.name, None),
            Stmt::Import(it) => {
                for alias in &it.names {
                    let root = alias.name.split('.').next().unwrap_or_default();
                    match &alias.asname {
                        Some(name) => self.bind(name, import(alias.name.to_string())),
                        None => {
                            self.modules.push(&alias.name);
                            self.bind(root, import(root.to_owned()));
                        }
                    }
                }
            }
            Stmt::ImportFrom(it) => {
                for alias in &it.names {
                    let module = it.module.as_ref().filter(|_| it.level == 0);
                    let target = module.and_then(|module| import(format!("{module}.{}", alias.name)));
                    self.bind(alias.asname.as_ref().unwrap_or(&alias.name), target);
                }
            }
            // `np = None` is how an optional import says that it failed.
            Stmt::Assign(it)
                if it.value.is_none_literal_expr()
                    && it
                        .targets
                        .iter()
                        .all(|target| target.as_name_expr().is_some_and(|name| self.binds(&name.id))) => {}
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        match expression {
            Expr::Name(name) if name.ctx.is_store() => self.bind(&name.id, None),
            Expr::Lambda(_) => {}
            _ => visitor::walk_expr(self, expression),
        }
    }

    fn visit_parameter(&mut self, parameter: &'a Parameter) {
        self.bind(&parameter.name, None);
    }

    fn visit_except_handler(&mut self, handler: &'a ExceptHandler) {
        let ExceptHandler::ExceptHandler(it) = handler;
        it.name.iter().for_each(|name| self.bind(name, None));
        visitor::walk_except_handler(self, handler);
    }
}

/// The scopes around one place in a file, outermost first.
#[derive(Default)]
pub struct Scopes<'a>(pub Vec<Scope<'a>>);

impl<'a> Scopes<'a> {
    /// A class's names are hidden from the functions in it.
    fn visible(&self) -> impl Iterator<Item = &Scope<'a>> {
        self.0.iter().rev().enumerate().filter(|(depth, scope)| *depth == 0 || !scope.is_class).map(|(_, scope)| scope)
    }

    pub fn is_bound(&self, name: &str) -> bool {
        self.visible().any(|scope| scope.binds(name))
    }

    pub fn import_of(&self, name: &str) -> Option<&Import> {
        self.visible().find_map(|scope| scope.names.get(name))?.as_ref()
    }

    pub fn has_imported(&self, module: &str) -> bool {
        self.visible().any(|scope| scope.modules.contains(&module))
    }

    /// Whether any visible name comes from this top-level package.
    pub fn imports_from(&self, package: &str) -> bool {
        let mut imports = self.visible().flat_map(|scope| scope.names.values().flatten());
        imports.any(|import| import.target.split('.').next() == Some(package))
    }

    /// The import that a dotted name starts from.
    pub fn root_of(&self, expression: &Expr) -> Option<&Import> {
        match expression {
            Expr::Name(name) => self.import_of(&name.id),
            Expr::Attribute(attribute) => self.root_of(&attribute.value),
            _ => None,
        }
    }

    /// `numpy.float` for `np.float`.
    pub fn resolve(&self, expression: &Expr) -> Option<String> {
        match expression {
            Expr::Name(name) => Some(self.import_of(&name.id)?.target.clone()),
            Expr::Attribute(attribute) => Some(self.resolve(&attribute.value)? + "." + &attribute.attr),
            _ => None,
        }
    }
}
