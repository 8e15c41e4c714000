"""Has XLA compile a whole loop into one machine function for the CPU.

XLA's CPU runtime otherwise dispatches each operation by itself, which for a small model takes ten
times as long as the arithmetic, and compiles each by itself too. XLA does the same to loops that it
finds small, by the attribute used here; its threshold cannot be set for one program alone.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

PLAIN_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
}
OPTIONS: dict[str, Any] = PLAIN_OPTIONS | {
    # These passes split work for the runtime that is being left out.
    "xla_disable_hlo_passes": (
        "small-while-loop-hoisting,cpu-parallel-task-assigner,tree_reduction_rewriter"
    ),
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_copy_insertion_use_region_analysis": True,
}
if jax.__version_info__ >= (0, 8, 1):
    OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""
if jax.__version_info__ < (0, 11):
    # There, this is what turns a scatter into a loop.
    OPTIONS["xla_cpu_use_fusion_emitters"] = False
_BY_LOOP = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter"}
"""Each small loop as a function of its own, which takes a third longer to compile. Where the whole
goes to the runtime after all, the loop over a series would otherwise be six times slower."""
MOST_ENTRIES = 2**14
"""From JAX 0.12, a program with a larger array may go to the runtime all the same."""

_NEEDS_RUNTIME = re.compile(
    r"hlo\.(custom_call|sort|top_k|fft|convolution|rng|cholesky|triangular)"
)
"""LAPACK, sorting and whatever else only the runtime provides."""


def attempt(
    function: Callable[..., Any], lower: Callable[..., jax.stages.Lowered]
) -> jax.stages.Compiled | None:
    """`function` compiled as one machine function, or None where that is not possible.

    The executable gives the function's result and a number to drop.
    """
    # XLA may abort on what it does not expect, so only releases that were tried are asked.
    if jax.__version_info__ >= (0, 13):
        return None
    # Whatever has been renamed or is refused, the plain way gives the same function.
    with contextlib.suppress(Exception):
        lowered = lower(_whole(function))
        if not _NEEDS_RUNTIME.search(text := lowered.as_text()):
            return lowered.compile(OPTIONS | _BY_LOOP if _may_be_declined(text) else OPTIONS)
    return None


def _may_be_declined(text: str) -> bool:
    """Whether XLA may leave a program to its runtime, for a large array or a matrix product."""
    shapes = set(re.findall(r"tensor<([\dx]+)x", text))
    largest = max((math.prod(map(int, shape.split("x"))) for shape in shapes), default=1)
    product = re.search(r"dot_general .*-> tensor<\d+x\d", text)
    return jax.__version_info__ >= (0, 12) and (largest > MOST_ENTRIES or bool(product))


def _whole(function: Callable[..., Any]) -> Callable[..., Any]:
    from jax.experimental.xla_metadata import set_xla_metadata

    def marked(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)

        # XLA aborts the process if such a call has an argument that it never reads.
        def reading_all(*given: Any) -> Any:
            rest = iter(given)
            every = [next(rest) if a.size else np.zeros(a.shape, a.dtype) for a in leaves]
            firsts = (lax.slice(a, [0] * a.ndim, [1] * a.ndim) for a in given)
            read = [lax.convert_element_type(lax.reshape(a, ()), np.float64) for a in firsts]
            return function(*jax.tree.unflatten(structure, every)), functools.reduce(lax.add, read)

        result, read = jax.jit(reading_all)(*(a for a in leaves if a.size))
        return result, set_xla_metadata(read, xla_cpu_small_call="true", inlineable="false")

    return marked
