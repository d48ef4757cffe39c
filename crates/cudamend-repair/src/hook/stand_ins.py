"""Supplies what outdated code expects of newer packages, once their modules have loaded.

It imports next to nothing at its top, since it may run in the middle of any import, that of `json` included.
"""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any, Optional

HERE = os.path.dirname(os.path.abspath(__file__))
PORTED = os.path.join(HERE, "ported")

with open(os.path.join(HERE, "stand_ins.tsv"), "rb") as table:
    ROWS = [line.split("\t") for line in table.read().decode().splitlines()]


def imported(name):
    # type: (str) -> Any
    __import__(name)
    return sys.modules[name]


def evaluate(value):
    # type: (str) -> Any
    if value.startswith("="):
        return eval(value[1:], {})
    module, _, path = value.lstrip("-").partition(":")
    result = imported(module)
    for name in filter(None, path.split(".")):
        result = getattr(result, name)
    return -result if value.startswith("-") else result


def change_arguments(module, kind, name, keyword, position, value=""):
    # type: (Any, str, str, str, str, str) -> None
    import functools

    is_class = isinstance(getattr(module, name), type)
    owner, name = (getattr(module, name), "__init__") if is_class else (module, name)
    original = getattr(owner, name)
    index = int(position) + is_class if position else None

    @functools.wraps(original)
    def changed(*arguments, **keywords):
        # type: (Any, Any) -> Any
        if kind == "ignored":
            keywords.pop(keyword, None)
            arguments = arguments[:-1] if index == len(arguments) - 1 else arguments
        elif index is not None and len(arguments) <= index:
            keywords.setdefault(keyword, evaluate(value))
        return original(*arguments, **keywords)

    setattr(owner, name, changed)


def make_if_missing(parent, name):
    # type: (Any, str) -> None
    """The import system looks in `sys.modules` again after it has loaded a module's parent."""
    from importlib.machinery import ModuleSpec
    from importlib.util import find_spec, module_from_spec

    if name not in sys.modules and hasattr(parent, "__path__") and find_spec(name) is None:
        sys.modules[name] = module_from_spec(ModuleSpec(name, None))
        setattr(parent, name.rpartition(".")[2], sys.modules[name])
        complete(sys.modules[name])


def apply(module, row):
    # type: (Any, list[str]) -> None
    kind, owner = row[:2]
    if kind == "file":
        if module.__name__ == "torch.utils.cpp_extension":
            from . import first_use

            first_use.install(module)
    elif owner.rpartition(".")[0] == module.__name__:
        make_if_missing(module, owner)
    elif owner != module.__name__:
        return
    elif kind == "name":
        if row[2] not in vars(module):
            setattr(module, row[2], evaluate(row[3]))
    elif kind == "module":
        for name, value in vars(imported(row[2])).items() if row[2] and not hasattr(module, "__file__") else ():
            if not name.startswith("__"):
                vars(module).setdefault(name, value)
    else:
        change_arguments(module, kind, *row[2:])


def complete(module):
    # type: (Any) -> None
    for row in ROWS:
        try:
            apply(module, row)
        except Exception:
            pass  # The outdated code then fails as it would have, with its own error.


def ported_copy(path):
    # type: (str) -> Optional[bytes]
    """The ported text of a file, as long as the file is still the one that was ported."""
    import zlib

    with open(path, "rb") as file:
        checksum = str(zlib.crc32(file.read()))
    for row in ROWS:
        if row[0] == "file" and row[2] == checksum and path.endswith(os.sep + os.path.normpath(row[1])):
            with open(os.path.join(PORTED, checksum), "rb") as file:
                return file.read()
    return None


def prepare(spec):
    # type: (Any) -> Any
    """Has a module that is about to be loaded come from its ported copy, and be completed afterwards."""
    loader = spec.loader
    # A class loads all built-in modules, and must stay as it is.
    if loader is None or isinstance(loader, type):
        return spec
    if any(row[0] == "file" for row in ROWS) and (spec.origin or "").endswith(".py"):
        source = ported_copy(spec.origin)
        if source is not None:
            loader.get_code = lambda name: loader.source_to_code(source, spec.origin)
    execute = loader.exec_module

    def exec_module(module):
        # type: (Any) -> None
        execute(module)
        if module.__name__ == spec.name:
            complete(module)
            # A loader that holds a local function cannot be pickled.
            for name in ("exec_module", "get_code"):
                vars(loader).pop(name, None)

    loader.exec_module = exec_module
    return spec
