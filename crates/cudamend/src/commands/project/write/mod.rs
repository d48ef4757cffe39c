//! `--write`: shows the edits, renews the lock file in a copy, and replaces the files under the project's journal.

mod copy;
mod lock;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use cudamend_core::formats::journal;
use cudamend_core::shell::Shell;
use cudamend_core::{Os, listed};
use cudamend_diagnosis::project::Change;
use cudamend_project::{FileEdit, Project, root_of};
use cudamend_repair::{LockedJournal, Replacement};

use self::lock::{Renewal, Renewer};
use crate::progress;
use crate::terminal::{BAD, BOLD, DIM, GOOD, Page};

pub fn write_diff(page: &mut Page, edits: &[FileEdit]) {
    for edit in edits {
        page.gap().put(BOLD, &edit.file).line(if edit.before.is_none() { " (new)" } else { "" });
        for hunk in &edit.hunks {
            for (index, line) in hunk.removed.iter().enumerate() {
                page.put(DIM, format_args!("{:>5} ", hunk.line + index)).put(BAD, format_args!("- {line}")).line("");
            }
            for line in &hunk.added {
                page.put(GOOD, format_args!("      + {line}")).line("");
            }
        }
    }
}

/// The program that renews the project's lock file, if it has one.
fn lock_tool(project: &Project) -> Option<&str> {
    project.lock.as_ref()?.file.rsplit('/').next()?.strip_suffix(".lock")
}

fn undo_command(root: &Path) -> String {
    Shell::usual(Os::CURRENT).line(["cudamend", "undo", "--project", &root.display().to_string()])
}

/// Refuses a project whose last `--write` was cut short, since only some of its files may have been replaced.
pub fn require_settled(root: &Path) -> anyhow::Result<()> {
    // A repository could bring links there, through which the journal would overwrite other files.
    let entries = walkdir::WalkDir::new(root.join(journal::FOLDER)).follow_root_links(false).max_depth(3);
    if let Some(link) = entries.into_iter().flatten().find(|entry| entry.path().is_symlink()) {
        anyhow::bail!("{} is a link, which cudamend did not make: remove it", link.path().display());
    }
    let is_settled = LockedJournal::read(root)?.unsettled().is_none();
    ensure!(is_settled, "an earlier --write was interrupted: run `{}` first", undo_command(root));
    Ok(())
}

/// Refuses edits that the journal could not take back.
pub fn require_editable(project: &Project, edits: &[FileEdit]) -> anyhow::Result<()> {
    for file in edits.iter().map(|edit| edit.file.as_str()) {
        let path = project.root.join(file);
        ensure!(
            !file.starts_with("..") && Path::new(file).is_relative(),
            "{file} must change, and is outside the project's folder"
        );
        ensure!(!path.is_symlink(), "{file} must change, and is a link: give --project the file that it leads to");
    }
    Ok(())
}

/// Edits that are ready to be shown and made, with the lock file renewed. Preparing them runs no code of the project.
pub struct Prepared {
    root: PathBuf,
    edits: Vec<FileEdit>,
    installed: Vec<(String, String)>,
    /// Why the lock file waits for [`Self::finish_lock`].
    postponed: Option<String>,
    /// The files, relative to the project.
    pub names: Vec<String>,
    pub next_steps: Vec<String>,
}

impl Prepared {
    /// The lock file gets the `installed` names and versions. Its other packages stay as they are.
    pub fn locking(
        project: &Project,
        edits: &[FileEdit],
        offline: bool,
        installed: &[(String, String)],
    ) -> anyhow::Result<Self> {
        require_settled(&project.root)?;
        require_editable(project, edits)?;
        let (root, installed) = (journal_root(&project.root)?, installed.to_vec());
        let (names, next_steps) = (edits.iter().map(|edit| edit.file.clone()).collect(), Vec::new());
        let mut prepared = Self { root, edits: edits.to_vec(), installed, postponed: None, names, next_steps };
        let is_stale = |lock| !edits.is_empty() || !lock::differing(lock, &prepared.installed).is_empty();
        match project.lock.as_ref().is_some_and(is_stale) {
            true if offline => prepared.leave_lock(project, "--offline was given"),
            true => prepared.renew_lock(project, false)?,
            false => {}
        }
        Ok(prepared)
    }

