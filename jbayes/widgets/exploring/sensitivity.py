"""Other values for the constants of the priors: which to offer, and the model's text with them."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from jbayes.graph import Graph
from jbayes.graph.model import PriorConstant
from jbayes.graph.nodes import Input, causes, in_order
from jbayes.library.distributions import domains

_ROUND = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)


def edited(source: str, values: Mapping[PriorConstant, float]) -> str:
    """The model's text with these numbers in place of its constants, and all else as it was."""
    lines = source.split("\n")
    for constant in sorted(values, key=lambda each: -each.span.start):
        span, value = constant.span, values[constant]
        if value != constant.value:
            line = lines[span.line - 1]
            lines[span.line - 1] = f"{line[: span.start]}{value:.12g}{line[span.end :]}"
    return "\n".join(lines)


def round_numbers(low: float, high: float) -> np.ndarray:
    """Round numbers between two positive ones, about evenly spaced on a log scale.

    >>> round_numbers(0.5, 2).tolist()
    [0.5, 0.6, 0.8, 1.0, 1.2, 1.5, 2.0]
    """
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    found = np.array([float(f"{first}e{power}") for power in powers for first in _ROUND])
    return found[(found >= low * (1 - 1e-9)) & (found <= high * (1 + 1e-9))]


def alternatives(graph: Graph, constant: PriorConstant, spread: float) -> np.ndarray:
    """The values to offer for a constant, its own among them. `spread` is its prior's width.

    Scales and rates go by factors. Locations go by steps, which are fine near the written value
    and reach three spreads.
    """
    value, (domain, whole_argument) = constant.value, _argument(graph, constant)
    whole = domain in (domains.WHOLE, domains.COUNT)
    positive = domain is not None and bool(np.any(domain.broken(np.array([-1.0]))))
    bound = constant.argument in ("lower", "upper") and not whole
    if whole_argument and domain in (domains.PROBABILITY, domains.CHANCE):
        tail = np.array([0.001, 0.002, 0.005, 0.01, 0.02])
        found = np.r_[tail, np.arange(1, 20) / 20, 1 - tail]
    elif value and not whole and (positive or bound or not whole_argument):
        found = math.copysign(1, value) * round_numbers(abs(value) / 100, abs(value) * 100)
    else:
        steps = round_numbers(spread / 100, 3 * spread)
        found = value + np.r_[-steps, steps]
        found = found.round() if whole else found
        found = found[found > 0] if positive and whole_argument else found
    return np.unique([value, *(float(f"{number:.12g}") for number in found)])


def _argument(graph: Graph, constant: PriorConstant) -> tuple[domains.Domain | None, bool]:
    """The rule on the argument that holds the constant, and whether the constant is all of it."""
    for node in in_order([graph.variables[constant.variable].node], causes)[::-1]:
        for part in node.dist.parts() if hasattr(node, "dist") else ():
            given = part.arguments.get(constant.argument)
            if isinstance(given, Input) and constant.value in given.value:
                for param in getattr(part.family, "params", ()):
                    if constant.argument in (param.name, *param.others):
                        return param.domain_of(constant.argument), True
    return None, False
