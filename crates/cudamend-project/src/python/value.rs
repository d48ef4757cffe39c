//! The values that the evaluator knows, and the store of its lists and dictionaries.

use std::cmp::Ordering;
use std::rc::Rc;

use pep440_rs::Version;

#[derive(Clone, Debug)]
pub(super) enum Value {
    /// One value that only running would tell.
    Unknown,
    /// In a list, or as a dictionary's key: any number of unknown items, or an unknown change to the known ones.
    Gap,
    None,
    Bool(bool),
    Int(i64),
    Text(Rc<str>),
    Path(Rc<str>),
    Version(Version),
    /// A list, tuple, set or generator, by its number in the [`Heap`].
    List(usize),
    Dict(usize),
    Function(usize),
    /// One of the project's own modules, by the number of its scope.
    Module(usize),
    /// A name from outside the project, such as `os.path.join`.
    External(Rc<str>),
    /// A file that is open for reading, with its text.
    File(Rc<str>),
    Pattern(Rc<regex::Regex>),
    /// A match's groups, by their list's number.
    Match(usize),
    /// What pip's and setuptools' parsers of requirements give.
    Requirement(Rc<str>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<Option<bool>> for Value {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Unknown, Self::Bool)
    }
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Path(text) | Self::Requirement(text) => Some(text),
            _ => None,
        }
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown | Self::Gap | Self::External(_))
    }

    /// What `str()` gives.
    pub fn shown(&self) -> Option<String> {
        match self {
            Self::Int(number) => Some(number.to_string()),
            Self::Version(version) => Some(version.to_string()),
            _ => self.text().map(str::to_owned),
        }
    }
}

/// Values refer to these by number, so a list that holds itself needs no special care.
#[derive(Default)]
pub(super) struct Heap {
    pub lists: Vec<Vec<Value>>,
    pub dicts: Vec<Vec<(Value, Value)>>,
}

pub(super) fn has_gap(items: &[Value]) -> bool {
    items.iter().any(|item| matches!(item, Value::Gap))
}

impl Heap {
    /// What iterating over it gives.
    pub fn items(&self, value: &Value) -> Vec<Value> {
        match value {
            Value::List(list) => self.lists[*list].clone(),
            Value::Dict(dict) => self.dicts[*dict].iter().map(|(key, _)| key.clone()).collect(),
            Value::File(text) => text.split_inclusive('\n').map(Value::from).collect(),
            Value::Text(text) => text.chars().map(|character| character.to_string().into()).collect(),
            _ => vec![Value::Gap],
        }
    }

    /// Its items, if none can be missing.
    pub fn all_items(&self, value: &Value) -> Option<Vec<Value>> {
        Some(self.items(value)).filter(|items| !has_gap(items))
    }

    pub fn truth(&self, value: &Value) -> Option<bool> {
        match value {
            Value::None => Some(false),
            Value::Bool(truth) => Some(*truth),
            Value::Int(number) => Some(*number != 0),
            Value::Text(text) => Some(!text.is_empty()),
            Value::List(_) | Value::Dict(_) => Some(!self.all_items(value)?.is_empty()),
            other => other.is_known().then_some(true),
        }
    }

    /// Lists compare by their items, but only one level deep, as `sys.version_info` needs.
    pub fn order(&self, left: &Value, right: &Value) -> Option<Ordering> {
        let of_plain = |left: &Value, right: &Value| match (left, right) {
            (Value::None, Value::None) => Some(Ordering::Equal),
            (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
            (Value::Int(left), Value::Int(right)) => Some(left.cmp(right)),
            (Value::Version(left), Value::Version(right)) => Some(left.cmp(right)),
            _ => Some(left.text()?.cmp(right.text()?)),
        };
        let (Value::List(_), Value::List(_)) = (left, right) else { return of_plain(left, right) };
        let (left, right) = (self.all_items(left)?, self.all_items(right)?);
        let first = left.iter().zip(&right).map(|(a, b)| of_plain(a, b)).find(|it| *it != Some(Ordering::Equal));
        first.unwrap_or(Some(left.len().cmp(&right.len())))
    }

    pub fn equal(&self, left: &Value, right: &Value) -> Option<bool> {
        let has_none = matches!((left, right), (Value::None, other) | (other, Value::None) if other.is_known());
        self.order(left, right).map(Ordering::is_eq).or(has_none.then_some(false))
    }

    pub fn contains(&self, container: &Value, item: &Value) -> Option<bool> {
        if let Value::Text(text) = container {
            return Some(text.contains(item.text()?));
        }
        let each: Vec<_> = self.all_items(container)?.iter().map(|other| self.equal(other, item)).collect();
        if each.contains(&Some(true)) { Some(true) } else { (!each.contains(&None)).then_some(false) }
    }

    /// `None` if the key is surely absent.
    pub fn get(&self, dict: usize, key: &Value) -> Option<Value> {
        // An unknown key that was set later may have replaced it.
        self.dicts[dict].iter().rev().find_map(|(other, value)| match self.equal(other, key) {
            Some(is_equal) => is_equal.then(|| value.clone()),
            None => Some(Value::Unknown),
        })
    }

    pub fn set(&mut self, dict: usize, key: Value, value: Value) {
        self.remove(dict, &key);
        self.dicts[dict].push((key, value));
    }

    pub fn remove(&mut self, dict: usize, key: &Value) {
        if let Some(at) = self.dicts[dict].iter().position(|(other, _)| self.equal(other, key) == Some(true)) {
            self.dicts[dict].remove(at);
        }
    }

    /// Marks a list or a dictionary as changed in an unknown way.
    pub fn spoil(&mut self, value: &Value) {
        match value {
            Value::List(list) => self.lists[*list].push(Value::Gap),
            Value::Dict(dict) => self.dicts[*dict].push((Value::Gap, Value::Unknown)),
            _ => {}
        }
    }
}
