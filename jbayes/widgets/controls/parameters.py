"""Sliders that hold parameters at chosen values, while the others keep their draws."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jbayes.data import as_text
from jbayes.graph import Graph, Variable
from jbayes.graph.dependence import behind
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Random, causes, randoms_in
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import entries
from jbayes.widgets.controls.form import Form, round_slider
from jbayes.widgets.estimates import extent
from jbayes.widgets.page import Control

MOST_ENTRIES = 30
"""A parameter with more entries offers only that of the chosen group."""
Pin = tuple[Variable, int]
"""A parameter, and the flat position of one of its entries."""


def pinnable(graph: Graph, name: str, levels: dict[str, str]) -> dict[str, Pin]:
    """The entries behind a variable that can be held one by one, given each group's level."""
    movable = _movable_parameters(graph, name)
    return {label: pin for variable in movable for label, pin in _entries_of(variable, levels)}


def _movable_parameters(graph: Graph, name: str) -> Iterator[Variable]:
    nodes = set(behind(causes(graph.variables[name].node)))
    # The entries of a Dirichlet process's own parts mean nothing one by one.
    parts = [part for each in graph.processes for part in (each.weights, each.atoms, each.cluster)]
    hidden = {each.name for each in randoms_in(part for part in parts if part is not None)}
    for variable in graph.variables.values():
        node = variable.node
        # The entries of a simplex or of ordered cutpoints cannot move alone.
        single = isinstance(node, Random) and not node.dist.event and variable.labels is None
        rowwise = any(axis.kind == "rows" for axis in node.axes)
        is_read = variable.role == "parameter" and node in nodes
        is_read &= bool(variable.owner) or not variable.internal
        if is_read and single and not rowwise and variable.name not in hidden:
            yield variable


def _entries_of(variable: Variable, levels: dict[str, str]) -> Iterator[tuple[str, Pin]]:
    every, axes = replace(entries(variable), name=variable.owner or variable.name), variable.axes
    flat = every.flat if len(every.flat) <= MOST_ENTRIES else every.flat[:0]
    if axes and axes[0].kind == "levels" and axes[0].name in levels:
        inner = len(every.flat) // axes[0].size
        (rows,) = np.nonzero(as_text(axes[0].coordinates()) == levels[str(axes[0].name)])
        flat = (inner * rows[:1, None] + np.arange(min(inner, MOST_ENTRIES))).ravel()
    return zip(every.names(flat), ((variable, int(at)) for at in flat), strict=True)


def pinned_values(
    form: Form, name: str, levels: dict[str, str], posterior: Posterior
) -> dict[str, np.ndarray]:
    """Each pinned parameter's values, with NaN for the entries that stay free."""
    offered = pinnable(posterior.graph, name, levels)
    for label in (label for label in form.preset.get("pins", ()) if label not in offered):
        form.notes.append(f"`{label}` has no part in this picture, so it is not pinned.")
    if not offered:
        return {}
    fixed: dict[str, np.ndarray] = {}
    chosen = form(Control("chips", "pins", value=[], options=list(offered), group="Pin"))
    for label, (variable, at) in offered.items():
        if label in chosen:
            values = fixed.setdefault(variable.name, np.full(variable.shape, np.nan))
            values.flat[at] = form(_slider(label, variable, at, posterior))
    return fixed


def _slider(label: str, variable: Variable, at: int, posterior: Posterior) -> Control:
    """It reaches well past the posterior, to 0 if that is in sight, and stays in the support."""
    draws = posterior.values(variable.node, [at]).ravel()
    (low, high), middle = extent(draws), float(np.median(draws))
    width = high - low if np.ptp(draws) else abs(middle) or 1.0
    low, high = low - width, high + width
    if abs(middle) < 10 * width:
        low, high = min(low, 0), max(high, 0)
    assert isinstance(variable.node, Random)
    bounds = before_sampling(variable.node).bounds()
    least, most = (np.broadcast_to(end, variable.shape).flat[at] for end in bounds)
    inset = 0 if variable.discrete else 1e-9 * width
    low, high = np.fmax(low, least + inset), np.fmin(high, most - inset)
    return round_slider(f"pin:{label}", label, middle, low, high, variable.discrete, group="Pin")
