"""Which labels of observed data a discrete distribution's values 0, 1, ... stand for."""

from __future__ import annotations

import numpy as np
import pandas as pd

from jbayes.data import as_text, sorted_labels
from jbayes.data.hints import lookalikes, quoted, why_not_numbers
from jbayes.errors import ModelError
from jbayes.graph.evaluate import with_unknown_arguments
from jbayes.graph.labels import require_exact
from jbayes.graph.nodes import Dist, Input
from jbayes.language.ordering import unordered

_PAIRS = (("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("failure", "success"),
          ("absent", "present"), ("negative", "positive"), ("fail", "pass"))  # fmt: skip


def takes_labels(dist: Dist) -> bool:
    """Whether its values may stand for labels: it has categories, or is a yes or no."""
    if dist.categories is not None:
        return True
    return dist.discrete and bool(np.all(with_unknown_arguments(dist).bounds()[1] == 1))


def outcome_labels(name: str, data: Input, dist: Dist) -> pd.Index | None:
    """The labels that the distribution's values 0, 1, ... stand for, if they are not numbers."""
    text = data.levels is not None and not pd.api.types.is_numeric_dtype(data.levels)
    if dist.categories is not None:
        ordinal = any(part.traits.ordinal for part in dist.parts())
        if ordinal and text and not data.ordered:
            raise unordered(name, data.span)
        labels = dist.categories.labels
        return labels if dist.categories.kind == "levels" else _categories(name, data, dist)
    if text and takes_labels(dist):
        assert data.levels is not None
        return _yes_and_no(name, data.levels, data)
    return None


def _count_error(name: str, levels: pd.Index, wanted: int, data: Input) -> ModelError:
    remedy = "Make it a `pd.Categorical` that lists every category, or change the distribution."
    numerals = pd.to_numeric(pd.Series(as_text(levels)), errors="coerce").notna()
    if alike := lookalikes(levels):
        remedy = f"{quoted(alike[0])} differ only by case or spaces."
        remedy += " Use `.str.strip().str.lower()`."
    elif numerals.any() and levels.dtype.kind == "O":
        remedy = " ".join(why_not_numbers(name, levels))
    cause = f"`{name}` has {len(levels)} labels ({quoted(levels)}), but its distribution has"
    return ModelError(f"{cause} {wanted}.", remedy, data.span)


def _categories(name: str, data: Input, dist: Dist) -> pd.Index | None:
    assert dist.categories is not None
    count, levels = dist.categories.size, data.levels
    if levels is None:
        require_exact(data, name)
        levels = sorted_labels(pd.unique(data.value[~np.isnan(data.value)]))
        if levels.isin(range(count)).all() or levels.dtype.kind == "f":
            return None
        if len(levels) != count and levels.isin(range(1, count + 1)).all():
            raise ModelError(
                f"`{name}` runs up to {count}, but the positions of {count} categories are 0 to"
                f" {count - 1}. The codes look 1-based.",
                f"Subtract 1, or use `pd.Categorical(..., range(1, {count + 1}), ordered=True)`.",
                data.span,
            )
    if len(levels) != count:
        raise _count_error(name, levels, count, data)
    return levels


def _yes_and_no(name: str, levels: pd.Index, data: Input) -> pd.Index:
    spelled = {str(label).strip().casefold(): label for label in levels}
    if len(spelled) == len(levels) and not data.ordered:
        for pair in _PAIRS:
            if set(spelled) <= set(pair):
                return pd.Index([spelled.get(word, word) for word in pair])
    if len(levels) != 2 or len(spelled) != 2:
        raise _count_error(name, levels, 2, data)
    return levels
