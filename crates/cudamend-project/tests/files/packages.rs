//! The project as a package: `setup.py`, `setup.cfg` and dynamic metadata.

use cudamend_project::{Origin, Parts, Project};

use crate::{asked, listing, losses, open, read, try_read};

fn extras(names: &[&str]) -> Parts {
    Parts { extras: names.iter().map(|name| (*name).to_owned()).collect(), groups: Vec::new() }
}

/// The requirements of a script that builds `needs`, and whether they are known in full.
fn evaluated(code: &str) -> (String, bool) {
    let script = format!(
        "import os, re, sys, platform\nfrom setuptools import setup\n{code}\nsetup(name='app', install_requires=needs)"
    );
    let (_folder, project) = read(&[
        ("setup.py", &script),
        ("base.txt", "# why\ntorch>=1.7.*\n\nnumpy  # arrays\n"),
        ("all.txt", "-r base.txt\nscipy >= 1.0; os_name == 'nt'\n"),
        ("helper.py", "def load(name):\n    return [line for line in open(name) if line.strip()]"),
    ]);
    (asked(project.needs().skip(1)).join(", "), losses(&project).is_empty())
}

#[test]
fn the_usual_ways_to_build_a_list_are_followed() {
    for code in [
        "needs = ['torch>=1.7'] + ['%s' % 'numpy']",
        "needs = open('base.txt').read().splitlines()",
        "from pathlib import Path\nneeds = (Path(__file__).resolve().parent / 'base.txt').read_text(encoding='utf-8')",
        "here = os.path.dirname(os.path.abspath(__file__))\nwith open(os.path.join(here, 'base.txt')) as file:\n    \
         needs = [line.strip() for line in file if not line.startswith('#')]",
        "import pkg_resources\nneeds = [f'{it.name}{it.specifier}' for it in pkg_resources.parse_requirements(open('base.txt'))]",
        "from helper import load\nneeds = load('base.txt')",
        "exec(open('helper.py').read())\nneeds = list(filter(None, map(str.strip, load('base.txt'))))",
        "table = {name: line for line, name in (re.findall(r'^((\\w+).*)$', it)[0] for it in ['numpy', 'x', 'torch>=1.7'])}\n\
         def pick(*names):\n    return [table[name] for name in names]\nneeds = pick('torch') + [table['numpy']]",
        "try:\n    needs = open('gone.txt').readlines()\nexcept OSError:\n    needs = ['torch>=1.7']\n\
         if not os.environ.get('NO_ARRAYS'):\n    needs.append('numpy')",
        "import torch\nif not torch.cuda.is_available():\n    raise SystemExit\nneeds = ['torch>=1.7', 'numpy']",
    ] {
        assert_eq!(evaluated(code), ("torch>=1.7, numpy".to_owned(), true), "{code}");
    }
}

#[test]
fn generators_that_follow_included_files_are_followed() {
    let code = "def pieces(path):\n    for line in map(str.strip, open(path)):\n        if line.startswith('-r '):\n            \
        yield from pieces(line.split(' ')[1])\n        elif line and line[0] != '#':\n            \
        yield {'parts': re.split('(>=|==)', line, maxsplit=1)}\nneeds = [''.join(it['parts']) for it in pieces('all.txt')]";
    assert_eq!(evaluated(code), ("torch>=1.7, numpy, scipy>=1.0; os_name == 'nt'".to_owned(), true));
}

#[test]
fn a_look_at_the_platform_becomes_a_marker() {
    let code = "needs = ['a']\nif platform.system() == 'Windows':\n    needs += ['b']\n\
        if sys.version_info[:2] < (3, 9):\n    needs.append('c')\nif sys.version_info >= (3, 12):\n    sys.exit('too new')";
    let (needs, is_complete) = evaluated(code);
    let expected = "a, c; python_full_version < '3.9', b; python_full_version < '3.12' and sys_platform == 'win32'";
    assert_eq!((needs.as_str(), is_complete), (expected, true));
}

#[test]
fn what_only_running_tells_is_never_taken_for_complete() {
    for (code, known) in [
        ("import torch\nneeds = ['a']\nif torch.cuda.is_available():\n    needs.append('b')", "a"),
        ("needs = ['a']\ntry:\n    import cv2\nexcept ImportError:\n    needs.append('b')", "a"),
        ("import tool\nneeds = ['a']\ntool.complete(needs)", "a"),
        ("needs = ['a', 'b==' + os.popen('version').read()]", "a"),
        ("def pick():\n    if unknown():\n        return ['b']\n    return ['a']\nneeds = pick()", ""),
        ("needs = []\nfor name in ['a', 'b']:\n    if unknown(name):\n        continue\n    needs.append(name)", ""),
        ("def again():\n    return again()\nneeds = again()", ""),
        ("needs = ['a']\nfor step in 'x' .join('0123456789' for _ in '0123456789'):\n    needs += needs", ""),
    ] {
        assert_eq!(evaluated(code), (known.to_owned(), false), "{code}");
    }
}

