"""A view turns a fit and the state of its controls into a page. It needs no browser."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from jbayes.snapshot import Draws
from jbayes.widgets.page import Page

if TYPE_CHECKING:
    from jbayes.fit import Fit
    from jbayes.posterior.draws import Posterior

Request = Mapping[str, Any]
SETTLED = ("done", "stopped", "failed")


class NothingToShow(Exception):
    """Raised by a view, with a plain sentence on why there is no picture."""


class View:
    """A tab of the dashboard, or a widget of its own.

    Making one must cost nothing. Its pages are computed on one background thread: when it comes
    into sight, when a control changes, and now and then while the run goes on.
    """

    title: ClassVar[str]
    script: ClassVar[str] = ""
    """The module js/views/<script>.js, whose `draw(page, state)` finishes pages in the browser."""
    eager: ClassVar[bool] = False
    """Whether to send its page unasked when the run ends, for a kernel that is busy by then."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.refresh: Callable[[], None] = lambda: None
        """Call it, from any thread, to have the latest request answered again."""

    def applies(self) -> bool:
        """Whether the dashboard of this fit should have the tab."""
        return True

    def page(self, request: Request) -> Page:
        """The page for the controls that the user has set. An empty request gives the default."""
        raise NotImplementedError

    def still(self) -> Page:
        """The page that is saved in the notebook, where no script runs."""
        return self.page({})

    def close(self) -> None:
        """Release whatever the view started. It may be asked for pages again afterwards."""

    def posterior(self) -> Posterior:
        """The draws so far."""
        posterior = self.fit.posterior_so_far()
        if posterior is None:
            raise NothingToShow(why_no_draws(self.fit.status))
        return posterior

    def thinned(self, draws: Draws, stride: int) -> Posterior:
        """The posterior of one draw in `stride`."""
        from jbayes.posterior.draws import Posterior

        fewer = Draws(draws.x[:, ::stride], draws.z[:, ::stride], draws.centring)
        return Posterior(self.fit.compiled, fewer, self.fit.seed)


def why_no_draws(status: str) -> str:
    return {
        "stopped": "The run was stopped before its first draw.",
        "failed": "The run failed before its first draw.",
    }.get(status, "Waiting for the first draws…")
