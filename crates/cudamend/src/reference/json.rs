//! The page on the JSON documents, from their schemas.

use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::{NOTICE, cell};
use crate::commands::{
    clean, diff, explain, fix, history, install, plan, port, project, refresh, snapshot, toolkit, undo, verify, why,
};
use crate::report::Report;

const OPENING: &str = "With `--json`, a command prints one document on stdout; progress goes to stderr. On exit status 2, stdout is empty.\n\
    `schema` is 1. Later releases may add keys, codes and other listed values, and never remove or rename one.\n\
    Texts such as `summary` are for people, and may be reworded.";

fn alternatives(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().or(schema["oneOf"].as_array())
}

fn kind(schema: &Value) -> String {
    let either = |kinds: Vec<String>| kinds.join(" or ");
    if let Some(name) = schema["$ref"].as_str().and_then(|address| address.rsplit('/').next()) {
        return format!("[{name}](#{})", name.to_lowercase());
    }
    if let Some(options) = alternatives(schema) {
        return either(options.iter().map(kind).collect());
    }
    if let Some(values) = schema["enum"].as_array().cloned().or(schema.get("const").map(|one| vec![one.clone()])) {
        return either(values.iter().map(|value| format!("`{value}`")).collect());
    }
    let plain = |name: &Value| match (name.as_str().unwrap(), schema["properties"].as_object()) {
        ("array", _) => format!("list of {}", schema.get("items").map_or("values".to_owned(), kind)),
        ("object", Some(keys)) => keys.iter().map(|(key, value)| format!("{{`{key}`: {}}}", kind(value))).collect(),
        (other, _) => other.to_owned(),
    };
    schema["type"].as_array().map_or_else(|| plain(&schema["type"]), |names| either(names.iter().map(plain).collect()))
}

fn section(title: &str, schema: &Value) -> String {
    let meaning = |schema: &Value| cell(schema["description"].as_str().unwrap_or_default());
    let body = match (schema["properties"].as_object(), alternatives(schema)) {
        (Some(keys), _) => {
            let rows = keys.iter().map(|(key, value)| format!("| `{key}` | {} | {} |\n", kind(value), meaning(value)));
            format!("| Key | Type | Meaning |\n|---|---|---|\n{}", rows.collect::<String>())
        }
        (None, Some(options)) => {
            let item = |option| format!("- {}: {}", kind(option), meaning(option));
            options.iter().map(|option| item(option).trim_end_matches([':', ' ']).to_owned() + "\n").collect()
        }
        (None, None) => kind(schema) + "\n",
    };
    let opening = Some(meaning(schema)).filter(|text| !text.is_empty()).map(|text| text + "\n\n").unwrap_or_default();
    format!("\n### {title}\n\n{opening}{body}")
}

pub fn page() -> String {
    let mut generator = SchemaSettings::default().for_serialize().into_generator();
    macro_rules! documents {
        ($($command:literal $document:ty,)+) => {
            [$(section($command, <$document as schemars::JsonSchema>::json_schema(&mut generator).as_value())),+].concat()
        };
    }
    let documents = documents! {
        "cudamend check" Report,
        "cudamend check --project" project::check::Document,
        "cudamend why" why::Document,
        "cudamend explain" explain::Document,
        "cudamend fix" fix::Document,
        "cudamend install" install::Document,
        "cudamend port" port::Document,
        "cudamend undo" undo::Document,
        "cudamend history" history::Document,
        "cudamend clean" clean::Document,
        "cudamend verify" verify::Document,
        "cudamend toolkit list" toolkit::list::Document,
        "cudamend toolkit install" toolkit::install::Document,
        "cudamend toolkit remove" toolkit::remove::Document,
        "cudamend install --project" install::project::Document,
        "cudamend plan" plan::Document,
        "cudamend plan --project" plan::project::Document,
        "cudamend refresh" refresh::Document,
        "cudamend snapshot" snapshot::Document,
        "cudamend diff" diff::Document,
    };
    let mut types: Vec<_> = generator.definitions().iter().map(|(name, schema)| section(name, schema)).collect();
    types.sort();
    format!("# JSON\n\n{NOTICE}\n\n{OPENING}\n\n## Documents\n{documents}\n## Types\n{}", types.concat())
}
