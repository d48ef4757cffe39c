//! Porting under the journal, in a real environment. The packages that the rules are about are small stand-ins.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use cudamend_core::host::LiveHost;
use cudamend_diagnosis::rules::Fault;
use cudamend_packages::Subject;
use cudamend_store::{Progress, Silent};

use super::*;
use crate::{Dialogue, Fixer, LockedJournal, Options, Proposal, RepairReport, Status};

struct Agreeing;

impl Dialogue for Agreeing {
    fn approve(&self, _: &[Fault], _: &Proposal) -> bool {
        true
    }

    fn progress(&self) -> Arc<dyn Progress> {
        Arc::new(Silent)
    }
}

struct Bench {
    folder: tempfile::TempDir,
    python: Python,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let prefix = folder.path().join("env");
        assert!(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&prefix).status().unwrap().success());
        let python = python::find(&LiveHost::current(), Some(&prefix.into())).unwrap().unwrap().python;
        let bench = Self { folder, python };
        let scheduler = "class StepLR:\n    def __init__(self, optimizer):\n        self.optimizer = optimizer\n";
        let load = "def load(name, sources, extra_include_paths=None, build_directory=None):\n    return open(sources[0]).read()\n";
        let torch = [
            ("torch/__init__.py", ""),
            ("torch/optim/__init__.py", ""),
            ("torch/optim/lr_scheduler.py", scheduler),
            ("torch/utils/__init__.py", ""),
            ("torch/utils/cpp_extension.py", load),
        ];
        bench.install("torch-2.8.0", &torch);
        let vision = [
            ("torchvision/__init__.py", "__version__ = '0.23.0'"),
            ("torchvision/transforms/__init__.py", ""),
            ("torchvision/transforms/_functional_tensor.py", "def hflip(row): return row[::-1]"),
        ];
        bench.install("torchvision-0.23.0", &vision);
        bench
    }

    fn write(&self, path: &Path, text: &str) -> PathBuf {
        let path = self.folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, text)).unwrap();
        path
    }

    fn install(&self, stem: &str, files: &[(&str, &str)]) {
        let (name, version) = stem.split_once('-').unwrap();
        let put = |path: &str, text: &str| self.write(&self.python.site.join(path), text);
        files.iter().for_each(|(path, text)| drop(put(path, text)));
        put(&format!("{stem}.dist-info/METADATA"), &format!("Name: {name}\nVersion: {version}\n"));
        put(
            &format!("{stem}.dist-info/RECORD"),
            &String::from_iter(files.iter().map(|(path, _)| format!("{path},,\n"))),
        );
    }

    fn runs(&self, code: &str) -> bool {
        let mut command = Command::new(self.python.executable.as_os_str());
        command.args(["-B", "-c", code]).current_dir(self.folder.path()).status().unwrap().success()
    }

    fn porting(&self, file: &Path, line: usize) -> Option<Porting> {
        Porting::for_failure(&LiveHost::current(), &self.python, file, Some(line), Some(self.folder.path())).unwrap()
    }

    fn apply(&self, porting: &Porting) {
        let (host, subject) =
            (LiveHost::current(), Subject { python: Some(self.python.prefix.clone()), ..Subject::default() });
        let fixer = Fixer::new(&host, &subject, Options::default(), &Agreeing);
        let report = fixer.transact(&self.python, fixer.diagnose().unwrap(), |work, _| {
            work.port(porting)?;
            Ok(RepairReport { status: Status::Repaired, ..fixer.diagnose()? })
        });
        assert_eq!(report.unwrap().status, Status::Repaired);
    }

    fn undo(&self) {
        LockedJournal::open(&self.python.prefix, Arc::new(Silent)).unwrap().undo().unwrap().unwrap();
    }

    fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let files =
            walkdir::WalkDir::new(self.folder.path()).into_iter().flatten().filter(|it| it.file_type().is_file());
        files.map(|file| (file.path().to_owned(), std::fs::read(file.path()).unwrap())).collect()
    }
}

#[test]
fn an_installed_package_is_edited_by_rename_with_a_true_record() {
    let bench = Bench::new();
    let guarded =
        "import torch\nTORCH_MAJOR = 2\nif TORCH_MAJOR != 1:\n    from torch._six import inf\nfrom . import flip\n";
    let flip = "from torchvision.transforms.functional_tensor import hflip\n";
    bench.install("old-1.0", &[("old/__init__.py", guarded), ("old/flip.py", flip)]);
    let (file, cached) = (bench.python.site.join("old/__init__.py"), bench.folder.path().join("cached"));
    std::fs::hard_link(&*file, &cached).unwrap();
    let before = bench.contents();
    assert!(bench.porting(&file, 2).is_none());

    let porting = bench.porting(&file, 4).unwrap();
    assert!(porting.summary().contains("old 1.0") && porting.summary().contains("functional_tensor"));
    bench.apply(&porting);
    assert!(bench.runs(
        "import base64, hashlib, importlib.metadata, old
assert old.inf > 1e308 and old.flip.hflip([1, 2]) == [2, 1]
for file in importlib.metadata.files('old'):
    assert file.hash.value == base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest()).decode().rstrip('=')"
    ));
    assert_eq!(std::fs::read_to_string(cached).unwrap(), guarded);
    assert!(bench.porting(&file, 4).is_none());
    bench.undo();
    assert_eq!(bench.contents(), before);
}

#[test]
fn a_projects_own_files_stay_as_they_are_and_run_through_the_hook() {
    let bench = Bench::new();
    let script = "from torch._six import container_abcs, string_classes
import collections, json, torch, torchvision.transforms.functional_tensor as F
from torch.optim.lr_scheduler import StepLR
import app.misc
assert torch._six.PY3 and isinstance(b'', string_classes) and collections.Mapping is container_abcs.Mapping
assert F.hflip([1, 2]) == [2, 1] and StepLR(1, verbose=True).optimizer == 1
";
    let main = bench.write("main.py".as_ref(), script);
    let old_test = "import torchvision\nif float(torchvision.__version__[:3]) < 0.7:\n    raise ImportError\n";
    let misc = bench.write("app/misc.py".as_ref(), old_test);
    let (before, run) = (bench.contents(), "import runpy; runpy.run_path('main.py', run_name='__main__')");
    bench.apply(&bench.porting(&main, 1).unwrap());
    assert!(bench.runs(run) && bench.porting(&main, 1).is_none());
    assert!(before.iter().all(|(path, content)| std::fs::read(path).unwrap() == *content));

    bench.write(&misc, "edited = True\n");
    assert!(bench.runs("from app.misc import edited"));
    bench.write(&misc, old_test);
    bench.undo();
    assert_eq!(bench.contents(), before);
}

#[test]
fn an_extension_that_compiles_at_first_use_is_given_a_ported_copy() {
    let bench = Bench::new();
    let script = "from torch.utils.cpp_extension import load
assert load('op', ['app/op.cu'], build_directory='env/built') == 'TORCH_CHECK(1);'";
    let (module, kernel) =
        (bench.write("app/op.py".as_ref(), script), bench.write("app/op.cu".as_ref(), "AT_CHECK(1);"));
    bench.apply(&bench.porting(&module, 2).unwrap());
    assert!(bench.runs("import app.op"));
    assert_eq!(std::fs::read_to_string(kernel).unwrap(), "AT_CHECK(1);");
}
