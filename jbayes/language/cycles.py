"""The stack of lines that are being built, on which a cycle shows as a repeated step."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from jbayes.errors import ModelError, Span
from jbayes.language.syntax import Statement

Stage = Literal["value", "axes", "raw", "provisional"]
"""What is being built of a line: its node, its declared axes, its node from the columns as they
were given, or its node with blanks for the lines of its cycle, which shows its axes and labels."""

POTENTIAL = "+="
"""The name of a step for a `target +=` line, which has none of its own."""


class Step(NamedTuple):
    """One line on the stack."""

    name: str
    stage: Stage = "value"


class CycleError(ModelError):
    """A line depends on itself. The cycle begins at `start` on the stack."""

    def __init__(self, cause: str, remedy: str, span: Span | None, start: int = 0) -> None:
        super().__init__(cause, remedy, span)
        self.start = start


@contextmanager
def entering(path: list[Step], line: Statement, stage: Stage) -> Iterator[None]:
    """Keeps a line on the stack for a while, and refuses one that is there already."""
    step = Step(POTENTIAL if line.kind == "+=" else line.name, stage)
    if step in path:
        start = path.index(step)
        cycle = " → ".join(f"`{each.name}`" for each in [*path[start:], step])
        raise CycleError(
            f"`{line.name}` depends on itself: {cycle}.",
            "Give the new quantity a new name. A series may read its own earlier values with `lag`,"
            " as in `y ~ Normal(rho * lag(y), s)` or `total = x + lag(total, init=0)`.",
            line.span,
            start,
        )
    path.append(step)
    try:
        yield
    finally:
        path.pop()
