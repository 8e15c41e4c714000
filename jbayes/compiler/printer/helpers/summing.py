"""Summing out discrete parameters, and drawing them given the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import lax

from jbayes.compiler.printer.helpers.composed import log_sum


def by_group(terms: Sequence[Any], groups: Sequence[Any], count: int) -> Any:
    """The total of the terms' entries in each group, and last that of the entries in none (-1)."""
    totals = jnp.zeros(count + 1)
    for term, group in zip(terms, groups, strict=True):
        totals = totals.at[group].add(jnp.broadcast_to(term, jnp.shape(group)))
    return jnp.where(jnp.isnan(totals), -jnp.inf, totals)


def sum_out(
    name: str, log_terms: Callable[..., Any], states: Any, groups: Sequence[Any], key: Any
) -> Any:
    """Sums out a parameter whose entries are independent given the rest, and draws it.

    `groups` has the numbers of its entries, and for each term the entry that each place reads.
    """
    own, *read = map(jnp.asarray, groups)
    each = jax.vmap(lambda k: by_group(log_terms(jnp.full(own.shape, k)), read, own.size))(states)
    numpyro.factor(name, log_sum(each[:, :-1]).sum() + each[0, -1])
    return states[jax.random.categorical(key, each[:, :-1], axis=0)][own]


def values_in(layout: Any, state: Any) -> list[Any]:
    """Each parameter, when each group is in a joint state."""
    states = jnp.asarray(layout["states"])
    parts = zip(layout["groups"], layout["columns"], layout["known"], strict=True)
    return [jnp.where(at < 0, known, states[state[at], column]) for at, column, known in parts]


def sum_out_jointly(name: str, log_terms: Callable[..., Any], layout: Any, key: Any) -> Any:
    """Sums out parameters whose entries meet in small groups, and draws them.

    `layout` has a row of `states` for each joint state, and those `allowed` in each group; each
    entry's place in `groups` and `columns`, or its `known` value; and the groups of the `terms`.
    """
    size, count = layout["allowed"].shape

    def cells(state: Any) -> Any:
        terms = log_terms(*values_in(layout, jnp.full(count, state)))
        return by_group(terms, layout["terms"], count)

    each = jax.vmap(cells)(jnp.arange(size))
    table = jnp.where(layout["allowed"], each[:, :-1], -jnp.inf)
    numpyro.factor(name, log_sum(table).sum() + each[0, -1])
    return values_in(layout, jax.random.categorical(key, table, axis=0))


def sum_out_chain(name: str, log_terms: Callable[..., Any], layout: Any, key: Any) -> Any:
    """Sums out hidden states by the forward algorithm, and draws a path backwards.

    `layout` has a row of `states` for each joint state, and those `allowed` at each step; each
    entry's step in `groups` and place in `columns`, or its `known` value; and the `terms`' steps.
    """
    size, count = layout["allowed"].shape
    is_odd, states = np.arange(count) % 2 == 1, jnp.arange(size)

    def cells(even: Any, odd: Any) -> Any:
        """A term reads two steps in a row, so one pass gives every step's at a pair of states."""
        terms = log_terms(*values_in(layout, jnp.where(is_odd, odd, even)))
        return by_group(terms, layout["terms"], count)[:-1]

    pairs = jax.vmap(jax.vmap(cells, (None, 0)), (0, None))(states, states)
    links = jnp.where(is_odd, pairs, pairs.swapaxes(0, 1))
    links = jnp.moveaxis(jnp.where(layout["allowed"], links, -jnp.inf), -1, 0)

    def forward(reached: Any, link: Any) -> Any:
        return log_sum(reached[:, None] + link), reached[:, None] + link

    def backward(state: Any, step: Any) -> Any:
        return jax.random.categorical(step[1], step[0][:, state]), state

    last, ways = lax.scan(forward, jnp.where(states == 0, 0.0, -jnp.inf), links)
    numpyro.factor(name, log_sum(last))
    keys = jax.random.split(key, count + 1)
    end = jax.random.categorical(keys[0], last)
    return values_in(layout, lax.scan(backward, end, (ways, keys[1:]), reverse=True)[1])
