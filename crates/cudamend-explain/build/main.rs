//! Works out the phrases that each pattern of `signatures/` requires.

mod clauses;
#[path = "../src/pattern/shorthand.rs"]
mod shorthand;
#[path = "../src/status/text.rs"]
mod status_text;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use toml::Value;

/// A form is a pattern and its sample, in a list of forms. The text of a library's status is one too.
fn gather_forms(value: &Value, patterns: &mut BTreeSet<String>) {
    if let Some(before) = value.get("before_text").and_then(|form| form.get(0)?.as_str()) {
        let statuses = value.get("statuses").and_then(Value::as_array).into_iter().flatten();
        let texts = statuses.filter_map(|status| status.get("text")?.as_str());
        patterns.extend(texts.map(|text| status_text::pattern(before, text)));
    }
    match value {
        Value::Table(table) => table.values().for_each(|value| gather_forms(value, patterns)),
        Value::Array(items) => items.iter().for_each(|item| match item.get(0).and_then(Value::as_str) {
            Some(pattern) => patterns.extend([pattern.to_owned()]),
            None => gather_forms(item, patterns),
        }),
        _ => {}
    }
}

fn gather_folder(folder: &Path, patterns: &mut BTreeSet<String>) -> Result<(), Box<dyn Error>> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            gather_folder(&path, patterns)?;
        } else if path.extension().is_some_and(|extension| extension == "toml") {
            let file = toml::from_str(&fs::read_to_string(&path)?);
            gather_forms(&file.map_err(|error| format!("{}: {error}", path.display()))?, patterns);
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=signatures");
    let mut patterns = BTreeSet::new();
    gather_folder(Path::new("signatures"), &mut patterns)?;
    let (mut indices, mut phrases, mut rows) = (BTreeMap::new(), String::new(), String::new());
    for pattern in patterns {
        let mut index_of = |phrase: Vec<u8>| {
            let next = indices.len();
            *indices.entry(phrase).or_insert_with_key(|phrase| {
                phrases += &format!("b\"{}\",\n", phrase.escape_ascii());
                next
            })
        };
        let spelled =
            |clause: clauses::Clause| format!("&{:?},", Vec::from_iter(clause.into_iter().map(&mut index_of)));
        writeln!(
            rows,
            "({pattern:?}, &[{}]),",
            String::from_iter(clauses::of_pattern(&pattern)?.into_iter().map(spelled))
        )?;
    }
    let folder = env::var("OUT_DIR")?;
    fs::write(Path::new(&folder).join("phrases.rs"), format!("&[{phrases}]"))?;
    Ok(fs::write(Path::new(&folder).join("clauses.rs"), format!("&[{rows}]"))?)
}
