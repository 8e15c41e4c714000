"""Sums, draws and marginals over the paths of a chain of discrete states.

`links[i, j, ..., t]` is the log weight of step t, if it goes from state i to state j. Every path
starts from state 0. All of it is in log space, since a state whose probability rounds to 0 can be
the only one that explains what comes later.

The forward algorithm takes one step at a time, at a cost of states². Joining two steps into one
costs states³, but many pairs can be joined at once. So a compiled chain is cut into *lanes* that
advance side by side, and in NumPy it is halved again and again.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jbayes.library import quick_log, xp
from jbayes.library.numerics import logsumexp
from jbayes.library.xp import Array, traced

_MOST_STATES, _FEW_STEPS = 5, 256
"""With more states, or fewer steps, one lane is the fastest."""
_VECTOR = 8
"""Lanes come in multiples of the widest vector instruction."""
_CALL_ENTRIES = 8000
"""NumPy computes so many entries in the time that Python takes over one step."""
_FLOOR, _EXACT = -350.0, math.exp(-300)
"""Raising log weights to the first keeps products of two from underflowing, and changes no digit of
a sum that is above the second."""


def lanes_for(steps: int, states: int) -> int:
    """How many lanes `log_sum` should be given."""
    if states > _MOST_STATES or steps < _FEW_STEPS:
        return 1
    return _VECTOR * round(math.sqrt(steps) / _VECTOR)


def log_total(table: Array) -> Array:
    """The log of the sum of exponentials over the states, which are the first axis."""
    return logsumexp(table, 0)


def _sum_and_shares(terms: Sequence[Array]) -> tuple[Array, Callable[[Sequence[Array]], Array]]:
    """The log of the sum of the exponentials, and a function for a mean weighted by those."""
    top = _highest(terms)
    finite = xp.maximum(top, -np.finfo(top.dtype).max)
    if len(terms) == 2:  # One exponential will do, and one array for the gradient.
        less = xp.exp(xp.minimum(*terms) - finite)
        return top + quick_log.log(
            1 + less
        ), lambda x: x[1] + xp.where(terms[0] > terms[1], 1.0, less) / (1 + less) * (x[0] - x[1])
    weights = [xp.exp(term - finite) for term in terms]
    total = xp.maximum(sum(weights[1:], weights[0]), 1.0)
    return top + quick_log.log(total), lambda x: sum(
        weight * (1 / total) * each for weight, each in zip(weights, x, strict=True)
    )


@functools.cache
def _differentiable() -> Callable[[Sequence[Array]], Array]:
    import jax

    def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        value, mean = _sum_and_shares(primals[0])
        return value, mean(tangents[0])

    log_add = jax.custom_jvp(lambda terms: _sum_and_shares(terms)[0])
    log_add.defjvp(derivative)
    return log_add


def _log_add(terms: Sequence[Array]) -> Array:
    """The log of the sum of the exponentials, with a finite gradient where it is -inf."""
    return _differentiable()(terms) if traced(terms) else _sum_and_shares(terms)[0]


def _highest(terms: Sequence[Array]) -> Array:
    return functools.reduce(xp.maximum, terms)


def _advanced(weights: Array, link: Array, add: Any = _log_add) -> Array:
    """The (state, ...) weights one step on."""
    if len(link) > _MOST_STATES:  # An operation for each state would be slow to compile.
        terms = weights[:, None] + link
        return log_total(terms) if add is _log_add else terms.max(0)
    return add([weights[k] + link[k] for k in range(len(link))])


def _joined(first: Array, second: Array, add: Any = _log_add) -> Array:
    """The links across two steps."""
    if add is _log_add and len(first) > 2 and not traced(first, second):
        return _matrix_product(first, second)
    return add([first[:, k, None] + second[None, k] for k in range(len(first))])


def _matrix_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same with states² exponentials. The few sums that are too small are done again."""
    rows, columns = np.nan_to_num(first.max(1, keepdims=True)), np.nan_to_num(second.max(0))
    left, right = (
        np.exp(np.maximum(links - top, _FLOOR)) * (links > -np.inf)
        for links, top in ((first, rows), (second, columns))
    )
    product = np.einsum("ik...,kj...->ij...", left, right)
    found = np.log(product) + rows + columns
    if (small := (product > 0) & (product < _EXACT)).any():
        i, j, *at = np.nonzero(small)
        found[small] = _log_add([first[i, k, *at] + second[k, j, *at] for k in range(len(first))])
    return found


def _staying(links: Array) -> np.ndarray:
    """One step like these, which stays in its state."""
    stay = np.where(np.eye(len(links)), 0.0, -np.inf)
    return np.broadcast_to(stay[:, :, *[None] * (links.ndim - 3)], links.shape[:-1])


