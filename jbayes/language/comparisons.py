"""Putting the two sides of a comparison on one scale: numbers, labels, dates or identifiers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.data.dates import spells_dates
from jbayes.data.labels import EXACT_INTEGERS, has_long_integers
from jbayes.errors import ModelError, Span, pointing_at
from jbayes.graph.labels import comparable, exact_up_to, require_exact, unknown_labels
from jbayes.graph.nodes import Input, Node, name_of
from jbayes.language.conversions import numeric, recoded
from jbayes.language.ordering import unordered


def on_one_scale(a: Node, b: Node, by_order: bool, span: Span) -> tuple[Node, Node]:
    """Two nodes as numbers that compare as their labels do."""
    if isinstance(a, Input) and isinstance(b, Input) and (ranks := _exactly_ranked(a, b, by_order)):
        return ranks
    sides = [n for n in (a, b) if n.levels is not None and n.levels.inferred_type != "integer"]
    if not sides or a.levels is None or b.levels is None:
        text, other = (a, b) if a.levels is not None else (b, a)
        if other.ndim and not text.ndim and sides and sides[0].levels.inferred_type == "string":  # type: ignore[union-attr]
            cause = f"`{name_of(other)}` holds numbers, so it is never {name_of(text)}."
            raise ModelError(cause, "Compare it with a number, or with True or False.", span)
        a, b = numeric(a), numeric(b)
        return _as_stored(a, b), _as_stored(b, a)
    swap = a.ndim < b.ndim or (a.ndim == b.ndim and len(a.levels) < len(b.levels))
    main, other = (b, a) if swap else (a, b)
    assert main.levels is not None and other.levels is not None
    with pointing_at(span):
        given = comparable(other.levels, main.levels)
    scale = main.levels.append(given).unique()
    if isinstance(scale, pd.DatetimeIndex):
        scale = scale.sort_values()
    elif by_order and not main.ordered:
        if spells_dates(other.levels):
            cause = f"`{name_of(main)}` holds text, which is compared here with a date."
            raise ModelError(cause, "Convert it with `pd.to_datetime`, giving its `format=`.", span)
        raise unordered(name_of(main), span)
    elif len(scale) > len(main.levels) and (by_order or other.ndim == 0):
        raise unknown_labels(scale[len(main.levels) :], main.levels, f"`{name_of(main)}`", span)
    main = recoded(main, scale.get_indexer(main.levels))
    other = recoded(other, scale.get_indexer(given))
    return (other, main) if swap else (main, other)


def _exactly_ranked(a: Input, b: Input, by_order: bool) -> tuple[Node, Node] | None:
    """Two sets of numbers as their ranks, if one has integers that a float cannot hold."""
    long = has_long_integers(a.levels) or has_long_integers(b.levels)
    for side, other in () if by_order else ((a, b), (b, a)):
        # A number such as 1e20 is no identifier, but a mark for gaps.
        most = np.inf if side.columns and other.columns else EXACT_INTEGERS
        if long or np.any((exact_up_to(side) <= abs(other.value)) & (abs(other.value) < most)):
            require_exact(side)
    sides = [_as_levels(side) for side in (a, b)] if long else []
    if not sides or not all(_are_numbers(levels) for _, levels in sides):
        return None
    # Python compares its integers with floats exactly.
    ranks = {x: i for i, x in enumerate(sorted({x for _, xs in sides for x in xs.tolist()}))}
    tables = [np.array([ranks[x] for x in levels.tolist()] or [0]) for _, levels in sides]
    return recoded(sides[0][0], tables[0]), recoded(sides[1][0], tables[1])


def _are_numbers(labels: pd.Index) -> bool:
    return pd.api.types.is_numeric_dtype(labels) or has_long_integers(labels)


def _as_levels(node: Input) -> tuple[Input, pd.Index]:
    if node.levels is not None:
        return node, node.levels
    codes, found = pd.factorize(node.value.ravel())
    value = np.where(codes < 0, np.nan, codes).reshape(node.shape)
    return replace(node, value=value, boolean=False), pd.Index(found)


def _as_stored(number: Node, column: Node) -> Node:
    """A number as a float32 column holds it, so that its 0.1 is neither above nor below 0.1."""
    if not (isinstance(number, Input) and isinstance(column, Input) and not number.ndim):
        return number
    with np.errstate(over="ignore"):
        single = np.float32(number.value)
    held = float(str(single)) == number.value and np.any(column.value == float(single))
    return replace(number, value=np.asarray(float(single))) if held else number
