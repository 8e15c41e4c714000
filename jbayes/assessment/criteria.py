"""How well a fit predicts: LOO, WAIC, DIC and k-fold cross-validation."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.assessment.deviance import deviances
from jbayes.assessment.fitted import Fitted
from jbayes.assessment.folds import folds_of
from jbayes.assessment.in_sample import draws_of_shared_classes
from jbayes.assessment.subsample import Scores, scores
from jbayes.assessment.trust import doubt
from jbayes.errors import ModelError, listing
from jbayes.graph.axes import where_in
from jbayes.graph.masses import deciding
from jbayes.graph.nodes import causes, randoms_in
from jbayes.library.distributions import FixedMeasure
from jbayes.posterior.likelihood import Names, Observations, Score, observations
from jbayes.progress import stages, walk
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
    errors: np.ndarray = field(default_factory=lambda: np.empty(0))
    """What each of the randomly chosen observations adds to `subsampling_se`, if there are any."""
    copies: np.ndarray | None = None
    """How many observations each row of `pointwise` stands for."""
    groups: np.ndarray | None = None
    """Each observation's group, if whole groups were left out. Only those are independent."""

    @property
    def elpd(self) -> float:
        return float(self.pointwise.to_numpy().sum())

    @property
    def se(self) -> float:
        """The standard error, `subsampling_se` included."""
        own = error_of_sum(self.pointwise.to_numpy(), self.copies, self.groups)
        return math.hypot(own, self.subsampling_se)

    @property
    def subsampling_se(self) -> float:
        """The error from scoring only a sample of the observations exactly, or 0."""
        return float(np.linalg.norm(self.errors))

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
    copies: np.ndarray | None = None

    @property
    def dic(self) -> float:
        return float(self.pointwise.to_numpy().sum())

    @property
    def se(self) -> float:
        return error_of_sum(self.pointwise.to_numpy(), self.copies)

    def __repr__(self) -> str:
        figures = f"{self.dic:,.1f} ± {self.se:,.1f}, {self.p_d:,.1f} effective parameters"
        return "\n".join([f"DIC: {figures}, {len(self.pointwise):,} observations", *self.warnings])


def error_of_sum(
    values: np.ndarray, copies: np.ndarray | None = None, groups: np.ndarray | None = None
) -> float:
    """The standard error of a sum over observations, each value that of so many equal `copies`.

    With `groups`, numbered from 0, it is that of a sum over those.
    """
    copies = np.ones(len(values)) if copies is None else copies
    if groups is not None:
        return error_of_sum(np.bincount(groups, values - copies * values.sum() / copies.sum()))
    with np.errstate(invalid="ignore"):
        squares = copies @ (values / copies - values.sum() / copies.sum()) ** 2
    # One observation cannot show it.
    return math.sqrt(squares) if len(values) > 1 else math.nan


def _copies(scored: list[Observations]) -> np.ndarray:
    return np.concatenate([each.copies(each.flat) for each in scored])


def loo(posterior: Posterior, var: Names = None, subsample: bool = True) -> Elpd:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling."""
    limit = min(1 - 1 / math.log10(max(math.prod(posterior.shape), 2)), pareto.MOST_K)
    warning = "Pareto k", "LOO is unreliable there. Use `kfold`."
    return _estimate("LOO", posterior, var, subsample, _loo, limit, *warning)


def waic(posterior: Posterior, var: Names = None, subsample: bool = True) -> Elpd:
    """The widely applicable information criterion, on the scale of `loo`."""
    warning = "The variance of the log-likelihood", "WAIC is unreliable there. Use `loo`."
    found = _estimate("WAIC", posterior, var, subsample, _waic, MOST_WAIC_VARIANCE, *warning)
    return replace(found, pareto_k=None)


def _loo(values: np.ndarray) -> list[np.ndarray]:
    elpd, k = pareto.left_out(values)
    return [elpd, log_mean_exp(values) - elpd, k]


def _waic(values: np.ndarray) -> list[np.ndarray]:
    spread = values.var(axis=1, ddof=1)
    return [log_mean_exp(values) - spread, spread, spread]


def _fitted(values: np.ndarray) -> list[np.ndarray]:
    return [log_mean_exp(values)]


def _estimate(
    criterion: str,
    posterior: Posterior,
    var: Names,
    subsample: bool,
    score: Score,
    limit: float,
    what: str,
    advice: str,
) -> Elpd:
    """`score` gives each point's elpd, its effective parameters, and a figure held to `limit`."""
    scored = _enough(posterior, var)
    (elpd, p, figure), exact, errors = _by_point(posterior, scored, score, subsample)
    figure, notes = np.where(exact, figure, np.nan), _notes(posterior, scored)
    warnings = _flagged(scored, figure, limit, what, advice) + _ruling_out(posterior, scored)
    if not exact.all():
        notes += (
            f"{exact.sum():,} observations were scored exactly and the others approximated, which"
            f" adds an error of {np.linalg.norm(errors):.2g}. `subsample=False` scores them all.",
        )
    pointwise, figures = _labelled(scored, elpd), _labelled(scored, figure)
    count, copies = _parameters(posterior, scored, elpd, p), _copies(scored)
    return Elpd(criterion, pointwise, count, figures, warnings, notes, errors, copies)


