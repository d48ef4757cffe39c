//! A project is resolved as of its date, installed and proved. The index is a frozen one on loopback, and uv is real.

use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::stand_ins::{RTX_5090, Shop};
use crate::support::{CUDAMEND, Output, Run, Sandbox, tree};
use crate::toolkit::Mirror;

/// Builds a wheel of the folder's own package, and of a module that only the build makes. Its import leaves a mark.
const BACKEND: &str = r#"
import glob, os, zipfile
open(os.environ["MARK"], "w").close()
def build_wheel(folder, *_, **__):
    files = {name: open(name).read() for name in glob.glob("NAME/**/*.py", recursive=True)}
    open("NAME/made.py", "w").write("VALUE = 7\n")
    files["NAME/made.py"] = "VALUE = 7\n"
    files["NAME-1.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: NAME\nVersion: 1\nNEEDS"
    files["NAME-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files["NAME-1.dist-info/RECORD"] = "".join(name + ",,\n" for name in [*files, "NAME-1.dist-info/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, "NAME-1-py3-none-any.whl"), "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return "NAME-1-py3-none-any.whl"
"#;

impl Shop {
    /// With an empty index, and no environment yet.
    pub fn for_project() -> Self {
        let sandbox = Sandbox::new();
        Self { prefix: sandbox.path("app/.venv"), sandbox, mirror: Mirror::empty() }
    }

    fn publish_on(&self, day: &str, file: &Path) {
        self.publish("/simple", file);
        let name = file.file_name().unwrap().to_str().unwrap();
        let files = &mut self.mirror.state().files;
        let page = files.get_mut(&format!("/simple/{}/", name.split('-').next().unwrap().replace('_', "-"))).unwrap();
        let dated = format!("{name}\" data-upload-time=\"{day}T12:00:00Z\">");
        *page = String::from_utf8_lossy(page).replace(&format!("{name}\">"), &dated).into_bytes();
    }

    /// `name` is as in a file name, and `code` is its one module's.
    pub fn release(&self, day: &str, name: &str, needs: &[&str], code: &str) {
        let metadata: String = needs.iter().map(|need| format!("Requires-Dist: {need}\n")).collect();
        let module = format!("{}/__init__.py", name.split('-').next().unwrap());
        self.publish_on(day, &self.wheel(name, &metadata, &[(&module, code.as_bytes())]));
    }

    /// Makes `folder` a package whose requirements only its build tells.
    pub fn package(&self, folder: &str, name: &str, needs: &str, code: &str) {
        let manifest = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
        let own = format!("[project]\nname = '{name}'\nversion = '1'\ndynamic = ['dependencies']\n");
        self.sandbox.write(format!("{folder}/pyproject.toml"), format!("{manifest}{own}"));
        self.sandbox.write(format!("{folder}/backend.py"), BACKEND.replace("NAME", name).replace("NEEDS", needs));
        self.sandbox.write(format!("{folder}/{name}/__init__.py"), code);
    }

    pub fn commit(&self, folder: &str, day: &str) {
        for words in [&["init", "-q"][..], &["add", "-A"], &["commit", "-qm", day]] {
            let mut git = self.sandbox.command("git");
            git.args(["-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]).args(words);
            git.env("GIT_COMMITTER_DATE", format!("{day}T12:00:00Z")).ends_with(0);
        }
    }

    pub fn on_project(&self, words: &[&str]) -> std::process::Command {
        let mut command = self.command(CUDAMEND);
        command.args(words).args(["--project", "app"]).args(RTX_5090).env("MARK", self.sandbox.path("ran"));
        command
    }

    pub fn install(&self, flags: &[&str], status: i32) -> Output {
        self.on_project(&["install", "--yes"]).args(flags).ends_with(status)
    }

    fn planned(&self, flags: &[&str]) -> BTreeMap<String, String> {
        let plan = self.on_project(&["plan", "--json"]).args(flags).ends_with(0).json();
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        plan["packages"].as_array().unwrap().iter().map(|it| (text(&it["name"]), text(&it["version"]))).collect()
    }

    fn python(&self, code: &str) -> String {
        self.command(self.prefix.join("bin/python")).args(["-c", code]).ends_with(0).stdout.trim_end().to_owned()
    }
}

/// Recent enough for every Python that the tests run on, so that none is fetched.
const DAY: &str = "2025-10-01";

const NAMES: [&str; 4] = ["pa", "pb", "pc", "pd"];

proptest! {
    #![proptest_config(Config { cases: 6, rng_seed: RngSeed::Fixed(21), max_shrink_iters: 0, failure_persistence: None, ..Config::default() })]

    /// Each package has three releases, a month apart, and each release may cap the next package.
    #[test]
    fn a_plan_is_what_uv_resolves_at_that_date(
        caps in prop::array::uniform12(prop::option::of(2..5u32)),
        asked in prop::array::uniform4(prop::option::weighted(0.7, 2..5u32)),
        month in 1..4u32,
    ) {
        let shop = Shop::for_project();
        for (at, cap) in caps.iter().enumerate() {
            let need = NAMES.get(at / 3 + 1).zip(*cap).map(|(next, cap)| format!("{next}<{cap}"));
            let (day, name) = (format!("2025-0{}-01", at % 3 + 1), format!("{}-{}", NAMES[at / 3], at % 3 + 1));
            shop.release(&day, &name, need.as_deref().as_slice(), "");
        }
        let lines = NAMES.iter().zip(asked).filter_map(|(name, cap)| Some(format!("{name}<{}\n", cap?)));
        shop.sandbox.write("app/requirements.txt", format!("pa\n{}", lines.collect::<String>()));
        let day = format!("2025-0{month}-15");
        let mut uv = shop.command("uv");
        uv.args(["pip", "compile", "-q", "--no-header", "--no-annotate", "app/requirements.txt", "--exclude-newer", &day]);
        let uvs = uv.ends_with(0).stdout;
        let uvs = uvs.lines().map(|line| line.split_once("==").unwrap()).map(|(name, it)| (name.into(), it.into()));
        prop_assert_eq!(shop.planned(&["--as-of", &day]), uvs.collect::<BTreeMap<String, String>>());
    }
}

#[test]
fn only_a_torch_that_another_package_brings_and_what_it_forces_go_past_the_date() {
    let shop = Shop::for_project();
    for (day, version) in [("2024-01-01", "1"), ("2024-12-01", "2"), ("2025-12-01", "3")] {
        for name in ["algebra", "bystander"] {
            shop.release(day, &format!("{name}-{version}"), &[], "");
        }
    }
    shop.release("2024-01-01", "model-1", &["torch<2.4", "algebra<2"], "");
    shop.release("2024-01-01", "torch-2.1.2", &["algebra", "bystander"], "");
    shop.release("2025-08-01", "torch-2.8.0", &["algebra>=2", "bystander"], "");
    shop.sandbox.write("app/requirements.txt", "model\n");
    shop.commit("app", "2024-06-01");
    let plan = shop.on_project(&["plan", "--json"]).ends_with(0).json();
    assert_eq!(plan["as_of"], serde_json::json!({ "day": "2024-06-01", "basis": "its last commit" }));
    let facts = |it: &serde_json::Value| format!("{} {} {}", it["name"], it["version"], it["basis"]).replace('"', "");
    let packages: Vec<_> = plan["packages"].as_array().unwrap().iter().map(facts).collect();
    assert_eq!(packages, ["algebra 2 moved", "bystander 1 resolved", "model 1 resolved", "torch 2.8.0 moved"]);
    assert_eq!(plan["forced"][0]["name"], "algebra");
    shop.on_project(&["plan", "--as-of", "last week"]).ends_with(2).says("such as 2023-06-30");
}

#[test]
fn a_torch_that_is_only_imported_is_chosen_for_the_gpu_too() {
    let shop = Shop::for_project();
    shop.release("2024-01-01", "torch-2.1.2", &[], "");
    shop.release("2025-08-01", "torch-2.8.0", &[], "");
    shop.sandbox.write("app/train.py", "import torch\n");
    assert_eq!(shop.planned(&["--as-of", "2024-02-01"])["torch"], "2.8.0");
    shop.on_project(&["plan", "--as-of", "2024-02-01"]).ends_with(0).says("imported by train.py:1");
}

#[test]
fn a_package_with_no_release_before_the_date_gets_its_first_ones() {
    let shop = Shop::for_project();
    for (day, name) in [("2024-07-01", "young-1"), ("2025-12-01", "young-2")] {
        shop.release(day, name, &[], "");
    }
    shop.sandbox.write("app/requirements.txt", "young\n");
    assert_eq!(shop.planned(&["--as-of", "2024-06-01"])["young"], "1");
    assert_eq!(shop.planned(&["--as-of", "today"])["young"], "2");
}

#[test]
fn the_project_is_installed_editable_with_what_its_build_and_its_imports_ask_for() {
    let shop = Shop::for_project();
    for (day, version) in [("2025-01-01", "1"), ("2025-12-01", "2")] {
        for name in ["declared", "tqdm"] {
            shop.release(day, &format!("{name}-{version}"), &[], "");
        }
    }
    shop.package("app", "app", r"Requires-Dist: declared\n", "import declared, tqdm\nfrom .made import VALUE\n");
    shop.commit("app", DAY);
    let before = tree(&shop.sandbox.path("app"));
    shop.on_project(&["install", "--dry-run"]).ends_with(0).says("builds the project itself");
    assert!(!shop.sandbox.path("ran").exists());

    shop.install(&[], 0).says("Works: loaded app").says("Nothing ran on a GPU").says("tqdm 1");
    assert_eq!(shop.versions("declared, tqdm"), "1 1");
    let mut after = tree(&shop.sandbox.path("app"));
    after.retain(|path, _| !path.starts_with(".venv"));
    assert_eq!(after, before);
    shop.sandbox.write("app/app/later.py", "from .made import VALUE\n");
    assert_eq!(shop.python("import app.later; print(app.later.VALUE)"), "7");
    assert_eq!(shop.install(&["--json"], 0).json()["status"], "already-installed");
    shop.undo();
    assert_eq!(shop.python("import importlib.util as u; print(u.find_spec('declared'))"), "None");
}

/// With the real setuptools of the date, which predates editable builds, and a real release whose metadata is invalid today.
#[test]
fn an_old_setup_script_and_an_old_source_release_are_built_with_the_tools_of_their_date() {
    let sandbox = Sandbox::new();
    let script = "from setuptools import setup\nsetup(name='app', packages=['app'], install_requires=['gym==0.21.0', 'six>=1.'])\n";
    sandbox.write("app/setup.py", script);
    sandbox.write("app/app/__init__.py", "import gym, six\n");
    let words = ["install", "--project", "app", "--yes", "--as-of", "2022-06-30", "--python-version", "3.10"];
    sandbox.cudamend(&words).args(RTX_5090).ends_with(0).says("Works: loaded app");
    assert!(!sandbox.path("app/app.egg-info").exists());
}

/// No file holds the requirement as it ends up in the wheel, so only the wheel can be mended.
#[test]
fn a_wheel_with_a_requirement_that_installers_now_refuse_is_mended() {
    let sandbox = Sandbox::new();
    let script = "from setuptools import setup\n\
        setup(name='app', packages=['app'], install_requires=['setuptools<60', 'wheel'],\n\
        extras_require={'a': ['six>=1.7' + '.*']})\n";
    sandbox.write("app/setup.py", script);
    sandbox.write("app/app/__init__.py", "");
    let words = ["install", "--project", "app", "--yes", "--as-of", "2022-06-30", "--python-version", "3.10"];
    sandbox.cudamend(&words).args(RTX_5090).ends_with(0).says("Works: loaded app");
}

#[test]
fn a_script_in_a_subfolder_runs_as_the_report_says() {
    for setup in [None, Some("from setuptools import *\nsetup(name='app', packages=find_packages())\n")] {
        let sandbox = Sandbox::new();
        setup.iter().for_each(|script| drop(sandbox.write("app/setup.py", script)));
        sandbox.write("app/requirements.txt", "six\n");
        sandbox.write("app/README.md", "```sh\npython scripts/sample.py\n```\n");
        sandbox.write("app/shapes/util.py", "import six\n");
        let script = sandbox.write("app/scripts/sample.py", "from shapes.util import six\n");
        let words =
            ["install", "--project", "app", "--yes", "--json", "--as-of", "2022-06-30", "--python-version", "3.10"];
        let report = sandbox.cudamend(&words).args(RTX_5090).ends_with(0).json();
        let folders = report["project_proof"]["python_path"].as_array().unwrap();
        assert_eq!(folders.len(), usize::from(setup.is_none()), "{report}");
        assert_eq!(report["next_steps"].to_string().contains("PYTHONPATH"), setup.is_none());
        let mut python = sandbox.command(sandbox.path("app/.venv/bin/python"));
        python.arg(script).envs(folders.iter().map(|folder| ("PYTHONPATH", folder.as_str().unwrap()))).ends_with(0);
    }
}

#[test]
fn a_repository_gets_the_commit_of_the_date() {
    let shop = Shop::for_project();
    for day in ["2025-09-01", "2025-12-01"] {
        shop.package("tool", "tool", "", &format!("DAY = '{day}'\n"));
        shop.commit("tool", day);
    }
    shop.sandbox.write("app/requirements.txt", format!("git+file://{}\n", shop.sandbox.path("tool").display()));
    shop.sandbox.write("app/main.py", "import tool\nraise SystemExit('the body must not run')\n");
    shop.commit("app", DAY);
    shop.on_project(&["plan"]).ends_with(0);
    assert!(!shop.sandbox.path("ran").exists());
    shop.install(&["--write"], 0).says("the imports of main.py");
    assert_eq!(shop.python("import tool; print(tool.DAY)"), "2025-09-01");
    assert!(std::fs::read_to_string(shop.sandbox.path("app/pylock.toml")).unwrap().contains("commit-id"));
}

#[test]
fn a_failed_proof_is_cured_by_the_nearest_release_that_has_the_name() {
    let shop = Shop::for_project();
    for (day, version, code) in [("01", "1", "def old(): pass"), ("02", "2", "def old(): pass"), ("03", "3", "")] {
        shop.release(&format!("2025-{day}-01"), &format!("hub-{version}"), &[], code);
    }
    shop.sandbox.write("app/requirements.txt", "hub\n");
    shop.sandbox.write("app/main.py", "from hub import old\n");
    shop.install(&[], 0).says("moved");
    assert_eq!(shop.versions("hub"), "2");
}

#[test]
fn a_failed_proof_moves_a_package_on_that_has_been_forced_already() {
    let shop = Shop::for_project();
    for (version, code) in [("1", ""), ("2", ""), ("3", "def new(): pass")] {
        shop.release(&format!("2025-0{version}-01"), &format!("hub-{version}"), &[], code);
    }
    shop.release("2025-01-01", "model-1", &["hub<2"], "");
    shop.sandbox.write("app/README.md", "```sh\npip install model\npip install hub==2\n```\n");
    shop.sandbox.write("app/main.py", "import model\nfrom hub import new\n");
    assert_eq!(shop.planned(&[])["hub"], "2");
    shop.install(&[], 0);
    assert_eq!(shop.versions("hub"), "3");
}

#[test]
fn a_move_that_does_not_cure_the_proof_is_taken_back_and_named() {
    let shop = Shop::for_project();
    shop.release(DAY, "stowaway-1", &[], "");
    shop.release("2025-01-01", "sham-1", &["stowaway"], "if False:\n    def run(): ...");
    shop.release("2025-02-01", "sham-2", &[], "");
    shop.release("2025-01-01", "hub-1", &[], "def old(): ...");
    shop.release("2025-02-01", "hub-2", &[], "");
    shop.sandbox.write("app/requirements.txt", "hub\nsham\n");
    shop.sandbox.write("app/main.py", "from hub import old\nfrom sham import run\n");
    shop.install(&[], 1).says("tried sham<=1: it did not cure the failure");
    assert_eq!(shop.versions("hub, sham"), "1 2");
    assert_eq!(shop.python("import importlib.util as u; print(u.find_spec('stowaway'))"), "None");
}

#[test]
fn a_moved_pin_rises_to_what_other_packages_need_and_a_cap_that_it_passes_is_named() {
    let shop = Shop::for_project();
    for version in 1..=4 {
        shop.release(DAY, &format!("algebra-{version}"), &[], "");
    }
    shop.release(DAY, "torch-2.1.2", &["algebra"], "");
    shop.release(DAY, "torch-2.8.0", &["algebra>=2"], "");
    shop.release(DAY, "frames-1", &["algebra"], "");
    shop.release(DAY, "frames-2", &["algebra>=3"], "");
    shop.release(DAY, "model-1", &[], "");
    shop.release(DAY, "model-2", &["algebra<2", "torch<2.4"], "");
    shop.sandbox.write("app/requirements.txt", "torch==2.1.2\nalgebra==1\nframes\nmodel\n");
    let planned = shop.planned(&[]);
    assert_eq!(["algebra", "frames", "model"].map(|name| planned[name].as_str()), ["3", "2", "2"]);
    let plan = shop.on_project(&["plan"]).ends_with(0);
    plan.says("for frames 2").says("algebra 3 does not meet the requirement of model 2 (<2)");
    plan.says("torch 2.8.0 does not meet the requirement of model 2 (<2.4)");
}

#[test]
fn a_package_that_needs_a_later_torch_goes_back_and_keeps_the_extras_that_it_asks_for() {
    let shop = Shop::for_project();
    shop.release(DAY, "helper-1", &[], "");
    let extra = "Provides-Extra: more\nRequires-Dist: helper; extra == 'more'\n";
    shop.publish_on(DAY, &shop.wheel("torch-2.8.0", extra, &[]));
    shop.release(DAY, "model-1", &["torch[more]>=2"], "");
    shop.release(DAY, "model-2", &["torch>=2.9"], "");
    shop.release(DAY, "torch-2.1.2", &[], "");
    shop.sandbox.write("app/requirements.txt", "torch==2.1.2\nmodel\n");
    let planned = shop.planned(&[]);
    assert_eq!(["torch", "model", "helper"].map(|name| planned[name].as_str()), ["2.8.0", "1", "1"]);
    shop.on_project(&["plan"]).ends_with(0).says("model stays at 1, since 2 needs torch>=2.9");
}

#[test]
fn a_limit_that_only_a_build_shows_is_named_after_the_installation() {
    let shop = Shop::for_project();
    shop.release(DAY, "hub-2", &[], "");
    shop.release(DAY, "hub-1", &[], "");
    shop.release(DAY, "model-1", &["hub<2"], "");
    shop.package("tool", "tool", r"Requires-Dist: hub<1\n", "");
    shop.commit("tool", DAY);
    let tool = shop.sandbox.path("tool");
    let lines = format!("pip install model git+file://{}\npip install hub==2", tool.display());
    shop.sandbox.write("app/README.md", format!("```sh\n{lines}\n```\n"));
    shop.sandbox.write("app/main.py", "import tool, model\n");
    shop.install(&["--as-of", "today"], 0).says("hub 2 does not meet the requirement of tool 1 (<1)");
}

#[test]
fn after_a_failed_proof_a_new_environment_stays_and_an_existing_one_is_put_back() {
    let shop = Shop::for_project();
    let lacks_library = "raise ImportError('libGL.so.1: cannot open shared object file: No such file or directory')";
    shop.release(DAY, "viewer-1", &[], lacks_library);
    shop.release(DAY, "other-1", &[], "");
    shop.sandbox.write("app/requirements.txt", "viewer\n");
    shop.sandbox.write("app/main.py", "import viewer\n");
    let report = shop.install(&["--json"], 1).json();
    assert_eq!((&report["status"], &report["project_proof"]["passed"]), (&"failed".into(), &false.into()));
    assert!(report["next_steps"][0].as_str().unwrap().contains("libgl1"));

    shop.sandbox.write("app/requirements.txt", "viewer\nother\n");
    let before = tree(&shop.prefix);
    shop.install(&[], 1).says("was put back").says("main.py does not load");
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn a_project_that_asks_for_nothing_is_no_success() {
    let shop = Shop::for_project();
    shop.sandbox.write("app/requirements.txt", "# none\n");
    shop.install(&[], 1).says("names no package");
    assert!(!shop.prefix.exists());
}

#[test]
fn a_package_that_conda_owns_stays_unless_the_project_states_its_version() {
    let shop = Shop::for_project();
    shop.release("2024-01-01", "tool-1", &[], "VALUE = 1");
    shop.release("2025-11-01", "tool-2", &[], "VALUE = 2");
    shop.release("2024-01-01", "model-1", &["tool"], "import tool");
    shop.sandbox.write("app/requirements.txt", "tool==2\n");
    shop.install(&["--as-of", DAY], 0);
    let site = shop.python("import site; print(site.getsitepackages()[0])");
    let installer = Path::new(&site).join("tool-2.dist-info/INSTALLER");
    std::fs::remove_file(&installer).unwrap();
    std::fs::write(&installer, "conda").unwrap();

    shop.sandbox.write("app/requirements.txt", "model\n");
    shop.install(&["--as-of", DAY], 0).says("tool 2 stays in place of 1");
    assert_eq!(shop.python("import model; print(model.tool.VALUE)"), "2");
    shop.sandbox.write("app/requirements.txt", "model\ntool<2\n");
    shop.install(&["--as-of", DAY], 1).says("belongs to conda");
}
