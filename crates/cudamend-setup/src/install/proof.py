"""Imports a project's modules and the imports of its scripts, and writes one line of JSON before and after each."""

import ast
import importlib
import importlib.machinery
import json
import os
import sys
import traceback

MYPY = False
if MYPY:
    from typing import Any, Callable, Iterator

# How far below a package its other modules are tried.
DEPTH = 2
NOT_LIBRARY = {"test", "tests", "testing", "example", "examples", "scripts", "bin", "tools", "setup", "conftest"}


def is_script(path):
    # type: (str) -> bool
    """Whether importing a file would set it to work: it loops, opens files or makes a call for its effect."""
    try:
        with open(path, "rb") as file:
            body = ast.parse(file.read()).body
    except (SyntaxError, ValueError, OSError):
        return True
    for node in body:
        if isinstance(node, (ast.For, ast.While, ast.With)):
            return True
        call = getattr(node, "value", None)
        if isinstance(call, ast.Call):
            name = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
            if isinstance(node, ast.Expr) or name in ("main", "parse_args", "from_pretrained", "load"):
                return True
    return False


def modules_below(name, folders, depth):
    # type: (str, list[str], int) -> Iterator[str]
    for folder in folders:
        for entry in sorted(os.listdir(folder)):
            stem, path = entry.rsplit(".py", 1)[0], os.path.join(folder, entry)
            if not stem.isidentifier() or stem.startswith(("_", "test_")) or stem in NOT_LIBRARY:
                continue
            if entry.endswith(".py") and not is_script(path):
                yield name + "." + stem
            elif os.path.isfile(os.path.join(path, "__init__.py")):
                yield name + "." + stem
                if depth > 1 and name + "." + stem in sys.modules:
                    yield from modules_below(name + "." + stem, [path], depth - 1)


def projects_traceback():
    # type: () -> str
    """The present exception without this file's frames, whose folder differs from one proof to the next."""
    kind, error, frames = sys.exc_info()
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(kind, error, frames))


def imported_by(script):
    # type: (Any) -> Iterator[str]
    for text, _ in script["imports"]:
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


def needed_folders(lent, modules):
    # type: (list[str], set[str]) -> list[str]
    """Those of the folders that the proof has put on the path in which alone one of the modules can be found."""
    find, own = importlib.machinery.PathFinder.find_spec, list(sys.path)
    for folder in lent:
        if folder in own:
            own.remove(folder)
    tops = {name.split(".")[0] for name in modules}
    return [folder for folder in lent if any(find(top, [folder]) and not find(top, own) for top in tops)]


class Proof:
    def __init__(self, request):
        # type: (Any) -> None
        self.request = request
        self.log = open(request["log"], "w")  # noqa: SIM115 - it stays open until the process ends

    def write(self, **entry):
        # type: (Any) -> None
        self.log.write(json.dumps(entry) + "\n")
        self.log.flush()

    def attempt(self, subject, work):
        # type: (str, Callable[[], Any]) -> bool
        self.write(subject=subject, state="started")
        try:
            work()
        except SystemExit:
            self.write(subject=subject, state="exited", output=projects_traceback())
        except BaseException:
            self.write(subject=subject, state="failed", output=projects_traceback())
        else:
            self.write(subject=subject, state="passed")
            return True
        return False

    def module(self, name):
        # type: (str) -> bool
        return self.attempt(name, lambda: importlib.import_module(name))

    def is_projects(self, path):
        # type: (str) -> bool
        return path.startswith(self.request["root"] + os.sep) and not path.startswith(sys.prefix + os.sep)

    def script(self, script):
        # type: (Any) -> None
        """Runs a script's import lines, each under its own line number, as `python SCRIPT` would come to them."""
        path = os.path.join(self.request["root"], script["file"])
        search_path, known = list(sys.path), set(sys.modules)
        folder = self.request["root"] if script["module"] else os.path.dirname(path)
        sys.path.insert(0, folder)
        # People often put the project's top on PYTHONPATH for a script in a subfolder.
        sys.path.append(self.request["root"])
        sys.argv[:] = [path]
        package = script["module"] or ""
        if not path.endswith("__main__.py"):
            package = package.rpartition(".")[0]
        names = {"__name__": "__cudamend__", "__file__": path, "__package__": package or None}

        def run_imports():
            # type: () -> None
            for text, line in script["imports"]:
                exec(compile("\n" * (line - 1) + text, path, "exec"), names)

        if self.attempt(script["file"], run_imports):
            lent = self.request["path"] + [self.request["root"]]
            for needed in needed_folders(lent, (set(sys.modules) - known) | set(imported_by(script))):
                self.write(subject=script["file"], state="borrowed", output=needed)
        sys.path[:] = search_path
        # Another script's folder may have other modules under the same names, such as `utils`.
        if folder != self.request["root"]:
            for name in set(sys.modules) - known:
                top = os.path.join(folder, name.split(".")[0])
                if os.path.isdir(top) or os.path.isfile(top + ".py"):
                    del sys.modules[name]

    def run(self):
        # type: () -> None
        sys.path[:] = self.request["path"] + [entry for entry in sys.path if entry]
        loaded = [name for name in self.request["modules"] if self.module(name)]
        for script in self.request["scripts"]:
            self.script(script)
        for name in self.request["lazy_parts"]:
            parent, _, part = name.rpartition(".")
            folders = getattr(sys.modules.get(parent), "__path__", [])
            if any(os.path.isdir(os.path.join(folder, part)) for folder in folders):
                self.module(name)
        for package in self.request["packages"]:
            if package in loaded or (package not in self.request["modules"] and self.module(package)):
                folders = [folder for folder in getattr(sys.modules[package], "__path__", []) if os.path.isdir(folder)]
                for name in modules_below(
                    package, [folder for folder in folders if self.is_projects(folder)] or folders, DEPTH
                ):
                    if name not in self.request["modules"]:
                        self.module(name)
        self.write(subject="", state="finished", imported=[name for name in sys.modules if "." not in name])


def keep_bytecode_in_environment():
    # type: () -> None
    """Bytecode makes the next import quick, and has no place in the user's own folders."""
    loader = importlib.machinery.SourceFileLoader  # type: Any
    write = loader.set_data

    def set_data(self, path, data, **options):
        # type: (Any, str, bytes, Any) -> None
        if path.startswith(sys.prefix + os.sep):
            write(self, path, data, **options)

    loader.set_data = set_data


def main():
    # type: () -> None
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    keep_bytecode_in_environment()
    Proof(request).run()
    # A module may have started a thread that never ends.
    os._exit(0)


main()
