"""What becomes of each unknown: sampled, summed out, moved by Metropolis, or drawn afterwards."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jbayes import limits
from jbayes.compiler.chains import Chain, as_chain
from jbayes.compiler.elimination import FEW_STATES, Latent, StateTable
from jbayes.compiler.proposals import Jump
from jbayes.compiler.sites import Site
from jbayes.compiler.switches import SwitchPoint
from jbayes.compiler.terms import Term, depends_on, filled, needed_gaps, own_term, prior_of
from jbayes.compiler.transforms import Entries, SomeEntries
from jbayes.errors import ModelError, pointing_at
from jbayes.graph import Graph
from jbayes.graph.evaluate import Evaluator, before_sampling
from jbayes.graph.likelihood import of_gaps
from jbayes.graph.nodes import Dist, Node, Random, ancestors, causes, is_op, per_event, randoms_in
from jbayes.graph.possible import states
from jbayes.graph.recurrence import Recurrence
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.xp import Array

_INDEPENDENCE = (
    "There are few dimensions, so independence Metropolis takes the place of NUTS if it finds a"
    " proposal that covers the posterior."
)
_SET_DURATION = (
    "There are many dimensions, so Hamiltonian Monte Carlo with trajectories of a tuned duration"
    " takes the place of NUTS if it is stable and mixes well."
)


@dataclass(frozen=True, eq=False)
class Integral:
    """Gaussian unknowns that a rewrite has integrated out of the density."""

    randoms: Sequence[Random]
    means: Mapping[Node, Node]
    """For each node through which the terms read them, its mean given all else: its value there."""
    volume: Node
    """What makes the terms at that mean add up to the log of their integral."""
    draw: Callable[[Evaluator, np.random.Generator, int], dict[Random, np.ndarray]]
    """So many draws of each, as (draw, entry), given the data and the other unknowns' values."""
    cost: int
    """Of one evaluation, as `Target.cost` counts."""
    width: int
    """The entries of the largest array in one evaluation."""
    rounding: Callable[[Evaluator, np.random.Generator, int], np.ndarray]
    """For each of so many positions, the log density's rounding error; NaN if there is no draw."""
    setup: int = 0
    """The part of `cost` that stands for the compile."""


@dataclass(frozen=True, eq=False)
class StandIn:
    """A variable as it was `written`, and the Normals that a sweep draws in its place."""

    written: Random
    drawn: Random
    from_drawn: Node
    from_written: Node


