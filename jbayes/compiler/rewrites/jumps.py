"""Metropolis proposals that move several variables at once, where NUTS would pass too seldom.

A model gets one only where its data call for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jbayes.compiler.components import Components, is_ordered, mixtures
from jbayes.compiler.elimination import Latent
from jbayes.compiler.plan import Plan
from jbayes.compiler.proposals import Change, Origin
from jbayes.compiler.sites import Site, total
from jbayes.compiler.terms import Term, depends_on
from jbayes.compiler.transforms import OneSidedCentring, PartialCentring
from jbayes.errors import listing
from jbayes.graph.evaluate import Evaluator, before_sampling
from jbayes.graph.nodes import Input, Op, Random, ancestors, causes, randoms_in
from jbayes.library import linalg, xp
from jbayes.library.xp import Array

_MOST_TWO_SIDED = 20
"""With more groups that bound their own effect, the scale's tail is light enough for NUTS."""
_FEW_TWO_SIDED = 4
"""Each steepens that tail by a power of the scale. With no more, it can span decades."""
_LEAST_ONE_SIDED = 2 / 3
"""As a share of the groups. With fewer, the rest hold the scale down."""
_LEAST_CORRELATION = 0.7
"""Below this, two predictors can be in the model together, and trade places by themselves."""
_MOST_PREDICTORS = 2000
"""Their correlations take memory and time as its square."""


def add_jumps(plan: Plan) -> Plan:
    """Adds the jumps that this model and its data need."""
    relabellings = [
        Relabelling(mixture)
        for mixture in mixtures(plan)
        if any(map(is_ordered, mixture.weights)) and not any(map(is_ordered, mixture.axes))
    ]
    return replace(plan, jumps=[*_rescalings(plan), *_exchanges(plan), *relabellings])


def stretch_one_sided(plan: Plan) -> Plan:
    """Gives the effects that `Rescaling` moves coordinates in which their bounds are no walls."""
    new = {}
    for jump in _rescalings(plan):
        site = jump.effect
        real = site.random.ndim == 1 and before_sampling(site.random).coordinates == "real"
        if real and np.count_nonzero(~jump.one_sided) <= _FEW_TWO_SIDED:
            transform = OneSidedCentring(one_sided=jump.one_sided)
            note = f"{site.note}, and in logarithms where its outcomes all agree"
            new[site] = replace(site, transforms=(transform,), note=note)
    return replace(plan, sites=[new.get(site, site) for site in plan.sites])


@dataclass(frozen=True, eq=False)
class Rescaling:
    """Changes a scale, and with it the effects that their data bound on one side only.

    A group whose outcomes all agree is as content with an effect of 1,000 as with one of 10. NUTS
    would have to carry all such effects out together, so it seldom sees the scale's upper tail.
    This is the non-centred half of interweaving (Yu and Meng 2011).
    """

    effect: Site
    one_sided: np.ndarray
    """A mask over the effect's events."""
    scales: Sequence[Site]

    @property
    def note(self) -> str:
        scales = listing(f"`{site.random.name}`" for site in self.scales)
        return (
            f"`{self.effect.random.name}`: the {self.one_sided.sum():,} effects whose outcomes all"
            f" agree also jump in step with {scales}."
        )

    def propose(self, old: Origin, uniforms: Array) -> tuple[Array, Change]:
        ends = np.cumsum([site.size for site in self.scales])
        entries = np.arange(ends[-1])
        # Logistic steps: mostly within a factor of e squared, and now and then far longer.
        step = (entries == _pick(entries, uniforms[0])) * xp.logit(uniforms[1])
        steps = dict(zip(self.scales, xp.split(step, ends[:-1]), strict=True))

        def change(site: Site, new: Evaluator) -> tuple[Array, Array]:
            free = old.free[site]
            if site in self.scales:
                return free + steps[site].reshape(site.free), 0.0
            if site is not self.effect:
                return free, 0.0
            before, after = site.distribution(old.evaluate), site.distribution(new)
            (loc, scale), (new_loc, new_scale) = before.location_scale(), after.location_scale()  # type: ignore[misc]
            if before.matrix_scale:
                moved = linalg.multiply(new_scale, linalg.solve_lower(scale, free - loc))
                ratio = linalg.diagonal(new_scale) / linalg.diagonal(scale)
            else:
                ratio = new_scale / scale
                moved = (free - loc) * ratio
            mask = self.one_sided[(..., *[None] * (free.ndim - self.one_sided.ndim))]
            volume = total(xp.where(mask, xp.log(ratio), 0.0) + np.zeros(site.free), site.free)
            return xp.where(mask, new_loc + moved, free), volume

        return old.z, change


def _rescalings(plan: Plan) -> Iterator[Rescaling]:
    plain = [term.unweighted()[0] for term in plan.terms]
    lines = {term.name: term for term in plain if term.dist and term.dist.discrete}
    for site in plan.sites if lines else ():
        if not site.has(PartialCentring) or not site.random.events:
            continue
        terms = [term for term in plain if depends_on(term.node, [site.random])]
        if not terms or any(lines.get(term.name) is not term for term in terms):
            continue
        mu = site.dist.arguments.get("mu")
        behind = randoms_in(leaf for leaf, _ in site.dist.leaves() if leaf is not mu)
        scales = [s for s in plan.sites if s.random in behind and s.sampled is None]
        one_sided = _one_sided(site.random, terms)
        few_bounded = np.count_nonzero(~one_sided) <= _MOST_TWO_SIDED
        if scales and few_bounded and one_sided.mean() >= _LEAST_ONE_SIDED:
            yield Rescaling(site, one_sided, scales)


