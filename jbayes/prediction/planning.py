"""From a fit and a request to a simulation that is known to be sound."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, listing, nearest
from jbayes.graph import Graph, Node, Random, Variable
from jbayes.language.builder import names_in
from jbayes.language.checking import source_of
from jbayes.posterior.block import Block
from jbayes.posterior.draws import Posterior
from jbayes.prediction import refusals
from jbayes.prediction.extension import Extension, contexts, rebuilt
from jbayes.prediction.lines import Line, fixed_values
from jbayes.prediction.measurement import measured, measurements
from jbayes.prediction.merging import Merger
from jbayes.prediction.noise import table_key
from jbayes.prediction.outcomes import columns_behind, names_behind
from jbayes.prediction.simulation import Simulation
from jbayes.prediction.tables import NewData, read_new

UNSEEN = "The fit has no"
"""How a note on unseen labels starts."""
_MOST_SPARE = 6
"""Absent columns that are tried as arrays of their own. Each try builds the model again."""


@dataclass(frozen=True)
class Query:
    """What to simulate. Without a `base`, the parameters come from the prior."""

    graph: Graph
    base: Posterior | None
    shape: tuple[int, int]
    seed: int
    fixed: Mapping[str, Any] = field(default_factory=dict)
    var_names: Sequence[str] | None = None
    given: Sequence[str] | None = None
    own_noise: bool = False
    """Whether the noise depends on the new data too, and not on the seed alone."""


def on_fitted_rows(request: Query, graph: Graph | None = None) -> Simulation:
    """Replicates of the fitted rows. `graph` may be the same model with its outcomes hidden."""
    extension = Extension(request.graph, graph or request.graph, NewData([], {}, []), {})
    return _checked(request, extension)


def on_new_rows(request: Query, new: Any) -> Simulation:
    """Predictions for new data.

    Columns of one length and index pass for one table, though knots or a second table may be as
    long as the rows by chance. If the model still builds when they keep their length, they are.
    """
    data = read_new(request.graph, new)
    absent = {name for table in data.tables for name in table.absent}
    observed = {c for given in request.graph.given.values() for c in given.columns}
    if others := _of_other_tables(data):
        bare = {name for name in absent if "." not in name}
        for names in (others | bare, others | (bare - observed)):
            with contextlib.suppress(ModelError):
                found = _after_context(request, data.without(names), all_rows=True)
                if found.wanted:
                    return found
    try:
        return _after_context(request, data)
    except ModelError:
        spare = sorted(absent - observed)[:_MOST_SPARE]
        for some in dict.fromkeys([*((name,) for name in spare), tuple(spare)]) if spare else ():
            with contextlib.suppress(ModelError):
                found = _after_context(request, data.without(some), all_rows=True)
                asked = request.var_names or _essential(found)
                # A quantity on other rows alone would answer for the fitted data.
                rows = found.extension.new_rows.keys()
                if asked and all(rows & set(found.expression(name).axes) for name in asked):
                    return found
        raise


def _of_other_tables(data: NewData) -> set[str]:
    """The absent columns whose names, as `census.age` does, put them in a table that is not new."""
    found = set()
    for table in data.tables:
        owners = {name: name.partition(".")[0] for name in table.columns if "." in name}
        new = {owner for name, owner in owners.items() if name not in table.absent}
        found |= {name for name, owner in owners.items() if new and owner not in new}
    return found


def _after_context(request: Query, data: NewData, all_rows: bool = False) -> Simulation:
    """Predictions after the fewest fitted rows that leave the fitted model as it was."""
    graph = request.graph
    named = request.var_names or [v.name for v in graph.variables.values() if v.role == "derived"]
    *cheap, whole = contexts(graph, data, [graph.expression(name) for name in named])
    merger = _merger(request, named)
    for context in [] if all_rows else cheap:
        try:
            extension = rebuilt(graph, data, context, merger)
        except ModelError:
            # It may be for want of fitted rows. If not, it will be raised again.
            continue
        if not extension.resized() and (extension.appends or not extension.mixes_levels()):
            with contextlib.suppress(refusals.ChangedError):
                return _checked(request, extension)
    extension = _with_remedy(graph, data, whole, merger)
    assert extension.merger is not None
    among = cheap and (all_rows or extension.merger.merges) and extension.merger.pointwise
    return _checked(request, replace(extension, continues=not among))


def _merger(request: Query, named: Sequence[str]) -> Merger:
    """What gives notebook functions their rows. It tries them on a few draws, if there are any."""
    graph = request.graph

    @functools.cache
    def block() -> Block:
        if request.base is not None:
            return Block(request.base, 0, slice(0, min(refusals.DRAWS, request.shape[1])))
        fitted = Extension(graph, graph, NewData([], {}, []), {})
        lines = _lines(request, fitted)
        return refusals.first_draws(Simulation(fitted, None, request.shape, request.seed, lines))

    def evaluate(node: Node) -> np.ndarray:
        return block().value(node)

    terms = [
        n for line in source_of(graph).statements if line.kind == "+=" for n in names_in(line.value)
    ]
    roots = [
        *named,
        *source_of(graph).builder.random_lines,
        *(n for n in terms if n in graph.variables),
    ]
    lines = {name for root in roots for name in (root, *names_behind(graph, root, True))}
    return Merger(graph, evaluate if request.shape[1] else None, request.base is None, lines)


def _with_remedy(graph: Graph, data: NewData, context: Any, merger: Merger) -> Extension:
    try:
        return rebuilt(graph, data, context, merger)
    except ModelError as error:
        sizes = {table.fitted.size for table in data.tables}
        for variable in graph.variables.values():
            declared = any(a.kind == "positions" and a.size in sizes for a in variable.axes)
            if declared and variable.role == "parameter" and "axis" in error.cause:
                column = next(iter(data.tables[0].columns))
                raise ModelError(
                    f"`{variable.name}` has a fixed size, so it has no entries for new rows.",
                    f"Declare it for each row, `{variable.name}[len({column})]`, and fit again.",
                    variable.span,
                ) from None
        raise


def _lines(request: Query, extension: Extension) -> dict[Random, Line]:
    lines = {}
    for random in extension.graph.randoms:
        old = extension.fitted.variables[random.name]
        assert isinstance(old.node, Random)
        line = Line(random, None if old.is_outcome else random.data)
        continued = extension.appends and any(a in extension.new_rows for a in random.axes)
        if request.base is not None and (continued or not old.is_outcome):
            line = replace(line, fitted=old.node, origins=tuple(extension.origins(old.node)))
        lines[random] = line
    return lines


def _checked(request: Query, extension: Extension) -> Simulation:
    graph, lines = extension.graph, _lines(request, extension)
    if extension.new.tables:
        for random in measurements(graph, lines, request.given):
            lines[random] = replace(lines[random], values=graph.variables[random.name].data)

    key = _noise_key(extension, lines) if request.own_noise and extension.new.tables else ""

    def simulation() -> Simulation:
        groups = measured(graph, lines) if extension.new.tables else []
        return Simulation(extension, request.base, request.shape, request.seed, lines, groups, key)

    plain = simulation()
    for name, value in request.fixed.items():
        random, values = _fixed(extension, name, value)
        lines[random] = replace(lines[random], values=values)
    final = simulation() if request.fixed else plain
    asked = list(request.var_names or _essential(final))
    for name in asked:
        refusals.require_inputs(final, final.node(name))
        refusals.require_merged(plain, name)
    if request.base is not None and extension.new.tables:
        refusals.require_same_fit(plain, asked)
    final.notes = [*_unseen_labels(extension), *_sources(final)]
    usual = (name for name, v in graph.variables.items() if name in asked or _extra(final, v))
    for name in request.var_names or usual:
        try:
            refusals.require_inputs(final, final.node(name))
            if name not in asked:
                refusals.require_merged(plain, name)
            refusals.require_same_values(plain, name)
            final.wanted.append(name)
            if supplied := final.reader.supplied(name):
                own = listing(f"`{each}`" for each in supplied)
                final.notes.append(f"`{name}` uses the new data's own {own}.")
        except ModelError as error:
            if name in asked:
                raise
            final.notes.append(f"`{name}` is left out. {error.cause}")
    return final


def _noise_key(extension: Extension, lines: Mapping[Random, Line]) -> str:
    """The new data's hash, without the outcomes that are drawn, whose values must not matter."""
    fitted = extension.fitted
    names = [random.name for random, line in lines.items() if line.values is None]
    drawn = [name for name in names if fitted.variables[name].is_outcome]
    return table_key(extension.new, {c for name in drawn for c in columns_behind(fitted, name)})


