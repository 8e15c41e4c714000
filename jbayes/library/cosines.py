"""The orthonormal discrete cosine transform along the last axis, and its inverse."""

from __future__ import annotations

import importlib

import numpy as np
import scipy

from jbayes.library import xp
from jbayes.library.gather import gathered
from jbayes.library.xp import Array, traced

_LONGEST_PRODUCT = 128
"""Up to this length, a product with the basis is quicker than a fast transform."""


def to_cosines(x: Array) -> Array:
    """The coefficients, from the lowest frequency up."""
    if x.shape[-1] <= _LONGEST_PRODUCT:
        return x @ _basis(x.shape[-1]).T
    return importlib.import_module("jax.scipy.fft" if traced(x) else "scipy.fft").dct(
        x, norm="ortho"
    )


def from_cosines(u: Array) -> Array:
    """The series that have these coefficients."""
    if u.shape[-1] <= _LONGEST_PRODUCT:
        return u @ _basis(u.shape[-1])
    return _by_fft(u) if traced(u) else scipy.fft.idct(u, norm="ortho")


def _basis(size: int) -> np.ndarray:
    k = np.arange(size)[:, None]
    return np.sqrt(np.where(k, 2, 1) / size) * np.cos(np.pi * k * (k.T + 0.5) / size)


def _by_fft(u: Array) -> Array:
    """Makhoul's (1980) method, by an FFT of half the length if that is even.

    It gives the even entries and then the odd ones in reverse. JAX's own inverse always takes the
    whole length, and works out its phases at every call.
    """
    from jax import lax
    from jax.numpy import fft

    size, half = u.shape[-1], u.shape[-1] // 2
    k = np.arange(size)
    places = np.where(k % 2, size - 1 - k // 2, k // 2)
    phases = np.sqrt(np.where(k, 2, 1) / size) * np.exp(-0.5j * np.pi * k / size)

    def transformed(*parts: tuple[np.ndarray, Array]) -> Array:
        real, imaginary = (sum(f(c) * x for c, x in parts) for f in (np.real, np.imag))
        return fft.fft(lax.complex(real, imaginary))

    if size % 2:
        return gathered(transformed((phases, u)).real, places)
    # The real part is the transform of a Hermitian spectrum, which two entries in turn can share.
    turn = 1j * np.exp(-2j * np.pi * k[:half] / size)
    own, mirrored = phases / 2, np.roll(phases[::-1], 1).conj() / 2
    flipped = xp.concatenate([u[..., :1], lax.rev(u[..., 1:], [u.ndim - 1])], axis=-1)
    halves = (slice(half), 1 + turn), (slice(half, None), 1 - turn)
    pairs = (own, u), (mirrored, flipped)
    found = transformed(*((c[at] * w, x[..., at]) for at, w in halves for c, x in pairs))
    both = xp.concatenate([found.real, found.imag], axis=-1)
    return gathered(both, places // 2 + half * (places % 2))
