"""The sliders of predictive charts, which the browser answers by itself."""

from typing import Any

import numpy as np

from jbayes.widgets.controls.lookup import Lookup
from jbayes.widgets.page import Control

MASS = Control("slider", "mass", "Interval", 90, low=50, high=99, step=1, unit="%", local=True)
SHOWN = Control("slider", "shown", "Replicates", 25, low=0, high=100, step=1, local=True)
SINGLE = Control("slider", "single", "Single draw", 0, low=0, high=50, step=1, local=True)
PERCENTS = np.arange(int(MASS.low), int(MASS.high) + 1)
MASSES = PERCENTS / 100
SINGLE_LEGEND = Lookup(SINGLE, ["", *(f"draw {n + 1}" for n in range(int(SINGLE.high)))])


def by_mass(text: str) -> Any:
    """`text`, with `{}` replaced by the percentage that the interval slider is at."""
    return Lookup(MASS, [text.format(percent) for percent in PERCENTS])


def single(values: np.ndarray) -> Any:
    """The replicate that the single-draw slider is at. At 0 there is none."""
    rows = np.arange(int(SINGLE.high)) % len(values)
    return Lookup(SINGLE, np.vstack([np.full(values.shape[1:], np.nan), values[rows]]))
