"""`fit.model`: the equations, and what jbayes made of each name in them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbayes.data import Column, as_text
from jbayes.data.hints import quoted
from jbayes.errors import as_html
from jbayes.graph import Random, Variable
from jbayes.library.smooths.basis import Basis
from jbayes.library.smooths.penalised import SplineBasis
from jbayes.library.smooths.processes import Approximation

if TYPE_CHECKING:
    from jbayes.compiler import Compiled
    from jbayes.compiler.printer import Program

_HEADS = ("name", "role", "shape", "definition", "notes")
_TREATMENTS = {
    "summed out": "summed out exactly",
    "Metropolis": "sampled by Metropolis within NUTS",
    "integrated out": "integrated out exactly",
    "Gibbs": "sampled by Gibbs steps within NUTS",
    "drawn afterwards": "drawn afterwards",
}
_TIMES = {pd.DatetimeIndex: "date", pd.PeriodIndex: "period", pd.TimedeltaIndex: "duration"}
_SHOWN_VALUES = 6
"""As many as fit in a cell of the table."""
_CELL = 'style="text-align:left;vertical-align:top;padding:3px 16px 3px 0;overflow-wrap:break-word"'


@dataclass(frozen=True)
class _Row:
    name: str
    role: str
    shape: str
    definition: str
    notes: str = ""


@dataclass(frozen=True, repr=False)
class Model:
    """A checked model, as text or as HTML."""

    compiled: Compiled

    @property
    def source(self) -> str:
        """The model as it was written."""
        # The graph's text has a blank line for each of the cell's that come before the model.
        return self.compiled.graph.source.lstrip("\n")

    @property
    def roles(self) -> pd.DataFrame:
        """Each name's role, shape and definition: the model's, the data's and the notebook's."""
        return pd.DataFrame(map(astuple, self._rows()), columns=_HEADS).set_index("name")

    @property
    def rewrites(self) -> list[str]:
        """What was done to make the model quicker to sample. None of it changes the posterior."""
        return list(self.compiled.notes)

    @property
    def code(self) -> str:
        """A standalone NumPyro program that defines `model`, to be called as `model(**data)`."""
        return self._program.code

    @property
    def data(self) -> dict[str, Any]:
        """The arguments of the `model` in `code`."""
        return dict(self._program.data)

    @cached_property
    def _program(self) -> Program:
        from jbayes.compiler.printer import print_program

        return print_program(self.compiled.graph, prior=self.compiled.graph.prior)

    @property
    def numpyro(self) -> Callable[[], Any]:
        """The `model` of `code`, bound to its `data`, for NumPyro's own tools."""
        from jbayes.compiler.printer import numpyro_model

        return numpyro_model(self.compiled.graph)

    def _rows(self) -> Iterator[_Row]:
        graph = self.compiled.graph
        for name, variable in graph.variables.items():
            if variable.internal:
                continue
            moved = graph.stand_in(variable.node) if isinstance(variable.node, Random) else None
            held, smooth = moved or graph.free_part(name) or variable, graph.smooths.get(name)
            role = "parameter" if smooth else variable.role
            shape = " × ".join(map(str, variable.axes)).replace("`", "") or "scalar"
            definition = (
                f"{'~' if role in ('parameter', 'observed') else '='} {_bare(variable.definition)}"
            )
            notes = "; ".join(_notes(variable, self.compiled.treatment.get(held.name)))
            yield _Row(name, role, shape, definition, _basis(smooth.basis) if smooth else notes)
        for name, column in graph.columns.items():
            if name not in graph.variables:
                yield _outside(name, "data", column)
        for name, value in graph.notebook.items():
            yield _outside(name, "notebook", value)

    def __repr__(self) -> str:
        table = [_HEADS, *map(astuple, self._rows())]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        if self.rewrites:
            lines += ["", "Rewrites", *(f"- {note}" for note in self.rewrites)]
        return "\n".join([self.source.rstrip("\n"), "", *lines])

    def _repr_html_(self) -> str:
        head = "".join(f"<th {_CELL}>{head}</th>" for head in _HEADS)
        body = "".join(map(_html_row, self._rows()))
        rewrites = "".join(f"<li>{as_html(note)}</li>" for note in self.rewrites)
        # The classes keep MathJax from reading dollar signs in names and labels.
        return (
            '<div class="jbayes-model tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
            f'<pre style="margin:0 0 12px">{escape(self.source.rstrip(chr(10)))}</pre>'
            f'<table style="table-layout:auto;border-collapse:collapse;margin-left:0">'
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
            + (f"<p>Rewrites</p><ul>{rewrites}</ul>" if rewrites else "")
            + "</div>"
        )