@dataclass(frozen=True, eq=False)
class Gibbs:
    """A Gibbs sweep over Gaussian unknowns. They are the end of `z`, and their `sums` follow."""

    randoms: Sequence[Random]
    sums: Sequence[Node]
    """Numbers that depend on those alone, and so are computed once a sweep."""
    step: Callable[..., Array]
    """`(density, x, z, centring, normals)` to the next `x` and `z`, end to end, under a trace."""
    normals: int
    """How many standard Normals it takes."""
    integrated: Callable[[Plan], Plan | None]
    """The plan of the same `x` with the unknowns integrated out, unless that is out of reach."""
    stand_ins: Sequence[StandIn] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    """The sampler's coordinates, and the terms of the density over them."""

    graph: Graph
    mode: bool
    """Whether it is for finding the mode, and not for sampling."""
    sites: Sequence[Site]
    """In an order in which they can be placed."""
    marginalised: Sequence[Latent]
    metropolis: Sequence[Latent]
    terms: Sequence[Term]
    needed: dict[Random, np.ndarray]
    """The unknown entries that the data inform, in the order of placing. The others are drawn
    afterwards from their own lines."""
    lines: Sequence[Random]
    """The `~` lines that have a part in the density."""
    potentials: Sequence[Node]
    conflict: Mapping[Random, np.ndarray] = field(default_factory=dict)
    """Coefficients whose priors contradict the data: their values on its side, and on theirs."""
    integrals: Sequence[Integral] = ()
    gibbs: Gibbs | None = None
    jumps: Sequence[Jump] = ()
    batched: bool = False
    """Whether like operations are traced as one."""
    few_dimensions: bool = False
    """Whether an independence sampler is tried before NUTS."""
    many_dimensions: bool = False
    """Whether trajectories of a set duration are tried during warm-up."""

    @property
    def notes(self) -> list[str]:
        """What the rewrites did, a sentence each."""
        named = [(r.name, "integrated out, and drawn afterwards") for r in self.integrated]
        named += [(r.name, "drawn by Gibbs sampling, in blocks") for r in self.by_gibbs]
        named += [(site.random.name, site.note) for site in self.sites]
        named += [(term.name, term.note) for term in self.terms]
        sentences = [f"`{self.graph.written(name)}`: {note}." for name, note in named if note]
        sentences += ["Like operations are computed together, as arrays."] * self.batched
        sentences += [_INDEPENDENCE] * self.few_dimensions + [_SET_DURATION] * self.many_dimensions
        return sentences + [jump.note for jump in self.jumps]

    @property
    def size(self) -> int:
        """Of a position."""
        return sum(site.size for site in self.sites)

    @property
    def roots(self) -> list[Node]:
        """The nodes that the density reads: its terms, and the arguments of its sites' lines."""
        arguments = (cause for site in self.sites for cause in causes(site.random))
        return [*(term.node for term in self.terms), *arguments]

    @property
    def latents(self) -> list[Latent]:
        """The discrete unknowns, whether they are summed out or Metropolis moves them."""
        return [*self.marginalised, *self.metropolis]

    @property
    def sampled(self) -> list[Random]:
        """The variables that have coordinates, or that Metropolis moves."""
        return [site.random for site in self.sites] + [each.random for each in self.metropolis]

    @property
    def integrated(self) -> list[Random]:
        return [random for integral in self.integrals for random in integral.randoms]

    @property
    def means(self) -> dict[Node, Node]:
        """The nodes whose values are those of others."""
        means = {r: mean for integral in self.integrals for r, mean in integral.means.items()}
        return means | {each.written: each.from_drawn for each in self.stand_ins}

    @property
    def stand_ins(self) -> Sequence[StandIn]:
        return self.gibbs.stand_ins if self.gibbs else ()

    @property
    def by_gibbs(self) -> Sequence[Random]:
        written = {each.drawn: each.written for each in self.stand_ins}
        return [written.get(random, random) for random in self.gibbs.randoms] if self.gibbs else ()

    @property
    def hidden_states(self) -> list[Random]:
        """The variables with unknown entries, of finitely many states, that read their own past."""
        return [r for r in self.graph.recurrences if not r.known.all() and states(r) is not None]

    def discrete_parts(self) -> Iterator[tuple[Latent, slice]]:
        """Each latent that Metropolis moves, with its slice of `z`."""
        start = 0
        for latent in self.metropolis:
            yield latent, slice(start, start + latent.size)
            start += latent.size

    def gibbs_parts(self) -> Iterator[tuple[Node, slice]]:
        """The sweep's unknowns and sums, each with its slice of `z`."""
        start = sum(latent.size for latent in self.metropolis)
        for node in (*self.gibbs.randoms, *self.gibbs.sums) if self.gibbs else ():
            yield node, slice(start, start + node.size)
            start += node.size

    @property
    def z_size(self) -> int:
        parts = [*self.discrete_parts(), *self.gibbs_parts()]
        return parts[-1][1].stop if parts else 0

    def with_terms(self, rewrite: Callable[[Term], Term | None]) -> Plan:
        """The plan with a rewrite tried on each term that none has changed yet."""
        return replace(self, terms=[t if t.note else rewrite(t) or t for t in self.terms])

    def without_sites(self, integral: Integral, priors: bool = True) -> Plan:
        """The plan with some sites integrated out, which no other site's line may read.

        Their `priors` become terms, unless the integral counts them.
        """
        volume = Term(integral.randoms[0].name, integral.randoms[0].span, integral.volume)
        plan = self.as_terms(integral.randoms)
        terms = [*(plan if priors else self).terms, volume]
        return replace(plan, terms=terms, integrals=[*self.integrals, integral])

    def as_terms(self, randoms: Collection[Random]) -> Plan:
        """The plan in which these have no coordinates, and terms have their density."""
        sites, priors = list[Site](), []
        for site in self.sites:
            if site.random not in randoms:
                sites.append(replace(site, start=sum(each.size for each in sites)))
            elif not site.in_terms:
                priors.append(prior_of(site.random))
        return replace(self, sites=sites, terms=[*self.terms, *priors])


def make_plan(graph: Graph, mode: bool) -> Plan:
    """The plan of the model as written. With `mode`, every continuous parameter has coordinates."""
    needed, owned = _needed(graph, mode)
    latents = [Latent(r, entries) for r, entries in needed.items() if r.dist.discrete]
    continuous = [random for random in needed if not random.dist.discrete]
    # A line that depends on a discrete unknown is a term, so that tables and steps see it.
    discrete = {latent.random for latent in latents}
    apart = {r for r in continuous if r.data is None and discrete.isdisjoint(ancestors(causes(r)))}
    apart -= graph.recurrences.keys()
    terms = [term for random, term in owned if random not in apart]
    marginalised = _summable(latents, terms, continuous)
    sites: list[Site] = []
    for random in continuous:
        start = sites[-1].start + sites[-1].size if sites else 0
        site = _site(random, needed[random], start, in_terms=random not in apart)
        if random in graph.recurrences and site.dist is random.dist:
            site = replace(site, dist=graph.recurrences[random].opened(random).dist)
        site = replace(site, dist=of_gaps(random, site.dist))
        sites.append(_with_shortcuts(site, graph) if random in apart and not mode else site)
    metropolis = [latent for latent in latents if latent not in marginalised]
    lines = [random for random, _ in owned if random is not None]
    potentials = [term.node for random, term in owned if random is None]
    return Plan(graph, mode, sites, marginalised, metropolis, terms, needed, lines, potentials)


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
    for recurrence, group in itertools.groupby(
        reversed(graph.randoms), lambda random: graph.recurrences.get(random, random)
    ):
        lines, later = list(group), [term for _, term in terms]
        if isinstance(recurrence, Recurrence) and not graph.prior:
            # The known entries of a series read its unknown ones.
            own = [own_term(line, np.zeros(line.shape, bool)) for line in lines]
            later += filter(None, own)
            upstream.update(randoms_in(term.node for term in own if term))
        informed = {line: _informed(graph, mode, line, line in upstream, later) for line in lines}
        if isinstance(recurrence, Recurrence):
            informed = recurrence.informed(informed)
        for random, entries in informed.items():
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


