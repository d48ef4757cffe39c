//! The porting rules of `rules/*.toml`. `docs/extending.md` describes their keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cudamend_core::Version;
use serde::Deserialize;

/// The versions to port to, by pip's name of each package, and under `python`, `cuda` and `gcc`.
#[derive(Clone, Debug, Default)]
pub struct Versions {
    pub known: BTreeMap<String, Version>,
    /// Whether what is not known is taken to be newer than any rule. Otherwise its rules do not apply.
    pub assume_newest: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub id: String,
    pub package: String,
    /// The first version that breaks the old form.
    pub since: Version,
    /// The first version that takes the old form again.
    pub until: Option<Version>,
    pub summary: String,
    /// What a person must do where there is no edit.
    pub advice: Option<String>,
    /// Where the change is recorded.
    pub source: String,
    /// A file's name, its old text, and its ported text unless it needs a person.
    pub file: String,
    pub before: String,
    pub after: Option<String>,
    #[serde(default)]
    pub(crate) python: PythonRule,
    #[serde(default)]
    pub(crate) native: NativeRule,
}

/// Python names are fully qualified. A value is `module:attribute`, `module:` for the module itself, either with a
/// leading minus, or `=` and an expression of builtins. An empty value means that a person must decide.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PythonRule {
    pub names: BTreeMap<String, String>,
    /// Modules that are gone, each with the module that took its place, or else an empty string.
    pub modules: BTreeMap<String, String>,
    /// The functions and classes whose calls `argument` applies to. `.name` stands for any method of that name.
    pub calls: Vec<String>,
    pub argument: Option<Argument>,
    pub pattern: Option<PythonPattern>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "change", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Argument {
    /// `position` is where it stood as the last positional argument.
    Drop {
        keyword: String,
        position: Option<usize>,
    },
    Add {
        keyword: String,
        position: usize,
        value: String,
    },
    Rename {
        keyword: String,
        to: String,
    },
}

/// Breaks that no table describes. Each is a function in `python/`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PythonPattern {
    ArrayWithoutCopy,
    ToString,
    UnhashableDefault,
    TextSize,
    LocalRank,
    ExecThenLocals,
    ImportAfterLoad,
    VersionSlice,
    /// The least C++ standard.
    Standard(u32),
    /// The least compute capability.
    Architectures(u32),
}

/// C++ names are matched as whole tokens, outside comments and strings.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NativeRule {
    /// Headers that are gone, each with those that take its place.
    pub headers: BTreeMap<String, Vec<String>>,
    /// Each with its new name. A name that ends in `*` stands for all that begin so. An empty value needs a person.
    pub names: BTreeMap<String, String>,
    pub calls: BTreeMap<String, Call>,
    /// Members of `cudaDeviceProp`, each with its attribute.
    pub properties: BTreeMap<String, String>,
    /// Names that `include` or `stand_in` supplies as they are.
    pub supplies: Vec<String>,
    /// The header that the edited or supplied names need.
    pub include: Option<String>,
    /// Beginnings of the names of other headers that bring `include` along.
    pub brought_by: Vec<String>,
    /// Beginnings of the names of headers, of which a file must include one, and of which it must include none.
    pub only_with: Vec<String>,
    pub not_with: Vec<String>,
    /// A file in `headers/`, which is put beside the source.
    pub stand_in: Option<String>,
    /// What a build passes to nvcc in place of edits.
    pub flags: Vec<String>,
    pub pattern: Option<NativePattern>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Call {
    pub to: Option<String>,
    /// The position of an argument to take out.
    pub drop: Option<usize>,
    /// An argument to put first.
    pub first: Option<String>,
}

/// Each is a function in `native/patterns.rs`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NativePattern {
    DispatchOnType,
    ThcState,
    DoubleAtomicAdd,
    TextureReference,
}

impl Rule {
    pub fn applies(&self, versions: &Versions) -> bool {
        match versions.known.get(&self.package) {
            Some(version) => *version >= self.since && self.until.as_ref().is_none_or(|until| version < until),
            None => versions.assume_newest && self.until.is_none(),
        }
    }
}

/// The tables are compiled in, and the tests run every rule of them.
pub fn rules() -> &'static [Rule] {
    #[derive(Deserialize)]
    struct Table {
        rule: Vec<Rule>,
    }
    static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
        let tables = [include_str!("../rules/python.toml"), include_str!("../rules/native.toml")];
        tables.iter().flat_map(|text| toml::from_str::<Table>(text).expect("a built-in table is valid").rule).collect()
    });
    &RULES
}

/// What to write for a Python name or module that is gone, where one expression does the same.
pub fn replacement(path: &str) -> Option<String> {
    let new = rules().iter().find_map(|rule| rule.python.names.get(path).or(rule.python.modules.get(path)))?;
    let written = new.trim_start_matches('=').replace("builtins:", "").trim_end_matches(':').replace(':', ".");
    Some(written).filter(|written| !written.is_empty())
}
