"""Runs example notebooks and saves them with their static results.

python examples/execute.py [NOTEBOOK ...]
"""

import re
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).parent


def execute(path):
    notebook = nbformat.read(path, as_version=4)
    folder = {"metadata": {"path": path.parent}}
    NotebookClient(
        notebook,
        resources=folder,
        store_widget_state=False,
        record_timing=False,
        coalesce_streams=True,
    ).execute()
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        if output.get("name") == "stderr":  # A warning starts with the kernel's temporary file.
            output.text = re.sub(r"(?m)^\S+\.py:\d+: ", "", output.text)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(HERE.glob("*.ipynb"))):
        started = time.perf_counter()
        execute(path)
        print(f"{path.name}: {time.perf_counter() - started:.0f} s, {path.stat().st_size:,} bytes")
