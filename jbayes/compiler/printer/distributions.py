"""A `Dist` as code: NumPyro's own distribution wherever it has one, and otherwise a helper."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jbayes.compiler.printer.operations import filled_in
from jbayes.compiler.printer.protocols import Prints
from jbayes.compiler.printer.ranges import is_shares, upper_end
from jbayes.compiler.printer.source import ATOM, Code, literal, unprintable
from jbayes.graph.axes import Axes
from jbayes.graph.evaluate import instantiate
from jbayes.graph.nodes import Dist, Input, Node, Op, Random, is_op
from jbayes.graph.ops import constant, take
from jbayes.library import primitives as prim

_SCALES = {"sd": "{0}", "tau": "{0.atom} ** -0.5"}
"""`sigma` from its other spellings."""
_FORMS = {
    "Normal": {"mu sigma": "dist.Normal({all})"},
    "StudentT": {"nu mu sigma": "dist.StudentT({all})"},
    "Cauchy": {"alpha beta": "dist.Cauchy({all})"},
    "Laplace": {"mu b": "dist.Laplace({all})"},
    "Logistic": {"mu s": "dist.Logistic({all})"},
    "Gumbel": {"mu beta": "dist.Gumbel({all})"},
    "SkewNormal": {"mu sigma alpha": "SkewNormal({all})"},
    "ExGaussian": {"mu sigma nu": "ExGaussian({all})"},
    "AsymmetricLaplace": {
        "mu b kappa": "dist.AsymmetricLaplace({0}, 1 / {1.atom}, {2})",
        "mu b q": "dist.AsymmetricLaplace({0}, 1 / {1.atom}, jnp.sqrt({2.atom} / (1 - {2.atom})))",
    },
    "GenExtreme": {"mu sigma xi": "GenExtreme({all})"},
    "Flat": {"": "dist.ImproperUniform(constraints.real, (), ())"},
    "HalfNormal": {"sigma": "dist.HalfNormal({0})"},
    "HalfStudentT": {"nu sigma": "dist.FoldedDistribution(dist.StudentT({0}, 0, {1}))"},
    "HalfCauchy": {"beta": "dist.HalfCauchy({0})"},
    "LogNormal": {"mu sigma": "dist.LogNormal({all})"},
    "Exponential": {"lam": "dist.Exponential({0})"},
    "Gamma": {
        "alpha beta": "dist.Gamma({all})",
        "alpha mu": "dist.Gamma({0}, {0.atom} / {1.atom})",
    },
    "InverseGamma": {"alpha beta": "dist.InverseGamma({all})"},
    "Weibull": {"scale shape": "dist.Weibull(scale={0}, concentration={1})"},
    "LogLogistic": {"shape scale": "log_logistic({all})"},
    "Gompertz": {"concentration rate": "dist.Gompertz({all})"},
    "Wald": {
        "mu lam": "Wald({all})",
        "mu phi": "Wald({0}, {0.atom} * {1.atom})",
        "mu lam alpha": "Shifted(Wald({0}, {1}), {2})",
        "mu phi alpha": "Shifted(Wald({0}, {0.atom} * {1.atom}), {2})",
    },
    "Pareto": {"m alpha": "dist.Pareto(scale={0}, alpha={1})"},
    "HalfFlat": {"": "dist.ImproperUniform(constraints.positive, (), ())"},
    "Uniform": {"lower upper": "dist.Uniform({all})"},
    "Beta": {
        "alpha beta": "dist.Beta({all})",
        "mu kappa": "dist.BetaProportion({all})",
        "logit_mu kappa": "dist.BetaProportion(special.expit({0}), {1})",
    },
    "VonMises": {"mu kappa": "dist.VonMises({all})"},
    "Bernoulli": {"p": "dist.Bernoulli({0})", "logit_p": "dist.Bernoulli(logits={0})"},
    "Binomial": {"n p": "dist.Binomial({all})", "n logit_p": "dist.Binomial({0}, logits={1})"},
    "Poisson": {"mu": "dist.Poisson({0})", "log_mu": "dist.Poisson(jnp.exp({0}))"},
    "Geometric": {"p": "dist.Geometric({0})", "logit_p": "dist.Geometric(logits={0})"},
    "NegativeBinomial": {
        "mu alpha": "dist.NegativeBinomial2({all})",
        "log_mu alpha": "dist.NegativeBinomial2(jnp.exp({0}), {1})",
    },
    "BetaBinomial": {"alpha beta n": "dist.BetaBinomial({all})"},
    "DiscreteUniform": {"lower upper": "dist.DiscreteUniform({all})"},
    "Categorical": {"p": "dist.Categorical({0})", "logit_p": "dist.Categorical(logits={0})"},
    "OrderedLogistic": {"eta cutpoints": "dist.OrderedLogistic({all})"},
    "OrderedProbit": dict.fromkeys(
        ["eta cutpoints", "eta cutpoints sigma"], "ordered_probit({all})"
    ),
    "MvNormal": {
        "mu cov": "dist.MultivariateNormal({all})",
        "mu chol": "dist.MultivariateNormal({0}, scale_tril={1})",
    },
    "MvStudentT": {"nu mu chol": "dist.MultivariateStudentT({all})"}
    | dict.fromkeys(
        ["nu mu scale", "nu mu Sigma", "nu mu cov"],
        "dist.MultivariateStudentT({0}, {1}, jnp.linalg.cholesky({2}))",
    ),
    "Dirichlet": {"a": "dist.Dirichlet({0})"},
    "Multinomial": {
        "n p": "dist.Multinomial({all})",
        "n logit_p": "dist.Multinomial({0}, logits={1})",
    },
    "DirichletMultinomial": {"a n": "dist.DirichletMultinomial({all})"},
    "ARStep": {"phi past step mu sigma": "ar_step({all})"},
    "Shifted": {"d by": "Shifted({all})"},
    "Choice": {"condition yes no": "Choice({all})"},
    "ZeroInflated": {
        "d p_zero": "zero_inflated({all})",
        "d logit_p_zero": "zero_inflated({0}, special.expit({1}))",
    },
}
"""For each family, the code for each set of spellings, in the order that the code takes them."""
_CLAMPED = {"p": 1, "w": 1, "p_zero": 1, "Poisson mu": np.inf, "NegativeBinomial mu": np.inf}
"""The arguments that NumPyro lets past their ends under `jit`, each with its upper one."""
_NOT_ZERO = "VonMises kappa", "NegativeBinomial mu"
"""The arguments that may be 0 here, and that NumPyro refuses if they are known to be."""
_LABELS = "Categorical", "Multinomial"
_SCORES = {"FixedMeasure": "in_common_measure", "IntervalCensored": "interval_censored"}
"""Families that only score data, and the helpers that do it."""
_IN_PART = dict.fromkeys(["MvNormal", "MvStudentT", "GaussianRandomWalk"], "elliptical")
_IN_PART |= dict.fromkeys(["Dirichlet", "Multinomial", "DirichletMultinomial"], "shares")
"""What the helpers for an event that is partly missing are called."""


def family(dist: Dist) -> str:
    return "foreign" if dist.traits.foreign else dist.family.__name__


def only_scores(dist: Dist) -> bool:
    """Whether it has a log density, but no NumPyro distribution."""
    return family(dist) in _SCORES


def has_unknown_ends(dist: Dist) -> bool:
    """Whether its support may depend on a parameter."""
    if dist.foreign or all(isinstance(leaf, Input) for leaf, _ in dist.leaves()):
        return False
    ends = instantiate(dist, len(dist.axes), _known_value).bounds()
    return any(np.isnan(end).any() for end in ends)


def touches_end(dist: Dist, values: np.ndarray) -> bool:
    """Whether a continuous value is on the lower end of the support, which NumPyro leaves out."""
    lower = instantiate(dist, len(dist.axes), _known_value).bounds()[0]
    return not (dist.discrete or dist.event or dist.foreign) and bool(np.any(values == lower))


def _known_value(node: Node) -> np.ndarray:
    return node.filled if isinstance(node, Input) else np.full((1,) * node.ndim, np.nan)


def _is_inside(dist: Dist, x: Node) -> bool:
    """Whether the value is sure to lie in the support."""
    if dist.foreign or len(list(dist.parts())) > 1 or has_unknown_ends(dist):
        return False
    own = instantiate(dist, len(dist.axes), _known_value)
    if isinstance(x, Input):
        return not (own.outside(x.filled).any() or touches_end(dist, x.filled))
    if isinstance(x, Random) and x.dist.family is dist.family:
        return x.dist.arguments == dist.arguments and x.intervals is None
    return own.coordinates == "real"


def printed(show: Prints, dist: Dist, inner: bool = False) -> str:
    """The distribution. An `inner` one must give its tails and point masses to the helpers."""
    if only_scores(dist):
        return printed(show, dist.arguments["d"], inner)
    if special := _SPECIAL.get(family(dist)):
        return special(show, dist)
    if not inner and (stock := _stock(show, dist)):
        return stock
    if family(dist) in ("Truncated", "Censored"):
        return (
            f"{family(dist)}({printed(show, dist.arguments['d'], True)}, {_keywords(show, dist)})"
        )
    if family(dist) == "Mixture":
        return _mixture(show, dist)
    given = {name: _argument(show, dist, name) for name in dist.arguments}
    for name in given.keys() & _SCALES:
        given["sigma"] = replace(filled_in(_SCALES[name], [given.pop(name)]), precedence=0)
    for names, template in _FORMS.get(family(dist), {}).items():
        if given.keys() == set(names.split()):
            return filled_in(template, [given[name] for name in names.split()]).text
    raise unprintable(f"`{family(dist)}`", dist.span)


def _argument(show: Prints, dist: Dist, name: str) -> Code:
    value = dist.arguments[name]
    if isinstance(value, Dist):
        return Code(printed(show, value, inner=True))
    if name == "n" or family(dist) == "DiscreteUniform":
        return show.index(value)
    if name == "logit_p" and family(dist) in _LABELS and is_op(value, prim.LOG_SOFTMAX):
        value = value.args[0]
    code = show(value)
    if code.kind != "float" and not code.text.lstrip("-").isdigit() and name != "condition":
        code = code.as_kind("float")
    most = _CLAMPED.get(f"{family(dist)} {name}") or _CLAMPED.get(name)
    core = next(p.core for p in dist.family.params if name in (p.name, *p.others))
    if most and not isinstance(value, Input):
        if core and value.ndim and not is_shares(value):
            code = Code(f"as_shares({code})")
        elif not upper_end(value) <= most:
            code = Code(f"up_to({literal(most)}, {code})")
    if f"{family(dist)} {name}" in _NOT_ZERO and isinstance(value, Input) and 0 in value.filled:
        code = Code(f"jnp.maximum({code}, 1e-30)")
    if core == "n" and value.shape[-1:] != (dist.event[-1].size,):
        return Code(f"{code.within(ATOM)} * jnp.ones({show.source.size(dist.event[-1])})", 0)
    return Code(f"jnp.atleast_1d({code})") if core in ("k", "c", "p") and not value.ndim else code


def _keywords(show: Prints, dist: Dist, **spelt: str) -> str:
    names = (name for name, value in dist.arguments.items() if isinstance(value, Node | Dist))
    return ", ".join(f"{spelt.get(n, n)}={_argument(show, dist, n)}" for n in names if n != "d")


def _stock(show: Prints, dist: Dist) -> str | None:
    """NumPyro's own form of a distribution that is made from another, if it is the same."""
    part, given = dist.arguments.get("d"), dist.arguments
    if not isinstance(part, Dist) or len(list(part.parts())) > 1 or part.foreign:
        return None
    if family(dist) == "Truncated" and family(part) in ("Normal", "Cauchy", "Laplace", "Logistic"):
        ends = [given[name] for name in given if name != "d"]
        # NumPyro's has a density outside its bounds unless it validates, and no infinite bounds.
        if all(isinstance(end, Input) and np.isfinite(end.value).all() for end in ends):
            bounds = _keywords(show, dist, lower="low", upper="high")
            return f"dist.TruncatedDistribution({printed(show, part)}, {bounds})"
    if family(dist) == "ZeroInflated" and family(part) in ("Poisson", "NegativeBinomial"):
        gate = _keywords(show, dist, p_zero="gate", logit_p_zero="gate_logits")
        return f"dist.ZeroInflatedDistribution({printed(show, part)}, {gate})"
    if family(dist) == "Mixture" and family(part) in ("Normal", "StudentT", "Poisson", "MvNormal"):
        name = "w" if "w" in given else "logit_w"
        if given[name].ndim == 1 and given[name].shape == (_components(dist),) == _shape(part.axes):
            weights = f"dist.Categorical({'logits=' * (name != 'w')}{_argument(show, dist, name)})"
            return f"dist.MixtureSameFamily({weights}, {printed(show, part)})"
    return None


