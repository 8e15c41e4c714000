"""A model's log density as the optimisers see it: whole, or estimated from batches of rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jbayes.backend.gradients import Gradients
from jbayes.inference import modes
from jbayes.inference.centring import in_full
from jbayes.target import Program, Scanner, Target

ValueAndGrad = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rows of points to values and gradients. Where either is not finite: -inf and zeros."""


def _finite(values: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    broken = ~(np.isfinite(values) & np.isfinite(gradients).all(axis=-1))
    values[broken], gradients[broken] = -np.inf, 0.0
    return values, gradients


class Batches(NamedTuple):
    """A partition of the data: `rows[i, pair]` is the ith minibatch of an antithetic pair."""

    rows: np.ndarray
    evaluate: Gradients


@dataclass(frozen=True)
class BatchedDensity:
    """The log density under one centring. Calling it is exact, and gives a `ValueAndGrad`."""

    target: Target
    compile: Callable[[Program, float], Gradients]
    """From a program and its cost."""
    evaluate: Gradients
    centring: np.ndarray
    explores: bool
    """Whether a search also looks for modes far from its starts."""
    batches: Batches | None = None

    @classmethod
    def of(
        cls, target: Target, program: Program, device: Any = None, each: Any = map
    ) -> BatchedDensity:
        compile = partial(Gradients.of, size=target.size, device=device, each=each)
        evaluate, centring = compile(program, target.cost), in_full(target, target.initial_centring)
        return cls(target, compile, evaluate, centring, target.may_be_multimodal)

    def in_batches(self, batch: int, pairs: int, rng: np.random.Generator) -> BatchedDensity:
        """With batches of at most `batch` rows, which between them hold each row equally often."""
        target, count = self.target, math.ceil(self.target.rows / batch)
        count = count + -count % pairs if count > pairs else 2 ** math.ceil(math.log2(count))
        size = math.ceil(target.rows / count)
        deals = range(max(1, pairs // count))
        rows = np.array([np.resize(rng.permutation(target.rows), count * size) for _ in deals])
        rows = np.sort(rows.reshape(-1, pairs, size).astype(np.int32))
        cost = 2 * (target.cost * size / target.rows + target.size)
        return replace(self, batches=Batches(rows, self.compile(target.minibatch(size), cost)))

    def centred(self, starts: np.ndarray) -> tuple[BatchedDensity, np.ndarray]:
        """The density with every effect as the model wrote it, and these points there."""
        ones = in_full(self.target, np.ones(self.target.size))
        moved = self.target.to_centred(starts, starts[:, :0], self.centring)[0]
        return replace(self, centring=ones), moved

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _finite(*self.evaluate(x, x[:, :0], self.centring))

    def starts(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Starting points. If the model may have several modes, there are more, the best first."""
        if not self.explores:
            return self.target.start(rng, count)[0]
        return self.scanner(rng).explore(*self.target.start(rng, max(count, modes.CANDIDATES)))[0]

    def scanner(self, rng: np.random.Generator) -> Scanner:
        return self.target.scanner(rng, lambda x, _: self(x)[0])

    def afford(self, entries: float, least: int, most: int) -> int:
        """How many evaluations touch about this many array entries."""
        return int(np.clip(entries / max(self.target.cost, self.target.size, 1), least, most))

    def mirrored(self, centre: np.ndarray) -> ValueAndGrad:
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
                value, gradient = batches.evaluate(pairs, x[::2, :0], self.centring, rows)
                values += value / len(batches.rows)
                gradients += gradient / len(batches.rows)
            return values.T.ravel(), np.concatenate(gradients.swapaxes(0, 1))

        # The rows that pad the last batches are counted twice; this takes them out again.
        centres = np.tile(centre, (2 * batches.rows.shape[1], 1))
        exact, shares = self(centre[None]), shared_out(centres)
        level, tilt = exact[0][0] - shares[0].mean(), exact[1][0] - shares[1].mean(axis=0)

        def corrected(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = shared_out(x)
            return _finite(values + level + (x - centre) @ tilt, gradients + tilt)

        return corrected

    def near(self, centre: np.ndarray, rng: np.random.Generator | None = None) -> ValueAndGrad:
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
            values, gradients = batches.evaluate(pairs, x[:, :0], self.centring, table[chosen])
            tilt = slope - gradients[:, 1]
            values = values[:, 0] - values[:, 1] + level + np.sum((x - centre) * tilt, axis=1)
            return _finite(values, gradients[:, 0] + tilt)

        return estimate
