"""Latent values given their measurements: a small posterior for each draw and row, all at once.

A few discrete states are enumerated, and a posterior that is Normal in the unconstrained
coordinates is drawn exactly. One continuous value is drawn by quadrature. Several are slice sampled
(Neal 2003), which cannot cross between narrow peaks, so a second chain checks that there is one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.axes import where_in
from jbayes.graph.nodes import causes, randoms_in
from jbayes.graph.possible import states
from jbayes.graph.rows import row_index
from jbayes.posterior.source_cache import Entries
from jbayes.prediction import quadrature
from jbayes.prediction.joint import Joint, refusal
from jbayes.prediction.lines import LineBlock
from jbayes.prediction.measurement import Measured

ARRAYS = 20
"""Blocks are this many times shorter than others, so that the many passes stay in the cache."""
_MOST_STATES = 256
"""Joint states of a row that are enumerated. Past this, the slice sampler is the faster."""
_MOST_QUADRATURES = 16
"""Discrete states beside one continuous value. Each takes a quadrature of its own."""
_QUADRATURE_ROWS = 256
"""Rows that are integrated at once, which bounds the memory of the grids."""
_MOST_COUNTS = 4096
"""Of a latent count with several peaks, the values that can be tried one by one."""
_CANDIDATES = 24
"""Draws of the prior that show its scale, and among which a chain's start is chosen."""
_UPDATES = 40
"""Of each coordinate. The first 3/4 adapt the intervals' widths."""
_PATIENCE = 50
"""Evaluations for each update, past which a row is taken to have no possible value."""
_SECOND_CHAINS = (8, 32)
"""The fewest and the most in a block."""
_VALLEY = 15.0
"""A fall in log density between two chains' ends that a single peak does not have."""
_VAGUE = 3.0
"""If the evidence's log density differs by less between two draws of the prior, the candidates
that start the chains weigh the peaks well enough."""


def draw(group: Measured, block: LineBlock, rng: np.random.Generator) -> Entries:
    """The fresh entries of the latents, given the evidence."""
    joint = Joint(group, block)
    point = None if joint.discrete.any() else _normal(joint, rng)
    point = _integrated(joint, rng) if point is None else point
    point = _across_peaks(joint, _sliced(joint, rng), rng) if point is None else point
    density, values = joint.at(point)
    if (stuck := np.isneginf(density).any(axis=0)).any():
        line = group.evidence[0].random
        rows = np.isin(np.arange(line.shape[0]), joint.rows[stuck])
        raise ModelError(
            f"Under some draws, no value of `{group.latents[0].name}` was found that could give"
            f" the new `{line.name}`{where_in(line.axes[:1], rows)}.",
            "Check those values, or mark them as missing.",
            line.span,
        )
    return {
        random: np.broadcast_to(values[random], (block.count, *fresh.shape))[:, fresh]
        for random, fresh in joint.fresh.items()
    }


def _choose(rng: np.random.Generator, weighed: Iterable[tuple[np.ndarray, np.ndarray]]) -> Any:
    """For each draw and row, one of the points, in proportion to its weight."""
    best, score = None, np.array(-np.inf)
    for point, log_weight in weighed:
        noisy = log_weight + rng.gumbel(size=point.shape[1:])
        best = point if best is None else np.where(noisy > score, point, best)
        score = np.maximum(score, noisy)
    return best


def _integrated(joint: Joint, rng: np.random.Generator) -> np.ndarray | None:
    """A draw over a few discrete states, with quadrature in each for one continuous coordinate."""
    (free,) = np.nonzero(~joint.discrete)
    options: list[Any] = [states(r) if r.dist.discrete else [0.0] for r in joint.owners]
    if len(free) > 1 or any(each is None for each in options):
        return None
    if math.prod(map(len, options)) > (_MOST_QUADRATURES if len(free) else _MOST_STATES):
        return None
    points = (np.multiply.outer(each, np.ones(joint.shape)) for each in itertools.product(*options))
    if not len(free):
        return _choose(rng, ((point, joint(point)) for point in points))
    point = _choose(rng, (_redrawn(joint, each, free[0], rng) for each in points))
    return point if np.all(joint(point) > -np.inf) else None


