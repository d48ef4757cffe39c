//! `fix -- COMMAND`, on made-up packages that no table knows, served from loopback and installed by uv.

use std::process::Command;

use super::stand_ins::{RTX_5090, Shop};
use crate::support::{CUDAMEND, Run, Sandbox, tree};
use crate::toolkit::Mirror;

const AGREED: &[&str] = &["--yes", "--allow-version-change"];

fn publish(shop: &Shop, release: &str, requires: &str, source: &str) {
    let module = format!("{}/__init__.py", release.split_once('-').unwrap().0);
    let metadata = if requires.is_empty() { String::new() } else { format!("Requires-Dist: {requires}\n") };
    shop.publish("/simple", &shop.wheel(release, &metadata, &[(&module, source.as_bytes())]));
}

/// `depot` has `fetch` in 2 and 3, and its `load` takes `rate` until 2. `client` 2 needs the newest depot.
fn shop() -> Shop {
    let sandbox = Sandbox::new();
    let shop = Shop { prefix: sandbox.venv("env", &[]), sandbox, mirror: Mirror::empty() };
    publish(&shop, "depot-1", "", "def load(rate=1): ...");
    publish(&shop, "depot-2", "", "def load(rate=1): ...\ndef fetch(): ...");
    publish(&shop, "depot-3", "", "def load(): ...\ndef fetch(): ...");
    publish(&shop, "depot-4", "", "def load(): ...");
    publish(&shop, "depot-5", "", "def load(): ...");
    publish(&shop, "client-1", "depot", "");
    publish(&shop, "client-2", "depot>=5", "");
    shop.uv(&["install", "client"]);
    shop
}

fn fix(shop: &Shop, flags: &[&str], program: &str) -> Command {
    let mut command = shop.command(CUDAMEND);
    command
        .arg("fix")
        .args(flags)
        .arg("--")
        .arg(shop.prefix.join("bin/python"))
        .arg(shop.sandbox.write("main.py", program));
    command
}

fn has(shop: &Shop, release: &str) -> bool {
    tree(&shop.prefix).keys().any(|path| path.ends_with(format!("{release}.dist-info")))
}

