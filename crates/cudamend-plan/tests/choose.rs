//! The smallest move, with every companion, and the lines that make it.
#![cfg(test)]

use cudamend_core::install::Source;
use cudamend_core::shell::Shell;
use cudamend_core::{Arch, Capability, Os, Platform, Purpose};
use cudamend_plan::{
    Current, Hold, InstallTool, Program, Selection, TargetMachine, Wish, choose, commands, compilation,
};

const LINUX: Platform = Platform { os: Os::Linux, arch: Arch::X86_64 };

fn machine(gpu: u32, driver: &str) -> TargetMachine {
    let (driver, python) = (driver.parse().ok(), "3.11".parse().ok());
    TargetMachine { gpus: vec![Capability(gpu)], driver, python, ..TargetMachine::new(LINUX) }
}

/// `installed` is like "torch 2.5.1+cu124, torchvision 0.20.1+cu124".
fn near(installed: &str, machine: &TargetMachine) -> Selection {
    let wish = |(name, version)| Wish::held(name, Hold::Near(Current::new(version, None).unwrap())).unwrap();
    let wishes: Vec<_> = installed.split(", ").map(|text| wish(text.split_once(' ').unwrap())).collect();
    choose(&wishes, machine, Purpose::Run).unwrap()
}

fn changes(installed: &str, machine: &TargetMachine) -> String {
    near(installed, machine).changes().iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

const OF_2024: &str =
    "torch 2.5.1+cu124, torchvision 0.20.1+cu124, torchaudio 2.5.1+cu124, xformers 0.0.28.post3+cu121";
const OF_2026: &str = "torch 2.16.0+cu132, torchvision 0.29.2+cu132, torchaudio 2.11.1+cu132";

#[test]
fn a_new_gpu_moves_up_to_the_first_torch_with_code_for_it() {
    let expected = "torch==2.7.1+cu128 torchvision==0.22.1+cu128 torchaudio==2.7.1+cu128 xformers==0.0.31.post1";
    assert_eq!(changes(OF_2024, &machine(120, "580")), expected);
}

#[test]
fn without_pytorchs_index_the_nearest_on_the_usual_one_is_taken() {
    let machine = TargetMachine { users_index_only: true, ..machine(120, "580") };
    assert_eq!(changes(OF_2024, &machine), "torch==2.8.0 torchvision==0.23.0 torchaudio==2.8.0 xformers==0.0.32.post2");
}

#[test]
fn an_old_driver_gets_another_build_of_the_same_version() {
    let selection = near("torch 2.5.1+cu124, torchvision 0.20.1+cu124", &machine(80, "470"));
    assert!(!selection.changes_version());
    assert_eq!(selection.builds.iter().map(|build| build.pin()).collect::<Vec<_>>(), ["2.5.1+cu118", "0.20.1+cu118"]);
}

#[test]
fn an_old_gpu_moves_down_to_the_last_torch_with_code_for_it() {
    let expected = "torch==2.14.1+cu126 torchvision==0.29.1+cu126 torchaudio==2.11.0+cu126";
    assert_eq!(changes(OF_2026, &machine(61, "580")), expected);
}

#[test]
fn what_suits_stays() {
    assert_eq!(changes(OF_2024, &machine(80, "550")), "");
    assert_eq!(changes(OF_2026, &machine(120, "580")), "");
}

#[test]
fn an_old_glibc_rules_out_the_wheels_that_need_a_later_one() {
    let centos = TargetMachine { glibc: "2.17".parse().ok(), ..machine(80, "580") };
    let newest = choose(&[Wish::typed("torch").unwrap()], &centos, Purpose::Run).unwrap();
    assert_eq!(newest.builds[0].pin(), "2.6.0+cu124");
    let blackwell = TargetMachine { gpus: vec![Capability(120)], ..centos };
    let impasse = choose(&[Wish::typed("torch").unwrap()], &blackwell, Purpose::Run).unwrap_err();
    assert_eq!(impasse.changes[0], "use a system or container with glibc 2.28 or later");
}

#[test]
fn a_companion_is_chosen_for_the_torch_that_is_kept() {
    let torch = Wish::held("torch", Hold::Keep(Current::new("2.4.1+cu121", None).unwrap())).unwrap();
    let wishes = [torch, Wish::typed("torchvision").unwrap(), Wish::typed("mamba-ssm").unwrap()];
    let changes = choose(&wishes, &machine(80, "550"), Purpose::Run).unwrap().changes();
    // Later releases of mamba-ssm need a Triton that this torch does not pin.
    assert_eq!(
        changes.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["torchvision==0.19.1", "mamba-ssm==2.3.1"]
    );
}

#[test]
fn a_cpu_build_of_the_same_version_is_removed_first() {
    let selection = near("torch 2.5.1+cpu", &machine(80, "550"));
    let tool = InstallTool::new(Program::Pip, None, Shell::Posix);
    let lines = commands(&selection.installs(), &selection.to_remove_first(), &tool);
    assert_eq!(lines, ["python -m pip uninstall -y torch", "python -m pip install torch==2.5.1"]);
}

#[test]
fn condas_specification_names_the_cuda_build() {
    let sources = |selection: Selection| selection.conda_installs().into_iter().map(|install| install.source);
    let expected = |texts: [&str; 2]| texts.map(|text| Source::Conda(text.to_owned()));
    assert!(
        sources(near("torch 2.5.1+cpu", &machine(80, "550"))).eq(expected(["pytorch=2.5.*=cuda*", "cuda-version=12"]))
    );
    let for_blackwell = sources(near("torch 2.8.0+cpu", &machine(120, "580")));
    assert!(for_blackwell.eq(expected(["pytorch=2.8.*=cuda*", "cuda-version>=12.8,<13"])));
}

#[test]
fn flash_attn_gets_its_own_list_of_architectures() {
    let first = |name| compilation(name, &[Capability(86), Capability(89), Capability(120)]).variables.remove(0);
    assert_eq!(first("flash-attn"), ("FLASH_ATTN_CUDA_ARCHS".into(), "80;120".into()));
    assert_eq!(first("never-heard-of"), ("TORCH_CUDA_ARCH_LIST".into(), "8.6;8.9;12.0".into()));
}

#[test]
fn a_patch_that_is_newer_than_the_tables_is_taken_to_be_like_the_last() {
    let machine = TargetMachine { python: "3.13".parse().ok(), ..machine(80, "550") };
    assert_eq!(changes("jax 0.12.77", &machine), "jax==0.12.77 jaxlib==0.12.77 jax-cuda12-plugin==0.12.77");
}

#[test]
fn only_builds_that_exist_are_chosen() {
    let pins = |words: &[&str], machine: &TargetMachine| {
        let wishes: Vec<_> = words.iter().map(|word| Wish::typed(word).unwrap()).collect();
        let selection = choose(&wishes, machine, Purpose::Run).ok()?;
        Some(selection.builds.iter().map(|build| build.pin()).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(pins(&["torch"], &machine(120, "575")).unwrap(), "2.13.0+cu129");
    assert_eq!(pins(&["torch==2.5.1", "triton"], &machine(80, "550")).unwrap(), "2.5.1+cu124 3.1.0");
    assert_eq!(changes("torch 2.11.0+cu129", &machine(120, "575")), "");
    assert_eq!(changes("torch 2.15.0+cu134", &machine(120, "620")), "");
    assert!(pins(&["torch==2.8.0", "mamba-ssm==2.2.6.post3", "causal-conv1d==1.6.0"], &machine(120, "580")).is_some());

    let on = |os, arch, driver: &str| {
        let platform = Platform { os, arch };
        TargetMachine { gpus: vec![Capability(90)], driver: driver.parse().ok(), ..TargetMachine::new(platform) }
    };
    let with_xformers = pins(&["torch==2.5.1", "xformers"], &on(Os::Windows, Arch::X86_64, "537.13")).unwrap();
    assert!(with_xformers.starts_with("2.5.1+cu124"), "{with_xformers}");
    assert_eq!(pins(&["torch==2.9.1", "xformers"], &on(Os::Linux, Arch::Aarch64, "580")), None);
    let pascal = TargetMachine { gpus: vec![Capability(61)], ..on(Os::Windows, Arch::X86_64, "442.19") };
    assert_eq!(pins(&["torch==1.8.0"], &pascal).unwrap(), "1.8.0+cu101");
}

#[test]
fn a_newer_torch_is_not_replaced_by_an_older_one() {
    let held =
        |version, hold: fn(Current) -> Hold| Wish::held("torch", hold(Current::new(version, None).unwrap())).unwrap();
    for wish in [held("9.0.0+cpu", Hold::Replace), held("9.0.0+cu132", Hold::Near)] {
        assert!(choose(&[wish], &machine(80, "595"), Purpose::Run).unwrap_err().is_not_judged);
    }
    // A nightly build has no release to refresh.
    assert!(choose(&[held("9.0.0.dev1+cpu", Hold::Replace)], &machine(80, "595"), Purpose::Run).is_ok());
}

#[test]
fn an_add_on_is_compiled_only_for_code_that_runs_on_the_gpu() {
    let architectures = |gpu| compilation("flash-attn", &[Capability(gpu)]).variables.remove(0);
    assert_eq!([architectures(89).1, architectures(103).1], ["80", "100"]);
    let impasse = choose(&[Wish::typed("flash-attn").unwrap()], &machine(110, "595"), Purpose::Run).unwrap_err();
    assert!(impasse.summary.starts_with("flash-attn and an sm_110"), "{impasse:?}");
}
