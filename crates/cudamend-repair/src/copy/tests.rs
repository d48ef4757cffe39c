#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

use std::process::Command;

use super::*;

/// Runs a shell script in `folder`, and returns what it prints.
fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    for (name, value) in [("NAME", "t"), ("EMAIL", "t@t")] {
        command.env(format!("GIT_AUTHOR_{name}"), value).env(format!("GIT_COMMITTER_{name}"), value);
    }
    let output = command.args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Lays out a folder with `script`, and copies its subfolder `source`.
fn copied(script: &str, source: &str) -> (tempfile::TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    sh(scratch.path(), &format!("mkdir -p user/{source} && cd user && {script}"));
    let copy = copy_for_build(&scratch.path().join("user").join(source), &scratch.path().join("copy")).unwrap();
    (scratch, copy)
}

const FILES: &str = "find . -name .git -prune -o ! -type d -print | cut -c3- | LC_ALL=C sort | xargs";

#[test]
fn no_write_in_the_copy_reaches_the_original() {
    let layout = "mkdir common elsewhere other; echo 1 >common/a.h; echo 1 >elsewhere/b.h; echo 1 >other/c.h; cd ext
        echo \"include_dirs=['../common']\" >setup.py; truncate -s 5M kernels.inc
        ln -s ../elsewhere csrc; ln -s \"$PWD/kernels.inc\" absolute.inc; ln -s kernels.inc relative.inc; ln -s . loop; ln -s .. up";
    let (scratch, copy) = copied(layout, "ext");
    let state = || sh(scratch.path(), "find user -type f | sort | xargs cksum");
    let before = state();
    assert_eq!(sh(&copy, "ls .. | xargs"), "common ext");
    sh(
        &copy,
        "for file in ../common/a.h csrc/b.h kernels.inc absolute.inc relative.inc; do test -s $file; echo 2 >$file; done",
    );
    assert_eq!(state(), before);
}

#[test]
fn data_and_leftovers_stay_behind_and_package_data_comes_along() {
    let layout = "cd app; mkdir -p .venv build/temp.linux weights images/train pkg/data pkg/outputs tools
        touch .venv/pyvenv.cfg .venv/a.py build/temp.linux/a.o pkg/__init__.py pkg/data/small.txt tools/get.py
        echo \"package_data={'pkg': ['*.onnx']}, packages=find_packages(exclude=['weights'])\" >setup.py
        truncate -s 5M pkg/data/tracked.gz; git init -q; git add pkg setup.py
        truncate -s 5M pkg/model.onnx pkg/outputs/last.ckpt tools/big.pth; truncate -s 9G weights/a.pth
        touch weights/notes.txt; cd images/train; seq 1001 | xargs touch";
    let (_scratch, copy) = copied(layout, "app");
    let files = "pkg/__init__.py pkg/data/small.txt pkg/data/tracked.gz pkg/model.onnx setup.py tools/get.py";
    assert_eq!(sh(&copy, FILES), files);
}

#[test]
fn git_gives_the_originals_version_and_cannot_change_the_original() {
    let layout = "cd repo; mkdir docs; touch README.md docs/a.md python/setup.py; truncate -s 5M python/demo.mp4
        git init -q; git add .; git commit -qm one; git tag v1.2; git commit -q --allow-empty -m two";
    let (scratch, copy) = copied(layout, "repo/python");
    let (original, version) = (scratch.path().join("user/repo"), "git describe --tags --long --dirty");
    assert_eq!(sh(&copy, version), sh(&original, version));
    assert_eq!(sh(&copy.join(".."), FILES), "README.md python/setup.py");

    let state = || sh(&original, "find . -type f | sort | xargs cksum");
    let before = state();
    sh(&copy, "echo 1 >setup.py; git commit -qam three; git tag -d v1.2; git gc -q --prune=now; ! git push --all");
    assert_eq!(state(), before);

    sh(&original, "echo 2 >python/setup.py");
    let changed = copy_for_build(&original.join("python"), &scratch.path().join("second")).unwrap();
    assert!(sh(&changed, version).ends_with("-dirty"));
}

#[test]
fn only_a_build_that_compiles_cuda_holds_it() {
    for (script, file, expected) in [
        ("setup(package_data={'p': ['k.cu']})", "p/k.cu", false),
        ("setup(ext_modules=[Extension('a', ['a.c'])])", "p/a.c", false),
        ("setup(ext_modules=[Extension('a', ['a.c'])])", "examples/k.cu", false),
        ("setup(ext_modules=extensions())", "p/k.cu", true),
        ("CUDAExtension('a', generated())", "p/a.py", true),
    ] {
        let folder = tempfile::tempdir().unwrap();
        sh(folder.path(), &format!("mkdir p examples; touch {file}; echo \"{script}\" >setup.py"));
        assert_eq!(holds_cuda(folder.path()), expected, "{script} with {file}");
    }
}