def _redrawn(
    joint: Joint, point: np.ndarray, free: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The point with one coordinate drawn given the others, and the log mass along that one."""
    point, mass = point.copy(), np.empty(joint.shape)
    for start in range(0, len(joint.rows), _QUADRATURE_ROWS):
        some, part = slice(start, start + _QUADRATURE_ROWS), joint
        if len(rows := joint.rows[some]) < len(joint.rows):
            chosen = row_index(rows, joint.group.rows.span)
            part = Joint(replace(joint.group, rows=chosen), joint.block)
        prior = np.stack([part.unmeasured(rng)[0][free].ravel() for _ in range(_CANDIDATES)])
        hint = part.unmeasured(rng, echo=True)[0][free].ravel()
        density = partial(part.along, point[:, :, some], free)
        try:
            # Under a discrete state a support may well be empty, and is not searched for.
            found = quadrature.sample(density, prior, hint, rng, not joint.discrete.any())
        except quadrature.TooManyPeaksError:
            raise refusal(joint.owners[free], "that leaves it with too many peaks") from None
        point[free, :, some], mass[:, some] = (each.reshape(part.shape) for each in found)
    return point, mass


def _across_peaks(joint: Joint, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The slice sampler's draws if they are of one peak, and else draws with the right shares."""
    draws = np.arange(np.clip(joint.shape[0], *_SECOND_CHAINS)) % joint.shape[0]
    few = joint.at_draws(draws)
    one, other = point[:, draws], _sliced(few, rng)
    # Labels have nothing between them.
    labels = np.array([states(random) is not None for random in joint.owners])[:, None, None]
    labels &= len(labels) > 1
    between = np.where(labels, one, one + rng.uniform(0.3, 0.7, few.shape) * (other - one))
    valleys = np.minimum(few(one), few(other)) - few(between) > _VALLEY
    sharp = ~(np.abs(few.unmeasured(rng)[1] - few.unmeasured(rng)[1]) < _VAGUE)
    if not np.any((valleys.sum(axis=0) > 1) & (sharp.mean(axis=0) > 0.5)):
        return point
    if joint.discrete.tolist() == [True]:
        seen = np.r_[point.ravel(), joint.unmeasured(rng)[0].ravel()]
        counts = np.floor(seen.min() - np.ptp(seen) / 2) + np.arange(2 * np.ptp(seen) + 2)
        if len(counts) <= _MOST_COUNTS:
            points = (np.full(point.shape, count) for count in counts)
            return _choose(rng, ((each, joint(each)) for each in points))
    elif not joint.discrete.any() and _independent(few, one, other):
        for free in range(len(point)):
            point = _redrawn(joint, point, free, rng)[0]
        return point
    raise refusal(joint.owners[-1], "it has separate peaks, whose shares cannot be found")


def _independent(joint: Joint, one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the log density is a sum over coordinates: two points can then trade any one."""
    total = joint(one) + joint(other)
    for traded in np.eye(len(one), dtype=bool)[..., None, None]:
        after = joint(np.where(traded, other, one)) + joint(np.where(traded, one, other))
        if not np.allclose(after, total, rtol=0, atol=1e-6):
            return False
    return True


def _normal(joint: Joint, rng: np.random.Generator) -> np.ndarray | None:
    """An exact draw if the log density is quadratic, which is tested where the draw falls."""
    centre, size = joint.unmeasured(rng)[0], len(joint.owners)
    step = np.abs(centre - joint.unmeasured(rng)[0]).mean(axis=1, keepdims=True)
    # Differences over the prior's width lose digits on a narrow peak, so it gets a second look.
    for look in range(2):
        height, slope, precision = _differences(joint, centre, step)
        if not (np.isfinite(precision).all() and np.isfinite(slope).all()):
            return None
        if not look and not _is_quadratic(joint, centre, step, (height, slope, precision), rng):
            return None
        if size == 1:
            scales, basis = precision[..., 0], np.ones((1, 1))
        else:
            scales, basis = np.linalg.eigh(precision)
        if not np.all(scales > 0):
            return None
        slope, noise = (
            np.einsum("...ij,...i->...j", basis, slope),
            rng.standard_normal(scales.shape),
        )
        move = np.einsum("...ij,...j->i...", basis, slope / scales + noise / np.sqrt(scales))
        expected = height + 0.5 * np.sum(slope**2 / scales - noise**2, axis=-1)
        centre = centre + step * move
        if np.all(np.abs(joint(centre) - expected) < 1e-4):
            return centre
        step = step * np.sqrt(np.einsum("...ij,...j->i...", basis**2, 1 / scales))
    return None


def _is_quadratic(
    joint: Joint,
    centre: np.ndarray,
    step: np.ndarray,
    differences: tuple[np.ndarray, ...],
    rng: np.random.Generator,
) -> bool:
    """Whether the parabola holds across the prior. Under `abs(x)` it holds on each side alone."""
    height, slope, precision = differences
    for _ in range(3):
        point = joint.unmeasured(rng)[0]
        move = np.moveaxis((point - centre) / step, 0, -1)
        rise = np.sum(slope * move, axis=-1)
        fall = 0.5 * np.einsum("...i,...ij,...j->...", move, precision, move)
        rounding = 1e-6 * (np.abs(height) + np.abs(rise) + np.abs(fall))
        if not np.all(np.abs(joint(point) - (height + rise - fall)) < 1e-4 + rounding):
            return False
    return True


def _differences(joint: Joint, centre: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, ...]:
    """The log density, its gradient and its negative Hessian, in units of `step`."""
    size, height = len(centre), joint(centre)
    moves = np.eye(size)[..., None, None] * step
    up, down = ([joint(centre + sign * move) for move in moves] for sign in (1, -1))
    precision = np.empty((*joint.shape, size, size))
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        if i == j:
            bend = 2 * height - up[i] - down[i]
        else:
            bend = up[i] + up[j] - height - joint(centre + moves[i] + moves[j])
        precision[..., i, j] = precision[..., j, i] = bend
    return height, np.stack([(u - d) / 2 for u, d in zip(up, down, strict=True)], -1), precision


def _sliced(joint: Joint, rng: np.random.Generator) -> np.ndarray:
    """Each draw and row runs a chain of its own, at its own pace, one coordinate at a time."""
    _require_no_ridge(joint)
    size = len(joint.owners)
    point = _choose(rng, (joint.unmeasured(rng) for _ in range(_CANDIDATES)))
    least = np.where(joint.discrete, 4.0, 0.0)[:, None, None]
    wide = least + 8 * np.max([abs(point - joint.unmeasured(rng)[0]) for _ in range(4)], axis=0)
    point = np.where(joint(point) > -np.inf, point, joint.unmeasured(rng, echo=True)[0])
    width, height, done = wide, joint(point), np.zeros(joint.shape, int)
    starting, (level, low, high) = np.ones(joint.shape, bool), np.zeros((3, *joint.shape))
    for tries in range(_PATIENCE * _UPDATES * size):
        if not (running := done < _UPDATES * size).any():
            break
        turn = np.where(height > -np.inf, done, tries) % size == np.arange(size)[:, None, None]
        # Now and then an interval as wide as the prior, to reach what a narrow one cannot.
        span = np.sum(
            turn * np.where(done // size % 8 == 4, np.maximum(wide, width), width), axis=0
        )
        level = np.where(starting, height - rng.standard_exponential(joint.shape), level)
        low = np.where(starting, -span * rng.random(joint.shape), low)
        high = np.where(starting, low + span, high)
        move = low + (high - low) * rng.random(joint.shape)
        found = joint(point + turn * move)
        # While it has no possible value, a chain stays where it is and tries at random.
        taken = running & (found > level)
        starting = taken | (height == -np.inf)
        point, height = point + turn * (move * taken), np.where(taken, found, height)
        low, high = np.where(move < 0, move, low), np.where(move < 0, high, move)
        adapts = turn & taken & (done < 0.75 * _UPDATES * size)
        width = np.where(adapts, np.maximum(0.4 * width + 4 * abs(move), least), width)
        done += taken
    return point


def _require_no_ridge(joint: Joint) -> None:
    """One coordinate at a time cannot follow a ridge, as when only a sum is measured."""
    for line in joint.group.evidence:
        read = randoms_in(causes(line.random))
        continuous = [r for r in joint.owners if r in read and not r.dist.discrete]
        if len(continuous) > line.random.size // line.random.shape[0]:
            why = (
                f"`{line.random.name}` measures several values together, and is not Normal in them"
            )
            raise refusal(continuous[0], why)
