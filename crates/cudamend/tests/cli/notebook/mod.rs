//! The IPython extension, from a wheel that is installed outside the checkout, in real kernels with real packages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use cudamend_core::formats::Format;
use cudamend_core::formats::journal::Journal;
use cudamend_setup::Registration;
use serde_json::{Value, json};

use crate::support::{CUDAMEND, Run, Sandbox, tree};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const RESTART: &str = "Restart the kernel";

static WHEEL: LazyLock<String> = LazyLock::new(|| {
    let mut script = Command::new(Path::new(ROOT).join("scripts/wrap-in-wheel"));
    script.args([CUDAMEND, env!("CARGO_TARGET_TMPDIR")]).ends_with(0).stdout.trim().to_owned()
});

struct Jupyter {
    sandbox: Sandbox,
    prefix: PathBuf,
}

impl Jupyter {
    fn with(packages: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        let prefix = sandbox.venv("kernel's env", &[&["ipykernel", "nbclient"], packages].concat());
        sandbox.command("uv").args(["pip", "install", "--no-cache", &WHEEL, "--python"]).arg(&prefix).ends_with(0);
        Self { sandbox, prefix }
    }

    /// What each cell shows. The variables are those with which Colab has broken uv.
    fn run(&self, kernel: &str, notebook: &Value) -> Vec<String> {
        let mut command = self.sandbox.command(self.prefix.join("bin/python"));
        let file = self.sandbox.write("test.ipynb", notebook.to_string());
        command.args(["-c", include_str!("run_notebook.py")]).arg(file).arg(kernel).env("UV_SYSTEM_PYTHON", "true");
        command.envs(["UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"].map(|name| (name, self.sandbox.path("absent.txt"))));
        // Without bytecode, each start of a kernel would compile IPython again.
        command.env_remove("PYTHONDONTWRITEBYTECODE");
        serde_json::from_value(command.env_remove("JUPYTER_DATA_DIR").ends_with(0).json()).unwrap()
    }

    /// Runs each cell, which must show all of its texts. A cell with none must show nothing of cudamend's.
    fn expect(&self, kernel: &str, cells: &[(&str, &[&str])]) {
        let cell = |(source, _): &(&str, _)| json!({ "cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": null });
        let notebook = json!({ "cells": Vec::from_iter(cells.iter().map(cell)), "metadata": {}, "nbformat": 4, "nbformat_minor": 4 });
        for ((source, texts), shown) in cells.iter().zip(self.run(kernel, &notebook)) {
            match texts {
                [] => assert!(shown.lines().all(|line| line.starts_with("raised ")), "{source}\n{shown}"),
                _ => assert_shows(&shown, texts),
            }
        }
    }
}

#[track_caller]
fn assert_shows(shown: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert!(shown.contains(text), "no `{text}` in:\n{shown}"));
}

#[test]
fn the_example_notebook_cures_a_drifted_import_and_takes_the_cure_back() {
    let jupyter = Jupyter::with(&["huggingface_hub"]);
    let packages =
        || jupyter.sandbox.command("uv").args(["pip", "freeze", "-p"]).arg(&jupyter.prefix).ends_with(0).stdout;
    let (before, example) = (packages(), std::fs::read(Path::new(ROOT).join("examples/notebook.ipynb")).unwrap());
    let shown = jupyter.run("python3", &serde_json::from_slice(&example).unwrap());
    assert_shows(&shown[0], &["installed already"]);
    assert_shows(
        &shown[1],
        &["raised ImportError\n\nerror[dependency-drift]", "%cudamend fix", "huggingface-hub==0.25.2"],
    );
    assert_shows(&shown[2], &["0.25.2 in place of", "Repaired", "%cudamend undo", RESTART, "loaded huggingface_hub"]);
    assert!(shown[3].lines().any(|line| line == "cached_download"), "{}", shown[3]);
    assert_shows(&shown[4], &["Undone", RESTART]);
    assert_eq!(packages(), before);
}

