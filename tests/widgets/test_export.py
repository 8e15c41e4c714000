"""`figure`, `save` and `data`, as a script uses them."""

import gc
import re
import subprocess
import sys
import weakref
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

import jbayes
from jbayes import ModelError, widgets
from jbayes.widgets import dashboard
from jbayes.widgets.live.panel import Panel
from jbayes.widgets.render.figure import draw

from .conftest import MARKUP, words_of


def layer(view, name):
    table = view.data
    return table[table.layer == name].dropna(axis=1, how="all")


def test_every_view_has_a_figure_and_numbers(fit):
    scores = pd.DataFrame({"elpd": [-10, -14], "se": [2, 3], "weight": [0.9, 0.1]}, index=[*"ab"])
    views = [Panel([view], fit) for view in dashboard.tabs(fit)] + [widgets.comparison(scores)]
    for view in views:
        if charts := view.views[0].page({}).charts:
            figure, table = view.figure(), view.data
            assert isinstance(figure, Figure) and len(figure.axes) == len(charts)
            assert table.chart.nunique() == len(charts), view
        else:
            with pytest.raises(ModelError, match="has no chart"):
                view.figure()


def test_files_are_fit_for_a_paper(fit, tmp_path):
    view, before = fit.plot_forest(["a[g00]", f"a[{MARKUP}]"]), dict.copy(matplotlib.rcParams)
    for name in ("f.pdf", "f.SVG", "f.png"):
        view.save(tmp_path / name, width=8)
    pdf = (tmp_path / "f.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 576 " in pdf and b"/FontFile2" in pdf
    assert b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
    assert MARKUP in " ".join(
        " ".join(ElementTree.parse(tmp_path / "f.SVG").getroot().itertext()).split()
    )
    assert Image.open(tmp_path / "f.png").width == 8 * 300
    assert dict.copy(matplotlib.rcParams) == before


def test_a_view_that_is_only_saved_is_not_kept(fit):
    view = fit.plot_posterior("mu")
    view.figure()
    held, view = weakref.ref(view), None
    gc.collect()
    assert held() is None


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("f", {}, r"\.pdf, \.svg"),
        ("none/f.pdf", {}, "no folder"),
        ("f.pdf", {"width": 800}, "in inches"),
        ("f.pdf", {"ordre": "by mean"}, "Did you mean `order`"),
        ("f.pdf", {"order": "mean"}, "by mean"),
        ("f.pdf", {"mass": 0.9}, "whole number from 55 to 99"),
    ],
)
def test_mistakes_are_named_and_write_nothing(fit, tmp_path, name, options, message):
    with pytest.raises(ModelError, match=message):
        fit.plot_forest("a").save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_the_numbers_are_those_of_the_draws(fit):
    summary, forest = fit.summary("a"), fit.plot_forest("a")
    drawn = layer(forest, "95% HDI").set_index("entry").loc[summary.index]
    expected = summary[["mean", "hdi_2.5%", "hdi_97.5%"]]
    np.testing.assert_allclose(drawn[["mean", "from", "to"]], expected)

    draws, posterior = fit["mu"].values, fit.plot_posterior("mu", ref=1, rope=(0.9, 1.2))
    assert layer(posterior, "ref").above.item() == np.mean(draws > 1)
    assert layer(posterior, "ROPE").probability.item() == np.mean(abs(draws - 1.05) <= 0.15)
    bars = layer(posterior, "histogram")
    half = np.diff(bars.value).mean() / 2
    counts, _ = np.histogram(draws, [*(bars.value - half), bars.value.max() + half])
    np.testing.assert_allclose(bars.probability, counts / draws.size, atol=1.1 / draws.size)
    trace = layer(fit.plot_trace("mu"), "chain 2").query("chart == 'mu'")
    np.testing.assert_array_equal(trace.value, draws[2])


def test_keywords_set_the_controls_of_one_figure(fit):
    forest, means = fit.plot_forest("a"), fit["a"].mean(["chain", "draw"]).to_series()
    figure = forest.figure(order="by mean", mass=80, width=9)
    rows = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert rows == list(means.sort_values().index) and "80% HDI" in words_of(figure)
    assert "95% HDI" in words_of(forest.figure())
    assert "Entries 37–40 of 40." in words_of(fit.plot_posterior("a").figure(page=4))
    assert (
        "Showing 1,000 of 4,000 draws" in fit.plot_pair(["mu", "tau"]).figure().texts[0].get_text()
    )


def test_a_figure_of_edited_priors_waits_for_their_refit():
    coin = jbayes.fit("p ~ Beta(1, 1)\nk ~ Binomial(10, p)", {"k": 2}, seed=1, quiet=True)
    view = coin.priors()
    view._requests[0] = {"prior:0": 10}
    curve = layer(view, "new posterior")
    assert np.average(curve.value, weights=curve.density) == pytest.approx(12 / 21, abs=0.02)
    assert any("Refitted" in note for note in view.data.attrs["notes"])
    view.close()


def test_a_series_has_dates_and_ends_at_its_horizon():
    days = pd.date_range("2024-01-01", periods=60)
    table = pd.DataFrame({"day": days, "y": np.random.default_rng(0).normal(size=60)})
    source = "r ~ Normal(0, 1)\ny ~ Normal(r * lag(y, along=day), 1)"
    view = jbayes.fit(source, table, seed=1, quiet=True).explore(horizon=5)
    assert list(layer(view, "observed").day) == list(days)
    assert layer(view, "90% forecast").day.max() == days[-1] + pd.Timedelta(days=5)


def test_the_users_style_neither_spoils_a_figure_nor_is_changed(fit):
    page = fit.plot_posterior("mu", ref=1).views[0].page({})
    plain = draw(page)._repr_png_()
    style = {"figure.facecolor": "black", "axes.facecolor": "black", "text.color": "white"}
    style |= {"font.size": 22, "axes.grid": True, "figure.autolayout": True, "ytick.right": True}
    with matplotlib.rc_context(style | {"xtick.minor.visible": True, "lines.linewidth": 9}):
        assert draw(page)._repr_png_() == plain
    with matplotlib.rc_context({"font.family": "serif"}):
        assert draw(page).axes[0].xaxis.label.get_fontname() == "DejaVu Serif"


def test_matplotlib_is_imported_only_to_draw_and_pyplot_never():
    code = """import sys, jbayes.widgets
print("matplotlib" in sys.modules)
from jbayes.widgets.render.figure import draw
from jbayes.widgets.page import Chart, Page
draw(Page([Chart([])]))._repr_png_()
print("matplotlib.pyplot" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert re.findall("True|False", printed) == ["False", "False"]
