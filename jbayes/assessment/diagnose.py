"""What is wrong with a run, in plain words, each with what to try."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jbayes.assessment.domains import domain_violations, short_truncations
from jbayes.assessment.summary import rows
from jbayes.errors import listing
from jbayes.methods import Method
from jbayes.options import Options
from jbayes.posterior.selection import default_variables, entries, stored
from jbayes.snapshot import Snapshot

if TYPE_CHECKING:
    from jbayes.posterior.draws import Posterior

MOST_RHAT = 1.01
LEAST_ESS = 400
LEAST_BFMI = 0.3
MOST_PARETO_K = 0.7
_USE_NUTS = "Use `--method nuts` for an answer that can be checked."


def diagnose(posterior: Posterior | None, snapshot: Snapshot, options: Options) -> list[str]:
    """The problems of a run and its model. Convergence is judged only once the run has ended."""
    if posterior is None or snapshot.status not in ("done", "stopped", "failed"):
        return run_problems(snapshot, options, None)
    table = _judged(posterior) if options.traits.chains else None
    model = [*domain_violations(posterior), *short_truncations(posterior)]
    return [*run_problems(snapshot, options, table), *model]


def run_problems(snapshot: Snapshot, options: Options, table: pd.DataFrame | None) -> list[str]:
    """The problems that show in the run's statistics, and in a summary if there is one."""
    found = list(_ending(snapshot))
    if snapshot.draws is None:
        return found
    if not options.traits.chains:
        return [*found, *_approximation(options.traits, snapshot)]
    if table is not None:
        found += _convergence(table, *snapshot.draws.x.shape[:2])
    chains = len(snapshot.draws.x)
    if (moved := snapshot.figures.get("moved_chains", 0)) > chains / 2:
        found.append(
            f"{moved:.0f} of {chains} chains began in far poorer modes, and warm-up moved them to"
            f" the best that it found. A better one may exist: try `--chains {4 * chains}`."
        )
    return [*found, *_trajectories(snapshot.draws.stats, snapshot.figures, options)]


def _judged(posterior: Posterior) -> pd.DataFrame:
    """The summary of the quantities whose convergence means something."""
    sampled, tables = stored(posterior.compiled), [pd.DataFrame(columns=["r_hat"], dtype=float)]
    for variable in default_variables(posterior):
        # Row-sized quantities that are exact given the parameters can only repeat their verdict.
        if variable.name in sampled or all(axis.kind != "rows" for axis in variable.axes):
            table = rows(posterior, entries(variable))
            # A discrete quantity's tail quantile is often one of its ends, which has no ESS.
            tables.append(table.assign(ess_tail=np.nan) if variable.discrete else table)
    return pd.concat(tables).reindex(columns=["r_hat", "ess_bulk", "ess_tail"])


