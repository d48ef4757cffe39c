//! `install --project --wheel-dir`, and then `--offline` on a machine that has no network, cache or compiler.

use std::process::Command;

use cudamend_setup::SavedSet;

use super::stand_ins::{RTX_5090, Shop};
use crate::support::{CUDAMEND, Run, Sandbox, tree};

/// In a network namespace of its own, where the system allows those. The index is a closed port either way.
fn offline(sandbox: &Sandbox, project: &str) -> Command {
    let may_unshare = Command::new("unshare").args(["-rn", "true"]).output().is_ok_and(|it| it.status.success());
    let mut command = sandbox.command(if may_unshare { "unshare" } else { CUDAMEND });
    command.args(if may_unshare { &["-rn", CUDAMEND][..] } else { &[] });
    command.args(["install", "--project", project, "--wheel-dir", "saved", "--offline", "--yes"]).args(RTX_5090);
    command.env("UV_CACHE_DIR", sandbox.path("empty-cache")).env("CUDAMEND_HOME", sandbox.path("empty-store"));
    command.env("UV_DEFAULT_INDEX", "http://127.0.0.1:9");
    command
}

#[test]
fn a_saved_set_with_its_built_extension_installs_elsewhere_with_no_network() {
    let shop = super::swap::shop();
    let Shop { sandbox, .. } = &shop;
    shop.install_nvcc("12.8");
    let extension = shop.source("kernels", "1.0");
    shop.package("app", "app", "", "import kernels\nfrom .made import VALUE\n");
    std::fs::rename(extension, sandbox.path("app/ops")).unwrap();
    sandbox.write("app/requirements.txt", "torch==2.5.1\n./ops\n-e .\n");
    shop.install(&["--wheel-dir", "saved"], 0).says("for sm_120 only").says("with --offline installs them");

    for folder in ["app/.venv", "cuda", "store", "wheels"] {
        std::fs::remove_dir_all(sandbox.path(folder)).unwrap();
    }
    std::fs::rename(sandbox.path("app"), sandbox.path("new place")).unwrap();
    let saved = tree(&sandbox.path("saved"));
    offline(sandbox, "new place").ends_with(0).says("Works: loaded app");
    let code = "import app, torch; print(app.__file__, app.VALUE, torch.version.__version__)";
    let mut run = sandbox.cudamend(&["run", "--project", "new place", "--", "python", "-c", code]);
    run.ends_with(0).says("new place/app/__init__.py 7 2.7.1+cu128");
    assert_eq!(offline(sandbox, "new place").arg("--json").ends_with(0).json()["status"], "already-installed");
    assert_eq!(tree(&sandbox.path("saved")), saved);

    sandbox.write("new place/ops/kernel.cu", "// edited");
    offline(sandbox, "new place").ends_with(1).says("the last change to ops/kernel.cu");
    sandbox.write("new place/requirements.txt", "torch==2.5.1\nplain>=2\n");
    offline(sandbox, "new place").ends_with(1).says("before the project asked for plain>=2");
    sandbox.write("saved/cudamend-set/app-1-py3-none-any.whl", "cut short");
    offline(sandbox, "new place").ends_with(1).says("lacks a whole copy of app-1");
}

#[test]
fn a_shared_environment_saves_only_what_was_installed_into_it() {
    let shop = Shop::for_project();
    shop.release("2025-01-01", "base-1", &[], "");
    shop.release("2025-01-01", "extra-1", &["base"], "import base");
    shop.sandbox.write("app/requirements.txt", "extra\n");
    let [first, second, bare] = ["first", "second", "bare"].map(|name| shop.sandbox.venv(name, &[]));
    for prefix in [&first, &second] {
        shop.command("uv").args(["pip", "install", "base", "--python"]).arg(prefix).ends_with(0);
    }
    shop.install(&["--python", "first", "--wheel-dir", "saved"], 0).says("saved      1 package");
    offline(&shop.sandbox, "app").arg("--python").arg(bare).ends_with(1).says("already had base");
    let before = tree(&second);
    offline(&shop.sandbox, "app").arg("--python").arg(&second).ends_with(0).says("loaded extra");
    shop.sandbox.cudamend(&["undo", "--yes", "--python", "second"]).ends_with(0);
    assert_eq!(tree(&second), before);
}

#[test]
fn a_set_of_format_1_opens() {
    let (sandbox, text) = (Sandbox::new(), include_str!("saved-set-1.json"));
    sandbox.write("cudamend-set/set.json", text);
    let set = SavedSet::read(&sandbox.path("")).unwrap().unwrap();
    assert_eq!((Vec::from_iter(set.versions()), set.size()), (vec![("app", "1.0")], 7000));
    sandbox.write("cudamend-set/set.json", text.replace("python.tar", "../python.tar"));
    assert!(SavedSet::read(&sandbox.path("")).is_err());
}
