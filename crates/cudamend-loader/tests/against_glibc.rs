//! Our replay against the real thing: `ld.so` on libraries from the real C compiler, and `ldconfig`.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cudamend_core::host::LiveHost;
use cudamend_core::{Arch, HostPath, Os, Variables};
use cudamend_loader::{DllSearch, Loader, ObjectId, Place, Process, ld_cache};
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::{Config, RngSeed};

const LIBRARIES: usize = 4;
const FOLDERS: usize = 4;

/// Opens its argument, then prints its own memory map. It fails if the loader does.
const PROGRAM: &str = r#"
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **words) {
    if (!dlopen(words[1], RTLD_NOW)) return 1;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) putchar(c);
}"#;

#[derive(Clone, Debug)]
struct Linking {
    needs: Vec<usize>,
    folders: Vec<usize>,
    is_runpath: bool,
    uses_origin: bool,
}

#[derive(Clone, Debug)]
enum File {
    Absent,
    Junk,
    ThirtyTwoBit,
    Library(Linking),
}

fn some_of(numbers: std::ops::Range<usize>) -> impl Strategy<Value = Vec<usize>> {
    let count = numbers.len();
    subsequence(numbers.collect::<Vec<_>>(), 0..=count).prop_shuffle()
}

fn linking(first_need: usize) -> impl Strategy<Value = Linking> {
    (some_of(first_need..LIBRARIES), some_of(0..FOLDERS), any::<bool>(), any::<bool>())
        .prop_map(|(needs, folders, is_runpath, uses_origin)| Linking { needs, folders, is_runpath, uses_origin })
}

/// For each library, what lies under its name in each folder.
fn tree() -> impl Strategy<Value = Vec<Vec<File>>> {
    let file = |library: usize| prop_oneof![10 => Just(File::Absent), 1 => Just(File::Junk), 2 => Just(File::ThirtyTwoBit), 27 => linking(library + 1).prop_map(File::Library)];
    (0..LIBRARIES).map(|library| prop::collection::vec(file(library), FOLDERS)).collect::<Vec<_>>()
}

fn cc(folder: &Path, arguments: &[&str]) {
    assert!(Command::new("cc").current_dir(folder).args(arguments).status().unwrap().success(), "cc {arguments:?}");
}

fn link(root: &Path, linking: &Linking, arguments: &[&str]) {
    let base = if linking.uses_origin { "$ORIGIN/..".to_owned() } else { root.display().to_string() };
    let mut flags =
        vec![format!("-Wl,--no-as-needed,--{}-new-dtags", if linking.is_runpath { "enable" } else { "disable" })];
    flags.extend(linking.folders.iter().map(|folder| format!("-Wl,-rpath,{base}/{folder}")));
    flags.extend(linking.needs.iter().map(|library| format!("link/libt{library}.so")));
    cc(root, &[arguments, &flags.iter().map(String::as_str).collect::<Vec<_>>()].concat());
}

fn build(root: &Path, tree: &[Vec<File>], program: &Linking) {
    for folder in (0..FOLDERS).map(|folder| folder.to_string()).chain(["link".to_owned(), "bin".to_owned()]) {
        fs::create_dir(root.join(folder)).unwrap();
    }
    fs::write(root.join("program.c"), PROGRAM).unwrap();
    cc(root, &["-c", "-xc", "/dev/null", "-o", "empty.o"]);
    for (library, files) in tree.iter().enumerate().rev() {
        let (soname, plain) = (format!("-Wl,-soname,libt{library}.so"), format!("link/libt{library}.so"));
        cc(root, &["-shared", "-nostdlib", "empty.o", &soname, "-o", &plain]);
        for (folder, file) in files.iter().enumerate() {
            let path = format!("{folder}/libt{library}.so");
            match file {
                File::Absent => {}
                File::Junk => fs::write(root.join(path), [b'x'; 900]).unwrap(),
                File::ThirtyTwoBit => {
                    let mut bytes = fs::read(root.join(&plain)).unwrap();
                    bytes[4] = 1;
                    fs::write(root.join(path), bytes).unwrap();
                }
                File::Library(linking) => {
                    link(root, linking, &["-shared", "-nostdlib", "empty.o", &soname, "-o", &path])
                }
            }
        }
    }
    link(root, program, &["program.c", "-ldl", "-o", "bin/program"]);
}

fn ours(paths: impl Iterator<Item = PathBuf>) -> BTreeSet<PathBuf> {
    paths.filter(|path| path.to_string_lossy().contains("/libt")).map(|path| path.canonicalize().unwrap()).collect()
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, max_shrink_iters: 20, ..Config::default() })]

    #[test]
    fn the_replay_picks_the_files_that_ld_so_picks(
        tree in tree(),
        program in linking(2),
        runs in prop::collection::vec((some_of(0..FOLDERS), 0..LIBRARIES, prop::option::weighted(0.3, 0..FOLDERS), prop::option::weighted(0.2, 0..FOLDERS)), 25),
    ) {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path();
        build(root, &tree, &program);
        let host = LiveHost::current();
        let loader = Loader::new(&host);

        for (library_path, library, opened_from, preloaded_from) in runs {
            let folder = |folder: &usize| format!("{}/{folder}", root.display());
            let opened = format!("{}libt{library}.so", opened_from.map(|from| folder(&from) + "/").unwrap_or_default());
            let variables = [
                ("LD_LIBRARY_PATH", library_path.iter().map(folder).collect::<Vec<_>>().join(":")),
                ("LD_PRELOAD", preloaded_from.map(|from| folder(&from) + "/libt2.so").unwrap_or_default()),
            ];
            let output = Command::new(root.join("bin/program")).arg(&opened).env_clear().envs(variables.clone()).output().unwrap();
            let maps = String::from_utf8(output.stdout).unwrap();
            let real = output.status.success().then(|| ours(maps.lines().filter_map(|line| line.split_whitespace().nth(5)).map(PathBuf::from)));

            let (mut process, start) = Process::start(&loader, &root.join("bin/program").into(), Variables::new(Os::Linux, variables));
            let later = process.open(&HostPath::from(&opened), &Place::ChosenBy("the test".into()), ObjectId::default(), &DllSearch::Standard);
            let winners = start.searches.iter().chain(&later.searches).filter_map(|search| Some(search.winner()?.path.to_path_buf()));
            prop_assert_eq!((start.found_all() && later.found_all()).then(|| ours(winners)), real);
        }
    }
}

