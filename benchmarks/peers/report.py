"""The runs on file, as Markdown tables of the seconds to a trustworthy answer."""

import os
import platform
import sys
from statistics import geometric_mean, median, median_low
from typing import NamedTuple

import numpy as np
from suite import GROUPS, MODELS, TOOLS, variants

LEAST_ESS, MOST_RHAT = 400, 1.05
MASSES = np.array([0.01, 0.05, 0.1, 0.15, 0.25, 0.4, 0.5, 0.6, 0.75, 0.85, 0.9, 0.95, 0.99])
"""Of the quantiles that a run records."""
CHECKED = np.isin(MASSES, [0.1, 0.5, 0.9])
STAGES = {"first": "from the model's text", "edit": "after an edit"}
LEGEND = f"""\
A time is scaled up, but for a peer's compile, if the smallest bulk ESS is under {LEAST_ESS}. Each \
peer has its best variant, and each variant the median of its seeds. ≥ marks a lower bound: the \
run reached its time limit, or had an R-hat above {MOST_RHAT}. "Wrong" draws disagree with those \
of the peer's run that has the most effective draws. Memory is the peak of the first fit."""


class Figure(NamedTuple):
    """A time or a ratio, which may be only a lower bound."""

    value: float
    bound: bool = False

    def text(self, unit):
        digits = 0 if self.value >= 100 else 1 if self.value >= 10 else 2
        return f"{'≥ ' * self.bound}{self.value:,.{digits}f}{unit}"


def megabytes(usage):
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def chosen(runs, *key):
    """The runs of a model, or of a tool on it, or of a variant of that."""
    return [run for own, run in runs.items() if own[: len(key)] == key]


def reference(runs, model):
    """The peer's fit that the others must agree with, if any has converged."""
    fits = [r["first"] for r in chosen(runs, model) if r["tool"] != "jbayes" and "first" in r]
    fits = [fit for fit in fits if fit["rhat"] <= MOST_RHAT]
    return max(fits, key=lambda fit: min(fit["each_ess"]), default=None)


def agrees(fit, other):
    """Shares below quantiles have a known error even where the posterior has heavy tails."""
    masses, pairs = MASSES[CHECKED], zip(fit["quantiles"], other["quantiles"], strict=True)
    below = [np.interp(np.array(theirs)[CHECKED], ours, MASSES) for ours, theirs in pairs]
    noise = 1 / np.array(fit["each_ess"]) + 1 / np.array(other["each_ess"])
    error = np.sqrt(np.outer(noise, masses * (1 - masses)))
    return bool(np.all(np.abs(below - masses) <= 4 * error + 0.01))


def seconds(runs, run, stage):
    """To a trustworthy answer; or None if the answer is wrong, or the stage was not reached."""
    fit = run.get(stage)
    if fit is None and "over" in run:
        return Figure(run["over"], True) if stage == "first" or "first" in run else None
    skipped, fit = fit is None, fit or run["first"]
    converged, other = fit["rhat"] <= MOST_RHAT, reference(runs, run["model"])
    if converged and other and not agrees(fit, other):
        return None
    more = fit["sampling"] * max(0, LEAST_ESS / fit["ess"] - 1)
    return Figure(fit["sampling" if skipped else "seconds"] + more, skipped or not converged)


def of_variant(runs, key, stage):
    figures = list(filter(None, (seconds(runs, run, stage) for run in chosen(runs, *key))))
    if not figures:
        return None
    middle = median_low(figures).value
    return Figure(middle, any(each.bound for each in figures if each.value <= middle))


def best(runs, model, tools, stage="first"):
    """The least time of any variant of these tools, and that variant's key; or two Nones."""
    keys = [(model, tool, variant) for tool in tools for variant in variants(model, tool)]
    found = [(figure, key) for key in keys if (figure := of_variant(runs, key, stage))]
    return min(found, default=(None, None))


def lead(runs, model, peers, stage):
    """How many times sooner jbayes is than the best of the peers, if it and all of them ran."""
    ours, theirs = (best(runs, model, tools, stage)[0] for tools in (["jbayes"], peers))
    if ours and theirs and not ours.bound and all(chosen(runs, model, peer) for peer in peers):
        return Figure(theirs.value / ours.value, theirs.bound)
    return None


def memory(own):
    return f"{median(run.get('first', run)['megabytes'] for run in own) / 1024:.1f} GB"


def cell(runs, model, tool, stage):
    figure, key = best(runs, model, [tool], stage)
    if not figure:
        own = chosen(runs, model, tool)
        return "not run" if not own else "wrong" if any("first" in run for run in own) else "–"
    return figure.text(" s") + (f", {memory(chosen(runs, *key))}" if stage == "first" else "")


def mean_lead(runs, models, peers, stage):
    leads = list(filter(None, (lead(runs, model, peers, stage) for model in models)))
    if not leads:
        return "–"
    mean = Figure(geometric_mean(each.value for each in leads), any(each.bound for each in leads))
    part = f" ({len(leads)} of {len(models)})" if len(leads) < len(models) else ""
    return f"**{mean.text('×')}**{part}"


def table(headings, rows):
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def comparison(runs, models, tools, stage):
    """A column for each peer that ran on any of the models."""
    peers = [t for t in tools if t != "jbayes" and any(chosen(runs, m, t) for m in models)]
    rows = []
    for model in models:
        cells = [cell(runs, model, tool, stage) for tool in ("jbayes", *peers)]
        ahead = lead(runs, model, peers, stage)
        rows.append([model, *cells, ahead.text("×") if ahead else "–"])
    means = [mean_lead(runs, models, some, stage) for some in (*([p] for p in peers), peers)]
    rows.append(["**Geometric mean of the lead**", "", *means])
    titles = [TOOLS[peer].title for peer in peers]
    return table(["Model", "jbayes", *titles, "Lead over the best of these"], rows)


def details(runs, keys):
    rows = []
    for key in keys:
        own = chosen(runs, *key)
        fits = [run["first"] for run in own if "first" in run]
        styles = {"seconds": ",.2f", "ess": ",.0f", "rhat": ".3f", "divergences": ",.0f"}
        cells = [f"{median(f[k] for f in fits):{s}}" if fits else "–" for k, s in styles.items()]
        figure = of_variant(runs, key, "first")
        answer = figure.text(" s") if figure else "wrong"
        rows.append([", ".join(key), answer, *cells, memory(own), str(len(own))])
    headings = ["Run", "Answer", "Seconds", "ESS", "R-hat", "Divergences", "Memory", "Seeds"]
    return table(headings, rows)


def markdown(runs, models, tools, detailed):
    parts = []
    for group in GROUPS:
        members = [model for model in models if MODELS[model].group == group]
        for stage, words in STAGES.items():
            if members and (stage == "first" or MODELS[members[0]].scale):
                parts += [f"The {group} models, {words}:", comparison(runs, members, tools, stage)]
    parts.append(LEGEND)
    tried = [(m, t) for m in models for t in tools if chosen(runs, m, t)]
    keys = [(model, tool, variant) for model, tool in tried for variant in variants(model, tool)]
    if missing := [" ".join(key) for key in keys if not chosen(runs, *key)]:
        parts.append(f"Variants that were not run: {', '.join(missing)}.")
    if unchecked := [model for model in models if not reference(runs, model)]:
        parts.append(f"No peer converged on {', '.join(unchecked)}, to check the draws against.")
    if detailed:
        parts.append(details(runs, [key for key in keys if chosen(runs, *key)]))
    versions = {name: v for run in runs.values() for name, v in run["versions"].items()}
    software = ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    return "\n\n".join([*parts, f"{machine}, {software}."])
