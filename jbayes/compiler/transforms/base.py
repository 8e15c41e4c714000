"""What a transform is given, and what it gives back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Node
from jbayes.library.distributions import Distribution
from jbayes.library.xp import Array
from jbayes.target import Centred, Centring


class Context(NamedTuple):
    """All that a transform may depend on, besides its input."""

    evaluate: Evaluator
    """It has the values of the sites that were placed before this one."""
    dist: Distribution
    shape: tuple[int, ...]
    """The variable's unconstrained shape. Any axes before these are a batch."""
    centring: Centring
    """Of this variable's entries, in that shape."""


class Image(NamedTuple):
    """The result of `Transform.forward`."""

    value: Array
    log_jacobian: Array = None
    """Entry by entry, to be broadcast against `value`. None from a rigid transform."""
    centred: Centred | None = None
    """From a `TunedTransform`: the point in a form that does not depend on the tuning."""


class Transform(ABC):
    """An invertible map between arrays of one shape, in NumPy and under a trace."""

    rigid: ClassVar[bool] = False
    """Whether it only moves or reflects, so that its Jacobian is 1."""

    @property
    def reads(self) -> list[Node]:
        """The nodes that it evaluates besides its line's arguments, which are placed before it."""
        return []

    @abstractmethod
    def forward(self, x: Array, context: Context) -> Image:
        """One step from the sampler's coordinates towards the variable's value."""

    @abstractmethod
    def inverse(self, u: Array, context: Context) -> Array:
        """The `x` of which `u` is the image."""


class TunedTransform(Transform):
    """One that reads the `Centring` that inference learns. It comes first in its chain."""

    @abstractmethod
    def from_centred(self, point: Centred, centring: Centring) -> Array:
        """The inverse, entry by entry, from what `forward` gave under any other centring."""
