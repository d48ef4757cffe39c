//! The files that steer a package's build, and what their text tells without running them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// What a build backend reads first. A `setup.py` brings the project's modules that it imports.
const PROGRAMS: [&str; 8] =
    ["setup.py", "build.py", "hatch_build.py", "pdm_build.py", "CMakeLists.txt", "meson.build", "Makefile", "build.rs"];
const SETTINGS: [&str; 4] = ["pyproject.toml", "setup.cfg", "MANIFEST.in", "Cargo.toml"];

pub fn text_of(path: &Path) -> String {
    let bytes = Some(path).filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

pub struct Scripts {
    /// `setup.py` and `CMakeLists.txt`.
    main: String,
    /// The other build programs, and the project's modules that any of them imports.
    helpers: String,
    settings: String,
}

/// The dotted names in a file's import statements, each also joined with the names that a `from` takes.
fn imported(text: &str) -> Vec<String> {
    let of_line = |line: &str| {
        let words: Vec<_> = line.split([' ', '\t', ',', '(', ')', ';']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            ["import", ref modules @ ..] => modules.iter().map(|&module| module.to_owned()).collect(),
            ["from", module, "import", ref names @ ..] => {
                names.iter().map(|name| format!("{module}.{name}")).chain([module.to_owned()]).collect()
            }
            _ => Vec::new(),
        }
    };
    text.lines().flat_map(of_line).collect()
}

/// The places of a build backend that the project itself holds.
fn own_backend(folder: &Path) -> Option<Vec<PathBuf>> {
    let project: toml::Value = toml::from_str(&text_of(&folder.join("pyproject.toml"))).ok()?;
    let setting = |key: &str| project.get("build-system")?.get(key);
    let file = setting("build-backend")?.as_str()?.split(':').next()?.replace('.', "/") + ".py";
    let paths = setting("backend-path")?.as_array()?.iter().filter_map(toml::Value::as_str);
    Some(paths.map(|path| folder.join(path).join(&file)).collect())
}

impl Scripts {
    pub fn read(folder: &Path) -> Self {
        let main = ["setup.py", "CMakeLists.txt"].map(|name| text_of(&folder.join(name))).join("\n");
        let mut seen: BTreeSet<PathBuf> = PROGRAMS.iter().map(|name| folder.join(name)).collect();
        seen.extend(own_backend(folder).unwrap_or_default());
        let (mut waiting, mut helpers) = (Vec::from_iter(seen.iter().cloned()), String::new());
        while let Some(file) = waiting.pop() {
            let text = text_of(&file);
            // The package's own `__init__.py` is left out: it leads to all of the package's code.
            let modules = imported(&text).into_iter().filter(|name| !name.starts_with('.'));
            let files = modules.map(|name| folder.join(name.replace('.', "/") + ".py"));
            waiting.extend(files.filter(|file| file.is_file() && seen.insert(file.clone())));
            helpers.extend([&text, "\n"]);
        }
        Self { main, helpers, settings: SETTINGS.map(|name| text_of(&folder.join(name))).join("\n") }
    }

    /// The text of the programs and the settings.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.helpers.lines().chain(self.settings.lines())
    }

    fn mention(&self, word: &str) -> bool {
        self.helpers.contains(word) || self.settings.contains(word)
    }

    pub fn import(&self, module: &str) -> bool {
        imported(&self.main).iter().any(|name| name.split('.').next() == Some(module))
    }

    pub fn use_torch(&self) -> bool {
        self.import("torch") || self.helpers.contains("cpp_extension") || self.main.contains("find_package(Torch")
    }

    /// Whether the build compiles CUDA. A package may also ship `.cu` files as data, to compile them at first use.
    pub fn compile_cuda(&self, has_cuda_files: bool) -> bool {
        const COMPILING: [&str; 9] =
            ["ext_modules", "ext-modules", "Extension(", "nvcc", "NVCC", "CUDA", "cmake", "meson", "scikit_build"];
        self.helpers.contains("CUDAExtension(") || (has_cuda_files && COMPILING.iter().any(|word| self.mention(word)))
    }

    pub fn take_version_from_git(&self) -> bool {
        ["scm", "vcs", "versioneer", "versioning", "pbr", "\"git", "'git", "git_", "Git"]
            .iter()
            .any(|it| self.mention(it))
    }

    /// Whether `name` stands as a whole word or as a part of a path, other than in a list of what to leave out.
    pub fn name(&self, name: &str) -> bool {
        let is_apart = |c: char| !c.is_alphanumeric() && !"._-*".contains(c);
        let mut lines = self.lines().filter_map(|line| line.split("exclude").next()?.split("prune").next());
        lines.any(|line| line.split(is_apart).any(|word| word == name))
    }

    /// The words that look like the names of variables. CMake and make read theirs where Python cannot watch.
    pub fn variables(&self) -> BTreeSet<String> {
        let is_name = |word: &&str| {
            word.len() > 1
                && word.starts_with(|c: char| c.is_ascii_uppercase())
                && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
        };
        let words = self.lines().flat_map(|line| line.split(['"', '\'', '{', '}', '(', ')']));
        words.filter(is_name).map(str::to_owned).collect()
    }
}
