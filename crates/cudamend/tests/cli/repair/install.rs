//! `install`, and `fix` and `verify` for add-ons.

use super::stand_ins::{A100, Built, NEW_ABI, Shop};
use crate::support::{Run, tree};

fn fitting() -> Built {
    Built::against("2.5.1", 80)
}

fn install(shop: &Shop, package: impl AsRef<std::ffi::OsStr>) -> std::process::Command {
    let mut command = shop.cudamend(&["install", "--yes"], A100);
    command.arg(package);
    command
}

#[test]
fn a_wrong_wheel_of_each_kind_is_refused_before_anything_changes() {
    let shop = Shop::with_torch();
    let before = tree(&shop.prefix);
    for (built, reason) in [
        (Built::against("2.8.0", 80), "for another PyTorch"),
        (Built { symbol: NEW_ABI.to_owned(), ..fitting() }, "the other C++ ABI"),
        (Built { cuda: 11, ..fitting() }, "built for CUDA 11"),
        (Built { sm: Some(90), ..fitting() }, "no code for the A100"),
        (Built { sm: None, ..fitting() }, "CPU only"),
        (Built { is_cut: true, ..fitting() }, "cut short"),
    ] {
        let report = install(&shop, shop.add_on("torch_scatter-2.1.2", "", &built)).arg("--json").ends_with(1);
        assert_eq!(report.says(reason).json()["status"], "declined");
        assert_eq!(tree(&shop.prefix), before);
    }
    let wheel = shop.add_on("torch_scatter-2.1.2", "", &fitting());
    let whole = std::fs::read(&wheel).unwrap();
    std::fs::write(&wheel, &whole[..whole.len() / 2]).unwrap();
    install(&shop, &wheel).ends_with(1).says("Nothing was changed");
    std::fs::write(&wheel, whole).unwrap();
    install(&shop, &wheel).ends_with(0).says("Installed");
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn the_release_that_fits_is_taken_and_torch_moves_only_when_that_is_allowed() {
    let shop = Shop::with_torch();
    shop.publish("/simple", &shop.torch("2.8.0", "12.8", 80));
    for (vision, torch) in [("0.20.1", "2.5.1"), ("0.23.0", "2.8.0")] {
        let needs = format!("Requires-Dist: torch=={torch}\nRequires-Dist: helper\n");
        shop.publish("/simple", &shop.add_on(&format!("torchvision-{vision}"), &needs, &Built::against(torch, 80)));
    }
    shop.publish("/simple", &shop.wheel("helper-1", "", &[("helper.py", b"")]));
    let before = tree(&shop.prefix);
    shop.cudamend(&["install", "torchvision", "--dry-run"], A100)
        .ends_with(0)
        .says("torchvision 0.20.1 from your index");
    shop.cudamend(&["install", "torchvision"], A100).ends_with(1).says("--yes");
    install(&shop, "torchvision==0.23.0").ends_with(1).says("torch==2.8.0").says("--allow-version-change");
    assert_eq!(tree(&shop.prefix), before);

    install(&shop, "torchvision").ends_with(0);
    assert_eq!(shop.versions("torch, torchvision, helper"), "2.5.1 0.20.1 1");
    install(&shop, "torchvision").ends_with(0).says("installed already");
    install(&shop, "torchvision==0.23.0").arg("--allow-version-change").ends_with(0);
    assert_eq!(shop.versions("torch, torchvision"), "2.8.0 0.23.0");
}

#[test]
fn an_unknown_package_goes_back_to_the_wheel_for_this_torch_and_what_is_installed_stays() {
    let shop = Shop::with_torch();
    for (version, torch) in [("1", "2.5.1"), ("2", "2.7.1"), ("3", "2.8.0")] {
        shop.publish("/simple", &shop.add_on(&format!("codec-{version}"), "", &Built::against(torch, 80)));
    }
    shop.publish("/simple", &shop.wheel("app-1", "Requires-Dist: codec\n", &[("app.py", b"")]));
    shop.publish("/simple", &shop.wheel("greedy-1", "Requires-Dist: app>1\n", &[]));
    install(&shop, "app").ends_with(0).says("for another PyTorch");
    assert_eq!(shop.versions("app, codec"), "1 1");
    shop.publish("/simple", &shop.wheel("app-2", "", &[]));
    install(&shop, "greedy").ends_with(1).says("app 2 in place of 1");
}

#[test]
fn a_package_without_cuda_is_called_installed_only_if_it_can_be_imported() {
    let shop = Shop::with_torch();
    shop.publish(
        "/simple",
        &shop.wheel("sound-1", "", &[("sound.py", b""), ("setup_helper.py", b"raise SystemExit(1)")]),
    );
    shop.publish("/simple", &shop.wheel("stale-1", "", &[("stale/__init__.py", b"from torch import long_gone")]));
    install(&shop, "sound").ends_with(0).says("sound: imported it").says("Installed");
    let before = tree(&shop.prefix);

    install(&shop, "stale")
        .ends_with(1)
        .says("long_gone")
        .says("stays installed")
        .says("-c 'import stale'")
        .says("to undo");
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
    assert_eq!(install(&shop, "stale").arg("--json").ends_with(1).json()["status"], "failed");
    shop.undo();
    install(&shop, "stale").arg("--no-deps").ends_with(0);
}

#[test]
fn flash_attn_comes_from_its_makers_releases_or_else_from_astral() {
    let shop = Shop::with_torch();
    let python = format!(
        "cp3{}",
        shop.prefix
            .join("lib")
            .read_dir()
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .file_name()
            .to_str()
            .unwrap()
            .rsplit('.')
            .next()
            .unwrap()
    );
    let tags = format!("{python}-{python}-linux_{}.whl", std::env::consts::ARCH);
    let release = format!(
        "/github/Dao-AILab/flash-attention/releases/download/v2.8.3/flash_attn-2.8.3+cu12torch2.5cxx11abiFALSE-{tags}"
    );
    let read = |built: &Built| std::fs::read(shop.add_on("flash_attn-2.8.3", "", built)).unwrap();
    let (right, wrong) = (read(&fitting()), read(&Built::against("2.8.0", 80)));
    shop.mirror.state().files.insert(release.clone(), right.clone());
    install(&shop, "flash-attn")
        .args(["--wheel-dir", "saved"])
        .ends_with(0)
        .says("flash-attn 2.8.3 from its maker")
        .says("kB to download");
    assert_eq!(
        (shop.versions("flash_attn"), shop.sandbox.path("saved").read_dir().unwrap().count()),
        ("2.8.3".to_owned(), 1)
    );
    shop.undo();

    let (astral, file) =
        ("/makers/wheels.astral.sh/simple/cu124/flash-attn/", format!("flash_attn-2.8.3+cu.12.4.torch.2.5-{tags}"));
    let hashes = serde_json::json!({ "sha256": hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&right)) });
    let files =
        serde_json::json!([{ "url": file, "hashes": hashes }, { "url": file.replace("2.5", "2.6"), "hashes": {} }]);
    let page = serde_json::json!({ "meta": { "api-version": "1.1" }, "files": files }).to_string();
    shop.mirror.state().files.extend([
        (release, wrong),
        (astral.to_owned(), page.into()),
        (format!("{astral}{file}"), right),
    ]);
    install(&shop, "flash-attn").ends_with(0).says("for another PyTorch").says("from Astral's GPU index");
}

