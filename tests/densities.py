"""A model's log density at values of its own parameters, for comparing with independent answers."""

import numpy as np
import pytest

from jbayes.compiler import compile_model
from jbayes.errors import ModelError
from jbayes.language import build


def with_effects(graph, without=()):
    """Compiled as for NUTS, which keeps a few Gaussian effects in the position."""
    return compile_model(graph, [*without, "independence"])


def located(compiled, values):
    x, z = np.zeros((1, compiled.size)), np.zeros((1, compiled.discrete_size))
    return *compiled.locate(values, x, z), compiled.initial_centring


def log_density(source, data, values, scope=None, without=()):
    """Without Jacobians, and with the discrete parameters summed out where they can be."""
    compiled = with_effects(build(source, data, scope), without)
    state = compiled.fast.state(*located(compiled, values))
    jacobian = sum(placed.jacobian for placed in state.placed.values())
    return float(np.squeeze(compiled.fast(state) - jacobian))


def traced(compiled, x, z, centring):
    """The value and gradient that the sampler sees."""
    import jax

    from jbayes.backend.releases import enable_x64

    program = compiled.density()
    with enable_x64(True):
        both = jax.jit(jax.value_and_grad(program.run, argnums=1))
        return jax.tree.map(np.asarray, both(program.constants, x, z, centring))


def refusal(source, data, scope=None, **options):
    """The error that checking raises."""
    with pytest.raises(ModelError) as caught:
        compile_model(build(source, data, scope, **options))
    return caught.value
