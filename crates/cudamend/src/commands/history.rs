//! `cudamend history`: the repairs that stand in an environment.

use std::path::PathBuf;

use cudamend_core::formats::journal::{Repair, State};
use cudamend_inventory::facts::Python;
use cudamend_repair::{LockedJournal, journal_root};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Exit;
use crate::report::text::shortened;
use crate::target::Environment;
use crate::terminal::{self, BOLD, Page, SCHEMA};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// What has a journal: an environment, or a project.
#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    environment: Environment,
    /// Act on the edits made to this project's files, instead of an environment's repairs
    #[arg(long, value_name = "PATH", conflicts_with_all = ["python", "pid"])]
    project: Option<PathBuf>,
}

impl Place {
    /// The journal's folder, with the environment unless it is a project's.
    pub fn open(&self) -> anyhow::Result<(PathBuf, Option<Python>)> {
        match &self.project {
            Some(path) => Ok((super::project::write::journal_root(path)?, None)),
            None => self.environment.require().map(|python| (journal_root(&python), Some(python))),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    /// Oldest first.
    repairs: Vec<Entry>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Repair")]
pub struct Entry {
    number: u32,
    /// RFC 3339.
    time: String,
    state: State,
    summary: Vec<String>,
}

impl From<&Repair> for Entry {
    fn from(repair: &Repair) -> Self {
        Self { number: repair.number, time: repair.time.clone(), state: repair.state, summary: repair.summary.clone() }
    }
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (root, python) = args.place.open()?;
    let repairs = LockedJournal::read(&root)?.repairs.iter().map(Entry::from).collect();
    terminal::print(args.json, &Document { schema: SCHEMA, repairs }, |page, document| {
        if document.repairs.is_empty() {
            page.line(format_args!("There are no repairs in {}.", python.map_or(root.into(), |python| python.prefix)));
        }
        document.repairs.iter().for_each(|entry| write_entry(page.gap(), entry));
    })?;
    Ok(Exit::NoError)
}

pub fn write_entry(page: &mut Page, entry: &Entry) {
    let state = match entry.state {
        State::Applied => "",
        State::Unsettled => ", unfinished: if no cudamend is running, `fix` and `undo` offer to roll it back",
        State::Permanent => ", can no longer be undone",
    };
    page.put(BOLD, format_args!("repair {}", entry.number)).line(format_args!(", made {}{state}", entry.time));
    for line in &entry.summary {
        page.line(format_args!("  {}", shortened(line)));
    }
}
