//! A project's own word on indexes, hashes and versions is kept, and nothing of it runs before the user agrees.

use sha2::{Digest, Sha256};

use super::stand_ins::Shop;
use crate::support::{Run, tree};

const SECRET: &str = "not-a-real-token";

/// `tool` is on a private index, and a namesake on the usual one. `plain` is the other way round.
fn with_namesakes() -> Shop {
    let shop = Shop::for_project();
    for (root, name) in [("/simple", "tool-9"), ("/private", "tool-1"), ("/simple", "plain-1"), ("/private", "plain-9")]
    {
        shop.publish(root, &shop.wheel(name, "", &[(&format!("{}.py", &name[..name.len() - 2]), b"")]));
    }
    shop
}

fn manifest(needs: &str, more: &str) -> String {
    format!("[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.10'\ndependencies = [{needs}]\n{more}")
}

#[test]
fn an_index_with_a_variable_serves_its_packages_and_its_secret_stays_one() {
    let shop = with_namesakes();
    let address = shop.mirror.address.replace("//", "//reader:${TOKEN}@");
    shop.sandbox.write("app/requirements.txt", format!("--extra-index-url {address}/private\ntool\n"));
    shop.install(&[], 1).says("needs the variable TOKEN");
    let lines = shop.on_project(&["plan"]).env("TOKEN", SECRET).ends_with(0);
    let report = shop.on_project(&["install", "--yes", "--write", "--verbose"]).env("TOKEN", SECRET).ends_with(0);
    assert_eq!(shop.versions("tool"), "1");
    lines.says("reader:\"${TOKEN}\"");
    let lock = std::fs::read_to_string(shop.sandbox.path("app/pylock.toml")).unwrap_or_default();
    assert!(![lines.stdout, report.stdout, report.stderr, lock].concat().contains(SECRET));
}

#[test]
fn an_explicit_index_serves_only_the_packages_that_name_it_also_under_a_lock() {
    let shop = with_namesakes();
    let index = format!("[[tool.uv.index]]\nname = 'own'\nurl = '{}/private'\nexplicit = true\n", shop.mirror.address);
    shop.sandbox.write(
        "app/pyproject.toml",
        manifest("'tool', 'plain'", &format!("[tool.uv.sources]\ntool = {{ index = 'own' }}\n{index}")),
    );
    for is_locked in [false, true] {
        if is_locked {
            shop.command("uv").args(["lock", "--directory", "app"]).ends_with(0);
            std::fs::remove_dir_all(&shop.prefix).unwrap();
        }
        shop.install(&[], 0);
        assert_eq!(shop.versions("tool, plain"), "1 1");
    }
}

#[test]
fn no_index_means_the_folder_alone() {
    let shop = with_namesakes();
    shop.sandbox.write("app/requirements.txt", "--no-index\n--find-links ../wheels\ntool<9\nplain\n");
    shop.install(&[], 0);
    assert_eq!(shop.versions("tool, plain"), "1 9");
}

#[test]
fn a_file_with_another_hash_is_never_installed() {
    let shop = with_namesakes();
    let real = std::fs::read(shop.sandbox.path("wheels/plain-1-py3-none-any.whl")).unwrap();
    for (content, status) in [(&b"another file"[..], 1), (&real, 0)] {
        let hash = hex::encode(Sha256::digest(content));
        shop.sandbox
            .write("app/requirements.txt", format!("plain==1 --hash=sha256:{} --hash=sha256:{hash}\n", "0".repeat(64)));
        shop.install(&[], status);
        assert_eq!(tree_has(&shop, "plain.py"), status == 0);
    }
}

fn tree_has(shop: &Shop, name: &str) -> bool {
    tree(&shop.sandbox.path("app")).keys().any(|path| path.ends_with(name))
}

