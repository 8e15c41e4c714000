"""What `jbayes.load` gives when the model in the file cannot be rebuilt."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn, Self

import pandas as pd
import xarray as xr

from jbayes.assessment import idata
from jbayes.assessment.diagnose import run_problems
from jbayes.assessment.summary import of_array
from jbayes.errors import ModelError
from jbayes.interface.base import BaseFit, Names
from jbayes.options import Options
from jbayes.snapshot import Snapshot
from jbayes.storage.restoring import snapshot_of
from jbayes.storage.scope import Forbidden


class SavedDraws(BaseFit):
    """The draws in a file, without their model. What a `Fit` computes from the model is refused."""

    def __init__(
        self, record: Mapping[str, Any], tree: xr.DataTree, options: Options, why: ModelError
    ) -> None:
        super().__init__(record["name"], options)
        self.source: str = record["source"]
        self._snapshot = snapshot_of(record["run"]) if record["run"] else Snapshot("stopped")
        self._groups = {key: node.to_dataset() for key, node in tree.items() if key != "jbayes"}
        arrays = self._groups.get("posterior", {}).values()
        self._arrays = {array.attrs["variable"]: array for array in arrays}
        remedy = "Load it with the functions that it was fitted with: `scope=globals()`."
        if isinstance(why, Forbidden):
            remedy = why.remedy
        elif not record["functions"]:
            remedy = f"It was saved by jbayes {record['release']}."
        cause = f"This fit has only its saved draws. {why.cause}"
        self._refusal = ModelError(cause, remedy, why.span)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(*self._refusal.args)

    compiled = graph = run = model = posterior = elbo = property(_refuse)
    resume = extend = refit = save = to_idata = posterior_so_far = summary_so_far = _refuse
    predict = prior = loo = waic = dic = kfold = evidence = ppc = explore = priors = _refuse
    effect = survival = plot_effects = _refuse
    plot_trace = plot_posterior = plot_forest = plot_pair = plot_rank = plot_process = _refuse

    @property
    def snapshot(self) -> Snapshot:
        return self._snapshot

    def wait(self, timeout: float | None = None) -> Self:
        return self

    def stop(self) -> Self:
        return self

    def __getitem__(self, expression: str) -> xr.DataArray:
        if expression not in self._arrays:
            self._refuse()
        return self._arrays[expression].copy()

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._arrays)

    @property
    def idata(self) -> Any:
        return idata.for_arviz(self._groups)

    def summary(
        self,
        var_names: Names = None,
        hdi_prob: float = 0.95,
        *,
        interval: str = "hdi",
        point: str = "mean",
    ) -> pd.DataFrame:
        names = [var_names] if isinstance(var_names, str) else var_names or self._arrays
        options = self.options.method, hdi_prob, interval, point
        return pd.concat(of_array(name, self[name], *options) for name in names or [""])

    def diagnose(self) -> list[str]:
        table = self.summary() if self._arrays else None
        problems = run_problems(self.snapshot, self.options, table)
        return [str(self._refusal), *(each.text(self._notebook_name) for each in problems)]

    diagnose_so_far = diagnose

    def _ipython_display_(self) -> None:
        print(f"{self!r}\n{self._refusal}")
