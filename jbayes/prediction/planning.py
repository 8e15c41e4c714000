"""From a query to a simulation that has passed its checks, with notes on what was done."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, listing, nearest
from jbayes.graph import Graph, Node, Random, Variable
from jbayes.graph.centred import usual_names, working_lines
from jbayes.graph.dependence import behind, matched_by_position
from jbayes.graph.nodes import randoms_in
from jbayes.language.new_data import names_behind, names_feeding, on_replicates
from jbayes.posterior.block import BaseBlock
from jbayes.posterior.draws import B, Posterior, Quantities
from jbayes.prediction import groups
from jbayes.prediction.context import context_for
from jbayes.prediction.continuation import misplaced
from jbayes.prediction.expectation import joins_rows
from jbayes.prediction.extension import Extension, extend, stepped
from jbayes.prediction.invariance import Invariance
from jbayes.prediction.lines import Line, fixed_values
from jbayes.prediction.measurement import measured, measurements
from jbayes.prediction.merging import Merger
from jbayes.prediction.noise import table_key
from jbayes.prediction.outcomes import columns_behind, require_possible, with_unread
from jbayes.prediction.refusals import require_inputs, require_same_fit, require_same_values
from jbayes.prediction.sampler import SampledBlock, Sampler
from jbayes.prediction.simulation import Simulation
from jbayes.prediction.tables import NewData, read_new

_MOST_HINTED = 10_000
"""Fitted labels among which a near match for an unseen one is looked for; more would be slow."""
_NEAR_MATCH = 0.85
"""The similarity past which an unseen label may be a misspelling of a fitted one."""
_FEW_DRAWS = 3
"""At which notebook functions are tried. A change shows in any draw but by coincidence."""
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
    expected: bool = False
    """Whether the outcomes' means stand in place of their draws."""
    groups: Any = None
    """As the option of that name."""
    averaged: bool = False
    """Whether the rows will be averaged."""
    inputs_checked_later: bool = False
    """Whether the caller draws other nodes than the names', and checks what those need."""

    @classmethod
    def about(cls, posterior: Posterior, name: str, groups: Any) -> Query:
        """For a caller that draws nodes of its own in place of this quantity."""
        own = cls(posterior.graph, posterior, posterior.shape, posterior.seed, var_names=[name])
        return replace(own, own_noise=True, groups=groups, inputs_checked_later=True)

    @functools.cached_property
    def regrouped(self) -> dict[str, str]:
        """The group effects that are "typical" or "new", by name."""
        return groups.regrouped(self.graph, self.groups)


def on_fitted_rows(query: Query, graph: Graph | None = None) -> Simulation:
    """Replicates of the fitted rows. `graph` may be the same model with its outcomes hidden."""
    if (
        graph is None
        and query.graph.recurrent
        and (query.base is None or query.inputs_checked_later)
    ):
        graph = on_replicates(query.graph)
    return _checked(query, Extension(query.graph, graph or query.graph))


def on_new_rows(query: Query, new: Any) -> Simulation:
    """Predictions for new data.

    Columns of one length and index pass for one table, though knots or a second table may be as
    long as the rows by chance. If the model still builds when they keep their length, they are.
    """
    data = read_new(query.graph, new)
    data = groups.with_labels(query.graph, data, query.regrouped) if query.regrouped else data
    absent = {name for table in data.tables for name in table.absent}
    observed = {c for given in query.graph.given.values() for c in given.columns}
    others, bare = _of_other_tables(data), {name for name in absent if "." not in name}
    for names in (others | bare, others | (bare - observed)) if others else ():
        with contextlib.suppress(ModelError):
            if (found := _after_context(query, data.without(names), all_rows=True)).wanted:
                return found
    try:
        return _after_context(query, data)
    except ModelError:
        spare = sorted(absent - observed)[:_MOST_SPARE]
        for some in dict.fromkeys([*((name,) for name in spare), tuple(spare)]) if spare else ():
            with contextlib.suppress(ModelError):
                found = _after_context(query, data.without(some), all_rows=True)
                nodes = [*map(found.expression, query.var_names or _essential(found))]
                # A quantity on other rows alone would answer for the fitted data.
                if nodes and all(found.extension.on_new_rows(node.axes) for node in nodes):
                    return found
        raise


def _of_other_tables(data: NewData) -> set[str]:
    """The absent columns whose names, as `census.age` does, put them in a table that is not new."""
    found = set()
    for table in data.tables:
        owners = {k: owner for k, column in table.columns.items() if (owner := column.split(k)[0])}
        new = {owner for name, owner in owners.items() if name not in table.absent}
        found |= {name for name, owner in owners.items() if new and owner not in new}
    return found


