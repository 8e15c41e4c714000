"""Errors for gaps (missing values) that no line imputes, and for NaN computed from valid data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from jbayes.data import Column
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import where_in
from jbayes.graph.dependence import reach
from jbayes.graph.nodes import Dist, Input, Node, Take, ancestors, name_of
from jbayes.graph.rows import any_in_row
from jbayes.library.distributions import Choice, FixedMeasure


class GapError(ModelError):
    """The model needs entries of `column` that are missing."""

    def __init__(self, cause: str, remedy: str, span: Span | None, column: str = "") -> None:
        super().__init__(cause, remedy, span)
        self.column = column


def needed(dist: Dist, rows: np.ndarray = np.True_) -> Iterator[tuple[Node, np.ndarray]]:  # type: ignore[assignment]
    """Each argument, with the entries that are in use: a branch serves only its own rows."""
    condition = dist.arguments.get("condition")
    if dist.family is FixedMeasure:
        yield from needed(dist.arguments["d"], rows)
    elif dist.family is Choice and isinstance(condition, Input):
        yield condition, rows
        yield from needed(dist.arguments["yes"], rows & (condition.value != 0))
        yield from needed(dist.arguments["no"], rows & (condition.value == 0))
    else:
        yield from ((leaf, np.asarray(rows)[(..., *[None] * core)]) for leaf, core in dist.leaves())


def require_present(node: Node, columns: Mapping[str, Column], used: np.ndarray = np.True_) -> None:  # type: ignore[assignment]
    """Refuse the node if a NaN of the data reaches an entry that is `used`."""
    for source in ancestors([node]):
        if not isinstance(source, Input) or source.filled is source.value:
            continue
        gaps = np.zeros(source.shape, bool) if source.missing is None else source.missing
        for mask in (gaps, np.isnan(source.value) & ~gaps):
            if mask.any() and np.any(reach([node], {source: mask}).get(node, False) & used):
                index = any(isinstance(x, Take) and source in x.indices for x in ancestors([node]))
                raise _gap(source, columns, index) if mask is gaps else not_a_number(source, mask)


def require_numbers(data: Input) -> None:
    """Refuse data with a NaN that is no gap."""
    spoiled = np.isnan(data.value) & (True if data.missing is None else ~data.missing)
    if spoiled.any():
        raise not_a_number(data, spoiled)


def not_a_number(source: Input, mask: np.ndarray) -> ModelError:
    """The error for a NaN that was made from present values."""
    return ModelError(
        f"`{name_of(source)}` is not a number{where_in(source.axes, mask)}.",
        "Look for the log or root of a negative value, or 0 / 0. `x if condition else y` leaves"
        " such rows out of a branch.",
        source.span,
    )


def _gap(source: Input, columns: Mapping[str, Column], is_index: bool) -> GapError:
    assert source.missing is not None
    gappy = [name for name in sorted(source.columns) if np.isnan(columns[name].values).any()]
    if not gappy:
        cause = f"`{name_of(source)}` has no value{where_in(source.axes, source.missing)}."
        return GapError(cause, "Give every level a row.", source.span)
    name, column = gappy[0], columns[gappy[0]]
    gaps = np.isnan(column.values)
    by_row = gaps.ndim and source.shape[:1] == gaps.shape[:1]
    here = where_in(source.axes[:1], any_in_row(gaps)) if by_row else ""
    count = f"{gaps.sum():,} missing {'values' if gaps.sum() > 1 else 'value'}"
    line = _imputing_line(name, column, is_index=is_index)
    remedy = f"Add a line that imputes them, such as {line}, or drop those rows yourself."
    alike = [c.values for c in columns.values() if c.values.shape == gaps.shape]
    if len(alike) > 1 and all(np.isnan(values[gaps]).all() for values in alike):
        remedy = (
            'Every column is blank there, as in a spreadsheet\'s empty rows: `dropna(how="all")`'
            f" removes them. Otherwise: {remedy[0].lower()}{remedy[1:]}"
        )
    return GapError(f"`{name}` has {count}{here}.", remedy, source.span, name)


def uncovered_gaps(column: Input, covered: np.ndarray, line: str, span: Span | None) -> GapError:
    """The error for gaps of a column that `line` reads too, and of which it imputes `covered`."""
    assert column.missing is not None
    name, gaps = str(column.name), column.missing & ~covered
    spelled = _spelled(name)
    remedy = (
        f"`{line}` is computed from it in a way that cannot be undone. Put the `~` line on"
        f" `{name}` itself, or compute `{line}` in the notebook and use that column throughout. Or"
        " drop those rows yourself."
    )
    if covered.any() and gaps.any() and column.ndim:
        rows = np.flatnonzero(any_in_row(gaps))
        first, last = rows[0], rows[-1] + 1
        part = f"{spelled}[{first}:{last}]"
        if covered[first:last].any():
            part = f"{spelled}[...]"
        remedy = (
            f"Name the part that `{line}` leaves out, `rest = {part}`, and add a line that imputes"
            f" it, such as {_imputing_line(name, Column(column.value, column.levels), 'rest')}. Or"
            " drop those rows yourself."
        )
    cause = f"`{name}` is missing{where_in(column.axes, gaps)}, and no line imputes it there."
    return GapError(cause, remedy, span, name)


def _spelled(name: str) -> str:
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def _imputing_line(
    name: str, column: Column, left: str | None = None, is_index: bool = False
) -> str:
    """A line for the column, or for the part of it that is named `left`."""
    spelled = _spelled(name)
    left = left or spelled
    present = column.values[~np.isnan(column.values)]
    if column.levels is not None or is_index:
        return f"`{left} ~ Categorical(share)` with `share[{spelled}] ~ Dirichlet(1)`"
    if np.isin(present, (0, 1)).all():
        return f"`{left} ~ Bernoulli(share)` with `share ~ Beta(1, 1)`"
    return f"`{left} ~ Normal(mean({spelled}), std({spelled}))`"
