"""Model problems that show only in the draws: invalid arguments, and too few atoms in a `DP`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Graph, Input, Node, Random
from jbayes.graph.evaluate import Evaluator, before_sampling, instantiate
from jbayes.graph.nodes import ancestors, causes, is_op
from jbayes.library import primitives as prim
from jbayes.posterior.ancestral import Conditional, repeated_data, rows_of
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import evenly_spaced

_Value = Callable[[Node], np.ndarray]
_MOST_PROBES, _LEAST_PROBES, _PROBED_VALUES = 200, 4, 1_000_000
"""Larger models get fewer probes, so that the check takes a fraction of a second."""
_NOTABLE_SHARE = 0.02
"""Rounding can break a rule far out in a tail, so a few probes prove nothing."""
_LAST_WEIGHT, _LAST_MEMBERS = 0.01, 0.5
"""The weight, and the expected members, past which a process's last component matters."""


def domain_violations(posterior: Posterior) -> Iterator[str]:
    """The lines whose arguments can leave their domain.

    No draw of the posterior shows it, since the density is zero there. So the probes are draws of
    the prior, and draws of the posterior moved twice as far from their centre.
    """
    graph = posterior.graph
    lines = [r for r in graph.randoms if not all(isinstance(c, Input) for c in causes(r))]
    largest = max((node.size for node in graph.nodes), default=1)
    count = int(np.clip(_PROBED_VALUES // largest, _LEAST_PROBES, _MOST_PROBES))
    widened: list[_Value] = [block.value for block in _widened(posterior, count).blocks()]
    probes = [widened, _prior(graph, count)]
    for random in lines:
        rules = (rule for values in probes for rule in _often_broken(random, values))
        if rule := next(rules, None):
            name = graph.written(random.name)
            yield (
                f"On line {random.span.line}, the distribution of `{name}` can get arguments"
                f" outside its domain: {rule}. The density is zero there, which cuts the priors off"
                " and can cause divergences. Try priors that stay inside, or a link such as `exp`,"
                " `invlogit` or `softmax`."
            )


def _widened(posterior: Posterior, count: int) -> Posterior:
    _, few = evenly_spaced(posterior.draws, count)
    wider = replace(few, x=2 * few.x - np.median(few.x, axis=1))
    return Posterior(posterior.compiled, wider, posterior.seed)


def _prior(graph: Graph, count: int) -> list[_Value]:
    """Draws of the prior, unless it has none or they would try the notebook's own functions."""
    foreign = any(is_op(n, prim.NOTEBOOK, prim.ODE) for n in graph.nodes)
    if foreign or graph.potentials or not all(before_sampling(r).proper for r in graph.randoms):
        return []
    rng = np.random.default_rng(0)

    def draw(random: Random) -> np.ndarray:
        if random.data is not None and random.known.all():
            return random.data[None]
        values, unknown = repeated_data(random, count), ~random.known
        line = graph.recurrences[random].opened(random) if random in graph.recurrences else random
        values[:, unknown] = Conditional(line, unknown).draw(value, rng, count, rows_of(values))
        return values

    value = Evaluator(1, draw)
    needed = set(ancestors(cause for random in graph.randoms for cause in causes(random)))
    try:
        for random in filter(needed.__contains__, graph.randoms):
            value(random)
    except ModelError:
        return []
    return [value]


def _often_broken(random: Random, blocks: list[_Value]) -> list[str]:
    """The rules that a notable share of the probes break."""
    broken: dict[str, list[np.ndarray]] = {}
    for value in blocks:
        for rule, where in _broken(random, value).items():
            broken.setdefault(rule, []).append(where)
    return [rule for rule, each in broken.items() if np.concatenate(each).mean() > _NOTABLE_SHARE]


def _broken(random: Random, value: _Value) -> dict[str, np.ndarray]:
    """For each rule, which probes break it other than by overflow or underflow."""

    def rounded_in(node: Node) -> np.ndarray:
        exact = value(node)
        if isinstance(node, Input):
            return exact
        return np.clip(np.where(exact == 0, 1e-150, exact), -1e150, 1e150)

    with np.errstate(all="ignore"):
        given = instantiate(random.dist, len(random.events), value).violations()
        broken = {rule: _by_probe(where) for rule, where in given.items()}
        if any(where.any() for where in broken.values()):
            again = instantiate(random.dist, len(random.events), rounded_in).violations()
            broken = {rule: where & _by_probe(again[rule]) for rule, where in broken.items()}
    undefined: Any = sum(_by_probe(np.isnan(value(leaf))) for leaf in causes(random))
    if np.any(undefined):
        computed = [node for node in ancestors(causes(random)) if not isinstance(node, Input)]
        excused = (
            np.isinf(value(n))
            | (np.isnan(value(n)) & (isinstance(n, Random) or is_op(n, prim.ODE)))
            for n in computed
        )
        undefined = (undefined > 0) & (sum(map(_by_probe, excused)) == 0)
    nan = "one is undefined, like the logarithm or the root of a negative number"
    return {**broken, nan: _by_probe(undefined)}


def _by_probe(where: Any) -> Any:
    flags = np.atleast_1d(where)
    return flags.any(axis=tuple(range(1, flags.ndim)))


def short_truncations(posterior: Posterior) -> Iterator[str]:
    """The Dirichlet processes whose last component, which stands for all the rest, matters."""
    for process in posterior.graph.processes:
        size = process.weights.shape[-1]
        last = np.arange(size - 1, process.weights.size, size)
        weight = float(posterior.values(process.weights, last).mean())
        members = process.cluster.size if process.cluster else 1
        if weight > min(_LAST_WEIGHT, _LAST_MEMBERS / members):
            yield (
                f"The truncation of the Dirichlet process behind `{process.name}` is too short: the"
                f" last of its {size} components, which stands for all the rest, has"
                f" {100 * weight:.2g}% of the weight. Try more components, such as `K={3 * size}`."
            )
