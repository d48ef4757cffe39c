"""Runs a notebook in real kernels, and prints what each code cell showed as a JSON list of strings.

A cell with the tag `restart-first` gets a new kernel.
"""

import json
import re
import sys

import nbformat
from nbclient import NotebookClient


def shown(output):
    if output.output_type == "error":
        return f"raised {output.ename}\n"
    assert output.output_type == "stream", output
    return re.sub(r"\x1b\[[0-9;]*m", "", output.text)


notebook = nbformat.read(sys.argv[1], as_version=4)
runs = [[]]
for cell in notebook.cells:
    if "restart-first" in cell.metadata.get("tags", []):
        runs.append([])
    if cell.cell_type == "code":
        runs[-1].append(cell)
for cells in runs:
    NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name=sys.argv[2], allow_errors=True).execute()
print(json.dumps(["".join(map(shown, cell.outputs)) for cells in runs for cell in cells]))
