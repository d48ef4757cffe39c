//! What the evaluator knows of the libraries that a `setup.py` uses: files, paths, the platform and requirements.

use std::path::Path;

use super::calls::Arguments;
use super::evaluator::{Evaluated, Evaluator};
use super::value::Value;
use crate::names::{folder_of, joined};

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The name that a requirement starts with, and its range.
fn pieces_of(requirement: &str) -> (&str, &str) {
    let end = requirement.find(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).unwrap_or(requirement.len());
    let rest = requirement[end..].split(';').next().unwrap_or_default();
    (&requirement[..end], rest.rsplit(']').next().unwrap_or_default().trim())
}

impl Evaluator<'_> {
    fn absolute(&self, path: &str) -> String {
        joined(&self.around.current_folder, path)
    }

    /// `None` for one that is not set. The value of one that is set is never looked at, since it may be a secret.
    pub(super) fn variable(&self, name: &Value) -> Option<Value> {
        // Our own builds set CUDA's variables.
        let is_unset = |name: &str| !name.contains("CUDA") && self.around.variables.raw(name).is_none();
        (!name.text().is_some_and(is_unset)).then_some(Value::Unknown)
    }

    fn for_system(&mut self, linux: &str, windows: &str, mac: &str) -> Value {
        self.consulted.system = true;
        match self.machine.system {
            "win32" => windows.into(),
            "darwin" => mac.into(),
            _ => linux.into(),
        }
    }

    /// A late release of the machine's series, which passes any check of the last number.
    fn python_version(&mut self) -> [i64; 3] {
        self.consulted.python = true;
        [3, self.machine.python_minor, 20]
    }

    pub(super) fn attribute(&mut self, owner: &Value, name: &str) -> Value {
        let found = match (owner, name) {
            (Value::External(owner), _) => Some(self.constant(&format!("{owner}.{name}"))),
            (Value::Module(scope), _) => self.scopes[*scope].names.get(name).cloned(),
            (Value::List(list), "major" | "minor") => self.heap.lists[*list].get(usize::from(name == "minor")).cloned(),
            (Value::Path(path), "parent") => Some(Value::Path(folder_of(path).into())),
            (Value::Path(path), "parents") => {
                let above = std::iter::successors(Some(&**path), |path| Some(path.rsplit_once('/')?.0));
                Some(self.list(above.skip(1).take(64).map(|path| Value::Path(path.into()))))
            }
            (Value::Path(path), "name") => Some(last_part(path).into()),
            (Value::Requirement(_), "req" | "requirement") => Some(owner.clone()),
            (Value::Requirement(text), "name" | "project_name" | "key") => Some(pieces_of(text).0.into()),
            (Value::Requirement(text), "specifier") => Some(pieces_of(text).1.into()),
            _ => None,
        };
        found.unwrap_or(Value::Unknown)
    }

    fn constant(&mut self, name: &str) -> Value {
        match name {
            "sys.platform" => self.for_system("linux", "win32", "darwin"),
            "os.name" => self.for_system("posix", "nt", "posix"),
            "os.sep" | "os.path.sep" => "/".into(),
            "os.pardir" | "os.path.pardir" => "..".into(),
            "os.curdir" | "os.path.curdir" => ".".into(),
            "sys.argv" => self.list(["setup.py".into(), "egg_info".into()]),
            "sys.version_info" => {
                let version = self.python_version();
                self.list(version.map(Value::Int))
            }
            "sys.version" => self.python_version().map(|number| number.to_string()).join(".").into(),
            _ => match super::strings::FLAGS.iter().find(|(short, long, _)| [short, long].contains(&&name)) {
                Some((.., flag)) => Value::Int(*flag),
                None => Value::External(name.into()),
            },
        }
    }

    fn open(&mut self, path: &str, mode: Option<&Value>) -> Evaluated {
        let path = self.absolute(path);
        if !mode.is_none_or(|mode| mode.text().is_some_and(|mode| mode.starts_with('r'))) {
            self.files_written.push(path);
            return Ok(Value::Unknown);
        }
        self.spend(4096 + self.files_written.len())?;
        match (self.around.read)(&path) {
            _ if self.files_written.contains(&path) => Ok(Value::Unknown),
            Some(text) => {
                self.spend(text.len())?;
                self.files_read.push(path);
                Ok(Value::File(text.replace("\r\n", "\n").replace('\r', "\n").into()))
            }
            None => self.missing(),
        }
    }

    fn exists(&self, path: &str, test: &str) -> Value {
        let path = self.absolute(path);
        let holds = match test {
            "isfile" | "is_file" => Path::new(&path).is_file(),
            "isdir" | "is_dir" => Path::new(&path).is_dir(),
            _ => Path::new(&path).exists(),
        };
        (!self.files_written.contains(&path)).then_some(holds).into()
    }

    /// The requirements among some lines. What only pip understands is left to the reader of requirements files.
    fn requirements_in(&mut self, lines: &Value) -> Value {
        let texts = if let Value::List(_) = lines { self.heap.items(lines) } else { vec![lines.clone()] };
        let of_text = |text: &Value| match text {
            Value::Text(text) | Value::File(text) => {
                let lines = text.lines().map(|line| line.split(" #").next().unwrap_or_default().trim());
                lines
                    .filter(|line| !line.is_empty() && !line.starts_with('#'))
                    .map(|it| Value::Requirement(it.into()))
                    .collect()
            }
            _ => vec![Value::Gap],
        };
        self.list(texts.iter().flat_map(of_text).take(100_000))
    }

    pub(super) fn library_function(&mut self, name: &str, arguments: &Arguments) -> Evaluated<Option<Value>> {
        let (first, last_name) = (arguments.text(0), name.rsplit('.').next().unwrap_or(name));
        let all_joined = || {
            let mut parts = arguments.positional.iter().map(Value::text);
            parts.try_fold(String::new(), |path, part| Some(joined(&path, part?)))
        };
        Ok(match (name, first) {
            ("open" | "io.open" | "codecs.open", Some(path)) => Some(self.open(path, arguments.get(1, "mode"))?),
            ("os.path.join", _) => all_joined().map(Value::from),
            ("pathlib.Path" | "pathlib.PurePath", _) => all_joined().map(|path| Value::Path(path.into())),
            ("os.path.abspath" | "os.path.realpath", Some(path)) => Some(self.absolute(path).into()),
            ("os.path.normpath", Some(path)) => Some(joined("", path).into()),
            ("os.path.dirname", Some(path)) => Some(folder_of(path).into()),
            ("os.path.basename", Some(path)) => Some(last_part(path).into()),
            ("os.path.split", Some(path)) => Some(self.list([folder_of(path).into(), last_part(path).into()])),
            ("os.path.exists" | "os.path.isfile" | "os.path.isdir", Some(path)) => Some(self.exists(path, last_name)),
            ("os.getcwd", _) => Some(self.absolute("").into()),
            ("pathlib.Path.cwd", _) => Some(Value::Path(self.absolute("").into())),
            ("os.getenv" | "os.environ.get", Some(variable)) => {
                let default = arguments.get(1, "default").cloned().unwrap_or(Value::None);
                Some(self.variable(&variable.into()).unwrap_or(default))
            }
            ("platform.system", _) => Some(self.for_system("Linux", "Windows", "Darwin")),
            ("platform.python_version", _) => Some(self.constant("sys.version")),
            ("platform.machine", _) => {
                self.consulted.processor = true;
                let [linux, windows, mac] = match self.machine.processor {
                    "x86_64" => ["x86_64", "AMD64", "x86_64"],
                    _ => ["aarch64", "ARM64", "arm64"],
                };
                Some(self.for_system(linux, windows, mac))
            }
            ("packaging.version.Version" | "packaging.version.parse" | "pkg_resources.parse_version", Some(text))
            | ("distutils.version.LooseVersion", Some(text)) => text.parse().ok().map(Value::Version),
            ("pkg_resources.parse_requirements", _) => arguments.positional.first().map(|it| self.requirements_in(it)),
            ("pip.req.parse_requirements" | "pip._internal.req.parse_requirements", Some(path)) => {
                Some(self.open(path, None).map(|file| self.requirements_in(&file))?)
            }
            // The three steps of loading a file as a module, with the module standing for its own spec.
            ("importlib.util.spec_from_file_location", _) => {
                arguments.text(1).map(|path| self.module_at(&self.absolute(path))).transpose()?
            }
            ("importlib.util.module_from_spec", _) => arguments.positional.first().cloned(),
            _ if name.starts_with("re.") => self.regex_function(last_name, arguments)?,
            _ => None,
        })
    }

    pub(super) fn library_method(
        &mut self,
        owner: &Value,
        name: &str,
        arguments: &Arguments,
    ) -> Evaluated<Option<Value>> {
        Ok(match (owner, name) {
            (Value::File(text), "read") => Some(Value::Text(text.clone())),
            (Value::File(_), "readlines") => Some(self.list(self.heap.items(owner))),
            (Value::File(_), "close") => Some(Value::None),
            (Value::Path(path), "open") => Some(self.open(path, arguments.get(0, "mode"))?),
            (Value::Path(path), "read_text") => match self.open(path, None)? {
                Value::File(text) => Some(Value::Text(text)),
                _ => None,
            },
            (Value::Path(path), "write_text") => Some(self.open(path, Some(&"w".into()))?),
            (Value::Path(path), "resolve" | "absolute") => Some(Value::Path(self.absolute(path).into())),
            (Value::Path(path), "as_posix") => Some(Value::Text(path.clone())),
            (Value::Path(path), "exists" | "is_file" | "is_dir") => Some(self.exists(path, name)),
            (Value::Path(path), "joinpath" | "with_name") => {
                let start = if name == "joinpath" { path } else { folder_of(path) };
                let mut parts = arguments.positional.iter().map(Value::text);
                parts
                    .try_fold(start.to_owned(), |path, part| Some(joined(&path, part?)))
                    .map(|it| Value::Path(it.into()))
            }
            (Value::Match(groups), "group") => {
                let at = arguments.positional.first().map_or(Some(0), Value::int);
                at.and_then(|at| self.heap.lists[*groups].get(at as usize).cloned())
            }
            (Value::Match(groups), "groups") => Some(self.list(self.heap.lists[*groups][1..].to_vec())),
            _ => None,
        })
    }
}
