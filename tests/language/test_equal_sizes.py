"""Unrelated sizes that happen to be equal change nothing."""

import itertools

import numpy as np
import pandas as pd
import pytest
from densities import log_density, with_effects
from scipy import special, stats

from jbayes.language import build
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import default_variables
from jbayes.snapshot import Draws

SIZES = ("rows", "levels", "K", "J", "columns")
DISTINCT = dict(zip(SIZES, (23, 5, 8, 11, 14), strict=True))
COINCIDENCES = [
    dict.fromkeys(SIZES, 3),
    dict.fromkeys(SIZES, 2),
    dict.fromkeys(SIZES, 4) | {"K": 5},
    *(DISTINCT | {b: DISTINCT[a]} for a, b in itertools.combinations(SIZES, 2)),
]
MODELS = {
    "process": """alpha ~ Gamma(2, 1); a[J] ~ DP(alpha, Normal(0, 1), K=K); twice = 2 * a
        b[J] ~ Normal(0, 1); shifted = b + sum(a_weights * a_atoms); spread = exp(a_atoms)
        y ~ Normal(a[j] + b[j], 1)""",
    "process over levels": """a[g, X.columns] ~ DP(1, MvNormal(0, cov=eye(P)), K=K)
        y ~ Normal(sum(X * a[g], axis=1), 1)""",
    "written out": """v[K - 1] ~ Beta(1, 1); w = stick_breaking(v); m[J] ~ Normal(0, 1)
        tau[K] ~ Gamma(2, 1); B[K, J] ~ Normal(m, tau[:, None]); atoms = (B + m).T
        z[len(y)] ~ Categorical(w); mu = atoms[j, z]; total = w @ B; y ~ Normal(mu, 1)""",
    "mixture": """v[K - 1] ~ Beta(1, 1); m[K] ~ Normal(0, 1); b[P] ~ Normal(0, 1)
        a[g] ~ Normal(0, 1); eta = X @ b + a[g]; s[J] ~ HalfNormal(1)
        y ~ Mixture(stick_breaking(v), Normal(m + eta[:, None], s[j][:, None]))""",
    "regression": """s ~ HalfNormal(1); a[g] ~ Normal(u, s); b[X.columns] ~ Normal(0, 1)
        c[J] ~ Normal(0, 1); mu = a[g] + X @ b + c[j]; y ~ Normal(mu, 1)""",
    "categories": """B[X.columns, K] ~ Normal(0, 1); k ~ Categorical(logit_p=X @ B)
        a[g] ~ Normal(0, 1); p = invlogit(a); z[g] ~ Categorical([1 - p, p])
        y ~ Normal(z[g], 1)""",
    "weights from the notebook": """b ~ Normal(0, 1); k ~ Categorical(softmax(b * score))""",
    "vectors of means": """m[X.columns] ~ Normal(0, 1); n[X.columns] ~ Normal(0, 1)
        w[2] ~ Dirichlet(1); X ~ Mixture(w, MvNormal([m, n], cov=eye(P)))""",
}
HIDDEN = {
    "process": {"a_sticks", "a_weights", "a_atoms", "a_cluster", "spread"},
    "process over levels": {"a_sticks", "a_weights", "a_atoms", "a_cluster"},
    "written out": {"v", "w", "tau", "B", "atoms", "z"},
    "mixture": {"v", "m"},
}


def graph_of(name, sizes):
    rng, row = np.random.default_rng(0), np.arange(sizes["rows"])
    level = row % sizes["levels"]
    X = pd.DataFrame(rng.normal(size=(len(row), sizes["columns"]))).add_prefix("x")
    table = pd.DataFrame({"g": level, "u": level / 2, "j": row % sizes["J"], "k": row % sizes["K"]})
    data = [table.assign(y=rng.normal(size=len(row))), {"X": X}]
    scope = {
        "K": sizes["K"],
        "J": sizes["J"],
        "P": sizes["columns"],
        "score": np.arange(sizes["K"]),
    }
    return build(MODELS[name], data, scope)


def shapes(graph):
    return {name: variable.shape for name, variable in graph.variables.items()}


def description(graph):
    """What should not depend on the sizes."""
    compiled = with_effects(graph)
    x, z = np.zeros((1, 1, compiled.size)), np.zeros((1, 1, compiled.discrete_size))
    posterior = Posterior(compiled, Draws(x, z, compiled.initial_centring), 0)
    judged = [s for s in compiled.plan.sites if s.random.name not in graph.label_dependent]
    monitored = compiled.monitor(x[None], z[None], compiled.initial_centring).shape[-1]
    assert monitored == sum(site.random.size for site in judged)
    return {
        "roles": {k: (v.role, [a.kind for a in v.axes]) for k, v in graph.variables.items()},
        "summary": [variable.name for variable in default_variables(posterior)],
        "treatment": compiled.treatment,
        "label dependent": graph.label_dependent,
    }


@pytest.mark.parametrize("name", MODELS)
def test_roles_shapes_summary_and_convergence_check(name):
    graph = graph_of(name, DISTINCT)
    assert graph.label_dependent == HIDDEN.get(name, set())
    expected = description(graph)
    for sizes in COINCIDENCES:
        now = {DISTINCT[k]: sizes[k] for k in SIZES} | {DISTINCT["K"] - 1: sizes["K"] - 1, 2: 2}
        other = graph_of(name, sizes)
        assert description(other) == expected, sizes
        assert shapes(other) == {k: tuple(map(now.get, s)) for k, s in shapes(graph).items()}


@pytest.mark.parametrize("sizes", [DISTINCT, *COINCIDENCES[:3]])
def test_log_densities(sizes):
    rng, norm = np.random.default_rng(1), stats.norm.logpdf
    graph = graph_of("regression", sizes)
    g, u, j, X, y = (graph.columns[k].values for k in ("g", "u", "j", "X", "y"))
    g, j = g.astype(int), j.astype(int)
    a, b, c, n = (rng.normal(size=sizes[k]) for k in ("levels", "columns", "J", "columns"))
    found = log_density(
        graph.source, graph.columns, {"s": 2, "a": a, "b": b, "c": c}, graph.notebook
    )
    priors = stats.halfnorm.logpdf(2) + norm(a, np.unique(u), 2).sum() + norm([*b, *c]).sum()
    assert found == pytest.approx(priors + norm(y, a[g] + X @ b + c[j]).sum())

    graph = graph_of("vectors of means", sizes)
    values = {"m": b, "n": n, "w": [0.3, 0.7]}
    each = np.log([0.3, 0.7]) + norm(X[:, None], [b, n]).sum(-1)
    expected = norm([*b, *n]).sum() + special.logsumexp(each, axis=1).sum()
    assert log_density(graph.source, graph.columns, values, graph.notebook) == pytest.approx(
        expected
    )


def test_a_numpyro_class_is_on_the_axis_that_it_follows():
    from numpyro import distributions

    def Around(mu, x):
        return distributions.Normal(mu, x.sum())

    source = "m[g] ~ Normal(0, 1); a ~ Around(m, x); y ~ Normal(a[g], 1)"
    data = {"g": list("cab"), "x": [1.0, 2, 3], "y": [0.1, 0.2, 0.3]}
    graph = build(source, data, {"Around": Around})
    assert graph.variables["a"].axes == graph.variables["m"].axes
