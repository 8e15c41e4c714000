"""The dashboard: which tabs it has, and what of it is saved in the notebook."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from IPython.display import display

from jbayes.widgets.live.panel import Panel
from jbayes.widgets.page import Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.render.static import run_state, static_result
from jbayes.widgets.view import BaseView, page_or_message
from jbayes.widgets.views.effects import Effects
from jbayes.widgets.views.explore import Explore
from jbayes.widgets.views.forest import Forest
from jbayes.widgets.views.kruschke import Kruschke
from jbayes.widgets.views.objective import Objective
from jbayes.widgets.views.pair import Pairs
from jbayes.widgets.views.ppc import Checks
from jbayes.widgets.views.priors import Priors
from jbayes.widgets.views.process import Clusters
from jbayes.widgets.views.rank import Ranks
from jbayes.widgets.views.text import Diagnosis, Equations, Summary
from jbayes.widgets.views.trace import Traces

# The first that applies is shown during the run, and the next eager one when it is done.
TABS: tuple[Callable[[ViewedFit], BaseView], ...] = (
    Traces,
    Objective,
    Kruschke,
    Summary,
    Effects,
    Checks,
    Explore,
    Priors,
    Forest,
    Clusters,
    Pairs,
    Ranks,
    Diagnosis,
    Equations,
)
SAVED_ROWS = 10


def show(fit: ViewedFit, headless: bool) -> Panel | None:
    """Display the live dashboard, or with nobody watching just the static result."""
    heading = f"{fit.name} · {fit.options.traits.title or fit.options.method.upper()}"
    if headless:
        for data, metadata in static_result(page_or_message(partial(result, fit)), fit, heading):
            display(data, metadata=metadata, raw=True)
        return None
    panel = Panel(tabs(fit), fit, heading, partial(result, fit))
    display(panel)
    return panel


def tabs(fit: ViewedFit) -> list[BaseView]:
    return [view for view in (tab(fit) for tab in TABS) if view.applies()]


def result(fit: ViewedFit) -> Page:
    """The posteriors, the summary and the diagnosis on one page."""
    plots = Kruschke(fit)
    page = page_or_message(partial(plots.page, {})) if plots.applies() else Page()
    summary = page_or_message(Summary(fit, size=SAVED_ROWS).static_page)
    diagnosis = Diagnosis(fit).static_page()
    found = [*page.problems, *summary.problems, *diagnosis.problems]
    problems = [each for each in found if each != run_state(fit)]  # That heads the result.
    notes = list(dict.fromkeys([*page.notes, *summary.notes, *diagnosis.notes]))
    return replace(page, table=summary.table, problems=problems, notes=notes)