#[test]
fn overrides_constraints_and_the_lock_hold_for_what_other_packages_bring() {
    let shop = Shop::for_project();
    shop.release("2025-01-01", "tool-1", &["capped<2", "limited", "locked"], "");
    for name in ["capped-1", "capped-2", "limited-1", "limited-2", "locked-1"] {
        shop.release("2025-01-01", name, &[], "");
    }
    let settings = "[tool.uv]\noverride-dependencies = ['capped==2']\nconstraint-dependencies = ['limited<2']\n";
    shop.sandbox.write("app/pyproject.toml", manifest("'tool'", settings));
    shop.command("uv").args(["lock", "--directory", "app"]).ends_with(0);
    shop.release("2025-01-02", "locked-2", &[], "");
    shop.sandbox.venv("app/.venv", &[]);
    shop.uv(&["install", "--refresh", "limited==2", "locked==2"]);
    shop.install(&[], 0);
    assert_eq!(shop.versions("capped, limited, locked"), "2 1 1");
}

#[test]
fn an_environment_that_a_link_leads_to_is_not_the_projects_own() {
    let shop = Shop::for_project();
    for name in ["tool-1", "tool-2"] {
        shop.release("2025-01-01", name, &[], "");
    }
    shop.sandbox.write("app/requirements.txt", "tool==1\n");
    std::os::unix::fs::symlink(shop.sandbox.venv("shared", &[]), &shop.prefix).unwrap();
    shop.uv(&["install", "tool==2"]);
    shop.install(&[], 1).says("tool 1 in place of 2; --allow-version-change");
    shop.install(&["--allow-version-change"], 0);
    assert_eq!(shop.versions("tool"), "1");
}

#[test]
fn a_build_that_no_index_has_stays_in_a_shared_environment_with_or_without_the_network() {
    let shop = Shop::for_project();
    shop.release("2025-01-01", "tool-2", &[], "");
    let (own, shared) = (shop.wheel("tool-1+vendor", "", &[("tool.py", b"")]), shop.sandbox.venv("shared", &[]));
    shop.command("uv").args(["pip", "install", "--python"]).args([&shared, &own]).ends_with(0);
    shop.sandbox.write("app/requirements.txt", "tool\n");
    for flags in [&[][..], &["--offline"]] {
        let report = shop.install(&[&["--json", "--python", "shared"], flags].concat(), 0).json();
        assert_eq!(
            (&report["status"], &report["packages"][0]["version"]),
            (&"already-installed".into(), &"1+vendor".into())
        );
    }
}

#[test]
fn looking_runs_nothing_that_the_repository_holds() {
    let shop = with_namesakes();
    let mark = shop.sandbox.path("ran");
    shop.package("app", "app", "", "");
    shop.sandbox.write("app/requirements.txt", "plain\n");
    let code = format!("import os; open({mark:?}, 'w')\n");
    let site = shop.sandbox.venv("app/.venv", &[]).join("lib").read_dir().unwrap().next().unwrap().unwrap().path();
    for file in [site.join("site-packages/own.pth"), "app/pip.py".into(), "app/sitecustomize.py".into()] {
        shop.sandbox.write(file, &code);
    }
    for words in [&["check"][..], &["plan"], &["plan", "--write", "--dry-run"], &["install", "--dry-run", "--write"]] {
        let mut command = shop.command(crate::support::CUDAMEND);
        command
            .args(words)
            .args(["--project", "."])
            .env("MARK", &mark)
            .current_dir(shop.sandbox.path("app"))
            .ends_with(0);
        assert!(!mark.exists(), "{words:?}");
    }
}

#[test]
fn a_first_install_that_was_cut_short_runs_again_and_two_at_once_both_succeed() {
    let shop = with_namesakes();
    shop.sandbox.write("app/requirements.txt", "plain\n");
    shop.sandbox.write("app/.venv/.cudamend-making/unfinished", "");
    shop.sandbox.write("app/.venv/pyvenv.cfg", "");
    std::thread::scope(|scope| {
        scope.spawn(|| shop.install(&[], 0));
        shop.install(&[], 0);
    });
    assert_eq!(shop.versions("plain"), "1");
}
