//! The tables of names: those that are built in, and one that is written from a small index of real wheel files.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use cudamend_drift::history::generate::{SELECTION, Survey, TABLES, common_file, link};
use cudamend_drift::history::{covers, limits, releases_of};
use cudamend_store::{IndexSettings, PackageIndex};

/// Each release is a version, its year, and the source of its one module. A line `# Requires-Dist: a` is a requirement.
fn publish(index: &Path, package: &str, releases: &[(&str, u32, &str)]) {
    let (folder, mut page) = (index.join(package), String::new());
    fs::create_dir(&folder).unwrap();
    for (version, year, source) in releases {
        let name = format!("{package}-{version}-py3-none-any.whl");
        let mut wheel = zip::ZipWriter::new(File::create(folder.join(&name)).unwrap());
        let metadata: String =
            source.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("# ")?))).collect();
        let files = [
            (format!("{package}/__init__.py"), *source),
            (format!("{package}-{version}.dist-info/METADATA"), &metadata),
            ("scripts/run.py".to_owned(), ""),
        ];
        for (path, text) in files {
            wheel.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
            wheel.write_all(text.as_bytes()).unwrap();
        }
        wheel.finish().unwrap();
        page += &format!("<a href=\"{name}\" data-upload-time=\"{year}-06-01T00:00:00Z\"></a>");
    }
    fs::write(folder.join("index.html"), page).unwrap();
}

#[test]
fn a_table_has_what_came_and_went_and_what_that_does_to_other_packages() {
    let folder = tempfile::tempdir().unwrap();
    let old = "def fetch(): ...\ndef kept(): ...\nclass Client:\n  def get(self, proxy=None): ...";
    let new = "def kept(): ...\nclass Client:\n  def get(self, token=None): ...";
    publish(folder.path(), "shelf", &[("1.0", 2021, old), ("1.1", 2022, old), ("2.0", 2023, new)]);
    let guarded = "try:\n  from shelf import fetch\nexcept ImportError:\n  pass";
    publish(folder.path(), "reader", &[("0.1", 2021, "from shelf import fetch"), ("0.2", 2024, guarded)]);

    let index = PackageIndex::new(IndexSettings::only(folder.path().to_str().unwrap()), true).unwrap();
    let tables = link(&["shelf", "reader"].map(|package| Survey::of(&index, package).unwrap()));
    let shelf = "1.0:2021-06-01:6- 1.1:2022-06-01:6- 2.0:2023-06-01:6-\nshelf\n \n^\t0-2\t Client \n\
        :Client/get\t0-1\t proxy= \n:Client/get\t2-2\t token= \nshelf\t0-1\t fetch \n\n";
    assert_eq!(tables[0].parts().concat(), shelf);
    let reader = tables[1].parts().concat();
    assert!(reader.contains("&\t0-0\t shelf<=1.1 \n") && reader.ends_with("<\t0-0\t shelf.fetch \n"), "{reader}");
}

