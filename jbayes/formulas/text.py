"""How a written model looks: its numbers, its names and its layout."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.centred import AT_ZERO
from jbayes.language.remarks import LIKE_A_PRECISION
from jbayes.language.syntax import KEYWORDS

_WIDTH = 88
"""Of a line, so that it fits a notebook's cell."""
_ROUND = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)
"""Close enough together that another unit gives nearly the same prior."""
_WORDS = {">=": "ge", "<=": "le", "==": "is", "!=": "not", ">": "gt", "<": "lt", "/": "per"}


def number(value: float) -> str:
    """As a person writes it.

    >>> [number(x) for x in (2005.0, 0.1 + 0.2, 3e6, 1500012, 5e-5)]
    ['2005', '0.3', '3e6', '1500012', '5e-5']
    """
    value = float(f"{value:.15g}") + 0.0
    plain = np.format_float_positional(value, trim="-")
    short = np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
    return short if len(short) + 1 < len(plain) and not 1e-4 <= abs(value) < 1e6 else plain


def rounded_up(scale: float) -> float:
    """The next round number. One that is only just passed will do."""
    unit = 10.0 ** math.floor(math.log10(scale))
    return next(step for step in _ROUND if scale <= 1.05 * step * unit) * unit


def rounded_to(value: float, precision: float) -> float:
    """The value, up to the first digit of `precision`."""
    return round(float(value), -math.floor(math.log10(precision)))


def normal(mean: float, scale: float) -> str:
    """A prior in round numbers. A small scale is named, or `diagnose` would ask about it."""
    scale = rounded_up(scale)
    named = "sigma=" if scale <= LIKE_A_PRECISION else ""
    return f"Normal({number(rounded_to(mean, scale / 3))}, {named}{number(scale)})"


def half_normal(*scales: float) -> str:
    """The prior of one standard deviation, or of a vector of them."""
    each = [number(rounded_up(scale)) for scale in scales]
    return f"HalfNormal({each[0] if len({*each}) == 1 else as_list(each)})"


def as_list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def label(value: Any) -> str:
    """A level as the language spells it."""
    if isinstance(value, int | float | np.number | np.bool):
        return str(value)
    return json.dumps(str(value), ensure_ascii=False)


def spelled(column: str) -> str:
    """A column's name, in backticks if it needs them."""
    if re.search(r"[`\r\n]|^$", column):
        raise ModelError(f"A model cannot name the column {column!r}.", "Rename it, or drop it.")
    is_plain = re.fullmatch(r"[^\W\d]\w*", column) and column not in KEYWORDS
    return column if is_plain else f"`{column}`"


def as_word(text: str) -> str:
    """An expression or a column's name as a part of a parameter's name."""
    text = re.sub("|".join(_WORDS), lambda sign: f" {_WORDS[sign[0]]} ", text)
    return re.sub(r"[\W_]+", "_", text).strip("_") or "x"


@dataclass(frozen=True)
class Statement:
    """A line of the model. A long one breaks between the runs of its right side, and in them."""

    left: str
    sign: str
    right: Sequence[Sequence[str]]
    comment: str = ""
    link: str = ""
    """A function of the whole right side."""


def prior(left: str, distribution: str, comment: str = "") -> Statement:
    return Statement(left, "~", [[distribution]], comment)


def equation(left: str, *runs: Sequence[str], link: str = "") -> Statement:
    """`left = link(a + b - c)`, from runs of summands. One that is subtracted starts with `- `."""
    right = [[x if x.startswith("- ") else f"+ {x}" for x in run] for run in runs if run] or [["0"]]
    right[0][0] = right[0][0].removeprefix("+ ")
    return Statement(left, "=", right, link=link)


@dataclass
class Sheet:
    """The paragraphs of a model that is being written, and the names that are taken."""

    taken: set[str]
    notes: list[str] = field(default_factory=list)
    coefficients: list[Statement] = field(default_factory=list)
    effects: list[list[Statement]] = field(default_factory=list)
    """A paragraph for each group term and each smooth."""
    outcome: list[Statement] = field(default_factory=list)
    reported: list[Statement] = field(default_factory=list)
    """What the centred coefficients are with the predictors at zero."""
    reported_effects: list[list[Statement]] = field(default_factory=list)
    lists: dict[str, str] = field(default_factory=dict)
    """The name of each list of labels, by its text."""

    def name(self, *words: str) -> str:
        """A new name of these words, lengthened until no column or line has it."""
        name = "_".join(filter(None, words))
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def short_name(self, name: str, *words: str) -> str:
        """This name if it is free, and else one with these words too."""
        return self.name(name, *(words if name in self.taken else ()))

    def written(self) -> str:
        """The whole text."""
        paragraphs = [[f"# {note}" for note in dict.fromkeys(self.notes)]]
        paragraphs += [_aligned(each) for each in (self.coefficients, *self.effects)]
        paragraphs += [[line for each in self.outcome for line in _aligned([each])]]
        if reported := [_aligned(each) for each in (self.reported, *self.reported_effects) if each]:
            paragraphs += [[AT_ZERO, *reported[0]], *reported[1:]]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _aligned(statements: Sequence[Statement]) -> list[str]:
    """Lines of the last one's sign, under one another, and so are their comments."""
    alike = [each for each in statements if each.sign == statements[-1].sign]
    width = max((len(each.left) for each in alike), default=0)
    texts = [_wrapped(each, width * (each.sign == alike[0].sign)) for each in statements]
    pairs = list(zip(texts, statements, strict=True))
    end = max((len(text) for text, each in pairs if each.comment), default=0)
    return [f"{text:{end}}  # {each.comment}" if each.comment else text for text, each in pairs]


def _wrapped(statement: Statement, margin: int) -> str:
    """As few lines as will do, of about one length. Brackets let a statement go on."""
    head, link = f"{statement.left:{margin}} {statement.sign} ", statement.link
    pieces = [piece for run in statement.right for piece in run]
    line = head + (f"{link}({' '.join(pieces)})" if link else " ".join(pieces))
    if len(line) <= _WIDTH or len(pieces) == 1:
        return line
    indent = len(head + link) + 1

    def filled(run: Sequence[str], width: int) -> list[str]:
        lines = [run[0]]
        for piece in run[1:]:
            if indent + len(lines[-1]) + len(piece) < width:
                lines[-1] += f" {piece}"
            else:
                lines.append(piece)
        return lines

    widths = range(_WIDTH // 2, _WIDTH)
    best = (min((filled(run, width) for width in widths), key=len) for run in statement.right)
    return f"{head}{link}(" + f"\n{' ' * indent}".join(line for run in best for line in run) + ")"
