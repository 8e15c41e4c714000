"""Advances all the chains by some iterations, with draws that do not depend on how many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbayes.inference.method import PACE
from jbayes.inference.nuts.metric import most_rank
from jbayes.inference.nuts.trajectory import MOST_DEPTH
from jbayes.inference.nuts.transitions import STATS, Setting

_BUFFER = 2**15


@dataclass(frozen=True)
class Position:
    """Where the chains stand and how they are tuned. All but the last three go by chain."""

    x: np.ndarray
    z: np.ndarray
    log_step: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    centring: np.ndarray
    target_accept: float

    @property
    def size(self) -> int:
        return self.x.shape[1]

    def of(self, chains: slice | np.ndarray) -> Position:
        by_chain = self.x[chains], self.z[chains], self.log_step[chains], self.scale[chains]
        return Position(*by_chain, self.directions, self.centring, self.target_accept)


@dataclass(frozen=True)
class Stretch:
    """Iterations `start` to `stop` of one window. Its seed and number fix their random numbers."""

    seed: int
    window: int
    start: int
    stop: int
    depth: int = MOST_DEPTH
    patience: float = np.inf
    """The step adapts as if it had been adapting for this many iterations already."""


@dataclass(frozen=True)
class Task:
    """The work of one thread, accelerator or Dask worker: a stretch of some of the chains."""

    chains: range
    position: Position
    """Of these chains alone."""
    stretch: Stretch
    points: np.ndarray | None = None
    """(chain, draw, x and z) to evaluate, in place of sampling."""

    def __call__(self, kernel: Callable[..., np.ndarray]) -> np.ndarray:
        """(chain, iteration, column) rows, as `transitions` gives them."""
        position, stretch, own = self.position, self.stretch, self.chains
        start = np.concatenate([position.x, position.z], axis=1)
        log_step, metric = position.log_step, self._metric()
        centring = np.tile(position.centring, (len(own), 1))
        width, parts = start.shape[1], []
        block = block_rows(width)
        for first in range(stretch.start - stretch.start % block, stretch.stop, block):
            low, high = max(first, stretch.start), min(first + block, stretch.stop)
            noise = np.zeros((len(own), block, width + 2))
            self._fill(noise, first, low, high)
            setting = np.empty((len(own), len(Setting._fields)))
            rank = len(position.directions)
            setting[:] = Setting(high - low, 0, position.target_accept, stretch.depth, rank)
            setting[:, 1] = log_step
            parts.append(kernel(setting, start, noise, centring, metric)[:, : high - low])
            start, log_step = parts[-1][:, -1, :width], parts[-1][:, -1, -1]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _metric(self) -> np.ndarray:
        position, size = self.position, self.position.size
        metric = np.zeros((len(self.chains), 1 + most_rank(size), size + 1))
        metric[:, 0, :size] = position.scale
        metric[:, 1 : 1 + len(position.directions)] = position.directions
        return metric

    def _fill(self, noise: np.ndarray, first: int, low: int, high: int) -> None:
        stretch, used = self.stretch, noise[:, : high - low]
        if self.points is not None:
            used[..., :-2], used[..., -2:] = self.points[:, low:high], 0
            return
        for rows, chain in zip(used, self.chains, strict=True):
            seed = np.random.SeedSequence(stretch.seed, spawn_key=(chain, stretch.window, first))
            generator = np.random.Generator(np.random.SFC64(seed))
            generator.standard_normal((low - first, noise.shape[2]))
            generator.standard_normal(out=rows)
        # 48 bits, which even a TPU's doubles hold.
        used[..., -2] = used[..., -2].view(np.uint64) & np.uint64(2**48 - 1)
        # Robbins-Monro, at the gain that suits the acceptance rate's slope in the log step.
        slope = max(0.1, 1.5 * (1 - self.position.target_accept))
        used[..., -1] = np.minimum(2, 1 / (slope * (stretch.patience + np.arange(low, high))))


def argument_shapes(size: int, discrete_size: int, centring: int) -> list[tuple[int, ...]]:
    """The shapes of what a task of one chain gives its kernel."""
    width = size + discrete_size
    noise, metric = (1, block_rows(width), width + 2), (1, 1 + most_rank(size), size + 1)
    return [(1, len(Setting._fields)), (1, width), noise, (1, centring), metric]


def block_rows(width: int) -> int:
    """The most iterations in one call of the kernel."""
    return max(4, min(_BUFFER // (width + len(STATS) + 1), 1024))


@dataclass(frozen=True)
class Chains:
    """The chains of a run, in the groups in which `perform` does their tasks."""

    groups: Sequence[range]
    perform: Callable[[list[Task]], Iterable[np.ndarray]]
    pace: float = PACE
    """The seconds that a stretch should take."""

    def advance(self, position: Position, stretch: Stretch) -> tuple[Position, np.ndarray]:
        """The position after the stretch, and its (chain, iteration, column) rows."""
        rows = self._rows(position, stretch, None)
        last = columns(rows[:, -1].copy(), position.size)
        return replace(position, x=last["x"], z=last["z"], log_step=last["log_step"]), rows

    def evaluate(self, position: Position, x: np.ndarray, z: np.ndarray) -> dict[str, Any]:
        """The `lp` and `gradient` at (chain, draw, ...) points, under the position's centring."""
        plain = replace(
            position, scale=np.ones_like(position.scale), directions=position.directions[:0]
        )
        rows = self._rows(plain, Stretch(0, 0, 0, x.shape[1], 0), np.concatenate([x, z], axis=2))
        found = columns(rows, x.shape[2])
        return {"lp": found["lp"], "gradient": found["x"]}

    def _rows(self, position: Position, stretch: Stretch, points: np.ndarray | None) -> np.ndarray:
        tasks = []
        for group in self.groups:
            own = slice(group.start, group.stop)
            tasks.append(
                Task(group, position.of(own), stretch, None if points is None else points[own])
            )
        return np.concatenate(list(self.perform(tasks)))


def columns(rows: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """Views of the kernel's rows by name."""
    names = *STATS, "log_step"
    named = {name: rows[..., index - len(names)] for index, name in enumerate(names)}
    return {"x": rows[..., :size], "z": rows[..., size : -len(names)], **named}
