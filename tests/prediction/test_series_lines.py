"""`AR` and `GaussianRandomWalk` as lines of a model: their arguments, gaps and forecasts."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from densities import log_density, refusal
from scipy import linalg, stats
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.statespace.sarimax import SARIMAX

from jbayes.errors import ModelError
from jbayes.posterior.likelihood import observations
from jbayes.prediction import predict

pytestmark = pytest.mark.filterwarnings("ignore:The fit has no")
RNG = np.random.default_rng(0)
PANEL = pd.DataFrame(
    {"who": list("aaaabbbbcccc"), "day": [1, 2, 3, 4] * 3, "y": RNG.normal(size=12)}
)
SHUFFLED = PANEL.sample(frac=1, random_state=0)
SCOPE = {
    "r": pd.Series([0.5, -0.3, 0.8], list("abc")),
    "s": pd.Series([1.0, 2.0, 0.5], list("abc")),
    "two": [0.5, 0.2],
}
H = RNG.normal(size=(3, 4))


def exact(x, phi, sigma, mu=0.0):
    cov = linalg.toeplitz(arma_acovf(np.r_[1, -np.array(phi)], [1], len(x), sigma**2))
    return stats.multivariate_normal(cov=cov).logpdf(x - mu)


ARGUMENTS = {
    "0.5, 2": lambda who: ([0.5], 2, 0),
    "two, s[who], 1": lambda who: ([0.5, 0.2], SCOPE["s"][who], 1),
    "r[who], 2, mu=s[who] * day": lambda who: ([SCOPE["r"][who]], 2, SCOPE["s"][who] * np.r_[1:5]),
    "[r[who], 0.1], s[who]": lambda who: ([SCOPE["r"][who], 0.1], SCOPE["s"][who], 0),
}


@pytest.mark.parametrize("arguments", ARGUMENTS)
@pytest.mark.parametrize("layout", ["rows", "levels"])
def test_arguments_that_differ_by_series(arguments, layout):
    prior = sum(exact(h, *ARGUMENTS[arguments](who)) for who, h in zip("abc", H, strict=True))
    if layout == "rows":
        source = f"h[len(y)] ~ AR({arguments}, by=who, along=day)\ny ~ Normal(h, 1)"
    else:
        source = f"h[who, day] ~ AR({arguments})\ny ~ Normal(h[who, day], 1)"
    h = H.ravel()[SHUFFLED.index] if layout == "rows" else H
    found = log_density(source, SHUFFLED, {"h": h}, SCOPE)
    assert found == pytest.approx(prior + stats.norm.logpdf(PANEL.y, H.ravel()).sum())


def test_a_bare_parameter_of_a_declared_axis_has_a_value_for_each_series():
    source = """p[who] ~ Uniform(-1, 1); q[who] ~ Exponential(1)
