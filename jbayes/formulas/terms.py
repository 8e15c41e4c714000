"""The algebra of a formula's right side: `a * b` is `a + b + a:b`, and so on."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from jbayes.errors import ModelError, Span, pointing_at
from jbayes.formulas.syntax import EXAMPLE, Branch, Leaf, Tree, summands
from jbayes.formulas.variables import Table
from jbayes.language.syntax import called_name, structure_of

_ALONE = ("offset", "s", "gp")
"""The calls that are whole terms, and have no coefficient."""
_MOST_TERMS = 2000
"""A product of a dozen variables has more, and nobody could read its model."""


@dataclass(frozen=True)
class Part:
    """A variable of a term. Two are equal if they differ only in layout."""

    key: Hashable
    tree: ast.expr = field(compare=False)
    span: Span = field(compare=False)


Term = tuple[Part, ...]


@dataclass(frozen=True)
class Group:
    """`(effects | by)`."""

    effects: Terms
    by: Term
    correlated: bool
    span: Span


@dataclass
class Terms:
    """A sum of terms. `intercept` is None where neither 0 nor 1 is written."""

    products: list[Term] = field(default_factory=list)
    intercept: bool | None = None
    groups: list[Group] = field(default_factory=list)
    alone: list[Part] = field(default_factory=list)
    """The offsets and the smooths."""


def read_terms(tree: Tree, table: Table) -> Terms:
    """The terms of a sum, in the order written."""
    total = Terms()
    for sign, part in summands(tree):
        found = _single(part, table)
        if found.intercept is not None:
            total.intercept = found.intercept == (sign == "+")
        if sign == "+":
            total.products = _distinct([*total.products, *found.products], part.span)
            total.groups += found.groups
            total.alone += [each for each in found.alone if each not in total.alone]
        elif found.groups or found.alone:
            remedy = "Leave it out. To subtract an offset, write `offset(-x)`."
            raise ModelError("Only ordinary terms can be subtracted.", remedy, part.span)
        else:
            for each in itertools.chain(*found.products):
                with pointing_at(each.span):
                    table.require_known(each.tree)
            removed = {*map(frozenset, found.products)}
            total.products = [term for term in total.products if frozenset(term) not in removed]
    return total


def _single(tree: Tree, table: Table) -> Terms:
    if isinstance(tree, Leaf):
        return _leaf(tree, table)
    if tree.sign in "+-":
        return read_terms(tree, table)
    if tree.sign in "||":
        return _groups(tree, table)
    if tree.sign in ("^", "**"):
        return Terms(_power(tree, table))
    left, right = (_products(part, table) for part in tree.parts)
    if tree.sign == "/":
        return Terms(left + _crossed([tuple(itertools.chain(*left))], right, tree.span))
    crossed = _crossed(left, right, tree.span)
    return Terms(crossed if tree.sign == ":" else _distinct([*left, *right, *crossed], tree.span))


def _leaf(leaf: Leaf, table: Table) -> Terms:
    if leaf.text in ("0", "1"):
        return Terms(intercept=leaf.text == "1")
    if leaf.text == "Intercept" and leaf.text not in table.names.data:
        return Terms(intercept=True)
    with pointing_at(leaf.span):
        texts = table.other_columns() if leaf.text == "." else [leaf.text]
        parts = [Part(structure_of(tree), tree, leaf.span) for tree in map(table.parse, texts)]
    if parts and called_name(parts[0].tree) in _ALONE:
        return Terms(alone=parts)
    return Terms([(part,) for part in parts])


def _products(tree: Tree, table: Table) -> list[Term]:
    """The terms of an operand of `*`, `:`, `/` or `^`, or of a grouping."""
    found = read_terms(tree, table)
    if found.groups or found.alone or found.intercept is not None:
        raise ModelError(
            "A group term, a smooth, an offset, 0 and 1 can only be added to the other terms.",
            "Join it with `+`. A curve for each group is `s(x, by=g)`, and a slope `(x | g)`.",
            [*found.groups, *found.alone, tree][0].span,
        )
    return found.products


def _power(tree: Branch, table: Table) -> list[Term]:
    base, order = _products(tree.parts[0], table), tree.parts[1]
    if len(base) < 2 or not (isinstance(order, Leaf) and order.text.isdecimal()):
        raise ModelError(
            f"Between terms, `{tree.sign}` gives the interactions of a sum, as in `(a + b + c)^2`.",
            "For a power, write `I(x^2)` or `poly(x, 2)`.",
            tree.span,
        )
    terms = base
    for _ in range(1, min(int(order.text), len(base))):
        terms = _distinct([*terms, *_crossed(terms, base, tree.span)], tree.span)
    return terms


def _groups(tree: Branch, table: Table) -> Terms:
    effects = read_terms(tree.parts[0], table)
    if effects.groups or effects.alone:
        raise ModelError(
            "Only an intercept and slopes can vary by group.",
            f"Give each group term one `|` and its own brackets, as in {EXAMPLE}. A curve for each"
            " group is `s(x, by=g)`.",
            tree.span,
        )
    if effects.intercept is False and not effects.products:
        remedy = "Write `(1 | g)` or `(0 + x | g)`."
        raise ModelError("Nothing varies by this group.", remedy, tree.span)
    groupings = _products(tree.parts[1], table)
    return Terms(groups=[Group(effects, by, tree.sign == "|", tree.span) for by in groupings])


def _crossed(left: Sequence[Term], right: Sequence[Term], span: Span) -> list[Term]:
    return _distinct((tuple(dict.fromkeys(a + b)) for a in left for b in right), span)


def _distinct(terms: Iterable[Term], span: Span) -> list[Term]:
    found: dict[frozenset[Part], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        if len(found) > _MOST_TERMS:
            remedy = "Limit the order of the interactions, as in `(a + b + c + d)^2`."
            raise ModelError(f"The formula has over {_MOST_TERMS:,} terms.", remedy, span)
    return list(found.values())
