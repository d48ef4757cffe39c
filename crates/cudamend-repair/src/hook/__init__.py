"""cudamend's start-up hook. It waits for a repaired package to be imported. `cudamend undo` removes it."""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any


class Watcher:
    """Sees each search for a module. Every Python start pays for this file, so the work is in another."""

    def __init__(self, modules):
        # type: (list[str]) -> None
        self.modules = set(modules)

    def find_spec(self, name, path=None, target=None):
        # type: (str, object, object) -> Any
        if name not in self.modules:
            return None
        try:
            # Only an import holds the module's own lock. `importlib.util.find_spec` merely asks.
            if name in getattr(sys.modules.get("_frozen_importlib"), "_module_locks", (name,)):
                return self.act(name)
            from . import later

            return later.find_spec(self, name, path, target)
        except Exception:
            return None

    def act(self, name):
        # type: (str) -> object
        if name in self.modules:
            self.modules.remove(name)
            try:
                from . import apply

                apply.run(name)
            except Exception:
                pass  # The import then goes on as if there had been no repair, and `cudamend check` says why.
        return None


class StandInWatcher:
    """Sees the modules that outdated code misses something of, and those that have a ported copy."""

    def __init__(self, marked):
        # type: (list[str]) -> None
        self.marked = set(marked)

    def find_spec(self, name, path=None, target=None):
        # type: (str, object, object) -> Any
        if "+" + name not in self.marked and "~" + name.rpartition(".")[2] not in self.marked:
            return None
        try:
            from . import later, stand_ins

            spec = later.find_elsewhere(self, name, path, target)
            return spec and stand_ins.prepare(spec)
        except Exception:
            return None

    def catch_up(self):
        # type: () -> None
        for name in self.marked:
            if name[0] == "+" and name[1:] in sys.modules:
                from . import stand_ins

                stand_ins.complete(sys.modules[name[1:]])


def start():
    # type: () -> None
    started = any(isinstance(finder, Watcher) for finder in sys.meta_path)
    if started or os.environ.get("CUDAMEND_DISABLE", "") not in ("", "0"):
        return
    try:
        with open(os.path.join(os.path.dirname(__file__), "modules"), "rb") as file:
            names = file.read().decode().split()
    except OSError:
        return
    sys.meta_path.insert(0, Watcher(names))
    marked = [name for name in names if name[0] in "+~"]
    if marked:
        watcher = StandInWatcher(marked)
        sys.meta_path.insert(1, watcher)
        watcher.catch_up()
