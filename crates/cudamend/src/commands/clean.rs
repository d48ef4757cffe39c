//! `cudamend clean`: free unused downloads, and the packages that repairs have set aside.

use std::path::PathBuf;

use cudamend_core::formats::store::WHEELS_FOLDER;
use cudamend_core::host::LiveHost;
use cudamend_core::{HostPath, size_in_words};
use cudamend_repair::{LockedJournal, journal_root};
use schemars::JsonSchema;
use serde::Serialize;

use super::toolkit::stores;
use crate::consent::Consent;
use crate::report::text::shortened;
use crate::target::Environment;
use crate::terminal::{self, BOLD, Page, SCHEMA};
use crate::{Exit, progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    environment: Environment,
    #[command(flatten)]
    consent: Consent,
    /// The store to clean [default: CUDAMEND_HOME, else the user's data folder; and the environment's own]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Treat missing environments as deleted, and free their toolkits too
    #[arg(long)]
    forget_absent: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    folders: Vec<Folder>,
    removed: bool,
    /// The site-packages folders that are not there now, and whose toolkits are kept.
    absent: Vec<HostPath>,
}

#[derive(Serialize, JsonSchema)]
struct Folder {
    path: HostPath,
    bytes: u64,
    /// Whether a repair needs it in order to be undone.
    is_backup: bool,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let python = args.environment.find()?;
    let stores = stores(&LiveHost::current(), args.store.as_deref(), python.as_ref());
    let stores: Vec<_> = stores.into_iter().map(|store| store.forgetting_absent(args.forget_absent)).collect();
    let absent = stores.iter().map(|store| store.absent_users()).collect::<Result<Vec<_>, _>>()?.concat();
    let absent = absent.into_iter().map(HostPath::from).collect();
    let journal_root = python.as_ref().map(journal_root);
    let downloads = stores.iter().map(|store| store.clean(true)).collect::<Result<Vec<_>, _>>()?.concat();
    let backups = match &journal_root {
        Some(root) => LockedJournal::set_aside(root, &LockedJournal::read(root)?.repairs),
        None => Vec::new(),
    };
    let has_backups = !backups.is_empty();
    let folders = [(downloads, false), (backups, true)].into_iter().flat_map(|(folders, is_backup)| {
        folders.into_iter().map(move |(path, bytes)| Folder { path: path.into(), bytes, is_backup })
    });
    let mut document = Document { schema: SCHEMA, folders: folders.collect(), removed: false, absent };

    document.removed = !document.folders.is_empty() && args.consent.is_given(&plan(&document.folders), args.json);
    if document.removed {
        stores.iter().try_for_each(|store| store.clean(false).map(drop))?;
        if let Some(root) = journal_root.filter(|_| has_backups) {
            LockedJournal::open(&root, progress::on_stderr())?.forget_set_aside()?;
        }
    }
    terminal::print(args.json, &document, |page, document| {
        page.line(match document.folders.iter().map(|folder| folder.bytes).sum() {
            _ if document.folders.is_empty() => "There is nothing to free.".to_owned(),
            bytes if document.removed => format!("Freed {}.", size_in_words(bytes)),
            _ => "Nothing was changed.".to_owned(),
        });
        for site in &document.absent {
            page.field(
                "  kept",
                format_args!("the toolkit of {}, which is not there now", shortened(&site.to_string())),
            );
        }
        if !document.absent.is_empty() {
            page.field("", "if it was deleted, and not moved or unmounted, add --forget-absent");
        }
    })?;
    Ok(Exit::errors_if(!document.folders.is_empty() && !document.removed && !args.consent.dry_run))
}

fn plan(folders: &[Folder]) -> Page {
    let mut page = Page::default();
    page.put(BOLD, "To remove:").line("");
    for folder in folders {
        let cost = match folder.is_backup {
            true => "  (its repair can then no longer be undone)",
            false if folder.path.folder().name() == WHEELS_FOLDER => {
                "  (a built wheel: the next install builds it again)"
            }
            false => "",
        };
        page.field(
            &format!("  {}", size_in_words(folder.bytes)),
            format_args!("{}{cost}", shortened(&folder.path.to_string())),
        );
    }
    page.gap();
    page
}
