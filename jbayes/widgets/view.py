"""A view turns a fit and the state of its controls into a page. It needs no browser."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from jbayes.errors import ModelError
from jbayes.posterior.draws import Posterior
from jbayes.widgets.page import Page
from jbayes.widgets.protocol import ViewedFit

Request = Mapping[str, Any]
"""The values of the controls that the user has set, by their keys."""
ENDED = ("done", "stopped", "failed")


class NothingToShow(Exception):
    """Raised by a view, with a plain sentence on why there is no picture."""


class BaseView:
    """A source of pages: a tab of the dashboard, or a widget of its own.

    Making one must cost nothing. Its pages are computed on one background thread: when it comes
    into sight, when a control changes, and now and then while the run goes on.
    """

    title: ClassVar[str]
    script: ClassVar[str] = ""
    """The module js/views/<script>.js, whose `draw(page, state)` finishes pages in the browser."""
    eager: ClassVar[bool] = False
    """Whether to send its page unasked when the run ends, for a kernel that is busy by then."""

    def __init__(self) -> None:
        self.refresh: Callable[[], None] = lambda: None
        """Call it, from any thread, to have the latest request answered again."""

    def applies(self) -> bool:
        """Whether a dashboard should have the tab."""
        return True

    def page(self, request: Request) -> Page:
        """The page for the controls that the user has set. An empty request gives the default."""
        raise NotImplementedError

    def static_page(self) -> Page:
        """The page that is saved in the notebook, where no script runs."""
        return self.page({})

    def final_page(self, request: Request) -> Page:
        """The page once all that the request starts has ended. The user's thread asks for it."""
        return self.page(request)

    def close(self) -> None:
        """Release whatever the view started. It may be asked for pages again afterwards."""


class View(BaseView):
    """A view of a fit."""

    def __init__(self, fit: ViewedFit) -> None:
        super().__init__()
        self.fit = fit

    def posterior(self) -> Posterior:
        """The draws so far."""
        return draws_so_far(self.fit)


def draws_so_far(fit: ViewedFit) -> Posterior:
    if (posterior := fit.posterior_so_far()) is None:
        raise NothingToShow(why_no_draws(fit.snapshot.status))
    return posterior


def page_or_message(make: Callable[[], Page]) -> Page:
    """The page, or one that says why there is none."""
    try:
        return make()
    except NothingToShow as reason:
        return Page(notes=[str(reason)])
    except ModelError as error:
        return Page(problems=[f"{error.cause} {error.remedy}"])
    except Exception as error:
        logging.getLogger(__name__).debug("A view failed.", exc_info=True)
        return Page(problems=[f"This view failed. {type(error).__name__}: {error}"])


def why_no_draws(status: str) -> str:
    return {
        "stopped": "The run was stopped before its first draw.",
        "failed": "The run failed with no result.",
    }.get(status, "Waiting for the first draws…")