def _shape(axes: Axes) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def _components(mixture: Dist) -> int:
    weights = mixture.arguments.get("w") or mixture.arguments["logit_w"]
    return max((1, *weights.shape[-1:], *_shape(mixture.arguments["d"].axes)[-1:]))


def _mixture(show: Prints, dist: Dist) -> str:
    parts, given = dist.arguments["d"], dist.arguments
    name = "w" if "w" in given else "logit_w"
    weights = ("log_of({})" if name == "w" else "{}").format(_argument(show, dist, name))
    if isinstance(parts, list):
        return f"Mixture({weights}, [{', '.join(printed(show, part, True) for part in parts)}])"
    if parts.opaque:
        raise unprintable("a mixture of this class", dist.span)
    k, leaves = show.source.name("k"), []
    number = Node(axes=(), span=dist.span)
    show.codes[number] = Code(k, ATOM, "int")
    for leaf, core in parts.leaves():
        if (place := leaf.ndim - core - 1) >= 0:
            which = number if leaf.shape[place] > 1 else constant(0, dist.span)
            leaf = take(leaf, [which], place, dist.span)
        leaves.append(leaf)
    part = printed(show, parts.with_leaves(leaves, parts.axes[:-1]), True)
    return f"Mixture({weights}, [{part} for {k} in range({_components(dist)})])"


