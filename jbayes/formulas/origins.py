"""Where each predictor is centred, and what that does to a product of them."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from jbayes.formulas.contrasts import Monomial
from jbayes.formulas.text import number, rounded_to
from jbayes.formulas.variables import Number

_NEAR, _NEAR_FOR_CUBES = 2.0, 0.5
"""In sds. Within this of its mean, zero is a value like a predictor's others, and centring would
only lengthen the model. Higher powers become alike sooner."""


@dataclass(frozen=True)
class Origins:
    """The value at which each predictor that is far from zero is centred."""

    of: dict[Number, float]

    def factors(self, monomial: Monomial) -> list[str]:
        """The monomial as text."""
        return [_raised(self._centred(x), power) for x, power in Counter(monomial).items()]

    def _centred(self, x: Number) -> str:
        if x not in self.of:
            return x.text
        return f"({x.text} {'-' if self.of[x] > 0 else '+'} {number(abs(self.of[x]))})"

    def where(self, monomials: Iterable[Monomial]) -> str:
        """A comment that gives the origins in these monomials."""
        own = dict.fromkeys(x for monomial in monomials for x in monomial if x in self.of)
        values = ", ".join(f"{x.text} = {number(self.of[x])}" for x in own)
        return values and f"at {values if len(own) < 3 else 'the centres'}"

    def expansion(self, monomial: Monomial) -> Iterator[tuple[Monomial, bool, list[str]]]:
        """The lower monomials in a centred one: each, whether it is subtracted, and its factors."""
        powers = Counter(x for x in monomial if x in self.of)
        _, *choices = itertools.product(*(range(power + 1) for power in powers.values()))
        for choice in choices:
            taken = {x: k for x, k in zip(powers, choice, strict=True) if k}
            ways = math.prod(math.comb(powers[x], k) for x, k in taken.items())
            texts = [_raised(number(abs(self.of[x])), k) for x, k in taken.items()]
            negative = sum(k for x, k in taken.items() if self.of[x] > 0) % 2 == 1
            lower = tuple((Counter(monomial) - Counter(taken)).elements())
            yield lower, negative, [str(ways)] * (ways > 1) + texts

    def values(self, monomial: Monomial) -> np.ndarray:
        """In each row, or one number for the empty product."""
        return math.prod((x.values - self.of.get(x, 0) for x in monomial), start=np.ones(1))


def origins(columns: Collection[tuple[Monomial, Hashable]]) -> Origins:
    """Centres what is far from zero, if the model stays the same: each power has the one below."""
    found = {}
    for x in dict.fromkeys(x for monomial, _ in columns for x in monomial):
        own = [(monomial, rest) for monomial, rest in columns if x in monomial]
        present = x.values[~np.isnan(x.values)]
        near = _NEAR if all(monomial.count(x) < 3 for monomial, _ in own) else _NEAR_FOR_CUBES
        is_dummy = has_two_values(present) and not present.all()
        far = abs(present.mean()) > near * present.std() and not is_dummy
        if far and all((_lowered(monomial, x), rest) in columns for monomial, rest in own):
            found[x] = rounded_to(present.mean(), present.std())
    return Origins({x: origin for x, origin in found.items() if origin})


def _lowered(monomial: Monomial, x: Number) -> Monomial:
    place = monomial.index(x)
    return monomial[:place] + monomial[place + 1 :]


def has_two_values(values: np.ndarray) -> bool:
    """Whether there are at most two."""
    return bool(np.all((values == values.min()) | (values == values.max())))


def _raised(text: str, power: int) -> str:
    return text if power == 1 else f"{text}^{power}"
