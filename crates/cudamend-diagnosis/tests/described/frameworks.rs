//! Each framework's own search on Linux. The files stand in for the frameworks': they hold only what is read of them.

use cudamend_core::{Arch, Code, Purpose, Severity};

use crate::machine::{Machine, SITE, fatbin};

const SYSTEM: &str = "/usr/lib/x86_64-linux-gnu";
const CUDA_12: [&str; 9] = [
    "libcublas.so.12",
    "libcublasLt.so.12",
    "libcufft.so.11",
    "libcurand.so.10",
    "libcusolver.so.11",
    "libcusparse.so.12",
    "libcupti.so.12",
    "libnvJitLink.so.12",
    "libcudart.so.12",
];
const CUDNN: [&str; 5] =
    ["libcudnn.so.9", "libcudnn_graph.so.9", "libcudnn_ops.so.9", "libcudnn_cnn.so.9", "libcudnn_adv.so.9"];

fn banner(release: &str) -> String {
    format!("const char banner[] = \"Cuda compilation tools, release {release}, V\";")
}

/// A machine with one framework in the place of torch, and CUDA 12's libraries in the system's folder.
fn instead_of_torch(gpus: &[&str]) -> Machine {
    let mut machine = Machine::with_torch(Arch::X86_64, &[80]);
    machine.install_driver("575.57.08", gpus);
    for folder in ["torch", "torch-2.5.1.dist-info", "nvidia", "nvidia_cuda_runtime_cu12-12.4.127.dist-info"] {
        machine.remove(&format!("{SITE}/{folder}"));
    }
    CUDA_12.iter().for_each(|name| machine.library(&format!("{SYSTEM}/{name}"), "", &[]));
    machine
}

#[test]
fn torch_falls_back_on_loading_its_wheels_by_path() {
    let machine = Machine::healthy();
    let cublas = machine.wheel("nvidia_cublas_cu12-12.4.5.8", "cublas", &["libcublas.so.12"], "");
    machine.library_with(&format!("{SITE}/torch/lib/libtorch_global_deps.so"), "", &[&cublas], "-O1");
    machine.write(&format!("{SITE}/torch/__init__.py"), "CDLL('libtorch_global_deps.so')\n");
    machine.fails_with(Code::LibraryMissing, &["libcublas.so.12", "not where it looks"]);
    let preloading = "CDLL('libtorch_global_deps.so')\nlibs = {\n'cublas': 'libcublas.so.*[0-9]',\n}\n";
    machine.write(&format!("{SITE}/torch/__init__.py"), preloading);
    machine.is_sound();
}

#[test]
fn a_known_bad_pair_is_an_error() {
    let machine = Machine::healthy();
    std::fs::rename(
        machine.path(&format!("{SITE}/torch-2.5.1.dist-info")),
        machine.path(&format!("{SITE}/torch-2.2.2.dist-info")),
    )
    .unwrap();
    machine.package("numpy-2.1.0", &[], "");
    machine.fails_with(Code::DependencyMismatch, &["NumPy 1", "installs numpy<2"]);
}

#[test]
fn older_triton_needs_the_drivers_unversioned_name_and_every_triton_a_c_compiler() {
    let mut machine = Machine::healthy();
    let install = |machine: &Machine, library: &str| {
        let driver = format!("libraries = ['{library}']\n");
        machine.sources(
            "triton-3.1.0",
            &[("triton/__init__.py", "x"), ("triton/backends/nvidia/driver.py", &driver)],
            "",
        );
    };
    install(&machine, "libcuda.so.1");
    machine.has(Severity::Warning, Code::LibcudaLinkMissing, &["TRITON_LIBCUDA_PATH"]);
    machine.set("LD_LIBRARY_PATH", SYSTEM);
    machine.purpose = Purpose::Compile;
    machine.fails_with(Code::BuildToolMissing, &["no C compiler"]);
    machine.gcc(12);
    machine.is_sound();
    install(&machine, "cuda");
    machine.fails_with(Code::LibcudaLinkMissing, &["libcuda.so to link with", "to LIBRARY_PATH"]);
    std::os::unix::fs::symlink("libcuda.so.1", machine.path(&format!("{SYSTEM}/libcuda.so"))).unwrap();
    machine.is_sound();
}

