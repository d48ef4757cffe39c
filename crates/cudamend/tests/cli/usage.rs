//! What holds for the command line as a whole.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;

use crate::sample::{MACHINE, Sample, library};
use crate::support::{CUDAMEND, Run, Sandbox, tree};

#[test]
fn check_writes_nothing_and_says_that_there_is_no_framework() {
    let sandbox = Sandbox::new();
    sandbox.write("home/.bashrc", "");
    sandbox.venv(".venv", &[]);
    let before = tree(&sandbox.path(""));
    sandbox.cudamend(&MACHINE).ends_with(0).says("no GPU framework").says(".venv");
    assert_eq!(sandbox.cudamend(&["--json"]).args(MACHINE).ends_with(0).codes("error"), [""; 0]);
    assert_eq!(tree(&sandbox.path("")), before);
}

#[test]
fn with_no_python_and_an_empty_path_the_machine_is_still_reported() {
    Sandbox::new()
        .cudamend(&MACHINE)
        .env_clear()
        .ends_with(0)
        .says("A100 (sm_80)")
        .says("Python     none found")
        .says("Toolkits");
}

#[test]
fn an_environment_nearby_is_offered_where_this_one_has_no_framework() {
    let sandbox = Sandbox::new();
    sandbox.venv(".venv", &[]);
    let library = sandbox.venv("gpu env", &[]).join("lib").read_dir().unwrap().next().unwrap().unwrap().path();
    sandbox.write(library.join("site-packages/numba/__init__.py"), "");
    sandbox.cudamend(&MACHINE).ends_with(0).says("gpu env'   # numba");
}

#[test]
fn bad_input_ends_with_status_2_and_names_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "text");
    sandbox.write("orphan/pyvenv.cfg", "home = /gone/bin\n");
    std::fs::create_dir(sandbox.path("orphan/bin")).unwrap();
    symlink("/gone/bin/python", sandbox.path("orphan/bin/python")).unwrap();
    symlink("loop", sandbox.path("loop")).unwrap();
    std::fs::File::create(sandbox.path("huge.json")).unwrap().set_len(1 << 36).unwrap();
    for (arguments, cause) in [
        (&["--python", "nowhere"][..], "no Python at `nowhere`"),
        (&["--python", "loop"], "no Python at `loop`"),
        (&["--python", "notes.txt"], "not a CPython"),
        (&["fix", "--python", "orphan"], "that is gone"),
        (&["--gpu", "Radeon 7900"], "compute capability"),
        (&["--driver", "12.4"], "Driver Version"),
        (&["--binary", "notes.txt"], "not a library"),
        (&["--root", "notes.txt"], "no folder"),
        (&["--snapshot", "notes.txt"], "not a valid snapshot"),
        (&["--snapshot", "huge.json"], "larger than the limit"),
    ] {
        assert_eq!(sandbox.cudamend(arguments).ends_with(2).says(cause).stdout, "");
    }
}

#[test]
fn a_reader_that_has_gone_does_not_change_the_exit_status() {
    let sample = Sample::off_the_path("env");
    for (arguments, status) in [(&["check"][..], 1), (&["check", "--json"], 1), (&["history"], 0)] {
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(sample.cudamend(arguments).stdout(writer).ends_with(status).stderr, "");
    }
}

#[test]
fn any_folder_name_is_repaired_and_stays_text() {
    let sample = Sample::damaged(OsStr::from_bytes(b"a b'\"$(touch made)\n\x1b[2J\xc2\x9b\xff/env"));
    let before = tree(&sample.prefix);
    for format in ["text", "markdown", "json"] {
        let report = sample.cudamend(&["check", "--format", format]).args(MACHINE).ends_with(1).stdout;
        assert!(report.chars().all(|character| character == '\n' || !character.is_control()), "{report:?}");
    }
    // uv cannot work under a name that is not UTF-8, which must cost nothing but the repair.
    if sample.fix().output().unwrap().status.success() {
        sample.undo().ends_with(0);
    }
    assert_eq!(tree(&sample.prefix), before);

    let sample = Sample::off_the_path(OsStr::from_bytes(b"$(touch made)\n\xff/env"));
    sample.fix().ends_with(0);
    sample.import().ends_with(0);
    assert!(!sample.sandbox.path("made").exists());
}

