"""The methods of a `Fit` that open a view. None of them waits for the run."""

from __future__ import annotations

from typing import Any

from jbayes.interface.base import Names


class Plots:
    """A mixin of `Fit`."""

    def plot_trace(self, var_names: Names = None, **options: Any) -> Any:
        """Traces and marginal densities. `ref=` marks a reference value."""
        return _widgets().plot_trace(self, var_names=var_names, **options)

    def plot_posterior(self, var_names: Names = None, **options: Any) -> Any:
        """Histograms with their HDI. They take `ref=`, `rope=`, `hdi_prob=` and `point=`."""
        return _widgets().plot_posterior(self, var_names=var_names, **options)

    def plot_forest(self, var_names: Names = None, **options: Any) -> Any:
        """The intervals of labelled parameters, side by side."""
        return _widgets().plot_forest(self, var_names=var_names, **options)

    def plot_effects(self, var_names: Names = None, **options: Any) -> Any:
        """The predictors' average effects on the outcome. It takes `var=`, `steps=`, `draws=`."""
        return _widgets().plot_effects(self, var_names=var_names, **options)

    def plot_pair(self, var_names: Names = None, **options: Any) -> Any:
        """Scatter plots of pairs of parameters, with divergences marked."""
        return _widgets().plot_pair(self, var_names=var_names, **options)

    def plot_rank(self, var_names: Names = None, **options: Any) -> Any:
        """Each chain's histogram of ranks, which is flat when the chains agree."""
        return _widgets().plot_rank(self, var_names=var_names, **options)

    def plot_process(self, **options: Any) -> Any:
        """Draws of a Dirichlet process's random measure, and its number of clusters."""
        return _widgets().plot_process(self, **options)

    def ppc(self, new: Any = None, **options: Any) -> Any:
        """The observed data, or held-out data, against replicates from the model."""
        return _widgets().ppc(self, new, **options)

    def explore(self, var_names: Names = None, **options: Any) -> Any:
        """Sliders for the predictors, and the predictions that follow from them."""
        return _widgets().explore(self, var_names=var_names, **options)

    def priors(self, var_names: Names = None, **options: Any) -> Any:
        """A slider for each constant in a prior. Dragging one refits a copy of the model."""
        return _widgets().priors(self, var_names=var_names, **options)


def _widgets() -> Any:
    from jbayes import widgets  # Not at the top, since it imports pandas and Bokeh.

    return widgets
