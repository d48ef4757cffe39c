//! `cudamend explain`.

use std::fs::File;

use serde_json::json;

use crate::support::{Run, Sandbox, tree};

const OLD_DRIVER: &str = "RuntimeError: The NVIDIA driver on your system is too old (found version 12020).\n";
const NO_NVVM: &str = "NvvmSupportError: libNVVM cannot be found. Do `conda install cudatoolkit`\n";

fn traceback(site: &str, error: &str) -> String {
    format!("Traceback (most recent call last):\n  File \"{site}/pkg/__init__.py\", line 7, in <module>\n{error}")
}

#[test]
fn a_file_and_the_standard_input_give_one_answer() {
    let sandbox = Sandbox::new();
    let log = sandbox.write("train.log", format!("epoch 1\n{OLD_DRIVER}"));
    let named = sandbox.cudamend(&["explain", "--no-probe", "train.log"]).ends_with(0);
    named.says("error[driver-too-old]").says("up to 12.2").says("line 2");
    assert!(named.stdout.ends_with(": cudamend check\n"), "{}", named.stdout);
    for arguments in [&["explain", "--no-probe"][..], &["explain", "--no-probe", "-"]] {
        assert_eq!(sandbox.cudamend(arguments).stdin(File::open(&log).unwrap()).ends_with(0).stdout, named.stdout);
    }
    let output = sandbox.cudamend(&["explain", "--no-probe", "--json", "train.log"]).ends_with(0);
    assert_eq!(output.codes("error"), ["driver-too-old"]);
    assert_eq!((&output.json()["schema"], &output.json()["machine"]), (&json!(1), &json!(null)));
}

#[test]
fn each_command_of_the_cure_has_a_line_of_its_own() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "log",
        traceback(
            "/v/lib/python3.11/site-packages",
            "CUDA error: no kernel image is available for execution on the device",
        ),
    );
    let explain = |more: &[&str]| {
        sandbox.cudamend(&["explain", "--no-probe", "--gpu", "RTX 5090", "log"]).args(more).ends_with(0)
    };
    let finding = &explain(&["--json"]).json()["findings"][0];
    let line = finding["remedy"]["steps"][0].as_str().unwrap();
    assert!(line.starts_with("/v/bin/python -m pip install torch==2.7.1+cu128 "), "{line}");
    assert_eq!(finding["confidence"], "certain");
    assert!(explain(&[]).stdout.lines().any(|printed| printed.trim() == line));
}

#[test]
fn a_harmless_note_does_not_pass_for_the_cause_of_a_failure() {
    let sandbox = Sandbox::new();
    let warning = "UserWarning: Flash Attention is disabled as it requires a GPU with Ampere (8.0) CUDA capability.";
    sandbox.write("run.log", format!("{warning}\nZeroDivisionError: division by zero\n"));
    let mut output = sandbox.cudamend(&["explain", "--no-probe", "run.log"]);
    output.ends_with(0).says("note[harmless]").says("If yours did, its cause was not recognised");
}

#[test]
fn nothing_recognised_is_status_1_and_unreadable_input_is_status_2() {
    let sandbox = Sandbox::new();
    sandbox.write("other.log", "ZeroDivisionError: division by zero\n");
    sandbox.write("train.log.gz", b"\x1f\x8b\x08\x00");
    sandbox.cudamend(&["explain", "other.log"]).ends_with(1).says("No known failure was recognised");
    assert_eq!(sandbox.cudamend(&["explain", "--json", "other.log"]).ends_with(1).json()["findings"], json!([]));
    sandbox.cudamend(&["explain"]).ends_with(1).says("2>&1");
    sandbox.cudamend(&["explain", "absent.log"]).ends_with(2).says("absent.log");
    sandbox.cudamend(&["explain", "home"]).ends_with(2).says("directory");
    sandbox.cudamend(&["explain", "train.log.gz"]).ends_with(2).says("unpack it");
    sandbox.cudamend(&["explain", OLD_DRIVER]).ends_with(2).says("paste it");
}

