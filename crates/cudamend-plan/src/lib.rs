//! The one place that chooses versions, [`choose`], and the one that spells an installer's lines, [`commands`].
//! It works from the tables alone, and leaves ordinary dependencies to the installer.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod candidates;
mod commands;
mod dockerfile;
mod impasse;
mod installs;
mod lines;
mod machine;
mod newer;
mod reasons;
mod search;
mod selection;
pub mod supply;
mod ties;
mod wishes;
mod words;

pub use commands::{CondaTarget, InstallTool, Program, Switch, commands, project_commands};
use cudamend_core::Purpose;
pub use dockerfile::{dockerfile, image_tag};
pub use impasse::Impasse;
pub use installs::{compilation, linkage_flag};
pub use lines::{EnvironmentMaker, Setting, lines};
pub use machine::{Clash, TargetMachine};
pub use newer::{are_newer, is_newer_gpu, unjudged};
pub use reasons::Choice;
pub use selection::Selection;
pub use wishes::{Current, Hold, Wish};
pub use words::{Words, WordsError, python_named};

/// The builds that suit the machine and each other. Frameworks are settled first, and the rest in the order given,
/// each as near to its wish as those before it allow. A package without a table is left to the installer.
pub fn choose(wishes: &[Wish], machine: &TargetMachine, purpose: Purpose) -> Result<Selection, Impasse> {
    let wishes = wishes::Wishes::new(wishes, machine.clone(), purpose);
    let selection = search::search(&wishes).ok_or_else(|| impasse::explain(&wishes))?;
    newer::downgraded(&selection).map_or(Ok(selection), |title| Err(Impasse::not_judged(title)))
}
