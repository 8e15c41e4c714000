"""What a run has produced so far. A snapshot never changes, so any thread may read it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Status = Literal["queued", "compiling", "running", "done", "stopped", "failed"]


@dataclass(frozen=True)
class Progress:
    """One progress bar: a chain, or an optimiser."""

    phase: str
    """In words for the user: "warm-up", "sampling", "optimising"."""
    done: int
    total: int
    """The present estimate; warm-up and a run that is short of its ESS may raise it."""
    rate: float = 0.0
    """Iterations a second."""
    divergences: int = 0


@dataclass(frozen=True)
class Draws:
    """Positions of a `Target`, as (chain, draw, ...) arrays. All chains are equally long."""

    x: np.ndarray
    z: np.ndarray
    centring: np.ndarray
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Under ArviZ's names: `diverging`, `energy`, `lp`, `n_steps`, `tree_depth`, `step_size`..."""


@dataclass(frozen=True)
class Snapshot:
    """The state of a run at one moment."""

    status: Status = "queued"
    device: str = ""
    """The device in use and why it was chosen, in words."""
    progress: tuple[Progress, ...] = ()
    draws: Draws | None = None
    """The results. Never warm-up; None until there is one."""
    warmup: Draws | None = None
    """The latest window of warm-up, for live views alone."""
    objective: np.ndarray | None = None
    """An optimiser's history, as rows of (step, value)."""
    figures: Mapping[str, float] = field(default_factory=dict)
    """What the method found: `elbo`, `pareto_k`, `converged`, `max_tree_depth`..."""
    error: BaseException | None = None
    seconds: float = 0.0
    ahead: str = ""
    """What a queued run waits for, in words."""

    @property
    def active(self) -> bool:
        """Whether the run has yet to end."""
        return self.status in ("queued", "compiling", "running")
