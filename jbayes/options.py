"""The options of a fit. The magic's flags derive from them."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import Any


@dataclass(frozen=True)
class Options:
    """How to fit a model. `None` leaves the choice to the method."""

    method: str = "nuts"
    draws: int | None = None
    warmup: int | None = None
    chains: int = 4
    thin: int = 1
    seed: int | None = None
    target_accept: float | None = None
    init: Any = None
    steps: int | None = None
    batch: int | None = None
    device: str = "auto"
    executor: Any = None
    cache: str | PathLike[str] | None = None
    prior: bool = False
    wait: bool = False
    quiet: bool = False
    without: tuple[str, ...] = ()
