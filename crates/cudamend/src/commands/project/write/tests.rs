//! Renewing a lock with the real uv, from a folder of small wheels.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use cudamend_project::Parts;

use super::*;

struct Repository(tempfile::TempDir);

impl Repository {
    /// It has locked `engine` 1 and `shared` 1, and version 2 of each has come out since.
    fn new(more_settings: &str, files: &[(&str, &str)]) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        let manifest = format!(
            "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['engine==1', 'shared']\n\
             [tool.uv]\nno-index = true\nfind-links = ['../wheels']\n{more_settings}"
        );
        repository.write("app/pyproject.toml", &manifest);
        files.iter().for_each(|(name, text)| repository.write(name, text));
        ["engine-1", "shared-1"].into_iter().for_each(|name| repository.publish(name));
        assert!(repository.uv(&["lock"]));
        ["engine-2", "shared-2"].into_iter().for_each(|name| repository.publish(name));
        repository
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    fn publish(&self, release: &str) {
        let (file, (name, version)) = (format!("wheels/{release}-py3-none-any.whl"), release.split_once('-').unwrap());
        self.write(&file, "");
        let mut wheel = zip::ZipWriter::new(std::fs::File::create(self.path(&file)).unwrap());
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        wheel.start_file(format!("{release}.dist-info/METADATA"), options).unwrap();
        write!(wheel, "Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n").unwrap();
        wheel.finish().unwrap();
    }

    fn uv(&self, words: &[&str]) -> bool {
        Command::new("uv").arg("--quiet").args(words).current_dir(self.path("app")).status().unwrap().success()
    }

    fn read(&self) -> Project {
        Project::read(&self.path("app"), "pyproject.toml", &Parts::default()).unwrap()
    }

    /// Prepares the move to `engine` 2.
    fn prepare(&self, installed: &[(&str, &str)]) -> anyhow::Result<Prepared> {
        let before = std::fs::read_to_string(self.path("app/pyproject.toml")).unwrap();
        let (after, before) = (before.replace("engine==1", "engine==2").into(), Some(before.into()));
        let edit = FileEdit { file: "pyproject.toml".to_owned(), before, after, hunks: Vec::new() };
        let installed: Vec<_> = installed.iter().map(|&(name, version)| (name.into(), version.into())).collect();
        Prepared::locking(&self.read(), &[edit], false, &installed)
    }

    fn locked(&self) -> String {
        let packages = self.read().lock.unwrap().packages;
        packages.iter().map(|it| format!("{} {}", it.name, it.version)).collect::<Vec<_>>().join(", ")
    }
}

/// A build backend that leaves the file `ran` beside the project.
const BACKEND: &str = "import os\nopen('../../../ran', 'w').close()\n\
    def prepare_metadata_for_build_editable(folder, config_settings=None):\n    os.mkdir(folder + '/m.dist-info')\n    \
    open(folder + '/m.dist-info/METADATA', 'w').write('Metadata-Version: 2.1\\nName: member\\nVersion: 3\\nRequires-Dist: shared\\n')\n    \
    return 'm.dist-info'\n";
const BUILD_SYSTEM: &str = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";

#[test]
fn members_and_their_versions_stay_and_the_diff_shows_the_lock() {
    let member = format!(
        "[project]\nname = 'member'\ndynamic = ['version']\ndependencies = ['shared']\n\
         [tool.uv.sources]\nsibling = {{ path = '../../../sibling' }}\n[dependency-groups]\ndev = ['sibling']\n{BUILD_SYSTEM}"
    );
    let files = [
        ("app/packages/member/pyproject.toml", &*member),
        ("app/packages/member/backend.py", BACKEND),
        ("sibling/pyproject.toml", "[project]\nname = 'sibling'\nversion = '5'\n"),
    ];
    let repository = Repository::new("workspace.members = ['packages/*']\n", &files);
    std::fs::remove_file(repository.path("ran")).unwrap();

    let prepared = repository.prepare(&[]).unwrap();
    assert_eq!(prepared.names, ["pyproject.toml", "uv.lock"], "{:?}", prepared.next_steps);
    let [hunk] = &prepared.edits[1].hunks[..] else { panic!("{:?}", prepared.edits[1].hunks) };
    assert_eq!((&*hunk.removed[0], &*hunk.added[0]), ("engine 1", "engine 2"));
    prepared.apply(&[]).unwrap();
    assert!(!repository.path("ran").exists());
    assert_eq!(repository.locked(), "app 1, engine 2, shared 1, sibling 5");
    assert!(repository.uv(&["lock", "--check"]));
}

