"""Has `torch.utils.cpp_extension.load` compile ported copies of outdated sources, whose files stay as they are."""

import functools
import inspect
import os

from . import stand_ins

MYPY = False
if MYPY:
    from typing import Any

SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl")


def read(path):
    # type: (str) -> bytes
    with open(path, "rb") as file:
        return file.read()


def mirror(root, into):
    # type: (str, str) -> bool
    """Copies the C++ and CUDA files under `root`, ported, if any of them has been ported."""
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names]
    ported = {path: stand_ins.ported_copy(path) for path in paths if path.endswith(SOURCES)}
    if not any(ported.values()):
        return False
    for path, content in ported.items():
        copy, content = os.path.join(into, os.path.relpath(path, root)), content or read(path)
        # ninja compiles a file again whenever it is written, and other ranks of the job may be reading it.
        if not os.path.isfile(copy) or read(copy) != content:
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            draft = "{}.{}".format(copy, os.getpid())
            with open(draft, "wb") as file:
                file.write(content)
            os.replace(draft, copy)
    return True


def install(module):
    # type: (Any) -> None
    load = module.load
    if getattr(load, "compiles_ported_copies", False):
        return

    @functools.wraps(load)
    def load_ported(*arguments, **keywords):
        # type: (Any, Any) -> Any
        given = inspect.signature(load).bind(*arguments, **keywords).arguments
        sources = [given["sources"]] if isinstance(given["sources"], str) else given["sources"]
        sources = [os.path.abspath(str(source)) for source in sources]
        root = os.path.commonpath([os.path.dirname(source) for source in sources])
        into = os.path.join(given.get("build_directory") or module._get_build_directory(given["name"], False), "ported")
        if mirror(root, into):
            folders = [os.path.abspath(str(folder)) for folder in given.get("extra_include_paths") or []]
            inside = [folder for folder in folders if os.path.commonpath([root, folder]) == root]
            given["sources"] = [os.path.join(into, os.path.relpath(source, root)) for source in sources]
            # The originals' folders come last, for what the sources include from above `root`.
            given["extra_include_paths"] = (
                [os.path.join(into, os.path.relpath(folder, root)) for folder in inside]
                + [os.path.join(stand_ins.PORTED, "include")]
                + folders
                + sorted({os.path.dirname(source) for source in sources})
            )
            return load(**given)
        return load(*arguments, **keywords)

    vars(load_ported)["compiles_ported_copies"] = True
    module.load = load_ported
