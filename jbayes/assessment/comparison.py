"""Several fits of the same observations: a table, a Bayes factor, and averaged predictions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.assessment.comparable import require_same
from jbayes.assessment.criteria import Dic, Elpd, error_of_sum
from jbayes.assessment.fitted import Fitted
from jbayes.assessment.trust import doubt
from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Graph
from jbayes.options import is_fit
from jbayes.posterior.likelihood import Names, observations
from jbayes.runtime.shell import name_in_notebook

if TYPE_CHECKING:
    import xarray as xr

CRITERIA = ("loo", "waic", "dic", "kfold", "evidence")
_READINGS = ((100, "extreme"), (30, "very strong"), (10, "strong"), (3, "moderate"), (1, "weak"))
"""Jeffreys' bands."""
_CLEAR = 4
"""So many errors of subsampling leave no doubt of a difference's sign."""


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """How many times more probable the data are under the first model than under the second."""

    log_value: float
    se: float
    """The Monte Carlo error of `log_value`."""
    names: tuple[str, str]

    @property
    def value(self) -> float:
        return math.exp(self.log_value) if self.log_value < 709 else math.inf

    @property
    def reading(self) -> str:
        if abs(self.log_value) <= 2 * self.se + 1e-9:
            return "no evidence either way"
        better, worse = self.names[:: 1 if self.log_value > 0 else -1]
        word = next(word for least, word in _READINGS if abs(self.log_value) >= math.log(least))
        return f"{word} evidence for {better} over {worse}"

    def __repr__(self) -> str:
        power = self.log_value / math.log(10)
        value = f"{self.value:.4g}" if abs(power) < 300 else f"1e{power:+.0f}"
        log = f"{self.log_value:,.3f} ± {max(self.se, 0.001):.3f}"
        return f"Bayes factor {value} (log {log}): {self.reading}"


def bayes_factor(a: Fitted, b: Fitted) -> BayesFactor:
    """The ratio of two fits' evidence, in favour of `a`."""
    fits = _named([a, b], {})
    require_same(_graphs(fits), None, covariates=True)
    first, second = _each(fits, "evidence")
    names = list(fits)
    return BayesFactor(
        first.log_z - second.log_z, math.hypot(first.se, second.se), (names[0], names[1])
    )


def compare(
    *fits: Any,
    by: str = "loo",
    prior: Any = None,
    var: Names = None,
    subsample: bool = True,
    groups: Any = None,
    folds: Any = None,
    **named: Any,
) -> pd.DataFrame:
    """A table of fits, best first: `compare(pooled=fit1, partial=fit2, by="loo")`.

    `weight` is by stacking or, with `by="evidence"`, the posterior probability of the model given
    its `prior` odds: a mapping by name, or a list in the order of the fits. With `by="kfold"`,
    `groups` and `folds` are the `by` and the `folds` of `fit.kfold`.
    """
    every = _named(fits, named)
    if by not in CRITERIA:
        every_one = f"It is one of {', '.join(CRITERIA)}. Bayes factors are by evidence."
        remedy = did_you_mean(str(by), CRITERIA, every_one)
        raise ModelError(f"There is no criterion `{by}`.", remedy)
    if by != "evidence" and prior is not None:
        raise ModelError('`prior` gives the models\' odds, which only `by="evidence"` uses.')
    if by == "evidence" and var is not None:
        raise ModelError("The evidence is of all the observed data, so it takes no `var`.")
    if by != "kfold" and (groups is not None or folds is not None):
        raise ModelError('`groups` and `folds` divide the rows for `by="kfold"` alone.')
    options = {"subsample": subsample} if by in ("loo", "waic") else {}
    options = {"by": groups, "folds": folds} if by == "kfold" else options
    require_same(_graphs(every), var, covariates=by == "evidence")
    table = (
        _by_evidence(every, prior) if by == "evidence" else _by_prediction(every, by, var, options)
    )
    table = table.sort_values(table.columns[0], ascending=by == "dic", kind="stable")
    table.attrs["by"] = by
    return table.rename_axis("fit")


