"""Labels, numbers and positions, and the checked ways from one to another."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import as_labels
from jbayes.data.dates import as_dates_like, spells_dates
from jbayes.data.hints import quoted, why_not_numbers
from jbayes.data.labels import EXACT_INTEGERS, has_long_integers
from jbayes.errors import ModelError, Span, did_you_mean, pointing_at
from jbayes.graph.axes import Axis, describe
from jbayes.graph.evaluate import probe
from jbayes.graph.nodes import Input, Node, Op, Random, Take, in_order
from jbayes.graph.ops import constant, gufunc, take
from jbayes.library import primitives as prim

_MOST_VALUES = 1_000_000


def name_of(node: Node) -> str:
    """The node as the user wrote it, if that is short."""
    text = node.span.text[node.span.start : node.span.end]
    return text.strip("`") if len(text) < 60 else "this"


def recoded(node: Node, table: np.ndarray) -> Node:
    """The entries of `table` at the node's values."""
    if np.array_equal(table, np.arange(len(table))) and isinstance(node, Input):
        return replace(node, levels=None, ordered=False)
    return take(constant(table, node.span), [node], 0, node.span)


def numeric(node: Node) -> Node:
    """The node as numbers. Labels will do only if they are numbers."""
    if node.levels is None:
        return node
    long = has_long_integers(node.levels)
    if long or pd.api.types.is_numeric_dtype(node.levels):
        table = np.array([rounded(x) for x in node.levels] if long else node.levels, dtype=float)
        if not long or len(np.unique(table)) == len(table):
            return recoded(node, table)
    raise ModelError(*why_not_numbers(name_of(node), node.levels), node.span)


def rounded(number: float) -> float:
    """The nearest float, which for an enormous integer is infinite."""
    return float(number) if abs(number) < 1.7e308 else math.inf if number > 0 else -math.inf


def require_exact(values: Any, name: str, span: Span | None) -> None:
    """Refuse floats that stand for identifiers, if they are so large that those may have merged."""
    values = np.asarray(values)
    if values.dtype.kind == "f" and len(lost := values[_inexact(values)]):
        raise ModelError(
            f"{name} holds floats such as {lost[0]:.17g}, so large that different identifiers have"
            " become one. A gap or arithmetic turns integers into floats.",
            'Read the column again with `dtype="Int64"` or `dtype=str`, and write identifiers out'
            " in full. If these are measurements, make them labels with `.astype(str)`.",
            span,
        )


