"""The controls that choose a series, how much of its past is shown, and how far ahead."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.widgets.controls.form import Form
from jbayes.widgets.exploring.future import later_times
from jbayes.widgets.exploring.predictors import MOST_LEVELS
from jbayes.widgets.exploring.series import MOST_TIMES, Track
from jbayes.widgets.exploring.timeline import Timeline
from jbayes.widgets.page import Control

GROUP = "Time"
_LEAST_SHOWN, _STOPS = 20, 24
"""The history's slider goes by equal factors, from so many steps to all of them."""
_HORIZONS = 12, 200
"""The ends of the longest horizon, which is otherwise half the series."""


def chosen_track(form: Form, line: Timeline) -> Track:
    """By default, the whole of the longest series."""
    keys, names = ", ".join(line.keys), list(line.series)
    name = form.choose("series", keys, names, value=line.longest, group=GROUP)
    if len(names) == MOST_LEVELS:
        total = len(pd.MultiIndex.from_arrays(list(line.keys.values())).unique())
        form.left_out(total, "series", MOST_LEVELS, "are offered: the longest")
    count = len(Track(line, name, 0).steps)
    if count <= 2 * _LEAST_SHOWN:
        return Track(line, name, count)
    rough = np.geomspace(_LEAST_SHOWN, count, _STOPS)[:-1]
    stops = sorted({*(min(int(float(f"{stop:.2g}")), count) for stop in rough), count})
    ends = {"low": stops[0], "high": count, "step": 1, "stops": stops}
    length = form(Control("slider", "history", "last", count, unit=" steps", group=GROUP), **ends)
    return Track(line, name, int(min(length, count)))


def horizon(form: Form, track: Track) -> Control:
    """The slider, once it is on the page. Its upper end is how far the forecast goes."""
    most = int(np.clip(len(track.steps) // 2, *_HORIZONS))
    if (line := track.line).limit is not None:
        # With no room at all, the forecast's refusal says how to make some.
        most = int(np.sum(later_times(line.times[track.steps], most) <= line.limit)) or most
    usual = int(np.clip(len(track.steps) // 5, _HORIZONS[0] // 3, most))
    control = Control("slider", "horizon", "horizon", usual, low=0, high=most, step=1)
    form(replace(control, unit=" steps", local=True, group=GROUP))
    return form.controls[-1]


def thinning_notes(track: Track) -> list[str]:
    if track.length <= MOST_TIMES:
        return []
    return [f"Of {track.length:,} times, {MOST_TIMES:,} are drawn. Shorten `last` to see each one."]
