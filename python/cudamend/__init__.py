"""cudamend's IPython extension: `%load_ext cudamend`.

It tells the program what the kernel has loaded and how the last cell failed, and shows what the program prints.
The program makes every decision. Its side of the exchange is `crates/cudamend/src/commands/notebook`.
"""

import codecs
import csv
import importlib
import json
import linecache
import os
import shutil
import site
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from types import ModuleType
from typing import IO, Any, Dict, Optional, cast


def find_program() -> str:
    """The program that was installed with this module. Its folder need not be on the kernel's PATH."""
    folder = Path(__file__).parent.parent
    for record in folder.glob("cudamend-*.dist-info/RECORD"):
        for row in csv.reader(record.read_text(encoding="utf-8").splitlines()):
            if row and Path(row[0]).name in ("cudamend", "cudamend.exe") and (folder / row[0]).is_file():
                return os.path.normpath(str(folder / row[0]))
    program = shutil.which("cudamend")
    if program is None:
        raise FileNotFoundError("the cudamend program is missing: install the wheel of cudamend again")
    return program


def loaded_modules() -> Dict[str, str]:
    """The file of each loaded module. `getattr` would set off the imports of a lazy module."""
    modules = [(name, module) for name, module in list(sys.modules.items()) if issubclass(type(module), ModuleType)]
    files = {name: object.__getattribute__(module, "__dict__").get("__file__") for name, module in modules}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def describe_failure(error: Optional[BaseException]) -> Optional[Dict[str, Any]]:
    """Plain data, since the exception would keep its frames and their GPU memory alive."""
    if error is None or error.__traceback__ is None:
        return None
    stack = error.__traceback__.tb_next  # The first frame is IPython's own.
    own_frames = []
    for frame, line in traceback.walk_tb(stack):
        file = frame.f_code.co_filename
        # `%run` takes `__name__` away once its script has ended.
        if frame.f_globals.get("__name__", "__main__") == "__main__" and linecache.getlines(file):
            own_frames.append({"file": file, "line": line, "source": "".join(linecache.getlines(file))})
    return {"traceback": "".join(traceback.format_exception(type(error), error, stack)), "own_frames": own_frames}


class Extension:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.program = find_program()
        # The extension is often loaded just after the failure that it is wanted for.
        self.failure = describe_failure(getattr(shell.last_execution_result, "error_in_exec", None))
        self.last_error_id = id(getattr(sys, "last_value", None))
        self.cell_used_cudamend = True
        self.replaced: Any = {}

    def magic(self, line: str) -> None:
        """Run cudamend on this kernel's Python: `%cudamend check`, `fix`, `install PACKAGE`, `undo` or `--help`."""
        self.cell_used_cudamend = True
        self.call(line)

    def after_cell(self, result: Any) -> None:
        used_cudamend, self.cell_used_cudamend = self.cell_used_cudamend, False
        # `%run` shows a script's traceback and lets the cell succeed, so the result does not tell.
        error = getattr(sys, "last_value", None)
        failure = describe_failure(error) if id(error) != self.last_error_id else None
        self.last_error_id = id(error)
        if failure or not used_cudamend:
            self.failure = failure
        if failure:
            self.call(None)

    def call(self, line: Optional[str]) -> None:
        """Run the magic's `line`. With none, ask what is known about the failure."""
        with tempfile.TemporaryDirectory() as folder:
            reply_file = Path(folder, "reply.json")
            request = {
                "line": line,
                "python": sys.executable,
                "pid": os.getpid(),
                "path": [str(entry) for entry in sys.path],
                "modules": loaded_modules(),
                "cells": list(self.shell.history_manager.input_hist_parsed),
                "failure": self.failure,
                "replaced": self.replaced,
                "reply_file": str(reply_file),
            }
            self.run_program(json.dumps(request, ensure_ascii=False).encode("utf-8", "replace"))
            if not reply_file.exists():
                return
            reply = json.loads(reply_file.read_text(encoding="utf-8"))
        self.replaced = reply["replaced"]
        if reply["cured"]:
            self.failure = None
        for path in reply["pth_files"]:
            site.addpackage(os.path.dirname(path), os.path.basename(path), set(sys.path))
        importlib.invalidate_caches()

    def run_program(self, request: bytes) -> None:
        """Output goes to the cell as a plain text stream, which no front end reads as HTML."""
        pipe = subprocess.PIPE
        with subprocess.Popen([self.program, "notebook"], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as process:
            try:
                with cast(IO[bytes], process.stdin) as stdin:
                    stdin.write(request)
                decoder = codecs.getincrementaldecoder("utf-8")("replace")
                for chunk in iter(lambda: os.read(cast(IO[bytes], process.stdout).fileno(), 65536), b""):
                    print(decoder.decode(chunk), end="", flush=True)
            except KeyboardInterrupt:
                process.terminate()
                raise


_extensions: Dict[Any, Extension] = {}


def load_ipython_extension(shell: Any) -> None:
    extension = _extensions[shell] = Extension(shell)
    shell.register_magic_function(extension.magic, "line", "cudamend")
    shell.events.register("post_run_cell", extension.after_cell)


def unload_ipython_extension(shell: Any) -> None:
    shell.events.unregister("post_run_cell", _extensions.pop(shell).after_cell)
    del shell.magics_manager.magics["line"]["cudamend"]
