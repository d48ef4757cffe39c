//! Gives a build's copy the history of the user's repository, from which setuptools-scm and versioneer take a version.
//! Without git, or where git refuses the repository, the copy has no history, as the original would have none to show.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Runs git in `folder`, and returns its output if it succeeds.
fn git(folder: &Path, arguments: &[&std::ffi::OsStr], input: &[u8]) -> Option<Vec<u8>> {
    let mut command = Command::new("git");
    // Inside a git hook these variables name the user's repository, whatever the folder.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
        command.env_remove(name);
    }
    // A repository's settings can name a file monitor, which reading its index would start.
    command.args(["-c", "core.fsmonitor=false"]).args(arguments).current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let written = child.stdin.take()?.write_all(input);
    let output = child.wait_with_output().ok()?;
    (written.is_ok() && output.status.success()).then_some(output.stdout)
}

fn ask(folder: &Path, line: &str) -> Option<Vec<u8>> {
    git(folder, &Vec::from_iter(line.split(' ').map(AsRef::as_ref)), b"")
}

fn names(list: &[u8]) -> impl Iterator<Item = &str> {
    list.split(|&byte| byte == 0).filter(|name| !name.is_empty()).filter_map(|name| str::from_utf8(name).ok())
}

/// The files that a repository tracks, as absolute paths.
pub fn tracked_files(repository: &Path) -> Option<BTreeSet<PathBuf>> {
    Some(names(&ask(repository, "ls-files -z")?).map(|name| repository.join(name)).collect())
}

/// The commit and the nearest tag.
pub fn describe(folder: &Path) -> Vec<u8> {
    ask(folder, "describe --tags --always --long").unwrap_or_default()
}

/// Makes `copy` a repository with refs of its own, which reads the original's objects and writes new ones to itself.
pub fn share_history(original: &Path, copy: &Path) -> io::Result<()> {
    fs_err::create_dir_all(copy)?;
    let clone = ["clone", "--quiet", "--shared", "--no-checkout", "--template=", "--origin=origin", "--"];
    let arguments: Vec<_> = clone.iter().map(AsRef::as_ref).chain([original.as_os_str(), ".".as_ref()]).collect();
    if git(copy, &arguments, b"").is_some() {
        // With its remote, the copy could push to the original.
        ask(copy, "remote remove origin").ok_or_else(|| io::Error::other("git could not set up the build's copy"))?;
        ask(copy, "read-tree HEAD");
    }
    Ok(())
}

/// Keeps files that were left out, or links that became copies, from marking the version as that of a changed tree.
pub fn overlook_omissions(original: &Path, copy: &Path) {
    let Some(tracked) = copy.join(".git").is_dir().then(|| ask(copy, "ls-files -z")).flatten() else { return };
    let kind = |folder: &Path, name: &str| folder.join(name).symlink_metadata().ok().map(|it| it.file_type());
    let omitted = names(&tracked).filter(|name| kind(copy, name) != kind(original, name));
    let list: String = omitted.flat_map(|name| [name, "\0"]).collect();
    if !list.is_empty() {
        git(copy, &["update-index", "--skip-worktree", "-z", "--stdin"].map(AsRef::as_ref), list.as_bytes());
    }
}
