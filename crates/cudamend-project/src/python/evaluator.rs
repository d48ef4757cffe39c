//! Works out what simple Python code computes, without running it.
//!
//! The evaluator only reads files. Whatever it does not model is [`Value::Unknown`]. Code that runs only under an unknown
//! condition is followed "in doubt": what it assigns becomes unknown, and what it changes gets a [`Value::Gap`]. So a
//! result is either right or marked as incomplete.

use std::collections::HashMap;
use std::rc::Rc;

use cudamend_core::Variables;
use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::{self as ast, Expr, PySourceType, Stmt};
use ruff_text_size::Ranged;

use super::value::{Heap, Value};
use crate::names::{folder_of, joined};

/// Roughly the bytes that an evaluation may produce. One step costs as much as [`STEP`] of them.
const FUEL: usize = 32 << 20;
const STEP: usize = 48;
const DEEPEST: usize = 120;
/// The largest of the project's own modules that is followed.
const LARGEST_MODULE: usize = 64 << 10;

/// The machine that the code believes it runs on.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    /// As `sys.platform`.
    pub system: &'static str,
    pub processor: &'static str,
    pub python_minor: i64,
}

/// Which facts of the [`Machine`] the code has looked at.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Consulted {
    pub system: bool,
    pub processor: bool,
    pub python: bool,
}

/// What the code may look at. All paths are absolute, with `/` between their parts.
pub(crate) struct Surroundings<'a> {
    pub current_folder: String,
    pub read: &'a dyn Fn(&str) -> Option<String>,
    pub variables: &'a Variables,
}

/// An exception.
pub(super) struct Raised;
pub(super) type Evaluated<T = Value> = Result<T, Raised>;

pub(super) enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
}

pub(super) struct Scope {
    pub names: HashMap<String, Value>,
    pub parent: Option<usize>,
}

pub(super) struct Function {
    pub parameters: ast::Parameters,
    pub body: Body,
    pub scope: usize,
}

pub(super) enum Body {
    Block { statements: Vec<Stmt>, is_generator: bool },
    Lambda(Expr),
}

/// The state of one function's call.
#[derive(Default)]
pub(super) struct Frame {
    pub scope: usize,
    pub globals: Vec<String>,
    pub yielded: Vec<Value>,
    /// Whether code in doubt has returned, which puts the rest of the function in doubt.
    pub may_have_returned: bool,
    pub may_have_left_loop: bool,
}

/// A call whose arguments the caller of the evaluator wants.
pub(super) struct Observed {
    pub name: String,
    pub arguments: super::calls::Arguments,
    pub offset: usize,
}

pub(super) struct Evaluator<'a> {
    pub around: &'a Surroundings<'a>,
    pub machine: Machine,
    pub consulted: Consulted,
    pub heap: Heap,
    pub scopes: Vec<Scope>,
    pub functions: Vec<Rc<Function>>,
    pub frame: Frame,
    /// How many unknown conditions the present code runs under.
    pub doubts: usize,
    /// Counts the calls and imports that were not followed, any of which may raise.
    pub unfollowed: usize,
    pub observed: Vec<Observed>,
    pub files_read: Vec<String>,
    pub files_written: Vec<String>,
    modules: HashMap<String, usize>,
    open_tries: usize,
    depth: usize,
    fuel: usize,
}

fn has_yield(body: &[Stmt]) -> bool {
    struct Finder(bool);
    impl StatementVisitor<'_> for Finder {
        fn visit_stmt(&mut self, statement: &Stmt) {
            match statement {
                Stmt::Expr(line) => self.0 |= line.value.is_yield_expr() || line.value.is_yield_from_expr(),
                Stmt::FunctionDef(_) | Stmt::ClassDef(_) => {}
                _ => walk_stmt(self, statement),
            }
        }
    }
    let mut finder = Finder(false);
    finder.visit_body(body);
    finder.0
}

