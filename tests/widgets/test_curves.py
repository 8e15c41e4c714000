"""`jbayes.plot_curves`, against the means and quantiles of its draws."""

import json

import numpy as np
import pytest
import xarray as xr

import jbayes
from jbayes import ModelError
from jbayes.widgets.live.transport import encode

from .conftest import words_of


@pytest.fixture
def curves():
    """As `survival` gives them for new rows, with the times out of order."""
    values = np.random.default_rng(0).random((2, 500, 4, 3)) + np.arange(12).reshape(4, 3)
    coords = {"row": range(4), "time": [12, 0.5, 6], "age": ("row", [50] * 4)}
    coords |= {"arm": ("row", ["drug", "none"] * 2), "site": ("row", [7, 7, 9, 9])}
    return xr.DataArray(values, coords, ("chain", "draw", "row", "time"), "survival")


def test_each_curve_is_the_mean_and_interval_of_its_draws(curves):
    view = jbayes.plot_curves(curves, "time", by="arm")
    found = view.data.query("chart == 'site = 9' and layer == 'drug'")
    own = curves.sel(row=2).sortby("time")
    assert list(found.time) == [0.5, 6, 12]
    np.testing.assert_allclose(found["mean"], own.mean(["chain", "draw"]))
    ends = own.quantile([0.025, 0.975], ["chain", "draw"])
    np.testing.assert_allclose(found[["from", "to"]].T, ends, atol=0.005)
    page = view.views[0].page({})
    assert page.charts[0].y == page.charts[1].y
    json.dumps(encode(page, []), allow_nan=False)
    assert {"site = 7", "none", "time", "survival"} <= {*words_of(view.figure())}


def test_labels_on_the_axis_have_a_point_each_and_an_empty_cell_has_none(curves):
    curves[:, :, 3] = np.nan
    table = jbayes.plot_curves(curves.sel(time=6), "arm").data.dropna(subset="mean")
    assert list(zip(table.layer, table.arm, table["mean"] // 1, strict=True)) == [
        ("site = 7", "drug", 2), ("site = 7", "none", 5), ("site = 9", "drug", 8),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda d: jbayes.plot_curves(d, "tme"), "Did you mean `time`"),
        (lambda d: jbayes.plot_curves(d, "time", by="arms"), "Did you mean `arm`"),
        (lambda d: jbayes.plot_curves(d.isel(row=[0, 0]), "time"), "Several entries"),
        (lambda d: jbayes.plot_curves(d.astype(str), "time"), "are labels"),
        (lambda d: jbayes.plot_curves(d.mean("draw"), "time"), "no dimension `draw`"),
    ],
)
def test_mistakes_are_refused_at_the_call(curves, plot, message):
    with pytest.raises(ModelError, match=message):
        plot(curves)
