//! Commands that are written for people: READMEs, install scripts and notebooks.

use cudamend_project::{Parts, survey};

use crate::{asked, listing, losses, open, try_read};

const README: &str = "# App
It is built on `timm==0.3.2`. Get a release with `pip install app`.
## Installing
```bash
git clone https://git.example/us/app && cd app
(base) $ conda create -n app python=3.8 -y
# CPU only
pip install torch==1.12.0 faiss-cpu
# CUDA 11.3
pip install torch==1.12.1+cu113 \\
    --extra-index-url https://wheels.example/cu113
# CUDA 10.2
pip install torch==1.12.1+cu102 torchaudio==0.12.1+cu102
pip install -U pip pytest 'numpy<2' <your-package>
```
```
git clone -b v1 https://git.example/them/apex.git
cd apex
python setup.py install
```
### macOS
    pip install tensorflow-metal
### Logging (optional)
> ```
> pip install wandb
> ```
";

#[test]
fn a_readme_is_the_entry_of_a_project_with_no_other() {
    let (_folder, project) = open(&[("README.md", README), ("app/__init__.py", "")]);
    assert_eq!(listing(&project), ["README.md:10 torch==1.12.1+cu113", "README.md:14 numpy<2", "README.md:19 apex"]);
    assert_eq!(asked(project.needs())[2], "apex git+https://git.example/them/apex.git@v1");
    assert_eq!(project.steps[0].indexes[0].url.text, "https://wheels.example/cu113");
    assert_eq!(asked(&project.hints), ["wandb", "timm==0.3.2"]);
    assert_eq!(project.python_hint.as_ref().unwrap().to_string(), "3.8");
    assert!(project.python.is_empty() && project.unread.is_empty());
    assert!(project.needs().all(|need| !need.is_editable_in_place()));
}

#[test]
fn beside_a_requirements_file_it_only_hints() {
    let readme = format!("{README}## Data\n`pip install -r requirements.txt -r gone.txt --nonsense=$(x)`");
    let (_folder, project) = open(&[("README.md", &readme), ("requirements.txt", "tqdm"), ("app/__init__.py", "")]);
    assert_eq!(asked(project.needs()), ["tqdm"]);
    let hinted = project.hints.iter().map(|need| need.name.as_str());
    assert_eq!(hinted.collect::<Vec<_>>(), ["torch", "numpy", "apex", "wandb", "timm"]);
    assert!(project.unread.is_empty() && project.files().eq(["requirements.txt"]));
}

#[test]
fn an_install_script_is_followed_through_its_variables() {
    let script = "#!/bin/bash\nV=2.1\ncat <<END\npip install nothing\nEND\npip install torch==$V \\\n  einops\n\
        if [ \"$1\" = all ]; then\n  pip install open3d\nfi\ncd ops && pip install . && cd ..\n";
    let ops = ("ops/setup.py", "setup(name='ops', install_requires=['ninja'])");
    let (_folder, project) = open(&[("install.sh", script), ops]);
    assert_eq!(
        listing(&project),
        ["install.sh:6 torch==2.1", "install.sh:7 einops", "install.sh:11 ops", "ops/setup.py:1 ninja"]
    );
    assert_eq!(losses(&project), ["install.sh:9"]);
}

#[test]
fn a_notebook_is_read_at_the_lines_of_its_file() {
    let notebook = r#"{"cells": [
{"cell_type": "markdown", "source": ["!pip install prose"]},
{"cell_type": "code", "outputs": [{"text": ["!pip install output"]}], "source": [
  "!pip install -q \"peft\u003e=0.4\" \\\n",
  "    trl==0.4.7\n",
  "%pip install xformers=={version}\n",
  "if slow:\n",
  "    !pip install flash-attn\n",
  "from google.colab import drive\n",
  "import yaml"]},
{"cell_type": "code", "source": "%%bash\npip install einops"},
{"cell_type": "code", "source": ["%%writefile a.py\n", "import cv2"]}
]}"#;
    let (_folder, project) = open(&[("demo.ipynb", notebook)]);
    assert_eq!(listing(&project), ["demo.ipynb:4 peft>=0.4", "demo.ipynb:5 trl==0.4.7", "demo.ipynb:11 einops"]);
    assert_eq!((losses(&project), asked(&project.hints)), (vec!["demo.ipynb:6".into()], vec!["flash-attn".into()]));
    assert_eq!(survey(&project).scripts[0].imports, [("import yaml".to_owned(), 10)]);
}

#[test]
fn a_malformed_notebook_is_refused_with_its_line() {
    for (text, message) in [
        ("{\"cells\": [\n{\"cell_type\"", "a.ipynb:2: this is not a notebook: EOF while parsing an object"),
        ("{}", "a.ipynb:1: this is not a notebook: it has no `cells`"),
        (
            "{\"cells\": [{\"cell_type\": \"code\",\n\"source\": 3}]}",
            "a.ipynb:2: this is not a notebook: a cell's `source` is not text",
        ),
    ] {
        assert_eq!(try_read(&[("a.ipynb", text)], &Parts::default()).unwrap_err().to_string(), message);
    }
}
