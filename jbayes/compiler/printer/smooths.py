"""The operations of splines and Gaussian processes. Their bases are data."""

from __future__ import annotations

import numpy as np

from jbayes.compiler.printer.protocols import Prints
from jbayes.compiler.printer.source import ATOM, PRODUCT, UNARY, Code, literal, unprintable
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Input, Op, Random, is_op
from jbayes.library import primitives as prim
from jbayes.library.smooths.banded import BANDED_DOT, as_sparse
from jbayes.library.smooths.fourier import LEAST_VARIANCE
from jbayes.library.smooths.kriging import JITTER
from jbayes.library.smooths.processes import NodalProcess, WaveProcess

_MOST_DENSE = 5_000_000
"""Entries of a basis matrix. A larger one is left as its few B-splines in each row."""


def printed(show: Prints, node: Op) -> Code | None:
    """The node's code, if it is such an operation."""
    if is_op(node, BANDED_DOT):
        return _interpolated(show, node)
    if node.primitive.name == "size":
        (inner,) = node.args
        unknown = inner.args[0] if is_op(inner, prim.EXPAND) else inner
        if isinstance(unknown, Random) and before_sampling(unknown).coordinates == "log":
            return show(inner)
    if node.primitive.name != "of a basis":
        return None
    run, length = node.primitive.settings, show(node.args[0])
    basis = getattr(run, "__self__", None)
    if basis is None and node.core:  # One length for all the inputs.
        return Code(f"{length.within(PRODUCT)} * np.ones({node.shape[-1]})", PRODUCT)
    if isinstance(basis, NodalProcess) and run == basis.scale:
        squares, inverse = map(show.source.array, ("distances", "from_nodes"), basis.fixed)
        nu = literal(basis.kernel.smoothness)
        return Code(f"node_factor({squares}, {inverse}, {length}, {nu}, {JITTER})")
    if isinstance(basis, WaveProcess) and run == basis.scale:
        waves, nu = basis.functions, literal(basis.kernel.smoothness)
        if basis.kernel.period is None:
            frequencies = show.source.array("frequencies", waves.frequencies)
            steps = show.source.array("log_steps", waves.log_steps)
            variances = f"wave_variances({frequencies}, {steps}, {length}, {nu})"
        else:
            squares, cosines = map(show.source.array, ("distances", "cosines"), waves.transform)
            variances = f"matern({squares}, {length}, {nu}) @ {cosines}"
        return Code(f"jnp.sqrt({variances} + {LEAST_VARIANCE})")
    raise unprintable("a smooth whose inputs are unknown", node.span)


def _interpolated(show: Prints, node: Op) -> Code:
    table, start, offsets, weights = node.args
    assert isinstance(start, Input) and isinstance(offsets, Input) and isinstance(weights, Input)
    first = np.nan_to_num(start.value)
    if is_op(table, prim.DOT) and isinstance(matrix := table.args[0], Input):
        vector = table.args[1]
        if vector.ndim == 1 == start.ndim and start.size * vector.size <= _MOST_DENSE:
            splines = as_sparse(first, offsets.value, weights.filled, columns=table.size)
            basis = show.source.array("basis", splines @ matrix.value)
            return Code(f"{basis} @ {show(vector).within(UNARY)}", PRODUCT)
    places = show.source.array("knots", first[..., None] + offsets.value, "int")
    values = show.source.array("splines", weights.filled)
    return Code(f"jnp.sum({values} * {show(table).within(ATOM)}[{places}], axis=-1)")
