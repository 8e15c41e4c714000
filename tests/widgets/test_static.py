"""The static result, as saved by a run that nobody watches."""

import base64
import re
from html import escape
from xml.etree import ElementTree

import nbclient
import nbconvert
import nbformat
import numpy as np

from jbayes.widgets import dashboard
from jbayes.widgets.page import Chart, ChartAxis, mark
from jbayes.widgets.render.static import mime_bundle
from jbayes.widgets.render.svg import draw
from jbayes.widgets.views.forest import Forest

from .conftest import MARKUP


def images(html):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', html)
    return [ElementTree.fromstring(base64.b64decode(packed)) for packed in found]


def test_the_dashboard_is_saved_small_and_with_markup_as_text(fit):
    html = mime_bundle(dashboard.result(fit), fit, "groups")["text/html"]
    assert len(html) < 25_000
    assert "<img src=x" not in html
    assert f"<th>a[{escape(MARKUP)}]</th>" in html
    (image,) = images(mime_bundle(Forest(fit, f"a[{MARKUP}]").static_page(), fit, "")["text/html"])
    assert "<img src=x on…1)> $$x$$ & co" in image.itertext()
    assert "Partial" not in html


def test_every_tab_can_be_saved(fit):
    for view in dashboard.tabs(fit):
        page = view.static_page()
        html = mime_bundle(page, fit, "")["text/html"]
        assert len(images(html)) == len(page.charts)
        assert len(html) < 80_000, view.title
        assert "<img src=x" not in html


def test_marks_land_on_their_ticks():
    dots = mark("points", x=np.array([2.0, np.nan]), y=np.array([30.0, 10.0]), size=7)
    image = ElementTree.fromstring(
        draw(Chart([dots], ChartAxis("\0x", 0, 4), ChartAxis("y", 0, 50)), 400)
    )
    ticks = {text.text: text.attrib for text in image.iterfind(".//{*}text")}
    (path,) = image.iterfind(".//{*}path[@stroke-width='7']")
    assert path.get("d") == f"M{ticks['2']['x']} {int(ticks['30']['y']) - 4}h0"


def test_a_headless_run_waits_and_leaves_only_static_results(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [
        "%load_ext jbayes\nk = 2",
        "%%model coin --data k --seed 1\np ~ Beta(1, 1)\nk ~ Binomial(10, p)",
        "coin.extend(500).plot_trace()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook)
    for cell in notebook.cells[1:]:
        (output,) = cell.outputs
        assert set(output.data) == {"text/html", "text/plain"}
        assert "Partial" not in output.data["text/html"]
    exported, _ = nbconvert.HTMLExporter(template_name="basic").from_notebook_node(notebook)
    assert len(images(exported)) == 3
    assert "No problems found" in exported
