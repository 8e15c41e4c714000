"""What is wrong with a run, in plain words, each with what to try."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jbayes.assessment.domains import domain_violations, short_truncations
from jbayes.assessment.identification import unidentified_terms
from jbayes.assessment.smooths import smooth_problems
from jbayes.assessment.summary import rows
from jbayes.assessment.trust import failed_rewrites
from jbayes.compiler.solves import REMEDY
from jbayes.errors import listing
from jbayes.graph.nodes import is_op, randoms_in
from jbayes.library import primitives as prim
from jbayes.methods import Method
from jbayes.options import Options
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import (
    LISTED_ROWS,
    entries,
    evenly_spaced,
    main_variables,
    stored,
)
from jbayes.snapshot import Snapshot
from jbayes.statistics import pareto
from jbayes.statistics.convergence import FEWEST_DRAWS, LEAST_ESS, MOST_RHAT

_FAR_RHAT, _FAR_DRAWS = 1.1, 200
"""Chains that are this far apart after this many draws will not come together with more."""
_ESS_MARGIN = 1.25
"""ESS is itself noisy, so the advice aims this far past `LEAST_ESS`."""
_ADVISED_STEP, _MOST_ADVISED = 500, 50_000
"""Advice on more draws is rounded up to the first. Past the second, the model should change."""
_MOST_SATURATED = 0.01
"""The share of transitions that may reach the maximum tree depth without costing much time."""
_LEAST_BFMI, _BFMI_DRAWS = 0.3, 100
"""Betancourt's (2016) threshold for E-BFMI, and the draws below which the estimate is too noisy."""
_EXACT_EFFICIENCY, _HIGH_EFFICIENCY, _LOW_EFFICIENCY = 0.99, 0.9, 0.05
"""Of importance weights. They are all but constant above the first, usable whatever their Pareto k
above the second, and poor whatever it is below the third."""
_SOLVES = 200
"""The draws at which each differential equation is tried."""


@dataclass(frozen=True)
class Problem:
    """One entry of `fit.diagnose()`."""

    finding: str
    remedy: str = ""
    """What to try. `{fit}` stands for the name that the user has for the fit."""

    def text(self, name: str = "fit") -> str:
        """The problem in words, for a fit of this name."""
        return f"{self.finding} {self.remedy.format(fit=name)}" if self.remedy else self.finding


def diagnose(posterior: Posterior | None, snapshot: Snapshot, options: Options) -> list[Problem]:
    """The problems of a run and its model. Convergence is judged only once the run has ended."""
    if posterior is None or snapshot.active:
        return run_problems(snapshot, options, None)
    table = _judged(posterior) if options.traits.chains else None
    model = [*domain_violations(posterior), *short_truncations(posterior)]
    model += [*unidentified_terms(posterior, options.traits.chains), *smooth_problems(posterior)]
    # A run that was stopped early, or extended, has not started again by itself.
    model += [
        f"The rewrite `{name}` does not suit this posterior. Fit it again with `--without {name}`."
        for name in failed_rewrites(posterior)
    ]
    if posterior.compiled.plan.gibbs or not posterior.compiled.size:
        # The energy then changes mostly with unknowns that NUTS does not move.
        stats = {name: values for name, values in posterior.draws.stats.items() if name != "energy"}
        snapshot = replace(snapshot, draws=replace(posterior.draws, stats=stats))
    problems = run_problems(snapshot, options, table)
    problems += _never_moved(posterior) if options.traits.chains else ()
    return [*_failed_solves(posterior), *problems, *map(Problem, model)]


def _never_moved(posterior: Posterior) -> Iterator[Problem]:
    """Sampled variables with one value in all the draws, which have a full ESS and no R-hat."""
    sampled, stuck = stored(posterior.compiled), []
    for variable in (each for each in main_variables(posterior) if each.name in sampled):
        table = rows(posterior, entries(variable))
        if table["r_hat"].isna().all() and table["ess_bulk"].notna().all():
            stuck.append(f"`{variable.name}`")
    if stuck:
        yield Problem(
            f"No chain ever moved {listing(stuck, 3)}, so convergence cannot be judged.",
            "The data may allow no other value, or the sampler may be stuck: try another `--init`.",
        )


