//! An environment's journal, held under its lock. Each step is written down before it is made.

mod audit;
mod changes;
mod content;
mod ownership;

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cudamend_core::formats::journal::{self, Journal, Repair, State};
use cudamend_core::formats::{Format, store};
use cudamend_core::{FolderLock, without_secrets};
use cudamend_inventory::facts::{Python, PythonKind};
use cudamend_store::{Progress, Store};

pub(crate) use self::changes::{Changes, package_folders};
use self::changes::{Stamps, Swap};
pub(crate) use self::content::exists;
use crate::{Hindrance, RepairError};

/// The folder that holds both the journal and all that a repair may change.
pub fn journal_root(python: &Python) -> PathBuf {
    if python.kind != PythonKind::System && python.site.starts_with(&python.prefix) {
        return python.prefix.to_path_buf();
    }
    // A system Python installs under /usr/local, and the Microsoft Store's under the user's folder.
    python.site.ancestors().nth(if cfg!(windows) { 1 } else { 3 }).unwrap_or(&python.site).to_owned()
}

pub struct LockedJournal {
    root: PathBuf,
    journal: Journal,
    progress: Arc<dyn Progress>,
    /// Whether this run has made the environment.
    pub(crate) is_new: bool,
    _lock: FolderLock,
}

/// A file's new content, and the content that it was worked out from.
pub struct Replacement {
    pub path: PathBuf,
    pub before: Option<Vec<u8>>,
    pub after: Vec<u8>,
}

/// A point in the repair in progress, to which it can be taken back.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    steps: usize,
    lines: usize,
}

fn remove_tree(folder: &Path) -> io::Result<()> {
    if exists(folder) { fs_err::remove_dir_all(folder) } else { Ok(()) }
}

fn kept_folder(root: &Path, repair: u32) -> PathBuf {
    root.join(journal::FOLDER).join("kept").join(repair.to_string())
}

impl LockedJournal {
    /// The journal as it stands, without the lock.
    pub fn read(root: &Path) -> Result<Journal, RepairError> {
        Ok(Journal::load_or_default(&root.join(journal::FILE))?)
    }

    /// Whether another run is at work here, or was cut short.
    pub fn is_unsettled(root: &Path) -> Result<bool, RepairError> {
        let (folder, journal) = (root.join(journal::FOLDER), Self::read(root)?);
        let has_leftovers = folder.join("lock").exists() || (journal.repairs.is_empty() && folder.exists());
        Ok(has_leftovers || journal.repairs.iter().any(|repair| repair.state == State::Unsettled))
    }

    /// Waits for any other run. Clears away the working files of an interrupted one, and changes nothing else.
    pub fn open(root: &Path, progress: Arc<dyn Progress>) -> Result<Self, RepairError> {
        let on_wait = || progress.step("waiting for another cudamend that is changing this environment");
        let lock = FolderLock::acquire(&root.join(journal::FOLDER), &on_wait)?;
        let locked = Self { root: root.to_owned(), journal: Self::read(root)?, progress, is_new: false, _lock: lock };
        locked.tidy()?;
        Ok(locked)
    }

    pub fn repairs(&self) -> &[Repair] {
        &self.journal.repairs
    }

    /// The repair in progress. Straight after [`Self::open`], that is one that was interrupted.
    pub fn unsettled(&self) -> Option<&Repair> {
        self.journal.unsettled()
    }

