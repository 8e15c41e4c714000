"""The lines of the intercept and the coefficients.

A predictor that is far from zero is centred, since the priors and the sampler both need that. The
coefficients that this changes are named `..._c`, and a line derives each one's usual value.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

import numpy as np

from jbayes.errors import listing
from jbayes.formulas.contrasts import Block, cell_count, subsets
from jbayes.formulas.origins import Origins, origins
from jbayes.formulas.predictor import WEAK, Predictor, indexed
from jbayes.formulas.text import as_list, equation, normal, prior
from jbayes.formulas.units import units
from jbayes.formulas.variables import Factor
from jbayes.graph.centred import CENTRED


def write_coefficients(this: Predictor, blocks: Sequence[Block]) -> tuple[list[str], str]:
    """Gives the predictor's summands, and the name of the cutpoints if there are any."""
    sheet, centred = this.sheet, origins({m for block in blocks for m in block.margins()})
    tabled = _tabled(blocks)
    shifts = _shifts(blocks, centred)
    usual = {block: _name(this, block) for block in blocks}
    names = {b: sheet.name(usual[b], CENTRED) if b in shifts else usual[b] for b in blocks}
    summands, cutpoints = [], ""
    for block, unit in zip(blocks, units(blocks, centred), strict=True):
        name, axes = names[block], [factor for factor in tabled if factor in block.factors]
        is_cutpoints = bool(this.cutpoints) and block == Block()
        is_level = not (block.numbers or block.contrasts)
        # Every contrast's prior pulls on the reference, so the more there are the wider each is.
        width = WEAK * this.scale * unit * math.sqrt(max(1, cell_count(block.contrasts) / 2))
        distribution = normal((-1 if is_cutpoints else is_level) * this.centre, width)
        sources = (Counter(source.numbers) for source, _, _ in shifts.get(block, ()))
        comment = centred.where(tuple(each - Counter(block.numbers)) for each in sources)
        if is_cutpoints:
            left, distribution = f"{name}[{this.cutpoints}]", f"Ordered({distribution})"
            cutpoints = name
        else:
            left = this.declared(name, axes)
            distribution = this.with_references(distribution, axes, block.contrasts)
            columns = [f.text for f in block.factors if f not in axes]
            columns += centred.factors(block.numbers)
            summands.append(this.product(indexed(name, axes), columns))
        sheet.coefficients.append(prior(left, distribution, comment))
        sheet.notes += _empty_cells(block.factors) + _empty_cells(
            [*filter(None, [this.categories])]
        )
        parts = [
            "- " * (negative ^ flipped ^ is_cutpoints) + " * ".join([*factors, names[source] + at])
            for source, negative, factors in shifts.get(block, ())
            for flipped, at in _projections(source, block, tabled)
        ]
        sheet.reported += [equation(usual[block], [name, *parts])] if parts else []
    return summands, cutpoints


def _tabled(blocks: Sequence[Block]) -> list[Factor]:
    """The factors that are axes, in an order that every block keeps.

    True or false is a number instead, unless some term needs a coefficient for false too.
    """
    order: TopologicalSorter[Factor] = TopologicalSorter()
    for block in blocks:
        for place, factor in enumerate(block.factors):
            order.add(factor, *block.factors[:place])
    whole = {f for block in blocks for f in block.factors if f not in block.contrasts}
    return [factor for factor in order.static_order() if not factor.is_flag or factor in whole]


def _name(this: Predictor, block: Block) -> str:
    if block != Block():
        return this.sheet.name("b", this.argument, block.word)
    return this.sheet.name(this.argument, "cutpoints" if this.cutpoints else "Intercept")


def _shifts(
    blocks: Sequence[Block], centred: Origins
) -> dict[Block, list[tuple[Block, bool, list[str]]]]:
    """For each block, those that add to it when their centred variables are multiplied out."""
    owners = {margin: block for block in blocks for margin in block.margins()}
    found = defaultdict(list)
    for source in blocks:
        for lower, negative, factors in centred.expansion(source.numbers):
            for target in dict.fromkeys(owners[lower, some] for _, some in source.margins()):
                found[target].append((source, negative, factors))
    return dict(found)


def _projections(
    source: Block, target: Block, order: Sequence[Factor]
) -> Iterator[tuple[bool, str]]:
    """The subscripts of the source that make up its part in the target, and which are subtracted.

    A factor that the target lacks stands at its reference. Where only the target is a contrast,
    the reference is subtracted.
    """
    differenced = [f for f in target.factors if f in target.contrasts - source.contrasts]
    every = [f for f in order if f in source.factors or f in target.factors]
    for some in subsets(differenced):
        items = []
        for factor in every:
            kept = factor in source.factors and factor in target.factors and factor not in some
            if factor in source.factors:
                items.append(":" if kept else factor.label(factor.reference))
            # Broadcasting supplies the leading axes by itself.
            if factor in target.factors and not kept and ":" in items:
                items.append("None")
        while items[-1:] == [":"]:
            items.pop()
        yield len(some) % 2 == 1, as_list(items) if items else ""


def _empty_cells(factors: Sequence[Factor]) -> list[str]:
    """A note on the levels, or the combinations of them, that have no rows."""
    if not factors:
        return []
    levels = [f.used if factors[1:] else range(len(f.levels)) for f in factors]
    codes = np.array([factor.codes for factor in factors])
    seen = np.zeros([len(factor.levels) for factor in factors], bool)
    seen[tuple(codes[:, (codes >= 0).all(axis=0)])] = True
    if not len(empty := np.argwhere(~seen[np.ix_(*levels)])):
        return []
    cells = (
        ":".join(f.label(own[k]) for f, own, k in zip(factors, levels, cell, strict=True))
        for cell in empty
    )
    term = ":".join(factor.text for factor in factors)
    return [f"No row has {term} at {listing(cells, 3)}, so only the priors speak for that"]