def _series(show: Prints, dist: Dist) -> str:
    size, series = dist.event[-1].size, dist.arguments.get("along")
    previous = f"np.arange({show.source.size(dist.event[-1])}) - 1"
    if series is not None and not np.array_equal(series.previous, np.arange(size) - 1):
        previous = show.source.array("previous", series.previous, "int").text
    return f"{'AR' if family(dist) == 'AR' else 'RandomWalk'}({previous}, {_keywords(show, dist)})"


def _icar(show: Prints, dist: Dist) -> str:
    from scipy.sparse import coo_array, csgraph

    areas, size = dist.arguments["neighbours"], dist.event[-1].size
    pairs, (factors, log_det) = np.asarray(areas.pairs), areas.scaling
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(size, size))
    part = csgraph.connected_components(links, directed=False)[1]
    own = {"pairs": pairs, "weights": factors[pairs[:, 0]], "part": part, "log_det": log_det}
    return f"ICAR({show.source.thing('areas', own)}, {_argument(show, dist, 'sigma')})"


def _foreign(show: Prints, dist: Dist) -> str:
    import numpyro.distributions

    recipe, name = dist.family.recipe, dist.family.__name__
    own = getattr(recipe.function, "__name__", "")
    stock = getattr(numpyro.distributions, own, None) is recipe.function
    function = f"dist.{own}" if stock else show.source.thing(name, recipe.function).text
    given = {key: show.setting(value, name) for key, value in recipe.settings}
    for key, (leaf, _) in zip(recipe.slots, dist.leaves()[1:], strict=True):
        given[key] = f"jnp.asarray({show(leaf)}, float)"
    items = [given.pop(k) for k in range(sum(isinstance(k, int) for k in given))]
    return f"{function}({', '.join([*items, *(f'{k}={v}' for k, v in given.items())])})"


