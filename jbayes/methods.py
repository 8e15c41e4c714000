"""The inference methods, a row each. Other code branches on a row's traits, never on its name."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    """What is known of an inference method before it runs."""

    name: str
    implementation: str
    """Its generator of reports, as `module:function` under `jbayes.inference`."""
    draws: int = 4000
    """The draws in a chain of the result, when the options give no number."""
    chains: bool = False
    """It runs Markov chains, whose draws are results as they come and can be checked for
    convergence. Any other method optimises: until its end, its draws are only for the views."""
    mode: bool = False
    """It gives one point: the mode in the parameters as written, with no Jacobian."""
    elbo: bool = False
    """It reports an evidence lower bound."""
    printed: bool = False
    """It samples the printed NumPyro program on this machine's CPU, so no rewrite applies."""
    particles: bool = False
    """Its draws are the points that it optimises."""
    mean_field: bool = False
    """It fits no correlations."""
    minibatches: bool = False
    """It takes `batch`."""
    initialises: bool = False
    """`init` may name it."""
    most_parameters: float = math.inf
    """The size past which its covariance matrix is too costly."""
    objective: str = "ELBO"
    """What an optimiser's history shows."""
    caveat: str = ""
    """What `diagnose` says of every result, without the full stop."""
    title: str = ""
    """For a dashboard's heading, if not its name."""

    def shape(self, chains: int, draws: int | None) -> tuple[int, int]:
        """The chains and the draws of the result when these are asked for."""
        return chains if self.chains else 1, 1 if self.mode else draws or self.draws


_ALL = (
    Method("nuts", "mcmc:mcmc", draws=1000, chains=True, title="MCMC"),
    Method(
        "map",
        "approximate.mode:map_",
        draws=1,
        mode=True,
        initialises=True,
        objective="log density",
        caveat="This is the posterior's mode alone: an approximate answer with no uncertainty",
    ),
    Method(
        "laplace",
        "approximate.mode:laplace",
        most_parameters=6000,
        objective="log density",
        caveat="These draws are approximate: they come from a Normal fitted at the mode",
    ),
    Method(
        "advi",
        "approximate.elbo:advi",
        elbo=True,
        mean_field=True,
        minibatches=True,
        initialises=True,
        caveat="These draws are approximate: mean-field ADVI ignores correlations, and tends to"
        " understate uncertainty",
    ),
    Method(
        "fullrank",
        "approximate.elbo:fullrank",
        elbo=True,
        minibatches=True,
        most_parameters=2000,
        caveat="These draws are approximate: they come from the best-fitting multivariate Normal",
    ),
    Method(
        "flow",
        "approximate.normalizing:flow",
        elbo=True,
        minibatches=True,
        caveat="These draws are approximate: they come from a fitted normalizing flow",
    ),
    Method(
        "svgd",
        "approximate.stein:svgd",
        draws=500,
        particles=True,
        minibatches=True,
        objective="size of the update",
        caveat="These draws are approximate: they are SVGD's particles, which tend to understate"
        " uncertainty in many dimensions",
    ),
    Method(
        "numpyro",
        "numpyro_nuts:numpyro_nuts",
        draws=1000,
        chains=True,
        printed=True,
        title="NumPyro's NUTS",
    ),
)

METHODS = {method.name: method for method in _ALL}
INITIALISERS = tuple(method.name for method in _ALL if method.initialises)
