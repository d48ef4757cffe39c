//! Projects as people write them: what is read from each, and what an edit leaves.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

mod dates;
mod instructions;
mod packages;
mod sources;
mod word;

use cudamend_project::{
    EditError, IndexKind, Manager, NewIndex, Origin, Parts, Pin, Project, ReadError, Revision, entry_files,
};
use tempfile::TempDir;

const INDEX: &str = "https://wheels.example/whl/cu128";

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

fn try_read(files: &[(&str, &str)], parts: &Parts) -> Result<(TempDir, Project), ReadError> {
    let folder = folder(&files.iter().map(|(name, text)| (*name, text.as_bytes())).collect::<Vec<_>>());
    Project::read(folder.path(), files[0].0, parts).map(|project| (folder, project))
}

fn read(files: &[(&str, &str)]) -> (TempDir, Project) {
    try_read(files, &Parts::default()).unwrap()
}

fn listing(project: &Project) -> Vec<String> {
    project.needs().map(|need| format!("{} {}{}", need.location(), need.name, need.range)).collect()
}

/// Each requirement as `name==1; marker`, with `./path` for a folder.
fn asked<'a>(needs: impl IntoIterator<Item = &'a cudamend_project::Need>) -> Vec<String> {
    let show = |need: &cudamend_project::Need| {
        let marker = need.marker.try_to_string().map(|marker| format!("; {marker}")).unwrap_or_default();
        match &need.origin {
            Origin::Folder { path, .. } => format!("{} ./{path}{marker}", need.name),
            Origin::Remote(address) => format!("{} {address}{marker}", need.name),
            _ => format!("{}{}{marker}", need.name, need.range),
        }
    };
    needs.into_iter().map(show).collect()
}

/// The places where requirements were dropped.
fn losses(project: &Project) -> Vec<String> {
    project.unread.iter().filter(|unread| unread.drops_requirements).map(|it| it.location.to_string()).collect()
}

/// Reads a folder from its likeliest entry. The result must not depend on how the files were saved.
#[track_caller]
fn open(files: &[(&str, &str)]) -> (TempDir, Project) {
    let saved_as = |encode: fn(&str) -> Vec<u8>| {
        let encoded: Vec<_> = files.iter().map(|(name, text)| (*name, encode(text))).collect();
        let folder = folder(&encoded.iter().map(|(name, bytes)| (*name, &bytes[..])).collect::<Vec<_>>());
        let project = Project::read(folder.path(), &entry_files(folder.path())[0], &Parts::default()).unwrap();
        (folder, project)
    };
    let result = |project: &Project| {
        let survey = cudamend_project::survey(project);
        (listing(project), asked(&project.hints), project.unread.clone(), survey.imports, survey.packages)
    };
    let plain = saved_as(|text| text.into());
    let others: [fn(&str) -> Vec<u8>; 2] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    others.into_iter().for_each(|encode| assert_eq!(result(&saved_as(encode).1), result(&plain.1)));
    plain
}

fn pin(name: &str, version: &str) -> Pin {
    let (range, local_tag) = (format!("=={version}"), Some("cu128".to_owned()));
    Pin { name: name.to_owned(), range, local_tag, is_on_index: true, ..Pin::default() }
}

/// Moves torch to another index, caps NumPy and drops Triton, wherever the project has them.
fn moved(project: &Project) -> Result<Vec<u8>, EditError> {
    let named = |names: &[&str]| project.needs().find(|need| names.contains(&&*need.name));
    let torch = named(&["torch", "pytorch"]).unwrap();
    let cap = Pin { name: "numpy".into(), range: "<2".into(), is_conda: torch.is_conda(), ..Pin::default() };
    let mut revision = Revision {
        pins: vec![(torch, pin("torch", "2.7.1"))],
        removals: named(&["triton", "cudatoolkit"]).into_iter().collect(),
        index: Some(NewIndex { name: "pytorch-cu128".into(), url: INDEX.into() }),
        replaced_indexes: project.steps.iter().flat_map(|step| &step.indexes).collect(),
        python: Some(("3.9".parse().unwrap(), "3.10".parse().unwrap())),
        ..Revision::default()
    };
    match named(&["numpy"]) {
        Some(numpy) => revision.pins.push((numpy, cap)),
        None => revision.additions.push((torch, cap)),
    }
    let edits = project.revise(&revision)?;
    let again = project.edited(&edits).unwrap();
    assert!(again.needs().any(|need| need.name == "torch" && need.range.to_string().contains("2.7.1")));
    Ok(edits[0].after.clone())
}

