"""Which values in new data measure a latent variable of their own row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jbayes.errors import ModelError, listing
from jbayes.graph import Dist, Graph, Input, Node, Random, Take
from jbayes.graph.axes import same_rows
from jbayes.graph.dependence import behind
from jbayes.graph.gaps import needed
from jbayes.graph.nodes import ancestors, causes, randoms_in
from jbayes.graph.rows import any_in_row, row_index, select_dist
from jbayes.posterior.block import width_of
from jbayes.prediction.lines import Line

Lines = Mapping[Random, Line]


@dataclass(frozen=True, eq=False)
class Measured:
    """Latent variables that are drawn together, row by row, given the `evidence`."""

    latents: tuple[Random, ...]
    """Each comes after those that it depends on."""
    evidence: tuple[Line, ...]
    rows: Input

    @cached_property
    def dists(self) -> dict[Random, Dist]:
        """Each line's distribution in the `rows`."""
        every = (*self.latents, *(line.random for line in self.evidence))
        return {random: select_dist(random.dist, random.events, self.rows) for random in every}

    @cached_property
    def nodes(self) -> list[Node]:
        """Everything that the distributions are computed from."""
        return ancestors(leaf for dist in self.dists.values() for leaf, _ in dist.leaves())

    @property
    def width(self) -> int:
        own = sum(random.size // random.shape[0] for random in self.dists) * self.rows.size
        return max(own, width_of(node for node in self.nodes if not isinstance(node, Random)))

    def read_by(self, node: Node) -> Random | None:
        """The latent variable whose `rows` this node is, if it is."""
        whole = isinstance(node, Take) and node.indices == (self.rows,) and node.first == 0
        return next((r for r in self.latents if whole and r is node.parents[0]), None)

    def needs(self) -> Iterator[tuple[Node, np.ndarray]]:
        """The measurements' arguments, with the entries that are in use."""
        for line in self.evidence:
            given = line.given[self.rows.value.astype(int)]
            event = tuple(range(len(line.random.events), given.ndim))
            yield from needed(self.dists[line.random], given.any(axis=event))


def _alongside(a: Random, b: Random) -> bool:
    """Whether two variables have the same rows, or the same levels, on their first axes."""
    if not (a.ndim and b.ndim):
        return False
    return same_rows(a.axes[0], b.axes[0]) or (
        a.axes[0].kind == "levels" and a.axes[0] is b.axes[0]
    )


def _unknown_behind(random: Random, rows: np.ndarray, lines: Lines) -> dict[Random, np.ndarray]:
    """The variables with fresh entries that these rows of a line rest on, with those rows."""
    found: dict[Random, np.ndarray] = {}
    pending = [(random, rows)]
    while pending:
        child, rows = pending.pop()
        for parent in randoms_in(causes(child)):
            if _alongside(parent, random):
                unknown = rows & any_in_row(lines[parent].fresh) & ~found.get(parent, np.False_)
                if unknown.any():
                    found[parent] = unknown | found.get(parent, np.False_)
                    pending.append((parent, unknown))
    return found


def measurements(graph: Graph, lines: Lines, given: Sequence[str] | None) -> list[Random]:
    """The lines that feed no other, but that the new data supplies as measurements."""
    leaves = [r for r in graph.randoms if graph.variables[r.name].is_outcome]
    supplied = [r for r in leaves if (lines[r].fresh & _supplied(graph, r)).any()]
    supplied = [r for r in supplied if r not in graph.recurrences]
    if given is not None:
        if wrong := [name for name in given if name not in [r.name for r in supplied]]:
            raise ModelError(
                f"`{wrong[0]}` is not an outcome that the new data has values for.",
                "`given=` lists outcomes to take as known. Covariates always are.",
            )
        return [leaf for leaf in supplied if leaf.name in given]
    found: list[Random] = []
    for latent in graph.randoms if len(leaves) > 1 and supplied else ():
        own = [leaf for leaf in leaves if leaf is not latent and latent in behind([leaf])]
        present = [
            leaf
            for leaf in own
            if leaf in supplied
            and _alongside(leaf, latent)
            and latent in _unknown_behind(leaf, any_in_row(_supplied(graph, leaf)), lines)
        ]
        # Nothing can measure a series, so a table with all its outcomes is one to forecast.
        series = latent in graph.recurrences or latent.dist.traits.sequential
        if present and len(own) > 1 and not (series and present == own):
            found += _measuring(latent, own, present)
    return list(dict.fromkeys(found))


def _supplied(graph: Graph, leaf: Random) -> np.ndarray:
    return ~np.isnan(np.asarray(graph.variables[leaf.name].data))


def _remoteness(leaf: Random, latent: Random) -> int:
    """0 for `Normal(x_true, 1)`, 1 for `Normal(x_true, s)`, 2 for `Normal(b * x_true, s)`."""
    if not _alongside(leaf, latent):
        return 3
    arguments = causes(leaf)
    others = [[r for r in randoms_in([a]) if not _alongside(r, latent)] for a in arguments]
    own = [bool(rest) for a, rest in zip(arguments, others, strict=True) if rest != randoms_in([a])]
    return any(others) + any(own)


def _measuring(latent: Random, leaves: list[Random], present: list[Random]) -> list[Random]:
    """Of a latent variable's lines, those that measure it: the others are its outcomes."""
    remoteness = {leaf: _remoteness(leaf, latent) for leaf in leaves}
    furthest = max(remoteness.values())
    nearer = [leaf for leaf in present if remoteness[leaf] < furthest]
    if latent.data is not None:
        # A covariate's gap is filled from a proxy, never from an outcome.
        return [leaf for leaf in nearer if remoteness[leaf] < 2]
    if any(remoteness[leaf] == furthest for leaf in leaves if leaf not in present):
        return present
    if min(remoteness.values()) < furthest:
        return nearer
    names = [leaf.name for leaf in present]
    raise ModelError(
        f"The new data has {listing(f'`{name}`' for name in names)}, and each could be a"
        f" measurement of `{latent.name}` or an outcome to predict.",
        f"Name the measurements, `given={names[:-1]!r}`, or `given=[]` for none; or drop the"
        " outcomes' columns.",
        latent.span,
    )


def measured(graph: Graph, lines: Lines) -> list[Measured]:
    """The groups of latent variables that must be conditioned on new data in their own rows."""
    groups: list[tuple[dict[Random, np.ndarray], list[Random]]] = []
    for random in graph.randoms:
        line = lines[random]
        if random.data is None or line.values is None or not random.ndim:
            continue
        new = line.given & (line.sources < 0)
        new = new if random.unscored is None else new & ~random.unscored
        latents = _unknown_behind(random, any_in_row(new), lines)
        latents.pop(random, None)
        if random in graph.recurrences and graph.variables[random.name].is_outcome:
            # Its values are predicted too, so they measure nothing that is of their own row alone.
            linked = (r for r in latents if r in graph.recurrences or not lines[r].by_row)
            latents = {r: latents[r] for r in linked}
        evidence = [random]
        for group in [group for group in groups if group[0].keys() & latents.keys()]:
            groups[:] = [other for other in groups if other is not group]
            latents |= {r: rows | latents.get(r, np.False_) for r, rows in group[0].items()}
            evidence += group[1]
        groups += [(latents, evidence)] if latents else []
    return [_group(graph, lines, list(latents), evidence) for latents, evidence in groups]


def _group(graph: Graph, lines: Lines, latents: list[Random], evidence: list[Random]) -> Measured:
    rows = np.flatnonzero(np.any([any_in_row(lines[latent].fresh) for latent in latents], axis=0))
    group = Measured(
        tuple(random for random in graph.randoms if random in latents),
        tuple(lines[random] for random in evidence if random not in latents),
        row_index(rows, latents[0].span),
    )
    apart = (lines[r].by_row and r not in graph.recurrences for r in (*latents, *evidence))
    if not all(apart) or any(
        parent in latents and not group.read_by(node)
        for node in group.nodes
        for parent in node.parents
    ):
        raise ModelError(
            f"The new `{evidence[0].name}` measures `{latents[0].name}`, but their rows cannot be"
            " taken one at a time.",
            "Add the new rows to the fitted data with the outcome missing, and fit again. To"
            f" predict without the measurement, drop `{evidence[0].name}`.",
            evidence[0].span,
        )
    return group
