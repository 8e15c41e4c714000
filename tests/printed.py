"""The printed NumPyro program's log density beside ours, at random points."""

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from jbayes.compiler.compiled import Compiled
from jbayes.compiler.plan import make_plan
from jbayes.compiler.printer import print_program
from jbayes.compiler.printer.binding import bound


def densities(graph, points=2, seed=0):
    """Pairs of the program's and ours. Each point is drawn in NumPyro's unconstrained space."""
    model, rng = bound(print_program(graph)), np.random.default_rng(seed)
    compiled = Compiled(make_plan(graph, mode=True), ())
    x, z = np.zeros((points, compiled.size)), np.zeros((points, compiled.discrete_size))
    if compiled.discrete_size:
        x, z = compiled.start(rng, points)
    parts = list(compiled.plan.discrete_parts())

    def run(key, z):
        given = {f"{latent.random.name}_gaps": z[part].astype(int) for latent, part in parts}
        given |= {latent.random.name: latent.value(z[part]).astype(int) for latent, part in parts}
        noise, used = jax.random.uniform(key, (997,), minval=-0.9, maxval=0.9), [0]

        def somewhere(site):
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["name"] in given:
                return jax.numpy.broadcast_to(given[site["name"]], site["fn"].shape())
            transform = biject_to(site["fn"].support)
            shape = transform.inverse_shape(site["fn"].shape())
            used[0] += (size := int(np.prod(shape)))
            return transform(noise[np.arange(used[0] - size, used[0]).reshape(shape) % 997])

        sites = handlers.trace(handlers.substitute(model, substitute_fn=somewhere)).get_trace()
        total = sum(
            (
                site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])
            ).sum()
            for name, site in sites.items()
            if site["type"] == "sample" and not name.endswith("_gaps_jacobian")
        )
        return total, {r.name: sites[r.name]["value"] for r in compiled.plan.needed}

    with jax.enable_x64():
        traced = jax.jit(run, compiler_options={"xla_backend_optimization_level": 0})
        found = [traced(np.array([seed, k], "u4"), z[k]) for k in range(points)]
    for k, (theirs, values) in enumerate(found):
        position = compiled.locate(jax.tree.map(np.asarray, values), x[k : k + 1], z[k : k + 1])
        state = compiled.plain.state(*position, compiled.initial_centring)
        jacobian = sum(placed.jacobian for placed in state.placed.values())
        yield float(theirs), float(np.squeeze(compiled.plain(state) - jacobian))