    /// Renews a lock file that needed the user's consent. Call it after that, and before anything is installed.
    pub fn finish_lock(&mut self, project: &Project) -> anyhow::Result<()> {
        if self.postponed.take().is_some() {
            self.next_steps.clear();
            self.renew_lock(project, true)?;
        }
        Ok(())
    }

    fn renew_lock(&mut self, project: &Project, may_build: bool) -> anyhow::Result<()> {
        let Some((lock, tool)) = project.lock.as_ref().zip(lock_tool(project)) else { return Ok(()) };
        let (root, edits, installed) = (&self.root, &self.edits, &self.installed);
        if lock.file.starts_with("..") || root.join(&lock.file).is_symlink() {
            self.leave_lock(project, "it lies outside the project's folder");
            return Ok(());
        }
        match (Renewer { project, lock, tool, root, edits, installed, may_build }).renew()? {
            Renewal::Done(edit) => self.add(edit),
            Renewal::Failed(why) => self.leave_lock(project, &why),
            Renewal::NeedsConsent(why) => {
                self.leave_lock(project, &why);
                self.postponed = Some(format!("{} is renewed once you agree, since {why}.", lock.file));
            }
        }
        Ok(())
    }

    fn leave_lock(&mut self, project: &Project, why: &str) {
        let step =
            |(lock, tool): (&cudamend_project::Lock, _)| format!("renew {} with `{tool} lock`, since {why}", lock.file);
        self.next_steps.extend(project.lock.as_ref().zip(lock_tool(project)).map(step));
    }

    fn add(&mut self, edit: FileEdit) {
        if edit.before.as_ref() != Some(&edit.after) {
            self.names.push(edit.file.clone());
            self.edits.push(edit);
        }
    }

    /// Writes one more file of the project's folder, such as a `pylock.toml`, under the same journal.
    pub fn add_file(&mut self, name: &str, text: &str) -> anyhow::Result<()> {
        let path = self.root.join(name);
        ensure!(!path.is_symlink(), "{name} must change, and is a link");
        let before = path.is_file().then(|| fs_err::read(&path)).transpose()?;
        let size = |content: &[u8]| format!("({} lines)", content.iter().filter(|&&byte| byte == b'\n').count());
        let (removed, added) = (Vec::from_iter(before.as_deref().map(size)), vec![size(text.as_bytes())]);
        let hunks = vec![cudamend_project::Hunk { line: 1, removed, added }];
        self.add(FileEdit { file: name.to_owned(), before, after: text.into(), hunks });
        Ok(())
    }

    /// Every file that will change. A lock file is shown by its packages.
    pub fn write_diff(&self, page: &mut Page) {
        write_diff(page, &self.edits);
        match &self.postponed {
            Some(note) => drop(page.gap().line(note)),
            None => super::write_list(page.gap(), "left to do", &self.next_steps),
        }
    }

    pub fn apply(&self, changes: &[Change]) -> anyhow::Result<()> {
        let said = |change: &Change| {
            format!(
                "{}: {} → {}",
                change.name,
                change.from.as_deref().unwrap_or("none"),
                change.to.as_deref().unwrap_or("removed")
            )
        };
        let summary = [format!("edited {}", listed(&self.names))].into_iter().chain(changes.iter().map(said)).collect();
        let replacement =
            |FileEdit { file, before, after, .. }| Replacement { path: self.root.join(file), before, after };
        let files: Vec<_> = self.edits.iter().cloned().map(replacement).collect();
        Ok(LockedJournal::open(&self.root, progress::on_stderr())?.replace_files(&files, summary)?)
    }
}

/// `path` is a project's folder, or one of its files.
pub fn project_root(path: &Path) -> anyhow::Result<PathBuf> {
    ensure!(path.exists(), "there is no `{}`", path.display());
    Ok(if path.is_dir() { path.to_owned() } else { root_of(path).0 })
}

/// The folder that holds the journal of a project's edits.
pub fn journal_root(path: &Path) -> anyhow::Result<PathBuf> {
    Ok(dunce::canonicalize(project_root(path)?)?)
}

pub fn write_written(page: &mut Page, project: &Project, names: &[String]) {
    page.put(GOOD, format_args!("Written: {}.", listed(names))).line("");
    page.field("  to undo", undo_command(&project.root));
}

#[cfg(test)]
#[cfg(unix)]
mod tests;
