"""One spelling for what JAX has renamed since 0.7.2, the release that Google Colab has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.experimental

_jax: Any = jax

enable_x64 = (_jax if hasattr(jax, "enable_x64") else _jax.experimental).enable_x64
"""A context in which this thread has double precision."""

is_tree_node = getattr(jax.tree_util, "is_tree_node", None) or (
    _jax._src.tree_util._registry.__contains__
)
"""Whether a class is registered as a pytree."""


def operation_of(eqn: Any) -> Callable[..., Any]:
    """An equation of a jaxpr as a function of its inputs."""

    def run(*inputs: Any) -> Any:
        bound = eqn.primitive.get_bind_params(eqn.params)
        functions, params = bound if isinstance(bound, tuple) else ((), bound)
        return eqn.primitive.bind(*functions, *inputs, **params)

    return run
