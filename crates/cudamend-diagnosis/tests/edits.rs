//! What `--write` leaves in a project's files: nothing is lost, and the project's other systems keep working.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

use cudamend_core::install::PyTorchIndex;
use cudamend_core::{Arch, Os, Platform, Purpose, gpus};
use cudamend_diagnosis::project::{Setting, mend, open};
use cudamend_plan::TargetMachine;
use cudamend_project::Parts;

/// Edits one file for an RTX 5090 on Linux.
#[track_caller]
fn assert_edits(name: &str, before: &str, after: &str) {
    let gpu = gpus::named("RTX 5090").unwrap();
    let machine = TargetMachine {
        gpus: Vec::from_iter(gpu.capability),
        driver: "580.95.05".parse().ok(),
        ..TargetMachine::new(Platform { os: Os::Linux, arch: Arch::X86_64 })
    };
    let setting = Setting {
        machine,
        gpus: vec![gpu],
        is_described: true,
        toolkits: Vec::new(),
        purpose: Purpose::Run,
        resolving: Default::default(),
    };
    let (folder, official) = (tempfile::tempdir().unwrap(), "https://download.pytorch.org/whl");
    std::fs::write(folder.path().join(name), before.replace("PYTORCH", official)).unwrap();
    let project = open(folder.path(), &Parts::default(), &setting).unwrap().project;
    let mending = mend(&project, &setting).unwrap();
    let written = String::from_utf8(mending.edits.unwrap().remove(0).after).unwrap();
    let written =
        written.replace(&PyTorchIndex::to_share().in_place_of(official), "PYTORCH").replace(official, "PYTORCH");
    assert!(written == after && mending.remaining.is_empty(), "{written}\n{:?}", mending.remaining);
}

#[test]
fn only_the_wheels_that_torch_brings_are_removed() {
    let own = "nvidia-nvjpeg-cu12==12.3.1.117  # ours\nnvidia-cudnn-cu11==8.9.6.50\nnvidia-cuda-nvcc-cu12==12.4.131\n";
    assert_edits(
        "requirements.txt",
        &format!("torch==2.1.2\nnvidia-cublas-cu12==12.1.3.1\nnvidia-nvjitlink-cu12==12.3.101\n{own}"),
        &format!("--extra-index-url PYTORCH/cu128\ntorch==2.7.1+cu128\n{own}"),
    );
}

#[test]
fn a_dockerfiles_json_form_stays_json() {
    assert_edits(
        "Dockerfile",
        "FROM python:3.11\nRUN [\"pip\", \"install\", \"torch==2.1.2\", \\\n  \"nvidia-cublas-cu12==12.1.3.1\"]\n\
         RUN [\"pip\", \"install\", \"nvidia-cufft-cu12==11.0.2.54\"]\n",
        "FROM python:3.11\nRUN [\"pip\", \"install\", \"torch==2.7.1+cu128\", \"--extra-index-url\", \"PYTORCH/cu128\"]\n\
         RUN [\"true\"]\n",
    );
    assert_edits(
        "Dockerfile",
        "FROM python:3.11\nRUN [\"sh\", \"-c\", \"pip install torch==2.1.2\"]\n",
        "FROM python:3.11\nRUN [\"sh\", \"-c\", \"pip install torch==2.7.1+cu128 --extra-index-url PYTORCH/cu128\"]\n",
    );
}

