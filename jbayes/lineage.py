"""Which fit is another's `previous`, and how it is held."""

from __future__ import annotations

import copy
import weakref
from typing import TYPE_CHECKING

from jbayes.runtime.waiting import active

if TYPE_CHECKING:
    from jbayes.fit import Fit


class Predecessor:
    """Keeps a fit alive, but not the fit before it, so that a chain of edits holds just two."""

    def __init__(self, fit: Fit) -> None:
        self._original, self._stand_in = weakref.ref(fit), copy.copy(fit)
        self._stand_in._previous = None

    @property
    def fit(self) -> Fit:
        """The very object while the user still has it, and after that an equal one."""
        return self._original() or self._stand_in


def predecessor(replaced: Fit) -> Predecessor:
    """The replaced fit, unless it came to nothing and the one before it did not."""
    before = replaced._previous
    if before and _came_to_nothing(replaced) and not _came_to_nothing(before.fit):
        return before
    return Predecessor(replaced)


def _came_to_nothing(fit: Fit) -> bool:
    if fit.status == "failed":
        return not fit.run.began_with_draws
    return fit.snapshot.draws is None and not active(fit.snapshot)
