"""The series over levels that take each level as one step of the same size."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from jbayes.graph.axes import Axis
from jbayes.graph.model import Graph
from jbayes.graph.nodes import Random


def equal_steps(graph: Graph) -> Iterator[tuple[Random, Axis]]:
    """Each such line with its axis, if the levels are times, and so may be unevenly spaced."""
    lagged = [previous.axes[0] for previous in graph.series]
    for random in graph.randoms:
        dist = random.dist
        if dist.traits.sequential or dist.traits.stepwise:
            # A scale for each step may allow for its length.
            axes = () if dist.arguments["sigma"].ndim else random.axes[-1:]
        else:
            axes = tuple(a for a in random.axes if a in lagged and random in graph.recurrences)
        for axis in (axis for axis in axes if axis.kind == "levels"):
            times = axis.coordinates()
            if times.dtype.kind in "iufMm" or isinstance(times, pd.PeriodIndex):
                yield random, axis