impl<'a> Evaluator<'a> {
    /// Starts as the script at `path` does.
    pub fn new(around: &'a Surroundings<'a>, machine: Machine, path: &str) -> Self {
        let names = [("__file__".to_owned(), path.into()), ("__name__".to_owned(), "__main__".into())].into();
        Self {
            around,
            machine,
            consulted: Consulted::default(),
            heap: Heap::default(),
            scopes: vec![Scope { names, parent: None }],
            functions: Vec::new(),
            frame: Frame::default(),
            doubts: 0,
            unfollowed: 0,
            observed: Vec::new(),
            files_read: Vec::new(),
            files_written: Vec::new(),
            modules: HashMap::new(),
            open_tries: 0,
            depth: 0,
            fuel: FUEL,
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.fuel == 0
    }

    pub fn spend(&mut self, bytes: usize) -> Evaluated<()> {
        self.fuel = self.fuel.saturating_sub(bytes);
        if self.is_exhausted() { Err(Raised) } else { Ok(()) }
    }

    /// Pays for handling a value once, which takes as long as it is large.
    pub fn spend_on(&mut self, value: &Value) -> Evaluated<()> {
        self.spend(match value {
            Value::List(list) => self.heap.lists[*list].len() * 16,
            Value::Dict(dict) => self.heap.dicts[*dict].len() * 16,
            Value::File(text) => text.len(),
            other => other.text().map_or(0, str::len),
        })
    }

    /// Takes one step further into nested code.
    pub fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Evaluated<T>) -> Evaluated<T> {
        self.spend(if self.depth > DEEPEST { FUEL } else { STEP })?;
        self.depth += 1;
        let outcome = stacker::maybe_grow(256 << 10, 4 << 20, || step(self));
        self.depth -= 1;
        outcome
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubts > 0 || self.frame.may_have_returned || self.frame.may_have_left_loop
    }

    /// A missing file, key or item. Outside a `try` its author cannot have meant that, so our model must be at fault.
    pub fn missing(&self) -> Evaluated {
        if self.open_tries > 0 { Err(Raised) } else { Ok(Value::Unknown) }
    }

    pub fn list(&mut self, items: impl IntoIterator<Item = Value>) -> Value {
        let items: Vec<_> = items.into_iter().collect();
        self.fuel = self.fuel.saturating_sub(items.len() * STEP);
        self.heap.lists.push(items);
        Value::List(self.heap.lists.len() - 1)
    }

    pub fn new_dict(&mut self) -> usize {
        self.heap.dicts.push(Vec::new());
        self.heap.dicts.len() - 1
    }

    pub fn new_scope(&mut self, parent: Option<usize>) -> usize {
        self.scopes.push(Scope { names: HashMap::new(), parent });
        self.scopes.len() - 1
    }

