"""Tracing a quantity that was computed from data back to the entries of the columns behind it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbayes.graph.evaluate import aligned, arguments_of, compute
from jbayes.graph.nodes import Input, Node, Op, Take, in_order
from jbayes.library import primitives as prim
from jbayes.library.xp import Array


@dataclass(frozen=True, eq=False)
class Inverse:
    """One step back from a result to its argument. `others` has a value for each entry."""

    run: Callable[..., Array]
    others: tuple[np.ndarray, ...]
    undoes: tuple[str, int]
    """The name of the primitive, and which of its arguments this gives."""

    @property
    def key(self) -> Hashable:
        """Equal for two steps that apply the same function to every entry."""
        uniform = all(np.all(other == other[0]) for other in self.others)
        return (self.run, *(other[0] for other in self.others)) if uniform else self


@dataclass(frozen=True, eq=False)
class Copy:
    """Entries of a quantity that are entries of a column, moved or transformed one to one."""

    column: Input
    entries: np.ndarray
    """Flat positions in the column."""
    places: np.ndarray
    """For each of those, its flat position in the quantity."""
    inverses: tuple[Inverse, ...] = ()
    """The steps that lead from the quantity's values back to the column's."""

    def only(self, kept: np.ndarray) -> Copy:
        """The same for some of the entries."""
        steps = (replace(s, others=tuple(v[kept] for v in s.others)) for s in self.inverses)
        return Copy(self.column, self.entries[kept], self.places[kept], tuple(steps))


def _numbered(node: Node, start: int = 0) -> np.ndarray:
    return np.arange(start, start + node.size).reshape(node.shape)


def _arguments(recipe: Node) -> list[Input]:
    return [parent for parent in recipe.parents if isinstance(parent, Input)]


def _moved_from(recipe: Node) -> list[np.ndarray] | None:
    """If it only moves entries: each one's flat position in each source, and -1 in the others."""
    arguments = _arguments(recipe)
    if isinstance(recipe, Take):
        found = compute(recipe, [_numbered(recipe.source), *(i.value for i in arguments[1:])])
        rank = recipe.ndim - recipe.first - recipe.after
        for index in arguments[1:]:
            blank = aligned(np.isnan(index.value), index, 0, rank)
            found = np.where(blank[(..., *[None] * recipe.after)], -1, found)
        return [np.broadcast_to(found, recipe.shape)]
    assert isinstance(recipe, Op)
    if not (recipe.primitive.moves or recipe.primitive == prim.REPEAT):
        return None
    return origins(recipe)


def origins(op: Op, index: Any = ()) -> list[np.ndarray]:
    """The same for an operation that is known to move entries, at an index of its own."""
    starts = np.cumsum([0, *(argument.size for argument in op.args)])
    found = np.broadcast_to(compute(op, [*map(_numbered, op.args, starts)]), op.shape)[index]
    return [
        np.where((start <= found) & (found < start + argument.size), found - start, -1)
        for start, argument in zip(starts, op.args, strict=False)
    ]


def copies_in(quantity: Input) -> Iterator[Copy]:
    """The parts of the quantity from which entries of a column could be worked out again."""
    every = np.arange(quantity.size)
    pending = [Copy(quantity, every, every)]
    while pending:
        copy = pending.pop()
        recipe = copy.column.recipe
        if recipe is None:
            if copy.column.name is not None:
                yield copy
        elif (sources := _moved_from(recipe)) is not None:
            for source, positions in zip(_arguments(recipe), sources, strict=False):
                entries = positions.flat[copy.entries]
                if source.columns and (entries >= 0).any():
                    pending.append(replace(copy, column=source, entries=entries).only(entries >= 0))
        elif isinstance(recipe, Op):
            pending += _undone(copy, recipe)


def _undone(copy: Copy, recipe: Op) -> Iterator[Copy]:
    """The copy one step further back, if the step is one to one and has only constants besides."""
    arguments = _arguments(recipe)
    data = [place for place, argument in enumerate(arguments) if argument.columns]
    if len(data) != 1 or not recipe.primitive.inverses:
        return
    run = recipe.primitive.inverses[data[0]]

    def at_entries(value: np.ndarray) -> np.ndarray:
        return np.broadcast_to(value, recipe.shape).flat[copy.entries]

    source = arguments.pop(data[0])
    others = tuple(at_entries(other.value) for other in arguments)
    step = Inverse(run, others, (recipe.primitive.name, data[0]))
    yield Copy(source, at_entries(_numbered(source)), copy.places, (*copy.inverses, step))


