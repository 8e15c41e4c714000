"""How well a fit predicts: LOO, WAIC, DIC and k-fold cross-validation."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.assessment.deviance import deviances
from jbayes.assessment.fitted import Fitted
from jbayes.assessment.trust import doubt
from jbayes.errors import ModelError, listing
from jbayes.graph.axes import where_in
from jbayes.graph.masses import deciding
from jbayes.graph.nodes import causes, randoms_in
from jbayes.library.distributions import FixedMeasure
from jbayes.posterior.likelihood import Names, Observations, observations
from jbayes.statistics import pareto
from jbayes.statistics.pareto import log_mean_exp

if TYPE_CHECKING:
    from jbayes.graph import Graph
    from jbayes.posterior.draws import Posterior

MOST_WAIC_VARIANCE = 0.4
"""Past this, WAIC is unreliable for a point (Vehtari, Gelman and Gabry 2017)."""
_NAMED_ROWS, _NAMED_FOLDS = 5, 3
"""The most that the warnings name."""


@dataclass(frozen=True, eq=False, repr=False)
class Elpd:
    """An estimate of the expected log predictive density of new data. Higher is better."""

    criterion: str
    pointwise: pd.Series
    """Each observation's share, by row label."""
    p: float
    """The effective number of parameters."""
    pareto_k: pd.Series | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def elpd(self) -> float:
        return float(self.pointwise.to_numpy().sum())

    @property
    def se(self) -> float:
        return error_of_sum(self.pointwise.to_numpy())

    def __repr__(self) -> str:
        figures = f"elpd {self.elpd:,.1f} ± {self.se:,.1f}, {self.p:,.1f} effective parameters"
        head = f"{self.criterion}: {figures}, {len(self.pointwise):,} observations"
        return "\n".join([head, *self.notes, *self.warnings])


@dataclass(frozen=True, eq=False, repr=False)
class Dic:
    """The deviance information criterion. Lower is better."""

    pointwise: pd.Series
    p_d: float
    """The effective number of parameters: the mean deviance less the deviance at the mean."""
    warnings: tuple[str, ...] = ()

    @property
    def dic(self) -> float:
        return float(self.pointwise.to_numpy().sum())

    @property
    def se(self) -> float:
        return error_of_sum(self.pointwise.to_numpy())

    def __repr__(self) -> str:
        figures = f"{self.dic:,.1f} ± {self.se:,.1f}, {self.p_d:,.1f} effective parameters"
        return "\n".join([f"DIC: {figures}, {len(self.pointwise):,} observations", *self.warnings])


def error_of_sum(values: np.ndarray) -> float:
    """The standard error of a sum over observations. One observation cannot show it."""
    with np.errstate(invalid="ignore"):
        return float(np.sqrt(len(values) * values.var())) if len(values) > 1 else math.nan


def loo(posterior: Posterior, var: Names = None) -> Elpd:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

    def score(values: np.ndarray) -> list[np.ndarray]:
        weights, k = pareto.smooth(-values)
        return [log_mean_exp(values + weights) - log_mean_exp(weights), k]

    scored, (elpd, k, fitted) = _by_point(posterior, var, score)
    limit = min(1 - 1 / math.log10(math.prod(posterior.shape)), pareto.MOST_K)
    warnings = _flagged(scored, k, limit, "Pareto k", "LOO is unreliable there. Use `kfold`.")
    warnings += _ruling_out(posterior, scored)
    p = float(np.sum(fitted - elpd))
    return Elpd(
        "LOO", _labelled(scored, elpd), p, _labelled(scored, k), warnings, _notes(posterior, scored)
    )


def waic(posterior: Posterior, var: Names = None) -> Elpd:
    """The widely applicable information criterion, on the scale of `loo`."""
    scored, (spread, fitted) = _by_point(posterior, var, lambda v: [v.var(axis=1, ddof=1)])
    what, advice = "The variance of the log-likelihood", "WAIC is unreliable there. Use `loo`."
    warnings = _flagged(scored, spread, MOST_WAIC_VARIANCE, what, advice)
    warnings += _ruling_out(posterior, scored)
    pointwise, notes = _labelled(scored, fitted - spread), _notes(posterior, scored)
    return Elpd("WAIC", pointwise, float(spread.sum()), None, warnings, notes)


def dic(posterior: Posterior, var: Names = None) -> Dic:
    """DIC, with the posterior mean of each of the likelihood's arguments plugged in."""
    scored = _enough(posterior, var)
    mean, plugged = np.hstack([deviances(posterior, each) for each in scored])
    p_d = float(np.sum(mean - plugged))
    negative = "p_d is negative: the posterior mean stands badly for this posterior. Use `loo`."
    return Dic(_labelled(scored, 2 * mean - plugged), p_d, (negative,) if p_d < 0 else ())


def kfold(
    posterior: Posterior, refit: Callable[[Graph], Fitted], k: int = 10, var: Names = None
) -> Elpd:
    """Cross-validation by `k` refits. The folds depend on the data alone, so fits share them."""
    if not isinstance(k, numbers.Integral) or k < 2:
        raise ModelError(f"`k` must be a whole number from 2 up, not {k!r}.")
    scored, (fitted,) = _by_point(posterior, var, lambda values: [])
    k = min(int(k), max(len(each.flat) for each in scored))
    folds = [np.random.default_rng(0).permutation(len(each.flat)) % k for each in scored]
    graphs = (
        posterior.graph.holding_out(
            {
                s.variable.name: _mask(s, s.flat[f == fold])
                for s, f in zip(scored, folds, strict=True)
            }
        )
        for fold in range(k)
    )
    elpd, doubts = [np.empty(len(fold)) for fold in folds], []
    for number, fit in enumerate(_refits(graphs, refit)):
        for each, fold, values in zip(scored, folds, elpd, strict=True):
            values[fold == number] = _held_out(
                fit.posterior, posterior.graph, each, each.flat[fold == number]
            )
        if reason := doubt(fit):
            doubts.append(f"Fold {number + 1} {reason}.")
    pointwise = _labelled(scored, np.concatenate(elpd))
    p = float(np.sum(fitted - pointwise))
    return Elpd(
        f"{k}-fold", pointwise, p, None, tuple(doubts[:_NAMED_FOLDS]), _notes(posterior, scored)
    )