#[test]
fn requirements_keep_working_on_the_systems_that_they_name() {
    assert_edits(
        "requirements.txt",
        "torch==2.1.2\npyobjc; sys_platform == 'darwin'\n",
        "--extra-index-url PYTORCH/cu128\ntorch==2.7.1+cu128 ; sys_platform != 'darwin'\n\
         torch==2.1.2 ; sys_platform == 'darwin'\npyobjc; sys_platform == 'darwin'\n",
    );
    let windows = "torchvision==0.16.2+cu118; platform_system == 'Windows'\n";
    assert_edits(
        "requirements.txt",
        &format!("--extra-index-url PYTORCH/cu118\ntorch==2.1.2+cu118\n{windows}"),
        &format!(
            "--extra-index-url PYTORCH/cu128\n--extra-index-url PYTORCH/cu118\n\
             torch==2.7.1+cu128 ; sys_platform == 'linux'\ntorch==2.1.2+cu118 ; sys_platform != 'linux'\n{windows}"
        ),
    );
    assert_edits(
        "requirements.txt",
        "torch==2.8.0\npywin32==306\n",
        "torch==2.8.0\npywin32==306 ; sys_platform == 'win32'\n",
    );
}

#[test]
fn uvs_sources_for_other_systems_stay() {
    let project = |needs: &str, sources: &str| {
        format!(
            "[project]\nrequires-python = \">=3.11\"\ndependencies = [{needs}]\n[tool.uv.sources]\ntorch = {sources}\n\
             [[tool.uv.index]]\nname = \"cpu\"\nurl = \"PYTORCH/cpu\"\nexplicit = true\n"
        )
    };
    let index = "\n[[tool.uv.index]]\nname = \"pytorch-cu128\"\nurl = \"PYTORCH/cu128\"\nexplicit = true\n";
    let windows = "{ index = \"cpu\", marker = \"sys_platform == 'win32'\" }";
    let new = "{ index = \"pytorch-cu128\", marker = \"sys_platform == 'linux'\" }";
    let both = "\"torch==2.1.2 ; sys_platform != 'linux'\", \"torch==2.7.1 ; sys_platform == 'linux'\"";
    assert_edits(
        "pyproject.toml",
        &project("\"torch==2.1.2\"", windows),
        &(project(both, &format!("[{windows}, {new}]")) + index),
    );
    let needs = |torch: &str| format!("{torch}, \"pyobjc; sys_platform == 'darwin'\"");
    assert_edits(
        "pyproject.toml",
        &project(&needs("\"torch==2.1.2\""), "{ index = \"cpu\" }"),
        &(project(
            &needs("\"torch==2.1.2 ; sys_platform == 'darwin'\", \"torch==2.7.1 ; sys_platform != 'darwin'\""),
            "[{ index = \"pytorch-cu128\", marker = \"sys_platform != 'darwin'\" }, \
             { index = \"cpu\", marker = \"sys_platform == 'darwin'\" }]",
        ) + index),
    );
}

#[test]
fn poetry_and_pixi_keep_their_macs() {
    let head = "[tool.poetry]\nclassifiers = [\"Operating System :: MacOS\"]\n[tool.poetry.dependencies]\npython = \"~3.11\"\n";
    assert_edits(
        "pyproject.toml",
        &format!("{head}torch = \"2.1.2\"\n"),
        &format!(
            "{head}torch = [\n    {{ version = \"2.7.1\", markers = \"sys_platform != 'darwin'\", source = \"pytorch-cu128\" }},\n    \
             {{ version = \"2.1.2\", markers = \"sys_platform == 'darwin'\" }},\n]\n\n\
             [[tool.poetry.source]]\nname = \"pytorch-cu128\"\nurl = \"PYTORCH/cu128\"\npriority = \"explicit\"\n"
        ),
    );
    let head =
        "[workspace]\nplatforms = [\"linux-64\", \"osx-arm64\", \"win-64\"]\n[dependencies]\npython = \"3.11.*\"\n";
    assert_edits(
        "pixi.toml",
        &format!("{head}pywin32 = \"*\"\n[pypi-dependencies]\ntorch = \"==2.1.2\"\n"),
        &format!(
            "{head}[pypi-dependencies]\ntorch = {{ version = \"==2.7.1\", index = \"PYTORCH/cu128\" }}\n\n\
             [target.osx-arm64.pypi-dependencies]\ntorch = \"==2.1.2\"\n\n[target.win-64.dependencies]\npywin32 = \"*\"\n"
        ),
    );
}
