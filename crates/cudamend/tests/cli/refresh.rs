//! A cudamend whose tables end at torch 2.14 meets the real 2.15 and 2.16 on the real package index.

use std::io::{Cursor, Write};
use std::process::Command;

use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use crate::support::{Run, Sandbox};

/// Between torch 2.14.1 and 2.15.0.
const OLD_DAY: &str = "2026-10-20";
const FROZEN: &str = include_str!("../../../cudamend-packages/tests/formats/releases-1.json");

fn cudamend(sandbox: &Sandbox, is_old: bool, words: &str) -> Command {
    let mut command = sandbox.cudamend(&words.split(' ').collect::<Vec<_>>());
    command.envs(is_old.then_some(("CUDAMEND_TABLES_AS_OF", OLD_DAY)));
    command
}

/// PyTorch's index is a stand-in: a folder with its layout, whose wheels hold only their statement of GPU code.
fn publish_on_pytorchs_index(sandbox: &Sandbox, release: &str, tag: &str) {
    let (name, version) = release.split_once(' ').unwrap();
    let mut wheel = zip::ZipWriter::new(Cursor::new(Vec::new()));
    wheel.start_file("torch/include/ATen/cuda/CUDAConfig.h", SimpleFileOptions::default()).unwrap();
    wheel.write_all(b"code=sm_75;code=sm_80;code=sm_86;code=sm_90;code=sm_100;code=sm_120").unwrap();
    let bytes = wheel.finish().unwrap().into_inner();
    for platform in ["manylinux_2_28_x86_64", "win_amd64"] {
        sandbox.write(format!("empty-mirror/{tag}/{name}/{name}-{version}+{tag}-cp312-cp312-{platform}.whl"), &bytes);
    }
}

/// The exit status, the errors, the versions and the changes of `check --project`, and whether anything is not judged.
fn verdict(sandbox: &Sandbox, is_old: bool, (requirements, machine): (&str, &str)) -> Value {
    sandbox.write("app/requirements.txt", requirements.replace("PYTORCH", "https://download.pytorch.org/whl"));
    let words = format!("check --project app --json --arch x86_64 --python-version 3.12 {machine}");
    let output = cudamend(sandbox, is_old, &words).output().unwrap();
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    json!({
        "status": output.status.code(),
        "findings": document["findings"],
        "resolved": document["resolved"],
        "changes": document["changes"],
        "not_judged": document["not_judged"],
    })
}

#[test]
fn newer_releases_are_not_judged_offline_and_get_the_full_verdicts_after_a_refresh() {
    let cases = [
        ("torch==2.16.0\ntorchvision<=0.29.2", "--gpu RTX5090 --driver 595"),
        ("torch==2.15.0\ntorchvision==0.29.2", "--gpu A100 --driver 550"),
        ("torch==2.16.0", "--gpu GTX1070 --driver 580"),
        ("torch==2.16.0", "--gpu RTX5090 --driver 595 --os windows"),
        ("-i PYTORCH/cu134\ntorch==2.15.0+cu134", "--gpu H100 --driver 615"),
        ("-i PYTORCH/cu126\ntorch==2.16.0", "--gpu H100 --driver 595"),
    ];
    let sandbox = Sandbox::new();
    let full = cases.map(|case| verdict(&sandbox, false, case));
    assert_eq!(full.each_ref().map(|verdict| verdict["status"].as_i64().unwrap()), [0, 1, 1, 1, 0, 1]);

    for case in cases {
        let old = verdict(&sandbox, true, case);
        assert_eq!((&old["status"], &old["changes"]), (&json!(0), &json!([])), "{case:?}: {old}");
        assert!(old["not_judged"][0].as_str().unwrap().contains("cudamend refresh"), "{case:?}: {old}");
        let words = format!("plan --project app --offline --format uv --arch x86_64 --python-version 3.12 {}", case.1);
        let lines = cudamend(&sandbox, true, &words).ends_with(0).stdout;
        assert_eq!((lines.matches("torch==").count(), lines.contains("torch==2.14")), (1, false), "{lines}");
    }

    for (release, tags) in
        [("torch 2.15.0", "cu132 cu134"), ("torch 2.16.0", "cu132"), ("torchvision 0.29.2", "cu132 cu134")]
    {
        tags.split(' ').for_each(|tag| publish_on_pytorchs_index(&sandbox, release, tag));
    }
    cudamend(&sandbox, true, "refresh").ends_with(0).says("2.15.0, 2.16.0");
    for (case, full) in cases.into_iter().zip(full) {
        assert_eq!(verdict(&sandbox, true, case), full, "{case:?}");
    }
}

#[test]
fn plan_and_install_ask_the_index_for_a_release_that_the_tables_lack_and_store_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("app/requirements.txt", "torch==2.16.0");
    sandbox.venv("env", &[]);
    let before_torch_2_16 = |words: &str, status| {
        let mut command = cudamend(&sandbox, false, &format!("{words} --gpu RTX5090 --driver 595"));
        command.env("CUDAMEND_TABLES_AS_OF", "2026-12-16").ends_with(status)
    };
    assert_eq!(before_torch_2_16("plan --project app --json", 0).json()["pins"]["torch"], "2.16.0+cu132");
    before_torch_2_16("install torch==2.16.0 --python env --dry-run", 0).says("installs torch==2.16.0");
    before_torch_2_16("plan torch==9.0", 1).says("matches torch==9.0");
    assert!(!sandbox.path("store/releases.json").exists());
}

#[test]
fn a_stored_release_is_judged_by_its_own_gpu_code_and_a_bad_file_is_only_noted() {
    let sandbox = Sandbox::new();
    let plan = |status, words: &str| {
        cudamend(&sandbox, false, &format!("plan {words} --offline --arch x86_64 --driver 620")).ends_with(status)
    };
    sandbox.write("store/releases.json", FROZEN);
    plan(0, "torch --gpu sm_130").says("torch 8.0.0+cu134").says("read on 2027-03-01");
    plan(1, "torch==8.0.0 --gpu H100 --os linux").says("sm_90");
    plan(0, "torch==9.0.0 --gpu A100").says("not judged");

    let newer_format = FROZEN.replace("\"format\":1", "\"format\":2");
    let odd_values = FROZEN.replace("[12,13]", "[4294967295]").replace("8.0.0", "8").replace("sympy>=1.13.3", "-[");
    for (text, note) in
        [(&FROZEN[..200], "is not a valid"), ("\0\0", "is not a valid"), (&newer_format, "upgrade cudamend")]
    {
        sandbox.write("store/releases.json", text);
        plan(0, "torch==2.16 --gpu A100").says(note).says("it is ignored");
    }
    sandbox.write("store/releases.json", odd_values);
    plan(0, "torch torchvision --gpu A100");
}
