"""Simulation-based calibration, small and seeded. `benchmarks/calibration.py` runs it in full."""

import numpy as np
import pytest
from calibration import LEVEL, MODELS, PLANTED, ranks, uniformity, verdict
from scipy import special

from jbayes.compiler import REWRITES, compile_model
from jbayes.language import build

QUICK = ["regression", "groups", "repeats", "gaps", "process", "abundance", "copies", "terms"]
QUICK += ["nested", "crossed", "logit_slopes"]


@pytest.mark.parametrize(
    ("name", "without"), [*((name, ()) for name in QUICK), ("groups", ["independence"])], ids=str
)
def test_ranks_are_uniform(name, without):
    worst, p = verdict(ranks(MODELS[name], 15, 1, without))
    assert p > LEVEL, worst


@pytest.mark.parametrize(("name", "fault"), PLANTED.values(), ids=list(PLANTED))
def test_a_planted_error_is_caught(name, fault):
    with fault():
        assert verdict(ranks(MODELS[name], 40, seed=1))[1] < LEVEL


def test_the_quick_models_cover_every_rewrite_and_treatment():
    rewrites, treatments = set(), set()
    for model in map(MODELS.get, QUICK):
        graph = build(model.source, model.simulate(np.random.default_rng(0))[0])
        compiled = compile_model(graph)
        treatments |= set(compiled.treatment.values())
        rewrites |= {r for r in REWRITES if compile_model(graph, [r]).notes != compiled.notes}
    assert rewrites == set(REWRITES)
    assert treatments == {
        "sampled",
        "summed out",
        "Metropolis",
        "drawn afterwards",
        "integrated out",
        "Gibbs",
    }


def test_the_test_keeps_its_level_and_sees_a_bias_or_a_wrong_width():
    scores = np.random.default_rng(0).normal(size=(200, 200))
    assert np.mean([uniformity(special.ndtr(row)) < 0.05 for row in scores]) <= 0.05
    for wrong in (scores[0] + 0.4, scores[0] * 1.3, scores[0] / 1.3):
        assert uniformity(special.ndtr(wrong)) < LEVEL
