"""Latent values given their measurements: a small posterior for each draw and row, all at once.

A few discrete states are enumerated, and a posterior that is Normal in the unconstrained
coordinates is drawn exactly. Any other is slice sampled (Neal 2003), whose shrinking intervals
find a narrow peak in a number of steps that grows as the log of its narrowness.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.analysis.prediction.measurement import Measured
from jbayes.analysis.unknowns import Entries
from jbayes.errors import ModelError
from jbayes.graph import Node, Random
from jbayes.graph.evaluate import Evaluator, instantiate, probe
from jbayes.graph.labels import states
from jbayes.graph.nodes import causes, randoms_in
from jbayes.graph.observed import where_in
from jbayes.library.distributions.base import Distribution

if TYPE_CHECKING:
    from jbayes.analysis.prediction.simulation import Simulated

ARRAYS = 20
"""Blocks are this many times shorter than others, so that the many passes stay in the cache."""
_MOST_STATES = 256
_CANDIDATES = 24
_UPDATES = 40
"""Of each coordinate. The first 3/4 adapt the intervals' widths."""
_PATIENCE = 50
"""Evaluations for each update, past which a row is taken to have no possible value."""


class _State(Evaluator):
    """The nodes at some values of the latents. What does not rest on those is the block's."""

    def __init__(self, joint: Joint) -> None:
        super().__init__(1)
        self.joint = joint
        self.latents: dict[Random, np.ndarray] = {}

    def _needs(self, node: Node) -> Iterable[Node]:
        follows = node in self.joint.moving and not self.joint.group.read_by(node)
        return super()._needs(node) if follows else ()

    def _value(self, node: Node) -> np.ndarray:
        if latent := self.joint.group.read_by(node):
            return self.latents[latent]
        return super()._value(node) if node in self.joint.moving else self.joint.block(node)

    def dist(self, random: Random) -> Distribution:
        return instantiate(self.joint.group.dists[random], len(random.events), self)


