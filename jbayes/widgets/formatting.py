"""How numbers and labels are written on charts and in tables."""

from __future__ import annotations

import math

import numpy as np

WHOLE = 100
"""The scale at which `format_number` writes no decimals."""
LONGEST_LABEL = 40
LEAST_GROUPED = 10_000
"""From here on the thousands are set apart. A smaller number may be a year."""


def format_number(value: float, scale: float | None = None) -> str:
    """A number to three figures of `scale`, which is the size of the differences that matter.

    >>> format_number(1851.237, 12.0), format_number(0.000012345), format_number(-2.0)
    ('1851.2', '1.23e−05', '−2.00')
    """
    if not math.isfinite(value):
        return "" if math.isnan(value) else "∞" if value > 0 else "−∞"
    size = abs(scale if scale and math.isfinite(scale) else value) or 1.0
    places = 2 - math.floor(math.log10(size))
    if -8 < places < (16 if abs(value) > 0.01 else 7):
        value = round(value, max(places, 0)) + 0.0
        text = f"{value:{_separator(value)}.{max(places, 0)}f}"
    else:
        extra = math.floor(math.log10(abs(value) or size)) + places
        text = f"{value:.{min(max(extra, 0), 12)}e}"
    return text.replace("-", "−")


def plain(value: float) -> str:
    """A number that the user gave, as they would write it.

    >>> plain(-1e6), plain(1851.5)
    ('−1,000,000', '1851.5')
    """
    return f"{value:{_separator(value)}.12g}".replace("-", "−")


def _separator(value: float) -> str:
    return "," if abs(value) >= LEAST_GROUPED else ""


def percent(share: float | np.floating) -> str:
    """A share as a percentage, finer where it is nearly none or all."""
    places = 0 if share in (0, 1) else 2 if min(share, 1 - share) < 0.001 else 1
    # Halves go to the even digit, so that two shares of a whole still add up to it.
    units = round(round(float(share) * 10 ** (places + 2), 6), 0)
    return f"{units / 10**places:.{places}f}%"


def axis_label(text: str) -> str:
    """A name that is cut to fit an axis. Names tend to differ at their ends, so the middle goes."""
    text, half = " ".join(text.split()), LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
