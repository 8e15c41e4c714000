"""What views may read of a fit. `jbayes.Fit` satisfies it, and this package never imports that."""

from __future__ import annotations

from typing import Any, Protocol

from jbayes.compiler import Compiled
from jbayes.graph import Graph
from jbayes.model import Model
from jbayes.options import Options
from jbayes.posterior.draws import Posterior
from jbayes.runtime.run import Run
from jbayes.snapshot import Snapshot


class ViewedFit(Protocol):
    """None of these members waits for the run, so any thread may read them at any time."""

    @property
    def name(self) -> str: ...
    @property
    def graph(self) -> Graph: ...
    @property
    def compiled(self) -> Compiled: ...
    @property
    def options(self) -> Options: ...
    @property
    def run(self) -> Run: ...
    @property
    def snapshot(self) -> Snapshot: ...
    @property
    def seed(self) -> int: ...
    @property
    def model(self) -> Model: ...
    def posterior_so_far(self) -> Posterior | None: ...
    def diagnose_so_far(self) -> list[str]: ...
    def refit(self, *, source: str, urgent: bool, **options: Any) -> ViewedFit: ...
