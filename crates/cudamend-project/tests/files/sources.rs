//! The survey of a project's sources, and the table of packages.

use cudamend_project::{Survey, provider_of, survey};

use crate::open;

/// Each third-party import, with `!` after a required one.
fn imports(survey: &Survey) -> Vec<String> {
    survey
        .imports
        .iter()
        .map(|it| format!("{}{} {}", it.module, if it.is_required { "!" } else { "" }, it.location))
        .collect()
}

#[test]
fn only_unguarded_imports_that_are_reached_are_required() {
    let (_folder, project) = open(&[
        (
            "app/__init__.py",
            "from __future__ import annotations\nimport os\nfrom .core import run\nfrom . import extra",
        ),
        (
            "app/core.py",
            "import yaml\ntry:\n    import apex\nexcept ImportError:\n    pass\ndef run():\n    import cv2\n",
        ),
        ("app/extra.py", "'''\nimport prose\n'''\nfrom google import protobuf\nimport app.loggers.wandb"),
        ("app/loggers/wandb.py", "import wandb"),
        ("app/unused.py", "import scipy.stats\nimport helper"),
        ("tests/__init__.py", "import pytest"),
        ("tools/helper.py", ""),
        ("datasets/prepare.py", "import datasets"),
        ("env/pyvenv.cfg", ""),
        ("env/lib/other.py", "import hidden"),
    ]);
    let survey = survey(&project);
    assert!(project.steps.is_empty() && survey.packages == ["app"]);
    let expected = [
        "apex app/core.py:3",
        "cv2 app/core.py:7",
        "datasets datasets/prepare.py:1",
        "google.protobuf! app/extra.py:4",
        "pytest tests/__init__.py:1",
        "scipy.stats app/unused.py:1",
        "wandb! app/loggers/wandb.py:1",
        "yaml! app/core.py:1",
    ];
    assert_eq!(imports(&survey), expected);
    assert_eq!(Vec::from_iter(&survey.required), ["google", "google.protobuf", "wandb", "yaml"]);
}

#[test]
fn the_readme_chooses_the_scripts_and_their_path_is_followed() {
    let readme = "```\nCUDA_VISIBLE_DEVICES=0 python -m torch.distributed.launch \\\n  scripts/train.py config.py\n\
        python -m scripts.show\npython setup.py build\npython absent.py\n```";
    let train = "import os, sys\nHERE = os.path.dirname(__file__)\nsys.path.append(os.path.join(HERE, '../vendor'))\n\
        sys.path.append(os.popen('x').read())\nfrom clip import (a,\n  b)\nlaunch()\nimport beside\n";
    let (saved, project) = open(&[
        ("README.md", readme),
        ("scripts/train.py", train),
        ("scripts/beside.py", "import tqdm"),
        ("scripts/show.py", ""),
        ("vendor/clip.py", "import ftfy"),
        ("config.py", "import unused"),
        ("ops/setup.py", "setup(ext_modules=[CUDAExtension('a', [])])"),
    ]);
    let survey = survey(&project);
    let scripts = survey.scripts.iter().map(|it| (it.file.as_str(), it.module.as_deref(), it.is_named_by_readme));
    assert!(scripts.eq([("scripts/train.py", None, true), ("scripts/show.py", Some("scripts.show"), true)]));
    let vendor = dunce::canonicalize(saved.path().join("vendor")).unwrap().to_str().unwrap().replace('\\', "/");
    let path = format!("import sys; sys.path.append({vendor:?})");
    let expected = [("import os, sys", 1), (&path, 3), ("from clip import (a,\n  b)", 5), ("import beside", 8)];
    assert_eq!(survey.scripts[0].imports, expected.map(|(text, line)| (text.to_owned(), line)));
    assert_eq!(imports(&survey), ["ftfy! vendor/clip.py:1", "tqdm! scripts/beside.py:1", "unused config.py:1"]);
    assert_eq!(survey.extensions, ["ops"]);
}

#[test]
fn a_package_may_lie_in_src_or_in_a_namespace() {
    let packages =
        |name: &str, file| survey(&open(&[("setup.py", &format!("setup(name='{name}')")), (file, "")]).1).packages;
    assert_eq!(packages("my-app", "src/other/__init__.py"), ["other"]);
    assert_eq!(packages("my-app", "my_app/part/__init__.py"), ["my_app"]);
    assert_eq!(packages("space.part", "space/part/__init__.py"), ["space.part"]);
}

#[test]
fn a_folder_of_data_is_not_walked_through() {
    let classes: Vec<_> = (0..60).map(|number| format!("images/{number:02}/a.jpg")).collect();
    let mut files: Vec<_> = classes.iter().map(|name| (name.as_str(), "")).collect();
    files.extend([("main.py", "import torch"), ("images/99/label.py", "import hidden"), ("z/a/b.py", "import seen")]);
    assert_eq!(imports(&survey(&open(&files).1)), ["seen z/a/b.py:1", "torch! main.py:1"]);
}

#[test]
fn the_longest_known_start_names_the_package() {
    let name = |module| provider_of(module).map(|provider| provider.name.as_str());
    let found = ["cv2.dnn", "google.protobuf.text_format", "huggingface_hub", "google", "utils", "pil"].map(name);
    assert_eq!(found, [Some("opencv-python"), Some("protobuf"), Some("huggingface-hub"), None, None, None]);
    assert!(provider_of("clip").unwrap().git.as_ref().unwrap().starts_with("git+https://"));
}
