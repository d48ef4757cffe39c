//! Projects on described machines: the first error with its line, the nearest set, and no error after the edit.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

mod indexes;
mod installers;
mod newer;

use cudamend_core::{Arch, Os, Platform, Purpose, gpus};
use cudamend_diagnosis::project::{Mending, Setting, assess, mend, open};
use cudamend_plan::TargetMachine;
use cudamend_project::Parts;

const PYTORCH: &str = "https://download.pytorch.org/whl";

fn machine(gpu: &str, driver: &str, os: Os) -> Setting {
    let gpu = gpus::named(gpu).unwrap();
    let machine = TargetMachine {
        gpus: Vec::from_iter(gpu.capability),
        driver: driver.parse().ok(),
        ..TargetMachine::new(Platform { os, arch: Arch::X86_64 })
    };
    Setting {
        machine,
        gpus: vec![gpu],
        is_described: true,
        toolkits: Vec::new(),
        purpose: Purpose::Run,
        resolving: Default::default(),
    }
}

fn linux(gpu: &str, driver: &str) -> Setting {
    machine(gpu, driver, Os::Linux)
}

fn windows(gpu: &str) -> Setting {
    machine(gpu, "581.57", Os::Windows)
}

/// With the versions that uv would give the open ranges.
fn resolved(mut setting: Setting, versions: &[(&str, &str)]) -> Setting {
    setting.resolving.versions = versions.iter().map(|(name, it)| (name.to_string(), it.parse().unwrap())).collect();
    setting
}

struct Outcome {
    /// The first error as `code file:line`, or nothing.
    error: String,
    summary: String,
    not_judged: Vec<String>,
    mending: Option<Mending>,
}

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), text.replace("PYTORCH", PYTORCH)).unwrap();
    }
    folder
}

fn judge(files: &[(&str, &str)], setting: &Setting) -> Outcome {
    judge_at(folder(files).path(), setting)
}

fn judge_at(path: &std::path::Path, setting: &Setting) -> Outcome {
    let project = open(path, &Parts::default(), setting).unwrap().project;
    let assessment = assess(&project, setting);
    let error = assessment.findings.iter().find(|finding| finding.is_error());
    let summary = error.map(|error| error.summary.clone()).unwrap_or_default();
    let error = error.map(|error| format!("{} {}", error.code, error.location.as_ref().unwrap())).unwrap_or_default();
    Outcome { error, summary, not_judged: assessment.not_judged, mending: mend(&project, setting).ok() }
}

#[track_caller]
fn assert_works(files: &[(&str, &str)], setting: &Setting) {
    let outcome = judge(files, setting);
    assert_eq!(outcome.error, "");
    assert_eq!(outcome.mending.unwrap().changes, []);
}

/// `changes` is each change as `name to`, joined by commas.
#[track_caller]
fn assert_mended(files: &[(&str, &str)], setting: &Setting, error: &str, changes: &str) -> Mending {
    let outcome = judge(files, setting);
    let mending = outcome.mending.unwrap();
    let made = mending.changes.iter().map(|change| format!("{} {}", change.name, change.to.as_deref().unwrap_or("-")));
    assert_eq!((outcome.error.as_str(), made.collect::<Vec<_>>().join(", ").as_str()), (error, changes));
    assert!(mending.edits.is_ok() && mending.remaining.is_empty(), "{:?} {:?}", mending.edits.err(), mending.remaining);
    mending
}

