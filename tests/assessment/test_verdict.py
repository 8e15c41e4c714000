"""What a comparison says in words, and the effective parameters that it shows."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jbayes
from jbayes.assessment.verdict import verdict


def table(key, *rows):
    found = pd.DataFrame(rows, columns=["fit", "difference", "difference_se"]).set_index("fit")
    return found.assign(**{key: found["difference"]})


@pytest.mark.parametrize(
    ("key", "gap", "error", "headline"),
    [
        ("elpd", -9, 4, "a predicts best"),
        ("elpd", -9, 5, "no clear winner"),
        ("elpd", -3, 0.1, "no clear winner"),
        ("elpd", -9, np.nan, "no clear winner"),
        ("elpd", -np.inf, np.nan, "a predicts best"),
        ("dic", 7, 1, "no clear winner"),
        ("dic", 9, 1, "a predicts best"),
        ("log_z", -np.log(20), 0.01, "strong evidence for a over b"),
        ("log_z", -0.01, 0.01, "no evidence either way"),
    ],
)
def test_a_fit_wins_only_by_a_clear_difference(key, gap, error, headline):
    found = verdict(table(key, ("b", gap, error), ("a", 0, 0)))
    assert found.headline == headline
    assert "`a`" in found.sentences[0] and "`b`" in found.sentences[0]


def test_a_tie_is_told_from_a_loss_and_its_weights_are_explained():
    scores = table("elpd", ("a", 0, 0), ("b", -0.4, 0.7), ("c", -1053.7, 10.7))
    found, weights = verdict(scores).sentences
    assert found == (
        "The data cannot tell `a` from `b` (elpd lower by 0.4 ± 0.7)."
        " `a` predicts clearly better than `c` (elpd lower by 1,053.7 ± 10.7)."
    )
    assert "stacking" in weights and "near 0% is no evidence" in weights
    assert verdict(scores.drop("a")) == verdict(scores.drop(columns="difference")) == ("", ())


def test_classes_that_rows_share_are_effective_parameters_and_a_rows_own_are_not():
    rng = np.random.default_rng(0)
    data = {"g": np.repeat(np.arange(30), 3)}
    y = data["y"] = rng.normal(rng.choice([-0.7, 0.7], 30)[data["g"]])
    source = "mu ~ Normal(0, 1)\nz[{}] ~ Bernoulli(0.5)\ny ~ Normal(mu + 1.4 * {} - 0.7, 1)"
    shared, own = (
        jbayes.fit(source.format(*z), data, seed=1, quiet=True)
        for z in [("g", "z[g]"), ("len(y)", "z")]
    )

    def mean_density(fit, shift):
        density = stats.norm.pdf(y, fit["mu"].values[..., None] + shift)
        return density.mean(axis=(0, 1))

    fitted = np.log(mean_density(shared, 1.4 * shared["z"].values[..., data["g"]] - 0.7)).sum()
    for found in (shared.loo(), shared.waic()):
        assert found.p == pytest.approx(fitted - found.elpd)
        assert 0.6 < found.p / shared.dic().p_d < 1.4 and found.p > 6
    mixed = special.logsumexp([np.log(mean_density(own, s) / 2) for s in (-0.7, 0.7)], axis=0)
    assert own.loo().p == pytest.approx(mixed.sum() - own.loo().elpd)
    assert own.loo().p < 2
