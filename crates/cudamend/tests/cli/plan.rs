//! `cudamend plan`, with its lines pasted into a real shell.

use std::path::Path;

use serde_json::Value;

use crate::support::{CUDAMEND, Output, Run, Sandbox, tree};

fn plan(sandbox: &Sandbox, status: i32, words: &str) -> Output {
    sandbox.cudamend(&["plan"]).args(words.split(' ')).ends_with(status)
}

/// "torch 2.5, CUDA 12.4, …"
fn chosen(words: &str) -> String {
    let document = plan(&Sandbox::new(), 0, &format!("{words} --json --format conda")).json();
    let title =
        |choice: &Value| format!("{} {}", choice["name"].as_str().unwrap(), choice["version"].as_str().unwrap());
    let titles = document["choices"].as_array().unwrap().iter().map(|choice| title(choice).trim_end().to_owned());
    titles.collect::<Vec<_>>().join(", ")
}

fn paste(sandbox: &Sandbox, lines: &str) -> Output {
    let path = format!("{}:{}", Path::new(CUDAMEND).parent().unwrap().display(), std::env::var("PATH").unwrap());
    sandbox.command("sh").args(["-e", "-c", lines]).env("PATH", path).ends_with(0)
}

#[test]
fn the_choice_suits_the_gpu_and_the_driver_at_once() {
    for (request, expected) in [
        (
            "tensorflow==2.5 --gpu RTX4090 --driver 551.61 --os Windows",
            "tensorflow 2.5, CUDA 11.8, cuDNN 8.1+, Python 3.9",
        ),
        ("tensorflow --gpu RTX4090 --driver 551.61 --os windows", "tensorflow 2.10, CUDA 11.8"),
        // This driver reports CUDA 13, whose libraries have no code for this GPU.
        ("torch --gpu GTX1070 --driver 580.65.06", "torch 2.14, CUDA 12.6"),
        ("torch --gpu K80 --driver 470.82.01", "torch 2.5, CUDA 11.8"),
        ("PyTorch=2.7 --gpu RTX5090 --driver 570.26", "torch 2.7, CUDA 12.8"),
        ("torch==2.5.1+cu118 --gpu A100 --driver 580 --python-version python3.10", "CUDA 11.8, cuDNN 9, Python 3.10"),
        ("torchvision==0.20.1 --gpu A100 --driver 580", "torch 2.5, torchvision, CUDA 12.4"),
        ("numba --gpu GTX1070 --driver 410.48", "numba 0.55, CUDA 10.0"),
        ("vllm --gpu A100 --driver 570.26", "torch 2.10, vllm, CUDA 12.8"),
        ("vllm==0.8.5 --gpu A100 --driver 580", "torch 2.6, vllm, CUDA 12.4"),
        ("torch==2.5 jax --gpu A100 --driver 550", "torch 2.5, jax 0.5, CUDA 12.4"),
        ("onnxruntime --gpu V100 --driver 580", "onnxruntime 1.26, CUDA 12.x"),
    ] {
        let chosen = chosen(&format!("{request} --arch x86_64"));
        assert!(chosen.contains(expected), "{request}: {chosen}");
    }
}

#[test]
fn with_no_plan_the_clash_and_the_smallest_change_are_named() {
    for (request, clash, change) in [
        ("torch==2.16 --gpu GTX1070", "torch==2.16 and an sm_61 GPU (Pascal)", "use torch 2.14 with CUDA 12.6"),
        ("jax --os windows", "Windows and jax", "use WSL2"),
        ("jax --gpu A100 --driver 470", "driver 470 and jax", "upgrade the driver to 525.60.13"),
        ("torch --gpu GTX1070 --driver 590", "driver 590 and an sm_61", "go back to a driver of branch 580"),
        ("jax numba --gpu A100 --driver 550", "cannot all be had", "upgrade the driver to 555"),
        ("flash-attn --gpu T4", "flash-attn and an sm_75", "leave out flash-attn"),
        ("torch==0.4", "matches torch==0.4", "use torch"),
        ("torch==2.6.0+cu121", "matches torch==2.6.0+cu121", "use torch 2.6"),
        ("vllm --gpu GTX1070", "vllm and an sm_61", "leave out vllm"),
        ("torch --for compile --gpu GTX1070", "torch.compile, torch and an sm_61", "plan for running only"),
        ("tensorflow==2.5 --python-version 3.12", "Python 3.12 and tensorflow==2.5", "use Python 3.9"),
    ] {
        let refused = plan(&Sandbox::new(), 1, &format!("{request} --arch x86_64 --format pip"));
        assert_eq!(refused.says(clash).says(&format!("fix      {change}")).stdout, "");
    }
}

