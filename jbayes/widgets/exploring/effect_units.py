"""The words and the units in which a change in an outcome is given."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jbayes.data import as_text
from jbayes.graph import Graph, Random
from jbayes.graph.evaluate import before_sampling
from jbayes.prediction.expectation import has_categories, unwrapped


@dataclass(frozen=True)
class Units:
    """What an outcome's expected value is called, and how a change in it is shown."""

    quantity: str
    factor: float = 1.0
    unit: str = ""
    outcome: str = ""
    """Its name, if it has categories, and the quantity is the chance of each."""

    def of(self, label: str) -> str:
        """The name for one of its categories or columns, if it has such."""
        if not label:
            return self.quantity
        if self.outcome:
            return f"the chance that {self.outcome} is {label}"
        return f"{self.quantity}[{label}]"


def units_of(graph: Graph, name: str) -> Units:
    """Percentage points for a chance, a share or a count of trials; else the outcome's own."""
    node, own = graph.expression(name), Units(f"the mean of {name}")
    points = replace(own, factor=100, unit="percentage points")
    if not isinstance(node, Random) or node.data is None:
        return own
    if has_categories(node):
        return replace(points, quantity=f"the chance of each category of {name}", outcome=name)
    dist = unwrapped(node.dist)
    with np.errstate(all="ignore"):
        lower, upper = before_sampling(replace(node, dist=dist)).bounds()
    if np.any(lower != 0) or not np.isfinite(upper).all():
        return own
    if np.all(upper == 1):
        yes = "true" if name in graph.given and graph.given[name].boolean else "1"
        yes = yes if node.levels is None else as_text(node.levels)[1]
        chance = replace(points, quantity=f"the chance that {name} is {yes}")
        return chance if node.dist.discrete and node.ndim == 1 else points
    if "n" not in dist.arguments or node.ndim > 1:
        return own
    weights = None if node.weights is None else np.nan_to_num(node.weights)
    trials = np.average(np.broadcast_to(upper, node.shape), weights=weights)
    return replace(points, quantity=f"{name} as a share of the trials", factor=100 / trials)
