"""`Weighted(d, w)` and `Censored(d, interval=)`, which describe a line's data and not its outcome.

Both are taken off the distribution before it is read, and become arrays of the line's `Random`. So
whatever predicts sees `d` alone, and new rows need neither weights nor bounds.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jbayes.data import Data
from jbayes.errors import ModelError
from jbayes.graph.axes import Axes, describe, same_rows, where_in
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.gaps import require_numbers
from jbayes.graph.likelihood import of_gaps
from jbayes.graph.nodes import Dist, Input, Node, Random, causes, name_of, per_event, randoms_in
from jbayes.graph.ops import constant
from jbayes.language.arguments import named_arguments
from jbayes.language.conversions import numeric
from jbayes.language.grouping import per_level
from jbayes.language.positions import label_positions
from jbayes.language.protocols import Reads
from jbayes.language.syntax import Statement, called_name, span_of, structure_of, text_of
from jbayes.language.templates import computed
from jbayes.library.distributions import DISTRIBUTIONS

_ON_THE_SCALE_OF_D = ("Censored", "Truncated", "ZeroInflated", "Mixture")
"""An interval means the same around one of these as around all the distributions in it."""


@dataclass(frozen=True)
class Recording:
    """The right-hand side of a line that observes data, in its parts."""

    distribution: ast.expr
    weights: ast.expr | None = None
    interval: ast.expr | None = None

    @property
    def bounds(self) -> list[ast.expr]:
        """The interval's two ends, if there is one."""
        if self.interval is None:
            return []
        if isinstance(self.interval, ast.Tuple | ast.List) and len(self.interval.elts) == 2:
            return self.interval.elts
        remedy = "Write `interval=(low, high)`, with `-inf` or `inf` for an open end."
        raise ModelError("`interval` is a pair of bounds.", remedy, span_of(self.interval))

    def described(self, dist: Dist) -> Dist:
        """The distribution, with the text of the whole right-hand side."""
        text = dist.text
        if self.interval is not None:
            text = f"Censored(d={text}, interval=({', '.join(map(text_of, self.bounds))}))"
        if self.weights is not None:
            text = f"Weighted(d={text}, w={text_of(self.weights)})"
        return replace(dist, text=text)


def recording_of(line: Statement) -> Recording:
    """The parts of a `~` line. What is misplaced stays in the distribution, which refuses it."""
    tree, weights = line.value, None
    if called_name(tree) == "Weighted":
        given = _arguments(tree)
        tree, weights = given["d"], given["w"]
    if any(isinstance(part, ast.keyword) and part.arg == "interval" for part in ast.walk(tree)):
        plain, intervals = _without_intervals(tree)
        if len({each and structure_of(each) for each in intervals}) == 1:
            return Recording(plain, weights, intervals[0])
    return Recording(tree, weights)


def _arguments(tree: ast.expr) -> dict[str, ast.expr]:
    assert isinstance(tree, ast.Call)
    name = called_name(tree)
    return named_arguments(tree, name, DISTRIBUTIONS[name].params)


def _without_intervals(tree: ast.expr) -> tuple[ast.expr, list[ast.expr | None]]:
    """A distribution without `interval=`, and the interval that each alternative in it had."""
    plain = copy.copy(tree)
    if isinstance(plain, ast.IfExp):
        (plain.body, yes), (plain.orelse, no) = map(_without_intervals, (plain.body, plain.orelse))
        return plain, yes + no
    if isinstance(plain, ast.List) and plain.elts:
        parts = [*map(_without_intervals, plain.elts)]
        plain.elts = [part for part, _ in parts]
        return plain, [interval for _, own in parts for interval in own]
    if not (isinstance(plain, ast.Call) and called_name(tree) in _ON_THE_SCALE_OF_D):
        return tree, [None]
    given = _arguments(tree)
    if "interval" in given:
        plain.keywords = [keyword for keyword in plain.keywords if keyword.arg != "interval"]
        return plain if len(given) > 2 else given["d"], [given["interval"]]
    inner, intervals = _without_intervals(given["d"])
    plain.args = [inner if arg is given["d"] else arg for arg in plain.args]
    plain.keywords = [*map(copy.copy, plain.keywords)]
    for keyword in plain.keywords:
        keyword.value = inner if keyword.arg == "d" else keyword.value
    return plain, intervals


