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
    "preloaded": "import importlib, os, sys; importlib.import_module('jax');",
    "in time": "%env JAX_NUM_CPU_DEVICES=2\nos.environ['JAX_ENABLE_X64'] = 'True'\n"
    "import jax\nlen(jax.devices('cpu')), jax.numpy.ones(1).dtype.name",
    "model": MODEL.format("m", "", 0),
    "status": "m.status",
    "quiet": MODEL.format("far", "--quiet", 40),
    "compare": "%compare m far",
    "mistake": MODEL.format("m", "", "muu"),
    "override": "%env JBAYES_HEADLESS=0",
    "live": MODEL.format("live", "", 1),
    "await": "(await live).status",
    "count": "import gc, ipywidgets, threading, weakref\nfits = []\n"
    "def new():\n    fit = live.refit(quiet=True).wait()\n"
    "    fits.append(weakref.ref(fit))\n    return fit\n"
    "def alive():\n"
    "    [each.join() for each in threading.enumerate() if each.name == 'jbayes-view']\n"
    "    gc.collect()\n    return [fit() is not None for fit in fits]",
    "plot #1": "new().plot_forest()",
    "plot #2": "display(new().plot_forest())",
    "plot #3": "new().plot_forest()",
    "colab #1": "new().plot_forest()",
    "colab #2": "pass",
    "three": "1",
    "more": "2",
    "results": "3",
    "alive": "alive()",
    "shared #1": "twice, boxed, once = (live.plot_forest() for _ in range(3))\n"
    "display(twice, boxed, once)\nget_ipython().run_cell('pass')\nonce.comm is not None",
    "elsewhere": "display(twice, ipywidgets.VBox([boxed]))",
    "shared #2": "[view.comm is not None for view in (twice, boxed, once)]",
}


@pytest.fixture(scope="module")
def outputs():
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    client = NotebookClient(notebook, timeout=120, allow_errors=True, store_widget_state=False)

    def name_the_cell(cell, cell_index):
        # As VS Code and Colab do. What has one name before the `#` is one cell, run again.
        name = list(CELLS)[cell_index].partition(" #")[0]
        as_colab = {"colab": {"cell_id": name}}
        client.kc.session.metadata = as_colab if name == "colab" else {"cellId": name}

    client.on_cell_start = name_the_cell
    client.execute()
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


def test_a_variable_of_jax_holds_though_jax_was_loaded_first(outputs):
    assert outputs["in time"][-1].data["text/plain"] == "(2, 'float64')"


def test_a_rerun_frees_the_fits_of_its_views_with_no_word_from_the_browser(outputs):
    assert outputs["alive"][-1].data["text/plain"] == "[False, False, True, False]"


def test_a_view_stays_open_while_another_cell_or_a_box_shows_it(outputs):
    assert outputs["shared #1"][-1].data["text/plain"] == "True"
    assert outputs["shared #2"][-1].data["text/plain"] == "[True, True, False]"


def test_a_restless_session_leaves_nothing_behind_and_shuts_down_cleanly():
    soak = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "soak.py")["soak"]
    (early, late), errors, (exit_code, _) = soak(16, readings=2, families=["Normal"])
    assert errors == [] and exit_code == 0
    assert late.threads <= early.threads and late.runs <= 6