#[test]
fn the_package_joins_the_entry_file_and_nothing_of_it_runs() {
    let script = "import os\nfrom setuptools import setup\nos.mkdir('ran')\nopen('ran.txt', 'w').write('')\nsetup(name='My.App',\n\
        install_requires=open('requirements.txt').readlines() + [\n'tqdm'],\npython_requires='>=3.8',\n\
        extras_require={'gpu': 'xformers', 'all': ['my-app[gpu]'], ':os_name == \"nt\"': ['colorama']},\n\
        entry_points={'console_scripts': ['app = app.cli:main']})";
    let (saved, project) = open(&[("requirements.txt", "\ntorch==2.1  # why"), ("setup.py", script)]);
    let expected = ["requirements.txt:2 torch==2.1", "setup.py:5 my-app", "setup.py:7 tqdm", "setup.py:9 colorama"];
    assert_eq!(listing(&project), expected);
    assert_eq!(
        project.needs().map(|need| need.is_editable_in_place()).collect::<Vec<_>>(),
        [true, false, false, false]
    );
    assert!(matches!(project.own_package().unwrap().origin, Origin::Folder { is_editable: true, .. }));
    assert!(project.is_read_by_build("requirements.txt") && project.entry_points == ["app.cli"]);
    assert_eq!(project.python[0].range.to_string(), ">=3.8");
    assert!(project.with_parts(&extras(&["all"])).unwrap().needs().any(|need| need.name == "xformers"));
    let error = project.with_parts(&extras(&["cpu"])).unwrap_err();
    assert_eq!(error.to_string(), "the project has no extra `cpu`; it has all and gpu");
    assert_eq!(saved.path().read_dir().unwrap().count(), 2);
}

#[test]
fn declarative_metadata_is_read() {
    let config = "[metadata]\nname = app\n[options]\ninstall_requires =\n    torch>=2  # why\n    # numpy\n\
        [options.extras_require]\ngpu = file: gpu.txt\n";
    let dynamic = "[build-system]\n[project]\nname = 'app'\ndynamic = ['dependencies', 'optional-dependencies']\n\
        [tool.setuptools.dynamic]\ndependencies.file = ['base.txt']\noptional-dependencies.gpu.file = 'gpu.txt'";
    let (bare, gpu) = (("setup.py", "import setuptools\nsetuptools.setup()"), ("gpu.txt", "xformers"));
    for files in [[("setup.cfg", config), bare, gpu], [("pyproject.toml", dynamic), ("base.txt", "torch>=2"), gpu]] {
        let (_folder, project) = open(&files);
        assert_eq!(asked(project.needs()), ["app ./", "torch>=2"]);
        let mut with_gpu = asked(project.with_parts(&extras(&["gpu"])).unwrap().needs());
        with_gpu.sort();
        assert_eq!(with_gpu, ["app ./", "torch>=2", "xformers"]);
    }
}

#[test]
fn a_manifest_without_a_build_is_no_package() {
    let is_package =
        |files: &[(&str, &str)]| open(&[files, &[("requirements.txt", "a")]].concat()).1.own_package().is_some();
    let code = ("app/__init__.py", "");
    assert!(!is_package(&[("pyproject.toml", "[tool.ruff]"), code]));
    assert!(!is_package(&[("pyproject.toml", "[project]\nname = 'app'\n[tool.uv]"), code]));
    assert!(!is_package(&[("pyproject.toml", "[build-system]\n[tool.poetry]\nname = 'other'"), code]));
    assert!(!is_package(&[("setup.py", "import os\nos.system('pip install a')"), code]));
    assert!(is_package(&[("pyproject.toml", "[build-system]\n[project]\nname = 'app'\n[tool.uv]"), code]));
}

#[test]
fn an_extension_that_is_switched_off_needs_no_compiler() {
    let has_kernels = |variable: &str| {
        let script = format!("import os\nsetup(ext_modules=[CUDAExtension('a')] if os.getenv('{variable}') else [])");
        let project: Project = read(&[("setup.py", &script)]).1;
        matches!(project.own_package().unwrap().origin, Origin::Folder { has_kernels: Some(true), .. })
    };
    assert!(!has_kernels("BUILD_OPS") && has_kernels("CUDA_HOME"));
}

#[test]
fn a_malformed_script_is_refused_with_its_line() {
    let script = ("setup.py", "from setuptools import setup\nprint 'old'\nsetup()");
    let error = try_read(&[script], &Parts::default()).unwrap_err().to_string();
    assert!(error.starts_with("setup.py:2: this is not valid Python 3"), "{error}");
    assert_eq!(losses(&read(&[("requirements.txt", "a"), script]).1), ["setup.py:2"]);
    assert_eq!(losses(&read(&[("setup.py", "import os\nos.system('pip install a')")]).1), ["setup.py:1"]);
    let deep = format!("import setuptools\n{}", "[".repeat(500_000));
    let error = try_read(&[("setup.py", &deep)], &Parts::default()).unwrap_err().to_string();
    assert!(error.ends_with("its brackets nest too deeply"), "{error}");
}
