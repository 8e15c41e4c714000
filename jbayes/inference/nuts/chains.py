"""Advances all the chains by some iterations, with draws that do not depend on how many."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbayes.backend.native import MOST_ENTRIES
from jbayes.inference.method import PACE
from jbayes.inference.nuts.metric import most_rank
from jbayes.inference.nuts.trajectory import MAX_TREE_DEPTH
from jbayes.inference.nuts.transitions import STATS, Setting

_BLOCK_ROWS = 4, 1024
"""Iterations in one call: enough to hide its overhead, and no more than a usual run needs."""
_WIDE_ROWS, _WIDE_ENTRIES = 24, 2**17
"""Long rows still go so many to a call, within so many entries: each call starts by evaluating."""
_CACHE_LINE = 64
_ACCEPTANCE_SLOPE, _LEAST_SLOPE = 1.5, 0.1
"""The acceptance rate falls with the log step at about the first times the rate of rejection."""
_MOST_GAIN = 2
"""So that one rejected transition cannot shrink the step much more than fivefold."""


@dataclass(frozen=True)
class ChainState:
    """Where the chains stand and how they are tuned. All but the last four go by chain."""

    x: np.ndarray
    z: np.ndarray
    log_step: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    centring: np.ndarray
    target_accept: float
    duration: float = 0.0
    """Of a trajectory, on average; or 0 for one that runs to its U-turn."""

    @property
    def size(self) -> int:
        return self.x.shape[1]

    def of(self, chains: range | np.ndarray) -> ChainState:
        names = "x", "z", "log_step", "scale"
        return replace(self, **{name: getattr(self, name)[chains] for name in names})


@dataclass(frozen=True)
class Segment:
    """Iterations `start` to `stop` of one window. Its seed and number fix their random numbers."""

    seed: int
    window: int
    start: int
    stop: int
    depth: int = MAX_TREE_DEPTH
    iteration_offset: float = np.inf
    """The step adapts as if it had been adapting for this many iterations already."""


@dataclass(frozen=True)
class Task(ABC):
    """The work of one thread, accelerator or Dask worker, on some of the chains."""

    chains: range
    state: ChainState
    """Of these chains alone."""

    @abstractmethod
    def __call__(self, kernel: Callable[..., np.ndarray]) -> np.ndarray:
        """(chain, iteration, column) rows, as `transitions` gives them."""

    def _blank_inputs(self) -> np.ndarray:
        width = self.state.size + self.state.z.shape[1]
        return _aligned_zeros(len(self.chains), block_rows(width), width + 2)

    def _fixed_arguments(self, scale: Any, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's `centring` and `metric`."""
        count, size = self.state.x.shape
        metric = _aligned_zeros(count, 1 + most_rank(size), size + 1)
        metric[:, 0, :size], metric[:, 1 : 1 + len(directions)] = scale, directions
        return np.tile(self.state.centring, (count, 1)), metric


@dataclass(frozen=True)
class Sample(Task):
    """Runs the transitions of a segment."""

    segment: Segment

    def __call__(self, kernel: Callable[..., np.ndarray]) -> np.ndarray:
        state, segment = self.state, self.segment
        start, log_step = np.concatenate([state.x, state.z], axis=1), state.log_step
        fixed, rank = self._fixed_arguments(state.scale, state.directions), len(state.directions)
        width, parts = start.shape[1], []
        block = block_rows(width)
        for first in range(segment.start - segment.start % block, segment.stop, block):
            low, high = max(first, segment.start), min(first + block, segment.stop)
            setting = np.empty((len(self.chains), len(Setting._fields)))
            tuning = state.target_accept, segment.depth, rank, state.duration
            setting[:] = Setting(high - low, 0, *tuning, False)
            setting[:, Setting._fields.index("log_step")] = log_step
            rows = kernel(setting, start, self._noise(first, low, high), *fixed)[:, : high - low]
            start, log_step = rows[:, -1, :width], rows[:, -1, -1]
            parts.append(rows)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _noise(self, first: int, low: int, high: int) -> np.ndarray:
        """The inputs of iterations `low` to `high`, in the block that begins at `first`."""
        segment, inputs = self.segment, self._blank_inputs()
        used = inputs[:, : high - low]
        for rows, chain in zip(used, self.chains, strict=True):
            seed = np.random.SeedSequence(segment.seed, spawn_key=(chain, segment.window, first))
            generator = np.random.Generator(np.random.SFC64(seed))
            generator.standard_normal((low - first, inputs.shape[2]))
            generator.standard_normal(out=rows)
        # 48 bits, which even a TPU's doubles hold.
        used[..., -2] = used[..., -2].view(np.uint64) & np.uint64(2**48 - 1)
        # Robbins-Monro, at the gain that suits the acceptance rate's slope in the log step.
        slope = max(_LEAST_SLOPE, _ACCEPTANCE_SLOPE * (1 - self.state.target_accept))
        iterations = segment.iteration_offset + np.arange(low, high)
        used[..., -1] = np.minimum(_MOST_GAIN, 1 / (slope * iterations))
        return inputs


