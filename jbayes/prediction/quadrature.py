"""One draw from each of many densities on a line, however many peaks they have.

Adaptive quadrature of the log density. That is smooth even where the density is a row of needles,
so a coarse grid shows where they stand. An interval is halved while its curvature leaves room for
a share of the mass to be misjudged. Within the final intervals the log density is taken as linear.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the numbers of some densities, in rising order, and a point for each, to their values."""

_REACH = 6.0
"""The even part of the grid spans this many of the prior's standard deviations to each side."""
_DOUBLINGS = 12
"""Of that span, for a measurement far outside the prior."""
_INTERVALS = (64, 512, 4096)
"""In the even part. The finer grids look for a support that the first one all but misses."""
_ENOUGH_HITS = 8
_SEARCHED = 16
_SAME_MASS = 0.02
"""In logs: about the error with which the edges of a support are found."""
_LOG_TOLERANCE = np.log(0.02)
"""On curvature times mass, against the largest interval's mass. The error is a twelfth of that."""
_NEGLIGIBLE = 12.0
"""In log mass below the largest interval's."""
_MOST_HALVINGS = 60
_MOST_OPEN = 4000
"""Intervals of one density at one depth, which is room for about a thousand peaks."""
_BATCH_POINTS = 150_000


class TooManyPeaksError(Exception):
    """The density oscillates faster than the quadrature can follow."""


@dataclass(frozen=True)
class _Intervals:
    owner: np.ndarray
    """The density that each belongs to, in rising order."""
    left: np.ndarray
    width: np.ndarray
    heights: np.ndarray
    """The (3, interval) log densities at the left end, the middle and the right end."""
    inherited: np.ndarray
    """The curvature that the parent interval implies, in case this one's is small by chance."""

    def __getitem__(self, chosen: np.ndarray) -> _Intervals:
        at = np.flatnonzero(chosen)
        return _Intervals(*(np.take(each, at, axis=-1) for each in vars(self).values()))

    def curvature(self) -> np.ndarray:
        """The size of the second difference; 1 at the edge of the support."""
        second = np.abs(self.heights[0] - 2 * self.heights[1] + self.heights[2])
        return np.where(np.isfinite(second), second, 1.0)

    def halved(self, density: LogDensity) -> _Intervals:
        owner, width = np.repeat(self.owner, 2), np.repeat(self.width / 2, 2)
        left = np.column_stack([self.left, self.left + self.width / 2]).ravel()
        starts, ends = self.heights[:2].T.ravel(), self.heights[1:].T.ravel()
        heights = np.stack([starts, density(owner, left + width / 2), ends])
        return _Intervals(owner, left, width, heights, np.repeat(self.curvature() / 4, 2))


