use super::Presence::{Absent, Defined, Served, Unknown};
use super::*;
use crate::Misfit;

impl Files for Vec<(&str, &str)> {
    fn list(&self, folder: &str) -> Vec<String> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.iter().filter_map(|(path, _)| Some(path.strip_prefix(&prefix)?.split('/').next()?.to_owned())).collect()
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(self.iter().find(|(own, _)| *own == path).ok_or(io::ErrorKind::NotFound)?.1.into())
    }
}

#[test]
fn a_name_is_found_however_a_module_comes_by_it() {
    let others = [
        ("p/core.py", "__all__ = ['shown']\ndef shown(): ...\ndef hidden(): ..."),
        ("p/open.py", "from .core import *\n_private = x = 1"),
        ("p/grown.py", "from builtins import int\n__all__ = []\n__all__.append(own)"),
        ("p/native.cpython-311-x86_64-linux-gnu.so", ""),
        ("p/typed.abi3.so", ""),
        ("p/typed.pyi", "x: int"),
    ];
    for (source, name, expected) in [
        ("try:\n  from a import x\nexcept ImportError:\n  pass", "x", Defined),
        ("if a:\n  b, (x, c) = d", "x", Defined),
        ("# x\ndef f():\n  x = 1\n'x'", "x", Absent),
        ("x = 1\ndel x", "x", Absent),
        ("x: int", "x", Absent),
        ("", "core", Defined),
        ("from .open import *", "shown", Defined),
        ("from .open import *", "hidden", Absent),
        ("from .open import *", "_private", Absent),
        ("from .grown import *", "int", Absent),
        ("T = {'x'}\ndef __getattr__(n):\n  if n in T:\n    warnings.warn(n)\n  raise E", "x", Unknown),
        ("from .native import *", "x", Unknown),
        ("from .typed import *", "x", Defined),
        ("from elsewhere import *", "x", Unknown),
        ("from . import *", "x", Unknown),
        ("if TYPE_CHECKING:\n  from .open import x", "x", Absent),
        ("T = {'a': []}\nT['a'].extend(['x'])\nsys.modules[__name__] = Lazy(T)", "x", Served),
        ("T = {'a': ['x']}\n__getattr__, __dir__ = attach(__name__, T)", "x", Served),
        ("T = ['x']\ndef __getattr__(n):\n  if n not in T:\n    raise E\n  return load(n)", "x", Served),
        ("L = ['x']\nT = {n: 0 for n in L}\ndef __getattr__(n):\n  if n in T:\n    raise E(T[n])", "x", Unknown),
        ("L = ['x']\nGONE = set(L)\nL = ['y']\nT = set(L)\n__getattr__ = serve(T)", "x", Unknown),
        ("L = ['x']\nT = set(L)\nL = ['y']\n__getattr__ = serve(T)", "x", Served),
        ("T = {'x': ('x was removed', None)}\n__getattr__ = serve(T)", "x", Unknown),
        ("for n in ['x']:\n  globals()[n] = 1", "x", Served),
        ("class E(Enum):\n  x = 1\nfor it in E:\n  setattr(module, it.name, it)", "x", Served),
        ("if __name__ == '__main__':\n  x = 1", "x", Absent),
        ("print 'old'\ndef x(): pass", "x", Defined),
    ] {
        let files = [&others[..], &[("p/__init__.py", source)]].concat();
        assert_eq!(Reader::new(&files).name("p", name), expected, "{name} in {source}");
    }
}

#[test]
fn members_and_signatures_are_followed_through_imports_and_bases() {
    let files = vec![
        ("p/__init__.py", "from .model import Model, load"),
        ("p/base.py", "class Base:\n  def __init__(self, verbose=0):\n    self.size = 1\ndef old(f): \"token\""),
        (
            "p/model.py",
            "from . import base\nfrom .base import old\nclass Model(base.Base):\n  def __init__(self, **k): ...\n\
             @old\ndef load(path, loader, *, rate=1): ...",
        ),
    ];
    let reader = Reader::new(&files);
    let moved = |name: &str| Definition { module: "p.gone".to_owned(), name: name.to_owned() };
    assert_eq!(reader.member(&moved("Model"), "size"), Defined);
    assert_eq!(reader.member(&moved("Model"), "width"), Absent);
    let keyword = |name: &str| Misfit::Keyword(name.to_owned());
    assert_eq!(reader.call(&moved("Model"), Some("__init__"), &keyword("verbose")), Defined);
    assert_eq!(reader.call(&moved("Model"), Some("__init__"), &keyword("quiet")), Absent);
    for (misfit, expected) in [
        (keyword("rate"), Defined),
        (keyword("token"), Served),
        (keyword("size"), Absent),
        (Misfit::Positional(2), Defined),
        (Misfit::Positional(3), Absent),
        (Misfit::Omitted("loader".to_owned()), Absent),
        (Misfit::Omitted("rate".to_owned()), Defined),
    ] {
        assert_eq!(reader.call(&moved("load"), None, &misfit), expected, "{misfit:?}");
    }
}
