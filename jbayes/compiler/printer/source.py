"""The program as it is written: its lines, its names and its data."""

from __future__ import annotations

import contextlib
import keyword
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jbayes.compiler.printer.layout import reserved
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axes, Axis

COMPARISON, OR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(8)
"""Python's precedences, from the loosest."""
Kind = Literal["float", "int", "bool"]
_LONGEST_NAME = 32


@dataclass(frozen=True)
class Code:
    """An expression."""

    text: str
    precedence: int = ATOM
    kind: Kind = "float"

    def __str__(self) -> str:
        return self.text

    def within(self, precedence: int) -> str:
        """As an operand that must bind at least so tightly."""
        return self.text if self.precedence >= precedence else f"({self.text})"

    def as_kind(self, kind: Kind) -> Code:
        if kind == self.kind:
            return self
        if kind == "bool":
            return Code(f"{self.within(OR)} != 0", COMPARISON, kind)
        if re.fullmatch(r"-?\d+", self.text):
            return Code(self.text + ".0" * (kind == "float"), self.precedence, kind)
        return Code(f"jnp.asarray({self}, {kind})", ATOM, kind)

    @property
    def number(self) -> Code:
        """With 0 and 1 for false and true."""
        return self.as_kind("int") if self.kind == "bool" else self


def literal(value: float) -> Code:
    """A number, as short as it can be written exactly."""
    whole = float(value).is_integer() and abs(value) < 1e6
    text = str(int(value)) if whole else repr(float(value))
    text = text if np.isfinite(value) else re.sub("(inf|nan)", r"np.\1", text)
    return Code(text, UNARY if text.startswith("-") else ATOM, "int" if whole else "float")


def quoted(text: str) -> str:
    """A string literal."""
    return repr(text) if '"' in text or "'" in text else f'"{repr(text)[1:-1]}"'


def unprintable(what: str, span: Span) -> ModelError:
    """The error for a part of a model that has no NumPyro program."""
    cause = f"This model cannot be printed for NumPyro, which has nothing for {what}."
    return ModelError(cause, "Fit it by any other method, which does not need the program.", span)


class Names:
    """Gives each name out once."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)

    def fresh(self, wish: str) -> str:
        name, number = wish, 1
        while name in self.taken:
            number += 1
            name = f"{wish}_{number}"
        self.taken.add(name)
        return name


class Source:
    """The body of `model`, and its arguments."""

    def __init__(self, variables: Iterable[str]) -> None:
        self.lines: list[str] = []
        self.data: dict[str, Any] = {}
        self._names = Names(reserved() | set(keyword.kwlist) | {"__debug__"})
        self.sites = Names(variables := list(variables))
        plain_first = sorted(variables, key=lambda name: not name.isidentifier())
        self.variables = {name: self.name(name) for name in plain_first}
        """The Python name of each of the model's."""
        self.depth = 1
        self._arguments: dict[Any, Code] = {}
        self._plates: dict[Any, str] = {}
        self._last_block: tuple[str, int] = "", 0

    def name(self, wish: str) -> str:
        """A new Python name that is like some text."""
        wish = unicodedata.normalize("NFKC", wish)
        if not wish.isidentifier():
            letters = "".join(c if f"_{c}".isidentifier() else " " for c in wish)
            wish = "_".join(letters.split())[:_LONGEST_NAME] or "value"
            wish = wish if wish.isidentifier() else f"x_{wish}"
        clashes = keyword.iskeyword(wish) or wish in reserved()
        return self._names.fresh(wish + "_" * clashes)

    def add(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def assign(self, name: str, code: Code) -> Code:
        self.add(f"{name} = {code}")
        return Code(name, ATOM, code.kind)

    def add_within(self, managers: list[str], line: str) -> None:
        """Adds a line under a `with`, which it shares with the line before if it can."""
        head = f"with {', '.join(managers)}:"
        if managers and self._last_block != (head, len(self.lines)):
            self.add(head)
        self.add("    " * bool(managers) + line)
        self._last_block = head, len(self.lines)

    @contextlib.contextmanager
    def function(self, name: str, parameters: Iterable[str]) -> Iterator[None]:
        self.lines += [""] * bool(self.lines and self.lines[-1])
        self.add(f"def {name}({', '.join(parameters)}):")
        self.depth += 1
        yield
        self.depth -= 1
        self.lines.append("")

    def array(self, wish: str, value: Any, kind: Kind = "float", name: str = "") -> Code:
        """An argument, under `name` if that is given. The same values keep the same name."""
        value = np.array(value, dtype=kind)
        key = name or wish, value.shape, value.astype(float).tobytes()
        if key not in self._arguments:
            self._arguments[key] = Code(name := name or self.name(wish), ATOM, kind)
            self.data[name] = value if value.ndim else value.item()
        return self._arguments[key]

    def thing(self, wish: str, value: Any) -> Code:
        """An argument that is passed as it is, such as a function."""
        if (key := (wish, id(value))) not in self._arguments:
            self._arguments[key] = Code(name := self.name(wish))
            self.data[name] = value
        return self._arguments[key]

    def size(self, axis: Axis) -> str:
        if axis.kind == "positions":
            return str(axis.size)
        return self.array(f"n_{_axis_name(axis)}", axis.size, "int").text

    def shape(self, axes: Axes) -> str:
        return f"({', '.join(map(self.size, axes))}{',' * (len(axes) == 1)})"

    def plates(self, axes: Axes, owner: str) -> list[str]:
        found = []
        for dim, axis in enumerate(axes, -len(axes)):
            wish = f"{owner}_dim" if axis.kind == "positions" else _axis_name(axis)
            if (key := (wish, axis.size, dim)) not in self._plates:
                self._plates[key] = quoted(self.sites.fresh(wish))
            place = f", dim={dim}" * (len(axes) > 1)
            found.append(f"numpyro.plate({self._plates[key]}, {self.size(axis)}{place})")
        return found


def _axis_name(axis: Axis) -> str:
    return "rows" if axis.kind == "rows" else str(axis.name)
