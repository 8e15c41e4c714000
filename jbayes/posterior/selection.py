"""Which quantities and draws a table or a plot shows, and what the entries are called."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jbayes.compiler import Compiled
from jbayes.data import as_text
from jbayes.errors import ModelError
from jbayes.graph import Axis, Graph, Variable
from jbayes.graph.centred import centred_name, usual_names, working_lines
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

LISTED_ROWS = 25
"""A derived quantity with a row axis and more entries than this is shown only when asked for."""
COMPUTED_VALUES = 50_000_000
"""Draws times entries, past which whatever the sampler did not store must be asked for."""
DERIVED_VALUES = 5_000_000
"""The same for a derived quantity with a row axis."""
_CALL = re.compile(r"\w+\([^()]*\)")
"""An expression that a subscript may follow with no further brackets."""
_BARE_LABEL = re.compile(r"[^\W\d][\w .'-]*(?=\])")


@dataclass(frozen=True, eq=False)
class Selection:
    """Some entries of a variable or of an expression."""

    name: str
    node: Any
    axes: tuple[Axis, ...]
    flat: np.ndarray
    """The entries' flat positions, as `Posterior.values` takes them."""
    discrete: bool = False
    labels: pd.Index | None = None
    """The labels that the values stand for, if they are positions among labels."""

    def subscripts(self, part: Any = slice(None)) -> list[str]:
        """For these of the entries, what stands between the brackets: `HENNEPIN`, `22, 1`."""
        where = np.unravel_index(self.flat[part], [axis.size for axis in self.axes])
        return [", ".join(parts) for parts in zip(*map(_text, self.axes, where), strict=True)]

    def varying(self, graph: Graph) -> Selection:
        """Less the entries that are constant or repeat another, unless one is named alone."""
        if self.name not in graph.variables or len(self.flat) == 1:
            return self
        name = self.name
        if graph.variables[name].role == "derived":
            name = centred_name(graph, name)
        return replace(self, flat=self.flat[graph.varying(name).flat[self.flat]])

    def names(self, part: Any = slice(None)) -> list[str]:
        """What these of the entries are called: `sigma`, `a[HENNEPIN]`, `X[22, 1]`."""
        if not self.axes:
            return [self.name] * len(self.flat[part])
        return [f"{self.name}[{subscript}]" for subscript in self.subscripts(part)]


def entries(variable: Variable) -> Selection:
    """The entries of a variable that are uncertain: all, or the gaps of an observed one."""
    gaps = variable.gaps
    flat = np.arange(math.prod(variable.shape)) if gaps is None else np.flatnonzero(gaps)
    return Selection(
        variable.name, variable.node, variable.axes, flat, variable.discrete, variable.labels
    )


def uncertain_entries(variable: Variable) -> int:
    """How many of a variable's entries differ between draws."""
    if variable.data is not None:
        return 0 if variable.gaps is None else int(np.count_nonzero(variable.gaps))
    return 0 if variable.role == "data" else math.prod(variable.shape)


def stored(compiled: Compiled) -> set[str]:
    """The variables that the sampler's positions hold."""
    return {
        name
        for name, how in compiled.treatment.items()
        if how in ("sampled", "Metropolis", "Gibbs")
    }


def affordable(posterior: Posterior) -> list[Variable]:
    """The variables with uncertain entries, except those whose draws would be too large."""
    draws, kept = math.prod(posterior.shape), stored(posterior.compiled)

    def fits(variable: Variable) -> bool:
        size = uncertain_entries(variable)
        most = DERIVED_VALUES if _derived_by_row(variable) else COMPUTED_VALUES
        return size > 0 and (variable.name in kept or size * draws <= most)

    return list(filter(fits, posterior.graph.variables.values()))


def default_variables(posterior: Posterior) -> list[Variable]:
    """What is shown unasked. A formula's centred coefficients give way to their usual values."""
    graph, every = posterior.graph, {each.name: each for each in main_variables(posterior)}
    usual = {name: own for name, own in usual_names(graph).items() if own in every}
    names = dict.fromkeys(usual.get(name, name) for name in every)
    working = working_lines(graph)
    return [every[name] for name in names if name not in working]


def main_variables(posterior: Posterior) -> list[Variable]:
    """Parameters, then derived quantities, then imputed ones.

    Left out are long columns of derived values, and whatever depends on how the components of a
    Dirichlet process happen to be numbered.
    """
    chosen = [
        variable
        for variable in affordable(posterior)
        if not (_derived_by_row(variable) and variable.node.size > LISTED_ROWS)
        and variable.name not in posterior.graph.label_dependent
        and not variable.internal
    ]
    return sorted(chosen, key=lambda each: ("parameter", "derived", "observed").index(each.role))


def _derived_by_row(variable: Variable) -> bool:
    return variable.role == "derived" and any(axis.kind == "rows" for axis in variable.axes)


