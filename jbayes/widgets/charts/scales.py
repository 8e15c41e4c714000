"""A linear or a log axis. Ranges, bins and densities are worked out where its places are even."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from jbayes.widgets.estimates import padded
from jbayes.widgets.exploring.replication import HUGE
from jbayes.widgets.page import ChartAxis


@dataclass(frozen=True)
class Scale:
    """
    >>> Scale(log=True).axis("income", 2, 4, margin=0.5).high
    100000.0
    """

    log: bool = False

    def places(self, values: Any) -> Any:
        return np.log10(np.clip(values, 1 / HUGE, HUGE)) if self.log else values

    def values(self, places: Any) -> Any:
        return 10.0**places if self.log else places

    def axis(self, label: str, low: float, high: float, margin: float = 0.0) -> ChartAxis:
        """An axis between two places, with a share of their distance beyond each."""
        low, high = map(self.values, padded(low, high, margin))
        return ChartAxis(label, low, high, scale="log" if self.log else "linear")


LINEAR = Scale()
