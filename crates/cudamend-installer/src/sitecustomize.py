"""Ends a build that uv starts before any code of the package runs, and notes the folder that holds its source."""

import os


def note_source():
    # type: () -> None
    try:
        with open(os.path.join(os.environ["CUDAMEND_SOURCES"], str(os.getpid())), "wb") as note:
            note.write(os.getcwd().encode("utf-8"))
    finally:
        os._exit(1)


note_source()