    fn scopes_in_sight(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.frame.scope), |&scope| self.scopes[scope].parent)
    }

    /// A name that the code has not bound is a built-in one, or comes from `import *`.
    pub fn look_up(&self, name: &str) -> Value {
        let bound = self.scopes_in_sight().find_map(|scope| self.scopes[scope].names.get(name));
        bound.cloned().unwrap_or_else(|| Value::External(name.into()))
    }

    pub fn bind(&mut self, name: &str, value: Value) {
        let is_global = self.frame.globals.iter().any(|global| global == name);
        let holds = |&scope: &usize| self.scopes[scope].parent.is_none() || self.scopes[scope].names.contains_key(name);
        let scope = self.scopes_in_sight().find(holds).filter(|_| is_global).unwrap_or(self.frame.scope);
        self.scopes[scope].names.insert(name.to_owned(), value);
    }

    pub fn define(&mut self, parameters: ast::Parameters, body: Body) -> Value {
        self.functions.push(Rc::new(Function { parameters, body, scope: self.frame.scope }));
        Value::Function(self.functions.len() - 1)
    }

    /// `is_fresh`: the target is a loop's or a `with`'s own variable, whose former value does not matter.
    pub fn assign(&mut self, target: &Expr, value: Value, is_fresh: bool) -> Evaluated<()> {
        let value = if self.is_in_doubt() && !is_fresh { Value::Unknown } else { value };
        match target {
            Expr::Name(name) => self.bind(&name.id, value),
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                let fits = |items: &Vec<Value>| items.len() == elts.len() && !elts.iter().any(Expr::is_starred_expr);
                let items = self.heap.all_items(&value).filter(fits).unwrap_or(vec![Value::Unknown; elts.len()]);
                for (target, item) in elts.iter().zip(items) {
                    self.nested(|this| this.assign(target, item, is_fresh))?;
                }
            }
            Expr::Starred(rest) => self.nested(|this| this.assign(&rest.value, Value::Unknown, is_fresh))?,
            Expr::Subscript(place) => match (self.value(&place.value)?, self.value(&place.slice)?) {
                (Value::Dict(dict), key) => self.heap.set(dict, key, value),
                (Value::List(list), Value::Int(at @ 0..)) if (at as usize) < self.heap.lists[list].len() => {
                    self.heap.lists[list][at as usize] = value;
                }
                (other, _) => self.heap.spoil(&other),
            },
            _ => {}
        }
        Ok(())
    }

    pub fn block(&mut self, statements: &[Stmt]) -> Evaluated<Flow> {
        for statement in statements {
            match self.nested(|this| this.statement(statement))? {
                Flow::Next => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Next)
    }

    /// Follows code that may or may not run. If it raises, nothing is built, so the case that matters is the other.
    pub fn in_doubt(&mut self, code: impl FnOnce(&mut Self) -> Evaluated<Flow>) -> Evaluated<Flow> {
        self.doubts += 1;
        let flow = code(self);
        self.doubts -= 1;
        self.frame.may_have_returned |= matches!(flow, Ok(Flow::Return(_)));
        self.frame.may_have_left_loop |= matches!(flow, Ok(Flow::Break | Flow::Continue));
        self.spend(0).map(|()| Flow::Next)
    }

    fn statement(&mut self, statement: &Stmt) -> Evaluated<Flow> {
        match statement {
            Stmt::Expr(line) => drop(self.value(&line.value)?),
            Stmt::Assign(assignment) => {
                let value = self.value(&assignment.value)?;
                assignment.targets.iter().try_for_each(|target| self.assign(target, value.clone(), false))?;
            }
            Stmt::AnnAssign(ast::StmtAnnAssign { target, value: Some(value), .. }) => {
                let value = self.value(value)?;
                self.assign(target, value, false)?;
            }
            Stmt::AugAssign(change) => match (self.value(&change.target)?, self.value(&change.value)?) {
                (Value::List(list), more) if change.op.is_add() => self.extend(list, &more),
                (old, other) => {
                    let value = self.combined(&old, change.op, &other);
                    self.assign(&change.target, value, false)?;
                }
            },
            Stmt::Delete(deletion) => {
                for place in deletion.targets.iter().filter_map(Expr::as_subscript_expr) {
                    match (self.value(&place.value)?, self.value(&place.slice)?) {
                        (Value::Dict(dict), key @ Value::Text(_)) if !self.is_in_doubt() => {
                            self.heap.remove(dict, &key)
                        }
                        (container, _) => self.heap.spoil(&container),
                    }
                }
            }
            Stmt::If(choice) => {
                let others = choice.elif_else_clauses.iter().map(|clause| (clause.test.as_ref(), &clause.body[..]));
                return self.choose([(Some(&*choice.test), &choice.body[..])].into_iter().chain(others));
            }
            Stmt::For(each) => return self.for_each(each),
            Stmt::While(repeated) => return self.in_doubt(|this| this.block(&repeated.body).map(returning_only)),
            Stmt::Match(choice) => {
                choice.cases.iter().try_for_each(|case| self.in_doubt(|this| this.block(&case.body)).map(drop))?;
            }
            Stmt::With(with) => {
                for item in &with.items {
                    let value = self.value(&item.context_expr)?;
                    item.optional_vars.iter().try_for_each(|name| self.assign(name, value.clone(), true))?;
                }
                return self.block(&with.body);
            }
            Stmt::Try(attempt) => return self.attempt(attempt),
            Stmt::FunctionDef(function) => {
                self.spend(function.range().len().to_usize() * 16)?;
                let body = Body::Block { statements: function.body.to_vec(), is_generator: has_yield(&function.body) };
                let value = self.define((*function.parameters).clone(), body);
                self.bind(&function.name, if self.is_in_doubt() { Value::Unknown } else { value });
            }
            Stmt::ClassDef(class) => self.bind(&class.name, Value::Unknown),
            Stmt::Import(import) => {
                for alias in &import.names {
                    let top = alias.name.split('.').next().unwrap_or_default();
                    let module = self.import(if alias.asname.is_some() { &alias.name } else { top })?;
                    self.bind(alias.asname.as_deref().unwrap_or(top), module);
                }
            }
            Stmt::ImportFrom(import) => {
                let name = import.module.as_deref().filter(|_| import.level == 0);
                let module = name.map_or(Ok(Value::Unknown), |name| self.import(name))?;
                for alias in &import.names {
                    let value = self.attribute(&module, &alias.name);
                    self.bind(alias.asname.as_ref().unwrap_or(&alias.name), value);
                }
            }
            Stmt::Global(ast::StmtGlobal { names, .. }) | Stmt::Nonlocal(ast::StmtNonlocal { names, .. }) => {
                self.spend(self.frame.globals.len() + names.len() * STEP)?;
                self.frame.globals.extend(names.iter().map(ToString::to_string));
            }
            Stmt::Return(end) => {
                return Ok(Flow::Return(end.value.as_ref().map_or(Ok(Value::None), |value| self.value(value))?));
            }
            Stmt::Raise(_) => return Err(Raised),
            Stmt::Break(_) => return Ok(Flow::Break),
            Stmt::Continue(_) => return Ok(Flow::Continue),
            _ => {}
        }
        Ok(Flow::Next)
    }

    fn choose<'s>(&mut self, branches: impl Iterator<Item = (Option<&'s Expr>, &'s [Stmt])>) -> Evaluated<Flow> {
        let mut is_settled = true;
        for (test, body) in branches {
            let holds = test.map_or(Ok(Some(true)), |test| self.truth(test))?;
            match holds {
                Some(false) => continue,
                Some(true) if is_settled => return self.block(body),
                _ => self.in_doubt(|this| this.block(body))?,
            };
            is_settled = false;
            if holds.is_some() {
                break;
            }
        }
        Ok(Flow::Next)
    }

    fn for_each(&mut self, each: &ast::StmtFor) -> Evaluated<Flow> {
        let iterated = self.value(&each.iter)?;
        let outer = self.frame.may_have_left_loop;
        let mut ending = None;
        for item in self.heap.items(&iterated) {
            let is_gap = matches!(item, Value::Gap);
            self.assign(&each.target, if is_gap { Value::Unknown } else { item }, true)?;
            match if is_gap { self.in_doubt(|this| this.block(&each.body))? } else { self.block(&each.body)? } {
                Flow::Next | Flow::Continue => {}
                flow => ending = Some(returning_only(flow)),
            }
            if ending.is_some() {
                break;
            }
        }
        let flow = ending.map_or_else(|| self.block(&each.orelse), Ok);
        self.frame.may_have_left_loop = outer;
        flow
    }

    fn attempt(&mut self, attempt: &ast::StmtTry) -> Evaluated<Flow> {
        let (before, is_caught) = (self.unfollowed, !attempt.handlers.is_empty());
        let may_have_raised = |this: &Self| is_caught && this.unfollowed > before;
        let run = |this: &mut Self, code: &[Stmt]| match may_have_raised(this) {
            true => this.in_doubt(|this| this.block(code)),
            false => this.block(code),
        };
        self.open_tries += usize::from(is_caught);
        let mut flows = attempt.body.chunks(1).map(|statement| run(self, statement));
        let flow = flows.find(|flow| !matches!(flow, Ok(Flow::Next))).unwrap_or(Ok(Flow::Next));
        self.open_tries -= usize::from(is_caught);

        let mut handlers = attempt.handlers.iter().map(|ast::ExceptHandler::ExceptHandler(handler)| &handler.body[..]);
        let flow = match flow {
            Err(Raised) if attempt.handlers.len() == 1 => self.block(handlers.next().unwrap_or_default())?,
            Err(Raised) if !is_caught => return Err(Raised),
            Ok(Flow::Next) if !may_have_raised(self) => self.block(&attempt.orelse)?,
            Ok(flow) if !may_have_raised(self) => flow,
            flow => {
                for code in handlers.chain([&attempt.orelse[..]]) {
                    self.in_doubt(|this| this.block(code))?;
                }
                flow.unwrap_or(Flow::Next)
            }
        };
        self.block(&attempt.finalbody).map(|_| flow)
    }

    fn import(&mut self, name: &str) -> Evaluated {
        let top = name.split('.').next().unwrap_or_default();
        let is_at_hand = ruff_python_stdlib::sys::is_known_standard_library(11, top)
            || ["setuptools", "pkg_resources", "packaging", "pip"].contains(&top);
        if !is_at_hand {
            let path = joined(&self.around.current_folder, &format!("{}.py", name.replace('.', "/")));
            if let module @ Value::Module(_) = self.module_at(&path)? {
                return Ok(module);
            }
            self.unfollowed += 1;
        }
        Ok(Value::External(name.into()))
    }

    /// One of the project's own modules, evaluated once.
    pub fn module_at(&mut self, path: &str) -> Evaluated {
        if let Some(&scope) = self.modules.get(path) {
            return Ok(Value::Module(scope));
        }
        let Some(text) = (self.around.read)(path) else { return Ok(Value::Unknown) };
        let scope = self.new_scope(None);
        self.modules.insert(path.to_owned(), scope);
        let name = &path[folder_of(path).len()..];
        self.scopes[scope].names.extend([("__file__".to_owned(), path.into()), ("__name__".to_owned(), name.into())]);
        let outer = std::mem::replace(&mut self.frame, Frame { scope, ..Frame::default() });
        let outcome = self.execute(&text);
        self.frame = outer;
        outcome.map(|()| Value::Module(scope))
    }

    /// Follows more source in the present scope.
    pub fn execute(&mut self, text: &str) -> Evaluated<()> {
        self.spend(text.len() * 16)?;
        if text.len() > LARGEST_MODULE {
            return Ok(());
        }
        super::parsed(text, PySourceType::Python, |suite, _| self.block(suite).map(drop))
    }
}

/// A loop absorbs `break` and `continue`.
fn returning_only(flow: Flow) -> Flow {
    if matches!(flow, Flow::Return(_)) { flow } else { Flow::Next }
}
