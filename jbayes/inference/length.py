"""How many draws a run of Markov chains takes, when the options give no number."""

from __future__ import annotations

import numpy as np

from jbayes.methods import METHODS
from jbayes.snapshot import Draws
from jbayes.statistics import convergence
from jbayes.target import Target

DRAWS, MOST_DRAWS = METHODS["nuts"].draws, 10_000
"""A chain's draws by default, and the most to which a run extends itself."""
_MOST_BYTES = 2**31
"""A run does not extend itself past this."""
_HOPELESS = 4
"""A run that would need this many times `MOST_DRAWS` is not mixing, and is left as it is."""
_HEADROOM, _MOST_GROWTH, _ROUND = 1.25, 2.5, 250
"""An extension overshoots a noisy estimate, trusts it only so far, and is a round number."""


def draws_needed(target: Target, draws: Draws) -> int:
    """Of each chain, in all. It is never fewer than there are."""
    needed = _for_convergence(target.monitor(draws.x, draws.z, draws.centring))
    room = _MOST_BYTES // (draws.x[:, 0].nbytes + draws.z[:, 0].nbytes)
    return max(draws.x.shape[1], min(needed, room))


def _for_convergence(values: np.ndarray) -> int:
    """As many as there are if they suffice, or if the chains are clearly not mixing."""
    have, values = values.shape[1], values[..., convergence.suspects(values)]
    _, bulk, tail, rhat = convergence.by_entry(convergence.figures, values)
    # R-hat's excess over 1 falls as 1 / draws.
    excess = (rhat - 1) / (convergence.MOST_RHAT - 1)
    short = np.fmax(convergence.LEAST_ESS / np.fmin(bulk, tail), excess)
    factor = np.fmax.reduce(short, initial=0)
    if factor <= 1 or (have > DRAWS and have * factor > _HOPELESS * MOST_DRAWS):
        return have
    wanted = have * min(_HEADROOM * factor, _MOST_GROWTH)
    return max(have, min(MOST_DRAWS, _ROUND * int(np.ceil(wanted / _ROUND))))