class Joint:
    """The log density of each (draw, row), at points whose first axis holds the coordinates.

    A continuous coordinate is unconstrained; a discrete value is its coordinate's floor.
    """

    def __init__(self, group: Measured, block: Simulated) -> None:
        self.group, self.block = group, block
        self.rows = group.rows.value.astype(int)
        self.shape = (block.count, len(self.rows))
        self.moving: set[Node] = set(group.latents)
        for node in group.nodes:
            self.moving |= {node} if self.moving.intersection(node.parents) else set()
        self.fresh, self.settled = {}, {}
        for random in group.latents:
            _require_plain(random)
            line = block.posterior.line(random)
            flat = np.arange(random.size).reshape(random.shape)[self.rows]
            self.fresh[random], self.settled[random] = (
                line.fresh[self.rows],
                block.settled(line, flat),
            )
        self.owners = [r for r in group.latents for _ in range(r.size // r.shape[0])]
        self.discrete = np.array([random.dist.discrete for random in self.owners])
        # A coordinate whose value is given moves under a standard Normal, and is never read.
        self.idle = ~np.concatenate([m.reshape(len(m), -1).T for m in self.fresh.values()])[:, None]

    def _by_row(self, density: np.ndarray) -> np.ndarray:
        return density.sum(axis=tuple(range(2, density.ndim))) if density.ndim > 2 else density

    def _evidence(self, state: _State) -> Any:
        total: Any = 0.0
        for line in self.group.evidence:
            assert line.values is not None
            values, known = np.nan_to_num(line.values[self.rows], nan=1.0), line.given[self.rows]
            total = total + self._by_row(
                state.dist(line.random).marginal_logpdf(values[None], known)
            )
        return total

    def at(self, point: np.ndarray) -> tuple[np.ndarray, dict[Random, np.ndarray]]:
        """The log density, and the latents' values."""
        state, total = _State(self), np.zeros(self.shape)
        for random, fresh in self.fresh.items():
            own = point[[owner is random for owner in self.owners]]
            own = np.moveaxis(own, 0, -1).reshape(*self.shape, *random.shape[1:])
            dist, settled = state.dist(random), self.settled[random]
            if random.dist.discrete or random.dist.event:
                value = np.where(fresh, np.floor(own) if random.dist.discrete else own, settled)
                density = dist.logpdf(value)
            else:
                value, density, _ = dist.from_free(own)
                if not fresh.all():
                    value = np.where(fresh, value, settled)
                    density = np.where(fresh, density, dist.logpdf(settled))
            state.latents[random] = value
            total += self._by_row(density)
        if self.idle.any():
            total -= 0.5 * np.sum(self.idle * point**2, axis=0)
        total += self._evidence(state)
        return np.where(np.isnan(total), -np.inf, total), state.latents

    def __call__(self, point: np.ndarray) -> np.ndarray:
        return self.at(point)[0]

    def unmeasured(self, rng: np.random.Generator, echo: bool = False) -> tuple[Any, Any]:
        """A point drawn from the latents' own lines, and the log density of the evidence there.

        With `echo`, a latent takes its measurement's value in place of a draw.
        """
        state, parts = _State(self), []
        for random, fresh in self.fresh.items():
            dist = state.dist(random)
            value = dist.conditional(rng, self.settled[random], ~fresh)
            for line in self.group.evidence if echo else ():
                if line.random.shape == random.shape and random in randoms_in(causes(line.random)):
                    value = np.where(line.given[self.rows] & fresh, line.values[self.rows], value)  # type: ignore[index]
            state.latents[random] = value
            own = value + rng.random(value.shape) if random.dist.discrete else dist.to_free(value)
            parts.append(np.moveaxis(own.reshape(*self.shape, -1), -1, 0))
        point = np.nan_to_num(np.concatenate(parts), posinf=40, neginf=-40)
        if self.idle.any():
            point = np.where(self.idle, rng.standard_normal(point.shape), point)
        return point, np.nan_to_num(self._evidence(state), nan=-np.inf, neginf=-np.inf)


def _require_plain(random: Random) -> None:
    if random.dist.event and probe(random).coordinates != "real":
        raise _refusal(random, f"a `{random.dist.family.__name__}` value cannot be drawn given it")


def _refusal(random: Random, why: str) -> ModelError:
    return ModelError(
        f"The new data measures `{random.name}`, but {why}.",
        "Add the new rows to the fitted data with the outcome missing, and fit again.",
        random.span,
    )


def draw(group: Measured, block: Any) -> Entries:
    """The fresh entries of the latents, given the evidence."""
    joint, rng = Joint(group, block), block.rng(group.latents[0].name)
    point = _enumerated(joint, rng)
    point = _normal(joint, rng) if point is None and not joint.discrete.any() else point
    density, values = joint.at(_sliced(joint, rng) if point is None else point)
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


def _enumerated(joint: Joint, rng: np.random.Generator) -> np.ndarray | None:
    options: list[Any] = [states(random) for random in joint.owners]
    if any(each is None for each in options) or math.prod(map(len, options)) > _MOST_STATES:
        return None
    points = (np.multiply.outer(each, np.ones(joint.shape)) for each in itertools.product(*options))
    return _choose(rng, ((point, joint(point)) for point in points))


def _normal(joint: Joint, rng: np.random.Generator) -> np.ndarray | None:
    """An exact draw if the log density is quadratic, which is tested where the draw falls."""
    centre, size = joint.unmeasured(rng)[0], len(joint.owners)
    step = np.abs(centre - joint.unmeasured(rng)[0]).mean(axis=1, keepdims=True)
    # Differences over the prior's width lose digits on a narrow peak, so it gets a second look.
    for _ in range(2):
        height, slope, precision = _differences(joint, centre, step)
        if not (np.isfinite(precision).all() and np.isfinite(slope).all()):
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
            raise _refusal(continuous[0], why)
