"""What becomes of each unknown: sampled, summed out, moved by Metropolis, or drawn afterwards."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from jbayes import limits
from jbayes.compiler.elimination import Latent, tables_for
from jbayes.compiler.rewrites.circles import on_circles
from jbayes.compiler.rewrites.recentring import recentred
from jbayes.compiler.rewrites.sticks import as_stick
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import Term, depends_on, filled, needed_gaps, own_term, per_event
from jbayes.errors import ModelError, pointing_at
from jbayes.graph import Graph
from jbayes.graph.evaluate import probe
from jbayes.graph.nodes import Dist, Node, Random, ancestors, causes, is_op, randoms_in
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS


@dataclass(frozen=True, eq=False)
class Plan:
    """The sampler's coordinates, and the terms as the model wrote them."""

    sites: list[Site]
    marginalised: list[Latent]
    metropolis: list[Latent]
    terms: list[Term]
    needed: dict[Random, np.ndarray]
    """The unknown entries that the density depends on, in the order of placing. The others are
    drawn afterwards."""
    mode: bool
    lines: list[Random]
    """The `~` lines that have a part in the density."""
    potentials: list[Node]


def make_plan(graph: Graph, without: Collection[str], mode: bool) -> Plan:
    """With `mode`, every continuous parameter keeps coordinates, so that all of it has a mode."""
    needed, owned = _needed(graph, mode)
    latents = [Latent(r, entries) for r, entries in needed.items() if r.dist.discrete]
    continuous = [random for random in needed if not random.dist.discrete]
    # A line that depends on a discrete unknown is a term, so that tables and steps see it.
    discrete = {latent.random for latent in latents}
    apart = {r for r in continuous if r.data is None and discrete.isdisjoint(ancestors(causes(r)))}
    terms = [term for random, term in owned if random not in apart]
    marginalised = _summable(latents, terms, continuous)
    sites: list[Site] = []
    for random in continuous:
        start = sites[-1].start + sites[-1].size if sites else 0
        site = _site(random, needed[random], start, in_terms=random not in apart)
        sites.append(_rewritten(site, graph, without) if random in apart and not mode else site)
    if "centring" not in without and not mode:
        sites = on_circles(sites, terms)
    if "sweep" not in without and not mode:
        sites = recentred(sites, terms)
    last = {site.random for site in sites if site.shifts}
    needed = dict(sorted(needed.items(), key=lambda item: item[0] in last))
    metropolis = [latent for latent in latents if latent not in marginalised]
    lines = [random for random, _ in owned if random is not None]
    potentials = [term.node for random, term in owned if random is None]
    return Plan(sites, marginalised, metropolis, terms, needed, mode, lines, potentials)


def _needed(
    graph: Graph, mode: bool
) -> tuple[dict[Random, np.ndarray], list[tuple[Random | None, Term]]]:
    """Works back from what is observed to the unknowns that it depends on."""
    potentials = () if graph.prior else graph.potentials
    terms: list[tuple[Random | None, Term]] = [
        (None, Term("target", n.span, n)) for n in potentials
    ]
    upstream = set(randoms_in(potentials))
    needed = {}
    for random in reversed(graph.randoms):
        entries = np.zeros(random.shape, bool)
        if random.data is None or not random.known.any():
            known = probe(random)
            kept = not known.normalised or (mode and random.data is None and not known.discrete)
            entries |= random in upstream or kept
            if not (entries.any() or known.proper):
                cause = (
                    f"`{random.name}` has an improper prior, and nothing observed depends on it."
                )
                raise ModelError(
                    cause, "Give it a proper prior, such as a wide Normal.", random.span
                )
        elif random in upstream and not random.known.all() and not graph.prior:
            entries = needed_gaps(random, [term for _, term in terms])
        if entries.any():
            needed[random] = entries
        term = None if graph.prior and not entries.any() else own_term(random, entries)
        if term is not None:
            terms.append((random, term))
            upstream.update(randoms_in([term.node]))
    count = sum(int(entries.sum()) for entries in needed.values())
    if count > limits.PARAMETERS:
        raise ModelError(
            f"The model has {count:,} unknowns; the limit is {limits.PARAMETERS:,}.",
            "Check the declared sizes, or integrate the row-level ones out with `Mixture`.",
            max(needed, key=lambda random: needed[random].sum()).span,
        )
    return dict(reversed(needed.items())), terms[::-1]


def moves_bounds(latent: Latent, continuous: Collection[Random]) -> bool:
    """Whether a continuous unknown's value, at fixed coordinates, can change with the latent."""
    return any(
        probe(random).coordinates is None
        and any(depends_on(c, [latent.random]) for c in causes(random))
        for random in continuous
    )


def _summable(latents: list[Latent], terms: list[Term], continuous: list[Random]) -> list[Latent]:
    """The latents to sum out: those of finitely many states, less the dearest of dear tables."""
    for latent in latents:
        if latent.random.dist.event:
            cause = f"`{latent.random.name}` is an unknown vector of counts with a fixed total."
            remedy = "Observe it, or give each item a `Categorical` of its own."
            raise ModelError(cause, remedy, latent.random.span)
    nodes = ancestors(term.node for term in terms)
    opaque = [node for node in nodes if is_op(node, prim.FOREIGN_DENSITY)]
    marginalised = [
        latent
        for latent in latents
        if latent.states is not None
        and not latent.random.dist.opaque
        and not any(depends_on(node, [latent.random]) for node in opaque)
        and not moves_bounds(latent, continuous)
    ]
    while dear := [table for table in tables_for(marginalised, terms) if not table.affordable()]:
        marginalised.remove(dear[0].latents[int(np.argmax(dear[0].log_states()))])
    return marginalised


def _site(random: Random, entries: np.ndarray, start: int, in_terms: bool) -> Site:
    known, dist = probe(random), random.dist
    events = random.shape[: len(random.events)]
    with pointing_at(random.span):
        free = events + known.free_shape()
    if entries.all():
        return Site(random, dist, start, free, in_terms=in_terms)
    whole = per_event(random, entries) == ~per_event(random, ~entries)
    if np.all(whole):
        rank = len(free) - len(events)
        chosen = np.broadcast_to(per_event(random, entries)[(..., *[None] * rank)], free)
    elif free == random.shape and known.support() == "finite":
        flat = DISTRIBUTIONS["Flat"]
        dist = Dist(family=flat, arguments={}, cores={}, axes=(), event=(), span=dist.span)
        chosen = entries
    else:
        raise ModelError(
            f"Some values of `{random.name}` lack only a few entries, which its distribution ties"
            " to the others, and another line depends on them.",
            "Fill those entries in, or mark the whole of each such value as missing.",
            random.span,
        )
    return Site(random, dist, start, free, chosen, filled(random), entries, in_terms)


def _rewritten(site: Site, graph: Graph, without: Collection[str]) -> Site:
    """The site in better coordinates than those that the model wrote."""
    random = site.random
    dist = site.dist if "sticks" in without else as_stick(site.dist)
    known = probe(replace(random, dist=dist))
    family = known.location_scale()
    hierarchical = family is not None and any(np.isnan(part).any() for part in family)
    centring = "centred"
    if hierarchical and "centring" not in without:
        # The weights are chosen entry by entry, which has no meaning where labels switch.
        switches = any(random in process.components for process in graph.processes)
        centring = "non-centred" if switches else "adaptive"
    logits: list[Node] = []
    if known.coordinates == "logit":
        logits = [n for n in graph.nodes if is_op(n, prim.LOGIT) and n.args == (random,)]
    return replace(site, dist=dist, centring=centring, logits=tuple(logits))  # type: ignore[arg-type]