@dataclass(frozen=True)
class Evaluate(Task):
    """Evaluates the density and its gradient, by the kernel's second mode and a unit metric."""

    points: np.ndarray
    """(chain, point, x and z)."""

    def __call__(self, kernel: Callable[..., np.ndarray]) -> np.ndarray:
        fixed, parts = self._fixed_arguments(1.0, self.state.directions[:0]), []
        count, total, width = self.points.shape
        for first in range(0, total, block := block_rows(width)):
            points, inputs = self.points[:, first : first + block], self._blank_inputs()
            used = points.shape[1]
            inputs[:, :used, :width] = points
            setting = np.tile(np.array(Setting(used, 0, 0, 0, 0, 0, True), float), (count, 1))
            parts.append(kernel(setting, np.zeros((count, width)), inputs, *fixed)[:, :used])
        return np.concatenate(parts, axis=1)


def _aligned_zeros(*shape: int) -> np.ndarray:
    """XLA reads an array in place if it starts on a cache line, and otherwise copies it."""
    size = math.prod(shape)
    room = np.zeros(size + _CACHE_LINE // 8)
    return room[-room.ctypes.data % _CACHE_LINE // 8 :][:size].reshape(shape)


def argument_shapes(size: int, discrete_size: int, centring: int) -> list[tuple[int, ...]]:
    """The shapes of what a task of one chain gives its kernel."""
    width = size + discrete_size
    inputs, metric = (1, block_rows(width), width + 2), (1, 1 + most_rank(size), size + 1)
    return [(1, len(Setting._fields)), (1, width), inputs, (1, centring), metric]


def block_rows(width: int) -> int:
    """The most iterations in one call of the kernel, whose result has one spare row."""
    row = width + len(STATS) + 1
    rows = max(MOST_ENTRIES // row - 1, min(_WIDE_ROWS, _WIDE_ENTRIES // row))
    return int(np.clip(rows, *_BLOCK_ROWS))


@dataclass(frozen=True)
class Chains:
    """The chains of a run, in the groups in which `perform` does their tasks."""

    groups: Sequence[range]
    perform: Callable[[list[Task]], Iterable[np.ndarray]]
    pace: float = PACE
    """The seconds that a segment should take."""

    def advance(self, state: ChainState, segment: Segment) -> tuple[ChainState, np.ndarray]:
        """The state after the segment, and its (chain, iteration, column) rows."""
        rows = self._rows([Sample(own, state.of(own), segment) for own in self.groups])
        last = columns(rows[:, -1].copy(), state.size)
        return replace(state, x=last["x"], z=last["z"], log_step=last["log_step"]), rows

    def evaluate(self, state: ChainState, x: np.ndarray, z: np.ndarray) -> dict[str, Any]:
        """The `lp` and `gradient` at (chain, draw, ...) points, under the state's centring."""
        points = np.concatenate([x, z], axis=2)
        rows = self._rows([Evaluate(own, state.of(own), points[own]) for own in self.groups])
        found = columns(rows, x.shape[2])
        return {"lp": found["lp"], "gradient": found["x"]}

    def _rows(self, tasks: list[Task]) -> np.ndarray:
        return np.concatenate(list(self.perform(tasks)))


def columns(rows: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """Views of the kernel's rows by name."""
    names = *STATS, "log_step"
    named = {name: rows[..., index - len(names)] for index, name in enumerate(names)}
    return {"x": rows[..., :size], "z": rows[..., size : -len(names)], **named}
