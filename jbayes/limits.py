"""The limits past which a model is refused, before any memory is taken."""

SOURCE_CHARACTERS = 200_000
NESTING = 120
"""Operations inside one another, counted through the definitions that a line has to wait for."""
ARRAY_ENTRIES = 250_000_000
RESULT_ENTRIES = 1_000_000_000
"""Chains times draws times entries, in one array of results."""
ARRAY_AXES = 8
PARAMETERS = 2_000_000
ENUMERATION = 20_000_000
"""States times terms in the table that sums out discrete parameters. Past it, they are sampled."""
ODE_STEPS = 10_000
"""Over the fitted times. An equation that needs more is stiff, or has hundreds of cycles."""
