"""The check of a line's arguments and observations against its distribution's support."""

from __future__ import annotations

import numpy as np
import pandas as pd

from jbayes.data import as_labels
from jbayes.data.hints import quoted
from jbayes.errors import ModelError
from jbayes.graph.axes import where_in
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Random, per_event


def check_support(random: Random) -> None:
    """Refuse arguments and observations that no value of the parameters could make valid."""
    known = before_sampling(random)
    for rule, broken in known.violations().items():
        if np.any(broken):
            raise ModelError(
                f"In the distribution of `{random.name}`, {rule}, which fails"
                f"{where_in(random.events, broken) or ' here'}.",
                f"Check the arguments' order and values: it reads as `{random.dist.text}`.",
                random.dist.span,
            )
    if random.data is None or not random.known.any():
        return
    whole = ~per_event(random, ~random.known)
    with np.errstate(all="ignore"):
        outside = known.outside(np.where(random.known, random.data, 1.0)) & whole
    if np.any(outside):
        values = quoted(as_labels(pd.unique(random.data[outside].ravel())), 3)
        raise ModelError(
            f"`{random.name}` must be {known.support()}, but is {values}"
            f"{where_in(random.events, outside)}.",
            "Correct the data (a gap is NaN, never a code such as -999), or choose a distribution"
            " that allows such values.",
            random.span,
        )
