"""A slider for each constant in a prior. A drag refits a copy of the model."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.graph.centred import usual_names
from jbayes.graph.model import PriorConstant
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection, default_variables, entries, selections
from jbayes.prediction import Simulation, prior_predictive
from jbayes.snapshot import Snapshot
from jbayes.widgets.charts.overlay import overlay, prior_charts
from jbayes.widgets.controls.form import Form, FormView
from jbayes.widgets.controls.sources import Names, as_list, asked_for
from jbayes.widgets.estimates import quantiles
from jbayes.widgets.exploring import sensitivity
from jbayes.widgets.exploring.refit import Refit
from jbayes.widgets.page import Chart, Control, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import ENDED, NothingToShow, Request, why_no_draws

PRIOR_DRAWS = 500
MOST_PRIOR_VALUES = 1_000_000
"""Draws times entries of a parameter, which are simulated at each drag."""
MOST_CARDS = 8
RESET = Control("button", "reset", "Reset", clears=["prior:"])


class Priors(FormView):
    title = "Priors"

    def __init__(self, fit: ViewedFit, var_names: Names = None) -> None:
        super().__init__(fit)
        self.names = None if var_names is None else as_list(var_names)
        asked_for(fit.graph, self.names)
        self._open()

    def close(self) -> None:
        self.refit.close()
        self._open()

    def _open(self) -> None:
        self.refit = Refit(self.fit, lambda: self.refresh())
        self._prior = lru_cache(2)(partial(_prior, self.fit.seed))
        self._sliders = lru_cache(1)(self._make_sliders)

    def static_page(self) -> Page:
        # Asked of this view, the default page would stop the refit that the user is watching.
        return Priors(self.fit, self.names).page({})

    def final_page(self, request: Request) -> Page:
        page = self.page(request)
        return self.page(request) if self.refit.wait() else page

    def fill(self, form: Form) -> Page:
        refit, sliders = self.refit, self._sliders()
        if not sliders:
            raise NothingToShow("No prior in this model has a number in it to drag.")
        values = {constant: form(slider) for constant, slider in sliders.items()}
        source = sensitivity.edited(self.fit.graph.source, values)
        changed = source != self.fit.graph.source
        form(RESET, group=form.controls[0].group, disabled=not changed)
        fit = refit.of(source)
        simulation, charts, notes = self._prior(fit.graph)
        layout: Any = "mosaic" if charts else "cards"
        # The status is read first, so that a page never calls unfinished draws final.
        snapshot, after = fit.snapshot, fit.posterior_so_far() if changed else None
        before = self.fit.posterior_so_far()
        edited = {
            constant.variable for constant, value in values.items() if value != constant.value
        }
        if before is not None:
            parts = self._shown(form, before, edited)
            charts = [*charts, *(overlay(part, simulation, before, after) for part in parts)]
        text, problems = _progress(fit, snapshot) if changed else (_HOW_TO_USE, [])
        form.notes.append(text)
        if before is None:
            form.notes.append(why_no_draws(self.fit.snapshot.status))
        code = self.fit.cell_line + source.strip("\n")
        return Page(charts, None, problems, notes, code, layout=layout)

    def _make_sliders(self) -> dict[PriorConstant, Control]:
        graph, sliders = self.fit.graph, {}
        for place, constant in enumerate(graph.prior_constants):
            stops = sensitivity.alternatives(graph, constant, self._spread(constant)).tolist()
            siblings = [c for c in graph.prior_constants if _named(c) == _named(constant)]
            label = constant.argument
            if len(siblings) > 1:
                label += f" ({siblings.index(constant) + 1})"
            ends = {"low": stops[0], "high": stops[-1], "stops": stops, "group": constant.variable}
            sliders[constant] = Control("slider", f"prior:{place}", label, constant.value, **ends)
        return sliders

    def _spread(self, constant: PriorConstant) -> float:
        """About one standard deviation of the prior that holds the constant."""
        try:
            free = self.fit.graph.free_part(constant.variable)
            name = free.name if free else constant.variable
            draws = self._prior(self.fit.graph)[0].values(name, [0]).ravel()
            low, high = quantiles(draws, np.array([0.16, 0.84]))
            spread = float(f"{(high - low) / 2:.0e}")
        except ModelError:
            spread = 0.0
        return spread if 0 < spread < np.inf else abs(constant.value) or 1.0

    def _shown(self, form: Form, posterior: Posterior, edited: set[str]) -> list[Selection]:
        """Single entries: those asked for, or the model's scalars and some of each short vector."""
        asked = asked_for(posterior.graph, self.names)
        parts = [each.varying(posterior.graph) for each in asked or selections(posterior)]
        total = sum(len(each.flat) for each in parts)
        if asked is None:
            own = {constant.variable for constant in self.fit.graph.prior_constants}
            usual = usual_names(posterior.graph)
            own, edited = ({usual.get(name, name) for name in names} for names in (own, edited))
            parts = [
                entries(variable).varying(posterior.graph)
                for variable in default_variables(posterior)
                if variable.name not in posterior.graph.label_dependent
                and (variable.name in own or not variable.axes)
            ] or parts
        ranked = [
            (turn, part.name not in edited, place)
            for place, part in enumerate(parts)
            for turn in range(min(len(part.flat), MOST_CARDS))
        ]
        kept = sorted((place, turn) for turn, _, place in sorted(ranked)[:MOST_CARDS])
        form.not_drawn(total, "posteriors", len(kept), "are drawn")
        return [replace(parts[place], flat=parts[place].flat[[turn]]) for place, turn in kept]


_HOW_TO_USE = (
    "Drag a slider to refit a copy of the model. The fit itself does not change."
    " `priors(var_names)` chooses the posteriors."
)


def _named(constant: PriorConstant) -> tuple[str, str]:
    return constant.variable, constant.argument


def _prior(seed: int, graph: Graph) -> tuple[Simulation, list[Chart], list[str]]:
    """Draws from the prior, the charts of what they predict, and notes on those."""
    widest = max(each.size for each in graph.randoms if each.data is None)
    parameters = prior_predictive(graph, int(np.clip(MOST_PRIOR_VALUES // widest, 100, 4000)), seed)
    simulate = partial(prior_predictive, graph, PRIOR_DRAWS, seed, None)
    try:
        return parameters, *prior_charts(graph, simulate)
    except ModelError as error:
        return parameters, [], [f"There is no prior predictive. {error.cause}"]


def _progress(fit: ViewedFit, snapshot: Snapshot) -> tuple[str, list[str]]:
    """How the refit stands, and what is wrong with it."""
    if snapshot.status not in ENDED:
        return "Refitting…", []
    if snapshot.error:
        return "The refit failed.", [str(snapshot.error)]
    problems = [text for text in fit.diagnose_so_far() if text not in fit.graph.remarks]
    why = "To keep these priors" + ", or before following the advice above" * bool(problems)
    text = f"Refitted in {snapshot.seconds:.2f} s. {why}, copy the text below and run it."
    return text, [f"In the refit: {problem}" for problem in problems]