def _after_context(query: Query, data: NewData, all_rows: bool = False) -> Simulation:
    """Predictions after the fitted rows that the new ones read, or after `all_rows`."""
    graph = query.graph
    named = query.var_names or [v.name for v in graph.variables.values() if v.role == "derived"]
    fitted = {table: table.fitted for table in data.tables}
    wanted = [with_unread(graph, data, name, {}, fitted) for name in named]
    merger = merger_for(query, [name for name in named if name not in data.unread()])
    context = context_for(graph, data, wanted, None if all_rows else merger)
    try:
        extension = extend(graph, data, context, merger)
    except ModelError:
        _require_no_fixed_size(graph, data)
        raise
    return _checked(query, extension, wanted)


def _first_draws(quantities: Quantities[B]) -> B:
    return quantities.block(0, slice(0, min(_FEW_DRAWS, quantities.shape[1])))


def merger_for(query: Query, named: Sequence[str]) -> Merger:
    """What gives notebook functions their rows. It tries them on a few draws, if there are any."""
    graph = query.graph

    @functools.cache
    def block() -> BaseBlock:
        if query.base is not None:
            return _first_draws(query.base)
        fitted = Extension(graph, graph)
        prior = Sampler(fitted, None, query.shape, query.seed, _lines(query, fitted))
        return _first_draws(Simulation(prior))

    def evaluate(node: Node) -> np.ndarray:
        return block().value(node)

    roots = [*named, *(random.name for random in graph.randoms), *names_feeding(graph, "+=")]
    lines = {name for root in roots for name in (root, *names_behind(graph, root, True))}
    return Merger(graph, evaluate if query.shape[1] else None, query.base is None, lines)


def _require_no_fixed_size(graph: Graph, data: NewData) -> None:
    """Refuse a parameter that has an entry for each row by its size alone, as `z[100]` may."""
    for table in data.tables:
        matched = (c for node in graph.nodes for c in matched_by_position(node, table.fitted))
        for random in randoms_in(matched):
            if any(a.kind == "positions" and a.size == table.fitted.size for a in random.axes):
                column = next(iter(table.columns))
                raise ModelError(
                    f"`{random.name}` has a fixed size, so it has no entries for new rows.",
                    f"Declare it for each row, `{random.name}[len({column})]`, and fit again.",
                    random.span,
                ) from None


def _lines(query: Query, extension: Extension) -> dict[Random, Line]:
    lines = {}
    for random in extension.graph.randoms:
        old = extension.fitted.variables[random.name]
        assert isinstance(old.node, Random)
        line = Line(random, _read_back(query, extension, random) if old.is_outcome else random.data)
        continued = extension.appends and extension.on_new_rows(random.axes)
        continued |= random in extension.graph.recurrences and _has_past(query)
        if query.base is not None and (continued or not old.is_outcome):
            line = replace(line, fitted=old.node, origins=tuple(extension.origins(old.node)))
        if random.name in query.regrouped:
            line = Line(random, centred=query.regrouped[random.name] == "typical")
        elif query.expected and old.is_outcome and continued and joins_rows(random):
            line = replace(line, centred=_is_gaussian(random))
        lines[random] = line
    return lines


def _is_gaussian(random: Random) -> bool:
    """Refuse any other joint draw of rows, whose mean given the fitted rows is not known."""
    if not random.dist.traits.gaussian:
        cause = f"The new rows of `{random.name}` are drawn given the fitted ones, with no formula"
        raise ModelError(f"{cause} for their mean.", "Average its draws instead.", random.span)
    return True


def _has_past(query: Query) -> bool:
    """Whether series go on from their data. Under the prior they are simulated throughout."""
    return query.base is not None and not query.graph.prior


def _read_back(query: Query, extension: Extension, random: Random) -> np.ndarray | None:
    """The values of an outcome that its line reads: a series' first, and any that are `given`."""
    graph = extension.graph
    data = graph.variables[random.name].data
    given = not extension.new.tables or random.name in (query.given or ())
    if random in graph.recurrences and _has_past(query) and given:
        require_possible(graph, replace(extension.new, unreadable={}), random.name)
        return data
    return None if random.unscored is None else np.where(random.unscored, data, np.nan)  # type: ignore[arg-type]