#[test]
fn a_stand_in_spares_the_loaded_numpy_and_no_cell_runs_twice() {
    let jupyter = Jupyter::with(&["numpy>=2"]);
    jupyter.sandbox.write("train.py", "import cv2\n");
    jupyter.expect(
        "python3",
        &[
            (
                "import numpy as np\nprint('once', file=open('log', 'a'), flush=True)\nnp.float(3)",
                &["raised AttributeError"],
            ),
            ("%load_ext cudamend", &[]),
            ("%cudamend fix --dry-run", &["cudamend's plan", "Nothing was changed: `import numpy; numpy.float` fails"]),
            ("%cudamend fix", &["Repaired", "No restart is needed"]),
            ("print(np.float(3))", &["3.0"]),
            ("np.arrary([1])", &[]),
            ("%run train.py", &["raised ModuleNotFoundError", "such as installing opencv-python"]),
            ("raise RuntimeError('CUDA out of memory. <b>Tried</b> to allocate 2 GiB')", &["error[not-setup]"]),
            ("%cudamend check", &["kernel's env", "No error"]),
            ("%cudamend undo", &["Undone", RESTART, "start-up hook"]),
        ],
    );
    assert_eq!(std::fs::read_to_string(jupyter.sandbox.path("log")).unwrap(), "once\n");
}

#[test]
fn a_project_becomes_a_kernel_that_starts_and_that_undo_removes() {
    let jupyter = Jupyter::with(&[]);
    let sandbox = &jupyter.sandbox;
    sandbox.write("My App/requirements.txt", "tomli-w\n");
    sandbox
        .write("My App/demo.py", "import os, tomli_w\nprint(os.environ['VIRTUAL_ENV'], 'MPLBACKEND' in os.environ)\n");
    // Another kernel has the name already.
    let other = sandbox.write("home/.local/share/jupyter/kernels/cudamend-my-app/kernel.json", "{}");
    let kernels = other.parent().unwrap().parent().unwrap();
    let before = tree(kernels);
    jupyter.expect(
        "python3",
        &[
            ("%load_ext cudamend", &[]),
            ("%cudamend install --project 'My App' --kernel", &["registers the Jupyter kernel", "add --yes"]),
            ("%cudamend install --project 'My App' --kernel --yes", &["Works", "%cudamend run --project 'My App' --"]),
            ("%cudamend run --project 'My App' -- python 'My App/demo.py'", &["My App/.venv False"]),
        ],
    );
    jupyter.expect("cudamend-my-app-2", &[("import tomli_w\n!python 'My App/demo.py'", &["My App/.venv"])]);
    sandbox.cudamend(&["undo", "--yes", "--python", "My App"]).ends_with(0);
    assert_eq!(tree(kernels), before);
    sandbox.cudamend(&["run", "--project", "home", "--", "python"]).ends_with(2).says("has no environment yet");
}

#[test]
fn a_kernel_of_format_1_is_removed_unless_the_user_has_edited_it() {
    const SPECIFICATION: &str =
        r#"{"argv":["/a/bin/python"],"metadata":{"cudamend":{"format":1,"registered":"COPY"}}}"#;
    const JOURNAL: &str = r#"{"format":1,"repairs":[{"number":1,"time":"2026-01-01T00:00:00Z","summary":[],"state":"applied",
        "steps":[{"files":[{"path":"share/jupyter/kernels/cudamend-a/kernel.json","existed":false,
        "written":{"size":1,"crc32":1}}],"made_folders":[],"emptied_folders":[]}]}]}"#;
    let sandbox = Sandbox::new();
    let copy = sandbox.write("kernels/a/kernel.json", "{}");
    let text = SPECIFICATION.replace("COPY", copy.to_str().unwrap());
    sandbox.write("env/share/jupyter/kernels/cudamend-a/kernel.json", &text);
    let journal = Journal::parse(JOURNAL, Path::new("journal.json")).unwrap();
    let registration = Registration::of(&sandbox.path("env"), &journal.repairs[0]).unwrap();
    assert!(!registration.remove().unwrap() && copy.exists());
    std::fs::write(&copy, text).unwrap();
    assert!(registration.remove().unwrap() && !sandbox.path("kernels/a").exists());
}