def _failed_solves(posterior: Posterior) -> Iterator[Problem]:
    """The transitions that a differential equation ended, and the draws at which one fails."""
    solves = [node for node in posterior.graph.nodes if is_op(node, prim.ODE)]
    if not solves:
        return
    fitted = {node.span for node in posterior.compiled.plain.nodes if is_op(node, prim.ODE)}
    rejected = np.asarray(posterior.draws.stats.get("undefined", False))
    if fitted and rejected.any():
        yield Problem(
            f"In {rejected.sum():,} of {rejected.size:,} transitions a step was rejected because"
            f" the solve of `ode` on line {listing(sorted({s.line for s in fitted}))} failed, so"
            " the posterior leaves out those values.",
            REMEDY,
        )
    few = Posterior(posterior.compiled, evenly_spaced(posterior.draws, _SOLVES)[1], posterior.seed)
    for node in solves:
        failed = np.concatenate([np.isnan(b.value(node)).any((1, 2)) for b in few.blocks([node])])
        if failed.any():
            yield Problem(
                f"The solve of `ode` on line {node.span.line} failed at {failed.sum():,} of"
                f" {failed.size:,} draws that were tried, and its states are NaN there.",
                REMEDY,
            )


def run_problems(snapshot: Snapshot, options: Options, table: pd.DataFrame | None) -> list[Problem]:
    """The problems that show in the run's statistics, and in a summary if there is one."""
    found = list(_ending(snapshot))
    if snapshot.draws is None:
        return found
    if not options.traits.chains:
        return [*found, *_approximation(options.traits, snapshot)]
    chains, draws = snapshot.draws.x.shape[:2]
    if table is not None:
        found += _convergence(table, chains, draws)
    found += _moved_chains(snapshot.figures, chains)
    return [*found, *_trajectories(snapshot.draws.stats, snapshot.figures, options)]


def _judged(posterior: Posterior) -> pd.DataFrame:
    """The summary of the quantities whose convergence means something."""
    sampled, tables = stored(posterior.compiled), [pd.DataFrame(columns=["r_hat"], dtype=float)]
    integrated = posterior.compiled.plan.means
    atoms = {random for process in posterior.graph.processes for random in process.components}
    for variable in main_variables(posterior):
        # What is exact given the parameters can only repeat their verdict, so the large are spared.
        if variable.node in integrated and variable.node.size > LISTED_ROWS:
            continue
        # A process's atoms are not judged, so the effects that it gives the rows must be.
        of_process = variable.role == "parameter" and atoms & {*randoms_in([variable.node])}
        if variable.name in sampled or of_process or all(a.kind != "rows" for a in variable.axes):
            chosen = entries(variable)
            varying = posterior.graph.varying(variable.name).flat[chosen.flat]
            table = rows(posterior, chosen)[varying]
            # A discrete quantity's tail quantile is often one of its ends, which has no ESS.
            tables.append(table.assign(ess_tail=np.nan) if variable.discrete else table)
    for smooth in posterior.graph.smooths.values():
        tables.append(rows(posterior, entries(posterior.graph.variables[smooth.white.name])))
    return pd.concat(tables).reindex(columns=["r_hat", "ess_bulk", "ess_tail"])


def _ending(snapshot: Snapshot) -> Iterator[Problem]:
    if snapshot.status == "failed":
        yield Problem(f"The run failed: {snapshot.error}")
    elif snapshot.status == "stopped":
        when = "before its first draw" if snapshot.draws is None else "early"
        yield Problem(
            f"The run was stopped {when}.",
            "Press Continue, or call `{fit}.resume()`, to finish it.",
        )


def _convergence(table: pd.DataFrame, chains: int, draws: int) -> Iterator[Problem]:
    if draws < FEWEST_DRAWS:
        yield Problem(
            f"With {draws} draws a chain, convergence cannot be judged.",
            "Try `{fit}.extend(1000)`.",
        )
        return
    apart = table["r_hat"][table["r_hat"] > MOST_RHAT].sort_values(ascending=False)
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    few = ess[ess < LEAST_ESS].sort_values()
    far = len(apart) and apart.iloc[0] > _FAR_RHAT and draws >= _FAR_DRAWS
    if len(apart):
        who = "The chains disagree" if chains > 1 else "The chain's two halves disagree"
        yield Problem(
            f"{who}: R-hat is above {MOST_RHAT} for {_worst(apart, '.3f')}.",
            "Do not use these results. Look at `{fit}.plot_trace()`: chains at different levels"
            " mean several modes, or parameters that the data cannot tell apart. Try tighter"
            " priors, a constraint such as `Ordered` on a mixture's components, or `--init map`."
            if far
            else f"More draws should settle it: try `{{fit}}.extend({max(draws, 1000)})`.",
        )
    if len(few):
        shortfall = draws * (_ESS_MARGIN * LEAST_ESS / max(few.iloc[0], 1) - 1)
        more = int(np.ceil(shortfall / _ADVISED_STEP) * _ADVISED_STEP)
        yield Problem(
            f"The effective sample size (ESS) is below {LEAST_ESS} for {_worst(few, '.0f')}, so"
            " means and intervals are noisy.",
            "Try centring and scaling the predictors, or tighter priors."
            if far or more > _MOST_ADVISED
            else f"Try `{{fit}}.extend({more})`.",
        )


