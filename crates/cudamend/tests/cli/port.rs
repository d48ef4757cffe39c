//! `port`, and what `explain` says of outdated sources.

use crate::support::{Run, Sandbox, tree};

const KERNEL: &[u8] = b"// caf\xe9\r\n#include <THC/THC.h>\r\nextern THCState *state;\r\n\
    void go() { THCudaBlas_Sgemv(state, 'n', 1, 1, 1, a, 1, x, 1, 0, y, 1); }";

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.venv("env", &[]);
    sandbox.write("repo/my ops/kernel.cu", KERNEL);
    sandbox.write("repo/my ops/util.py", "from torch._six import inf\n");
    sandbox.write("repo/my ops/.venv/pyvenv.cfg", "");
    sandbox.write("repo/my ops/.venv/old.py", "from torch._six import inf\n");
    sandbox.command("git").args(["init", "-q", "repo"]).ends_with(0);
    sandbox
}

#[test]
fn the_diff_applies_and_write_makes_the_same_edits_once_and_is_undone() {
    let (sandbox, folder) = (project(), "repo/my ops");
    let port = || sandbox.cudamend(&["port", folder, "--python", "env"]);
    let sources = || {
        let mut files = tree(&sandbox.path(folder));
        files.retain(|path, _| !path.starts_with(".cudamend"));
        files
    };
    let before = sources();
    port().ends_with(1).says("the newest torch (none was found)").says("Nothing was changed");
    assert_eq!(sources(), before);
    let diff = sandbox.write("port.diff", port().output().unwrap().stdout);

    let written = port().args(["--write", "--json"]).ends_with(0).json()["written"].clone();
    assert_eq!(written, serde_json::json!(["kernel.cu", "util.py", "thc_blas.h"]));
    let after = sources();
    assert!(std::fs::read(sandbox.path("repo/my ops/kernel.cu")).unwrap().starts_with(b"// caf\xe9\r\n#include <ATen"));
    assert_eq!(port().arg("--write").ends_with(0).says("No porting rule applies").stdout, "");
    sandbox.cudamend(&["undo", "--project", folder, "--yes"]).ends_with(0);
    assert_eq!(sources(), before);

    sandbox.command("git").args(["-C", folder, "apply"]).arg(diff).ends_with(0);
    assert_eq!(sources(), after);
}

#[test]
fn what_needs_a_person_is_named_with_its_line_and_the_environments_versions_decide() {
    let sandbox = project();
    sandbox.write("repo/sample.cu", "\ntexture<float, 1> image;\n");
    let port = |path| sandbox.cudamend(&["port", path, "--python", "env", "--write"]);
    port("repo/sample.cu").ends_with(1).says("repo/sample.cu:2").says("cudaTextureObject_t");
    port("repo/absent").ends_with(2).says("there is no");

    let site = sandbox.path("env/lib").read_dir().unwrap().next().unwrap().unwrap().path().join("site-packages");
    sandbox.write(site.join("torch-1.13.1.dist-info/METADATA"), "Name: torch\nVersion: 1.13.1\n");
    port("repo/my ops/util.py").ends_with(0).says("No porting rule applies");
}

#[test]
fn explain_names_an_outdated_source_and_does_not_guess_at_another_compiler_error() {
    let sandbox = Sandbox::new();
    let explain = |error: &str| {
        sandbox.write(
            "log",
            format!("ops/a.cpp:3:1: error: {error}\nRuntimeError: Error compiling objects for extension\n"),
        );
        sandbox.cudamend(&["explain", "log", "--no-probe"])
    };
    explain("'CHECK_EQ' was not declared in this scope").ends_with(0).says("source-outdated").says("TORCH_CHECK_EQ");
    assert!(!explain("expected ';' before '}' token").ends_with(1).stdout.contains("build-tool-missing"));
}
