"""What the criteria and the comparisons need of a `Fit`, which belongs to a later stage."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, Self

from jbayes.graph import Graph
from jbayes.options import Options
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Snapshot

if TYPE_CHECKING:
    import xarray as xr


class Fitted(Protocol):
    """A model and its run. The members are those of `jbayes.Fit`."""

    name: str
    options: Options

    @property
    def graph(self) -> Graph: ...

    @property
    def posterior(self) -> Posterior: ...

    @property
    def snapshot(self) -> Snapshot: ...

    def wait(self) -> Self: ...

    def stop(self) -> Self: ...

    def predict(self, new: Any = None) -> xr.Dataset: ...
