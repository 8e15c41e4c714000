"""The variable picker: a view computes and draws only one page of entries, however many exist."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jbayes.assessment.summary import unwrapped
from jbayes.data import as_text
from jbayes.errors import ModelError, did_you_mean
from jbayes.graph import Graph
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import (
    Selection,
    default_variables,
    entries,
    selection_of,
    selections,
    uncertain_entries,
)
from jbayes.widgets.page import Control, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import NothingToShow, Request, View

Names = str | Iterable[str] | None
MOST_SUGGESTED = 5000
"""Of a variable's entries, so many are searched for a name that is like a misspelt one."""
_QUOTED_LABEL = r"""(["'])(.*?)\1"""


def as_list(var_names: Names) -> list[str]:
    if var_names is None:
        return []
    return [var_names] if isinstance(var_names, str) else list(var_names)


def asked_for(graph: Graph, var_names: Names) -> list[Selection] | None:
    """What `var_names` names, if it is given. It needs no draws, so mistakes show at once."""
    return None if var_names is None else [selection_of(graph, name) for name in as_list(var_names)]


@dataclass(frozen=True)
class Entry:
    """One number of the model, and its (chain, draw) values as the summary takes them."""

    name: str
    of: Selection
    values: np.ndarray


@dataclass(frozen=True)
class Picked:
    """The page of entries that a request asks for, and the controls that choose another."""

    parts: list[Selection]
    controls: list[Control]
    notes: list[str]

    def entries(self, posterior: Posterior) -> Iterator[Entry]:
        for part in self.parts:
            values = np.asarray(unwrapped(posterior, part.node, part.flat), dtype=float)
            for place, name in enumerate(part.names()):
                yield Entry(name, part, values[..., place])


class PickerView(View):
    """A view of the entries that the user picks."""

    default_size: ClassVar[int]
    lists_constants: ClassVar[bool] = False
    """Whether a variable that is picked brings its constant and repeated entries along."""

    def __init__(self, fit: ViewedFit, var_names: Names = None, size: int | None = None) -> None:
        super().__init__(fit)
        self.size = size or self.default_size
        names = None if var_names is None else as_list(var_names)
        self._asked = lru_cache(1)(partial(asked_for, var_names=names))
        self._asked(fit.graph)

    @property
    def asked(self) -> list[Selection] | None:
        """In the fit's present graph, which a larger basis replaces."""
        return self._asked(self.fit.graph)

    def default(self, everything: list[Selection]) -> list[Selection]:
        """What to show until the user picks, from all that is worth showing."""
        return everything

    def arrange(self, chosen: Selection, posterior: Posterior, request: Request) -> Selection:
        """The entries in the order to show them."""
        return chosen

    def static_page(self) -> Page:
        return with_page_note(self.page({}))

    def pick(self, posterior: Posterior, request: Request) -> Picked:
        variables = self.fit.graph.variables
        offered = [
            name
            for name, variable in variables.items()
            if uncertain_entries(variable) and not variable.internal
        ]
        offered = offered if self.asked is None else [chosen.name for chosen in self.asked]
        names = [name for name in request.get("names", ()) if name in offered]
        text = request.get("search", "").strip()
        pool = self._pool(posterior, names, everything=bool(text)) or selections(posterior, offered)
        pool, notes = _search(pool, text, posterior) if text else (pool, [])
        if not (self.lists_constants and (names or text)):
            fewer = [informative(chosen, self.fit.graph) for chosen in pool]
            pool = fewer if any(len(chosen.flat) for chosen in fewer) else pool
        pool = [self.arrange(chosen, posterior, request) for chosen in pool]
        total = sum(len(chosen.flat) for chosen in pool)
        if not (total or text):
            raise NothingToShow("Nothing here is uncertain, so there is nothing to draw.")
        pager = Control("pager", "page", value=0, high=max(math.ceil(total / self.size) - 1, 0))
        start = int(pager.read(request)) * self.size
        label = f"{start + 1:,}–{min(start + self.size, total):,} of {total:,}"
        both: dict[str, Any] = {"shared": True, "clears": ["page"]}
        controls = [
            Control("chips", "names", value=[], options=list(dict.fromkeys(offered)), **both),
            Control("text", "search", unit="Label or expression", value="", **both),
        ]
        if total > self.size:
            controls.append(replace(pager, label=label))
        return Picked(_slice(pool, start, self.size), controls, notes)

    def _pool(self, posterior: Posterior, names: list[str], everything: bool) -> list[Selection]:
        if self.asked is not None:
            return [chosen for chosen in self.asked if not names or chosen.name in names]
        if names:
            return selections(posterior, names)
        listed = [entries(variable) for variable in default_variables(posterior)]
        # Single numbers lead, since a model's headline results are usually among them.
        imputed = {name for name, each in self.fit.graph.variables.items() if each.gaps is not None}
        listed.sort(key=lambda chosen: (chosen.name in imputed, len(chosen.flat)))
        return listed if everything else self.default(listed)