#[test]
fn a_missing_symbol_and_a_missing_version_are_found_where_ld_so_fails() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path();
    let provider = |folder: &str, source: &str, version: &str| {
        fs::create_dir(root.join(folder)).unwrap();
        fs::write(root.join("provider.c"), source).unwrap();
        fs::write(root.join("versions"), format!("{version} {{ global: *; }};")).unwrap();
        cc(
            root,
            &[
                "-shared",
                "provider.c",
                "-Wl,-soname,libp.so,--version-script=versions",
                "-o",
                &format!("{folder}/libp.so"),
            ],
        );
    };
    provider("right", "void feature(void) {}", "P_2");
    provider("no-symbol", "void other(void) {}", "P_2");
    provider("no-version", "void feature(void) {}", "P_1");
    fs::write(root.join("user.c"), "void feature(void); int main(void) { feature(); }").unwrap();
    cc(root, &["user.c", "right/libp.so", "-o", "user"]);

    for (folder, lacking) in [("right", None), ("no-symbol", Some("feature")), ("no-version", Some("P_2"))] {
        let variables = [("LD_LIBRARY_PATH", root.join(folder))];
        let works = Command::new(root.join("user")).envs(variables.clone()).output().unwrap().status.success();
        let host = LiveHost::current();
        let loader = Loader::new(&host);
        let (process, start) = Process::start(&loader, &root.join("user").into(), Variables::new(Os::Linux, variables));
        let unresolved = process.unresolved(&start, |symbol| symbol == b"feature");
        assert_eq!(unresolved.first().map(|lack| lack.symbol.as_str()), lacking);
        assert_eq!(works, lacking.is_none());
    }
}

#[test]
fn the_cache_reader_agrees_with_ldconfig_in_both_formats() {
    let scratch = tempfile::tempdir().unwrap();
    for format in ["new", "compat"] {
        let cache = scratch.path().join(format);
        let ldconfig = |arguments: &[&str]| {
            Command::new("/sbin/ldconfig").args(arguments).arg("-C").arg(&cache).output().unwrap().stdout
        };
        ldconfig(&["-X", "-i", "-c", format]);
        let listing = String::from_utf8(ldconfig(&["-p"])).unwrap();
        let native = listing
            .lines()
            .filter(|line| (line.contains(",x86-64") || line.contains(",AArch64")) && !line.contains("hwcap"));
        let expected: Vec<_> = native
            .map(|line| {
                (line.split_whitespace().next().unwrap().as_bytes(), line.split(" => ").nth(1).unwrap().as_bytes())
            })
            .collect();
        let bytes = fs::read(&cache).unwrap();
        assert!(expected.len() > 10);
        assert_eq!(ld_cache::entries(&bytes, Arch::CURRENT, "").collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_search_path_of_many_kilobytes_is_read_whole() {
    let scratch = tempfile::tempdir().unwrap();
    let folders = (0..200).map(|package| format!("/opt/spack/{package:064}/lib")).collect::<Vec<_>>().join(":");
    let flag = format!("-Wl,--enable-new-dtags,-rpath,{folders}");
    cc(scratch.path(), &["-shared", "-xc", "/dev/null", &flag, "-o", "libspack.so"]);
    let binary = Loader::new(&LiveHost::current()).binary(&scratch.path().join("libspack.so").into()).unwrap();
    assert_eq!(binary.runpath, Some(folders));
}

#[test]
fn a_hard_link_of_a_loaded_file_is_not_loaded_again() {
    let scratch = tempfile::tempdir().unwrap();
    let [first, second] = ["libt0.so", "libt1.so"].map(|name| scratch.path().canonicalize().unwrap().join(name));
    fs::write(scratch.path().join("program.c"), PROGRAM).unwrap();
    cc(scratch.path(), &["program.c", "-ldl", "-o", "program"]);
    cc(scratch.path(), &["-shared", "-xc", "/dev/null", "-o", "libt0.so"]);
    fs::hard_link(&first, &second).unwrap();
    let real = Command::new(scratch.path().join("program")).arg(&second).env("LD_PRELOAD", &first).output().unwrap();
    let maps = String::from_utf8(real.stdout).unwrap();
    assert!(maps.contains("libt0.so") && !maps.contains("libt1.so"), "{maps}");

    let host = LiveHost::current();
    let loader = Loader::new(&host);
    let variables = Variables::new(Os::Linux, [("LD_PRELOAD", &first)]);
    let (mut process, _) = Process::start(&loader, &scratch.path().join("program").into(), variables);
    let opened = process.open(&second.into(), &Place::ProgramFolder, ObjectId::default(), &DllSearch::Standard);
    assert_eq!(*process.path(opened.object.unwrap()), first.into());
}
