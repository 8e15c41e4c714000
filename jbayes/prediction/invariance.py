"""Refusing new data that would change what was fitted, by comparing a few draws with the fit's.

The graph shows that a line reads other rows or all the levels. It cannot show whether one more
changes the others, as it does in `x / sum(x)` and `a - mean(a)` but not in `cumsum(x)` or a
Gaussian process, nor what a notebook function does. Only such lines are checked.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, Span
from jbayes.graph import Input, Node, Random
from jbayes.graph.dependence import behind, read_whole
from jbayes.graph.nodes import ancestors, per_event
from jbayes.graph.ops import density
from jbayes.graph.rows import picked
from jbayes.language.new_data import names_behind
from jbayes.posterior.block import Block
from jbayes.posterior.draws import B, Quantities
from jbayes.prediction.extension import Extension
from jbayes.prediction.simulation import FEW_DRAWS, Simulation

_TOLERANCE, _JOINT_TOLERANCE = 1e-7, 1e-4
"""Of rounding. A joint density may come from a nearly singular matrix, factored in another way."""


def first_draws(quantities: Quantities[B]) -> B:
    """A block of a few draws, on which to check things."""
    return quantities.block(0, slice(0, min(FEW_DRAWS, quantities.shape[1])))


def _as_fitted(extension: Extension, node: Node, block: Block) -> np.ndarray:
    """The fit's values of one of its nodes, at the entries that are carried."""
    for place, positions in enumerate(extension.origins(node)):
        node = node if len(positions) == node.shape[place] else picked(node, place, positions)
    return block.value(node)


def _agree(now: np.ndarray, then: np.ndarray, tolerance: float = _TOLERANCE) -> bool:
    now = now[tuple(map(slice, then.shape))]
    return now.shape == then.shape and np.allclose(now, then, tolerance, _TOLERANCE, equal_nan=True)


def require_merged(simulation: Simulation, name: str) -> None:
    """Refuse a quantity if new rows cannot be sorted in among a notebook function's fitted rows."""
    merger = simulation.extension.merger
    if merger and merger.merges and simulation.shape[1]:
        for merge in merger.behind([name, *names_behind(simulation.graph, name, True)]):
            merge.require_sound(first_draws(simulation).value)


def require_same_fit(simulation: Simulation, names: list[str]) -> None:
    """Refuse new data that changes the density of what was fitted."""
    extension, block = simulation.extension, simulation.before_any_step
    for random in _at_stake(simulation, names):
        line = simulation.sampler.line(random)
        assert line.fitted is not None
        old, carried = line.fitted, line.sources >= 0
        then = _as_fitted(extension, density(old.dist, old), block.fitted)
        values = np.ones((block.count, *random.shape))
        values[:, carried] = block.fitted.entries(old, line.sources[carried])
        try:
            with np.errstate(all="ignore"):
                now = block.distribution(random).marginal_logpdf(values, carried)
        except ModelError:
            now = np.zeros(())
        if old.unscored is not None and now.ndim == then.ndim:
            then = np.where(per_event(old, old.unscored), now[tuple(map(slice, then.shape))], then)
        tolerance = _JOINT_TOLERANCE if old.dist.event else _TOLERANCE
        if now.ndim != then.ndim or not _agree(now, then, tolerance):
            raise _changes(extension, random)


def _at_stake(simulation: Simulation, names: list[str]) -> Iterator[Random]:
    """The lines with carried entries that could read new ones, among those behind the names."""
    extension = simulation.extension
    wanted = [simulation.expression(name) for name in names]
    groups = simulation.sampler.measured.values()
    evidence = [line.random for group in groups for line in group.evidence]
    used = set(behind([*wanted, *evidence]))
    for random in simulation.graph.randoms:
        line = simulation.sampler.line(random)
        exposed = extension.context.extent != "levels" or any(
            map(extension.grown, random.dist.event)
        )
        if exposed and random in used and (line.sources >= 0).any():
            yield random


def require_same_values(simulation: Simulation, name: str) -> None:
    """Refuse a derived quantity that sums over the context, or that new rows change there."""
    extension, node = simulation.extension, simulation.expression(name)
    if simulation.sampler.base is None or not extension.appends or isinstance(node, Random):
        return
    if name in simulation.totals:
        return
    if not any(axis in extension.new_rows for axis in node.axes):
        lines = set(behind(simulation.graph.randoms))
        read = (a for each in ancestors([node]) if each not in lines for a in read_whole(each))
        if any(axis in extension.new_rows for axis in read):
            raise _changed_by_rows(name, node.span)
    block, old = simulation.before_any_step, extension.fitted.expression(name)
    now, then = block.value(node), _as_fitted(extension, old, block.fitted)
    if isinstance(old, Input) and old.missing is not None:
        # The column behind an outcome is drawn at its gaps.
        then = np.where(np.isnan(then), now[tuple(map(slice, then.shape))], then)
    if not _agree(now, then):
        raise _changed_by_rows(name, node.span)


def _changes(extension: Extension, random: Random) -> ModelError:
    if any(map(extension.grown, random.dist.event)) or extension.mixes_levels():
        grown = (a.name for node in behind([random]) for a in node.axes if extension.grown(a))
        name = next(grown, None) or next(iter(extension.unseen))
        labels = extension.unseen[name]
        return ModelError(
            f"The fit has no {name} {quoted(labels)}, and this line holds for the fitted levels as"
            " a whole, so it cannot take one more.",
            "Use the fitted labels; or make the column a `pd.Categorical` that lists the new ones"
            " too, and fit again.",
            random.span,
        )
    return _changed_by_rows(random.name, random.span)


def _changed_by_rows(name: str, span: Span) -> ModelError:
    return ModelError(
        f"`{name}` reads all the rows at once, and new rows would change it for the fitted ones.",
        "Make each row depend on itself or on earlier rows alone: fix a basis's knots in the"
        " notebook, and use `mean`, `std` or `standardize` on data, which keep their fitted"
        " values. Or add the new rows to the data with the outcome missing, and fit again.",
        span,
    )
