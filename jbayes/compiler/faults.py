"""Which line, and which of its rows, keep a log density from being finite."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from jbayes.compiler.density import Density, State
from jbayes.compiler.plan import Plan
from jbayes.compiler.terms import Term
from jbayes.errors import ModelError
from jbayes.graph.evaluate import stretched
from jbayes.graph.labels import name_of
from jbayes.graph.nodes import Input, Random, ancestors
from jbayes.graph.observed import where_in


def faults(density: Density, state: State) -> Iterator[tuple[Term, np.ndarray]]:
    """Each line, with a (batch, entries) mask of where its log density is not finite."""
    for site, placed in state.placed.items():
        term = Term(site.random.name, site.random.span, site.random)
        yield term, ~np.isfinite(np.reshape(placed.density, (-1, 1)))
    for term in density.loose:
        values = state.full(term.node)
        yield term, ~np.isfinite(values.reshape(len(values), -1))
    for table in density.tables:
        each = table.at_each_state(state)
        for term in table.terms:
            possible = np.isfinite(stretched(each(term.node), term.node.shape)).any(axis=0)
            yield term, ~possible.reshape(len(possible), -1)
        # Rows can each be possible, and not all at one state.
        yield term, ~np.isfinite(np.reshape(table.log_density(state), (-1, 1)))


def no_finite_density(plan: Plan, randoms: Sequence[Random], *position: np.ndarray) -> ModelError:
    """The error for a model whose density is not finite even at the best position found."""
    density = Density(plan, plan.terms)
    state = density.state(*position)
    term, fault = next((term, fault) for term, fault in faults(density, state) if fault.any())
    random = next((each for each in randoms if each.name == term.name), None)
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
