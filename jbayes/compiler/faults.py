"""Which line, and which of its rows, keep a log density from being finite."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jbayes.compiler.density import Density, Evaluation
from jbayes.compiler.plan import Plan
from jbayes.compiler.solves import unsolved
from jbayes.compiler.terms import Term
from jbayes.errors import ModelError
from jbayes.graph import ops
from jbayes.graph.axes import where_in
from jbayes.graph.evaluate import stretched
from jbayes.graph.nodes import Input, ancestors, name_of
from jbayes.library.xp import Array


def faults(density: Density, state: Evaluation) -> Iterator[tuple[Term, np.ndarray]]:
    """Each line, with a (batch, entries) mask of where its log density is not finite."""
    for site, placed in state.placed.items():
        term = Term(site.random.name, site.random.span, site.random)
        yield term, ~np.isfinite(np.reshape(placed.density, (-1, 1)))
    for term in density.loose:
        values = state.full(term.node)
        yield term, ~np.isfinite(values.reshape(len(values), -1))
    for table in density.tables:
        for term, values in table.entries(state).items():
            possible = np.isfinite(stretched(values, term.node.shape)).any(axis=0)
            yield term, ~possible.reshape(len(possible), -1)
        # Rows can each be possible, and not all at one state.
        yield term, ~np.isfinite(np.reshape(table.log_density(state), (-1, 1)))


def no_finite_density(plan: Plan, *position: np.ndarray) -> ModelError:
    """The error for a model whose density is not finite even at the best position found."""
    density = Density(plan)
    state = density.state(*position)
    if error := unsolved(density, state):
        return error
    term, fault = next((term, fault) for term, fault in faults(density, state) if fault.any())
    random = next((each for each in plan.graph.randoms if each.name == term.name), None)
    by_row = fault.size == term.node.size and not fault.all()
    where = where_in(term.node.axes, fault.reshape(term.node.shape)) if by_row else ""
    broken = {} if random is None else state.distribution(random).violations()
    causes = [rule for rule, mask in broken.items() if np.any(mask)] + [
        f"`{name_of(node)}` is infinite{where_in(node.axes, np.isinf(node.value))}"
        for node in ancestors([term.node])
        if isinstance(node, Input) and node.columns and np.isinf(node.value).any()
    ]
    return ModelError(
        f"No values of the parameters were found at which `{term.name}` has a finite log"
        f" density{where}{': ' + causes[0] if causes else ''}.",
        "Look for the log of 0, an argument that cannot be valid (a negative scale, probabilities"
        " that do not sum to 1), data outside a bound, or priors that rule the data out.",
        term.span,
    )


def no_finite_gradient(density: Density, x: Array, z: Array, centring: Array) -> ModelError:
    """The error for a position at which the density is finite, and its gradient is not."""
    import jax

    def slopes(term: Term) -> np.ndarray:
        def entries(x: Array) -> Array:
            state = density.begin(z)
            state.guarded = {}  # The gates have no forward mode.
            for site in density.plan.sites:
                site.place(state, x, centring)
            tables = [table for table in density.tables if term in table.terms]
            values = tables[0].entries(state)[term] if tables else state(term.node)
            return jax.numpy.asarray(stretched(values, term.node.shape))

        try:
            found = jax.jvp(entries, (x,), (np.random.default_rng(0).standard_normal(len(x)),))[1]
        except TypeError:  # Nor has a notebook function with a gradient of its own.
            found = jax.grad(lambda x: entries(x).sum())(x).sum() * np.ones(term.node.shape)
        return ~np.isfinite(found).reshape(-1, *term.node.shape).all(axis=0)

    priors = [
        Term(site.random.name, site.random.span, ops.density(site.random.dist, site.random))
        for site in density.plan.sites
    ]
    remedy = (
        "Look for a root, a power or a logarithm of something that is exactly 0 there. Adding a"
        " tiny number to it helps, and so does `x if condition else y` around those rows."
    )
    for term in (*density.terms, *priors):
        if (fault := slopes(term)).any():
            where = "" if fault.all() else where_in(term.node.axes, fault)
            cause = f"The log density of `{term.name}` has no finite slope{where}."
            return ModelError(cause, remedy, term.span)
    return ModelError("The log density has no finite slope where the chains would start.", remedy)
