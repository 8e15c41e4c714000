"""The arguments of a walk or an autoregression, which may have a value for each of its entries."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.axes import UNIT, Axes, Axis, same_axis
from jbayes.graph.nodes import Dist, Node, head, name_of
from jbayes.graph.ops import constant, expanded, gufunc, moved, take
from jbayes.language import links
from jbayes.language.conversions import numeric
from jbayes.language.grouping import per_level
from jbayes.language.protocols import Reads
from jbayes.library import primitives as prim
from jbayes.library.distributions.autoregression import ARStep


def by_entry(
    read: Reads, value: Node | Dist, axes: Axes, components: bool, core: int = 0
) -> Node | Dist:
    """The argument with an axis for the entries before its last `core`, unless it has no others.

    The series lie along the last of the variable's `axes`. An argument that lacks that axis has a
    value for each series, or for each of a mixture's `components`.
    """
    own = head(value.axes, core)
    if not (own and axes):
        return value
    is_loop = len(axes) > 1 and same_axis(own[-1], axes[-2])
    if len(own) >= len(axes) + components or (same_axis(own[-1], axes[-1]) and not is_loop):
        nodes = [value] if isinstance(value, Node) else [leaf for leaf, _ in value.leaves()]
        read.check_axes([axes[-1:], own[-1:]], nodes, value.span)
        return value
    if isinstance(value, Node):
        return expanded(value, len(own))
    leaves = (expanded(x, x.ndim - k) if x.ndim > k else x for x, k in value.leaves())
    return value.with_leaves(leaves, (*own, UNIT))


def by_lag(read: Reads, phi: Node, axes: Axes) -> Node:
    """Coefficients with a last axis for the lags, which one coefficient for each series lacks."""
    if links.is_list_of_columns(phi):
        phi = moved(phi, 0, -1)
    phi = per_level(phi, read.groupings)
    if not phi.ndim or _is_among(last := phi.axes[-1], axes):
        return expanded(phi, phi.ndim)
    name = name_of(phi)
    if last.kind == "levels":
        cause = f"`phi` needs a coefficient for each lag, but this has one for each of {last}."
        remedy = f"Pick each row's own by its label: write `{name}[{last.name}]`."
        raise ModelError(cause, remedy, phi.span)
    if phi.ndim == 1 < last.size and any(
        a.kind == "positions" and a.size == last.size for a in axes[:-1]
    ):
        raise ModelError(
            f"`{name}` could have a coefficient for each series, or one for each lag.",
            f"Write `{name}[:, None]` for the first, or `{name}[None, :]` for the second.",
            phi.span,
        )
    return phi


def _is_among(axis: Axis, axes: Axes) -> bool:
    """Whether it is one of these; rows also stand for as many plain positions on the last."""
    rows = axis.kind == "rows" and any(
        a.kind == "positions" and a.size == axis.size for a in axes[-1:]
    )
    return rows or any(same_axis(axis, other) for other in axes)


def row_by_row(read: Reads, whole: Dist, axes: Axes) -> Dist:
    """The `AR` of the data that is being observed, as that of each entry given those before it.

    So its gaps, forecasts and checks are those of any line that reads its own past.
    """
    builder, span, given = read.builder, whole.span, whole.arguments
    with builder.lagging():
        name = builder.line
        y = builder.per_level_variable(name, span, False) or builder.value(name, span, False)
    series, lags = given["along"], Axis(given["phi"].shape[-1])
    earlier = np.column_stack([series.earlier(k + 1) for k in range(lags.size)])
    own, starts = np.arange(len(earlier))[:, None], earlier < 0
    index = constant(np.where(starts, own, earlier), span, (axes[-1], lags), mixes_rows=True)

    def past(x: Node) -> Node:
        if x is mu and x.shape[-1:] in ((), (1,)):
            return expanded(x, x.ndim)
        parts = [constant(starts, span, index.axes), zero, take(x, [index], x.ndim - 1, span)]
        return gufunc(prim.SELECT, parts, span)

    zero = constant(0, span)
    mu = given.get("mu", zero)
    arguments = {
        "phi": given["phi"],
        "past": gufunc(prim.SUBTRACT, [past(numeric(y)), past(mu)], span),
        "step": constant(np.minimum(series.step, lags.size), span, axes[-1:]),
        "mu": mu,
        "sigma": given["sigma"],
    }
    cores = {param.name: len(param.core) for param in ARStep.params}
    loops = read.check_axes([axes, whole.axes + whole.event], [*arguments.values()], span)
    return replace(whole, family=ARStep, arguments=arguments, cores=cores, axes=loops, event=())
