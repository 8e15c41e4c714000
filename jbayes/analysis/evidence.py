"""The marginal likelihood of a fit, and the reasons why a model or a run may not have one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes import threads
from jbayes.analysis.trust import doubt
from jbayes.errors import ModelError, listing
from jbayes.graph.evaluate import Evaluator, instantiate, probe
from jbayes.graph.nodes import Input, Random
from jbayes.inference.bridge import bridge

if TYPE_CHECKING:
    from jbayes.analysis.posterior import Posterior
    from jbayes.graph import Graph
    from jbayes.options import Options
    from jbayes.snapshot import Snapshot

MOST_ERROR = 0.25
"""Past this, a handful of draws carry the estimate, and its error cannot be trusted either."""
MOST_LOST = 0.005
"""The share of the prior that may lie where the model is undefined."""


@dataclass(frozen=True, repr=False)
class Evidence:
    """The log of the probability that the model, priors included, gives to the observed data."""

    log_z: float
    se: float
    """The Monte Carlo error of `log_z`."""

    def __repr__(self) -> str:
        return f"log evidence {self.log_z:,.3f} ± {max(self.se, 0.001):.3f}"


def evidence(posterior: Posterior, snapshot: Snapshot, options: Options) -> Evidence:
    """By bridge sampling, in the sampler's own coordinates."""
    rng = np.random.default_rng([options.seed or 0, 2])
    _require_constants(posterior.graph)
    if reason := doubt(posterior, snapshot, options):
        sampled = options.method == "nuts"
        raise ModelError(
            f"The evidence needs draws from the posterior itself. This fit {reason}.",
            "`diagnose()` says what to try." if sampled else "Use the method nuts.",
        )
    if names := sorted(posterior.compiled.label_dependent):
        raise ModelError(
            f"The components behind {listing(f'`{name}`' for name in names)} can swap labels. The"
            " chains visit few of those copies of the posterior, and the evidence counts them all.",
            "Give the components an order with `Ordered`, or compare the fits by `loo`.",
        )
    assert snapshot.draws is not None
    with np.errstate(all="ignore"), threads.one_blas_thread():
        _require_domains(posterior.graph, rng)
        log_z, se = bridge(posterior.compiled.target, snapshot.draws, rng)
    if not (se < MOST_ERROR and np.isfinite(log_z)):
        raise ModelError(
            "This posterior is too unlike a Gaussian for bridge sampling from this many draws.",
            "`extend` the fit to ten times as many, or compare the fits by `loo`.",
        )
    return Evidence(log_z, se)


def _require_constants(graph: Graph) -> None:
    if graph.prior:
        raise ModelError("A fit of the prior has no evidence.", "Fit the model without `prior`.")
    if graph.potentials:
        raise ModelError(
            "The evidence needs every normalising constant, and that of `target +=` is unknown.",
            "Write the term as a `~` line, or compare the fits by `loo`.",
            graph.potentials[0].span,
        )
    for random in graph.randoms:
        distribution = probe(random)
        if not distribution.proper:
            raise ModelError(
                f"The prior of `{random.name}` is improper, so the evidence is not defined.",
                "Give it a proper prior. The evidence depends on its width, so choose that with care.",
                random.dist.span,
            )
        if not distribution.normalised:
            raise ModelError(
                f"The evidence needs every normalising constant, and that of `{random.name}` is"
                " unknown.",
                "`Ordered` knows its constant when all entries have the same distribution.",
                random.dist.span,
            )


def _require_domains(graph: Graph, rng: np.random.Generator) -> None:
    """Refuse a prior that puts arguments out of their domain: it is truncated by an unknown share."""
    count = int(np.clip(2**21 / max(node.size for node in graph.nodes), 4, 2000))

    def draw(random: Random) -> np.ndarray:
        if random.data is not None and random.known.all():
            return values.constant(random.data)
        drawn = values.distribution(random).sample(rng, (count, *random.shape))
        return drawn if random.data is None else np.where(random.known, random.data, drawn)

    def nudged(node: Any) -> np.ndarray:
        """A vague prior's draws underflow and overflow, which is no fault of the model."""
        value = values(node)
        return value if isinstance(node, Input) else np.clip(value + 1e-300, -1e300, 1e300)

    values = Evaluator(1, draw)
    for random in graph.randoms:
        again = instantiate(random.dist, len(random.events), nudged).violations()
        for rule, broken in values.distribution(random).violations().items():
            broken = np.atleast_1d(broken & again[rule])
            if (lost := broken.reshape(len(broken), -1).any(axis=1).mean()) > MOST_LOST:
                raise ModelError(
                    f"Under {lost:.0%} of the prior, the line of `{random.name}` is undefined"
                    f" ({rule}). That truncates the prior, and the evidence would miss its constant.",
                    "Use priors or a link function that keep the arguments in range.",
                    random.dist.span,
                )
