"""`logpdf` and `logcdf`, which read labels and codes as a `~` line does."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from jbayes.data import as_labels
from jbayes.errors import ModelError, pointing_at
from jbayes.graph import ops
from jbayes.graph.evaluate import with_unknown_arguments
from jbayes.graph.labels import unknown_labels
from jbayes.graph.logpdf import logpdf
from jbayes.graph.nodes import Dist, Input, Node, Random, ancestors, name_of
from jbayes.graph.possible import possible_values
from jbayes.language.calls.call import Call
from jbayes.language.categories import outcome_labels, takes_labels
from jbayes.language.conversions import numeric
from jbayes.language.dists import read_distribution
from jbayes.language.grouping import per_level
from jbayes.language.positions import label_positions
from jbayes.language.protocols import Resolver
from jbayes.language.syntax import span_of, text_of


def log_probability(this: Call) -> Node:
    x, dist = _arguments(this)
    value = this.args[1]
    if this.name == "logcdf" and not with_unknown_arguments(dist).has_cdf:
        cause = "This distribution has no cumulative distribution function here."
        raise ModelError(cause, "Choose another, or write the term out.", dist.span)
    with pointing_at(span_of(value)):
        labels = _labels(this, x, dist)
        x = numeric(x) if labels is None else label_positions(x, labels, "This distribution")
    x = ops.repeated(x, ops.broadcast([x.axes, dist.event], this.span))
    if this.name == "logpdf":
        return logpdf(dist, x, text_of(value))
    return ops.density(dist, x, this.name)


def _arguments(this: Call) -> tuple[Node, Dist]:
    tree, value = this.trees(2)
    x = per_level(this.read(value), this.read.groupings)
    return x, read_distribution(this.read, tree, x.axes)


def _labels(this: Call, x: Node, dist: Dist) -> pd.Index | None:
    """The labels that the distribution's values stand for. Other data keeps the fitted ones."""
    if not takes_labels(dist):
        return None
    if dist.categories is not None and dist.categories.kind == "levels":
        return dist.categories.labels
    codes, key = this.read.builder.learned.codes, (this.name, this.key(*this.args))
    if key not in codes:
        if fitted := this.read.builder.on_fitted_data():
            this = replace(this, read=fitted)
            x, dist = _arguments(this)
        codes[key] = _read_codes(this, x, dist)
    return codes[key]


def _read_codes(this: Call, x: Node, dist: Dist) -> pd.Index | None:
    values = possible_values(x)
    if values is None:
        return None
    # A few values, such as `3` or `"high"`, do not show how the categories are coded. The line
    # that observes the same distribution does.
    given = as_labels(values) if x.levels is None else x.levels[values.astype(int)]
    # In `logcdf(d, rating - 1)`, a full set of other codes may still be on the line's scale.
    coded_anew = len(given) == (count := _count(dist)) and this.name == "logpdf"
    are_positions = count is None or given.isin(range(count)).all()
    for line in _same_distribution(this.read.builder, this.args[0], dist, x):
        if line.levels is None:
            if x.levels is None and (this.name == "logcdf" or are_positions):
                return None
        elif given.isin(line.levels).all():
            return line.levels
        elif line.levels.inferred_type == given.inferred_type and not coded_anew:
            stray = given[~given.isin(line.levels)]
            raise unknown_labels(stray, line.levels, f"`{line.name}`", x.span)
    seen = x if isinstance(x, Input) else ops.constant(values, x.span, **ops.label_traits(x))
    return outcome_labels(name_of(x), seen, dist)


def _same_distribution(builder: Resolver, tree: ast.expr, dist: Dist, x: Node) -> Iterator[Random]:
    """The observed lines that have a parameter and their categories in common with `dist`.

    Those on the data that `x` is made from come first.
    """
    definitions, unfinished = builder.definitions, {step.name for step in builder.path}
    parameters = definitions.parameters_behind(tree)
    lines = [
        builder.random(line.name)
        for line in definitions.observed()
        if unfinished.isdisjoint(definitions.behind([line.name]))
        and parameters & definitions.parameters_behind(line.value)
    ]
    behind = ancestors([x])
    columns = {name for node in behind if isinstance(node, Input) for name in node.columns}
    lines.sort(key=lambda r: r not in behind and columns.isdisjoint(builder.given[r.name].columns))
    return (r for r in lines if takes_labels(r.dist) and _count(r.dist) == _count(dist))


def _count(dist: Dist) -> int | None:
    return None if dist.categories is None else dist.categories.size
