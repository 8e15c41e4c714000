"""`Fit`, which is a model and its run; `fit`, which starts one; and `load`, which opens one.

The other stages are imported where they are called, so that `import jbayes` stays light.
"""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from jbayes.errors import ModelError
from jbayes.interface import hints
from jbayes.interface.base import BaseFit, Names
from jbayes.interface.plots import Plots
from jbayes.options import Options, checked_options, checked_place
from jbayes.runtime import preload, waiting
from jbayes.runtime.shell import headless, kernel
from jbayes.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from jbayes.assessment.criteria import Dic, Elpd
    from jbayes.assessment.evidence import Evidence
    from jbayes.compiler import Compiled
    from jbayes.graph import Graph
    from jbayes.interface.saved_draws import SavedDraws
    from jbayes.model import Model
    from jbayes.posterior.draws import Posterior
    from jbayes.runtime.run import Run
    from jbayes.storage.cache import Cache
    from jbayes.storage.results import Results

_PRIOR_DRAWS = 4000
"""As many as a default run of NUTS has."""


def fit(
    source: str, data: Any = None, *, scope: Mapping[str, Any] | None = None, **options: Any
) -> Fit:
    """Check a model, start fitting it in the background, and return at once.

    >>> coin = fit("p ~ Beta(1, 1)\\nk ~ Binomial(10, p)", {"k": 5}, seed=1, quiet=True)
    >>> round(float(coin["p"].mean()), 1)
    0.5

    `data` is a table or a mapping, or a list of them. `scope` stands in for the notebook. The
    options are those of `%%model`, as keywords.
    """
    from jbayes.language import build

    if not isinstance(source, str):
        raise ModelError(
            f"The first argument is the model's text, but this is a {type(source).__name__}.",
            "Write `jbayes.fit(text, data)`. For a model in a file, pass `path.read_text()`.",
        )
    checked = checked_options(options)
    return prepare(build(source, data, scope, prior=checked.prior), checked)._begin()


def load(path: str | os.PathLike[str], scope: Mapping[str, Any] | None = None) -> Fit | SavedDraws:
    """Open a fit that `fit.save` or `--cache` wrote. Nothing in the file is run as code.

    If the model calls notebook functions, pass them in `scope`, such as `scope=globals()`. Without
    them, or with functions that give another density, the fit has only its saved draws.

    From a namespace or a module, the file gets only pure array functions and those that you wrote.
    Any other must be passed by name, in a dict of your own: `scope={"lib.f": lib.f}`.
    """
    from jbayes.interface.saved_draws import SavedDraws
    from jbayes.storage import loading, netcdf

    file = Path(path).expanduser()
    record, tree = netcdf.read(file)
    with netcdf.intact(file):
        options = Options(**record["options"])
        try:
            results, run = loading.rebuild(record, tree, options, scope or {})
        except Exception as error:  # Whatever has become of the model, its draws load.
            why = error if isinstance(error, ModelError) else ModelError(repr(error))
            return SavedDraws(record, tree.load(), options, why)
        return Fit(results, run, options, record["name"])


def prepare(graph: Graph, options: Options, name: str = "fit", urgent: bool = False) -> Fit:
    """A fit that has passed every check and has not been started."""
    from jbayes.compiler import compile_for
    from jbayes.interface.initial_values import with_initial_values
    from jbayes.interface.size import check_size
    from jbayes.runtime.run import Run
    from jbayes.storage.results import Results

    options = with_initial_values(options, graph)
    preload.for_run(options.method)
    seeded = replace(options, seed=secrets.randbits(31)) if options.seed is None else options
    compiled = compile_for(graph, options)
    check_size(compiled, options)
    if options.cache is None:
        run = Run(compiled.target, seeded, urgent=urgent)
        return Fit(Results(compiled, seeded.seed), run, seeded, name)
    from jbayes.storage.cache import Cache

    cache = Cache(compiled, seeded, options.seed is not None, name)
    return Fit(cache.results, cache.run, cache.options, name, cache)