def _informed(
    graph: Graph, mode: bool, random: Random, is_read: bool, terms: Sequence[Term]
) -> np.ndarray:
    """The unknown entries of one line that the terms need."""
    entries = np.zeros(random.shape, bool)
    if random.data is None or not random.known.any():
        known = before_sampling(random)
        kept = not known.normalised or (mode and random.data is None and not known.discrete)
        entries |= is_read or kept
        if not (entries.any() or known.proper):
            name = graph.written(random.name)
            cause = f"`{name}` has an improper prior, and nothing observed depends on it."
            raise ModelError(cause, "Give it a proper prior, such as a wide Normal.", random.span)
    elif is_read and not random.known.all() and not graph.prior:
        entries = needed_gaps(random, terms)
    return entries


def moves_bounds(latent: Latent, continuous: Collection[Random]) -> bool:
    """Whether a continuous unknown's value, at fixed coordinates, can change with the latent."""
    return any(
        before_sampling(random).coordinates is None
        and any(depends_on(c, [latent.random]) for c in causes(random))
        for random in continuous
    )


def _summable(latents: list[Latent], terms: list[Term], continuous: list[Random]) -> list[Latent]:
    """The latents to sum out: those of finitely many states, as far as their tables are cheap."""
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
    # Metropolis takes over one latent after another, until every table is affordable.
    while costly := [table for table in tables_for(marginalised, terms) if not table.affordable()]:
        marginalised.remove(_first_to_go(costly[0]))
    return marginalised


def _first_to_go(table: StateTable) -> Latent:
    """The latent with the most states; but a chain last, since Metropolis mixes worst on those."""
    alone = [tables_for([x], list(table.terms))[0] for x in table.latents]
    chains = [each.latents[0] for each in alone if isinstance(each, Chain)]
    logs = dict(zip(table.latents, table.log_states(), strict=True))
    return max(table.latents, key=lambda latent: (latent not in chains, logs[latent]))


def tables_for(latents: Sequence[Latent], terms: Sequence[Term]) -> list[StateTable]:
    """The cheapest way to sum out each set of latents that are connected through terms."""
    sets: list[tuple[list[Latent], set[Term]]] = []
    for latent in latents:
        members, shared = [latent], {t for t in terms if depends_on(t.node, [latent.random])}
        for other in [each for each in sets if each[1] & shared]:
            sets.remove(other)
            members, shared = other[0] + members, other[1] | shared
        sets.append((members, shared))
    return [_cheapest(members, [t for t in terms if t in shared]) for members, shared in sets]


def _cheapest(latents: Sequence[Latent], terms: Sequence[Term]) -> StateTable:
    table = StateTable(latents, terms)
    if table.states <= FEW_STATES:
        return table
    if table.widths == [1]:
        switch = SwitchPoint(latents, terms)
        return switch if switch.comparisons else table
    chain = as_chain(latents, terms) if max(table.widths) > 1 else None
    return chain if chain and sum(chain.sizes()) < sum(table.sizes()) else table


def _site(random: Random, entries: np.ndarray, start: int, in_terms: bool) -> Site:
    known, dist = before_sampling(random), random.dist
    events = random.shape[: len(random.events)]
    with pointing_at(random.span):
        free = events + known.free_shape()
    if entries.all():
        return Site(random, dist, start, Entries(free), in_terms=in_terms)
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
    some = SomeEntries(chosen, entries, filled(random))
    return Site(random, dist, start, some, in_terms=in_terms)


def _with_shortcuts(site: Site, graph: Graph) -> Site:
    if site.dist.family is DISTRIBUTIONS["LKJ"]:
        primitive = prim.CHOLESKY
    elif before_sampling(site.random).coordinates == "logit":
        primitive = prim.LOGIT
    else:
        return site
    nodes = (n for n in graph.nodes if is_op(n, primitive) and n.args == (site.random,))
    return replace(site, shortcuts=tuple(nodes))
