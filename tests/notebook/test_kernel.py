"""The magics in real Jupyter kernels."""

import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

WIDGET = "application/vnd.jupyter.widget-view+json"
MODEL = "%%model {} --data df --seed 1 {}\nmu ~ Normal({}, 10)\ny ~ Normal(mu, 2)"
CELLS = {
    "set-up": "%load_ext jbayes\nimport pandas as pd\ndf = pd.DataFrame({'y': [1.0, 2.5, 0.5, 4]})",
    "model": MODEL.format("m", "", 0),
    "status": "m.status",
    "quiet": MODEL.format("far", "--quiet", 40),
    "compare": "%compare m far",
    "mistake": MODEL.format("m", "", "muu"),
    "override": "%env JBAYES_HEADLESS=0",
    "live": MODEL.format("live", "", 1),
    "await": "(await live).status",
}


@pytest.fixture(scope="module")
def outputs():
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    NotebookClient(notebook, timeout=120, allow_errors=True, store_widget_state=False).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_a_headless_cell_waits_and_shows_the_static_result_once(outputs):
    picture, shown = outputs["model"]
    assert "image/png" in picture.data
    assert "mu" in shown.data["text/html"] and WIDGET not in shown.data
    assert outputs["status"][0].data["text/plain"] == "'done'"


def test_a_quiet_cell_shows_nothing(outputs):
    assert outputs["quiet"] == []


def test_compare_shows_the_table(outputs):
    assert "far" in outputs["compare"][-1].data["text/html"]
    assert not any(WIDGET in output.data for output in outputs["compare"])


def test_a_mistake_is_one_message_with_no_traceback(outputs):
    (error,) = outputs["mistake"]
    (message,) = error.traceback
    assert error.ename == "ModelError" and "mu ~ Normal(muu, 10)" in message and "^^^" in message


def test_the_override_brings_the_widget_back_and_await_works(outputs):
    assert any(WIDGET in output.get("data", {}) for output in outputs["live"])
    assert outputs["await"][-1].data["text/plain"] == "'done'"


def test_a_restless_session_leaves_nothing_behind_and_shuts_down_cleanly():
    soak = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "soak.py")["soak"]
    (early, late), errors, (exit_code, _) = soak(16, readings=2, families=["Normal"])
    assert errors == [] and exit_code == 0
    assert late.threads <= early.threads and late.runs <= 6
