//! What an exception says that the program asked for and did not get.

use std::fmt;
use std::sync::LazyLock;

use cudamend_core::in_parallel;
use regex::Regex;

use crate::traceback::{Exception, pattern};

/// Why a call did not fit its function.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    Keyword(String),
    /// It passed this many arguments by position, `self` included.
    Positional(usize),
    /// It left this parameter out.
    Omitted(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Missing {
    Module(String),
    /// A name in a module, whether it was imported or read as an attribute.
    Name {
        module: String,
        name: String,
    },
    /// An attribute of a class or of its instances. The message does not say whose the class is.
    Member {
        class: String,
        name: String,
    },
    /// A way to assign to an attribute, which is a property without one. Python names the class from 3.11 on.
    Setter {
        class: String,
        name: String,
    },
    /// Python names the class of a method from 3.10 on.
    Call {
        class: Option<String>,
        function: String,
        misfit: Misfit,
    },
}

/// What a dictionary or a list can do, and an object that has taken its place may not.
pub const CONTAINER_METHODS: [&str; 4] = ["__getitem__", "__setitem__", "__iter__", "__len__"];

type Reading = fn(&[&str]) -> Option<Missing>;

fn name(module: &str, name: &str) -> Option<Missing> {
    Some(Missing::Name { module: module.to_owned(), name: name.to_owned() })
}

/// transformers has a folder for each type of model.
pub fn module_of_model_type(name: &str) -> String {
    format!("transformers.models.{}", name.replace('-', "_"))
}

fn model_type(name: &str) -> Option<Missing> {
    Some(Missing::Module(module_of_model_type(name)))
}

fn member(class: &str, name: &str) -> Option<Missing> {
    Some(Missing::Member { class: class.to_owned(), name: name.to_owned() })
}

fn setter(class: &str, name: &str) -> Option<Missing> {
    Some(Missing::Setter { class: class.to_owned(), name: name.to_owned() })
}

/// Python's own types have never lost these methods.
fn container(class: &str, method: &str) -> Option<Missing> {
    let is_built_in = !class.contains(char::is_uppercase) || ["ABCMeta", "NoneType"].contains(&class);
    member(class, method).filter(|_| !is_built_in)
}

fn call(qualified: &str, misfit: Misfit) -> Option<Missing> {
    let mut parts = qualified.rsplit('.').map(str::to_owned);
    Some(Missing::Call { function: parts.next()?, class: parts.next(), misfit })
}

/// `NAME` stands for a dotted name, and `'` for any quotation mark that a forum may have put in its place.
static FORMS: LazyLock<Vec<(Regex, Reading)>> = LazyLock::new(|| {
    let forms: [(&str, Reading); 24] = [
        ("[Nn]o module named '?NAME", |it| Some(Missing::Module(it[0].to_owned()))),
        ("has model type '([A-Za-z0-9_-]+)' but Transformers", |it| model_type(it[0])),
        (r"raise KeyError\(key\)\s*KeyError: '([A-Za-z0-9_-]+)'", |it| model_type(it[0])),
        (r"not used by the HfArgumentParser: \['(?:--)?NAME'", |it| {
            call("TrainingArguments.__init__", Misfit::Keyword(it[0].to_owned()))
        }),
        ("Tokenizer class NAME does not exist", |it| name("transformers", it[0])),
        (r"NAME\.NAME was removed in JAX", |it| name(it[0], it[1])),
        ("[Cc]annot import name '?NAME'? from '?NAME", |it| name(it[1], it[0])),
        ("[Cc]an't get attribute 'NAME' on <module 'NAME'", |it| name(it[1], it[0])),
        ("(?:^|[^d] )[Mm]odule '?NAME'? has not? attribute '?NAME", |it| name(it[0], it[1])),
        ("^No NAME attribute NAME", |it| name(it[0], it[1])),
        (r"'np\.NAME' was removed in the NumPy", |it| name("numpy", it[0])),
        ("NAME'? object has no attribute '?NAME", |it| member(it[0], it[1])),
        ("type object 'NAME' has no attribute 'NAME'", |it| member(it[0], it[1])),
        ("^NAME has no attribute NAME", |it| member(it[0], it[1])),
        ("property 'NAME' of 'NAME' object has no setter", |it| setter(it[1], it[0])),
        ("can't set attribute 'NAME'", |it| setter("", it[0])),
        ("'NAME' object is not subscriptable", |it| container(it[0], "__getitem__")),
        ("'NAME' object does not support item assignment", |it| container(it[0], "__setitem__")),
        ("'NAME' object is not iterable", |it| container(it[0], "__iter__")),
        ("cannot unpack non-iterable NAME object", |it| container(it[0], "__iter__")),
        (r"object of type 'NAME' has no len\(\)", |it| container(it[0], "__len__")),
        (r"NAME\(\) got an unexpected (?:keyword )?argument ?'?NAME", |it| {
            call(it[0], Misfit::Keyword(it[1].to_owned()))
        }),
        (r"NAME\(\) takes [a-z0-9 ]+ positional arguments? but ([0-9]+)", |it| {
            call(it[0], Misfit::Positional(it[1].parse().ok()?))
        }),
        (r"NAME\(\) missing [0-9]+ required [a-z-]+ arguments?: 'NAME'", |it| {
            call(it[0], Misfit::Omitted(it[1].to_owned()))
        }),
    ];
    let written_out =
        |form: &str| form.replace("NAME", "([A-Za-z_][A-Za-z0-9_]*(?:\\.[A-Za-z0-9_]+)*)").replace('\'', "['\"`‘’]");
    in_parallel(&forms, |(form, reading)| (pattern(&written_out(form)), *reading))
});

/// Before 3.7, Python does not say where it looked.
static BARE_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)(?:cannot import name|Can't get attribute) '([A-Za-z0-9_]+)'$"));
/// Before 3.12, an enumeration gives only the member's name. A registry of classes puts its class before that.
static BARE_MEMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"AttributeError: (?:[A-Za-z0-9_]+: )?([A-Za-z0-9_]+)$"));
/// A wrapper, a lambda or a check of `**kwargs` gives only the keyword.
static BARE_KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:[Uu]nexpected keyword arguments?:?|Keyword argument not understood:',) '?([A-Za-z0-9_]+)")
});

