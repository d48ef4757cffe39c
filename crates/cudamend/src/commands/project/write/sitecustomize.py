"""Ends every Python that a lock tool starts, but the user's keyring, before a build can run any code."""

import os
import sys

if not os.path.basename(getattr(sys, "argv", [""])[0]).startswith("keyring"):
    with open(os.path.join(os.path.dirname(__file__), "build-wanted"), "w"):
        pass
    os._exit(1)