def selections(
    posterior: Posterior, var_names: str | Iterable[str] | None = None
) -> list[Selection]:
    """What `var_names` asks for: variables, entries such as `a[HENNEPIN]`, or expressions."""
    if var_names is None:
        return [entries(variable) for variable in default_variables(posterior)]
    names = [var_names] if isinstance(var_names, str) else var_names
    return [selection_of(posterior.graph, name) for name in names]


def evenly_spaced(draws: Draws, count: int, repeat: bool = False) -> tuple[Any, Draws]:
    """`count` draws from all over the run: their (chain, draw) index, and them as one chain.

    A shorter run gives each of its draws once, unless they may `repeat`.
    """
    total = math.prod(draws.x.shape[:2])
    count = count if repeat else min(count, total)
    picks = np.divmod(np.arange(count) * total // count, draws.x.shape[1])
    return picks, Draws(draws.x[picks][None], draws.z[picks][None], draws.centring)


def check_draws(draws: Any) -> None:
    if isinstance(draws, bool) or not isinstance(draws, int | np.integer) or draws < 1:
        raise ModelError(f"`draws` must be a whole number from 1, not {draws!r}.")


def thinned(posterior: Posterior, draws: int) -> Posterior:
    """The posterior of so many draws, evenly spaced and repeated if need be, as one chain."""
    check_draws(draws)
    _, few = evenly_spaced(posterior.draws, draws, repeat=True)
    return Posterior(posterior.compiled, few, posterior.seed)


def selection_of(graph: Graph, text: str, rows_by_label: bool = False) -> Selection:
    """In an expression a row's number is its position, as in a model, unless `rows_by_label`."""
    if text in graph.variables:
        return entries(graph.variables[text])
    for name, variable in graph.variables.items():
        if (flat := entry_named(name, variable.axes, text)) is not None:
            return replace(entries(variable), flat=flat)
    node = graph.expression(_with_quoted_labels(graph, text, rows_by_label))
    name = f"({text})" if node.axes and not _CALL.fullmatch(text) else text
    return Selection(name, node, node.axes, np.arange(node.size), node.boolean, node.levels)


def entry_named(name: str, axes: Sequence[Axis], text: str) -> np.ndarray | None:
    """The `flat` of the entry that a table calls `text`, if a variable has one."""
    if not (axes and text.startswith(f"{name}[") and text.endswith("]")):
        return None
    where, shape = _find(axes, text[len(name) + 1 : -1]), [axis.size for axis in axes]
    return None if where is None else np.array([np.ravel_multi_index(where, shape)])


def _with_quoted_labels(graph: Graph, text: str, rows_by_label: bool) -> str:
    """An expression of entries as a table names them, `a[ST LOUIS] - b`, as the language does."""
    known = {*graph.variables, *graph.inputs, *graph.notebook}
    for opening in reversed(list(re.finditer(r"(\w+)\[", text))):
        axes = variable.axes if (variable := graph.variables.get(opening[1])) else ()
        head, rest = text[: opening.end()], text[opening.end() :]
        ends = (at for at, letter in enumerate(rest) if axes and letter == "]")
        found = ((end, where) for end in ends if (where := _find(axes, rest[:end])) is not None)
        bare = _BARE_LABEL.match(rest) if [axis.kind for axis in axes] == ["levels"] else None
        if entry := next(found, None):
            each = zip(axes, entry[1], strict=True)
            words = (_subscript(axis, at, rows_by_label) for axis, at in each)
            text = head + ", ".join(words) + rest[entry[0] :]
        elif bare and known.isdisjoint(re.findall(r"\w+", bare[0])):
            # Quoted, a misspelt label is reported as a label and not as a name.
            text = head + repr(bare[0]) + rest[bare.end() :]
    return text


def _subscript(axis: Axis, position: int, rows_by_label: bool) -> str:
    (word,) = _text(axis, np.array([position]))
    numbered = axis.labels is None or axis.labels.dtype.kind in "iufb"
    if axis.kind == "levels":
        return word if numbered else repr(word)
    return word if numbered and not rows_by_label else str(position)


def _labels(axis: Axis) -> pd.Index:
    """The axis's labels as integers or as text, which are quick to take from and to search."""
    if axis.labels is None:
        return pd.RangeIndex(axis.size)
    return axis.labels if axis.labels.dtype.kind in "iu" else as_text(axis.labels)


def _text(axis: Axis, positions: np.ndarray) -> list[str]:
    return [str(label) for label in _labels(axis)[positions]]


def _find(axes: Sequence[Axis], subscript: str) -> tuple[int, ...] | None:
    """The positions that a subscript names. A label may itself hold commas."""
    labels = _labels(axes[0])
    ends = [i for i, c in enumerate(subscript) if c == ","] if axes[1:] else [len(subscript)]
    for end in ends:
        word: Any = subscript[:end]
        if labels.dtype.kind in "iu" and word.strip().removeprefix("-").isdecimal():
            word = int(word)
        found = np.flatnonzero(labels == word)
        rest = _find(axes[1:], subscript[end + 1 :].removeprefix(" ")) if axes[1:] else ()
        if found.size and rest is not None:
            return (int(found[0]), *rest)
    return None
