"""The lines in which a formula's model gives its centred coefficients at their usual values."""

from __future__ import annotations

import re
from collections.abc import Iterator

from jbayes.graph.model import Graph
from jbayes.graph.nodes import ancestors

AT_ZERO = "# With the predictors at zero"
"""The comment above those lines. It is in the text, so a copied or saved model still has it."""
CENTRED = "c"
"""The last word of a centred coefficient's name. Underscores follow it if that name is taken."""


def usual_names(graph: Graph) -> dict[str, str]:
    """For each centred coefficient, the line that restates it: `Intercept` for `Intercept_c`."""
    found = {}
    for name, behind in _below_comment(graph):
        own = [each for each in behind if re.fullmatch(f"{re.escape(name)}_{CENTRED}_*", each)]
        own = [each for each in own if graph.variables[each].shape == graph.variables[name].shape]
        if own:
            # Beside `b_x_c_`, a `b_x_c` is the coefficient of `x:c`.
            found[max(own, key=len)] = name
    return found


def centred_name(graph: Graph, name: str) -> str:
    """The centred coefficient that a line restates, or else the line's own name."""
    return next((own for own, usual in usual_names(graph).items() if usual == name), name)


def working_lines(graph: Graph) -> set[str]:
    """The lines that are only steps towards the usual values, as a group's covariance is."""
    below, usual = dict(_below_comment(graph)), set(usual_names(graph).values())
    return {each for name in usual for each in below[name] if each in below} - usual


def _below_comment(graph: Graph) -> Iterator[tuple[str, list[str]]]:
    """Each derived quantity after the comment, with the variables that it is computed from."""
    lines = [line.strip() for line in graph.source.split("\n")]
    start = lines.index(AT_ZERO) if AT_ZERO in lines else len(lines)
    names = {each.node: each.name for each in reversed([*graph.variables.values()])}
    for name, variable in graph.variables.items():
        if variable.role == "derived" and variable.span.line > start:
            yield name, [names[node] for node in ancestors([variable.node]) if node in names]
