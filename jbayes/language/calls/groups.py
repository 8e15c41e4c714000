"""`mean(x, by=g)` and `sum(x, by=g)`, which give each row its group's value."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.errors import ModelError
from jbayes.graph import ops
from jbayes.graph.axes import Axis, where_in
from jbayes.graph.gaps import require_numbers
from jbayes.graph.labels import require_exact
from jbayes.graph.nodes import Input, Node, name_of
from jbayes.language.calls.call import Call
from jbayes.language.grouping import per_level
from jbayes.language.series import by_columns, group_ids
from jbayes.language.syntax import span_of
from jbayes.library import primitives as prim

_MOST_PADDING = 4
"""Groups are summed as the rows of a table, which may have so many cells for each entry."""


def by_group(this: Call) -> Node:
    """Of data, a statistic that the fit remembers. Of unknowns, a sum over the rows at hand."""
    (tree,), by = this.trees(1), this.keywords["by"]
    if this.axis is not None:
        raise this.misuse("`by=` groups the rows, so it takes no `axis=`.")
    builder, key = this.read.builder, (this.name, "by", this.key(tree, by))
    if builder.is_data(tree):
        if key not in builder.learned.statistics:
            fitted = builder.on_fitted_data()
            table = _table(this, *_arguments(replace(this, read=fitted or this.read), True))
            # A sum needs every entry, so a line must impute the gaps.
            if this.name == "mean" or not np.isnan(table.value).any():
                builder.learned.statistics[key] = table
        if key in builder.learned.statistics:
            return _looked_up(this, builder.learned.statistics[key])
    return _summed(this, *_arguments(this, False))


def _arguments(this: Call, as_given: bool) -> tuple[Node, list[Input]]:
    """`x` and the columns that name each of its rows' group."""
    read, keys = this.read, []
    x = read.number(this.args[0], as_given)
    for tree in by_columns(this.keywords["by"]) or [this.keywords["by"]]:
        key = read.as_given(tree)
        if not isinstance(key, Input) or key.ndim != 1:
            raise this.misuse("`by` is a column of labels, or a list of such columns.")
        if key.levels is None:
            require_exact(key)
        if (gaps := np.isnan(key.value)).any() and not read.builder.rebuilding:
            cause = f"`{name_of(key)}` is missing{where_in(key.axes, gaps)}, which is in no group."
            raise ModelError(cause, "Fill it in, or drop those rows.", span_of(tree))
        keys.append(key)
    if x.ndim and x.axes[0].kind == "levels":
        keys = [per_level(key, read.groupings) for key in keys]  # type: ignore[misc]
    rows = read.check_axes([x.axes[:1], *(key.axes for key in keys)], [x], this.span)
    return ops.repeated(x, rows + x.axes[1:]), [ops.repeated(key, rows) for key in keys]  # type: ignore[misc]


def _groups(keys: list[Input]) -> tuple[np.ndarray, pd.Index]:
    """Each row's group, numbered in order of appearance, and the groups' labels."""
    codes = group_ids(keys[0].size, (key.value for key in keys))
    first = np.unique(codes, return_index=True)[1]
    labels = [Column(key.value[first], key.levels).labels() for key in keys]
    return codes, pd.MultiIndex.from_arrays(labels)


def _table(this: Call, x: Node, keys: list[Input]) -> Input:
    """Each group's value. A mean is of the values that are present."""
    assert isinstance(x, Input)
    require_numbers(x)
    codes, labels = _groups(keys)
    present = ~np.isnan(x.value) | (this.name == "sum")
    totals, counts = np.zeros((2, len(labels), *x.shape[1:]))
    np.add.at(totals, codes, np.where(present, x.value, 0.0))
    np.add.at(counts, codes, present)
    with np.errstate(all="ignore"):
        value = totals / counts if this.name == "mean" else totals
    return ops.constant(value, this.span, (Axis(len(labels), labels=labels), *x.axes[1:]))


def _looked_up(this: Call, fitted: Input) -> Node:
    """Each row's fitted value. A group that the fit did not have gets that of its own rows."""
    x, keys = _arguments(this, True)
    assert isinstance(x, Input)
    codes, labels = _groups(keys)
    places = fitted.axes[0].coordinates().get_indexer(labels)
    table, columns = fitted.value[places], frozenset().union(*(key.columns for key in keys))
    if (unseen := places < 0).any():
        table[unseen] = _table(this, x, keys).value[unseen]
    value = table[codes]
    value[np.isnan([key.value for key in keys]).any(axis=0)] = np.nan
    gaps = np.isnan(value)
    if gaps.any() and not any(np.isnan(key.value).any() for key in keys):
        if not this.read.builder.rebuilding:
            raise ModelError(
                f"`{name_of(x)}` is missing throughout a group{where_in(x.axes, gaps)}, so it has"
                " no mean there.",
                "Drop those rows, or give each group a parameter for its mean.",
                this.span,
            )
        columns |= x.columns
    missing = gaps if gaps.any() else None
    return ops.constant(value, this.span, x.axes, missing=missing, columns=columns)


def _summed(this: Call, x: Node, keys: list[Input]) -> Node:
    """The same from gathers and sums, through which each entry's dependence can be followed."""
    span, codes = this.span, _groups(keys)[0]
    sizes, order = np.bincount(codes), np.argsort(codes, kind="stable")
    starts, rows_last = np.cumsum(sizes) - sizes, ops.moved(x, 0, -1)
    even = sizes.max() * len(sizes) <= _MOST_PADDING * len(codes)
    kinds = 0 * sizes if even else np.log2(sizes).astype(int)
    parts = []
    for kind in np.unique(kinds):
        own, first = sizes[kinds == kind, None], starts[kinds == kind, None]
        within = np.arange(own.max())
        # A short group repeats its first row, which then counts for nothing.
        index = ops.constant(order[first + within * (within < own)], span)
        table = ops.take(rows_last, [index], x.ndim - 1, span)
        args = [ops.constant(within < own, span), table, ops.constant(0, span)]
        total = ops.gufunc(prim.SUM, [ops.gufunc(prim.WHERE, args, span)], span, [1])
        if this.name == "mean":
            total = ops.gufunc(prim.DIVIDE, [total, ops.constant(own[:, 0], span)], span)
        parts.append(total)
    places = np.argsort(np.argsort(kinds, kind="stable"))[codes]
    gaps = np.isnan([key.value for key in keys]).any(axis=0)
    index = ops.constant(
        np.where(gaps, np.nan, places),
        span,
        x.axes[:1],
        missing=gaps if gaps.any() else None,
        columns=frozenset().union(*(key.columns for key in keys)),
    )
    totals = parts[0] if even else ops.concatenated(parts, span)
    return ops.moved(ops.take(totals, [index], x.ndim - 1, span), -1, 0)
