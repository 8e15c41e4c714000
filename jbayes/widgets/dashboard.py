"""The dashboard: which tabs it has, and what of it is saved in the notebook."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from IPython.display import display

from jbayes.widgets.live.feed import attempt
from jbayes.widgets.live.panel import Panel
from jbayes.widgets.page import Page
from jbayes.widgets.render.still import bundle
from jbayes.widgets.view import View
from jbayes.widgets.views.explore import Explore
from jbayes.widgets.views.forest import Forest
from jbayes.widgets.views.kruschke import Kruschke
from jbayes.widgets.views.objective import Objective
from jbayes.widgets.views.pair import Pairs
from jbayes.widgets.views.ppc import Checks
from jbayes.widgets.views.priors import Priors
from jbayes.widgets.views.process import Measure
from jbayes.widgets.views.rank import Ranks
from jbayes.widgets.views.trace import Traces
from jbayes.widgets.views.words import Diagnosis, Equations, Summary

if TYPE_CHECKING:
    from jbayes.fit import Fit

# The first that applies is shown during the run, and the next eager one when it is done.
TABS: tuple[type[View], ...] = (
    Traces,
    Objective,
    Kruschke,
    Summary,
    Checks,
    Explore,
    Priors,
    Forest,
    Measure,
    Pairs,
    Ranks,
    Diagnosis,
    Equations,
)


def show(fit: Fit, headless: bool) -> Panel | None:
    """Display the live dashboard, or with nobody watching just the static result."""
    heading = f"{fit.name} · {fit.options.method.upper()}"
    if headless:
        display(bundle(attempt(partial(result, fit)), fit, heading), raw=True)
        return None
    panel = Panel(tabs(fit), fit, heading, partial(result, fit))
    display(panel)
    return panel


def tabs(fit: Fit) -> list[View]:
    return [view for view in (tab(fit) for tab in TABS) if view.applies()]


def result(fit: Fit) -> Page:
    """The posteriors, the summary and the diagnosis on one page."""
    plots = Kruschke(fit)
    page = attempt(partial(plots.page, {})) if plots.applies() else Page()
    summary, diagnosis = attempt(Summary(fit, size=10).still), Diagnosis(fit).still()
    problems = [*page.problems, *summary.problems, *diagnosis.problems]
    notes = list(dict.fromkeys([*page.notes, *summary.notes, *diagnosis.notes]))
    return replace(page, table=summary.table, problems=problems, notes=notes)
