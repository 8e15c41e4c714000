"""Whether each smooth's basis is rich enough for its posterior."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import scipy

from jbayes.graph.axes import same_axis
from jbayes.graph.nodes import Input, ancestors, causes
from jbayes.graph.ops import density
from jbayes.graph.smooths import Smooth
from jbayes.library.smooths.bsplines import Grid
from jbayes.library.smooths.penalised import MOST_KNOTS, SplineBasis
from jbayes.library.smooths.processes import PROMISED_ERROR, Approximation, process_for
from jbayes.posterior.draws import Posterior, Quantities
from jbayes.posterior.selection import thinned

LENGTH_DRAWS, _TAIL = 400, 0.01
"""The draws that are looked at, and the share of them that a basis need not serve."""
_TYPICAL = 0.25
"""The quantile of the length for which coordinates are made. Too long a one does more harm."""
_HEADROOM = np.array([[1 / 1.5], [1], [1.5]])
"""A better basis moves the posterior a little, and a full run finds longer tails."""
_FINER = 4
"""The factor on a basis's resolution when the data have a pattern that it cannot see at all."""
_NOTICED = 0.1
"""An error is lost in the noise if it is under this, divided by the rows for each function."""
_LEAST_GAIN, _WORTH_REFITTING = 1.2, 10
"""The factors by which an error must fall: if it is past the promise, and if it is within it."""
_FAR, _MANY_STEPS, _MANY_DIVERGENT = 1.6, 31, 0.005
"""A new start pays past this ratio of typical lengths, if a draw also takes so many leapfrog steps
or this share of the draws diverges."""
_PRIOR_FUNCTIONS = 600
"""About the most that a basis is enlarged to for a prior, which may be vague."""
_SCORE_DRAWS, _STEP = 8, 1e-6
"""Draws over which residuals are averaged, and the relative step of their finite difference."""
_BINS_A_CELL, _ROWS_A_BIN = (1, 4, 16), 4
"""A pattern shows best in bins of its own scale, so several are tried."""
_LEVEL, _LEAST_CORRELATION = 1e-5, 0.002
"""Of the test on residuals. Very many rows would otherwise show a misfit that matters to nobody."""


def smooth_problems(posterior: Posterior) -> Iterator[str]:
    """The splines with too few knots, and the processes whose basis is too small."""
    for smooth in posterior.graph.smooths.values():
        basis, name = smooth.basis, smooth.name
        if posterior.compiled.plan.mode and not isinstance(smooth.scale, Input):
            yield (
                f"At a mode `{name}` is too wiggly, since nothing holds its `sigma` down or its"
                " `length` up. Give numbers for those, or try `--method laplace`."
            )
        elif isinstance(basis, SplineBasis):
            if not basis.complete and _leaves_pattern(posterior, smooth, basis.grid):
                yield (
                    f"The spline `{name}` may be too stiff: the residuals still follow its input,"
                    f" so its {basis.knots} knots look too few. Try a larger `k`, such as"
                    f" `k={min(3 * basis.knots, MOST_KNOTS)}`, and check that its `sigma` can be as"
                    " large as the curve."
                )
        elif isinstance(basis, Approximation):
            error = _error(basis, _length_draws(posterior, smooth))
            if error > PROMISED_ERROR:
                yield (
                    f"The basis of `{name}` is too small for its lengths: with {basis.size:,}"
                    f" functions, its covariance is off by up to {error:.1%}, and the finest detail"
                    " is smoothed over. Try a smoother kernel, a prior that keeps `length` from"
                    " being so short, or rounding the inputs to a few hundred distinct points."
                )


def better_lengths(posterior: Posterior) -> dict[str, np.ndarray]:
    """For each process that should have another basis, the lengths that it must serve."""
    found = {
        name: _better_lengths(posterior, smooth, smooth.basis)
        for name, smooth in posterior.graph.smooths.items()
        if isinstance(smooth.basis, Approximation) and not isinstance(smooth.length, Input)
    }
    return {name: lengths for name, lengths in found.items() if lengths is not None}


def _better_lengths(
    posterior: Posterior, smooth: Smooth, basis: Approximation
) -> np.ndarray | None:
    draws, served = _length_draws(posterior, smooth), basis.lengths
    lengths = _range_of(draws)
    # A posterior cannot ask for what no function of its basis shows it.
    blind = smooth.lengths is None or bool(np.any(lengths[0] < _FINER * served[0]))
    if blind := blind and _leaves_pattern(posterior, smooth, basis.grid):
        lengths[:2] = np.minimum(lengths[:2], [served[0] / _FINER, served[0] / 2])
    # Lengths far below those served are an artefact of the basis, so it grows by steps.
    step = np.array([served[0] / _FINER, served[0] / 2, served[0]])
    lengths = np.where(lengths[0] <= step[0], np.maximum(lengths, step), lengths)
    error = _error(basis, draws)
    coarse = error > min(PROMISED_ERROR, _NOTICED * basis.size / len(smooth.points))
    # A mode takes the shortest length that it is offered.
    coarse &= not posterior.compiled.plan.mode
    # The sampler's coordinates for waves are made for one length.
    far = not basis.triangular and np.any(abs(np.log(lengths[1] / served[1])) > np.log(_FAR))
    awkward = far and _is_laboured(posterior.draws.stats)
    if not (blind or coarse or awkward):
        return None
    # Round numbers keep Monte Carlo error from choosing the basis.
    lengths = 2 ** (np.round(4 * np.log2(lengths)) / 4)
    other = process_for(basis.kernel, smooth.points, lengths, known=False)
    if not isinstance(other, Approximation):
        return lengths if blind or error > PROMISED_ERROR else None
    gain = _LEAST_GAIN if error > PROMISED_ERROR else _WORTH_REFITTING
    finer = blind and other.grid.size > _LEAST_GAIN * basis.grid.size
    return lengths if awkward or finer or error > gain * _error(other, draws) else None


