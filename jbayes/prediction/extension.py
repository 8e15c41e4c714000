"""The model rebuilt on new data, and where its entries stood in the fit.

On each axis, the entries that the fit knows come first. New levels follow the fitted ones, and new
rows follow a *context*: as few of the fitted rows as the model needs to read them rightly.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from jbayes.data.hints import quoted
from jbayes.errors import ModelError
from jbayes.graph import Axis, Graph, Input, Node, Op, Random, Take
from jbayes.graph.axes import same_rows
from jbayes.graph.nodes import ancestors, causes, in_order, is_op, mixes_rows, tail
from jbayes.graph.ops import constant
from jbayes.graph.rows import take_rows
from jbayes.language import build
from jbayes.language.checking import source_of
from jbayes.language.syntax import dotted
from jbayes.library import primitives as prim
from jbayes.prediction.merging import Merger
from jbayes.prediction.tables import NewData, NewTable

_PROBES = 24
"""How many scattered rows, and how many of the last, show that a function works row by row."""
_MOST_STEPS = 100_000
_STAND_INS: WeakKeyDictionary[Graph, list[tuple[Axis, np.ndarray]]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Extension:
    """`graph` is the `fitted` model on new data. With none, they are the same."""

    fitted: Graph
    graph: Graph
    new: NewData
    contexts: Mapping[NewTable, np.ndarray]
    continues: bool = False
    """Whether the context is all the fitted rows, because the model needs no fewer."""
    merger: Merger | None = None
    """How notebook functions were given the new rows."""

    @property
    def appends(self) -> bool:
        """Whether any fitted row precedes the new ones."""
        return any(map(len, self.contexts.values()))

    def origins(self, node: Node) -> list[np.ndarray]:
        """For each axis of a fitted node, the positions that come first on the new axis."""
        tables = [(self.new.table_of(axis), axis) for axis in node.axes]
        return [np.arange(a.size) if t is None else self.contexts[t] for t, a in tables]

    def pairs(self) -> Iterator[tuple[Axis, Axis]]:
        """Each axis of each variable, as it was and as it is."""
        for name, variable in self.graph.variables.items():
            yield from zip(self.fitted.variables[name].axes, variable.axes, strict=False)

    @cached_property
    def new_rows(self) -> dict[Axis, Axis]:
        """For each axis that ends in new rows, those rows alone."""
        found = {}
        for old, axis in self.pairs():
            table = self.new.table_of(old)
            # An axis that did not change with the table was as long as it by chance.
            if table and axis.size == len(self.contexts[table]) + table.rows.size:
                found[axis] = table.rows
            elif old.kind != "levels" and axis.size > old.size and self.appends:
                extra = axis.size - old.size
                alike = (t.rows for t in self.new.tables if t.rows.size == extra)
                found[axis] = next(alike, Axis(extra, "rows"))
        return found

    def new_part(self, node: Node) -> Node:
        """A node without its context."""
        for place, axis in enumerate(node.axes):
            rows = self.new_rows.get(axis, axis)
            if rows.size < axis.size:
                node = picked(node, place, np.arange(axis.size - rows.size, axis.size), rows)
        return node

    def over_new_rows(self, node: Node) -> Node | None:
        """A sum, mean or the like over rows, taken without the context; None if it cannot be."""
        if self.continues or not self.appends or any(a in self.new_rows for a in node.axes):
            return None
        lines, made = set(behind(self.graph.randoms)), dict[Node, Node]()
        pointwise = self.merger is not None and self.merger.pointwise

        def is_sound(each: Node) -> bool:
            called = pointwise and each.span in source_of(self.fitted).builder.learned.calls
            return each in lines or (called and any(a in self.new_rows for a in each.axes))

        for each in in_order([node], lambda n: () if is_sound(n) else n.parents):
            if is_sound(each):
                continue
            changed = any(parent in made for parent in each.parents)
            mixes = any(axis in self.new_rows for axis in read_whole(each))
            if isinstance(each, Input):
                mixes = _mixes(each, self.new)
            if any(axis in self.new_rows for axis in each.axes):
                if mixes or changed:
                    return None
            elif mixes:
                # A total of data alone is computed already, and a function has its data bound.
                if (
                    not isinstance(each, Op)
                    or each.span in source_of(self.fitted).builder.learned.calls
                ):
                    return None
                parents = [self.new_part(made.get(p, p)) for p in each.parents]
                made[each] = each.with_parents(parents)
            elif changed:
                made[each] = each.with_parents([made.get(p, p) for p in each.parents])
        return made.get(node)

    @cached_property
    def unseen(self) -> dict[str, pd.Index]:
        """The new labels of each axis that has any."""
        old, new = self.fitted.levels, self.graph.levels
        return {k: new[k][len(old[k]) :] for k in old if len(new.get(k, ())) > len(old[k])}

    def grown(self, axis: Axis) -> bool:
        return axis.kind == "levels" and axis.name in self.unseen

    def resized(self) -> bool:
        """Whether an axis of a `~` line changed with the rows, as `step[len(y) - 1]` does."""
        return any(
            old.kind != "levels" and not self.new.table_of(old) and old.size != axis.size
            for random in self.graph.randoms
            for old, axis in zip(self.fitted.variables[random.name].axes, random.axes, strict=True)
        )

    def mixes_levels(self) -> bool:
        """Whether an expression reads all the levels of an axis that has new ones."""
        ops = (n for n in behind(self.graph.randoms) if isinstance(n, Op) and not n.primitive.moves)
        return bool(self.unseen) and (
            _calls(self.graph, "levels") or any(self.grown(a) for n in ops for a in read_whole(n))
        )


def picked(node: Node, place: int, positions: np.ndarray, axis: Axis | None = None) -> Node:
    """The node at some positions along one axis, computed for those alone."""
    rows = constant(positions, node.span, (axis or Axis(len(positions), "rows"),))
    return take_rows([(node, place - node.ndim)], rows)[0]


def behind(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all their causes, through `~` lines too."""
    return in_order(nodes, causes)


