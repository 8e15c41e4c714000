"""A forest as a meta-analysis draws it: the pooled value under the studies, and ratios in logs."""

import numpy as np
import pytest
import xarray as xr

import jbayes
from jbayes.widgets.views.forest import Forest

from .conftest import words_of

NOISE = np.exp(np.linspace(-0.1, 0.1, 100))
DRAWS = xr.Dataset(
    {"ratio": (("draw", "study"), np.outer(NOISE, [0.5, 4, 2])), "pooled": ("draw", 3 * NOISE)},
    {"study": ["a", "b", "c"]},
)


def page(draws, **request):
    return jbayes.plot_forest(draws, ["ratio", "pooled"]).views[0].page(request)


@pytest.mark.parametrize(
    ("order", "rows"),
    [("by label", {"a": 0.5, "b": 4, "c": 2}), ("by mean", {"b": 4, "c": 2, "a": 0.5})],
)
def test_on_one_axis_a_single_number_stands_under_the_labelled_entries(order, rows):
    assert len(page(DRAWS).charts) == 2
    (chart,) = page(DRAWS, together=True, order=order).charts
    dots, labels = chart.marks[-1].columns, dict(chart.y.ticks)
    assert list(labels.values()) == [*rows, "pooled"]
    means = {labels[y]: x / NOISE.mean() for x, y in zip(dots["x"], dots["y"], strict=True)}
    assert means == pytest.approx(rows | {"pooled": 3})


def test_a_log_axis_holds_every_interval_and_has_a_line_at_one():
    ratios, pooled = page(DRAWS, log=True).charts
    assert ratios.x.scale == pooled.x.scale == "log"
    assert 0.4 < ratios.x.low < 0.5 * NOISE[0]
    assert 4 * NOISE[94] < ratios.x.high < 5
    lines = [[m.columns["x"] for m in c.marks if m.kind == "vline"] for c in (ratios, pooled)]
    assert lines == [[1], []]
    figure = jbayes.plot_forest(DRAWS).figure(together=True, log=True)
    assert [axes.get_xscale() for axes in figure.axes] == ["log"]
    assert "pooled" in words_of(figure)


def test_values_below_zero_have_no_log_axis():
    shown = page(DRAWS - 3, log=True)
    assert "log" not in [control.key for control in shown.controls]
    assert [chart.x.scale for chart in shown.charts] == ["linear", "linear"]


def test_an_expression_labels_its_axis_as_it_was_written(fit):
    assert Forest(fit, ["exp(a)"]).page({}).charts[0].x.label == "exp(a)"
