"""Which observations are point masses, so that no probability is weighed against a density.

A density gives any one value a probability of 0. So an observation that has a probability under
some values of the unknowns is impossible under those that give it only a density. Which
observations those are is settled here, once, from the model and the data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jbayes.errors import ModelError, pointing_at
from jbayes.graph.axes import broadcast, where_in
from jbayes.graph.evaluate import instantiate, with_unknown_arguments
from jbayes.graph.nodes import Dist, Input, Node, Random, per_event, randoms_in
from jbayes.graph.ops import constant, density
from jbayes.graph.possible import Enumerable, joint_states, sources_of, values_at
from jbayes.library.distributions import Choice, FixedMeasure, readings

_FLAGS_AS_DATA = (
    "Give `left=` and `right=` as data, outside any choice:"
    " `Censored(d1 if z else d2, right=flag)`. In a row whose flag is missing, mark the value as"
    " missing too."
)


@dataclass(frozen=True, eq=False)
class Scoring:
    """How a distribution scores some data. Each array has an entry for each event."""

    ways: np.ndarray
    """The bits of `readings` that some values of the unknowns give."""
    mass: np.ndarray
    """Where the value is scored by a probability."""
    contested: np.ndarray
    """Where some values of the unknowns would have the distribution score it otherwise."""
    ruled_out: np.ndarray
    """Where the point masses of other events leave no way to have this one's."""


def deciding(dist: Dist, *roles: str) -> list[Node]:
    """The arguments that bear on the point masses in these ways: see `Param.decides`."""
    return [
        part.arguments[spelling]
        for part in dist.parts()
        for param in part.family.params
        for spelling in (param.name, *param.others)
        if param.decides in roles and spelling in part.arguments
    ]


def scoring(dist: Dist, data: Input, scored: np.ndarray) -> Scoring:
    """How the distribution scores the data. Only the `scored` events rule any state out."""
    listed = [n for n in deciding(dist, "branch", "bound", "weight") if not isinstance(n, Input)]
    sources = sources_of(_reader(dist, data, listed)) if listed else []
    shape = np.broadcast_shapes(scored.shape, tuple(axis.size for axis in dist.axes))
    ways, usual = (
        np.reshape(each, (*(len(source.states) for source in sources), *shape))
        for each in zip(*_at_each_state(dist, data, listed, sources, shape), strict=True)
    )
    states = tuple(range(len(sources)))
    allowed = _allowed(sources, ways != 0, scored)
    # Data that no state allows is for the search for a starting point to report.
    allowed = allowed | ~allowed.any(axis=states)
    found = np.bitwise_or.reduce(np.where(allowed, ways, 0), axis=states)
    mass = (found & readings.MASS) != 0
    left = _allowed(sources, allowed & (~mass | ((ways & readings.MASS) != 0)), scored)
    contested, ruled_out = (usual != mass).any(axis=states), mass & ~left.any(axis=states)
    return Scoring(found, mass, contested, ruled_out)


def _reader(dist: Dist, data: Input, nodes: Sequence[Node]) -> Node:
    """A node with an entry for each event, which reads only these of the arguments."""
    blank = (
        leaf if leaf in nodes else constant(np.broadcast_to(0.0, leaf.shape), leaf.span, leaf.axes)
        for leaf, _ in dist.leaves()
    )
    return density(dist.with_leaves(blank, dist.axes), data)


