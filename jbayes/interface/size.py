"""Refuses a run whose result would not fit in memory, before it starts."""

from __future__ import annotations

from jbayes import limits
from jbayes.compiler import Compiled
from jbayes.errors import ModelError
from jbayes.options import Options
from jbayes.posterior.selection import stored, uncertain_entries


def check_size(compiled: Compiled, options: Options, total: int | None = None) -> None:
    """Refuse a run whose draws would be past the limit. `total` is that of an extended one.

    What has a value for each row of the data does not count unless the sampler holds it, since it
    is computed on demand and can be read in parts.
    """
    chains, draws = options.traits.shape(options.chains, total or options.draws)
    held, variables = stored(compiled), compiled.graph.variables
    sizes = {
        name: uncertain_entries(variables[name])
        for name in compiled.treatment.keys() & variables.keys()
        if name in held or all(axis.kind != "rows" for axis in variables[name].axes)
    }
    entries = max(1, compiled.size + compiled.discrete_size, *sizes.values())
    if chains * draws * entries <= limits.RESULT_ENTRIES:
        return
    most = limits.RESULT_ENTRIES // (chains * entries)
    remedy = f"Ask for at most {most:,} draws in all." if most else "Ask for fewer chains."
    if most and options.traits.chains:
        remedy += " With `thin`, the chains run as long and keep fewer."
    largest = max(sorted(sizes), key=sizes.__getitem__, default=None)
    raise ModelError(
        f"The result would have {chains * draws * entries:,} entries: chains × draws × unknowns is"
        f" {chains:,} × {draws:,} × {entries:,}. The limit is {limits.RESULT_ENTRIES:,}.",
        remedy,
        variables[largest].span if largest else None,
    )
