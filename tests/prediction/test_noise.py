"""Separate calls can be joined as if their tables had been one."""

import numpy as np
import pandas as pd
import pytest

from jbayes.prediction import predict

pytestmark = pytest.mark.filterwarnings("ignore:The fit has no")

TABLE = pd.DataFrame({"g": list("aabb"), "x": [0.0, 1, 2, 3], "y": 0.0})
ROW = pd.DataFrame({"g": ["a"], "x": [1.0]})


@pytest.fixture(scope="module")
def fit(known):
    source = "a[g] ~ Normal(0, 2)\ne[len(y)] ~ Normal(0, 1)\ny ~ Normal(a[g] + e + x, 1)"
    return known(source, TABLE, a=0)


def total(fit, *tables, **options):
    return sum(predict(fit, table, **options)["y"].values.sum(axis=-1) for table in tables)


@pytest.mark.parametrize(
    "other", [ROW.assign(g="b"), ROW.assign(x=1 + 1e-9), ROW.set_axis([5]), ROW.assign(person=7)]
)
def test_rows_of_different_tables_are_independent(fit, has_moments, other):
    has_moments(total(fit, ROW, other), 2, 2)
    assert predict(fit, other).identical(predict(fit, other.copy()))


def test_a_new_group_is_the_same_in_every_call_that_names_it(fit, has_moments):
    z, also_z, w = (ROW.assign(g=g).set_axis([i]) for i, g in enumerate("zzw"))
    has_moments(total(fit, z, also_z), 2, np.sqrt(16 + 4))
    has_moments(total(fit, z, w), 2, np.sqrt(8 + 4))
    has_moments(total(fit, z, pd.concat([w, also_z])), 3, np.sqrt(16 + 4 + 6))


@pytest.mark.parametrize(
    "line",
    [
        "a[g, 2] ~ Normal(0, 1)",
        "a[g, 2] ~ Normal([0, 9], tau=1)",
        "a[g, 2] ~ Gamma([4, 9], [2, 3])",
        "a[g, 2] ~ Truncated(Normal(0, 1), lower=-4)",
        "a[g, 2] ~ MvNormal(0, cov=[[1, 0.5], [0.5, 1]])",
    ],
)
def test_new_groups_of_a_matrix(known, has_moments, line):
    fit = known(line + "\ny ~ Normal(a[g, 0], 1)", TABLE)
    one, both = (predict(fit, {"g": g}, var_names="a")["a"] for g in (["z"], ["w", "z"]))
    np.testing.assert_array_equal(one.sel(g="z"), both.sel(g="z"))
    has_moments(both.sel(g="z") - both.sel(g="w"), 0, np.sqrt(2))


def test_one_seed_gives_common_noise(fit):
    np.testing.assert_allclose(total(fit, ROW.assign(x=3), seed=4) - total(fit, ROW, seed=4), 2)


def test_tables_of_outcomes_alone_are_independent(known, has_moments):
    fit = known("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", TABLE, m=0)
    has_moments(total(fit, {"y": [1.0]}, {"y": [2.0]}), 0, np.sqrt(2))
