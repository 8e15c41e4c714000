"""What the dashboard says of an optimiser that starts warm, fails or has not arrived."""

import numpy as np
import pytest

import jbayes
from jbayes.widgets import dashboard
from jbayes.widgets.render.static import mime_bundle
from jbayes.widgets.views.objective import Objective
from jbayes.widgets.views.text import Summary

SOURCE = "mu ~ Normal(0, 5)\nsigma ~ HalfNormal(2)\ny ~ Normal(mu, sigma)"
DATA = {"y": [1.0, 2.5, 0.5, 4.0, 3.0]}


@pytest.mark.parametrize(
    ("method", "own"), [("svgd", "size of the update"), ("laplace", "log density")]
)
def test_a_warm_start_has_its_own_chart_also_after_loading(method, own, tmp_path):
    fit = jbayes.fit(SOURCE, DATA, method=method, draws=50, seed=1, quiet=True)
    fit.save(tmp_path / "fit.nc")
    warm, later = Objective(jbayes.load(tmp_path / "fit.nc")).page({}).charts
    assert (warm.y.label, later.y.label) == ("ELBO", own)
    first, second = (chart.marks[0].columns for chart in (warm, later))
    np.testing.assert_array_equal(np.r_[first["y"], second["y"]], fit.snapshot.objective[:, 1])
    if method == "svgd":
        assert first["y"].max() < 0 < second["y"].min()


def test_a_point_is_called_the_mode_only_if_it_is_that():
    found = jbayes.fit(SOURCE, DATA, method="map", seed=1, quiet=True).wait()
    assert Summary(found).page({}).table.head[1] == "mode"
    assert Summary(found.refit(steps=1).wait()).page({}).table.head[1] == "point reached"


def test_a_failed_search_for_the_mode_saves_its_error_once_and_no_table(monkeypatch):
    monkeypatch.setattr("jbayes.inference.approximate.running.PACE", 0)  # It reports each step.
    source = "tau ~ HalfCauchy(5)\na[5] ~ Normal(0, tau)\ny ~ Normal(a, 10)"
    fit = jbayes.fit(source, DATA, method="map", seed=1, quiet=True)
    with pytest.raises(jbayes.ModelError, match="no mode"):
        fit.wait()
    assert len(fit.snapshot.objective) > 1 and fit.summary_so_far() is None
    page = dashboard.result(fit)
    assert page.table is None and not page.charts
    assert mime_bundle(page, fit, "m")["text/html"].count("has no mode") == 1
    assert len(fit.diagnose_so_far()) == 1