def _inexact(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (np.abs(values) >= EXACT_INTEGERS)


def whole_number(node: Node, what: str, least: float = 1) -> int:
    """The value of a size or an axis number, which must be known before sampling."""
    value = node.value.item() if isinstance(node, Input) and node.ndim == 0 else math.nan
    if node.levels is not None or not (value >= least and value.is_integer()):
        found = describe(node.axes) if node.ndim else "not"
        found = f"{value:g}" if value == value and node.levels is None else found
        bound = f" of at least {least}" if least > -math.inf else ""
        raise ModelError(
            f"{what} must be one whole number{bound}, known before sampling; this is {found}.",
            "Write a number, a notebook value or `len(column)`.",
            node.span,
        )
    return int(value)


def states(random: Random) -> np.ndarray | None:
    """Every value that a discrete random variable's entries can take, if they are finitely many."""
    if not random.dist.discrete:
        return None
    lower, upper = (np.asarray(end, dtype=float) for end in probe(random).bounds())
    if not upper.max() - lower.min() < _MOST_VALUES:
        return None
    return np.arange(math.ceil(lower.min()), upper.max() + 0.5)


def possible_values(node: Node) -> np.ndarray | None:
    """A finite set that holds every value of the node, if one is known."""
    found: dict[Node, np.ndarray | None] = {}
    for each in in_order([node], lambda n: () if n.boolean else n.parents):
        found[each] = _values(each, [found.get(parent) for parent in each.parents])
    return found[node]


def _values(node: Node, parents: list[Any]) -> np.ndarray | None:
    if isinstance(node, Input):
        return pd.unique(node.value[~np.isnan(node.value)])
    if node.boolean:
        return np.arange(2.0)
    if isinstance(node, Random):
        return states(node)
    if isinstance(node, Take):
        return parents[0]
    assert isinstance(node, Op)
    parents = parents[1:] if node.primitive == prim.WHERE else parents
    if any(values is None for values in parents):
        return None
    if node.primitive.moves or node.primitive == prim.WHERE:
        return np.unique(np.concatenate(parents))
    if node.primitive == prim.SUM and set(parents[0]) <= {0, 1}:
        return np.arange(node.args[0].size // node.size + 1.0)
    if any(node.cores) or math.prod(map(len, parents)) > _MOST_VALUES:
        return None
    with np.errstate(all="ignore"):
        return np.unique(node.primitive.run(*np.meshgrid(*parents)))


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


def label_positions(index: Node, labels: pd.Index, owner: str) -> Node:
    """Where the index's labels, or its numbers taken as labels, stand among `labels`."""
    values = _checkable(index)
    if index.levels is not None:
        given = comparable(index.levels, labels)
        used = given[values.astype(int)]
    elif isinstance(index, Input):
        require_exact(values, f"`{name_of(index)}`", index.span)
        given = used = as_labels(values)
        codes = pd.Index(values).get_indexer(pd.Index(index.value.ravel())).reshape(index.shape)
        index = replace(index, value=np.where(codes < 0, np.nan, codes))
    else:
        used, least = as_labels(values), values.min()
        given = as_labels(np.arange(least, values.max() + 1))
        index = gufunc(prim.SUBTRACT, [index, constant(least, index.span)], index.span)
    absent = used[labels.get_indexer(used) < 0]
    if len(absent):
        raise unknown_labels(absent, labels, owner, index.span)
    return recoded(index, np.maximum(labels.get_indexer(given), 0)) if len(given) else index


def _checkable(index: Node) -> np.ndarray:
    values = possible_values(index)
    if values is None or not (isinstance(index, Input) or np.all(values % 1 == 0)):
        raise ModelError(
            f"`{name_of(index)}` is used as an index, but its values cannot be checked before"
            " sampling.",
            "An index is data, or a discrete parameter with fixed bounds such as `Categorical`.",
            index.span,
        )
    return values


def _by_row_label(index: Node, axis: Axis, owner: str) -> bool:
    """Whether the index picks rows by their labels, as in a Series with a value for each group."""
    labels = axis.labels
    if labels is None or not labels.is_unique:
        return False
    if index.levels is not None:
        return True
    is_column = isinstance(index, Input) and bool(index.ndim and index.columns)
    if not (pd.api.types.is_numeric_dtype(labels) and (axis.name or is_column)):
        return False
    if axis.name and is_column:
        return True
    values = _checkable(index)
    places = labels.get_indexer(as_labels(values))
    if (places >= 0).all() and (places != values).any():
        raise ModelError(
            f"`{name_of(index)}` could be a label in the index of `{owner}` ({quoted(labels, 3)}),"
            " or a position from 0.",
            "For labels, name the index with `.rename_axis(...)` and pick by a column. For"
            " positions, use `.reset_index(drop=True)`.",
            index.span,
        )
    return False


def positions(index: Node, axis: Axis, owner: str) -> Node:
    """The index as checked positions along an axis of `owner`."""
    if axis.kind == "levels" or _by_row_label(index, axis, owner):
        return label_positions(index, axis.coordinates(), f"`{owner}`")
    column = name_of(index)
    declare = f"Declare `{owner}[{column}]` in place of a size, and it is indexed by label."
    if not owner.isidentifier():
        declare = f"Name it on a line that labels its entries: `effect[{column}] = {owner}`."
    if index.levels is not None and not pd.api.types.is_numeric_dtype(index.levels):
        cause = f"`{owner}` is indexed by position, but `{column}` holds labels."
        raise ModelError(cause, declare, index.span)
    index = numeric(index)
    values = _checkable(index)
    from_end = isinstance(index, Input) and not index.columns and not index.mixes_rows
    least = -axis.size if from_end else 0
    wrong = values[(values < least) | (values >= axis.size) | (np.floor(values) != values)]
    if wrong.size:
        cause = f"`{owner}` has positions 0 to {axis.size - 1}, but `{column}` can be"
        remedy = "Positions count from 0."
        if index.ndim and list(wrong) == [axis.size] and values.min() >= 1:
            remedy = f"The codes look 1-based. {declare}"
        raise ModelError(f"{cause} {quoted(as_labels(np.sort(wrong)))}.", remedy, index.span)
    return replace(index, value=index.value % axis.size) if isinstance(index, Input) else index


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
    if not by_order and (long or (a.columns and b.columns and _inexact(b.value).any())):
        for side in (a, b):
            require_exact(side.value, f"`{name_of(side)}`", side.span)
    sides = [_as_levels(side) for side in (a, b)] if long else []
    if not sides or not all(_are_numbers(levels) for _, levels in sides):
        return None
    # Python compares its integers with floats exactly.
    ranks = {x: i for i, x in enumerate(sorted({x for _, xs in sides for x in xs.tolist()}))}
    first, second = (
        recoded(codes, np.array([ranks[x] for x in levels.tolist()] or [0]))
        for codes, levels in sides
    )
    return first, second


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
        f'Give them one: `df["{name}"] = pd.Categorical(df["{name}"], [...], ordered=True)`.',
        span,
    )
