"""The controls of predictive charts. The browser answers the sliders by itself."""

from typing import Any

import numpy as np

from jbayes.widgets.controls.lookup import Lookup
from jbayes.widgets.page import Control, Kind, Mark, mark

MASS = Control("slider", "mass", "Interval", 90, low=50, high=99, step=1, unit="%", local=True)
SHOWN = Control("slider", "shown", "Replicates", 25, low=0, high=100, step=1, local=True)
SINGLE = Control("slider", "single", "Single draw", 0, low=0, high=50, step=1, local=True)
LOG = Control("toggle", "log", "log scale", True)
"""It is offered where a column is skewed, and needs the kernel."""
PERCENTS = np.arange(int(MASS.low), int(MASS.high) + 1)
MASSES = PERCENTS / 100
SINGLE_LEGEND = Lookup(SINGLE, ["", *(f"draw {n + 1}" for n in range(int(SINGLE.high)))])
_ENDS = {"band": ("low", "high"), "segments": ("y0", "y1"), "bars": ("bottom", "top")}


def by_mass(text: str) -> Any:
    """`text`, with `{}` replaced by the percentage that the interval slider is at."""
    return Lookup(MASS, [text.format(percent) for percent in PERCENTS])


def interval_mark(kind: Kind, ends: Any, legend: str, tips: Any = (), **named: Any) -> Mark:
    """A mark from a low to a high (mass, place) array, which follows the interval slider."""
    low, high = _ENDS[kind]
    named |= {low: Lookup(MASS, ends[0]), high: Lookup(MASS, ends[1]), "legend": by_mass(legend)}
    return mark(kind, dict(tips) | {"from": low, "to": high}, **named)


def single(values: np.ndarray) -> Any:
    """The replicate that the single-draw slider is at. At 0 there is none."""
    rows = np.arange(int(SINGLE.high)) % len(values)
    return Lookup(SINGLE, np.vstack([np.full(values.shape[1:], np.nan), values[rows]]))
