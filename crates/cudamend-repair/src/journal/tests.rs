use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn open(root: &Path) -> LockedJournal {
    LockedJournal::open(root, Arc::new(cudamend_store::Silent)).unwrap()
}

fn tree(root: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    walkdir::WalkDir::new(root)
        .into_iter()
        .flatten()
        .map(|entry| (entry.path().to_owned(), std::fs::read(entry.path()).ok()))
        .collect()
}

fn write(root: &Path, path: &str, content: &str) {
    std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    std::fs::write(root.join(path), content).unwrap();
}

/// Replaces the package `a` 1 by `a` 2, and stops short of settling.
fn upgrade(root: &Path) -> LockedJournal {
    for (path, content) in [("site/a-1.dist-info/METADATA", "1"), ("site/a/lib.so", "old"), ("site/a/gone.py", "gone")]
    {
        write(root, path, content);
    }
    let mut locked = open(root);
    let staging = locked.staging().unwrap();
    write(&staging, "0", "new");
    write(&staging, "1", "2");
    let changes = [
        ("a-1.dist-info/METADATA", None),
        ("a/gone.py", None),
        ("a/lib.so", Some("0")),
        ("a-2.dist-info/METADATA", Some("1")),
    ];
    let changes = changes.map(|(path, staged)| (root.join("site").join(path), staged.map(|name| staging.join(name))));
    locked.apply(&changes.into(), vec!["from http://ada:password@mirror/a".to_owned()]).unwrap();
    locked
}

#[test]
fn nothing_is_taken_back_over_later_work_or_from_a_bad_backup() {
    type Event = fn(&Path);
    let events: [(Event, &str); 8] = [
        (|root| write(root, "site/a/lib.so", "own"), "have changed"),
        (|root| write(root, "site/a/gone.py", "mine"), "have changed"),
        (|root| write(root, "site/a-3.dist-info/METADATA", ""), "have changed"),
        (|root| std::fs::create_dir(root.join("site/a/gone.py")).unwrap(), "have changed"),
        (|root| write(root, "site/b-1.dist-info/METADATA", "Requires-Dist: a>=2"), "b 1 needs a>=2"),
        (|root| write(root, ".cudamend/kept/1/0/1", "olt"), "gone or damaged"),
        (|root| std::fs::remove_file(root.join(".cudamend/kept/1/0/0")).unwrap(), "gone or damaged"),
        (|root| std::fs::remove_dir_all(root.join(".cudamend/kept")).unwrap(), "gone or damaged"),
    ];
    for ((event, refusal), is_settled) in events.into_iter().flat_map(|event| [(event, false), (event, true)]) {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path();
        let mut locked = upgrade(root);
        is_settled.then(|| locked.settle().unwrap());
        drop(locked);
        event(root);
        let before = tree(&root.join("site"));
        let error = open(root).undo().unwrap_err().to_string();
        assert!(error.contains(refusal), "{error}");
        assert_eq!(tree(&root.join("site")), before);
    }
}

#[test]
fn later_work_that_loses_nothing_does_not_stop_an_undo() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path();
    upgrade(root).settle().unwrap();
    assert!(!std::fs::read_to_string(root.join(journal::FILE)).unwrap().contains("password"));
    write(root, "site/b-1.dist-info/METADATA", "Requires-Dist: a>=1");
    write(root, "site/a/lib.so", "old");
    open(root).undo().unwrap();
    assert!(root.join("site/a/gone.py").exists() && !root.join(journal::FOLDER).exists());
}

#[test]
fn a_file_that_changes_between_examining_and_renaming_is_left_alone() {
    let scratch = tempfile::tempdir().unwrap();
    let (root, kept) = (scratch.path(), scratch.path().join("kept"));
    write(root, "file", "old");
    write(root, "staged", "new");
    let changes = Changes::from([(root.join("file"), Some(root.join("staged")))]);
    let (step, stamps) = changes::describe(root, &changes, false).unwrap();
    write(root, "file", "the installer's");
    assert_eq!(changes::make(root, &kept, &step, &changes, stamps.clone(), Swap::SetAside).unwrap(), Some(0));
    assert!(matches!(changes::take_back(root, &kept, &step, &mut stamps.clone()), Err(RepairError::Meanwhile(_))));
    assert_eq!(std::fs::read(root.join("file")).unwrap(), b"the installer's");
}

#[test]
fn a_repair_that_format_1_recorded_is_undone() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path();
    for (path, content) in [
        (journal::FILE, include_str!("../../../cudamend-core/tests/formats/journal-1.json")),
        (".cudamend/kept/2/0/0", "set aside"),
        (".cudamend/kept/2/0/1", "old"),
        ("lib/pkg.py", "new"),
        ("lib/_cudamend/modules", "pkg\n"),
    ] {
        std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), content).unwrap();
    }
    let mut locked = open(root);
    assert_eq!(locked.undo().unwrap().unwrap().number, 2);
    let contents: Vec<_> = tree(&root.join("lib")).into_values().flatten().collect();
    assert_eq!(contents, [&b"set aside"[..], b"old"]);
    assert!(matches!(locked.undo(), Err(RepairError::Permanent(1))));
}

fn files() -> impl Strategy<Value = BTreeMap<String, Option<u8>>> {
    prop::collection::btree_map("([ab]/){0,3}[xy]", any::<Option<u8>>(), 1..8)
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_undo_brings_back_exactly_the_tree_before(first in files(), repairs in prop::collection::vec(prop::collection::vec(files(), 1..3), 1..3)) {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path();
        for (path, content) in &first {
            std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            content.iter().for_each(|&byte| std::fs::write(root.join(path), [byte]).unwrap());
        }
        let mut states = Vec::new();
        for steps in &repairs {
            states.push(tree(root));
            let mut locked = open(root);
            for step in steps {
                let staging = locked.staging().unwrap();
                let stage = |index: usize, byte: u8| std::fs::write(staging.join(index.to_string()), [byte]).map(|()| staging.join(index.to_string())).unwrap();
                let changes = step.iter().enumerate().map(|(index, (path, content))| (root.join(path), content.map(|byte| stage(index, byte))));
                locked.apply(&changes.filter(|(path, staged)| staged.is_some() || path.exists()).collect(), Vec::new()).unwrap();
            }
            locked.settle().unwrap();
        }
        for before in states.into_iter().rev() {
            open(root).undo().unwrap();
            prop_assert_eq!(tree(root), before);
        }
    }
}
