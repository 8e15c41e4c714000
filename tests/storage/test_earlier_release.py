"""Files that release 0.1 wrote open whole, and extend to the right posterior."""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import jbayes
from jbayes import ModelError
from jbayes.storage import netcdf

FOLDER = Path(__file__).with_name("release_0_1")
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
SCOPE = {"doubled": lambda x: x + x}
GRID = np.linspace(0.005, 10, 1000)


def column(fit, name):
    return fit.graph.columns[name].values


def average(values, log_weights):
    """The mean and standard deviation."""
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def gaussian_scale(y, prior, fixed, scaled):
    """The posterior of s, where y has the covariance `fixed + s² scaled`."""
    covariance = fixed + GRID[:, None, None] ** 2 * scaled
    log = -0.5 * (np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, y) @ y)
    return "s", *average(GRID, log + prior.logpdf(GRID))


def groups(fit):
    g = column(fit, "g")
    return gaussian_scale(column(fit, "y"), stats.halfnorm(0, 2), np.eye(12), g[:, None] == g)


def walk(fit):
    t = column(fit, "t")
    return gaussian_scale(column(fit, "y"), stats.halfnorm, np.eye(8) + 1e4, np.minimum.outer(t, t))


def gaps(fit):
    x, y, b = column(fit, "x"), column(fit, "y"), np.linspace(-5, 5, 1001)
    whole = ~np.isnan(x + y)
    log = stats.norm.logpdf(y[whole], b[:, None] * x[whole]).sum(1) + stats.norm.logpdf(b, 0, 2)
    return "b", *average(b, log + stats.norm.logpdf(y[1], 0, np.hypot(1, b)))


def switch(fit):
    y, k = column(fit, "y"), np.arange(1, 12)
    sides = (y.cumsum()[:-1], k), (y.sum() - y.cumsum()[:-1], 12 - k)
    log = sum(special.gammaln(2 + total) - (2 + total) * np.log(1 + n) for total, n in sides)
    return "k", *average(k, log)


def process(fit):
    """By importance sampling from the Chinese restaurant process."""
    rng, count = np.random.default_rng(0), 200_000
    a = rng.normal(0, 2, (count, 4))
    for i in range(1, 4):
        a[:, i] = a[np.arange(count), rng.integers(i + 1, size=count)]
    return 'a["p"]', *average(a[:, 0], -0.5 * ((column(fit, "y") - a) ** 2).sum(1))


def angle(fit):
    m = np.linspace(-np.pi, np.pi, 1000, endpoint=False)
    log = 0.5 * np.cos(m) + 4 * np.cos(column(fit, "y") - m[:, None]).sum(1)
    return "sin(m)", *average(np.sin(m), log)


def line(fit, slope=1):
    x = slope * column(fit, "x")
    precision = 0.25 + x @ x
    return "b", x @ column(fit, "y") / precision, precision**-0.5


EXACT = {exact.__name__: exact for exact in (groups, gaps, switch, process, walk, angle)}
EXACT |= dict.fromkeys(["laplace", "advi", "fullrank", "flow", "svgd"], line)


@pytest.mark.parametrize("name", ANSWERS)
def test_it_opens_whole_and_extends(name):
    loaded, answers = jbayes.load(FOLDER / f"{name}.nc", SCOPE), ANSWERS[name]
    with xr.open_dataset(FOLDER / f"{name}.nc", group="posterior", engine="h5netcdf") as file:
        saved = {key: array.values for key, array in file.items()}

    def assert_saved_draws_are_kept():
        for key, values in saved.items():
            found = loaded.idata["posterior"][key][:, : values.shape[1]]
            np.testing.assert_allclose(found, values, rtol=1e-7, atol=1e-10)

    assert loaded.status == "done"
    assert_saved_draws_are_kept()
    means = loaded.summary()["mean"]
    assert means[list(answers["means"])].to_dict() == pytest.approx(answers["means"])
    predicted = loaded.predict()["mu"].mean(["chain", "draw"])
    np.testing.assert_allclose(predicted, answers["predicted"], rtol=1e-7)
    assert name == "map" or loaded.loo().elpd == pytest.approx(answers["loo"])
    if name in EXACT:
        what, mean, sd = EXACT[name](loaded)
        before, more = saved["mu"].shape[1], 100 if name == "svgd" else 1000
        draws = loaded.extend(more)[what].values
        assert draws.shape[1] == before + more
        assert draws[:, before:].mean() == pytest.approx(mean, abs=0.2 * sd)
        assert draws[:, before:].std() == pytest.approx(sd, rel=0.2)
        if loaded.options.method == "nuts":
            assert_saved_draws_are_kept()


@pytest.mark.parametrize(
    ("name", "zone"),
    [
        ("zone_dateutil", "dateutil/Europe/Oslo"),
        ("zone_named_offset", datetime.timezone(datetime.timedelta(hours=2), "summer")),
    ],
)
def test_its_times_are_on_their_own_clock(name, zone):
    loaded = jbayes.load(FOLDER / f"{name}.nc")
    days = pd.DatetimeIndex(["2024-03-31 12:15", "2024-03-31 12:45"]).tz_localize(zone)
    mu = loaded.predict({"day": days})["mu"].values
    np.testing.assert_array_equal(mu, loaded["b"].values[..., None] * [1, 0])


def test_its_cache_is_picked_up_if_the_functions_give_the_saved_density(tmp_path):
    path = shutil.copy(FOLDER / "cache.nc", tmp_path)
    saved = jbayes.load(path, SCOPE)
    data = {"x": column(saved, "x").tolist(), "y": column(saved, "y")}

    def start(scope):
        return jbayes.fit(saved.graph.source, data, scope=scope, chains=2, draws=50, cache=path)

    with pytest.raises(ModelError, match="differs in the function `doubled`"):
        start({"doubled": lambda x: 2.01 * x})
    again = start(SCOPE)
    assert again.status == "done" and again["b"].equals(saved["b"])
    _, mean, sd = line(again.extend(1000).wait(), slope=2)
    assert jbayes.load(path, SCOPE)["b"][:, 50:].mean() == pytest.approx(mean, abs=0.2 * sd)


def test_its_own_functions_keep_their_meaning_where_a_built_in_has_taken_the_name():
    from numpyro.distributions import Normal

    loaded = jbayes.load(FOLDER / "own_names.nc", {"lag": lambda x: 2 * x, "AR": Normal})
    assert loaded.graph.source == "b ~ AR_(0, 2)\ny ~ Normal(lag_(b) * x, 1)"
    precision = 4 * 14 + 1 / 4
    assert loaded.extend(1000)["b"].mean() == pytest.approx(2 * 29 / precision, abs=0.02)


def test_a_run_from_before_the_independence_sampler_goes_on_in_its_own_coordinates(tmp_path):
    source = "s ~ HalfNormal(1); u[3] ~ Normal(0, s); y ~ Normal(u, 1)"
    options = {"seed": 1, "quiet": True, "draws": 20, "without": "independence"}
    fit = jbayes.fit(source, {"y": [0.0, 1, 3]}, **options).wait()
    fit.save(tmp_path / "fit.nc")
    record, tree = netcdf.read(tmp_path / "fit.nc")
    del record["rewrites"]
    record["without"] = record["options"]["without"] = []
    netcdf.write(tmp_path / "old.nc", {"posterior": tree["posterior"].to_dataset()}, record)
    loaded = jbayes.load(tmp_path / "old.nc")
    np.testing.assert_array_equal(loaded.extend(10)["u"], fit.extend(10)["u"])