def read_whole(node: Node) -> list[Axis]:
    """The axes along which one entry of the node reads others."""
    if isinstance(node, Op):
        return [a for arg, c in zip(node.args, node.cores, strict=True) for a in tail(arg.axes, c)]
    if isinstance(node, Take):
        return list(node.source.axes[node.first : node.first + len(node.indices)])
    return list(node.dist.event) if isinstance(node, Random) else []


def contexts(graph: Graph, new: NewData, wanted: list[Node]) -> list[dict[NewTable, np.ndarray]]:
    """The contexts to try, cheapest first: no fitted rows, a few of them, and all."""
    by_row = [node for node in wanted if any(map(new.table_of, node.axes))]
    lines, derived = behind(graph.randoms), ancestors(by_row)
    # A derived quantity that sums over rows is about the new rows alone.
    derived = [node for node in derived if any(axis.kind == "rows" for axis in node.axes)]
    mixers = [node for node in (*lines, *derived) if _mixes(node, new)]
    options = [{table: np.arange(table.fitted.size) for table in new.tables}]
    doubtful = (isinstance(n, Input) or is_op(n, prim.NOTEBOOK) for n in mixers)
    # These surely read a row's position, in ways that a sample of the rows could miss.
    if all(doubtful) and not (mixers and _calls(graph, "arange", "cumsum", "diff", ":")):
        few = {table: _few(graph, table) for table in new.tables}
        # A function's rows are told from its other arguments by their change in number.
        unchanged = any(len(few[t]) + t.rows.size == t.fitted.size for t in new.tables)
        if not (unchanged and source_of(graph).builder.learned.calls):
            options.insert(0, few)
    if not mixers:
        options.insert(0, {table: np.arange(0) for table in new.tables})
    return options


def _mixes(node: Node, new: NewData) -> bool:
    if isinstance(node, Input):
        ours = any(node.columns & table.columns.keys() for table in new.tables)
        return node.mixes_rows and (ours or not node.columns or any(map(new.table_of, node.axes)))
    return mixes_rows(node) and any(map(new.table_of, read_whole(node)))


def _calls(graph: Graph, *names: str) -> bool:
    """Whether a right-hand side calls one of these functions. ":" stands for a slice."""
    return any(
        (isinstance(part, ast.Call) and dotted(part.func) in names)
        or (":" in names and isinstance(part, ast.Slice) and any(ast.iter_child_nodes(part)))
        for statement in source_of(graph).statements
        for part in ast.walk(statement.value)
    )


def _few(graph: Graph, table: NewTable) -> np.ndarray:
    """Scattered rows, the last rows, and one row for each level that is read once."""
    size = table.fitted.size
    if graph not in _STAND_INS:
        _STAND_INS[graph] = list(_stand_ins(graph))
    parts = [rows for axis, rows in _STAND_INS[graph] if same_rows(axis, table.fitted)]
    parts += [np.random.default_rng(0).integers(size, size=_PROBES), np.arange(size)[-_PROBES:]]
    return np.unique(np.concatenate(parts))


