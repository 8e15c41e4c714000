"""Methods that optimise: the mode, Laplace's approximation and variational inference."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from jbayes.inference.approximate.elbo import fit_fullrank, fit_meanfield
from jbayes.inference.approximate.mode import find_map, fit_laplace
from jbayes.inference.approximate.normalizing import fit_flow
from jbayes.inference.approximate.running import Recipe, reports
from jbayes.inference.approximate.stein import fit_svgd
from jbayes.inference.method import Job, Report


def map_(job: Job) -> Iterator[Report]:
    """One draw: the mode in the parameters as written."""
    return reports(job, Recipe(find_map, draws=1, as_written=True))


def laplace(job: Job) -> Iterator[Report]:
    """A Gaussian with the density's curvature at its mode."""
    return reports(job, Recipe(fit_laplace, job.options.draws or 4000, largest=6000))


def advi(job: Job) -> Iterator[Report]:
    """The nearest Gaussian without correlations."""
    return reports(job, Recipe(fit_meanfield, job.options.draws or 4000, variational=True))


def fullrank(job: Job) -> Iterator[Report]:
    """The nearest Gaussian."""
    draws = job.options.draws or 4000
    return reports(job, Recipe(fit_fullrank, draws, variational=True, largest=2000))


def flow(job: Job) -> Iterator[Report]:
    """A normalizing flow, which can also bend and skew."""
    return reports(job, Recipe(fit_flow, job.options.draws or 4000, variational=True))


def svgd(job: Job) -> Iterator[Report]:
    """Particles that move together until they stand for the posterior."""
    count = job.options.draws or 500
    search = functools.partial(fit_svgd, count=count)
    return reports(job, Recipe(search, count, variational=True, particles=True))
