//! The statuses of NVIDIA's libraries. However a log spells one, it joins the family `status` under one name.

mod text;

use std::sync::LazyLock;

use serde::Deserialize;

use crate::catalogue::Sampled;
use crate::scan::Values;

pub const FAMILY: &str = "status";
/// Programs also print this status's text for a number that they have no text for.
pub const UNKNOWN: &str = "cudaErrorUnknown";

#[derive(Deserialize)]
struct Table {
    library: Vec<Library>,
}

#[derive(Deserialize)]
struct Library {
    title: String,
    /// Forms with a group `name` (or `words`, for a name that is written out), and forms with a group `number`.
    by_name: Vec<Sampled>,
    by_number: Vec<Sampled>,
    /// What must stand before a text that is too short to speak for itself.
    before_text: Option<Sampled>,
    statuses: Vec<Status>,
}

#[derive(Deserialize)]
struct Status {
    /// Today's number first, then those of old releases.
    numbers: Vec<u32>,
    /// The name that signatures use first.
    names: Vec<String>,
    text: Option<String>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../signatures/status-table.toml")).expect("the tests parse every built-in file")
});

#[derive(Clone, Copy)]
pub struct Spelling {
    library: &'static Library,
    /// The status, where the form is its text.
    status: Option<&'static Status>,
}

pub fn forms() -> Vec<(Sampled, Spelling)> {
    let mut forms = Vec::new();
    for library in &TABLE.library {
        let spelled = library.by_name.iter().chain(&library.by_number);
        forms.extend(spelled.map(|form| (form.clone(), Spelling { library, status: None })));
        for status in &library.statuses {
            let Some((text, before)) = status.text.as_ref().zip(library.before_text.as_ref()) else { continue };
            let lead = if text::speaks_for_itself(text) { "" } else { &before.1 };
            let form = (text::pattern(&before.0, text), format!("{lead}{text}"));
            forms.push((form, Spelling { library, status: Some(status) }));
        }
    }
    forms
}

impl Spelling {
    /// Sets `name` to the name that signatures use, and `status` to a description. False for an unknown number.
    pub fn resolve(self, values: &mut Values) -> bool {
        let (name, number) = (values.remove("name"), values.get("number").and_then(|number| number.parse().ok()));
        let words = values.remove("words").map(|words| format!("_ERROR_{}", words.to_uppercase().replace(' ', "_")));
        let is_meant = |status: &&Status| {
            status.names.iter().any(|known| name.as_ref().is_some_and(|name| known.eq_ignore_ascii_case(name)))
                || status.names.iter().any(|known| words.as_ref().is_some_and(|words| known.ends_with(words)))
                || number.is_some_and(|number| status.numbers.contains(&number))
        };
        let title = &self.library.title;
        let (name, description) = match (self.status.or_else(|| self.library.statuses.iter().find(is_meant)), name) {
            (Some(status), spelled) => {
                let shown = spelled.as_ref().unwrap_or(&status.names[0]);
                let text = status.text.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
                (status.names[0].clone(), format!("{title} error {}, {shown}{text}", status.numbers[0]))
            }
            (None, Some(name)) => (name.clone(), format!("{title} error {name}")),
            (None, None) => return false,
        };
        values.extend([("name", name), ("status", description), ("library", title.clone())]);
        true
    }
}
