"""Matching one set of labels against another, as a model's lines and new data both do."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.dates import as_dates_like
from jbayes.data.hints import quoted
from jbayes.data.labels import EXACT_INTEGERS, has_long_integers
from jbayes.errors import ModelError, Span, did_you_mean


def require_exact(values: Any, name: str, span: Span | None) -> None:
    """Refuse floats that stand for identifiers, if they are so large that those may have merged."""
    values = np.asarray(values)
    if values.dtype.kind == "f" and len(lost := values[inexact(values)]):
        raise ModelError(
            f"{name} holds floats such as {lost[0]:.17g}, so large that different identifiers have"
            " become one. A gap or arithmetic turns integers into floats.",
            'Read the column again with `dtype="Int64"` or `dtype=str`, and write identifiers out'
            " in full. If these are measurements, make them labels with `.astype(str)`.",
            span,
        )


def inexact(values: np.ndarray) -> np.ndarray:
    """Where floats are too large to tell neighbouring integers apart."""
    return np.isfinite(values) & (np.abs(values) >= EXACT_INTEGERS)


def comparable(labels: pd.Index, like: pd.Index) -> pd.Index:
    """Labels in the type of others: text that is compared with dates is read as dates."""
    for floats, integers in ((labels, like), (like, labels)):
        if floats.dtype.kind == "f" and has_long_integers(integers):
            require_exact(floats, "A column of identifiers", None)
    return as_dates_like(labels, like) if isinstance(like, pd.DatetimeIndex) else labels


def unknown_labels(labels: pd.Index, known: pd.Index, owner: str, span: Span) -> ModelError:
    """The error for labels that are not among the known ones."""
    some = f"Its labels are {quoted(known)}."
    remedy = did_you_mean(str(labels[0]), map(str, known), some)
    if known.inferred_type == "string" and labels.inferred_type != "string":
        remedy = f"A labelled axis is indexed by label, never by position. {some}"
    return ModelError(f"{owner} has no label {quoted(labels)}.", remedy, span)
