"""Rank-normalised R-hat, ESS and MCSE (Vehtari et al. 2021), for many quantities at once.

Each function takes a (chain, draw, ...) array and gives ArviZ's figure for each entry. It is NaN
with under four draws or with a NaN among them. A constant has a full ESS and no R-hat.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

Figure = Callable[[np.ndarray], np.ndarray]

MOST_RHAT, LEAST_ESS = 1.01, 400
"""What Vehtari et al. ask of a run of four chains before its summaries are used."""
FEWEST_DRAWS = 4
"""Each half of a split chain needs two draws for a variance."""
_BATCH = 2**16
"""Values that fit the processor's cache."""


def _by_entry(figure: Figure) -> Figure:
    """Feeds `figure` (entry, chain, draw) batches that fit the processor's cache."""

    @functools.wraps(figure)
    def each(values: np.ndarray) -> np.ndarray:
        chains, draws, *shape = np.shape(values)
        columns = np.reshape(values, (chains, draws, int(np.prod(shape))))
        found = np.full(columns.shape[2], np.nan)
        width = max(8, _BATCH // max(1, chains * draws))
        for start in range(0, len(found) if draws >= FEWEST_DRAWS else 0, width):
            batch = columns[..., start : start + width].transpose(2, 0, 1).astype(float, order="C")
            with np.errstate(all="ignore"):
                figures = np.where(np.isnan(batch).any((1, 2)), np.nan, figure(batch))
            found[start : start + width] = figures
        return found.reshape(shape)

    return each


@_by_entry
def rhat(values: np.ndarray) -> np.ndarray:
    """The worse of the bulk's and the tails' split R-hat. One chain is held against itself."""
    halves = _split(values)
    folded = np.abs(halves - _quantiles(halves, 0.5)[0])
    return np.fmax(_rhat(_normal_scores(halves)), _rhat(_normal_scores(folded)))


@_by_entry
def ess_bulk(values: np.ndarray) -> np.ndarray:
    """The effective sample size of the centre of the distribution."""
    return _ess(_normal_scores(_split(values)))


@_by_entry
def ess_tail(values: np.ndarray) -> np.ndarray:
    """The smaller effective sample size of the 5% and 95% quantiles."""
    low, high = (_split(values <= q).astype(float) for q in _quantiles(values, 0.05, 0.95))
    return np.minimum(_ess(low), _ess(high))


@_by_entry
def mcse_mean(values: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of the mean."""
    return values.std((1, 2), ddof=1) / np.sqrt(_ess(_split(values)))


def suspects(values: np.ndarray, count: int = 4) -> np.ndarray:
    """Of (chain, draw, m) values, the few columns that look slowest, for a fraction of the cost.

    They are those whose level or spread varies most between half chains or between short batches.
    """
    chains, draws, width = values.shape
    length = draws // 32
    if width <= 3 * count or not length:
        return np.arange(width)
    sample = np.sort(values[:, :: max(1, chains * draws // 128)].reshape(-1, width), 0)
    low, middle, high = sample[[len(sample) // 20, len(sample) // 2, -1 - len(sample) // 20]]
    with np.errstate(all="ignore"):
        # Clipping stands in for ranking: a few far draws must not hide the rest.
        level = np.clip((values[:, : 32 * length] - middle) / (high - low + 1e-300), -1, 1)
        level = level.astype(np.float32).reshape(-1, length, width)
        slow, apart = np.zeros((2, width))
        for series in level, np.abs(level):
            batches = np.full(length, 1 / length, np.float32) @ series
            variance = np.einsum("bdm,bdm->m", series, series) / (len(series) * length)
            variance -= batches.mean(0) ** 2
            slow = np.fmax(slow, batches.var(0) / variance)
            apart = np.fmax(apart, batches.reshape(-1, 16, width).mean(1).var(0) / variance)
    return np.union1d(np.argsort(slow)[-count:], np.argsort(apart)[-count:])


def _split(values: np.ndarray) -> np.ndarray:
    half = values.shape[2] // 2
    return np.concatenate([values[..., :half], values[..., -half:]], axis=1)


def _quantiles(values: np.ndarray, *masses: float) -> list[np.ndarray]:
    ordered = np.sort(values.reshape(len(values), -1))
    found = []
    for mass in masses:
        index, part = divmod(mass * (ordered.shape[1] - 1), 1)
        low, high = ordered[:, int(index)], ordered[:, int(index) + 1]
        found.append(np.where(low == high, low, low * (1 - part) + high * part)[:, None, None])
    return found


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Each value's rank among its entry's draws, ties averaged, as a Normal quantile."""
    size = values[0].size
    order = values.reshape(-1, size).argsort()
    order = (order + np.arange(0, values.size, size)[:, None]).ravel()
    ordered = values.ravel()[order]
    starts = np.append(True, ordered[1:] != ordered[:-1])
    starts[::size] = True
    first = np.flatnonzero(starts)
    ties = np.diff(first, append=values.size)
    scores = np.empty(values.size)
    scores[order] = _score_table(size)[2 * (first % size) + ties - 1].repeat(ties)
    return scores.reshape(values.shape)


@functools.lru_cache(maxsize=4)
def _score_table(size: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ... SciPy would take longer to import."""
    masses = (np.arange(size) / 2 + 5 / 8) / (size + 1 / 4)
    lower = np.array(list(map(NormalDist().inv_cdf, masses.tolist())))
    return np.concatenate([lower, -lower[-2::-1]])


def _rhat(values: np.ndarray) -> np.ndarray:
    draws = values.shape[2]
    between, within = values.mean(2).var(1, ddof=1), values.var(2, ddof=1).mean(1)
    return np.where(_constant(values), np.nan, np.sqrt(between / within + (draws - 1) / draws))


def _constant(values: np.ndarray) -> np.ndarray:
    return (values == values[:, :1, :1]).all((1, 2))


def _ess(values: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence, on autocorrelations pooled over chains."""
    entries, chains, draws = values.shape
    means = values.mean(2, keepdims=True)
    length = 1 << (2 * draws - 1).bit_length()
    spectrum = np.fft.rfft(values - means, length).view(float)
    power = np.einsum("ecf,ecf->ef", spectrum, spectrum)
    covariance = np.fft.irfft(power[:, ::2] + power[:, 1::2], length)[:, :draws] / (chains * draws)
    variance = covariance[:, :1]
    rho = 1 - (variance * draws / (draws - 1) - covariance) / (variance + means.var(1, ddof=1))
    rho[:, 0] = 1

    count = max(1, (draws - 1) // 2)
    pairs = rho[:, : 2 * count : 2] + rho[:, 1 : 2 * count : 2]
    ends = pairs <= 0
    ends[:, -1] = True
    end, rows = ends.argmax(1), np.arange(entries)
    kept = np.minimum.accumulate(pairs, 1).sum(1, where=np.arange(count) < end[:, None])
    last = rho[rows, 2 * end]
    tau = -1 + 2 * kept + np.where((last > 0) | (pairs[rows, end] >= 0), last, 0)
    size = chains * draws
    ess = np.where(np.isnan(rho[:, 1]), np.nan, size / np.maximum(tau, 1 / np.log10(size)))
    return np.where(_constant(values), size, ess)
