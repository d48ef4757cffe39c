//! `cudamend install --project --wheel-dir DIR --offline`: installs the set that an earlier run has saved.

use std::path::Path;

use anyhow::ensure;
use cudamend_diagnosis::project::Basis;
use cudamend_setup::{Package, Restoration, Restored, SavedSet};

use super::Status;
use super::project::{Document, Installation};
use crate::commands::fix::write_actions;
use crate::terminal::Page;

impl Installation<'_> {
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
