//! What PyTorch's index, other makers' pages and PyTorch's images hold.

use super::{assert_errors, assert_mended, assert_works, judge, linux, requirements};

const ABSENT: &str = "wheel-unavailable requirements.txt:2";

#[test]
fn a_tag_is_believed_only_where_that_build_exists() {
    let rows = [
        ("-i PYTORCH/cu129\ntorch==2.11.0", ""),
        ("-i PYTORCH/cu129\ntorch==2.11.0+cu129\ntorchvision==0.26.0+cu129", ""),
        ("-i PYTORCH/cu134\ntorch==2.15.0", ""),
        ("-i PYTORCH/cu115\ntorch==1.11.0+cu115\nnumpy<2", ""),
        ("-i PYTORCH/cu118\nxformers==0.0.23.post1+cu118\nnumpy<2", ""),
        ("-i PYTORCH/cu121\ntorch==2.6.0+cu121", ABSENT),
        ("-i PYTORCH/cu124\ntorch==2.8.0+cu124", ABSENT),
        ("-i PYTORCH/cu121\ntorchvision==0.21.0+cu121", ABSENT),
        ("-f PYTORCH/torch_stable.html\ntorch==1.8.0+cu102", ABSENT),
        ("-f PYTORCH/torch_stable.html\ntorch==1.7.1+cu110\ntorchvision==0.8.2+cu110\ntorchaudio==0.7.2", ""),
        ("-f PYTORCH/torch_stable.html\ntorch==1.9.0+cu111\ntorchvision==0.10.0+cu111\ntorchaudio==0.9.0", ""),
    ];
    let setting = linux("A100", "620");
    assert_errors("requirements.txt", &setting, &rows);
    let invented = requirements("-i PYTORCH/cu121\ntorch==2.6.0+cu121");
    assert_eq!(judge(&invented, &setting).summary, "there is no torch 2.6.0+cu121 for Linux on x86_64");
    assert_mended(&invented, &setting, ABSENT, "torch 2.6.0+cu124");
    assert_works(&requirements("-f PYTORCH/torch_stable.html\ntorch==1.4.0+cu100"), &linux("V100", "550"));
}

#[test]
fn the_page_of_all_builds_gives_amds_to_a_pin_without_a_tag() {
    let (files, setting) = (requirements("-f PYTORCH/torch_stable.html\ntorch==2.0.1"), linux("A100", "550"));
    assert!(judge(&files, &setting).summary.contains("AMD"));
    assert_mended(&files, &setting, "cpu-only-build requirements.txt:2", "torch 2.0.1+cu117");
}

#[test]
fn a_tagged_jaxlib_is_on_its_makers_page() {
    let (pins, setting) = ("jax==0.4.13\njaxlib==0.4.13+cuda11.cudnn86", linux("A100", "550"));
    assert!(judge(&requirements(pins), &setting).summary.ends_with("does not name its maker's own"));
    assert_works(&requirements(&format!("{pins}\n-f https://files.example/jax_cuda_releases.html")), &setting);
}

#[test]
fn a_triton_that_cannot_compile_for_the_gpu_does_not_stop_torch() {
    let pascal = linux("GTX 1080", "580");
    assert_works(&requirements("torch==2.5.1\ntriton==3.1.0"), &pascal);
    let too_new = requirements("torch==2.8.0\ntriton==3.4.0");
    assert_mended(&too_new, &pascal, "arch-unsupported requirements.txt:1", "torch 2.8.0+cu126");
}

#[test]
fn a_package_that_pins_torch_moves_with_it() {
    let (files, error) = (requirements("torch==2.0.1\ntorchdata==0.6.1"), "arch-unsupported requirements.txt:1");
    assert_mended(&files, &linux("RTX 5090", "580"), error, "torch 2.7.1+cu128, torchdata 0.7.1");
}

#[test]
fn pytorchs_image_has_its_own_python_and_moves_through_its_arguments() {
    let text = "ARG TORCH=\"1.6.0\"\nARG CUDA=\"10.1\"\nARG CUDNN=\"7\"\n\
        FROM pytorch/pytorch:${TORCH}-cuda${CUDA}-cudnn${CUDNN}-devel\nRUN pip install tqdm";
    let changes = "torch 2.7.1+cu128, torchvision 0.22.1+cu128, torchaudio 2.7.1+cu128, \
        image pytorch/pytorch:2.7.1-cuda12.8-cudnn9-devel";
    let mending =
        assert_mended(&[("Dockerfile", text)], &linux("RTX 5090", "580"), "arch-unsupported Dockerfile:4", changes);
    assert_eq!((mending.own_python, mending.selection.python.minor()), (7, 11));
    assert!(mending.edits.unwrap()[0].after.starts_with(b"ARG TORCH=\"2.7.1\"\nARG CUDA=\"12.8\"\nARG CUDNN=\"9\""));
}