#[test]
fn a_source_is_built_once_for_this_gpu_alone_and_then_comes_from_the_store() {
    let shop = Shop::with_torch();
    shop.install_nvcc("12.4");
    shop.publish("/simple", &shop.source_archive("kernels", "1.0"));
    let before = tree(&shop.prefix);
    let plan = shop.cudamend(&["install", "kernels", "--dry-run", "--json"], A100).ends_with(0).json();
    assert!(plan["actions"][0]["build_seconds"].as_u64().unwrap() > 0 && shop.nvcc_log().is_empty());

    install(&shop, "kernels").ends_with(0).says("compiled kernel.cu (1 of about 1)");
    let log = shop.nvcc_log();
    assert!(log.contains("-std=c++20") && log.contains("code=sm_80") && log.matches("-gencode").count() == 1, "{log}");
    shop.undo();
    assert_eq!(tree(&shop.prefix), before);
    install(&shop, "kernels").args(["--offline", "--wheel-dir", "saved"]).ends_with(0).says("built earlier for sm_80");
    assert_eq!((shop.nvcc_log(), shop.versions("kernels")), (log, "1.0".to_owned()));
    assert!(shop.sandbox.path("saved/kernels-1.0-py3-none-any.whl").exists());
    shop.undo();

    let dry_run = || shop.cudamend(&["install", "kernels", "--dry-run"], A100);
    dry_run().env("CXXFLAGS", "-g").ends_with(0).says("builds kernels 1.0");
    shop.cudamend(&["install", "kernels", "--dry-run", "--gpu", "H100"], &[]).ends_with(0).says("builds kernels 1.0");
    shop.cudamend(&["clean", "--yes"], &[]).ends_with(0).says("a built wheel");
    dry_run().ends_with(0).says("builds kernels 1.0");
}