#[track_caller]
fn assert_moves(name: &str, before: &str, after: &str) {
    for line_end in ["\n", "\r\n"] {
        let (_folder, project) = read(&[(name, &before.replace('\n', line_end))]);
        let after = after.replace("INDEX", INDEX).replace('\n', line_end);
        assert_eq!(String::from_utf8(moved(&project).unwrap()).unwrap(), after);
    }
}

#[test]
fn a_requirements_file_gives_each_kind_of_line() {
    let main = "# note\n-r base/more.txt\n-c limits.txt\n--extra-index-url=https://wheels.example/cu118\n\
        Torch [opt] == 2.1.2 ; sys_platform == 'linux'  # why\nnumpy==1.26.4 \\\n  --hash=sha256:00\n\
        https://files.example/flash_attn-2.5.6%2Bcu118torch2.1-cp310-cp310-linux_x86_64.whl\n\
        git+https://git.example/a/Tiny_NN.git@feature/x#subdirectory=torch\n-e ./ops\n";
    let (_folder, project) = read(&[
        ("requirements.txt", main),
        ("base/more.txt", "scipy>=1.9"),
        ("limits.txt", "protobuf<4"),
        ("ops/setup.py", "setup(ext_modules=[CUDAExtension('ops')],\n install_requires=deps())"),
    ]);
    let expected = [
        "base/more.txt:1 scipy>=1.9",
        "limits.txt:1 protobuf<4",
        "requirements.txt:5 torch==2.1.2",
        "requirements.txt:6 numpy==1.26.4",
        "requirements.txt:8 flash-attn",
        "requirements.txt:9 tiny-nn",
        "requirements.txt:10 ops",
    ];
    assert_eq!(listing(&project), expected);
    let needs = &project.steps[0].needs;
    assert!(needs[1].is_constraint && !needs[2].marker.is_true() && needs[3].hashes == ["sha256:00"]);
    assert!(
        matches!(&needs[4].origin, Origin::Wheel { file, .. } if file.version.to_string() == "2.5.6+cu118torch2.1")
    );
    assert!(matches!(needs[6].origin, Origin::Folder { is_editable: true, has_kernels: Some(true), .. }));
    assert_eq!(project.steps[0].indexes[0].kind, IndexKind::Extra);
    assert_eq!(project.unread[0].location.to_string(), "ops/setup.py:2");
}

