"""What a `Fit` has in common with `SavedDraws`, which is a fit without its model."""

from __future__ import annotations

import copy
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Self

from jbayes.options import Options
from jbayes.runtime.shell import name_in_notebook
from jbayes.snapshot import Snapshot, Status

Names = str | Iterable[str] | None


class BaseFit(ABC):
    """A named run with its options, which a notebook can list and a `%%model` cell can replace."""

    cell_line = ""
    """The first line of the cell that made it, if one did, with its line break."""

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.options = options
        """The options in force, with the seed that was drawn if none was given."""
        self._previous: _Predecessor | None = None

    @property
    @abstractmethod
    def snapshot(self) -> Snapshot:
        """The state of the run at this moment."""

    @abstractmethod
    def stop(self) -> Self:
        """Stop the run. The draws so far are kept."""

    @abstractmethod
    def _ipython_key_completions_(self) -> list[str]:
        """The names of the variables."""

    @property
    def status(self) -> Status:
        """One of "queued", "compiling", "running", "done", "stopped" and "failed"."""
        return self.snapshot.status

    @property
    def seed(self) -> int:
        """The seed that repeats these draws."""
        assert self.options.seed is not None
        return self.options.seed

    @property
    def previous(self) -> BaseFit | None:
        """The last fit with results that this one replaced, or that it was refitted from."""
        return self._previous.fit if self._previous else None

    @property
    def _notebook_name(self) -> str:
        return name_in_notebook(self, self.name)

    def _replacing(self, earlier: BaseFit) -> Self:
        """Make `earlier` the previous fit, unless it has no results and the one before it has."""
        before = earlier._previous
        if before and earlier._ended_empty() and not before.fit._ended_empty():
            self._previous = before
        else:
            self._previous = _Predecessor(earlier)
        return self

    def _ended_empty(self) -> bool:
        """Whether the run has ended with no results."""
        return self.snapshot.draws is None and not self.snapshot.active

    def __contains__(self, name: object) -> bool:
        return name in self._ipython_key_completions_()

    def __repr__(self) -> str:
        draws = self.snapshot.draws
        size = "no draws" if draws is None else "{} × {:,} draws".format(*draws.x.shape[:2])
        return f"<Fit {self.name}: {self.options.method}, {self.status}, {size}, seed {self.seed}>"


class _Predecessor:
    """Keeps a fit alive, but not the fit before it, so that a chain of edits holds just two."""

    def __init__(self, fit: BaseFit) -> None:
        self._original, self._copy = weakref.ref(fit), copy.copy(fit)
        self._copy._previous = None

    @property
    def fit(self) -> BaseFit:
        """The very object while the user still has it, and after that an equal one."""
        return self._original() or self._copy
