"""Predictions for a typical group or a new one, whose effects do not come from the fit's draws."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import Column, as_text, joined_labels
from jbayes.data.hints import quoted
from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph import Axis, Graph, Input, Node, Op, Random, Take
from jbayes.graph.dependence import behind
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import causes, randoms_in
from jbayes.prediction.expectation import centre_of_symmetry
from jbayes.prediction.extension import stepped
from jbayes.prediction.tables import NewData, NewTable

_CHOICES = ("fitted", "typical", "new")


def columns_of(axis_name: str | None) -> list[str]:
    """The columns whose labels an axis has: one, or those in `levels(home, away)`."""
    name = str(axis_name)
    return name.removeprefix("levels(")[:-1].split(", ") if name.startswith("levels(") else [name]


def _group_axes(graph: Graph, random: Random) -> Iterator[Axis]:
    """A parameter's axes that have an exchangeable entry for each label of a column."""
    columns = graph.inputs.keys() - {k for k, v in graph.variables.items() if v.is_outcome}
    whites = [smooth.white for smooth in graph.smooths.values()]
    in_order = random in graph.recurrences or random.dist.traits.sequential
    for axis in () if random.data is not None or in_order or random in whites else random.axes:
        # An axis without its reference level is a factor's.
        whole = len(graph.levels.get(str(axis.name), ())) == axis.size and not axis.listed
        own = whole and axis.kind == "levels"
        own = own and (set(columns_of(axis.name)) <= columns or _is_picked(graph, axis, columns))
        if own and (axis in random.events or before_sampling(random).location_scale()):
            yield axis


def _is_picked(graph: Graph, axis: Axis, columns: Set[str]) -> bool:
    """Whether the rows pick along it by something computed from the columns, as `year // 10` is."""
    return any(
        own is axis and isinstance(index, Input) and index.columns & columns
        for node in graph.nodes
        if isinstance(node, Take) and any(each.kind == "rows" for each in node.axes)
        for own, index in zip(node.source.axes[node.first :], node.indices, strict=False)
    )


def _unmoved(node: Node) -> Node:
    while isinstance(node, Take) or (isinstance(node, Op) and node.primitive.moves):
        node = node.parents[0]
    return node


def _is_pooled(graph: Graph, random: Random, axis: Axis) -> bool:
    """Whether its line has parameters, or it is the `z` of `s * z[g]`."""
    if randoms_in(causes(random)):
        return True
    centre = centre_of_symmetry(random.dist)
    if not (random.dist.event or (isinstance(centre, Input) and not centre.value.any())):
        return False
    products = (node for node in graph.nodes if isinstance(node, Op) and node.primitive.bilinear)
    factors = ((node.args[0], node.args[-1]) for node in products)  # Positions may lie between.
    pairs = (pair for both in factors for pair in (both, both[::-1]))
    scales = (scale for own, scale in pairs if _unmoved(own) is random)
    return any(
        randoms_in([scale]) and not any(a is axis or a.kind == "rows" for a in scale.axes)
        for scale in scales
    )


def group_effects(graph: Graph) -> dict[Random, list[Axis]]:
    """The parameters that are pooled across the levels of a column, each with those axes."""
    axes = {r: [a for a in _group_axes(graph, r) if _is_pooled(graph, r, a)] for r in graph.randoms}
    return {random: own for random, own in axes.items() if own}


def regrouped(graph: Graph, groups: Any) -> dict[str, str]:
    """For the option `groups=`, the effects that are "typical" or "new", by name."""
    for choice in groups.values() if isinstance(groups, Mapping) else [groups]:
        if choice is not None and not (isinstance(choice, str) and choice in _CHOICES):
            remedy = f'It is one of {quoted(_CHOICES)}, or a mapping such as `{{"g": "new"}}`.'
            raise ModelError(f"`groups` cannot be {choice!r:.60}.", remedy)
    found: dict[Random, Any] = {}
    if isinstance(groups, Mapping):
        axes = [(random, axis) for random in graph.randoms for axis in _group_axes(graph, random)]
        known = list(dict.fromkeys(name for _, axis in axes for name in columns_of(axis.name)))
        for name, choice in groups.items():
            if name not in known:
                others = f"The groups are {quoted(known)}." if known else "The model has none."
                raise ModelError(f"`{name}` is no group.", did_you_mean(str(name), known, others))
            found |= {random: choice for random, axis in axes if name in columns_of(axis.name)}
    elif groups in _CHOICES[1:] and not (found := dict.fromkeys(group_effects(graph), groups)):
        raise ModelError(
            "The model has no group effects, whose spread it learns as in `a[g] ~ Normal(m, s)`.",
            f'To take any levels as groups, name their column: `groups={{"g": "{groups}"}}`.',
        )
    for random in (r for r, choice in found.items() if choice == "typical" and r.dist.discrete):
        cause = f"`{random.name}` is discrete, so it has no typical value."
        raise ModelError(cause, 'Use `groups="new"`, which draws it.', random.span)
    return {random.name: choice for random, choice in found.items() if choice in _CHOICES[1:]}


