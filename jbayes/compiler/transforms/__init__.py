"""Invertible maps from the sampler's coordinates to a variable's unconstrained value.

A site applies its `Entries` and then each of its transforms in turn. Rewrites choose them.
"""

from jbayes.compiler.transforms.base import Context, Image, Transform, TunedTransform
from jbayes.compiler.transforms.centring import (
    HierarchicalCentring,
    NonCentring,
    OneSidedCentring,
    PartialCentring,
)
from jbayes.compiler.transforms.entries import Entries, SomeEntries
from jbayes.compiler.transforms.recentring import ChangeOfBasis, Cosines, Reflection, Shift
from jbayes.compiler.transforms.rotation import Rotation

__all__ = [
    "ChangeOfBasis",
    "Context",
    "Cosines",
    "Entries",
    "HierarchicalCentring",
    "Image",
    "NonCentring",
    "OneSidedCentring",
    "PartialCentring",
    "Reflection",
    "Rotation",
    "Shift",
    "SomeEntries",
    "Transform",
    "TunedTransform",
]