def _at_each_state(
    dist: Dist,
    data: Input,
    listed: Sequence[Node],
    sources: Sequence[Enumerable],
    shape: tuple[int, ...],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each event's readings, and whether `logpdf` gives it a probability: 1, 0, or -1 if unsure."""
    # An unknown flag is refused, so its states are never listed.
    flags = values_at(deciding(dist, "flag"), {})
    for state in joint_states(sources):
        given = values_at(listed, state) | flags

        def value(node: Node, given: dict[Node, np.ndarray] = given) -> np.ndarray:
            blank = np.full((1,) * node.ndim, np.nan)
            return node.filled if isinstance(node, Input) else given.get(node, blank)

        instance = instantiate(dist, len(shape), value)
        unsure = any(np.isnan(value(node)).any() for node in deciding(dist, "branch"))
        with np.errstate(all="ignore"):
            ways = np.asarray(instance.readings(data.filled), np.uint8)
            usual = np.asarray(-1 if unsure else instance.atom(data.filled), np.int8)
        yield np.broadcast_to(ways, shape), np.broadcast_to(usual, shape)


def _allowed(sources: Sequence[Enumerable], possible: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """`possible`, by states and event, less the states of an entry that another event rules out."""
    for source in sources:
        # Sources that the same events share are ruled out together, state by joint state.
        others = [i for i, s in enumerate(sources) if not np.array_equal(s.entries, source.entries)]
        failing = ~possible.any(axis=tuple(others), keepdims=True) & scored
        entries = np.broadcast_to(source.entries, possible.shape[len(sources) :]).ravel()
        state, event = np.nonzero(failing.reshape(-1, entries.size) & (entries >= 0))
        # The last column is for the events that read no entry.
        excluded = np.zeros((failing.size // entries.size, entries.max() + 2), bool)
        excluded[state, entries[event]] = True
        possible = possible & ~excluded[:, entries].reshape(failing.shape)
    return possible


def with_fixed_measure(dist: Dist, data: Input, name: str, scored: np.ndarray) -> Dist:
    """The distribution, made to score each value of the data alike at all values of the unknowns.

    What cannot be is refused, if it is among the `scored` values.
    """
    flagged = any(not isinstance(flag, Input) for flag in deciding(dist, "flag"))
    if dist.opaque or not (flagged or with_unknown_arguments(dist).mixed):
        return dist
    found = scoring(dist, data, scored)
    _require_answer(dist, data, name, found, scored)
    contested = found.contested & ~np.isnan(data.value)
    if dist.discrete or not contested.any():
        return dist
    axes = broadcast([data.axes, dist.axes], dist.span)
    places = {
        spelling: constant(np.where(rows, data.filled, np.inf), dist.span, axes)
        for spelling, rows in (
            ("mass_at", contested & found.mass),
            ("density_at", contested & ~found.mass),
        )
        if rows.any()
    }
    return dist.as_family(FixedMeasure, axes, d=dist, **places)


def _require_answer(dist: Dist, data: Input, name: str, found: Scoring, scored: np.ndarray) -> None:
    def rows(mask: np.ndarray) -> str:
        return where_in(data.axes, mask & scored) if mask.shape == data.shape else ""

    def having(bits: int) -> np.ndarray:
        return (found.ways & bits) != 0

    unflagged = having(readings.UNKNOWN_FLAG)
    # `Censored(d, right=1) if z else d` makes a flag of `z`.
    if any(isinstance(f, Input) and not f.ndim and f.value for f in deciding(dist, "flag")):
        unflagged = unflagged | (having(readings.CENSORED) & having(readings.DENSITY))
    if np.any(unflagged & scored):
        raise ModelError(
            f"Whether `{name}` is censored is not known{rows(unflagged)}. The odds of that depend"
            " on how the values came to be censored, which the model does not say.",
            _FLAGS_AS_DATA,
            dist.span,
        )
    if np.any((unplaced := having(readings.UNKNOWN_BOUND)) & scored):
        raise ModelError(
            f"A bound at which `{name}` is censored has too many possible values{rows(unplaced)}."
            " The data have a probability where it equals one of them, and a density elsewhere,"
            " and no sampler finds such a point.",
            "Give the bound as data: a detection limit that was reached is the least recorded"
            " value. To choose among a few, write `lower=limits[z]` with `z ~ Categorical(w)`.",
            dist.span,
        )
    if np.any(found.ruled_out & scored):
        raise ModelError(
            f"`{name}` lies on point masses{rows(found.ruled_out)}, and none of the distributions"
            " that those values must share has them all.",
            "Give each alternative every point mass that the data lie on, or give each row an"
            " indicator of its own.",
            dist.span,
        )


def for_line(random: Random, data: Input | None) -> Random:
    """A `~` line under a fixed measure. Its data, if any, include the entries that are held out."""
    require_comparable(random.dist)
    if data is None:
        return random
    scored = per_event(random, random.known)
    if scored.any():
        _require_constant(random)
    dist = with_fixed_measure(random.dist, data, random.name, scored)
    return random if dist is random.dist else replace(random, dist=dist)


def require_unflagged(random: Random, entries: np.ndarray) -> None:
    """Refuse to sample entries that are flagged as censored. Their terms do not sum to 1."""
    flags = values_at(deciding(random.dist, "flag"), {})
    for leaf, core in random.dist.leaves():
        if leaf not in flags:
            continue
        components = tuple(range(leaf.ndim))[max(leaf.ndim - core, 0) :]
        if np.any(rows := entries & (flags[leaf] != 0).any(axis=components)):
            raise ModelError(
                f"`{random.name}` is flagged as censored{where_in(random.axes, rows)}, where it has"
                " no recorded value, and another line depends on it.",
                "Make the flag false wherever the value is missing.",
                random.dist.span,
            )


def require_comparable(dist: Dist) -> None:
    """Check `d1 if condition else d2` as a mixture, wherever the condition is unknown."""
    for part in dist.parts():
        if part.family is Choice and not isinstance(part.arguments["condition"], Input):
            with pointing_at(part.span):
                with_unknown_arguments(part).require_comparable()


def _require_constant(random: Random) -> None:
    """Refuse a likelihood that does not integrate to the same at all values of the unknowns."""
    for part in random.dist.parts():
        unknown = randoms_in(leaf for leaf, _ in part.leaves())
        if part.traits.increasing and unknown and not with_unknown_arguments(part).normalised:
            raise ModelError(
                f"`{random.name}` is observed, but its density lacks a constant that depends on"
                f" `{unknown[0].name}`.",
                "`Ordered` knows its constant when all entries have the same distribution."
                " Otherwise model the first entry and the positive differences.",
                part.span,
            )
