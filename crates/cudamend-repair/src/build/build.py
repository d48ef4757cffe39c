"""Calls one hook of a package's build backend (PEP 517) in the current folder, and writes its answer as JSON."""

import importlib
import json
import os
import sys
import traceback

MYPY = False
if MYPY:
    from typing import Any


def compile_side_by_side():
    # type: () -> None
    """Without ninja, setuptools compiles one file at a time. torch's wrapping of that is not safe in threads."""
    import setuptools  # It decides which distutils is meant.

    compiler_class = importlib.import_module("distutils.ccompiler").CCompiler
    one_by_one = compiler_class.compile

    def side_by_side(self, sources, output_dir=None, *arguments, **options):
        # type: (Any, Any, Any, Any, Any) -> Any
        running, has_failed = [], False  # type: list[int], bool
        for source in sources:
            while len(running) >= int(os.environ["MAX_JOBS"]):
                has_failed |= os.waitpid(running.pop(0), 0)[1] != 0
            if has_failed:
                break
            sys.stdout.flush()
            running.append(os.fork())
            if running[-1] == 0:
                try:
                    one_by_one(self, [source], output_dir, *arguments, **options)
                    sys.stdout.flush()
                    os._exit(0)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
        if any([os.waitpid(child, 0)[1] for child in running]) or has_failed:
            raise importlib.import_module("distutils.errors").CompileError("a file did not compile")
        return self.object_filenames(sources, output_dir=output_dir or self.output_dir or "")

    compiler_class.compile = side_by_side


def show_gpus(gpus):
    # type: (list[list[int]]) -> None
    """Many a `setup.py` leaves CUDA out unless torch sees a GPU. That script alone is told of the ones to build for."""
    import types

    import torch

    if torch.cuda.is_available():
        return

    def properties(device=None):
        # type: (Any) -> Any
        major, minor = gpus[device if isinstance(device, int) else 0]
        return types.SimpleNamespace(major=major, minor=minor, name="sm_{}{}".format(major, minor))

    def answer_setup_script(name, answer):
        # type: (str, Any) -> None
        real = getattr(torch.cuda, name)

        def either(*arguments, **options):
            # type: (Any, Any) -> Any
            is_script = os.path.basename(sys._getframe(1).f_globals.get("__file__") or "") == "setup.py"
            return (answer if is_script else real)(*arguments, **options)

        # torch itself uses attributes of some, such as `cache_clear`.
        vars(either).update({key: getattr(real, key) for key in dir(real) if not key.startswith("__")})
        setattr(torch.cuda, name, either)

    answer_setup_script("is_available", lambda: True)
    answer_setup_script("device_count", lambda: len(gpus))
    answer_setup_script("current_device", lambda: 0)
    answer_setup_script("get_device_properties", properties)
    answer_setup_script("get_device_name", lambda device=None: properties(device).name)
    answer_setup_script(
        "get_device_capability", lambda device=None: (properties(device).major, properties(device).minor)
    )


def note_inputs(inputs, scratch):
    # type: (str, str) -> None
    """Writes down each variable and file that the package's own scripts read, for `inputs.rs`."""
    descriptor = os.open(inputs, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    tools = os.path.realpath(os.path.dirname(inputs))
    # These only pass a request on: `os.getenv`, `Mapping.get`, `Path.read_text`, `shutil.copy`.
    helpers = ("os", "_collections_abc", "collections.abc", "pathlib", "shutil", "codecs", __name__)

    def is_asked_by_package():
        # type: () -> bool
        frame = sys._getframe(2)  # type: Any
        while frame and str(frame.f_globals.get("__name__")).split("._")[0] in helpers:
            # setuptools runs `setup.py` as `__main__`. A copy of all variables reads none in particular.
            if frame.f_globals is not globals() and frame.f_globals.get("__name__") == __name__:
                break
            if frame.f_code.co_name == "copy" and frame.f_globals.get("__name__") == "os":
                return False
            frame = frame.f_back
        script = os.path.realpath(frame.f_globals.get("__file__") or os.sep) if frame else ""
        return script.startswith(os.path.realpath(scratch)) and not script.startswith(tools)

    def note(line):
        # type: (str) -> None
        os.write(descriptor, os.fsencode(line + "\n"))

    for folder in [sys.prefix, sys.base_prefix] + [folder for folder in sys.path if folder.endswith("-packages")]:
        note("python " + folder)
    look_up = type(os.environ).__getitem__

    def noting_look_up(self, name):
        # type: (Any, Any) -> Any
        if is_asked_by_package():
            note("variable " + os.fsdecode(name))
        return look_up(self, name)

    def audit(event, arguments):
        # type: (str, Any) -> None
        if event == "open" and not isinstance(arguments[0], int) and is_asked_by_package():
            path = os.path.realpath(os.fsdecode(arguments[0]))
            if not arguments[2] & os.O_WRONLY:
                note("path " + path)

    setattr(type(os.environ), "__getitem__", noting_look_up)  # noqa: B010 (mypy forbids assigning to a method)
    if sys.version_info >= (3, 8):
        sys.addaudithook(audit)


def main():
    # type: () -> None
    request = json.loads(sys.argv.pop())
    note_inputs(request["inputs"], request["scratch"])
    sys.path[:1] = [os.path.abspath(folder) for folder in request["backend_path"]]
    module, _, attribute = request["backend"].partition(":")
    backend = importlib.import_module(module)
    for name in filter(None, attribute.split(".")):
        backend = getattr(backend, name)
    if request["gpus"] and module.startswith("setuptools"):
        show_gpus(request["gpus"])
    if request["wheels"] is None:
        answer = getattr(backend, "get_requires_for_build_wheel", list)()  # type: list[str]
    else:
        if module.startswith("setuptools") and hasattr(os, "fork"):
            compile_side_by_side()
        answer = [backend.build_wheel(request["wheels"])]
    with open(request["answer"], "w") as file:
        json.dump(list(answer), file)


if __name__ == "__main__":
    main()