#[test]
fn bitsandbytes_needs_a_library_for_torchs_cuda() {
    let machine = Machine::healthy();
    machine.sources("bitsandbytes-0.43.0", &[("bitsandbytes/__init__.py", "x")], "");
    machine.library(&format!("{SITE}/bitsandbytes/libbitsandbytes_cuda121.so"), &fatbin(&[80]), &[]);
    machine.fails_with(Code::CpuOnlyBuild, &["only for 12.1"]);
    machine.library(&format!("{SITE}/bitsandbytes/libbitsandbytes_cuda124.so"), &fatbin(&[80]), &[]);
    machine.is_sound();
}

#[test]
fn a_cpu_build_that_others_bring_along_gets_no_word_beside_a_gpu_framework() {
    let machine = Machine::healthy();
    machine.sources("onnxruntime-1.20.0", &[("onnxruntime/__init__.py", "x")], "");
    machine.sources("llama_cpp_python-0.3.0", &[("llama_cpp/__init__.py", "x")], "");
    machine.is_sound();
    let alone = instead_of_torch(&["A100"]);
    alone.sources("llama_cpp_python-0.3.0", &[("llama_cpp/__init__.py", "x")], "");
    alone.fails_with(Code::CpuOnlyBuild, &["GGML_CUDA"]);
}

#[test]
fn jax_needs_its_plugin_and_on_several_gpus_a_cudnn_that_suits_its_cublas() {
    let mut machine = instead_of_torch(&["A100", "A100"]);
    machine.sources("jax-0.7.0", &[("jax/__init__.py", "x")], "");
    machine.fails_with(Code::CpuOnlyBuild, &["no jax-cuda plugin"]);

    machine.write(&format!("{SITE}/jax_plugins/xla_cuda12/__init__.py"), "_load_nvidia_libraries()");
    machine.library(&format!("{SITE}/jax_plugins/xla_cuda12/xla_cuda_plugin.so"), "", &[]);
    machine.wheel("nvidia_cublas_cu12-12.9.1.4", "cublas", &CUDA_12[..2], "");
    machine.wheel("nvidia_cudnn_cu12-9.8.0.87", "cudnn", &CUDNN, "");
    machine.set("LD_LIBRARY_PATH", &format!("{SITE}/nvidia/cudnn/lib"));
    machine.library(&format!("{SITE}/nvidia/cuda_nvcc/bin/ptxas"), &banner("12.9"), &[]);
    machine.write(&format!("{SITE}/nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"), "");
    assert!(machine.fails_with(Code::CudnnMismatch, &["several GPUs", "9.10.1"]).remedy.automatic);
    machine.driver.as_mut().unwrap().visible.pop();
    machine.is_sound();
    machine.remove(&format!("{SITE}/nvidia/cuda_nvcc/nvvm"));
    machine.fails_with(Code::NvvmMissing, &["libdevice"]);
}

fn with_tensorflow(version: &str, gpu: &str) -> Machine {
    let mut machine = instead_of_torch(&[gpu]);
    let info = "('cuda_version', '12.2'), ('cudnn_version', '7'), ('is_cuda_build', True)";
    let config = "#define TF_CUDNN_VERSION \"7\"\n";
    let files = [
        ("tensorflow/__init__.py", "x"),
        ("tensorflow/python/platform/build_info.py", info),
        ("tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h", config),
    ];
    machine.sources(&format!("tensorflow-{version}"), &files, "");
    machine.library(&format!("{SYSTEM}/libcudnn.so.7"), "", &[]);
    machine.library("/opt/cuda/bin/ptxas", &banner("12.4"), &[]);
    machine.write("/opt/cuda/nvvm/libdevice/libdevice.10.bc", "");
    machine.purpose = Purpose::Compile;
    machine
}

#[test]
fn tensorflow_looks_in_opt_cuda_only_from_2_19() {
    with_tensorflow("2.18.0", "A100").fails_with(Code::NvvmMissing, &["/opt/cuda in XLA_FLAGS"]);
    let machine = with_tensorflow("2.19.0", "A100");
    machine.is_sound();
    machine.remove(&format!("{SYSTEM}/libcufft.so.11"));
    machine.fails_with(Code::LibraryMissing, &["cannot use the GPU", "libcufft.so.11"]);
}

#[test]
fn up_to_tensorflow_2_15_no_flag_displaces_the_ptxas_on_path() {
    let with_two = |version| {
        let mut machine = with_tensorflow(version, "V100");
        machine.library("/usr/bin/ptxas", &banner("13.0"), &[]);
        machine.set("XLA_FLAGS", "--xla_gpu_cuda_data_dir=/opt/cuda");
        machine
    };
    with_two("2.16.1").is_sound();
    with_two("2.15.0").fails_with(Code::CompilerArchUnsupported, &["bin to PATH"]);
}