def notes(graph: Graph, effects: Mapping[str, str]) -> Iterator[str]:
    """What became of the group effects, in words."""
    for choice, words in (("typical", "at the centre of"), ("new", "drawn anew from")):
        names = [f"`{graph.written(k)}`" for k, own in effects.items() if own == choice]
        if names:
            yield f"{listing(names)}: {words} the `~` line."


def levels_without_rows(graph: Graph, new: NewData) -> Iterator[str]:
    """Warnings of new rows at a factor's unused categories, of which the data say nothing."""
    for table in new.tables:
        for name in sorted(graph.levels.keys() & graph.inputs.keys() & table.columns.keys()):
            old, asked = graph.inputs[name], table.columns[name].values
            if old.levels is None or name in stepped(graph):
                continue
            unused = np.setdiff1d(asked[asked < len(old.levels)], pd.unique(old.values.ravel()))
            if len(unused) and not any(
                axis.name == name for axes in group_effects(graph).values() for axis in axes
            ):
                labels = quoted(old.levels[unused.astype(int)])
                yield f"No fitted row has {name} {labels}, so only the priors speak for that."


def with_labels(graph: Graph, new: NewData, effects: Collection[str]) -> NewData:
    """The new data, with a label in each gap of a column that only picks from these effects."""
    nodes = behind(random for random in graph.randoms if graph.variables[random.name].is_outcome)
    axes = {a for name in effects for a in _group_axes(graph, graph.variables[name].node)}  # type: ignore[arg-type]
    # The columns that a line reads once for each level.
    reads: dict[Axis, set[str]] = {axis: set() for axis in axes}
    for node in nodes:
        data = graph.given.get(node.name) if isinstance(node, Random) else node
        for axis in axes.intersection(node.axes) if isinstance(data, Input) else ():
            reads[axis] |= data.columns  # type: ignore[union-attr]
    tables = list(new.tables)
    # Coarser groups first, since a finer one may read them.
    for axis in sorted(axes, key=lambda each: (each.size, str(each.name))):
        if _only_picks(nodes, axis, effects):
            finer = [other for other in axes if axis.name in reads[other] and other is not axis]
            tables = [_labelled(table, axis, reads[axis], finer) for table in tables]
    return replace(new, tables=tables)


def _only_picks(nodes: Collection[Node], axis: Axis, effects: Collection[str]) -> bool:
    """Whether a row's label on the axis matters only for which entry of the effects it gets."""
    names = set(columns_of(axis.name))
    for node in nodes:
        on_axis = any(own.name == axis.name for own in node.axes)
        if isinstance(node, Random) and on_axis and node.data is None and node.name not in effects:
            return False
        picks = isinstance(node, Take) and axis in node.source.axes
        for cause in node.parents[:1] if picks else causes(node):
            if isinstance(cause, Input) and cause.columns & names:
                return False
    return True


def _labelled(
    table: NewTable, axis: Axis, read: Collection[str], finer: Collection[Axis]
) -> NewTable:
    """Rows with no label get one. If the groups `read` columns, it is a new one for each value.

    A row in a fitted group of a `finer` kind needs none, since the fit knows where that belongs.
    """
    columns = dict(table.columns)
    if not columns.keys() >= set(read):
        return table  # Another table has those values, for the fitted labels alone.
    own = [columns[name].values.reshape(table.rows.size, -1) for name in read]
    kinds = np.zeros(table.rows.size, int)
    if own:
        kinds = np.unique(np.nan_to_num(np.hstack(own), nan=np.inf), axis=0, return_inverse=True)[1]
    placed = np.zeros(table.rows.size, bool)
    for other in (other for other in finer if other.name in columns):
        placed |= pd.Index(columns[str(other.name)].labels()).isin(other.coordinates())
    for name in columns.keys() & columns_of(axis.name):
        column, known = columns[name], axis.coordinates()
        present = pd.Index(column.labels()[~np.isnan(column.values)].tolist())
        labels = _unseen(
            joined_labels([known, present]) if len(present) else known, kinds.max() + 1
        )
        columns[name] = _filled(
            column, labels[kinds.ravel()] if read else known[0 * kinds], ~placed
        )
    return replace(table, columns=columns)


def _unseen(labels: pd.Index, count: int) -> pd.Index:
    """Labels of the same type as these, and none of them."""
    if labels.dtype.kind in "iufM":
        unit = pd.Timedelta(days=1) if labels.dtype.kind == "M" else 1
        return pd.Index([labels.max() + unit * (1 + number) for number in range(count)])
    taken, stem = as_text(labels), "new group"
    while taken.str.startswith(stem).any():
        stem = f"another {stem}"
    return pd.Index([f"{stem} {1 + number}" for number in range(count)])


def _filled(column: Column, labels: pd.Index, rows: np.ndarray) -> Column:
    gaps, levels = np.isnan(column.values) & rows, column.levels
    if not gaps.any():
        return column
    if levels is None:
        return replace(column, values=np.where(gaps, labels.to_numpy(float), column.values))
    levels = joined_labels([levels, labels[gaps].unique()]).unique()
    values = np.where(gaps, levels.get_indexer(labels), column.values)
    return replace(column, values=values, levels=levels)