def _paired(links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The even steps and the odd ones, made as many."""
    if links.shape[-1] % 2:
        links = np.concatenate([links, _staying(links)[..., None]], axis=-1)
    return links[..., ::2], links[..., 1::2]


def _interleaved(even: np.ndarray, odd: np.ndarray, count: int) -> np.ndarray:
    return np.stack([even, odd], axis=-1).reshape((*even.shape[:-1], -1))[..., :count]


def _halves(links: Array) -> bool:
    """Whether to halve the chain, or to go along it step by step."""
    return not traced(links) and links.shape[-1] > 1 and links[..., 0].size < _CALL_ENTRIES


def _scan(step: Callable[..., Array], value: Array, *arrays: Array) -> tuple[Array, Array]:
    """The value after all steps along the arrays' last axes, and the value before each."""
    arrays = tuple(xp.moveaxis(array, -1, 0) for array in arrays)
    if traced(arrays):
        import jax

        value, before = jax.lax.scan(lambda old, own: (step(old, *own), old), value, arrays)
    else:
        *before, value = itertools.accumulate(
            zip(*arrays, strict=True), lambda old, own: step(old, *own), initial=value
        )
    return value, xp.moveaxis(before, 0, -1)


def _both_ways(links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (state, ..., step) total weights of the ways to each step, and of those on from it."""
    if not _halves(links):
        after = _scan(_advanced, np.zeros(links.shape[1:-1]), links.swapaxes(0, 1)[..., ::-1])[1]
        return _scan(_advanced, _staying(links)[0], links)[1], after[..., ::-1]
    (even, odd), count = _paired(links), links.shape[-1]
    before, after = _both_ways(_joined(even, odd))
    return (
        _interleaved(before, _advanced(before, even), count),
        _interleaved(_advanced(after, odd.swapaxes(0, 1)), after, count),
    )


def transposed(values: Array, columns: int) -> Array:
    """The last axis, which holds rows of so many columns, read column by column."""
    table = values.reshape((*values.shape[:-1], -1, columns))
    return xp.swapaxes(table, -1, -2).reshape(values.shape)


def log_sum(links: Array, lanes: int) -> Array:
    """The log of the total weight of all paths. The steps are the lanes' first, then second..."""
    if not traced(links):
        links = transposed(links, lanes)
        while _halves(links):
            links = _joined(*_paired(links))
    elif lanes > 1:
        links = xp.swapaxes(links.reshape((*links.shape[:-1], -1, lanes)), -1, -2)
        links = _scan(_joined, _staying(links), links)[0]
    return log_total(_scan(_advanced, _staying(links)[0], links)[0])


def surroundings(links: np.ndarray) -> np.ndarray:
    """For each link, the log of the total weight of the paths through it, without its own."""
    before, after = _both_ways(links)
    return before[:, None] + after


def pick(weights: Array, uniforms: Array, best: bool) -> Array:
    """Positions along the first axis of unnormalised log weights: drawn, or else the `best`."""
    if best:
        return weights.argmax(0)
    if len(weights) == 2:  # One exponential will do.
        return 1 * (uniforms * (1 + xp.exp(weights[1] - weights[0])) >= 1)
    running = xp.cumsum(xp.exp(weights - weights.max(0)), axis=0)
    return (running[:-1] <= uniforms * running[-1]).sum(0)


def path(links: Array, uniforms: Array, best: bool) -> Array:
    """The (..., step) states of a path, from a uniform draw for each step; or of the `best` one."""

    def at(links: Array, states: Array, axis: int) -> Array:
        if len(links) == 2:  # A selection is quicker than a gather.
            return xp.where(states, *xp.moveaxis(links, axis, 0)[::-1])
        return xp.take_along_axis(links, states[None, None], axis=axis).squeeze(axis)

    add, count = _highest if best else _log_add, links.shape[-1]
    if _halves(links):
        even, odd = _paired(links)
        # A step that was added stays in its state, so the step before it has no use for its draw.
        uniforms = np.concatenate([uniforms, uniforms[..., count - count % 2 :]], axis=-1)
        ends = path(_joined(even, odd, add), uniforms[..., 1::2], best)
        starts = np.concatenate([0 * ends[..., :1], ends[..., :-1]], axis=-1)
        middles = pick(at(even, starts, 0) + at(odd, ends, 1), uniforms[..., ::2], best)
        return _interleaved(middles, ends, count)

    def back(state: Array, weights: Array, link: Array, uniforms: Array) -> Array:
        return pick(weights + at(link, state, 1), uniforms, best)

    # Forward filtering, backward sampling. The last step back, to the start, has no choice.
    last, before = _scan(functools.partial(_advanced, add=add), _staying(links)[0], links)
    rest = before[..., ::-1], links[..., ::-1], uniforms
    return _scan(back, pick(last, uniforms[..., -1], best), *rest)[1][..., ::-1]
