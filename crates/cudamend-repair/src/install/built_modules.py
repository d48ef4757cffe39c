"""Finds the modules that a build made for a package whose other files are used from its source folder."""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any

# Each module's file, relative to this one's folder.
BUILT = {}  # type: dict[str, str]


class BuiltModules:
    @staticmethod
    def find_spec(name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name not in BUILT:
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, os.path.join(os.path.dirname(__file__), BUILT[name]))


sys.meta_path.insert(0, BuiltModules)
