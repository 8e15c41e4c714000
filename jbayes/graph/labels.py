"""Matching one set of labels against another, as a model's lines and new data both do."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from jbayes.data.dates import as_dates_like
from jbayes.data.hints import quoted
from jbayes.data.labels import EXACT_INTEGERS, as_text, has_long_integers, require_apart
from jbayes.errors import ModelError, Span, did_you_mean
from jbayes.graph.nodes import Input, Node, in_order, name_of

_UNSPELLED = ("interval", "period", "timedelta64", "boolean", "mixed", "mixed-integer")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Narrow(Input):
    """Data that came as float32 or float16, with values too large for that to be `exact`."""

    exact: int


def exact_up_to(node: Node) -> int:
    """The size from which one of its values may stand for several integers."""
    behind = in_order([node], lambda each: (getattr(each, "recipe", None) or each).parents)
    return min((each.exact for each in behind if isinstance(each, Narrow)), default=EXACT_INTEGERS)


def require_exact(node: Input, name: str | None = None) -> None:
    """Refuse data that stands for identifiers, if those may have merged."""
    require_apart(node.value, exact_up_to(node), f"`{name or name_of(node)}`", node.span)


def comparable(labels: pd.Index, like: pd.Index) -> pd.Index:
    """Labels in the type of others: text that is compared with dates is read as dates.

    Text also stands for a label that prints so and has no spelling, as of `pd.cut`.
    """
    for floats, integers in ((labels, like), (like, labels)):
        if floats.dtype.kind == "f" and has_long_integers(integers):
            require_apart(floats.to_numpy(float), EXACT_INTEGERS, "A column of identifiers")
    if isinstance(like, pd.DatetimeIndex):
        return as_dates_like(labels, like)
    if labels.inferred_type == "string" and like.inferred_type in _UNSPELLED:
        printed = {str(label): place for place, label in enumerate(like)}
        if all(label in printed for label in labels):
            return like[[printed[label] for label in labels]]
    return labels


def unknown_labels(labels: pd.Index, known: pd.Index, owner: str, span: Span) -> ModelError:
    """The error for labels that are not among the known ones."""
    some = f"Its labels are {quoted(known)}."
    remedy = did_you_mean(str(labels[0]), map(str, known), some)
    if known.inferred_type == "string" and labels.inferred_type != "string":
        remedy = f"A labelled axis is indexed by label, never by position. {some}"
    elif isinstance(known, pd.DatetimeIndex | pd.PeriodIndex) and len(known):
        # A date that is spelt alike is not the one that was meant.
        first, last = as_text(known.sort_values())[[0, -1]]
        remedy = (
            f"Its labels run from {first} to {last}. To have others, declare it over a list that"
            " holds them, and fit again."
        )
    return ModelError(f"{owner} has no label {quoted(labels)}.", remedy, span)
