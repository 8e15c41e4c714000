import numpy as np
import pandas as pd
import pytest

import jbayes


@pytest.fixture
def df():
    """`x` is near zero, and `z` and `w` are far from it."""
    rng, rows = np.random.default_rng(0), 90
    y, x, z, w = rng.normal([[0], [0], [30], [-8]], 1, (4, rows))
    labels = {"f": list("abc"), "h": ["u", "v"], "e": list("pq"), "g": range(1, 7)}
    table = pd.DataFrame({"y": y, "x": x, "z": z, "w": w})
    table = table.assign(**{name: rng.choice(own, rows) for name, own in labels.items()})
    table["flag"], table["k"] = rng.random(rows) < 0.4, rng.poisson(2, rows)
    return table.assign(day=pd.date_range("2020-01-01", periods=rows), id=table.y.map("r{}".format))


@pytest.fixture
def from_prior():
    """A formula's model with draws of its prior, which need no sampler."""

    def draw(formula, data, family="normal", **scope):
        text = jbayes.formula(formula, data, family, scope=scope)
        options = {"prior": True, "chains": 1, "draws": 40, "seed": 1, "quiet": True}
        return jbayes.fit(text, data, scope=scope, **options).wait()

    return draw
