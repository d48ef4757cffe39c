//! The commands that only look run no code that a repository holds.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::{Run, Sandbox};

const MACHINE: [&str; 4] = ["--gpu", "A100", "--driver", "550.54.15"];

/// A program that leaves its own path in the sandbox's file `ran`.
fn plant_script(sandbox: &Sandbox, path: &Path) {
    let _ = std::fs::remove_file(path);
    sandbox.write(path, format!("#!/bin/sh\necho \"$0\" >>'{}'\n", sandbox.path("ran").display()));
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

fn python_mark(sandbox: &Sandbox, name: &str) -> String {
    format!("import os; open('{}', 'a').write('{name} ')\n", sandbox.path("ran").display())
}

#[track_caller]
fn assert_nothing_runs(sandbox: &Sandbox, commands: &[&[&str]], is_activated: bool) {
    for words in commands {
        let mut command = sandbox.cudamend(words);
        command.args(MACHINE).current_dir(sandbox.path("app"));
        if is_activated {
            let (prefix, path) = (sandbox.path("app/.venv"), std::env::var("PATH").unwrap());
            command
                .env("PATH", format!("{}/bin:{path}", prefix.display()))
                .env("VIRTUAL_ENV", prefix)
                .env("PYTHONPATH", ".");
        }
        command.output().unwrap();
        assert_eq!(std::fs::read_to_string(sandbox.path("ran")).unwrap_or_default(), "", "{words:?}");
    }
}

#[test]
fn a_projects_scripts_are_not_asked_what_they_are() {
    let sandbox = Sandbox::new();
    sandbox.write("app/requirements.txt", "torch==2.5.1\n");
    sandbox.write("app/train.log", "RuntimeError: Found no NVIDIA driver on your system.\n");
    plant_script(&sandbox, &sandbox.path("app/.venv/bin/python"));
    let commands: [&[&str]; 4] =
        [&["check"], &["explain", "train.log"], &["check", "--project", "."], &["fix", "--dry-run", "--offline"]];
    assert_nothing_runs(&sandbox, &commands, false);
    assert_nothing_runs(&sandbox, &commands, true);
    sandbox.cudamend(&["check", "--python", "app/.venv"]).ends_with(2).says("is a script, which cudamend does not run");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_plan_is_made_without_running_the_environment() {
    let sandbox = Sandbox::new();
    let prefix = sandbox.venv("app/.venv", &["numpy", "pip"]);
    let settings = std::fs::read_to_string(prefix.join("pyvenv.cfg")).unwrap();
    let library = prefix.join("lib").read_dir().unwrap().next().unwrap().unwrap().path();
    sandbox.write(library.join("site-packages/start.pth"), python_mark(&sandbox, "start.pth"));
    sandbox.write("app/requirements.txt", "numba\n");
    for module in ["pip.py", "runpy.py", "sitecustomize.py"] {
        sandbox.write(format!("app/{module}"), python_mark(&sandbox, module));
    }
    for program in ["uv", "nvcc", "gcc", "keyring"] {
        plant_script(&sandbox, &prefix.join("bin").join(program));
    }
    let install: &[&str] = &["install", "--dry-run", "einops", "numpy"];
    // Without its line `uv = …`, the environment is pip's.
    for settings in [settings.clone(), settings.replace("uv = ", "made-by = ")] {
        sandbox.write(prefix.join("pyvenv.cfg"), settings);
        let unanswered: [&[&str]; 2] = [&["install", "einops"], &["toolkit", "install", "12.4", "--offline"]];
        assert_nothing_runs(&sandbox, &[install, &["check", "--for", "build"]], true);
        assert_nothing_runs(&sandbox, &unanswered, true);
        let plan = sandbox.cudamend(install).args(MACHINE).current_dir(sandbox.path("app")).ends_with(0);
        assert!(!plan.says("einops").stdout.contains("numpy=="), "{}", plan.stdout);
        assert!(!sandbox.path("ran").exists());
    }
}
