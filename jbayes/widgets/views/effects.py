"""Each predictor's average effect on an outcome, as `fit.effect` computes it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.errors import ModelError, listing
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import check_draws, thinned
from jbayes.prediction.effects import effect
from jbayes.prediction.predictors import Predictor, expected_value, named, predictors
from jbayes.widgets.charts.effects import effects_chart
from jbayes.widgets.charts.intervals import MASS, ORDER
from jbayes.widgets.controls.arguments import is_number
from jbayes.widgets.controls.form import Form, FormView
from jbayes.widgets.controls.picker import paged, with_page_note
from jbayes.widgets.controls.sources import Names, as_list
from jbayes.widgets.exploring.effect_rows import EffectRow, rows_of
from jbayes.widgets.exploring.effect_units import units_of
from jbayes.widgets.page import CHAINS, Control, Omission, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import ENDED, NothingToShow

PAGE_ROWS, MOST_CHIPS = 20, 40
MANY_LEVELS = 10
"""A factor with more rows than this comes after the other predictors."""
MOST_VALUES, LEAST_DRAWS = 10_000_000, 200
"""Draws times entries in one pass over the rows, and the draws that are used all the same."""
LIVE_DRAWS = 100
"""During a run. So few are one block, on the view's own thread, whose share of a core is capped."""
ALL_LABELS = "all together"


@dataclass(frozen=True)
class Found:
    """The (draw, row, label) effects of one predictor, in the outcome's own units."""

    draws: np.ndarray
    labels: list[str]
    notes: list[str]
    problems: list[str]


