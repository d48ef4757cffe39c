//! What each command prints, as text and as JSON, pinned in `outputs.txt`. To accept a change, set CUDAMEND_WRITE_DOCS.

use std::fmt::Write;
use std::path::Path;

use crate::sample::{MACHINE, Sample};
use crate::support::Run;

const SNAPSHOT: &str = include_str!("../../../cudamend-snapshot/tests/snapshot-1.json");

/// Those that answer from a file, and so alike on every machine. `toolkit` lists the machine's own, and has its tests.
const OF_FILES: [&str; 8] = [
    "check --snapshot a.json",
    "why nvjitlink --snapshot a.json",
    "diff a.json b.json",
    "explain log --no-probe",
    "plan torch==2.5.1 --gpu A100 --driver 550.54.15 --snapshot a.json --format pip",
    "check --project app --gpu sm_120 --driver 580.95.05 --snapshot a.json",
    "plan --project app --gpu sm_120 --driver 580.95.05 --snapshot a.json --offline --format uv",
    "clean --dry-run --python env",
];

/// One environment's life.
const OF_A_REPAIR: [&str; 7] = [
    "fix --dry-run --offline MACHINE",
    "fix --yes --offline MACHINE",
    "verify MACHINE",
    "install sample --offline MACHINE",
    "history",
    "undo --yes",
    "undo --yes",
];

#[test]
fn each_command_prints_what_it_did_before() {
    let (sample, mut transcript) = (Sample::off_the_path("env"), String::new());
    let sandbox = &sample.sandbox;
    sandbox.write("a.json", SNAPSHOT);
    sandbox.write("b.json", SNAPSHOT.replace("550.54.15", "535.183.01"));
    sandbox.write("log", "RuntimeError: The NVIDIA driver on your system is too old (found version 11040).\n");
    sandbox.write("app/requirements.txt", "numpy==1.26.4\ntorch==2.1.2\n");
    for format in ["", " --json"] {
        let of_repair = OF_A_REPAIR.map(|line| format!("{} --python env", line.replace("MACHINE", &MACHINE.join(" "))));
        for line in OF_FILES.map(str::to_owned).into_iter().chain(of_repair) {
            let mut command = sample.command(crate::support::CUDAMEND);
            command.args(format!("{line}{format}").split(' ')).env("CUDAMEND_PYTORCH_MIRROR", "https://mirror.invalid");
            let output = command.output().unwrap();
            let (text, status) = (String::from_utf8_lossy(&output.stdout), output.status.code().unwrap());
            writeln!(transcript, "$ cudamend {line}{format}\n{text}[exit status {status}]\n").unwrap();
        }
    }
    let python = sample.python("import platform; print(platform.python_version(), end='')").ends_with(0).stdout;
    let site = sample.site().display().to_string();
    let transcript = transcript.replace(&site, "SITE").replace(sandbox.path("").to_str().unwrap(), "HERE/");
    let changing = [r"\d{4}-\d\d-\d\d(T[\d:]+Z)?", r"(less than a month|\d+ months?) old", &format!("Python {python}")];
    let transcript = regex::Regex::new(&changing.join("|")).unwrap().replace_all(&transcript, "…");

    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/outputs.txt");
    if std::env::var_os("CUDAMEND_WRITE_DOCS").is_some() {
        std::fs::write(&file, &*transcript).unwrap();
    }
    let pinned = std::fs::read_to_string(file).unwrap();
    for (now, before) in transcript.split("$ cudamend").zip(pinned.split("$ cudamend")) {
        assert!(now == before, "it printed:\n{now}\nand before:\n{before}");
    }
    assert_eq!(transcript.len(), pinned.len());
}
