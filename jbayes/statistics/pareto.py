"""Pareto-smoothed importance sampling (Vehtari et al. 2024, arXiv 1507.02646), row by row.

Its weights are ArviZ's `psislw`. ArviZ takes longer to import than this takes to score a
thousand rows, and it raises on a row whose weights are all equal.
"""

from __future__ import annotations

import math

import numpy as np

FEWEST_DRAWS = 25
"""Fewer leave a tail of under five weights, to which nothing can be fitted."""
GOOD_K, MOST_K = 0.5, 0.7
"""The weights have a variance below the first shape, and are unreliable above the second."""


def log_mean_exp(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The log of the mean of `exp(values)`, without overflow."""
    top = np.max(values, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(np.mean(np.exp(values - top), axis=axis)) + np.squeeze(top, axis)


def left_out(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log mean likelihood under the smoothed weights that leave it out, and their k.

    A raw weight times its likelihood is a constant, so the draws need not keep their order.
    A row whose weights have no tail has a k of 0.
    """
    draws, least = log_likelihood.shape[1], log_likelihood.min(axis=1, keepdims=True)
    cut = draws - 1 - (int(3 * math.sqrt(draws)) if draws > 225 else draws // 5)
    weights = least - log_likelihood
    weights.sort()
    tail, k = _smoothed(weights[:, cut:])
    # Of each weight, smoothed over raw: the first stands for all that stay as they are.
    change = tail - weights[:, cut:]
    change[:, 0] = math.log(cut + 1)
    weights[:, cut:] = tail
    shares = log_mean_exp(change) + math.log(tail.shape[1] / draws)
    return least[:, 0] + shares - log_mean_exp(weights), k


def _smoothed(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted log weights from the cutoff up, with all but the first smoothed; and k."""
    cutoff, length = np.exp(raw[:, :1]), raw.shape[1] - 1
    with np.errstate(all="ignore"):
        k, scale = _fit_tail(np.exp(raw[:, 1:]) - cutoff)
        depth = -np.log1p(-np.arange(0.5, length) / length)
        fitted = np.minimum(np.log(cutoff + scale * np.expm1(k * depth) / k), 0.0)
    # Ties and underflow leave no fit. Weights that are of one order need none.
    usable = np.isfinite(fitted).all(axis=1, keepdims=True) & (raw[:, :1] < -1e-9)
    tail = np.where(usable, np.hstack([raw[:, :1], fitted]), raw)
    return tail, np.where(usable, k, np.where(cutoff > 0.1, 0.0, np.inf))[:, 0]


def _fit_tail(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens' (2009) shape and scale for sorted rows, the shape shrunk towards 0.5."""
    length = excess.shape[1]
    points = 30 + int(math.sqrt(length))
    quartile = excess[:, [int(length / 4 + 0.5) - 1]]
    rates = (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile) + 1 / excess[:, -1:]
    shapes = np.log1p(-rates[:, :, None] * excess[:, None]).mean(axis=2)
    profile = length * (np.log(-rates / shapes) - shapes - 1)
    belief = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = np.sum(rates * belief, axis=1, keepdims=True) / belief.sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
    return (length * shape + 5) / (length + 10), -shape / rate
