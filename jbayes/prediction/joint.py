"""The log density of some latent values and their measurements, for each draw and row."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Node, Random
from jbayes.graph.evaluate import Evaluator, before_sampling, instantiate
from jbayes.graph.nodes import causes, randoms_in
from jbayes.library.distributions.base import Distribution
from jbayes.prediction.lines import LineBlock
from jbayes.prediction.measurement import Measured

_ENTRIES = 50_000
"""Points that are evaluated at once, so that the passes over them stay in the cache."""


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
        if node in self.joint.moving:
            return super()._value(node)
        return self.joint.picked(self.joint.block(node))

    def dist(self, random: Random) -> Distribution:
        return instantiate(self.joint.group.dists[random], len(random.events), self)


class Joint:
    """The log density of each (draw, row), at points whose first axis holds the coordinates.

    A continuous coordinate is unconstrained; a discrete value is its coordinate's floor.
    """

    def __init__(self, group: Measured, block: LineBlock) -> None:
        self.group, self.block = group, block
        self.rows = group.rows.value.astype(int)
        self.shape = (block.count, len(self.rows))
        self.draws: np.ndarray | None = None
        self.moving: set[Node] = set(group.latents)
        for node in group.nodes:
            self.moving |= {node} if self.moving.intersection(node.parents) else set()
        self.fresh, self.settled = {}, {}
        for random in group.latents:
            _require_plain(random)
            line = block.line(random)
            flat = np.arange(random.size).reshape(random.shape)[self.rows]
            self.fresh[random], self.settled[random] = (
                line.fresh[self.rows],
                block.settled(line, flat),
            )
        self.owners = [r for r in group.latents for _ in range(r.size // r.shape[0])]
        self.discrete = np.array([random.dist.discrete for random in self.owners])
        # A coordinate whose value is given moves under a standard Normal, and is never read.
        self.idle = ~np.concatenate([m.reshape(len(m), -1).T for m in self.fresh.values()])[:, None]

    def picked(self, value: np.ndarray) -> np.ndarray:
        """A value of the block at the draws in use."""
        return value if self.draws is None or len(value) == 1 else value[self.draws]

    def at_draws(self, draws: np.ndarray) -> Joint:
        """The same for some of the block's draws, which may repeat."""
        other = copy.copy(self)
        other.draws, other.shape = draws, (len(draws), self.shape[1])
        other.settled = {random: values[draws] for random, values in self.settled.items()}
        return other

    def along(self, point: np.ndarray, free: int, cells: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The log density with the coordinate `free` at each `x`, and the others at `point`.

        `cells` are flat (draw, row) positions in rising order, and each may come many times.
        """
        counts = np.bincount(cells, minlength=point[0].size)
        turn = np.arange(len(cells)) - (np.cumsum(counts) - counts)[cells]
        repeats = counts.reshape(self.shape).max(axis=1)
        draw, row = np.divmod(cells, self.shape[1])
        places = (np.cumsum(repeats) - repeats)[draw] + turn, row
        draws = np.repeat(np.arange(self.shape[0]), repeats)
        points, found = point[:, draws], np.empty((len(draws), self.shape[1]))
        points[free][places] = x
        step = max(_ENTRIES // self.shape[1], 1)
        for part in (slice(start, start + step) for start in range(0, len(draws), step)):
            found[part] = self.at_draws(draws[part])(points[:, part])
        return found[places]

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
    if before_sampling(random).mixed:
        raise refusal(random, "a value with point masses and a density cannot be drawn given it")
    if random.dist.event and before_sampling(random).coordinates != "real":
        raise refusal(random, f"a `{random.dist.family.__name__}` value cannot be drawn given it")


def refusal(random: Random, why: str) -> ModelError:
    """The error for a latent variable that cannot be conditioned on its new measurements."""
    return ModelError(
        f"The new data measures `{random.name}`, but {why}.",
        "Add the new rows to the fitted data with the outcome missing, and fit again.",
        random.span,
    )
