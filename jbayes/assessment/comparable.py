"""Refusing to compare fits that score different observations, or score them differently."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from jbayes.assessment.events import require_same_events
from jbayes.errors import ModelError, listing
from jbayes.graph import Graph
from jbayes.posterior.likelihood import Names, Observations, observations

_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "the log": np.log,
    "the log1p": np.log1p,
    "the square root": np.sqrt,
    "a rescaled copy": lambda values: values,
}
_SAME_DATA = "Fit both models to the same rows, in the same order."


def require_same(graphs: Mapping[str, Graph], var: Names, covariates: bool) -> None:
    """Raise unless the models of all the fits score the same values, as the same events.

    With `covariates`, every observed variable counts, as it does in the evidence.
    """

    def scored(graph: Graph) -> list[Observations]:
        observed = [name for name, v in graph.variables.items() if v.role == "observed"]
        return observations(graph, observed if covariates else var)

    every = {name: scored(graph) for name, graph in graphs.items()}
    (name, first), *others = every.items()
    for other_name, other in others:
        if len(first) != len(other):
            ours, theirs = (
                listing(f"`{s.variable.name}`" for s in side) for side in (first, other)
            )
            shared = {s.variable.name for s in first} & {s.variable.name for s in other}
            if not shared:
                remedy = "They have no outcome in common. Name only fits of the same observations."
            elif covariates:
                remedy = "The evidence counts covariates with a `~` line too: give both the same."
            else:
                remedy = f'Choose what both have, as in `var="{min(shared)}"`.'
            raise ModelError(f"{name} is a model of {ours}, and {other_name} of {theirs}.", remedy)
        for a, b in zip(first, other, strict=True):
            labels = f"`{a.variable.name}` in {name}", f"`{b.variable.name}` in {other_name}"
            if difference := _difference(a, b, *labels):
                raise ModelError(
                    f"These fits are of different data: {difference[0]}", difference[1]
                )
    for variable in zip(*every.values(), strict=True):
        require_same_events(dict(zip(every, variable, strict=True)))


def _difference(a: Observations, b: Observations, one: str, two: str) -> tuple[str, str] | None:
    """The cause and the remedy."""
    x, y = _values(a), _values(b)
    if x.size != y.size:
        return f"{one} has {x.size:,} values, and {two} has {y.size:,}.", _SAME_DATA
    unequal = ~np.isclose(x, y, rtol=1e-12, atol=0, equal_nan=True)
    ours, theirs = a.variable.labels, b.variable.labels
    if ours is not None and theirs is not None:
        known = ~np.isnan(x + y)
        unequal[known] = ours.get_indexer(theirs)[y[known].astype(int)] != x[known]
    reordered = f"{one} and {two} have their rows in a different order.", _SAME_DATA
    if not unequal.any():
        rows, others = a.index(), b.index()
        for what, plain in (("weights", 1.0), ("intervals", 0.0)):
            own = (getattr(each.node, what) for each in (a, b))
            here, there = (np.ravel(plain if v is None else v) for v in own)
            if not np.allclose(here, there, rtol=1e-12, atol=0, equal_nan=True):
                return f"{one} and {two} have different {what}.", f"Give both the same {what}."
        if not np.array_equal(a.node.scored.ravel(), b.node.scored.ravel()):
            return (
                f"{one} and {two} condition on different first rows, which they do not score.",
                "Give each `lag` an `init=`, so that both score every row.",
            )
        if len(rows) != len(others):
            cause = f"{one} is scored as {len(rows):,} observations, and {two} as {len(others):,}."
            return cause, "Write both with multivariate rows, or both entry by entry."
        shuffled = not rows.equals(others) and set(rows) == set(others)
        return reordered if shuffled else None
    if np.array_equal(np.sort(x), np.sort(y), equal_nan=True):
        return reordered
    for name, transform in _TRANSFORMS.items():
        for source, result, words in ((x, y, (two, one)), (y, x, (one, two))):
            if _is_linear(transform, source, result):
                return (
                    f"{words[0]} is {name} of {words[1]}, and densities on different scales"
                    " cannot be compared.",
                    "Model the same variable in both: for a log, `y ~ LogNormal(mu, sigma)`.",
                )
    place = int(np.argmax(unequal))
    what = "have their gaps in different places" if np.isnan(x + y)[place] else "differ"
    where = map(int, np.unravel_index(place, a.node.shape))
    row = ", ".join(str(axis.coordinates()[i]) for axis, i in zip(a.node.axes, where, strict=True))
    first = f", first at [{row}]" if row else ""
    return f"{one} and {two} {what}: {unequal.sum():,} of {x.size:,} values{first}.", _SAME_DATA


def _values(scored: Observations) -> np.ndarray:
    return np.ravel(np.asarray(scored.variable.data))


def _is_linear(
    transform: Callable[..., np.ndarray], source: np.ndarray, result: np.ndarray
) -> bool:
    present = ~np.isnan(source)
    if len(np.unique(source[present])) < 3 or np.any(np.isnan(result) == present):
        return False
    with np.errstate(all="ignore"):
        return bool(abs(np.corrcoef(transform(source[present]), result[present])[0, 1]) > 1 - 1e-10)