def _one_sided(effect: Random, terms: Sequence[Term]) -> np.ndarray:
    """The effect's events whose outcomes all lie at one end of their range."""
    blocks, owned = Latent(effect, np.ones(effect.shape, bool)).blocks(terms)
    above_lowest, below_highest = np.zeros((2, blocks[-1] + 2), bool)
    for term, groups in owned.items():
        assert term.dist is not None and isinstance(term.node, Op)
        value, *leaves = term.node.args
        if not isinstance(value, Input) or term.dist.event:
            return np.zeros((), bool)
        line = Random(
            name=term.name,
            dist=term.dist.with_leaves(leaves, value.axes),
            axes=value.axes,
            span=term.span,
        )
        lowest, highest = before_sampling(line).bounds()
        above_lowest[groups[np.broadcast_to(value.value != lowest, groups.shape)]] = True
        below_highest[groups[np.broadcast_to(value.value != highest, groups.shape)]] = True
    entries = ~(above_lowest & below_highest)[blocks].reshape(effect.shape)
    return np.asarray(entries.all(axis=tuple(range(len(effect.events), effect.ndim))))


@dataclass(frozen=True, eq=False)
class Exchange:
    """Swaps the indicators and the coefficients of two predictors that are near copies.

    Either predictor explains the data, and the way from one to the other, through both or neither,
    can be too improbable to be taken.
    """

    indicator: Latent
    part: slice | None
    """The indicator's slice of `z`, unless it is summed out."""
    coefficients: Sequence[Site]
    pairs: np.ndarray
    ratios: np.ndarray
    """For each pair, what a coefficient of the first is worth as one of the second."""

    @property
    def note(self) -> str:
        return f"`{self.indicator.random.name}`: predictors that are near copies also trade places."

    def propose(self, old: Origin, uniforms: Array) -> tuple[Array, Change]:
        z, places = old.z, np.arange(self.indicator.size)
        first, second, ratio = (_pick(each, uniforms[0]) for each in (*self.pairs.T, self.ratios))
        order = _swapped(places, first, second)
        factors = xp.where(places == first, 1 / ratio, xp.where(places == second, ratio, 1.0))
        if self.part is not None:
            z = z.at[self.part].set(z[self.part][order])

        def change(site: Site, new: Evaluator) -> tuple[Array, Array]:
            free = old.free[site]
            if site not in self.coefficients:
                return free, 0.0
            signed = before_sampling(site.random).coordinates == "real"
            return free[order] * factors if signed else free[order], 0.0

        return z, change


def _exchanges(plan: Plan) -> Iterator[Exchange]:
    for latent in plan.latents:
        indicator = latent.random
        if indicator.ndim != 1 or indicator.data is not None:
            continue
        # The coefficients are multiplied by the indicator, or have a prior that it chooses.
        products = [
            node
            for node in ancestors(term.node for term in plan.terms)
            if node.shape == indicator.shape and depends_on(node, [indicator])
        ]
        partners = randoms_in([*products, *causes(indicator)])
        coefficients = [
            site
            for site in plan.sites
            if site.random in partners and site.free == indicator.shape and site.sampled is None
        ]
        read = [indicator, *(site.random for site in coefficients)]
        for node in ancestors(term.node for term in plan.terms):
            if not (isinstance(node, Op) and any(node.cores) and depends_on(node, read)):
                continue
            matrices = (n for n in ancestors([node]) if isinstance(n, Input) and n.ndim == 2)
            design = next((n for n in matrices if n.shape[1:] == indicator.shape), None)
            if design is not None and indicator.size <= _MOST_PREDICTORS:
                pairs, ratios = _near_copies(design.filled)
                if len(pairs):
                    yield Exchange(
                        latent, dict(plan.discrete_parts()).get(latent), coefficients, pairs, ratios
                    )
                break


def _near_copies(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most correlated pairs of columns, no more than there are columns, with their ratios."""
    spread = design.std(axis=0)
    with np.errstate(all="ignore"):
        standard = (design - design.mean(axis=0)) / spread
        correlations = np.triu(standard.T @ standard / len(design), 1)
    pairs = np.argwhere(np.abs(correlations) > _LEAST_CORRELATION)
    pairs = pairs[np.argsort(-np.abs(correlations[*pairs.T]), kind="stable")[: len(spread)]]
    return pairs, np.sign(correlations[*pairs.T]) * spread[pairs[:, 0]] / spread[pairs[:, 1]]


@dataclass(frozen=True, eq=False)
class Relabelling:
    """Swaps the parameters of two neighbouring components, which are ordered by their weights.

    Where two weights are close, either component can be the heavier, and each order is a mode.
    """

    mixture: Components

    @property
    def note(self) -> str:
        names = listing(f"`{site.random.name}`" for site in self.mixture.axes)
        return f"{names}: components of like weight also trade places."

    def propose(self, old: Origin, uniforms: Array) -> tuple[Array, Change]:
        places = np.arange(self.mixture.count)
        first = _pick(places[:-1], uniforms[0])
        order = _swapped(places, first, first + 1)

        def change(site: Site, new: Evaluator) -> tuple[Array, Array]:
            free, axis = old.free[site], self.mixture.axes.get(site)
            return free if axis is None else xp.take(free, order, axis=axis), 0.0

        return old.z, change


def _swapped(places: np.ndarray, first: Array, second: Array) -> Array:
    return xp.where(places == first, second, xp.where(places == second, first, places))


def _pick(options: np.ndarray, uniform: Array) -> Array:
    return xp.take(options, (uniform * len(options)).astype(np.int32))
