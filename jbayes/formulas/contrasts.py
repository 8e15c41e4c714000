"""Terms to blocks of coefficients, with each factor coded so that none is redundant.

A term with the factors F spans one *margin* for each subset of F. It gets coefficients for the
margins that no lower term has, as in patsy and Formulaic. That is R's rule too, except that R
leaves a redundant column in `y ~ f:g`.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

from jbayes import limits
from jbayes.errors import ModelError, Span, pointing_at
from jbayes.formulas.terms import Part, Terms
from jbayes.formulas.variables import Factor, Number, Table, arguments, without_identity
from jbayes.language.reader import literal
from jbayes.language.syntax import called_name, dotted, text_of

_T = TypeVar("_T")
_MOST_DEGREE = 8
"""Higher powers are too alike to tell apart in floating point, and a spline serves better."""

Monomial = tuple[Number, ...]
"""A product of numeric variables. A power is a repeat."""
Margin = tuple[Monomial, frozenset[Factor]]
Product = tuple[Number | Factor, ...]
Cell = tuple[tuple[Factor, int], ...]
"""A level of each of some factors."""


@dataclass(frozen=True)
class Block:
    """A monomial times a table over some factors, which is 0 at the reference of `contrasts`."""

    numbers: Monomial = ()
    factors: tuple[Factor, ...] = ()
    contrasts: frozenset[Factor] = frozenset()
    word: str = ""
    span: Span | None = field(default=None, compare=False)

    def margins(self) -> list[Margin]:
        free = [factor for factor in self.factors if factor not in self.contrasts]
        return [(self.numbers, self.contrasts.union(some)) for some in subsets(free)]

    def cells(self) -> list[Cell]:
        """Those that have a coefficient, among the levels that have rows."""
        each = [
            [(f, k) for k in f.used if f not in self.contrasts or k != f.reference]
            for f in self.factors
        ]
        return list(itertools.product(*each))


def subsets(items: Sequence[_T]) -> list[tuple[_T, ...]]:
    """The smallest first."""
    return [each for size in range(len(items) + 1) for each in itertools.combinations(items, size)]


def coded(terms: Terms, table: Table) -> list[Block]:
    """The intercept and the blocks of each term, those of lower order first."""
    readings = functools.cache(lambda part: _readings(part, table))
    products = [
        ([each for reading in choice for each in reading], term[-1].span)
        for term in sorted(terms.products, key=len)
        for choice in itertools.product(*map(readings, term))
    ]
    order = _in_order({part: readings(part) for term in terms.products for part in term})
    blocks = [] if terms.intercept is False else [Block()]
    spanned = {margin for block in blocks for margin in block.margins()}
    for product, span in products:
        product.sort(key=order.__getitem__)
        numbers = tuple(each for each in product if isinstance(each, Number))
        factors = [each for each in dict.fromkeys(product) if isinstance(each, Factor)]
        require_affordable(factors, span)
        new = [some for some in subsets(factors) if (numbers, frozenset(some)) not in spanned]
        for own, contrasts in _intervals(new):
            word = _word(each for each in product if each in numbers or each in own)
            blocks.append(Block(numbers, own, contrasts, word, span))
            spanned.update(blocks[-1].margins())
    return blocks


def _in_order(readings: dict[Part, list[Product]]) -> dict[Number | Factor, int]:
    """The place at which each variable is first written. A factor has one reference throughout."""
    first: dict[Number | Factor, Number | Factor] = {}
    for part, products in readings.items():
        for each in itertools.chain(*products):
            known = first.setdefault(each, each)
            if isinstance(each, Factor) and each.reference != cast(Factor, known).reference:
                cause = f"`{each.text}` has another reference level in an earlier term."
                raise ModelError(cause, "Write it the same way in each term.", part.span)
    return {each: place for place, each in enumerate(first)}


def cell_count(factors: Iterable[Factor]) -> int:
    """The size of a table over these factors."""
    return math.prod(len(factor.levels) for factor in factors)


def require_affordable(factors: Sequence[Factor], span: Span) -> None:
    """Refuses a table that no model can hold."""
    if cell_count(factors) > limits.PARAMETERS or len(factors) > limits.ARRAY_AXES:
        raise ModelError(
            f"This term has {cell_count(factors):,} cells over {len(factors)} factors; the limits"
            f" are {limits.PARAMETERS:,} and {limits.ARRAY_AXES}.",
            'Number the combinations that occur, `df["cell"] = df.groupby([...]).ngroup()`, and'
            " write `(1 | cell)`.",
            span,
        )


def _intervals(
    margins: list[tuple[Factor, ...]],
) -> Iterator[tuple[tuple[Factor, ...], frozenset[Factor]]]:
    """Margins as few tables: the factors of each, and those that need a reference level."""
    found, left = [], [*map(frozenset, margins)]
    for factors in reversed(margins):
        if frozenset(factors) in left:
            for contrasts in map(frozenset, subsets(factors[::-1])):
                own = [each for each in map(frozenset, subsets(factors)) if each >= contrasts]
                if all(each in left for each in own):
                    break
            left = [each for each in left if each not in own]
            found.append((factors, contrasts))
    return reversed(found)


def _word(variables: Iterable[Number | Factor]) -> str:
    """`x_f` for `x:f`, and `x2` for a square."""
    return "_".join(
        each.word + ("" if power == 1 else f"{'_' * each.word[-1].isdigit()}{power}")
        for each, power in Counter(variables).items()
    )


def _readings(part: Part, table: Table) -> list[Product]:
    """The products that a variable stands for: one, or for `poly` one for each power."""
    with pointing_at(part.span):
        if text_of(part.tree) == table.outcome:
            raise ModelError("The outcome cannot predict itself.", "Leave this term out.")
        if called_name(part.tree) == "poly":
            return _polynomial(part.tree, table)
        product = _multiplied(without_identity(part.tree))
        if 1 < len(product) <= _MOST_DEGREE and all(table.read(x, True).ndim for x in product):
            return [tuple(map(table.number, product))]
        return [(table.variable(part.tree),)]


def _polynomial(call: ast.expr, table: Table) -> list[Product]:
    named = {each.arg for each in getattr(call, "keywords", ())}
    *given, options = arguments(call, "`poly(x, 2)`", 2 - ("degree" in named), "degree", "raw")
    x, degree = table.number(given[0]), literal(options.get("degree", given[-1]))
    most = min(_MOST_DEGREE, len({*x.values[x.values == x.values]}) - 1)
    if degree not in range(1, most + 1):
        cause = f"The degree of a polynomial in `{text_of(given[0])}` must be from 1 to {most}."
        raise ModelError(cause, f"For a freer curve, write `s({text_of(given[0])})`.")
    return [(x,) * power for power in range(1, int(degree or 0) + 1)]


def _multiplied(tree: ast.expr) -> list[ast.expr]:
    """`x, x, z` for `x^2 * z`, so that those are centred as `poly(x, 2):z` is."""
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Pow):
        power = literal(tree.right)
        return [tree.left] * int(power or 0) if power in range(2, _MOST_DEGREE + 1) else [tree]
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Mult):
        parts = _multiplied(tree.left) + _multiplied(tree.right)
        return parts if all(map(dotted, parts)) and dotted(tree.right) != "pi" else [tree]
    return [tree]
