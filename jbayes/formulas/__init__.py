"""A regression's formula to the text of an ordinary model.

`syntax` parses the formula, `terms` expands its operators, `variables` reads the data, and
`contrasts` codes the factors. `origins` centres the predictors, and `typical` and `units` size the
priors. `coefficients`, `groups`, `smooths` and `outcome` write their lines on a `text.Sheet`, and
`writing` joins them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

SCALED_PRIORS = "Weak priors, scaled to the data"
"""The comment by which `evidence` knows such a model, even if its text was copied or saved."""


def formula(
    text: str, data: Any, family: str = "normal", *, scope: Mapping[str, Any] | None = None
) -> str:
    """The model that a formula in the style of lme4 and brms stands for. `jbayes.fit` takes it.

    >>> print(formula("y ~ x", {"x": [0, 1, 2, 3], "y": [2, 5, 4, 9]}), end="")
    # y ~ x
    # Weak priors, scaled to the data
    <BLANKLINE>
    Intercept ~ Normal(5, 15)
    b_x       ~ Normal(0, 6)
    sigma     ~ HalfNormal(2.5)
    <BLANKLINE>
    mu = Intercept + b_x * x
    y ~ Normal(mu, sigma)

    `data` and `scope` are those of `jbayes.fit`.
    """
    from jbayes.formulas.writing import write

    return write(text, data, family, scope, SCALED_PRIORS)
