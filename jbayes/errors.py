"""The one error that a mistake in a model or its data raises, and how it is worded."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Span:
    """A stretch of one line of the model. Lines count from 1, columns from 0."""

    line: int
    start: int
    end: int
    text: str

    def render(self) -> str:
        """The line with a caret under the stretch. A very long line is cut around it."""
        left = max(0, self.start - 60) if len(self.text) > 160 else 0
        margin = f"  line {self.line}:  "
        shown = self.text[left : left + 160].replace("\t", " ")
        width = max(1, min(self.end, left + 160) - self.start)
        return f"{margin}{shown}\n{' ' * (len(margin) + self.start - left)}{'^' * width}"


class ModelError(Exception):
    """A mistake in a model or its data: where it is, its cause and its remedy."""

    def __init__(self, cause: str, remedy: str = "", span: Span | None = None) -> None:
        super().__init__(cause, remedy, span)
        self.cause, self.remedy, self.span = cause, remedy, span

    def __str__(self) -> str:
        parts = [self.cause, self.span.render() if self.span else "", self.remedy]
        return "\n".join(part for part in parts if part)

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"\x1b[1;31mModelError:\x1b[0m {self}"]


@contextmanager
def pointing_at(span: Span) -> Iterator[None]:
    """Errors raised inside point at this stretch of the model."""
    try:
        yield
    except ModelError as error:
        raise ModelError(error.cause, error.remedy, span) from None


def nearest(name: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known name most like `name`, ignoring case and stray spaces, if any is close."""
    folded = {other.strip().casefold(): other for other in known if other != name}
    close = difflib.get_close_matches(name.strip().casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A remedy that suggests the nearest known name, or `otherwise` if none is near."""
    close = nearest(name, known)
    return otherwise if close is None else f"Did you mean `{close}`?"


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items in words: "3, 7, 9 and 12 more"."""
    every = list(items)
    words = [str(item) for item in every[:most]]
    if len(every) > most:
        words.append(f"{len(every) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def as_html(message: str) -> str:
    """A message as HTML, with what stands between backticks set as code."""
    pieces = enumerate(escape(message, quote=False).split("`"))
    return "".join(f"<code>{piece}</code>" if n % 2 else piece for n, piece in pieces)
