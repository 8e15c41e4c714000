"""New rows for a model whose likelihood is a `target +=`, so that it observes nothing by `~`."""

import pandas as pd

from jbayes.prediction import predict

TABLE = pd.DataFrame({"g": list("aabb"), "x": [1.0, 3, 5, 9], "y": [0.0, 1, 2, 3]})
LIKELIHOOD = "target += logpdf(Normal(mu, 1), y)"


def test_new_rows_need_none_at_the_reference_level(known):
    source = f"b[g] ~ Baseline(Normal(0, 1))\nmu = b[g]\n{LIKELIHOOD}"
    posterior = known(source, TABLE, shape=(1, 1), b_free=[2.0])
    assert predict(posterior, {"g": ["b"]}, var_names="mu")["mu"].item() == 2


def test_new_rows_need_no_group_for_a_quantity_that_reads_none(known):
    source = f"a ~ Normal(0, 1)\nmu = a * mean(x, by=g)\nnu = a * x\n{LIKELIHOOD}"
    posterior = known(source, TABLE, shape=(1, 1), a=2.0)
    assert predict(posterior, {"x": [4.0]}, var_names="nu")["nu"].item() == 8