def _sized(template: str, argument: str) -> Callable[[Prints, Dist], str]:
    def form(show: Prints, dist: Dist) -> str:
        size, shape = show.source.size(dist.event[-1]), show.source.shape(dist.event)
        return template.format(_argument(show, dist, argument), size=size, shape=shape)

    return form


_SPECIAL: dict[str, Callable[[Prints, Dist], str]] = {
    "LKJ": _sized("dist.LKJ({size}, {})", "eta"),
    "LKJCholesky": _sized("dist.LKJCholesky({size}, {})", "eta"),
    "ZeroSumNormal": _sized("dist.ZeroSumNormal({}, event_shape={shape})", "sigma"),
    "Ordered": _sized("Ordered({}, {size})", "d"),
    "GaussianRandomWalk": _series,
    "AR": _series,
    "ICAR": _icar,
    "foreign": _foreign,
}


def in_part(show: Prints, dist: Dist, task: str, *args: object) -> str:
    """The `marginal` density of the known entries of events, or draws of their `gaps`."""
    if family(dist) not in _IN_PART:
        raise unprintable(f"a `{dist.family.__name__}` that is partly missing", dist.span)
    own = printed(show, dist) + ".as_normal()" * dist.traits.sequential
    return f"{_IN_PART[family(dist)]}_{task}({own}, {', '.join(map(str, args))})"


def scored(show: Prints, node: Op) -> Code:
    """A method of a distribution, such as its log density, at a value."""
    written, method = node.primitive.settings
    count = len(node.args) - len(written.leaves())
    dist, x = written.with_leaves(node.args[count:], written.axes), show(node.args[0]).number
    if method == "marginal_logpdf":
        return Code(in_part(show, dist, "marginal", x, show(node.args[1]).as_kind("bool")))
    if method != "logpdf":
        side = {"logcdf": 0, "logsf": 1}[method]
        return Code(f"log_tails({printed(show, dist, True)}, {x})[{side}]")
    if only_scores(dist):
        own = printed(show, dist, True)
        return Code(f"{_SCORES[family(dist)]}({own}, {x}, {_keywords(show, dist)})")
    if _is_inside(dist, node.args[0]) and (x.kind == "int" or not dist.discrete):
        return Code(f"{printed(show, dist)}.log_prob({x})")
    return Code(f"log_density({printed(show, dist)}, {x})")
