//! Small stand-ins for torch, its add-ons and nvcc, which are too large for a test. The wheels, the ELF files and the
//! GPU code's headers are real, and uv installs them; the versions are those of real releases, so the tables apply.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::sample::library;
use crate::support::{CUDAMEND, Run, Sandbox};
use crate::toolkit::Mirror;

pub const A100: &[&str] = &["--gpu", "A100", "--driver", "550.54.15"];
pub const RTX_5090: &[&str] = &["--gpu", "RTX 5090", "--driver", "580.95.05"];

/// C for a section with one container of machine code for the architecture `SM`.
const GPU_CODE: &str = r#"__attribute__((section(".nv_fatbin"), used, aligned(8)))
static const unsigned code[22] = { 0xBA55ED50, 0x100001, 72, 0, 2, 64, 8, 0, 0, 0, 0, SM };"#;
/// The function of c10 by which the old C++ ABI is told, and its spelling under the new one.
pub const OLD_ABI: &str = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs";
pub const NEW_ABI: &str =
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

/// A symbol that only one series of torch has.
pub fn symbol_of(torch: &str) -> String {
    format!("_ZN3c105api{}Ev", torch.replace('.', "").get(..2).unwrap())
}

/// How an add-on's library was built.
#[derive(Clone)]
pub struct Built {
    pub symbol: String,
    pub cuda: u32,
    /// `None` for a CPU build.
    pub sm: Option<u32>,
    pub is_cut: bool,
}

impl Built {
    pub fn against(torch: &str, sm: u32) -> Self {
        Self { symbol: symbol_of(torch), cuda: 12, sm: Some(sm), is_cut: false }
    }
}

pub struct Shop {
    pub sandbox: Sandbox,
    pub prefix: PathBuf,
    /// Stands in for the user's index, PyTorch's, GitHub and every other maker's server.
    pub mirror: Mirror,
}

impl Shop {
    /// An environment with torch 2.5.1 for CUDA 12.4, which has code for an A100.
    pub fn with_torch() -> Self {
        let sandbox = Sandbox::new();
        let shop = Self { prefix: sandbox.venv("env", &[]), sandbox, mirror: Mirror::empty() };
        shop.publish("/simple", &shop.torch("2.5.1", "12.4", 80));
        shop.uv(&["install", "torch==2.5.1"]);
        shop
    }

    pub fn compiled(&self, name: &str, source: &str, needs: &[&str]) -> Vec<u8> {
        let mut flags = vec!["-w", "-Wl,--no-as-needed,-rpath,$ORIGIN:$ORIGIN/lib:$ORIGIN/../nvidia/cuda_runtime/lib"];
        let needed: Vec<_> =
            needs.iter().map(|name| self.sandbox.path("objects").join(name).display().to_string()).collect();
        flags.extend(needed.iter().map(String::as_str));
        std::fs::read(library(&self.sandbox, &format!("objects/{name}"), source, &flags)).unwrap()
    }

