"""What to tell a user who asks a fit for something that it does not have."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jbayes.errors import did_you_mean
from jbayes.frontend import name_in_notebook

if TYPE_CHECKING:
    from jbayes.fit import Fit

_ELSEWHERE = {
    "sample": "extend(draws)", "trace": "idata", "get_samples": "idata", "draws": "idata",
    "plot": "plot_posterior()", "describe": "summary()", "params": "summary()",
    "sample_posterior_predictive": "predict()", "sample_prior_predictive": "prior()",
}  # fmt: skip
"""What other libraries call a fit's members."""


def no_attribute(fit: Fit, name: str) -> AttributeError:
    """The error for `fit.name`, with what was probably meant."""
    own = name_in_notebook(fit, fit.name)
    remedy = did_you_mean(name, [known for known in dir(fit) if known[0] != "_"])
    if name in fit:
        remedy = f'Its draws are `{own}["{name}"]`.'
    elif name in _ELSEWHERE:
        remedy = f"Try `{own}.{_ELSEWHERE[name]}`."
    return AttributeError(f"A fit has no attribute `{name}`. {remedy}".strip())