fn with_cupy(version: &str) -> Machine {
    let machine = instead_of_torch(&["A100"]);
    let files = [("cupy/__init__.py", "x"), ("cupy/.data/_wheel.json", r#"{"cuda": "12.x"}"#)];
    machine.sources(&format!("cupy_cuda12x-{version}"), &files, "");
    machine.toolkit("/opt/cuda-12.4", "12.4");
    machine.library(&format!("{SYSTEM}/libnvrtc.so.12"), "", &[]);
    let nvrtc = machine.path(&format!("{SYSTEM}/libnvrtc.so.12"));
    std::fs::rename(&nvrtc, nvrtc.with_extension("12.4.127")).unwrap();
    std::os::unix::fs::symlink("libnvrtc.so.12.4.127", nvrtc).unwrap();
    machine.library(&format!("{SYSTEM}/libnvrtc-builtins.so.12.4"), "", &[]);
    machine
}

#[test]
fn cupy_needs_the_runtimes_headers_where_its_release_looks() {
    for (version, reads_cuda_home) in [("13.6.0", false), ("14.3.0", true)] {
        let mut machine = with_cupy(version);
        machine.fails_with(Code::HeadersMissing, &["CUDA_PATH=/opt/cuda-12.4", "nvidia-cuda-runtime-cu12==12.4.*"]);
        machine.set("CUDA_HOME", "/opt/cuda-12.4");
        assert_eq!(machine.findings().is_empty(), reads_cuda_home);
        machine.set("CUDA_PATH", "/opt/cuda-12.4");
        machine.is_sound();
    }
}

#[test]
fn a_missing_nvrtc_is_fetched_for_the_release_of_the_parts_beside_it() {
    let machine = instead_of_torch(&["A100"]);
    let files = [("cupy/__init__.py", "x"), ("cupy/.data/_wheel.json", r#"{"cuda": "12.x"}"#)];
    machine.sources("cupy_cuda12x-14.3.0", &files, "");
    machine.wheel("nvidia_cuda_runtime_cu12-12.9.79", "cuda_runtime", &["libcudart.so.12"], "");
    machine.write(&format!("{SITE}/nvidia/cuda_runtime/include/cuda_runtime.h"), "");
    machine.fails_with(Code::LibraryMissing, &["of CUDA 12.9"]);
}

#[test]
fn a_cut_off_library_is_one_error_for_all_who_load_it() {
    let mut machine = Machine::healthy();
    let cublas = machine.wheel("nvidia_cublas_cu12-12.4.5.8", "cublas", &CUDA_12[..2], "");
    machine.library(&format!("{SITE}/torch/_C.abi3.so"), "", &[&cublas]);
    machine.sources(
        "cupy_cuda12x-14.3.0",
        &[("cupy/__init__.py", "x"), ("cupy/.data/_wheel.json", r#"{"cuda": "12.x"}"#)],
        "",
    );
    machine.write(&format!("{SITE}/nvidia/cuda_runtime/include/cuda_runtime.h"), "");
    CUDA_12[2..8]
        .iter()
        .chain(&["libnvrtc.so.12"])
        .for_each(|name| machine.library(&format!("/opt/lib/{name}"), "", &[]));
    machine.set("LD_LIBRARY_PATH", "/opt/lib");
    machine.is_sound();
    machine.write(&cublas, &std::fs::read(machine.path(&cublas)).unwrap()[..700]);
    machine.fails_with(Code::FileCorrupt, &["`import torch` will fail", "cupy 14.3.0 cannot use the GPU"]);
}

#[test]
fn numba_cuda_takes_the_runtime_from_the_loader_and_its_ptx_must_suit_the_driver() {
    let mut machine = instead_of_torch(&["A100"]);
    machine.sources("numba-0.62.0", &[("numba/__init__.py", "x")], "");
    machine.sources("numba_cuda-0.30.4", &[("_numba_cuda_redirector.pth", "")], "");
    machine.library(&format!("{SYSTEM}/libnvrtc.so.12"), "", &[]);
    machine.library(&format!("{SITE}/nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so.4"), &banner("12.9"), &[]);
    machine.write(&format!("{SITE}/nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"), "");
    machine.library("/opt/cuda/stubs/libcuda.so", "", &[]);
    machine.set("NUMBA_CUDA_DRIVER", "/opt/cuda/stubs/libcuda.so");
    machine.is_sound();
    machine.driver.as_mut().unwrap().version = "550.54.15".parse().ok();
    machine.fails_with(Code::PtxTooNew, &["NVVM of CUDA 12.9"]);
}