    /// `name` is the distribution and version, as in a file name. `metadata` is further lines of METADATA.
    pub fn wheel(&self, name: &str, metadata: &str, files: &[(&str, &[u8])]) -> PathBuf {
        let (project, version) = name.split_once('-').unwrap();
        let metadata = format!("Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{metadata}");
        let info = |file| format!("{name}.dist-info/{file}");
        let mut files: Vec<_> = files.iter().map(|(path, content)| (path.to_string(), content.to_vec())).collect();
        files.push((info("METADATA"), metadata.into()));
        files.push((info("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n".into()));
        let hash = |content: &[u8]| cudamend_store::digest([content]);
        let record: String = files
            .iter()
            .map(|(path, content)| format!("{path},sha256={},{}\n", hash(content), content.len()))
            .collect();
        files.push((info("RECORD"), format!("{record}{},,\n", info("RECORD")).into()));
        let path = self.sandbox.write(format!("wheels/{name}-py3-none-any.whl"), "");
        let mut archive = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
        for (name, content) in files {
            archive
                .start_file(
                    name,
                    zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
                )
                .unwrap();
            archive.write_all(&content).unwrap();
        }
        archive.finish().unwrap();
        path
    }

    /// Its CUDA runtime is published on the user's index.
    pub fn torch(&self, version: &str, cuda: &str, sm: u32) -> PathBuf {
        self.torch_needing(version, cuda, sm, "", "")
    }

    /// With further lines of METADATA, and code that its import runs.
    pub fn torch_needing(&self, version: &str, cuda: &str, sm: u32, metadata: &str, code: &str) -> PathBuf {
        let runtime = self.compiled("libcudart.so.12", &format!("const char *release = \"{cuda}\";"), &[]);
        let files = [("nvidia/cuda_runtime/lib/libcudart.so.12", &*runtime)];
        self.publish("/simple", &self.wheel(&format!("nvidia_cuda_runtime_cu12-{cuda}.99"), "", &files));
        let c10 = self.compiled("libc10.so", &format!("void {}() {{}} void {OLD_ABI}() {{}}", symbol_of(version)), &[]);
        let kernels = self.compiled("libtorch_cuda.so", &GPU_CODE.replace("SM", &sm.to_string()), &[]);
        let module = self.compiled("_C.so", "", &["libc10.so", "libtorch_cuda.so", "libcudart.so.12"]);
        let start = "import ctypes, types\nfrom . import version\nctypes.CDLL(__path__[0] + '/_C.so', ctypes.RTLD_GLOBAL)\n\
            backends = types.SimpleNamespace(cudnn=types.SimpleNamespace(version=int))\n";
        let start = format!("{start}{code}");
        let facts = format!("__version__ = '{version}'\ncuda = '{cuda}'\n");
        let files = [
            ("torch/__init__.py", start.as_bytes()),
            ("torch/version.py", facts.as_bytes()),
            ("torch/include/ATen/ATen.h", b"#if __cplusplus < 202002L\n"),
            ("torch/_C.so", &module),
            ("torch/lib/libc10.so", &c10),
            ("torch/lib/libtorch_cuda.so", &kernels),
        ];
        self.wheel(
            &format!("torch-{version}"),
            &format!("Requires-Dist: nvidia-cuda-runtime-cu12=={cuda}.99\n{metadata}"),
            &files,
        )
    }

    const START_OF_ADD_ON: &str = "import ctypes, torch\nctypes.CDLL(__path__[0] + '/_C.so')\n";

    pub fn add_on(&self, name: &str, metadata: &str, built: &Built) -> PathBuf {
        let runtime = format!("libcudart.so.{}", if built.cuda == 11 { "11.0" } else { "12" });
        if !self.sandbox.path("objects").join(&runtime).exists() {
            self.compiled(&runtime, "", &[]);
        }
        let code = built.sm.map(|sm| GPU_CODE.replace("SM", &sm.to_string())).unwrap_or_default();
        let mut module = self.compiled(
            "_C.so",
            &format!("{code} void {0}(); void go() {{ {0}(); }}", built.symbol),
            &["libc10.so", &runtime],
        );
        module.truncate(if built.is_cut { 5000 } else { usize::MAX });
        let folder = name.split_once('-').unwrap().0;
        let files = [
            (&*format!("{folder}/__init__.py"), Self::START_OF_ADD_ON.as_bytes()),
            (&*format!("{folder}/_C.so"), &*module),
        ];
        self.wheel(name, metadata, &files)
    }

    /// A project whose build hard-codes three GPUs and C++17, and leaves CUDA out unless it is forced.
    pub fn source(&self, name: &str, version: &str) -> PathBuf {
        let backend = r#"
import os, subprocess, sys, zipfile
def build_wheel(folder, **_):
    import torch
    stem, lib = "NAME-VERSION", torch.__path__[0] + "/lib"
    if os.environ.get("FORCE_CUDA") == "1":
        targets = ["-gencode=arch=compute_{0},code=sm_{0}".format(sm) for sm in (70, 80, 90)]
        subprocess.check_call([os.environ["CUDA_HOME"] + "/bin/nvcc", "-c", "kernel.cu", "-std=c++17", "-I" + os.path.dirname(os.__file__)] + targets)
    symbol = "_ZN3c105api{}Ev".format(torch.version.__version__.replace(".", "")[:2])
    open("module.c", "w").write("void {0}(); void go() {{ {0}(); }}".format(symbol))
    objects = [name for name in os.listdir() if name.endswith(".o")]
    subprocess.check_call([os.environ["CC"], "-shared", "-fPIC", "module.c", "-o", "_C.so", lib + "/libc10.so"] + objects)
    files = {"NAME/__init__.py": START, "NAME/_C.so": open("_C.so", "rb").read()}
    files[stem + ".dist-info/METADATA"] = open("PKG-INFO").read()
    files[stem + ".dist-info/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n"
    files[stem + ".dist-info/RECORD"] = "".join(name + ",,\n" for name in list(files) + [stem + ".dist-info/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, stem + "-py3-none-any.whl"), "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return stem + "-py3-none-any.whl"
"#;
        let backend = backend
            .replace("NAME", name)
            .replace("VERSION", version)
            .replace("START", &format!("{:?}", Self::START_OF_ADD_ON));
        let project = "[build-system]\nrequires = ['torch']\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
        let info = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Dist: torch\n");
        for (file, content) in
            [("backend.py", &*backend), ("pyproject.toml", project), ("PKG-INFO", &info), ("kernel.cu", GPU_CODE)]
        {
            self.sandbox.write(format!("{name}-{version}/{file}"), content);
        }
        self.sandbox.path(format!("{name}-{version}"))
    }

    pub fn source_archive(&self, name: &str, version: &str) -> PathBuf {
        let (folder, archive) = (self.source(name, version), format!("{name}-{version}.tar.gz"));
        self.sandbox.command("tar").args(["czf", &archive]).arg(folder.file_name().unwrap()).ends_with(0);
        self.sandbox.path(archive)
    }

    /// A toolkit whose nvcc compiles a `.cu` as C for the last architecture that it is given, and notes its arguments.
    pub fn install_nvcc(&self, release: &str) {
        let script = format!(
            "#!/bin/sh\ncase $1 in --version|-V) exec echo 'Cuda compilation tools, release {release}, V{release}.1';; esac\n\
             echo \"$@\" >> {}\nfor word; do case $word in *code=sm_*) sm=${{word##*_}};; esac; done\n\
             gcc -w -fPIC -DSM=$sm -xc -c kernel.cu\n",
            self.sandbox.path("nvcc.log").display()
        );
        for program in ["nvcc", "ninja"] {
            self.sandbox
                .command("chmod")
                .arg("+x")
                .arg(self.sandbox.write(format!("cuda/bin/{program}"), &script))
                .ends_with(0);
        }
        for header in ["cuda_runtime.h", "cusparse.h", "cublas_v2.h", "cusolverDn.h"] {
            self.sandbox.write(format!("cuda/include/{header}"), "");
        }
        self.sandbox.write("cuda/include/crt/host_config.h", "#if __GNUC__ > 99\n");
        self.sandbox
            .write("cuda/lib64/libcudart.so", std::fs::read(self.sandbox.path("objects/libcudart.so.12")).unwrap());
    }

    pub fn nvcc_log(&self) -> String {
        std::fs::read_to_string(self.sandbox.path("nvcc.log")).unwrap_or_default()
    }

    /// Adds a file to the index at `root`.
    pub fn publish(&self, root: &str, file: &std::path::Path) {
        let name = file.file_name().unwrap().to_str().unwrap();
        let files = &mut self.mirror.state().files;
        let page = files.entry(format!("{root}/{}/", name.split('-').next().unwrap().replace('_', "-"))).or_default();
        page.extend(format!("<a href=\"{root}/{name}\">{name}</a>\n").bytes());
        files.insert(format!("{root}/{name}"), std::fs::read(file).unwrap());
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.mirror.serve(self.sandbox.command(program));
        for (name, folder) in [("PYTORCH", "whl"), ("GITHUB", "github"), ("WHEELS", "makers")] {
            command.env(format!("CUDAMEND_{name}_MIRROR"), format!("{}/{folder}", self.mirror.address));
        }
        let path = format!("{}:{}", self.sandbox.path("cuda/bin").display(), std::env::var("PATH").unwrap());
        command
            .env("PATH", path)
            .env("CUDAMEND_HTTP_TIMEOUT", "60")
            .env("UV_HTTP_TIMEOUT", "60")
            .env_remove("PIP_FIND_LINKS");
        command.env_remove("CC").env_remove("CXX").env_remove("MAX_JOBS").env_remove("TORCH_CUDA_ARCH_LIST");
        command
    }

    pub fn uv(&self, words: &[&str]) {
        self.command("uv").arg("pip").args(words).arg("--python").arg(&self.prefix).ends_with(0);
    }

    pub fn cudamend(&self, words: &[&str], machine: &[&str]) -> Command {
        let mut command = self.command(CUDAMEND);
        command.args(words).arg("--python").arg(&self.prefix).args(machine);
        command
    }

    pub fn undo(&self) {
        self.cudamend(&["undo", "--yes", "--offline"], &[]).ends_with(0);
    }

    /// Imports some packages, and gives their versions.
    pub fn versions(&self, names: &str) -> String {
        let code = format!("import importlib.metadata as m, {names}; print(*map(m.version, {names:?}.split(', ')))");
        self.command(self.prefix.join("bin/python")).args(["-c", &code]).ends_with(0).stdout.trim_end().to_owned()
    }
}
