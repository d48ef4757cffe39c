//! `--project`, through the real program. What each project means is tested in cudamend-diagnosis.

use crate::support::{Run, Sandbox, tree};

const NEW_GPU: [&str; 4] = ["--gpu", "RTX 5090", "--driver", "580.95.05"];
const OLD_PINS: &str = "# ours\r\nnumpy==1.26.4\r\ntorch==2.1.2  # tested\r\ntorchvision==0.16.2\r\n";

#[test]
fn check_blames_a_line_in_each_format_and_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("a, b/requirements.txt", OLD_PINS);
    let before = tree(&sandbox.path("a, b"));
    let check = |more: &[&str]| sandbox.cudamend(&["check", "--project", "a, b"]).args(NEW_GPU).args(more).ends_with(1);
    let finding = check(&["--json"]).json()["findings"][0].clone();
    assert_eq!(finding["location"], serde_json::json!({ "file": "requirements.txt", "line": 3 }));
    assert_eq!(finding["remedy"]["command"][3], "a, b");
    check(&["--format", "github"])
        .says("::error file=a%2C b/requirements.txt,line=3,title=arch-unsupported::torch 2.1.2");
    check(&["--gpu", "A100"])
        .says("requirements.txt:3   torch==2.1.2")
        .says("2.7.1+cu128")
        .says("✗  arch-unsupported")
        .says("✓");
    assert_eq!(tree(&sandbox.path("a, b")), before);
}

#[test]
fn check_names_only_a_python_that_is_fixed_and_takes_the_projects_own_date() {
    let sandbox = Sandbox::new();
    sandbox.write("pyproject.toml", "[project]\ndependencies = ['torch']\n[tool.uv]\nexclude-newer = '2024-06-01'");
    let check = || sandbox.cudamend(&["check", "--project", ".", "--gpu", "A100", "--driver", "550"]).ends_with(0);
    check().says("for uv on Linux").says("torch 2.3.0+cu121");
    sandbox.write(".python-version", "3.10");
    check().says("for uv and Python 3.10 on Linux");
}

/// Poetry is a stand-in here: it has the help of version 1, and notes how it is called.
#[test]
fn an_old_poetry_is_told_not_to_update_the_whole_lock() {
    let sandbox = Sandbox::new();
    sandbox.write("app/pyproject.toml", "[tool.poetry.dependencies]\npython = '^3.10'\ntorch = '2.1.2'\n");
    sandbox.write("app/poetry.lock", "[[package]]\nname = 'torch'\nversion = '2.1.2'\n");
    let script = format!("#!/bin/sh\necho --no-update; echo \"$@\" >> {}\n", sandbox.path("calls").display());
    sandbox.command("chmod").arg("+x").arg(sandbox.write("bin/poetry", script)).ends_with(0);
    let mut write = sandbox.cudamend(&["plan", "--project", "app", "--write", "--yes"]);
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    write.args(NEW_GPU).env("PATH", path).output().unwrap();
    let calls = std::fs::read_to_string(sandbox.path("calls")).unwrap();
    assert!(calls.starts_with("lock --help\nlock --no-update\n"), "{calls}");
}

#[test]
fn the_pre_commit_hook_runs_for_each_kind_of_project_file() {
    let pattern = include_str!("../../../../.pre-commit-hooks.yaml").split_once("files: >-").unwrap().1;
    let pattern = regex::Regex::new(pattern.trim()).unwrap();
    for file in ["env.yml", "conda.yaml", "Containerfile", "docker/gpu.dockerfile", "requirements.txt", "uv.lock"] {
        assert!(pattern.is_match(file), "{file}");
    }
    assert!(!pattern.is_match("train.py"));
}