def prior_lengths(prior: Quantities) -> dict[str, np.ndarray]:
    """The lengths that these draws of the prior need served, as far as that is cheap."""
    found = {}
    for name, smooth in prior.graph.smooths.items():
        if isinstance(basis := smooth.basis, Approximation) and not isinstance(
            smooth.length, Input
        ):
            draws = _length_draws(prior, smooth)
            growth = max(_PRIOR_FUNCTIONS / basis.size, 1) ** (1 / draws.shape[-1])
            # A length that is fixed, to simulate from, is served whatever that takes.
            floor = basis.lengths[0] / growth * (np.ptp(draws, axis=0).max(axis=0) > 0)
            if _error(basis, draws) > PROMISED_ERROR:
                found[name] = np.maximum(_range_of(draws), floor)
    return found


def _range_of(draws: np.ndarray) -> np.ndarray:
    shortest, typical, longest = np.quantile(draws, [_TAIL, _TYPICAL, 1 - _TAIL], axis=0)
    return np.array([shortest.min(0), np.median(typical, 0), longest.max(0)]) * _HEADROOM


def _is_laboured(stats: Mapping[str, np.ndarray]) -> bool:
    if "n_steps" not in stats:
        return False
    return stats["n_steps"].mean() > _MANY_STEPS or stats["diverging"].mean() > _MANY_DIVERGENT


def _length_draws(source: Quantities, smooth: Smooth) -> np.ndarray:
    """The (draw, group, input) lengths."""
    assert smooth.length is not None
    values = source.values(smooth.length)
    values = values.reshape(math.prod(source.shape), -1, values.shape[-1])
    return np.nan_to_num(values[:: math.ceil(len(values) / LENGTH_DRAWS)], nan=1)


def _error(basis: Approximation, draws: np.ndarray) -> float:
    errors = [basis.functions.error(lengths) for lengths in np.moveaxis(draws, 1, 0)]
    return float(np.quantile(errors, 1 - _TAIL, axis=1).max())


def _leaves_pattern(posterior: Posterior, smooth: Smooth, grid: Grid) -> bool:
    """Whether the residuals of rows with nearly the same inputs are alike."""
    rows = smooth.complete_rows
    residuals, groups = _residuals(posterior, smooth)[rows], smooth.groups[rows]
    if not residuals.any():
        return False
    # A group whose level is off needs an intercept, and no finer basis.
    residuals = residuals - np.bincount(groups, residuals)[groups] / np.bincount(groups)[groups]
    places = [side.within(x) for side, x in zip(grid.sides, smooth.points[rows].T, strict=True)]
    shares = pd.DataFrame(np.transpose(places)).rank(method="min").to_numpy() / (len(groups) + 1)
    most = (len(groups) / _ROWS_A_BIN / (groups.max() + 1)) ** (1 / len(places))
    cells = np.array([len(side.breaks) - 1 for side in grid.sides])
    for bins in (np.ceil(np.minimum(factor * cells, most)).astype(int) for factor in _BINS_A_CELL):
        at = (groups, *(shares * bins).astype(int).T)
        if _alike_within(np.ravel_multi_index(at, (groups.max() + 1, *bins)), residuals):
            return True
    return False


def _alike_within(bins: np.ndarray, residuals: np.ndarray) -> bool:
    """A test on the squared sums of bins, with Satterthwaite's χ² for unequal variances."""
    sums, squares, fourths = (np.bincount(bins, residuals**power) for power in (1, 2, 4))
    found, mean, variance = np.sum(sums**2), squares.sum(), 2 * np.sum(squares**2 - fourths)
    if found - mean <= _LEAST_CORRELATION * np.sum((np.bincount(bins) - 1) * squares):
        return False
    scale = variance / (2 * mean)
    return bool(scale > 0 and scipy.special.chdtrc(mean / scale, found / scale) < _LEVEL)


def _residuals(posterior: Posterior, smooth: Smooth) -> np.ndarray:
    """In proportion to the slope of each row's log density in the smooth, for any family."""
    node, found = posterior.graph.variables[smooth.name].node, np.zeros(smooth.rows.size)
    terms = [
        density(line.dist, line)
        for line in posterior.compiled.plan.lines
        if line.events and same_axis(line.events[0], smooth.rows)
        if node in ancestors(causes(line))
    ]
    few = thinned(posterior, _SCORE_DRAWS)
    for block in few.blocks(terms) if terms else ():
        moved = few.block(block.chain, block.draws)
        step = _STEP * np.std(block(node), axis=-1, keepdims=True)
        moved.values[node] = block(node) + step
        with np.errstate(all="ignore"):
            for term in terms:
                change = (moved.value(term) - block.value(term)).reshape(
                    block.count, len(found), -1
                )
                slopes = np.nan_to_num(change.sum(axis=-1) / step, posinf=0, neginf=0)
                found += slopes.sum(axis=0)
    return found / (np.abs(found).max() or 1)
