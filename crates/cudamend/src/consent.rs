//! The flags of every command that changes something, and the question that it asks.

use std::io::{self, IsTerminal};

use crate::kernel;
use crate::terminal::{BOLD, Page};

#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Show the plan and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask. This also accepts the licences that the plan names
    #[arg(long, short)]
    pub yes: bool,
    /// Use no network
    #[arg(long)]
    pub offline: bool,
}

impl Consent {
    /// A cell cannot answer a question. As with `%pip`, running the magic is the consent, unless there is a licence to
    /// accept. Only for changes to packages: a project's code and a deletion still wait for `--yes`.
    pub fn implied_in_cell(self, has_licences: bool) -> Self {
        Self { yes: self.yes || (kernel::is_caller() && !has_licences), ..self }
    }

    /// Shows a plan, on stderr where stdout is for JSON, and says whether to carry it out.
    pub fn is_given(&self, plan: &Page, json: bool) -> bool {
        if json {
            plan.print_aside();
        } else if plan.print().is_err() {
            return false;
        }
        if self.dry_run || self.yes {
            return !self.dry_run;
        }
        if !io::stdin().is_terminal() {
            let obstacle =
                if kernel::is_caller() { "This plan needs your consent" } else { "There is no terminal to ask on" };
            Page::default().line(format_args!("{obstacle}: add --yes to go ahead.")).print_aside();
            return false;
        }
        Page::default().put(BOLD, "Go ahead? [y/N] ").print_aside();
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }
}
