//! The lines that cure: for whose interpreter, installer and shell, and with which versions.

// Nothing here depends on the system, and under Wine it is slow.
#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

use cudamend_core::install::PyTorchIndex;
use cudamend_core::{Capability, CudaVersion, Os, Platform, Purpose, Version};
use cudamend_explain::{Advice, Given, explain_given};
use cudamend_plan::{Current, Hold, TargetMachine, Wish, choose};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NEW_GPU: &str = "RTX 5090 with CUDA capability sm_120 is not compatible with the current PyTorch installation.";
const NO_KERNEL: &str = "CUDA error: no kernel image is available for execution on the device";
const CPU_TORCH: &str = "AssertionError: Torch not compiled with CUDA enabled";
const OLD_NUMPY: &str = "RuntimeError: Numpy is not available";

fn ways_given(log: &str, given: &Given) -> Vec<Advice> {
    explain_given(log.as_bytes(), given).unwrap().findings.remove(0).ways
}

fn ways(log: &str) -> Vec<Advice> {
    ways_given(log, &Given::default())
}

fn lines(log: &str) -> Vec<String> {
    ways(log).remove(0).lines
}

fn frame(site: &str, error: &str) -> String {
    format!("  File \"{site}/torch/cuda/__init__.py\", line 7, in f\n{error}")
}