#[test]
fn a_folder_is_left_as_it_is_and_a_repository_is_recorded_with_its_commit() {
    let shop = Shop::with_torch();
    shop.install_nvcc("12.4");
    let folder = shop.source("kernels", "1.0");
    let before = tree(&folder);
    install(&shop, &folder).ends_with(0);
    assert_eq!(tree(&folder), before);
    shop.undo();

    let commit = "git init -q . && git add kernels-1.0 && git -c user.name=t -c user.email=t@t commit -qm first && git rev-parse HEAD";
    let commit = shop.command("sh").args(["-c", commit]).ends_with(0).stdout;
    install(&shop, format!("git+file://{}#subdirectory=kernels-1.0", shop.sandbox.path("").display())).ends_with(0);
    shop.command("uv")
        .args(["pip", "freeze", "--python", "env"])
        .ends_with(0)
        .says(&format!("@{}#subdirectory=kernels-1.0", commit.trim()));
}

#[test]
fn a_kept_wheel_serves_only_while_all_that_its_build_read_is_the_same() {
    let shop = Shop::with_torch();
    shop.install_nvcc("12.4");
    let folder = shop.source("kernels", "1.0");
    let backend = std::fs::read_to_string(folder.join("backend.py")).unwrap();
    let reads =
        "import os; open('../common/width.h'); os.getenv('kernel' + '_width'); open(os.getenv('TABLE', 'kernel.cu'))";
    std::fs::write(folder.join("backend.py"), format!("{reads}\n{backend}")).unwrap();
    shop.sandbox.write("common/width.h", "32");
    install(&shop, &folder).ends_with(0).says("builds");
    let plan = || {
        let mut command = install(&shop, &folder);
        command.arg("--dry-run");
        command
    };
    plan().ends_with(0).says("built earlier");
    plan().env("kernel_width", "64").ends_with(0).says("builds");
    shop.sandbox.write("common/width.h", "64");
    plan().ends_with(0).says("builds");
    let table = shop.sandbox.write("table.txt", "");
    install(&shop, &folder).env("TABLE", &table).ends_with(0).says("not kept");
    plan().env("TABLE", &table).ends_with(0).says("builds");
}

#[test]
fn an_outdated_source_is_ported_in_the_builds_copy_and_what_is_left_is_named() {
    let shop = Shop::with_torch();
    shop.install_nvcc("12.4");
    let folder = shop.source("kernels", "1.0");
    let kernel = std::fs::read_to_string(folder.join("kernel.cu")).unwrap();
    let append = |text: &str| std::fs::write(folder.join("kernel.cu"), format!("{kernel}\n{text}\n")).unwrap();
    append("enum { TORCH_CHECK = 1 };\nchar outdated[AT_CHECK];");
    let before = tree(&folder);
    install(&shop, &folder).ends_with(0).says("1 place: torch 1.5 removed `AT_CHECK`");
    assert_eq!(tree(&folder), before);
    append("texture<float, 1> image;");
    install(&shop, &folder).ends_with(1).says("needs a person: kernel.cu:").says("cudaTextureObject_t");
}

#[test]
fn a_failed_build_keeps_its_log_and_names_its_cause() {
    let shop = Shop::with_torch();
    shop.install_nvcc("12.4");
    let folder = shop.source("kernels", "1.0");
    std::fs::write(folder.join("kernel.cu"), "#include <cudnn.h>\n").unwrap();
    let before = tree(&shop.prefix);
    install(&shop, &folder).ends_with(1).says("headers-missing").says("logs/kernels.log");
    assert!(
        std::fs::read_to_string(shop.sandbox.path("store/cudamend-cache/logs/kernels.log"))
            .unwrap()
            .contains("cudnn.h")
    );
    assert_eq!(tree(&shop.prefix), before);
}

#[test]
fn verify_fails_an_add_on_with_no_code_for_the_gpu_and_fix_builds_it_again() {
    let shop = Shop::with_torch();
    shop.install_nvcc("12.4");
    shop.publish("/simple", &shop.add_on("kernels-1.0", "", &Built::against("2.5.1", 90)));
    shop.publish("/simple", &shop.source_archive("kernels", "1.0"));
    shop.uv(&["install", "kernels"]);
    shop.cudamend(&["verify", "kernels"], A100).ends_with(1).says("has no code for the GPU");
    shop.cudamend(&["fix", "--yes"], A100).ends_with(0).says("builds kernels 1.0 for sm_80 only");
    shop.cudamend(&["verify", "kernels"], A100).ends_with(0);
}

#[test]
fn stray_words_are_refused_by_name() {
    let shop = Shop::with_torch();
    for (word, advice) in [
        ("2.5", "torch==2.5"),
        ("cuda", "chooses the CUDA"),
        ("requirements.txt", "--project"),
        ("./absent", "exists"),
        ("./home", "submodule"),
    ] {
        install(&shop, word).ends_with(2).says(advice);
    }
}
