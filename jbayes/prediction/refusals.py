"""Refuses a prediction that lacks an input, ignores a term of a prior, or changes the fit."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, Span, nearest
from jbayes.graph import Input, Node, Random
from jbayes.graph.axes import where_in
from jbayes.graph.dependence import behind, read_whole, unfolded
from jbayes.graph.gaps import GapError, needed, require_present
from jbayes.graph.nodes import ancestors, in_order, per_event
from jbayes.graph.rows import any_in_row
from jbayes.prediction.extension import Extension
from jbayes.prediction.groups import columns_of, group_effects
from jbayes.prediction.invariance import Invariance
from jbayes.prediction.sampler import Sampler


def _drawn_behind(sampler: Sampler, node: Node) -> list[Random]:
    """The variables whose lines are drawn from to compute a node."""

    def parents(each: Node) -> list[Node]:
        if not isinstance(each, Random):
            return list(each.parents)
        line = sampler.line(each)
        return line.conditional.parents if line.fresh.any() else []

    randoms = (each for each in in_order([node], parents) if isinstance(each, Random))
    return [random for random in randoms if sampler.line(random).fresh.any()]


def require_inputs(sampler: Sampler, node: Node) -> None:
    """Refuse a node that rests on a missing value which has no `~` line, or on `target +=`."""
    randoms = _drawn_behind(sampler, node)
    needs = [(node, np.asarray(True))]
    for random in randoms:
        conditional = sampler.line(random).conditional
        rows = np.array(True) if random.unscored is None else per_event(random, conditional.wanted)
        needs += needed(conditional.dist, rows)
        needs += sampler.measured[random].needs() if random in sampler.measured else []
    try:
        for each, used in needs:
            require_present(each, sampler.graph.inputs, used)
    except GapError as error:
        raise _missing(sampler.extension, error) from None
    _require_own_lines(sampler, randoms)


def _missing(extension: Extension, error: GapError) -> GapError:
    name, new = error.column, extension.new
    table = next((table for table in new.tables if name in table.columns), None)
    if table is None:
        return error
    column, levels = table.columns[name], extension.fitted.levels
    if name in table.absent:
        where = " from the notebook" if name in extension.fitted.notebook else ""
        cause = f"The new data has no `{name}`, which the fit read{where} for each row."
        close = nearest(name, set(new.offered) - table.columns.keys())
        remedy = f"Add it, or rename `{close}`." if close else "Add it."
    elif not (gaps := any_in_row(np.isnan(column.values))).any():
        gaps = any_in_row(np.isnan(extension.fitted.inputs[name].values))
        cause = f"The new rows read the fitted `{name}`, which is missing"
        cause, remedy = f"{cause}{where_in((table.fitted,), gaps)}.", "Fill it in and fit again."
    else:
        cause = f"In the new data, `{name}` is missing{where_in((table.rows,), gaps)}."
        remedy = "Fill it in, or drop those rows."
    if column.values.ndim > 1:
        if name in table.absent:
            header = column.inner[0] if column.inner else None
            shape = ", ".join(map(str, column.values.shape[1:]))
            what = f"a table with the columns {quoted(header)}" if header is not None else ""
            what = what or f"an array of shape (rows, {shape})"
            remedy = f'Pass it under its name, `{{"{name}": ...}}`, as {what}.'
    elif axes := [k for k in levels if name in columns_of(k)]:
        if axes[0] in extension.fitted.with_baseline:
            remedy += f" Its labels are {quoted(levels[axes[0]])}."
        else:
            remedy += (
                f" A fitted label ({quoted(levels[axes[0]], 3)}) predicts for that group, and any"
                " other label for a new group."
            )
        pooled = (axis.name for own in group_effects(extension.fitted).values() for axis in own)
        if name in table.absent and axes[0] in pooled:
            remedy += ' Or pass `groups="typical"` or `groups="new"`.'
    elif (labels := extension.fitted.inputs[name].levels) is not None:
        remedy += f" Its labels are {quoted(labels)}."
    elif not any(name in given.columns for given in extension.fitted.given.values()):
        # A column that a line observes in part cannot take a second line.
        remedy += f" To predict without it, give it a line such as `{name} ~ ...` and fit again."
    return GapError(cause, remedy, error.span, name)


def _require_own_lines(sampler: Sampler, randoms: list[Random]) -> None:
    """Refuse to draw a parameter from its line if a term is a further part of its prior."""
    graph = sampler.graph
    observes = any(variable.is_outcome for variable in graph.variables.values())
    for term in graph.potentials:
        reads = any(isinstance(node, Input) and node.columns for node in ancestors([term]))
        weighed = behind([term]) if observes or not reads else []
        if drawn := [r for r in randoms if r.data is None and r in weighed]:
            remedy = "Add the new rows to the fitted data with the outcome missing, and fit again."
            if sampler.base is None:
                remedy = "Fit with `--prior`, which samples the terms too, or fix that parameter."
            raise ModelError(
                f"`{drawn[0].name}` cannot be drawn from its `~` line, because this term weighs it"
                " too.",
                remedy,
                term.span,
            )


def require_same_fit(invariance: Invariance, sampler: Sampler, nodes: Iterable[Node]) -> None:
    """Refuse new data that changes the fitted density of a line behind these nodes."""
    extension = sampler.extension
    evidence = [line.random for group in sampler.measured.values() for line in group.evidence]
    used = set(behind([*nodes, *evidence]))
    for random in (r for r in sampler.graph.randoms if r in used and invariance.changes_line(r)):
        for name in (str(a.name) for x in unfolded([random]) for a in x.axes if extension.grown(a)):
            raise ModelError(
                f"The fit has no {name} {quoted(extension.unseen[name])}, and this line holds for"
                " the fitted levels as a whole, so it cannot take one more.",
                "Use the fitted labels; or make the column a `pd.Categorical` that lists the new"
                " ones too, and fit again.",
                random.span,
            )
        raise _changed_by_rows(random.name, random.span)


def require_same_values(invariance: Invariance, name: str, node: Node) -> None:
    """Refuse a derived quantity that sums over the context, or that new rows change there."""
    extension = invariance.extension
    lines = set(behind(extension.graph.randoms))
    read = (a for each in ancestors([node]) if each not in lines for a in read_whole(each))
    summary = extension.on_new_rows(read) and not extension.on_new_rows(node.axes)
    if summary or invariance.changes(node):
        raise _changed_by_rows(name, node.span)


def _changed_by_rows(name: str, span: Span) -> ModelError:
    return ModelError(
        f"`{name}` reads all the rows at once, and new rows would change it for the fitted ones.",
        "Make each row depend on itself or on earlier rows alone: fix a basis's knots in the"
        " notebook, and use `mean`, `std` or `standardize` on data, which keep their fitted"
        " values. Or add the new rows to the data with the outcome missing, and fit again.",
        span,
    )
