"""The runs on file, as Markdown tables. A run that disagrees with the reference scores nothing."""

import os
import platform
from statistics import geometric_mean, median

from suite import MODELS, PEERS, TOOLS

# Each score's heading, and whether more is better.
SCORES = {
    "first": ("First result", False),
    "edit": ("After an edit", False),
    "bulk": ("Bulk ESS a second", True),
    "tail": ("Tail ESS a second", True),
}


def chosen(runs, model, tool):
    return [run for key, run in runs.items() if key[:2] == (model, tool)]


def score(run):
    """The run's figures, for the fits that agree with the reference."""
    first, found = run.get("first", {}), {}
    last = run.get("edit", first)
    if first.get("agrees"):
        found["first"] = first["seconds"]
    if last.get("agrees"):
        found["edit"] = last["seconds" if "edit" in run else "sampling"]
        found |= {kind: last[kind] / last["sampling"] for kind in ("bulk", "tail")}
    return found


def scores(runs, model, tool):
    """The median over seeds of each figure."""
    each = [score(run) for run in chosen(runs, model, tool)]
    lists = {kind: [found[kind] for found in each if kind in found] for kind in SCORES}
    return {kind: median(values) for kind, values in lists.items() if values}


def lead(runs, model, tool, others, kind):
    """How many times better the tool is than the best of the others, if both scored."""
    ours = scores(runs, model, tool).get(kind)
    theirs = [found[kind] for other in others if kind in (found := scores(runs, model, other))]
    if not (ours and theirs):
        return None
    return ours / max(theirs) if SCORES[kind][1] else min(theirs) / ours


def contends(runs, model, tool):
    """Whether another seed is worth its time: the tool could yet be the best peer on a score."""
    ratios = [ratio for kind in SCORES if (ratio := lead(runs, model, tool, PEERS, kind))]
    if tool in PEERS and ratios:
        return max(ratios) >= 0.8
    fits = [run["first"] for run in chosen(runs, model, tool) if "first" in run]
    return tool == "jbayes" or all(fit["agrees"] or fit["seconds"] < 15 for fit in fits)


def number(value, unit=""):
    if value is None:
        return "–"
    return (f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}") + unit


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def detail(runs, model, tool):
    mine = chosen(runs, model, tool)
    fits = [run["first"] for run in mine if "first" in run]
    if not fits:
        return [f"over {max(run['over'] for run in mine):.0f} s", *["–"] * 6]
    found = scores(runs, model, tool)
    cells = [number(found.get(kind), "" if more else " s") for kind, (_, more) in SCORES.items()]
    if "edit" in found and not any("edit" in run for run in mine):
        cells[1] = f"≥ {cells[1]}"
    if "first" not in found:
        cells[0] = f"({number(median(fit['seconds'] for fit in fits), ' s')})"
    counts = [f"{median(fit[kind] for fit in fits):,.0f}" for kind in ("divergences", "megabytes")]
    return [*cells, *counts, f"{sum(fit['agrees'] for fit in fits)} of {len(mine)}"]


def leads(runs, models, others):
    """A row of jbayes's leads for each model, and one of geometric means for each group."""
    for group in dict.fromkeys(MODELS[model].group for model in models):
        members = [model for model in models if MODELS[model].group == group]
        rows = [[lead(runs, model, "jbayes", others, kind) for kind in SCORES] for model in members]
        for model, row in zip(members, rows, strict=True):
            yield [model, *(number(value, "×") for value in row)]
        means = []
        for column in zip(*rows, strict=True):
            known = list(filter(None, column))
            part = f" ({len(known)} of {len(column)})" if len(known) < len(column) else ""
            means.append(f"**{number(geometric_mean(known) if known else None, '×')}**{part}")
        yield [f"**Geometric mean, {group}**", *means]


def markdown(runs, models):
    headings = [heading for heading, _ in SCORES.values()]
    rows = [
        [model, tool.title, *detail(runs, model, name)]
        for model in models
        for name, tool in TOOLS.items()
        if name != "reference" and chosen(runs, model, name)
    ]
    versions = {name: v for run in runs.values() for name, v in run["versions"].items()}
    software = ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    parts = [
        "jbayes's lead over the best peer, each written as the model reads:",
        table(["Model", *headings], leads(runs, models, PEERS)),
        "Its lead over the best peer when the one tuned by hand counts too:",
        table(["Model", *headings], leads(runs, models, (*PEERS, "expert"))),
        "Medians over the seeds that agree with the reference:",
        table(["Model", "Tool", *headings, "Divergences", "Peak MB", "Seeds that agree"], rows),
        f"{machine}, {software}.",
    ]
    return "\n\n".join(parts)