class Fit(BaseFit, Plots):
    """A model and its run. Whatever reads results waits for the run; views and `repr` never do."""

    def __init__(
        self, results: Results, run: Run, options: Options, name: str, cache: Cache | None = None
    ) -> None:
        from jbayes.interface.review import review_of

        super().__init__(name, options)
        self.run, self._results, self._cache = run, results, cache
        run.name, run.review = name, review_of(results, options)
        self._cell_identity: tuple[Any, ...] | None = None
        """What the `%%model` cell that made it asked for, if one did."""
        self._idata: tuple[Posterior, Any] | None = None

    @property
    def compiled(self) -> Compiled:
        """The model's density. It is replaced if the run finds that it needs another."""
        return self._results.compiled

    @property
    def graph(self) -> Graph:
        """The checked model behind `compiled`."""
        return self.compiled.graph

    # The run.

    @property
    def snapshot(self) -> Snapshot:
        """The state of the run at this moment."""
        return self.run.snapshot

    def wait(self, timeout: float | None = None) -> Self:
        """Wait for the run to end, and return the fit or raise the run's error."""
        self._block(timeout)
        if self._cache:
            self._cache.write()
        if error := self.snapshot.error:
            raise error
        return self

    def _block(self, timeout: float | None = None) -> None:
        has_dashboard = self._cell_identity and kernel()
        waiting.block(self.run, None if self._silent or has_dashboard else self.name, timeout)

    @property
    def _silent(self) -> bool:
        return self.options.quiet or headless()

    def _wait_for_draws(self) -> Fit:
        """Like `wait`, but a failure that left draws is only warned of."""
        try:
            return self.wait()
        except Exception as error:
            if error is not self.snapshot.error or not self.run.has_result:
                raise
        waiting.warn_of_failure(self.snapshot, self._notebook_name)
        return self

    def __await__(self) -> Generator[Any, None, Fit]:
        yield from waiting.yield_until_ended(self.run).__await__()
        return self.wait()

    def stop(self) -> Self:
        """Stop the run. The draws so far are kept."""
        self.run.stop()
        return self

    def resume(self, **place: Any) -> Fit:
        """Go on with a stopped or failed run, on another `device` or `executor` if one is given."""
        self.options = checked_place(place, self.options)
        self.run.start(place=place)
        return self

    def extend(self, draws: int) -> Fit:
        """Continue the same chains for this many more draws each."""
        from jbayes.interface.size import check_size

        more = Options(draws=draws or 0).draws or 0
        check_size(self.compiled, self.options, self.run.expected_draws + more)
        self.run.extend(more)
        return self

    def refit(
        self,
        data: Any = None,
        *,
        source: str | None = None,
        scope: Mapping[str, Any] | None = None,
        urgent: bool = False,
        **options: Any,
    ) -> Fit:
        """A new fit, with whichever of the data, the model's text and the options are given.

        An `urgent` one does not queue behind other runs. This fit does not change.
        """
        from jbayes.language import build

        checked = checked_options(options, self._inherited_options())
        scope = scope or {}
        # A new `lab` also replaces `lab.rate`.
        kept = {k: v for k, v in self.graph.notebook.items() if k.partition(".")[0] not in scope}
        graph = build(
            self.graph.source if source is None else source.removeprefix(self.cell_line),
            self.graph.columns if data is None else data,
            {**kept, **scope},
            prior=checked.prior,
            lengths=self.graph.lengths if data is None and not scope else None,
        )
        return prepare(graph, checked, self.name, urgent)._replacing(self)._begin()

    def _begin(self) -> Fit:
        self.run.start()
        return self.wait() if self.options.wait else self

    def _inherited_options(self) -> Options:
        """The options for a refit, which shares no file and may not suit the initial values."""
        from jbayes.inference.nuts.remote import is_connected

        options = self.options
        init = options.init if isinstance(options.init, str) else None
        executor = options.executor if is_connected(options.executor) else None
        return replace(options, init=init, cache=None, wait=False, executor=executor)

    def _ended_empty(self) -> bool:
        return not self.run.began_with_draws if self.status == "failed" else super()._ended_empty()

    # The results so far, for views.

    def posterior_so_far(self) -> Posterior | None:
        """The posterior of the draws that the run has by now, if they are a result."""
        with self.run.steady():
            draws = self.snapshot.draws if self.run.has_result else None
            return None if draws is None else self._results(draws)

    def summary_so_far(self, var_names: Names = None) -> pd.DataFrame | None:
        """Like `summary`, without waiting. None until there are draws."""
        from jbayes.assessment.summary import summarise

        posterior = self.posterior_so_far()
        return None if posterior is None else summarise(posterior, var_names, self.options.method)

    def diagnose_so_far(self) -> list[str]:
        """Like `diagnose`, without waiting."""
        from jbayes.assessment.diagnose import diagnose

        with self.run.steady():
            snapshot, posterior = self.snapshot, self.posterior_so_far()
        if posterior is None:
            snapshot = replace(snapshot, draws=None)  # Where an optimiser failed is not judged.
        unwritten = [str(self._cache.error)] if self._cache and self._cache.error else []
        name = self._notebook_name
        found = [problem.text(name) for problem in diagnose(posterior, snapshot, self.options)]
        return [*unwritten, *found, *self.graph.remarks]

    # The results.

    @property
    def posterior(self) -> Posterior:
        """The draws, from which every named quantity is computed on demand."""
        posterior = self._wait_for_draws().posterior_so_far()
        if posterior is None:
            raise ModelError(
                "The run was stopped before its first draw, and warm-up is no result.",
                f"`{self._notebook_name}.resume()` goes on with it.",
            )
        return posterior

    @contextlib.contextmanager
    def _working(self, what: str) -> Iterator[None]:
        """Waits for the run, and then shows the progress of the block if it takes long."""
        self._block()
        with contextlib.nullcontext() if self._silent else waiting.working(f"{self.name}: {what}"):
            yield

    def __getitem__(self, expression: str) -> xr.DataArray:
        """The (chain, draw, ...) values of a name, or of an expression such as `exp(b) - 1`."""
        if not isinstance(expression, str):
            raise TypeError(f'Index a fit by a name or an expression: {self.name}["beta"].')
        if expression not in self.graph.variables:
            self.graph.expression(expression)  # A mistake is refused before the wait.
        with self._working(expression):
            return self.posterior.array(expression)

    if not TYPE_CHECKING:  # A type checker would take it to mean that any attribute exists.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name) or "_results" not in vars(self):
                return object.__getattribute__(self, name)
            raise hints.no_attribute(self, name)

    def _ipython_key_completions_(self) -> list[str]:
        return [name for name, variable in self.graph.variables.items() if not variable.owner]

    @property
    def idata(self) -> Any:
        """The draws, the sampler's statistics and the data, as the installed ArviZ takes them."""
        if not self._idata or self._idata[0] is not self.posterior:
            self._idata = self.posterior, self.to_idata()
        return self._idata[1]

    def to_idata(
        self,
        var_names: Names = None,
        *,
        log_likelihood: bool = False,
        prior: bool = False,
        posterior_predictive: bool = False,
    ) -> Any:
        """Like `idata`, with the groups that `az.loo` and ArviZ's predictive plots need."""
        from jbayes.assessment import idata
        from jbayes.posterior.selection import affordable

        with self._working("idata"):
            if var_names is None:
                var_names = [each.name for each in affordable(self.posterior) if not each.owner]
            groups = idata.groups(
                self.posterior,
                self.options.method,
                var_names,
                scored=log_likelihood,
                prior=self.prior() if prior else None,
                predicted=self.predict() if posterior_predictive else None,
            )
        return idata.for_arviz(groups)

    def summary(
        self,
        var_names: Names = None,
        hdi_prob: float = 0.95,
        *,
        interval: str = "hdi",
        point: str = "mean",
    ) -> pd.DataFrame:
        """Mean, sd, HDI, Monte Carlo error, bulk and tail ESS and R-hat, a row for each entry.

        `interval="eti"` gives equal tails, and `point="median"` the median.
        """
        from jbayes.assessment.summary import summarise

        with self._working("summary"):
            return summarise(
                self.posterior, var_names, self.options.method, hdi_prob, interval, point
            )

    def diagnose(self) -> list[str]:
        """The problems with this fit in plain words, each with what to try. Empty if none."""
        with self._working("diagnose"):
            return self._wait_for_draws().diagnose_so_far()

    @property
    def elbo(self) -> float:
        """A variational method's final estimate of the evidence lower bound."""
        if not self.options.traits.elbo:
            raise AttributeError(f"The method {self.options.method} has no ELBO.")
        assert self.posterior
        return self.snapshot.figures["elbo"]

    def predict(self, new: Any = None, **options: Any) -> xr.Dataset:
        """Draws of the outcomes and the derived quantities, for the fitted rows or for new ones."""
        from jbayes.prediction import predict

        known = predict.__kwdefaults__ or {}
        for name in options.keys() - known:
            raise hints.no_predict_option(name, known, self.graph.columns, self)
        with self._working("predict"):
            return predict(self.posterior, new, **options)

    def effect(
        self,
        x: str,
        values: Any = None,
        *,
        by: Any = None,
        at: Mapping[str, Any] | None = None,
        new: Any = None,
        scale: str = "difference",
        var: str | None = None,
        weights: Any = None,
        groups: Any = None,
        draws: int | None = None,
    ) -> xr.DataArray:
        """Draws of the change in the outcome's mean with `x`, averaged over the rows or `new`.

        It is the slope for a number, and each level against the first for labels or for `values`.
        `scale` may be "ratio" or "odds". `at` sets other predictors, and `by` keeps groups apart.
        """
        from jbayes.prediction.effects import effect

        with self._working("effect"):
            return effect(self._thinned(draws), x, values, by, at, new, scale, var, weights, groups)

    def survival(
        self,
        times: Any,
        new: Any = None,
        *,
        var: str | None = None,
        by: Any = None,
        weights: Any = None,
        groups: Any = None,
        draws: int | None = None,
    ) -> xr.DataArray:
        """Draws of the chance that the outcome exceeds each time, for each fitted or new row.

        With `by` or `weights`, the rows' curves are averaged.
        """
        from jbayes.prediction.survival import survival

        with self._working("survival"):
            return survival(self._thinned(draws), times, new, var, by, weights, groups)

    def _thinned(self, draws: int | None) -> Posterior:
        from jbayes.posterior.selection import thinned

        return self.posterior if draws is None else thinned(self.posterior, draws)

    def prior(self, /, **fixed: Any) -> xr.Dataset:
        """Draws of everything from the prior. Fixing parameters simulates from known values.

        `draws=` and `seed=` are settings, unless the model has variables of those names.
        """
        from jbayes.interface.enlarging import for_prior
        from jbayes.prediction import prior

        own: dict[str, Any] = {
            k: fixed.pop(k) for k in {"draws", "seed"} & {*fixed} if k not in self
        }
        given = checked_options({"draws": _PRIOR_DRAWS, "seed": self.seed, **own})
        graph = for_prior(self.graph, given.seed or 0, fixed)
        return prior(graph, given.draws or _PRIOR_DRAWS, given.seed or 0, fixed)

    def loo(self, var: Names = None, subsample: bool = True) -> Elpd:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        Of over 100,000 observations, a sample is scored, unless `subsample` is false.
        """
        from jbayes.assessment.criteria import loo

        with self._working("loo"):
            return loo(self.posterior, var, subsample)

    def waic(self, var: Names = None, subsample: bool = True) -> Elpd:
        """The widely applicable information criterion, as an expected log predictive density."""
        from jbayes.assessment.criteria import waic

        with self._working("waic"):
            return waic(self.posterior, var, subsample)

    def dic(self, var: Names = None) -> Dic:
        """The deviance information criterion."""
        from jbayes.assessment.criteria import dic

        with self._working("dic"):
            return dic(self.posterior, var)

    def kfold(self, k: int = 10, var: Names = None, *, by: Any = None, folds: Any = None) -> Elpd:
        """Cross-validation by refitting `k` times, for when `loo` is unreliable.

        With `by`, whole groups are left out and scored as new groups. `folds` has each row's fold.
        """
        from jbayes.assessment.criteria import kfold

        options = replace(self._inherited_options(), quiet=True)

        def refit(graph: Graph) -> Fit:
            return prepare(graph, options, self.name, urgent=True)._begin()

        with self._working("kfold"):
            return kfold(self.posterior, refit, k, var, by, folds)

    def evidence(self) -> Evidence:
        """The log marginal likelihood and its Monte Carlo error, by bridge sampling."""
        from jbayes.assessment.evidence import evidence

        with self._working("evidence"):
            return evidence(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one NetCDF file with the model, the draws and the data. `jbayes.load` reads it."""
        from jbayes.storage.saving import save

        with self._working("save"):
            save(path, self._results, self._wait_for_draws().run.state, self.options, self.name)

    @property
    def model(self) -> Model:
        """The equations and each name's role. `.code` is the same model in NumPyro."""
        from jbayes.model import Model

        return Model(self.compiled)

    def _ipython_display_(self) -> None:
        if kernel() is None:
            print(repr(self))
        else:
            from jbayes import widgets

            widgets.show(self._wait_for_draws() if headless() else self, headless())