#[test]
fn the_line_is_for_the_interpreter_installer_and_shell_of_the_log() {
    let portable = r"D:\My Apps\python_embeded\Lib\site-packages";
    for (before, site, expected) in [
        ("", "/srv/venv/lib/python3.11/site-packages", "/srv/venv/bin/python -m pip install 'numpy<2'"),
        ("", "~/venv/lib/python3.11/site-packages", "~/'venv/bin/python' -m pip install 'numpy<2'"),
        ("", "/usr/local/lib/python3.10/dist-packages", "python3.10 -m pip install 'numpy<2'"),
        (
            "$ uv pip list",
            "/a/.venv/lib/python3.11/site-packages",
            "uv pip install --python /a/.venv/bin/python 'numpy<2'",
        ),
        ("$ uv run a.py", "/a/.venv/lib/python3.11/site-packages", "uv add 'numpy<2'"),
        ("$ poetry run a", "/a/.venv/lib/python3.11/site-packages", "poetry add 'numpy<2'"),
        (r"D:\>run", portable, r#""D:\My Apps\python_embeded\python.exe" -m pip install "numpy<2""#),
        (r"PS D:\> run", portable, r"& 'D:\My Apps\python_embeded\python.exe' -m pip install 'numpy<2'"),
    ] {
        assert_eq!(lines(&format!("{before}\n{}", frame(site, OLD_NUMPY))), [expected]);
    }
}

#[test]
fn a_new_gpu_gets_what_choose_gives_with_the_companions() {
    let log = format!("pytorch version: 2.5.1+cu124\n{}", frame("/v/lib/python3.12/site-packages", NEW_GPU));
    let machine = TargetMachine {
        gpus: vec![Capability(120)],
        python: Some(Version::new(&[3, 12])),
        ..TargetMachine::new(Platform { os: Os::Linux, arch: cudamend_core::Arch::X86_64 })
    };
    let wish = Wish::held("torch", Hold::Near(Current::new("2.5.1+cu124", None).unwrap())).unwrap();
    assert_eq!(choose(&[wish], &machine, Purpose::Run).unwrap().build("torch").unwrap().pin(), "2.7.1+cu128");
    let index = PyTorchIndex::current().url(CudaVersion::new(12, 8));
    let pins = "torch==2.7.1+cu128 torchvision==0.22.1+cu128 torchaudio==2.7.1+cu128";
    assert_eq!(lines(&log), [format!("/v/bin/python -m pip install {pins} --extra-index-url {index}")]);
}

#[test]
fn an_open_gpu_gets_both_cases_and_a_given_one_settles_it() {
    let open = ways(NO_KERNEL);
    assert!(open[0].text.contains("RTX 50") && open[0].lines[0].contains("+cu128"), "{open:?}");
    assert!(open[1].text.contains("GTX") && open[1].lines[0].contains("+cu126"), "{open:?}");
    let settled = ways_given(NO_KERNEL, &Given { gpu: Some(Capability(61)), driver: None });
    assert_eq!((settled.len(), &settled[0].lines), (1, &open[1].lines));
}

#[test]
fn the_version_that_is_there_is_kept_where_it_can_be() {
    for (log, expected) in [
        (format!("torch 2.4.1+cpu\nC:\\a>python a.py\n{CPU_TORCH}"), "torch==2.4.1+cu12"),
        (format!("PyTorch version: 2.8.0+cu128\nGeForce GTX 1080\n{NO_KERNEL}"), "torch==2.8.0+cu126"),
        (
            "torch 2.4.0+cu121\nRuntimeError: operator torchvision::nms does not exist".to_owned(),
            "torchvision==0.19.0+cu121",
        ),
        (
            "torch==2.9.1 is pinned\nThe NVIDIA driver on your system is too old (found version 11080)".to_owned(),
            "+cu118",
        ),
    ] {
        assert!(lines(&log).concat().contains(expected), "no {expected} in {:?}", lines(&log));
    }
}

#[test]
fn a_torch_that_has_the_gpu_is_not_blamed() {
    let first = ways(&format!("pytorch version: 2.8.0+cu128\nNVIDIA GeForce RTX 5090\n{NO_KERNEL}")).remove(0);
    assert!(first.text.contains("add-on") && !first.lines.concat().contains("torch=="), "{first:?}");
}

#[test]
fn the_innermost_package_of_the_traceback_gives_the_cure() {
    let site = "/v/lib/python3.11/site-packages";
    let through = |packages: [&str; 2]| {
        let frames = packages.map(|package| format!("  File \"{site}/{package}/a.py\", line 1, in f\n")).concat();
        lines(&format!("{frames}{NO_KERNEL}")).concat()
    };
    assert!(through(["torch/nn", "xformers/ops"]).contains("uninstall -y xformers"));
    assert!(through(["xformers/ops", "torch/nn"]).contains("torch=="));
}

#[test]
fn xformers_moves_with_torch_only_where_it_is_installed() {
    let names_it = |banner: &str| lines(&format!("{banner}\n{NEW_GPU}")).concat().contains("xformers");
    assert!(names_it("Using xformers attention"));
    assert!(!names_it("Xformers is not installed!"));
}

#[test]
fn an_application_s_folder_gives_its_interpreter() {
    for (file, python) in [
        (r"D:\stable-diffusion-webui\launch.py", r"D:\stable-diffusion-webui\venv\Scripts\python.exe"),
        (r"D:\sd.webui\webui\launch.py", r"D:\sd.webui\system\python\python.exe"),
    ] {
        let lines = lines(&format!("  File \"{file}\", line 1\n{CPU_TORCH}"));
        assert!(lines[0].starts_with(python), "{lines:?}");
    }
}

#[test]
fn an_old_cudnn_is_kept_out_of_the_environment() {
    let site = "/v/lib/python3.11/site-packages";
    let missing = |name: &str| lines(&format!("File \"{site}/a.py\"\n{name}: cannot open shared object file"));
    assert_eq!(missing("libcublas.so.12")[0], "/v/bin/python -m pip install nvidia-cublas-cu12");
    assert!(missing("libcublas.so.12")[1].contains(&format!("{site}/nvidia/cublas/lib")));
    assert!(missing("libcudnn.so.8")[0].contains("--target cuda-libs 'nvidia-cudnn-cu12==8.*'"));
}

#[test]
fn a_tag_that_was_never_built_is_not_asked_for_again() {
    for pin in ["torch==2.6.0+cu121", "torch==2.8.0+cu124", "torchvision==0.21.0+cu121"] {
        let all = ways(&format!("ERROR: No matching distribution found for {pin}"));
        assert!(!all[0].lines.is_empty() && all.iter().all(|way| !way.lines.concat().contains(pin)), "{all:?}");
    }
    assert!(lines("ERROR: No matching distribution found for torch==2.11.0+cu129")[0].ends_with("/cu129"));
}

#[test]
fn a_torch_or_a_gpu_that_is_newer_than_the_tables_gets_no_older_build() {
    for log in [
        "torch 9.0.0+cu190\nRuntimeError: operator torchvision::nms does not exist".to_owned(),
        format!("torch 2.16.0+cu132\n{}", NEW_GPU.replace("sm_120", "sm_190")),
    ] {
        let all = ways(&log);
        assert!(all[0].lines == ["cudamend refresh"] && all[0].notes[0].contains("is newer than"), "{all:?}");
        assert!(all.iter().all(|way| !way.text.contains("add-on") && !way.lines.concat().contains("==")), "{all:?}");
    }
}

#[test]
fn no_line_starts_a_build_that_is_bound_to_fail() {
    let mamba =
        |torch| lines(&format!("torch {torch}\nselective_scan_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEab"));
    assert!(mamba("2.13.0+cu130").concat().contains("--no-build-isolation mamba-ssm"));
    assert_eq!(mamba("2.14.0+cu130").last().unwrap(), "cudamend install mamba-ssm");
    let cluster = "torch 2.14.0+cu130\n/v/site-packages/torch_cluster/_version_cuda.so: undefined symbol: _ZN5torch3jit17parseSchemaOrNameERKSs";
    assert!(lines(cluster)[0].contains("--no-index"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_path_in_the_log_cannot_become_a_command(mark in r"[$`;&|<>%!^*?#{}\[\]]", is_windows in any::<bool>()) {
        let site = match is_windows {
            true => format!(r"C:\a{mark}reboot\venv\Lib\site-packages"),
            false => format!("/a{mark}reboot/lib/python3.11/site-packages"),
        };
        for error in [OLD_NUMPY, "libcublas.so.12: cannot open shared object file", "Ninja is required to load C++ extensions"] {
            let all: String = ways(&frame(&site, error)).iter().flat_map(|way| way.lines.clone()).collect();
            prop_assert!(!all.is_empty() && !all.contains(&format!("{mark}reboot")), "{}", all);
        }
    }
}