def blank_outcomes(statements: Sequence[Statement], data: Data) -> Iterator[Statement]:
    """For each outcome that has intervals and no column, a line that makes it all gaps."""
    derived = {line.name for line in statements if line.kind == "="}
    for line in statements:
        absent = line.kind == "~" and line.name not in derived and line.name not in data
        if absent and (bounds := recording_of(line).bounds):
            value = computed(line, lambda read, line=line: _blank(read, line), *bounds)  # type: ignore[misc]
            yield replace(line, kind="=", axes=(), value=value)


def _blank(read: Reads, line: Statement) -> Node:
    low, high = ends = [_data(read, tree, "A bound") for tree in recording_of(line).bounds]
    axes = read.check_axes([low.axes, high.axes], ends, line.span)
    gaps, columns = np.ones([axis.size for axis in axes], bool), low.columns | high.columns
    unbounded = np.isnan(low.value) & np.isnan(high.value)
    is_fault = unbounded.any() and not read.builder.rebuilding
    if columns.isdisjoint(read.builder.names.columns) or is_fault:
        where = where_in(axes, unbounded & gaps) if unbounded.any() else ""
        raise ModelError(
            f"The data has no `{line.name}`, and no bounds for it{where}.",
            f"Add the column `{line.name}`, with NaN where it is not known exactly. To hold a"
            " parameter within bounds, write `Truncated(d, lower=..., upper=...)`.",
            line.span,
        )
    return constant(np.where(gaps, np.nan, 0), line.span, axes, missing=gaps, columns=columns)


def _data(read: Reads, tree: ast.expr, what: str) -> Input:
    node = read.as_given(tree)
    if not isinstance(node, Input):
        raise ModelError(
            f"{what} describes the data, so it cannot depend on a parameter.",
            "Give it as a column or a number. Any other term is written with `target +=`.",
            span_of(tree),
        )
    require_numbers(node)
    return node


def _spread(read: Reads, node: Node, axes: Axes, name: str) -> np.ndarray:
    """The values of data for each entry on these axes."""
    node, shape = per_level(node, read.groupings), tuple(axis.size for axis in axes)
    assert isinstance(node, Input)
    if tuple(axis.size for axis in read.check_axes([axes, node.axes], [node], node.span)) != shape:
        cause = f"`{name_of(node)}` is {describe(node.axes)}, but the observations of `{name}` are"
        raise ModelError(f"{cause} {describe(axes)}.", "Give one for each of them.", node.span)
    return np.broadcast_to(node.value, shape)


def with_intervals(
    read: Reads, recording: Recording, random: Random, data: Input
) -> tuple[Random, Input]:
    """The line and its data, whose gaps lie within their bounds. Equal bounds are the value."""
    if not recording.bounds:
        return random, data
    span, known = span_of(recording.interval), before_sampling(random)  # type: ignore[arg-type]
    if not known.has_cdf:
        cause = "`interval=` needs a cumulative distribution function, and this line has none."
        raise ModelError(cause, "Choose another distribution of single numbers.", span)
    low, high = (
        np.where(np.isnan(data.value), _bound(read, tree, random), np.nan)
        for tree in recording.bounds
    )
    exact = (low == high) & np.isfinite(low)
    ends = np.where(exact, np.nan, [low, high])
    ends = np.stack([np.fmax(ends[0], -np.inf), np.fmin(ends[1], np.inf)])
    if exact.any():
        value = np.where(exact, low, data.value)
        missing = np.isnan(value) if np.isnan(value).any() else None
        data = replace(data, value=value, missing=missing)
    bounded = (ends[0] > -np.inf) | (ends[1] < np.inf)
    random = replace(random, data=data.value)
    if bounded.any():
        random = replace(random, intervals=ends, recorded_intervals=ends)
        _require_possible(random, recording)
    return random, data