/// Each row is a file's text and its first error, or nothing.
#[track_caller]
fn assert_errors(file: &str, setting: &Setting, rows: &[(&str, &str)]) {
    let errors = rows.iter().map(|&(text, _)| (text, judge(&[(file, text)], setting).error));
    let wrong: Vec<_> = errors.zip(rows).filter(|((_, error), (_, expected))| error != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn requirements(text: &str) -> [(&'static str, &str); 1] {
    [("requirements.txt", text)]
}

#[test]
fn a_new_gpu_moves_torch_the_least_and_keeps_the_rest() {
    let files = requirements("numpy==1.26.4\ntorch==2.1.2\ntorchvision==0.16.2\ntqdm==4.66.1\n");
    let mut setting = linux("RTX 5090", "580.95.05");
    let error = "arch-unsupported requirements.txt:2";
    let mending = assert_mended(&files, &setting, error, "torch 2.7.1+cu128, torchvision 0.22.1+cu128");
    assert_eq!(mending.kept, ["numpy", "tqdm"]);
    assert!(mending.cautions.iter().any(|caution| caution.contains("weights_only")));
    setting.machine.users_index_only = true;
    assert_mended(&files, &setting, error, "torch 2.8.0+cu128, torchvision 0.23.0+cu128");
    assert_works(&files, &linux("RTX 4090", "550.54.15"));
}

#[test]
fn a_project_that_names_pytorchs_index_does_without_it_during_an_outage() {
    let mut setting = linux("A100", "550.54.15");
    setting.machine.users_index_only = true;
    for index in ["--find-links PYTORCH/torch_stable.html", "--extra-index-url PYTORCH/cu118"] {
        let text = format!("{index}\ntorch==2.1.2+cu118\nnumpy<2\n");
        let mending = judge(&requirements(&text), &setting).mending.unwrap();
        assert!(mending.remaining.is_empty(), "{:?}", mending.remaining);
        assert!(!mending.selection.build("torch").unwrap().is_on_own_index);
    }
}

#[test]
fn a_frozen_environment_loses_the_pins_that_torch_brings() {
    let files = requirements("nvidia-cudnn-cu12==8.9.2.26\nsympy==1.12\ntorch==2.1.2\ntriton==2.1.0\nnumpy==1.26.4\n");
    let changes = "torch 2.7.1+cu128, triton 3.3.1, sympy 1.13.3, nvidia-cudnn-cu12 -";
    assert_mended(&files, &linux("RTX 5090", "580"), "arch-unsupported requirements.txt:3", changes);
}

#[test]
fn each_installer_chooses_between_indexes_in_its_own_way() {
    let gpu = windows("RTX 4090");
    assert_works(&requirements("--extra-index-url PYTORCH/cu121\ntorch==2.5.1"), &gpu);
    // pip takes the highest version of all indexes, and uv stays with the first that has the package.
    let open_range = requirements("--extra-index-url PYTORCH/cu121\ntorch>=2.5,<2.8");
    assert_mended(
        &open_range,
        &resolved(gpu.clone(), &[("torch", "2.7.1")]),
        "cpu-only-build requirements.txt:2",
        "torch 2.7.1+cu126",
    );
    let uv = "[project]\ndependencies = ['torch>=2.5,<2.8']\n[[tool.uv.index]]\nurl = 'PYTORCH/cu121'";
    assert_works(&[("pyproject.toml", uv)], &gpu);
    let stale = uv.replace(">=2.5,<2.8", "==2.7.1");
    assert_mended(&[("pyproject.toml", &stale)], &gpu, "wheel-unavailable pyproject.toml:2", "torch 2.7.1+cu126");
    assert_mended(
        &requirements("torch==2.5.1+cu121"),
        &gpu,
        "wheel-unavailable requirements.txt:1",
        "torch 2.5.1+cu121",
    );
}

#[test]
fn an_open_range_drifts_and_a_lock_holds_it() {
    let setting = linux("A100", "550.54.15");
    let numpy_2 = resolved(setting.clone(), &[("numpy", "2.2.0")]);
    assert_mended(
        &requirements("torch==2.2.2\nnumpy>=1.21"),
        &numpy_2,
        "dependency-mismatch requirements.txt:2",
        "numpy >=1.21,<2",
    );
    assert_mended(
        &requirements("torch==2.2.2\ntimm==0.9.2"),
        &numpy_2,
        "dependency-mismatch requirements.txt:1",
        "numpy <2",
    );
    assert_works(&requirements("torch==2.2.2\nnumpy>=1.21\nscipy==1.11.4"), &setting);
    let brought = resolved(setting.clone(), &[("torch", "2.11.0")]);
    assert_eq!(judge(&requirements("accelerate==0.30.0"), &brought).error, "driver-too-old requirements.txt:1");
    let manifest = ("pyproject.toml", "[project]\nrequires-python = '>=3.10'\ndependencies = ['some-model']");
    let lock = "[[package]]\nname = 'some-model'\nversion = '1'\ndependencies = [{ name = 'torch' }]\n[[package]]\nname = 'torch'\nversion = '2.6.0'";
    assert_works(&[manifest, ("uv.lock", lock)], &setting);
    assert_mended(
        &[manifest, ("uv.lock", lock)],
        &linux("RTX 5090", "580"),
        "arch-unsupported uv.lock:7",
        "torch 2.7.1+cu128",
    );
}

#[test]
fn an_extra_that_chooses_the_build_is_taken() {
    let extra = |tag: &str| format!("[[tool.uv.index]]\nname = '{tag}'\nurl = 'PYTORCH/{tag}'\nexplicit = true\n");
    let text = "[project.optional-dependencies]\ncpu = ['torch==2.7.1']\ncu118 = ['torch==2.7.1']\ncu128 = ['torch==2.7.1']\n[tool.uv.sources]\n\
        torch = [{ index = 'cpu', extra = 'cpu' }, { index = 'cu118', extra = 'cu118' }, { index = 'cu128', extra = 'cu128' }]\n";
    let text = [text, &extra("cpu"), &extra("cu118"), &extra("cu128")].concat();
    for (gpu, pin) in [("GTX 1070", "2.7.1+cu118"), ("RTX 5090", "2.7.1+cu128")] {
        let mending = judge(&[("pyproject.toml", &text)], &windows(gpu)).mending.unwrap();
        assert_eq!((mending.pins["torch"].as_str(), mending.changes.len()), (pin, 0));
    }
}

#[test]
fn other_frameworks_get_their_libraries() {
    let setting = linux("A100", "550.54.15");
    let first_line = |code: &str| format!("{code} requirements.txt:1");
    assert_mended(&requirements("tensorflow==2.17.0"), &setting, &first_line("library-missing"), "tensorflow 2.17.0");
    assert_mended(&requirements("tensorflow==2.13.0"), &setting, &first_line("library-missing"), "toolkit 11.8");
    assert_mended(&requirements("jax==0.6.2"), &setting, &first_line("cpu-only-build"), "jax 0.6.2");
    let on_volta = assert_mended(
        &requirements("jax[cuda12]==0.6.2"),
        &resolved(linux("V100", "580"), &[("nvidia-cudnn-cu12", "9.13.1.26")]),
        &first_line("arch-unsupported"),
        "nvidia-cudnn-cu12 <9.11",
    );
    assert_eq!(on_volta.changes[0].reason, "later ones have dropped this GPU");
    // Beside torch, these are there for the CPU.
    assert_works(&requirements("torch==2.5.1\ntensorflow==2.17.0\njax\nnumba"), &setting);
}

#[test]
fn condas_torch_changes_its_build_in_place_or_moves_to_pip() {
    let text =
        "channels: [pytorch, defaults]\ndependencies:\n  - python=3.8\n  - pytorch=1.12.1\n  - cudatoolkit=10.2\n";
    let (files, error) = ([("environment.yml", text)], "arch-unsupported environment.yml:4");
    assert_works(&files, &linux("V100", "550"));
    assert_mended(&files, &linux("A100", "550"), error, "torch 1.12.1+cu116, cudatoolkit 11.6");
    assert_mended(&files, &linux("RTX 5090", "580"), error, "torch 2.7.1+cu128, cudatoolkit -, python 3.9");
    let unpinned = text.replace("=1.12.1", "");
    assert_eq!(
        judge(&[("environment.yml", &unpinned)], &resolved(linux("V100", "550"), &[("torch", "2.4.1")])).error,
        "cpu-only-build environment.yml:4"
    );
}

#[test]
fn an_image_must_suit_what_is_compiled_in_it() {
    let dockerfile = |image: &str, list: &str, torch: &str| {
        format!(
            "FROM nvidia/cuda:{image}-ubuntu22.04\nENV TORCH_CUDA_ARCH_LIST=\"{list}\"\nRUN pip install torch=={torch}\nRUN pip install ./ops\n"
        )
    };
    let mended = |text: String, gpu, error: &str, changes: &str| {
        let files = [("Dockerfile", text.as_str()), ("ops/setup.py", "CUDAExtension('ops')")];
        assert_mended(&files, &linux(gpu, "580"), error, changes);
    };
    let image = |tag: &str| format!("image nvidia/cuda:{tag}-devel-ubuntu22.04");
    mended(
        dockerfile("12.4.1-devel", "8.0;8.6", "2.5.1"),
        "H100",
        "arch-unsupported Dockerfile:2",
        "TORCH_CUDA_ARCH_LIST 8.0;8.6;9.0",
    );
    mended(dockerfile("11.8.0-devel", "8.0", "2.5.1"), "A100", "toolkit-mismatch Dockerfile:1", "torch 2.5.1+cu118");
    mended(dockerfile("12.4.1-runtime", "8.0", "2.5.1"), "A100", "nvcc-missing Dockerfile:4", &image("12.4.1"));
    let changes = format!("torch 2.7.1+cu128, TORCH_CUDA_ARCH_LIST 8.0;8.6;12.0, {}", image("12.8.1"));
    mended(dockerfile("12.4.1-devel", "8.0;8.6", "2.5.1"), "RTX 5090", "arch-unsupported Dockerfile:3", &changes);
}

#[test]
fn a_wheel_by_address_settles_torch_or_gives_way() {
    let text = "torch\nhttps://files.example/flash_attn-2.6.3+cu123torch2.4cxx11abiFALSE-cp311-cp311-linux_x86_64.whl";
    assert_mended(
        &requirements(text),
        &resolved(linux("A100", "595"), &[("torch", "2.11.0")]),
        "extension-mismatch requirements.txt:2",
        "torch 2.4.1+cu121",
    );
    let mending = judge(&requirements(text), &linux("RTX 5090", "595")).mending.unwrap();
    assert!(mending.changes.iter().any(|change| change.name == "flash-attn") && mending.remaining.is_empty());
}

#[test]
fn what_no_table_describes_is_named_and_not_blamed() {
    for text in
        ["torch==99.0", "--pre\n--index-url PYTORCH/nightly/cu128\ntorch", "torch @ git+https://git.example/torch"]
    {
        let outcome = judge(&requirements(text), &linux("RTX 5090", "580"));
        assert!(outcome.error.is_empty() && outcome.not_judged[0].contains("do not describe this torch"), "{text}");
    }
    let outcome = judge(&[("setup.py", "setup(install_requires=['torch==1.4'])")], &linux("RTX 5090", "580"));
    assert_eq!(outcome.error, "arch-unsupported setup.py:1");
}

#[test]
fn without_uv_only_a_pin_or_a_lock_makes_an_error() {
    let setting = linux("A100", "550.54.15");
    let overridden = "[project]\ndependencies = ['torch==2.5.1', 'sympy==1.13.3']\n[tool.uv]\noverride-dependencies = ['sympy==1.13.3']";
    assert_works(&[("pyproject.toml", overridden)], &setting);
    assert_works(&requirements("torch==2.2.2\nnumpy\nlangchain==0.1.0"), &setting);
    assert_eq!(judge(&requirements("torch"), &setting).error, "");
    assert!(judge(&requirements("ultralytics"), &setting).not_judged[0].contains("bring a GPU framework"));
    for stated in ["torch<2.5", "torchvision==0.16.2"] {
        assert_eq!(
            judge(&requirements(stated), &linux("RTX 5090", "580")).error,
            "arch-unsupported requirements.txt:1"
        );
    }
    assert_eq!(
        judge(&requirements("torch==2.5.1\nsympy==1.13.3"), &setting).error,
        "dependency-mismatch requirements.txt:2"
    );
}

#[test]
fn the_python_and_an_open_range_follow_the_date() {
    for (date, python, torch) in [("2021-06-30", "3.9", "1.9.0+cu102"), ("2022-09-16", "3.10", "1.12.1+cu102")] {
        let mut setting = linux("V100", "550.54.15");
        setting.resolving.as_of = format!("{date}T00:00Z").parse().ok();
        let mending = judge(&requirements("torch"), &setting).mending.unwrap();
        assert_eq!((mending.selection.python.to_string().as_str(), mending.pins["torch"].as_str()), (python, torch));
    }
}

#[test]
fn an_impasse_is_no_plan() {
    let outcome = judge(&requirements("torch==2.5.1\nflash-attn==2.7.4.post1"), &linux("T4", "550"));
    assert!(outcome.error == "arch-unsupported requirements.txt:2" && outcome.mending.is_none());
}

#[test]
fn a_framework_that_can_borrow_the_libraries_of_the_new_torch_is_left_alone() {
    let files = [("requirements.txt", "torch==2.8.0\nonnxruntime-gpu==1.22.0\n")];
    let changes = judge(&files, &windows("RTX 4090")).mending.unwrap().changes;
    assert_eq!(changes.iter().map(|change| &change.name).collect::<Vec<_>>(), ["torch"]);
}

#[test]
fn with_no_python_known_a_pin_is_not_excused_by_a_marker_for_the_very_newest() {
    let files = [("requirements.txt", "torch==2.6.0; python_version < '3.14'\ntorch>=2.9; python_version >= '3.14'\n")];
    assert_eq!(judge(&files, &linux("RTX 5090", "580.95.05")).error, "arch-unsupported requirements.txt:1");
}
