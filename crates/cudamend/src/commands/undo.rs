//! `cudamend undo`: take the last repair back.

use cudamend_core::formats::store::user_store;
use cudamend_core::host::LiveHost;
use cudamend_repair::LockedJournal;
use cudamend_setup::Registration;
use cudamend_store::Store;
use schemars::JsonSchema;
use serde::Serialize;

use super::history::{self, Entry, Place};
use crate::consent::Consent;
use crate::terminal::{self, BOLD, Page, SCHEMA};
use crate::{Exit, kernel, progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    consent: Consent,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    /// The last repair; null if there is none.
    repair: Option<Entry>,
    undone: bool,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (root, python) = args.place.open()?;
    // A run that was cut short before its first step, or after its last, leaves working files and no repair.
    let has_leftovers = LockedJournal::is_unsettled(&root)?
        || python.iter().any(|python| LockedJournal::own_store(python).has_unfinished());
    let open = || LockedJournal::open(&root, progress::on_stderr());
    // Another run may be at work, and what it does is not to be judged half done.
    let locked = (has_leftovers && !args.consent.dry_run).then(open).transpose()?;
    let journal = LockedJournal::read(&root)?;
    let last = LockedJournal::undoable(&root, &journal.repairs)?;
    let mut document = Document { schema: SCHEMA, repair: last.map(Entry::from), undone: false };
    if let Some(repair) = &document.repair {
        let mut plan = Page::default();
        plan.put(
            BOLD,
            format_args!(
                "To take back in {}:",
                python.as_ref().map_or(root.as_path(), |python| &python.prefix).display()
            ),
        )
        .line("");
        history::write_entry(&mut plan, repair);
        document.undone = args.consent.implied_in_cell(false).is_given(plan.gap(), args.json);
    }
    let registration = last.and_then(|last| Registration::of(&root, last));
    if document.undone || (last.is_none() && locked.is_some()) {
        let mut locked = locked.map_or_else(open, Ok)?;
        // While we asked, another run may have changed the journal.
        if locked.repairs().last() == last {
            locked.undo()?;
        }
        document.undone &= last.is_some_and(|shown| locked.repairs().iter().all(|left| left.number != shown.number));
        if let Some(python) = &python {
            locked.remove_own_store(python)?;
            // A note that is out of date only keeps a toolkit for longer.
            let store = user_store(&LiveHost::current()).map(|root| Store::new(root.to_path_buf(), true, None));
            let _ = store.map(|store| store.refresh_user(&python.site));
        }
    }
    if let Some(registration) = registration.filter(|_| document.undone)
        && !registration.remove()?
    {
        let file = registration.file.display();
        Page::default()
            .line(format_args!("The Jupyter kernel in {file} stays, since it has been edited."))
            .print_aside();
    }
    terminal::print(args.json, &document, |page, document| {
        page.line(match (&document.repair, document.undone) {
            (None, _) => "There is no repair to undo.",
            (Some(_), false) => "Nothing was changed.",
            (Some(_), true) if python.is_none() || kernel::is_caller() => "Undone.",
            (Some(_), true) => "Undone. Restart any Python that is running in this environment.",
        });
    })?;
    Ok(Exit::errors_if(last.is_some() && !document.undone && !args.consent.dry_run))
}
