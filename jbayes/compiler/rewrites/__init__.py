"""Changes that make a model cheaper or easier to sample, and leave its posterior as it was.

Each is a function from a `Plan` to a `Plan`, and leaves a note on what it changes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import NamedTuple

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.centring import centre_effects
from jbayes.compiler.rewrites.chains import centre_chains
from jbayes.compiler.rewrites.circles import join_circles
from jbayes.compiler.rewrites.extremes import bound_shapes
from jbayes.compiler.rewrites.hierarchies import centre_hierarchies
from jbayes.compiler.rewrites.increments import centre_increments
from jbayes.compiler.rewrites.independence import for_independence, integrate_for_independence
from jbayes.compiler.rewrites.integration import (
    draw_crossed_effects,
    integrate_effects,
    integrate_processes,
)
from jbayes.compiler.rewrites.jumps import add_jumps, stretch_one_sided
from jbayes.compiler.rewrites.merging import merge_rows, sufficient_statistics
from jbayes.compiler.rewrites.ordering import order_rows
from jbayes.compiler.rewrites.recentring import recentre
from jbayes.compiler.rewrites.regression import qr_reduction
from jbayes.compiler.rewrites.shifts import bound_shifts
from jbayes.compiler.rewrites.smooths import whiten_smooths
from jbayes.compiler.rewrites.sticks import sticks_in_log_space
from jbayes.compiler.rewrites.substitutes import add_substitutions
from jbayes.compiler.rewrites.trajectories import for_set_duration
from jbayes.compiler.rewrites.vectors import as_vectors, join_lookups


class Rewrite(NamedTuple):
    """A function from `Plan` to `Plan`, with the name that switches it off."""

    name: str
    """What `without=` calls it. Several may share a name."""
    apply: Callable[[Plan], Plan]
    for_modes: bool = False
    """Whether it also applies when the mode of the parameters as written is wanted."""
    serves: str = ""
    """Another rewrite, without which this one is left out too."""


OF_COORDINATES = (
    # These remove sites, so they come before any other refers to those.
    Rewrite("integration", integrate_processes),
    Rewrite("integration", integrate_effects),
    Rewrite("integration", integrate_for_independence, serves="independence"),
    Rewrite("gibbs", draw_crossed_effects),
    # A shift that the data bound is never non-centred.
    Rewrite("centring", bound_shifts, for_modes=True),
    Rewrite("centring", bound_shapes),
    # An angle is never non-centred, so angles are found first.
    Rewrite("centring", join_circles),
    # It gives a stick the location that the next one needs.
    Rewrite("sticks", sticks_in_log_space),
    Rewrite("centring", centre_effects),
    Rewrite("centring", centre_chains),
    Rewrite("centring", stretch_one_sided),
    Rewrite("centring", centre_increments),
    # It looks for the effects that are partly centred.
    Rewrite("sweep", recentre),
    # It takes over the effects that are nested, and hides their intercepts from the last.
    Rewrite("centring", centre_hierarchies),
    # An intercept may take on a smooth as well as a group effect's mean.
    Rewrite("centring", whiten_smooths),
    Rewrite("independence", for_independence),
)
"""These decide what a position means, so they run as soon as a model is compiled."""

OF_COMPUTATION = (
    # It reads each row's own distribution, which the rest do away with.
    Rewrite("jumps", add_jumps),
    Rewrite("jumps", add_substitutions),
    # A term takes the first of these that applies to it, so the greater savings come first.
    Rewrite("qr", qr_reduction, for_modes=True),
    Rewrite("statistics", sufficient_statistics, for_modes=True),
    Rewrite("qr", partial(qr_reduction, within_groups=True), for_modes=True),
    Rewrite("merging", merge_rows, for_modes=True),
    # These only rearrange what is left.
    Rewrite("vectors", order_rows, for_modes=True),
    Rewrite("vectors", as_vectors, for_modes=True),
    Rewrite("vectors", join_lookups, for_modes=True),
    Rewrite("hmc", for_set_duration),
)
"""These keep the sites. They pass over the data, so they wait until the density is needed."""

REWRITES = tuple(dict.fromkeys(rewrite.name for rewrite in (*OF_COORDINATES, *OF_COMPUTATION)))
"""The names that `without=` switches off."""


REMOVING = ("integration", "gibbs")
"""The rewrites that take unknowns out of the position."""


def rewritten(plan: Plan, rewrites: Iterable[Rewrite], without: Collection[str]) -> Plan:
    """The plan after each of the rewrites that is not switched off."""
    for rewrite in rewrites:
        wanted = {rewrite.name, rewrite.serves}.isdisjoint(without)
        if wanted and (rewrite.for_modes or not plan.mode):
            plan = rewrite.apply(plan)
    return plan
