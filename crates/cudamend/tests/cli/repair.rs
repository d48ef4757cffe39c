//! `fix`, `undo`, `history`, `clean`, `run` and `env` on a small environment.

mod dated;
mod forward_driver;
mod install;
mod mend;
mod project;
mod recovery;
mod saved;
mod stand_ins;
mod swap;
mod word;

use std::io::Write;
use std::process::Stdio;

use crate::sample::{MACHINE, Sample, library};
use crate::support::{CUDAMEND, Run, tree};

#[test]
fn without_consent_the_plan_is_shown_and_nothing_changes() {
    let sample = Sample::damaged("env");
    let before = tree(&sample.prefix);
    sample
        .cudamend(&["fix"])
        .args(MACHINE)
        .ends_with(1)
        .says("installs nvidia-cuda-runtime-cu12")
        .says("to download")
        .says("EULA")
        .says("--yes");
    let plan = sample.cudamend(&["fix", "--dry-run", "--yes", "--json"]).args(MACHINE).ends_with(1);
    assert_eq!((plan.codes("error"), &plan.json()["status"]), (vec!["library-missing".to_owned()], &"planned".into()));
    assert_eq!(tree(&sample.prefix), before);
}

#[test]
fn offline_with_no_wheel_at_hand_it_declines() {
    let sample = Sample::damaged("env");
    for folder in ["wheels", "uv-cache"] {
        std::fs::remove_dir_all(sample.sandbox.path(folder)).unwrap();
        std::fs::create_dir(sample.sandbox.path(folder)).unwrap();
    }
    let before = tree(&sample.prefix);
    sample.fix().ends_with(1).says("installs nvidia-cuda-runtime-cu12").says("--offline forbids");
    assert_eq!(tree(&sample.prefix), before);
}