#[test]
fn a_fault_in_a_file_is_refused_with_its_line() {
    let large = "#".repeat(2 << 20);
    for (files, message) in [
        (&[("requirements.txt", "numpy\ntorch=2.1")][..], "requirements.txt:2: `torch=2.1` is not a requirement: pip"),
        (&[("requirements.txt", "\npip install torch")], "requirements.txt:2: "),
        (&[("requirements.txt", "--nonsense")], "requirements.txt:1: `--nonsense` is not an option"),
        (
            &[("a.txt", "-r b.txt"), ("b.txt", "\n-r ./a.txt")],
            "b.txt:2: the files include each other: a.txt → b.txt → a",
        ),
        (&[("a.txt", "-r gone.txt")], "a.txt:1: cannot read gone.txt"),
        (&[("Dockerfile", &large)], "Dockerfile is larger than the limit of 1 MiB"),
        (
            &[("a.txt", "x @ https://me:hunter2@files.example/x.zip ; nonsense")],
            "a.txt:1: `nonsense` is not an environment",
        ),
        (&[("pyproject.toml", "[project]\nname = \n")], "pyproject.toml:2: this is not valid TOML"),
        (&[("pyproject.toml", "[project]\ndependencies = [\n3]")], "pyproject.toml:3: a string is expected"),
        (&[("environment.yml", "dependencies:\n  - a\n - b: [\n")], "environment.yml:3: this is not valid YAML"),
        (&[("Dockerfile", "FROM a\nRUM pip install x")], "Dockerfile:2: `RUM` is not an instruction"),
        (
            &[("Dockerfile", &format!("FROM a\nENV A=x\n{}", "ENV A=$A$A\n".repeat(60)))],
            "Dockerfile:16: this word is longer",
        ),
    ] {
        let error = try_read(files, &Parts::default()).unwrap_err().to_string();
        assert!(error.starts_with(message) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn extras_and_groups_choose_requirements_and_sources() {
    let text = r#"[project]
name = "app"
dependencies = ["torch"]
[project.optional-dependencies]
gpu = ["xformers"]
all = ["app[gpu]"]
[dependency-groups]
dev = ["pytest", { include-group = "lint" }]
lint = ["ruff", { include-group = "dev" }]
docs = ["sphinx"]
[tool.uv.sources]
torch = [{ index = "cuda", extra = "gpu" }]
"#;
    let names = |project: &Project| project.needs().map(|need| need.name.clone()).collect::<Vec<_>>().join(" ");
    let (_folder, plain) = read(&[("pyproject.toml", text)]);
    assert_eq!((plain.manager, names(&plain).as_str()), (Manager::Uv, "torch pytest ruff"));
    assert_eq!(plain.steps[0].needs[0].origin, Origin::Index(None));
    let parts = Parts { extras: vec!["all".into()], groups: vec!["docs".into()] };
    let (_folder, full) = try_read(&[("pyproject.toml", text)], &parts).unwrap();
    assert_eq!(names(&full), "torch sphinx pytest ruff xformers");
    assert_eq!(full.steps[0].needs[0].origin, Origin::Index(Some("cuda".into())));
    let error = try_read(&[("pyproject.toml", text)], &Parts { extras: vec!["cpu".into()], groups: Vec::new() });
    assert_eq!(error.unwrap_err().to_string(), "the project has no extra `cpu`; it has gpu and all");
}

#[test]
fn each_lock_gives_versions_sources_and_lines() {
    let uv = "version = 1\n[[package]]\nname = \"Torch\"\nversion = \"2.6.0+cu124\"\nsource = { registry = \"https://wheels.example/cu124\" }\ndependencies = [{ name = \"triton\", marker = \"sys_platform == 'linux'\" }]\n";
    let pixi = "version: 6\nenvironments:\n  default:\n    packages:\n      linux-64:\n      - conda: https://channels.example/pytorch/linux-64/pytorch-2.4.1-py3.11_cuda12.4_cudnn9.1.0_0.tar.bz2\npackages:\n- conda: x\n";
    let (_folder, project) = read(&[("pyproject.toml", "[project]\ndependencies = ['torch']"), ("uv.lock", uv)]);
    let locked = &project.lock.as_ref().unwrap().packages[0];
    assert_eq!(format!("{} {} {}", locked.name, locked.version, locked.location), "torch 2.6.0+cu124 uv.lock:4");
    assert_eq!(locked.dependencies[0].0, "triton");
    let (_folder, project) = read(&[("pixi.toml", "[dependencies]\npytorch = '*'"), ("pixi.lock", pixi)]);
    let locked = &project.lock.as_ref().unwrap().packages[0];
    assert_eq!(format!("{} {} {}", locked.name, locked.version, locked.location), "pytorch 2.4.1 pixi.lock:6");
    assert_eq!(locked.source.as_deref(), Some("https://channels.example/pytorch"));
}

#[test]
fn a_dockerfile_is_followed_through_its_variables_stages_and_branches() {
    let text = r#"ARG CUDA=12.1.1
FROM nvidia/cuda:${CUDA}-devel-ubuntu22.04 AS build
ARG GPU=1 LIST="7.5;8.6"
ENV TORCH_CUDA_ARCH_LIST=$LIST
WORKDIR /app
RUN --mount=type=cache,target=/c apt-get install -y python3.10 && \
    # a comment
    if [ "$GPU" = "1" ]; then pip install 'torch>=2' numpy>=9; else pip install nothing; fi
RUN <<END
python3 -m pip install --no-cache-dir \
  -r /app/requirements.txt $(cat more)
END
RUN ["pip", "install", "timm==1.0"]
FROM ubuntu:22.04
COPY --from=build /opt /opt
"#;
    let (_folder, project) = read(&[("Dockerfile", text), ("requirements.txt", "scipy")]);
    let expected =
        ["Dockerfile:8 torch>=2", "Dockerfile:8 numpy", "requirements.txt:1 scipy", "Dockerfile:13 timm==1.0"];
    assert_eq!(listing(&project), expected);
    let step = &project.steps[0];
    assert_eq!(step.image.as_ref().unwrap().reference.text, "nvidia/cuda:12.1.1-devel-ubuntu22.04");
    assert_eq!(step.arch_list.as_ref().unwrap().text, "7.5;8.6");
    assert_eq!(project.image.as_ref().unwrap().reference.text, "ubuntu:22.04");
    assert_eq!(project.python[0].written.text, "3.10");
    assert_eq!(project.unread[0].location.line, 11);
}

#[test]
fn the_likeliest_entry_comes_first() {
    let entries = |files: &[(&str, &str)]| {
        entry_files(folder(&files.iter().map(|(name, text)| (*name, text.as_bytes())).collect::<Vec<_>>()).path())
    };
    let (readme, source) = (("README.md", "```\npip install torch\n```"), ("src/main.py", ""));
    let (tools, for_tests) = (("pyproject.toml", "[tool.black]"), ("requirements-dev.txt", "pytest"));
    let all = [
        ("setup.py", "setup(install_requires=['a'])"),
        ("docker/Dockerfile", ""),
        ("pyproject.toml", "[project]\ndependencies = []"),
        ("requirements.txt", ""),
        ("gpu.yaml", "dependencies:\n- pytorch"),
        ("config.yaml", "model: a"),
        ("a.txt", ""),
        for_tests,
        readme,
    ];
    let expected = "requirements.txt pyproject.toml setup.py gpu.yaml docker/Dockerfile requirements-dev.txt";
    assert_eq!(entries(&all).join(" "), expected);
    assert_eq!(entries(&[readme, source, tools, for_tests]), ["README.md", "requirements-dev.txt"]);
    assert_eq!(entries(&[("README.md", "Run it."), source, tools]), ["."]);
    assert!(entries(&[("README.md", "Run it."), tools]).is_empty());
}

#[test]
fn requirements_are_edited_line_by_line() {
    assert_moves(
        "requirements.txt",
        "# ours\nTorch == 2.1.2 ; os_name == 'posix'  # keep\ntriton==2.1.0\nscipy",
        "# ours\n--extra-index-url INDEX\nTorch==2.7.1+cu128 ; os_name == 'posix'  # keep\nnumpy<2\nscipy",
    );
    assert_moves(
        "requirements.txt",
        "-f https://wheels.example/whl/torch_stable.html\nnumpy\ntorch==2.1.2+cu118",
        "--extra-index-url INDEX\nnumpy<2\ntorch==2.7.1+cu128",
    );
}

#[test]
fn an_edit_keeps_the_encoding() {
    let utf_16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let saved = folder(&[("r.txt", &utf_16("# é\r\nnumpy\r\ntorch==2.1.2\r\n")), ("latin.txt", b"# \xe9\ntorch")]);
    let project = Project::read(saved.path(), "r.txt", &Parts::default()).unwrap();
    let expected = format!("# é\r\nnumpy<2\r\n--extra-index-url {INDEX}\r\ntorch==2.7.1+cu128\r\n");
    assert_eq!(moved(&project).unwrap(), utf_16(&expected));
    let latin = Project::read(saved.path(), "latin.txt", &Parts::default()).unwrap();
    assert!(matches!(moved(&latin), Err(EditError::Encoding(_))));
    assert!(matches!(moved(&read(&[("r.txt", "torch==2.1 --hash=sha256:00")]).1), Err(EditError::Hashes(_))));
}

#[test]
fn a_pyproject_gets_uvs_tables() {
    assert_moves(
        "pyproject.toml",
        "[project]\nrequires-python = \">=3.8, <3.12\"\ndependencies = [\n  'torch>=2', # ours\n  \"triton\",\n]\n",
        "[project]\nrequires-python = \">=3.9, <3.12\"\ndependencies = [\n  'numpy<2',\n  'torch==2.7.1', # ours\n]\n\n\
         [tool.uv.sources]\ntorch = { index = \"pytorch-cu128\", marker = \"sys_platform != 'darwin'\" }\n\n\
         [[tool.uv.index]]\nname = \"pytorch-cu128\"\nurl = \"INDEX\"\nexplicit = true\n",
    );
    let with = |version: &str, tag: &str, others: &str| {
        format!(
            "[project]\ndependencies = [\"torch=={version}\", {others}]\n[tool.uv.sources]\ntorch = [{{ index = \"pt-{tag}\" }}]\n\
             [[tool.uv.index]]\nname = \"pt-{tag}\"\nurl = \"https://mirror.example/{tag}\"\nexplicit = true\n"
        )
    };
    assert_moves(
        "pyproject.toml",
        &with("2.6.0", "cu126", "\"triton\", \"numpy\""),
        &with("2.7.1", "cu128", "\"numpy<2\""),
    );
}

#[test]
fn poetry_gets_a_source() {
    assert_moves(
        "pyproject.toml",
        "[tool.poetry.dependencies]\npython = \"^3.8\"\ntorch = \"^2.0\" # ours\ntriton = { version = \"2\" }\n",
        "[tool.poetry.dependencies]\npython = \"^3.9\"\nnumpy = \"<2\"\ntorch = { version = \"2.7.1\", source = \"pytorch-cu128\" } # ours\n\n\
         [[tool.poetry.source]]\nname = \"pytorch-cu128\"\nurl = \"INDEX\"\npriority = \"explicit\"\n",
    );
}

#[test]
fn condas_torch_moves_to_pip() {
    assert_moves(
        "environment.yml",
        "dependencies: # é\n  - python=3.7.13\n  - cudatoolkit=11.6\n  - pytorch::pytorch=1.12.1=py3.7_0\n  - pip:\n    - timm\n",
        "dependencies: # é\n  - python=3.10\n  - numpy<2\n  - pip:\n    - --extra-index-url INDEX\n    - torch==2.7.1+cu128\n    - timm\n",
    );
    assert_moves(
        "environment.yml",
        "dependencies:\n- \"pytorch=1.12\" # ours\n- numpy=1.23\n",
        "dependencies:\n- numpy<2\n- pip\n- pip:\n    - --extra-index-url INDEX\n    - torch==2.7.1+cu128\n",
    );
    assert_moves(
        "pixi.toml",
        "[dependencies]\npytorch = { version = \"<2.5\", channel = \"pytorch\" }\nnumpy = \"*\"\n\n[pypi-dependencies]\ntimm = \"*\"\n\n[tasks]\n",
        "[dependencies]\nnumpy = \"<2\"\n\n[pypi-dependencies]\ntimm = \"*\"\ntorch = { version = \"==2.7.1\", index = \"INDEX\" }\n\n[tasks]\n",
    );
}

#[test]
fn a_dockerfiles_words_stay_words() {
    assert_moves(
        "Dockerfile",
        "FROM x\nENV NEEDS=\"torch==2.1.2 tqdm\"\nRUN pip install numpy $NEEDS\n",
        "FROM x\nENV NEEDS=\"torch==2.7.1+cu128 tqdm\"\nRUN pip install 'numpy<2' $NEEDS --extra-index-url INDEX\n",
    );
    assert_moves(
        "Dockerfile",
        "FROM python:3.10\nARG TAG=cu118\nRUN pip install torch==2.1.2 \\\n  triton \\\n  numpy -i https://wheels.example/$TAG && true\n",
        "FROM python:3.10\nARG TAG=cu128\nRUN pip install torch==2.7.1+cu128 \\\n  'numpy<2' -i https://wheels.example/$TAG && true\n",
    );
    assert_moves(
        "Dockerfile",
        "FROM x\nRUN conda install -y pytorch=1.12 numpy -c pytorch\n",
        "FROM x\nRUN conda install -y 'numpy<2' -c pytorch && pip install torch==2.7.1+cu128 --extra-index-url INDEX\n",
    );
}
