"""Prints the arguments that run pip in this interpreter, one a line. Runs on Python 3.5 and later."""

import sys

# With -c the current folder comes first, and a project's own modules would hide the standard ones.
sys.path[:] = [entry for entry in sys.path if entry]


def pip_arguments() -> "list[str]":
    import glob
    import importlib.util
    import os
    import sysconfig

    if importlib.util.find_spec("pip"):
        # `-m pip` would run a `pip.py` of the current folder.
        drop_current = "import sys; sys.path[:] = filter(None, sys.path)"
        return ["-c", drop_current + "; import runpy; runpy.run_module('pip', run_name='__main__', alter_sys=True)"]
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    # Debian and Fedora keep ensurepip's wheels in a folder of their own.
    for folder in filter(None, [bundled, sysconfig.get_config_var("WHEEL_PKG_DIR")]):
        wheels = glob.glob(os.path.join(glob.escape(folder), "pip-*.whl"))
        if wheels:
            return [os.path.join(max(wheels), "pip")]
    return []


sys.stdout.buffer.write("\n".join(pip_arguments()).encode("utf-8"))