class Effects(FormView):
    title = "Effects"

    def __init__(
        self,
        fit: ViewedFit,
        var_names: Names = None,
        var: str | None = None,
        steps: Mapping[str, Any] | None = None,
        draws: int | None = None,
    ) -> None:
        super().__init__(fit)
        self.var, self.draws, graph = var, draws, fit.graph
        if not isinstance(steps, Mapping | None):
            raise ModelError("`steps` maps predictors to steps.", 'Write `steps={"age": 10}`.')
        self.names = list(dict.fromkeys(named(graph, x)[0].name for x in as_list(var_names)))
        self.steps = {named(graph, x)[0].name: _step(x, each) for x, each in (steps or {}).items()}
        self._predictors = cache(lambda name: {x.name: x for x in predictors(graph, name)})
        self._rows = cache(lambda x: rows_of(graph, x, self.steps.get(x.name)))

    def _quantities(self) -> list[str]:
        outcomes = [name for name, each in self.fit.graph.variables.items() if each.is_outcome]
        return [self.var] if self.var else outcomes[::-1]

    def applies(self) -> bool:
        every = (x for name in self._quantities() for x in predictors(self.fit.graph, name))
        try:
            return any(map(self._is_shown, every))
        except Exception:
            return True  # Its own page says what went wrong, and the other tabs are spared.

    def check(self) -> None:
        """Refuse arguments that do not suit the model. It needs no draws."""
        if not isinstance(self.var, str | None):
            raise ModelError("Effects are on one quantity.", 'Name it: `var="y"`.')
        if self.draws is not None:
            check_draws(self.draws)
        if not (self.var or self.names or self.steps):
            return
        known = {k: x for name in self._quantities() for k, x in self._predictors(name).items()}
        for name in (name for name in (*self.names, *self.steps) if name not in known):
            of = listing(f"`{each}`" for each in self._quantities())
            remedy = f"Those are {listing((f'`{x}`' for x in known), 12)}." if known else ""
            raise ModelError(f"`{name}` is not among the predictors of the mean of {of}.", remedy)
        for name, step in self.steps.items():
            if known[name].kind != "number" and is_number(step):
                remedy = f'Give the values to compare: `steps={{"{name}": (first, second)}}`.'
                raise ModelError(f"`{name}` has no slope.", remedy)

    def _is_shown(self, x: Predictor) -> bool:
        """Pooled groups and numbers of trials are, only if they are named."""
        if self.names:
            return x.name in self.names
        return x.name in self.steps or x.kind not in ("group", "argument")

    def static_page(self) -> Page:
        return with_page_note(self.page({}))

    def fill(self, form: Form) -> Page:
        offered = {
            name: shown
            for name in self._quantities()
            if (shown := list(filter(self._is_shown, self._predictors(name).values())))
        }
        if not offered:
            form.notes += map(_groups_note, self._groups(self._quantities()))
            raise NothingToShow("This model has no predictor whose effect can be shown.")
        name = form.choose("outcome", "Outcome", list(offered), clears=["page", "predictors"])
        form.not_drawn(len(offered), "outcomes", 1, f"is shown: `{name}`")
        wanted = self._page_of(form, offered[name])
        posterior = self._posterior(form, name)
        rows, found = list[EffectRow](), list[Found]()
        for x, group in itertools.groupby(wanted, attrgetter("predictor")):
            own = tuple(group)
            try:
                found.append(_effects(posterior, name, own))
            except ModelError as error:
                remedy = error.remedy.replace("`values=(low, high)`", _STEPS.format(x))
                form.notes.append(Omission(f"`{x}` is left out. {error.cause} {remedy}"))
            else:
                rows += own
        form.notes += dict.fromkeys(note for each in found for note in each.notes)
        form.problems += dict.fromkeys(text for each in found for text in each.problems)
        form.notes += [] if self.names else map(_groups_note, self._groups([name]))
        return self._drawn(form, name, rows, found) if rows else Page()

    def _groups(self, names: Sequence[str]) -> Iterator[str]:
        every = {x.name: x for name in names for x in self._predictors(name).values()}
        return (name for name, x in every.items() if x.kind == "group" and not self._is_shown(x))

    def _page_of(self, form: Form, shown: list[Predictor]) -> list[EffectRow]:
        """The rows that the controls ask for."""
        shown = sorted(shown, key=lambda x: self.names.index(x.name)) if self.names else shown
        if 1 < len(shown) <= MOST_CHIPS:
            options = [x.name for x in shown]
            chosen = form(Control("chips", "predictors", "", [], options, clears=["page"]))
            shown = [x for x in shown if x.name in chosen] or shown
        every = list(map(self._rows, shown))
        every.sort(key=lambda own: not self.names and len(own) > MANY_LEVELS)
        rows = list(itertools.chain(*every))
        start, pagers = paged(len(rows), PAGE_ROWS, form.request)
        form.controls += pagers
        return rows[start : start + PAGE_ROWS]

    def _posterior(self, form: Form, name: str) -> Posterior:
        """As many of the draws as can be afforded. It is kept for as long as they are."""
        ended, whole = self.fit.snapshot.status in ENDED, self.posterior()
        affordable = max(MOST_VALUES // expected_value(whole.graph, name).size, LEAST_DRAWS)
        count, total = (self.draws or affordable) if ended else LIVE_DRAWS, math.prod(whole.shape)
        if count >= total:
            return whole
        form.not_drawn(total, "draws", count, "evenly spaced ones are used")
        if (key := ("thinned", count)) not in whole.computed:
            whole.computed[key] = thinned(whole, count)
        return whole.computed[key]

    def _drawn(self, form: Form, name: str, rows: list[EffectRow], found: list[Found]) -> Page:
        units, labels = units_of(self.fit.graph, name), found[0].labels
        draws = np.concatenate([each.draws for each in found], axis=1)
        draws = draws * units.factor * np.array([row.step for row in rows])[:, None]
        draws[~np.isfinite(draws)] = np.nan
        together = [ALL_LABELS] if units.outcome and len(labels) <= len(CHAINS) else []
        label = form.choose("label", name, [*together, *labels])
        if label in labels:
            if not together:
                form.not_drawn(len(labels), f"labels of `{name}`", 1, "is shown")
            draws, labels = draws[..., [labels.index(label)]], [label]
        by_mean = form(ORDER, clears=[]) == "by mean"
        mass = form(MASS) if len(draws) > 1 else MASS.value
        chart = effects_chart(draws, rows, labels, units, mass, by_mean)
        note = "Each row changes one predictor in all the fitted rows, and averages the result."
        if any(row.values is None for row in rows):
            note += " “Per” marks the average slope times that step."
        if len(labels) > 1 and len(draws) > 1:
            form.notes.append(Omission(f"Dots are means, and lines are 50% and {mass:g}% HDIs."))
        return Page([chart], notes=[note])


_STEPS = '`plot_effects(steps={{"{}": (low, high)}})`'


def _groups_note(name: str) -> str:
    return f'The groups of `{name}` are not compared here, unless named: `plot_effects("{name}")`.'


def _step(name: str, given: Any) -> float | tuple[Any, ...]:
    if is_number(given) and given:
        return float(given)
    if pd.api.types.is_list_like(given) and np.ndim(given) == 1 and len(given) > 1:
        return tuple(given)
    remedy = "Give a number other than 0 for the slope, or values to compare with the first."
    raise ModelError(f"{given!r:.60} is no step of `{name}`.", remedy)


def _effects(posterior: Posterior, name: str, rows: tuple[EffectRow, ...]) -> Found:
    """Some rows of one predictor. They are computed once for these draws."""
    if (key := ("effects", name, rows)) not in posterior.computed:
        pairs, problems = [row.values for row in rows if row.values], list[str]()
        values = [pairs[0][0], *(value for _, value in pairs)] if pairs else None
        array = effect(posterior, rows[0].predictor, values, var=name, warn=problems.append)
        inner = (as_text(array.get_index(dim)) for dim in array.dims[2 + (len(rows) > 1) :])
        labels = list(map(", ".join, itertools.product(*inner)))
        # The first of its notes says what the chart says too.
        notes = [each for each in array.notes.splitlines()[1:] if each not in problems]
        notes = [f"`{rows[0].predictor}`: {each}" for each in notes]
        draws = array.values.reshape(-1, len(rows), len(labels))
        posterior.computed[key] = Found(draws, labels, notes, problems)
    return posterior.computed[key]