def _fixed(extension: Extension, name: str, value: Any) -> tuple[Any, np.ndarray]:
    old, new = (graph.variables.get(name) for graph in (extension.fitted, extension.graph))
    if old and new and isinstance(value, np.ndarray | list) and np.shape(value) == old.shape != ():
        extra = [(0, max(now - then, 0)) for now, then in zip(new.shape, old.shape, strict=True)]
        if any(map(any, extra)):
            value = np.pad(np.asarray(value, dtype=float), extra, constant_values=np.nan)
    values = fixed_values(extension.graph, name, value)
    return extension.graph.variables[name].node, values


def _about_new_rows(simulation: Simulation, variable: Variable) -> bool:
    """Whether it is on no table that the new data leaves as fitted."""
    extension = simulation.extension
    rows = (axis for axis in variable.axes if axis.kind == "rows")
    return not extension.new.tables or all(axis in extension.new_rows for axis in rows)


def _essential(simulation: Simulation) -> list[str]:
    """The outcomes, and from the prior the parameters too."""
    variables = simulation.graph.variables
    names = [name for name in simulation.outcomes if _about_new_rows(simulation, variables[name])]
    if simulation.base is None:
        names += [v.name for v in variables.values() if v.role == "parameter" and not v.internal]
    return names


def _extra(simulation: Simulation, variable: Variable) -> bool:
    """Whether it is observed with gaps to fill, or derived and no matrix of rows by rows."""
    if variable.role == "observed" and variable.name not in simulation.outcomes:
        shown = bool(np.isnan(simulation.observed(variable.name)).any())
    else:
        shown = variable.role == "derived" and sum(a.kind == "rows" for a in variable.axes) < 2
    return shown and _about_new_rows(simulation, variable)


