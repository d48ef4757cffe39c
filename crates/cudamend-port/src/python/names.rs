//! Names and modules that are gone: in import statements, and as attributes.

use cudamend_core::enclosing;
use cudamend_core::formats::hook::StandIn;
use ruff_python_ast::{Alias, Expr, StmtImport, StmtImportFrom};

use super::{Examiner, span};
use crate::{Edit, Rule};

/// What takes the place of a name.
#[derive(Clone, Copy)]
enum Value<'v> {
    Attribute { module: &'v str, path: &'v str, is_negated: bool },
    Expression(&'v str),
}

impl<'v> Value<'v> {
    fn parse(text: &'v str) -> Option<Self> {
        if let Some(expression) = text.strip_prefix('=') {
            return Some(Self::Expression(expression));
        }
        let (module, path) = text.trim_start_matches('-').split_once(':')?;
        Some(Self::Attribute { module, path, is_negated: text.starts_with('-') })
    }
}

/// A statement that binds a name: the module to import from, if any, and the rest of its text.
type Binding = (Option<String>, String);

/// What the rules say of one qualified name.
struct Verdict {
    rule: &'static Rule,
    /// In the notation of the rules. Empty where a person must decide.
    value: String,
    stand_in: Option<StandIn>,
}

fn dotted(module: &str, path: &str) -> String {
    [module, path].join(".").trim_end_matches('.').to_owned()
}

fn import_as(qualified: &str, local: &str) -> Binding {
    let (module, name) = qualified.rsplit_once('.').map_or((None, qualified), |(module, name)| (Some(module), name));
    (module.map(str::to_owned), if name == local { name.to_owned() } else { format!("{name} as {local}") })
}

