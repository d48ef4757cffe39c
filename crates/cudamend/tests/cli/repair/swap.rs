//! Swaps of torch, really carried out and undone.

use super::stand_ins::{A100, Built, RTX_5090, Shop};
use crate::support::{Run, tree};

const SWAP: &[&str] = &["fix", "--yes", "--allow-version-change"];

/// torch 2.5.1 with its torchvision, and later releases of both on the two indexes.
pub fn shop() -> Shop {
    let shop = Shop::with_torch();
    for (root, torch, vision, sm) in [
        ("/simple", "2.5.1", "0.20.1", 80),
        ("/whl/cu128", "2.7.1+cu128", "0.22.1+cu128", 120),
        ("/simple", "2.8.0", "0.23.0", 120),
    ] {
        if sm == 120 {
            shop.publish(root, &shop.torch(torch, "12.8", sm));
        }
        let needs = format!("Requires-Dist: torch=={torch}\n");
        shop.publish(root, &shop.add_on(&format!("torchvision-{vision}"), &needs, &Built::against(torch, sm)));
    }
    shop.uv(&["install", "torchvision==0.20.1"]);
    shop
}

#[test]
fn a_new_gpu_gets_the_nearest_torch_with_its_companion_whatever_index_the_user_prefers() {
    let shop = shop();
    let before = tree(&shop.prefix);
    shop.cudamend(&["fix", "--yes"], RTX_5090).ends_with(1).says("--allow-version-change");
    shop.cudamend(SWAP, RTX_5090)
        .env("UV_INDEX", format!("{}/simple", shop.mirror.address))
        .ends_with(0)
        .says("Repaired");
    assert_eq!(shop.versions("torch, torchvision"), "2.7.1+cu128 0.22.1+cu128");
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn without_pytorchs_index_the_nearest_on_the_users_is_taken_and_no_password_shows() {
    let shop = shop();
    let mirror = shop.mirror.address.replace("//", "//ada:a-password@") + "/nothing";
    let report = shop.cudamend(SWAP, RTX_5090).env("CUDAMEND_PYTORCH_MIRROR", mirror).ends_with(0);
    assert!(!(report.says("out of reach").stdout.clone() + &report.stderr).contains("a-password"));
    assert_eq!(shop.versions("torch, torchvision"), "2.8.0 0.23.0");
}

#[test]
fn to_names_the_version() {
    let shop = shop();
    shop.cudamend(&["fix", "--to", "torch"], A100).ends_with(2).says("with a version");
    shop.cudamend(&["fix", "--to", "jax==0.6"], A100).ends_with(2).says("cudamend install");
    shop.cudamend(&["fix", "--yes", "--to", "torch==2.8"], RTX_5090).ends_with(0);
    assert_eq!(shop.versions("torch, torchvision"), "2.8.0 0.23.0");
}

#[test]
fn a_swap_that_would_take_what_another_package_needs_is_declined() {
    let shop = shop();
    let through_extra = "Provides-Extra: cuda\nRequires-Dist: nvidia-cuda-runtime-cu12<12.5; extra == 'cuda'\n";
    for (needs, refusal) in
        [("Requires-Dist: torch<2.6\n", "needs torch<2.6"), (through_extra, "needs nvidia-cuda-runtime-cu12<12.5")]
    {
        shop.uv(&["install", "--reinstall-package", "other", shop.wheel("other-1", needs, &[]).to_str().unwrap()]);
        let before = tree(&shop.prefix);
        shop.cudamend(SWAP, RTX_5090).ends_with(1).says("Nothing was changed").says(refusal);
        assert_eq!(tree(&shop.prefix), before);
    }
}

#[test]
fn a_swap_builds_an_add_on_again_from_where_it_came() {
    let shop = shop();
    shop.install_nvcc("12.8");
    shop.cudamend(&["install", "--yes", shop.source("kernels", "1.0").to_str().unwrap()], A100).ends_with(0);
    let before = tree(&shop.prefix);
    shop.cudamend(SWAP, RTX_5090).ends_with(0).says("kernels-1.0 for sm_120 only");
    assert_eq!(shop.versions("torch, kernels"), "2.7.1+cu128 1.0");
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn a_repair_whose_proof_fails_is_cured_by_the_loop_or_else_taken_back() {
    let shop = Shop::with_torch();
    let helper = |version, code: &str| {
        shop.publish(
            "/simple",
            &shop.wheel(&format!("helper-{version}"), "", &[("helper/__init__.py", code.as_bytes())]),
        )
    };
    helper(1, "if False:\n    def old(): ...");
    helper(3, "");
    shop.publish(
        "/simple",
        &shop.torch_needing("2.8.0", "12.8", 120, "Requires-Dist: helper\n", "from helper import old"),
    );
    let before = tree(&shop.prefix);
    shop.cudamend(SWAP, RTX_5090).ends_with(1).says("torch failed its proof").says("tried helper<=1: it did not cure");
    assert_eq!(tree(&shop.prefix), before);

    helper(2, "def old(): ...");
    shop.cudamend(SWAP, RTX_5090).ends_with(0).says("helper 2 in place of 3").says("Repaired");
    assert_eq!(shop.versions("torch, helper"), "2.8.0 2");
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn a_swap_restores_a_library_that_the_former_builds_wheel_had_overwritten() {
    const LIBRARY: &str = "nvidia/nccl/lib/libnccl.so.2";
    let shop = Shop::with_torch();
    let [_, right] = [(11, 9000), (12, 1)].map(|(major, size)| {
        let library = shop.compiled("libnccl.so.2", &format!("char filler[{size}] = {{1}};"), &[]);
        shop.publish("/simple", &shop.wheel(&format!("nvidia_nccl_cu{major}-2"), "", &[(LIBRARY, &library)]));
        library
    });
    shop.publish("/simple", &shop.torch_needing("2.6.0", "12.4", 80, "Requires-Dist: nvidia-nccl-cu11\n", ""));
    shop.publish("/simple", &shop.torch_needing("2.8.0", "12.8", 120, "Requires-Dist: nvidia-nccl-cu12\n", ""));
    shop.uv(&["install", "nvidia-nccl-cu12"]);
    shop.uv(&["install", "torch==2.6.0"]);
    let before = tree(&shop.prefix);
    shop.cudamend(SWAP, RTX_5090).ends_with(0);
    let file = tree(&shop.prefix).into_keys().find(|path| path.ends_with(LIBRARY)).unwrap();
    assert!(std::fs::read(shop.prefix.join(file)).unwrap() == right);
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}