def dic(posterior: Posterior, var: Names = None) -> Dic:
    """DIC, with the posterior mean of each of the likelihood's arguments plugged in."""
    scored = _enough(posterior, var)
    mean, plugged = np.hstack([deviances(posterior, each) for each in scored])
    p_d = float(np.sum(mean - plugged))
    negative = "p_d is negative: the posterior mean stands badly for this posterior. Use `loo`."
    warnings = (negative,) if p_d < 0 else ()
    return Dic(_labelled(scored, 2 * mean - plugged), p_d, warnings, _copies(scored))


def kfold(
    posterior: Posterior,
    refit: Callable[[Graph], Fitted],
    k: int = 10,
    var: Names = None,
    by: Any = None,
    given: Any = None,
) -> Elpd:
    """Cross-validation by `k` refits, of rows or of whole groups, or by the folds `given`."""
    scored = _enough(posterior, var)
    folds, groups = folds_of(posterior.graph, scored, k, by, given)
    k = 1 + max(int(each.max()) for each in folds)
    held = [{s: s.flat[f == n] for s, f in zip(scored, folds, strict=True)} for n in range(k)]
    # By fold, each variable's scores and the doubt about the refit.
    key = ("kfold", hash(np.concatenate(folds).tobytes()), *(s.variable.name for s in scored))
    done = posterior.computed.setdefault(key, [])
    left = held[len(done) :]
    graphs = (
        posterior.graph.holding_out({s.variable.name: _mask(s, at) for s, at in fold.items()})
        for fold in left
    )
    with stages([1, len(left)]) as then, closing(_refits(graphs, refit)) as fits:
        fitted = _by_point(posterior, scored, _fitted, subsample=True).figures[0]
        then()
        for fold, fit in zip(walk(left), fits, strict=True):
            values = [
                _density_at_draws(fit.posterior, posterior.graph, *each) for each in fold.items()
            ]
            done.append((values, doubt(fit)))
    elpd = [np.empty(len(fold)) for fold in folds]
    for number, (values, _) in enumerate(done):
        for whole, fold_of, part in zip(elpd, folds, values, strict=True):
            whole[fold_of == number] = part
    doubts = [f"Fold {number} {why}." for number, (_, why) in enumerate(done, 1) if why]
    pointwise = _labelled(scored, np.concatenate(elpd))
    p = _parameters(posterior, scored, pointwise.to_numpy(), fitted - pointwise.to_numpy())
    notes = _notes(posterior, scored)
    if groups is not None:
        notes += (f"Each of {1 + groups.max():,} groups was left out whole.",)
    words, copies = (tuple(doubts[:_NAMED_FOLDS]), notes), _copies(scored)
    return Elpd(f"{k}-fold", pointwise, p, None, *words, copies=copies, groups=groups)


def _refits(graphs: Iterator[Graph], refit: Callable[[Graph], Fitted]) -> Generator[Fitted]:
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
    return mask & scored.node.scored


def _density_at_draws(
    posterior: Posterior, whole: Graph, scored: Observations, points: np.ndarray
) -> np.ndarray:
    """The log predictive density of points, seen or not, with nothing summed out.

    A series reads its past from the `whole` data, as it does for `loo`.
    """
    node: Any = posterior.graph.variables[scored.variable.name].node
    total, copies = np.full(len(points), -np.inf), scored.copies(points)
    for block in posterior.blocks([node, *causes(node)]) if len(points) else ():
        for line in posterior.graph.recurrences if node in posterior.graph.recurrences else ():
            if (data := whole.variables[line.name].data) is not None:
                block.values[line] = np.where(np.isnan(data), block(line), data)
        distribution = block.distribution(node)
        if scored.linked:
            values = scored.given_others(distribution, node.known)[:, points]
        else:
            values = scored.log_density(distribution)[:, points] / copies
        total = np.logaddexp(total, log_mean_exp(values, axis=0) + math.log(block.count))
    return copies * (total - math.log(math.prod(posterior.shape)))


def _enough(posterior: Posterior, var: Names) -> list[Observations]:
    scored, draws = observations(posterior.graph, var), math.prod(posterior.shape)
    if draws < pareto.FEWEST_DRAWS:
        raise ModelError(
            f"Criteria average over the posterior's draws, and this fit has only {draws}.",
            "Use another method than map, or take more draws.",
        )
    return scored


def _by_point(
    posterior: Posterior, scored: list[Observations], score: Score, subsample: bool
) -> Scores:
    steps = walk(scored, [len(each.flat) for each in scored])
    found = [scores(posterior, each, score, subsample) for each in steps]
    return Scores(*map(np.hstack, zip(*found, strict=True)))


def _split(scored: list[Observations], values: np.ndarray) -> Iterator[tuple[Observations, Any]]:
    ends = np.cumsum([len(each.flat) for each in scored])
    return zip(scored, np.split(values, ends[:-1]), strict=True)


def _parameters(
    posterior: Posterior, scored: list[Observations], elpd: np.ndarray, p: np.ndarray
) -> float:
    """The effective number of parameters, from each point's elpd and its share by the criterion."""
    total = 0.0
    for (each, own_elpd), (_, own_p) in zip(_split(scored, elpd), _split(scored, p), strict=True):
        if draws := draws_of_shared_classes(posterior, each):
            own_p = _density_at_draws(draws, posterior.graph, each, each.flat) - own_elpd
        total += own_p.sum()
    return float(total)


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