impl Missing {
    pub fn in_message(message: &str) -> Option<Self> {
        FORMS.iter().find_map(|(form, reading)| {
            let found = form.captures(message)?;
            reading(&found.iter().skip(1).flatten().map(|part| part.as_str()).collect::<Vec<_>>())
        })
    }

    /// Also reads the messages that do not say whose the name is. The module, class or function is then empty.
    pub fn in_report(message: &str) -> Option<Self> {
        let member = || member("", &BARE_MEMBER.captures(message)?[1]);
        let keyword = || call("", Misfit::Keyword(BARE_KEYWORD.captures(message)?[1].to_owned()));
        Self::in_message(message)
            .or_else(|| name("", &BARE_NAME.captures(message)?[1]))
            .or_else(member)
            .or_else(keyword)
    }

    /// The dotted path of a module, or of a name in one.
    pub fn path(&self) -> Option<String> {
        match self {
            Self::Name { module, name } => Some(format!("{module}.{name}")),
            Self::Module(module) => Some(module.clone()),
            Self::Member { .. } | Self::Setter { .. } | Self::Call { .. } => None,
        }
    }

    pub fn of(exception: &Exception) -> Option<Self> {
        Self::in_message(&exception.message).or_else(|| {
            let module = exception.frames.last()?.code.strip_prefix("from ")?.split(' ').next()?;
            name(module, &BARE_NAME.captures(&exception.message).filter(|_| !module.starts_with('.'))?[1])
        })
    }

    /// The word that stands in the source of whoever asks for it, where there is one.
    pub fn word(&self) -> Option<&str> {
        match self {
            Self::Module(module) => module.rsplit('.').next(),
            Self::Member { name, .. } if CONTAINER_METHODS.contains(&name.as_str()) => None,
            Self::Name { name, .. } | Self::Member { name, .. } | Self::Setter { name, .. } => Some(name),
            Self::Call { misfit: Misfit::Keyword(keyword), .. } => Some(keyword),
            Self::Call { .. } => None,
        }
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Module(module) => write!(formatter, "the module `{module}`"),
            Self::Name { module: owner, name } | Self::Member { class: owner, name } => {
                write!(formatter, "`{owner}{}{name}`", if owner.is_empty() { "" } else { "." })
            }
            Self::Setter { class, name } => {
                write!(
                    formatter,
                    "a `{class}{}{name}` that can be assigned to",
                    if class.is_empty() { "" } else { "." }
                )
            }
            Self::Call { class, function, misfit } => {
                let function =
                    class.as_ref().filter(|_| ["__init__", "__new__"].contains(&function.as_str())).unwrap_or(function);
                match misfit {
                    Misfit::Keyword(keyword) if function.is_empty() => write!(formatter, "the keyword `{keyword}`"),
                    Misfit::Keyword(keyword) => write!(formatter, "`{function}({keyword}=)`"),
                    Misfit::Positional(count) => {
                        let arguments = if *count == 1 { "argument" } else { "arguments" };
                        write!(formatter, "a `{function}` that takes {count} {arguments} by position")
                    }
                    Misfit::Omitted(parameter) => write!(formatter, "a `{function}` that does without `{parameter}`"),
                }
            }
        }
    }
}