h[who, day] ~ AR(p, q); w[who, day] ~ GaussianRandomWalk(sigma=q, init_dist=Normal(p, 1))
y ~ Normal(h[who, day] + w[who, day], 1)"""
    p, q = SCOPE["r"].to_numpy(), SCOPE["s"].to_numpy()
    expected = sum(map(exact, H, p[:, None], q)) + stats.norm.logpdf(np.diff(H).T, 0, q).sum()
    expected += stats.norm.logpdf(H[:, 0], p).sum() - 3 * np.log(2) - q.sum()
    expected += stats.norm.logpdf(PANEL.y, 2 * H.ravel()).sum()
    assert log_density(source, SHUFFLED, {"p": p, "q": q, "h": H, "w": H}) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("h[len(y)] ~ AR(1, 1)", "must be stationary"),
        ("h[len(y)] ~ AR([0.7, 0.4], 1)", "must be stationary"),
        ("p[who] ~ Uniform(-1, 1)\nh[len(y)] ~ AR(p, 1, by=who)", "write `p[who]`"),
        ("p[who] ~ Exponential(1)\nh[len(y)] ~ AR(0.5, p, by=who)", "write `p[who]`"),
        ("p[3] ~ Uniform(-1, 1)\ng[3, len(y)] ~ AR(p, 1)\nh = g[0]", "`p[:, None]`"),
        ("h[len(y)] ~ GaussianRandomWalk(sigma=1, along=day)", "same value twice"),
    ],
)
def test_a_bad_series_is_refused(lines, words):
    assert words in str(refusal(f"{lines}\ny ~ Normal(h, 1)", PANEL))


@pytest.mark.parametrize(
    ("line", "slope", "first"),
    [("AR(0.8, 2", 0.8, 2 / 0.6), ("GaussianRandomWalk(sigma=2, init_dist=Normal(0, 3)", 1, 3)],
)
def test_each_group_is_forecast_from_its_own_end(line, slope, first, known, has_moments):
    source = f"h[len(y)] ~ {line}, by=who, along=day)\ny ~ Normal(h, 1)"
    ragged = SHUFFLED.drop([6, 7])
    fit = known(source, ragged, h=H.ravel()[ragged.index])
    new = pd.DataFrame({"who": list("abda"), "day": [6, 3, 9, 5]})
    mean = [slope**2 * H[0, 3], slope * H[1, 1], 0, slope * H[0, 3]]
    has_moments(predict(fit, new, var_names="h")["h"], mean, [2 * np.hypot(1, slope), 2, first, 2])
    with pytest.raises(ModelError, match="skips steps"):
        predict(fit, new[:1])


def test_an_autoregression_over_years_takes_the_steps_that_are_skipped(known, has_moments):
    source = "h[day] ~ AR(0.8, 2, mu=1, along=day)\nmu = h[day]\ny ~ Normal(mu, 1)"
    mu = predict(known(source, PANEL, h=H[0]), {"day": [6, 2]})["mu"]
    has_moments(mu, [1 + 0.64 * (H[0, 3] - 1), H[0, 1]], [2 * np.hypot(1, 0.8), 0])


OBSERVED = "s ~ Exponential(1)\ny ~ AR([0.9, -0.4, 0.2], s, mu=1 + 0.5 * x)"
X, Y = RNG.normal(size=(2, 24))


def state_space(y):
    return SARIMAX(y - 1 - 0.5 * X[: len(y)], order=(3, 0, 0)).filter([0.9, -0.4, 0.2, 4.0])


@pytest.mark.parametrize("gaps", [[], [0, 1, 7, 8, 9, 10, 15, 19]])
def test_an_observed_series_has_the_exact_likelihood(gaps):
    y = np.where(np.isin(np.arange(20), gaps), np.nan, Y[:20])

    def at(values):
        filled = y.copy()
        filled[gaps[:-1]] = values
        given = {"s": 2.0, "y": np.nan_to_num(filled)} if gaps else {"s": 2.0}
        return float(np.squeeze(density(given))) + 2

    # The density is quadratic in the gaps that are sampled, so differences integrate them exactly.
    density, units = partial(log_density, OBSERVED, {"x": X[:20], "y": y}), np.eye(len(gaps[:-1]))
    top, up = at(0), np.array([at(unit) for unit in units])
    precision = (
        up[:, None] + up - top - np.reshape([at(a + b) for a in units for b in units], units.shape)
    )
    slope = up - top + np.diag(precision) / 2
    total = (
        top
        + (
            slope @ np.linalg.solve(precision, slope)
            - np.linalg.slogdet(precision / (2 * np.pi))[1]
        )
        / 2
    )
    assert total == pytest.approx(state_space(y).llf)


def test_an_observed_series_is_forecast_and_checked_one_step_ahead(known, has_moments):
    y = np.r_[Y[:19], np.nan]
    fit, exact = known(OBSERVED, {"x": X[:20], "y": y}, s=2.0), state_space(y)
    for new, found in ((None, exact.get_prediction()), ({"x": X[20:]}, exact.get_forecast(4))):
        mean = found.predicted_mean + 1 + 0.5 * (X[:20] if new is None else X[20:])
        has_moments(predict(fit, new)["y"], mean, found.se_mean)
    (scored,) = observations(fit.graph)
    assert scored.log_likelihood(fit, scored.flat)[0, 0] == pytest.approx(exact.llf_obs[:19])


@pytest.mark.parametrize(
    ("line", "data"),
    [
        ("y ~ AR(r[who], s[who], m, by=who, along=day)", SHUFFLED),
        ("y[who, day] ~ AR(r[who], s[who], m)", SHUFFLED),
        ("z = y + 0\nz ~ AR(r[who], s[who], m, by=who)", PANEL.sort_values("day")),
    ],
)
def test_an_observed_panel(line, data):
    each = map(
        partial(exact, mu=0.3), PANEL.y.values.reshape(3, 4), SCOPE["r"].values[:, None], SCOPE["s"]
    )
    assert log_density(f"m ~ Flat()\n{line}", data, {"m": 0.3}, SCOPE) == pytest.approx(sum(each))