def _bound(read: Reads, tree: ast.expr, random: Random) -> np.ndarray:
    """One end of the intervals, in the distribution's own values, with NaN where it is open."""
    node = _data(read, tree, "A bound")
    if random.levels is None:
        return _spread(read, numeric(node), random.axes, random.name)
    node = replace(node, value=np.where(np.isinf(node.value), np.nan, node.value))
    codes = label_positions(node, random.levels, f"`{random.name}`")
    return _spread(read, codes, random.axes, random.name)


def _require_possible(random: Random, recording: Recording) -> None:
    assert random.intervals is not None and recording.interval is not None
    (low, high), plain = random.intervals, before_sampling(random)
    with np.errstate(all="ignore"):
        within = before_sampling(replace(random, dist=of_gaps(random)))
        empty = (within.log_mass == -np.inf) | np.greater(*within.bounds())
    count = np.inf if random.dist.categories is None else random.dist.categories.size
    faults = {
        "The lower bound is above the upper": low > high,
        f"No value that is {plain.support()} lies between the bounds": empty,
        f"A bound is past the last category, which is {count - 1},": (count <= high)
        & (high < np.inf),
    }
    for cause, rows in faults.items():
        if np.any(rows & random.censored):
            raise ModelError(
                f"{cause}{where_in(random.axes, rows & random.censored)}.",
                f"Correct the bounds of `{random.name}`. They are `(low, high)`, and an open end is"
                " `-inf`, `inf` or NaN.",
                span_of(recording.interval),
            )


def with_weights(read: Reads, recording: Recording, random: Random) -> Random:
    """The line with its weights. A row with nothing recorded needs none."""
    if recording.weights is None:
        return random
    node = _data(read, recording.weights, "A weight")
    weights = _spread(read, numeric(node), random.events, random.name)
    used = per_event(random, random.scored) & (not read.builder.rebuilding)
    for fault, rows in (("missing", np.isnan(weights)), ("negative", weights < 0),
                        ("infinite", weights == np.inf)):  # fmt: skip
        if np.any(rows & used):
            raise ModelError(
                f"The weight `{name_of(node)}` is {fault}{where_in(random.events, rows & used)}.",
                "Give each row a finite weight from 0 up. A row of weight 0 is left out.",
                node.span,
            )
    if np.any(used & (weights != 0) & (weights != 1)):
        _require_no_memberships(read, random)
    return replace(random, weights=weights)


def _require_no_memberships(read: Reads, random: Random) -> None:
    """Refuse a class for each row, which its copies would share, though a mixture's do not."""
    for other in randoms_in(causes(random)):
        by_row = other.events and random.events and same_rows(other.events[0], random.events[0])
        apart = other.data is None and other.name not in read.builder.learned.recurrent
        if by_row and apart and other.dist.discrete:
            raise ModelError(
                f"The copies of a weighted row could share their `{other.name}`, or each have one.",
                "For one each, write `Weighted(Mixture(p, d), w)`. To share it, write"
                f" `target += w * logpdf(d, {random.name})`.",
                random.span,
            )


def holding_out(random: Random, hidden: np.ndarray | bool) -> Random:
    """The line with nothing known of these entries."""
    ends = random.intervals
    if ends is not None:
        ends = np.stack([np.where(hidden, -np.inf, ends[0]), np.where(hidden, np.inf, ends[1])])
        ends = ends if np.isfinite(ends).any() else None
    return replace(random, data=np.where(hidden, np.nan, random.data), intervals=ends)  # type: ignore[arg-type]
