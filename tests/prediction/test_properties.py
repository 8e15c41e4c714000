"""What holds for every kind of model."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.prediction import predict
from jbayes.snapshot import Draws

rng = np.random.default_rng(5)
N = 30
TABLE = pd.DataFrame(
    {
        "g": np.tile(list("cab"), N // 3),
        "u": np.tile([0.5, 1.0, 2.0], N // 3),
        "year": np.repeat(np.arange(2000, 2006), N // 6),
        "t": np.cumsum(rng.uniform(0.1, 0.3, N)),
        "x": rng.normal(size=N),
        "y": rng.lognormal(size=N),
        "k": rng.integers(3, size=N),
    },
    index=rng.permutation(N) + 100,
)


def elapsed(t):
    return np.r_[0, np.cumsum(np.abs(np.diff(t)))]


SCOPE = {
    "powers": lambda x: np.vander(x, 3),
    "elapsed": elapsed,
    "ladder": lambda x, a, states: jnp.stack([x * s + a.sum() for s in range(states)], axis=1),
    "lookup": lambda a, g: a[g],
    "between": lambda knots, x: np.transpose([np.interp(x, knots, e) for e in np.eye(len(knots))]),
}
NORMAL = "\ny ~ Normal(mu, 1)"


@pytest.mark.parametrize(
    "lines",
    [
        "mu = b * standardize(x) + max(x)\ntotal = sum(mu)\nshare = mu / total" + NORMAL,
        "a[g] ~ Normal(b * u, 1)\nmu = a[g]\nspread = std(a)\ntotal = sum(mu)" + NORMAL,
        "a[g, 2] ~ Normal(0, 1)\nmu = a[g, 0] + a[g, 1] * x * (g == 'a')" + NORMAL,
        "f[year] ~ GaussianRandomWalk(sigma=1)\nmu = f[year] + b" + NORMAL,
        "v[3] ~ Normal(0, 1)\nmu = powers(x) @ v\ntop = max(mu)" + NORMAL,
        "mu = exp(-b * elapsed(t))\ntop = max(mu)\nerror = y - mu" + NORMAL,
        "x ~ Normal(b, 1)\nmu = b * x\nfit = logpdf(Normal(mu, 1), y)" + NORMAL,
        "S = exp(-exp(b) * y)\ny ~ Censored(Exponential(exp(b)), right=k == 0)",
        "w = log(y)\nw ~ Normal(b * x, 1)\nratio = y / exp(b * x)\nz = b * standardize(w)",
        "p[3] ~ Dirichlet(1)\nk ~ Categorical(p)\nown = p[k] + b",
    ],
)
def test_the_fitted_table_gives_the_fitted_derived_quantities(lines):
    compiled = compile_model(build("b ~ Normal(0, 1)\n" + lines, TABLE, SCOPE))
    target = compiled.target
    x = np.random.default_rng(0).normal(0, 0.5, (1, 4, target.size))
    draws = Draws(x, np.zeros((1, 4, target.discrete_size)), target.initial_centring)
    fit = Posterior(compiled, draws, 1)
    derived = [v.name for v in fit.graph.variables.values() if v.role == "derived"]
    for table in (TABLE, TABLE.sample(frac=1, random_state=1)):
        result = predict(fit, table)
        result = result.sel(row=TABLE.index)
        for name in derived:
            np.testing.assert_allclose(result[name], fit.values(name), 1e-9, 1e-12, err_msg=name)


SIZES = [(3, 3, 3, 3), (3, 2, 3, 5), (4, 2, 3, 3), (5, 4, 2, 4)]


@pytest.mark.parametrize(("fitted", "new", "levels", "states"), SIZES)
def test_equal_sizes_change_no_prediction(known, fitted, new, levels, states):
    g, a = np.arange(fitted) % levels, 1.0 + np.arange(levels)
    data = {"g": g, "h": g + 1, "x": np.arange(fitted)[::-1] / 2, "y": np.zeros(fitted)}
    source = f"""
    a[levels(h)] ~ Normal(0, 1)
    every = ladder(x, a, {states})
    mu = every[:, 1] + lookup(a, g)
    y ~ Normal(mu, 1)
    """
    x, g = np.arange(new) + 7.0, np.arange(new)[::-1] % levels
    result = predict(known(source, data, SCOPE, (1, 2), a=a), {"x": x, "g": g, "h": g + 1})
    assert result["every"].dims[2:] == ("row", "every_dim_1")
    np.testing.assert_allclose(result["every"][0, 0], np.outer(x, range(states)) + a.sum())
    np.testing.assert_allclose(result["mu"][0, 0], x + a.sum() + a[g])


@pytest.mark.parametrize("rows", [3, 4])
def test_knots_as_many_as_the_rows_are_no_rows(known, rows):
    source = "v[len(knots)] ~ Normal(0, 1)\nmu = between(knots, x) @ v" + NORMAL
    scope = SCOPE | {"knots": np.array([-3.0, 0, 3])}
    fit = known(
        source, {"x": TABLE.x.values[:rows], "y": np.zeros(rows)}, scope, (1, 2), v=[0, 3, 9]
    )
    result = predict(fit, {"x": [-1, 1, 2]})
    np.testing.assert_allclose(result["mu"][0, 0], [2, 5, 7])


@pytest.mark.parametrize("rows", [3, 4])
def test_two_tables_of_one_length_stay_two(known, rows):
    source = """
    a[survey.g] ~ Normal(0, 1)
    mu = a[survey.g]
    y ~ Normal(mu, 1)
    overall = sum(a[census.g] * people) / sum(people)
    """
    survey = pd.DataFrame({"g": list("abca")[:rows], "y": 0.0})
    census = pd.DataFrame({"g": list("cba"), "people": [2, 1, 1]})
    fit = known(source, {"survey": survey, "census": census}, shape=(1, 2), a=[1, 2, 3])
    result = predict(fit, {"survey": pd.DataFrame({"g": list("bbc")})})
    np.testing.assert_allclose(result["mu"][0, 0], [2, 2, 3])
    np.testing.assert_allclose(result["overall"], 2.25)
    result = predict(fit, {"census": census.assign(people=[0, 1, 1])}, var_names="overall")
    np.testing.assert_allclose(result["overall"], 1.5)
