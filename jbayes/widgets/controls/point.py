"""The controls that set each predictor's value, and how a value that the user gives is read."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data import as_labels
from jbayes.errors import ModelError
from jbayes.widgets.controls.arguments import is_number, number, one_of
from jbayes.widgets.controls.form import Form
from jbayes.widgets.exploring.conditional import Point
from jbayes.widgets.exploring.predictors import NEW, Predictor, groups_above
from jbayes.widgets.page import Control
from jbayes.widgets.times import place_of, places

GROUP = "At"
MOST_SLIDERS = 30
MOST_DATES = 2000
"""The stops of a slider of dates. Any other date can be typed."""


def value_of(predictor: Predictor, given: Any) -> float:
    """What a number, a date or a label stands for, whether it is typed or taken from a table."""
    if predictor.dates is not None:
        return place_of(given, predictor.dates, predictor.name)
    if predictor.levels is None:
        return number(predictor.name, given)
    names = [*predictor.level_names, *[NEW] * predictor.extensible]
    spellings = [given, float(given), as_labels([float(given)])[0]] if is_number(given) else [given]
    if (word := next((text for text in map(str, spellings) if text in names), None)) is not None:
        return float(names.index(word))
    if (dates := predictor.dated_levels) is not None:
        for at in np.flatnonzero(places(dates) == place_of(given, dates, predictor.name)):
            return float(at)
    return float(names.index(one_of(given, names, f"a level of `{predictor.name}`")))


def preset_of(at: Any, inputs: Mapping[str, Predictor]) -> dict[str, Any]:
    """Where the controls start, from `at=`. A gap, such as None, stands for an unknown value."""
    point: dict[Predictor, float] = {}
    for name, given in _as_mapping(at, inputs).items():
        each = inputs[one_of(name, list(inputs), "a predictor")]
        unknown = pd.api.types.is_scalar(given) and pd.isna(given)
        if unknown and not each.modelled:
            remedy = f"Give it a line such as `{each.column} ~ Normal(mu, sigma)`."
            raise ModelError(f"`{name}` cannot be unknown, since it has no `~` line.", remedy)
        point[each] = np.nan if unknown else value_of(each, given)
    for each, value in list(point.items()):
        above = groups_above(each, list(inputs.values()))
        fitted = [group for group in above if point.get(group, np.nan) in group.distinct]
        fixed = [group for group in above if not group.extensible]
        if fitted:
            _require_own(each, value, fitted[0], point[fitted[0]])
        elif fixed:
            cause = (
                f"`{each.name}` is read once for each `{fixed[0].name}`, whose levels are fixed."
            )
            raise ModelError(cause, f"Choose a `{fixed[0].name}` instead.")
        else:
            point |= {group: group.new for group in above}
    return dict(_setting(each, value) for each, value in point.items())


def _as_mapping(at: Any, inputs: Mapping[str, Predictor]) -> Mapping[Any, Any]:
    """A row of a table has other columns too, which a dict may not."""
    if isinstance(at, pd.DataFrame) and len(at) == 1:
        at = at.astype(object).iloc[0]
    if isinstance(at, pd.Series):
        return {name: at[name] for name in inputs if name in at.index} or at.to_dict()
    if not isinstance(at, Mapping | None):
        remedy = 'Write `at={"dose": 1}`, or `at=df.iloc[0]`.'
        raise ModelError("`at` takes a dict, or one row of a table.", remedy)
    return at or {}


def _require_own(predictor: Predictor, value: float, group: Predictor, level: float) -> None:
    own = predictor.value_within(group, level)
    if not np.isclose(value, own, rtol=1e-5, atol=0, equal_nan=True):
        raise ModelError(
            f"`{predictor.name}` is read once for each `{group.name}`, and for"
            f" {group.word(level)} it is {predictor.word(own)}, not {predictor.word(value)}.",
            f"Leave `{group.name}` out of `at`, and the prediction is for {NEW} with that value.",
        )


def _setting(predictor: Predictor, value: float) -> tuple[str, Any]:
    if np.isnan(value):
        return f"unknown:{predictor.name}", True
    return f"at:{predictor.name}", value if predictor.numeric else predictor.word(value)


def chosen_point(
    form: Form, inputs: Sequence[Predictor], along: Predictor | None
) -> tuple[Point, dict[str, str]]:
    """Each predictor's value, and the names of the groups' levels."""
    point, levels = {each: each.typical for each in inputs}, {}
    above = {each: groups_above(each, inputs) for each in inputs}
    sliding = {along, *_with_sliders(form, inputs, "medians")}
    groups = [each for each in inputs if each.levels is not None and each is not along]
    finer = {each: list(filter(each.is_constant_within, groups)) for each in sliding if each}
    # A group comes before whatever has one value in each of its levels.
    order = {
        each: (len(above[each]), each.levels is None, len(finer.get(each, ()))) for each in inputs
    }
    for each in sorted(inputs, key=order.__getitem__):
        fitted = [group for group in above[each] if point[group] != group.new]
        if fitted and not np.isnan(level := point[group := fitted[-1]]):
            point[each] = each.value_within(group, level)
            if each is not along and group is not along:
                own = f"`{each.name}` is {each.word(point[each])}, as in {group.word(level)}."
                form.notes.append(f"{own} To set it, choose {NEW} for `{group.name}`.")
        elif along is not None and each in above[along]:
            form.controls.append(Control("select", _key(each), each.name, NEW, [NEW], group=GROUP))
            point[each] = each.new
        elif not fitted and each in sliding:
            # The curve is drawn over the chosen group's rows, so it starts at their value.
            theirs = (each.value_within(group, point[group]) for group in finer[each])
            start = next((value for value in theirs if not np.isnan(value)), None)
            exact = start is not None
            point[each] = _value(form, each, each.typical if start is None else start, exact)
        if each.levels is not None:
            levels[each.column] = each.word(point[each])
    return point, levels


def held_point(form: Form, held: Sequence[Predictor], row: int) -> Point:
    """What predictors are held at in a forecast: at first, their values in the last row."""
    point = {}
    for each in _with_sliders(form, held, "last values"):
        last = each.typical if np.isnan(each.values[row]) else each.values[row]
        point[each] = _value(form, replace(each, extensible=False), last, exact=True)
    return point


def _key(predictor: Predictor) -> str:
    return f"at:{predictor.name}"


def _with_sliders(form: Form, inputs: Sequence[Predictor], others: str) -> list[Predictor]:
    """The first ones, the groups, and any that the call sets."""
    kept = [
        each
        for place, each in enumerate(inputs)
        if place < MOST_SLIDERS
        or each.levels is not None
        or {_key(each), f"unknown:{each.name}"} & form.preset.keys()
    ]
    rest = f"have controls. The rest are at their {others}, unless `at=` sets them"
    form.left_out(len(inputs), "predictors", len(kept), rest)
    return kept


def _value(form: Form, predictor: Predictor, start: float, exact: bool) -> float:
    """Put a predictor's controls on the page. Unless `exact`, it starts at the nearest stop."""
    if not len(predictor.distinct):
        return np.nan
    toggle = Control("toggle", f"unknown:{predictor.name}", "unknown", False, group=GROUP)
    unknown = bool(predictor.modelled and form.peek(toggle))
    if predictor.numeric:
        control, value = _numeric(form, predictor, start, exact)
    else:
        control, value = _named(form, predictor, start)
    form.controls.append(replace(control, group=GROUP, disabled=unknown))
    if predictor.modelled:
        form(toggle)
    return np.nan if unknown else value


