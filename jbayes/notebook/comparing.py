"""`%compare`: which of the notebook's fits it takes, and what it shows."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
from IPython.display import display

from jbayes.assessment.comparison import compare
from jbayes.assessment.verdict import verdict
from jbayes.errors import ModelError
from jbayes.fit import Fit
from jbayes.interface.base import BaseFit
from jbayes.runtime.shell import kernel
from jbayes.statistics.pareto import FEWEST_DRAWS


def show_comparison(fits: Mapping[str, Any], named: bool, options: dict[str, Any]) -> pd.DataFrame:
    """Show the verdict, and return the table. Unless they were `named`, fits that have no score
    are left out."""
    by = options.get("by", "loo")
    reasons = {} if named else {name: _no_score(fit, by) for name, fit in fits.items()}
    notes = [f"`{name}` is left out: {why}." for name, why in reasons.items() if why]
    kept = [_under(name, fit) for name, fit in fits.items() if not reasons.get(name)]
    if notes and len(kept) < 2:
        raise ModelError("A comparison needs two fits or more that can be scored.", " ".join(notes))
    table = compare(*kept, **options)
    if kernel():
        from jbayes import widgets

        display(widgets.comparison(table, notes))
    else:
        print(*verdict(table).sentences, *notes, sep="\n")
    return table.round(3).drop(columns=[] if any(table["warning"]) else "warning")


def _under(name: str, fit: Any) -> BaseFit:
    """The fit under the notebook's name. It is no keyword, since it may well be `prior`."""
    if not isinstance(fit, BaseFit):
        raise ModelError(f"`{name}` is not a fit.", "`%models` lists the fits.")
    renamed = copy.copy(fit)
    renamed.name = name
    return renamed


def _no_score(fit: BaseFit, by: str) -> str:
    """Why a fit has no score by this criterion, or "". It waits for the run."""
    if not isinstance(fit, Fit):
        return "it has only its saved draws"
    if fit.options.prior:
        return "it is a fit of the prior alone"
    if fit.options.traits.mode:
        return "it is a single point, and a score needs draws"
    if by == "evidence" and not fit.options.traits.chains:
        return f"it is an approximation, by {fit.options.method}"
    fit._block()
    if (draws := fit.snapshot.draws) is None or not fit.run.has_result:
        return (
            "its run failed" if fit.status == "failed" else "it was stopped before its first draw"
        )
    return "it has too few draws" if math.prod(draws.x.shape[:2]) < FEWEST_DRAWS else ""
