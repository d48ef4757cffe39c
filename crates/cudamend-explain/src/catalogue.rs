//! The signatures, loaded from `signatures/*.toml`. `docs/extending.md` describes the format.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cudamend_core::{Code, LibraryName, Purpose};
use serde::Deserialize;

use crate::anchors::Anchors;
use crate::pattern::Pattern;
use crate::status;

/// Among signatures of one code and rank, the earlier words the finding, so the more exact comes first.
const FILES: &[&str] = &[
    include_str!("../signatures/clues.toml"),
    include_str!("../signatures/driver.toml"),
    include_str!("../signatures/gpu.toml"),
    include_str!("../signatures/mismatches.toml"),
    include_str!("../signatures/libraries.toml"),
    include_str!("../signatures/compilers.toml"),
    include_str!("../signatures/build.toml"),
    include_str!("../signatures/packages.toml"),
    include_str!("../signatures/changes/transformers.toml"),
    include_str!("../signatures/changes/models.toml"),
    include_str!("../signatures/changes/torch.toml"),
    include_str!("../signatures/changes/frameworks.toml"),
    include_str!("../signatures/changes/arrays.toml"),
    include_str!("../signatures/changes/platform.toml"),
    include_str!("../signatures/drift.toml"),
    include_str!("../signatures/program.toml"),
    include_str!("../signatures/harmless.toml"),
    include_str!("../signatures/statuses.toml"),
    include_str!("../signatures/guesses.toml"),
];

/// A pattern, and a sample that it must match.
pub type Sampled = (String, String);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    signature: Vec<Signature>,
    clues: BTreeMap<String, Vec<Sampled>>,
    families: BTreeMap<String, Vec<Sampled>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rank {
    #[default]
    Cause,
    /// An error of its own that tends to come from trying to mend another.
    Sequel,
    /// Follows from many causes, so it is reported only when none is found.
    Symptom,
    /// Goes by the wording of a message that no signature knows.
    Guess,
    /// Says no more than that something failed; a symptom is better.
    Vague,
    /// Not a failure in itself.
    Warning,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub code: Code,
    /// What cures know it by.
    kind: Option<String>,
    #[serde(default)]
    pub rank: Rank,
    pub package: Option<String>,
    pub says: String,
    pub fix: Option<String>,
    pub purpose: Option<Purpose>,
    /// Other causes that give the same text.
    #[serde(default)]
    pub or: Vec<Code>,
    /// The text has other causes too, which have no code of their own.
    #[serde(default)]
    pub likely: bool,
    /// Codes whose findings are effects of this one.
    #[serde(default)]
    pub explains: Vec<Code>,
    /// A clue that must be in the log, and one that must not.
    pub needs: Option<String>,
    pub unless: Option<String>,
    /// The message is also given by programs that have nothing to do with a GPU.
    #[serde(default)]
    pub ordinary: bool,
    #[serde(default)]
    pub forms: Vec<Sampled>,
    /// For a family, the names that mean this signature.
    #[serde(default)]
    pub names: BTreeMap<String, Sampled>,
}

impl Signature {
    /// By default its code. A signature with a `fix` of its own takes a cure only if it names a kind.
    pub fn kind(&self) -> Option<&str> {
        self.kind.as_deref().or(self.fix.is_none().then(|| self.code.name()))
    }

    pub fn is_last_resort(&self) -> bool {
        self.rank == Rank::Guess || (self.rank == Rank::Vague && self.code == Code::NotSetup)
    }
}

/// What a match of a form stands for.
pub enum Meaning {
    Signature(usize),
    /// A fact about the whole log, which signatures can ask for.
    Clue(String),
    /// One way to say that something failed; the group `name` decides which signature that is.
    Family(String),
    Status(status::Spelling),
}

impl Meaning {
    pub fn is_guess(&self) -> bool {
        matches!(self, Self::Signature(index) if CATALOGUE.signatures[*index].rank == Rank::Guess)
    }
}

pub struct Form {
    pub pattern: Pattern,
    pub meaning: Meaning,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests run samples"))]
    pub sample: String,
}

pub struct Catalogue {
    pub signatures: Vec<Signature>,
    pub forms: Vec<Form>,
    pub anchors: Anchors,
    names: Vec<(String, Pattern, usize)>,
}

/// Stands, in a pattern of names, for every library that [`LibraryName::component`] knows.
const ANY_COMPONENT: &str = "component";

pub static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    let (mut signatures, mut forms, mut names) = (Vec::new(), Vec::new(), Vec::new());
    let mut add =
        |(pattern, sample): Sampled, meaning| forms.push(Form { pattern: Pattern::from(pattern), meaning, sample });
    for text in FILES {
        let file: File = toml::from_str(text).expect("the tests parse every built-in file");
        for (name, written) in file.clues {
            written.into_iter().for_each(|form| add(form, Meaning::Clue(name.clone())));
        }
        for (name, written) in file.families {
            written.into_iter().for_each(|form| add(form, Meaning::Family(name.clone())));
        }
        for signature in file.signature {
            let index = signatures.len();
            signature.forms.iter().for_each(|form| add(form.clone(), Meaning::Signature(index)));
            names.extend(
                signature.names.iter().map(|(family, (name, _))| (family.clone(), Pattern::whole(name), index)),
            );
            signatures.push(signature);
        }
    }
    status::forms().into_iter().for_each(|(form, spelling)| add(form, Meaning::Status(spelling)));
    let anchors = Anchors::new(forms.iter().map(|form| &form.pattern));
    Catalogue { signatures, forms, anchors, names }
});

impl Catalogue {
    /// The signatures that a name in a family may mean, best first.
    pub fn named<'a>(&'a self, family: &'a str, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        let is_component = family == "library" && LibraryName::new(name).component().is_some();
        self.names.iter().filter(move |(of, ..)| of == family).filter_map(move |(_, pattern, signature)| {
            let matches = |text: &str| pattern.regex().is_match(text.as_bytes());
            (matches(name) || (is_component && matches(ANY_COMPONENT))).then_some(*signature)
        })
    }
}
