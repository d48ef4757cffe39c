//! A project's files, one format after another, every kind of edit to what was read, and the survey.

#![no_main]

use cudamend_project::{NewIndex, Parts, Pin, Project, Revision, entry_files, survey};

/// The file that is fuzzed, and the one that leads to it.
const FORMATS: [(&str, &str); 19] = [
    ("requirements.txt", "requirements.txt"),
    ("pyproject.toml", "pyproject.toml"),
    ("environment.yml", "environment.yml"),
    ("pixi.toml", "pixi.toml"),
    ("Dockerfile", "Dockerfile"),
    ("uv/uv.lock", "uv/pyproject.toml"),
    ("poetry/poetry.lock", "poetry/pyproject.toml"),
    ("pixi/pixi.lock", "pixi/pixi.toml"),
    ("python/.python-version", "python/requirements.txt"),
    ("setup.py", "setup.py"),
    ("setup.cfg", "setup.cfg"),
    ("README.md", "README.md"),
    ("install.sh", "install.sh"),
    ("demo.ipynb", "demo.ipynb"),
    ("pylock.toml", "pylock.toml"),
    ("uv.toml", "requirements.txt"),
    ("main.py", "main.py"),
    ("Pipfile", "Pipfile"),
    ("Pipfile.lock", "Pipfile"),
];

fn edit(project: &Project) {
    let pin = |name: &str, is_conda: bool| Pin {
        name: name.to_owned(),
        range: "==2.7.1".to_owned(),
        local_tag: Some("cu128".to_owned()),
        is_on_index: !is_conda,
        is_conda,
        ..Pin::default()
    };
    for need in project.needs().take(4) {
        let index = Some(NewIndex { name: "cuda".to_owned(), url: "https://wheels.example/cu128".to_owned() });
        let replaced_indexes = project.steps.iter().flat_map(|step| &step.indexes).collect();
        let python = "3.9".parse().ok().zip("3.12".parse().ok());
        for revision in [
            Revision { pins: vec![(need, pin("torch", false))], index, replaced_indexes, ..Revision::default() },
            Revision { pins: vec![(need, pin(&need.name, need.is_conda()))], python, ..Revision::default() },
            Revision { additions: vec![(need, pin("numpy", need.is_conda()))], ..Revision::default() },
            Revision { removals: vec![need], ..Revision::default() },
            Revision { foreign: vec![need], ..Revision::default() },
        ] {
            let _ = project.revise(&revision).map(|edits| project.edited(&edits));
        }
    }
}

// The first byte chooses the format.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((first, content)) = input.split_first() else { return };
    let number = usize::from(first.wrapping_sub(b'0')) % FORMATS.len();
    let (file, entry) = FORMATS[number];
    let folder = format!("project-{number}");
    if file != entry {
        cudamend_fuzz::write(&format!("{folder}/{entry}"), b"");
    }
    cudamend_fuzz::write(&format!("{folder}/{file}"), content);
    let (root, entry) = cudamend_project::root_of(&cudamend_fuzz::root().join(folder).join(entry));
    entry_files(&root);
    if let Ok(project) = Project::read(&root, &entry, &Parts::default()) {
        assert!(project.revise(&Revision::default()).is_ok_and(|edits| edits.is_empty()));
        for need in project.needs().chain(&project.hints) {
            assert!(project.line_at(need.location()).is_some(), "{need:?}");
        }
        edit(&project);
        if [".py", ".md", ".ipynb"].iter().any(|ending| entry.ends_with(ending)) {
            assert!(survey(&project).imports.iter().all(|import| import.location.line > 0));
        }
    }
});
