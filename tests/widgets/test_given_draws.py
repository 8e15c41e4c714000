"""`jbayes.plot_posterior` and `jbayes.plot_forest` of a user's own arrays."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jbayes
from jbayes import ModelError

from .conftest import words_of


@pytest.fixture
def draws():
    rng = np.random.default_rng(0)
    coords = {"arm": ("row", ["drug", "none"]), "age": ("row", [50, 50]), "time": [0.5, 12]}
    arrays = {
        "chance": (("row", "draw", "time", "chain"), rng.random((2, 100, 2, 3))),
        "grade": (("chain", "draw"), rng.choice(["low", "high"], (3, 100))),
    }
    return xr.Dataset(arrays, coords)


def test_a_fits_draws_give_the_fits_own_plots(fit):
    names = ["mu", "count", "shifted", "a[g03]"]
    given = xr.Dataset({name: fit[name] for name in ("mu", "count", "shifted", "a")})
    options = {"ref": {"a['g03']": 1}, "rope": (0, 1), "hdi_prob": 0.8, "point": "median"}
    own = fit.plot_posterior(names, **options).data
    pd.testing.assert_frame_equal(jbayes.plot_posterior(given, names, **options).data, own)
    pd.testing.assert_frame_equal(jbayes.plot_posterior(fit, names, **options).data, own)
    ours, theirs = jbayes.plot_forest(fit["a"]), fit.plot_forest("a")
    pd.testing.assert_frame_equal(ours.data, theirs.data)
    assert words_of(ours.figure(order="by mean")) == words_of(theirs.figure(order="by mean"))


def test_entries_are_labelled_by_their_coordinates(draws):
    view, expected = jbayes.plot_forest(draws), draws.chance.mean(["chain", "draw"]).values.ravel()
    draws.chance.values[:] = 0  # The view has its own copy.
    means = view.data.query("layer == 'mean'")
    assert list(means.entry)[1:3] == ["chance[0: arm=drug, 12.0]", "chance[1: arm=none, 0.5]"]
    np.testing.assert_allclose(means["mean"], expected)
    (chart,) = view.views[0].page({"search": "none"}).charts
    assert len(chart.y.ticks) == 2
    assert view.views[0].page({"search": "2 * x"}).notes == ["No entry matches “2 * x”."]


def test_entries_go_by_their_names_in_the_summary_and_labels_have_bars(draws):
    name = jbayes.summary(draws).index[3]
    table = jbayes.plot_posterior(draws, [name, "grade"], ref={name: 0.5}).data
    (below,) = table.query("layer == 'ref'").below
    assert below == pytest.approx(float((draws.chance.isel(row=1, time=1) < 0.5).mean()))
    bars = table.query("chart == 'grade'").set_index("value").probability
    assert bars["low"] == pytest.approx(float((draws.grade == "low").mean()))


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda d: jbayes.plot_forest(d.chance.values), "this is a ndarray"),
        (lambda d: jbayes.plot_forest(d.chance.mean("draw")), "no dimension `draw`"),
        (lambda d: jbayes.plot_forest(d, "chanse"), "Did you mean `chance`"),
        (lambda d: jbayes.plot_forest(d.grade), "are labels"),
        (lambda d: jbayes.plot_posterior(d.isel(chain=0, draw=[0])), "one draw"),
        (lambda d: jbayes.plot_posterior(d, ref={"b": 0}), "not among the plots"),
        (lambda d: jbayes.plot_posterior(d, ref_val=0), "Here it is `ref`"),
        (lambda d: jbayes.plot_posterior(d, hdi_prob="95%"), "between 0 and 1"),
    ],
)
def test_mistakes_are_refused_at_the_call(draws, plot, message):
    with pytest.raises(ModelError, match=message):
        plot(draws)