def _ending(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.status == "failed":
        yield f"The run failed: {snapshot.error}"
    elif snapshot.status == "stopped":
        when = "before its first draw" if snapshot.draws is None else "early"
        yield f"The run was stopped {when}. Press Continue, or call `fit.resume()`, to finish it."


def _convergence(table: pd.DataFrame, chains: int, draws: int) -> Iterator[str]:
    if draws < 4:
        yield f"With {draws} draws a chain, convergence cannot be judged. Try `fit.extend(1000)`."
        return
    apart = table["r_hat"][table["r_hat"] > MOST_RHAT].sort_values(ascending=False)
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    few = ess[ess < LEAST_ESS].sort_values()
    far = len(apart) and apart.iloc[0] > 1.1 and draws >= 200
    if len(apart):
        who = "The chains disagree" if chains > 1 else "The chain's two halves disagree"
        remedy = (
            "Do not use these results. Look at `fit.plot_trace()`: chains at different levels mean"
            " several modes, or parameters that the data cannot tell apart. Try tighter priors, a"
            " constraint such as `Ordered` on a mixture's components, or `--init map`."
            if far
            else f"More draws should settle it: try `fit.extend({max(draws, 1000)})`."
        )
        yield f"{who}: R-hat is above {MOST_RHAT} for {_worst(apart, '.3f')}. {remedy}"
    if len(few):
        shortfall = draws * (1.25 * LEAST_ESS / max(few.iloc[0], 1) - 1)
        more = int(np.ceil(shortfall / 500) * 500)
        remedy = (
            "Try centring and scaling the predictors, or tighter priors."
            if far or more > 50_000
            else f"Try `fit.extend({more})`."
        )
        yield (
            f"The effective sample size (ESS) is below {LEAST_ESS} for {_worst(few, '.0f')}, so"
            f" means and intervals are noisy. {remedy}"
        )


def _worst(figures: pd.Series, style: str) -> str:
    return listing((f"`{name}` ({figure:{style}})" for name, figure in figures.items()), 3)


def _trajectories(
    stats: Mapping[str, np.ndarray], figures: Mapping[str, float], options: Options
) -> Iterator[str]:
    if (diverging := stats.get("diverging")) is not None and diverging.any():
        target = max(options.target_accept or 0, figures.get("target_accept", 0))
        raised = (
            "" if target >= 0.99 else f"`--target-accept {0.95 if target < 0.9 else 0.99}`, or "
        )
        yield (
            f"{int(diverging.sum()):,} of {diverging.size:,} transitions diverged"
            f" ({100 * diverging.mean():.2g}%), so part of the posterior may be missed."
            f" `fit.plot_pair()` shows where the divergences lie. Try {raised}priors that keep"
            " scales away from 0 and parameters away from hard limits."
        )
    if "tree_depth" in stats and "max_tree_depth" in figures:
        share = np.mean(stats["tree_depth"] >= figures["max_tree_depth"])
        if share > 0.01:
            yield (
                f"{share:.0%} of transitions reached the maximum tree depth of"
                f" {figures['max_tree_depth']:.0f}, so sampling is slow. Try centring and scaling"
                " the predictors, or tighter priors on parameters that the data say little about."
            )
    if (energy := stats.get("energy")) is not None and energy.shape[1] >= 100:
        with np.errstate(all="ignore"):
            bfmi = np.mean(np.diff(energy) ** 2, axis=1) / np.var(energy, axis=1)
        if (low := bfmi[bfmi < LEAST_BFMI]).size:
            yield (
                f"E-BFMI is below {LEAST_BFMI} in {low.size} of {bfmi.size} chains (as low as"
                f" {low.min():.2f}), so the sampler struggles to reach the tails. Try priors with"
                " lighter tails, on scales above all."
            )


def _verdict(figures: Mapping[str, float]) -> str:
    """How good an approximation is by its importance weights, as a sentence after a space."""
    if "pareto_k" not in figures or np.isnan(k := figures["pareto_k"]):
        return ""
    efficiency = figures["efficiency"]
    share = f"the draws are {efficiency:.0%} efficient"
    if efficiency >= 0.99:
        # The weights are all but constant, so the shape of their tail says nothing.
        return f" The approximation is nearly exact: {share}."
    poor = efficiency < 0.05 or (k > MOST_PARETO_K and efficiency < 0.9)
    quality = "poor" if poor else "good" if k < 0.5 else "usable"
    return f" The approximation is {quality}: Pareto k is {k:.2f}, and {share}."


def _approximation(method: Method, snapshot: Snapshot) -> Iterator[str]:
    figures = snapshot.figures
    yield f"{method.caveat}.{_verdict(figures)} {_USE_NUTS}"
    if snapshot.status == "done" and not figures.get("converged", True):
        yield (
            f"The optimiser had not converged when it ended after {figures.get('steps', 0):,.0f}"
            " steps. Try a larger `--steps`, or tighter priors."
        )
    if figures.get("optima", 1) > 1:
        yield (
            f"Different starting points led to {figures['optima']:.0f} different optima of like"
            " height, and this result describes only the best. Try `--method nuts`, or a"
            " constraint such as `Ordered` that leaves one."
        )
