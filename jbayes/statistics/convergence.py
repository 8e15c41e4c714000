"""Rank-normalised R-hat, ESS and MCSE (Vehtari et al. 2021), for many quantities at once.

Each function takes a (chain, draw, ...) array and gives ArviZ's figure for each entry. It is NaN
with under four draws or with a NaN among them. A constant has a full ESS and no R-hat.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jbayes.progress import in_parallel

MOST_RHAT, LEAST_ESS = 1.01, 400
"""What Vehtari et al. ask of a run of four chains before its summaries are used."""
FEWEST_DRAWS = 4
"""Each half of a split chain needs two draws for a variance."""
FIGURES = ("mcse_mean", "ess_bulk", "ess_tail", "r_hat")
_BATCH = 2**16
"""Values that fit the processor's cache, and that outweigh the cost of a call to NumPy."""
_STILL = 1e-20
"""A variance of normal scores that is only rounding, in chains that never moved."""
_DIRECT_LAGS = (10, 40)
"""Most sums of autocorrelations end within these, and a transform costs as much as 100 lags."""


def by_entry(function: Callable[[np.ndarray], list[np.ndarray]], values: np.ndarray) -> np.ndarray:
    """The (figure, ...) results of a function of (entry, chain, draw) batches."""
    chains, draws, *shape = np.shape(values)
    columns = np.reshape(values, (chains, draws, int(np.prod(shape))))
    width = max(8, _BATCH // max(1, chains * draws))

    def of_batch(start: int) -> list[np.ndarray]:
        batch = columns[..., start : start + width].transpose(2, 0, 1)
        with np.errstate(all="ignore"):
            return function(batch.astype(float, order="C"))

    found = np.hstack(in_parallel(of_batch, range(0, columns.shape[2] or 1, width)))
    return found.reshape(len(found), *shape)


def figures(values: np.ndarray) -> list[np.ndarray]:
    """The `FIGURES` of a batch of `by_entry`, which share their sorts."""
    if values.shape[2] < FEWEST_DRAWS or not len(values):
        return [np.full(len(values), np.nan)] * len(FIGURES)
    halves = _split(values)
    scores, kept = _normal_scores(halves)
    ordered = kept if halves.size == values.size else np.sort(values.reshape(len(values), -1))
    shifted = halves - _quantile(kept, 0.5)  # A constant becomes exactly 0, as its scores are.
    folded, _ = _normal_scores(np.abs(shifted))
    tails = (halves <= _quantile(ordered, mass) for mass in (0.05, 0.95))
    mean, bulk, low, high = _ess(shifted, scores, *tails)
    error = values.std((1, 2), ddof=1) / np.sqrt(mean)
    found = [error, bulk, np.minimum(low, high), np.fmax(_rhat(scores), _rhat(folded))]
    return list(np.where(np.isnan(values).any((1, 2)), np.nan, found))


def median_error(values: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of the median, for a batch of `by_entry`."""
    if values.shape[2] < FEWEST_DRAWS or not len(values):
        return np.full(len(values), np.nan)
    ordered = np.sort(values.reshape(len(values), -1))
    (size,) = _ess(_split(values) <= _quantile(ordered, 0.5))
    # The share of draws below the true median is about Beta(size / 2 + 1, size / 2 + 1).
    places = (0.5 + np.outer(0.5 / np.sqrt(size + 3), [-1, 1])) * ordered.shape[1] - 1
    places = np.column_stack([np.floor(places[:, 0]), np.ceil(places[:, 1])]).clip(0)
    lower, upper = np.take_along_axis(ordered, np.nan_to_num(places).astype(int), 1).T
    return np.where(np.isnan(ordered[:, -1]), np.nan, (upper - lower) / 2)


def mcse_mean(values: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of the mean."""
    return by_entry(figures, values)[0]


def ess_bulk(values: np.ndarray) -> np.ndarray:
    """The effective sample size of the centre of the distribution."""
    return by_entry(figures, values)[1]


def ess_tail(values: np.ndarray) -> np.ndarray:
    """The smaller effective sample size of the 5% and 95% quantiles."""
    return by_entry(figures, values)[2]


def rhat(values: np.ndarray) -> np.ndarray:
    """The worse of the bulk's and the tails' split R-hat. One chain is held against itself."""
    return by_entry(figures, values)[3]


def suspects(values: np.ndarray, count: int = 4) -> np.ndarray:
    """Of (chain, draw, m) values, the few columns that look slowest, for a fraction of the cost.

    They are those whose level or spread varies most between half chains or between short batches.
    """
    chains, draws, width = values.shape
    length = draws // 32
    if width <= 3 * count or not length:
        return np.arange(width)
    sample = values[:, :: max(1, chains * draws // 128)].reshape(-1, width).T.copy()
    sample.sort()
    size = sample.shape[1]
    low, middle, high = sample.T[[size // 20, size // 2, -1 - size // 20]]
    batches, squares = np.empty((2, 32 * chains, width)), np.zeros(width)
    with np.errstate(all="ignore"):
        scale = 1 / (high - low + 1e-300)
        for number, (chain, part) in enumerate(np.ndindex(chains, 32)):
            level = values[chain, part * length : (part + 1) * length] - middle
            level *= scale
            # Clipping stands in for ranking: a few far draws must not hide the rest.
            batches[0, number] = np.clip(level, -1, 1, out=level).mean(0)
            batches[1, number] = np.abs(level, out=level).mean(0)
            squares += np.einsum("dm,dm->m", level, level)
        variance = squares / (32 * chains * length) - batches.mean(1) ** 2
        slow, apart = (
            np.fmax.reduce(means.var(1) / variance, initial=0)
            for means in (batches, batches.reshape(2, -1, 16, width).mean(2))
        )
    return np.union1d(np.argsort(slow)[-count:], np.argsort(apart)[-count:])


def _split(values: np.ndarray) -> np.ndarray:
    entries, chains, draws = values.shape
    even = np.delete(values, draws // 2, axis=2) if draws % 2 else values
    return even.reshape(entries, 2 * chains, draws // 2)


def _quantile(ordered: np.ndarray, mass: float) -> np.ndarray:
    index, part = divmod(mass * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(index)], ordered[:, int(index) + 1]
    return np.where(low == high, low, low * (1 - part) + high * part)[:, None, None]


def _sorted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row in order, and the flat positions that its values came from.

    `sort` is four times as fast as `argsort`, so the positions ride in the values' lowest bits.
    """
    bits, lowest = rows.view(np.int64), (1 << rows.size.bit_length()) - 1
    order = bits >> 63
    order &= np.iinfo(np.int64).max
    order ^= bits  # As integers, negative numbers would be in reverse.
    order &= ~lowest
    order |= np.arange(rows.size).reshape(rows.shape)
    order.sort()
    order &= lowest
    ordered = rows.take(order)
    # Values that differ only in those bits may be swapped, which a merge sort mends in one pass.
    for row in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(1)):
        mended = ordered[row].argsort(kind="stable")
        ordered[row], order[row] = ordered[row].take(mended), order[row].take(mended)
    return ordered, order


def _normal_scores(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's rank in its entry, ties averaged, as a Normal quantile; and those in order."""
    size = values[0].size
    ordered, order = _sorted(values.reshape(-1, size))
    table, scores = _score_table(size), np.empty(values.size)
    scores[order] = table[::2]
    # A run of ties begins and ends where `equal` changes.
    equal = np.zeros((len(values), size + 1), bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=equal[:, 1:-1])
    first, last = np.flatnonzero(equal[:, 1:] != equal[:, :-1]).reshape(-1, 2).T
    tied = order[equal[:, 1:] | equal[:, :-1]]
    scores[tied] = table[first % size + last % size].repeat(last - first + 1)
    return scores.reshape(values.shape), ordered


@functools.lru_cache(maxsize=4)
def _score_table(size: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ... SciPy would take longer to import."""
    masses = (np.arange(size) / 2 + 5 / 8) / (size + 1 / 4)
    lower = np.array(list(map(NormalDist().inv_cdf, masses.tolist())))
    return np.concatenate([lower, -lower[-2::-1]])


def _rhat(values: np.ndarray) -> np.ndarray:
    draws, means = values.shape[2], values.mean(2)
    centred = values - means[..., None]
    within = np.vecdot(centred, centred).mean(1) / (draws - 1)
    within[within < _STILL] = 0.0
    return np.sqrt(means.var(1, ddof=1) / within + (draws - 1) / draws)


def _ess(*series: np.ndarray) -> np.ndarray:
    """Of each (entry, chain, draw) array, by Geyer's initial monotone sequence."""
    entries, chains, draws = series[0].shape
    padded = np.empty((len(series), entries, chains, draws + _DIRECT_LAGS[-1]))
    padded[..., draws:] = 0.0
    between = []
    for values, centred in zip(series, padded[..., :draws], strict=True):
        means = values.mean(2, keepdims=True)
        np.subtract(values, means, out=centred)
        between.append(means.var(1, ddof=1))
    padded, apart = padded.reshape(-1, *padded.shape[2:]), np.concatenate(between)
    size, tau, left = chains * draws, np.empty(len(padded)), np.arange(len(padded))
    for lags in (*(lags for lags in _DIRECT_LAGS if lags < draws), draws):
        covariance = _lagged_products(padded, lags, draws) / size
        variance = covariance[:, :1]
        total = variance + apart[left]
        rho = 1 - (variance * draws / (draws - 1) - covariance) / total
        found, ended = _autocorrelation_time(rho)
        tau[left] = np.where(total[:, 0] == 0, 1.0, np.maximum(found, 1 / np.log10(size)))
        unfinished = ~ended & (total[:, 0] > 0)
        if not unfinished.any():
            break
        padded, left = padded[unfinished], left[unfinished]
    return size / tau.reshape(len(series), entries)


def _lagged_products(padded: np.ndarray, lags: int, draws: int) -> np.ndarray:
    """(entry, lag) sums over the chains, whose `draws` are followed by zeros."""
    if lags < draws:
        joined = padded.reshape(len(padded), -1)
        shifted = sliding_window_view(joined, joined.shape[1] - lags + 1, axis=1)
        return np.vecdot(shifted, shifted[:, :1])
    length = 1 << (2 * draws - 1).bit_length()
    spectrum = np.fft.rfft(padded[..., :draws], length).view(float)
    power = np.einsum("ecf,ecf->ef", spectrum, spectrum)
    return np.fft.irfft(power[:, ::2] + power[:, 1::2], length)[:, :draws]


def _autocorrelation_time(rho: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the first autocorrelations; and whether later ones would leave it as it is."""
    rho[:, 0] = 1
    count = max(1, (rho.shape[1] - 1) // 2)
    pairs = rho[:, : 2 * count : 2] + rho[:, 1 : 2 * count : 2]
    ends = pairs <= 0
    ended = ends.any(1)
    end, rows = np.where(ended, ends.argmax(1), count - 1), np.arange(len(rho))
    kept = np.minimum.accumulate(pairs, 1).sum(1, where=np.arange(count) < end[:, None])
    last = rho[rows, 2 * end]
    tau = -1 + 2 * kept + np.where((last > 0) | (pairs[rows, end] >= 0), last, 0)
    return np.where(np.isnan(rho[:, 1]), np.nan, tau), ended
