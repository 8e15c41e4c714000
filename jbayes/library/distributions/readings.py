"""Bit flags for how a distribution can score a value x: by a density, a mass or as censored."""

DENSITY = 1
"""Its continuous part has a density at x."""
EXACT = 2
"""It has a point mass there, P(X = x)."""
AT_MOST = 4
"""The value is censored on the left, and has the probability P(X <= x)."""
AT_LEAST = 8
"""The value is censored on the right, and has the probability P(X >= x)."""
UNKNOWN_BOUND = 16
"""A point mass lies at a bound that is not known, and may be x."""
UNKNOWN_FLAG = 32
"""The flag that says whether the value is censored is not known."""

CENSORED = AT_MOST | AT_LEAST
MASS = EXACT | CENSORED
