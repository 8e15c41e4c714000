"""The controls of a view whose choices depend on one another, gathered as they are read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jbayes.backend.threads import one_blas_thread
from jbayes.widgets.controls.lookup import resolve_lookups
from jbayes.widgets.page import Control, Omission, Page
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.view import Request, View, page_or_message

LEAST_STEPS = 60
"""With fewer, a drag would feel coarse."""


class Form:
    """Calling it with a control puts that on the page, and gives its value."""

    def __init__(self, request: Request, preset: Request) -> None:
        self.request, self.preset = request, preset
        self.controls: list[Control] = []
        self.notes: list[str] = []
        self.problems: list[str] = []
        """Both follow the page's own."""

    def __call__(self, control: Control, **changes: Any) -> Any:
        self.controls.append(self._with_preset(replace(control, **changes)))
        return self.controls[-1].read(self.request)

    def peek(self, control: Control) -> Any:
        """The value of a control that comes later on the page."""
        return self._with_preset(control).read(self.request)

    def _with_preset(self, control: Control) -> Control:
        value = self.preset.get(control.key)
        if control.kind == "slider" and value is not None:
            control = replace(control, low=min(control.low, value), high=max(control.high, value))
        return replace(control, value=control.read(self.preset))

    def choose(self, key: str, label: str, options: Sequence[str], **named: Any) -> str:
        """One of the options, by default the first. With just one, no control is shown."""
        control = Control("select", key, label, **{"value": options[0], **named}, options=options)
        return self(control) if len(options) > 1 else options[0]

    def left_out(self, total: int, what: str, kept: int, how: str, kind: type = str) -> None:
        """If any are left out, a note such as "Of 12 labels, 8 have curves." """
        if kept < total:
            self.notes.append(kind(f"Of {total:,} {what}, {kept:,} {how}."))

    def not_drawn(self, total: int, what: str, kept: int, how: str) -> None:
        """The same, of what the charts leave out, and not only the controls."""
        self.left_out(total, what, kept, how, Omission)


class FormView(View):
    """A view whose controls stay when there is no picture, so that the user can go back."""

    script = "lookup"

    def __init__(self, fit: ViewedFit, preset: Request | None = None) -> None:
        super().__init__(fit)
        self.preset = preset or {}
        """Where the controls start, by their keys."""

    def fill(self, form: Form) -> Page:
        """The page without its controls."""
        raise NotImplementedError

    def page(self, request: Request) -> Page:
        form = Form(request, self.preset)
        with one_blas_thread():
            page = page_or_message(partial(self.fill, form))
        notes, problems = [*page.notes, *form.notes], [*page.problems, *form.problems]
        page = replace(page, controls=form.controls, notes=notes, problems=problems)
        return resolve_lookups(page, request)


def round_slider(
    key: str, label: str, value: float, low: float, high: float, whole: bool, group: str
) -> Control:
    """A slider of round steps that stays between two ends."""
    rough = (high - low) / LEAST_STEPS or 1
    power = math.floor(math.log10(rough))
    step = max(size for size in (1, 2, 5) if size * 10.0**power <= rough)
    size = float(max(step * 10.0**power, 1) if whole else f"{step}e{power}")
    first, last = math.ceil(low / size - 1e-9), math.floor(high / size + 1e-9)
    places = min(max(round(value / size), first), last), first, last
    value, low, high = (float(f"{place * size:.14g}") for place in places)
    return Control("slider", key, label, value, low=low, high=high, step=size, group=group)