def _worst(figures: pd.Series, style: str) -> str:
    return listing((f"`{name}` ({figure:{style}})" for name, figure in figures.items()), 3)


def _moved_chains(figures: Mapping[str, float], chains: int) -> Iterator[Problem]:
    if (moved := figures.get("moved_chains", 0)) > chains / 2:
        yield Problem(
            f"{moved:.0f} of {chains} chains began in far poorer modes, and warm-up moved them to"
            " the best that it found.",
            f"A better one may exist: try `--chains {4 * chains}`.",
        )


def _trajectories(
    stats: Mapping[str, np.ndarray], figures: Mapping[str, float], options: Options
) -> Iterator[Problem]:
    if (diverging := stats.get("diverging")) is not None and diverging.any():
        target = max(options.target_accept or 0, figures.get("target_accept", 0))
        raised = (
            "" if target >= 0.99 else f"`--target-accept {0.95 if target < 0.9 else 0.99}`, or "
        )
        yield Problem(
            f"{int(diverging.sum()):,} of {diverging.size:,} transitions diverged"
            f" ({100 * diverging.mean():.2g}%), so part of the posterior may be missed.",
            f"`{{fit}}.plot_pair()` shows where the divergences lie. Try {raised}priors that keep"
            " scales away from 0 and parameters away from hard limits.",
        )
    if "tree_depth" in stats and "max_tree_depth" in figures:
        share = np.mean(stats["tree_depth"] >= figures["max_tree_depth"])
        if share > _MOST_SATURATED:
            yield Problem(
                f"{share:.0%} of transitions reached the maximum tree depth of"
                f" {figures['max_tree_depth']:.0f}, so sampling is slow.",
                "Try centring and scaling the predictors, or tighter priors on parameters that the"
                " data say little about.",
            )
    if (energy := stats.get("energy")) is not None and energy.shape[1] >= _BFMI_DRAWS:
        with np.errstate(all="ignore"):
            bfmi = np.mean(np.diff(energy) ** 2, axis=1) / np.var(energy, axis=1)
        if (low := bfmi[bfmi < _LEAST_BFMI]).size:
            yield Problem(
                f"E-BFMI is below {_LEAST_BFMI} in {low.size} of {bfmi.size} chains (as low as"
                f" {low.min():.2f}), so the sampler struggles to reach the tails.",
                "Try priors with lighter tails, on scales above all.",
            )


def _verdict(figures: Mapping[str, float]) -> str:
    """How good an approximation is by its importance weights, as a sentence after a space."""
    if "pareto_k" not in figures or np.isnan(k := figures["pareto_k"]):
        return ""
    efficiency = figures["efficiency"]
    share = f"the draws are {efficiency:.0%} efficient"
    if efficiency >= _EXACT_EFFICIENCY:
        # The weights are all but constant, so the shape of their tail says nothing.
        return f" The approximation is nearly exact: {share}."
    poor = efficiency < _LOW_EFFICIENCY or (k > pareto.MOST_K and efficiency < _HIGH_EFFICIENCY)
    quality = "poor" if poor else "good" if k < pareto.GOOD_K else "usable"
    return f" The approximation is {quality}: Pareto k is {k:.2f}, and {share}."


def _approximation(method: Method, snapshot: Snapshot) -> Iterator[Problem]:
    figures = snapshot.figures
    yield Problem(
        f"{method.caveat or 'These draws are approximate'}.{_verdict(figures)}",
        "Use `--method nuts` for an answer that can be checked.",
    )
    if snapshot.status == "done" and not figures.get("converged", True):
        yield Problem(
            f"The optimiser had not converged when it ended after {figures.get('steps', 0):,.0f}"
            " steps.",
            "Try a larger `--steps`, or tighter priors.",
        )
    if figures.get("optima", 1) > 1:
        yield Problem(
            f"Different starting points led to {figures['optima']:.0f} different optima of like"
            " height, and this result describes only the best.",
            "Try `--method nuts`, or a constraint such as `Ordered` that leaves one.",
        )
