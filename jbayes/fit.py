"""`Fit`, the face of a model and its run, and `fit`, which starts one.

The other stages are imported where they are called, so that `import jbayes` stays light.
"""

from __future__ import annotations

import os
import secrets
from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.frontend import headless, kernel, name_in_notebook
from jbayes.lineage import Predecessor, predecessor
from jbayes.options import Options, checked_options, checked_place
from jbayes.runtime import preload, waiting
from jbayes.slips import no_attribute
from jbayes.snapshot import Snapshot, Status

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from jbayes.graph import Graph
    from jbayes.model import Model
    from jbayes.posterior.draws import Posterior
    from jbayes.runtime.run import Run
    from jbayes.storage.cache import Cache
    from jbayes.storage.results import Results

Names = str | Iterable[str] | None


def fit(
    source: str, data: Any = None, *, scope: Mapping[str, Any] | None = None, **options: Any
) -> Fit:
    """Check a model, start fitting it in the background, and return at once.

    >>> coin = fit("p ~ Beta(1, 1)\\nk ~ Binomial(10, p)", {"k": 2}, seed=1, quiet=True)
    >>> round(float(coin["p"].mean()), 1)
    0.2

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


def prepare(graph: Graph, options: Options, name: str = "fit", urgent: bool = False) -> Fit:
    """A fit that has passed every check and has not been started."""
    from jbayes.compiler import compile_model
    from jbayes.request import check_size, with_plain_start
    from jbayes.runtime.run import Run
    from jbayes.storage.results import Results

    options = with_plain_start(options, graph)
    preload.for_run(options.method)
    seeded = replace(options, seed=secrets.randbits(31)) if options.seed is None else options
    compiled = compile_model(graph, without=options.without, mode=options.traits.mode)
    check_size(compiled, options)
    if options.cache is None:
        run = Run(compiled.target, seeded, urgent=urgent)
        return Fit(Results(compiled, seeded.seed), run, seeded, name)
    from jbayes.storage.cache import Cache

    cache = Cache(compiled, seeded, options.seed is not None, name)
    return Fit(cache.results, cache.run, cache.options, name, cache)


class Fit:
    """A model and its run. Whatever reads results waits for the run; views and `repr` never do."""

    def __init__(
        self, results: Results, run: Run, options: Options, name: str, cache: Cache | None = None
    ) -> None:
        self.compiled, self.graph = results.compiled, results.compiled.graph
        self.run, self.name = run, name
        self.options = options
        """The options in force, with the seed that was drawn if none was given."""
        self._results, self._cache = results, cache
        self._request: Any = None
        """What the `%%model` cell that made it asked for."""
        self._previous: Predecessor | None = None
        self._idata: tuple[Posterior, Any] | None = None

    # The run.

    @property
    def snapshot(self) -> Snapshot:
        """The state of the run at this moment."""
        return self.run.snapshot

    @property
    def status(self) -> Status:
        """One of "queued", "compiling", "running", "done", "stopped" and "failed"."""
        return self.snapshot.status

    @property
    def seed(self) -> int:
        """The seed that repeats these draws."""
        assert self.options.seed is not None
        return self.options.seed

    @property
    def previous(self) -> Fit | None:
        """The last fit with results that this one replaced, or that it was refitted from."""
        return self._previous.fit if self._previous else None

    def wait(self, timeout: float | None = None) -> Fit:
        """Wait for the run to end, and return the fit or raise the run's error."""
        has_dashboard = self._request and kernel()
        silent = self.options.quiet or has_dashboard or headless()
        waiting.block(self.run, None if silent else self.name, timeout)
        if self._cache:
            self._cache.write()
        if error := self.snapshot.error:
            raise error
        return self

    def _wait_for_draws(self) -> Fit:
        """Like `wait`, but a failure that left draws is only warned of."""
        try:
            return self.wait()
        except Exception as error:
            if error is not self.snapshot.error or not self.run.has_result:
                raise
        waiting.warn_of_failure(self.snapshot, name_in_notebook(self, self.name))
        return self

    def __await__(self) -> Generator[Any, None, Fit]:
        yield from waiting.yield_until_ended(self.run).__await__()
        return self.wait()

    def stop(self) -> Fit:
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
        from jbayes.request import check_size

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
        from jbayes.request import inherited, with_scope

        checked = checked_options(options, inherited(self.options))
        graph = build(
            self.graph.source if source is None else source,
            self.graph.columns if data is None else data,
            with_scope(self.graph, scope or {}),
            prior=checked.prior,
        )
        return prepare(graph, checked, self.name, urgent)._follow(self)._begin()

    def _begin(self) -> Fit:
        self.run.start()
        return self.wait() if self.options.wait else self

    def _follow(self, earlier: Fit) -> Fit:
        self._previous = predecessor(earlier)
        return self

    # The results so far, for views.

    def posterior_so_far(self) -> Posterior | None:
        """The posterior of the draws that the run has by now, if it has any."""
        draws = self.snapshot.draws
        return None if draws is None else self._results(draws)

    def summary_so_far(self, var_names: Names = None) -> pd.DataFrame | None:
        """Like `summary`, without waiting. None until there are draws."""
        from jbayes.assessment.summary import summarise

        posterior = self.posterior_so_far()
        return None if posterior is None else summarise(posterior, var_names, self.options.method)

    def diagnose_so_far(self) -> list[str]:
        """Like `diagnose`, without waiting."""
        from jbayes.assessment.diagnose import diagnose

        snapshot = self.snapshot
        posterior = None if snapshot.draws is None else self._results(snapshot.draws)
        unwritten = [str(self._cache.error)] if self._cache and self._cache.error else []
        found = [*unwritten, *diagnose(posterior, snapshot, self.options), *self.graph.remarks]
        name = name_in_notebook(self, self.name)
        return [problem.replace("`fit.", f"`{name}.") for problem in found]

    # The results.

    @property
    def posterior(self) -> Posterior:
        """The draws, from which every named quantity is computed on demand."""
        posterior = self._wait_for_draws().posterior_so_far()
        if posterior is None:
            raise ModelError(
                "The run was stopped before its first draw, and warm-up is no result.",
                f"`{name_in_notebook(self, self.name)}.resume()` goes on with it.",
            )
        return posterior

    def __getitem__(self, expression: str) -> xr.DataArray:
        """The (chain, draw, ...) values of a name, or of an expression such as `exp(b) - 1`."""
        if not isinstance(expression, str):
            raise TypeError(f'Index a fit by a name or an expression: {self.name}["beta"].')
        if expression not in self.graph.variables:
            self.graph.expression(expression)  # A slip is refused before the wait.
        return self.posterior.array(expression)

    if not TYPE_CHECKING:  # A type checker would take it to mean that any attribute exists.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name) or "graph" not in vars(self):
                return object.__getattribute__(self, name)
            raise no_attribute(self, name)

    def __contains__(self, name: object) -> bool:
        return name in self._ipython_key_completions_()

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.graph.variables)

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

        groups = idata.groups(
            self.posterior,
            self.options.method,
            var_names,
            scored=log_likelihood,
            prior=self.prior() if prior else None,
            predicted=self.predict() if posterior_predictive else None,
        )
        return idata.for_arviz(groups)

    def summary(self, var_names: Names = None, hdi_prob: float = 0.95) -> pd.DataFrame:
        """Mean, sd, HDI, Monte Carlo error, bulk and tail ESS and R-hat, a row for each entry."""
        from jbayes.assessment.summary import summarise

        return summarise(self.posterior, var_names, self.options.method, hdi_prob)

    def diagnose(self) -> list[str]:
        """The problems with this fit in plain words, each with what to try. Empty if none."""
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
            remedy = did_you_mean(name, known, f"The options are {listing(known)}.")
            if name in self.graph.columns or name in ("data", "newdata", "new_data"):
                remedy = 'New data is the first argument, a table or a dict: `predict({"x": 1})`.'
            elif name in self:
                remedy = f'To fix a parameter, write `fixed={{"{name}": ...}}`.'
            raise ModelError(f"`predict` has no option `{name}`.", remedy)
        return predict(self.posterior, new, **options)

    def prior(self, /, **fixed: Any) -> xr.Dataset:
        """Draws of everything from the prior. Fixing parameters simulates from known values.

        `draws=` and `seed=` are settings, unless the model has variables of those names.
        """
        from jbayes.prediction import prior

        own: dict[str, Any] = {
            k: fixed.pop(k) for k in {"draws", "seed"} & {*fixed} if k not in self
        }
        given = checked_options({"draws": 4000, "seed": self.seed, **own})
        return prior(self.graph, given.draws or 4000, given.seed or 0, fixed)

    def loo(self, var: Names = None) -> Any:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling."""
        from jbayes.assessment.criteria import loo

        return loo(self.posterior, var)

    def waic(self, var: Names = None) -> Any:
        """The widely applicable information criterion, as an expected log predictive density."""
        from jbayes.assessment.criteria import waic

        return waic(self.posterior, var)

    def dic(self, var: Names = None) -> Any:
        """The deviance information criterion."""
        from jbayes.assessment.criteria import dic

        return dic(self.posterior, var)

    def kfold(self, k: int = 10, var: Names = None) -> Any:
        """Cross-validation by refitting `k` times, for when `loo` is unreliable."""
        from jbayes.assessment.criteria import kfold
        from jbayes.request import inherited

        options = replace(inherited(self.options), quiet=True)

        def refit(graph: Graph) -> Fit:
            return prepare(graph, options, self.name, urgent=True)._begin()

        return kfold(self.posterior, refit, k, var)

    def evidence(self) -> Any:
        """The log marginal likelihood and its Monte Carlo error, by bridge sampling."""
        from jbayes.assessment.evidence import evidence

        return evidence(self.posterior, self.snapshot, self.options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one NetCDF file with the model, the draws and the data. `jbayes.load` reads it."""
        from jbayes.storage.saving import save

        save(path, self._results, self._wait_for_draws().run.state, self.options, self.name)

    # The views.

    @property
    def model(self) -> Model:
        """The equations and each name's role. `.numpyro` is the same model in NumPyro."""
        from jbayes.model import Model

        return Model(self.compiled)

    def plot_trace(self, var_names: Names = None, **options: Any) -> Any:
        """Traces and marginal densities. `ref=` marks a reference value."""
        return self._widgets.plot_trace(self, var_names=var_names, **options)

    def plot_posterior(self, var_names: Names = None, **options: Any) -> Any:
        """Histograms with their HDI. They take `ref=`, `rope=`, `hdi_prob=` and `point=`."""
        return self._widgets.plot_posterior(self, var_names=var_names, **options)

    def plot_forest(self, var_names: Names = None, **options: Any) -> Any:
        """The intervals of labelled parameters, side by side."""
        return self._widgets.plot_forest(self, var_names=var_names, **options)

    def plot_pair(self, var_names: Names = None, **options: Any) -> Any:
        """Scatter plots of pairs of parameters, with divergences marked."""
        return self._widgets.plot_pair(self, var_names=var_names, **options)

    def plot_rank(self, var_names: Names = None, **options: Any) -> Any:
        """Each chain's histogram of ranks, which is flat when the chains agree."""
        return self._widgets.plot_rank(self, var_names=var_names, **options)

    def plot_process(self, **options: Any) -> Any:
        """Draws of a Dirichlet process's random measure, and its number of clusters."""
        return self._widgets.plot_process(self, **options)

    def ppc(self, new: Any = None, **options: Any) -> Any:
        """The observed data, or held-out data, against replicates from the model."""
        return self._widgets.ppc(self, new, **options)

    def explore(self, var_names: Names = None, **options: Any) -> Any:
        """Sliders for the predictors, and the predictions that follow from them."""
        return self._widgets.explore(self, var_names=var_names, **options)

    def priors(self, var_names: Names = None, **options: Any) -> Any:
        """A slider for each constant in a prior. Dragging one refits a copy of the model."""
        return self._widgets.priors(self, var_names=var_names, **options)

    @property
    def _widgets(self) -> Any:
        from jbayes import widgets

        return widgets

    def _ipython_display_(self) -> None:
        if kernel() is None:
            print(repr(self))
        else:
            self._widgets.show(self._wait_for_draws() if headless() else self, headless())

    def __repr__(self) -> str:
        draws = self.snapshot.draws
        size = "no draws" if draws is None else "{} × {:,} draws".format(*draws.x.shape[:2])
        return f"<Fit {self.name}: {self.options.method}, {self.status}, {size}, seed {self.seed}>"
