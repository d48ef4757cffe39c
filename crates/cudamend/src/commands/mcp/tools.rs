//! The commands as tools. Their arguments are read off the command line's own definition, so the two cannot differ.

use anyhow::{Context, bail};
use clap::{Arg, ArgAction, Command};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

const READING: [&str; 4] = ["check", "explain", "plan", "why"];
const DRY_RUNS: [&str; 2] = ["fix", "install"];
/// Flags that would change something, or that only shape a terminal's output.
const WITHHELD: [&str; 8] = ["yes", "write", "kernel", "dry-run", "wheel-dir", "json", "verbose", "help"];
/// `explain`'s standard input.
const LOG: &str = "log";

pub fn named<'c>(commands: &'c Command, name: &str) -> Option<&'c Command> {
    commands.find_subcommand(name).filter(|_| READING.contains(&name) || DRY_RUNS.contains(&name))
}

fn name_of(argument: &Arg) -> &str {
    argument.get_long().unwrap_or(argument.get_id().as_str())
}

fn offered(command: &Command) -> impl Iterator<Item = &Arg> {
    // The format of `check` is instead of JSON; that of `plan` says which lines the JSON holds. Even a dry
    // run of `fix` would run its command.
    let is_withheld = |name| {
        WITHHELD.contains(&name) || [("format", "check"), ("command", "fix")].contains(&(name, command.get_name()))
    };
    command.get_arguments().filter(move |argument| !argument.is_hide_set() && !is_withheld(name_of(argument)))
}

fn schema_of(argument: &Arg) -> Value {
    let choices: Vec<_> = argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    let one =
        if choices.is_empty() { json!({ "type": "string" }) } else { json!({ "type": "string", "enum": choices }) };
    let mut schema = match argument.get_action() {
        ArgAction::SetTrue => json!({ "type": "boolean" }),
        ArgAction::Append => json!({ "type": "array", "items": one }),
        _ => one,
    };
    schema["description"] = argument.get_help().map(ToString::to_string).unwrap_or_default().into();
    schema
}

fn tool(command: &Command) -> Tool {
    let name = command.get_name();
    let mut properties: JsonObject = offered(command).map(|own| (name_of(own).to_owned(), schema_of(own))).collect();
    if name == "explain" {
        properties
            .insert(LOG.to_owned(), json!({ "type": "string", "description": "The log's text, instead of a file" }));
    }
    let required: Vec<_> = offered(command).filter(|argument| argument.is_required_set()).map(name_of).collect();
    let schema = [("type", json!("object")), ("properties", properties.into()), ("required", required.into())];
    let schema: JsonObject = schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    let start = if DRY_RUNS.contains(&name) { "A dry run, which changes nothing, of: " } else { "" };
    let description = format!("{start}{}", command.get_about().unwrap_or_default());
    Tool::new(name.to_owned(), description, schema).with_annotations(ToolAnnotations::new().read_only(true))
}

pub fn all(commands: &Command) -> Vec<Tool> {
    READING.iter().chain(&DRY_RUNS).filter_map(|name| named(commands, name)).map(tool).collect()
}

/// A tool's call as a command line and its standard input.
pub struct Call {
    pub words: Vec<String>,
    pub input: String,
}

fn texts(name: &str, value: &Value) -> anyhow::Result<Vec<String>> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        // 3.10 would arrive as 3.1.
        Value::Number(number) if number.is_u64() => Ok(number.to_string()),
        _ => bail!("`{name}` takes text, and not {value}"),
    };
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(text).collect()
}

impl Call {
    /// Values are joined to their flags or put after `--`, so that none can be taken for a flag.
    pub fn new(command: &Command, arguments: JsonObject) -> anyhow::Result<Self> {
        let tool = command.get_name();
        let (mut words, mut last, mut input) = (vec![tool.to_owned(), "--json".to_owned()], Vec::new(), String::new());
        words.extend(DRY_RUNS.contains(&tool).then(|| "--dry-run".to_owned()));
        for (given, value) in arguments.iter().filter(|(_, value)| !value.is_null()) {
            let name = given.replace('_', "-");
            if (tool, name.as_str()) == ("explain", LOG) {
                input = texts(given, value)?.join("\n");
                continue;
            }
            let argument = offered(command).find(|argument| name_of(argument).replace('_', "-") == name);
            let argument = argument.with_context(|| format!("`{tool}` has no argument `{given}`"))?;
            if matches!(argument.get_action(), ArgAction::SetTrue) {
                let is_set = value.as_bool().with_context(|| format!("`{given}` takes true or false"))?;
                words.extend(is_set.then(|| format!("--{name}")));
            } else if argument.is_positional() {
                last.extend(texts(given, value)?);
            } else {
                words.extend(texts(given, value)?.iter().map(|text| format!("--{name}={text}")));
            }
        }
        words.extend(["--".to_owned()].into_iter().chain(last));
        Ok(Self { words, input })
    }
}