def _unseen_labels(extension: Extension) -> Iterator[str]:
    for name, labels in extension.unseen.items():
        known = extension.fitted.levels[name]
        text = labels.inferred_type == "string" and len(known) < 10_000
        close = nearest(labels[0], map(str, known), cutoff=0.85) if text else None
        hint = f" Is {labels[0]!r} a slip for {close!r}?" if close else ""
        yield f"{UNSEEN} {name} {quoted(labels)}. A new level is drawn from its `~` line.{hint}"
    old = extension.fitted.inputs
    for table in extension.new.tables:
        for name, column in table.columns.items():
            if column.levels is not None and column.levels.inferred_type == "string":
                labels = column.levels[len(old[name].levels) :]  # type: ignore[arg-type]
                for levels in extension.graph.levels.values():
                    labels = labels[levels.get_indexer(labels) < 0]
                if len(labels):
                    yield f"{UNSEEN} {name} {quoted(labels)}; it equals no fitted label."


def _sources(simulation: Simulation) -> Iterator[str]:
    extension = simulation.extension
    for group in dict.fromkeys(simulation.measured.values()):
        latents = listing(f"`{random.name}`" for random in group.latents)
        evidence = listing(f"`{line.random.name}`" for line in group.evidence)
        yield f"{latents}: drawn given the new {evidence}."
    for name in (name for table in extension.new.tables for name in sorted(table.absent)):
        variable = simulation.graph.variables.get(name)
        if variable and variable.role == "observed" and not variable.is_outcome:
            yield f"The new data has no `{name}`, so it was drawn from its `~` line."
    merges = list(extension.merger.merges.values()) if extension.merger else []
    for merge in merges:
        if merge.before is not None:
            yield f"`{merge.call.name}` got the new rows among the fitted ones, by `{merge.by}`."
    if simulation.continues and not any(merge.before for merge in merges):
        yield "The new rows continue the fitted ones."
