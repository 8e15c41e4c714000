"""The chance of each category against SciPy, also where the odds would overflow."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from jbayes.library.distributions.labels import Categorical, OrderedLogistic

ETA = np.array([-900, -200, -3, 0, 0.5, 200, 900])


@pytest.mark.parametrize("shift", [0, 100, -800, 800])
@pytest.mark.parametrize("cutpoints", [[0.3], [-1, 0.2, 4]])
@pytest.mark.parametrize("eta", [ETA, 0.5])
def test_ordinal_chances(eta, cutpoints, shift):
    below = expit(np.subtract.outer(cutpoints, eta))
    found = OrderedLogistic(eta=eta + shift, cutpoints=np.add(cutpoints, shift)).chances()
    assert found == pytest.approx(np.diff(below, axis=0, prepend=0, append=1), abs=1e-12)


@pytest.mark.parametrize("shift", [0, 100, -740, 800])
@pytest.mark.parametrize("logits", [[0, 1, -np.inf], [[0, 1, -30], [2, 2, 5]], np.c_[ETA, -ETA]])
def test_categorical_chances(logits, shift):
    found = Categorical(logit_p=np.add(logits, shift)).chances()
    assert found == pytest.approx(softmax(logits, -1).T, rel=1e-10, abs=1e-250)