/// `actions/cache` saves only after a job that succeeds, and a check that finds an error fails the job.
#[test]
fn the_action_saves_its_build_before_the_check_can_fail() {
    let (building, rest) = include_str!("../../../../action.yml").split_once("actions/cache/save@").unwrap();
    assert!(building.contains("actions/cache/restore@") && building.contains("cargo install"));
    assert!(!building.contains(" check ") && rest.contains(" check "));
}

#[test]
fn write_asks_edits_and_is_undone_exactly() {
    let sandbox = Sandbox::new();
    let utf_16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let file = sandbox.write("app/requirements.txt", utf_16(OLD_PINS));
    let before = tree(&sandbox.path("app"));
    let write = |more: &[&str], status| {
        let mut command = sandbox.cudamend(&["plan", "--project", "app", "--write", "--offline"]);
        command
            .env("CUDAMEND_PYTORCH_MIRROR", "http://me:hunter2@127.0.0.1:9/whl")
            .args(NEW_GPU)
            .args(more)
            .ends_with(status)
    };
    write(&[], 1).says("+ torch==2.7.1+cu128  # tested").says("weights_only");
    write(&["--dry-run", "--yes"], 0);
    assert_eq!(tree(&sandbox.path("app")), before);

    assert_eq!(write(&["--yes", "--json"], 0).json()["written"][0], "requirements.txt");
    let edited = "# ours\r\nnumpy==1.26.4\r\n--extra-index-url https://download.pytorch.org/whl/cu128\r\n\
        torch==2.7.1+cu128  # tested\r\ntorchvision==0.22.1+cu128\r\n";
    assert_eq!(std::fs::read(&file).unwrap(), utf_16(edited));
    assert_eq!(std::fs::read(sandbox.path("app/.cudamend/.gitignore")).unwrap(), b"*\n");
    write(&["--yes"], 0).says("needs no change");
    sandbox.cudamend(&["history", "--project", "app"]).ends_with(0).says("torch: 2.1.2+cu121 → 2.7.1+cu128");
    sandbox.cudamend(&["undo", "--project", "app", "--yes"]).ends_with(0);
    assert_eq!(tree(&sandbox.path("app")), before);
}

#[test]
fn a_project_that_cannot_be_read_is_status_2_with_its_line() {
    let sandbox = Sandbox::new();
    sandbox.cudamend(&["check", "--project", "."]).ends_with(2).says("has no requirements.txt");
    sandbox.write("requirements.txt", "numpy\ntorch=2.1\n");
    sandbox.cudamend(&["plan", "--project", ".", "--offline"]).ends_with(2).says("requirements.txt:2: ");
    sandbox.cudamend(&["check", "--os", "windows"]).ends_with(2).says("--project");
}

#[test]
fn a_bare_check_points_to_the_project_and_env_takes_its_toolkit() {
    let sandbox = Sandbox::new();
    sandbox.write("requirements.txt", "torch\n");
    sandbox.venv(".venv", &[]);
    sandbox.cudamend(&NEW_GPU).ends_with(0).says("cudamend check --project . --gpu 'RTX 5090'");
    sandbox.write(".cuda-version", "11.3\n");
    sandbox.cudamend(&["env"]).ends_with(2).says(".cuda-version").says("cudamend toolkit install 11.3");
}

/// With conda-forge's real packages.
#[test]
fn a_conda_project_gets_what_the_channels_have_beside_its_wheels() {
    let sandbox = Sandbox::new();
    let packages = "[python=3.10, numpy=1.26, plyfile, tqdm=1.0.99, only-on-another-channel=1, {pip: [einops]}]";
    sandbox.write("environment.yml", format!("dependencies: {packages}\n"));
    let report = sandbox.cudamend(&["install", "--project", ".", "--yes"]).args(NEW_GPU).ends_with(0);
    report.says("install only-on-another-channel yourself");
    let code = "import einops, numpy, plyfile, tqdm; print(numpy.__version__)";
    sandbox.command(sandbox.path(".venv/bin/python")).args(["-c", code]).ends_with(0).says("1.26.");
}
