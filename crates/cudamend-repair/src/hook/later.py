"""For a module that is looked for and not imported: whoever goes on to load it from that spec still gets the repair."""

import sys

MYPY = False
if MYPY:
    from typing import Any

searching = set()  # type: set[tuple[object, str]]


def find_elsewhere(watcher, name, path, target):
    # type: (Any, str, Any, Any) -> Any
    # Another finder may ask all the others too, and so this one.
    if (watcher, name) in searching:
        return None
    searching.add((watcher, name))
    try:
        finders = [finder for finder in sys.meta_path if finder is not watcher and hasattr(finder, "find_spec")]
        return next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
    finally:
        searching.remove((watcher, name))


def find_spec(watcher, name, path, target):
    # type: (Any, str, Any, Any) -> Any
    spec = find_elsewhere(watcher, name, path, target)
    create = getattr(getattr(spec, "loader", None), "create_module", None)

    def create_module(wanted):
        # type: (Any) -> Any
        watcher.act(wanted.name)
        return create and create(wanted)

    if create:
        spec.loader.create_module = create_module
    return spec