    /// Takes the lock that uv holds while it changes an environment. pip has none.
    pub(crate) fn exclude_installers(&self) -> Option<File> {
        let file = File::open(Some(self.root.join(".lock")).filter(|path| path.is_file())?).ok()?;
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            self.progress.step("waiting for an installer that is changing this environment");
            file.lock().ok()?;
        }
        Some(file)
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.root.join(journal::FOLDER).join(name)
    }

    /// Removes working files, and the folders that backups have left empty.
    fn tidy(&self) -> io::Result<()> {
        remove_tree(&self.folder("staging"))?;
        let _ = std::fs::remove_file(self.folder("journal.json.new"));
        if self.repairs().is_empty() {
            let _ = std::fs::remove_file(self.folder(".gitignore"));
        }
        let folders =
            walkdir::WalkDir::new(self.folder("kept")).max_depth(2).contents_first(true).into_iter().flatten();
        let is_in_use = |path: &Path| {
            self.repairs().iter().any(|repair| kept_folder(&self.root, repair.number).starts_with(path))
                || self.repairs().iter().any(|repair| path.starts_with(kept_folder(&self.root, repair.number)))
        };
        folders.filter(|entry| !is_in_use(entry.path())).for_each(|entry| drop(std::fs::remove_dir(entry.path())));
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        let file = self.root.join(journal::FILE);
        match self.journal.repairs.is_empty() {
            true if file.exists() => fs_err::remove_file(file),
            true => Ok(()),
            false => self.journal.save(&file),
        }
    }

    /// An empty folder on the environment's own file system, from which files can be renamed into place.
    pub(crate) fn staging(&self) -> io::Result<PathBuf> {
        let folders = (0..u32::MAX).map(|number| self.folder("staging").join(number.to_string()));
        let folder = folders.into_iter().find(|folder| !exists(folder)).unwrap_or_default();
        fs_err::create_dir_all(&folder).map(|()| folder)
    }

    /// Makes changes as the next step of the repair in progress, starting one if there is none.
    pub(crate) fn apply(&mut self, changes: &Changes, summary: Vec<String>) -> Result<(), RepairError> {
        self.apply_by(Swap::SetAside, changes, summary)
    }

    fn apply_by(&mut self, swap: Swap, changes: &Changes, summary: Vec<String>) -> Result<(), RepairError> {
        let (step, stamps) = changes::describe(&self.root, changes, self.is_new)?;
        let mut journal = self.journal.clone();
        let started = journal.repairs.pop_if(|repair| repair.state == State::Unsettled);
        let mut repair = started.unwrap_or_else(|| self.next_repair());
        let kept = kept_folder(&self.root, repair.number).join(repair.steps.len().to_string());
        repair.summary.extend(summary.iter().map(|line| without_secrets(line).into_owned()));
        repair.steps.push(step.clone());
        journal.repairs.push(repair);
        journal.save(&self.root.join(journal::FILE))?;
        self.journal = journal;
        let Some(stopped_at) = changes::make(&self.root, &kept, &step, changes, stamps, swap)? else { return Ok(()) };
        // The files from there on are another program's business, and no part of what is to be taken back.
        let last_step = self.journal.repairs.last_mut().and_then(|repair| repair.steps.last_mut());
        last_step.into_iter().for_each(|step| step.files.truncate(stopped_at));
        self.save()?;
        Err(RepairError::Meanwhile(self.root.join(&step.files[stopped_at].path)))
    }

    fn next_repair(&self) -> Repair {
        let first = self.repairs().last().map_or(1, |last| last.number.saturating_add(1));
        // Backups that have lost their journal may still be the only copy of something.
        let number = (first..u32::MAX).find(|&number| !exists(&kept_folder(&self.root, number))).unwrap_or(first);
        let time = format!("{:.0}", jiff::Timestamp::now());
        Repair { number, time, summary: Vec::new(), state: State::Unsettled, steps: Vec::new() }
    }

    /// Replaces or creates files as one repair of its own. Each comes with the content that it must have now, if any.
    pub fn replace_files(&mut self, files: &[Replacement], summary: Vec<String>) -> Result<(), RepairError> {
        if let Some(interrupted) = self.unsettled() {
            let number = interrupted.number;
            return Err(RepairError::Declined(format!(
                "change {number} was interrupted: run `cudamend undo --project` first"
            )));
        }
        let (staging, mut changes) = (self.staging()?, Changes::new());
        // The files are a project's, and its repository has no use for their backups.
        fs_err::write(self.folder(".gitignore"), "*\n")?;
        for (index, Replacement { path, before, after }) in files.iter().enumerate() {
            if *before != Some(path).filter(|path| path.is_file()).map(fs_err::read).transpose()? {
                self.tidy()?;
                return Err(RepairError::Meanwhile(path.clone()));
            }
            let staged = staging.join(index.to_string());
            if let Err(error) = ownership::write_like(&staged, after, path) {
                self.tidy()?;
                return Err(error);
            }
            changes.insert(path.clone(), Some(staged));
        }
        let outcome = match self.apply_by(Swap::InOneRename, &changes, summary).and_then(|()| self.settle()) {
            Err(error) => Err(self.give_up(&error.to_string()).err().unwrap_or(error)),
            done => done,
        };
        ownership::hand_over(&self.root.join(journal::FOLDER), &self.root);
        outcome
    }

    fn set_state(&mut self, state: State) -> io::Result<()> {
        let Some(last) = self.journal.repairs.last_mut() else { return Ok(()) };
        let before = std::mem::replace(&mut last.state, state);
        self.save().inspect_err(|_| self.journal.repairs.last_mut().into_iter().for_each(|last| last.state = before))
    }

    /// Keeps the repair in progress.
    pub(crate) fn settle(&mut self) -> Result<(), RepairError> {
        remove_tree(&self.folder("staging"))?;
        Ok(if self.unsettled().is_some() { self.set_state(State::Applied) } else { Ok(()) }?)
    }

    /// Keeps the repair in progress as it stands, with its backups, since taking it back would spoil later work.
    pub(crate) fn abandon(&mut self) -> Result<(), RepairError> {
        if let Some(last) = self.journal.repairs.last_mut() {
            last.summary.push("never proved: the repair was interrupted and could not be taken back".to_owned());
        }
        self.settle()
    }

    /// Takes back the repair in progress, which failed for `cause`.
    pub(crate) fn give_up(&mut self, cause: &str) -> Result<(), RepairError> {
        let cause = cause.to_owned();
        match self.roll_back() {
            Err(RepairError::Hindered(hindrance)) => {
                self.abandon().and(Err(RepairError::Overtaken { cause, hindrance }))
            }
            outcome => outcome.map_err(|rollback| RepairError::Stranded { cause, rollback: Box::new(rollback) }),
        }
    }

    /// Takes back the repair in progress, if any, and clears away its working files.
    pub(crate) fn roll_back(&mut self) -> Result<(), RepairError> {
        // First, since on a full disk the journal needs the room.
        self.tidy()?;
        if self.unsettled().is_some() { self.undo().map(drop) } else { Ok(()) }
    }

    /// Why a repair cannot be taken back without losing something.
    pub fn hindrance(root: &Path, repair: &Repair) -> Option<Hindrance> {
        audit::audit(root, &kept_folder(root, repair.number), repair).err()
    }

    /// The last repair, if it can be taken back.
    pub fn undoable<'j>(root: &Path, repairs: &'j [Repair]) -> Result<Option<&'j Repair>, RepairError> {
        repairs.last().map(|last| Self::examine(root, last).map(|_| last)).transpose()
    }

    fn examine(root: &Path, repair: &Repair) -> Result<Stamps, RepairError> {
        match repair.state {
            State::Permanent => Err(RepairError::Permanent(repair.number)),
            _ => Ok(audit::audit(root, &kept_folder(root, repair.number), repair)?),
        }
    }

    /// Takes back the last repair, finished or not.
    pub fn undo(&mut self) -> Result<Option<Repair>, RepairError> {
        let Some(last) = self.repairs().last().cloned() else { return Ok(None) };
        self.take_back_steps(&last, 0)?;
        self.journal.repairs.pop();
        self.save()?;
        self.tidy()?;
        Ok(Some(last))
    }

    /// Takes back the steps of the last repair from `first` on.
    fn take_back_steps(&mut self, last: &Repair, first: usize) -> Result<(), RepairError> {
        let _installers = self.exclude_installers();
        let mut stamps = Self::examine(&self.root, last)?;
        if last.state != State::Unsettled {
            self.set_state(State::Unsettled)?;
        }
        for (index, step) in last.steps.iter().enumerate().skip(first).rev() {
            let kept = kept_folder(&self.root, last.number).join(index.to_string());
            changes::take_back(&self.root, &kept, step, &mut stamps)?;
            // Each step is struck off before the one below is touched: taking one back twice is safe only until then.
            if let Some(repair) = self.journal.repairs.last_mut().filter(|_| index > 0) {
                repair.steps.truncate(index);
                self.save()?;
            }
        }
        Ok(())
    }

    pub(crate) fn mark(&self) -> Mark {
        self.unsettled()
            .map(|repair| Mark { steps: repair.steps.len(), lines: repair.summary.len() })
            .unwrap_or_default()
    }

    /// Takes back what the repair in progress has done since `mark`.
    pub(crate) fn take_back_to(&mut self, mark: Mark) -> Result<(), RepairError> {
        let Some(last) = self.unsettled().cloned().filter(|_| mark.steps > 0) else { return self.roll_back() };
        self.take_back_steps(&last, mark.steps)?;
        self.journal.repairs.last_mut().into_iter().for_each(|repair| repair.summary.truncate(mark.lines));
        Ok(self.save()?)
    }

    /// Counts the repair in progress as applied while `work` runs, so that it stays if this process is ended meanwhile.
    pub(crate) fn while_kept<T>(&mut self, work: impl FnOnce() -> T) -> Result<T, RepairError> {
        if self.unsettled().is_none() {
            return Ok(work());
        }
        self.settle()?;
        let outcome = work();
        Ok(self.set_state(State::Unsettled).map(|()| outcome)?)
    }

    /// A store inside the environment goes with the last repair, except for what `toolkit install` put there.
    pub fn remove_own_store(&self, python: &Python) -> Result<(), RepairError> {
        if self.journal.repairs.is_empty() {
            Self::own_store(python).clean(false)?;
        }
        Ok(())
    }

    /// The store inside the environment, whether or not there is one.
    pub fn own_store(python: &Python) -> Store {
        Store::new(python.prefix.join(store::FOLDER_IN_ENVIRONMENT).to_path_buf(), true, None)
    }

    /// The folders of packages that repairs have set aside, with their sizes. The hook's own small files do not count.
    pub fn set_aside(root: &Path, repairs: &[Repair]) -> Vec<(PathBuf, u64)> {
        let replaced_packages = |repair: &&Repair| {
            repair.steps.iter().flat_map(|step| &step.files).any(|file| file.existed && file.path.ends_with("RECORD"))
        };
        let folders = repairs
            .iter()
            .filter(|repair| repair.state == State::Applied)
            .filter(replaced_packages)
            .map(|repair| kept_folder(root, repair.number));
        let size = |folder: &PathBuf| {
            walkdir::WalkDir::new(folder)
                .into_iter()
                .flatten()
                .filter_map(|entry| entry.path().symlink_metadata().ok())
                .map(|metadata| metadata.len())
                .sum()
        };
        folders.map(|folder| (folder.clone(), size(&folder))).collect()
    }

    /// Removes those folders, after which their repairs cannot be undone.
    pub fn forget_set_aside(&mut self) -> Result<(), RepairError> {
        for (folder, _) in Self::set_aside(&self.root, &self.journal.repairs) {
            self.journal
                .repairs
                .iter_mut()
                .filter(|repair| folder.ends_with(repair.number.to_string()))
                .for_each(|repair| repair.state = State::Permanent);
            self.save()?;
            remove_tree(&folder)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
