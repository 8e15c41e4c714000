"""The views that are text: the summary, the diagnosis and the model."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from jbayes.assessment.diagnose import LEAST_ESS, MOST_RHAT
from jbayes.assessment.summary import rows
from jbayes.errors import ModelError, listing
from jbayes.methods import METHODS
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection
from jbayes.widgets.controls.picker import PickerView
from jbayes.widgets.formatting import WHOLE, format_number
from jbayes.widgets.page import Page, Table
from jbayes.widgets.view import ENDED, Request, View

HEADS = {
    "hdi_2.5%": "95% HDI from",
    "hdi_97.5%": "to",
    "mcse_mean": "MCSE",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "r_hat": "R-hat",
    "most_probable": "most probable",
}


class Summary(PickerView):
    title = "Summary"
    eager = True
    default_size = 15
    lists_constants = True

    def page(self, request: Request) -> Page:
        posterior = self.posterior()
        picked = self.pick(posterior, request)
        found = bool(self.fit.snapshot.figures.get("converged"))
        table = summary_table(posterior, picked.parts, self.fit.options.method, found)
        notes, exempt = list(picked.notes), posterior.graph.label_dependent
        names = dict.fromkeys(f"`{part.name}`" for part in picked.parts if part.name in exempt)
        if names and self.fit.options.traits.chains:
            notes.append(
                f"R-hat and ESS are not judged for {listing(names)}, since each chain numbers the"
                " components of a Dirichlet process in its own way."
            )
        return Page(table=table, notes=notes, controls=picked.controls)


def summary_table(
    posterior: Posterior, parts: list[Selection], method: str, found: bool = False
) -> Table | None:
    """These entries' rows of the summary, with the figures that fall short flagged.

    A search for the mode has its point headed as the mode only once it has `found` that.
    """
    if not parts:
        return None
    records = pd.concat([rows(posterior, part, method) for part in parts])
    exempt = posterior.graph.label_dependent
    owners = [part for part in parts for _ in part.flat]
    cells, flagged = [], []
    for row, (name, record) in enumerate(records.iterrows()):
        cells.append([str(name), *(_cell(key, record) for key in records.columns)])
        for column, key in enumerate(records.columns, 1) if owners[row].name not in exempt else ():
            if _falls_short(key, record[key], owners[row].discrete):
                flagged.append((row, column))
    heads = HEADS | ({"mean": "mode" if found else "point reached"} if METHODS[method].mode else {})
    return Table(["", *(heads.get(key, key) for key in records.columns)], cells, flagged)


def _cell(key: Any, record: pd.Series) -> str:
    value = record[key]
    if isinstance(value, str) or math.isnan(value):
        return value if isinstance(value, str) else ""
    if key in ("ess_bulk", "ess_tail", "r_hat"):
        return f"{value:.3f}" if key == "r_hat" else f"{value:,.0f}"
    if key == "mcse_mean":
        return format_number(value, 10 * value)
    if key.startswith("hdi") and abs(value) < 1e9 and value % 1 == 0:
        return format_number(value, WHOLE)
    spread = record.get("sd", abs(value) / 10)
    return format_number(value, spread if spread > 1e-12 * abs(value) else None)


def _falls_short(key: Any, value: Any, discrete: bool) -> bool:
    """As `diagnose` judges it, which leaves out the tails of discrete values."""
    if key == "r_hat":
        return value > MOST_RHAT
    return (key == "ess_bulk" or (key == "ess_tail" and not discrete)) and value < LEAST_ESS


class Diagnosis(View):
    title = "Diagnosis"
    eager = True

    def page(self, request: Request) -> Page:
        if self.fit.snapshot.status not in ENDED:
            note = "The draws are checked when the run ends."
            return Page(problems=self.fit.graph.remarks, notes=[note])
        if problems := self.fit.diagnose_so_far():
            return Page(problems=problems, badge=str(len(problems)))
        checks, draws = ["R-hat", "effective sample size"], self.fit.snapshot.draws
        if draws and np.any(draws.stats.get("n_steps", 0)):
            checks += ["divergences", "tree depth", "E-BFMI"]
        note = (
            f"No problems found in {listing(checks, 5)}." if self.fit.options.traits.chains else ""
        )
        return Page(notes=[note or "No problems found."], badge="✓")


_AS_NUMPYRO = "The same model in NumPyro. Its arguments are in `fit.model.data`."


class Equations(View):
    title = "Model"
    eager = True

    def page(self, request: Request) -> Page:
        model = self.fit.model
        try:
            return Page(html=model._repr_html_(), code=model.code, notes=[_AS_NUMPYRO])
        except ModelError as error:
            return Page(html=model._repr_html_(), notes=[error.cause])
