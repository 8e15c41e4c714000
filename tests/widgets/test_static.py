"""The static result, as saved by a run that nobody watches, and as exported by nbconvert."""

import base64
import io
import json
import re
from html import escape

import nbclient
import nbconvert
import nbformat
import numpy as np
import pytest
from PIL import Image, ImageColor

from jbayes.widgets import dashboard
from jbayes.widgets.page import PALETTE, Chart, Page, mark
from jbayes.widgets.render.static import static_result

from .conftest import MARKUP

LABEL = "50% of $5 & <b>_x_"


def image_of(output):
    return Image.open(io.BytesIO(base64.b64decode(output.data["image/png"])))


def test_the_dashboard_is_saved_small_and_with_markup_as_text(fit):
    picture, words = result = static_result(dashboard.result(fit), fit, "groups")
    assert len(json.dumps(result)) < 35_000
    assert image_of(picture).width == 1.5 * picture.metadata["image/png"]["width"]
    html = words.data["text/html"]
    assert "<img" not in html and "Partial" not in html
    assert f"a[{escape(MARKUP)}]" in html


def test_every_tab_can_be_saved(fit):
    for view in dashboard.tabs(fit):
        page = view.static_page()
        *pictures, words = result = static_result(page, fit, "")
        assert len(pictures) == bool(page.charts)
        assert len(json.dumps(result)) < 80_000, view.title
        assert "<img src=x" not in words.data["text/html"]


def test_a_faint_band_survives_the_few_colours():
    band = mark("band", x=[0, 1], low=0, high=1, alpha=0.15)
    lines = mark("lines", x=np.linspace(0, 0.3, 40), y=np.random.default_rng(0).random((30, 40)))
    image = image_of(static_result(Page([Chart([band, lines])]), None, "")[0]).convert("RGB")
    faint = 255 - 0.15 * (255 - np.array(ImageColor.getrgb(PALETTE["accent"])))
    middle = np.array(image)[image.height // 3 : image.height // 2, 3 * image.width // 4]
    np.testing.assert_allclose(np.median(middle, axis=0), faint, atol=6)
    assert image.getpixel((0, 0)) == (255, 255, 255)


def test_characters_that_no_font_has_are_named():
    *_, words = static_result(Page([Chart([], title="Δ Жук \U0010fffd")]), None, "")
    assert "No installed font has \U0010fffd," in words.data["text/html"]


@pytest.fixture(scope="module")
def executed(tmp_path_factory):
    cells = [
        f"%load_ext jbayes\nk, coin = [2, 7], [{LABEL!r}, 'b']",
        "%%model m --data k coin --seed 1\np[coin] ~ Beta(1, 1)\nk ~ Binomial(10, p[coin])",
        "m.plot_forest()",
        "m.plot_posterior().figure()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        nbclient.execute(notebook)
    return notebook


def test_a_headless_run_waits_and_leaves_only_static_results(executed):
    picture, words = {"image/png", "text/plain"}, {"text/html", "text/latex", "text/plain"}
    kinds = [[set(output.data) for output in cell.outputs] for cell in executed.cells[1:]]
    assert kinds == [[picture, words], [picture, words], [picture]]
    assert "Partial" not in json.dumps(executed)


@pytest.mark.parametrize("sanitise", [True, False])
def test_html_has_the_images_and_the_table(executed, sanitise):
    html, _ = nbconvert.HTMLExporter(sanitize_html=sanitise).from_notebook_node(executed)
    body = html.partition("<body")[2]
    assert len(re.findall(r'<img [^>]*src="data:image/png;base64,', body)) == 3
    assert f"<td><b>p[{escape(LABEL)}]</b></td>" in body and "No problems found" in body
    assert set(re.findall("&lt;/?([a-z]+)", body)) == {"b"}


@pytest.mark.parametrize(
    ("exporter", "image", "label"),
    [
        (nbconvert.LatexExporter, r"\\adjustimage\{.*\}\{(.*)\}", r"50\% of \$5 \& \textless{}b"),
        (nbconvert.MarkdownExporter, r"!\[.*\]\((.*)\)", escape(LABEL)),
    ],
)
def test_latex_and_markdown_have_the_images_and_the_table(executed, exporter, image, label):
    text, resources = exporter().from_notebook_node(executed)
    files = [resources["outputs"][name] for name in re.findall(image, text)]
    assert [Image.open(io.BytesIO(file)).format for file in files] == ["PNG"] * 3
    assert label in text and "No problems found" in text
    assert "jbayes result" not in text and "jbayes figure" not in text
