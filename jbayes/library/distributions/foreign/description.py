"""The shapes and the kind of a NumPyro distribution, found without computing it."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from numpyro.distributions import biject_to, constraints

from jbayes.backend.threads import own_settings
from jbayes.errors import ModelError
from jbayes.library.distributions.base import Shape
from jbayes.library.distributions.foreign import events
from jbayes.library.distributions.foreign.calls import Call, Recipe
from jbayes.library.xp import Array

_OWN_COORDINATES = (
    (constraints.real, "real"),
    (constraints.positive, "log"),
    (constraints.nonnegative, "log"),
    (constraints.unit_interval, "logit"),
)
"""The supports onto which NumPyro has the same map as the library."""


@dataclass(frozen=True)
class Description:
    batch_shape: Shape
    event_shape: Shape
    free_shape: Shape
    discrete: bool
    mixed: bool
    proper: bool
    has_cdf: bool
    support: str
    ends: tuple[float, float] | None
    """Of the support, unless they depend on the arrays or differ between entries."""
    coordinates: str | None


@functools.lru_cache(maxsize=128)
def describe(recipe: Recipe, shapes: tuple[Shape, ...]) -> Description:
    """Of the distribution that the recipe gives for arrays of these shapes."""
    found = []

    def look(arrays: list[Array]) -> None:
        call = Call(recipe, arrays)
        if not isinstance(call.d, distributions.Distribution):
            raise TypeError(f"it returned a {type(call.d).__name__}, not a NumPyro distribution")
        events.logpdf(call, jnp.zeros(call.d.shape()))
        found.append(_description(call.d))

    try:
        with own_settings():
            jax.eval_shape(look, [jax.ShapeDtypeStruct(shape, float) for shape in shapes])
    except Exception as error:
        raise ModelError(
            f"`{getattr(recipe.function, '__name__', 'This')}` cannot be used with these arguments:"
            f" {type(error).__name__}: {str(error).partition(chr(10))[0]}",
            "It must give a NumPyro distribution, with a `support` and a `log_prob` that JAX can "
            "trace.",
        ) from error
    return found[0]


def _description(d: Any) -> Description:
    discrete, event, support = bool(d.support.is_discrete), tuple(d.event_shape), d.support
    name = type(events.innermost(support)).__name__.strip("_")
    ends = coordinates = None
    if not any(isinstance(v, jax.core.Tracer) or np.ndim(v) for v in jax.tree.leaves(support)):
        lower, upper = ends = tuple(map(float, events.ends(d)))
        own = (word for known, word in _OWN_COORDINATES if type(support) is type(known))
        coordinates = next(own, f"{name} from {lower} to {upper}")
    return Description(
        batch_shape=tuple(d.batch_shape),
        event_shape=event,
        free_shape=event if discrete else tuple(biject_to(support).inverse_shape(event)),
        discrete=discrete,
        mixed=events.has_masses(d) and not discrete,
        proper=not isinstance(d, distributions.ImproperUniform),
        has_cdf=not event and _has_cdf(d),
        support=name,
        ends=ends,  # type: ignore[arg-type]
        coordinates=None if discrete else coordinates,
    )


def _has_cdf(d: Any) -> bool:
    try:
        d.cdf(events.typed(d, jnp.zeros(d.shape())))
    except Exception:  # Not all classes that lack one say so with NotImplementedError.
        return False
    return True


@functools.lru_cache(maxsize=64)
def with_reals(recipe: Recipe, shapes: tuple[Shape, ...]) -> Recipe:
    """Makes a float of each integer that is no size, since JAX cannot differentiate beside some."""
    about = describe(recipe, shapes)
    for key, value in recipe.settings:
        if type(value) is int:
            settings = dict(recipe.settings) | {key: float(value)}
            tried = replace(recipe, settings=tuple(settings.items()), reals=(*recipe.reals, key))
            with contextlib.suppress(ModelError):
                found = replace(describe(tried, shapes), has_cdf=about.has_cdf)
                recipe = tried if found == about else recipe
    return recipe