def gaps_behind(quantity: Input, marks: np.ndarray) -> dict[Input, np.ndarray]:
    """For each gap of each source, the greatest of the positive marks on the entries it spoils.

    A source is a column, or the result of a notebook function, which has no recipe.
    """

    def gappy(node: Input) -> list[Input]:
        arguments = [] if node.recipe is None else _arguments(node.recipe)
        return [argument for argument in arguments if argument.missing is not None]

    if quantity.missing is None:
        return {}
    found = {quantity: np.where(quantity.missing, marks, 0)}
    for node in reversed(in_order([quantity], gappy)):
        if node.recipe is None:
            continue
        for argument, positions, mark in _read_by(node.recipe, found.pop(node)):
            if argument.missing is not None:
                positions, mark = _paired(positions, mark)
                used = (positions >= 0) & (mark > 0) & argument.missing.flat[positions]
                own = found.setdefault(argument, np.zeros(argument.shape, int))
                np.maximum.at(own.reshape(-1), positions[used], mark[used])
    return found


def _read_by(recipe: Node, marks: np.ndarray) -> Iterator[tuple[Input, np.ndarray, np.ndarray]]:
    """Each argument, with the positions read in it and their readers' marks, which broadcast."""
    arguments = _arguments(recipe)
    sources = _moved_from(recipe)
    for source, positions in zip(arguments, sources or (), strict=False):
        yield source, positions, marks
    if isinstance(recipe, Take):
        rank = recipe.ndim - recipe.first - recipe.after
        for index in arguments[1:]:
            positions = aligned(_numbered(index), index, 0, rank)
            yield index, positions[(..., *[None] * recipe.after)], marks
    elif isinstance(recipe, Op) and sources is None:
        marks = marks.max(axis=tuple(range(-recipe.core, 0)))
        numbers = arguments_of(recipe, [*map(_numbered, arguments)])
        for argument, positions, core in zip(arguments, numbers, recipe.cores, strict=True):
            yield argument, positions, np.asarray(marks)[(..., *[None] * core)]


def _paired(positions: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as vectors, with the greatest mark along any axis on which the position is the same."""
    positions = np.reshape(positions, (1,) * (marks.ndim - np.ndim(positions)) + positions.shape)
    same = tuple(axis for axis, length in enumerate(positions.shape) if length == 1)
    positions, marks = np.broadcast_arrays(positions, marks.max(axis=same, keepdims=True))
    return positions.ravel(), marks.ravel()


@dataclass(frozen=True, eq=False)
class Linear:
    """The missing entries of a quantity, as `offsets` plus a sparse matrix times the gaps."""

    offsets: np.ndarray
    places: np.ndarray
    gaps: np.ndarray
    coefficients: np.ndarray


def linear_in_gaps(quantity: Input, numbers: Callable[[str], np.ndarray]) -> Linear | None:
    """The quantity's missing entries, if they are linear in the gaps or in one function of those.

    `numbers` gives a number for each entry of a named value.
    """
    missing = np.flatnonzero(False if quantity.missing is None else quantity.missing)
    offsets, found, functions = np.zeros(quantity.size), [], set()
    pending = [(quantity, missing, missing, np.ones(len(missing)))]
    while pending:
        node, entries, places, weights = pending.pop()
        gap = np.isnan(values := node.value.flat[entries])
        np.add.at(offsets, places[~gap], (weights * values)[~gap])
        entries, places, weights = entries[gap], places[gap], weights[gap]
        if not len(entries):
            continue
        if (terms := _linear_terms(node, entries)) is not None:
            for argument, at, factors in terms:
                used = at >= 0
                pending.append((argument, at[used], places[used], (weights * factors)[used]))
            continue
        gaps = np.full(node.size, -1)
        for copy in copies_in(node):
            gaps[copy.places] = numbers(str(copy.column.name))[copy.entries]
            functions.add(tuple(step.key for step in copy.inverses))
        if (gaps[entries] < 0).any() or len(functions) > 1:
            return None
        found.append((places, gaps[entries], weights))
    return Linear(offsets, *map(np.concatenate, zip(*found, strict=True))) if found else None


def _linear_terms(node: Input, entries: np.ndarray) -> list[tuple[Input, np.ndarray, Array]] | None:
    """Some entries as a sum over arguments: the positions in each, or -1, and their factors."""
    if node.recipe is None:
        return None
    arguments = _arguments(node.recipe)
    if (sources := _moved_from(node.recipe)) is not None:
        at = [positions.flat[entries] for positions in sources]
        moved = np.all(np.max(at, axis=0) >= 0)
        return [(a, p, 1.0) for a, p in zip(arguments, at, strict=False)] if moved else None
    assert isinstance(node.recipe, Op)
    primitive = node.recipe.primitive
    if not (primitive.signs or primitive in (prim.MULTIPLY, prim.DIVIDE)):
        return None
    at = [np.broadcast_to(_numbered(a), node.shape).flat[entries] for a in arguments]
    if primitive.signs:
        return list(zip(arguments, at, primitive.signs, strict=True))
    values = [a.value.flat[positions] for a, positions in zip(arguments, at, strict=True)]
    if not np.isnan(values[1]).any():
        return [(arguments[0], at[0], values[1] if primitive == prim.MULTIPLY else 1 / values[1])]
    if primitive == prim.MULTIPLY and not np.isnan(values[0]).any():
        return [(arguments[1], at[1], values[0])]
    return None
