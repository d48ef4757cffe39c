//! The settings and options of pip, uv, Poetry and Docker mean what those tools' own documents say.

use super::{assert_errors, assert_works, judge, linux};

fn manifest(dependencies: &str, rest: &str) -> String {
    format!("[project]\ndependencies = [{dependencies}]\n[tool.uv]\n{rest}")
}

#[test]
fn an_override_replaces_what_every_package_asks() {
    let scoped = "{ package = { name = 'torch' }, dependencies = ['sympy==1.14.0'] }";
    for (dependencies, overrides) in [
        ("'torch==2.7.1'", "'nvidia-cudnn-cu12==9.10.2.21'"),
        ("'torch==2.5.1'", "'sympy==1.14.0'"),
        ("'tensorflow[and-cuda]==2.17.0'", "'protobuf==5.29.0'"),
        ("'torch==2.5.1', 'sympy==1.14.0'", scoped),
    ] {
        let text = manifest(dependencies, &format!("override-dependencies = [{overrides}]"));
        assert_works(&[("pyproject.toml", &text)], &linux("A100", "550"));
    }
    for setting in ["override-dependencies = [\"torch; sys_platform == 'never'\"]", "exclude-dependencies = ['torch']"]
    {
        let text = manifest("'torch==2.16.0'", setting);
        let outcome = judge(&[("pyproject.toml", &text)], &linux("A100", "550"));
        assert!(outcome.error.is_empty() && outcome.mending.unwrap().pins.is_empty(), "{setting}");
    }
}

#[test]
fn uvs_strategies_decide_which_torch_is_judged() {
    let index = |strategy| format!("index-strategy = '{strategy}'\n[[tool.uv.index]]\nurl = 'PYTORCH/cu121'");
    for (dependencies, settings, expected) in [
        ("'torch>=2.1'", "resolution = 'lowest-direct'".to_owned(), "2.1.0+cu121"),
        ("'torch'", index("unsafe-first-match"), "2.5.1+cu121"),
        ("'torch==2.6.0'", index("unsafe-first-match"), "2.6.0+cu124"),
        ("'torch<2.8'", index("unsafe-best-match"), "2.7.1+cu126"),
    ] {
        let text = manifest(dependencies, &settings);
        let files = [("pyproject.toml", &*text), (".python-version", "3.11")];
        assert_eq!(judge(&files, &linux("A100", "550")).mending.unwrap().pins["torch"], expected);
    }
    let own_file = ("uv.toml", "[[index]]\nurl = 'PYTORCH/cu118'");
    assert_works(&[("pyproject.toml", &manifest("'torch==2.5.1+cu118'", "")), own_file], &linux("A100", "550"));
}

#[test]
fn poetrys_unions_and_groups_count() {
    let rows = [
        ("[tool.poetry.dependencies]\npython = '~3.11 || ~3.12'\ntorch = '2.7.1 || 2.1.2'", ""),
        ("[tool.poetry]\n[dependency-groups]\ngpu = ['torch==2.1.2']", "arch-unsupported pyproject.toml:3"),
        ("[tool.poetry.group.gpu]\noptional = true\n[dependency-groups]\ngpu = ['torch==2.1.2']", ""),
    ];
    let mut setting = linux("RTX 5090", "580");
    assert_errors("pyproject.toml", &setting, &rows[1..]);
    setting = linux("A100", "550");
    setting.machine.python = "3.11".parse().ok();
    assert_errors("pyproject.toml", &setting, &rows[..1]);
    assert_eq!(judge(&[("pyproject.toml", rows[0].0)], &setting).mending.unwrap().pins["torch"], "2.7.1+cu126");
}

#[test]
fn a_requirements_file_takes_every_option_that_pip_takes_there() {
    let too_old = "arch-unsupported requirements.txt:1";
    let rows = [
        (
            "torch==2.1.2\n--only-final :all:\n--all-releases six\n--no-require-hashes\n--pypi-url https://a.example",
            too_old,
        ),
        ("torch==2.1.2\n--extra-index-url https://${USER}:${TOKEN}@wheels.example/simple", too_old),
        // The folder may hold any build.
        ("torch==2.1.2\n--no-index\n-f wheels", ""),
    ];
    assert_errors("requirements.txt", &linux("RTX 5090", "580"), &rows);
}

#[test]
fn a_dockerfile_gets_the_torch_that_its_build_would() {
    let files = [
        (
            "pyproject.toml",
            "[project.optional-dependencies]\nall = ['torch==2.5.1']\n[dependency-groups]\nx = ['torch==2.4.1']",
        ),
        ("pins.txt", "torch==2.4.1"),
        ("pylock.gpu.toml", "lock-version = '1.0'\n[[packages]]\nname = 'torch'\nversion = '2.6.0'"),
    ];
    let options = "--resume-retries 10 --keyring-provider import --uploaded-prior-to 2025-01-01 --report out";
    for (lines, expected) in [
        ("ENV UV_TORCH_BACKEND=cu118\nRUN uv pip install torch==2.5.1", "2.5.1+cu118"),
        (
            "ENV UV_INDEX_STRATEGY=unsafe-best-match\nRUN uv pip install torch==2.6.0 --index PYTORCH/cu121",
            "2.6.0+cu124",
        ),
        ("RUN pip config set global.extra-index-url PYTORCH/cu118\nRUN pip install torch==2.5.1+cu118", "2.5.1+cu118"),
        (
            "RUN pip install torch==2.11.0\nRUN pip uninstall -y torch\nRUN pip install torch==2.11.0 -i PYTORCH/cu126",
            "2.11.0+cu126",
        ),
        ("RUN uv sync --all-extras", "2.5.1+cu124"),
        ("RUN uv sync --all-groups", "2.4.1+cu121"),
        ("RUN uv pip sync --python 3.11 pins.txt", "2.4.1+cu121"),
        ("RUN uv pip install -r pylock.gpu.toml", "2.6.0+cu124"),
        ("RUN python -c \"n=3; print(1<<n)\" && echo $((1<<n))\nRUN pip install torch==2.5.1", "2.5.1+cu124"),
        (&format!("RUN pip install {options} torch==2.5.1"), "2.5.1+cu124"),
        ("RUN uv pip install --color never -P six --directory . --resolution lowest 'torch>=2.4'", "2.4.0+cu121"),
    ] {
        let text = format!("FROM python:3.11\n{lines}");
        let folder = super::folder(&[&files[..], &[("Dockerfile", &text)]].concat());
        let outcome = super::judge_at(&folder.path().join("Dockerfile"), &linux("A100", "550"));
        let mending = outcome.mending.unwrap();
        assert_eq!((&*outcome.error, mending.pins.get("torch").map(String::as_str)), ("", Some(expected)), "{lines}");
        assert!(mending.wanted.needs.iter().all(|need| need.name == "torch"), "{lines}");
    }
    let for_arm = "FROM --platform=linux/arm64 python:3.11\nRUN pip install torch==2.5.1";
    assert_errors("Dockerfile", &linux("GH200", "550"), &[(for_arm, "cpu-only-build Dockerfile:2")]);
}
