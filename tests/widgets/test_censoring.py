"""Checks of right-censored outcomes, against statsmodels and the process that made the data."""

import numpy as np
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

import jbayes
from jbayes.widgets.exploring.censoring import FollowUp
from jbayes.widgets.exploring.predictors import predictors


def followed(rows, seed=0):
    """Times with a long tail, of which about half are censored."""
    rng = np.random.default_rng(seed)
    true, end = rng.lognormal(1, 2, rows), rng.uniform(1, 6, rows)
    return FollowUp(np.minimum(true, end), true > end)


def from_prior(median, data):
    source = f"m ~ Normal({median}, 0.01)\nt ~ Censored(LogNormal(m + 0 * x, 2), right=1 - died)"
    table = {"t": data.times, "died": 1 * ~data.censored, "x": np.arange(len(data.times))}
    return jbayes.fit(source, table, seed=1, prior=True, quiet=True).wait()


def test_kaplan_meier_with_ties_is_that_of_statsmodels():
    sets = [followed(80, seed) for seed in range(2)]
    both = FollowUp(np.ceil([each.times for each in sets]), np.array([s.censored for s in sets]))
    for place in range(2):
        theirs = SurvfuncRight(both.times[place], ~both.censored[place])
        np.testing.assert_allclose(both.survival(theirs.surv_times)[place], theirs.surv_prob)


def test_replicates_of_the_true_model_are_censored_as_new_data_would_be():
    true = np.random.default_rng(5).lognormal(1, 2, (50, 4000))
    found, fresh = followed(4000).applied_to(true), followed(200_000, 1)
    assert found.censored.mean() == pytest.approx(fresh.censored.mean(), abs=0.01)
    for own in (lambda d: d.times[d.censored], lambda d: d.times[~d.censored]):
        quartiles = (np.quantile(own(each), [0.25, 0.5, 0.75]) for each in (found, fresh))
        np.testing.assert_allclose(*quartiles, rtol=0.05)


def test_a_study_that_ends_at_one_time_ends_there_in_each_replicate():
    data = FollowUp(np.array([1.0, 3, 3, 3]), np.array([False, False, True, True]))
    found = data.applied_to(np.array([[9.0, 9, 2, 9]]))
    assert found.times.tolist() == [[3, 3, 2, 3]]
    assert found.censored.tolist() == [[True, True, False, True]]


def test_the_checks_pass_the_true_model_and_fail_a_wrong_one():
    data = followed(300)

    def p_value(fit, statistic):
        chart = fit.ppc(statistic=statistic).views[0].page({}).charts[1]
        return float(chart.subtitle.rpartition("p = ")[2])

    right, wrong = from_prior(1, data), from_prior(2, data)
    assert all(0.02 < p_value(right, name) < 0.98 for name in ("share censored", "sd"))
    assert p_value(wrong, "share censored") > 0.99
    curves, _, rows = right.ppc().views[0].page({}).charts
    (observed,) = (each.columns for each in curves.marks if each.legend == "observed")
    np.testing.assert_allclose(observed["y"], data.survival(observed["x"]))
    assert rows.y.scale == "log"
    assert [each.name for each in predictors(right.graph, "t")] == ["x"]
