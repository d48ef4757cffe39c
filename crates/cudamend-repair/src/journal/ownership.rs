//! Keeps a project's files with their owner, also when root edits them, as in a container with the project mounted.

use std::fs::Metadata;
use std::io::{self, Write};
use std::path::Path;

use crate::RepairError;

#[cfg(unix)]
fn copy_owner(file: &Path, model: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, lchown};
    let own = file.symlink_metadata()?;
    let if_other = |own, wanted| (own != wanted).then_some(wanted);
    match (if_other(own.uid(), model.uid()), if_other(own.gid(), model.gid())) {
        (None, None) => Ok(()),
        (user, group) => lchown(file, user, group),
    }
}

/// On Windows a new file inherits its folder's access rights.
#[cfg(not(unix))]
fn copy_owner(_: &Path, _: &Metadata) -> io::Result<()> {
    Ok(())
}

/// Writes `staged` with the owner and mode of `target`. If that is a new file, it goes to the owner of its folder.
pub fn write_like(staged: &Path, content: &[u8], target: &Path) -> Result<(), RepairError> {
    let mut file = fs_err::File::create(staged)?;
    if let Ok(old) = target.metadata() {
        copy_owner(staged, &old).map_err(|_| {
            let name = target.display();
            RepairError::Declined(format!(
                "{name} belongs to another user or group, and replacing it would change that"
            ))
        })?;
        fs_err::set_permissions(staged, old.permissions())?;
    } else if let Some(Ok(folder)) = target.parent().map(Path::metadata) {
        // Only root may give a file away, and anyone else's new file is rightly their own.
        let _ = copy_owner(staged, &folder);
    }
    Ok(file.write_all(content)?)
}

/// Gives the journal to the owner of the project, who can then undo or delete it. The backups keep their own owners.
pub fn hand_over(journal: &Path, project: &Path) {
    let Ok(owner) = project.metadata() else { return };
    for entry in walkdir::WalkDir::new(journal).max_depth(3).into_iter().flatten() {
        let _ = copy_owner(entry.path(), &owner);
    }
}
