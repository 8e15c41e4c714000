"""All that inference knows of a model: a pure log density over a flat, unconstrained vector."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from jbayes.errors import ModelError, Span

LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From rows of `x` and `z` to their log densities under `initial_centring`; -inf if not finite."""
LEAST_FOR_DURATION = 40
"""Dimensions from which a trajectory may have a set duration. In fewer, NUTS takes few steps."""


@dataclass(frozen=True)
class Program:
    """A traced, pure JAX function, called as `run(constants, *inputs)` on any thread, in float64.

    Data and literals are in `constants`, never in the function. Programs with equal keys are the
    same function of constants of the same shapes, so they can share an executable.
    """

    key: str
    run: Callable[..., Any]
    constants: list[np.ndarray]


@dataclass(frozen=True)
class Centring:
    """The tuning of a target's coordinates, which inference learns: four numbers an entry of `x`.

    Compiled programs and saved files hold it as one `flat` array, whose layout only this class
    knows. Reading is lazy, so that a trace has nothing of the parts that a model does not use.
    """

    flat: Any
    size: int
    select: Callable[[Any], Any] | None = None
    """Picks some entries from an array that begins with one number for each entry of `x`."""

    @staticmethod
    def pack(
        weights: np.ndarray, precision: np.ndarray, anchor: np.ndarray, cut: np.ndarray
    ) -> np.ndarray:
        """The flat array. Only an angle has a cut, and its weight is 1, so they share a place."""
        return np.concatenate([weights + cut, precision, anchor])

    @staticmethod
    def length(recentrable: np.ndarray) -> int:
        """Of a flat array with room for all that a target can use. Zeros pad a shorter one."""
        return (3 if recentrable.any() else 1) * len(recentrable)

    @property
    def weights(self) -> Any:
        """In [0, 1]. At 1 an effect is as the model wrote it, and at 0 it is non-centred."""
        return self._block(0)

    @property
    def precision(self) -> Any:
        """Of a Normal pseudo-observation, which stands for an effect's data.

        The effect is centred on, and scaled by, what its prior and that observation say together.
        """
        return self._block(1)

    @property
    def anchor(self) -> Any:
        """The value of the pseudo-observation."""
        return self._block(2)

    @property
    def cut(self) -> Any:
        """For an angle, the share of a turn at which its circle is cut open."""
        return self._block(0) - 1

    def _block(self, number: int) -> Any:
        if number and self.flat.shape[-1] == self.size:
            return 0.0
        rest = self.flat[..., number * self.size :]
        return self.select(rest) if self.select else rest[..., : self.size]


class Centred(NamedTuple):
    """Points in a form that does not depend on the centring."""

    u: Any
    """The position that they have when every weight is 1 and every cut is 0."""
    loc: Any
    """Each effect's prior location, given all that comes before it."""
    log_scale: Any


class Scanner(Protocol):
    """Proposes the points from which a search for modes climbs, under `initial_centring`."""

    def explore(self, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of starts, as many points from the priors' range and the data's, best first."""

    def rivals(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Rows of `x` that may lie in other modes than this one point does, the best first."""


class Target(Protocol):
    """A density over a position `x` of `size` reals and `z`, `discrete_size` whole floats.

    Every `centring` is the flat array of a `Centring`. The methods are NumPy's and take any number
    of leading axes.
    """

    size: int
    """May be 0, when everything is summed out, discrete, or drawn afterwards."""
    discrete_size: int
    recentrable: np.ndarray
    """The entries on which the centring has any effect."""
    circular: np.ndarray
    """Those of them that are angles: each the logit of a share of a turn. The rest are effects."""
    initial_centring: np.ndarray
    """The centring to start from, and to keep for a method that does not adapt it."""

    @property
    def few_dimensions(self) -> bool:
        """Whether an independence sampler is worth a try. There is then no `z` and no centring."""

    @property
    def many_dimensions(self) -> bool:
        """Whether trajectories of a set duration are worth a try. There is then no `z`."""

    @property
    def cost_in_numpy(self) -> int | None:
        """Like `cost`, of `log_density`. None if some thousands of points are worth a compile."""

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

    def log_density(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> np.ndarray:
        """The same in NumPy."""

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
        """Whether the model allows modes that a search should look for."""

    @property
    def may_hide_modes(self) -> bool:
        """Whether there may be more than the two of priors that contradict the data."""

    def scanner(self, rng: np.random.Generator, density: LogDensity) -> Scanner:
        """The moves of one search, which judges points by the method's own compiled `density`."""

    def on_spike(self, x: np.ndarray, z: np.ndarray) -> bool:
        """Whether the density around one point is high only because the data repeat a value."""

    def no_finite_gradient(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> ModelError:
        """The error for a point of finite density whose gradient is not, naming line and rows."""

    def locate(self, values: dict[str, Any], x: np.ndarray, z: np.ndarray) -> tuple[Any, Any]:
        """Starting points `x` and `z`, moved to where the named parameters have these values."""

    def numpyro(self) -> tuple[Callable[[], None], list[str]]:
        """The printed NumPyro model with its data, and the sites whose values `locate` needs."""

    def site_values(self, x: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
        """That model's sample sites at one position, as far as they hold the model's own values."""

    def to_centred(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> Centred:
        """The points that the positions `x` stand for under this centring."""

    def from_centred(self, points: Centred, centring: np.ndarray) -> np.ndarray:
        """The positions of the points under a centring, which may be another."""

    def monitor(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> np.ndarray:
        """From (chain, draw, ...) positions, the (chain, draw, m) quantities that must converge.

        They are the model's own parameters, less those that depend on components' labels.
        """