def _refits(graphs: Iterator[Graph], refit: Callable[[Graph], Fitted]) -> Iterator[Fitted]:
    """Finished fits in order: made one by one here, or all at once on a cluster."""
    started = []
    try:
        for graph in graphs:
            started.append(refit(graph))
            if started[0].options.executor is None:
                yield started[0].wait()
                started.pop()
        yield from (fit.wait() for fit in started)
    finally:
        for fit in started:
            fit.stop()


def _mask(scored: Observations, points: np.ndarray) -> np.ndarray:
    mask = np.zeros(scored.node.shape, bool)
    mask.reshape(math.prod(axis.size for axis in scored.axes), -1)[points] = True
    return mask & scored.node.known


def _held_out(
    posterior: Posterior, whole: Graph, scored: Observations, points: np.ndarray
) -> np.ndarray:
    """The log predictive density of points that this posterior did not see.

    A series reads its past from the `whole` data, as it does for `loo`.
    """
    node: Any = posterior.graph.variables[scored.variable.name].node
    total = np.full(len(points), -np.inf)
    for block in posterior.blocks([node, *causes(node)]) if len(points) else ():
        for line in posterior.graph.recurrences if node in posterior.graph.recurrences else ():
            if (data := whole.variables[line.name].data) is not None:
                block.values[line] = np.where(np.isnan(data), block(line), data)
        distribution = block.distribution(node)
        if scored.linked:
            masks = [node.known, *(node.known | _mask(scored, point) for point in points)]
            values = np.hstack([scored.log_density(distribution, mask) for mask in masks])
            values = values[:, 1:] - values[:, :1]
        else:
            values = scored.log_density(distribution)[:, points]
        total = np.logaddexp(total, log_mean_exp(values, axis=0) + math.log(block.count))
    return total - math.log(math.prod(posterior.shape))


def _enough(posterior: Posterior, var: Names) -> list[Observations]:
    scored, draws = observations(posterior.graph, var), math.prod(posterior.shape)
    if draws < pareto.FEWEST_DRAWS:
        raise ModelError(
            f"Criteria average over the posterior's draws, and this fit has only {draws}.",
            "Use another method than map, or take more draws.",
        )
    return scored


def _by_point(
    posterior: Posterior, var: Names, score: Callable[[np.ndarray], list[np.ndarray]]
) -> tuple[list[Observations], np.ndarray]:
    """Rows of figures for each point: those of `score`, then the log of its mean likelihood."""
    scored = _enough(posterior, var)
    batches = (batch for each in scored for batch in each.batches(posterior))
    return scored, np.hstack([[*score(batch), log_mean_exp(batch)] for batch in batches])


def _split(scored: list[Observations], values: np.ndarray) -> Iterator[tuple[Observations, Any]]:
    ends = np.cumsum([len(each.flat) for each in scored])
    return zip(scored, np.split(values, ends[:-1]), strict=True)


def _labelled(scored: list[Observations], values: np.ndarray) -> pd.Series:
    if len(scored) == 1:
        return pd.Series(values, scored[0].index(), name=scored[0].variable.name)
    parts = _split(scored, values)
    return pd.concat({s.variable.name: pd.Series(v, s.index().to_flat_index()) for s, v in parts})


def _notes(posterior: Posterior, scored: list[Observations]) -> tuple[str, ...]:
    names = [s.variable.name for s in scored if s.variable.name in posterior.graph.recurrent]
    return tuple(f"`{name}` is scored one step ahead, given the observed past." for name in names)


def _ruling_out(posterior: Posterior, scored: list[Observations]) -> tuple[str, ...]:
    """A warning for point masses that rule out values of an unknown which is not summed out.

    Without the row those values would be possible, and no weighting of the draws can reach them.
    """
    marginalised = {latent.random for latent in posterior.compiled.plan.marginalised}
    warnings = []
    for each in scored:
        dist = each.node.dist
        if dist.family is not FixedMeasure or "mass_at" not in dist.arguments:
            continue
        rows = np.isfinite(dist.arguments["mass_at"].value) & each.node.known
        behind = randoms_in(deciding(dist, "branch", "bound"))
        if (names := [f"`{r.name}`" for r in behind if r not in marginalised]) and rows.any():
            warnings.append(
                f"The point masses of `{each.variable.name}`{where_in(each.axes, rows)} rule out"
                f" values of {listing(names)} that no draw has, so they may score too well. Use"
                " `kfold`."
            )
    return tuple(warnings)


def _flagged(
    scored: list[Observations], values: np.ndarray, limit: float, what: str, advice: str
) -> tuple[str, ...]:
    """A warning for each variable with values over the limit, which names the worst rows."""
    warnings = []
    for each, part in _split(scored, values):
        if count := int(np.sum(part > limit)):
            worst = np.argsort(-part)[: min(count, _NAMED_ROWS)]
            rows = [f"{n} ({v:.2f})" for n, v in zip(each.names(worst), part[worst], strict=True)]
            if count > _NAMED_ROWS:
                rows.append(f"{count - _NAMED_ROWS:,} more")
            where = listing(rows, len(rows))
            warnings.append(f"{what} is above {limit:.2g} for {where}: {advice}")
    return tuple(warnings)
