"""Errors for an attribute or a keyword that a fit does not have, with what was probably meant."""

from __future__ import annotations

from collections.abc import Collection, Container

from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.interface.base import BaseFit

_ELSEWHERE = {
    "sample": "extend(draws)", "trace": "idata", "get_samples": "idata", "draws": "idata",
    "plot": "plot_posterior()", "describe": "summary()", "params": "summary()",
    "sample_posterior_predictive": "predict()", "sample_prior_predictive": "prior()",
    "posterior_epred": "predict(expected=True)", "fitted": "predict(expected=True)",
    "marginal_effects": 'effect("x")', "margins": 'effect("x")', "get_margeff": 'effect("x")',
    "conditional_effects": 'explore(along="x")', "pp_check": "ppc()", "fixef": "summary()",
    "ranef": "summary()", "posterior_predict": "predict()",
}  # fmt: skip
"""What other libraries call a fit's members."""


def no_attribute(fit: BaseFit, name: str) -> AttributeError:
    """The error for `fit.name`."""
    own = fit._notebook_name
    remedy = did_you_mean(name, [known for known in dir(fit) if known[0] != "_"])
    if name in fit:
        remedy = f'Its draws are `{own}["{name}"]`.'
    elif name in _ELSEWHERE:
        remedy = f"Try `{own}.{_ELSEWHERE[name]}`."
    elif name in ("plot_survival", "plot_curves"):
        remedy = f'Try `jbayes.plot_curves({own}.survival(times, by="group"), "time")`.'
    return AttributeError(f"A fit has no attribute `{name}`. {remedy}".strip())


def no_predict_option(
    name: str, options: Collection[str], columns: Container[str], variables: Container[str]
) -> ModelError:
    """The error for `fit.predict(name=...)`."""
    remedy = did_you_mean(name, options, f"The options are {listing(options)}.")
    if name in columns or name in ("data", "newdata", "new_data"):
        remedy = 'New data is the first argument, a table or a dict: `predict({"x": 1})`.'
    elif name in variables:
        remedy = f'To fix a parameter, write `fixed={{"{name}": ...}}`.'
    return ModelError(f"`predict` has no option `{name}`.", remedy)