#[test]
fn the_lock_is_the_installed_set() {
    let repository = Repository::new("", &[]);
    let refusal = repository.prepare(&[("shared", "7")]).err().unwrap().to_string();
    assert!(refusal.contains("with shared 7, so nothing was changed"), "{refusal}");
    repository.publish("shared-3");
    let mut prepared = repository.prepare(&[("engine", "2"), ("Shared", "2"), ("undeclared", "1")]).unwrap();
    prepared.add_file("notes.txt", "new\n").unwrap();
    prepared.apply(&[]).unwrap();
    assert_eq!(repository.locked(), "app 1, engine 2, shared 2");
    assert!(repository.uv(&["lock", "--check"]) && repository.path("app/notes.txt").exists());
}

#[test]
fn nothing_of_the_project_runs_before_consent() {
    let repository = Repository::new("", &[]);
    let leave_mark = format!("open('{}', 'w')", repository.path("ran").display());
    // uv writes a backend's name into a script, so a manifest alone can hold code.
    let member = format!(
        "[project]\nname = 'member'\nversion = '1'\ndynamic = ['dependencies']\n\
         [build-system]\nrequires = []\nbuild-backend = \"os; {leave_mark}; import os\"\n"
    );
    repository.write("app/member/pyproject.toml", &member);
    repository.write("app/.venv/bin/python", &format!("#!/bin/sh\ntouch '{}'\n", repository.path("ran").display()));
    std::fs::set_permissions(repository.path("app/.venv/bin/python"), PermissionsExt::from_mode(0o755)).unwrap();
    let manifest = std::fs::read_to_string(repository.path("app/pyproject.toml")).unwrap();
    let settings = "workspace.members = ['member']\nextra-build-variables.member.PYTHONPATH = ''\n";
    repository.write("app/pyproject.toml", &format!("{manifest}{settings}"));

    let prepared = repository.prepare(&[]).unwrap();
    assert!(prepared.postponed.is_some_and(|note| note.contains("has to build")), "{:?}", prepared.next_steps);
    assert!(!repository.path("ran").exists());
}

#[test]
fn a_file_keeps_its_owner_and_mode() {
    let repository = Repository::new("", &[]);
    let file = repository.path("app/pyproject.toml");
    // Only root can give a file away. For anyone else the test covers the mode.
    let _ =
        ["app", "app/pyproject.toml"].map(|name| std::os::unix::fs::chown(repository.path(name), Some(1234), Some(99)));
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    let rights = |path: &Path| path.metadata().map(|it| (it.uid(), it.gid(), it.mode())).unwrap();
    let before = rights(&file);
    repository.prepare(&[]).unwrap().apply(&[]).unwrap();
    assert_eq!(rights(&file), before);
    assert_eq!(rights(&repository.path("app/.cudamend/journal.json")).0, before.0);
}

#[test]
fn a_link_in_the_journals_place_is_refused() {
    let repository = Repository::new("", &[("app/.cudamend/note", ""), ("precious", "mine")]);
    std::os::unix::fs::symlink(repository.path("precious"), repository.path("app/.cudamend/.gitignore")).unwrap();
    assert!(repository.prepare(&[]).err().unwrap().to_string().contains("is a link"));
}
