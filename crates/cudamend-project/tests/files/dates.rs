//! A project's date, from real git.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use cudamend_project::{DateBasis, Parts, Project, date_of, entry_files};

use crate::folder;

const OLD: &str = "2021-03-04T05:06:07Z";

fn git(root: &Path, date: &str, words: &[&str]) {
    let mut git = Command::new("git");
    git.current_dir(root).env("GIT_COMMITTER_DATE", date).args(["-c", "user.name=a", "-c", "user.email=a@localhost"]);
    assert!(git.args(["-c", "commit.gpgsign=false"]).args(words).output().unwrap().status.success(), "{words:?}");
}

fn commit(root: &Path, date: &str, path: &str) {
    [&["init"][..], &["add", path], &["commit", "-m", "a"]].into_iter().for_each(|words| git(root, date, words));
}

fn date(root: &Path) -> (String, DateBasis) {
    let date = date_of(&Project::read(root, &entry_files(root)[0], &Parts::default()).unwrap());
    (date.at.to_string(), date.basis)
}

#[test]
#[cfg_attr(windows, ignore = "needs git, which the tests' Wine lacks")]
fn it_is_the_last_commit_to_the_folder_until_a_dependency_file_changes() {
    let saved =
        folder(&[("app/requirements.txt", b"torch\n-r more.txt\n"), ("app/more.txt", b""), ("other/a.py", b"")]);
    let (app, write) =
        (saved.path().join("app"), |name: &str, text: &str| std::fs::write(saved.path().join(name), text).unwrap());
    commit(saved.path(), OLD, "app");
    commit(saved.path(), "2024-01-01T00:00:00Z", "other");
    write("app/main.py", "");
    write("app/README.md", "`pip install a`");
    write("app/requirements.txt", "torch\r\n-r more.txt\r\n");
    assert_eq!(date(&app), (OLD.to_owned(), DateBasis::LastCommit));
    write("app/more.txt", "numpy");
    assert_eq!(date(&app).1, DateBasis::Uncommitted);
    write("app/more.txt", "");
    write("app/setup.py", "setup()");
    assert_eq!(date(&app).1, DateBasis::Uncommitted);
}

#[test]
#[cfg_attr(windows, ignore = "needs git, which the tests' Wine lacks")]
fn running_a_notebook_does_not_move_it() {
    let notebook = |line: &str, output: &str| {
        format!(r#"{{"cells": [{{"cell_type": "code", "source": ["!pip install {line}"], "outputs": [{output}]}}]}}"#)
    };
    let saved = folder(&[("a.ipynb", notebook("peft==0.4", "").as_bytes())]);
    commit(saved.path(), OLD, ".");
    std::fs::write(saved.path().join("a.ipynb"), notebook("peft==0.4", "{}")).unwrap();
    assert_eq!(date(saved.path()).1, DateBasis::LastCommit);
    std::fs::write(saved.path().join("a.ipynb"), notebook("peft==0.9", "")).unwrap();
    assert_eq!(date(saved.path()).1, DateBasis::Uncommitted);
}

#[test]
fn without_git_it_is_the_newest_source() {
    let saved = folder(&[("requirements.txt", b"a"), ("a.py", b""), ("out.png", b""), (".venv/b.py", b"")]);
    let set = |name: &str, second| {
        let file = std::fs::File::options().write(true).open(saved.path().join(name)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    };
    set("requirements.txt", 1);
    set("a.py", 1_600_000_000);
    assert_eq!(date(saved.path()), ("2020-09-13T12:26:40Z".to_owned(), DateBasis::NewestFile));
    set("a.py", 1);
    assert_eq!(date(saved.path()).1, DateBasis::Unknown);
}

#[cfg(unix)]
#[test]
fn no_program_of_the_repository_runs_and_nothing_is_written() {
    use std::os::unix::fs::PermissionsExt;

    let saved = folder(&[("requirements.txt", b"a"), (".gitattributes", b"* filter=own diff=own")]);
    let (root, program) = (saved.path(), saved.path().join("program"));
    commit(root, OLD, ".");
    std::fs::write(&program, "#!/bin/sh\ntouch \"$0.ran\"\ncat\n").unwrap();
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755)).unwrap();
    for key in
        ["core.fsmonitor", "core.pager", "filter.own.clean", "filter.own.smudge", "diff.own.textconv", "gpg.program"]
    {
        git(root, OLD, &["config", key, program.to_str().unwrap()]);
    }
    git(root, OLD, &["config", "log.showSignature", "true"]);
    std::fs::write(root.join("requirements.txt"), "a").unwrap();
    // Only root may give a folder away. git then distrusts it.
    let _ = [root, &root.join(".git")].map(|folder| std::os::unix::fs::chown(folder, Some(12345), None));
    let index = || {
        (
            std::fs::read(root.join(".git/index")).unwrap(),
            root.join(".git/index").metadata().unwrap().modified().unwrap(),
        )
    };
    let before = index();
    assert_eq!(date(root), (OLD.to_owned(), DateBasis::LastCommit));
    assert!(index() == before && !root.join("program.ran").exists());
}
