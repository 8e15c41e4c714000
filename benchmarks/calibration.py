"""Simulation-based calibration: `python benchmarks/calibration.py [--fits 200] [MODEL ...]`.

Parameters and data are simulated by hand in NumPy and fitted with `jbayes.fit`. If the posterior is
right, each true value's rank among its draws is uniform (Talts et al. 2018). Every model also ranks
a quantity that mixes parameters with data, without which the prior itself would pass (Modrák et al.
2023). The last rows plant an error each, and must fail on a quarter of the fits.
"""

import argparse
import contextlib
import sys
import time
from unittest import mock

import numpy as np
import simulators_of_dependence  # noqa: F401
import simulators_of_effects  # noqa: F401
from scipy import special, stats
from simulators import MODELS, Model

import jbayes
from jbayes.compiler.rewrites import merging
from jbayes.library.distributions.base import Distribution

LEVEL = 0.001
"""The chance that a model with a right posterior is called miscalibrated."""


def dropped_jacobian():
    """The density of a constrained value, as if it were that of its free coordinates."""
    right = Distribution.from_free

    def wrong(self, u):
        value, density, jacobian = right(self, u)
        return value, density - jacobian, jacobian

    return mock.patch.object(Distribution, "from_free", wrong)


def padding_counted():
    """The rows that pad a merged table count as data."""
    right = merging.padded_cells
    return mock.patch.object(merging, "padded_cells", lambda kinds: (*right(kinds)[:2], 1.0))


PLANTED = {
    "a dropped Jacobian": ("scales", dropped_jacobian),
    "padding counted as data": ("repeats", padding_counted),
}


def ranks(model: Model, fits: int, seed: int, without=()) -> dict[str, np.ndarray]:
    """For each quantity, where in [0, 1] its true value fell among the draws of each fit."""
    rng = np.random.default_rng(seed)
    found: dict[str, list[float]] = {}
    for _ in range(fits):
        data, truth = model.simulate(rng)
        options = {"draws": 250, "seed": rng.integers(2**31), "quiet": True}
        fit = jbayes.fit(model.source, data, scope=model.scope, without=without, **options)
        for text, value in truth.items():
            # Thinned to be near enough independent; ties are broken at random.
            draws = fit.posterior.values(text)[:, ::5].reshape(-1, np.size(value))
            below, equal = (draws < value).sum(axis=0), (draws == value).sum(axis=0)
            places = (below + rng.random(len(below)) * (equal + 1)) / (len(draws) + 1)
            for entry, place in enumerate(places):
                found.setdefault(f"{text}[{entry}]" if np.ndim(value) else text, []).append(place)
    return {text: np.array(places) for text, places in found.items()}


def uniformity(places: np.ndarray) -> float:
    """A p-value from three exact tests: for a bias, for a wrong width, and for any other shape."""
    scores, n = special.ndtri(places), len(places)
    bias = 2 * stats.norm.sf(abs(scores.sum()) / np.sqrt(n))
    narrow = stats.chi2.sf(np.sum(scores**2), n)
    shape = stats.kstest(places, "uniform").pvalue
    return 3 * min(bias, 2 * narrow, 2 * (1 - narrow), shape)


def verdict(found: dict[str, np.ndarray]) -> tuple[str, float]:
    """The least uniform quantity, and its p-value with Bonferroni's correction for them all."""
    worst = min(found, key=lambda text: uniformity(found[text]))
    return worst, min(1.0, len(found) * uniformity(found[worst]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL")
    parser.add_argument("--fits", type=int, default=200, help="simulated data sets for each model")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", nargs="+", default=(), help="independence gets NUTS for all")
    args = parser.parse_args()
    runs = [(name, MODELS[name].covers, contextlib.nullcontext) for name in args.models]
    runs += [(n, f"**planted:** {what}", f) for what, (n, f) in PLANTED.items() if n in args.models]
    print("| Model | Covers | Fits | Quantities | In 90% interval | p | Verdict | CPU s |")
    print("|---|---|---:|---:|---:|---:|---|---:|")
    surprises = 0
    for name, covers, fault in runs:
        planted, began = fault is not contextlib.nullcontext, time.process_time()
        fits = max(args.fits // 4, 40) if planted else args.fits
        with fault():
            found = ranks(MODELS[name], fits, args.seed, args.without)
        worst, p = verdict(found)
        inside = np.mean([np.abs(places - 0.5) < 0.45 for places in found.values()])
        said = "uniform" if p > LEVEL else f"not uniform: `{worst}`"
        cells = [name, covers, fits, len(found), f"{inside:.1%}", f"{p:.2g}", said]
        print("|", *(f"{cell} |" for cell in cells), f"{time.process_time() - began:.0f} |")
        surprises += (p > LEVEL) == planted
    return int(surprises)


if __name__ == "__main__":
    sys.exit(main())