impl Examiner<'_> {
    fn verdict(&self, qualified: &str) -> Option<Verdict> {
        let (module, name) = qualified.rsplit_once('.').unwrap_or(("", qualified));
        let like = |module: &str, like: &str| StandIn::Module { module: module.to_owned(), like: like.to_owned() };
        if let Some(&(rule, value)) = self.table.names.get(qualified) {
            let stand_in = StandIn::Name { module: module.to_owned(), name: name.to_owned(), value: value.to_owned() };
            return Some(Verdict { rule, value: value.to_owned(), stand_in: (!value.is_empty()).then_some(stand_in) });
        }
        let (old, path) =
            [(qualified, ""), (module, name)].into_iter().find(|it| self.table.modules.contains_key(it.0))?;
        let (rule, new) = self.table.modules[old];
        let (value, stand_in) = (!new.is_empty()).then(|| (format!("{new}:{path}"), like(old, new))).unzip();
        Some(Verdict { rule, value: value.unwrap_or_default(), stand_in })
    }

    /// Whether a module is gone with no successor, while the rules know where some of its names went.
    fn is_dissolved(&self, module: &str) -> bool {
        let is_its = |(name, (_, value)): (&&str, &(_, &str))| {
            !value.is_empty() && name.rsplit_once('.').is_some_and(|(owner, _)| owner == module)
        };
        self.table.modules.get(module).is_some_and(|(_, new)| new.is_empty()) && self.table.names.iter().any(is_its)
    }

    fn is_plain_expression(&self, expression: &str) -> bool {
        let builtins = ["bool", "bytes", "complex", "float", "int", "object", "str"];
        !builtins.iter().any(|name| expression.contains(name) && self.scopes.is_bound(name))
    }

    /// How to write `module` here, with the import to add at `anchor` if it needs one. `near` may already name it.
    pub(super) fn spell_module(&self, module: &str, near: Option<&Expr>, anchor: usize) -> (String, Option<Edit>) {
        let mut parts = std::iter::successors(near, |part| Some(&*part.as_attribute_expr()?.value));
        if let Some(part) = parts.find(|part| self.scopes.resolve(part).as_deref() == Some(module)) {
            return (self.source(part).to_owned(), None);
        }
        let root = module.split('.').next().unwrap_or_default();
        let is_free = !self.scopes.is_bound(root) || self.scopes.import_of(root).is_some_and(|it| it.target == root);
        if is_free && self.scopes.has_imported(module) {
            return (module.to_owned(), None);
        }
        let alias = format!("_{}", module.replace('.', "_"));
        let (name, statement) =
            if is_free { (module, module.to_owned()) } else { (&*alias, format!("{module} as {alias}")) };
        (name.to_owned(), Some(Edit::insert(anchor, format!("import {statement}{}", self.separator(anchor)))))
    }

    /// An expression for a rule's value, with the import that it needs.
    pub(super) fn spell(&self, value: &str, near: Option<&Expr>, anchor: usize) -> Option<(String, Option<Edit>)> {
        match Value::parse(value)? {
            Value::Expression(text) if !self.is_plain_expression(text) => None,
            Value::Expression(text) if text.starts_with("lambda") => Some((format!("({text})"), None)),
            Value::Expression(text) => Some((text.to_owned(), None)),
            Value::Attribute { module: "builtins", path, .. } if !self.scopes.is_bound(path) => {
                Some((path.to_owned(), None))
            }
            Value::Attribute { module, path, is_negated } => {
                let (module, import) = self.spell_module(module, near, anchor);
                let name = dotted(&module, path);
                Some((if is_negated { format!("(-{name})") } else { name }, import))
            }
        }
    }

    /// Returns whether the rules had something to say of this dotted name.
    pub(super) fn attribute(&mut self, expression: &Expr) -> bool {
        let Some((qualified, root)) = self.scopes.resolve(expression).zip(self.scopes.root_of(expression)) else {
            return false;
        };
        // The edit of the import has dealt with whatever is reached through it.
        if self.verdict(&root.target).is_some() && !self.is_dissolved(&root.target) {
            return true;
        }
        let Some(Verdict { rule, value, stand_in }) = self.verdict(&qualified) else { return false };
        let spelled = self.spell(&value, Some(expression), root.offset);
        let edits = spelled
            .into_iter()
            .flat_map(|(text, import)| import.into_iter().chain([Edit::new(span(expression), text)]));
        self.report_with(rule, expression, edits.collect(), Vec::from_iter(stand_in), Some(qualified));
        true
    }

    pub(super) fn import(&mut self, statement: &StmtImport) {
        for alias in &statement.names {
            let mut owners = enclosing(&alias.name);
            let Some((&old, &(rule, new))) = owners.find_map(|name| self.table.modules.get_key_value(name)) else {
                continue;
            };
            let stand_in = StandIn::Module { module: old.to_owned(), like: new.to_owned() };
            let new = match old.rsplit_once('.') {
                _ if old != alias.name.as_str() => "",
                // Each use of it is edited, and the parent stays imported as it was.
                Some((parent, _)) if self.is_dissolved(old) => parent,
                _ => new,
            };
            match new {
                "" => self.report(rule, alias, Vec::new()),
                _ => self.report_with(rule, statement, vec![Edit::new(span(&alias.name), new)], vec![stand_in], None),
            }
        }
    }

    /// The statement that binds `local` to a rule's value.
    fn binding(&self, value: &str, local: &str) -> Option<Binding> {
        Some(match Value::parse(value)? {
            Value::Expression(text) => {
                (None, format!("{local} = {}", Some(text).filter(|it| self.is_plain_expression(it))?))
            }
            Value::Attribute { module, path, is_negated: true } => {
                (Some(module.to_owned()), format!("{path} as {local}; {local} = -{local}"))
            }
            Value::Attribute { module, path, .. } => match import_as(&dotted(module, path), local) {
                (None, name) => (None, format!("import {name}")),
                from => from,
            },
        })
    }

    pub(super) fn import_from(&mut self, statement: &StmtImportFrom) {
        let Some(module) = statement.module.as_ref().filter(|_| statement.level == 0) else { return };
        let (mut moved, mut cured) = (Vec::new(), Vec::new());
        for (index, alias) in statement.names.iter().enumerate() {
            let qualified = format!("{module}.{}", alias.name);
            let mut owners = enclosing(module);
            let Some(verdict) = self.verdict(&qualified) else {
                if let Some(&(rule, _)) = owners.find_map(|name| self.table.modules.get(name)) {
                    self.report(rule, alias, Vec::new());
                }
                continue;
            };
            if self.is_dissolved(&qualified) {
                moved.push((index, None));
                cured.push((verdict.rule, Some(StandIn::Module { module: qualified, like: String::new() })));
            } else if let Some(binding) = self.binding(&verdict.value, alias.asname.as_ref().unwrap_or(&alias.name)) {
                moved.push((index, Some(binding)));
                cured.push((verdict.rule, verdict.stand_in));
            } else {
                self.report(verdict.rule, alias, Vec::new());
            }
        }
        let edits = self.rewritten(statement, &moved);
        while let Some(&(rule, _)) = cured.first() {
            let stand_ins = cured.extract_if(.., |(own, _)| own.id == rule.id).filter_map(|(_, it)| it).collect();
            self.report_with(rule, statement, edits.clone(), stand_ins, None);
        }
    }

    /// Takes the names at the positions in `moved` out of the statement, and adds their new bindings after it.
    fn rewritten(&self, statement: &StmtImportFrom, moved: &[(usize, Option<Binding>)]) -> Vec<Edit> {
        let bindings = || moved.iter().filter_map(|(_, binding)| binding.as_ref());
        let is_whole = moved.len() == statement.names.len();
        let keeps_name = |((_, name), alias): (&(_, String), &Alias)| name == self.source(alias);
        if let (Some((Some(new), _)), Some(old)) = (bindings().next(), &statement.module)
            && bindings().count() == statement.names.len()
            && bindings().all(|(module, _)| module.as_ref() == Some(new))
            && bindings().zip(&statement.names).all(keeps_name)
        {
            return vec![Edit::new(span(old), new)];
        }
        let mut statements: Vec<(Option<&String>, String)> = Vec::new();
        for (module, rest) in bindings() {
            let is_open =
                |(known, text): &&mut (Option<&String>, String)| *known == module.as_ref() && !text.contains('=');
            match (module, statements.iter_mut().find(is_open)) {
                (Some(_), Some((_, text))) => text.extend([", ", rest]),
                (Some(name), None) => statements.push((Some(name), format!("from {name} import {rest}"))),
                (None, _) => statements.push((None, rest.clone())),
            }
        }
        let (range, mut lines) = (span(statement), Vec::from_iter(statements.into_iter().map(|(_, text)| text)));
        let separator = self.separator(range.start);
        if is_whole {
            return vec![match lines.is_empty() {
                true if self.text.indentation(range.start) == Some("") => self.text.deletion(range),
                true => Edit::new(range, "pass"),
                false => Edit::new(range, lines.join(&separator)),
            }];
        }
        let is_moved = |index: usize| moved.iter().any(|(own, _)| *own == index);
        lines.insert(0, String::new());
        let mut edits = vec![Edit::insert(range.end, lines.join(&separator))];
        let names: Vec<_> = statement.names.iter().map(span).collect();
        if self.source(statement).ends_with(')') {
            edits.extend(self.removal(&names, is_moved));
        } else if let (Some(first), Some(last)) = (names.first(), names.last()) {
            let kept = statement.names.iter().enumerate().filter(|(index, _)| !is_moved(*index));
            edits
                .push(Edit::new(first.start..last.end, Vec::from_iter(kept.map(|(_, it)| self.source(it))).join(", ")));
        }
        edits
    }
}
