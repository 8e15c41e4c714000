"""Refusing labels that have no order, where a model needs one."""

from __future__ import annotations

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axis


def require_order(axis: Axis, span: Span) -> None:
    """Refuse to go step by step along labels whose order means nothing, or is not their own."""
    if axis.kind != "levels":
        return
    labels = axis.coordinates()
    if not (axis.ordered or axis.listed):
        raise unordered(str(axis.name), span)
    monotonic = labels.is_monotonic_increasing or labels.is_monotonic_decreasing
    if labels.dtype.kind in "iufMm" and axis.listed and not monotonic:
        cause = f"Order matters here, but `{axis.name}` lists {quoted(labels)}."
        raise ModelError(cause, "Sort the list, or make it an array or a column.", span)


def unordered(name: str, span: Span) -> ModelError:
    """The error for plain text where order has a meaning."""
    return ModelError(
        f"Order matters here, but the labels of `{name}` have none.",
        f'Give them one: `df["{name}"] = pd.Categorical(df["{name}"], [...], ordered=True)`.'
        " If they are dates, convert them with `pd.to_datetime`.",
        span,
    )