def _checked(query: Query, extension: Extension, wanted: Sequence[Node] = ()) -> Simulation:
    graph, lines = extension.graph, _lines(query, extension)
    if extension.new.tables:
        series = {random.name for random in graph.recurrences}
        given = query.given and [name for name in query.given if name not in series]
        for random in measurements(graph, lines, given):
            data = graph.variables[random.name].data
            lines[random] = replace(lines[random], values=data, measures=True)

    key = _noise_key(extension, lines) if query.own_noise and extension.new.tables else ""

    def simulation() -> Simulation:
        groups = measured(graph, lines) if extension.new.tables else []
        sampler = Sampler(extension, query.base, query.shape, query.seed, lines, groups, key)
        return Simulation(sampler, query.expected)

    plain = simulation()
    for name, value in query.fixed.items():
        random, values = _fixed(extension, name, value)
        lines[random] = replace(lines[random], values=values)
    final = simulation() if query.fixed else plain
    _choose_names(query, final, _first_draws(plain), wanted)
    return final


def _choose_names(
    query: Query, final: Simulation, block: SampledBlock, fitted: Sequence[Node]
) -> None:
    """Checks each quantity, and notes what was done. One that nobody asked for may be left out.

    Notebook functions are tried in a `block` in which nothing is fixed.
    """
    extension, asked = final.extension, list(query.var_names or _essential(final))
    invariance = Invariance(block, fitted) if query.base is not None and extension.grows else None
    errors: dict[str, ModelError] = {}
    for name in dict.fromkeys([*asked, *(query.var_names or _usual(query, final))]):
        try:
            if not query.inputs_checked_later:
                require_inputs(final.sampler, final.node(name))
            if extension.merger and block.count:
                extension.merger.require_sound(name, block.value)
            if invariance:
                require_same_fit(invariance, final.sampler, [final.expression(name)])
            if invariance and extension.appends and name not in final.totals:
                require_same_values(invariance, name, final.expression(name))
            final.wanted.append(name)
        except ModelError as error:
            if name in asked:
                raise
            errors[name] = error
    if not query.var_names:
        final.wanted.sort(key=list(query.graph.variables).index)
        if query.expected or query.averaged:
            # The outcome answers the question, and a linear predictor only leads to it.
            final.wanted.sort(key=lambda name: name not in final.outcomes)
    final.warnings = [*_unseen_labels(extension, query.regrouped), *misplaced(extension)]
    final.warnings += groups.levels_without_rows(query.graph, extension.new)
    final.notes = [*final.warnings, *groups.notes(query.graph, query.regrouped), *_sources(final)]
    final.notes += _about_outcomes(final)
    final.notes += [f"`{name}` is left out. {error.cause}" for name, error in errors.items()]


def _about_outcomes(simulation: Simulation) -> Iterator[str]:
    """Which values of the outcomes each derived quantity reads."""
    for name in (
        name for name in simulation.wanted if name not in simulation.extension.new.unread()
    ):
        if supplied := simulation.reader.supplied(name):
            yield f"`{name}` uses the new data's own {listing(f'`{x}`' for x in supplied)}."
        elif name not in simulation.graph.given and (offered := simulation.reader.offered(name)):
            own = listing(f"`{each}`" for each in offered)
            yield f"`{name}` has no parameter, so it is of the draws of {own}."


def _noise_key(extension: Extension, lines: Mapping[Random, Line]) -> str:
    """The new data's hash, without the outcomes that are drawn, whose values must not matter."""
    fitted = extension.fitted
    names = [random.name for random, line in lines.items() if not line.measures]
    drawn = [name for name in names if fitted.variables[name].is_outcome]
    return table_key(extension.new, {c for name in drawn for c in columns_behind(fitted, name)})


def _fixed(extension: Extension, name: str, value: Any) -> tuple[Any, np.ndarray]:
    old, new = (graph.variables.get(name) for graph in (extension.fitted, extension.graph))
    if old and new and isinstance(value, np.ndarray | list) and np.shape(value) == old.shape != ():
        extra = [(0, max(now - then, 0)) for now, then in zip(new.shape, old.shape, strict=True)]
        if any(map(any, extra)):
            value = np.pad(np.asarray(value, dtype=float), extra, constant_values=np.nan)
    values = fixed_values(extension.graph, name, value)
    return (extension.graph.free_part(name) or extension.graph.variables[name]).node, values


def _about_new_rows(simulation: Simulation, variable: Variable) -> bool:
    """Whether it is on no table that the new data leaves as fitted."""
    extension = simulation.extension
    rows = (axis for axis in variable.axes if axis.kind == "rows")
    return not extension.new.tables or all(axis in extension.new_rows for axis in rows)


def _essential(simulation: Simulation) -> list[str]:
    """The outcomes, and from the prior the parameters too."""
    variables = simulation.graph.variables
    names = [name for name in simulation.outcomes if _about_new_rows(simulation, variables[name])]
    if simulation.sampler.base is None:
        names += [v.name for v in variables.values() if v.role == "parameter" and not v.internal]
    return names


