"""All that inference knows of a model: a pure log density over a flat, unconstrained vector."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jbayes.errors import ModelError, Span

LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From rows of `x` and `z` to their log densities under `initial_centring`; -inf if not finite."""


@dataclass(frozen=True)
class Program:
    """A traced, pure JAX function, called as `run(constants, *inputs)` on any thread, in float64.

    Data and literals are in `constants`, never in the function. Programs with equal keys are the
    same function of constants of the same shapes, so they can share an executable.
    """

    key: str
    run: Callable[..., Any]
    constants: list[np.ndarray]


class Target(Protocol):
    """A density over a position `x` of `size` reals and `z`, `discrete_size` whole floats.

    `centring` has one weight in [0, 1] for each entry of `x`; at 1 the entry is as the model wrote
    it, at 0 it is non-centred. Two more blocks of `size` may follow: the precision and the value of
    a Normal pseudo-observation of each entry. The entry is then centred on, and scaled by, what its
    prior and that observation say together. The methods are NumPy's and take any number of
    leading axes.
    """

    size: int
    """May be 0, when everything is summed out, discrete, or drawn afterwards."""
    discrete_size: int
    recentrable: np.ndarray
    """Which entries' weights have any effect."""
    circular: np.ndarray
    """Those of them that are the logit of a share of a circle. Their weight is 1 plus the share at
    which the circle is cut open."""
    initial_centring: np.ndarray
    """The weights to start from, and to keep for a method that does not adapt them."""

    @property
    def cost(self) -> int:
        """Roughly how many array entries one evaluation touches."""

    @property
    def rows(self) -> int:
        """How many rows `minibatch` can choose from; 0 if the model cannot be batched."""

    def owner(self, entry: int) -> tuple[str, Span]:
        """The variable that an entry of `x` belongs to, and its line."""

    def density(self) -> Program:
        """`(x, z, centring)` to the log density of `x` and `z`, with every constant included.

        Differentiable in `x` and in `centring`, in reverse mode. It may be NaN where it is -inf.
        """

    def density_as_written(self) -> Program:
        """The same without Jacobians: its maximum is the mode in the parameters as written."""

    def minibatch(self, size: int) -> Program:
        """`(x, z, centring, rows)` to an unbiased estimate of `density` from `size` row numbers."""

    def metropolis_step(self) -> Program | None:
        """`(key, x, z, centring)` to the next `x` and `z`, end to end. `key` is a typed JAX key.

        None if gradients alone move the chains.
        """

    def start(self, rng: np.random.Generator, chains: int) -> tuple[np.ndarray, np.ndarray]:
        """Dispersed `x` and `z` of finite density under `initial_centring`, one row a chain.

        Raises `ModelError`, naming the line, when there is no such point.
        """

    @property
    def may_be_multimodal(self) -> bool:
        """Whether the model's form allows modes that a search should look for."""

    def candidates(
        self, rng: np.random.Generator, count: int, density: LogDensity
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `start`, but promising points from all over the priors' range and the data's."""

    def rivals(
        self, rng: np.random.Generator, x: np.ndarray, z: np.ndarray, density: LogDensity
    ) -> np.ndarray:
        """Rows of `x` that may lie in other modes than this one point does, the densest first."""

    def no_finite_gradient(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> ModelError:
        """The error for a point of finite density whose gradient is not, naming line and rows."""

    def locate(self, values: dict[str, Any], x: np.ndarray, z: np.ndarray) -> tuple[Any, Any]:
        """Starting points `x` and `z`, moved to where the named parameters have these values."""

    def to_centred(
        self, x: np.ndarray, z: np.ndarray, centring: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`(u, loc, log_scale)`: the position `u` that `x` would have with all weights 1.

        Under weights `c` alone the same point is `c * loc + (u - loc) * exp((c - 1) * log_scale)`.
        """

    def monitor(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> np.ndarray:
        """From (chain, draw, ...) positions, the (chain, draw, m) quantities that must converge.

        They are the model's own parameters, less those that depend on components' labels.
        """