def average(*fits: Any, new: Any = None, **options: Any) -> xr.Dataset:
    """Predictions from each fit in proportion to its weight in `compare`, whose options apply.

    It keeps the quantities that all the fits have. The coordinate `fit` says whose each draw is.
    """
    import xarray as xr

    named = {
        name: fit
        for name, fit in options.items()
        if name not in ("by", "prior", "var", "subsample", "groups", "folds")
    }
    every = _named(fits, named)
    weights = compare(*fits, **options)["weight"][list(every)]
    total = max(math.prod(fit.posterior.shape) for fit in every.values())
    counts = np.diff(np.round(np.cumsum([0, *weights]) * total)).astype(int)
    outcomes = [[s.variable.name for s in observations(fit.graph)] for fit in every.values()]
    parts = []
    for (name, fit), count, own in zip(every.items(), counts, outcomes, strict=True):
        part = fit.predict(new)
        columns = {k: each for k, each in part.coords.items() if k not in part.dims}
        part = part.drop_vars(list(columns))
        if len(own) == len(outcomes[0]) == 1 and outcomes[0][0] not in part:
            part = part.rename({own[0]: outcomes[0][0]})
        chains, draws = part.sizes["chain"], part.sizes["draw"]
        chain, draw = np.divmod(np.arange(count) * chains * draws // max(count, 1), draws)
        part = part.drop_vars(["chain", "draw"], errors="ignore")
        part = part.isel(chain=xr.Variable("pick", chain), draw=xr.Variable("pick", draw))
        parts.append(part.assign_coords(fit=("pick", np.full(count, name))))
    first = parts[0]
    shared = [n for n in first if all(n in p and _alike(p[n], first[n]) for p in parts)]
    mixed = xr.concat([part[shared] for part in parts], "pick", join="override")
    mixed = mixed.isel(pick=np.random.default_rng(0).permutation(total)).rename(pick="draw")
    mixed = mixed.assign_coords(draw=range(total)).expand_dims(chain=[0])
    columns = {k: c.variable for k, c in columns.items() if {*c.dims} <= {*mixed.dims}}
    mixed = mixed.assign_coords({k: c for k, c in columns.items() if k not in mixed.variables})
    return mixed.transpose("chain", "draw", ...).assign_attrs(weights=weights.to_dict())


def _alike(one: xr.DataArray, other: xr.DataArray) -> bool:
    return one.dims == other.dims and one.shape[1:] == other.shape[1:]


def _named(fits: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Fitted]:
    """The fits by name, whether given one by one, in a list, in a mapping or as keywords."""
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        named, fits = {**fits[0], **named}, []
    elif len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = fits[0]
    for name, fit in [*((f"Argument {n}", fit) for n, fit in enumerate(fits, 1)), *named.items()]:
        if not is_fit(fit):
            raise ModelError(f"{name} is not a fit but a {type(fit).__name__}.")
    names = [name_in_notebook(fit, fit.name) for fit in fits]
    if len({*names, *named}) < len(names) + len(named):
        names = [f"{name} {place}" for place, name in enumerate(names, 1)]
    if len(fits) + len(named) < 2:
        raise ModelError("A comparison needs two fits or more.", "Write `compare(a=fit1, b=fit2)`.")
    return {**dict(zip(names, fits, strict=True)), **named}


def _graphs(fits: Mapping[str, Fitted]) -> dict[str, Graph]:
    return {name: fit.graph for name, fit in fits.items()}


def _each(fits: Mapping[str, Fitted], by: str, /, **options: Any) -> list[Any]:
    """Each fit's criterion. A refusal says whose it is."""
    results = []
    for name, fit in fits.items():
        try:
            results.append(getattr(fit, by)(**options))
        except ModelError as error:
            raise ModelError(f"`{name}`: {error.cause}", error.remedy, error.span) from None
    return results


def _by_prediction(
    fits: Mapping[str, Fitted], by: str, var: Names, options: Mapping[str, Any]
) -> pd.DataFrame:
    results = _each(fits, by, var=var, **options)
    points = np.array([result.pointwise for result in results])
    elpd = points / -2 if by == "dic" else points
    errors = np.array([() if by == "dic" else result.errors for result in results])
    best = np.argmax(elpd.sum(axis=1))
    with np.errstate(invalid="ignore"):
        differences = points - points[best]
        subsampling = np.linalg.norm(errors - errors[best], axis=1)
    copies = np.min([np.ones(elpd.shape[1]) if r.copies is None else r.copies for r in results], 0)
    groups = results[0].groups if by == "kfold" else None
    own = np.array([error_of_sum(each, copies, groups) for each in differences])
    # Past both, the sample decides the order and the weights as much as the data do.
    unclear = (subsampling > own) & (abs(differences.sum(axis=1)) < _CLEAR * subsampling)
    columns = {
        "dic" if by == "dic" else "elpd": points.sum(axis=1),
        "se": [result.se for result in results],
        "difference": differences.sum(axis=1),
        "difference_se": np.hypot(own, subsampling),
        **({"subsampling_se": subsampling} if errors.size else {}),
        "p": [result.p_d if by == "dic" else result.p for result in results],
        "weight": _stacking(elpd, copies),
        "warning": list(map(_warning, fits.values(), results, unclear)),
    }
    return pd.DataFrame(columns, list(fits))


def _warning(fit: Fitted, result: Elpd | Dic, unclear: bool) -> str:
    doubts = [f"This fit {reason}."] if (reason := doubt(fit)) else []
    if unclear:
        doubts.append("The subsample cannot tell it from the best. Pass `subsample=False`.")
    return " ".join([*doubts, *result.warnings])


def _stacking(elpd: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """The weights that best mix these (fit, point) log predictive densities (Yao et al. 2018)."""
    from scipy.optimize import minimize

    elpd, shares = np.maximum(elpd / copies, -1e300), copies / copies.sum()
    density, count = np.exp(elpd - elpd.max(axis=0)), len(elpd)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = np.maximum(weights @ density, 1e-100)
        return -np.log(mixed) @ shares, -(density / mixed) @ shares

    whole = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
    start, bounds = np.full(count, 1 / count), [(0, 1)] * count
    found = minimize(loss, start, jac=True, bounds=bounds, constraints=whole, tol=1e-14).x
    found = np.where(found > 1e-9, found, 0.0)
    return found / found.sum()


def _by_evidence(fits: Mapping[str, Fitted], prior: Any) -> pd.DataFrame:
    odds = _odds(prior, list(fits))
    log_z, se = np.array([(e.log_z, e.se) for e in _each(fits, "evidence")]).T
    best = np.argmax(log_z)
    weights = odds * np.exp(np.minimum(log_z - log_z[odds > 0].max(), 0))
    columns = {
        "log_z": log_z,
        "se": se,
        "difference": log_z - log_z[best],
        "difference_se": np.where(np.arange(len(se)) == best, 0.0, np.hypot(se, se[best])),
        "prior": odds / odds.sum(),
        "weight": weights / weights.sum(),
        "warning": "",
    }
    return pd.DataFrame(columns, list(fits))


def _odds(prior: Any, names: list[str]) -> np.ndarray:
    if isinstance(prior, Mapping | pd.Series):
        prior = [prior[name] for name in names] if set(prior.keys()) == set(names) else []
    try:
        odds = np.ones(len(names)) if prior is None else np.array(prior, dtype=float)
    except (TypeError, ValueError):
        odds = np.zeros(0)
    if odds.shape != (len(names),) or not (odds.min() >= 0 and 0 < odds.sum() < np.inf):
        raise ModelError(
            f"`prior` must give odds of 0 or more for each of {listing(names, 20)}.",
            f"For example: prior={dict(zip(names, range(1, len(names) + 1), strict=True))}.",
        )
    return odds