#[test]
fn on_a_terminal_it_asks_and_uses_colour() {
    let sample = Sample::off_the_path("env");
    for (answer, status) in [("\n", 1), ("Y\n", 0)] {
        let spawn = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        let mut terminal = sample.python(spawn);
        terminal.args([CUDAMEND, "fix", "--python", "env"]).args(MACHINE).env("TERM", "xterm").env_remove("NO_COLOR");
        let mut child = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut keyboard = child.stdin.take().unwrap();
        keyboard.write_all(answer.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let screen = String::from_utf8_lossy(&output.stdout);
        assert!(screen.contains("Go ahead?") && screen.contains("\x1b[31m"), "{screen}");
        assert_eq!(output.status.code(), Some(status));
        sample.import().ends_with(status);
    }
}

#[test]
fn the_suggested_command_is_the_one_that_repairs() {
    let sample = Sample::off_the_path("my env's $(folder)");
    let report = sample.check().ends_with(1).json();
    let line = report["findings"][0]["remedy"]["summary"].as_str().unwrap().split('`').nth(1).unwrap();
    sample.command("sh").args(["-c", &format!("cudamend() {{ \"$0\" \"$@\" --yes; }}; {line}"), CUDAMEND]).ends_with(0);
    sample.import().ends_with(0);
}

#[test]
fn a_repair_that_fails_its_proof_is_taken_back_and_explained() {
    let sample = Sample::damaged("env");
    let source = "from . import _native_check\nraise RuntimeError('CUDA error: no kernel image is available for execution on the device')\n";
    std::fs::write(sample.site().join("sample/_native_check.py"), "").unwrap();
    std::fs::write(sample.site().join("sample/__init__.py"), source).unwrap();
    let before = tree(&sample.prefix);
    sample.fix().ends_with(1).says("taken back").says("arch-unsupported");
    assert_eq!(tree(&sample.prefix), before);
}

#[test]
fn undo_stops_at_what_the_user_has_changed_since() {
    let sample = Sample::damaged("env");
    sample.fix().ends_with(0);
    let header = sample.site().join("nvidia/cuda_runtime/include/cuda.h");
    std::fs::remove_file(&header).unwrap();
    std::fs::write(&header, "my edit").unwrap();
    let edited = tree(&sample.prefix);
    sample.undo().ends_with(2).says("cuda.h");
    assert_eq!(tree(&sample.prefix), edited);
}

#[test]
fn clean_frees_what_was_set_aside_and_history_says_so() {
    let sample = Sample::damaged("env");
    sample.fix().ends_with(0);
    sample.cudamend(&["history"]).ends_with(0).says("repair 1").says("installed nvidia-cuda-runtime-cu12 12.4.999");
    sample.cudamend(&["clean"]).ends_with(1).says("no longer be undone");
    sample.cudamend(&["clean", "--yes"]).ends_with(0).says("Freed");
    assert_eq!(sample.cudamend(&["history", "--json"]).ends_with(0).json()["repairs"][0]["state"], "permanent");
    sample.undo().ends_with(2).says("can no longer be undone");
    sample.import().ends_with(0);
}

#[test]
fn the_hook_moves_with_the_environment_and_can_be_turned_off() {
    let sample = Sample::off_the_path("env");
    let before = tree(&sample.prefix);
    sample.fix().ends_with(0);
    let sample = sample.moved_to("elsewhere/env");
    sample.import().env_clear().ends_with(0);
    sample.import().env("CUDAMEND_DISABLE", "1").ends_with(1);
    sample.check().env("CUDAMEND_DISABLE", "1").ends_with(1);
    sample.undo().ends_with(0);
    assert_eq!(tree(&sample.prefix), before);
}

#[test]
fn the_hook_imports_nothing_early_and_never_breaks_a_start() {
    let sample = Sample::off_the_path("env");
    let modules = || sample.python("import sys; print(sorted(set(sys.modules) - {'_cudamend'}))").ends_with(0).stdout;
    let before = modules();
    sample.fix().ends_with(0);
    assert_eq!(modules(), before);
    std::fs::remove_dir_all(sample.site().join("nvidia")).unwrap();
    assert!(!sample.import().ends_with(1).stderr.contains("_cudamend"));
    std::fs::remove_dir_all(sample.site().join("_cudamend")).unwrap();
    assert_eq!(sample.python("pass").ends_with(0).stderr, "");
}

#[test]
fn check_notices_a_repair_that_an_upgrade_has_made_stale() {
    let sample = Sample::off_the_path("env");
    sample.fix().ends_with(0);
    std::fs::rename(sample.site().join("sample-1.0.dist-info"), sample.site().join("sample-2.0.dist-info")).unwrap();
    sample.import().ends_with(1);
    assert_eq!(sample.check().ends_with(1).codes("warning"), ["repair-stale"]);
    sample.fix().ends_with(0);
    assert_eq!(sample.check().ends_with(0).codes("warning"), [""; 0]);
}

#[test]
fn run_and_env_apply_the_repair_from_outside_in_every_shell() {
    let sample = Sample::off_the_path("it's \"my\" $(env)\n`x`");
    let before = tree(&sample.prefix);
    sample.cudamend(&["run"]).args(["--", "python", "-c", "import sample; exit(42)"]).ends_with(42);
    for shell in ["bash", "zsh", "fish"] {
        let lines = sample.cudamend(&["env", "--shell", shell]).ends_with(0).stdout;
        sample.command(shell).args(["-c", &format!("{lines}python -c 'import sample'")]).ends_with(0);
    }
    assert_eq!(tree(&sample.prefix), before);
    sample.cudamend(&["run"]).args(["--", "no-such-program"]).ends_with(2).says("cannot run `no-such-program`");
    sample.cudamend(&["env", "--toolkit", "9.1"]).ends_with(2).says("toolkit install 9.1");
}

#[test]
fn env_writes_github_actions_files() {
    let sample = Sample::off_the_path("env");
    let [variables, path] = ["variables", "path"].map(|name| sample.sandbox.write(name, ""));
    sample.cudamend(&["env", "--github-actions"]).env("GITHUB_ENV", &variables).env("GITHUB_PATH", &path).ends_with(0);
    let folder = sample.site().join("nvidia/cuda_runtime/lib");
    assert_eq!(
        std::fs::read_to_string(variables).unwrap(),
        format!("LD_LIBRARY_PATH<<CUDAMEND_END_0\n{}\nCUDAMEND_END_0\n", folder.display())
    );
    assert_eq!(std::fs::read_to_string(path).unwrap(), format!("{}/bin\n", sample.prefix.display()));
}

#[test]
fn why_shows_each_place_the_winner_and_the_hidden_copy() {
    let sample = Sample::off_the_path("env");
    sample
        .cudamend(&["why", "cudart"])
        .ends_with(1)
        .says("sample needs libcudart.so.12, asked for by _native.so")
        .says("not found")
        .says("12.4.999");
    let other = library(&sample.sandbox, "other/libcudart.so.12", "int cudaGetDevice(void) { return 7; }", &[]);
    let account = sample
        .cudamend(&["why", "LIBCUDART.so", "--json"])
        .env("LD_LIBRARY_PATH", other.parent().unwrap())
        .ends_with(0)
        .json();
    assert_eq!(account["needs"][0]["path"], other.to_str().unwrap());
    assert_eq!(account["needs"][0]["reason"], "put first by LD_LIBRARY_PATH");
    assert_eq!(account["unused"][0]["version"], "12.4.999");
    sample.cudamend(&["why", "cudnnn"]).ends_with(2).says("cudnn,");
}
