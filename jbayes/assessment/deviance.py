"""The two deviances behind DIC."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.graph.evaluate import instantiate
from jbayes.graph.masses import deciding
from jbayes.graph.nodes import Dist, Input, Node, causes
from jbayes.library import xp
from jbayes.posterior.likelihood import Observations
from jbayes.statistics.pareto import log_mean_exp

if TYPE_CHECKING:
    from jbayes.posterior.draws import Posterior

_Map = Callable[[np.ndarray], np.ndarray]


def deviances(posterior: Posterior, scored: Observations) -> np.ndarray:
    """Each point's mean deviance, and its deviance at the mean of the likelihood's arguments.

    Some arguments have no meaningful mean: a choice between distributions, a bound of censoring, a
    count, a mixture's components when their labels switch. There the mean density serves (Celeux et
    al. 2006).
    """
    node, parts = scored.node, list(scored.node.dist.parts())
    links = {leaf: link for part in parts for leaf, link in _links(part).items()}
    means: dict[Node, Any] = dict.fromkeys(links, 0.0)
    mean: Any = 0.0
    density: Any = -np.inf

    def score(distribution: Any) -> np.ndarray:
        values = scored.log_density(distribution)
        shared = np.repeat(values / len(scored.flat), node.size, 1) if scored.linked else values
        return shared[:, scored.flat]

    def plugged_in(leaf: Any) -> np.ndarray:
        return links[leaf][1](means[leaf]) if leaf in links else leaf.filled[None]

    for block in posterior.blocks([node, *causes(node)]):
        share, values = block.count / math.prod(posterior.shape), score(block.distribution(node))
        mean = mean + share * values.mean(axis=0)
        density = np.logaddexp(density, log_mean_exp(values, axis=0) + math.log(share))
        for leaf, (unlink, _) in links.items():
            means[leaf] += share * unlink(block.value(leaf)).mean(axis=0, keepdims=True)
    plugged = score(instantiate(node.dist, len(node.events), plugged_in))[0]
    chosen = any(leaf in means for leaf in deciding(node.dist, "branch", "bound"))
    mixed = any(d.traits.mixture for d in parts)
    if chosen or not np.isfinite(plugged).all() or (mixed and np.sum(plugged - mean) < 0):
        plugged = density
    return -2 * np.array([mean, plugged])


def _links(dist: Dist) -> dict[Node, tuple[_Map, _Map]]:
    """For each uncertain argument, the way to the scale on which it is averaged, and back.

    Probabilities and rates are averaged as such, so `logit_p=x` scores as `p=invlogit(x)` does.
    """
    links: dict[Node, tuple[_Map, _Map]] = {}
    for spelling, argument in dist.arguments.items():
        link: tuple[_Map, _Map] = np.asarray, np.asarray
        if spelling.startswith("logit_"):
            link = (_softmax, np.log) if dist.cores[spelling] else (xp.expit, xp.logit)
        elif spelling.startswith("log_"):
            link = np.exp, np.log
        for item in argument if isinstance(argument, list) else [argument]:
            if isinstance(item, Node) and not isinstance(item, Input):
                links[item] = link
    return links


def _softmax(logits: np.ndarray) -> np.ndarray:
    return xp.softmax(logits, axis=-1)
