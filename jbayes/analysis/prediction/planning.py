"""From a fit and a request to a simulation that is known to be sound."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jbayes.analysis.posterior import Posterior
from jbayes.analysis.prediction import refusals
from jbayes.analysis.prediction.extension import Extension, contexts, rebuilt
from jbayes.analysis.prediction.lines import Line, fixed_values
from jbayes.analysis.prediction.measurement import measured, measurements
from jbayes.analysis.prediction.simulation import Simulation
from jbayes.analysis.prediction.tables import NewData, read_new
from jbayes.data.hints import quoted
from jbayes.errors import ModelError, listing, nearest
from jbayes.graph import Graph, Random, Variable

UNSEEN = "The fit has no"
"""How a note on unseen labels starts."""


@dataclass(frozen=True)
class Request:
    """What to simulate. Without a `base`, the parameters come from the prior."""

    graph: Graph
    base: Posterior | None
    shape: tuple[int, int]
    seed: int
    fixed: Mapping[str, Any] = field(default_factory=dict)
    var_names: Sequence[str] | None = None
    given: Sequence[str] | None = None


def on_fitted_rows(request: Request, graph: Graph | None = None) -> Simulation:
    """Replicates of the fitted rows. `graph` may be the same model with its outcomes hidden."""
    extension = Extension(request.graph, graph or request.graph, NewData([], {}, []), {})
    return _checked(request, extension)


def on_new_rows(request: Request, new: Any) -> Simulation:
    """Predictions after the fewest fitted rows that leave the fitted model as it was."""
    graph = request.graph
    data = read_new(graph, new)
    named = request.var_names or [v.name for v in graph.variables.values() if v.role == "derived"]
    *cheap, whole = contexts(graph, data, [graph.expression(name) for name in named])
    for context in cheap:
        try:
            extension = rebuilt(graph, data, context)
        except ModelError:
            # It may be for want of fitted rows. If not, it will be raised again.
            continue
        if not extension.resized() and (extension.appends or not extension.mixes_levels()):
            with contextlib.suppress(refusals.ChangedError):
                return _checked(request, extension)
    return _checked(request, replace(_with_remedy(graph, data, whole), continues=True))


def _with_remedy(graph: Graph, data: NewData, context: Any) -> Extension:
    try:
        return rebuilt(graph, data, context)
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


def _lines(request: Request, extension: Extension) -> dict[Random, Line]:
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


def _checked(request: Request, extension: Extension) -> Simulation:
    graph, lines = extension.graph, _lines(request, extension)
    if extension.new.tables:
        for random in measurements(graph, lines, request.given):
            lines[random] = replace(lines[random], values=graph.variables[random.name].data)

    def simulation() -> Simulation:
        groups = measured(graph, lines) if extension.new.tables else []
        return Simulation(extension, request.base, request.shape, request.seed, lines, groups)

    plain = simulation()
    for name, value in request.fixed.items():
        random, values = _fixed(extension, name, value)
        lines[random] = replace(lines[random], values=values)
    final = simulation() if request.fixed else plain
    asked = list(request.var_names or _essential(final))
    for name in asked:
        refusals.require_inputs(final, final.node(name))
    if request.base is not None and extension.new.tables:
        refusals.require_same_fit(plain, asked)
    final.notes = [*_unseen_labels(extension), *_sources(final)]
    usual = (name for name, v in graph.variables.items() if name in asked or _extra(final, v))
    for name in request.var_names or usual:
        try:
            refusals.require_inputs(final, final.node(name))
            refusals.require_same_values(plain, name)
            final.wanted.append(name)
        except ModelError as error:
            if name in asked:
                raise
            final.notes.append(f"`{name}` is left out. {error.cause}")
    return final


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
        names += [variable.name for variable in variables.values() if variable.role == "parameter"]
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
        known = extension.fitted.learned.levels[name]
        text = labels.inferred_type == "string" and len(known) < 10_000
        close = nearest(labels[0], map(str, known), cutoff=0.85) if text else None
        hint = f" Is {labels[0]!r} a slip for {close!r}?" if close else ""
        yield f"{UNSEEN} {name} {quoted(labels)}. A new level is drawn from its `~` line.{hint}"
    old = extension.fitted.builder.names.copies()
    for table in extension.new.tables:
        for name, column in table.columns.items():
            if column.levels is not None and column.levels.inferred_type == "string":
                labels = column.levels[len(old[name].levels) :]  # type: ignore[arg-type]
                for levels in extension.graph.learned.levels.values():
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
    if simulation.continues:
        yield "The new rows continue the fitted ones."
