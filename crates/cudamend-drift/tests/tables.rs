//! The tables of names: those that are built in, and one that is written from a small index of real wheel files.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use cudamend_drift::history::generate::{SELECTION, Survey, link};
use cudamend_drift::history::releases_of;
use cudamend_store::{IndexSettings, PackageIndex};

/// Each release is a version, its year, and the source of its one module.
fn publish(index: &Path, package: &str, releases: &[(&str, u32, &str)]) {
    let (folder, mut page) = (index.join(package), String::new());
    fs::create_dir(&folder).unwrap();
    for (version, year, source) in releases {
        let name = format!("{package}-{version}-py3-none-any.whl");
        let mut wheel = zip::ZipWriter::new(File::create(folder.join(&name)).unwrap());
        for (path, text) in [(format!("{package}/__init__.py"), *source), ("scripts/run.py".to_owned(), "")] {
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
    let shelf = "1.0:2021-06-01:6- 1.1:2022-06-01:6- 2.0:2023-06-01:6-\nshelf\n\n\
        :Client/get\t0-1\t proxy= \n:Client/get\t2-2\t token= \nshelf\t0-1\t fetch \n";
    assert_eq!(tables[0], shelf);
    assert!(tables[1].ends_with("&\t0-0\t shelf<=1.1 \n<\t0-0\t shelf.fetch \n"), "{}", tables[1]);
}

#[test]
fn each_listed_package_has_a_table_and_no_other_does() {
    for package in &SELECTION.packages() {
        assert!(releases_of(package).len() > 1, "{package}");
    }
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/data/names")).unwrap();
    assert_eq!(files.count(), SELECTION.packages().len());
}