def informative(chosen: Selection, graph: Graph) -> Selection:
    """The entries that vary, each once. One that is named alone is kept, whatever it is."""
    whole = chosen.name in graph.variables and len(chosen.flat) > 1
    return chosen.varying(graph) if whole else chosen


def with_page_note(page: Page) -> Page:
    """The page, with a note that says what its pager would: that there are more entries."""
    pages = [control.label for control in page.controls if control.kind == "pager"]
    return replace(page, notes=[*page.notes, *(f"Entries {label}." for label in pages)])


def plotted_name(graph: Graph, var_names: Names, key: Any) -> str:
    """The name under which `value_for` finds a key of `ref=` or `rope=`. It must match a plot."""
    uncertain = filter(uncertain_entries, graph.variables.values())
    plots = asked_for(graph, var_names) or list(map(entries, uncertain))
    with contextlib.suppress(ModelError):
        part = selection_of(graph, re.sub(_QUOTED_LABEL, r"\2", str(key)))
        if any(each.name == part.name and np.isin(part.flat, each.flat).any() for each in plots):
            return part.name if key in graph.variables or len(part.flat) > 1 else part.names()[0]
    known = [name for each in plots for name in (each.name, *each.names(slice(MOST_SUGGESTED)))]
    if key in known:
        return str(key)
    remedy = did_you_mean(str(key), known, "Name it in `var_names` too.")
    raise ModelError(f"`{key}` is not among the plots.", remedy)


def value_for(setting: Any, entry: Entry) -> Any:
    """An entry's part of an argument such as `ref`, which may map names to values."""
    if isinstance(setting, Mapping):
        return setting.get(entry.name, setting.get(entry.of.name))
    return setting


def _search(
    pool: list[Selection], text: str, posterior: Posterior
) -> tuple[list[Selection], list[str]]:
    """The entries whose name holds the text, or else it as an expression, or a note on why not."""
    found = [
        replace(chosen, flat=chosen.flat[_matches(chosen, text.casefold())]) for chosen in pool
    ]
    if any(len(chosen.flat) for chosen in found):
        return found, []
    try:
        found = [selection_of(posterior.graph, text, rows_by_label=True)]
    except ModelError as error:
        why = f"{error.cause} {error.remedy}".strip()
        return [], [f"No entry matches “{text}”, and as an expression it fails: {why}"]
    return found, [] if len(found[0].flat) else [f"`{text}` is data, with nothing uncertain in it."]


def _matches(chosen: Selection, text: str) -> np.ndarray:
    name = chosen.name.casefold()
    word = text.removeprefix(f"{name}[")
    hits = np.full(len(chosen.flat), (word in name and word == text) or not word)
    if chosen.axes and not hits.all():
        places = np.unravel_index(chosen.flat, [axis.size for axis in chosen.axes])
        for axis, at in zip(chosen.axes, places, strict=True):
            labels = pd.Index(at) if axis.labels is None else axis.labels[at]
            hits |= np.asarray(as_text(labels).str.contains(word, case=False, regex=False))
    return hits


def _slice(pool: list[Selection], start: int, size: int) -> list[Selection]:
    parts = []
    for chosen in pool:
        flat = chosen.flat[max(start, 0) : max(start + size, 0)]
        parts += [replace(chosen, flat=flat)] if len(flat) else []
        start -= len(chosen.flat)
    return parts