#[test]
fn a_user_who_can_write_nothing_gets_a_diagnosis_and_is_offered_run() {
    let sample = Sample::off_the_path("env");
    let program = sample.sandbox.path("cudamend");
    std::fs::copy(CUDAMEND, &program).unwrap();
    // An interpreter that any user can read.
    sample.command("uv").args(["venv", "--quiet", "--python", "/usr/bin/python3", "shared"]).ends_with(0);
    sample
        .command("uv")
        .args(["pip", "install", "--offline", "--link-mode=copy", "--python", "shared", "sample"])
        .ends_with(0);
    sample.command("chmod").args(["-R", "a+rX,a-w", "."]).ends_with(0);
    let as_user = |arguments: &[&str]| {
        let mut command = sample.command(&program);
        if program.metadata().unwrap().uid() == 0 {
            command.uid(65534).gid(65534);
        }
        command.env("PATH", "").args(arguments).args(MACHINE).args(["--python", "shared"]);
        command
    };
    as_user(&["check"]).ends_with(1).says("library-missing");
    as_user(&["fix", "--yes"]).ends_with(1).says("read-only").says("cudamend run");
    as_user(&["run"]).args(["--", "python", "-c", "import sample"]).ends_with(0);
    sample.command("chmod").args(["-R", "u+w", "."]).ends_with(0);
}

#[test]
fn a_folder_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let sandbox = Sandbox::new();
    let program = sandbox.path("cudamend");
    std::fs::copy(CUDAMEND, &program).unwrap();
    sandbox.command("uv").args(["venv", "--quiet", "--python", "/usr/bin/python3", "env"]).ends_with(0);
    sandbox.command("chmod").args(["a+rx", "."]).ends_with(0);
    for folder in ["env/lib/*/site-packages", "env"] {
        sandbox.command("sh").args(["-c", &format!("chmod 0 {folder}")]).ends_with(0);
        let mut command = sandbox.command(&program);
        if program.metadata().unwrap().uid() == 0 {
            command.uid(65534).gid(65534);
        }
        command.args(["--python", "env"]).ends_with(2).says("cannot be read");
    }
    sandbox.command("chmod").args(["-R", "u+rwx", "env"]).ends_with(0);
}

#[test]
fn each_command_has_an_example_and_each_shell_its_completions() {
    let sandbox = Sandbox::new();
    let help = sandbox.cudamend(&["--help"]).ends_with(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert_eq!(commands.len(), 19);
    for command in commands {
        sandbox.cudamend(&[command, "--help"]).ends_with(0).says("Example").says(&format!("cudamend {command}"));
    }
    let script = sandbox.cudamend(&["completions", "fish"]).ends_with(0).stdout;
    sandbox.write("completions.fish", script);
    sandbox
        .command("fish")
        .args(["-c", "source completions.fish; complete -C 'cudamend fix --dry'"])
        .ends_with(0)
        .says("--dry-run");
}

#[test]
fn verbose_tells_on_stderr_what_is_read_and_leaves_stdout_as_it_is() {
    let sample = Sample::off_the_path("env");
    let quiet = sample.check().ends_with(1);
    let loud = sample.check().arg("-v").ends_with(1);
    assert_eq!((&loud.stdout, quiet.stderr.as_str()), (&quiet.stdout, ""));
    loud.says("sample-1.0.dist-info/RECORD").says("libcudart.so.12 for _native.so: not found");
    for words in [&["-v", "history"][..], &["history", "--verbose"], &["-v", "toolkit", "list"]] {
        sample.cudamend(words).ends_with(0).says("pyvenv.cfg");
    }
}

#[test]
fn a_pipe_in_the_place_of_a_file_does_not_hang_and_one_that_is_in_use_is_read() {
    let sample = Sample::off_the_path("env");
    let sandbox = &sample.sandbox;
    std::fs::create_dir(sample.prefix.join(".cudamend")).unwrap();
    sandbox.command("mkfifo").args(["pipe", "env/.cudamend/journal.json"]).ends_with(0);
    sample.cudamend(&["history"]).ends_with(2).says("journal.json` is not a regular file");
    sandbox.cudamend(&["--snapshot", "pipe"]).ends_with(2).says("nothing at its other end");
    sandbox.cudamend(&["--binary", "pipe"]).ends_with(2);
    let line = r#""$0" check --snapshot <("$0" snapshot --out - --python env "$@")"#;
    sandbox.command("bash").args(["-c", line, CUDAMEND]).args(MACHINE).ends_with(1).says("library-missing");
}

#[test]
fn a_crash_in_nvml_loses_nothing_of_cudas_answer() {
    let sandbox = Sandbox::new();
    sandbox.venv(".venv", &[]);
    let driver = library(&sandbox, "driver/libcuda.so.1", "int cuInit(int flags) { return 802; }", &[]);
    library(&sandbox, "driver/libnvidia-ml.so.1", "int nvmlInit_v2(void) { return *(volatile int *)0; }", &[]);
    sandbox.cudamend(&[]).env("LD_LIBRARY_PATH", driver.parent().unwrap()).ends_with(1).says("error 802");
}