#[test]
fn what_is_newer_than_the_tables_is_left_to_the_installer() {
    for (request, line) in [
        ("torch==9.0 torchvision", "python 'torch==9.0.*' torchvision\n"),
        ("torch==9.0.0+cu190 torchvision", "python torch==9.0.0 torchvision --index file:"),
        ("torch torchvision==0.99.0", "python torch torchvision==0.99.0\n"),
        ("torch==9.0.0 flash-attn", "cudamend install --yes flash-attn "),
        ("jax==9.0.0 --driver 550", "'jax[cuda12]==9.0.0'"),
        ("torch --gpu sm_190", "python torch\n"),
        ("torch --python-version 3.30", "uv venv --python 3.30"),
    ] {
        let lines = plan(&Sandbox::new(), 0, &format!("{request} --arch x86_64 --format uv --offline"));
        lines.says(line).says("not judged").says("cudamend refresh");
    }
}

/// The Dockerfile's own lines, with the real g++, on a header that refuses older standards as torch's do.
#[test]
fn a_dockerfile_compiles_with_the_standard_that_its_torch_needs() {
    let sandbox = Sandbox::new();
    let file = |torch| plan(&sandbox, 0, &format!("{torch} flash-attn --gpu H100 --arch x86_64 --format dockerfile"));
    assert!(!file("torch==2.13").stdout.contains("c++20"));
    let text =
        file("torch").says(r#"ENV NVCC_APPEND_FLAGS="-std=c++20 -static-global-template-stub=false""#).stdout.clone();
    let own = text.lines().filter(|line| line.contains("/opt/g++"));
    let script: String =
        own.map(|line| line.replace("RUN ", "").replace("ENV ", "").replace("/opt/", "./") + "\n").collect();
    sandbox.write("api.cpp", "#if __cplusplus < 202002L\n#error too old\n#endif\n");
    paste(&sandbox, &format!("{script}$CXX -c api.cpp -std=c++17"));
}

#[test]
fn a_gpu_that_only_ptx_serves_is_told_of() {
    let said = |gpu| plan(&Sandbox::new(), 0, &format!("tensorflow==2.22 --arch x86_64 --gpu {gpu}")).stdout;
    assert!(said("RTX5090").contains("only PTX for sm_120") && !said("A100").contains("PTX"));
}

#[test]
fn pytorchs_builds_for_arm_servers_are_not_offered_to_a_jetson_that_they_lack() {
    plan(&Sandbox::new(), 1, "torch --arch arm64 --gpu Orin --driver 540").says("sm_87");
    assert!(chosen("torch --arch arm64 --gpu Orin --driver 595").contains("CUDA 13.2"));
    assert!(chosen("torch --arch arm64 --gpu GH200 --driver 540").contains("CUDA 12.6"));
}

#[test]
fn a_request_that_cannot_be_read_is_an_error() {
    let sandbox = Sandbox::new();
    plan(&sandbox, 2, "transformers").says("name the framework too");
    plan(&sandbox, 2, "torch numpy;reboot").says("`numpy;reboot` is not a package name");
    plan(&sandbox, 2, "torch --python-version 2.7").says("a version of Python 3");
    plan(&sandbox, 2, "torch --ngc --format pip").says("only with --format dockerfile");
}

#[test]
fn the_lines_make_a_new_environment_that_passes_check() {
    let sandbox = Sandbox::new();
    sandbox.write(".venv/precious", "mine");
    let before = tree(&sandbox.path(".venv"));
    let machine = ["--gpu", "GTX 1070 '$(touch x)'", "--driver", "550.54.15"];
    let lines = sandbox.cudamend(&["plan", "numba", "--format", "uv"]).args(machine).ends_with(0);
    lines.says("The built-in knowledge is from 20");

    paste(&sandbox, &lines.stdout).says("+ nvidia-cuda-nvcc-cu12==12.4.").says("No error found.");
    assert_eq!((tree(&sandbox.path(".venv")), sandbox.path("x").exists()), (before, false));
}

/// The interpreters are only read, so empty files with a standard library's landmark stand in for them.
#[test]
fn another_python_on_path_is_used_when_the_usual_one_does_not_suit() {
    let sandbox = Sandbox::new();
    let add = |program: &str, series: &str| {
        sandbox.write(format!("usr/bin/{program}"), "\x7fELF");
        sandbox.write(format!("usr/lib/python{series}/os.py"), "");
    };
    let plan = || {
        let mut command = sandbox.cudamend(&["plan", "jax==0.12", "--format", "pip"]);
        command.env("PATH", sandbox.path("usr/bin")).ends_with(0)
    };
    add("python3.9", "3.9");
    std::os::unix::fs::symlink("python3.9", sandbox.path("usr/bin/python3")).unwrap();
    plan().says("python3.15 -m venv").says("not on PATH");
    add("python3.12", "3.12");
    plan().says("python3.12 -m venv").says("already on this machine");
}

/// PyTorch's index is a stand-in here: a folder with its layout, and an empty wheel.
#[test]
fn a_build_from_pytorchs_index_is_not_replaced_by_the_next_line() {
    let sandbox = Sandbox::new();
    let (info, wheel) = ("torch-2.14.1+cu126.dist-info", "torch-2.14.1+cu126-py3-none-any.whl");
    sandbox.write(format!("{info}/METADATA"), "Metadata-Version: 2.1\nName: torch\nVersion: 2.14.1+cu126\n");
    sandbox.write(format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    sandbox.write(format!("{info}/RECORD"), "");
    let page = sandbox.write("empty-mirror/cu126/torch/index.html", format!("<a href=\"{wheel}\">{wheel}</a>"));
    sandbox.command("python3").args(["-m", "zipfile", "-c"]).arg(page.with_file_name(wheel)).arg(info).ends_with(0);

    let lines = plan(&sandbox, 0, "torch six --gpu GTX1070 --driver 580 --arch x86_64 --format uv").stdout;
    let (installs, _check) = lines.split_once("cudamend check").unwrap();
    paste(&sandbox, &format!("{installs}uv pip freeze")).says("torch==2.14.1+cu126\n").says("six==");
    assert!(
        sandbox.path(".venv/lib").read_dir().unwrap().any(|lib| lib
            .unwrap()
            .path()
            .join("site-packages")
            .join(info)
            .is_dir())
    );
}

#[test]
fn a_dockerfile_has_the_smallest_base_that_is_enough() {
    let sandbox = Sandbox::new();
    for (request, base, driver) in [
        ("torch==2.5 --gpu A100 --driver 560", "nvidia/cuda:12.4.1-base-ubuntu22.04", "550.54.14"),
        ("torch==2.5 --gpu A100 --driver 535", "nvidia/cuda:12.4.1-base-ubuntu22.04", "525.60.13"),
        ("torch==2.5 --gpu A100 --driver 561 --os windows", "nvidia/cuda:12.4.1-base-ubuntu22.04", "551.61"),
        (
            "torch==2.5 flash-attn --gpu A100 --driver 560 --ngc",
            "nvcr.io/nvidia/cuda:12.4.1-devel-ubuntu22.04",
            "550.54.14",
        ),
        ("tensorflow==2.5 --gpu A100 --driver 560", "nvidia/cuda:11.8.0-cudnn8-runtime-ubuntu22.04", "520.61.05"),
    ] {
        let file = plan(&sandbox, 0, &format!("{request} --arch x86_64 --format dockerfile"));
        file.says(&format!("\nFROM {base}\n")).says(&format!("driver {driver} or later")).says("--gpus all");
        assert_eq!(file.stdout.contains("NVIDIA_DISABLE_REQUIRE"), request.ends_with("535"), "{request}");
    }
}
