"""`logpdf` at data, under the same rules for point masses as a `~` line."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import masses
from jbayes.graph.evaluate import with_unknown_arguments
from jbayes.graph.nodes import Dist, Input, Node, Op, Random, Scoring, in_order, is_op
from jbayes.graph.ops import constant, density
from jbayes.library import primitives as prim


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LogPdf(Scoring):
    """A `logpdf` of data."""

    name: str
    values: np.ndarray
    mass: np.ndarray
    """Where a value is scored by a probability, and not by a density."""


def logpdf(dist: Dist, x: Node, name: str) -> Node:
    """The node for `logpdf(dist, x)`, where `name` is the text of `x`."""
    masses.require_comparable(dist)
    values = x.value if isinstance(x, Input) else x.data if isinstance(x, Random) else None
    if values is None or dist.event or dist.opaque:
        return density(dist, x)
    data, scored = constant(values, x.span, x.axes), ~np.isnan(values)
    fixed = masses.with_fixed_measure(dist, data, name, scored)
    mass = scored & dist.discrete
    if with_unknown_arguments(dist).mixed:
        mass = scored & masses.scoring(dist, data, scored).mass
    return density(fixed, x, make=functools.partial(LogPdf, name=name, values=values, mass=mass))


def require_common_measure(potentials: Sequence[Node]) -> None:
    """Refuse `target +=` terms that weigh a probability of some data against a density of it."""
    for rivals in _weighed_together(potentials):
        scores = [node for node in in_order(rivals, _sources) if isinstance(node, LogPdf)]
        for one, other in itertools.combinations(scores, 2):
            if np.array_equal(one.values, other.values, True) and _differ(one.mass, other.mass):
                raise ModelError(
                    f"`target +=` weighs a probability of `{other.name}` against a density of it,"
                    " so the answer would depend on its unit.",
                    "Put the alternatives inside one `logpdf`, as `d1 if z else d2` or as"
                    " `Mixture(w, [d1, d2])`.",
                    other.span,
                )


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether some datum is a point mass in one and in no component of the other."""
    if one.shape != other.shape:
        return bool(one.any() != other.any())
    return bool(np.any(one != other))


def _sources(node: Node) -> Sequence[Node]:
    return [node.recipe] if isinstance(node, Input) and node.recipe else node.parents


def _is_plain_sum(node: Node) -> bool:
    """Whether it only adds up, scales or picks its arguments, in a way that is known."""
    if not isinstance(node, Op):
        return True
    if is_op(node, prim.WHERE):
        return isinstance(node.args[0], Input)
    scaled = node.primitive.bilinear and any(isinstance(arg, Input) for arg in node.args)
    return node.primitive.moves or node.primitive.linear or scaled


def _weighed_together(potentials: Sequence[Node]) -> Iterator[list[Node]]:
    """Groups of nodes inside which alternatives may be compared. A plain sum compares none."""
    terms = in_order(potentials, lambda node: node.parents if _is_plain_sum(node) else ())
    # In `z * a + (1 - z) * b`, each product holds one alternative.
    yield [term for term in terms if isinstance(term, Op) and _has_unknown_weight(term)]
    yield from ([term] for term in terms if not _is_plain_sum(term))


def _has_unknown_weight(node: Op) -> bool:
    scores = [arg.recipe for arg in node.args if isinstance(arg, Input) and arg.recipe]
    unknown = [arg for arg in node.args if not isinstance(arg, Input)]
    constant_score = any(isinstance(n, LogPdf) for n in in_order(scores, _sources))
    return node.primitive.bilinear and len(unknown) + constant_score > 1