#[test]
fn two_drifts_are_cured_with_the_packages_that_depend_on_them_and_one_undo_takes_all_back() {
    let (shop, program) = (shop(), "from depot import fetch\nimport depot\ndepot.load(rate=2)\nprint('trained')");
    let before = tree(&shop.prefix);
    let plan = fix(&shop, &["--dry-run", "--allow-version-change", "--json"], program).ends_with(1);
    plan.says("client 1 in place of 2").says("depot 3 in place of 5");
    assert_eq!((plan.codes("error")[0].as_str(), &plan.json()["status"]), ("dependency-drift", &"planned".into()));
    fix(&shop, &["--yes"], program).ends_with(1).says("--allow-version-change");
    assert_eq!(tree(&shop.prefix), before);

    fix(&shop, AGREED, program).ends_with(0).says("again after each change").says("trained").says("Repaired");
    assert!(has(&shop, "depot-2") && has(&shop, "client-1"));
    fix(&shop, AGREED, program).ends_with(0).says("nothing was changed");
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn what_no_release_cures_is_named_and_nothing_changes() {
    let shop = shop();
    let lookup = "class Layer:\n  def __getattr__(self, name):\n    \
        raise AttributeError(f\"'Layer' object has no attribute '{name}'\")\n\
        class Settings:\n  def __getattribute__(self, name):\n    return super().__getattribute__(name)";
    publish(&shop, "layers-1", "", lookup);
    shop.uv(&["install", "layers"]);
    let before = tree(&shop.prefix);
    for (program, cause) in [
        ("import layers\nlayers.Layer().wieght", "own code, at"),
        ("import layers\nlayers.Settings().depht", "own code, at"),
        ("import layers\nlist(layers.Layer())", "own code, at"),
        ("import depot\n1 / 0", "own code, at"),
        ("import depot\ndepot.laod()", "own code, at"),
        ("open('weights.pt')", "the file `weights.pt`"),
        ("raise MemoryError", "out of memory"),
        ("import depot_extras", "knows no package"),
        ("raise SystemExit(3)", "exit status: 3"),
    ] {
        fix(&shop, AGREED, program).ends_with(1).says("Nothing was changed").says(cause);
    }
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn a_cure_that_changes_nothing_is_taken_back_and_one_that_gets_further_stays() {
    let shop = shop();
    publish(&shop, "sham-1", "", "if False:\n    def run(): ...");
    publish(&shop, "sham-2", "", "");
    shop.uv(&["install", "sham"]);
    let before = tree(&shop.prefix);
    fix(&shop, AGREED, "from sham import run").ends_with(1).says("did not cure").says("Every change was taken back");
    assert_eq!(tree(&shop.prefix), before);

    fix(&shop, AGREED, "from depot import fetch\nfrom sham import run").ends_with(1).says("Repaired in part");
    assert!(has(&shop, "depot-3") && has(&shop, "sham-2"));
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn the_caller_moves_where_the_owner_cannot() {
    let shop = shop();
    publish(&shop, "pinned-1", "depot==5", "");
    publish(&shop, "viewer-1", "", "from depot import fetch");
    publish(&shop, "viewer-2", "", "from depot import fetch as get");
    publish(&shop, "viewer-3.0", "", "from depot import load");
    publish(&shop, "viewer-4.0", "", "");
    shop.uv(&["install", "pinned", "viewer==1"]);
    fix(&shop, AGREED, "import viewer").ends_with(0);
    assert!(has(&shop, "viewer-3.0") && has(&shop, "depot-5"));
}

#[test]
fn an_attribute_that_has_become_read_only_is_cured() {
    let shop = shop();
    publish(&shop, "canvas-1", "", "class Picture:\n    mode = 'L'");
    publish(&shop, "canvas-2", "", "class Picture:\n    @property\n    def mode(self): ...");
    shop.uv(&["install", "canvas"]);
    fix(&shop, AGREED, "import canvas\ncanvas.Picture().mode = 'RGB'").ends_with(0);
    assert!(has(&shop, "canvas-1"));
}

#[test]
fn a_name_that_only_compiled_code_defines_is_found() {
    // Declared here, so that the test needs no headers of Python.
    const EXTENSION: &str = r#"
        void *PyModule_Create2(void *, int);
        int PyModule_AddIntConstant(void *, const char *, long);
        struct { long references; void *base[4]; const char *name, *doc; long size; void *rest[5]; }
            definition = { 1, {0}, "_native", 0, -1 };
        void *PyInit__native(void) {
            void *module = PyModule_Create2(&definition, 3);
            PyModule_AddIntConstant(module, "OTHER", 1);
            PyModule_AddIntConstant(module, NAME, 1);
            return module;
        }"#;
    let shop = shop();
    shop.sandbox.write("native.c", EXTENSION);
    for (release, name) in [("mesh-1", "WINDING"), ("mesh-2", "WINDING"), ("mesh-3", "FAST_WINDING")] {
        let define = format!("-DNAME=\"{name}\"");
        shop.sandbox.command("gcc").args(["-shared", "-fPIC", &define, "native.c", "-o", "native.so"]).ends_with(0);
        let compiled = std::fs::read(shop.sandbox.path("native.so")).unwrap();
        let files = [("mesh/__init__.py", &b"from ._native import *"[..]), ("mesh/_native.abi3.so", &compiled)];
        shop.publish("/simple", &shop.wheel(release, "", &files));
    }
    shop.uv(&["install", "mesh"]);
    fix(&shop, AGREED, "from mesh import WINDLING").ends_with(1).says("Nothing was changed");
    fix(&shop, AGREED, "from mesh import WINDING").ends_with(0);
    assert!(has(&shop, "mesh-2"));
}

#[test]
fn a_dependency_that_only_a_replaced_release_needed_goes_where_it_stands_in_the_way() {
    let (shop, program) = (shop(), "from depot import fetch");
    publish(&shop, "booster-1", "depot>=5", "");
    publish(&shop, "trainer-1", "depot", "");
    publish(&shop, "trainer-2", "depot>=5\nRequires-Dist: booster", "");
    shop.uv(&["install", "trainer"]);
    let before = tree(&shop.prefix);
    fix(&shop, AGREED, program).ends_with(0).says("removes booster 1");
    assert!(has(&shop, "depot-3") && has(&shop, "trainer-1") && !has(&shop, "booster-1"));
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);

    // Nothing requires it here, so it is there because the user wants it.
    shop.uv(&["install", "trainer==1"]);
    let before = tree(&shop.prefix);
    fix(&shop, AGREED, program).ends_with(1).says("Nothing was changed");
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn an_interrupt_during_a_run_leaves_a_repair_that_undo_takes_back() {
    let shop = shop();
    let before = tree(&shop.prefix);
    // SIGTERM, since a shell's background job inherits an ignored SIGINT. cudamend handles neither.
    let ended = fix(&shop, AGREED, "from depot import fetch\nimport os\nos.kill(os.getppid(), 15)").output().unwrap();
    assert_eq!(ended.status.code(), None);
    assert!(has(&shop, "depot-3"));
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn torch_does_not_go_back_to_a_release_without_code_for_the_gpu() {
    let shop = Shop::with_torch();
    shop.publish("/simple", &shop.wheel("torch-2.4.1", "", &[("torch/__init__.py", b"def old(): ...")]));
    let before = tree(&shop.prefix);
    let refusal = fix(&shop, &[AGREED, RTX_5090].concat(), "from torch import old").ends_with(1);
    refusal.says("2.4.1 is the last with it").says("not torch<=2.4.1").says("sm_120");
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn a_missing_framework_is_installed_in_the_build_for_the_gpu() {
    let shop = Shop::with_torch();
    shop.uv(&["uninstall", "torch"]);
    let plan = fix(&shop, &[&["--dry-run", "--json"], RTX_5090].concat(), "import torch").ends_with(1).json();
    let planned = plan["actions"][0]["summary"].as_str().unwrap().split_once("torch==").unwrap().1;
    let version = planned.split(',').next().unwrap();
    shop.publish("/simple", &shop.torch(version, "12.8", 120));
    let before = tree(&shop.prefix);
    fix(&shop, &[&["--yes"], RTX_5090].concat(), "import torch").ends_with(0).says("Repaired");
    assert!(has(&shop, &format!("torch-{version}")));
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}