#[test]
fn a_fault_of_the_program_sends_nobody_to_the_set_up() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB\n");
    let output = sandbox.cudamend(&["explain", "--json", "log"]).ends_with(0);
    assert_eq!(output.codes("error"), ["not-setup"]);
    assert_eq!((&output.json()["machine"], &output.json()["next"]), (&json!(null), &json!(null)));
}

#[test]
fn a_log_cannot_steer_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.write("log", format!("\x1b]0;title\x07\x1b[2J\u{9b}1m\u{202e}\x08\x1bc{OLD_DRIVER}"));
    for format in [&[][..], &["--json"]] {
        let output = sandbox.cudamend(&["explain", "--no-probe", "log"]).args(format).ends_with(0);
        output.says("driver-too-old");
        assert!(
            output
                .stdout
                .chars()
                .all(|character| character == '\n' || character.is_ascii_graphic() || character == ' ')
        );
    }
}

#[test]
fn the_cause_is_checked_against_a_real_environment() {
    let sandbox = Sandbox::new();
    sandbox.venv("broken", &["numba-cuda"]);
    sandbox.venv("empty", &[]);
    sandbox.write("log", NO_NVVM);
    let before = tree(&sandbox.path("empty"));
    let explain = |python| {
        let flags = ["--python", python, "--gpu", "A100", "--driver", "580.65.06"];
        sandbox.cudamend(&["explain", "--json", "log"]).args(flags).ends_with(0).json()
    };

    let confirmed = explain("broken");
    assert_eq!(confirmed["machine"]["outcome"], "confirmed", "{confirmed:#}");
    assert_eq!(confirmed["machine"]["findings"][0]["code"], "nvvm-missing");
    let fix = ["cudamend", "fix", "--python", "broken", "--gpu", "A100", "--driver", "580.65.06"];
    assert_eq!(confirmed["next"]["command"], json!(fix));

    sandbox.write("unknown", "Segmentation fault\n");
    let flags = ["--python", "broken", "--gpu", "A100", "--driver", "580.65.06"];
    let unknown = sandbox.cudamend(&["explain", "unknown"]).args(flags).ends_with(1);
    unknown.says("No known failure was recognised").says("error[nvvm-missing]").says("cudamend fix");

    let absent = explain("empty");
    assert_eq!((&absent["machine"]["outcome"], &absent["next"]["command"][1]), (&json!("not-found"), &json!("verify")));
    assert_eq!(tree(&sandbox.path("empty")), before);
    sandbox.cudamend(&["explain", "log", "--python", "nowhere"]).ends_with(2).says("nowhere");
}

#[test]
fn a_log_from_elsewhere_is_said_to_be() {
    let sandbox = Sandbox::new();
    sandbox.venv(".venv", &[]);
    let other = sandbox.venv("other", &[]);
    let python = std::fs::read_dir(other.join("lib")).unwrap().next().unwrap().unwrap().path();
    let explain = |log: String| {
        sandbox.write("log", log);
        sandbox.cudamend(&["explain", "--json", "log", "--gpu", "A100", "--driver", "580.65.06"]).ends_with(0).json()
    };
    for log in [
        "Could not load dynamic library 'cudnn64_8.dll'; dlerror: cudnn64_8.dll not found".to_owned(),
        traceback("/srv/absent/lib/python3.11/site-packages", OLD_DRIVER),
        format!("NVIDIA GeForce GTX 1070\n{OLD_DRIVER}"),
    ] {
        let document = explain(log);
        assert_eq!(document["machine"]["outcome"], "other-machine", "{document:#}");
        assert_eq!(document["next"]["command"], json!(["cudamend", "check"]));
    }
    let document = explain(traceback(&format!("{}/site-packages", python.display()), OLD_DRIVER));
    assert_eq!(document["machine"]["outcome"], "other-environment");
    assert_eq!(document["next"]["command"], json!(["cudamend", "check", "--python", other]));
}
