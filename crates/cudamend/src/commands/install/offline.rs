//! `cudamend install --project --wheel-dir DIR`: saves the set, and with `--offline` installs the one that is saved.

use std::path::Path;

use anyhow::ensure;
use cudamend_core::{listed, size_in_words};
use cudamend_diagnosis::project::Basis;
use cudamend_setup::{Outcome, Package, Restoration, Restored, SavedSet, Setup};

use super::Status;
use super::project::{Document, Installation};
use crate::commands::fix::write_actions;
use crate::commands::project::resolving::read_sources;
use crate::report::text::counted;
use crate::terminal::Page;

impl Installation<'_> {
    pub(super) fn save(
        &self,
        setup: &Setup,
        outcome: &Outcome,
        wheel_dir: &Path,
        page: &mut Page,
    ) -> anyhow::Result<()> {
        // `--write` may have changed what the project asks for.
        let mut project = self.args.project.open(&mut self.setting.clone())?.0.project;
        read_sources(&mut project);
        let set = setup.save(outcome, &project, wheel_dir)?;
        let (count, size) = (counted(set.versions().count(), "package"), size_in_words(set.size()));
        page.field("saved", format_args!("{count} ({size}) in {}", wheel_dir.display()));
        let needs = listed(set.prerequisites().iter().chain(&outcome.plan.mending.wanted.conda_only));
        let machine = if needs.is_empty() { String::new() } else { format!(", on a machine that has {needs}") };
        page.field("", format_args!("the same command with --offline installs them{machine}"));
        Ok(())
    }

    pub(super) fn install_saved(
        &self,
        set: &SavedSet,
        wheel_dir: &Path,
        document: &mut Document,
    ) -> anyhow::Result<()> {
        let (args, change) = (self.args, &self.args.change);
        let has_python = args.python_version.as_ref().is_none_or(|asked| asked.starts_with(&set.python));
        ensure!(has_python, "--python-version does not match the set, which was saved for Python {}", set.python);
        let restoration = Restoration {
            host: &self.host,
            subject: &self.subject,
            options: change.options(),
            project: &self.opened.project,
            survey: &self.survey,
            destination: &self.destination,
            kernel: self.kernel.as_ref(),
            set,
            wheel_dir,
            user: change,
        };
        let package = |(name, version): (&str, &str)| Package {
            name: name.to_owned(),
            version: version.to_owned(),
            basis: Basis::Locked,
            published: None,
        };
        (document.python_version, document.packages) =
            (Some(set.python.clone()), set.versions().map(package).collect());
        let proposed = restoration.propose()?;
        document.install.actions.clone_from(&proposed.actions);
        let mut shown = Page::default();
        shown.field("Project", format_args!("{}, as it was saved for Python {}", self.opened.title(), set.python));
        if args.write {
            shown.field("note", "--write edits no file here, since nothing is resolved");
        }
        write_actions(&mut shown, &proposed.actions);
        if !change.consent.is_given(shown.gap(), change.json) {
            document.install.status = Status::Planned;
            return Ok(());
        }
        let Restored { report, is_new, failure, proof, ported } = restoration.carry_out(&proposed)?;
        (document.project_proof, document.ported) = (proof, ported);
        self.conclude(report, is_new, failure, document)
    }
}
