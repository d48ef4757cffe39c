//! From what is missing to a question that each release of one package can answer.

use cudamend_core::{distinct, enclosing};

use crate::python::{Definition, Presence, Reader, imports_in};
use crate::{Frame, Installed, InstalledPackage, Misfit, Missing};

/// How many classes or functions of one name are considered.
const MOST_NAMESAKES: usize = 3;
/// How many of the innermost frames lend their imports to the search for a class or a function.
const LENDING_FRAMES: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Sought {
    Module(String),
    Name { module: String, name: String },
    Member { class: Definition, name: String },
    Setter { class: Definition, name: String },
    Call { callee: Definition, method: Option<String>, misfit: Misfit },
}

impl Sought {
    pub fn presence(&self, reader: &Reader) -> Presence {
        match self {
            Self::Module(module) => reader.module(module),
            Self::Name { module, name } => reader.name(module, name),
            Self::Member { class, name } => reader.member(class, name),
            Self::Setter { class, name } => reader.setter(class, name),
            Self::Call { callee, method, misfit } => reader.call(callee, method.as_deref(), misfit),
        }
    }

    /// Whether neither a source nor a stub tells.
    pub fn is_undescribed(&self, reader: &Reader) -> bool {
        match self {
            Self::Member { class, .. } => reader.ancestors(class).is_empty(),
            _ => self.presence(reader) == Presence::Unknown,
        }
    }

    pub fn is_in_compiled_code(&self, reader: &Reader) -> bool {
        match self {
            Self::Name { module, name } => reader.is_compiled_into(module, name),
            // The extension may have been the whole package once.
            Self::Member { class, name } => {
                enclosing(&class.module).any(|module| reader.is_compiled_into(module, name))
            }
            Self::Module(_) | Self::Setter { .. } | Self::Call { .. } => false,
        }
    }

    fn module(&self) -> &str {
        match self {
            Self::Module(module) | Self::Name { module, .. } => module,
            Self::Member { class: definition, .. }
            | Self::Setter { class: definition, .. }
            | Self::Call { callee: definition, .. } => &definition.module,
        }
    }
}

/// Where a class or function of this name is defined, among the packages that the failing code is of or imports.
fn definitions(installed: &Installed, frames: &[&Frame], keyword: &str, name: &str) -> Vec<Definition> {
    let own = |frame: &Frame| {
        let path = installed.in_site(frame.file.as_ref())?;
        Some(path.split(['/', '.']).next()?.to_owned())
    };
    let inner = frames.iter().rev().filter(|frame| !installed.is_standard(&frame.file)).take(LENDING_FRAMES);
    let tops = inner.flat_map(|frame| {
        let mut imports = Vec::from_iter(imports_in(&installed.text(&frame.file)));
        imports.sort_by_key(|top| !frame.code.contains(top.as_str()));
        imports.into_iter().chain(own(frame))
    });
    let tops = distinct(tops).into_iter().filter(|top| !top.is_empty());
    let reader = Reader::new(installed);
    let modules = tops.flat_map(|top| installed.modules_holding(&top, &format!("{keyword} {name}")));
    let defining = modules.filter(|module| reader.name(module, name) == Presence::Defined);
    defining.take(MOST_NAMESAKES).map(|module| Definition { module, name: name.to_owned() }).collect()
}

/// A class, and its first ancestor in each other package: what it lacks may be what a base class once gave it.
fn with_foreign_ancestors(installed: &Installed, classes: Vec<Definition>) -> Vec<Definition> {
    let reader = Reader::new(installed);
    let lineage = |class: &Definition| {
        let mut ancestors = reader.ancestors(class);
        ancestors.dedup_by(|one, other| one.module.split('.').next() == other.module.split('.').next());
        ancestors
    };
    classes.iter().flat_map(lineage).collect()
}

/// The capitalised names that a line calls. Before Python 3.10, they are all that tells whose `__init__` failed.
fn classes_called(code: &str) -> impl Iterator<Item = &str> {
    let is_part = |it: char| it.is_alphanumeric() || it == '_';
    let callees =
        code.split_inclusive('(').filter_map(move |part| part.strip_suffix('(')?.rsplit(|it| !is_part(it)).next());
    callees.filter(|name| name.starts_with(char::is_uppercase))
}

/// The installed packages that may once have had what is missing, each with the question to put to its releases.
pub fn owners<'i>(
    installed: &'i Installed,
    missing: &Missing,
    frames: &[&Frame],
) -> Vec<(&'i InstalledPackage, Sought)> {
    let classes = |name: &str| {
        let name = name.rsplit('.').next().unwrap_or_default();
        with_foreign_ancestors(installed, definitions(installed, frames, "class", name))
    };
    let questions = match missing.clone() {
        Missing::Module(module) => vec![Sought::Module(module)],
        Missing::Name { module, name } => vec![Sought::Name { module, name }],
        Missing::Member { class, name } => {
            // A compiled class is in no source, and the message gives its module.
            let compiled =
                class.rsplit_once('.').map(|(module, name)| Definition { module: module.into(), name: name.into() });
            let classes = compiled.map_or_else(|| classes(&class), |class| vec![class]);
            classes.into_iter().map(|class| Sought::Member { class, name: name.clone() }).collect()
        }
        Missing::Setter { class, .. } if class.is_empty() => Vec::new(),
        Missing::Setter { class, name } => {
            classes(&class).into_iter().map(|class| Sought::Setter { class, name: name.clone() }).collect()
        }
        Missing::Call { class, function, misfit } => {
            let line = frames.last().map_or("", |frame| &frame.code);
            let (callees, method) = match class {
                Some(class) => (classes(&class), Some(function)),
                None if function == "__init__" => (classes_called(line).flat_map(classes).collect(), Some(function)),
                None => (definitions(installed, frames, "def", &function), None),
            };
            callees
                .into_iter()
                .map(|callee| Sought::Call { callee, method: method.clone(), misfit: misfit.clone() })
                .collect()
        }
    };
    let owned = distinct(questions).into_iter().filter_map(|it| Some((installed.owner_of_module(it.module())?, it)));
    owned.take(MOST_NAMESAKES).collect()
}
