"""Whether each smooth's basis is rich enough for its posterior."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy

from jbayes.graph.axes import same_axis
from jbayes.graph.nodes import Input, ancestors, causes
from jbayes.graph.ops import density
from jbayes.graph.smooths import Smooth
from jbayes.library.smooths.bsplines import Grid
from jbayes.library.smooths.penalised import MOST_KNOTS, SplineBasis
from jbayes.library.smooths.processes import PROMISED_ERROR, WaveProcess, process_for
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import thinned

_LENGTH_DRAWS, _TAIL = 400, 0.01
"""The draws that are looked at, and the share of them that a basis need not serve."""
_HEADROOM = np.array([[1 / 1.5], [1], [1.5]])
"""A better basis moves the posterior a little, and a full run finds longer tails."""
_FINER = 4
"""The factor on a basis's resolution when the data have a pattern that it cannot see at all."""
_NOTICED = 0.1
"""An error is lost in the noise if it is under this, divided by the rows for each wave."""
_WORTH_REFITTING = 10
"""The factor by which an error must fall, if it is within the promise already."""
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
        if isinstance(basis, SplineBasis):
            if not basis.complete and _leaves_pattern(posterior, smooth, basis.grid):
                yield (
                    f"The spline `{name}` may be too stiff: the residuals still follow its input,"
                    f" so its {basis.knots} knots look too few. Try a larger `k`, such as"
                    f" `k={min(3 * basis.knots, MOST_KNOTS)}`, and check that its `sigma` can be as"
                    " large as the curve."
                )
        elif isinstance(basis, WaveProcess):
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
    found = {}
    for smooth in posterior.graph.smooths.values():
        basis = smooth.basis
        if not isinstance(basis, WaveProcess) or isinstance(smooth.length, Input):
            continue
        draws = _length_draws(posterior, smooth)
        shortest, typical, longest = np.quantile(draws, [_TAIL, 0.5, 1 - _TAIL], axis=0)
        lengths = np.array([shortest.min(0), np.median(typical, 0), longest.max(0)]) * _HEADROOM
        # A posterior cannot ask for what its basis has no wave to show it.
        blind = np.any(lengths[0] < _FINER * basis.lengths[0]) or smooth.lengths is None
        blind = blind and _leaves_pattern(posterior, smooth, basis.grid)
        if blind:
            lengths[0] = np.minimum(lengths[0], basis.lengths[0] / _FINER)
            lengths[1] = np.minimum(lengths[1], basis.lengths[0])
        error = _error(basis, draws)
        if not blind and error < min(PROMISED_ERROR, _NOTICED * basis.size / len(smooth.points)):
            continue
        # Round numbers keep Monte Carlo error from choosing the basis.
        lengths = 2 ** (np.round(4 * np.log2(lengths)) / 4)
        other = process_for(basis.kernel, smooth.points, lengths, known=False)
        if not isinstance(other, WaveProcess):
            better = blind or error > PROMISED_ERROR
        else:
            gain = error / _error(other, draws)
            better = gain > (1.1 if error > PROMISED_ERROR else _WORTH_REFITTING)
            better |= blind and other.grid.size > basis.grid.size
        if better:
            found[smooth.name] = lengths
    return found


def _length_draws(posterior: Posterior, smooth: Smooth) -> np.ndarray:
    """The (draw, group, input) lengths."""
    assert smooth.length is not None
    count = min(_LENGTH_DRAWS, posterior.shape[0] * posterior.shape[1])
    values = thinned(posterior, count).values(smooth.length)
    return np.nan_to_num(values.reshape(count, -1, values.shape[-1]), nan=1)


def _error(basis: WaveProcess, draws: np.ndarray) -> float:
    errors = [basis.waves.error(lengths) for lengths in np.moveaxis(draws, 1, 0)]
    return float(np.quantile(errors, 1 - _TAIL, axis=1).max())


def _leaves_pattern(posterior: Posterior, smooth: Smooth, grid: Grid) -> bool:
    """Whether the residuals of rows with nearly the same inputs are alike."""
    rows = smooth.complete_rows
    residuals, groups = _residuals(posterior, smooth)[rows], smooth.groups[rows]
    if not residuals.any():
        return False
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
    node, found = smooth.node, np.zeros(smooth.node.size)
    terms = [
        density(line.dist, line)
        for line in posterior.compiled.plan.lines
        if line.events and same_axis(line.events[0], node.axes[0])
        if node in ancestors(causes(line))
    ]
    few = thinned(posterior, _SCORE_DRAWS)
    for block in few.blocks(terms) if terms else ():
        moved = few.block(block.chain, block.draws)
        moved.values[node] = block(node) + _STEP * np.std(block(node), axis=-1, keepdims=True)
        step = moved.values[node][:, :1] - block(node)[:, :1]
        with np.errstate(all="ignore"):
            for term in terms:
                change = (moved.value(term) - block.value(term)).reshape(block.count, node.size, -1)
                slopes = np.nan_to_num(change.sum(axis=-1) / step, posinf=0, neginf=0)
                found += slopes.sum(axis=0)
    return found / (np.abs(found).max() or 1)
