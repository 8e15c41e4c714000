"""A map as an argument: its areas, matched to the entries of an axis by their labels."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.data import Column, joined_labels, sorted_labels
from jbayes.data.hints import quoted
from jbayes.data.neighbours import PAIRS
from jbayes.errors import ModelError, Span, did_you_mean, nearest
from jbayes.graph.axes import Axes, Axis, where_in
from jbayes.graph.labels import comparable
from jbayes.graph.nodes import Input
from jbayes.language.arguments import bind
from jbayes.language.grouping import labels_in
from jbayes.language.protocols import Reads
from jbayes.language.syntax import called_name, dotted, span_of, text_of
from jbayes.language.undefined import undefined
from jbayes.library.areas import AreaMap
from jbayes.library.distributions import DISTRIBUTIONS

_MOST_COMPARED = 20
"""Islands that are compared with every area for a misspelling; more would be slow."""


def with_mapped_areas(read: Reads, axis: Axis) -> Axis:
    """An axis of levels, with the areas that are on its maps and have no rows in the data."""
    labels = axis.coordinates()
    for tree in _maps_over(read, str(axis.name)):
        if (areas := _pairs(read, tree).levels) is not None:
            areas = _like(areas, labels)
            if len(more := areas[labels.get_indexer(areas) < 0]):
                in_order = not axis.listed and labels.is_monotonic_increasing
                labels = joined_labels([labels, sorted_labels(more)])
                labels = sorted_labels(labels) if in_order else labels
    return replace(axis, size=len(labels), labels=labels)


def _like(areas: pd.Index, labels: pd.Index) -> pd.Index:
    """Areas in the type of the data's labels. A file's header, or any in Polars, is only text."""
    numerals = areas.inferred_type == "string" and areas.str.fullmatch(r"\d{1,18}").all()
    if numerals and labels.dtype.kind in "iuf" and (numbers := areas.astype(int)).is_unique:
        return numbers
    return comparable(areas, labels)


def _maps_over(read: Reads, name: str) -> Iterator[ast.expr]:
    """The maps of the lines whose last axis is declared by this name."""
    for line in read.builder.definitions.random.values():
        if line.axes and (dotted(line.axes[-1]) or text_of(line.axes[-1])) == name:
            for call in ast.walk(line.value):
                family = DISTRIBUTIONS.get(called_name(call))
                if family and any(p.kind == "map" for p in family.params):
                    assert isinstance(call, ast.Call)
                    given = bind(call, family.__name__, family.params).values()
                    yield from (tree for param, tree in given if param.kind == "map")


def _pairs(read: Reads, tree: ast.expr) -> Column:
    builder, name, span = read.builder, dotted(tree), span_of(tree)
    if name is None or name in builder.definitions:
        cause = "The neighbours must be the name of a table or a matrix."
        raise ModelError(cause, "Make it in the notebook, and write its name here.", span)
    if (pairs := builder.names.neighbours(name, span)) is None:
        raise undefined(name, span, builder.names, builder.definitions, False)
    return pairs


def read_map(read: Reads, tree: ast.expr, axes: Axes) -> AreaMap:
    """The map whose areas are the entries of the last of these axes."""
    pairs, name, span = _pairs(read, tree), text_of(tree), span_of(tree)
    if not axes:
        remedy = "Declare them on the left by the column that names them: `phi[area] ~`."
        raise ModelError("Nothing says which areas this line is about.", remedy, span)
    axis = axes[-1]
    column = next((each.column for each in read.groupings if each.axis is axis), None)
    ends = pairs.values[~np.isnan(pairs.values).any(axis=1)].astype(int)
    fitted = read.builder.fitted.levels.get(str(axis.name)) if axis.kind == "levels" else None
    if fitted is not None and len(new := axis.coordinates()[len(fitted) :]):
        raise ModelError(
            f"The fit has no {axis.name} {quoted(new)}, and a map cannot take one more.",
            did_you_mean(str(new[0]), map(str, fitted), f"Add it to `{name}`, and fit again."),
            span,
        )
    if pairs.levels is None:
        _require_size(pairs, name, axis, span)
        if column is not None and fitted is None:
            _require_plain_order(name, axis, column, span)
        return AreaMap.of(axis.size, ends)
    areas = _like(pairs.levels, axis.coordinates())
    # A fit's own copy of a map has been accepted, perhaps by an earlier release.
    accepted = name + PAIRS in read.builder.names.data or name + PAIRS in read.builder.names.scope
    if column is None and not (pairs.listed or accepted):
        _require_first_area(areas, name, axis, span)
    if fitted is None:
        _match(read, replace(pairs, levels=areas), name, axis, column, span)
    return AreaMap.of(axis.size, axis.coordinates().get_indexer(areas)[ends])


def _require_size(matrix: Column, name: str, axis: Axis, span: Span) -> None:
    if (size := int(matrix.values[:, 0].max()) + 1) != axis.size:
        raise ModelError(
            f"`{name}` is a matrix of {size:,} areas, but the last axis here has {axis}.",
            "Declare the areas last on the left, by the column that names them. If some have no"
            f" rows, label the matrix: `pd.DataFrame({name}, names, names)`.",
            span,
        )


def _require_plain_order(name: str, axis: Axis, column: Input, span: Span) -> None:
    """Refuse a matrix without labels that could follow the sorted labels, or else the rows."""
    labels, as_met = axis.coordinates(), labels_in(column, every=False)
    chosen = column.ordered or not labels.is_monotonic_increasing
    numbers = pd.Series(labels.astype(str)).str.extract(r"^\D*(\d+)\D*$")[0].astype(float)
    counted = numbers[0] <= 1 and (numbers.diff()[1:] == 1).all()
    if not (axis.listed or chosen or counted or as_met.is_monotonic_increasing):
        raise ModelError(
            f"`{name}` has no labels, so its rows could be the areas in sorted order"
            f" ({quoted(labels, 3)}), or as the data has them ({quoted(as_met, 3)}).",
            f"Label it, `pd.DataFrame({name}, names, names)`, or give the order by a list of the"
            f" names: declare `[names]` on the left, and pick with `[{axis.name}]`.",
            span,
        )


def _require_first_area(areas: pd.Index, name: str, axis: Axis, span: Span) -> None:
    """Refuse pairs of positions that could count from 0 or from 1, with an island at either end."""
    positions = axis.coordinates().equals(pd.RangeIndex(axis.size))
    if positions and len(areas) and areas.isin(range(1, axis.size)).all():
        raise ModelError(
            f"`{name}` has no area 0 and no area {axis.size}, so it could count these {axis} from 0"
            " with the first an island, or from 1 with the last an island.",
            "If it counts from 1, subtract 1 from it. If from 0, add a pair of 0 and None.",
            span,
        )


def _match(
    read: Reads, pairs: Column, name: str, axis: Axis, column: Input | None, span: Span
) -> None:
    """Refuse labels that only the data or only the map has, unless they are plainly meant.

    Pairs leave islands out, and data leaves out areas that were not measured. Misspellings look
    like both, so an area that is in doubt must be listed alone.
    """
    areas, own = pairs.levels, axis.coordinates() if column is None else labels_in(column)
    assert areas is not None
    if not own.is_unique:
        cause = f"`{name}` names areas, but the labels of these {axis} repeat."
        raise ModelError(cause, "Declare the line over a column of areas: `phi[area] ~`.", span)
    codes = np.nan_to_num(pairs.values, nan=-1).astype(int)
    off_map, no_rows = own[areas.get_indexer(own) < 0], own.get_indexer(areas) < 0
    doubtful = no_rows.copy()
    doubtful[[code for code in codes[(codes < 0).any(axis=1)].flat if code >= 0]] = False
    slips = {x: close for x in off_map[:_MOST_COMPARED] if (close := _misspelt(x, areas))}
    if len(unknown := off_map if pairs.listed or doubtful.any() else pd.Index(list(slips))):
        each = own if column is None else pd.Index(Column(column.value, column.levels).labels())
        at = each.isin(unknown)
        rows = where_in((axis,) if column is None else column.axes, at) if at.any() else " a level"
        hint = did_you_mean(str(unknown[0]), map(str, areas[no_rows] if no_rows.any() else areas))
        remedy = f"Its areas with no rows are {quoted(areas[no_rows])}." if no_rows.any() else ""
        add = "add it to the map" if pairs.listed else "add a pair of it and None"
        if own.dtype.kind == "i" and unknown[0] == 0 and own.max() + 1 in areas:
            hint = "These areas count from 0. If the map counts from 1, subtract 1 from it."
        remedy = f"{hint or remedy} If it is an island, {add}.".strip()
        raise ModelError(f"`{name}` has no area {quoted(unknown)}, which is{rows}.", remedy, span)
    once = np.bincount(codes[codes >= 0], minlength=len(areas)) == 1
    off_axis = axis.coordinates().get_indexer(areas) < 0
    if len(stray := np.flatnonzero(off_axis | (doubtful & once))):
        rows = where_in((Axis(len(codes), "rows"),), np.isin(codes, stray).sum(axis=1) > 0)
        hint = did_you_mean(str(areas[stray[0]]), map(str, own), f"The data has {quoted(own, 3)}.")
        remedy = "Declare the line over a column or a list of the areas: `phi[area] ~`."
        if not off_axis.any():
            remedy = "If it is an area without data, add a pair of it and None."
        cause = f"`{name}` has the unknown area {quoted(areas[stray])}"
        raise ModelError(f"{cause}{'' if pairs.listed else rows}.", f"{hint} {remedy}", span)
    for labels, what in ((off_map, "is an island"), (areas[doubtful], "has no data")):
        if len(labels):
            read.builder.names.confusable.append(
                f"On the map `{name}`, each of these {what}: {quoted(labels)}. If that is right,"
                " say so by pairing each with None."
            )


def _misspelt(label: object, areas: pd.Index) -> str | None:
    """The area for which a label may be a slip. Labels with other numbers in them are others."""

    def numbers(text: object) -> list[str]:
        return re.findall(r"0*(\d+)", str(text))

    own = numbers(label)
    return nearest(str(label), (str(area) for area in areas if numbers(area) == own))