def _usual(query: Query, simulation: Simulation) -> Iterator[str]:
    """What is observed with gaps to fill, or derived and no matrix of rows by rows."""
    variables, fitted = simulation.graph.variables, simulation.extension.fitted.variables
    yield from (k for k, v in fitted.items() if k not in variables and v.role == "derived")
    # A formula's coefficients are no predictions, though the prior has its parameters too.
    skipped = working_lines(query.graph)
    skipped |= set() if simulation.sampler.base is None else {*usual_names(query.graph).values()}
    for name, variable in variables.items():
        if variable.role == "observed" and name not in simulation.outcomes:
            shown = bool(np.isnan(simulation.data(name)).any())
        else:
            shown = variable.role == "derived" and sum(a.kind == "rows" for a in variable.axes) < 2
        # Its axis would take the name of a column, or of a grouping.
        by_level = any(axis.name in simulation.graph.inputs for axis in variable.axes)
        by_level &= all(axis.kind != "rows" for axis in variable.axes)
        shown &= not (by_level and (query.expected or query.averaged or bool(query.regrouped)))
        if shown and name not in skipped and _about_new_rows(simulation, variable):
            yield name


def _unseen_labels(extension: Extension, regrouped: Collection[str]) -> Iterator[str]:
    steps = stepped(extension.fitted) if extension.unseen else {}
    kept = (r for r in extension.fitted.randoms if r.data is None and r.name not in regrouped)
    meant = {a.name for name in regrouped for a in extension.fitted.variables[name].axes}
    meant -= {axis.name for random in kept for axis in random.axes}
    for name, labels in extension.unseen.items():
        if name in meant or (name in steps and labels.inferred_type != "string"):
            continue
        known = extension.fitted.levels[name]
        text = labels.inferred_type == "string" and len(known) < _MOST_HINTED
        close = nearest(labels[0], map(str, known), cutoff=_NEAR_MATCH) if text else None
        hint = f" Is {labels[0]!r} a slip for {close!r}?" if close else ""
        drawn = "A new level is drawn from its `~` line."
        yield f"The fit has no {name} {quoted(labels)}. {drawn}{hint}"
    old = extension.fitted.inputs
    for table in extension.new.tables:
        for name, column in table.columns.items():
            if column.levels is not None and column.levels.inferred_type == "string":
                labels = column.levels[len(old[name].levels) :]  # type: ignore[arg-type]
                for levels in extension.graph.levels.values():
                    labels = labels[levels.get_indexer(labels) < 0]
                if len(labels):
                    starts = any(name in series.by for series in extension.graph.series)
                    so = "it starts a new series" if starts else "it equals no fitted label"
                    yield f"The fit has no {name} {quoted(labels)}; {so}."


def _sources(simulation: Simulation) -> Iterator[str]:
    extension = simulation.extension
    for group in dict.fromkeys(simulation.sampler.measured.values()):
        latents = listing(f"`{random.name}`" for random in group.latents)
        evidence = listing(f"`{line.random.name}`" for line in group.evidence)
        yield f"{latents}: drawn given the new {evidence}."
    for name in (name for table in extension.new.tables for name in sorted(table.absent)):
        variable = simulation.graph.variables.get(name)
        if variable and variable.role == "observed" and not variable.is_outcome:
            yield f"The new data has no `{name}`, so it was drawn from its `~` line."
    yield from _about_series(simulation)
    merges = list(extension.merger.merges.values()) if extension.merger else []
    for merge in merges:
        if merge.before is not None:
            yield f"`{merge.call.name}` got the new rows among the fitted ones, by `{merge.by}`."
    if simulation.continues and not any(merge.before for merge in merges):
        yield "The new rows continue the fitted ones."


def _about_series(simulation: Simulation) -> Iterator[str]:
    """What the outcomes that read their own past are given."""
    graph, sampler = simulation.graph, simulation.sampler
    for name in simulation.outcomes if sampler.base and not sampler.base.graph.prior else ():
        if name in graph.recurrent and not simulation.extension.new.tables:
            yield f"`{name}` is predicted one step ahead, given the observed past."
        elif (node := graph.variables[name].node) in sampler.replicates:
            others = (r for r in graph.randoms if r is not node and r in behind([node]))
            fresh = listing(f"`{r.name}`" for r in others if sampler.line(r).fresh.any())
            yield f"Each row is predicted given the new data's values of `{name}` before it."
            if fresh:
                yield f"Those values do not inform the new entries of {fresh}."
