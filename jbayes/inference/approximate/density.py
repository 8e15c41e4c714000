"""A model's log density and its gradient at many points: all that these methods compile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jbayes.inference.kernel import Kernel
from jbayes.target import Program, Target

Slopes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rows of points to values and gradients. Where either is not finite: -inf and zeros."""

_ENTRIES_A_CALL = 2**15
"""Below this much work a call is mostly overhead; above it, it falls out of the CPU's cache."""

_NO_Z = np.zeros(0)


def _slopes(density: Callable[..., Any], x: Any, centring: Any) -> Any:
    return jax.vmap(jax.value_and_grad(lambda x: density(x, _NO_Z, centring)))(x)


def _paired_slopes(density: Callable[..., Any], x: Any, rows: Any, centring: Any) -> Any:
    def pair(x: Any, rows: Any) -> Any:
        return _slopes(lambda *inputs: density(*inputs, rows), x, centring)

    return jax.vmap(pair)(x, rows)


@dataclass(frozen=True)
class Chunked:
    """A kernel that takes `width` rows a call, for any number of rows."""

    kernel: Kernel
    width: int
    each: Callable[..., Iterable[Any]] = map

    @classmethod
    def of(
        cls, function: Callable[..., Any], program: Program, cost: float, device: Any = None
    ) -> Chunked:
        """Widths are powers of four, so that a few more rows of data seldom change them."""
        work = _ENTRIES_A_CALL * (1 if device is None or device.platform == "cpu" else 2**10)
        width = 4 ** int(math.log(np.clip(work / max(cost, 1), 1, 256), 4) + 1e-9)
        return cls(Kernel(function, program, device=device), width)

    def __call__(self, rows: list[np.ndarray], *shared: np.ndarray) -> list[np.ndarray]:
        count = len(rows[0])
        chunks = np.minimum(np.arange(count + -count % self.width), count - 1)

        def call(chunk: np.ndarray) -> Any:
            return self.kernel(*(array[chunk] for array in rows), *shared)

        results = self.each(call, list(chunks.reshape(-1, self.width)))
        return [np.concatenate(parts)[:count] for parts in zip(*results, strict=True)]


def _finite(values: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    broken = ~(np.isfinite(values) & np.isfinite(gradients).all(axis=-1))
    values[broken], gradients[broken] = -np.inf, 0.0
    return values, gradients


@dataclass(frozen=True)
class Batches:
    """The rows of the data dealt into batches: `rows[i, pair]` is the ith batch of a pair of draws."""

    rows: np.ndarray
    evaluate: Chunked

    @classmethod
    def of(
        cls, target: Target, batch: int, pairs: int, rng: np.random.Generator, device: Any
    ) -> Batches:
        """Batches of at most `batch` rows, which between them hold each row equally often."""
        count = math.ceil(target.rows / batch)
        count = count + -count % pairs if count > pairs else 2 ** math.ceil(math.log2(count))
        size = math.ceil(target.rows / count)
        deals = range(max(1, pairs // count))
        rows = np.array([np.resize(rng.permutation(target.rows), count * size) for _ in deals])
        cost = 2 * (target.cost * size / target.rows + target.size)
        evaluate = Chunked.of(_paired_slopes, target.minibatch(size), cost, device)
        return cls(np.sort(rows.reshape(-1, pairs, size)), evaluate)

    @property
    def pairs(self) -> int:
        return self.rows.shape[1]


@dataclass(frozen=True)
class Density:
    """The log density under one choice of centring weights. Calling it is exact; see `Slopes`."""

    target: Target
    evaluate: Chunked
    centring: np.ndarray
    batches: Batches | None = None

    @classmethod
    def of(cls, target: Target, program: Program, device: Any, each: Any) -> Density:
        evaluate = Chunked.of(_slopes, program, target.cost, device)
        if target.cost > 4 * _ENTRIES_A_CALL:
            evaluate = replace(evaluate, each=each)
        return cls(target, evaluate, target.initial_centring)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _finite(*self.evaluate([x], self.centring))

    def afford(self, entries: float, least: int, most: int) -> int:
        """How many evaluations touch about this many array entries."""
        return int(np.clip(entries / max(self.target.cost, self.target.size, 1), least, most))

    def mirrored(self, centre: np.ndarray) -> Slopes:
        """The density for averaging over points whose second half mirrors the first about a mean.

        With batches, each pair sees its own share of the rows. A share's slope, which is nearly all
        of its error, cancels within the pair and over the shares, so the average has no noise for
        a step size to wear down, and costs two passes over the data however many draws it has.
        """
        batches = self.batches
        if batches is None:
            return self

        def shared_out(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pairs = np.stack(np.split(x, 2), axis=1)
            values, gradients = np.zeros(pairs.shape[:2]), np.zeros(pairs.shape)
            for rows in batches.rows:
                value, gradient = batches.evaluate([pairs, rows], self.centring)
                values += value / len(batches.rows)
                gradients += gradient / len(batches.rows)
            return values.T.ravel(), np.concatenate(gradients.swapaxes(0, 1))

        # The rows that pad the last batches are counted twice; this takes them out again.
        exact, shares = self(centre[None]), shared_out(np.tile(centre, (2 * batches.pairs, 1)))
        level, tilt = (
            whole[0] - part.mean(axis=0) for whole, part in zip(exact, shares, strict=True)
        )

        def corrected(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = shared_out(x)
            return _finite(values + level + (x - centre) @ tilt, gradients + tilt)

        return corrected

    def near(self, centre: np.ndarray, rng: np.random.Generator | None = None) -> Slopes:
        """The density for single points near `centre`.

        With batches, a point sees one batch (a fresh one at each call, given `rng`), less that
        batch's error at `centre`: the difference estimator of Quiroz et al. (2019).
        """
        batches = self.batches
        if batches is None:
            return self
        table = np.concatenate(batches.rows)
        level, slope = self(centre[None])

        def estimate(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            chosen = (np.arange(len(x)) + (rng.integers(len(table)) if rng else 0)) % len(table)
            pairs = np.stack([x, np.broadcast_to(centre, x.shape)], axis=1)
            values, gradients = batches.evaluate([pairs, table[chosen]], self.centring)
            tilt = slope - gradients[:, 1]
            values = values[:, 0] - values[:, 1] + level + np.sum((x - centre) * tilt, axis=1)
            return _finite(values, gradients[:, 0] + tilt)

        return estimate