def _numeric(form: Form, predictor: Predictor, start: float, exact: bool) -> tuple[Control, float]:
    """A slider, whose ends give way to a value that is typed."""
    key, stops = _key(predictor), predictor.stops
    start = form.preset.get(key, start if exact else stops[np.abs(stops - start).argmin()])
    value, every = float(form.request.get(key, start)), np.union1d(stops, start).tolist()
    ends: dict[str, Any] = {"low": min(every[0], value), "high": max(every[-1], value)}
    return Control("slider", key, predictor.name, float(start), stops=every, **ends), value


def _named(form: Form, predictor: Predictor, start: float) -> tuple[Control, float]:
    """A menu of levels, or a slider of dates."""
    key, dated = _key(predictor), predictor.calendar is not None
    # A forecast has no new group, though the call or the last page may have asked for one.
    with contextlib.suppress(ModelError):
        start = value_of(predictor, form.preset[key]) if key in form.preset else start
    value = start
    try:
        value = value_of(predictor, form.request[key]) if key in form.request else start
    except ModelError as error:
        form.problems += [f"{error.cause} {error.remedy}"] if dated else []
    some = predictor.some(MOST_DATES) if dated else predictor.some()
    if not dated:
        what = f"levels of `{predictor.name}`"
        form.left_out(len(predictor.distinct), what, len(some), "are in its menu: the largest")
    names = predictor.describe(
        np.union1d(some, [start, value] if value != predictor.new else start)
    )
    if predictor.extensible:
        names = [name for name in names if name != NEW]
        names = [*names, NEW] if dated else [NEW, *names]
    control = Control("slider" if dated else "select", key, predictor.name, options=names)
    return replace(control, value=predictor.word(value)), value