def sample(
    density: LogDensity, prior: np.ndarray, hint: np.ndarray, rng: np.random.Generator, search: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A draw from each density, and the log of its mass, which is -inf if none was found.

    `prior` has (draw, density) points that show the scale, and `hint` a likely point for each.
    With `search`, a narrow support is looked for on finer grids.
    """
    centre, scale = np.median(prior, axis=0), prior.std(axis=0) + 1e-12
    points, masses = centre.copy(), np.full(len(centre), -np.inf)

    def draw(chosen: np.ndarray, count: int) -> np.ndarray:
        """Fills in these densities, and returns those that few points of the grid fell in."""
        batch, missed = max(_BATCH_POINTS // (2 * count), 1), [chosen[:0]]
        for some in (chosen[start : start + batch] for start in range(0, len(chosen), batch)):
            own = partial(_among, density, some)
            with np.errstate(all="ignore"):
                first, hits = _grid(own, centre[some], scale[some], hint[some], count)
                points[some], masses[some] = _drawn(_refined(own, first, len(some)), len(some), rng)
            missed.append(some[hits < _ENOUGH_HITS])
        return np.concatenate(missed)

    missed = draw(np.arange(len(centre)), _INTERVALS[0])
    if search and len(missed):
        # The hint mostly finds all of a narrow support, as for a rounded value. A few show whether.
        few = missed[:: len(missed) // _SEARCHED + 1]
        before = masses[few]
        draw(few, _INTERVALS[-1])
        if np.allclose(before, masses[few], rtol=0, atol=_SAME_MASS):
            missed = missed[masses[missed] == -np.inf]
        for count in _INTERVALS[1:]:
            missed = draw(missed, count)
    return points, masses


def _among(density: LogDensity, some: np.ndarray, owner: np.ndarray, x: np.ndarray) -> np.ndarray:
    return density(some[owner], x)


def _grid(
    density: LogDensity, centre: np.ndarray, scale: np.ndarray, hint: np.ndarray, count: int
) -> tuple[_Intervals, np.ndarray]:
    """The first intervals, and how many of each density's points are in its support."""
    outer = _REACH * 2.0 ** np.arange(1, _DOUBLINGS + 1)
    steps = np.r_[-outer[::-1], np.linspace(-_REACH, _REACH, count + 1), outer]
    ends = np.sort(np.column_stack([centre[:, None] + scale[:, None] * steps, hint]), axis=1)
    x = np.empty((len(ends), 2 * ends.shape[1] - 1))
    x[:, ::2], x[:, 1::2] = ends, (ends[:, 1:] + ends[:, :-1]) / 2
    owner = np.broadcast_to(np.arange(len(x))[:, None], x.shape)
    values = density(owner.ravel(), x.ravel()).reshape(x.shape)
    heights, width = np.stack([values[:, :-1:2], values[:, 1::2], values[:, 2::2]]), np.diff(ends)
    # Far out, a density falls so fast that its curvature says nothing. There, peaks must show.
    peak = np.zeros(x.shape, bool)
    peak[:, 1:-1] = (values[:, 1:-1] > values[:, :-2]) & (values[:, 1:-1] >= values[:, 2:])
    kept = peak[:, :-1:2] | peak[:, 1::2] | peak[:, 2::2]
    kept |= np.abs(x[:, 1::2] - centre[:, None]) < _REACH * scale[:, None]
    least = np.max(heights.min(axis=0) + np.log(width), axis=1, keepdims=True)
    kept |= heights.max(axis=0) + np.log(width) > least - _NEGLIGIBLE
    parts = (owner[:, 1::2][kept], ends[:, :-1][kept], width[kept], heights[:, kept])
    return _Intervals(*parts, np.zeros(kept.sum())), np.isfinite(values).sum(axis=1)


def _refined(density: LogDensity, intervals: _Intervals, count: int) -> _Intervals:
    """Intervals that hold nearly all the mass, and in which the log density is nearly linear."""
    largest, done = np.full(count, -np.inf), []
    for depth in range(_MOST_HALVINGS + 1):
        owner, log_width = intervals.owner, np.log(intervals.width)
        np.maximum.at(largest, owner, intervals.heights.min(axis=0) + log_width)
        curvature = np.maximum(intervals.curvature(), intervals.inherited)
        most = intervals.heights.max(axis=0) + curvature + log_width - largest[owner]
        unsure = most + np.log(np.minimum(curvature, 1)) > _LOG_TOLERANCE
        unsure &= (depth < _MOST_HALVINGS) & (intervals.width > 8 * np.spacing(abs(intervals.left)))
        done.append(intervals[~unsure & (most > -_NEGLIGIBLE)])
        if not unsure.any():
            break
        if np.bincount(owner[unsure]).max() > _MOST_OPEN:
            raise TooManyPeaksError
        intervals = intervals[unsure].halved(density)
    fields = zip(*(vars(each).values() for each in done), strict=True)
    return _Intervals(*(np.concatenate(field, axis=-1) for field in fields))


def _drawn(
    intervals: _Intervals, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A half of an interval by its mass (the Gumbel-max trick), then a point within it."""
    owner, width = np.tile(intervals.owner, 2), np.tile(intervals.width / 2, 2)
    left = np.r_[intervals.left, intervals.left + intervals.width / 2]
    start, end = intervals.heights[:2].ravel(), intervals.heights[1:].ravel()
    fall = np.clip(np.nan_to_num(np.abs(end - start), nan=np.inf), 1e-9, 1e300)
    mass = np.maximum(start, end) + np.log(-np.expm1(-fall) / fall * width)
    score, best = mass + rng.gumbel(size=len(mass)), np.full(count, -np.inf)
    np.maximum.at(best, owner, score)
    (won,) = np.nonzero((score == best[owner]) & np.isfinite(score))
    share = -np.log1p(rng.random(len(won)) * np.expm1(-fall[won])) / fall[won]
    points = np.zeros(count)
    points[owner[won]] = left[won] + width[won] * np.where(start[won] > end[won], share, 1 - share)
    weights = np.nan_to_num(np.exp(mass - best[owner]))
    return points, best + np.log(np.bincount(owner, weights, count))