def _stand_ins(graph: Graph) -> Iterator[tuple[Axis, np.ndarray]]:
    """For each line that reads columns once for each level, a row for each of its cells."""
    builder = copy.copy(source_of(graph).builder)
    builder.path = []
    columns = builder.names.copies()
    for line in (*builder.random_lines.values(), *builder.derived_lines.values()):
        node = graph.variables[line.name].node
        used = ancestors([node, *causes(node)] if line.axes else [])
        read = {k for n in used if isinstance(n, Input) and n.mixes_rows for k in n.columns}
        groupings = builder.reader(line).groupings if read else ()
        for rows in {grouping.column.axes[0] for grouping in groupings}:
            cells = pd.DataFrame(np.transpose(
                [g.codes() for g in groupings if g.column.axes[0] is rows]
            ))  # fmt: skip
            for name in (k for k in read if columns[k].values.shape[:1] == (rows.size,)):
                whole = ~np.isnan(columns[name].values).reshape(rows.size, -1).any(axis=1)
                yield rows, cells[whole].drop_duplicates().index.to_numpy()


def rebuilt(
    fitted: Graph, new: NewData, context: Mapping[NewTable, np.ndarray], merger: Merger
) -> Extension:
    """The model on the new rows, after these fitted ones. Outcomes are hidden."""
    old = fitted.inputs
    levels = dict(fitted.levels)

    def on(context: Mapping[NewTable, np.ndarray]) -> Extension:
        columns = dict(new.scalars)
        for table, rows in context.items():
            columns |= table.after(old, rows)
        own = merger.for_context(all(len(context[t]) == t.fitted.size for t in context))
        graph = build(
            fitted.source,
            {name: columns.get(name, column) for name, column in fitted.columns.items()},
            {name: columns.get(name, value) for name, value in fitted.notebook.items()},
            fitted=replace(source_of(fitted).builder.learned, levels=levels, calls=own.calls()),
            hidden={name: True for name, v in fitted.variables.items() if v.is_outcome},
            gaps=False,
        )
        source_of(graph).builder.drawn = frozenset(graph.hidden)
        return Extension(fitted, graph, new, context, merger=own)

    if any(len(rows) + table.rows.size == table.fitted.size for table, rows in context.items()):
        # Only another length shows up an axis such as `z[100]`, which would pass for the rows, or
        # one that follows their number, as that of `diff(y)` does.
        whole = on({table: np.arange(table.fitted.size) for table in context})
        if whole.merger and any(each.orders for each in whole.merger.readings.values()):
            raise ModelError("A notebook function needs all the fitted rows.")
        if whole.resized():
            raise ModelError("The new rows can only continue all the fitted ones.")
    extension = on(context)
    if steps := dict(_steps(extension)):
        levels = levels | steps
        return on(context)
    return extension


def _steps(extension: Extension) -> Iterator[tuple[str, pd.Index]]:
    """The levels of each series that has new ones, with any steps that the new data skips."""
    for node in filter(_is_series, extension.graph.nodes if extension.unseen else ()):
        for name in (str(axis.name) for axis in read_whole(node) if extension.grown(axis)):
            old, unseen = extension.fitted.levels[name], extension.unseen[name]
            column = extension.graph.inputs.get(name)
            if old.inferred_type == "string" and column and column.levels is not None:
                yield name, old.append(column.levels[len(old) :])
            elif (steps := _continued(old, unseen)) is not None:
                yield name, old.append(steps)
            else:
                raise ModelError(
                    f"This series takes one step for each `{name}`, up to {quoted(old[-1:])}, and"
                    f" {quoted(unseen)} does not continue it.",
                    "Add those rows to the fitted data with the outcome missing, and fit again.",
                    node.span,
                )


def _is_series(node: Node) -> bool:
    if isinstance(node, Random):
        return any(d.traits.sequential for d in node.dist.parts())
    return isinstance(node, Op) and node.primitive.sequential


def _continued(old: Any, unseen: Any) -> pd.Index | None:
    """The steps after the `old` that hold the `unseen`. Evenly spaced ones keep their spacing."""
    if old.inferred_type == "string" or unseen.min() < old.max():
        return None
    steps: pd.Index
    if isinstance(old, pd.PeriodIndex) and np.all(np.diff(old.astype(int)) == 1):
        steps = pd.period_range(old[-1], unseen[-1])
    elif isinstance(old, pd.DatetimeIndex) and (unit := pd.DatetimeIndex(old, "infer").freq):
        steps = pd.date_range(old[-1], unseen[-1], freq=unit)
    elif old.dtype.kind in "iuf" and len(old) > 1 and np.allclose(np.diff(old), old[1] - old[0]):
        unit = old[1] - old[0]
        counts = np.asarray((unseen - old[-1]) / unit)
        places = np.round(counts).astype(int)
        if not np.allclose(counts, places) or places[-1] > _MOST_STEPS:
            return None
        steps = pd.Index(old[-1] + unit * np.arange(places[-1] + 1)).delete(places).union(unseen)
    else:
        return unseen
    return steps[1:] if unseen.isin(steps).all() else None
