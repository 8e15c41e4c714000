"""The record of which lines impute which columns' missing values."""

from __future__ import annotations

from dataclasses import dataclass, field

from jbayes.language.missing.identity import Part


@dataclass(frozen=True)
class Imputers:
    """Which lines impute which columns. A graph for other data keeps to the fitted one's."""

    lines: dict[str, list[str]] = field(default_factory=dict)
    """For a column with no `~` line of its own, the lines that impute gaps of it."""
    recurrent: frozenset[str] = frozenset()
    """The lines that read their own past."""
    columns: dict[Part, int] = field(default_factory=dict)
    """Equal numbers mark the names of one column."""

    def copy(self) -> Imputers:
        return Imputers(dict(self.lines), self.recurrent, dict(self.columns))
