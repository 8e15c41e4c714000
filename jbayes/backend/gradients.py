"""A log density and its gradient at any number of points, from one small executable."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax

from jbayes.backend.kernel import Kernel
from jbayes.target import Program

_WORK_A_CALL = 2**22
"""Array entries. Enough to hide a call's overhead, few enough to share points between threads."""


def _by_point(
    density: Any, count: Any, points: Any, centring: Any, *, loop: bool, slopes: bool
) -> Any:
    def one(x: Any, z: Any, *rows: Any) -> Any:
        def slope(x: Any) -> Any:
            given = x, z, centring, *rows
            return jax.value_and_grad(density)(*given) if slopes else [density(*given)]

        return jax.vmap(slope)(x) if rows else slope(x)

    def step(i: Any, results: Any) -> Any:
        found = one(*(lax.dynamic_index_in_dim(array, i, keepdims=False) for array in points))
        pairs = zip(results, found, strict=True)
        return [lax.dynamic_update_index_in_dim(array, new, i, 0) for array, new in pairs]

    if not loop:
        return jax.vmap(one)(*points)
    shapes = [points[0].shape[:-1], points[0].shape][: 1 + slopes]
    return lax.fori_loop(np.uint32(0), count, step, [lax.full(shape, 0.0) for shape in shapes])


@dataclass(frozen=True)
class Gradients:
    """Takes `width` points a call: in a loop on a CPU, and side by side on an accelerator."""

    kernel: Kernel
    width: int
    each: Callable[..., Iterable[Any]]

    @classmethod
    def of(
        cls,
        program: Program,
        cost: float,
        size: int,
        device: Any = None,
        each: Callable[..., Iterable[Any]] = map,
        slopes: bool = True,
    ) -> Gradients:
        """For a program that touches `cost` array entries at a position of `size` numbers.

        Without `slopes` it gives the values alone.
        """
        loop, cost = device is None or device.platform == "cpu", max(cost, 1)
        most = (
            min(_WORK_A_CALL / cost, 2**14 / max(size, 1), 256) if loop else min(2**26 / cost, 64)
        )
        # A power of four, so that a few more rows of data seldom change the executable.
        width = 4 ** int(math.log(max(most, 1), 4) + 1e-9)
        native = loop and cost < 1e6
        kernel = Kernel(_by_point, program, device=device, native=native, loop=loop, slopes=slopes)
        return cls(kernel, width, each if cost * width > _WORK_A_CALL / 8 else map)

    def __call__(
        self, x: np.ndarray, z: np.ndarray, centring: np.ndarray, *rows: np.ndarray
    ) -> list[np.ndarray]:
        """Values and gradients. In a minibatch, the positions `x[i]` share the rows `rows[i]`."""

        def call(start: int) -> list[np.ndarray]:
            count = min(self.width, len(x) - start)
            chunk = [np.zeros((self.width, *a.shape[1:]), a.dtype) for a in (x, z, *rows)]
            for part, array in zip(chunk, (x, z, *rows), strict=True):
                part[:count] = array[start : start + count]
            return [found[:count] for found in self.kernel(np.uint32(count), chunk, centring)]

        results = self.each(call, range(0, len(x), self.width))
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]
