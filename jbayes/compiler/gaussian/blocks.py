"""The blocks of a Gibbs sweep over crossed effects.

Each large factor is a block, with any that it is nested in. Such blocks alone would leave slow
moves, as of an intercept against the mean of each factor (Papaspiliopoulos, Roberts and Zanella
2020). So one more block has the small unknowns, and the shifts by which each factor mimics them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.compiler.gaussian.polynomials import check_size
from jbayes.compiler.gaussian.system import System
from jbayes.graph.nodes import Node
from jbayes.library.sparse import ordering

MOST_SMALL, _SURELY_SMALL = 100, 24
"""Entries of a small unknown. The last block is dense, and has each several times over. Where that
is too dear, those of middling size join the large factors."""
_BLOCK_COST, _LEAST_BUDGET = 30, 60_000
"""Nanoseconds for each effect, and in all, within which a factorisation costs less than slopes."""
_JOINING_COST = 100
"""The same for a factor of middling size, which mixes slowly against any that it does not join."""
_INDEPENDENT = 1e-4
"""A shift with less than this share that is new is left out, so that the block stays regular."""


class Block(NamedTuple):
    """The stages eliminate the weights of some `directions`, or else some of the unknowns."""

    stages: list[ordering.Stage]
    directions: scipy.sparse.csr_array | None = None


def blocks_of(system: System, budget: float) -> list[Block]:
    """There are none unless several large factors are crossed, and a sweep is within the budget."""
    for most_small in MOST_SMALL, _SURELY_SMALL:
        blocks = _blocks(system, [r for r in system.randoms if r.size > most_small])
        if sum(ordering.cost(block.stages) for block in blocks) < budget:
            return blocks
    return []


def _blocks(system: System, large: list[Node]) -> list[Block]:
    groups: list[list[Node]] = []
    for random in large:
        each = _BLOCK_COST if random.size > MOST_SMALL else _JOINING_COST
        budget = max(each * system.size, _LEAST_BUDGET)
        joined = [[*g, random] if system.stages([*g, random], budget) else g for g in groups]
        groups = joined if joined != groups else [*groups, [random]]
    blocks = [Block(system.stages(group)) for group in groups] if len(groups) > 1 else []
    return [*blocks, _coarse(system, large)] if blocks and large != system.randoms else blocks


def _coarse(system: System, large: Sequence[Node]) -> Block:
    """The block of the small unknowns, and of their columns' means by level of each large one."""
    (row, column, source, weight, _), size = system.entries, system.size
    small = np.concatenate([p.ravel() for r, p in system.places.items() if r not in large])
    check_size(size * len(small))
    # The products that tie an effect to a small unknown are those of the data, and not its prior's.
    tying = np.isin(source, source[np.isin(column, small) & ~np.isin(row, small)])
    gram = scipy.sparse.csr_array((weight[tying], (row[tying], column[tying])), (size, size + 1))
    identity, diagonal = scipy.sparse.eye_array(size, format="csr"), gram.diagonal()
    parts = [identity[:, small]]
    for own in (system.places[random].ravel() for random in large):
        means = gram[own][:, small].toarray() / np.where(diagonal > 0, diagonal, 1)[own, None]
        means /= np.maximum(np.linalg.norm(means, axis=0), np.finfo(float).tiny)
        upper, order = scipy.linalg.qr(means, mode="r", pivoting=True)
        kept = order[: np.sum(abs(upper.diagonal()) > _INDEPENDENT)]
        parts.append(identity[:, own] @ scipy.sparse.csr_array(means[:, kept]))
    directions = scipy.sparse.hstack(parts, format="csr")
    count = directions.shape[1]
    whole = ordering.Stage(np.arange(count)[:, None], count - 1, np.zeros((0, 1), int))
    return Block([whole], directions)