def _bare(text: str) -> str:
    """The text without the backticks that a name does not need."""
    return re.sub(r"`([^`]+)`", lambda name: name[1] if name[1].isidentifier() else name[0], text)


def _html_row(row: _Row) -> str:
    name, role, shape, definition, notes = map(escape, astuple(row))
    cells = f"<code>{name}</code>", role, shape, f"<code>{definition}</code>", notes
    return f"<tr>{''.join(f'<td {_CELL}>{cell}</td>' for cell in cells)}</tr>"


def _notes(variable: Variable, treatment: str | None) -> Iterator[str]:
    labels, node = variable.labels, variable.node
    if labels is not None and len(labels) == 2:
        yield f"{quoted(labels[1:])} is 1, {quoted(labels[:1])} is 0"
    elif labels is not None:
        yield f"in order: {quoted(labels, 8)}"
    if isinstance(node, Random) and node.unscored is not None:
        yield f"conditions on {int(node.unscored.sum()):,} at the start"
    how = _TREATMENTS.get(treatment or "")
    if variable.gaps is not None:
        count = int(variable.gaps.sum())
        yield f"{count:,} missing, imputed" + (f" ({how})" if how else "")
        if isinstance(node, Random) and node.censored.any():
            yield f"{int(node.censored.sum()):,} of those within their intervals"
    elif isinstance(node, Random) and variable.data is not None and not node.known.all():
        yield "its data is left out"
    elif how:
        yield how


def _basis(basis: Basis) -> str:
    if isinstance(basis, SplineBasis):
        return f"{basis.knots:,} knots"
    if not isinstance(basis, Approximation):
        return f"exact, at {basis.size:,} distinct inputs"
    ends, error = basis.lengths[[0, -1]], basis.functions.error(basis.lengths).max()
    spans = ", ".join(" to ".join(dict.fromkeys(f"{x:.3g}" for x in pair)) for pair in ends.T)
    return (
        f"approximated by a basis of {basis.size:,} functions, whose covariance is within"
        f" {float(f'{100 * max(error, 1e-5):.2g}'):g}% for lengths of {spans}"
    )


def _number(value: float) -> str:
    """A large one in full, with separators that cannot be taken for those of a list."""
    return f"{value:_.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:g}"


def _levels(levels: pd.Index) -> str:
    """The first few labels, or the range of times."""
    noun = _TIMES.get(type(levels)) if len(levels) else None
    counted = f"{len(levels):,} {noun or 'label'}{'s' * (len(levels) != 1)}"
    if noun is None:
        return f"{counted}: {quoted(levels, 3)}"
    return f"{counted}: {' to '.join(as_text(levels.sort_values())[[0, -1]].unique())}"


def _outside(name: str, origin: str, value: Any) -> _Row:
    """The row of a value of the data or the notebook. A short one is shown."""
    if not isinstance(value, Column):
        return _Row(name, f"{origin} function", "", "")
    shape = " × ".join(f"{size:,}" for size in value.values.shape) or "scalar"
    role = "data" if origin == "data" else "notebook value"
    if value.levels is not None:
        return _Row(name, role, shape, "", _levels(value.levels))
    shown = ", ".join(map(_number, np.ravel(value.values)[:_SHOWN_VALUES]))
    if value.values.ndim:
        shown = f"[{shown}, ...]" if value.values.size > _SHOWN_VALUES else f"[{shown}]"
    return _Row(name, role, shape, f"= {shown}")