#[test]
fn a_table_has_the_changes_that_no_signature_shows_by_itself() {
    for (old, new, expected) in [
        ("def load(**k): k.pop('cpu')", "def load(**k): ...", ":load\t0-0\t cpu~ "),
        ("def load(cpu=0, **k): ...", "def load(**k): ...", ":load\t0-0\t 1# cpu~ "),
        ("def place(ids, extra): ...", "def place(ids, device, extra): ...", ":place\t0-0\t device! extra! "),
        ("class Unit: ...", "class Unit:\n  def __init__(self, fast=0): ...", ":Unit/__init__\t1-1\t fast= "),
        (
            "class Keys:\n  def press(self): ...\nclass Box: ...",
            "class Keys:\n  def press(self): ...\nclass Box(Keys): ...",
            ":Box\t1-1\t press ",
        ),
        (
            "class Rope:\n  def fill(self): self.register_buffer('cos', 1)",
            "class Rope:\n  def fill(self): ...",
            " cos ",
        ),
        (
            "class Row:\n  def __init__(self, **k): ...",
            "class Row:\n  def __init__(self): ...",
            ":Row/__init__\t0-0\t ** ",
        ),
        ("class Many:\n  def __iter__(self): ...", "class Many: ...", ":Many\t0-0\t __iter__ "),
        ("kept = 1", "kept = 1\nclass Options: ...", "^\t1-1\t Options "),
        ("class Row:\n  a: int", "class Row:\n  a: int\n  b: int", ":Row/__init__\t0-0\t b! "),
        ("class Pic:\n  mode = 1", "class Pic:\n  @property\n  def mode(self): ...", ":Pic\t0-0\t mode< "),
        (
            "class Net:\n  def forward(self): ...",
            "class Net:\n  def forward(self): self.pool = 1\n  def fuse(self): ...",
            ":Net\t1-1\t fuse pool pool@ ",
        ),
        ("def only(): ...", "", "shelf\t0-0\t only "),
        ("from typing import Annotated", "kept = 1", "shelf\t0-0\t Annotated "),
        (
            "def merge(): ...",
            "import sys\ndef merge(): ...\nsys.modules[__name__] = _LazyModule({})",
            "shelf\t0-0\t merge ",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        publish(folder.path(), "shelf", &[("1.0", 2021, old), ("2.0", 2023, new)]);
        let index = PackageIndex::new(IndexSettings::only(folder.path().to_str().unwrap()), true).unwrap();
        let table = link(&[Survey::of(&index, "shelf").unwrap()])[0].parts().concat();
        assert!(table.contains(expected), "{new}: {table}");
    }
}

#[test]
fn a_name_is_needed_wherever_an_import_reaches_it() {
    for (source, is_needed) in [
        ("import shelf\ndef main(key: shelf.Key): ...", true),
        ("import shelf\ndef main() -> shelf.Key: ...", true),
        ("from shelf import *\ndef main(key: Key): ...", true),
        ("if is_torch_available():\n  from shelf import Key", true),
        ("try:\n  if not is_torch_available(): raise Absent\nexcept Absent: ...\nelse:\n  from shelf import Key", true),
        ("if is_torch_available() and is_flax_available():\n  from shelf import Key", false),
        ("from __future__ import annotations\nimport shelf\ndef main(key: shelf.Key): ...", false),
        ("import shelf\ndef main():\n  key: shelf.Key = 1", false),
    ] {
        let folder = tempfile::tempdir().unwrap();
        publish(folder.path(), "shelf", &[("1.0", 2021, "class Key: ...\nkept = 1"), ("2.0", 2023, "kept = 1")]);
        publish(folder.path(), "reader", &[("0.1", 2021, source)]);
        let index = PackageIndex::new(IndexSettings::only(folder.path().to_str().unwrap()), true).unwrap();
        let tables = link(&["shelf", "reader"].map(|package| Survey::of(&index, package).unwrap()));
        assert_eq!(tables[1].parts().concat().contains("shelf<=1.0"), is_needed, "{source}");
    }
}

#[test]
fn a_release_takes_on_the_limits_of_what_it_imports_and_names_the_pip_that_installs_it() {
    let folder = tempfile::tempdir().unwrap();
    publish(folder.path(), "shelf", &[("1.0", 2021, "class Key: ...\nkept = 1"), ("2.0", 2023, "kept = 1")]);
    publish(folder.path(), "reader", &[("0.1", 2021, "from shelf import Key")]);
    let releases = [
        ("1", 2021, "# Requires-Dist: reader\nimport reader"),
        ("2", 2022, "# Requires-Dist: reader (>=0.*)\nimport shelf"),
    ];
    publish(folder.path(), "tutor", &releases);
    let index = PackageIndex::new(IndexSettings::only(folder.path().to_str().unwrap()), true).unwrap();
    let tables = link(&["shelf", "reader", "tutor"].map(|package| Survey::of(&index, package).unwrap()));
    let heading = tables[2].parts()[0];
    assert!(heading.ends_with("\ntutor\n&\t0-0\t shelf<=1.0 \n&\t1-1\t shelf \n%\t1-1\t pip<24.1 \n"), "{heading}");
}

#[test]
fn the_users_of_a_class_and_of_a_changed_call_are_counted() {
    let folder = tempfile::tempdir().unwrap();
    let trainer = |keyword| format!("class Trainer:\n  def __init__(self, {keyword}=0, epochs=1): ...");
    publish(folder.path(), "shelf", &[("1.0", 2021, &trainer("gpus")), ("2.0", 2023, &trainer("devices"))]);
    publish(folder.path(), "old", &[("1.0", 2021, "import shelf as s\ndef main(): s.Trainer(gpus=1, epochs=2)")]);
    publish(folder.path(), "new", &[("1.0", 2023, "from shelf import Trainer\nTrainer(epochs=2)")]);

    let index = PackageIndex::new(IndexSettings::only(folder.path().to_str().unwrap()), true).unwrap();
    let file = common_file(&["shelf", "old", "new"].map(|package| Survey::of(&index, package).unwrap())).unwrap();
    let texts = String::from_utf8(zstd::decode_all(&file[..]).unwrap()).unwrap();
    assert!(texts.ends_with("\nshelf:Trainer 2\nshelf:Trainer:gpus= 1"), "{texts}");
}

#[test]
fn a_stray_folder_is_not_taken_for_the_package() {
    for stray in ["src", "build", "scripts", "utils"] {
        assert!(!covers(stray), "{stray}");
    }
}

#[test]
fn one_package_that_still_imports_a_removed_name_does_not_hide_the_removal() {
    assert!(limits("gradio", &"4.44.1".parse().unwrap()).contains(&("huggingface-hub", "<=0.36.2")));
}

#[test]
fn each_part_of_each_table_can_be_unpacked() {
    for table in TABLES.iter() {
        assert!(table.parts().iter().all(|part| part.ends_with('\n')), "{}", table.package);
    }
}

#[test]
fn each_listed_package_has_a_table_and_no_other_does() {
    for package in &SELECTION.packages() {
        assert!(releases_of(package).len() > 1, "{package}");
    }
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/data/names")).unwrap();
    assert_eq!(files.count(), SELECTION.packages().len());
}

#[test]
fn a_range_is_judged_by_the_release_that_an_installer_takes() {
    let rules_out = |requirement: &str, python| {
        cudamend_drift::history::rules_out(&cudamend_core::requirement::parse_requirement(requirement).unwrap(), python)
    };
    // Far older releases install on any Python, but no installer goes back to them for want of a wheel.
    assert!(rules_out("transformers<4.31", 12) && !rules_out("transformers<4.31", 11));
    assert!(!rules_out("numpy<2", 8) && rules_out("numpy>=2", 8));
    assert!(rules_out("pandas==1.5.0", 12) && !rules_out("pandas==1.5.0", 10));
    assert!(!rules_out("numpy>=999", 8) && !rules_out("a-package-without-a-table<1", 12));
}
