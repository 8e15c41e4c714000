"""The variable picker: a view computes and draws only one page of entries, however many exist."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jbayes.data import as_text
from jbayes.errors import ModelError, did_you_mean
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection
from jbayes.widgets.controls.sources import FitSource, Names, Source
from jbayes.widgets.page import Control, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import BaseView, NothingToShow, Request, View

MOST_SUGGESTED = 5000
"""Of a variable's entries, so many are searched for a name that is like a misspelt one."""
_QUOTED_LABEL = r"""(["'])(.*?)\1"""


@dataclass(frozen=True)
class Entry:
    """One number of the model, and its (chain, draw) values as the summary takes them."""

    name: str
    of: Selection
    values: np.ndarray


@dataclass(frozen=True)
class Picked:
    """The page of entries that a request asks for, and the controls that choose another."""

    source: Source
    parts: list[Selection]
    controls: list[Control]
    notes: list[str]

    def entries(self) -> Iterator[Entry]:
        for part in self.parts:
            values = self.source.values(part)
            for place, name in enumerate(part.names()):
                yield Entry(name, part, values[..., place])


class Picker(BaseView):
    """A view of the entries that the user picks, from a fit or from any other source."""

    default_size: ClassVar[int]
    lists_constants: ClassVar[bool] = False
    """Whether a variable that is picked brings its constant and repeated entries along."""

    def __init__(
        self, of: ViewedFit | Source, var_names: Names = None, size: int | None = None
    ) -> None:
        BaseView.__init__(self)
        self.source = of if isinstance(of, Source) else FitSource(of, var_names)
        self.size = size or self.default_size

    def default(self, everything: list[Selection]) -> list[Selection]:
        """What to show until the user picks, from all that is worth showing."""
        return everything

    def arrange(self, chosen: Selection, source: Source, request: Request) -> Selection:
        """The entries in the order to show them."""
        return chosen

    def static_page(self) -> Page:
        return with_page_note(self.page({}))

    def pick_from(self, source: Source, request: Request) -> Picked:
        offered = source.offered()
        names = [name for name in request.get("names", ()) if name in offered]
        text = request.get("search", "").strip()
        pool = self._pool(source, names, everything=bool(text)) or list(map(source.select, offered))
        pool, notes = _search(pool, text, source) if text else (pool, [])
        if not (self.lists_constants and (names or text)):
            fewer = list(map(source.varying, pool))
            pool = fewer if any(len(chosen.flat) for chosen in fewer) else pool
        pool = [self.arrange(chosen, source, request) for chosen in pool]
        total = sum(len(chosen.flat) for chosen in pool)
        if not (total or text):
            raise NothingToShow("Nothing here is uncertain, so there is nothing to draw.")
        start, pagers = paged(total, self.size, request)
        both: dict[str, Any] = {"shared": True, "clears": ["page"]}
        hint = "Label or expression" if source.reads_expressions else "Label"
        controls = [
            Control("chips", "names", value=[], options=list(dict.fromkeys(offered)), **both),
            Control("text", "search", unit=hint, value="", **both),
        ]
        return Picked(source, _slice(pool, start, self.size), [*controls, *pagers], notes)

    def _pool(self, source: Source, names: list[str], everything: bool) -> list[Selection]:
        if source.asked is not None:
            return [chosen for chosen in source.asked if not names or chosen.name in names]
        if names:
            return list(map(source.select, names))
        return source.listed() if everything else self.default(source.listed())


class PickerView(Picker, View):
    """One that needs more of a fit than its draws."""

    source: FitSource

    def __init__(self, fit: ViewedFit, var_names: Names = None, size: int | None = None) -> None:
        super().__init__(fit, var_names, size)
        self.fit = fit

    def pick(self, posterior: Posterior, request: Request) -> Picked:
        return self.pick_from(self.source.now(posterior), request)


def paged(total: int, size: int, request: Request) -> tuple[int, list[Control]]:
    """Where the requested page starts among so many entries, and a pager if there are others."""
    pager = Control("pager", "page", value=0, high=max(math.ceil(total / size) - 1, 0))
    start = int(pager.read(request)) * size
    label = f"{start + 1:,}–{min(start + size, total):,} of {total:,}"
    return start, [replace(pager, label=label)] if total > size else []


def with_page_note(page: Page) -> Page:
    """The page, with a note that says what its pager would: that there are more entries."""
    pages = [control.label for control in page.controls if control.kind == "pager"]
    return replace(page, notes=[*page.notes, *(f"Entries {label}." for label in pages)])


def plotted_name(source: Source, key: Any) -> str:
    """The name under which `value_for` finds a key of `ref=` or `rope=`. It must match a plot."""
    plots = source.everything()
    with contextlib.suppress(ModelError):
        part = source.select(re.sub(_QUOTED_LABEL, r"\2", str(key)))
        if any(each.name == part.name and np.isin(part.flat, each.flat).any() for each in plots):
            return part.name if key == part.name or len(part.flat) > 1 else part.names()[0]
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


def _search(pool: list[Selection], text: str, source: Source) -> tuple[list[Selection], list[str]]:
    """The entries whose name holds the text, or else it as an expression, or a note on why not."""
    found = [
        replace(chosen, flat=chosen.flat[_matches(chosen, text.casefold())]) for chosen in pool
    ]
    if any(len(chosen.flat) for chosen in found):
        return found, []
    try:
        found = [source.select(text, rows_by_label=True)]
    except ModelError as error:
        why = f"{error.cause} {error.remedy}".strip()
        why = f", and as an expression it fails: {why}" if source.reads_expressions else "."
        return [], [f"No entry matches “{text}”{why}"]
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
